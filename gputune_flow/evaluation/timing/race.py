"""Time a bundle beside ONNX Runtime, for one set of input shapes."""

import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import psutil

from gputune_flow.devices.device import open_device
from gputune_flow.errors import DeviceError, GputuneError
from gputune_flow.evaluation.accuracy.rules import bytes_in
from gputune_flow.evaluation.baseline.search import Screened, Screening
from gputune_flow.evaluation.baseline.session import BaselineSession, Setup
from gputune_flow.evaluation.case import Case
from gputune_flow.evaluation.loaded_bundle import LoadedBundle
from gputune_flow.evaluation.results import PeerTiming, SetupResult, ShapeResult, SizeTiming
from gputune_flow.evaluation.timing.footprint import with_footprint
from gputune_flow.evaluation.timing.interleaving import (
    SCHEDULES,
    Blocks,
    Contender,
    Inference,
    Tour,
    interleave,
    seconds_waited_for_a_core,
    speedup,
    summarise,
)
from gputune_flow.evaluation.timing.profile import heavy_hitters
from gputune_flow.mapped import release_all
from gputune_flow.ort.sessions import SessionError
from gputune_flow.runtime.engine import Engine
from gputune_flow.workloads import DeviceSpec
from gputune_flow.workloads.sizes import spell_size

_SESSION_MEMORY = 2  # a session's peak while it loads, in units of the weights
_MOST_COPIES = 3  # of the weights in host memory, and as many more as fit in these bytes:
_SPARE_BYTES = 200 << 20
_ROUNDS_FROM_HOST = 5  # few, since no verdict rests on them


class BaselineSessions:
    """The set-ups that a screening chose, opened in this process."""

    def __init__(self, case: Case, screening: Screening, spec: DeviceSpec) -> None:
        self.failures: list[SetupResult] = []
        self._screening = screening
        # What the user runs today is a rival, even where it is outside the limits.
        self._rivals = [*screening.finalists, *filter(None, [screening.default])]
        self._open: dict[Setup, BaselineSession] = {}
        self.footprints: dict[Setup, int | None] = {}
        default = screening.default
        # On a GPU the default goes first, and so pays for loading cuDNN and cuBLAS.
        first = default if spec.traits.has_own_memory else None
        setups = filter(None, (first, *screening.finalists, default, screening.tensorrt))
        for setup in dict.fromkeys(setups):
            failure = self._try_to_open(setup, case, spec)
            if failure and first and setup in screening.finalists and self._open.pop(first, None):
                failure = self._try_to_open(setup, case, spec)
            if failure:
                self.failures.append(
                    SetupResult(
                        setup=setup.describe(),
                        precision=setup.precision,
                        status="failed",
                        reason=failure,
                    )
                )

    def _try_to_open(self, setup: Setup, case: Case, spec: DeviceSpec) -> str | None:
        """Why it failed: most likely, there was no room beside the others."""
        needed = _SESSION_MEMORY * self._screening.weight_bytes
        if (
            self._open
            and not spec.traits.has_own_memory
            and psutil.virtual_memory().available < needed
        ):
            return "There is too little memory to time it beside the others."
        try:
            start = partial(BaselineSession, setup, spec, open_device(spec), case.timed)
            self._open[setup], self.footprints[setup] = with_footprint(spec, start)
        except (DeviceError, SessionError) as error:
            return str(error)
        return None

    def contenders(self) -> dict[Setup, Contender]:
        finalists = self._rivals
        return {
            setup: Contender(session.run, threads=repr(setup), every_round=setup in finalists)
            for setup, session in self._open.items()
        }

    def from_host(self, setup: Setup, case: Case) -> Contender:
        return Contender(self._open[setup].from_host(case.timed), threads=repr(setup))

    def fastest(self, blocks: dict[Any, Blocks]) -> Setup | None:
        timed = (setup for setup in self._rivals if setup in blocks)
        return min(timed, key=lambda setup: summarise(blocks[setup]).median_ms, default=None)

    def timings(self, blocks: dict[Any, Blocks]) -> dict[str, PeerTiming]:
        """By their field in ShapeResult."""
        roles = {
            "baseline": self.fastest(blocks),
            "ort_default": self._screening.default,
            "tensorrt": self._screening.tensorrt,
        }
        return {
            role: PeerTiming(
                setup=setup.describe(), precision=setup.precision, **dict(summarise(blocks[setup]))
            )
            for role, setup in roles.items()
            if setup and setup in blocks
        }


def is_correct(loaded: LoadedBundle, screened: Screened) -> bool:
    return all(loaded.check(case, screening.limits).correct for case, screening in screened)


def untimed_result(case: Case, tuned: LoadedBundle, screening: Screening) -> ShapeResult:
    """Verify the bundle on this case."""
    accuracy = tuned.check(case, screening.limits)
    manifest = tuned.engine.manifest
    plan, shapes = manifest.plans[tuned.plan_index(case)], manifest.shape_sets[case.label]
    return ShapeResult(
        label=case.label,
        input_shapes={
            x.name: [n if isinstance(n, int) else spell_size(n) for n in shapes.get(x.name, ())]
            for x in plan.inputs
        },
        verdict=None if accuracy.correct else "incorrect",
        accuracy=accuracy,
        setups=screening.results,
        buckets=sum(each.label == case.label for each in manifest.plans),
        launches=plan.launch_count,
        segments=len(plan.segments),
        input_bytes=bytes_in(case.typical.inputs),
        output_bytes=bytes_in(case.typical.outputs),
    )


def race(
    result: ShapeResult,
    case: Case,
    tuned: LoadedBundle,
    untuned: LoadedBundle | None,
    screening: Screening,
    load_again: Callable[[], Engine],
) -> tuple[ShapeResult, Setup | None]:
    """`result` with its timings, and the set-up that turned out to be the baseline."""
    spec = tuned.engine.spec
    footprint = _own_footprint(case, spec, load_again)
    profile = heavy_hitters(case, tuned, untuned)
    ours = {"tuned": Contender(tuned.public_run(case))}
    if not case.is_ranged:
        ours["replay"] = Contender(tuned.bare_replay(case))
    has_transfers = spec.traits.has_own_memory and case.stays_on_device
    from_host = Contender(tuned.run_from_host(case)) if has_transfers else None
    if untuned:
        ours["untuned"] = Contender(untuned.public_run(case), every_round=False)
    heats = []
    for rivals in _groups_that_fit(screening, spec, bundles=2 if untuned else 1):
        release_all()
        heats.append(_heat(case, ours, from_host, rivals, spec))
    timed = (heat for heat in heats if heat[0]["speedup"])
    found, baseline = min(timed, key=lambda heat: heat[0]["speedup"].value, default=heats[0])
    setups = [*screening.results, *(each for heat, _ in heats for each in heat["setups"])]
    common = {"setups": setups, "profile": profile, "tuned_memory_bytes": footprint}
    return result.model_copy(update=heats[0][0] | found | common), baseline


def _groups_that_fit(screening: Screening, spec: DeviceSpec, bundles: int) -> list[Screening]:
    """Each bundle and each session holds the weights. The first group has the default."""
    rivals = list(dict.fromkeys(filter(None, (screening.default, *screening.finalists))))
    room = max(1, _MOST_COPIES + _SPARE_BYTES // max(1, screening.weight_bytes) - bundles)
    if spec.traits.has_own_memory or len(rivals) <= room:
        return [screening]
    return [
        replace(
            screening, finalists=rivals[at : at + room], default=None if at else screening.default
        )
        for at in range(0, len(rivals), room)
    ]


def _heat(
    case: Case,
    ours: dict[str, Contender],
    from_host: Contender | None,
    screening: Screening,
    spec: DeviceSpec,
) -> tuple[dict[str, Any], Setup | None]:
    """Fields of a ShapeResult, and the fastest of these set-ups."""
    baselines = BaselineSessions(case, screening, spec)
    contenders: dict[Any, Contender] = {**ours, **baselines.contenders()}
    started, waited = time.perf_counter(), seconds_waited_for_a_core()
    blocks = interleave(contenders, SCHEDULES[spec.target])
    cpu_wait = (seconds_waited_for_a_core() - waited) / (time.perf_counter() - started)
    baseline = baselines.fastest(blocks)
    ratio = speedup(blocks["tuned"], blocks[baseline]) if baseline else None
    found = {
        **{name: summarise(blocks[name]) for name in ours},
        **baselines.timings(blocks),
        "by_size": _by_size(
            case, ours["tuned"].run, contenders[baseline].run if baseline else None
        ),
        "speedup": ratio,
        "verdict": ratio.verdict if ratio else None,
        "setups": baselines.failures,
        "cpu_wait": cpu_wait,
        "baseline_memory_bytes": baselines.footprints[baseline] if baseline else None,
    }
    if from_host:
        pair = {"with_transfers": from_host}
        if baseline:
            pair["baseline_with_transfers"] = baselines.from_host(baseline, case)
        blocks = interleave(pair, replace(SCHEDULES[spec.target], rounds=_ROUNDS_FROM_HOST))
        found |= {name: summarise(blocks[name]) for name in pair}
    return found, baseline


def _own_footprint(case: Case, spec: DeviceSpec, load: Callable[[], Engine]) -> int | None:
    """Of a second copy, which like the baseline finds the libraries already loaded."""
    if not spec.traits.has_own_memory:
        return None
    try:
        return with_footprint(spec, lambda: LoadedBundle(load()).primed_plan(case))[1]
    except GputuneError:  # no room for two
        return None


def _by_size(case: Case, ours: Inference, theirs: Inference | None) -> list[SizeTiming]:
    def medians(run: Inference | None) -> list[Any]:
        if not isinstance(run, Tour):
            return [None] * len(case.timed)
        return [1e3 * statistics.median(seconds) for seconds in run.seconds]

    rows = zip(case.timed, medians(ours), medians(theirs), strict=True)
    return [SizeTiming(sizes=x.sizes, tuned_ms=a, baseline_ms=b) for x, a, b in rows if a]
