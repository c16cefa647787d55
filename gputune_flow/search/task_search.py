"""The search for one task: what it has tried, what it tries next, and when it has had enough."""

import math
from collections import deque
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from gputune_flow.kernels.catalog import default_config, templates_for
from gputune_flow.records.entries import Ending
from gputune_flow.search.cost_model import CostModel
from gputune_flow.search.proposals import Proposer
from gputune_flow.search.space import Space
from gputune_flow.workloads import Config, DeviceInfo, Task

REAL_GAIN = 0.015  # a smaller one does not renew a task's patience
NEAR_FLOOR = 1.1  # times what any launch costs
SEED_IMPROVEMENT = 0.05  # expected of a config that won elsewhere


class TaskSearch:
    def __init__(
        self, task: Task, device: DeviceInfo, seed: int, space: Space | None = None
    ) -> None:
        self.task = task
        self.workload = task.workload
        self.device = device
        self.seconds: dict[Config, float] = {}  # infinite for a config that failed
        self.pending: set[Config] = set()
        self.best_seconds = math.inf
        self.new_trials = 0
        self.trials_left = 0
        self.patience = 0.0
        self.predictions: dict[Config, float] = {}  # as they were before each config was measured
        self._rough_seconds = task.workload.rough_seconds
        self._since_gain = 0
        self._last_gain_at = math.inf
        self._seed = seed
        self._space = space
        self._seeds: deque[Config] = deque()
        self._indices: dict[Config, int | None] = {}

    @cached_property
    def default(self) -> Config:
        return default_config(self.workload, self.device)

    @cached_property
    def _proposer(self) -> Proposer:
        generator = np.random.default_rng(
            [self._seed, int(self.workload.key, 16), len(self.seconds)]
        )
        self._space = self._space or Space.legal(self.workload, self.device)
        return Proposer(self._space, generator)

    @property
    def weight(self) -> float:
        """The task's part of the model's time."""
        known = self.best_seconds < math.inf
        return self.task.weight * (self.best_seconds if known else self._rough_seconds)

    @property
    def needs_default(self) -> bool:
        return self.default not in self.seconds and self.default not in self.pending

    def winners(self, count: int) -> list[Config]:
        working = (config for config, seconds in self.seconds.items() if seconds < math.inf)
        return sorted(working, key=self.seconds.__getitem__)[:count]

    def suggest(self, configs: Iterable[Config]) -> None:
        """Try these, or the nearest legal ones, ahead of the ranked picks."""
        self._seeds.extend(configs)

    def suggest_unfamiliar_templates(self, model: CostModel | None) -> None:
        nothing_works = bool(self.seconds) and self.best_seconds == math.inf
        for template in templates_for(self.workload, self.device)[1:]:
            if nothing_works or not (model and model.knows(template.NAME)):
                knobs = template.default(self.workload, self.device)
                self._seeds.append(Config.of(template.NAME, knobs))

    def ending(self, launch_seconds: float) -> Ending | None:
        """Why no further trial should start, counting those under way as gaining nothing."""
        if self.trials_left <= 0:
            return "trials"
        if self.needs_default:
            return None
        if self.best_seconds <= NEAR_FLOOR * launch_seconds:
            return "floor"
        if self._synchronised().exhausted:
            return "exhausted"
        if self._since_gain + len(self.pending) >= self.patience and self._next_seed() is None:
            return "stalled"
        return None

    def expected_gain(self, model: CostModel | None, launch_seconds: float) -> float:
        """Seconds off the whole model, from the next trial."""
        seeded = self._next_seed() is not None
        improvement = SEED_IMPROVEMENT if seeded else self._synchronised().best(model).improvement
        return self.weight * min(improvement, max(0.0, 1 - launch_seconds / self.best_seconds))

    def propose(self, model: CostModel | None) -> Config:
        if self.needs_default:
            config = self.default
        elif (index := self._next_seed()) is not None:
            config = self._proposer.space.config(index)
        else:
            proposal = self._synchronised().best(model)
            config = self._proposer.space.config(proposal.index)
            if proposal.predicted is not None:
                self.predictions[config] = proposal.predicted
        self.pending.add(config)
        self.trials_left -= 1
        return config

    def remember(self, config: Config, seconds: float | None) -> None:
        """Take in a result from an earlier run."""
        self.seconds[config] = seconds or math.inf
        self._indices.pop(config, None)
        self.best_seconds = min(self.best_seconds, self.seconds[config])
        self._since_gain += 1
        if self.best_seconds < (1 - REAL_GAIN) * self._last_gain_at:
            self._since_gain, self._last_gain_at = 0, self.best_seconds

    def observe(self, config: Config, seconds: float | None) -> None:
        self.pending.discard(config)
        self.new_trials += 1
        self.remember(config, seconds)

    def renew_patience(self) -> None:
        self._since_gain = 0

    def _next_seed(self) -> int | None:
        while self._seeds:
            proposer = self._synchronised()
            index = proposer.space.nearest(self._seeds[0])
            if index is not None and proposer.is_new(index):
                return index
            self._seeds.popleft()
        return None

    def _synchronised(self) -> Proposer:
        """The proposer, told of all trials. It is made late: listing a space takes a while."""
        proposer = self._proposer
        if len(self._indices) < len(self.seconds) + len(self.pending):
            for config in [x for x in (*self.seconds, *self.pending) if x not in self._indices]:
                index = self._indices[config] = proposer.space.nearest(config)
                if index is not None and config in self.pending:
                    proposer.start(index)
                elif index is not None:
                    proposer.observe(index, self.seconds[config])
        return proposer
