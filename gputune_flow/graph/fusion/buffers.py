"""The program's buffers, and views of them."""

import math
from dataclasses import dataclass, replace

import numpy as np

from gputune_flow.graph import views
from gputune_flow.graph.layout import Layout, Shape
from gputune_flow.graph.program import Buffer
from gputune_flow.graph.views import Chain
from gputune_flow.mapped import release, spilled
from gputune_flow.workloads.element_types import element_type
from gputune_flow.workloads.sizes import largest


@dataclass(frozen=True)
class Place:
    buffer: int
    layout: Layout
    dtype: str
    is_constant: bool = False

    def viewed(self, chain: Chain | None) -> "Place | None":
        """None where there is no chain, or no strides describe it."""
        layout = None if chain is None else views.layout_through(self.layout, chain)
        return None if layout is None else replace(self, layout=layout)

    def broadcast(self, shape: Shape) -> "Place":
        return replace(self, layout=self.layout.broadcast(shape))


class BufferTable:
    def __init__(self) -> None:
        self.buffers: list[Buffer] = []
        # The array is kept so that no other can take its address.
        self._constants: dict[tuple, tuple[int, np.ndarray]] = {}

    def allocate(self, layout: Layout, dtype: str) -> Place:
        """A new buffer for a layout that has no gaps."""
        self.buffers.append(Buffer(_bytes(layout, dtype)))
        return Place(len(self.buffers) - 1, layout, dtype)

    def flag(self, shape: Shape, fault: str) -> Place:
        self.buffers.append(Buffer(1, fault=fault))
        return Place(len(self.buffers) - 1, Layout(()).broadcast(shape), "bool")

    def constant(self, array: np.ndarray, dtype: str) -> Place:
        """The array in row-major order. Tied weights get one buffer."""
        address = array.__array_interface__["data"][0]
        key = (address, array.shape, array.strides, array.dtype, dtype)
        if key not in self._constants:
            with np.errstate(over="ignore"):
                flat = spilled(np.ascontiguousarray(array, element_type(dtype).held_as).reshape(-1))
            release(array)
            self._constants[key] = (len(self.buffers), array)
            self.buffers.append(Buffer(flat.nbytes, flat))
        return Place(self._constants[key][0], Layout.dense(array.shape), dtype, is_constant=True)

    def is_whole_buffer(self, place: Place) -> bool:
        """Whether the place is a row-major tensor with a buffer to itself."""
        is_dense = place.layout == Layout.dense(place.layout.shape)
        return is_dense and self.buffers[place.buffer].size == _bytes(place.layout, place.dtype)


def _bytes(layout: Layout, dtype: str) -> int:
    return largest(math.prod(layout.shape)) * np.dtype(dtype).itemsize
