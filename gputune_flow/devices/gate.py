"""Lets a graph start before the host has filled the pinned memory that it copies from.

Each copy waits until the host has let it through, for a millisecond at most. So a host that is
interrupted leaves nothing waiting. kernels/cuda/copier.cu has the other side.
"""

from collections.abc import Callable
from typing import Any

# A GPU's reads of one line of the host's memory take turns, a microsecond each. So each copy has a
# line of its own, after the one that tells of a miss.
LINE_BYTES = 128


class Gate:
    def __init__(self, allocate_on_host: Callable[[int], Any], copies: int) -> None:
        self._closed = bytes(LINE_BYTES * (1 + copies))
        memory = allocate_on_host(len(self._closed))
        self.address: int = memory.address
        self._bytes: memoryview = memory.array.data

    def close(self) -> None:
        """Before a launch, while the stream is idle."""
        self._bytes[:] = self._closed

    def let_through(self, copy: int) -> None:
        """On x86-64, the stores that filled its memory are seen before this one."""
        self._bytes[LINE_BYTES * (1 + copy)] = 1

    def admits_all(self) -> bool:
        """The other side, for a device that cannot wait."""
        self._bytes[0] = not all(self._bytes[LINE_BYTES::LINE_BYTES])
        return not self.was_missed

    @property
    def was_missed(self) -> bool:
        """Once the stream is idle: whether a copy gave up waiting, and was not made."""
        return bool(self._bytes[0])
