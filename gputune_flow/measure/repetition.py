"""A large workload's example is a small one, repeated along every axis that allows it.

The reference is then computed for a few rows, filters and pixels, with the true depth and borders,
and still says what each element of the whole output must be. Periods are odd primes, so no tile
lines up with them, and a kernel that reads or writes the wrong place is still caught.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gputune_flow.workloads import (
    Attention,
    Conv,
    ConvThenWindow,
    Matmul,
    NormalizeGroups,
    Operand,
    Pool,
    Recurrence,
    Workload,
)
from gputune_flow.workloads.expression import DISTANCE
from gputune_flow.workloads.operations import AlongRows
from gputune_flow.workloads.sizes import as_fixed

LARGE_BYTES = 1 << 20
LARGE_HEAD_SCORES = 1 << 18
LONGEST_PERIOD = 29
LONGEST_PIXEL_PERIOD = 4099  # of a group norm, whose blocks each sum thousands of pixels
REPEATS = 8  # about, on an axis too short for the longest period
# For each axis of the result, the inputs that have it, and where. The operation fixes the pixels.
_CONV_THEN_WINDOW_AXES: tuple[dict[int, int], ...] = ({0: 0}, {1: 1, 2: 0, 3: 0}, {}, {})


@dataclass(frozen=True)
class Repeat:
    """The `period` positions from `start` are followed by `copies` more of themselves."""

    start: int = 0
    period: int = 0
    copies: int = 0

    @property
    def added(self) -> int:
        return self.period * self.copies

    def origins(self, short_size: int) -> np.ndarray:
        """For each position of the whole, the one that it repeats."""
        positions = np.arange(short_size + self.added)
        turns = np.clip((positions - self.start) // self.period, 0, self.copies)
        return positions - turns * self.period


Repeats = dict[int, Repeat]  # by the axis of an operand
_Followers = dict[int, tuple[int, Repeat]]  # by operand, inputs first: its axis, and how it repeats


def shorten(workload: Workload) -> tuple[Workload, list[Repeats]]:
    """The same job with shorter axes, and for each input and output how it grows back."""
    operands = (*workload.inputs, *workload.outputs)
    repeats: list[Repeats] = [{} for _ in operands]
    if sum(operand.distinct_bytes for operand in operands) < LARGE_BYTES:
        return workload, repeats
    for followers in _repeating_axes(workload):
        if all(_can_repeat(operands[index], *how) for index, how in followers.items()):
            for index, (axis, repeat) in followers.items():
                repeats[index][axis] = repeat
    short, split = tuple(map(_shortened, operands, repeats)), len(workload.inputs)
    return replace(workload, inputs=short[:split], outputs=short[split:]), repeats


def stretch(values: np.ndarray, repeats: Repeats) -> np.ndarray:
    for axis in sorted(repeats, reverse=True):
        values = np.take(values, repeats[axis].origins(values.shape[axis]), axis)
    return values


def make_periodic(image: np.ndarray, repeats: Repeats) -> None:
    """A window must find the same pixels across each seam as it does in the short image."""
    for axis, repeat in repeats.items():
        if axis >= 2:
            image[...] = np.take(image, np.arange(image.shape[axis]) % repeat.period, axis)


def pixel_counts(short: Workload, repeats: Repeats) -> np.ndarray | None:
    """How often each pixel of a group norm's short image stands in the whole one."""
    if not isinstance(short.operation, NormalizeGroups) or 1 not in repeats:
        return None
    return np.bincount(repeats[1].origins(as_fixed(short.shape)[1]))


def _repeating_axes(workload: Workload) -> Iterator[_Followers]:
    operation, shape = workload.operation, as_fixed(workload.shape)
    count = len(workload.inputs) + len(workload.outputs)
    for axis, size in enumerate(shape):
        if isinstance(operation, Conv | Pool) and axis >= 2:
            result, own = _along_window(workload, operation, axis)
        elif isinstance(operation, Conv) and axis == 1:
            result, own = _along_filters(workload)
        elif isinstance(operation, ConvThenWindow):
            result = _plain_repeat(size)
            followers = _CONV_THEN_WINDOW_AXES[axis].items()
            own = {index: (at, result) for index, at in followers if index < operation.arity}
        elif isinstance(operation, Attention) and axis < 3:
            result, own = _along_attention(workload, operation, axis)
        elif isinstance(operation, NormalizeGroups) and axis:
            result, own = _along_groups(operation, axis, size)
        else:
            result = _plain_repeat(size)
            own = dict.fromkeys(_own_followers(workload, axis), (axis, result))
        if own or not operation.arity:
            yield own | dict.fromkeys(range(operation.arity, count), (axis, result))


def _own_followers(workload: Workload, axis: int) -> Sequence[int]:
    """The operation's inputs that have this axis of the result; none if it mixes positions."""
    operation, from_end = workload.operation, len(workload.shape) - axis
    if isinstance(operation, Recurrence):
        return [] if axis else [0, *range(2, operation.arity)]
    if from_end == 1 and isinstance(operation, AlongRows | Attention):
        return range(0)
    if from_end == 1 and isinstance(operation, Matmul):
        return range(1, operation.arity)
    if isinstance(operation, Conv) or (from_end == 2 and isinstance(operation, Matmul)):
        return range(1)
    return range(operation.arity)


def _along_filters(workload: Workload) -> tuple[Repeat, _Followers]:
    groups, filters, channels = as_fixed(workload.inputs[1].shape[:3])
    if groups == 1:
        return _plain_repeat(filters), {1: (1, _plain_repeat(filters))}
    each = _plain_repeat(groups)
    image, result = (replace(each, period=each.period * size) for size in (channels, filters))
    return result, {0: (1, image), 1: (0, each)}


def _along_groups(operation: NormalizeGroups, axis: int, size: int) -> tuple[Repeat, _Followers]:
    """Whole groups repeat. Pixels do too, and the reference weighs each by its `pixel_counts`."""
    unit = operation.channels if axis == 2 else 1
    each = _plain_repeat(size // unit, LONGEST_PERIOD if axis == 2 else LONGEST_PIXEL_PERIOD)
    result = replace(each, period=each.period * unit)
    return result, {0: (axis, result)}


def _along_attention(
    workload: Workload, attention: Attention, axis: int
) -> tuple[Repeat, _Followers]:
    """Queries whose scores depend on their position cannot repeat. Long heads then repeat more."""
    sizes = as_fixed(own.shape[axis] for own in workload.inputs[:3])
    is_positional = DISTANCE in attention.scores.walk()
    if axis == 2:
        result = _plain_repeat(sizes[0])
        return result, {} if is_positional else {0: (axis, result)}
    groups = math.gcd(*sizes)
    is_costly = is_positional and workload.shape[2] * workload.depth >= LARGE_HEAD_SCORES
    each = Repeat(0, 1, groups - 2) if is_costly else _plain_repeat(groups)
    repeats = [replace(each, period=each.period * size // groups) for size in sizes]
    return repeats[0], {index: (axis, repeat) for index, repeat in enumerate(repeats)}


def _along_window(
    workload: Workload, operation: Conv | Pool, axis: int
) -> tuple[Repeat, _Followers]:
    """The results that repeat are those whose windows touch no padding."""
    window = operation.window if isinstance(operation, Pool) else workload.inputs[1].shape[3:]
    stride, pad = operation.strides[axis - 2], as_fixed(operation.pads)[axis - 2]
    reach = (as_fixed(window)[axis - 2] - 1) * operation.dilations[axis - 2]
    image_size, size = as_fixed((workload.inputs[0].shape[axis], workload.shape[axis]))
    if isinstance(operation, Conv) and operation.transposed:
        image_period = _period(image_size)
        period, start = image_period * stride, max(0, reach - pad)
        last_read = (start + period - 1 + pad) // stride
    else:
        period, start = _period(size), max(0, -(-pad // stride))
        image_period, last_read = period * stride, (start + period - 1) * stride + reach - pad
    image_room = image_size - 1 - max(last_read, image_period)
    copies = min((size - 1 - start) // period - 1, image_room // image_period)
    return Repeat(start, period, copies), {0: (axis, Repeat(0, image_period, copies))}


def _plain_repeat(size: int, longest: int = LONGEST_PERIOD) -> Repeat:
    """The last positions, at least one, have values of their own."""
    period = _period(size, longest)
    return Repeat(0, period, (size - 1) // period - 1)


def _period(size: int, longest: int = LONGEST_PERIOD) -> int:
    number = max(3, min(size // REPEATS, longest) | 1)
    while any(number % factor == 0 for factor in range(3, math.isqrt(number) + 1, 2)):
        number += 2
    return number


def _can_repeat(operand: Operand, axis: int, repeat: Repeat) -> bool:
    """Not if the view's axes interleave in memory, or overlap."""
    if repeat.copies < 1:
        return False
    span, strides = 1, as_fixed(operand.strides)
    for stride, size in sorted(zip(strides, as_fixed(operand.shape), strict=True)):
        if 0 < stride < span and size > 1 and strides[axis]:
            return False
        span += (size - 1) * stride
    return True


def _shortened(operand: Operand, repeats: Repeats) -> Operand:
    shape, strides = list(as_fixed(operand.shape)), as_fixed(operand.strides)
    for axis, repeat in repeats.items():
        shape[axis] -= repeat.added
    if not any(strides[axis] for axis in repeats):
        return replace(operand, shape=tuple(shape))
    stored = [size if stride else 1 for size, stride in zip(shape, strides, strict=True)]
    order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    return Operand.dense(stored, operand.dtype, order, operand.constant).broadcast(shape)
