"""The CUDA templates in bfloat16 and float8."""

from dataclasses import replace

import numpy as np
import pytest

from gputune_flow.devices.device import open_device
from gputune_flow.kernels.catalog import make_kernel, templates_for
from gputune_flow.kernels.cuda.compiler import compile_source
from gputune_flow.workloads import DeviceSpec, Elementwise, Operand, Workload, read
from gputune_flow.workloads.element_types import BFLOAT16, FLOAT8, element_type, rounded_to_float8
from tests.kernels import attention_samples
from tests.kernels.code_samples import of_float8
from tests.kernels.cuda.host_gpu import CARDS, check_on_host, outputs_on_host
from tests.kernels.cuda.kernel_cases import (
    cliff_cases,
    drawn_configs,
    float8_workloads,
    persistent_cases,
    workloads,
)
from tests.kernels.cuda.test_codes import outputs_on_gpu
from tests.kernels.cuda.test_kernels_on_gpu import check_all, check_cases
from tests.kernels.workload_samples import op

HOPPER, ADA = CARDS["sm_90a"], replace(CARDS["sm_80"], name="L4", architecture="sm_89")
ATTENTION = {f"masked_{name}": x for name, x in attention_samples.cases("bf16").items()}
IN_BF16 = {f"bf16_{name}": x for name, x in (workloads("bf16") | ATTENTION).items()}
IN_FP8 = {f"fp8_{name}": x for name, x in float8_workloads().items()}
WORKLOADS = IN_BF16 | IN_FP8
USUAL = ("bf16_masked_one_tile", "fp8_aligned")
ON_OLDER_CARDS = ("bf16_conv_deep", "bf16_attention_deep", "fp8_padded", "fp8_dilated")


def check_and_compile(workload, card, config):
    check_on_host(workload, card, config)
    assert compile_source(make_kernel(workload, card, config).source, card.architecture)


def special_cases(card, count):
    yield from cliff_cases(card, "bf16", count - 1)
    if card.architecture == "sm_90a":
        yield from persistent_cases(card, "bf16", count)
        yield from persistent_cases(card, "fp16", count, of_float8)


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.extended] * (x not in USUAL)) for x in WORKLOADS]
)
def test_the_sample_is_right_on_hopper(name):
    for config in drawn_configs(WORKLOADS[name], HOPPER, name):
        check_and_compile(WORKLOADS[name], HOPPER, config)


@pytest.mark.extended
@pytest.mark.parametrize("card", [CARDS["sm_75"], CARDS["sm_80"], ADA], ids=lambda x: x.name)
@pytest.mark.parametrize("name", ON_OLDER_CARDS)
def test_the_sample_is_right_on_older_cards(name, card):
    for config in drawn_configs(WORKLOADS[name], card, name):
        check_and_compile(WORKLOADS[name], card, config)


@pytest.mark.extended
def test_cures_for_cliffs_and_persistent_blocks_are_right():
    for case in special_cases(HOPPER, count=1):
        check_and_compile(*case)


def names_of_templates(workload, card):
    return {each.NAME for each in templates_for(workload, card)}


def test_bfloat16_has_every_template_that_float16_has():
    halves, bfloats = (workloads(x) | attention_samples.cases(x) for x in ("fp16", "bf16"))
    for name, workload in halves.items():
        assert names_of_templates(bfloats[name], HOPPER) == names_of_templates(workload, HOPPER)


def test_float8_is_on_the_tensor_cores_that_have_it_except_in_fp32():
    workload = IN_FP8["fp8_aligned"]
    assert names_of_templates(workload, HOPPER) == {"gemm_wgmma", "gemm_mma"}
    assert names_of_templates(workload, ADA) == {"gemm_mma"}
    assert names_of_templates(workload, CARDS["sm_80"]) == {"gemm_general"}
    assert names_of_templates(replace(workload, precision="fp32"), HOPPER) == {"gemm_general"}


@pytest.mark.parametrize("dtype", [BFLOAT16, FLOAT8])
@pytest.mark.parametrize(
    "run", [outputs_on_host, pytest.param(outputs_on_gpu, marks=pytest.mark.gpu)]
)
def test_every_value_converts_exactly_and_ties_go_to_even(run, dtype):
    held_as = element_type(dtype).held_as
    every = np.arange(256**held_as.itemsize, dtype=f"u{held_as.itemsize}").view(held_as)
    with np.errstate(all="ignore"):
        exact = every.astype(np.float32)
        ties = exact / 2 + np.roll(exact, 1) / 2
        beyond = np.resize(np.float32([464, 480, -1e9, 3.4e38, np.inf, -np.inf, 1e-40]), len(ties))
        x = np.stack([exact, ties, *(np.nextafter(ties, to) for to in (0, ties * 2)), beyond])
        expected = rounded_to_float8(x) if dtype == FLOAT8 else x.astype(held_as)
        rounding = op("to_float8", read(1)) if dtype == FLOAT8 else read(1)
        narrow, wide = (Operand.dense(x.shape, each) for each in (dtype, "float32"))
        workload = Workload(Elementwise(), (narrow, wide), (wide, narrow), (read(0), rounding))
        widened, rounded = run(workload, [every, x])
        np.testing.assert_array_equal(widened[0], exact)
        np.testing.assert_array_equal(rounded.astype(np.float32), expected.astype(np.float32))


@pytest.mark.gpu
def test_the_samples_are_right_on_the_gpu():
    device = open_device(DeviceSpec("cuda"))
    check_all(device, WORKLOADS, device.info, count=2)
    check_cases(device, list(special_cases(device.info, count=3)))
