"""Kernels that read codes. The harness allows an integer result no error at all."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from gputune_flow.kernels.catalog import default_config, make_kernel, templates_for
from gputune_flow.kernels.cpu.compiler import compile_source
from gputune_flow.measure.examples import make_examples
from gputune_flow.measure.harness import check_kernel
from gputune_flow.measure.images import view_in
from gputune_flow.workloads import INT_RESULT, Elementwise, Matmul, Operand, Pool, Workload, read
from tests.kernels.cpu.running import drawn_config, run
from tests.kernels.cpu.test_kernels import few_of
from tests.kernels.workload_samples import (
    NHWC,
    conv,
    matmul,
    op,
    per_axis,
    random_conv,
    random_matmul,
)


def of_bytes(workload, requantizes=False):
    """The product of floats as one of integers."""
    image, weights = workload.inputs[:2]
    inputs = [replace(image, dtype="uint8"), replace(weights, dtype="int8")]
    operation, shape, is_conv = workload.operation, workload.shape, workload.kind == "conv"
    if is_conv:
        operation = replace(operation, filled=True, transposed=False)
        inputs.append(Operand((), (), "uint8"))
    result, dtype, at = INT_RESULT, "int32", len(inputs)
    if requantizes:
        scalar = Operand((), (), "float32", constant=True).broadcast(shape)
        inputs += [per_axis(shape, 1 if is_conv else -1), scalar, scalar]
        scaled = op("mul", op("to_float", result), read(at))
        result, dtype = op("quantize_uint8", scaled, read(at + 1), read(at + 2)), "uint8"
    output = replace(workload.outputs[0], dtype=dtype)
    return Workload(operation, tuple(inputs), (output,), (result,))


def by_blocks(rows, columns, depth, block, dtype="uint4", **settings):
    operation, result = Matmul(block, **settings), Operand.dense((rows, columns), "float32")
    scales = Operand.dense((depth // block, columns), "float32", constant=True)
    codes = Operand.dense((depth, columns), dtype, constant=True)
    inputs = (Operand.dense((rows, depth), "float32"), codes, scales, scales)
    return Workload(operation, inputs[: operation.arity], (result,))


POOLED = tuple(Operand.dense((2, 37, size, size), "uint8", NHWC) for size in (7, 4))
SAMPLES = {
    "stem": of_bytes(conv("fp32", (2, 3, 17, 13), 20, (5, 5), (2, 2), (2,) * 4), True),
    "pointwise": of_bytes(conv("fp32", (1, 32, 9, 7), 70, (1, 1), (2, 1))),
    "depthwise": of_bytes(conv("fp32", (1, 37, 6, 5), 37, pads=(1,) * 4, groups=37)),
    "long_depthwise": of_bytes(conv("fp32", (1, 2, 25, 25), 2, (24, 24), groups=2)),
    "deep": of_bytes(matmul("fp32", 67, 75, 4300), True),
    "odd": of_bytes(matmul("fp32", 5, 33, 131, constant_weights=False)),
    "pool": Workload(Pool("max", (3, 3), (2, 2), (1, 1)), POOLED[:1], POOLED[1:], (INT_RESULT,)),
    "one_row_by_blocks": by_blocks(1, 150, 608, 32),
    "rows_by_blocks": by_blocks(61, 37, 600, 24, has_zero_points=True),
    "bytes_by_blocks": by_blocks(3, 20, 1024, 512, "uint8", has_zero_points=True),
    "rounded_rows": by_blocks(29, 70, 320, 16, has_zero_points=True, rounds_left=True),
    "rounded_bytes": by_blocks(1, 20, 1024, 512, "uint8", rounds_left=True),
}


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
    workload, weights = of_bytes(matmul("fp32", 2, 2, 1001)), np.int8([[-128, 127]] * 1001)
    (sums,) = run(device, workload, [np.full((2, 1001), 255, np.uint8), weights])
    assert sums.tolist() == [[255 * -128 * 1001, 255 * 127 * 1001]] * 2


def test_ties_go_to_even_and_the_rest_saturates(device):
    x = np.float32([0.25, 0.75, -0.25, -0.75, 62, 62.25, -66, 1e30, -np.inf, np.nan] * 7)
    floats = Operand.dense(x.shape, "float32")
    rounding = op("quantize_int8", read(0), 0.5, 3.0)
    workload = Workload(Elementwise(), (floats,), (replace(floats, dtype="int8"),), (rounding,))
    (codes,) = run(device, workload, [x])
    assert codes.tolist() == [3, 5, 3, 1, 127, 127, -128, 127, -128, -128] * 7


def test_the_examples_decide_nearly_every_code_and_seldom_saturate():
    (expected,) = make_examples(SAMPLES["deep"])[0].outputs
    codes = view_in(expected.low.short_memory, expected.low.short)
    assert expected.undecided < 0.01 * codes.size
    assert np.mean((codes > 0) & (codes < 255)) > 0.5


def test_four_bit_weights_are_packed(device):
    workload = by_blocks(1, 256, 512, 32)
    kernel = make_kernel(workload, device.info, default_config(workload, device.info))
    assert kernel.packings[1](np.zeros((512, 256), np.uint8)).nbytes == 512 * 256 // 2
