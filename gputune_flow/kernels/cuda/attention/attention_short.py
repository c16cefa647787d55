"""Attention over few keys and for few heads, in 16 bits, with the least latency on Hopper."""

from typing import Any

from gputune_flow.kernels.c_source import defines
from gputune_flow.kernels.cuda import occupancy
from gputune_flow.kernels.cuda.attention import head_copies, running_softmax
from gputune_flow.kernels.cuda.attention.head_copies import LINE_BYTES
from gputune_flow.kernels.cuda.gemm.gemm_results import Settings
from gputune_flow.kernels.template import Kernel, Knobs, Table, product, select
from gputune_flow.workloads import DeviceInfo, Workload
from gputune_flow.workloads.sizes import ceil_div, largest

NAME = "attention_short"
SOURCES = running_softmax.sources(NAME, *head_copies.SHARED_FILES)
TILE_KEYS, MOST_KEYS = 64, 512
MOST_BLOCKS = 2  # for each SM; with more, reading the keys again for so few queries costs too much
_MOST_THREADS = 7 * 128  # a warpgroup for each tile, where the tiles' number is prime
_OTHER_BYTES = 384  # for the largest scores, the totals and the signals


def accepts(workload: Workload, device: DeviceInfo) -> bool:
    is_short = head_copies.can_feed(workload, device) and largest(workload.depth) <= MOST_KEYS
    return is_short and space(workload, device)["bands"].size > 0


def space(workload: Workload, device: DeviceInfo) -> Table:
    table = product(
        block_queries=(8, 16, 24, 32), bands=(1, 2, 3, 4), overlap=occupancy.overlaps(device)
    )
    legal = (_tiles(workload) % table["bands"] == 0) & (_threads(workload, table) <= _MOST_THREADS)
    legal &= _registers(table) <= occupancy.register_share(_threads(workload, table))
    legal &= _shared_bytes(workload, table) <= device.fast_memory_bytes
    legal &= table["block_queries"] < largest(workload.shape[2]) + 8
    blocks = head_copies.blocks(workload.at(1), table["block_queries"])
    return select(table, legal & (blocks <= MOST_BLOCKS * device.units))


def features(workload: Workload, device: DeviceInfo, knobs: Table) -> Table:
    threads, shared_bytes = _threads(workload, knobs), _shared_bytes(workload, knobs)
    blocks = head_copies.blocks(workload, knobs["block_queries"])
    found = occupancy.fill(device, blocks, threads, shared_bytes, _registers(knobs))
    scores = _tiles(workload) * TILE_KEYS * knobs["block_queries"]
    load_cycles = shared_bytes / 64
    cycles = found["busiest_unit_blocks"] * (load_cycles + scores / 8) + 12 * scores / threads
    cycles += found["waves"] * 1200
    return found | {"load_cycles": load_cycles, "estimated_cycles": cycles}


default = occupancy.least_estimated(space, features)


def kernel(workload: Workload, device: DeviceInfo, knobs: Knobs) -> Kernel:
    threads = _threads(workload, knobs)
    blocks = head_copies.blocks(workload, knobs["block_queries"])
    launch = occupancy.main_launch(knobs, blocks, threads, _shared_bytes(workload, knobs))
    launch, constants = head_copies.with_maps(launch, workload, knobs["block_queries"], TILE_KEYS)
    constants += occupancy.launch_constants(threads) + defines(BANDS=knobs["bands"])
    source = running_softmax.attention_source(NAME, workload, device, 1, constants)
    return Kernel(source, (launch,), takes_placeholders=not workload.symbols)


def _tiles(workload: Workload) -> int:
    return ceil_div(largest(workload.depth), TILE_KEYS)


def _threads(workload: Workload, knobs: Settings) -> Any:
    return 128 * _tiles(workload) // knobs["bands"]


def _registers(knobs: Settings) -> Any:
    return (knobs["bands"] + 1) * knobs["block_queries"] // 2 + 32


def _shared_bytes(workload: Workload, knobs: Settings) -> Any:
    slabs = head_copies.slabs(workload)
    lines = slabs[0] * knobs["block_queries"] + sum(slabs) * _tiles(workload) * TILE_KEYS
    return lines * LINE_BYTES + _OTHER_BYTES
