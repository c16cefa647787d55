"""Choose how ONNX Runtime runs a bundle's segments, by checking the whole model's outputs."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from enum import IntEnum

from gputune_flow.bundle.archive import Bundle
from gputune_flow.bundle.manifest import Digest, Manifest, Plan, SegmentRun
from gputune_flow.errors import GputuneError
from gputune_flow.evaluation.accuracy.half_segments import in_float16
from gputune_flow.evaluation.baseline.search import Screened
from gputune_flow.evaluation.loaded_bundle import LoadedBundle
from gputune_flow.evaluation.timing.race import is_correct
from gputune_flow.runtime.engine import Engine
from gputune_flow.workloads import DeviceSpec

_MARGIN = 0.75


class _Correctness(IntEnum):
    FAILED = 0
    INCORRECT = 1
    CORRECT = 2


def with_settled_segments(bundle: Bundle, spec: DeviceSpec, screened: Screened) -> Bundle:
    """In the fastest form that is safely correct, or else as the model has them."""
    for faster in _faster_forms(bundle, spec, screened):
        if _outcome(faster, spec, with_margin(screened)) == _Correctness.CORRECT:
            return faster
    return bundle if spec.traits.uses_host_cores else on_cpu_where_needed(bundle, spec, screened)


def with_segments_as_in(bundle: Bundle, settled: Manifest) -> Bundle:
    """For another build of the same model."""
    twins = _by_place(settled)
    own = _by_place(bundle.manifest)
    differing = (x for place, x in own.items() if twins.get(place, x).model != x.model)
    halves = in_float16(differing, bundle)

    def copy_settings(plan: Plan, segment: SegmentRun) -> SegmentRun:
        twin = twins.get((plan.label, plan.dims, segment.nodes), segment)
        return replace(
            segment,
            model=halves.get(segment.model, segment.model),
            optimize=twin.optimize,
            on_cpu=twin.on_cpu,
            prefer_nhwc=twin.prefer_nhwc,
        )

    return with_segments_changed(bundle, copy_settings)


def on_cpu_where_needed(bundle: Bundle, spec: DeviceSpec, screened: Screened) -> Bundle:
    """The CUDA provider accepts some nodes that it then refuses, or gets wrong."""
    segments = list(dict.fromkeys(x.model.graph for x in _by_place(bundle.manifest).values()))
    if not segments or (as_built := _outcome(bundle, spec, screened)) == _Correctness.CORRECT:
        return bundle
    best = _outcome(_on_cpu(bundle, segments), spec, screened)
    if best <= as_built:
        return bundle
    needed = _fewest(segments, lambda some: _outcome(_on_cpu(bundle, some), spec, screened) >= best)
    return _on_cpu(bundle, needed)


def with_margin(screened: Screened) -> Screened:
    """For judging ONNX Runtime's rewrites: what barely passes on samples may fail in use."""
    return [
        (case, replace(each, limits={name: _MARGIN * x for name, x in each.limits.items()}))
        for case, each in screened
    ]


def _faster_forms(bundle: Bundle, spec: DeviceSpec, screened: Screened) -> Iterator[Bundle]:
    """The fastest first. ONNX Runtime's optimiser and float16 both change some models' results."""
    segments = [each for plan in bundle.manifest.plans for each in plan.segments]
    if not segments or any(case.truth.unverifiable for case, _ in screened):
        return
    # On a GPU, a fault in a fused kernel would poison this process's context. So the optimiser
    # must have been right on the whole model, in the baseline's own process.
    proven = {case.label: x.plain for case, x in screened if x.plain and x.plain.optimize}

    def optimised(plan: Plan, segment: SegmentRun) -> SegmentRun:
        if setup := proven.get(plan.label):
            return replace(segment, optimize=True, prefer_nhwc=setup.prefer_nhwc)
        return replace(segment, optimize=True) if spec.traits.uses_host_cores else segment

    faster = with_segments_changed(bundle, optimised)
    if bundle.manifest.float_precision == "fp16" and (halves := in_float16(segments, bundle)):
        yield with_segments_changed(
            faster, lambda _, each: replace(each, model=halves.get(each.model, each.model))
        )
    if faster.manifest != bundle.manifest:
        yield faster


def _outcome(bundle: Bundle, spec: DeviceSpec, screened: Screened) -> _Correctness:
    try:
        correct = is_correct(LoadedBundle(Engine(bundle, spec)), screened)
    except GputuneError:
        return _Correctness.FAILED
    return _Correctness.CORRECT if correct else _Correctness.INCORRECT


def _fewest(segments: Sequence[Digest], suffice: Callable[[set[Digest]], bool]) -> set[Digest]:
    """Drops whole halves where it can, earlier ones first: each try loads the model."""
    needed = set(segments)

    def drop_from_halves(group: Sequence[Digest]) -> None:
        middle = len(group) // 2
        for half in (group[:middle], group[middle:]) if middle else ():
            if suffice(needed.difference(half)):
                needed.difference_update(half)
            else:
                drop_from_halves(half)

    drop_from_halves(segments)
    return needed


def _on_cpu(bundle: Bundle, chosen: Collection[Digest]) -> Bundle:
    """The original model of --any-shape holds every segment's nodes, so it goes with any."""
    original = bundle.manifest.any_shape
    whole = [each.model.graph for each in original.segments] if original and chosen else []
    moved = {*chosen, *whole}
    return with_segments_changed(
        bundle, lambda _, each: replace(each, on_cpu=each.model.graph in moved)
    )


def _by_place(manifest: Manifest) -> dict[object, SegmentRun]:
    return {(x.label, x.dims, each.nodes): each for x in manifest.all_plans for each in x.segments}


def with_segments_changed(
    bundle: Bundle, change: Callable[[Plan, SegmentRun], SegmentRun]
) -> Bundle:
    def changed_plan(plan: Plan) -> Plan:
        steps = (
            change(plan, step) if isinstance(step, SegmentRun) else step for step in plan.steps
        )
        return replace(plan, steps=tuple(steps))

    manifest = bundle.manifest
    plans = tuple(map(changed_plan, manifest.plans))
    any_shape = manifest.any_shape and changed_plan(manifest.any_shape)
    return Bundle(replace(manifest, plans=plans, any_shape=any_shape), bundle.blobs)
