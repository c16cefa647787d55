"""Reductions over trailing axes."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gputune_flow.kernels.c_source import defines, loaded, reduction_defines
from gputune_flow.kernels.cuda import codegen, occupancy
from gputune_flow.kernels.cuda.epilogue import epilogue_operands
from gputune_flow.kernels.cuda.gemm.gemm_results import Settings
from gputune_flow.kernels.cuda.walk import Walk, axes_offset, widths
from gputune_flow.kernels.template import Kernel, Knobs, Table, product, select
from gputune_flow.workloads import DeviceInfo, Reduce, Workload
from gputune_flow.workloads.sizes import ceil_div, largest

NAME = "reduce"
SOURCES = codegen.sources(NAME, "team_reduce.cuh")


def accepts(workload: Workload, device: DeviceInfo) -> bool:
    return isinstance(workload.operation, Reduce)


def space(workload: Workload, device: DeviceInfo) -> Table:
    columns = _walk(workload).extents(workload.shape)[1]
    table = product(
        threads=(128, 256, 1024),
        team=[2**power for power in range(11)],
        width=(1,) if _depth_is_fastest(workload) else widths(columns)[-3:],
        overlap=occupancy.overlaps(device),
    )
    team, depth = table["team"], largest(workload.depth)
    sized = (team < 2 * depth) & (team >= min(depth // 256, 32))
    fits = (table["threads"] * table["width"] <= 4096) | (workload.result_type == "float")
    return select(table, sized & fits & (team <= table["threads"]))


def features(workload: Workload, device: DeviceInfo, knobs: Table) -> Table:
    loads = ceil_div(workload.depth, knobs["team"]) * (1 + knobs["width"] / 8)
    combining = np.log2(knobs["team"]) * (30 + 4 * knobs["width"])
    blocks = _blocks(workload, knobs)
    return occupancy.streaming(device, blocks, knobs["threads"], loads, combining + 30 * loads)


default = occupancy.least_estimated(space, features)


def kernel(workload: Workload, device: DeviceInfo, knobs: Knobs) -> Kernel:
    source, threads = workload.inputs[0], knobs["threads"]
    walk = replace(_walk(workload), width=knobs["width"])
    rows, columns = walk.extents(workload.shape)
    constants = occupancy.launch_constants(threads) + reduction_defines(workload)
    constants += f"#define LOADED(stored) {loaded('stored', source.dtype)}\n"
    constants += defines(
        ROWS=rows,
        COLUMNS=columns,
        DEPTH=workload.depth,
        TEAM=knobs["team"],
        DEPTH_IS_FASTEST=_depth_is_fastest(workload),
        INPUT_STRIDE=walk.column_stride(source),
        INPUT_ACCESS=walk.access(source),
        INPUT_OFFSET=walk.offset(source),
        DEPTH_OFFSET=axes_offset("k", source, _reduced_axes(workload)),
    )
    exchange_bytes = (4 if workload.result_type == "float" else 8) * threads * walk.width
    launch = occupancy.main_launch(knobs, _blocks(workload, knobs), threads, exchange_bytes)
    return Kernel(codegen.kernel_source(NAME, workload, walk, constants), (launch,))


def _walk(workload: Workload) -> Walk:
    first_terms = workload.inputs[0].permuted(range(len(workload.shape)))
    return Walk.in_memory_order([first_terms, *epilogue_operands(workload)])


def _reduced_axes(workload: Workload) -> list[int]:
    source = workload.inputs[0]
    axes = range(len(workload.shape), len(source.shape))
    return sorted(axes, key=lambda axis: -largest(source.strides[axis]))


def _depth_is_fastest(workload: Workload) -> bool:
    return _walk(workload).column_stride(workload.inputs[0]) != 1


def _blocks(workload: Workload, knobs: Settings) -> Any:
    return ceil_div(math.prod(workload.shape) // knobs["width"] * knobs["team"], knobs["threads"])
