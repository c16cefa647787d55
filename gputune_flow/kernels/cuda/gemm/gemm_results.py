"""Tiles, split-K and launches: what the GEMM templates share with gemm_results.cuh."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gputune_flow.devices.cuda.architecture import has_clusters
from gputune_flow.kernels.c_source import defines
from gputune_flow.kernels.cuda import codegen, occupancy
from gputune_flow.kernels.cuda.gemm.gemm_operands import Problem, operand_constants
from gputune_flow.kernels.template import Kernel, Knobs, Packing, Table, cross, select
from gputune_flow.workloads import DeviceInfo, Launch, Workload
from gputune_flow.workloads.sizes import ceil_div, largest

SHARED_FILES = (
    "gemm_operands.cuh",
    "gemm_operands.py",
    "gemm_padding.cuh",
    "gemm_results.cuh",
    "gemm_results.py",
    "inbox.cuh",
)
WIDEST_TILE = 256
FEW_ROWS = 8  # the sums of so few go to their owners one by one
SPLITS = (1, 2, 3, 4, 6, 8)  # 8 is the largest cluster that is portable
# One config or a table of them: the arithmetic here serves both.
Settings = Mapping[str, Any]


def tile_count(problem: Problem, knobs: Settings) -> Any:
    down = ceil_div(problem.rows, knobs["block_rows"])
    return problem.groups * down * ceil_div(problem.columns, knobs["block_columns"])


def places_taken(problem: Problem, knobs: Settings) -> Any:
    """The blocks, and for large clusters a tenth more: each must fit one group of SMs."""
    is_large = _cluster_blocks(knobs) > 2
    return tile_count(problem, knobs) * knobs["split"] * (10 + is_large) // 10


def _cluster_blocks(knobs: Settings) -> Any:
    partners = knobs["split"] * knobs.get("sharers", 1)
    return partners * np.where(partners > 1, knobs.get("stacked", 1), 1)


def tile_fill(problem: Problem, knobs: Settings) -> Any:
    covered = tile_count(problem, knobs) * knobs["block_rows"] * knobs["block_columns"]
    return problem.groups * problem.rows * problem.columns / covered


def well_filled(workload: Workload, tiles: Table) -> Table:
    """The tiles that hang little further over the problem's edges than the best does."""
    fill = tile_fill(Problem.of(workload.typical), tiles)
    return select(tiles, fill >= 0.7 * fill.max())


def worth_splitting(problem: Problem, device: DeviceInfo, knobs: Table) -> np.ndarray:
    blocks = tile_count(problem, knobs) * knobs["split"]
    is_possible = knobs["split"] <= device.largest_cluster
    is_possible &= has_clusters(device) or not problem.has_moments  # scratch holds none
    return np.asarray((knobs["split"] == 1) | (is_possible & (blocks <= 3 * device.units)))


def shared_layout(device: DeviceInfo, knobs: Settings, tile_bytes: Any) -> tuple[Any, Any]:
    """Where the partial sums start, and the block's shared memory in all.

    They reuse the operands' space, after those to be sent, unless other blocks of a cluster may
    write them at any time. Shared moments and the inbox's signal come last.
    """
    owners = knobs["split"] if has_clusters(device) else 1
    rows = ceil_div(knobs["block_rows"], owners) * owners * knobs.get("warps_deep", 1)
    staged_bytes, is_direct = rows * (knobs["block_columns"] + 8) * 4, knobs.get("direct_run", 0)
    partial_bytes = np.where(is_direct, _lane_inbox_bytes(knobs, owners), staged_bytes)
    offset = (owners > 1) * np.where(_sends_from_registers(knobs), tile_bytes, partial_bytes)
    is_shared = knobs.get("sharers", 1) > 1
    inbox_bytes = is_shared * 8 * rows + (is_shared | (owners > 1)) * occupancy.INBOX_BYTES
    return offset, np.maximum(tile_bytes, offset + partial_bytes) + inbox_bytes


def _sends_from_registers(knobs: Settings) -> Any:
    return (knobs["block_rows"] <= FEW_ROWS) | (knobs.get("direct_run", 0) > 0)


def _lane_inbox_bytes(knobs: Settings, owners: Any) -> Any:
    """For gemm_lane_results.cuh."""
    run, across = np.maximum(knobs.get("direct_run", 0), 1), knobs.get("warps_across", 1)
    owned = ceil_div(knobs["block_columns"] // across // (4 * run), owners)
    threads = 128 * ceil_div(knobs["block_rows"], 64) * across
    return (owners > 1) * owners * owned * 2 * run * threads * 4


def with_sharers(workload: Workload, device: DeviceInfo, table: Table) -> Table:
    """The knob for the blocks along a row of tiles that share the summing of its moments."""
    if not workload.reads_moments or _weights_outgrow_cache(workload, device):
        return cross(table, sharers=(1,))
    table = cross(table, sharers=SPLITS)
    across = ceil_div(Problem.of(workload).columns, table["block_columns"])
    fits = (across % table["sharers"] == 0) & (table["sharers"] <= device.largest_cluster)
    return select(table, fits & ((table["sharers"] == 1) | (table["split"] == 1)))


def with_stacks(workload: Workload, device: DeviceInfo, table: Table) -> Table:
    """The knob for the tiles of one column that run side by side, and so read weights as one."""
    problem = Problem.of(workload)
    if workload.symbols or _weights_outgrow_cache(workload, device):
        return cross(table, stacked=(1,))
    table = cross(table, stacked=(1, 2, 4))
    fits = ceil_div(problem.rows, table["block_rows"]) % table["stacked"] == 0
    fits &= _cluster_blocks(table) <= device.largest_cluster
    fits &= tile_count(problem, table) * table["split"] <= device.units
    return select(table, fits | (table["stacked"] == 1))


def moment_cycles(workload: Workload, knobs: Settings) -> Any:
    """What they add to each slab."""
    return workload.reads_moments * 3 * knobs["block_rows"] / knobs["sharers"]


def _weights_outgrow_cache(workload: Workload, device: DeviceInfo) -> bool:
    """If so, blocks that run together should share columns, so that the weights are read once."""
    left, right = (operand.distinct_bytes for operand in workload.inputs[:2])
    return right > max(left, device.cache_bytes // 4)


def rows_are_neighbours(workload: Workload, problem: Problem) -> bool:
    """Whether every output lies in memory row after row, and not column after column."""
    axes = [axis for axis in problem.walk.row_axes if workload.shape[axis] != 1]
    return bool(axes) and all(
        output.strides[axes[-1]] == 1 and largest(problem.walk.column_stride(output)) > 1
        for output in workload.outputs
    )


def tiled_kernel(
    template: str,
    workload: Workload,
    device: DeviceInfo,
    knobs: Knobs,
    *,
    threads: int,
    tile_bytes: int,
    dtype: str,
    constants: str,
    packings: Mapping[int, Packing],
) -> Kernel:
    problem, split, sharers = Problem.of(workload), knobs["split"], knobs.get("sharers", 1)
    uses_scratch = split > 1 and not has_clusters(device)
    partials_offset, shared_bytes = shared_layout(device, knobs, tile_bytes)
    constants += operand_constants(workload, problem, dtype)
    constants += occupancy.launch_constants(threads, uses_scratch)
    constants += defines(
        BLOCK_ROWS=knobs["block_rows"],
        BLOCK_COLUMNS=knobs["block_columns"],
        WARPS_DEEP=knobs.get("warps_deep", 1),
        TAPS_THROUGH_L1=knobs.get("taps_through_l1", 0),
        SPLIT=split,
        SHARERS=sharers,
        STACKED_TILES=knobs.get("stacked", 1),
        SENDS_FROM_REGISTERS=bool(_sends_from_registers(knobs)),
        ROWS_FIRST=_weights_outgrow_cache(workload, device),
        DOWN_ROWS=rows_are_neighbours(workload, problem),
        PARTIALS_OFFSET=int(partials_offset),
        INBOX_SIGNAL_OFFSET=int(shared_bytes) - occupancy.INBOX_BYTES,
    )
    walk = replace(problem.walk, width=knobs.get("direct_run") or problem.walk.width)
    source = codegen.kernel_source(template, workload, walk, constants)
    blocks = tile_count(problem, knobs) * split
    cluster = 1 if uses_scratch else int(_cluster_blocks(knobs))
    main = occupancy.main_launch(knobs, blocks, threads, shared_bytes, cluster)
    if not uses_scratch:
        return Kernel(source, (main,), packings=packings)
    elements = largest(problem.groups * problem.rows * problem.columns)
    adders = ceil_div(elements // problem.walk.width, threads)
    add_parts = Launch("add_parts", grid=(adders, 1, 1), block=(threads, 1, 1))
    return Kernel(source, (main, add_parts), 4 * split * elements, packings)
