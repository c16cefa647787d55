"""The repair stage: for an incorrect build, doubt the truth, and then find the node at fault."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from gputune_flow.errors import GputuneError
from gputune_flow.evaluation.accuracy.second_opinions import LAST_BIT, in_float64, with_own_noise
from gputune_flow.evaluation.baseline.search import Screened
from gputune_flow.pipeline.build import assemble
from gputune_flow.pipeline.refine import Refined, refine
from gputune_flow.pipeline.verify import Verified, verify_as_it_is, verify_build

_FIRST_WRONG = "with its kernel, the outputs were first outside the limits"
_AFTER_IT = "it follows the first node whose kernel made the outputs wrong"


def repair(refined: Refined, failed: Verified) -> tuple[Refined, Verified]:
    """A correct build, with a note on how it was reached, or else the same two."""
    if (refined.extracted.options.tolerance or 1) < LAST_BIT:  # only the truth itself meets that
        return refined, failed
    next_remedy = _as_written if refined.extracted.mix.rearrangements else _by_falling_back
    return _by_a_second_opinion(refined, failed) or next_remedy(refined, failed)


def _by_a_second_opinion(refined: Refined, failed: Verified) -> tuple[Refined, Verified] | None:
    path, cases = refined.extracted.source.path, [case for case, _ in failed.screened]
    check = partial(verify_as_it_is, failed.bundle, failed.loaded.engine.spec)
    screened: Screened = [
        (case, replace(old, limits={x: max(case.limits[x], old.limits[x]) for x in old.limits}))
        for case, (_, old) in zip(
            with_own_noise(path, cases, LAST_BIT), failed.screened, strict=True
        )
    ]
    if (verified := check(screened)).is_correct:
        note = "The model magnifies rounding, so its limits are twice its own noise."
        return _noted(refined, note), verified
    if refined.extracted.mix.floats != "fp32":
        return None
    screened = [(in_float64(path, case) or case, each) for case, each in failed.screened]
    if (verified := check(screened)).is_correct:
        note = "ONNX Runtime and the bundle differ, and float64 sides with the bundle."
        return _noted(refined, note), verified
    return None


def _as_written(refined: Refined, failed: Verified) -> tuple[Refined, Verified]:
    """Rearranged sums round differently, and may overflow."""
    spec = failed.loaded.engine.spec
    plain = refine(refined.extracted.rearranged(frozenset()), spec, None, 0)
    plain = replace(plain, new_trials=refined.new_trials, seconds=refined.seconds)
    bundle = assemble(plain.extracted, spec, plain.configs, plain.choices)
    if not (verified := verify_build(bundle, spec, failed.screened)).is_correct:
        return repair(plain, verified)
    note = "The rearranged model was outside the limits, so it is built as written."
    return _noted(plain, note), verified


def _by_falling_back(refined: Refined, failed: Verified) -> tuple[Refined, Verified]:
    """Gives ONNX Runtime ever less of the model's end, until the outputs go wrong."""
    variants = refined.extracted.source.variants
    nodes = {str(node.name): node.op_type for each in variants for node in each.model.graph}
    names = list(nodes)
    attempt = partial(_attempt, refined, failed)
    kept = bisect_left(range(len(names)), True, key=lambda count: not attempt(names[count:]))
    if kept == 0:  # ONNX Runtime is outside the limits by itself
        return refined, failed
    culprit, *rest = names[kept - 1 :]
    if (repaired := attempt([culprit]) or attempt([culprit, *rest])) is None:
        return refined, failed
    note = (
        f"The first build was incorrect from the {nodes[culprit]} node {culprit!r} on, so ONNX "
        f"Runtime runs a part of the model. See the fallback nodes.{_other_cure(refined, failed)}"
    )
    return _noted(repaired[0], note), repaired[1]


def _other_cure(refined: Refined, failed: Verified) -> str:
    """In fewer than 32 bits the cause may be plain rounding, which the user may accept."""
    checked = (shape.accuracy for shape in failed.shapes if shape.accuracy)
    wrong = [output for each in checked for output in each.outputs if not output.correct]
    if refined.extracted.mix.floats == "fp32" or not wrong or any(x.problem for x in wrong):
        return ""
    error = max(output.error for output in wrong)
    return f" That build was {error:.1e} off: if you can accept that, give a --tolerance above it."


def _attempt(
    refined: Refined, failed: Verified, names: Sequence[str]
) -> tuple[Refined, Verified] | None:
    """A build with these nodes in ONNX Runtime too, if that is correct."""
    extracted, spec = refined.extracted, failed.loaded.engine.spec
    reasons = {x.name: x.reason for program in extracted.programs for x in program.fallback_nodes}
    reasons |= dict.fromkeys(names, _AFTER_IT) | {names[0]: _FIRST_WRONG}
    refused = dict.fromkeys(extracted.source.variants, reasons)
    changed = replace(refined, extracted=extracted.refusing(refused), choices={})
    try:
        verified = verify_build(
            assemble(changed.extracted, spec, changed.configs), spec, failed.screened
        )
    except GputuneError:
        return None
    return (changed, verified) if verified.is_correct else None


def _noted(refined: Refined, note: str) -> Refined:
    notes = (*refined.extracted.notes, note)
    return replace(refined, extracted=replace(refined.extracted, notes=notes))
