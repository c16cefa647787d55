"""--precision fastest. Where a test depends on which mix is faster, it says what the clock saw."""

from dataclasses import replace

import numpy as np
import pytest

import gputune_flow
from gputune_flow.evaluation.accuracy.truth import choosing_cases, make_cases
from gputune_flow.evaluation.results import Ratio
from gputune_flow.graph.mix import SWITCHES, Mix
from gputune_flow.options import ModelOptions, TuningOptions
from gputune_flow.pipeline import build_run, choose
from gputune_flow.pipeline.bench import bench
from gputune_flow.pipeline.build_run import run_build
from gputune_flow.pipeline.extract import extract, quantized_layers
from gputune_flow.pipeline.tune import tune_the_rest
from gputune_flow.workloads import TARGETS, DeviceSpec
from tests.evaluation.short_timing import shorten_timing
from tests.graph.builder import assert_close
from tests.graph.interpreter import interpret, plain_session
from tests.pipeline.test_fewer_bits import IMAGES, extracted_in, weight_types
from tests.runtime.building import normal, read_manifest, save_model

CPU = DeviceSpec("cpu")
# Each layer's share of the output, and so its harm, is set by a factor.
BRANCHES = """g (float[n, 32] x) => (float[n, 16] y) {
    [loud] a = MatMul(x, first)  r = Relu(x)  [quiet] b = MatMul(r, second)
    t = Tanh(x)  [slow] c = MatMul(t, third)  d = Add(b, c)  e = Mul(d, little)  y = Add(a, e) }"""
LITTLE = np.array(0.01, np.float32)
WEIGHTS = {"first": (32, 16), "second": (32, 16), "third": (32, 16), "little": LITTLE}
GAINS = {"loud": 0.3, "quiet": 0.2, "slow": -0.1}
ROWS = normal(24, 32)


def branches(folder, dim="n=1", seed=0, **options):
    np.savez(samples := folder / "samples.npz", x=ROWS)
    path = save_model(folder / "model.onnx", BRANCHES, WEIGHTS, seed)
    options = {"inputs": (str(samples),), "dim": (dim,), "benchmark": False, **options}
    return extract(ModelOptions(model=str(path), target="cpu", precision="fastest", **options))


def quantized_count(loaded):
    workloads = (each.workload for each in loaded.engine.manifest.tasks.values())
    return sum("int8" in str(each) for each in workloads)


@pytest.fixture
def clock(monkeypatch, empty_home):
    """Only int8 is on offer. A mix is the faster the more it quantises, unless `speed` is set."""
    monkeypatch.setitem(
        TARGETS, "cpu", replace(TARGETS["cpu"], quantized_products=(("uint8", "int8"),))
    )
    seen = {"gains": dict(GAINS)}

    def speed_beside(ours, floats, case):
        value = seen.get("speed", 1 + 0.1 * quantized_count(ours))
        doubt = seen.get("doubt", 1)
        return Ratio(value=value, low=value / doubt, high=value * doubt)

    monkeypatch.setattr(choose, "layer_gains", lambda *_: seen["gains"])
    monkeypatch.setattr(choose, "speed_beside", speed_beside)
    return seen


def precisions_in(report):
    return {layer.name: layer.precision for layer in report.mix.layers}


def test_the_search_gets_the_tasks_of_every_precision(tmp_path):
    together = {task.workload for task in extracted_in(tmp_path, "fastest").tasks}
    apart = (extracted_in(tmp_path, each).tasks for each in ("fp32", "int8", "int4"))
    assert together == {task.workload for tasks in apart for task in tasks}


def test_switches_give_what_a_build_of_that_mix_gives(tmp_path):
    extracted = extracted_in(tmp_path, "fastest", dim="n=4")
    first, grouped, wide, last = quantized_layers(extracted, "int8", "int4")
    assert quantized_layers(extracted, "int4") == [wide, last]
    chosen = {grouped: "int8", wide: "int4"}
    mixed = extracted.in_mix(Mix("fp32", chosen))
    assert weight_types(mixed) == ["float32", "float32", "int8", "uint4", "float32"]
    switches = [(first, "int8"), (wide, "int8"), *chosen.items(), (last, "int4")]
    (board,) = extracted.in_mix(Mix("fp32", switches=switches)).programs
    feed, setting = {"x": IMAGES[:4]}, np.array([each in chosen.items() for each in switches])
    expected = interpret(mixed.programs[0], feed)
    assert_close(interpret(board, feed | {SWITCHES: setting}), expected, 1e-5)


def test_no_sample_both_chooses_and_judges(tmp_path):
    extracted = branches(tmp_path, dim="n=1,5")
    source, files = extracted.source, extracted.options.inputs

    def rows(cases):
        samples = (sample for case in cases for sample in case.truth.samples)
        return {row.tobytes() for sample in samples for row in sample.inputs["x"]}

    assert rows(choosing_cases(source, files, None)) == {row.tobytes() for row in ROWS[:12]}
    assert rows(make_cases(source, "fastest", files)) == {row.tobytes() for row in ROWS[12:]}


def test_only_a_layer_with_a_gain_and_little_harm_is_quantised(tmp_path, clock):
    report = run_build(branches(tmp_path, tolerance=1e-3), CPU, None, [], tmp_path)
    assert precisions_in(report) == {"loud": "fp32", "quiet": "int8", "slow": "fp32"}
    loud, quiet, slow = (layer.effects["int8"] for layer in report.mix.layers)
    assert slow.harm is None and quiet.harm < 1e-3 < loud.harm
    assert sorted((x.is_chosen, x.is_within) for x in report.mix.mixes) == [
        *((False, False), (False, True), (True, True))
    ]
    (chosen,) = (each for each in report.mix.mixes if each.is_chosen)
    assert 1e-5 < report.shapes[0].accuracy.worst.error == pytest.approx(chosen.error)
    manifest = read_manifest(tmp_path / "model.gputune")
    assert (manifest.precision, manifest.float_precision) == ("fastest", "fp32")


@pytest.mark.extended
@pytest.mark.parametrize(
    ("tolerance", "speed", "doubt"), [(1e-5, 2.0, 1), (0.1, 1.01, 1), (0.1, 1.2, 1.5)]
)
def test_floats_stay_unless_a_mix_is_within_and_clearly_faster(
    tmp_path, clock, tolerance, speed, doubt
):
    clock.update(speed=speed, doubt=doubt)
    report = run_build(branches(tmp_path, tolerance=tolerance), CPU, None, [], tmp_path)
    assert set(precisions_in(report).values()) == {"fp32"}
    assert report.bundle and report.shapes[0].accuracy.worst.error < 1e-5


@pytest.mark.extended
def test_a_gain_in_doubt_is_timed_until_it_is_clear(tmp_path, clock):
    clock.update(speed=1.2, doubt=1.21)
    report = run_build(branches(tmp_path), CPU, None, [], tmp_path)
    (chosen,) = (each for each in report.mix.mixes if each.is_chosen)
    assert chosen.speed.low == pytest.approx(1.2 / 1.1)


@pytest.mark.extended
def test_a_mix_that_misses_the_tolerance_in_the_end_gives_way_to_floats(
    tmp_path, clock, monkeypatch
):
    def too_bold(extracted, *arguments):
        choice = choose.choose(extracted, *arguments)[1]
        return extracted.in_mix(Mix("fp32", {"loud": "int8"})), choice

    monkeypatch.setattr(build_run, "choose", too_bold)
    report = run_build(branches(tmp_path, tolerance=1e-3), CPU, None, [], tmp_path)
    assert report.bundle and report.shapes[0].accuracy.worst.error < 1e-5
    assert set(precisions_in(report).values()) == {"fp32"}


@pytest.mark.extended
@pytest.mark.parametrize("later", [{}, {"speed": 1.02, "doubt": 1.1}], ids=["quiet", "noisy"])
def test_a_retrained_model_keeps_a_choice_that_is_still_as_fast(tmp_path, clock, later):
    clock["speed"] = 1.2
    first = run_build(branches(tmp_path), CPU, None, [], tmp_path)
    clock.update(later, gains={"loud": -0.1, "quiet": -0.1, "slow": 0.1})
    second = run_build(branches(tmp_path, seed=1), CPU, None, [], tmp_path)
    assert precisions_in(second) == precisions_in(first)
    assert "int8" in precisions_in(first).values()


@pytest.mark.extended
def test_a_range_gets_one_mix(tmp_path, clock, monkeypatch):
    shorten_timing(monkeypatch)
    monkeypatch.setattr("gputune_flow.pipeline.compete._has_lost", lambda shape: False)
    extracted = branches(tmp_path, dim="n=5..8", tolerance=1e-3, benchmark=True)
    report = run_build(extracted, CPU, None, [], tmp_path)
    assert precisions_in(report) == {"loud": "fp32", "quiet": "int8", "slow": "fp32"}
    assert report.shapes[0].over_floats and "ranges" in read_manifest(report.bundle).features
    assert bench(tmp_path / "model.gputune").shapes[0].accuracy.correct
    model, session = gputune_flow.load(report.bundle), plain_session(extracted.source.path)
    for feed in ({"x": ROWS[-count:]} for count in (5, 7, 8)):
        assert_close(model.run(None, feed), session.run(None, feed), 3e-3)


@pytest.mark.extended
def test_only_the_tasks_that_a_mix_adds_get_a_second_search(tmp_path, empty_home):
    new, *searched = tasks = branches(tmp_path).tasks
    assert tune_the_rest(searched, searched, CPU, TuningOptions()) == []
    (summary,) = tune_the_rest(tasks, searched, CPU, TuningOptions(trials=1))
    assert [task.key for task in summary.tasks] == [new.workload.key]


@pytest.mark.extended
def test_with_real_timings_every_layer_is_measured_and_the_result_is_within(
    tmp_path, monkeypatch, empty_home
):
    shorten_timing(monkeypatch)
    extracted = extracted_in(tmp_path, "fastest", tolerance=0.02, benchmark=False)
    report = run_build(extracted, CPU, None, [], tmp_path)
    measured = [set(layer.effects) for layer in report.mix.layers]
    assert measured == [{"int8"}, {"int8"}, {"int8", "int4"}, {"int8", "int4"}]
    (chosen,) = (each for each in report.mix.mixes if each.is_chosen)
    assert report.bundle and chosen.error <= 0.02 and chosen.slowest_speed >= 1


@pytest.mark.gpu
@pytest.mark.parametrize(("tolerance", "floats"), [(0.05, "fp16"), (2e-5, "fp32")])
def test_on_a_gpu_the_floats_are_the_fastest_within_the_tolerance(tmp_path, tolerance, floats):
    extracted = extracted_in(tmp_path, "fastest", dim="n=2", target="cuda", tolerance=tolerance)
    report = run_build(extracted, DeviceSpec("cuda"), None, [], tmp_path)
    assert report.bundle and report.mix.floats == floats
