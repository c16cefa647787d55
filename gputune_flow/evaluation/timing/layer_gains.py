"""What each layer gains by fewer bits: its kernels and conversions, timed within the model."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from gputune_flow.bundle.manifest import KernelRun, Plan, Step
from gputune_flow.evaluation.case import Case
from gputune_flow.evaluation.loaded_bundle import LoadedBundle
from gputune_flow.garbage import without_garbage_collection
from gputune_flow.runtime.bound_plan import BoundPlan

_FEWEST_PASSES, _MOST_PASSES = 5, 100
_SECONDS = 2.0  # for one set of shapes, or one range

Owners = Mapping[str, str]  # by ONNX node: the layer that pays for it


def layer_gains(
    floats: LoadedBundle, quantized: LoadedBundle, layers: Sequence[str], cases: Sequence[Case]
) -> dict[str, float]:
    """As shares of the latency in floats. `layers` are in running order, and cases count alike."""
    gains = np.zeros(len(layers))
    for case in cases:
        saved, whole = np.zeros(len(layers)), 0.0
        for sample in case.timed:
            at_one_size = replace(case, timed=[sample])
            plans = floats.primed_plan(at_one_size), quantized.primed_plan(at_one_size)
            before, after = _seconds_by_layer(plans, layers, _SECONDS / len(case.timed))
            saved += [before.get(layer, 0.0) - after.get(layer, 0.0) for layer in layers]
            whole += sum(before.values())
        gains += saved / whole / len(cases)
    return dict(zip(layers, gains.tolist(), strict=True))


def _seconds_by_layer(
    plans: tuple[BoundPlan, BoundPlan], layers: Sequence[str], seconds: float
) -> Iterator[dict[str, float]]:
    """For each plan. The steps run in order, so each finds the caches as it does in use."""
    owners = _owners(plans[1].plan, layers)
    stretches = [_Stretches(plan, layers, owners) for plan in plans]
    deadline = time.monotonic() + seconds
    with without_garbage_collection():
        for done in range(_MOST_PASSES):
            if done >= _FEWEST_PASSES and time.monotonic() > deadline:
                break
            for each in stretches:
                each.time_once()
    return (each.seconds_by_layer() for each in stretches)


class _Stretches:
    """A layer's steps are timed together, so that starting them costs the same in each plan."""

    def __init__(self, bound: BoundPlan, layers: Sequence[str], owners: Owners) -> None:
        self._bound = bound
        runs = groupby(bound.plan.steps, lambda step: _owner(step, layers, owners))
        self._runs = [(owner, tuple(steps)) for owner, steps in runs]
        self._replays = [bound.sequence(steps) for _, steps in self._runs]
        self._seconds: dict[object, list[float]] = defaultdict(list)

    def time_once(self) -> None:
        stream = self._bound.workspace.stream
        stream.time(self._bound.replay)  # the other plan has had the caches
        for (_, steps), replay in zip(self._runs, self._replays, strict=True):
            self._seconds[_work_of(steps)].append(stream.time(replay))

    def seconds_by_layer(self) -> dict[str, float]:
        """Equal work has one time: the shortest, since noise only ever adds."""
        found: dict[str, float] = defaultdict(float)
        for owner, steps in self._runs:
            found[owner] += min(self._seconds[_work_of(steps)])
        return found


def _owners(quantized: Plan, layers: Sequence[str]) -> Owners:
    """A conversion may share a kernel with other nodes. Its layer pays for them in both plans."""
    owned = ((_owner(step, layers, {}), step.nodes) for step in quantized.kernels)
    return {node: owner for owner, nodes in owned if owner for node in nodes}


def _owner(step: Step, layers: Sequence[str], owners: Owners) -> str:
    """The earliest layer in it, since a product may also convert its result for the next."""
    nodes = step.nodes if isinstance(step, KernelRun) else ()
    own = next((layer for layer in layers if layer in nodes), "")
    return own or next((owners[node] for node in nodes if node in owners), "")


def _work_of(steps: Sequence[Step]) -> tuple[str, ...]:
    return tuple(x.task if isinstance(x, KernelRun) else x.model.graph for x in steps)
