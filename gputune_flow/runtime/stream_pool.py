"""Lend each call of `run` a stream, whatever interrupts the call or forks the process."""

import os
import weakref
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any

from gputune_flow.runtime.bound_plan import BoundPlan

Plans = list[BoundPlan]  # of one stream


class StreamPool:
    def __init__(self, streams: Sequence[Plans]) -> None:
        self._streams = streams
        self.refusal = ""  # why it cannot be used in this process
        self._refill()
        _pools.add(self)

    def lend(self, work: Callable[..., list[Any]], *arguments: Any) -> list[Any]:
        """Calls `work` with an idle stream's plans, and then the arguments."""
        lent: list[Plans] = []
        try:
            # One call into C, so that no signal handler runs between taking and noting it.
            lent.extend(map(SimpleQueue.get, (self._idle,)))
            return work(lent[0], *arguments)
        except BaseException:
            if lent:  # queued work may still use the caller's arrays
                lent[0][0].workspace.stream.synchronize()
            raise
        finally:
            if lent:
                self._idle.put(lent[0])

    def after_fork(self) -> None:
        """The threads that held streams are gone. Kernels on the CPU keep no state."""
        first = self._streams[0]
        was_busy = self._idle.qsize() < len(self._streams)
        if first[0].workspace.spec.traits.has_own_memory:
            self.refusal = "A GPU does not survive a fork. Load the model in the new process."
        elif was_busy and any(plan.segments for plan in first):
            self.refusal = (
                "This process was forked while ONNX Runtime ran a part of the model. "
                "Load the model in the new process."
            )
        self._refill()

    def _refill(self) -> None:
        self._idle: SimpleQueue[Plans] = SimpleQueue()
        for plans in self._streams:
            self._idle.put(plans)


def _after_fork() -> None:
    for pool in _pools:
        pool.after_fork()


_pools: weakref.WeakSet[StreamPool] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
