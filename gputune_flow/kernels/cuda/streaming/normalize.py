"""Layer norm, RMS norm, softmax, log softmax and the range of a row."""

import math
from typing import Any

import numpy as np

from gputune_flow.kernels.c_source import defines
from gputune_flow.kernels.cuda import codegen, occupancy
from gputune_flow.kernels.cuda.gemm.gemm_results import Settings
from gputune_flow.kernels.cuda.walk import Walk, widths
from gputune_flow.kernels.template import Kernel, Knobs, Table, product, select
from gputune_flow.workloads import DeviceInfo, Normalize, Workload
from gputune_flow.workloads.sizes import ceil_div, largest

NAME = "normalize"
SOURCES = codegen.sources(NAME, "team_reduce.cuh")
HELD_VALUES = 32  # the most that stay in a thread's registers


def accepts(workload: Workload, device: DeviceInfo) -> bool:
    return isinstance(workload.operation, Normalize)


def space(workload: Workload, device: DeviceInfo) -> Table:
    columns = workload.shape[-1]
    table = product(
        threads=(32, 64, 128, 256, 512),
        team=[2**power for power in range(10)],
        width=widths(columns)[-2:],
        overlap=occupancy.overlaps(device),
    )
    team, most = table["team"], largest(columns)
    sized = (team < 2 * most / table["width"]) & (team >= min(most / HELD_VALUES, 256))
    return select(table, sized & (team <= table["threads"]))


def features(workload: Workload, device: DeviceInfo, knobs: Table) -> Table:
    passes = ceil_div(workload.shape[-1] // knobs["width"], knobs["team"])
    loads = passes * (len(workload.inputs) + knobs["width"] / 2)
    combining = 60 * np.log2(np.minimum(knobs["team"], 32)) + 150 * (knobs["team"] > 32)
    return occupancy.streaming(device, _blocks(workload, knobs), knobs["threads"], loads, combining)


default = occupancy.least_estimated(space, features)


def kernel(workload: Workload, device: DeviceInfo, knobs: Knobs) -> Kernel:
    threads, (walk, constants) = knobs["threads"], row_constants(workload, knobs["width"])
    passes = ceil_div(largest(workload.shape[-1]) // walk.width, knobs["team"])
    constants += occupancy.launch_constants(threads) + defines(
        TEAM=knobs["team"], HELD_PASSES=passes if passes * walk.width <= HELD_VALUES else 0
    )
    launch = occupancy.main_launch(knobs, _blocks(workload, knobs), threads, 2 * 4 * threads)
    return Kernel(codegen.kernel_source(NAME, workload, walk, constants), (launch,))


def row_constants(workload: Workload, width: int) -> tuple[Walk, str]:
    assert isinstance(workload.operation, Normalize)
    rank = len(workload.shape)
    walk = Walk.along(rank - 1, rank, width)
    rows, columns = walk.extents(workload.shape)
    return walk, input_constants(workload, walk) + defines(
        MODE=workload.operation.mode.upper(),
        EPSILON=float(workload.operation.epsilon),
        ROWS=rows,
        COLUMNS=columns,
    )


def input_constants(workload: Workload, walk: Walk) -> str:
    return defines(
        INPUT_STRIDE=walk.column_stride(workload.inputs[0]),
        INPUT_ACCESS=walk.access(workload.inputs[0]),
        INPUT_OFFSET=walk.offset(workload.inputs[0]),
    )


def _blocks(workload: Workload, knobs: Settings) -> Any:
    return ceil_div(math.prod(workload.shape[:-1]) * knobs["team"], knobs["threads"])
