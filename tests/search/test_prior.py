"""The shipped prior: real GPU timings, used here with no GPU."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.replay_search import replay
from gputune_flow.records.exchange import read_records
from gputune_flow.records.store import open_store
from gputune_flow.search.cost_model import fit
from gputune_flow.search.experience import PRIORS, Experience, Timings, timings_by_task
from gputune_flow.search.results import Results
from gputune_flow.search.scheduler import Scheduler
from gputune_flow.search.space import Space
from gputune_flow.search.task_search import TaskSearch
from gputune_flow.workloads import Config, Task
from tests.kernels.workload_samples import matmul
from tests.records.samples import DEVICE, WORKLOAD, trial

PRIOR = PRIORS / "cuda.jsonl.gz"
pytestmark = pytest.mark.usefixtures("empty_store")


@pytest.fixture(scope="module")
def recorded():
    return list(timings_by_task(read_records(PRIOR)).values())


def test_the_prior_is_small_and_todays_templates_can_read_it(recorded):
    assert PRIOR.stat().st_size < 1_000_000
    assert np.mean([timings.training_set() is not None for timings in recorded]) > 0.9


def test_untried_tasks_get_legal_picks_and_always_the_same(recorded):
    device = recorded[0].device
    tasks = [Task(x.workload) for x in recorded if x.workload.kind == "conv"][:6]
    picks = Results(device).best_configs(tasks)
    assert picks
    assert Results(device).best_configs(tasks[::-1]) == picks
    for task in tasks:
        if pick := picks.get(task.workload.key):
            space = Space.legal(task.workload, device)
            assert space.config(space.nearest(pick)) == pick


def test_records_outlive_a_change_of_knobs_or_templates(recorded):
    original = max(recorded, key=lambda timings: len(timings.seconds))
    older = Timings(original.workload, original.device)
    for config, seconds in original.seconds.items():
        knobs = {**config.knobs, "dropped_since": 3}
        del knobs["overlap"]
        older.add(Config.of(config.template, knobs), seconds)
    older.add(Config.of("removed_since", {"size": 1}), 1e-9)
    training_set = older.training_set()
    assert training_set.features.keys() == original.training_set().features.keys()
    assert len(training_set.speeds) > len(original.seconds) // 3


def test_the_model_learns_from_failures_on_another_device():
    other = replace(DEVICE, name="Another card", units=60)
    space = Space.legal(WORKLOAD, other)
    configs = map(space.config, space.sample(60, np.random.default_rng(0)))
    failure = {"status": "fault", "seconds": None}
    trials = [
        trial(device=other.key, config=x, **(failure if x.knobs["split"] > 1 else {}))
        for x in configs
    ]
    with open_store() as store:
        store.add([other, WORKLOAD, *trials])
        model = fit(Experience(stored=store.everything()).training_sets())
    here = Space.legal(WORKLOAD, DEVICE)
    features = here.features(np.arange(here.size))
    speeds, splits = model.predict(features), features["split"] > 1
    assert speeds[splits].mean() < 0.2 < 0.8 < speeds[~splits].mean()


def test_in_a_replay_the_search_stays_ahead_of_random(recorded):
    curves = replay(recorded, trials=8, folds=3, seed=0)
    assert curves.tasks >= 10
    assert curves.search[7] < 1.03
    assert curves.random[4 * 8 - 2] > curves.search[7]


def test_every_task_gets_its_default_and_a_first_pick_before_any_gets_more(recorded):
    model = fit([training_set for timings in recorded if (training_set := timings.training_set())])
    light, heavy = (
        TaskSearch(Task(matmul("fp16", rows, 512, 512)), DEVICE, 0) for rows in (64, 8192)
    )
    light.trials_left = heavy.trials_left = 10
    scheduler = Scheduler([light, heavy], patience=10)
    trials = [scheduler.next(model, may_rank=True) for _ in range(4)]
    assert [search for search, _ in trials] == [heavy, heavy, light, light]
    assert (trials[0][1], trials[2][1]) == (heavy.default, light.default)
