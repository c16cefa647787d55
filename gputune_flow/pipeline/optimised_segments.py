"""Let ONNX Runtime optimise a bundle's segments, where the outputs are shown to stay correct."""

from dataclasses import replace

from gputune_flow.benchmark.baseline import Screened
from gputune_flow.benchmark.subject import Subject
from gputune_flow.errors import GputuneError
from gputune_flow.runtime.bundle import Bundle
from gputune_flow.runtime.engine import Engine
from gputune_flow.runtime.manifest import Plan, SegmentRun
from gputune_flow.workloads import DeviceSpec


def with_optimised_segments(bundle: Bundle, spec: DeviceSpec, screened: Screened) -> Bundle:
    """Or else `bundle` itself: ONNX Runtime's optimiser changes some models' results."""
    plans = bundle.manifest.plans
    # On a GPU, a fault in one of its fused kernels would poison this process's context.
    if spec.target != "cpu" or not any(plan.segments for plan in plans):
        return bundle
    if any(case.truth.unverifiable for case, _ in screened):
        return bundle
    optimised = Bundle(replace(bundle.manifest, plans=tuple(map(_optimised, plans))), bundle.blobs)
    try:
        subject = Subject(Engine(optimised, spec))
        correct = all(subject.check(case, each.limits).correct for case, each in screened)
    except GputuneError:
        return bundle
    return optimised if correct else bundle


def _optimised(plan: Plan) -> Plan:
    steps = (replace(x, optimize=True) if isinstance(x, SegmentRun) else x for x in plan.steps)
    return replace(plan, steps=tuple(steps))
