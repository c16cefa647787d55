"""The whole model judges between configs that were close when timed alone."""

import random
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice

from gputune_flow.errors import CompileError, DeviceError
from gputune_flow.plan.duel import Timer, duel, may_win
from gputune_flow.plan.live_model import LiveModel
from gputune_flow.plan.planner import ORDER, SIDE_BY_SIDE, Configs
from gputune_flow.workloads import Config

# How a launch overlaps the one before it. Only a chain of different kernels shows its effect.
OVERLAP = "overlap"
RUNNERS_UP = 3
DRAWN_RUNNERS_UP = 12
PATIENCE = 3  # times the number of configs to draw from: draws in a row that gain nothing
MOST_SLOWDOWN = 1.3  # a config that is slower than this alone does not win in the model
CLOSING_SHARE = 0.1  # of the time, kept for timing the result beside the start

Ranking = Sequence[tuple[Config, float]]  # with its seconds alone, the fastest first


@dataclass(frozen=True)
class PassResult:
    configs: dict[str, Config]
    trials: int
    # The whole model with the configs that it started from and ended with, if there was time.
    before_seconds: float | None
    after_seconds: float | None


def has_alternatives(configs: Configs, rankings: Mapping[str, Ranking]) -> bool:
    return any(
        OVERLAP in configs[key].knobs or _runners_up(configs[key], ranked)
        for key, ranked in rankings.items()
    )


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
        search.try_overlap_on_each(rankings)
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
        changes = [
            {key: _with_overlap(self.configs[key], value) for key in self._model.workloads}
            for value in self._model.overlaps
        ]
        self._start_compiling(changes)
        for change in changes:
            self._try(change)

    def try_branches(self) -> None:
        if self._model.has_branches:
            self._try({ORDER: SIDE_BY_SIDE})

    def try_runners_up(self, rankings: Mapping[str, Ranking]) -> None:
        rivals = {key: _runners_up(self.configs[key], ranked) for key, ranked in rankings.items()}
        self._start_compiling([{key: each} for key in rivals for each in rivals[key]])
        for key in rivals:
            for rival in rivals[key]:
                self._try({key: rival})
            self._start_compiling(self._other_overlaps(key))

    def try_overlap_on_each(self, keys: Iterable[str]) -> None:
        for key in keys:
            for change in self._other_overlaps(key):
                self._try(change)

    def try_drawn_changes(self, rankings: Mapping[str, Ranking]) -> None:
        """Kernels that overlap share the SMs, so a config's worth depends on its neighbours'.

        It draws from what has been compiled, while the rest is, the likeliest first.
        """
        model, draw = self._model, random.Random(0)
        keys = [key for key in model.workloads if rankings.get(key) and self._other_overlaps(key)]
        weights = [model.counts[key] * rankings[key][0][1] for key in keys]
        options = {key: self._options(key, rankings[key]) for key in keys}
        wanted = sorted(
            ((rank + 1) / weight, key, rank)
            for key, weight in zip(keys, weights, strict=True)
            for rank in range(len(options[key]))
        )
        unasked = ({key: options[key][rank]} for _, key, rank in wanted)
        idle = 0  # draws count only once all that they could give is compiled
        while idle < PATIENCE * len(wanted):
            self._seconds_left()
            self._start_compiling(list(islice(unasked, 1)))
            (first,) = draw.choices(range(len(keys)), weights)
            change = {}
            for key in keys[first], keys[(first + draw.choice((-1, 0, 0, 1))) % len(keys)]:
                ready = partial(model.library.is_compiled, model.workloads[key])
                change[key] = draw.choice([*filter(ready, options[key]), self.configs[key]])
            idle = 0 if self._try(change) else idle + model.library.is_idle

    def _options(self, key: str, ranked: Ranking) -> list[Config]:
        own = self.configs[key]
        configs = (own, *_runners_up(own, ranked, DRAWN_RUNNERS_UP))
        overlaps = self._model.overlaps
        return list(dict.fromkeys(_with_overlap(x, value) for x in configs for value in overlaps))

    def _other_overlaps(self, key: str) -> list[Configs]:
        configs = (_with_overlap(self.configs[key], value) for value in self._model.overlaps)
        return [{key: config} for config in configs if config != self.configs[key]]

    def _start_compiling(self, changes: Sequence[Configs]) -> None:
        for change in changes:
            for key, config in change.items():
                self._seconds_left()
                self._model.library.request(self._model.workloads[key], config)

    def _try(self, change: Configs) -> bool:
        model = self._model
        candidate = {**self.configs, **change}
        if candidate == self.configs:
            return False
        try:
            for key in change.keys() & model.workloads.keys():
                model.library.binary(model.workloads[key], change[key], self._seconds_left())
            if model.prepare(candidate) or not self._holder:
                self._holder = model.timer(self.configs)
        except (CompileError, DeviceError):  # such as no room for a second packing of its weights
            return False
        challenger = model.timer(candidate)
        wins = may_win(self._holder, challenger) and self._wins(self._holder, challenger)
        self.trials += 1
        if not wins:
            return False
        # Again, because two recordings of even the same graph can differ a little for good.
        self._holder, challenger = model.timer(self.configs), model.timer(candidate)
        if wins := self._wins(self._holder, challenger) and model.gives_same_outputs(candidate):
            self.configs, self._holder = candidate, challenger
        return wins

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


def _runners_up(current: Config, ranked: Ranking, count: int = RUNNERS_UP) -> list[Config]:
    """The fastest few others, each with the overlap that the task has now."""
    overlap = current.knobs.get(OVERLAP, 0)
    close = (config for config, seconds in ranked if seconds <= ranked[0][1] * MOST_SLOWDOWN)
    distinct = dict.fromkeys(_with_overlap(config, overlap) for config in close)
    return [config for config in distinct if config != current][:count]


def _with_overlap(config: Config, value: int) -> Config:
    if OVERLAP not in config.knobs:
        return config
    return Config.of(config.template, {**config.knobs, OVERLAP: value})
