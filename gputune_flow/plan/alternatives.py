"""The configs that the pass in the whole model tries in place of each task's own."""

import random
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import pairwise

from gputune_flow.plan.live_model import LiveModel
from gputune_flow.plan.planner import Configs
from gputune_flow.workloads import Config

# How a launch overlaps the one before it. Only a chain of different kernels shows its effect.
OVERLAP = "overlap"
MOST_RUNNERS_UP = 12
MOST_SLOWDOWN = 1.3  # a config that is slower than this alone does not win in the model
_DRAWN_SHARES = {"rest": 0.45, "both": 0.25, "overlap": 0.3}  # by what changes in a config

Ranking = Sequence[tuple[Config, float]]  # with its seconds alone, the fastest first


def has_alternatives(configs: Configs, rankings: Mapping[str, Ranking]) -> bool:
    return any(
        OVERLAP in configs[key].knobs or runners_up(configs[key], ranked)
        for key, ranked in rankings.items()
    )


def runners_up(current: Config, ranked: Ranking) -> list[Config]:
    """The fastest few others, each with the overlap that the task has now."""
    overlap = current.knobs.get(OVERLAP, 0)
    close = (config for config, seconds in ranked if seconds <= ranked[0][1] * MOST_SLOWDOWN)
    distinct = dict.fromkeys(with_overlap(config, overlap) for config in close)
    return [config for config in distinct if config != current][:MOST_RUNNERS_UP]


def seconds_by_task(model: LiveModel, rankings: Mapping[str, Ranking]) -> dict[str, float]:
    """In one inference, for the tasks that have a timing."""
    return {key: model.counts[key] * ranked[0][1] for key, ranked in rankings.items() if ranked}


def with_overlap(config: Config, value: int) -> Config:
    if OVERLAP not in config.knobs:
        return config
    return Config.of(config.template, {**config.knobs, OVERLAP: value})


class DrawnChanges:
    """Kernels that overlap share the SMs, so a config's worth depends on its neighbours'.

    A draw never waits: it takes from what is compiled, while the rest is, the likeliest first.
    """

    def __init__(self, model: LiveModel, start: Configs, rankings: Mapping[str, Ranking]) -> None:
        self._model, self._random = model, random.Random(0)
        seconds = seconds_by_task(model, rankings)
        keys = [key for key in seconds if start[key].knobs.get(OVERLAP)]
        self._weights = {key: seconds[key] for key in keys}
        self._options = {key: [start[key], *runners_up(start[key], rankings[key])] for key in keys}
        self._around = {key: [key] for key in keys}
        for pair in dict.fromkeys(pairwise(key for key in model.running_order if key in keys)):
            for key, other in pair, pair[::-1]:
                self._around[key] += [key, other]
        urgencies = {
            (key, config): weight / rank
            for key, weight in self._weights.items()
            for rank, config in enumerate(self._options[key], 1)
        }
        self._unasked = sorted(urgencies, key=urgencies.__getitem__)
        self.option_count = len(urgencies) + len(keys) * len(model.overlaps)
        self.draws = 0

    @property
    def is_all_compiled(self) -> bool:
        return not self._unasked and self._model.library.is_idle

    def draw(self, configs: Configs, near: Iterable[str] = ()) -> Configs:
        """Other configs for one task or two neighbours; they are among or beside any `near`."""
        library, draw = self._model.library, self._random
        self.draws += 1
        # A long queue would outlast this pass, and hold up the next.
        if self._unasked and library.has_room:
            key, config = self._unasked.pop()
            library.request(self._model.workloads[key], config)
        keys = [each for key in near for each in self._around[key]] or list(self._weights)
        (first,) = draw.choices(keys, [self._weights[key] for key in keys])
        chosen = dict.fromkeys((first, draw.choice(self._around[first])))
        return {key: self._other(key, configs[key]) for key in chosen}

    def share_of(self, change: Configs) -> float:
        """Of the model's time, in the tasks that it names."""
        return sum(self._weights[key] for key in change) / sum(self._weights.values())

    def _other(self, key: str, own: Config) -> Config:
        draw, overlap = self._random, own.knobs[OVERLAP]
        is_ready = partial(self._model.library.is_compiled, self._model.workloads[key])
        (kind,) = draw.choices(list(_DRAWN_SHARES), list(_DRAWN_SHARES.values()))
        if kind != "overlap":
            own = draw.choice([*filter(is_ready, self._options[key])] or [own])
        return with_overlap(own, draw.choice(self._model.overlaps) if kind != "rest" else overlap)
