"""Conv and matmul on mma.sync."""

from functools import cache
from typing import Any

import numpy as np

from gputune_flow.kernels.c_source import defines
from gputune_flow.kernels.cuda import codegen, occupancy
from gputune_flow.kernels.cuda.gemm import gemm_codes, gemm_operands, gemm_results, gemm_slabs
from gputune_flow.kernels.cuda.gemm.gemm_operands import LINE_BYTES, Problem
from gputune_flow.kernels.cuda.gemm.gemm_results import Settings
from gputune_flow.kernels.template import Kernel, Knobs, Table, cross, product, select
from gputune_flow.workloads import DeviceInfo, Workload
from gputune_flow.workloads.sizes import ceil_div

NAME = "gemm_mma"
SOURCES = codegen.sources(
    NAME, "gemm_loaders.cuh", "gemm_code_loader.cuh", *gemm_slabs.SHARED_FILES
)
RING_SIZES = (1, 2, 3, 4, 6, 8)
GATHER_COST = 6  # of a line that is read element by element, against one that is copied
WIDENING_CYCLES = 1.5  # for a column's codes in one slab

accepts = gemm_slabs.suits_tensor_cores


def space(workload: Workload, device: DeviceInfo) -> Table:
    table = with_rings(workload, gemm_slabs.with_splits(workload, device, _tiles()))
    table = select(table, _shared_bytes(workload, device, table) <= device.fast_memory_bytes)
    return gemm_slabs.shortlist(workload, device, table, features)


def with_rings(workload: Workload, tiles: Table) -> Table:
    """Each tile with the ways of loading its slabs."""
    table = cross(tiles, stage_slabs=(1, 2, 3, 4), stages=RING_SIZES)
    stages, steps = table["stages"], step_count(workload, table)
    ring_is_used = (stages <= steps + 1) & ((stages > 1) == (steps > 1))
    same_as_smaller_ring = (stages > steps) & np.isin(steps, RING_SIZES)
    little_padding = steps * table["stage_slabs"] <= 1.2 * gemm_slabs.part_slabs(workload, table)
    table = select(table, ring_is_used & ~same_as_smaller_ring & little_padding)
    rereads = gemm_operands.taps(workload) > 1 and gemm_slabs.contiguous_sides(workload)[0]
    return cross(table, taps_through_l1=(0, 1) if rereads else (0,))


def features(workload: Workload, device: DeviceInfo, knobs: Table) -> Table:
    rows, columns, threads = knobs["block_rows"], knobs["block_columns"], thread_count(knobs)
    sums = rows * columns * knobs["warps_deep"] // threads
    blocks = gemm_results.places_taken(Problem.of(workload), knobs)
    shared_bytes = _shared_bytes(workload, device, knobs)
    found = occupancy.fill(device, blocks, threads, shared_bytes, sums + 64)
    together = np.minimum(found["busiest_unit_blocks"], found["resident_blocks"])
    busy = np.minimum(together * threads / 192, 1)

    left_is_copied, right_is_copied = gemm_slabs.contiguous_sides(workload)
    right_is_copied |= workload.inputs[1].constant
    copied_lines = rows * (1 if left_is_copied else GATHER_COST)
    right_share = gemm_slabs.right_line_bytes(workload) / LINE_BYTES
    copied_lines = copied_lines + columns * (right_share if right_is_copied else GATHER_COST)
    widening = (
        WIDENING_CYCLES * bool(gemm_codes.code_bits(workload)) * columns * knobs["warps_down"]
    )
    read_lines = rows * knobs["warps_across"] + columns * knobs["warps_down"]
    return gemm_slabs.with_estimate(
        workload,
        device,
        knobs,
        found | {"read_lines": read_lines},
        steps=step_count(workload, knobs),
        sums=sums,
        copied_lines=copied_lines,
        slab_cycles=(rows * columns / 19 + widening) / busy + read_lines / 2,
        step_cycles=70 + 96 * knobs["stage_slabs"] * copied_lines / threads,
    )


default = occupancy.least_estimated(space, features)


def kernel(workload: Workload, device: DeviceInfo, knobs: Knobs) -> Kernel:
    return kernel_within(NAME, workload, device, knobs, "")


def kernel_within(
    template: str, workload: Workload, device: DeviceInfo, knobs: Knobs, constants: str
) -> Kernel:
    """For a template whose source includes this one's."""
    constants += loop_constants(workload, knobs)
    threads, tile_bytes = thread_count(knobs), ring_bytes(workload, knobs)
    return gemm_slabs.slab_kernel(template, workload, device, knobs, threads, tile_bytes, constants)


def loop_constants(workload: Workload, knobs: Knobs) -> str:
    return defines(
        RIGHT_PACKED=workload.inputs[1].constant,
        WEIGHT_LOADER="CodeLoader" if gemm_codes.code_bits(workload) else "PackedLoader",
        WARPS_ACROSS=knobs["warps_across"],
        WARPS_DOWN=knobs["warps_down"],
        STAGES=knobs["stages"],
        STAGE_SLABS=knobs["stage_slabs"],
    )


@cache
def _tiles() -> Table:
    tiles = product(
        block_rows=(16, 32, 48, 64, 80, 96, 112, 128, 256),
        block_columns=(16, 32, 48, 64, 96, 128, 256),
        warps_down=(1, 2, 3, 4, 8),
        warps_across=(1, 2, 3, 4),
        warps_deep=(1, 2, 4),
    )
    warp_rows = tiles["block_rows"] / tiles["warps_down"]
    warp_columns = tiles["block_columns"] / tiles["warps_across"]
    threads, sums = thread_count(tiles), warp_rows * warp_columns / 32
    whole = (warp_rows % 16 == 0) & (warp_columns % 16 == 0)
    in_registers = threads * (sums + 80) <= occupancy.REGISTERS
    in_registers &= sums <= 128 / np.sqrt(tiles["warps_deep"])
    return select(tiles, whole & in_registers & (threads >= 128) & (threads <= 384))


def thread_count(knobs: Settings) -> Any:
    return 32 * knobs["warps_down"] * knobs["warps_across"] * knobs["warps_deep"]


def step_count(workload: Workload, knobs: Settings) -> Any:
    return ceil_div(gemm_slabs.part_slabs(workload, knobs), knobs["stage_slabs"])


def ring_bytes(workload: Workload, knobs: Settings) -> Any:
    slab_bytes = knobs["block_rows"] * LINE_BYTES
    slab_bytes += knobs["block_columns"] * gemm_slabs.right_line_bytes(workload)
    return (
        slab_bytes * knobs["stage_slabs"] * np.minimum(knobs["stages"], step_count(workload, knobs))
    )


def _shared_bytes(workload: Workload, device: DeviceInfo, knobs: Settings) -> Any:
    return gemm_results.shared_layout(device, knobs, ring_bytes(workload, knobs))[1]
