from dataclasses import replace

import pytest

from gputune_flow.devices.device import open_device
from gputune_flow.kernels.catalog import make_kernel
from gputune_flow.measure.harness import Harness, Loaded
from gputune_flow.workloads import DeviceSpec
from tests.kernels.cuda.kernel_cases import cliff_cases, drawn_configs, persistent_cases, workloads
from tests.kernels.workload_samples import PRECISIONS, random_conv, random_matmul
from tests.measure.shortcuts import compile_all

pytestmark = pytest.mark.gpu


def hopper_or_skip():
    device = open_device(DeviceSpec("cuda"))
    if device.info.architecture != "sm_90a":
        pytest.skip("needs Hopper")
    return device


def check_all(device, named, card, count):
    cases = [
        (workload, card, config)
        for name, workload in named.items()
        for config in drawn_configs(workload, card, name, count)
    ]
    check_cases(device, cases)


def check_cases(device, cases):
    kernels = [make_kernel(*case) for case in cases]
    sources = [kernel.source for kernel in kernels]
    binaries = compile_all("cuda", device.info.architecture, sources)
    harness, failures = Harness(device), []
    for (workload, _, config), kernel in zip(cases, kernels, strict=True):
        try:
            harness.check(Loaded(workload, kernel, device.load(binaries[kernel.source])))
        except Exception as error:
            failures.append(f"{workload.describe()}, {config.describe()}: {error!r}")
    assert not failures, "\n".join(failures[:10])


@pytest.mark.parametrize("precision", PRECISIONS)
def test_samples_and_drawn_shapes_are_right(precision):
    device = open_device(DeviceSpec("cuda"))
    drawn = {
        f"{draw.__name__}({seed})": draw(seed, precision)
        for draw in (random_conv, random_matmul)
        for seed in range(10)
    }
    check_all(device, workloads(precision) | drawn, device.info, count=1)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("clusters", [True, False])
def test_split_depth_is_right(precision, clusters):
    device = open_device(DeviceSpec("cuda"))
    card = device.info
    if not clusters and card.architecture != "sm_75":
        card = replace(card, architecture="sm_80")
    deep = {name: workload for name, workload in workloads(precision).items() if "deep" in name}
    check_all(device, deep, card, count=4)


@pytest.mark.parametrize("precision", ["fp16", "tf32"])
def test_persistent_blocks_are_right(precision):
    device = hopper_or_skip()
    check_cases(device, list(persistent_cases(device.info, precision, count=8)))


@pytest.mark.parametrize("precision", ["fp16", "tf32"])
def test_cures_for_cliffs_are_right(precision):
    device = open_device(DeviceSpec("cuda"))
    check_cases(device, list(cliff_cases(device.info, precision, count=3)))


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
@pytest.mark.parametrize("kind", ["3d", "recurrence"])
def test_volumes_and_recurrences_are_right(kind, precision):
    device = open_device(DeviceSpec("cuda"))
    named = {name: workload for name, workload in workloads(precision).items() if kind in name}
    check_all(device, named, device.info, count=3)


def test_a_share_of_the_gpu_has_fewer_units_and_runs_kernels():
    whole, part = (open_device(DeviceSpec("cuda", share=share)) for share in (100, 10))
    assert part.info.units < whole.info.units
    check_all(part, {"conv": workloads("fp16")["conv_deep"]}, part.info, count=6)
