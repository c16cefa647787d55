"""Run on the caller's GPU arrays in one launch: on the arrays themselves, or with their copies.

A graph holds its addresses for good, so each set of addresses needs a graph of its own. That pays
because GPU allocators hand a serving loop the same few addresses again and again.
"""

import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from gputune_flow.bundle.manifest import Plan
from gputune_flow.devices.device import Call, Replay
from gputune_flow.errors import DeviceError
from gputune_flow.runtime.device_assets import ALIGNMENT
from gputune_flow.runtime.flags import Flags
from gputune_flow.runtime.workspace import Workspace

# Recording takes milliseconds. Graphs are never replaced, so that cost has a bound.
SIGHTINGS_TO_RECORD = 2
MOST_GRAPHS = 16
MOST_COUNTED = 256

Addresses = tuple[int, ...]  # of the inputs, then of the outputs
Place = tuple[int, Any]  # a tensor's address in the plan, and the caller's array
Finish = Callable[[], list[Any]]  # ends a run that has started

_address_of = attrgetter("data.ptr")


class Outputs(NamedTuple):
    arrays: list[Any]
    addresses: Addresses
    queue: int  # that their memory is tied to


class _Again(NamedTuple):
    """The graph for the spare outputs and the last inputs, and which objects those were."""

    replay: Replay
    identities: list[int]
    watches: list[weakref.ref[Any]]
    dead: list[weakref.ref[Any]]  # such an array's identity may have passed to another

    @classmethod
    def of(cls, replay: Replay, inputs: Sequence[Any]) -> "_Again":
        dead: list[weakref.ref[Any]] = []
        watches = [weakref.ref(array, dead.append) for array in inputs]
        return cls(replay, [*map(id, inputs)], watches, dead)


class DirectRuns:
    """For a plan of fixed shapes that replays as the one graph `whole`, on a whole GPU."""

    def __init__(self, plan: Plan, whole: Replay, workspace: Workspace, flags: Flags) -> None:
        self._is_possible = True
        self._whole = whole
        self._flags = flags
        self._plan = plan
        self._workspace = workspace
        self._outputs = tuple((tensor.shape, np.dtype(tensor.dtype)) for tensor in plan.outputs)
        alike = defaultdict(list)
        for position, form in enumerate(self._outputs):
            alike[form].append(position)
        self._alike = [positions for positions in alike.values() if positions[1:]]
        self._names = tuple(tensor.name for tensor in plan.inputs)
        self._spare: Outputs | None = None
        self._again: _Again | None = None
        self._empty = workspace.device.arrays.empty
        self._graphs: dict[Addresses, Replay] = {}
        self._sightings: Counter[Addresses] = Counter()

    def run(self, inputs: Sequence[Any]) -> list[Any] | None:
        """All outputs, or None where there is no graph for these arrays."""
        if not self._is_possible or np.ndarray in map(type, inputs):
            return None
        given, queue = tuple(map(_address_of, inputs)), self._workspace.stream.wait_for_arrays()
        spare, self._spare = self._spare, None
        if spare and spare.queue == queue and (replay := self._graph(inputs, given, spare)):
            replay()
            return self._finish(inputs, spare)
        self._workspace.held.clear()  # their addresses are the likeliest to have a graph
        fresh = self._new_outputs(queue)
        is_new = given + fresh.addresses not in self._graphs
        spare = None  # it had no graph, and the pool may now offer it again
        if not (replay := self._graph(inputs, given, fresh)):
            return None
        self._workspace.stream.wait_for_arrays()  # for the memory's last use
        replay()
        # A spare set means another graph to record, so it waits until this one has been of use.
        return self._finish(inputs, fresh, wants_spare=not is_new)

    def start_early(self, feed: Mapping[str, Any]) -> Finish | None:
        """An array keeps its memory, so the very same ones are safe to launch on unchecked.

        The caller checks them while the device is busy.
        """
        if not (spare := self._spare) or not self._again:
            return None
        replay, identities, _, dead = self._again
        inputs = [*map(feed.get, self._names)]
        if [*map(id, inputs)] != identities or dead:
            return None
        if spare.queue != self._workspace.stream.wait_for_arrays():
            return None
        self._spare = None
        replay()
        return partial(self._finish, inputs, spare)

    def _finish(
        self, inputs: Sequence[Any], outputs: Outputs, wants_spare: bool = True
    ) -> list[Any]:
        """The device is busy, so preparing the next call costs no latency."""
        self._again = None
        if self._workspace.hold(outputs.arrays) and wants_spare:
            with suppress(MemoryError):
                self._spare = spare = self._new_outputs(outputs.queue)
                if replay := self._graphs.get((*map(_address_of, inputs), *spare.addresses)):
                    self._again = _Again.of(replay, inputs)
        self._workspace.stream.synchronize()
        return outputs.arrays

    def _new_outputs(self, queue: int) -> Outputs:
        outputs = [self._empty(shape, dtype) for shape, dtype in self._outputs]
        for positions in self._alike:  # in whatever order a pool gives the same blocks, one graph
            arrays = sorted((outputs[at] for at in positions), key=_address_of)
            for position, array in zip(positions, arrays, strict=True):
                outputs[position] = array
        return Outputs(outputs, tuple(map(_address_of, outputs)), queue)

    def _graph(self, inputs: Sequence[Any], given: Addresses, outputs: Outputs) -> Replay | None:
        key = given + outputs.addresses
        return self._graphs.get(key) or self._record_if_frequent(key, (*inputs, *outputs.arrays))

    def _record_if_frequent(self, key: Addresses, arrays: Sequence[Any]) -> Replay | None:
        if len(self._graphs) == MOST_GRAPHS or any(address % ALIGNMENT for address in key):
            return None
        if len(self._sightings) == MOST_COUNTED:
            self._sightings.clear()
        self._sightings[key] += 1
        if self._sightings[key] < SIGHTINGS_TO_RECORD:
            return None
        plan, workspace = self._plan, self._workspace
        starts = (workspace.locate(tensor) or 0 for tensor in (*plan.inputs, *plan.outputs))
        places = list(zip(starts, arrays, strict=True))
        if plan.relocatable:
            self._graphs[key] = workspace.stream.link(self._calls_on(places), plan.launch_order)
        else:
            try:
                self._graphs[key] = self._between_copies(places)
            except DeviceError:
                self._is_possible = False
        return self._graphs.get(key)

    def _between_copies(self, places: Sequence[Place]) -> Replay:
        count = len(self._plan.inputs)
        before = [(start, x.data.ptr, x.nbytes) for start, x in places[:count]]
        after = [(x.data.ptr, start, x.nbytes) for start, x in places[count:]]
        stream, copier = self._workspace.stream, self._workspace.assets.copier
        return stream.between_copies(before, self._whole, after, copier)

    def _calls_on(self, places: Sequence[Place]) -> list[Call]:
        def moved(address: int) -> int:
            for start, array in places:
                if start and start <= address < start + array.nbytes:
                    return int(array.data.ptr + address - start)
            return address

        calls = self._flags.all_calls(self._plan)
        return [replace(each, addresses=tuple(map(moved, each.addresses))) for each in calls]
