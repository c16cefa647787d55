"""Queue many copies within the GPU as one launch of kernels/cuda/copier.cu."""

import struct
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from gputune_flow.devices.cuda.driver import checked, cuda
from gputune_flow.devices.cuda.module import Module
from gputune_flow.devices.device import Call, Copy
from gputune_flow.workloads import Launch

_ENTRY = "copy_all"
_MOST_COPIES = 64  # in one launch
_THREADS = 256
_BLOCK_BYTES = _THREADS * 16 * 4
_MOST_BLOCKS = 1024  # for one copy


class Copier:
    def __init__(self, module: Module, stream: Any) -> None:
        self._module, self._stream = module, stream
        self._function = module.function(Launch(_ENTRY))
        self._table = np.zeros(3 * _MOST_COPIES, np.uint64)
        self._parameters = np.array([self._table.ctypes.data], np.uint64)
        self._address = self._parameters.ctypes.data

    def __call__(self, copies: Sequence[Copy]) -> None:
        for some, grid in _launches(copies):
            struct.pack_into(f"{3 * len(some)}Q", self._table.data, 0, *chain(*some))
            shape = (*grid, _THREADS, 1, 1)
            checked(cuda.cuLaunchKernel(self._function, *shape, 0, self._stream, self._address, 0))


def copy_calls(module: Module, copies: Sequence[Copy]) -> list[Call]:
    """The same launches, for a graph."""
    calls = []
    for some, grid in _launches(copies):
        table = (*chain(*some), *[0] * (3 * (_MOST_COPIES - len(some))))
        calls.append(Call(module, Launch(_ENTRY, grid, (_THREADS, 1, 1)), table))
    return calls


def _launches(copies: Sequence[Copy]) -> Iterator[tuple[Sequence[Copy], tuple[int, int, int]]]:
    for first in range(0, len(copies), _MOST_COPIES):
        some = copies[first : first + _MOST_COPIES]
        blocks = min(max([size for _, _, size in some]) // _BLOCK_BYTES + 1, _MOST_BLOCKS)
        yield some, (blocks, len(some), 1)
