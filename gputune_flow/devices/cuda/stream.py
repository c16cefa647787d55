"""A CUDA stream: copies, graph capture and timing."""

import threading
import weakref
from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from gputune_flow.devices.cuda.copier import Copier, copy_calls
from gputune_flow.devices.cuda.driver import checked, cuda
from gputune_flow.devices.cuda.graph import Graph, add_around, add_in_order, building
from gputune_flow.devices.device import Call, Copy, Replay
from gputune_flow.devices.gate import Gate
from gputune_flow.errors import DeviceError
from gputune_flow.garbage import without_garbage_collection

_PER_THREAD_STREAM = 2  # one handle, for a different stream in each thread


class CudaStream:
    def __init__(self, native: Any) -> None:
        self.native = native
        self.handle = int(native)
        self._copiers: dict[Any, Copier] = {}
        untimed = cuda.CUevent_flags.CU_EVENT_DISABLE_TIMING
        events = [checked(cuda.cuEventCreate(flags)) for flags in (0, 0, untimed)]
        self._start, self._end, self._arrays_ready = events
        weakref.finalize(self, _destroy, native, events).atexit = False

    def upload(self, address: int, source: np.ndarray) -> None:
        # The driver stages pageable memory before it returns, so the source may then change.
        checked(cuda.cuMemcpyHtoDAsync(address, source.ctypes.data, source.nbytes, self.native))

    def download(self, destination: np.ndarray, address: int) -> None:
        host, size = destination.ctypes.data, destination.nbytes
        checked(cuda.cuMemcpyDtoHAsync(host, address, size, self.native))
        self.synchronize()

    def copy(self, destination: int, source: int, size: int) -> None:
        checked(cuda.cuMemcpyAsync(destination, source, size, self.native))

    def copy_all(self, copies: Sequence[Copy], copier: Any = None) -> None:
        if copier is None:
            for copy in copies:
                self.copy(*copy)
            return
        if copier not in self._copiers:
            self._copiers[copier] = Copier(copier, self.native)
        self._copiers[copier](copies)

    def wait_for_arrays(self) -> int:
        producer: int = cupy.cuda.get_current_stream().ptr
        if cuda.cuStreamQuery(producer)[0]:  # still busy
            checked(cuda.cuEventRecord(self._arrays_ready, producer))
            checked(cuda.cuStreamWaitEvent(self.native, self._arrays_ready, 0))
        return threading.get_ident() if producer == _PER_THREAD_STREAM else producer

    @without_garbage_collection()  # a session that is freed synchronises, which fails a capture
    def record(self, work: Sequence[Call | Replay]) -> Replay:
        for call in work:
            if isinstance(call, Call):
                call.binary.function(call.launch)  # loads it now, outside the capture
        # Relaxed, because a segment may allocate device memory in the middle of this.
        relaxed = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        checked(cuda.cuStreamBeginCapture(self.native, relaxed))
        try:
            self._queue(work)
        except BaseException as error:
            status, graph = cuda.cuStreamEndCapture(self.native)
            if not status:
                cuda.cuGraphDestroy(graph)
            if isinstance(error, DeviceError) or not isinstance(error, Exception):
                raise
            raise DeviceError(f"the work cannot be captured in a CUDA graph: {error}") from error
        return Graph(checked(cuda.cuStreamEndCapture(self.native)), self, work)

    def link(self, calls: Sequence[Call], order: Sequence[Sequence[int]]) -> Replay:
        with building(checked(cuda.cuGraphCreate(0))) as graph:
            add_in_order(graph, calls, order)
        return Graph(graph, self, calls)

    def between_copies(
        self,
        before: Sequence[Copy],
        recorded: Replay,
        after: Sequence[Copy],
        copier: Any,
        gate: Gate | None = None,
    ) -> Replay:
        if copier is None:
            raise DeviceError("the bundle has no kernel for copies")
        assert isinstance(recorded, Graph)
        with building(checked(cuda.cuGraphClone(recorded.nodes))) as graph:
            add_around(graph, copy_calls(copier, before, gate), copy_calls(copier, after))
        return Graph(graph, self, (recorded, copier, gate))

    def _queue(self, work: Sequence[Call | Replay]) -> None:
        follows_our_kernel = False
        for item in work:
            if isinstance(item, Call):
                early = item.launch.starts_early and follows_our_kernel
                item.binary.launch(item.launch, item.addresses, self.native, early)
            else:
                item()
            follows_our_kernel = isinstance(item, Call)

    def time(self, replay: Replay) -> float:
        checked(cuda.cuEventRecord(self._start, self.native))
        replay()
        checked(cuda.cuEventRecord(self._end, self.native))
        self.synchronize()
        return float(checked(cuda.cuEventElapsedTime(self._start, self._end))) / 1e3

    def synchronize(self) -> None:
        checked(cuda.cuStreamSynchronize(self.native))


def _destroy(stream: Any, events: Sequence[Any]) -> None:
    for event in events:
        cuda.cuEventDestroy(event)
    cuda.cuStreamDestroy(stream)
