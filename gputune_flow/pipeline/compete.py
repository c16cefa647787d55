"""The compete stage: where ONNX Runtime beats the kernels, it gets more of the model, or all."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache

from gputune_flow.bundle.archive import Bundle
from gputune_flow.bundle.manifest import Fallback, Plan, SegmentRun
from gputune_flow.errors import GputuneError, brief
from gputune_flow.evaluation.accuracy.segment_settings import (
    with_margin,
    with_segments_as_in,
    with_segments_changed,
    with_settled_segments,
)
from gputune_flow.evaluation.loaded_bundle import LoadedBundle
from gputune_flow.evaluation.results import ShapeResult
from gputune_flow.evaluation.timing.race import is_correct, untimed_result
from gputune_flow.evaluation.timing.two_bundles import speed_beside
from gputune_flow.graph.buckets import Bucket
from gputune_flow.graph.partition import nodes_between
from gputune_flow.graph.whole_model import whole_program
from gputune_flow.pipeline.benchmark import benchmark
from gputune_flow.pipeline.build import assemble
from gputune_flow.pipeline.refine import Refined
from gputune_flow.pipeline.verify import Verified
from gputune_flow.runtime.engine import Engine
from gputune_flow.source.external_data import open_model

_BEHIND, _FAR_BEHIND = 0.99, 0.95  # times the baseline's speed
_OVERHEAD_MS = 0.03  # of running ONNX Runtime from a bundle
_WHOLE = Fallback("the whole model", "all", "ONNX Runtime ran it faster than the kernels did")
_JOINED = "one segment ran faster than several with kernels between them"


def compete(
    refined: Refined, verified: Verified, shapes: list[ShapeResult]
) -> tuple[Verified, list[ShapeResult], list[str]]:
    """The winner, its timings, and notes. Only the sets of shapes that lost get other plans."""
    lost = {
        shape.label: shape
        for shape, (case, _) in zip(shapes, verified.screened, strict=True)
        if _has_lost(shape) and not case.truth.unverifiable
    }
    contest = _Contest(refined, verified, lost)
    rivals: dict[str, Callable[[], Bundle | None]] = {
        "a plan with its segments joined": contest.joined,
        "the whole model in ONNX Runtime": contest.whole,
    }
    best, best_name, notes = verified.loaded, "the first plan", []
    bundle: Bundle | None = None
    for name, build in rivals.items() if lost else ():
        try:
            if (rival := build()) is None:
                continue
            loaded = LoadedBundle(Engine(rival, best.engine.spec))
            is_safe = is_correct(loaded, with_margin(verified.screened))
        except GputuneError:
            is_safe = False
        if not is_safe:
            notes.append(f"A rival failed its check: {name}.")
        elif contest.is_faster(loaded, best):
            bundle, best, best_name = rival, loaded, name
        else:
            notes.append(f"A rival was no faster than {best_name}: {name}.")
    if bundle is None:
        return verified, shapes, notes
    checked = [untimed_result(case, best, screening) for case, screening in verified.screened]
    winner = Verified(bundle, best, verified.screened, checked)
    speeds = brief(", ".join(f"{_speedup(each):.2f}x for {label}" for label, each in lost.items()))
    notes.append(f"The bundle runs {best_name}. Of the baseline, the first plan reached {speeds}.")
    return winner, benchmark(winner, None), notes


def _has_lost(shape: ShapeResult) -> bool:
    if not (shape.tuned and shape.baseline):
        return False
    bar = _BEHIND if _may_lose_narrowly(shape) else _FAR_BEHIND
    behind_ms = shape.tuned.median_ms - shape.baseline.median_ms
    return _speedup(shape) < bar and behind_ms > _OVERHEAD_MS


def _may_lose_narrowly(shape: ShapeResult) -> bool:
    """Noise alone must not replace a bundle that is all kernels."""
    return bool(shape.segments) or shape.verdict == "slower"


def _speedup(shape: ShapeResult) -> float:
    return shape.speedup.value if shape.speedup else 0.0


@dataclass(frozen=True)
class _Contest:
    refined: Refined
    first: Verified
    lost: Mapping[str, ShapeResult]  # by label

    def is_faster(self, rival: LoadedBundle, best: LoadedBundle) -> bool:
        cases = (case for case, _ in self.first.screened if case.label in self.lost)
        speeds = ((self.lost[x.label], speed_beside(rival, best, x)) for x in cases)
        return all((x.value if _may_lose_narrowly(shape) else x.low) > 1 for shape, x in speeds)

    def joined(self) -> Bundle | None:
        """With no kernel between two segments. None where there is none already."""
        extracted, manifest = self.refined.extracted, self.first.bundle.manifest
        if not any(plan.segments[1:] for plan in manifest.plans if plan.label in self.lost):
            return None
        refused = {}
        for bucket in extracted.buckets:
            reasons = {node.name: node.reason for node in bucket.program.fallback_nodes}
            between = nodes_between(bucket.variant.model.graph, reasons)
            refused[bucket.variant] = dict.fromkeys(between, _JOINED) | reasons
        joined = extracted.refusing(refused).buckets
        bundle = self._assembled([x for x in joined if x.variant.label in self.lost])
        return with_settled_segments(bundle, self.first.loaded.engine.spec, self.first.screened)

    def whole(self) -> Bundle | None:
        """In ONNX Runtime's fastest set-up that a bundle may hold."""
        screened = (each for each in self.first.screened if each[0].label in self.lost)
        setups = {case.label: each.plain for case, each in screened if each.plain}
        if len(setups) < len(self.lost):
            return None
        read, buckets = cache(open_model), []
        programs = {each.variant: each.program for each in self.refined.extracted.buckets}
        for variant, program in programs.items():
            if setup := setups.get(variant.label):
                nodes = (_WHOLE, *program.fallback_nodes)  # they may be why the kernels lost
                model = read(setup.path)
                whole = whole_program(variant.model.graph, *model, setup.cuda_graph, nodes)
                buckets.append(Bucket(variant, variant.box, whole))

        def as_set_up(plan: Plan, segment: SegmentRun) -> SegmentRun:
            if setup := setups.get(plan.label):
                return replace(segment, optimize=setup.optimize, prefer_nhwc=setup.prefer_nhwc)
            return segment

        bundle = with_segments_as_in(self._assembled(buckets), self.first.bundle.manifest)
        return with_segments_changed(bundle, as_set_up)

    def _assembled(self, contested: list[Bucket]) -> Bundle:
        refined, extracted = self.refined, self.refined.extracted
        buckets = [
            *contested,
            *(x for x in extracted.buckets if x.variant.label not in self.lost),
        ]
        buckets.sort(key=lambda bucket: extracted.source.variants.index(bucket.variant))
        changed, spec = replace(extracted, buckets=tuple(buckets)), self.first.loaded.engine.spec
        return assemble(changed, spec, refined.configs, refined.choices)
