"""A conv of few channels and few filters in each group, from strips of its image."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gputune_flow.devices.cuda.architecture import has_warpgroups
from gputune_flow.kernels.c_source import defines
from gputune_flow.kernels.cuda import codegen, occupancy
from gputune_flow.kernels.cuda.gemm import (
    gemm_results,
    gemm_runs,
    gemm_slabs,
    gemm_warp_results,
)
from gputune_flow.kernels.cuda.gemm.gemm_operands import LINE_BYTES, Problem
from gputune_flow.kernels.cuda.gemm.gemm_results import Settings
from gputune_flow.kernels.template import Kernel, Knobs, Table, cross, product, select
from gputune_flow.workloads import Conv, DeviceInfo, Workload
from gputune_flow.workloads.sizes import as_fixed, ceil_div, largest, smallest

NAME = "gemm_strips"
SOURCES = codegen.sources(
    NAME, "hopper.cuh", *gemm_runs.SHARED_FILES, *gemm_warp_results.SHARED_FILES
)
MOST_SLABS = 12  # all the weights of a tile are in shared memory, and their loop is unrolled
MOST_WEIGHT_LINES = 1024  # each column of tiles loads the strips again


def accepts(workload: Workload, device: DeviceInfo) -> bool:
    if not (gemm_runs.suits(workload, device) or _is_copied(workload, device)):
        return False
    slabs = gemm_slabs.all_slabs(_in_chunks(workload))
    return (
        gemm_warp_results.can_store(workload)
        and slabs <= min(MOST_SLABS, MOST_WEIGHT_LINES // Problem.of(workload).columns)
        and len(_tiles(workload, device)["bands"]) > 0
    )


def space(workload: Workload, device: DeviceInfo) -> Table:
    tiles = gemm_results.well_filled(workload, _tiles(workload, device))
    warpgroups = (0, 1) if has_warpgroups(device) else (0,)
    return cross(tiles, warpgroups=warpgroups, overlap=occupancy.overlaps(device))


def features(workload: Workload, device: DeviceInfo, knobs: Table) -> Table:
    problem, threads = Problem.of(_in_chunks(workload)), _threads(knobs)
    blocks = gemm_results.tile_count(problem, knobs)
    shared_bytes = _offsets(workload, knobs)[-1]
    found = occupancy.fill(device, blocks, threads, shared_bytes, _registers(knobs))
    chunks = _strips(workload) * _strip_chunks(workload, knobs)
    slabs, columns = gemm_slabs.all_slabs(_in_chunks(workload)), knobs["block_columns"]
    by_warps = columns / 20 + 1 + columns / 16 / knobs["bands"]
    row_cycles = np.where(knobs["warpgroups"], columns / 32 + 1, by_warps)
    math_cycles = slabs * knobs["block_rows"] * row_cycles
    store_cycles = gemm_warp_results.store_cycles(workload, knobs) * threads / 128
    work = chunks / 3 + math_cycles + store_cycles
    # Blocks that share an SM hide each other's phases.
    work = work * (1 + 1 / np.minimum(found["resident_blocks"], found["busiest_unit_blocks"]))
    latency = 1500 + 100 * chunks / threads
    return found | {
        "tile_fill": gemm_results.tile_fill(problem, knobs),
        "math_cycles": found["busiest_unit_blocks"] * math_cycles,
        "estimated_cycles": found["busiest_unit_blocks"] * work + found["waves"] * latency,
    }


default = occupancy.least_estimated(space, features)


def kernel(workload: Workload, device: DeviceInfo, knobs: Knobs) -> Kernel:
    threads, registers = _threads(knobs), int(_registers(knobs))
    strips_offset, staged_offset, shared_bytes = map(int, _offsets(workload, knobs))
    rewrites, (pixel, step, window) = _rewrites(workload), _chunks(workload)
    fill = occupancy.fill(device, 1, threads, shared_bytes, registers)
    problem, resident = Problem.of(workload), int(fill["resident_blocks"])
    across = largest(problem.groups * ceil_div(problem.columns, knobs["block_columns"]))
    row_tiles = largest(ceil_div(problem.rows, knobs["block_rows"]))
    rounds = ceil_div(row_tiles, max(resident * device.units // across, 1))
    row_blocks = ceil_div(row_tiles, rounds)
    constants = gemm_runs.constants(workload, _stacked(workload)) if rewrites else ""
    constants += defines(
        WARPGROUPS=knobs["warpgroups"],
        REWRITES=rewrites,
        PIXEL_CHUNKS=pixel,
        STEP_CHUNKS=step,
        WINDOW_CHUNKS=window,
        STAGES=1,
        STAGE_SLABS=1,
        STRIPS_OFFSET=strips_offset,
        STRIP_CHUNKS=int(_strip_chunks(workload, knobs)),
        RESIDENT_BLOCKS=resident,
        ROW_BLOCKS=row_blocks,
        TAKES_ONE_TILE=rounds == 1,
    )
    constants += gemm_warp_results.constants(workload, knobs, registers, staged_offset)
    built = gemm_slabs.slab_kernel(
        NAME, _in_chunks(workload), device, {**knobs, "split": 1}, threads, 0, constants
    )
    launch = replace(built.launches[0], grid=(row_blocks * across, 1, 1), shared_bytes=shared_bytes)
    packings = (
        gemm_runs.packings(workload, built, _stacked(workload)) if rewrites else built.packings
    )
    return replace(built, launches=(launch,), packings=packings)


def _is_copied(workload: Workload, device: DeviceInfo) -> bool:
    """Whether its pixels are whole chunks but less than a slab, and its windows overlap."""
    conv = workload.operation
    return (
        isinstance(conv, Conv)
        and gemm_slabs.suits_tensor_cores(workload, device)
        and workload.inputs[1].constant
        and not (conv.transposed or _rewrites(workload))
        and largest(workload.inputs[1].shape[2]) * workload.inputs[0].itemsize < LINE_BYTES
        and largest(workload.inputs[1].shape[-1]) > conv.strides[-1]
    )


def _rewrites(workload: Workload) -> bool:
    return not gemm_slabs.contiguous_sides(workload)[0]


def _stacked(workload: Workload) -> int:
    """The lines that share a rewritten pixel, in the room that its alignment leaves."""
    _, _, channels, *_, height, _ = as_fixed(workload.inputs[1].shape)
    return min(gemm_runs.pitches(workload)[0] // channels, height)


def _in_chunks(workload: Workload) -> Workload:
    return gemm_runs.rewritten(workload, _stacked(workload)) if _rewrites(workload) else workload


def _chunks(workload: Workload) -> tuple[int, int, int]:
    """In a strip: from tap to tap, from window to window, and across one window."""
    conv, chunk = workload.operation, gemm_runs.chunk_depth(workload)
    assert isinstance(conv, Conv)
    if _rewrites(workload):
        pixel, run, _ = gemm_runs.pitches(workload)
        return run // chunk, pixel * conv.strides[-1] // chunk, run // chunk
    _, _, channels, *_, taps = as_fixed(workload.inputs[1].shape)
    pixel = channels // chunk | 1  # an odd pitch spreads the pixels over the banks
    return pixel, pixel * conv.strides[-1], pixel * ((taps - 1) * conv.dilations[-1] + 1)


def _strips(workload: Workload) -> int:
    return math.prod(as_fixed(_in_chunks(workload).inputs[1].shape[3:-1]))


def _tiles(workload: Workload, device: DeviceInfo) -> Table:
    tiles = product(
        block_rows=(64, 128, 192, 256, 384, 512),
        block_columns=(32, 64, 96, 128),
        bands=(1, 2, 3, 4),
    )
    tiles = gemm_warp_results.with_direct_runs(workload, tiles)
    legal = (tiles["block_rows"] % (64 * tiles["bands"]) == 0) & (_threads(tiles) <= 384)
    legal &= tiles["bands"] * tiles["block_columns"] <= 256
    legal &= _threads(tiles) * _registers(tiles) <= occupancy.REGISTERS
    return select(tiles, legal & (_offsets(workload, tiles)[-1] <= device.fast_memory_bytes))


def _threads(knobs: Settings) -> Any:
    return 2 * knobs["block_rows"] // knobs["bands"]


def _registers(knobs: Settings) -> Any:
    constants = 2 * np.maximum(knobs["direct_run"], 8)
    return knobs["bands"] * knobs["block_columns"] // 2 + constants + 40


def _strip_chunks(workload: Workload, knobs: Settings) -> Any:
    """The most that a tile's windows span. Each line that they begin adds a whole one."""
    _, step, window = _chunks(workload)
    lines = 1 + ceil_div(knobs["block_rows"] - 1, max(smallest(workload.shape[-1]), 1))
    return knobs["block_rows"] * step + lines * max(window - step, 0)


def _offsets(workload: Workload, knobs: Settings) -> tuple[Any, Any, Any]:
    """The ends of the weights, the strips and the warps' pieces in shared memory."""
    weights = gemm_slabs.all_slabs(_in_chunks(workload)) * knobs["block_columns"] * LINE_BYTES
    strips = weights + 16 * _strips(workload) * _strip_chunks(workload, knobs)
    return weights, strips, strips + gemm_warp_results.staged_bytes(knobs, _threads(knobs))
