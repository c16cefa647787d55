"""The tuning loop on real kernels."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from gputune_flow.kernels.catalog import default_config
from gputune_flow.records.exchange import export_records, import_records
from gputune_flow.search import budget, cost_model, history, ledger, shard
from gputune_flow.search.results import Results
from gputune_flow.search.summary import ShardSummary
from gputune_flow.workloads import TARGETS
from tests.search.tuning import TASKS, stored_trials, tune

pytestmark = pytest.mark.usefixtures("empty_store")


@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_tasks_are_tuned_once(target):
    events = []
    summary = tune(target=target, trials=3, on_progress=events.append)
    assert (summary.new_trials, summary.failures, summary.diagnosis) == (6, {}, None)
    assert ShardSummary.model_validate_json(summary.model_dump_json()) == summary
    assert set(summary.seconds_by_activity) >= {"compiling", "measuring", "ranking", "waiting"}
    assert [event.fraction for event in events] == sorted(event.fraction for event in events)
    assert (events[-1].fraction, events[-1].tasks_done) == (1, 2)
    best = Results(summary.device).best_configs(TASKS)
    for task, row in zip(TASKS, summary.tasks, strict=True):
        ranked = ranked_configs(task, summary.device)
        assert (ranked[0].config, ranked[0].seconds) == (best[row.key], row.best_seconds)
        assert default_config(task.workload, summary.device) in [x.config for x in ranked]
        assert row.best_seconds <= row.default_seconds
    assert tune(target=target, trials=3).new_trials == 0


def ranked_configs(task, device):
    return Results(device).histories([task])[task.workload.key].ranked()


def test_compiling_and_measuring_may_overlap_as_on_a_gpu(monkeypatch):
    monkeypatch.setitem(TARGETS, "cpu", replace(TARGETS["cpu"], uses_host_cores=False))
    summary = tune(trials=4)
    assert (summary.new_trials, summary.failures) == (8, {})
    assert [task.ending for task in summary.tasks] == ["trials", "trials"]


def test_the_summary_says_how_well_the_model_ranked(monkeypatch):
    monkeypatch.setattr(cost_model, "LEAST_ROWS", 2)
    assert tune(TASKS[:1], trials=2).first_pick is None
    assert 0 < tune(TASKS[:1], trials=3).first_pick <= 1


def test_more_trials_keep_searching_and_retune():
    one = TASKS[:1]
    device = tune(one, trials=1).device
    assert tune(one, trials=2).new_trials == 1
    assert tune(one, trials=1, keep_searching=True).new_trials == 1
    assert len({trial.config for trial in stored_trials()}) == 3
    assert tune(one, trials=1, retune=True).new_trials == 1
    assert len(ranked_configs(one[0], device)) == 1


def test_a_search_that_the_default_budget_ended_is_finished(monkeypatch):
    hurried = replace(budget._DEFAULTS["cpu"], seconds=0.1, most_seconds=0.1)
    monkeypatch.setitem(budget._DEFAULTS, "cpu", hurried)
    assert {task.ending for task in tune().tasks} == {"budget"}
    assert tune().new_trials == 0
    assert tune(time_budget=60, trials=8).new_trials > 0


def test_an_interrupted_search_resumes():
    def interrupt(event):
        if event.new_trials == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tune(trials=3, on_progress=interrupt)
    assert len(stored_trials()) == 3
    stop = threading.Event()
    assert tune(trials=3, on_progress=lambda _: stop.set(), stop=stop).new_trials == 1
    assert tune(trials=3).new_trials == 2


def test_a_new_driver_has_the_winners_checked_and_timed_again(monkeypatch):
    device = tune(trials=2).device
    finals, basis = len(stored_trials(final=True)), Results(device).basis(TASKS)
    monkeypatch.setattr(shard, "environment", lambda driver: "driver 999")
    summary = tune(trials=2)
    assert (summary.new_trials, summary.retimed_tasks) == (0, 2)
    assert len(stored_trials(final=True)) >= finals + 2
    assert Results(device).basis(TASKS) != basis
    assert tune(trials=2).retimed_tasks == 0


@pytest.mark.parametrize("changed", ["source_hash", "compiler_version"])
def test_outdated_records_are_hints_and_no_results(monkeypatch, changed):
    one = TASKS[:1]
    device = tune(one, trials=4).device
    default = default_config(one[0].workload, device)
    hint = next(x.config for x in ranked_configs(one[0], device) if x.config != default)
    for module in (history, ledger):
        monkeypatch.setattr(module, changed, lambda *_: "changed")
    assert Results(device).best_configs(one) == {}
    assert tune(one, trials=2, seed=5).new_trials == 2
    assert {x.config for x in ranked_configs(one[0], device)} == {default, hint}


def test_two_runs_share_a_store_whose_export_picks_the_same_configs(tmp_path, monkeypatch):
    with ThreadPoolExecutor(2) as threads:
        summaries = list(threads.map(lambda _: tune(trials=2), range(2)))
    assert len(stored_trials()) == sum(summary.new_trials for summary in summaries) >= 4
    device = summaries[0].device
    chosen = Results(device).best_configs(TASKS), Results(device).basis(TASKS)
    export_records(tmp_path / "records.jsonl")
    monkeypatch.setenv("GPUTUNE_DATABASE_URL", f"sqlite:///{tmp_path}/second.db")
    import_records(tmp_path / "records.jsonl")
    assert (Results(device).best_configs(TASKS), Results(device).basis(TASKS)) == chosen
    assert tune(trials=2).new_trials == 0
