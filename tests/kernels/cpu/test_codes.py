"""Kernels that read codes. The harness allows an integer result no error at all."""

import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from gputune_flow.kernels.catalog import default_config, make_kernel, templates_for
from gputune_flow.kernels.cpu.compiler import compile_source
from gputune_flow.measure.examples import make_examples
from gputune_flow.measure.harness import check_kernel
from gputune_flow.measure.images import view_in
from tests.kernels.code_samples import (
    SAMPLES,
    by_blocks,
    check_extreme_products,
    check_rounding,
    of_bytes,
)
from tests.kernels.cpu.running import drawn_config, run
from tests.kernels.cpu.test_kernels import few_of
from tests.kernels.workload_samples import (
    random_conv,
    random_matmul,
)


def check(device, workload, seed, **changes):
    info = replace(device.info, **changes)
    (template,) = templates_for(workload, info)
    kernel = make_kernel(workload, info, drawn_config(template.NAME, workload, info, seed))
    check_kernel(device, workload, kernel, compile_source(kernel.source, info.architecture))


@pytest.mark.parametrize("name", SAMPLES)
def test_the_sample_is_right(device, name):
    check(device, SAMPLES[name], name)


@pytest.mark.parametrize("seed", few_of(24, 2))
@pytest.mark.parametrize("draw", [random_conv, random_matmul])
def test_a_drawn_product_is_exact_with_and_without_vnni(device, draw, seed):
    extensions = device.info.extensions[: seed % 2]
    check(device, of_bytes(draw(seed, "fp32"), seed % 3 == 0), seed, extensions=extensions)


@pytest.mark.extended
@pytest.mark.parametrize("name", ["stem", "odd", "pool", "one_row_by_blocks", "rounded_rows"])
@pytest.mark.parametrize("architecture", ["x86-64", "x86-64-v3", "x86-64-v4"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_other_compilers_and_instruction_sets(device, monkeypatch, compiler, architecture, name):
    if not shutil.which(compiler) or not device.can_run(architecture):
        pytest.skip(f"needs {compiler} on {architecture}")
    monkeypatch.setenv("CC", compiler)
    check(device, SAMPLES[name], name, architecture=architecture)


@pytest.mark.parametrize("with_vnni", [False, True])
def test_the_largest_products_do_not_saturate(device, monkeypatch, with_vnni):
    extensions = device.info.extensions[:with_vnni]
    monkeypatch.setattr(device, "info", replace(device.info, extensions=extensions))
    check_extreme_products(partial(run, device))


def test_ties_go_to_even_and_the_rest_saturates(device):
    check_rounding(partial(run, device))


def test_the_examples_decide_nearly_every_code_and_seldom_saturate():
    (expected,) = make_examples(SAMPLES["deep"])[0].outputs
    codes = view_in(expected.low.short_memory, expected.low.short)
    assert expected.undecided < 0.01 * codes.size
    assert np.mean((codes > 0) & (codes < 255)) > 0.5


def test_four_bit_weights_are_packed(device):
    workload = by_blocks(1, 256, 512, 32)
    kernel = make_kernel(workload, device.info, default_config(workload, device.info))
    assert kernel.packings[1](np.zeros((512, 256), np.uint8)).nbytes == 512 * 256 // 2
