"""Run recorded calls on the calling thread, with whichever helper threads are free."""

import ctypes
import itertools
import time
from collections.abc import Sequence
from functools import partial
from typing import cast

import numpy as np

from gputune_flow.devices.device import Call, Copy, Replay
from gputune_flow.devices.gate import Gate
from gputune_flow.devices.helper_threads import invite

_RunSteps = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)
_PROGRESS_BYTES = 64  # the size of Progress in runner.h


class _Step(ctypes.Structure):
    """Step in runner.h."""

    _fields_ = (
        ("entry", ctypes.c_void_p),
        ("pointers", ctypes.POINTER(ctypes.c_void_p)),
        ("items", ctypes.c_int64),
    )


class _Chain:
    """Consecutive calls, which run with no return to Python between them."""

    def __init__(self, calls: Sequence[Call], threads: int) -> None:
        self._calls = calls  # keeps the binaries loaded
        self._count = len(calls)
        self._steps = (_Step * len(calls))()
        for index, call in enumerate(calls):
            pointers = (ctypes.c_void_p * len(call.addresses))(*call.addresses)
            entry = call.binary.address_of(call.launch.entry)
            self._steps[index] = _Step(entry, pointers, call.launch.grid[0])
        self._team = threads - 1
        self._threads = min(threads, max(call.launch.grid[0] for call in calls))
        self._run_steps = _RunSteps(calls[0].binary.address_of("run_steps"))
        self._progress_type = ctypes.c_char * (_PROGRESS_BYTES * len(calls))

    def __call__(self) -> None:
        # Each run has counters of its own, so a helper that comes too late finds nothing to do.
        progress = self._progress_type()
        work = partial(self._take_part, progress)
        try:
            if self._threads > 1:
                invite(work, self._threads - 1, self._team)
        finally:  # even after a signal handler's exception: helpers may have begun
            self._run_steps(self._steps, self._count, progress, self._threads)

    def _take_part(self, progress: ctypes.Array[ctypes.c_char]) -> None:
        self._run_steps(self._steps, self._count, progress, self._threads)


class CpuStream:
    """Work runs as it is queued, so there is never anything to wait for."""

    handle = 0

    def __init__(self, threads: int) -> None:
        self._threads = threads

    def upload(self, address: int, source: np.ndarray) -> None:
        ctypes.memmove(address, source.ctypes.data, source.nbytes)

    def download(self, destination: np.ndarray, address: int) -> None:
        ctypes.memmove(destination.ctypes.data, address, destination.nbytes)

    def copy(self, destination: int, source: int, size: int) -> None:
        ctypes.memmove(destination, source, size)

    def copy_all(self, copies: Sequence[Copy], copier: object = None) -> None:
        for copy in copies:
            self.copy(*copy)

    def wait_for_arrays(self) -> int:
        return 0

    def record(self, work: Sequence[Call | Replay]) -> Replay:
        parts: list[Replay] = []
        for are_calls, run in itertools.groupby(work, lambda each: isinstance(each, Call)):
            if are_calls:
                parts.append(_Chain(cast(list[Call], list(run)), self._threads))
            else:
                parts.extend(cast(list[Replay], list(run)))

        def replay() -> None:
            for part in parts:
                part()

        return replay

    def link(self, calls: Sequence[Call], order: Sequence[Sequence[int]]) -> Replay:
        return self.record(calls)

    def between_copies(
        self,
        before: Sequence[Copy],
        recorded: Replay,
        after: Sequence[Copy],
        copier: object,
        gate: Gate | None = None,
    ) -> Replay:
        def copy_in() -> None:
            if gate is None or gate.admits_all():
                self.copy_all(before)

        return self.record([copy_in, recorded, partial(self.copy_all, after)])

    def time(self, replay: Replay) -> float:
        start = time.perf_counter()
        replay()
        return time.perf_counter() - start

    def synchronize(self) -> None:
        pass
