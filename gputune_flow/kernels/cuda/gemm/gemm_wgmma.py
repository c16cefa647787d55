"""Conv and matmul on Hopper's wgmma and copy engine (TMA), with constant weights."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gputune_flow.devices.cuda.architecture import has_warpgroups
from gputune_flow.kernels.c_source import coalesce, defines
from gputune_flow.kernels.cuda import codegen, occupancy
from gputune_flow.kernels.cuda.gemm import gemm_codes, gemm_operands, gemm_results, gemm_slabs
from gputune_flow.kernels.cuda.gemm.gemm_operands import LINE_BYTES, Problem
from gputune_flow.kernels.cuda.gemm.gemm_results import Settings
from gputune_flow.kernels.template import Kernel, Knobs, Table, cross, product, select
from gputune_flow.workloads import Conv, DeviceInfo, Workload
from gputune_flow.workloads.launch import BYTE_MAPS, MAP_TYPES, TensorMap
from gputune_flow.workloads.operations import channels_last
from gputune_flow.workloads.sizes import Size, as_fixed, ceil_div, is_fixed, largest

NAME = "gemm_wgmma"
SOURCES = codegen.sources(NAME, "hopper.cuh", *gemm_slabs.SHARED_FILES)
GROUP_COLUMNS = (16, 32, 48, 64, 80, 96, 128, 192, 256)  # those that hopper.cuh defines
PRODUCER_THREADS = 32
SCALING_REGISTERS = 32  # for the offsets and scales of an integer product's columns
SIGNAL_BYTES = 16  # for each stage
FARTHEST_CORNER = {2: 127, 3: 15}  # that im2col can encode, by the number of spatial axes


def accepts(workload: Workload, device: DeviceInfo) -> bool:
    return (
        has_warpgroups(device)
        and gemm_slabs.suits_tensor_cores(workload, device)
        and workload.inputs[1].constant
        and not gemm_codes.code_bits(workload)
        and _left_map(workload, block_rows=8) is not None
    )


def space(workload: Workload, device: DeviceInfo) -> Table:
    tiles = product(
        block_rows=(8, 16, 32, 40, 56, 64, 104, 128, 192, 200, 256),
        block_columns=GROUP_COLUMNS,
        warps_across=(1, 2),  # warpgroups
    )
    tiles["block_columns"] = tiles["block_columns"] * tiles["warps_across"]
    legal = (tiles["block_columns"] <= gemm_results.WIDEST_TILE) & (_threads(tiles) <= 512)
    legal &= _registers(tiles) <= _register_limit(tiles, blocks=1)
    table = gemm_slabs.with_splits(workload, device, select(tiles, legal))
    table = cross(table, stages=(1, 2, 3, 4, 6, 9, 12, 18), persistent=(0, 1))
    stages, steps = table["stages"], gemm_slabs.part_slabs(workload, table)
    holds_all = (stages >= steps) & (stages < 1.5 * steps)
    legal = (holds_all | ((stages > 2) & (stages < steps))) & ((stages > 1) | (steps == 1))
    legal &= _shared_bytes(workload, device, table) <= device.fast_memory_bytes
    tile_count = gemm_results.tile_count(Problem.of(workload.at(1)), table)
    many_tiles = tile_count >= 1.5 * device.units * _resident(workload, device, table)
    legal &= (table["persistent"] == 0) | (
        many_tiles & (table["split"] == 1) & (steps % stages == 0)
    )
    return gemm_slabs.shortlist(workload, device, select(table, legal), features)


def features(workload: Workload, device: DeviceInfo, knobs: Table) -> Table:
    blocks = gemm_results.tile_count(Problem.of(workload), knobs) * knobs["split"]
    shared_bytes, threads = _shared_bytes(workload, device, knobs), _threads(knobs)
    found = occupancy.fill(device, blocks, threads + 64, shared_bytes, _registers(knobs))
    # Only its first tile waits for the ring to fill.
    found["waves"] = np.where(knobs["persistent"], (found["waves"] + 1) / 2, found["waves"])
    steps, groups = gemm_slabs.part_slabs(workload, knobs), threads // 128
    columns = knobs["block_columns"] // knobs["warps_across"]
    return gemm_slabs.with_estimate(
        workload,
        device,
        knobs,
        found,
        steps=steps,
        sums=columns // 2,
        copied_lines=knobs["block_rows"] + knobs["block_columns"],
        slab_cycles=groups * np.maximum(2 * columns, 64 + columns),
        step_cycles=30,
    )


default = occupancy.least_estimated(space, features)


def kernel(workload: Workload, device: DeviceInfo, knobs: Knobs) -> Kernel:
    left_map, threads = _left_map(workload, knobs["block_rows"]), int(_threads(knobs))
    assert left_map is not None
    shared_bytes, stages = (
        int(_shared_bytes(workload, device, knobs)),
        int(_stages(workload, knobs)),
    )
    resident = int(_resident(workload, device, knobs))
    persistent_blocks = knobs["persistent"] * resident * device.units
    constants = defines(
        WINDOWED=bool(left_map.steps),
        WARPS_ACROSS=knobs["warps_across"],
        STAGES=stages,
        SIGNALS_OFFSET=shared_bytes - SIGNAL_BYTES * stages,
        RESIDENT_BLOCKS=resident if persistent_blocks else min(resident, 2),
        PERSISTENT_BLOCKS=persistent_blocks,
    )
    tile_bytes = int(_tile_bytes(workload, knobs))
    built = gemm_slabs.slab_kernel(NAME, workload, device, knobs, threads, tile_bytes, constants)
    launch = replace(
        built.launches[0],
        grid=(persistent_blocks or built.launches[0].grid[0], 1, 1),
        block=(threads + PRODUCER_THREADS, 1, 1),
        shared_bytes=shared_bytes,
        tensor_maps=(left_map,),
    )
    extensions = (BYTE_MAPS,) if left_map.dtype == "uint8" else ()
    return replace(built, launches=(launch,), extensions=extensions)


def _left_map(workload: Workload, block_rows: int) -> TensorMap | None:
    """How the copy engine reads the first input, if it can."""
    left, conv, problem = workload.inputs[0], workload.operation, Problem.of(workload)
    if not gemm_slabs.contiguous_sides(workload)[0] or left.span_bytes >= 2**31:
        return None
    slab_depth = LINE_BYTES // left.itemsize

    def recipe(shape: tuple[Size, ...], strides: list[Size], **window: Any) -> TensorMap | None:
        """Only the slowest axis may vary: what lies past its end makes sums that are dropped."""
        if not is_fixed((left.offset, *shape[:-1], *strides)):
            return None
        # An axis of one element may have any stride, but the driver wants a real one.
        whole = ceil_div(left.span_bytes, 16) * 16
        in_bytes = tuple(stride * left.itemsize or whole for stride in as_fixed(strides))
        most = tuple(map(largest, shape))
        return TensorMap(
            0, MAP_TYPES[left.itemsize], most, in_bytes, (slab_depth, block_rows), **window
        )

    rows = left.permuted(problem.walk.row_axes)
    if left.distinct_bytes < largest(math.prod(left.shape)) * left.itemsize:
        return None  # broadcast
    if not isinstance(conv, Conv) or _is_pointwise(workload, conv):
        (count, stride), *more = coalesce(rows.shape, rows.strides) or [(1, 0)]
        if not more:
            return recipe((problem.depth, count), [stride])
    if not isinstance(conv, Conv) or conv.transposed:
        return None
    groups, _, channels, *window = workload.inputs[1].shape
    if channels % slab_depth and (groups > 1 or gemm_operands.taps(workload) > 1):
        return None
    axes = range(len(window))[::-1]
    lower = tuple(-conv.pads[axis] for axis in axes)
    upper = tuple(
        (workload.shape[2 + axis] - 1) * conv.strides[axis]
        - conv.pads[axis]
        + 1
        - left.shape[2 + axis]
        for axis in axes
    )
    reach = [(taps - 1) * step for taps, step in zip(window, conv.dilations, strict=True)]
    if not is_fixed(lower + upper) or max(conv.strides) > 8:
        return None
    if max(map(abs, as_fixed((*lower, *upper, *reach)))) > FARTHEST_CORNER[len(window)]:
        return None
    order = channels_last(len(left.shape))[::-1]
    shape = tuple(left.shape[axis] for axis in order)
    strides = [left.strides[axis] for axis in order[1:]]
    return recipe(shape, strides, lower_corner=lower, upper_corner=upper, steps=conv.strides[::-1])


def _is_pointwise(workload: Workload, conv: Conv) -> bool:
    one_to_one = workload.shape[2:] == workload.inputs[0].shape[2:] and set(conv.pads) == {0}
    plain = workload.inputs[1].shape[0] == 1 and gemm_operands.taps(workload) == 1
    return one_to_one and plain and set(conv.strides) == {1}


def _threads(knobs: Settings) -> Any:
    return 128 * ceil_div(knobs["block_rows"], 64) * knobs["warps_across"]


def _registers(knobs: Settings) -> Any:
    return knobs["block_columns"] // knobs["warps_across"] // 2 + 32


def _register_limit(knobs: Settings, blocks: int) -> Any:
    """Each quarter of an SM has its own registers, and a whole number of warps."""
    warps = ceil_div(blocks * (_threads(knobs) + PRODUCER_THREADS), 128)
    return occupancy.REGISTERS // 128 // warps // 8 * 8


def _resident(workload: Workload, device: DeviceInfo, knobs: Settings) -> Any:
    """How many blocks an SM can hold without spilling, up to four."""
    taken = _shared_bytes(workload, device, knobs) + occupancy.RESERVED_SHARED_BYTES
    room = (device.fast_memory_bytes + occupancy.RESERVED_SHARED_BYTES) // taken
    needed = _registers(knobs) + 16 * knobs["persistent"]
    needed += SCALING_REGISTERS * (workload.result_type == "int")
    counts = (2, 3, 4)
    return 1 + sum((room >= n) & (needed <= _register_limit(knobs, n)) for n in counts)


def _stages(workload: Workload, knobs: Settings) -> Any:
    return np.minimum(knobs["stages"], gemm_slabs.part_slabs(workload, knobs))


def _tile_bytes(workload: Workload, knobs: Settings) -> Any:
    lines = knobs["block_rows"] + knobs["block_columns"]
    overread = np.maximum(ceil_div(knobs["block_rows"], 64) * 64 - lines, 0)
    return (lines * _stages(workload, knobs) + overread) * LINE_BYTES


def _shared_bytes(workload: Workload, device: DeviceInfo, knobs: Settings) -> Any:
    _, used = gemm_results.shared_layout(device, knobs, _tile_bytes(workload, knobs))
    return used + SIGNAL_BYTES * _stages(workload, knobs)
