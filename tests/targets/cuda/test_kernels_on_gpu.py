from dataclasses import replace

import pytest

from gputune_flow.measure.compile_pool import compile_all
from gputune_flow.measure.harness import Harness, Loaded
from gputune_flow.targets.catalog import make_kernel
from gputune_flow.targets.device import open_device
from gputune_flow.workloads import DeviceSpec
from tests.targets.cuda.kernel_cases import drawn_configs, workloads
from tests.targets.workload_samples import PRECISIONS, random_conv, random_matmul

pytestmark = pytest.mark.gpu


def check_all(device, named, card, count):
    cases = [
        (name, config, workload, make_kernel(workload, card, config))
        for name, workload in named.items()
        for config in drawn_configs(workload, card, name, count)
    ]
    sources = [kernel.source for *_, kernel in cases]
    binaries = compile_all("cuda", device.info.architecture, sources)
    harness, failures = Harness(device), []
    for name, config, workload, kernel in cases:
        try:
            harness.check(Loaded(workload, kernel, device.load(binaries[kernel.source])))
        except Exception as error:
            failures.append(f"{name}, {config.describe()}: {error!r}")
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


def test_a_share_of_the_gpu_has_fewer_units_and_runs_kernels():
    whole, part = (open_device(DeviceSpec("cuda", share=share)) for share in (100, 10))
    assert part.info.units < whole.info.units
    check_all(part, {"conv": workloads("fp16")["conv_deep"]}, part.info, count=6)
