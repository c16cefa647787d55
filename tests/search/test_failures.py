"""Nothing stops a search: faulty kernels, a faulty device, kills and a full disk."""

import itertools
import random
import resource
import subprocess
import sys
from collections import defaultdict

import pytest

from benchmarks.kill_and_resume import kill_once, resume_to_the_end
from gputune_flow.devices.device import open_device
from gputune_flow.measure import runner
from gputune_flow.measure.device_process import DeviceProcess
from gputune_flow.measure.harness import check_config
from gputune_flow.measure.runner import KNOWN_GOOD
from gputune_flow.options import ModelOptions, TuningOptions
from gputune_flow.pipeline.build_run import run_build
from gputune_flow.pipeline.extract import extract
from gputune_flow.search.results import Results
from gputune_flow.workloads import DeviceSpec
from tests.measure.faults import FAILURES, inject, inject_statements
from tests.search.tuning import TASKS, stored_trials, tune

pytestmark = pytest.mark.usefixtures("empty_store")
PROGRAM = [sys.executable, "-m", "tests.search.tuning"]


@pytest.fixture(autouse=True)
def in_the_repository(request, monkeypatch):
    monkeypatch.chdir(request.config.rootpath)


@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_third_of_the_candidates_are_faulty(monkeypatch, target):
    fates = itertools.cycle(fate for failure in FAILURES for fate in (failure, None, None))
    fate_of = defaultdict(lambda: next(fates))
    inject(monkeypatch, lambda work, config: work != KNOWN_GOOD and fate_of[work.key, config])
    summary = tune(target=target, trials=7, time_budget=300)
    assert summary.failures == dict.fromkeys(FAILURES, 1)
    for trial in (*stored_trials(), *stored_trials(final=True)):
        assert trial.status == (fate_of[trial.workload, trial.config] or "ok")
    named = next(warning for warning in summary.warnings if "compile error" in warning)
    assert TASKS[0].workload.describe() in named
    assert summary.device.name in named
    for task in TASKS:
        winner = Results(summary.device).best_configs(TASKS)[task.workload.key]
        assert fate_of[task.workload.key, winner] is None
        check_config(open_device(DeviceSpec(target)), task.workload, winner)


def test_a_task_with_no_working_candidate_is_named(monkeypatch):
    broken, sound = (task.workload for task in TASKS)
    inject(monkeypatch, lambda workload, _: workload == broken and "wrong_result")
    summary = tune(trials=2)
    assert summary.diagnosis is None
    assert list(Results(summary.device).best_configs(TASKS)) == [sound.key]
    assert "2 failed" in Results(summary.device).unworkable_tasks(TASKS)[broken.key]


def test_a_device_that_starts_failing_is_blamed_and_no_config(monkeypatch, tmp_path):
    """Every kernel crashes once a file exists, but for the tiny known-good one."""
    marker = tmp_path / "broken"
    crash = f'int access(const char *, int); if (!access("{marker}", 0)) __builtin_trap();'
    inject_statements(monkeypatch, crash)
    monkeypatch.setattr(runner, "FAILURES_IN_A_ROW", 3)
    measure = DeviceProcess.measure

    def measure_then_break(*arguments):  # in the device's thread, so before its next job starts
        measurements = measure(*arguments)
        marker.touch()
        return measurements

    monkeypatch.setattr(DeviceProcess, "measure", measure_then_break)
    summary = tune(trials=8)
    assert "known-good kernel fails" in summary.diagnosis
    assert summary.device.name in summary.diagnosis
    assert [trial.status for trial in stored_trials()] == ["ok"]
    assert (summary.new_trials, summary.failures) == (1, {})


@pytest.mark.parametrize("failure", ["fault", "compile_error"])
def test_a_machine_on_which_nothing_works_stops_at_once(monkeypatch, failure):
    inject(monkeypatch, lambda *_: failure)
    assert "known-good kernel" in tune().diagnosis
    assert stored_trials() == []


def test_timings_that_disagree_are_marked(monkeypatch):
    uneven = "static int runs; nanosleep(&(struct timespec){0, 3000000 << runs++ % 5}, 0);"
    inject_statements(monkeypatch, uneven)
    assert tune(TASKS[:1], trials=1).disturbed_trials == 1
    assert stored_trials()[0].disturbed


@pytest.mark.extended
def test_the_time_limit_grows_with_the_default_configs_time(monkeypatch):
    """A run of 2.5 s is no hang where the default config takes 20 ms."""
    pause = "nanosleep(&(struct timespec){%s}, 0);"
    inject_statements(monkeypatch, pause % "0, 20000000")
    tune(TASKS[:1], trials=1)
    inject_statements(monkeypatch, "static int runs; if (!runs++) " + pause % "2, 500000000")
    assert [task.new_trials for task in tune(trials=2).tasks] == [1, 2]
    statuses = [x.status for x in stored_trials() if x.workload == TASKS[0].workload.key]
    assert statuses == ["ok", "ok"]
    assert "timeout" in [trial.status for trial in stored_trials()]


@pytest.mark.extended
def test_kills_lose_no_trial_and_leave_no_process(tmp_path):
    moments, command = random.Random(0), [*PROGRAM, "5"]
    for _ in range(3):
        kill_once(command, tmp_path, moments.uniform(1.5, 3.5))
    assert resume_to_the_end(command, tmp_path) >= 10


@pytest.mark.extended
def test_a_full_disk_is_explained_and_the_same_command_resumes():
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    ended = subprocess.run(
        [*PROGRAM, "8"], preexec_fn=limit_file_size, capture_output=True, text=True
    )
    assert ended.returncode == 1
    assert "Free some disk space" in ended.stderr
    assert "Traceback" not in ended.stderr
    kept = stored_trials()
    assert 0 < len(kept) < 16
    assert tune(trials=8).new_trials > 0
    assert stored_trials()[: len(kept)] == kept


@pytest.mark.extended
def test_the_model_is_correct_whatever_its_candidates_do(monkeypatch, tmp_path):
    extracted = extract(ModelOptions(model="models/tiny_cnn.onnx", target="cpu", dim=("batch=1",)))
    hopeless = next(task.workload for task in extracted.tasks if task.workload.kind == "conv")
    fates = itertools.cycle(["compile_error", None, None, "wrong_result", None, None])
    fate_of = defaultdict(lambda: next(fates))

    def failure_of(workload, config):
        if workload == hopeless:
            return "fault"
        return workload.kind == "conv" and fate_of[workload.key, config]

    inject(monkeypatch, failure_of)
    summary = tune(extracted.tasks, trials=2)
    report = run_build(
        extracted, DeviceSpec("cpu"), TuningOptions(time_budget=1), [summary], tmp_path
    )
    assert report.verdict != "incorrect"
    assert report.bundle
    assert report.tuning.failures["fault"] == 2
    assert any("no kernel for conv" in node.reason for node in report.fallback_nodes)
