import pytest

from gputune_flow.measure.harness import check_config
from gputune_flow.targets.catalog import default_config
from gputune_flow.targets.device import open_device
from gputune_flow.workloads import DeviceSpec
from tests.targets.workload_samples import NAMES, samples


@pytest.fixture(scope="module")
def device():
    return open_device(DeviceSpec("cpu"))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", NAMES)
def test_default_config_is_right(device, name, precision):
    workload = samples(precision)[name]
    check_config(device, workload, default_config(workload, device.info))
