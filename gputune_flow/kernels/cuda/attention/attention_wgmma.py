"""Fused attention on Hopper's wgmma and copy engine (TMA), in 16 bits."""

from typing import Any

import numpy as np

from gputune_flow.kernels.c_source import defines
from gputune_flow.kernels.cuda import occupancy
from gputune_flow.kernels.cuda.attention import head_copies, running_softmax
from gputune_flow.kernels.cuda.attention.head_copies import LINE_BYTES, SLAB_COLUMNS
from gputune_flow.kernels.cuda.gemm.gemm_results import Settings
from gputune_flow.kernels.template import Kernel, Knobs, Table, product, select
from gputune_flow.workloads import DeviceInfo, Workload
from gputune_flow.workloads.sizes import ceil_div, largest

NAME = "attention_wgmma"
SOURCES = running_softmax.sources(NAME, *head_copies.SHARED_FILES)
FEWEST_QUERIES = 33  # a warpgroup computes 64, however many there are
STORED_COLUMNS = 4


def accepts(workload: Workload, device: DeviceInfo) -> bool:
    return head_copies.can_feed(workload, device) and largest(workload.shape[2]) >= FEWEST_QUERIES


def space(workload: Workload, device: DeviceInfo) -> Table:
    table = product(
        block_queries=(64, 128, 192, 256),
        block_keys=(64, 96, 128, 192),
        stages=(2, 3, 4),
        pipelined=(0, 1),
        overlap=occupancy.overlaps(device),
    )
    tiles = _most_tiles(workload, table)
    legal = _registers(workload, table) <= _register_limit(table, blocks=1)
    legal &= _shared_bytes(workload, table) <= device.fast_memory_bytes
    legal &= (table["stages"] <= tiles + 1) & (table["pipelined"] < tiles)
    legal &= (table["pipelined"] == 0) | (table["block_keys"] <= 128)  # or ptxas serialises it
    legal &= table["block_queries"] < largest(workload.shape[2]) + 64
    return select(table, legal & (table["block_keys"] < max(largest(workload.depth), 33) + 64))


def features(workload: Workload, device: DeviceInfo, knobs: Table) -> Table:
    groups, keys = knobs["block_queries"] // 64, knobs["block_keys"]
    shared_bytes, registers = _shared_bytes(workload, knobs), _registers(workload, knobs)
    blocks = head_copies.blocks(workload, knobs["block_queries"])
    found = occupancy.fill(device, blocks, 128 * groups, shared_bytes, registers)
    steps = running_softmax.tiles_in_band(workload, knobs["block_queries"], keys)
    columns = SLAB_COLUMNS * sum(head_copies.slabs(workload))
    # For one warpgroup and tile. The two overlap as far as other work is there to take turns with.
    product_cycles, softmax_cycles = keys * columns / 32, 5 * keys + columns + 60
    together = groups * np.minimum(found["resident_blocks"], found["busiest_unit_blocks"])
    exposed = np.minimum(product_cycles, softmax_cycles) + 200
    exposed += 500 * ((knobs["stages"] == 2) & (steps > 1))  # a refill comes too late
    turns = together + 1.5 * knobs["pipelined"]
    step_cycles = np.maximum(product_cycles, softmax_cycles) + exposed / turns
    load_cycles = keys * columns * 2 / 24
    block_cycles = steps * np.maximum(groups * step_cycles, load_cycles) + 3 * groups * columns
    cycles = found["busiest_unit_blocks"] * block_cycles + found["waves"] * 2500
    return found | {"steps": steps, "load_cycles": steps * load_cycles, "estimated_cycles": cycles}


default = occupancy.least_estimated(space, features)


def kernel(workload: Workload, device: DeviceInfo, knobs: Knobs) -> Kernel:
    queries, keys = knobs["block_queries"], knobs["block_keys"]
    shared_bytes, scan_bytes = _shared_bytes(workload, knobs), running_softmax.scan_bytes(workload)
    blocks = head_copies.blocks(workload, queries)
    launch = occupancy.main_launch(knobs, blocks, 2 * queries, shared_bytes)
    launch, constants = head_copies.with_maps(launch, workload, queries, keys)
    constants += occupancy.launch_constants(2 * queries) + defines(
        BLOCK_KEYS=keys,
        STAGES=knobs["stages"],
        PIPELINED=knobs["pipelined"],
        RESIDENT_BLOCKS=_resident(workload, device, knobs),
        SCANS_KEYS=scan_bytes > 0,
        MASK_OFFSET=int(shared_bytes) - scan_bytes,
    )
    source = running_softmax.attention_source(NAME, workload, device, STORED_COLUMNS, constants)
    return Kernel(source, (launch,))


def _most_tiles(workload: Workload, knobs: Settings) -> Any:
    return ceil_div(largest(workload.depth), knobs["block_keys"])


def _registers(workload: Workload, knobs: Settings) -> Any:
    _, value_slabs = head_copies.slabs(workload)
    return 32 * value_slabs + knobs["block_keys"] * (2 + knobs["pipelined"]) // 4 + 32


def _register_limit(knobs: Settings, blocks: int) -> Any:
    return np.minimum(occupancy.REGISTERS // (2 * knobs["block_queries"] * blocks) // 8 * 8, 255)


def _resident(workload: Workload, device: DeviceInfo, knobs: Knobs) -> int:
    """How many blocks an SM can hold without spilling, up to four."""
    taken = _shared_bytes(workload, knobs) + occupancy.RESERVED_SHARED_BYTES
    room = (device.fast_memory_bytes + occupancy.RESERVED_SHARED_BYTES) // taken
    needed = _registers(workload, knobs)
    return 1 + sum(bool(room >= n and needed <= _register_limit(knobs, n)) for n in (2, 3, 4))


def _shared_bytes(workload: Workload, knobs: Settings) -> Any:
    slots = np.minimum(knobs["stages"], _most_tiles(workload, knobs))
    slabs = head_copies.slabs(workload)
    lines = slabs[0] * knobs["block_queries"] + slots * sum(slabs) * knobs["block_keys"]
    return lines * LINE_BYTES + 16 * knobs["stages"] + 8 + running_softmax.scan_bytes(workload)
