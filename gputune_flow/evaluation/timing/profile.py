"""The heavy hitters: where one inference spends its time."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from gputune_flow.bundle.manifest import KernelRun, SegmentRun, Step
from gputune_flow.evaluation.case import Case
from gputune_flow.evaluation.loaded_bundle import LoadedBundle
from gputune_flow.evaluation.results import KernelProfile
from gputune_flow.evaluation.timing.floors import floor_seconds
from gputune_flow.runtime.bound_plan import BoundPlan
from gputune_flow.workloads import Workload
from gputune_flow.workloads.sizes import with_sizes

_LONG_ENOUGH = 1e-3  # seconds, against which the cost of starting a graph vanishes
_MOST_REPEATS = 32
_TIMINGS = 3


def heavy_hitters(
    case: Case, tuned: LoadedBundle, untuned: LoadedBundle | None
) -> list[KernelProfile]:
    """A row for each task and for each ONNX Runtime segment, the heaviest first."""
    bound = tuned.primed_plan(case)
    seconds = time_steps(bound)
    before = time_steps(untuned.primed_plan(case)) if untuned else {}
    steps = {_key(step): step for step in bound.plan.steps}
    counts = Counter(map(_key, bound.plan.steps))
    total = sum(seconds[key] * count for key, count in counts.items())
    rows = [
        KernelProfile(
            key=key,
            count=counts[key],
            time_us=seconds[key] * 1e6,
            share=seconds[key] * counts[key] / total,
            untuned_us=before[key] * 1e6 if key in before else None,
            **_description(step, tuned, bound, seconds[key]),
        )
        for key, step in steps.items()
    ]
    return sorted(rows, key=lambda row: -row.share)


def _key(step: Step) -> str:
    return step.task if isinstance(step, KernelRun) else step.model.graph


def _description(
    step: Step, loaded: LoadedBundle, bound: BoundPlan, seconds: float
) -> Mapping[str, Any]:
    if isinstance(step, SegmentRun):
        ops = list(dict.fromkeys(node.op_type for node in step.nodes))
        return {"label": f"ONNX Runtime: {', '.join(ops[:3])}{', ...' * (len(ops) > 3)}"}
    workload = Workload.from_json(loaded.engine.manifest.tasks[step.task].workload)
    timed = with_sizes(workload, _sizes_in_use(workload, step, bound))
    floor = floor_seconds(timed, loaded.engine.spec)
    return {
        "label": workload.describe(),
        "gflops": timed.flops / seconds / 1e9,
        "gigabytes_per_second": timed.bytes_moved / seconds / 1e9,
        "floor_us": None if floor is None else floor * 1e6,
    }


def _sizes_in_use(workload: Workload, step: KernelRun, bound: BoundPlan) -> dict[str, int]:
    """The values of its symbols, from where the kernel reads them."""
    if not workload.symbols:
        return {}
    workspace = bound.workspace
    addresses = workspace.assets.calls(step, workspace.arena, False)[0].addresses
    address = addresses[len(workload.inputs) + len(workload.outputs)]
    words = workspace.to_host(address, len(workload.symbols), np.int32)
    return {symbol.name: int(word) for symbol, word in zip(workload.symbols, words, strict=True)}


def time_steps(bound: BoundPlan) -> dict[str, float]:
    """Each distinct step alone. All run in order, because later steps reuse earlier buffers."""
    seconds: dict[str, float] = {}
    skipped: list[Step] = []
    for step in bound.plan.steps:
        if _key(step) in seconds:
            skipped.append(step)
            continue
        if skipped:
            bound.workspace.stream.time(bound.sequence(skipped))
            skipped = []
        seconds[_key(step)] = _time_step(bound, step)
    return seconds


def _time_step(bound: BoundPlan, step: Step) -> float:
    stream = bound.workspace.stream
    once = bound.sequence([step])
    estimate = min(stream.time(once), stream.time(once))
    if isinstance(step, SegmentRun):  # some of its operators cannot be captured again and again
        return min(estimate, stream.time(once))
    repeats = max(1, min(_MOST_REPEATS, int(_LONG_ENOUGH / max(estimate, 1e-9))))
    repeated = bound.sequence([step] * repeats)
    return min(stream.time(repeated) for _ in range(_TIMINGS)) / repeats
