"""What Hopper's attention templates share with head_copies.cuh: how the copy engine reads heads."""

import math
from dataclasses import replace
from typing import Any

from gputune_flow.devices.cuda.architecture import has_warpgroups
from gputune_flow.kernels.c_source import STORAGE_TYPES, defines
from gputune_flow.kernels.cuda.attention import attention_mma
from gputune_flow.workloads import DeviceInfo, Launch, Workload
from gputune_flow.workloads.hardware import HALF_TYPES
from gputune_flow.workloads.launch import MAP_TYPES, TensorMap
from gputune_flow.workloads.sizes import ceil_div, is_fixed, largest

SHARED_FILES = ("hopper.cuh", "head_copies.cuh", "head_copies.py")
SLAB_COLUMNS, LINE_BYTES = 64, 128


def can_feed(workload: Workload, device: DeviceInfo) -> bool:
    return (
        has_warpgroups(device)
        and attention_mma.takes_whole_chunks(workload, device)
        and workload.precision in HALF_TYPES
        and all(_heads_as_matrix(workload, index, lines=8) for index in range(3))
    )


def with_maps(launch: Launch, workload: Workload, queries: int, keys: int) -> tuple[Launch, str]:
    """For copies of that many lines, and with the constants that they need."""
    found = (_heads_as_matrix(workload, *each) for each in enumerate((queries, keys, keys)))
    maps = tuple(filter(None, found))
    query_pitch, key_pitch, value_pitch = (each.strides[0] // 2 for each in maps)
    return replace(launch, tensor_maps=maps), defines(
        ELEMENT_TYPE=STORAGE_TYPES[workload.inputs[0].dtype],
        BLOCK_QUERIES=queries,
        QUERY_PITCH=query_pitch,
        KEY_PITCH=key_pitch,
        VALUE_PITCH=value_pitch,
    )


def blocks(workload: Workload, block_queries: Any) -> Any:
    return math.prod(workload.shape[:2]) * ceil_div(workload.shape[2], block_queries)


def slabs(workload: Workload) -> tuple[int, int]:
    """Of a head of keys, and of one of values."""
    keys, values = (ceil_div(x.shape[3], SLAB_COLUMNS) for x in workload.inputs[1:3])
    return keys, values


def _heads_as_matrix(workload: Workload, index: int, lines: int) -> TensorMap | None:
    """One matrix in which the heads lie beside or below each other, even if their length varies."""
    operand = workload.inputs[index]
    pitch, size = operand.strides[2], operand.shape[3]
    if not is_fixed((pitch, operand.offset)) or not pitch or size % 16:
        return None
    axes = zip(operand.shape[:2], operand.strides[:2], strict=True)
    beside = [((count - 1) * (stride % pitch), stride % pitch) for count, stride in axes]
    width = largest(operand.offset % pitch + sum(reach for reach, _ in beside) + size)
    if not is_fixed(tuple(beside)) or width > pitch or operand.span_bytes >= 2**31:
        return None
    rows = (operand.span_bytes // operand.itemsize - width) // largest(pitch) + 1
    strides = (largest(pitch) * operand.itemsize,)
    return TensorMap(
        index, MAP_TYPES[operand.itemsize], (width, rows), strides, (SLAB_COLUMNS, lines)
    )
