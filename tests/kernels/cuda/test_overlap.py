"""Every way to overlap shares one binary, which the launch tells what to do."""

from dataclasses import replace

import pytest

from gputune_flow.devices.device import open_device
from gputune_flow.kernels.catalog import default_config, make_kernel, overlap_values
from gputune_flow.plan.alternatives import with_overlap
from gputune_flow.workloads import Config, DeviceSpec
from tests.kernels.cuda.host_gpu import CARDS, check_on_host
from tests.kernels.cuda.kernel_cases import workloads
from tests.kernels.cuda.test_kernels_on_gpu import check_cases
from tests.kernels.workload_samples import matmul

HOPPER = CARDS["sm_90a"]
SM_BYTES, RESERVED_BYTES = 228 << 10, 1024


def kernels(workload, card):
    config = default_config(workload, card)
    return {x: make_kernel(workload, card, with_overlap(config, x)) for x in overlap_values(card)}


def test_the_size_of_shared_memory_names_the_moment():
    made = kernels(matmul("fp16", 64, 64, 128), HOPPER)
    assert len({kernel.source for kernel in made.values()}) == 1
    moments = {value: kernel.launches[0].shared_bytes % 4 for value, kernel in made.items()}
    assert list(moments) == [*range(1, 17)] and list(moments.values()) == [3, 0, 1, 2] * 4


def test_the_higher_values_leave_an_sm_room_for_one_block_and_another_kernel():
    made = kernels(matmul("fp16", 64, 64, 128), HOPPER)
    taken = {value: x.launches[0].shared_bytes + RESERVED_BYTES for value, x in made.items()}
    assert all(taken[value] < SM_BYTES / 4 for value in (1, 2, 3, 4))
    assert all(SM_BYTES / 2 < taken[value] < SM_BYTES / 2 + 128 for value in (5, 6, 7, 8))


def test_a_grid_that_outnumbers_the_sms_keeps_its_room():
    made = kernels(matmul("fp16", 1 << 16, 16, 16, constant_weights=False), HOPPER)
    assert made[2].launches[0].grid[0] > HOPPER.units
    assert made[14] == made[10] == made[6] == made[2]


@pytest.mark.parametrize("name", ["matmul_deep", "attention_deep"])
def test_placeholders_take_the_other_sms_and_change_no_result(name):
    workload, card = workloads("fp16")[name], replace(HOPPER, units=70)
    config = default_config(workload, card)
    if "split" in config.knobs:
        config = Config.of(config.template, config.knobs | {"split": 2, "stages": 3})
    plain, filled = (make_kernel(workload, card, with_overlap(config, x)) for x in (2, 10))
    assert plain.launches[0].grid[0] < filled.launches[0].grid[0] == card.units
    assert SM_BYTES / 3 < filled.launches[0].shared_bytes + RESERVED_BYTES < SM_BYTES / 2
    check_on_host(workload, card, with_overlap(config, 10))


def test_a_kernel_that_takes_no_placeholders_gets_none():
    made = kernels(matmul("fp16", 64, 64, 128, constant_weights=False), HOPPER)
    assert made[10] == made[2]


def test_before_hopper_there_is_one_way():
    (kernel,) = kernels(matmul("fp16", 64, 64, 128), CARDS["sm_80"]).values()
    assert not kernel.launches[0].starts_early


@pytest.mark.gpu
def test_every_value_is_right_on_the_gpu():
    device = open_device(DeviceSpec("cuda"))
    card, named = device.info, workloads("fp16")
    cases = [
        (workload, card, with_overlap(default_config(workload, card), value))
        for workload in (named[f"{x}_deep"] for x in ("conv", "matmul", "moments", "attention"))
        for value in overlap_values(card)
    ]
    check_cases(device, cases)
