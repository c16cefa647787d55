"""The bench stage: time a bundle that already exists."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from gputune_flow.bundle.manifest import Manifest
from gputune_flow.errors import BadInputError
from gputune_flow.evaluation.accuracy.stored_checks import stored_cases
from gputune_flow.evaluation.accuracy.truth import make_cases
from gputune_flow.evaluation.baseline.search import BaselineSearch, Screened, Screening
from gputune_flow.evaluation.case import Case
from gputune_flow.evaluation.loaded_bundle import LoadedBundle
from gputune_flow.evaluation.results import ShapeResult
from gputune_flow.evaluation.timing.race import race, untimed_result
from gputune_flow.evaluation.timing.throughput import measure_throughput
from gputune_flow.graph.buckets import lower_buckets
from gputune_flow.graph.mix import Mix
from gputune_flow.options import ModelOptions
from gputune_flow.ort.sessions import import_onnxruntime
from gputune_flow.pipeline.benchmark import UntunedBuild
from gputune_flow.pipeline.extract import Extracted
from gputune_flow.pipeline.report import make_report
from gputune_flow.report import Report
from gputune_flow.runtime.engine import load_engine
from gputune_flow.source import SourceModel, load_source
from gputune_flow.source.calibration import CALIBRATED
from gputune_flow.workloads import Precision


def bench(
    bundle: Path,
    *,
    model: str | None = None,
    inputs: Sequence[str] = (),
    device: int = 0,
    share: int | None = None,
    streams: Sequence[int] = (),
    profile: bool = False,
) -> Report:
    """Time a bundle beside its source model, or alone if that is gone.

    `profile` also builds the untuned model, which takes a compiler.
    """
    tuned = LoadedBundle(load_engine(bundle, device, gpu_share=share))
    manifest, spec = tuned.engine.manifest, tuned.engine.spec
    stored = stored_cases(bundle)
    tuned.primed_plan(stored[0])  # now, while the first inference still pays for the libraries
    source, warnings = _find_source(manifest, model, needed=bool(model or inputs))
    with ExitStack() as stack:
        screened: Screened = [(case, Screening(case.limits)) for case in stored]
        untuned, notes = None, []
        if source:
            floats = manifest.float_precision
            baselines = stack.enter_context(BaselineSearch(source, spec, floats))
            screened = baselines.start(lambda: _fresh_cases(source, floats, stored, inputs))()
            if profile and manifest.precision in CALIBRATED:
                notes = ["The untuned build was not timed: it would need the calibration."]
            elif profile:
                build = UntunedBuild(_extracted(source, manifest), spec, manifest)
                untuned, notes = build.load(screened, manifest), build.notes
        shapes = [
            _bench_shape(bundle, case, screening, tuned, untuned, streams)
            for case, screening in screened
        ]
    report = make_report(tuned, shapes, notes, warnings)
    versions = report.versions | {"onnxruntime": import_onnxruntime().__version__}
    return report.model_copy(update={"bundle": str(bundle.absolute()), "versions": versions})


def _bench_shape(
    bundle: Path,
    case: Case,
    screening: Screening,
    tuned: LoadedBundle,
    untuned: LoadedBundle | None,
    streams: Sequence[int],
) -> ShapeResult:
    shape = untimed_result(case, tuned, screening)
    if shape.verdict == "incorrect":
        return shape
    spec = tuned.engine.spec
    load = partial(load_engine, bundle, spec.index, gpu_share=spec.share)
    shape, baseline = race(shape, case, tuned, untuned, screening, load)
    throughput = [measure_throughput(case, load(count), baseline) for count in streams]
    return shape.model_copy(update={"throughput": throughput})


def _find_source(
    manifest: Manifest, location: str | None, needed: bool
) -> tuple[SourceModel | None, list[str]]:
    """The model that the bundle was built from, or else a warning."""
    try:
        shape_sets = list(manifest.shape_sets.values())
        source = load_source(location or manifest.source.location, shape_sets=shape_sets)
        if source.sha256 != manifest.source.sha256:
            raise BadInputError(
                f"{source.location} is not the model that this bundle was built from: "
                "their checksums differ."
            )
    except BadInputError as error:
        if needed:
            raise
        return None, [f"Timed alone. {error} Name the source model with --model."]
    return source, []


def _fresh_cases(
    source: SourceModel, precision: Precision, stored: Sequence[Case], inputs: Sequence[str]
) -> list[Case]:
    """On the given inputs where they fit, else on the stored one; the stored limits hold."""
    by_label = {case.label: case for case in stored}
    cases = []
    for fresh in make_cases(source, precision, inputs):
        kept = by_label[fresh.label]
        if fresh.truth.random_inputs:
            fresh = replace(fresh, truth=kept.truth, timed=kept.timed)
        cases.append(replace(fresh, limits=kept.limits, limits_may_rise=False))
    return cases


def _extracted(source: SourceModel, manifest: Manifest) -> Extracted:
    """The bundle's programs again, with the same nodes left to ONNX Runtime."""
    target, precision = manifest.device.target, manifest.precision
    segments = (segment for plan in manifest.plans for segment in plan.segments)
    refused = {node.name: node.reason for segment in segments for node in segment.nodes}
    mix = Mix.uniform(target, precision)
    buckets = lower_buckets(source, target, mix, dict.fromkeys(source.variants, refused))
    options = ModelOptions(
        model=source.location, target=target, precision=precision, tolerance=None
    )
    return Extracted(options, source, target, "as in the bundle", precision, mix, buckets, ())
