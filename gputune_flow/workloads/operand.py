"""A strided view of memory: how a kernel sees one tensor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gputune_flow.workloads.element_types import ElementType, element_type
from gputune_flow.workloads.sizes import Size, is_fixed, largest

# Every pointer that a kernel receives is a multiple of this.
POINTER_ALIGNMENT = 16


@dataclass(frozen=True)
class Operand:
    """Element `index` lies `offset + dot(index, strides)` elements past the kernel's pointer.

    Strides are never negative. A stride of 0 broadcasts.
    """

    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    dtype: str
    offset: Size = 0
    constant: bool = False

    @classmethod
    def dense(
        cls,
        shape: Sequence[Size],
        dtype: str,
        order: Sequence[int] | None = None,
        constant: bool = False,
    ) -> "Operand":
        """A gapless view. `order` lists the axes from slowest to fastest; row-major by default."""
        strides: list[Size] = [0] * len(shape)
        step: Size = 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = step if shape[axis] != 1 else 0
            step *= shape[axis]
        return cls(tuple(shape), tuple(strides), dtype, constant=constant)

    @property
    def element(self) -> ElementType:
        return element_type(self.dtype)

    @property
    def itemsize(self) -> int:
        return self.element.held_as.itemsize

    @property
    def span_bytes(self) -> int:
        """Bytes from the pointer to the end of the last element, at the most."""
        last = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        return largest(self.offset + last + 1) * self.itemsize

    @property
    def distinct_bytes(self) -> int:
        """Bytes that the view touches, at the most, counting a broadcast element once."""
        sizes = (size for size, step in zip(self.shape, self.strides, strict=True) if step)
        return largest(math.prod(sizes)) * self.itemsize

    def permuted(self, order: Sequence[int]) -> "Operand":
        shape = tuple(self.shape[axis] for axis in order)
        return replace(self, shape=shape, strides=tuple(self.strides[axis] for axis in order))

    def broadcast(self, shape: Sequence[Size]) -> "Operand":
        """The view stretched to `shape` by NumPy's rules."""
        own = (
            step if size != 1 else 0 for size, step in zip(self.shape, self.strides, strict=True)
        )
        added = (0,) * (len(shape) - len(self.shape))
        return replace(self, shape=tuple(shape), strides=(*added, *own))

    def rebased(self) -> tuple["Operand", int]:
        """The canonical view, and the bytes by which its pointer moves.

        Views that differ only in where they start then make the same task.
        """
        view = self.broadcast(self.shape)
        read = tuple(size for size, step in zip(view.shape, view.strides, strict=True) if step)
        if not is_fixed((read, view.offset)):  # what is packed or loaded early must not vary
            view = replace(view, constant=False)
        if not isinstance(view.offset, int):
            return view, 0
        offset = view.offset % (POINTER_ALIGNMENT // self.itemsize)
        return replace(view, offset=offset), (view.offset - offset) * self.itemsize

    def view_of(self, memory: Any) -> Any:
        """This view of a flat NumPy or CuPy array that starts at the pointer."""
        window = memory.view(np.uint8)[self.offset * self.itemsize : self.span_bytes]
        shape = tuple(map(largest, self.shape))
        strides = tuple(largest(step) * self.itemsize for step in self.strides)
        if isinstance(memory, np.ndarray):
            return np.ndarray(shape, self.element.held_as, window, strides=strides)
        return type(memory)(shape, self.element.held_as, window.data, strides=strides)
