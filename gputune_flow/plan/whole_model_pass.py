"""The whole model judges between configs that were close when timed alone."""

import math
import random
import statistics
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from gputune_flow.errors import CompileError, DeviceError
from gputune_flow.plan.alternatives import (
    DrawnChanges,
    Ranking,
    runners_up,
    seconds_by_task,
    with_overlap,
)
from gputune_flow.plan.duel import LEAST_GAIN, Timer, duel, first_look
from gputune_flow.plan.live_model import LiveModel
from gputune_flow.plan.planner import ORDER, SIDE_BY_SIDE, Configs
from gputune_flow.workloads import Config

RUNNERS_UP = 3  # for a task of average weight
PATIENCE = 10  # times the number of things to draw from: draws in a row that gain nothing
# A drawn change that loses about this share of its tasks' time may yet win with others.
USUAL_SETBACK = 0.05
FOLLOW_UPS = 8
CLOSING_SHARE = 0.1  # of the time, kept for timing the result beside the start


@dataclass(frozen=True)
class PassResult:
    configs: dict[str, Config]
    trials: int
    # The whole model with the configs that it started from and ended with, if there was time.
    before_seconds: float | None
    after_seconds: float | None


def whole_model_pass(
    model: LiveModel,
    start: Configs,
    resumed: Configs,
    rankings: Mapping[str, Ranking],
    deadline: float,
) -> PassResult:
    """Search on from `resumed`, and time the result beside `start`, which the model has loaded.

    `rankings` has the model's tasks, heaviest first. The deadline is by `time.monotonic`.
    """
    model.prepare(resumed)
    search = _Search(model, resumed, deadline - CLOSING_SHARE * (deadline - time.monotonic()))
    with suppress(TimeoutError):
        search.try_overlap_everywhere()
        search.try_branches()
        search.try_runners_up(rankings)
        search.try_drawn_changes(rankings)
    if search.configs == start:
        seconds = search.seconds() if search.trials else None
        return PassResult(dict(start), search.trials, seconds, seconds)
    outcome = duel(model.timer(start), model.timer(search.configs), deadline)
    if outcome is None:
        return PassResult(search.configs, search.trials, None, None)
    before, after = outcome.holder_seconds, outcome.challenger_seconds
    if after >= before:
        return PassResult(dict(start), search.trials, before, before)
    return PassResult(search.configs, search.trials, before, after)


class _Search:
    """Its methods raise TimeoutError at the deadline."""

    def __init__(self, model: LiveModel, start: Configs, deadline: float) -> None:
        self.configs = dict(start)
        self.trials = 0
        self._model = model
        self._deadline = deadline
        self._holder: Timer | None = None

    def seconds(self) -> float:
        """Of the model with its present configs."""
        timer = self._model.timer(self.configs)
        return min(timer(), timer())

    def try_overlap_everywhere(self) -> None:
        for value in self._model.overlaps:
            self._try(
                {key: with_overlap(self.configs[key], value) for key in self._model.workloads}
            )

    def try_branches(self) -> None:
        if self._model.has_branches:
            self._try({ORDER: SIDE_BY_SIDE})

    def try_runners_up(self, rankings: Mapping[str, Ranking]) -> None:
        seconds = seconds_by_task(self._model, rankings)
        rivals = {}
        for key, own in seconds.items():
            count = math.ceil(RUNNERS_UP * own / statistics.fmean(seconds.values()))
            rivals[key] = runners_up(self.configs[key], rankings[key])[:count]
        for key in rivals:
            for rival in rivals[key]:
                self._seconds_left()
                self._model.library.request(self._model.workloads[key], rival)
        for key in rivals:
            for rival in rivals[key]:
                self._try({key: rival})

    def try_drawn_changes(self, rankings: Mapping[str, Ranking]) -> None:
        changes, draw = DrawnChanges(self._model, self.configs, rankings), random.Random(0)
        idle_since = 0
        while changes.draws - idle_since < PATIENCE * changes.option_count:
            best, change = self.configs, changes.draw(self.configs)
            ratio = self._try(change)
            if ratio < 1 + draw.expovariate(1 / USUAL_SETBACK) * changes.share_of(change):
                self._follow_up(changes, best, change, ratio)
            if self.configs is not best or not changes.is_all_compiled:
                idle_since = changes.draws

    def _follow_up(
        self, changes: DrawnChanges, best: Configs, change: Configs, ratio: float
    ) -> None:
        """Descend from a change that did not win, among the tasks around it."""
        for _ in range(FOLLOW_UPS):
            if self.configs is not best:
                return
            further = {**change, **changes.draw({**best, **change}, near=change)}
            if (found := self._try(further)) < ratio:
                change, ratio = further, found

    def _try(self, change: Configs) -> float:
        """Takes it if it wins. Returns its time over that of the present configs, roughly."""
        model, candidate = self._model, {**self.configs, **change}
        self._seconds_left()
        if candidate == self.configs:
            return 1.0
        try:
            for key in change.keys() & model.workloads.keys():
                model.library.binary(model.workloads[key], change[key], self._seconds_left())
            if model.prepare(candidate) or not self._holder:
                self._holder = model.timer(self.configs)
        except (CompileError, DeviceError):  # such as no room for a second packing of its weights
            return math.inf
        challenger = model.timer(candidate)
        ratio = first_look(self._holder, challenger)
        wins = ratio < 1 - LEAST_GAIN and self._wins(self._holder, challenger)
        self.trials += 1
        if wins:
            # Again, because two recordings of even the same graph can differ a little for good.
            self._holder, challenger = model.timer(self.configs), model.timer(candidate)
            if self._wins(self._holder, challenger):
                if not model.gives_same_outputs(candidate):
                    return math.inf
                self.configs, self._holder = candidate, challenger
        return max(ratio, 1.0)

    def _wins(self, holder: Timer, challenger: Timer) -> bool:
        outcome = duel(holder, challenger, self._deadline)
        if outcome is None:
            raise TimeoutError
        return outcome.challenger_wins

    def _seconds_left(self) -> float:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError
        return left
