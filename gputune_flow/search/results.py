"""Read what tuning has found."""

from collections.abc import Sequence

import numpy as np

from gputune_flow.kernels.catalog import default_config
from gputune_flow.records.store import open_store
from gputune_flow.search.cost_model import CostModel, fit
from gputune_flow.search.experience import Experience
from gputune_flow.search.history import History, Measured, digest, load_histories
from gputune_flow.search.space import Space
from gputune_flow.workloads import Config, DeviceInfo, Task

# How much faster than the default an unmeasured config must be predicted, to replace it.
LEAST_PREDICTED_GAIN = 0.04


def best_configs(tasks: Sequence[Task], device_info: DeviceInfo) -> dict[str, Config]:
    """By workload key: the best result, or else the cost model's pick. Others take the default."""
    with open_store() as store:
        histories = load_histories(store, (task.workload for task in tasks), device_info)
        best = {key: ranked[0].config for key, x in histories.items() if (ranked := x.ranked())}
        untried = [history for history in histories.values() if not history.results]
        model = fit(Experience.load(store, device_info.target).training_sets()) if untried else None
    if model:
        picks = {history.workload.key: _predicted_best(model, history) for history in untried}
        best |= {key: config for key, config in picks.items() if config}
    return best


def starting_configs(tasks: Sequence[Task], device_info: DeviceInfo) -> dict[str, Config]:
    """The same, with the defaults filled in."""
    best, workloads = best_configs(tasks, device_info), (task.workload for task in tasks)
    return {x.key: best.get(x.key) or default_config(x, device_info) for x in workloads}


def best_seconds(tasks: Sequence[Task], device_info: DeviceInfo) -> dict[str, float]:
    """By workload key, for those that have a result."""
    histories = _histories(tasks, device_info)
    return {key: ranked[0].seconds for key, x in histories.items() if (ranked := x.ranked())}


def ranked_configs(task: Task, device_info: DeviceInfo) -> list[Measured]:
    """The task's verified configs with their seconds, the winner first."""
    return _histories([task], device_info)[task.workload.key].ranked()


def unworkable_tasks(tasks: Sequence[Task], device_info: DeviceInfo) -> dict[str, str]:
    """The reason, by workload key, for each task whose every candidate failed."""
    histories = _histories(tasks, device_info)
    return {key: reason for key, history in histories.items() if (reason := history.failure())}


def records_basis(tasks: Sequence[Task], device_info: DeviceInfo) -> str:
    """A digest that changes with the tasks' results, their templates or the compiler."""
    histories = _histories(tasks, device_info)
    return digest(
        part
        for key in sorted(histories)
        for part in (key, histories[key].toolchain, *(x.id for x in histories[key].results))
    )


def _histories(tasks: Sequence[Task], device_info: DeviceInfo) -> dict[str, History]:
    with open_store() as store:
        return load_histories(store, (task.workload for task in tasks), device_info)


def _predicted_best(model: CostModel, history: History) -> Config | None:
    space = Space.legal(history.workload, history.device)
    default = default_config(history.workload, history.device)
    if not model.knows(default.template):
        return None
    failed_before = {trial.config for trial in history.hints if trial.status != "ok"}
    for index in model.favourites(space, 16, space.sample(2000, np.random.default_rng(0))):
        config = space.config(index)
        if model.knows(config.template) and config not in failed_before:
            pick, usual = model.predict(space.features(np.array([index, space.nearest(default)])))
            return config if pick > usual + LEAST_PREDICTED_GAIN else None
    return None
