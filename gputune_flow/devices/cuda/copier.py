"""Queue many copies within the GPU as one launch of kernels/cuda/copier.cu."""

import struct
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from gputune_flow.devices.cuda.driver import checked, cuda
from gputune_flow.devices.cuda.module import Module
from gputune_flow.devices.device import Copy
from gputune_flow.workloads import Launch

_MOST_COPIES = 64  # in one launch
_THREADS = 256
_BLOCK_BYTES = _THREADS * 16 * 4
_MOST_BLOCKS = 1024  # for one copy


class Copier:
    def __init__(self, module: Module, stream: Any) -> None:
        self._module, self._stream = module, stream
        self._function = module.function(Launch("copy_all"))
        self._table = np.zeros(3 * _MOST_COPIES, np.uint64)
        self._parameters = np.array([self._table.ctypes.data], np.uint64)
        self._address = self._parameters.ctypes.data

    def __call__(self, copies: Sequence[Copy]) -> None:
        for first in range(0, len(copies), _MOST_COPIES):
            some = copies[first : first + _MOST_COPIES]
            struct.pack_into(f"{3 * len(some)}Q", self._table.data, 0, *chain(*some))
            blocks = min(max([size for _, _, size in some]) // _BLOCK_BYTES + 1, _MOST_BLOCKS)
            shape = (blocks, len(some), 1, _THREADS, 1, 1)
            checked(cuda.cuLaunchKernel(self._function, *shape, 0, self._stream, self._address, 0))
