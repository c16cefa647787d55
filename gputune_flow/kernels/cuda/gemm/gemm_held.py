"""Conv and matmul of few rows on Hopper, with all of a block's weights held in registers."""

from typing import Any

import numpy as np

from gputune_flow.kernels.c_source import defines
from gputune_flow.kernels.cuda import codegen, occupancy
from gputune_flow.kernels.cuda.gemm import gemm_results, gemm_ring, gemm_slabs
from gputune_flow.kernels.cuda.gemm.gemm_operands import LINE_BYTES, Problem
from gputune_flow.kernels.cuda.gemm.gemm_results import Settings
from gputune_flow.kernels.template import Kernel, Knobs, Table, cross, product, select
from gputune_flow.workloads import DeviceInfo, Workload
from gputune_flow.workloads.hardware import HALF_TYPES

NAME = "gemm_held"
SOURCES = codegen.sources(NAME, *gemm_ring.SHARED_FILES)
BLOCK_ROWS = (16, 32, 40, 48, 56, 64, 80, 104, 128)  # those that hopper.cuh defines
SLAB_REGISTERS = 16
WORKING_REGISTERS = 24
MOMENT_REGISTERS = 7
EPILOGUE_REGISTERS = 32
MOST_REGISTERS = 255


def accepts(workload: Workload, device: DeviceInfo) -> bool:
    return (
        gemm_ring.can_feed(workload, device)
        and gemm_slabs.element_type(workload) in HALF_TYPES.values()
        and _tiles(workload, device)["split"].size > 0
    )


def space(workload: Workload, device: DeviceInfo) -> Table:
    return cross(_tiles(workload, device), overlap=occupancy.overlaps(device))


def features(workload: Workload, device: DeviceInfo, knobs: Table) -> Table:
    blocks = gemm_results.places_taken(Problem.of(workload), knobs)
    shared_bytes, registers = _shared_bytes(workload, device, knobs), _registers(workload, knobs)
    found = occupancy.fill(device, blocks, _threads(knobs), shared_bytes, registers)
    steps = gemm_slabs.part_slabs(workload, knobs)
    return gemm_slabs.with_estimate(
        workload,
        device,
        knobs | {"stages": steps},
        found,
        steps=steps,
        sums=knobs["block_rows"] // 2,
        copied_lines=knobs["block_rows"] + knobs["block_columns"] // 2,
        slab_cycles=knobs["block_columns"] // 64 * np.maximum(2 * knobs["block_rows"], 56)
        + gemm_results.moment_cycles(workload, knobs),
        step_cycles=30 / knobs["warps_deep"],
    )


default = occupancy.least_estimated(space, features)


def kernel(workload: Workload, device: DeviceInfo, knobs: Knobs) -> Kernel:
    threads, registers = _threads(knobs), _registers(workload, knobs)
    resident = 1 + (registers <= occupancy.register_share(2 * threads))
    spare = min(occupancy.register_share(resident * threads), MOST_REGISTERS) - registers
    first_slabs = max(EPILOGUE_REGISTERS - spare, 0) // SLAB_REGISTERS
    return gemm_ring.ring_kernel(
        NAME,
        workload,
        device,
        knobs,
        defines(
            RESIDENT_BLOCKS=int(resident),
            SLABS_BEFORE_FETCH=int(min(first_slabs, _held_slabs(workload, knobs))),
        ),
        threads=threads,
        tile_bytes=int(_tile_bytes(workload, knobs)),
        stages=gemm_slabs.part_slabs(workload, knobs),
        shared_bytes=int(_shared_bytes(workload, device, knobs)),
    )


def _tiles(workload: Workload, device: DeviceInfo) -> Table:
    """Those whose blocks can all be on the card at once: a later one would wait for its weights."""
    tiles = product(block_rows=BLOCK_ROWS, block_columns=(64, 128), warps_deep=(1, 2, 3, 4))
    table = gemm_slabs.with_splits(workload, device, select(tiles, _threads(tiles) <= 512))
    table = gemm_results.with_sharers(workload, device, table)
    limit = np.minimum(occupancy.register_share(_threads(table)), MOST_REGISTERS)
    legal = gemm_slabs.all_slabs(workload) % (table["split"] * table["warps_deep"]) == 0
    legal &= _registers(workload, table) <= limit
    legal &= _shared_bytes(workload, device, table) <= device.fast_memory_bytes
    blocks = gemm_results.tile_count(Problem.of(workload.typical), table) * table["split"]
    return select(table, legal & (blocks <= 2 * device.units))


def _threads(knobs: Settings) -> Any:
    return 2 * knobs["block_columns"] * knobs["warps_deep"]


def _held_slabs(workload: Workload, knobs: Settings) -> Any:
    return gemm_slabs.part_slabs(workload, knobs) // knobs["warps_deep"]


def _registers(workload: Workload, knobs: Settings) -> Any:
    held = SLAB_REGISTERS * _held_slabs(workload, knobs)
    return (
        held
        + knobs["block_rows"] // 2
        + WORKING_REGISTERS
        + MOMENT_REGISTERS * workload.reads_moments
    )


def _tile_bytes(workload: Workload, knobs: Settings) -> Any:
    lines = np.maximum(knobs["block_rows"], knobs["block_columns"])
    return lines * gemm_slabs.part_slabs(workload, knobs) * LINE_BYTES


def _shared_bytes(workload: Workload, device: DeviceInfo, knobs: Settings) -> Any:
    _, used = gemm_results.shared_layout(device, knobs, _tile_bytes(workload, knobs))
    return used + gemm_ring.SIGNAL_BYTES * gemm_slabs.part_slabs(workload, knobs)
