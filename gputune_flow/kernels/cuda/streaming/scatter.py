"""Rows with updates at sorted positions."""

import math

from gputune_flow.kernels.c_source import combination, defines
from gputune_flow.kernels.cuda import codegen, occupancy
from gputune_flow.kernels.template import Kernel, Knobs, Table, product
from gputune_flow.workloads import DeviceInfo, Scatter, Workload
from gputune_flow.workloads.sizes import ceil_div, largest

NAME = "scatter"
SOURCES = codegen.sources(NAME)


def accepts(workload: Workload, device: DeviceInfo) -> bool:
    return isinstance(workload.operation, Scatter)


def space(workload: Workload, device: DeviceInfo) -> Table:
    return product(threads=(128, 256, 512), overlap=occupancy.overlaps(device))


def features(workload: Workload, device: DeviceInfo, knobs: Table) -> Table:
    loads = 2 + largest(workload.inputs[1].shape[-1]).bit_length()
    blocks = ceil_div(math.prod(workload.shape), knobs["threads"])
    return occupancy.streaming(device, blocks, knobs["threads"], loads, 30 * loads)


default = occupancy.least_estimated(space, features)


def kernel(workload: Workload, device: DeviceInfo, knobs: Knobs) -> Kernel:
    assert isinstance(workload.operation, Scatter)
    threads = knobs["threads"]
    constants = occupancy.launch_constants(threads)
    constants += combination(workload.operation.mode, workload.result_type)
    constants += defines(DOWN_ROWS=workload.outputs[0].strides[-1] != 1)
    launch = occupancy.main_launch(knobs, ceil_div(math.prod(workload.shape), threads), threads)
    return Kernel(codegen.row_source(NAME, workload, constants), (launch,))
