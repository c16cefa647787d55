"""The layouts and types that kernels are fast on."""

from dataclasses import dataclass

import numpy as np

from gputune_flow.graph.fusion.buffers import Place
from gputune_flow.graph.fusion.grouping import FusedGroup
from gputune_flow.graph.layout import Axes, Layout
from gputune_flow.graph.nodes import Constant
from gputune_flow.workloads import (
    Attention,
    Conv,
    ConvThenWindow,
    Elementwise,
    Matmul,
    Recurrence,
    Reduce,
    Scatter,
    TopK,
)
from gputune_flow.workloads.operand import POINTER_ALIGNMENT
from gputune_flow.workloads.operations import AlongRows, OnImages, channels_last
from gputune_flow.workloads.sizes import largest

_TOKENS_BEFORE_HEADS = (0, 2, 1, 3)
# A run of fewer elements fills no vector, so no copy would make it fast. A stem conv is one.
_SHORTEST_FAST_RUN = 8


@dataclass(frozen=True)
class Need:
    fast_axes: Axes = ()  # one of them should have stride 1; best the first
    dtype: str | None = None
    is_strict: bool = False  # worth another store or a copy

    def order(self, rank: int) -> Axes:
        """The axes of the best layout, slowest first."""
        fastest = self.fast_axes[:1]
        return (*(axis for axis in range(rank) if axis not in fastest), *fastest)

    def is_met_by(self, layout: Layout, dtype: str) -> bool:
        if self.dtype not in (None, dtype):
            return False
        return not self.fast_axes or any(self._is_fast(layout, a, dtype) for a in self.fast_axes)

    def _is_fast(self, layout: Layout, axis: int, dtype: str) -> bool:
        if not self.is_strict:
            return layout.strides[axis] in (0, 1)
        vector = POINTER_ALIGNMENT // np.dtype(dtype).itemsize
        others = (step for a, parts in enumerate(layout.axes) if a != axis for _, step in parts)
        is_aligned = not any(step % vector for step in (layout.offset, *others))
        return layout.strides[axis] == 1 and (is_aligned or layout.shape[axis] % vector != 0)


def operand_need(kernel: FusedGroup, index: int, dtype: str) -> Need:
    """`dtype` is what products of floats are fast on."""
    if not kernel.operand_types:
        return _need_of(kernel, index, dtype)
    own = kernel.operand_types[index]
    if index == 0 and own == "float32":
        own = dtype
    need = _need_of(kernel, index, own) if index < 2 else Need()
    return Need(need.fast_axes if need.is_strict else (), own, is_strict=True)


def _need_of(kernel: FusedGroup, index: int, dtype: str) -> Need:
    read = kernel.operands[index]
    last = len(kernel.shape) - 1
    match kernel.operation:
        case Conv() | Matmul() | Recurrence() if index == 1 and isinstance(read.source, Constant):
            return Need(dtype=dtype)  # the template repacks it
        case ConvThenWindow() if index:
            return Need(dtype=dtype if index == 1 else "float32")  # as their arithmetic is
        case Conv() | ConvThenWindow():
            fast_axes: Axes = (1,) if index == 0 else (2,)
        case Matmul() if index == 1:
            fast_axes = (last - 1, last)
        case Matmul() | Attention():
            fast_axes = (last,)
        case Reduce(gives_position=True) | TopK() if read.source.type == "float":
            return Need(dtype="float32")  # float16 would make ties of close values
        case Reduce() | Recurrence() | Scatter():
            return Need()
        case _:
            return epilogue_need(kernel)
    shape = kernel.operand_shapes[index]
    if max(largest(shape[axis]) for axis in fast_axes) < _SHORTEST_FAST_RUN:
        return Need(fast_axes)
    return Need(fast_axes, dtype, is_strict=True)


def epilogue_need(kernel: FusedGroup) -> Need:
    if isinstance(kernel.operation, Elementwise | Reduce):
        return Need()
    return Need((1 if isinstance(kernel.operation, OnImages) else len(kernel.shape) - 1,))


def natural_order(kernel: FusedGroup, inputs: list[Place]) -> Axes:
    """The layout that a kernel writes best. With a free choice, it follows its input."""
    if isinstance(kernel.operation, OnImages):
        return channels_last(len(kernel.shape))
    if isinstance(kernel.operation, Attention):
        return _TOKENS_BEFORE_HEADS
    rank = len(kernel.shape)
    free = rank - isinstance(kernel.operation, Matmul | AlongRows)
    for place in inputs[:1] if kernel.operands else inputs:
        if not place.is_constant and place.layout.distinct_shape[:free] == kernel.shape[:free]:
            strides = place.layout.strides
            return (
                *sorted(range(free), key=lambda axis: -largest(strides[axis])),
                *range(free, rank),
            )
    tables = (x.layout for x in inputs if not x.is_constant and len(x.layout.axes) > rank)
    runs = (a for x in tables for a in range(rank) if x.strides[a] == 1 and kernel.shape[a] != 1)
    return Need(tuple(runs) if free == rank else ()).order(rank)
