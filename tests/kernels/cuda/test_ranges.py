"""The CUDA templates for sizes that vary, run on the emulated GPU and on a real one."""

from dataclasses import replace

import pytest

from gputune_flow.devices.device import open_device
from gputune_flow.kernels.catalog import copier_source, default_config, make_kernel
from gputune_flow.kernels.cuda import compiler
from gputune_flow.measure.harness import check_config
from gputune_flow.options import ModelOptions
from gputune_flow.pipeline.extract import extract
from gputune_flow.workloads import DeviceSpec
from gputune_flow.workloads.sizes import symbol
from tests.kernels.cuda.host_gpu import CARDS, check_on_host
from tests.kernels.cuda.kernel_cases import drawn_configs
from tests.kernels.cuda.test_kernels_on_gpu import check_cases, hopper_or_skip
from tests.kernels.cuda.test_kernels_on_host import check_drawn
from tests.kernels.workload_samples import conv
from tests.models.range_graphs import EVERY_BLOCK, FAMILIES, save_blocks

SETUPS = [("sm_90a", "fp16"), ("sm_80", "tf32"), ("sm_75", "fp32")]
USUAL = {
    "attention",
    "causal_products",
    "wide_conv",
    "max_pool",
    "instance_norm",
    "excited",
    "lstm",
    "norm_then_layers",
}


def ranged_workloads(folder, family, name, precision):
    """Those of the largest bucket, as written and rearranged."""
    path, dim = save_blocks(folder / "model.onnx", family, [name])
    options = ModelOptions(model=str(path), target="cuda", precision=precision, dim=dim)
    plain = extract(options)
    return list(
        plain.programs[-1].workloads | plain.rearranged(plain.offers).programs[-1].workloads
    )


@pytest.mark.parametrize(
    ("family", "name", "architecture", "precision"),
    [
        pytest.param(*block, *setup, marks=[pytest.mark.extended] * (at or block[1] not in USUAL))
        for block in EVERY_BLOCK
        for at, setup in enumerate(SETUPS)
    ],
)
def test_kernels_are_right_at_a_large_and_a_small_size(
    tmp_path, family, name, architecture, precision
):
    workloads = ranged_workloads(tmp_path, family, name, precision)
    assert any(workload.symbols for workload in workloads)
    for workload in workloads:
        for config in drawn_configs(workload, CARDS[architecture], name):
            check_on_host(workload, CARDS[architecture], config)


@pytest.mark.extended
@pytest.mark.parametrize(("family", "name"), [each for each in EVERY_BLOCK if each[1] in USUAL])
def test_kernels_are_right_in_bfloat16(tmp_path, family, name):
    for workload in ranged_workloads(tmp_path, family, name, "bf16"):
        check_drawn(workload, "sm_90a", name)


def many_tiles(card):
    """Convs over a range, on a card of so few SMs that blocks persist."""
    batch, height, width = symbol("S0", 1, 3), symbol("S1", 5, 14), symbol("S2", 2, 11)
    small_card, same = replace(card, units=2), (1, 1, 1, 1)
    for name, image in (
        ("gemm_teams", (batch, 64, 14, 9)),
        ("gemm_strips", (batch, 3, height, width)),
        ("gemm_strips", (batch, 16, height, width)),
    ):
        workload = conv("fp16", image, 64, pads=same, epilogue="residual")
        drawn = [x for x in drawn_configs(workload, small_card, name, 3) if x.template == name]
        assert drawn
        yield from ((workload, small_card, config) for config in drawn)


def test_teams_and_strips_are_right_over_a_range():
    for case in many_tiles(CARDS["sm_90a"]):
        check_on_host(*case)


@pytest.mark.gpu
def test_teams_and_strips_are_right_over_a_range_on_the_gpu():
    device = hopper_or_skip()
    check_cases(device, list(many_tiles(device.info)))


@pytest.mark.parametrize("architecture", CARDS)
def test_kernels_for_ranges_compile(tmp_path, architecture):
    card, precision = CARDS[architecture], dict(SETUPS)[architecture]
    sources = [copier_source("cuda")]
    for workload in ranged_workloads(tmp_path, "text", "causal_products", precision):
        sources.append(make_kernel(workload, card, default_config(workload, card)).source)
    assert all(compiler.compile_source(source, architecture) for source in sources)


@pytest.mark.gpu
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("precision", ["fp16", "fp32"])
def test_kernels_are_right_on_the_gpu(tmp_path, family, precision):
    device = open_device(DeviceSpec("cuda"))
    for name in USUAL.intersection(FAMILIES[family][0]):
        for workload in ranged_workloads(tmp_path, family, name, precision):
            for config in drawn_configs(workload, device.info, name):
                check_config(device, workload, config)
