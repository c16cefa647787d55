"""A conv and the depthwise conv or pool after it in one launch, on gemm_mma's loop."""

from functools import cache
from typing import Any

import numpy as np

from gputune_flow.devices.cuda.architecture import has_tensor_cores
from gputune_flow.kernels.c_source import defines
from gputune_flow.kernels.cuda import codegen, occupancy
from gputune_flow.kernels.cuda.gemm import gemm_mma, gemm_operands, gemm_slabs
from gputune_flow.kernels.cuda.gemm.gemm_operands import LINE_BYTES
from gputune_flow.kernels.cuda.gemm.gemm_results import Settings
from gputune_flow.kernels.cuda.patches import gemm_patches
from gputune_flow.kernels.cuda.patches.gemm_patches import issue_cycles
from gputune_flow.kernels.template import Kernel, Knobs, Table, cross, product, select
from gputune_flow.workloads import ConvThenWindow, DeviceInfo, Workload
from gputune_flow.workloads.sizes import ceil_div, largest

NAME = "patches_mma"
SOURCES = tuple(dict.fromkeys(codegen.sources(NAME, *gemm_patches.SHARED_FILES) + gemm_mma.SOURCES))
_MOST_ROWS = 512
_MOST_SUMS = 64  # of a thread
_MOST_TILES = 400  # of the thousands that are legal, most of which are far too large or too small
_WHOLE_DEPTH = {"split": 1}
_GATHER_INSTRUCTIONS = 9  # for an element that cannot be copied in a chunk
_UNIT_BYTES, _CACHE_BYTES = 56, 3500  # that one SM, and all of them, get from L2 in a cycle


def accepts(workload: Workload, device: DeviceInfo) -> bool:
    is_reduced = workload.precision != "fp32" and has_tensor_cores(device)
    return isinstance(workload.operation, ConvThenWindow) and is_reduced


def space(workload: Workload, device: DeviceInfo) -> Table:
    conv, tiles = workload.stages[0], _tiles(workload)
    tiles = gemm_patches.with_shares(workload, tiles, gemm_mma.thread_count(tiles))
    spare = occupancy.register_share(gemm_mma.thread_count(tiles)) - _registers(workload, tiles)
    tiles = select(tiles, spare >= min(spare.max(), 0))
    tiles = _fitting(workload, device, cross(tiles, stage_slabs=(1,), stages=(2,)))
    cycles = features(workload, device, tiles)["estimated_cycles"]
    tiles = select(tiles, np.sort(np.argsort(cycles, kind="stable")[:_MOST_TILES]))
    table = gemm_mma.with_rings(conv, cross(tiles, split=(1,)))  # in place of the smallest
    del table["split"]
    return gemm_slabs.shortlist(workload, device, _fitting(workload, device, table), features)


def features(workload: Workload, device: DeviceInfo, knobs: Table) -> Table:
    conv, threads, sums = workload.stages[0], gemm_mma.thread_count(knobs), _sums(knobs)
    rows, columns, layers = knobs["block_rows"], knobs["block_columns"], knobs["warps_deep"]
    blocks, registers = gemm_patches.block_count(workload, knobs), _registers(workload, knobs)
    found = occupancy.fill(device, blocks, threads, _shared_bytes(workload, knobs), registers)
    busiest, steps = (
        found["busiest_unit_blocks"],
        gemm_mma.step_count(conv, {**knobs, **_WHOLE_DEPTH}),
    )

    # What the ring holds of the weights comes while the previous kernel runs.
    line_bytes, slabs = _line_bytes(workload), steps * knobs["stage_slabs"]
    late_weights = columns * np.maximum(1 - knobs["stages"] / steps, 0)
    block_bytes = (rows + late_weights) * line_bytes
    load_cycles = block_bytes * np.maximum(busiest / _UNIT_BYTES, blocks / _CACHE_BYTES)
    is_copied = gemm_slabs.contiguous_sides(conv)[0]
    each_chunk = 5 if is_copied else _GATHER_INSTRUCTIONS * 16 * largest(conv.depth) / line_bytes
    chunks = slabs * _loaded_lines(workload, knobs)
    load_cycles = np.maximum(load_cycles, busiest * issue_cycles(chunks * each_chunk, threads))
    round_trips = np.where(steps <= knobs["stages"], 1, steps / np.maximum(knobs["stages"] - 1, 1))
    round_trips = round_trips if is_copied else slabs

    read_lines = rows * knobs["warps_across"] + columns * knobs["warps_down"]
    multiplies = np.where(slabs > 1, 4 * slabs, ceil_div(line_bytes, 32))
    math_cycles = np.maximum(
        busiest * multiplies / 4 * (rows * columns / 19 + read_lines / 2),
        ceil_div(multiplies, layers) * 35,
    )
    activating = issue_cycles(
        sums * gemm_patches.activation_instructions(workload), threads / layers
    )
    activating += (layers > 1) * (100 + sums * threads / 16)
    window_cycles = gemm_patches.window_cycles(workload, knobs)

    throughput = np.maximum(load_cycles, math_cycles)
    throughput += np.minimum(load_cycles, math_cycles) / np.sqrt(steps)
    throughput += busiest * (activating + window_cycles + threads / 8)
    # A kernel that fills its SMs leaves the next one no room to get ready in.
    is_crowded = found["resident_blocks"] < 2 * busiest
    waits = found["waves"] * (600 * round_trips + 80 * steps) + 400 * is_crowded
    return found | {
        "steps": steps + 0 * blocks,
        "thread_sums": sums,
        "tile_fill": conv.flops / (2 * conv.depth * blocks * rows * columns),
        "round_trips": round_trips + 0 * blocks,
        "load_cycles": load_cycles,
        "math_cycles": math_cycles,
        "window_cycles": window_cycles,
        "estimated_cycles": throughput + waits,
    }


default = occupancy.least_estimated(space, features)


def kernel(workload: Workload, device: DeviceInfo, knobs: Knobs) -> Kernel:
    conv = workload.stages[0]
    dtype = gemm_slabs.element_type(conv)
    constants, packings = gemm_slabs.packed_weights(conv, device, knobs, dtype)
    constants += defines(LOADED_CHUNKS=_loaded_chunks(workload))
    return gemm_patches.patch_kernel(
        NAME,
        workload,
        knobs,
        threads=gemm_mma.thread_count(knobs),
        tile_bytes=_tile_bytes(workload, knobs),
        dtype=dtype,
        constants=constants + gemm_mma.loop_constants(conv, knobs),
        packings=packings,
    )


@cache
def _warps() -> Table:
    warps = product(
        warps_down=(1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16),
        warps_across=(1, 2, 3, 4, 6),
        warps_deep=(1, 2, 4),
    )
    threads = gemm_mma.thread_count(warps)
    return select(warps, (threads >= 128) & (threads <= 512))


def _tiles(workload: Workload) -> Table:
    """Each patch with the warps that can share its tile, which has as few rows as they allow."""
    patches = gemm_patches.patches(workload, _MOST_ROWS, (16, 32, 48, 64, 96, 128))
    patches["bands"] = ceil_div(gemm_patches.pixels_inside(workload, patches), 16)
    table = cross(patches, warps=range(len(_warps()["warps_down"])))
    table |= select(_warps(), table.pop("warps"))
    bands, down = table.pop("bands"), table["warps_down"]
    table["block_rows"] = 16 * down * ceil_div(bands, down)
    # The smallest problems have work for fewer warps than a block has.
    is_filled = (table["block_rows"] <= 20 * bands) | (table["block_rows"] == 64) & (down == 4)
    is_whole = table["block_columns"] % (16 * table["warps_across"]) == 0
    is_deep = (table["warps_deep"] == 1) | (_line_bytes(workload) >= LINE_BYTES)
    return select(table, is_filled & is_whole & is_deep & (_sums(table) <= _MOST_SUMS))


def _fitting(workload: Workload, device: DeviceInfo, table: Table) -> Table:
    return select(table, _shared_bytes(workload, table) <= device.fast_memory_bytes)


def _line_bytes(workload: Workload) -> int:
    """Of a row's whole depth."""
    return largest(workload.depth) * gemm_operands.itemsize(gemm_slabs.element_type(workload))


def _loaded_chunks(workload: Workload) -> int:
    """Of a row in a slab. A multiply reads two."""
    return next((count for count in (2, 4) if _line_bytes(workload) <= 16 * count), 8)


def _loaded_lines(workload: Workload, knobs: Settings) -> Any:
    """How many rows a thread takes a chunk of."""
    return ceil_div(knobs["block_rows"] * _loaded_chunks(workload), gemm_mma.thread_count(knobs))


def _sums(knobs: Settings) -> Any:
    tile = knobs["block_rows"] * knobs["block_columns"]
    return tile * knobs["warps_deep"] // gemm_mma.thread_count(knobs)


def _registers(workload: Workload, knobs: Settings) -> Any:
    """The sums, their places and biases, a multiply's fragments, and the lines to be loaded."""
    rows, columns = (knobs["block_rows"] // knobs["warps_down"]), knobs["block_columns"]
    edges = (rows + columns // knobs["warps_across"]) // 2
    lines = _loaded_lines(workload, knobs)
    each_line = 2 if gemm_slabs.contiguous_sides(workload.stages[0])[0] else 6
    return gemm_patches.registers(workload, knobs, _sums(knobs) + edges + each_line * lines)


def _tile_bytes(workload: Workload, knobs: Settings) -> Any:
    """The ring, in whose place the warps that split the depth then meet."""
    layer_bytes = 4 * knobs["block_rows"] * knobs["block_columns"]
    ring_bytes = gemm_mma.ring_bytes(workload.stages[0], {**knobs, **_WHOLE_DEPTH})
    return np.maximum(ring_bytes, (knobs["warps_deep"] - 1) * layer_bytes)


def _shared_bytes(workload: Workload, knobs: Settings) -> Any:
    return _tile_bytes(workload, knobs) + gemm_patches.region_bytes(workload, knobs)
