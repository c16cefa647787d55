import json
import time
from dataclasses import replace

import numpy as np
import psutil
import pytest

import gputune_flow
from gputune_flow.bundle.archive import open_bundle
from gputune_flow.devices.cpu.stream import CpuStream
from gputune_flow.evaluation.accuracy.stored_checks import verify
from gputune_flow.evaluation.timing.two_bundles import time_beside
from gputune_flow.options import TuningOptions
from gputune_flow.pipeline import benchmark, build_run, compete
from gputune_flow.pipeline.bench import bench
from gputune_flow.pipeline.build_run import run_build
from gputune_flow.pipeline.report import summarise_search
from gputune_flow.pipeline.tune import tune_shard
from gputune_flow.report import details, read_report, to_markdown
from gputune_flow.search.summary import ShardSummary
from gputune_flow.workloads import DeviceSpec
from tests.evaluation.short_timing import shorten_timing
from tests.runtime.building import (
    CASES,
    LAYER_WEIGHTS,
    LAYERS,
    TARGETS,
    assert_same,
    extract_from,
    layers_feed,
    save_model,
    truth,
)

CPU = DeviceSpec("cpu")


@pytest.fixture(autouse=True)
def _short_timing(monkeypatch):
    shorten_timing(monkeypatch)
    # On a busy machine, ONNX Runtime can win on models this small and replace the kernels.
    monkeypatch.setattr(compete, "_has_lost", lambda _: False)


@pytest.fixture
def layers(tmp_path):
    return save_model(tmp_path / "layers.onnx", LAYERS, LAYER_WEIGHTS)


@pytest.mark.parametrize("target", TARGETS)
def test_several_shapes_are_built_verified_timed_and_written(layers, tmp_path, target):
    np.savez(tmp_path / "samples.npz", **layers_feed(3))
    inputs = (str(tmp_path / "samples.npz"),)
    extracted = extract_from(layers, target, dim=("batch=1,8",), inputs=inputs)
    out, stages, children = tmp_path / "out", [], psutil.Process().children()
    report = run_build(extracted, DeviceSpec(target), None, [], out, stages.append)

    assert stages == [
        "refining",
        "building",
        "finding the baseline",
        "finding the baseline: the model as it is",
        "verifying",
        "benchmarking",
    ]
    assert sorted(x.name for x in out.iterdir()) == ["model.gputune", "report.html", "report.json"]
    assert psutil.Process().children() == children
    assert read_report(out) == report
    stored = json.loads((out / "report.json").read_text())
    assert stored["speedup"] == stored["baseline"]["median_ms"] / stored["tuned"]["median_ms"]
    assert stored["verdict"] in ("faster", "same", "slower")
    assert (stored["tuning"]["new_trials"], stored["fallback_nodes"]) == (0, [])
    assert [(x.accuracy.samples, x.accuracy.random_inputs) for x in report.shapes] == [
        (3, False),
        (2, True),
    ]
    for shape in report.shapes:
        assert shape.replay and shape.ort_default and shape.launches >= 2
        assert bool(shape.with_transfers) == ("CUDA graph" in shape.baseline.setup)
        assert bool(shape.with_transfers) == (target == "cuda")
        assert bool(shape.baseline_with_transfers) == (target == "cuda")
        assert (shape.tuned_memory_bytes is None) == (target == "cpu")
        assert (shape.baseline_memory_bytes is None) == (target == "cpu")
        assert sum(row.share for row in shape.profile) == pytest.approx(1)
    feed = layers_feed(8, seed=5)
    assert_same(gputune_flow.load(report.bundle).run(None, feed), truth(layers, feed))


def test_an_incorrect_build_is_reported_and_never_replaces_a_bundle(layers, tmp_path, monkeypatch):
    monkeypatch.setattr(build_run, "repair", lambda *failed: failed)
    out = tmp_path / "out"
    good = run_build(extract_from(layers), CPU, None, [], out)
    published = (out / "model.gputune").read_bytes()
    other = extract_from(save_model(tmp_path / "other.onnx", LAYERS, LAYER_WEIGHTS, seed=7))
    miscompiled = replace(extract_from(layers), buckets=other.buckets)

    report = run_build(miscompiled, CPU, None, [], out)
    assert (report.verdict, report.bundle, report.speedup) == ("incorrect", None, None)
    assert (out / "model.gputune").read_bytes() == published
    assert any("earlier run" in warning for warning in report.warnings)
    assert not any("magnify" in warning for warning in report.warnings)
    assert (
        f"The verdict was {good.verdict}, and is now incorrect" in (out / "report.html").read_text()
    )

    run_build(miscompiled, CPU, None, [], tmp_path / "fresh")
    assert not (tmp_path / "fresh" / "model.gputune").exists()


def test_a_stopped_benchmark_leaves_the_verified_bundle(layers, tmp_path, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(benchmark, "race", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run_build(extract_from(layers), CPU, None, [], tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["model.gputune"]
    assert all(result.correct for result in verify(tmp_path / "out").values())


def test_without_the_benchmark_a_build_is_verified_and_not_timed(layers, tmp_path):
    stages = []
    report = run_build(
        extract_from(layers, benchmark=False), CPU, None, [], tmp_path, stages.append
    )
    assert stages == ["refining", "building", "verifying"]
    assert (report.verdict, report.tuned, report.shapes[0].setups) == (None, None, [])
    assert report.shapes[0].accuracy.correct and report.bundle


def test_a_range_gets_one_verdict_from_sizes_that_stand_for_its_traffic(layers, tmp_path):
    (tmp_path / "sizes.csv").write_text("batch,count\n3,75\n20,25\n")
    extracted = extract_from(layers, traffic=str(tmp_path / "sizes.csv"))
    report = run_build(extracted, CPU, None, [], tmp_path)
    (shape,) = report.shapes
    assert [each.sizes for each in shape.by_size] == ["batch=3"] * 6 + ["batch=20"] * 2
    assert all(each.tuned_ms > 0 < each.baseline_ms for each in shape.by_size)
    assert shape.input_shapes["x"] == ["3..20", 64]
    assert "fixed dimensions" not in shape.baseline.setup
    assert "Median latency in ms, by size" in (tmp_path / "report.html").read_text()
    assert read_report(tmp_path) == report
    assert bench(tmp_path).shapes[0].input_shapes == shape.input_shapes
    assert list(time_beside(tmp_path, tmp_path, CPU)) == ["batch=3..20"]


def test_after_a_search_the_report_explains_it(layers, tmp_path, empty_home):
    extracted, options = extract_from(layers, dim=("batch=64",)), TuningOptions(trials=4)
    summary = tune_shard(extracted.tasks, CPU, options, 2)
    report = run_build(extracted, CPU, options, [summary], tmp_path / "out")
    tuning = report.tuning
    assert tuning.new_trials >= summary.new_trials > 0
    assert tuning.seconds == summary.seconds + tuning.seconds_by_activity["whole model"]
    assert {"compiling", "measuring", "ranking", "waiting"} <= tuning.seconds_by_activity.keys()
    assert [device.busy_seconds for device in tuning.devices] == [summary.busy_seconds]
    (section,) = details.search(report)
    assert sum(int(row[2]) for row in section.blocks[-1].rows) == tuning.new_trials
    all_defaults = any("default config" in note for note in report.notes)
    assert (report.shapes[0].untuned is None) == all_defaults


def test_devices_tune_side_by_side_and_each_takes_its_shards_in_turn():
    shards = [("a", 5, 10, 1.0), ("b", 6, 30, 0.0), ("a", 2, 0, None)]
    tuning = summarise_search(
        [
            ShardSummary(label=label, seconds=seconds, new_trials=trials, rank_correlation=rank)
            for label, seconds, trials, rank in shards
        ]
    )
    assert (tuning.seconds, tuning.new_trials, tuning.ranking.correlation) == (7, 40, 0.25)


@pytest.mark.parametrize("target", TARGETS)
def test_fallbacks_random_outputs_and_shapes_that_depend_on_data(tmp_path, target):
    text = """odd (float[4, 8] x) => (float[4, 8] noisy, int64[2, ?] places, int64[4, 1] best) {
        noise = RandomNormalLike(x)
        noisy = Add(x, noise)
        positive = Relu(x)
        places = NonZero(positive)
        best = ArgMax <axis = 1> (x)
    }"""
    extracted = extract_from(save_model(tmp_path / "odd.onnx", text), target)
    report = run_build(extracted, DeviceSpec(target), None, [], tmp_path / "out")
    assert report.verdict in ("faster", "same", "slower"), report.shapes[0].setups
    assert {"RandomNormalLike", "NonZero"} <= {node.op_type for node in report.fallback_nodes}
    assert all(node.reason for node in report.fallback_nodes)
    markdown = to_markdown(report)
    for words in ("not verifiable", "no conv or matmul", "random inputs only"):
        assert words in markdown
    assert all(result.correct for result in verify(tmp_path / "out").values())


def test_hostile_names_go_through_every_stage(tmp_path):
    report = run_build(extract_from(CASES / "hostile_names.onnx"), CPU, None, [], tmp_path)
    assert report.verdict != "incorrect"
    assert "<script" not in (tmp_path / "report.html").read_text()
    assert read_report(tmp_path) == report


def test_a_delay_at_start_up_shows_as_start_up_and_in_no_kernel(layers, tmp_path, monkeypatch):
    delay, record, pending = 3.5, CpuStream.record, [True]

    def record_with_slow_first_launch(stream, work):
        return record(
            stream, [lambda: time.sleep(delay if pending and pending.pop() else 0), *work]
        )

    monkeypatch.setattr(build_run, "compete", lambda _, *ours: (*ours, []))
    monkeypatch.setattr(CpuStream, "record", record_with_slow_first_launch)
    report = run_build(extract_from(layers), CPU, None, [], tmp_path / "out")
    assert report.startup.seconds["first inference"] >= delay
    assert any("abnormal" in each and "first inference" in each for each in report.warnings)
    (shape,) = report.shapes
    assert sum(row.time_us * row.count for row in shape.profile) < delay * 1e6 / 10
    assert shape.tuned.mean_ms * shape.tuned.runs < delay * 1e3


def test_a_classifier_with_strings_and_maps_is_verified_from_its_bundle(tmp_path):
    text = """classic (float[2, 3] x, string[2] words)
        => (int64[2] label, seq(map(int64, float)) scores, string[2] same) {
        label, odds = ai.onnx.ml.LinearClassifier <
            coefficients = [1.0, 0.0, 2.0, -1.0, 1.0, 0.0], intercepts = [0.0, 0.5],
            classlabels_ints = [4, 5]
        > (x)
        scores = ai.onnx.ml.ZipMap <classlabels_int64s = [4, 5]> (odds)
        same = Identity(words)
    }"""
    report = run_build(extract_from(save_model(tmp_path / "m.onnx", text)), CPU, None, [], tmp_path)
    assert report.speedup > 0
    (accuracy,) = verify(tmp_path).values()
    assert accuracy.correct
    assert [output.rule for output in accuracy.outputs] == ["near_ties", "relative_l2", "exact"]


@pytest.mark.parametrize(
    ("more", "tolerance", "optimised"),
    [("Identity", None, True), ("Identity", 1e-12, False), ("RandomNormalLike", None, False)],
)
def test_segments_are_optimised_only_if_shown_to_be_correct(tmp_path, more, tolerance, optimised):
    # ONNX Runtime folds the gains into the weights, which rounds differently.
    tensor = "float[1, 8, 2, 2, 4, 4]"  # no kernel takes four spatial axes
    text = f"""cube ({tensor} x) => ({tensor} y, {tensor} z) {{
        filtered = Conv(x, w)
        scaled = Mul(filtered, gains)
        y = Conv(scaled, w)
        z = {more}(x)
    }}"""
    weights = {"w": (8, 8, 1, 1, 1, 1), "gains": (8, 1, 1, 1, 1)}
    model = save_model(tmp_path / "m.onnx", text, weights)
    report = run_build(extract_from(model, tolerance=tolerance), CPU, None, [], tmp_path)
    with open_bundle(report.bundle) as bundle:
        assert {segment.optimize for segment in bundle.manifest.plans[0].segments} == {optimised}
    assert all(result.correct for result in verify(tmp_path).values())
