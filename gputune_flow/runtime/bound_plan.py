"""A plan tied to one stream and arena, ready to replay."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from gputune_flow.bundle.blobs import Blobs
from gputune_flow.bundle.manifest import KernelRun, Plan, SegmentRun, Step, TensorSpec
from gputune_flow.devices.device import Call, Copy, Replay
from gputune_flow.errors import DeviceError
from gputune_flow.runtime.direct_runs import DirectRuns, Finish
from gputune_flow.runtime.flags import Flags
from gputune_flow.runtime.host_runs import HostRuns
from gputune_flow.runtime.segment import SegmentSession, Values, is_on_host, memory_of
from gputune_flow.runtime.sizing import Sizing
from gputune_flow.runtime.workspace import Workspace

# ONNX Runtime picks its algorithms on the first run and lays out its memory on the second.
WARM_UP_RUNS = 2


class BoundPlan:
    """`replay` queues one inference, with no copies, on the inputs last copied to the arena."""

    def __init__(
        self, plan: Plan, blobs: Blobs, workspace: Workspace, may_record: bool = False
    ) -> None:
        """With `may_record`, a run may stop to record a graph for the caller's arrays."""
        self.plan = plan
        self._may_record = may_record and workspace.spec.share == 100
        self.workspace = workspace
        self.segments = {step: SegmentSession(step, blobs, workspace) for step in plan.segments}
        self._alone: dict[SegmentRun, Replay | None] = {}  # each segment's own graph
        self._flags = Flags(plan, workspace)
        self._mailbox = workspace.mailbox  # pinning is slow, so not in a run
        self._values: Values = {}
        self._point: dict[str, int] = {}  # of the latest run
        self._sizes_address = workspace.arena.address + plan.sizes_offset
        if plan.sizes:
            self._sizes = workspace.device.allocate_on_host(4 * len(plan.sizes))
            self._size_words = memoryview(self._sizes.array)
        self._inputs = tuple((workspace.locate(tensor), tensor.name) for tensor in plan.inputs)
        self._outputs = tuple(
            (workspace.locate(tensor), np.dtype(tensor.dtype), tensor) for tensor in plan.outputs
        )
        # Segments are captured on the first run: warming them up needs an input that is valid.
        self.replay: Replay = self.graph_of(plan)
        self._is_settled = not self.segments
        self._direct: DirectRuns | None = None
        self._from_host: HostRuns | None = None
        self._single: DirectRuns | HostRuns | None = None  # of these, the one that ran last
        self._prepare_single_launches()
        self._all_outputs = tuple(range(len(plan.outputs)))

    def start_early(self, feed: Mapping[str, Any]) -> Finish | None:
        """Launches now, if the feed is enough like that of the last run."""
        if not self._single or type(feed) is not dict:
            return None
        self._flags.lower()
        return self._single.start_early(feed)

    def run(
        self,
        inputs: Sequence[Any],
        sizing: Sizing,
        wanted: tuple[int, ...],
        on_device: bool,
        started: Finish | None = None,
    ) -> list[Any]:
        """One inference on contiguous inputs, given in the plan's order.

        `started` is what `start_early` gave for them, if all outputs are wanted.
        """
        flags = self._flags
        results: list[Any] | None = None
        if started:
            results = started()
        else:
            flags.lower()
            single = self._direct if on_device else self._from_host
            if single and wanted == self._all_outputs:
                results = single.run(inputs)
            self._single = single if results else None
        if not results:
            self._start(inputs, sizing, on_device)
            results = self._finish(sizing, wanted, on_device)
        if flags.messages:
            flags.check()
        return results

    def _start(self, inputs: Sequence[Any], sizing: Sizing, on_device: bool) -> None:
        """All of this is latency: the device waits for it."""
        workspace = self.workspace
        stream, mailbox = workspace.stream, self._mailbox
        if self.segments:
            self._point.update(sizing.point)
        if on_device:
            stream.wait_for_arrays()
        mailbox.clear()
        copies: list[Copy] = []
        for value, (address, name) in zip(inputs, self._inputs, strict=False):
            if address is None:
                self._values[name] = value
            elif not (size := value.nbytes):
                continue
            elif type(value) is not np.ndarray:
                copies.append((address, value.data.ptr, size))
            elif not mailbox.send(address, value, copies):
                workspace.staging.upload(address, value)
        if words := sizing.words:
            self._size_words[:] = words
            copies.append((self._sizes_address, self._sizes.address, len(words)))
        stream.copy_all(copies, workspace.assets.copier)
        if not self._is_settled:
            self._capture_segments()
        self.replay()

    def _finish(self, sizing: Sizing, wanted: tuple[int, ...], on_device: bool) -> list[Any]:
        """The device is busy, so allocating the results costs no latency."""
        workspace = self.workspace
        stream, mailbox = workspace.stream, self._mailbox
        workspace.held.clear()
        results, large = [], []
        copies: list[Copy] = []
        for position in wanted:
            address, dtype, tensor = self._outputs[position]
            shape = sizing.output_shapes[position]
            if address is None:
                array = self._fetch_by_name(tensor, on_device)
            elif on_device:
                array = workspace.new_array(shape, dtype, bool(sizing.point))
                copies.append((array.data.ptr, address, array.nbytes))
            else:
                array = np.empty(shape, dtype)
                if array.size and not mailbox.receive(array, address, copies):
                    large.append((array, address))
            results.append(array)
        if copies:
            if on_device:
                stream.wait_for_arrays()
            stream.copy_all(copies, workspace.assets.copier)
            if on_device and len(copies) == len(results):  # all are GPU arrays
                workspace.hold(results)
        for array, address in large:
            workspace.staging.download(array, address)
        stream.synchronize()
        mailbox.deliver()
        return results

    def graph_of(self, plan: Plan) -> Replay:
        """For this plan, or for it with other kernels."""
        if plan.side_by_side and self.workspace.spec.share == 100:
            return self.workspace.stream.link(self._flags.all_calls(plan), plan.launch_order)
        return self.sequence(plan.steps)

    def sequence(self, steps: Sequence[Step]) -> Replay:
        """These steps as one graph, or as several around the segments that cannot be in one."""
        if (
            len(steps) == 1
            and isinstance(steps[0], SegmentRun)
            and (own := self._alone.get(steps[0]))
        ):
            return own
        workspace = self.workspace
        pieces: list[Replay] = []
        work: list[Call | Replay] = []
        for step in steps:
            if isinstance(step, KernelRun):
                follows_launch = bool(work) and isinstance(work[-1], Call)
                work += self._flags.calls(step, follows_launch)
            elif (segment := self.segments[step]).captured:
                work.append(segment.enqueue)
            else:
                if work:
                    pieces.append(workspace.stream.record(work))
                pieces.append(partial(segment.run, self._values, self._point))
                work = []
        if work:
            pieces.append(workspace.stream.record(work))
        return pieces[0] if len(pieces) == 1 else partial(_call_each, pieces)

    def _capture_segments(self) -> None:
        if any(step.capturable for step in self.segments):
            for _ in range(WARM_UP_RUNS):
                self.replay()
            self.workspace.stream.synchronize()
            self._alone = {step: each.try_capture() for step, each in self.segments.items()}
            self.replay = self.sequence(self.plan.steps)
            self._prepare_single_launches()
        self._is_settled = True

    def _prepare_single_launches(self) -> None:
        plan, workspace = self.plan, self.workspace
        is_one_graph = bool(plan.steps) and all(each.captured for each in self.segments.values())
        is_placed = all(tensor.address for tensor in (*plan.inputs, *plan.outputs))
        if self._may_record and is_one_graph and is_placed:
            self._direct = DirectRuns(plan, self.replay, workspace, self._flags)
            with suppress(DeviceError):
                self._from_host = HostRuns(plan, self.replay, workspace, self._flags)

    def _fetch_by_name(self, tensor: TensorSpec, on_device: bool) -> Any:
        workspace = self.workspace
        value = self._values[tensor.name]
        if not is_on_host(value):
            fetch = workspace.to_device if on_device else workspace.to_host
            return fetch(*memory_of(value, tensor))
        if not (on_device and tensor.is_numeric):
            return value.copy() if value is not None else None
        array = workspace.new_array(value.shape, value.dtype)
        if value.size:
            workspace.stream.wait_for_arrays()
            workspace.staging.upload(array.data.ptr, value)
        return array


def _call_each(pieces: Sequence[Replay]) -> None:
    for piece in pieces:
        piece()
