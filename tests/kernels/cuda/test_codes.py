"""CUDA kernels that read codes. The harness allows an integer result no error at all."""

from dataclasses import replace

import numpy as np
import pytest

from gputune_flow.devices.device import open_device
from gputune_flow.kernels.catalog import make_kernel
from gputune_flow.kernels.cuda.compiler import compile_source
from gputune_flow.workloads import DeviceSpec
from tests.kernels.code_samples import check_extreme_products, check_rounding, of_bytes
from tests.kernels.cpu.running import run
from tests.kernels.cuda.host_gpu import CARDS, check_on_host, outputs_on_host
from tests.kernels.cuda.kernel_cases import code_workloads, drawn_configs, persistent_cases
from tests.kernels.cuda.test_kernels_on_gpu import check_all, check_cases
from tests.kernels.cuda.test_kernels_on_host import check_drawn
from tests.kernels.workload_samples import random_conv, random_matmul

WORKLOADS = code_workloads()
USUAL = {"padded": "sm_90a", "one_row": "sm_80", "pool": "sm_75", "fp16_one_row": "sm_90a"}
ON_HOPPER = ("groups", "narrow_groups", "volume", "aligned", "pointwise")


def case(position, name):
    cards = ("sm_80", "sm_90a") if name.startswith(("fp16", "tf32", "bf16")) else tuple(CARDS)
    card = USUAL.get(name) or ("sm_90a" if name in ON_HOPPER else cards[position % len(cards)])
    return pytest.param(name, card, marks=[pytest.mark.extended] * (name not in USUAL))


def outputs_on_gpu(workload, inputs):
    device = open_device(DeviceSpec("cuda"))
    return run(device, workload, inputs)


def drawn_products(seed):
    return [of_bytes(draw(seed, "fp32"), seed % 3 == 0) for draw in (random_conv, random_matmul)]


def persistent_products(card, count):
    return list(persistent_cases(card, "fp16", count, of_bytes))


@pytest.mark.parametrize(("name", "architecture"), [case(*each) for each in enumerate(WORKLOADS)])
def test_the_sample_is_right_and_compiles(name, architecture):
    workload, card = WORKLOADS[name], CARDS[architecture]
    for config in drawn_configs(workload, card, name + architecture):
        check_on_host(workload, card, config)
        assert compile_source(make_kernel(workload, card, config).source, architecture)


@pytest.mark.extended
@pytest.mark.parametrize("seed", range(3))
def test_drawn_products_are_exact(seed):
    for workload in drawn_products(seed):
        check_drawn(workload, list(CARDS)[seed % len(CARDS)], seed)


@pytest.mark.extended
def test_persistent_blocks_are_exact():
    for case in persistent_products(CARDS["sm_90a"], count=1):
        check_on_host(*case)


@pytest.mark.parametrize("check", [check_extreme_products, check_rounding])
def test_edges_are_exact(check):
    check(outputs_on_host)


@pytest.mark.parametrize("name", ["fp16_one_row", "tf32_one_row", "one_row_by_blocks"])
def test_four_bit_weights_have_one_packing_of_half_a_byte_each(name):
    workload, card = WORKLOADS[name], CARDS["sm_90a"]
    configs = drawn_configs(workload, card, name, count=3)
    (packing,) = {make_kernel(workload, card, config).packings[1] for config in configs}
    assert packing(np.zeros((1024, 1024), np.uint8)).nbytes < 0.51 * 1024 * 1024


@pytest.mark.gpu
@pytest.mark.parametrize("clusters", [True, False])
def test_samples_and_drawn_products_are_right_on_the_gpu(clusters):
    device = open_device(DeviceSpec("cuda"))
    card = device.info
    if not clusters and card.architecture != "sm_75":
        card = replace(card, architecture="sm_80")
    drawn = {x.key: x for seed in range(10) for x in drawn_products(seed)}
    check_all(device, WORKLOADS | drawn, card, count=4)
    if card.architecture == "sm_90a":
        check_cases(device, persistent_products(card, count=4))


@pytest.mark.gpu
@pytest.mark.parametrize("check", [check_extreme_products, check_rounding])
def test_edges_are_exact_on_the_gpu(check):
    check(outputs_on_gpu)
