"""A strided view of memory: how a kernel sees one tensor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

DTYPES = ("float32", "float16", "int64", "int32", "int16", "int8", "uint16", "uint8", "bool")
# Every pointer that a kernel receives is a multiple of this.
POINTER_ALIGNMENT = 16


@dataclass(frozen=True)
class Operand:
    """Element `index` lies `offset + dot(index, strides)` elements past the kernel's pointer.

    Strides are never negative. A stride of 0 broadcasts.
    """

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    offset: int = 0
    constant: bool = False

    @classmethod
    def dense(
        cls,
        shape: Sequence[int],
        dtype: str,
        order: Sequence[int] | None = None,
        constant: bool = False,
    ) -> "Operand":
        """A gapless view. `order` lists the axes from slowest to fastest; row-major by default."""
        strides = [0] * len(shape)
        step = 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = step if shape[axis] > 1 else 0
            step *= shape[axis]
        return cls(tuple(shape), tuple(strides), dtype, constant=constant)

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def span_bytes(self) -> int:
        """Bytes from the pointer to the end of the last element."""
        last = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        return (self.offset + last + 1) * self.itemsize

    @property
    def distinct_bytes(self) -> int:
        """Bytes that the view touches, counting a broadcast element once."""
        sizes = (size for size, step in zip(self.shape, self.strides, strict=True) if step)
        return math.prod(sizes) * self.itemsize

    def permuted(self, order: Sequence[int]) -> "Operand":
        shape = tuple(self.shape[axis] for axis in order)
        return replace(self, shape=shape, strides=tuple(self.strides[axis] for axis in order))

    def broadcast(self, shape: Sequence[int]) -> "Operand":
        """The view stretched to `shape` by NumPy's rules."""
        own = (step if size > 1 else 0 for size, step in zip(self.shape, self.strides, strict=True))
        added = (0,) * (len(shape) - len(self.shape))
        return replace(self, shape=tuple(shape), strides=(*added, *own))

    def rebased(self) -> tuple["Operand", int]:
        """The canonical view, and the bytes by which its pointer moves.

        Views that differ only in where they start then make the same task.
        """
        offset = self.offset % (POINTER_ALIGNMENT // self.itemsize)
        moved = (self.offset - offset) * self.itemsize
        return replace(self.broadcast(self.shape), offset=offset), moved

    def view_of(self, memory: Any) -> Any:
        """This view of a flat NumPy or CuPy array that starts at the pointer."""
        window = memory.view(np.uint8)[self.offset * self.itemsize : self.span_bytes]
        strides = tuple(step * self.itemsize for step in self.strides)
        if isinstance(memory, np.ndarray):
            return np.ndarray(self.shape, self.dtype, window, strides=strides)
        return type(memory)(self.shape, self.dtype, window.data, strides=strides)
