"""`gputune tune` with no Prefect server set up."""

import socket

import pytest
from filelock import FileLock

import gputune_flow
from gputune_flow.options import DeviceOptions, ModelOptions, TuningOptions
from gputune_flow.orchestration.fleet import prefect_internals
from gputune_flow.orchestration.flows import dispatch
from gputune_flow.orchestration.local import run_tune
from gputune_flow.pipeline.extract import extract
from gputune_flow.records.store import Store
from gputune_flow.report import read_report
from tests.export.cases import open_export
from tests.orchestration.harness import Command, recorded, save_model, save_slow_model
from tests.pipeline.test_fewer_bits import IMAGES, extracted_in
from tests.runtime.building import assert_same


@pytest.fixture
def tune(tmp_path):
    def start(*arguments, save=save_model, **environment):
        return Command(
            tmp_path,
            *("tune", save(tmp_path / "net.onnx"), "--target", "cpu"),
            *("--out", "out", *arguments),
            GPUTUNE_HOME=tmp_path / "gputune",
            PREFECT_HOME=tmp_path / "prefect",
            **environment,
        )

    return start


def has_trials(tmp_path):
    path = tmp_path / "gputune/records.db"
    if not path.exists():
        return False
    with Store(f"sqlite:///{path}") as store:
        return store.count_trials() > 0


def test_a_quiet_run_is_recorded_in_prefect_and_leaves_nothing_running(tune, tmp_path):
    (tmp_path / "uvicorn.py").write_text("raise SystemExit('a file of the user was imported')")
    with tune("--trials", 2, "--quiet") as command:
        assert (command.finish(), command.output) == (0, "")
    assert read_report(tmp_path / "out").tuning.new_trials > 0
    flows = "SELECT flow.name, state_type FROM flow_run JOIN flow ON flow.id = flow_id"
    assert recorded(tmp_path, flows) == {
        (name, "COMPLETED") for name in ("tune-model", "tune-shard", "build-model")
    }
    stages = ("load and extract", "building", "verifying", "benchmarking", "publish")
    tasks = recorded(tmp_path, "SELECT name, state_type FROM task_run")
    assert tasks >= {(name, "COMPLETED") for name in stages}
    ((key, page),) = recorded(tmp_path, "SELECT key, data FROM artifact WHERE type = 'markdown'")
    assert key.startswith("net-1x3x16x16-fp32-")
    assert "data:image/" in page


@pytest.mark.extended
@pytest.mark.parametrize("how", ["ctrl-c", "kill"])
def test_a_stopped_run_leaves_no_process(tune, tmp_path, how):
    with tune("--trials", 500, "--time-budget", "10m", save=save_slow_model) as command:
        command.wait_until(lambda: has_trials(tmp_path), "the first trial")
        assert command.family("server_process")
        if how == "ctrl-c":
            assert command.interrupt() == 130
            assert recorded(tmp_path, "SELECT state_type FROM flow_run") == {("CRASHED",)}
        else:
            command.process.kill()
            assert command.finish() == -9
    assert not (tmp_path / "out/model.gputune").exists()


@pytest.mark.extended
def test_each_kind_of_device_has_its_own_shards_and_report(empty_home, tmp_path, monkeypatch):
    """The processor stands in for three GPUs, one of which another run holds at first."""
    (cpu,) = dispatch.local_slots("cpu")
    kinds = {"a": "Big GPU", "b": "Big GPU", "c": "Small GPU"}
    slots = [cpu.model_copy(update={"name": x, "uuid": x, "kind": kinds[x]}) for x in kinds]
    monkeypatch.setattr(dispatch, "local_slots", lambda *_: slots)
    other_run = FileLock(empty_home / "locks/b.lock", thread_local=False)
    other_run.acquire()
    stages = []

    def on_stage(stage):
        stages.append(stage)
        if stage.startswith("waiting"):
            other_run.release()

    extracted = extract(ModelOptions(model=str(save_model(tmp_path / "net.onnx")), target="cpu"))
    reports = run_tune(
        extracted, TuningOptions(trials=1), DeviceOptions(), tmp_path, None, on_stage
    )
    assert "waiting for another run to leave b" in stages
    shares = {
        folder.name: {each.device: each.tasks for each in report.tuning.devices}
        for folder, report in reports.items()
    }
    assert {name: set(each) for name, each in shares.items()} == {
        "big-gpu": {"a", "b"},
        "small-gpu": {"c"},
    }
    assert {sum(each.values()) for each in shares.values()} == {len(extracted.tasks)}
    assert all((folder / "model.gputune").exists() for folder in reports)


@pytest.mark.extended
def test_a_configured_server_that_is_down_is_named_without_its_password(tune):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}/api"
        with tune(PREFECT_API_URL=f"http://me:hunter2@{address}") as command:
            assert command.finish() == 1
    assert f"Cannot use the Prefect server at http://{address}" in command.output
    assert "hunter2" not in command.output


@pytest.mark.extended
def test_an_untested_prefect_takes_the_public_way(empty_home, tmp_path, monkeypatch):
    monkeypatch.setattr(prefect_internals, "TESTED_VERSIONS", ())
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))
    extracted = extract(ModelOptions(model=str(save_model(tmp_path / "net.onnx")), target="cpu"))
    (report,) = run_tune(extracted, TuningOptions(trials=1), DeviceOptions(), tmp_path).values()
    assert report.bundle and not (tmp_path / "prefect/prefect.db.lock").exists()
    assert recorded(tmp_path, "SELECT state_type FROM flow_run") == {("COMPLETED",)}
    assert ("publish", "COMPLETED") in recorded(tmp_path, "SELECT name, state_type FROM task_run")


@pytest.mark.extended
@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_a_retrained_model_in_fewer_bits_needs_no_trials_and_is_exported(
    empty_home, gputune, tmp_path, precision
):
    trials = []
    for seed, images in enumerate((IMAGES, 9 * IMAGES)):  # the first scales would clip the second
        extracted = extracted_in(tmp_path, precision, images, seed, "n=2", benchmark=False)
        reports = run_tune(extracted, TuningOptions(trials=1), DeviceOptions(), tmp_path / "out")
        (report,) = reports.values()
        assert report.bundle and report.precision == precision
        trials.append(report.tuning.new_trials)
    assert trials[0] > 0 == trials[1]
    assert gputune("export", report.bundle, "--to", tmp_path / "export").code == 0
    feed = {"x": images[-2:]}
    results = open_export(tmp_path / "export").run(None, feed)
    assert_same(results, gputune_flow.load(report.bundle).run(None, feed))
