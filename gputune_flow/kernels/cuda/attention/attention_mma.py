"""Fused attention on mma.sync, in 16 bits or tf32."""

import math
from typing import Any

import numpy as np

from gputune_flow.devices.cuda.architecture import has_clusters, has_tensor_cores
from gputune_flow.kernels.c_source import STORAGE_TYPES, defines
from gputune_flow.kernels.cuda import occupancy
from gputune_flow.kernels.cuda.attention import running_softmax
from gputune_flow.kernels.cuda.gemm.gemm_results import Settings
from gputune_flow.kernels.cuda.gemm.gemm_slabs import element_type
from gputune_flow.kernels.cuda.walk import widths
from gputune_flow.kernels.template import Kernel, Knobs, Table, product, select
from gputune_flow.workloads import Attention, DeviceInfo, Launch, Workload
from gputune_flow.workloads.sizes import ceil_div, common_divisor, largest

NAME = "attention_mma"
SOURCES = running_softmax.sources(NAME, "inbox.cuh")
LARGEST_HEAD = 256
SPLITS = (1, 2, 4, 8)  # they divide a warp's queries
_KEYS_WORTH_A_SPLIT = 256
_STEPS_WORTH_A_SCAN = 4  # for padding alone: the scan delays the first load


def accepts(workload: Workload, device: DeviceInfo) -> bool:
    if not isinstance(workload.operation, Attention) or workload.precision == "fp32":
        return False
    dtype = element_type(workload)
    return has_tensor_cores(device) and all(
        operand.shape[3] <= LARGEST_HEAD and (operand.dtype, operand.strides[3]) == (dtype, 1)
        for operand in workload.inputs[:3]
    )


def takes_whole_chunks(workload: Workload, device: DeviceInfo) -> bool:
    """If not, it gathers the heads through registers."""
    return accepts(workload, device) and _alignment(workload) * workload.inputs[0].itemsize == 16


def space(workload: Workload, device: DeviceInfo) -> Table:
    table = product(
        query_warps=(1, 2, 4, 8),
        key_warps=(1, 2, 4, 7, 8),
        warp_keys=(16, 32, 48, 64, 112, 128),
        split=SPLITS,
        overlap=occupancy.overlaps(device),
    )
    threads, keys = _threads(table), _step_keys(table)
    padded_keys = ceil_div(largest(workload.depth), keys) * keys
    registers = _registers(workload, table)
    legal = (threads <= 512) & (registers <= 255) & (threads * registers <= occupancy.REGISTERS)
    legal &= _shared_bytes(workload, device, table) <= device.fast_memory_bytes
    legal &= padded_keys <= np.where(table["split"] > 1, 2, 1.35) * padded_keys.min()
    has_room = _blocks(workload.at(1), table) <= 2 * device.units
    has_room &= table["split"] <= device.largest_cluster
    legal &= (table["split"] == 1) | (has_room & (largest(workload.depth) >= _KEYS_WORTH_A_SPLIT))
    return select(table, legal & (table["query_warps"] * 8 < max(largest(workload.shape[2]), 16)))


def features(workload: Workload, device: DeviceInfo, knobs: Table) -> Table:
    threads, keys = _threads(knobs), knobs["key_warps"] * knobs["warp_keys"]
    steps = running_softmax.tiles_in_band(workload, 16 * knobs["query_warps"], _step_keys(knobs))
    sizes = largest(workload.inputs[0].shape[3] + workload.shape[3])
    shared_bytes, registers = _shared_bytes(workload, device, knobs), _registers(workload, knobs)
    found = occupancy.fill(device, _blocks(workload, knobs), threads, shared_bytes, registers)
    warp_cycles = steps * knobs["warp_keys"] * (sizes / 8 + 8) + 3 * workload.shape[3]
    load_cycles = steps * keys * sizes * workload.inputs[1].itemsize / 48
    throughput = found["busiest_unit_blocks"] * (load_cycles + warp_cycles * threads / 256)
    cycles = throughput + found["waves"] * (warp_cycles + 500 * steps)
    cycles += (knobs["split"] > 1) * (600 if has_clusters(device) else 4000)
    return found | {"steps": steps, "load_cycles": load_cycles, "estimated_cycles": cycles}


default = occupancy.least_estimated(space, features)


def kernel(workload: Workload, device: DeviceInfo, knobs: Knobs) -> Kernel:
    threads = _threads(knobs)
    blocks, shared_bytes = _blocks(workload, knobs), int(_shared_bytes(workload, device, knobs))
    scan_bytes = running_softmax.scan_bytes(workload)
    is_long = largest(workload.depth) > _STEPS_WORTH_A_SCAN * _step_keys(knobs)
    uses_scratch = knobs["split"] > 1 and not has_clusters(device)
    fill = occupancy.fill(device, 1, threads, shared_bytes, _registers(workload, knobs))
    constants = occupancy.launch_constants(threads, uses_scratch) + defines(
        ELEMENT_TYPE=STORAGE_TYPES[element_type(workload)],
        ALIGNMENT=_alignment(workload),
        QUERY_WARPS=knobs["query_warps"],
        KEY_WARPS=knobs["key_warps"],
        WARP_KEYS=knobs["warp_keys"],
        SPLIT=knobs["split"],
        RESIDENT_BLOCKS=int(min(fill["resident_blocks"], ceil_div(largest(blocks), device.units))),
        SCANS_KEYS=scan_bytes > 0 and (is_long or workload.mask.has_band),
        PARTIALS_OFFSET=int(_partials_offset(workload, device, knobs)),
        INBOX_SIGNAL_OFFSET=shared_bytes - scan_bytes - occupancy.INBOX_BYTES,
        MASK_OFFSET=shared_bytes - scan_bytes,
    )
    stored = 16 * knobs["query_warps"] * largest(workload.shape[3]) // knobs["split"]
    width = max(each for each in widths(workload.shape[3]) if each <= max(stored // threads, 2))
    source = running_softmax.attention_source(NAME, workload, device, width, constants)
    cluster = 1 if uses_scratch else knobs["split"]
    main = occupancy.main_launch(knobs, blocks, threads, shared_bytes, cluster)
    if not uses_scratch:
        return Kernel(source, (main,))
    merge = Launch("merge_parts", main.grid, main.block)
    return Kernel(source, (main, merge), main.grid[0] * _partial_bytes(workload, knobs))


def _alignment(workload: Workload) -> int:
    """How many elements of any head one load can take."""
    places = (each for x in workload.inputs[:3] for each in (x.shape[3], x.offset, *x.strides[:3]))
    return common_divisor(16 // workload.inputs[0].itemsize, *places)


def _threads(knobs: Settings) -> Any:
    return 32 * knobs["query_warps"] * knobs["key_warps"]


def _blocks(workload: Workload, knobs: Settings) -> Any:
    query_blocks = ceil_div(workload.shape[2], 16 * knobs["query_warps"])
    return math.prod(workload.shape[:2]) * query_blocks * knobs["split"]


def _step_keys(knobs: Settings) -> Any:
    """Of all the blocks that share some queries."""
    return knobs["split"] * knobs["key_warps"] * knobs["warp_keys"]


def _registers(workload: Workload, knobs: Settings) -> Any:
    return workload.shape[3] // 2 + knobs["warp_keys"] + 56


def _partial_bytes(workload: Workload, knobs: Settings) -> Any:
    pitch = ceil_div(workload.shape[3], 16) * 16 + 8
    return knobs["key_warps"] * 16 * knobs["query_warps"] * pitch * 4


def _tile_bytes(workload: Workload, knobs: Settings) -> Any:
    itemsize = workload.inputs[0].itemsize
    head, value = (ceil_div(workload.inputs[i].shape[3], 16) * 16 for i in (0, 2))
    queries, keys = 16 * knobs["query_warps"], knobs["key_warps"] * knobs["warp_keys"]
    stages = np.minimum(ceil_div(largest(workload.depth), _step_keys(knobs)), 2)
    return queries * (head * itemsize + 16) + stages * keys * ((head + value) * itemsize + 32)


def _partials_offset(workload: Workload, device: DeviceInfo, knobs: Settings) -> Any:
    """They reuse the tiles' space, unless other blocks of a cluster may write them at any time."""
    return _tile_bytes(workload, knobs) * (knobs["split"] > 1) * has_clusters(device)


def _shared_bytes(workload: Workload, device: DeviceInfo, knobs: Settings) -> Any:
    partials_end = _partials_offset(workload, device, knobs) + _partial_bytes(workload, knobs)
    used = np.maximum(_tile_bytes(workload, knobs), partials_end) + occupancy.INBOX_BYTES
    return used + running_softmax.scan_bytes(workload)
