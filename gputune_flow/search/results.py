"""Read what tuning has found."""

from collections.abc import Sequence
from functools import cache, cached_property, partial

import numpy as np

from gputune_flow.kernels.catalog import default_config
from gputune_flow.records.store import open_store
from gputune_flow.search.cost_model import CostModel, fit
from gputune_flow.search.experience import Experience
from gputune_flow.search.history import History, digest, load_histories
from gputune_flow.search.space import Space
from gputune_flow.workloads import Config, DeviceInfo, Task

# How much faster than the default an unmeasured config must be predicted, to replace it.
LEAST_PREDICTED_GAIN = 0.04


class Results:
    """Of one device. It reads each task once and trains at most once, so it misses later trials.

    Make one for a stage, and do not keep it.
    """

    def __init__(self, device: DeviceInfo) -> None:
        self.device = device
        self._histories: dict[str, History] = {}
        self._picks: dict[str, Config | None] = {}
        self._default = cache(partial(default_config, device=device))  # it may rank a whole space

    def histories(self, tasks: Sequence[Task]) -> dict[str, History]:
        """By workload key. What a ledger records in them counts here too."""
        if unread := [x.workload for x in tasks if x.workload.key not in self._histories]:
            with open_store() as store:
                self._histories |= load_histories(store, unread, self.device)
        return {task.workload.key: self._histories[task.workload.key] for task in tasks}

    def best_configs(self, tasks: Sequence[Task]) -> dict[str, Config]:
        """By workload key: the best result, or else the cost model's pick, if it has one."""
        return {key: best for key, x in self.histories(tasks).items() if (best := self._best(x))}

    def starting_configs(self, tasks: Sequence[Task]) -> dict[str, Config]:
        """The same, with the defaults filled in."""
        best, workloads = self.best_configs(tasks), (task.workload for task in tasks)
        return {x.key: best.get(x.key) or self._default(x) for x in workloads}

    def best_seconds(self, tasks: Sequence[Task]) -> dict[str, float]:
        """By workload key, for those that have a result."""
        histories = self.histories(tasks)
        return {key: ranked[0].seconds for key, x in histories.items() if (ranked := x.ranked())}

    def unworkable_tasks(self, tasks: Sequence[Task]) -> dict[str, str]:
        """The reason, by workload key, for each task whose every candidate failed."""
        return {key: reason for key, x in self.histories(tasks).items() if (reason := x.failure())}

    def basis(self, tasks: Sequence[Task]) -> str:
        """A digest that changes with the tasks' results, their templates or the compiler."""
        histories = self.histories(tasks)
        return digest(
            part
            for key in sorted(histories)
            for part in (key, histories[key].toolchain, *(x.id for x in histories[key].results))
        )

    def _best(self, history: History) -> Config | None:
        if history.results:
            return next((measured.config for measured in history.ranked()), None)
        workload = history.workload
        if workload.key not in self._picks and (model := self._model):
            self._picks[workload.key] = _predicted_best(model, history, self._default(workload))
        return self._picks.get(workload.key)

    @cached_property
    def _model(self) -> CostModel | None:
        with open_store() as store:
            return fit(Experience.load(store, self.device.target).training_sets())


def _predicted_best(model: CostModel, history: History, default: Config) -> Config | None:
    space = Space.legal(history.workload, history.device)
    if not model.knows(default.template):
        return None
    failed_before = {trial.config for trial in history.hints if trial.status != "ok"}
    for index in model.favourites(space, 16, space.sample(2000, np.random.default_rng(0))):
        config = space.config(index)
        if model.knows(config.template) and config not in failed_before:
            pick, usual = model.predict(space.features(np.array([index, space.nearest(default)])))
            return config if pick > usual + LEAST_PREDICTED_GAIN else None
    return None
