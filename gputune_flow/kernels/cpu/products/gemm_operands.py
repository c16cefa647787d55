"""See a convolution's or a matrix multiplication's operands as the two sides of a product."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import mul, sub

from gputune_flow.kernels.c_source import defines
from gputune_flow.kernels.cpu.products.product import Product
from gputune_flow.kernels.cpu.products.words import in_words, rounds_left
from gputune_flow.kernels.cpu.source import (
    axes_macro,
    image_defines,
    offset_macro,
    spatial_defines,
    window_defines,
)
from gputune_flow.workloads import Conv, Matmul, Operand, Workload
from gputune_flow.workloads.operations import Spatial, channels_last
from gputune_flow.workloads.sizes import Size, ceil_div, largest


@dataclass(frozen=True)
class LeftSide:
    text: str  # defines LEFT, GROUP_OFFSET, ROW_OFFSET, and what `stage` needs if it runs
    terms: Operand  # one row's words
    staged_lines: Size = 0
    staged_words: Size = 0


@dataclass(frozen=True)
class RightSide:
    groups: tuple[Size, ...]  # the axes that the product's groups count through
    batch: Operand  # the distinct matrices along those axes
    terms: Operand  # one column
    column_stride: Size


def product_of(workload: Workload, word_terms: int) -> Product:
    apart = word_terms == 2
    if isinstance(workload.operation, Matmul):
        shape, rank = workload.shape, _group_rank(workload)
        groups, rows = math.prod(shape[:rank]), math.prod(shape[rank:-1])
        words = ceil_div(workload.depth, word_terms)
        return Product(groups, rows, shape[-1], words, workload.operation.block, apart)
    groups, columns, channels, *window = workload.inputs[1].shape
    rows = math.prod(_pixels_of_phase(workload))
    words = ceil_div(channels, word_terms) * math.prod(window)
    return Product(groups * math.prod(phases(workload)), rows, columns, words, adds_apart=apart)


def phases(workload: Workload) -> Spatial:
    """How many products each group of a convolution takes, along each spatial axis."""
    operation = workload.operation
    if not isinstance(operation, Conv):
        return ()
    return operation.strides if operation.transposed else (1,) * len(operation.strides)


def left_side(workload: Workload, word_terms: int) -> LeftSide:
    if isinstance(workload.operation, Conv):
        return _windows(workload, workload.operation, word_terms)
    return _matrix_rows(workload, word_terms)


def right_side(workload: Workload) -> RightSide:
    right = workload.inputs[1]
    if workload.kind == "conv":
        terms = right.permuted((*range(3, len(right.shape)), 2))
        return RightSide(right.shape[:1], right.permuted((0,)), terms, right.strides[1])
    batch = right.permuted(range(_group_rank(workload)))
    distinct = (size if step else 1 for size, step in zip(batch.shape, batch.strides, strict=True))
    distinct_batch = replace(batch, shape=tuple(distinct))
    return RightSide(batch.shape, distinct_batch, right.permuted((-2,)), right.strides[-1])


def _pixels_of_phase(workload: Workload) -> tuple[Size, ...]:
    return workload.shape[0], *map(ceil_div, workload.shape[2:], phases(workload))


def _group_rank(workload: Workload) -> int:
    """Batch axes after the last one along which the right side changes only add rows."""
    right = workload.inputs[1]
    batch = range(len(right.shape) - 2)
    return max(
        (axis + 1 for axis in batch if right.shape[axis] != 1 and right.strides[axis]), default=0
    )


def _matrix_rows(workload: Workload, word_terms: int) -> LeftSide:
    left, group_rank = workload.inputs[0], _group_rank(workload)
    *batch, rows, depth = left.shape
    lines: Size = 0
    words: Size = 0
    if not rounds_left(workload) and (as_it_is := in_words(left, -1, word_terms)):
        left = as_it_is
        text = defines(LEFT=f"((Word *)pointers[0] + {left.offset})")
    else:
        image = Operand((1, depth, rows, 1), (0, left.strides[-1], left.strides[-2], 0), left.dtype)
        text = _staging(image, (rows, 1), (0, 0), (1, 1))
        text += defines(LEFT="(Word *)SCRATCH", RUN_CHANNELS=depth)
        text += axes_macro("IMAGE_OFFSET", left, range(len(batch)))
        left = Operand.dense((*batch, rows, ceil_div(depth, word_terms)), "float32")
        lines, words = math.prod(batch) * rows, math.prod(left.shape)
    text += axes_macro("GROUP_OFFSET", left, range(group_rank))
    text += axes_macro("ROW_OFFSET", left, range(group_rank, len(batch) + 1))
    return LeftSide(text, left.permuted((-1,)), lines, words)


def _windows(workload: Workload, conv: Conv, word_terms: int) -> LeftSide:
    image = workload.inputs[0]
    groups, _, channels, *window = workload.inputs[1].shape
    images, *pixels = _pixels_of_phase(workload)
    axes = range(len(window))
    reach = [(window[axis] - 1) * conv.dilations[axis] for axis in axes]
    # A transposed convolution is a plain one, with its taps reversed, on a spread-out image.
    steps, spread = conv.strides, phases(workload)
    pads = tuple(map(sub, reach, conv.pads)) if conv.transposed else conv.pads
    read = [(pixels[axis] - 1) * steps[axis] + reach[axis] + spread[axis] for axis in axes]
    overhang = max(map(largest, map(sub, read, image.shape[2:])))
    is_inside = set(pads) == {0} and overhang <= 0
    is_channels_last = channels == 1 or image.strides[1] == 1
    lines: Size = 0
    words: Size = 0
    group_words, fills_words = ceil_div(channels, word_terms), channels % word_terms == 0
    as_it_is = in_words(image, 1, word_terms) if fills_words else None
    if is_inside and is_channels_last and set(spread) == {1} and as_it_is:
        text, start, image = "", "(Word *)pointers[0]", as_it_is
    else:
        text, start = _staging(image, read, pads, spread), "(Word *)SCRATCH"
        text += axes_macro("IMAGE_OFFSET", image, (0,))
        text += defines(RUN_CHANNELS=image.shape[1] if fills_words else channels)
        staged = (images, groups * group_words, *read)
        image = Operand.dense(staged, "float32", channels_last(len(staged)))
        lines, words = images * math.prod(read[:-1]), math.prod(staged)
    image_stride, channel_stride, *strides = image.strides
    direction = -1 if conv.transposed else 1
    first_tap = sum(map(mul, reach, strides)) if conv.transposed else 0
    text += defines(LEFT=f"({start} + {image.offset + first_tap})")
    text += offset_macro(
        "GROUP_OFFSET", (groups, *spread), (group_words * channel_stride, *strides)
    )
    text += window_defines(workload, window, conv.dilations)
    row_strides = (image_stride, *map(mul, steps, strides))
    text += offset_macro("ROW_OFFSET", (images, *pixels), row_strides)
    taps = [direction * conv.dilations[axis] * strides[axis] for axis in axes]
    terms = Operand((*window, group_words), (*taps, channel_stride), "float32")
    return LeftSide(text, terms, lines, words)


def _staging(image: Operand, staged: Sequence[Size], pads: Sequence[Size], spread: Spatial) -> str:
    return (
        image_defines(image, pads)
        + spatial_defines("STAGED_PLANES STAGED_HEIGHT STAGED_WIDTH", staged, 1)
        + spatial_defines("SPREAD_Z SPREAD_Y SPREAD_X", spread, 1)
    )
