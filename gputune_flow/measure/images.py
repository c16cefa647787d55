"""An image is an operand's memory between two guard bands."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gputune_flow.measure.repetition import Repeat, Repeats, stretch
from gputune_flow.workloads import Operand
from gputune_flow.workloads.sizes import as_fixed

GUARD_BYTES = 4096
NAN_BYTE = 0xFF  # around inputs and in scratch: a float made of it spoils whatever uses it
POISON_BYTE = 0x7B  # in outputs: huge in every type, and unlike NaN it can be compared


def image_bytes(size: int) -> int:
    return GUARD_BYTES + math.ceil(size / 256) * 256 + GUARD_BYTES


def blank_image(size: int, byte: int) -> np.ndarray:
    return np.full(image_bytes(size), byte, np.uint8)


def view_in(image: np.ndarray, operand: Operand) -> np.ndarray:
    return operand.view_of(image.view(np.uint8)[GUARD_BYTES:])


@dataclass(frozen=True, eq=False)
class Image:
    """Held as a short operand's image, and how it repeats. Only the device needs all of it."""

    short_memory: np.ndarray
    short: Operand
    operand: Operand
    repeats: Repeats = field(default_factory=dict)

    @classmethod
    def of(cls, array: np.ndarray) -> "Image":
        """Of a contiguous array's bytes."""
        operand = Operand.dense((array.nbytes,), "uint8")
        memory = blank_image(array.nbytes, NAN_BYTE)
        view_in(memory, operand)[...] = array.reshape(-1).view(np.uint8)
        return cls(memory, operand, operand)

    @property
    def nbytes(self) -> int:
        return image_bytes(self.operand.span_bytes)

    @property
    def host_bytes(self) -> int:
        return self.nbytes - self.run.added

    @cached_property
    def run(self) -> Repeat:
        """In bytes: how the operand's slowest axis repeats. The device makes those copies."""
        if not self._stored_repeats or self._order[0] not in self.repeats:
            return Repeat()
        operand, repeat = self.operand, self.repeats[self._order[0]]
        offset, stride = as_fixed((operand.offset, operand.strides[self._order[0]]))
        start = GUARD_BYTES + (offset + repeat.start * stride) * operand.itemsize
        return Repeat(start, repeat.period * stride * operand.itemsize, repeat.copies)

    def compact(self) -> np.ndarray:
        """Its bytes, without the copies of `run`."""
        if not self._stored_repeats:
            return self.short_memory
        repeats, shape = dict(self._stored_repeats), list(self.operand.shape)
        if self.run.copies:
            shape[self._order[0]] -= repeats.pop(self._order[0]).added
        memory = np.full(self.host_bytes, self.short_memory[0], np.uint8)
        view = view_in(memory, replace(self.operand, shape=tuple(shape)))
        view[self._once] = self._stretched(repeats, self._order)
        return memory

    def values(self) -> np.ndarray:
        """The whole operand's. Axes that repeat come first in memory, where copies are cheap."""
        repeats = self._stored_repeats
        order = sorted(range(len(self.operand.shape)), key=lambda axis: axis not in repeats)
        return np.broadcast_to(self._stretched(repeats, order), as_fixed(self.operand.shape))

    def _stretched(self, repeats: Repeats, order: list[int]) -> np.ndarray:
        short = view_in(self.short_memory, self.short)[self._once].transpose(order)
        whole = stretch(short, {order.index(axis): repeat for axis, repeat in repeats.items()})
        return whole.transpose([order.index(axis) for axis in range(len(order))])

    @property
    def _stored_repeats(self) -> Repeats:
        return {axis: repeat for axis, repeat in self.repeats.items() if self.operand.strides[axis]}

    @property
    def _order(self) -> list[int]:
        """The axes, from slowest to fastest in memory."""
        shape, strides = as_fixed(self.operand.shape), as_fixed(self.operand.strides)
        return sorted(range(len(shape)), key=lambda axis: -strides[axis] * (shape[axis] > 1))

    @property
    def _once(self) -> tuple:
        return (*(slice(None) if stride else slice(1) for stride in self.operand.strides), ...)
