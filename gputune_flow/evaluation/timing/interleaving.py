"""Time several ways of running a model side by side, and say how sure the difference is."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from gputune_flow.evaluation.results import Ratio, Timing
from gputune_flow.garbage import without_garbage_collection
from gputune_flow.workloads import TargetName

Inference = Callable[[], object]  # returns when the outputs are ready
Blocks = list[list[float]]  # seconds: for each round, the runs of that round's block
Name = TypeVar("Name")

_FEWEST_RUNS = 3  # in a block
_LONGEST_BLOCK = 0.3  # seconds after which a slow model's block ends with fewer runs
_MOST_RUNS = 100
_WARM_RUNS = 2  # the caches still hold the last contender's weights
_LONG_ENOUGH = 0.05  # seconds of warming after which a slow model needs no second run
_SLOW_TOUR = 1.0  # seconds; ONNX Runtime plans each conv anew whenever its shape changes
_FEWEST_ROUNDS = 3
_PATIENCE = 12.0  # seconds after which no further round starts
_OUR_THREADS = "gputune"


@dataclass(frozen=True)
class Contender:
    run: Inference
    threads: str = _OUR_THREADS  # names the thread pool that it keeps spinning after a run
    every_round: bool = True  # a contender that enters no ratio sits out every other round


class Tour:
    """Inferences that run in turn, as requests of changing sizes do. It notes each one's times."""

    def __init__(self, runs: Sequence[Inference]) -> None:
        self.seconds: list[list[float]] = [[] for _ in runs]
        order = np.random.default_rng(0).permutation(len(runs))
        self._stops = [(runs[at], self.seconds[at]) for at in order]

    def __call__(self) -> None:
        for run, seconds in self._stops:
            start = time.perf_counter()
            run()
            seconds.append(time.perf_counter() - start)


def in_turn(runs: Sequence[Inference]) -> Inference:
    return Tour(runs) if runs[1:] else runs[0]


def inferences_in(run: Inference) -> int:
    return len(run.seconds) if isinstance(run, Tour) else 1


@dataclass(frozen=True)
class Schedule:
    rounds: int
    block_seconds: float
    settle_seconds: float  # dropped from a block while another pool's idle threads still spin


SCHEDULES: dict[TargetName, Schedule] = {
    "cuda": Schedule(rounds=20, block_seconds=0.015, settle_seconds=0.0),
    "cpu": Schedule(rounds=6, block_seconds=0.15, settle_seconds=0.2),
}


def interleave(contenders: Mapping[Name, Contender], schedule: Schedule) -> dict[Name, Blocks]:
    """Alternate blocks of runs, so that drift in the machine's speed reaches all alike."""
    blocks: dict[Name, Blocks] = {name: [] for name in contenders}
    last_threads, started = None, time.perf_counter()
    with without_garbage_collection():
        for round_number in range(schedule.rounds):
            if round_number >= _FEWEST_ROUNDS and time.perf_counter() - started > _PATIENCE:
                break
            for name, contender in contenders.items():
                if round_number % 2 and not contender.every_round:
                    continue
                changed = contender.threads != last_threads
                if not _is_slow(contender.run):
                    _warm_up(contender.run, schedule.settle_seconds if changed else 0.0)
                blocks[name].append(_time_block(contender.run, schedule.block_seconds))
                last_threads = contender.threads
    return blocks


def time_alone(run: Inference, schedule: Schedule) -> Timing:
    _warm_up(run, max(schedule.settle_seconds, _LONG_ENOUGH))
    if isinstance(run, Tour) and _is_slow(run):
        return summarise([[each[-1] for each in run.seconds]])
    return summarise([_time_block(run, schedule.block_seconds) for _ in range(2)])


def seconds_waited_for_a_core() -> float:
    """How long other work has kept this thread from running; 0 where the system does not say."""
    try:
        return int(Path("/proc/thread-self/schedstat").read_text().split()[1]) / 1e9
    except OSError:
        return 0.0


def summarise(blocks: Blocks) -> Timing:
    milliseconds = np.concatenate(blocks) * 1e3
    return Timing(
        median_ms=float(np.median(milliseconds)),
        p95_ms=float(np.percentile(milliseconds, 95)),
        mean_ms=float(milliseconds.mean()),
        deviation_ms=float(milliseconds.std(ddof=1)),
        runs=milliseconds.size,
    )


def speedup(ours: Blocks, theirs: Blocks) -> Ratio:
    """Their median over ours.

    Runs within a block share the machine's mood, so they are not independent samples. The
    interval's width comes from how the ratio varies between rounds.
    """
    from scipy.special import stdtrit  # slow to import, and the screening process needs none

    by_round = np.log([np.median(b) / np.median(a) for a, b in zip(ours, theirs, strict=True)])
    standard_error = by_round.std(ddof=1) / math.sqrt(by_round.size)
    margin = math.exp(stdtrit(by_round.size - 1, 0.975) * standard_error)
    value = summarise(theirs).median_ms / summarise(ours).median_ms
    return Ratio(value=value, low=value / margin, high=value * margin)


def _is_slow(run: Inference) -> bool:
    """Whether its last tour was so long that how warm it starts makes no difference."""
    return isinstance(run, Tour) and sum(sum(each[-1:]) for each in run.seconds) > _SLOW_TOUR


def _warm_up(run: Inference, seconds: float) -> None:
    start = time.perf_counter()
    runs = 0
    while (elapsed := time.perf_counter() - start) < seconds or (
        runs < _WARM_RUNS and elapsed < _LONG_ENOUGH
    ):
        run()
        runs += inferences_in(run)


def _time_block(run: Inference, seconds: float) -> list[float]:
    times: list[float] = []
    spent = 0.0
    while len(times) < _MOST_RUNS and (
        spent < seconds
        or (len(times) * inferences_in(run) < _FEWEST_RUNS and spent < _LONGEST_BLOCK)
    ):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
        spent += times[-1]
    return [each / inferences_in(run) for each in times]
