"""Matmuls that sum the moments of their left rows, in every way of sharing out a tile."""

import random
from dataclasses import replace

import pytest

from gputune_flow.devices.device import open_device
from gputune_flow.kernels.catalog import default_config, make_kernel, templates_for
from gputune_flow.kernels.cuda.compiler import compile_source
from gputune_flow.kernels.template import row, select
from gputune_flow.measure.harness import WrongResultError, check_kernel
from gputune_flow.workloads import Config, DeviceSpec
from tests.kernels.cuda.host_gpu import CARDS, HostGpu, check_on_host, compile_for_host
from tests.kernels.cuda.kernel_cases import with_moments
from tests.kernels.cuda.test_kernels_on_gpu import check_cases
from tests.kernels.workload_samples import matmul

KNOBS = ("block_rows", "warps_across", "warps_deep", "split", "stages", "sharers")
KNOBS += ("helpers", "stacked")


def cases(card, precision):
    """For each template, a drawn config with the largest value of each knob."""
    draw = random.Random(precision)
    for sizes, device in (((150, 96, 384), card), ((300, 72, 192), replace(card, units=2))):
        workload = with_moments(matmul(precision, *sizes))
        for template in templates_for(workload, device):
            space = template.space(workload, device)
            for knob in sorted(space.keys() & KNOBS):
                ends = select(space, space[knob] == space[knob].max())
                knobs = row(ends, draw.randrange(len(ends[knob])))
                yield workload, device, Config.of(template.NAME, knobs)


@pytest.mark.extended
@pytest.mark.parametrize(
    ("architecture", "precision"),
    [("sm_90a", "fp16"), ("sm_90a", "tf32"), ("sm_80", "bf16"), ("sm_75", "fp16")],
)
def test_they_are_right_on_the_emulator(architecture, precision):
    for case in cases(CARDS[architecture], precision):
        check_on_host(*case)
        assert compile_source(make_kernel(*case).source, architecture)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_they_are_right_on_the_gpu(precision):
    device = open_device(DeviceSpec("cuda"))
    check_cases(device, list(cases(device.info, precision)))


@pytest.mark.parametrize(
    ("architecture", "right", "wrong"),
    [
        ("sm_80", "sums[0], upper", "sums[0], lower"),
        ("sm_90a", "has_row ? row : 0", "has_row ? row ^ 1 : 0"),
    ],
)
def test_the_check_notices_moments_of_the_wrong_row(architecture, right, wrong):
    workload, card = with_moments(matmul("fp16", 40, 16, 64)), CARDS[architecture]
    kernel = make_kernel(workload, card, default_config(workload, card))
    broken = replace(kernel, source=kernel.source.replace(right, wrong))
    with pytest.raises(WrongResultError):
        check_kernel(HostGpu(), workload, broken, compile_for_host(broken))
