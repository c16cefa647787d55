"""The scheduler's decisions, given results that the test dictates."""

from collections import Counter

import pytest

from gputune_flow.search.budget import Budget
from gputune_flow.search.scheduler import HEAD_START, Scheduler
from gputune_flow.search.task_search import TaskSearch
from gputune_flow.workloads import Task
from tests.kernels.workload_samples import conv, matmul
from tests.records.samples import DEVICE

PRODUCT, SIMILAR = matmul("fp16", 512, 512, 512), matmul("fp16", 448, 512, 512)
OTHER = conv("fp16", (1, 64, 30, 30), 64)


def start(tasks, trials=100, patience=8):
    searches = [TaskSearch(task, DEVICE, seed=0) for task in tasks]
    for search in searches:
        search.trials_left = trials
    return Scheduler(searches, patience), searches


def play(scheduler, seconds_of, most=1000):
    """The (search, config) of each trial in order, and how each search ended."""
    trials, endings = [], {}
    while scheduler.open and len(trials) < most:
        if chosen := scheduler.next(None, may_rank=True):
            trials.append(chosen)
            chosen[0].observe(chosen[1], seconds_of(*chosen))
        endings |= scheduler.close_finished(out_of_time=False)
    return trials, endings


def test_defaults_come_first_and_then_the_heavy_task_gets_the_trials():
    scheduler, (light, heavy) = start([Task(PRODUCT), Task(OTHER, count=30)], patience=50)
    trials, _ = play(scheduler, lambda *_: 1e-5, most=20)
    assert set(trials[:2]) == {(light, light.default), (heavy, heavy.default)}
    counts = Counter(search for search, _ in trials)
    assert counts[heavy] > 4 * counts[light]


def test_a_follower_waits_and_starts_from_its_representatives_winner():
    scheduler, (leader, follower) = start([Task(PRODUCT, count=2), Task(SIMILAR)])
    trials, _ = play(scheduler, lambda search, _: 1e-6 if len(search.seconds) == 3 else 1e-5)
    second = [index for index, (search, _) in enumerate(trials) if search is follower][1]
    assert second > HEAD_START
    winner = leader.winners(1)[0]
    assert trials[second][1].template == winner.template
    assert len(set(trials[second][1].settings) - set(winner.settings)) <= 2


@pytest.mark.parametrize(
    ("seconds_of", "ending", "least", "most"),
    [
        (lambda search, _: 1.05e-6, "floor", 1, 1),
        (lambda search, _: 1e-5, "stalled", 9, 10),
        (lambda search, _: None, "stalled", 8, 10),
        (lambda search, _: 1e-3 * 0.9 ** len(search.seconds), "trials", 30, 30),
    ],
)
def test_a_search_ends_when_it_has_had_enough(seconds_of, ending, least, most):
    scheduler, (search,) = start([Task(PRODUCT)], trials=30)
    scheduler.launch_seconds = 1e-6
    trials, endings = play(scheduler, seconds_of)
    assert endings == {search: ending}
    assert least <= len(trials) == len(set(trials)) <= most


def test_a_longer_budget_buys_a_deeper_search():
    usual, long = (Budget.of("cuda", 30, seconds, None) for seconds in (None, 600))
    assert long.patience > 10 * usual.patience
    assert long.trials > 10 * usual.trials
    assert Budget.of("cuda", 30, 600, 5).trials == 5
    assert usual.seconds < Budget.of("cuda", 500, None, None).seconds < 120


def test_short_kernels_leave_the_pass_in_the_whole_model_half_of_a_long_budget():
    def search_seconds(target, seconds, size):
        tasks = [Task(matmul("fp16", size, size, size), count=12)]
        return Budget.of(target, 1, seconds, None).search_seconds(target, tasks)

    assert [search_seconds("cuda", seconds, 256) for seconds in (10, 20, 60)] == [8.5, 13, 30]
    assert search_seconds("cuda", 60, 4096) == search_seconds("cpu", 60, 256) == 51


@pytest.mark.parametrize(("least_trials", "expected"), [(0, range(4, 12)), (30, range(30, 32))])
def test_no_task_stalls_before_the_least_trials(least_trials, expected):
    search = TaskSearch(Task(matmul("fp16", 512, 512, 512)), DEVICE, 0)
    search.trials_left = 100
    scheduler = Scheduler([search], patience=4, least_trials=least_trials)
    while not (closed := scheduler.close_finished(out_of_time=False)):
        search.observe(scheduler.next(None, may_rank=True)[1], 1e-3)
    assert closed == [(search, "stalled")]
    assert search.new_trials in expected
