"""Time one bundle beside another."""

from pathlib import Path

from gputune_flow.evaluation.accuracy.stored_checks import stored_cases
from gputune_flow.evaluation.case import Case
from gputune_flow.evaluation.loaded_bundle import LoadedBundle
from gputune_flow.evaluation.results import Ratio
from gputune_flow.evaluation.timing.interleaving import SCHEDULES, Contender, interleave, speedup
from gputune_flow.runtime.engine import load_engine
from gputune_flow.workloads import DeviceSpec


def time_beside(candidate: Path, current: Path, spec: DeviceSpec) -> dict[str, Ratio]:
    """For each shape that both hold, the candidate's speed over the current bundle's."""
    ours, theirs = (
        LoadedBundle(load_engine(path, spec.index, gpu_share=spec.share))
        for path in (candidate, current)
    )
    shared = {plan.label for plan in theirs.engine.manifest.plans}
    cases = (case for case in stored_cases(candidate) if case.label in shared)
    return {case.label: speed_beside(ours, theirs, case) for case in cases}


def speed_beside(ours: LoadedBundle, theirs: LoadedBundle, case: Case) -> Ratio:
    contenders = {each: Contender(each.public_run(case), repr(each)) for each in (ours, theirs)}
    blocks = interleave(contenders, SCHEDULES[ours.engine.spec.target])
    return speedup(blocks[ours], blocks[theirs])
