"""The stages that follow the search, from refining to writing the report."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from gputune_flow.bundle.archive import BUNDLE_NAME
from gputune_flow.graph.mix import Mix
from gputune_flow.options import TuningOptions
from gputune_flow.pipeline.baselines import Baselines
from gputune_flow.pipeline.benchmark import UntunedBuild, benchmark
from gputune_flow.pipeline.build import assemble
from gputune_flow.pipeline.choose import choose
from gputune_flow.pipeline.compete import compete
from gputune_flow.pipeline.extract import Extracted
from gputune_flow.pipeline.float_twin import beside_floats
from gputune_flow.pipeline.groundwork import Groundwork
from gputune_flow.pipeline.refine import Refined, refine, refine_seconds
from gputune_flow.pipeline.repair import repair
from gputune_flow.pipeline.report import (
    make_report,
    search_seconds,
    search_warnings,
    summarise_tuning,
)
from gputune_flow.pipeline.tune import tune_the_rest
from gputune_flow.pipeline.verify import Verified, verify_build
from gputune_flow.pipeline.write import write_outputs, write_verified
from gputune_flow.report import Report
from gputune_flow.search.summary import ShardSummary
from gputune_flow.workloads import DeviceSpec

_MIX_MISSED = "With its final configs the chosen mix missed the tolerance, so all is in floats."


def run_build(
    extracted: Extracted,
    spec: DeviceSpec,
    tuning_options: TuningOptions | None,
    summaries: Sequence[ShardSummary],
    out: Path,
    on_stage: Callable[[str], None] | None = None,
    groundwork: Groundwork | None = None,
) -> Report:
    """A build that stays incorrect gets its report, with that verdict, and no bundle is written.

    `on_stage` hears the name of each stage as it begins. `groundwork` was begun before the search.
    """
    announce = on_stage or (lambda stage: None)
    seed, afresh = (tuning_options.seed, tuning_options.retune) if tuning_options else (0, False)
    with ExitStack() as stack:
        groundwork = groundwork or stack.enter_context(closing(Groundwork(extracted, seed)))
        groundwork.begin_the_truth()
        seconds = refine_seconds(tuning_options, extracted, search_seconds(summaries))
        searched, choice = extracted.tasks, None
        if extracted.precision == "fastest":
            extracted, choice = choose(extracted, spec, groundwork.cases(), afresh, announce)
            if tuning_options:
                announce("tuning the chosen mix")
                rest = tune_the_rest(extracted.tasks, searched, spec, tuning_options)
                summaries = [*summaries, *rest]
        baselines = Baselines(extracted, spec, groundwork, afresh, announce)
        stack.enter_context(baselines.search)
        announce("refining")
        refined = refine(extracted, spec, tuning_options, seconds)
        refined, verified, untuned = _built(refined, spec, baselines, announce)
        shapes, notes = verified.shapes, baselines.notes
        if choice and extracted.mix.quantizes and not verified.is_correct:
            floats = refine(extracted.in_mix(Mix(choice.floats)), spec, None, 0)
            refined, verified, untuned = _built(floats, spec, baselines, announce)
            shapes, notes, choice = verified.shapes, [_MIX_MISSED, *notes], choice.set_aside()
        if verified.is_correct:
            write_verified(verified, out / BUNDLE_NAME)  # now, in case the benchmark is stopped
        if verified.is_correct and extracted.options.benchmark:
            announce("benchmarking")
            winner, shapes, contest = compete(refined, verified, benchmark(verified, untuned))
            notes = [*contest, *(untuned.notes if untuned else ()), *notes]
            if winner is not verified:
                write_verified(verified := winner, out / BUNDLE_NAME)
            if _runs_quantized_layers(refined.extracted, verified):
                shapes = beside_floats(refined.extracted, verified, shapes)
    notes = [*refined.extracted.notes, *notes]
    report = make_report(verified.loaded, shapes, notes, list(search_warnings(summaries)))
    tuning = summarise_tuning(tuning_options, summaries, refined, len(searched))
    if choice and not any(plan.kernels for plan in verified.bundle.manifest.plans):
        choice = choice.set_aside()
    return write_outputs(verified, report.model_copy(update={"tuning": tuning, "mix": choice}), out)


def _runs_quantized_layers(extracted: Extracted, verified: Verified) -> bool:
    """Where the kernels lost, the bundle has ONNX Runtime run the float model."""
    return extracted.mix.quantizes and any(plan.kernels for plan in verified.bundle.manifest.plans)


def _built(
    refined: Refined, spec: DeviceSpec, baselines: Baselines, announce: Callable[[str], None]
) -> tuple[Refined, Verified, UntunedBuild | None]:
    """Assembled and verified, and repaired if need be."""
    announce("building")
    is_benchmarked = refined.extracted.options.benchmark
    screen = baselines.start() if is_benchmarked else baselines.unscreened
    bundle = assemble(refined.extracted, spec, refined.configs, refined.choices)
    untuned = UntunedBuild(refined.extracted, spec, bundle.manifest) if is_benchmarked else None
    screened = screen()
    announce("verifying")
    verified = verify_build(bundle, spec, screened)
    if not (verified.is_correct or is_benchmarked):  # ONNX Runtime's own error may raise the limits
        verified = verify_build(bundle, spec, baselines.start()())
    # A repair would make fewer bits right by running the model in floats.
    if verified.is_correct or refined.extracted.mix.quantizes:
        return refined, verified, untuned
    announce("repairing")
    return *repair(refined, verified), None
