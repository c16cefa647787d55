"""Depthwise conv and pooling."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gputune_flow.kernels.c_source import STORAGE_TYPES, defines
from gputune_flow.kernels.cuda import codegen, occupancy
from gputune_flow.kernels.cuda.gemm.gemm_operands import (
    fill_constants,
    is_depthwise,
    window_constants,
)
from gputune_flow.kernels.cuda.gemm.gemm_results import Settings
from gputune_flow.kernels.cuda.walk import Walk, axes_offset, widths
from gputune_flow.kernels.template import Kernel, Knobs, Table, product, select
from gputune_flow.workloads import Conv, DeviceInfo, Operand, Pool, Workload
from gputune_flow.workloads.sizes import as_fixed, ceil_div, largest

NAME = "window"
SOURCES = codegen.sources(NAME, "gemm_operands.py")
_LONGEST_SPAN = 32  # of the pixels that a thread reads in one line
_WIDEST = 16  # bytes in one access


@dataclass(frozen=True)
class ChannelsLastPacking:
    def __call__(self, weights: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(np.moveaxis(weights, 0, -1))


def accepts(workload: Workload, device: DeviceInfo) -> bool:
    return isinstance(workload.operation, Pool) or is_depthwise(workload)


def space(workload: Workload, device: DeviceInfo) -> Table:
    channels = workload.shape[1]
    is_wide = channels % _WIDEST == 0 and _is_max_of_words(workload, _WIDEST)
    assert isinstance(workload.operation, Conv | Pool)
    most_pixels = min(
        largest(workload.shape[-1]), 1 + _LONGEST_SPAN // workload.operation.strides[-1]
    )
    table = product(
        threads=(64, 128, 256),
        width=[*widths(channels), *[_WIDEST] * is_wide][-3:],
        pixels=[pixels for pixels in (1, 2, 4, 7) if pixels <= most_pixels],
        lines=_line_counts(workload),
        overlap=occupancy.overlaps(device),
    )
    is_tall = (table["lines"] > 1) & (table["pixels"] > 1)
    fits = table["width"] * table["pixels"] * table["lines"] <= np.where(is_tall, 64, 32)
    return select(table, fits & (is_tall | (table["lines"] == 1)))


def features(workload: Workload, device: DeviceInfo, knobs: Table) -> Table:
    assert isinstance(workload.operation, Conv | Pool)
    *across_lines, width = _window(workload)
    height, (*_, down, across) = math.prod(across_lines), workload.operation.strides
    pixels, lines, channels = knobs["pixels"], knobs["lines"], knobs["width"]
    loads = (height + (lines - 1) * down) * (width + (pixels - 1) * min(across, width))
    weights = height * width * isinstance(workload.operation, Conv)
    instructions = (height * width * pixels * lines + 2 * loads + weights) * channels
    blocks = _blocks(workload, knobs)
    accesses = (loads + weights + pixels * lines) * (1 + channels / 4) / 3
    return occupancy.streaming(device, blocks, knobs["threads"], accesses + instructions / 24)


default = occupancy.least_estimated(space, features)


def kernel(workload: Workload, device: DeviceInfo, knobs: Knobs) -> Kernel:
    operation, rank = workload.operation, len(workload.shape)
    walk = Walk.along(1, rank, knobs["width"])
    packed = isinstance(operation, Conv) and workload.inputs[1].constant
    image = workload.inputs[0]
    constants = window_constants(workload, _window(workload)) + fill_constants(workload)
    constants += defines(
        LOWEST=image.element.lowest if workload.result_type == "int" else -math.inf,
        IMAGES=workload.shape[0],
        CHANNELS=workload.shape[1],
        LINES=knobs["lines"],
        PIXELS=knobs["pixels"],
        IMAGE_ACCESS=walk.access(image),
        IS_CONV=isinstance(operation, Conv),
        IS_MAX=_is_max(workload),
        IS_MAX_OF_WORDS=_is_max_of_words(workload, walk.width),
        CONSTANT_WEIGHTS=packed,
    )
    if isinstance(operation, Conv):
        weights = workload.inputs[1]
        if packed:
            weights = Operand.dense(weights.shape, weights.dtype, order=(*range(1, rank + 1), 0))
        constants += defines(
            WEIGHT_TYPE=STORAGE_TYPES[weights.dtype],
            WEIGHT_OFFSET=weights.offset,
            WEIGHT_CHANNEL_STRIDE=weights.strides[0],
            WEIGHT_TAP_OFFSET=axes_offset("tap", weights, range(3, rank + 1)),
            WEIGHT_ACCESS=Walk.along(0, rank + 1, walk.width).access(weights),
        )
    constants += occupancy.launch_constants(knobs["threads"])
    return Kernel(
        codegen.kernel_source(NAME, workload, walk, constants),
        (occupancy.main_launch(knobs, _blocks(workload, knobs), knobs["threads"]),),
        packings={1: ChannelsLastPacking()} if packed else {},
    )


def _is_max(workload: Workload) -> bool:
    return isinstance(workload.operation, Pool) and workload.operation.mode == "max"


def _is_max_of_words(workload: Workload, width: int) -> bool:
    image, walk = workload.inputs[0], Walk.along(1, len(workload.shape), width)
    return _is_max(workload) and image.dtype == "uint8" and walk.in_words(image)


def _line_counts(workload: Workload) -> list[int]:
    """Several, where lines of results share lines of the image and all loops are unrolled."""
    operation, window = workload.operation, _window(workload)
    assert isinstance(operation, Conv | Pool)
    shares = len(window) == 2 and operation.dilations[0] == 1 and window[0] > operation.strides[0]
    is_unrolled = math.prod(window) <= 49 and window[-1] <= 16
    most = largest(workload.shape[-2]) if shares and is_unrolled else 1
    return [lines for lines in (1, 2, 4) if lines <= most]


def _window(workload: Workload) -> tuple[int, ...]:
    operation = workload.operation
    return as_fixed(
        operation.window if isinstance(operation, Pool) else workload.inputs[1].shape[3:]
    )


def _blocks(workload: Workload, knobs: Settings) -> Any:
    *others, height, width = workload.shape
    patches = ceil_div(height, knobs["lines"]) * ceil_div(width, knobs["pixels"])
    return ceil_div(math.prod(others) // knobs["width"] * patches, knobs["threads"])
