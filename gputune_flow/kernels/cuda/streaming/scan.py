"""Running sums."""

import math

import numpy as np

from gputune_flow.kernels.c_source import defines
from gputune_flow.kernels.cuda import codegen, occupancy
from gputune_flow.kernels.template import Kernel, Knobs, Table, product, select
from gputune_flow.workloads import DeviceInfo, Scan, Workload
from gputune_flow.workloads.sizes import ceil_div, largest

NAME = "scan"
SOURCES = codegen.sources(NAME, "team_scan.cuh")


def accepts(workload: Workload, device: DeviceInfo) -> bool:
    return isinstance(workload.operation, Scan)


def space(workload: Workload, device: DeviceInfo) -> Table:
    table = product(
        threads=(128, 256, 1024),
        team=[2**power for power in range(11)],
        overlap=occupancy.overlaps(device),
    )
    return select(table, table["team"] <= table["threads"].clip(max=largest(workload.shape[-1])))


def features(workload: Workload, device: DeviceInfo, knobs: Table) -> Table:
    loads = 2 * ceil_div(workload.shape[-1], knobs["team"])
    blocks = ceil_div(math.prod(workload.shape[:-1]) * knobs["team"], knobs["threads"])
    serial = 30 * loads + 80 * np.log2(knobs["team"])
    return occupancy.streaming(device, blocks, knobs["threads"], loads, serial)


default = occupancy.least_estimated(space, features)


def kernel(workload: Workload, device: DeviceInfo, knobs: Knobs) -> Kernel:
    assert isinstance(workload.operation, Scan)
    threads, team = knobs["threads"], knobs["team"]
    constants = occupancy.launch_constants(threads) + defines(
        TEAM=team, EXCLUSIVE=workload.operation.exclusive, REVERSE=workload.operation.reverse
    )
    blocks = ceil_div(math.prod(workload.shape[:-1]) * team, threads)
    launch = occupancy.main_launch(knobs, blocks, threads, 8 * threads)
    return Kernel(codegen.row_source(NAME, workload, constants), (launch,))
