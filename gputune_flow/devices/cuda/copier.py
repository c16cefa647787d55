"""Queue many copies within the GPU as one launch of kernels/cuda/copier.cu."""

import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gputune_flow.devices.cuda.driver import checked, cuda
from gputune_flow.devices.cuda.module import Module
from gputune_flow.devices.device import Call, Copy
from gputune_flow.devices.gate import Gate
from gputune_flow.workloads import Launch
from gputune_flow.workloads.sizes import ceil_div

_ENTRY, _GATED_ENTRY = "copy_all", "copy_through_gate"
_MOST_COPIES = 64  # in one launch
_THREADS = 256
_GATED_THREADS = 1024  # so that few blocks wait on one line
_BLOCK_BYTES = _THREADS * 16 * 4
_MOST_BLOCKS = 1024  # for one copy
_LAYOUTS = [struct.Struct(f"{3 * count}Q") for count in range(_MOST_COPIES + 1)]


class Copier:
    def __init__(self, module: Module, stream: Any) -> None:
        self._module, self._stream = module, stream
        self._function = module.function(Launch(_ENTRY))
        table = np.zeros(3 * _MOST_COPIES, np.uint64)
        self._table = table.data
        self._parameters = np.array([table.ctypes.data], np.uint64)
        self._address = self._parameters.ctypes.data

    def __call__(self, copies: Sequence[Copy]) -> None:
        function, stream, table = self._function, self._stream, self._address
        for words, blocks, count in _launches(copies):
            _LAYOUTS[count].pack_into(self._table, 0, *words)
            checked(
                cuda.cuLaunchKernel(function, blocks, count, 1, _THREADS, 1, 1, 0, stream, table, 0)
            )


def copy_calls(module: Module, copies: Sequence[Copy], gate: Gate | None = None) -> list[Call]:
    """The same launches, for a graph."""
    entry, threads = (_GATED_ENTRY, _GATED_THREADS) if gate else (_ENTRY, _THREADS)
    calls: list[Call] = []
    for words, blocks, count in _launches(copies):
        table = (*words, *[0] * (3 * (_MOST_COPIES - count)))
        if gate:
            table += (gate.address, len(calls) * _MOST_COPIES)
        grid = (ceil_div(blocks * _THREADS, threads), count, 1)
        calls.append(Call(module, Launch(entry, grid, (threads, 1, 1)), table))
    return calls


def _launches(copies: Sequence[Copy]) -> Iterator[tuple[list[int], int, int]]:
    """Each one's table, the blocks for each copy, and how many copies it takes."""
    for first in range(0, len(copies), _MOST_COPIES):
        words: list[int] = []
        for copy in copies[first : first + _MOST_COPIES]:
            words += copy
        yield words, min(max(words[2::3]) // _BLOCK_BYTES + 1, _MOST_BLOCKS), len(words) // 3
