"""Conv and matmul on Hopper's wgmma and copy engine (TMA), with constant weights."""

from dataclasses import replace
from typing import Any

import numpy as np

from gputune_flow.kernels.c_source import defines
from gputune_flow.kernels.cuda import codegen, occupancy
from gputune_flow.kernels.cuda.gemm import gemm_lane_results, gemm_results, gemm_ring, gemm_slabs
from gputune_flow.kernels.cuda.gemm.gemm_operands import LINE_BYTES, Problem
from gputune_flow.kernels.cuda.gemm.gemm_results import Settings
from gputune_flow.kernels.cuda.gemm.gemm_ring import SIGNAL_BYTES
from gputune_flow.kernels.template import Kernel, Knobs, Table, cross, product, select
from gputune_flow.workloads import DeviceInfo, Workload
from gputune_flow.workloads.sizes import ceil_div

NAME = "gemm_wgmma"
SOURCES = codegen.sources(NAME, *gemm_lane_results.SHARED_FILES, *gemm_ring.SHARED_FILES)
GROUP_COLUMNS = (16, 32, 48, 64, 80, 96, 128, 192, 256)  # those that hopper.cuh defines
PRODUCER_THREADS = 32
SCALING_REGISTERS = 32  # for the offsets and scales of an integer product's columns


accepts = gemm_ring.can_feed


def space(workload: Workload, device: DeviceInfo) -> Table:
    tiles = product(
        block_rows=(8, 16, 32, 40, 56, 64, 104, 128, 192, 200, 256),
        block_columns=GROUP_COLUMNS,
        warps_across=(1, 2),  # warpgroups
        helpers=(0, 1) if workload.reads_moments else (0,),
    )
    tiles["block_columns"] = tiles["block_columns"] * tiles["warps_across"]
    legal = (tiles["block_columns"] <= gemm_results.WIDEST_TILE) & (_threads(tiles) <= 512)
    legal &= _registers(tiles) <= _register_limit(tiles, blocks=1)
    table = gemm_slabs.with_splits(workload, device, select(tiles, legal))
    table = gemm_results.with_sharers(workload, device, table)
    table = select(table, table["helpers"] * table["block_rows"] <= 128 * table["sharers"])
    table = gemm_results.with_stacks(workload, device, table)
    table = cross(table, stages=(1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 18))
    stages, steps = table["stages"], gemm_slabs.part_slabs(workload, table)
    holds_all = (stages >= steps) & (stages < 1.5 * steps)
    legal = (holds_all | ((stages > 2) & (stages < steps))) & ((stages > 1) | (steps == 1))
    legal &= _shared_bytes(workload, device, table) <= device.fast_memory_bytes
    return gemm_slabs.shortlist(workload, device, select(table, legal), features)


def features(workload: Workload, device: DeviceInfo, knobs: Table) -> Table:
    blocks = gemm_results.places_taken(Problem.of(workload), knobs)
    shared_bytes, threads = _shared_bytes(workload, device, knobs), _threads(knobs)
    found = occupancy.fill(device, blocks, threads + 64, shared_bytes, _registers(knobs))
    steps, groups = gemm_slabs.part_slabs(workload, knobs), threads // 128 - knobs["helpers"]
    columns = knobs["block_columns"] // knobs["warps_across"]
    return gemm_slabs.with_estimate(
        workload,
        device,
        knobs,
        found,
        steps=steps,
        sums=columns // 2,
        copied_lines=knobs["block_rows"] + knobs["block_columns"],
        slab_cycles=groups * np.maximum(2 * columns, 64 + columns)
        + gemm_results.moment_cycles(workload, knobs),
        step_cycles=30,
    )


default = occupancy.least_estimated(space, features)


def kernel(workload: Workload, device: DeviceInfo, knobs: Knobs) -> Kernel:
    threads, run = int(_threads(knobs)), int(gemm_lane_results.direct_run(workload, knobs))
    constants = defines(
        WARPS_ACROSS=knobs["warps_across"],
        HELPERS=knobs["helpers"],
        DIRECT_RUN=run,
        RESIDENT_BLOCKS=int(_resident(workload, device, knobs)),
    )
    built = gemm_ring.ring_kernel(
        NAME,
        workload,
        device,
        {**knobs, "direct_run": run},
        constants,
        threads=threads,
        tile_bytes=int(_tile_bytes(workload, knobs)),
        stages=int(_stages(workload, knobs)),
        block=(threads + PRODUCER_THREADS, 1, 1),
        shared_bytes=int(_shared_bytes(workload, device, knobs)),
    )
    return replace(built, takes_placeholders=not workload.symbols)


def _threads(knobs: Settings) -> Any:
    return 128 * (ceil_div(knobs["block_rows"], 64) * knobs["warps_across"] + knobs["helpers"])


def _registers(knobs: Settings) -> Any:
    return knobs["block_columns"] // knobs["warps_across"] // 2 + 32


def _register_limit(knobs: Settings, blocks: int) -> Any:
    return occupancy.register_share(blocks * (_threads(knobs) + PRODUCER_THREADS))


def _resident(workload: Workload, device: DeviceInfo, knobs: Settings) -> Any:
    """How many blocks an SM can hold without spilling, up to two."""
    taken = _shared_bytes(workload, device, knobs) + occupancy.RESERVED_SHARED_BYTES
    room = (device.fast_memory_bytes + occupancy.RESERVED_SHARED_BYTES) // taken
    needed = _registers(knobs) + SCALING_REGISTERS * (workload.result_type == "int")
    return 1 + ((room >= 2) & (needed <= _register_limit(knobs, 2)))


def _stages(workload: Workload, knobs: Settings) -> Any:
    return np.minimum(knobs["stages"], gemm_slabs.part_slabs(workload, knobs))


def _tile_bytes(workload: Workload, knobs: Settings) -> Any:
    lines = knobs["block_rows"] + knobs["block_columns"]
    overread = np.maximum(ceil_div(knobs["block_rows"], 64) * 64 - lines, 0)
    return (lines * _stages(workload, knobs) + overread) * LINE_BYTES


def _shared_bytes(workload: Workload, device: DeviceInfo, knobs: Settings) -> Any:
    knobs = {**knobs, "direct_run": gemm_lane_results.direct_run(workload, knobs)}
    _, used = gemm_results.shared_layout(device, knobs, _tile_bytes(workload, knobs))
    return used + SIGNAL_BYTES * _stages(workload, knobs)
