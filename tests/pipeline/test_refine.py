from dataclasses import replace

import pytest

from gputune_flow.devices.device import open_device
from gputune_flow.errors import GputuneError
from gputune_flow.kernels.catalog import default_config, source_hash
from gputune_flow.kernels.compile_cache import compiler_version
from gputune_flow.options import TuningOptions
from gputune_flow.pipeline.build import assemble
from gputune_flow.pipeline.refine import refine, refine_seconds
from gputune_flow.plan import kernel_library as kernels
from gputune_flow.records.entries import Trial
from gputune_flow.records.store import open_store
from gputune_flow.runtime.engine import Engine
from gputune_flow.runtime.model import Model
from gputune_flow.workloads import Config, DeviceSpec
from tests.plan.handicaps import handicapped_kernel
from tests.runtime.building import (
    LAYER_WEIGHTS,
    LAYERS,
    assert_same,
    extract_from,
    layers_feed,
    normal,
    save_model,
    truth,
)

SPEC = DeviceSpec("cpu")
OPTIONS = TuningOptions()


@pytest.fixture(autouse=True)
def empty_store(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUTUNE_DATABASE_URL", f"sqlite:///{tmp_path / 'records.db'}")


@pytest.fixture
def source(tmp_path):
    return save_model(tmp_path / "m.onnx", LAYERS, LAYER_WEIGHTS)


def record(task, extra_knobs=(), **result):
    """Store a trial of the task's default config, and return that config."""
    device = open_device(SPEC).info
    default = default_config(task.workload, device)
    config = Config.of(default.template, default.knobs | dict(extra_knobs))
    trial = Trial(
        workload=task.workload.key,
        device=device.key,
        config=config,
        source_hash=source_hash("cpu", config.template),
        compiler=compiler_version("cpu"),
        **result,
    )
    with open_store() as store:
        store.add([device, task.workload, trial])
    return config


def outputs_of(refined, feed, spec=SPEC):
    bundle = assemble(refined.extracted, spec, refined.configs, refined.choices)
    return Model(Engine(bundle, spec)).run(None, feed)


def chosen(refined):
    (choices,) = refined.choices.values()
    return refined.configs | choices


def test_choices_in_the_whole_model_are_made_once_and_reused(source, tmp_path, monkeypatch):
    monkeypatch.setattr(kernels, "make_kernel", handicapped_kernel)
    extracted = extract_from(source)
    first, second = extracted.tasks
    key = first.workload.key
    best_alone = record(first, {"slow": 1}, seconds=1.0e-6)
    best_in_model = record(first, seconds=1.1e-6)
    record(second, seconds=1e-6)
    assert chosen(refine(extracted, SPEC, None, 0))[key] == best_alone

    refined = refine(extracted, SPEC, OPTIONS, 60)
    assert (chosen(refined)[key], refined.new_trials) == (best_in_model, 1)
    assert refined.after_ms < refined.before_ms
    assert_same(outputs_of(refined, layers_feed(1)), truth(source, layers_feed(1)))

    renamed = LAYERS.replace("hidden", "other")
    retrained = extract_from(save_model(tmp_path / "new.onnx", renamed, LAYER_WEIGHTS, seed=5))
    for options in (OPTIONS, None):
        again = refine(retrained, SPEC, options, 60)
        assert (chosen(again), again.new_trials) == (chosen(refined), 0)
        assert again.after_ms == refined.after_ms
    for options in (TuningOptions(retune=True), TuningOptions(keep_searching=True)):
        again = refine(extracted, SPEC, options, 60)
        assert (chosen(again), again.new_trials) == (chosen(refined), 1)

    newer = record(first, {"scratch": 64}, seconds=0.5e-6)
    assert chosen(refine(extracted, SPEC, None, 0))[key] == newer


def test_a_pass_that_never_ran_is_made_up_for_by_the_next_run(source, monkeypatch):
    monkeypatch.setattr(kernels, "make_kernel", handicapped_kernel)
    extracted = extract_from(source)
    record(extracted.tasks[0], {"slow": 1}, seconds=1.0e-6)
    record(extracted.tasks[0], seconds=1.1e-6)
    assert refine(extracted, SPEC, OPTIONS, 0).new_trials == 0
    assert refine(extracted, SPEC, OPTIONS, 60).new_trials == 1


def test_a_choice_belongs_to_its_bucket(source, monkeypatch):
    extracted = extract_from(source, dim=["batch=1"])
    (bucket,), (first, _) = extracted.buckets, extracted.tasks
    twin = replace(bucket)  # the same tasks, in another bucket
    monkeypatch.setattr(kernels, "make_kernel", handicapped_kernel)
    other = record(first, {"slow": 1}, seconds=1e-6)
    extracted = replace(extracted, buckets=(bucket, twin))
    plans = assemble(extracted, SPEC, {}, {twin: {first.workload.key: other}}).manifest.plans
    (ours, shared), (theirs, same) = ([x.launches for x in plan.kernels] for plan in plans)
    assert ours != theirs and shared == same


def test_a_task_with_no_working_candidate_falls_back(source):
    extracted = extract_from(source)
    record(extracted.tasks[1], status="fault", reason="segmentation fault")
    refined = refine(extracted, SPEC, OPTIONS, 0)
    (node,) = refined.extracted.programs[0].fallback_nodes
    assert node.op_type == "MatMul"
    assert "segmentation fault" in node.reason
    assert list(refined.configs) == [extracted.tasks[0].workload.key]
    assert_same(outputs_of(refined, layers_feed(1)), truth(source, layers_feed(1)))


def test_a_failing_step_that_stands_for_no_node_is_an_error(source):
    extracted = extract_from(source)
    record(extracted.tasks[1], status="timeout")
    (program,) = extracted.programs
    nameless = replace(program, steps=tuple(replace(step, nodes=()) for step in program.steps))
    buckets = (replace(extracted.buckets[0], program=nameless),)
    with pytest.raises(GputuneError, match=r"cannot take over.*timeout"):
        refine(replace(extracted, buckets=buckets), SPEC, None, 0)


def test_the_pass_gets_the_rest_of_a_given_budget_but_a_share_of_the_default(source):
    extracted = extract_from(source)
    assert refine_seconds(TuningOptions(time_budget=70), extracted, spent=10) == 60
    assert refine_seconds(OPTIONS, extracted, spent=10) == pytest.approx(0.3 * 70)


@pytest.mark.gpu
def test_overlaps_are_tried_in_a_real_graph_around_a_segment(tmp_path):
    text = """chain (float[64, 64] x) => (float[64, 64] y) {
        product = MatMul(x, w)
        weights = Softmax(product)
        mixed = MatMul(weights, w)
        bent = Atan(mixed)
        y = MatMul(bent, w)
    }"""
    source = save_model(tmp_path / "m.onnx", text, {"w": (64, 64)})
    spec = DeviceSpec("cuda")
    refined = refine(extract_from(source, "cuda"), spec, OPTIONS, 20)
    assert refined.new_trials > 0 or open_device(spec).info.architecture < "sm_90"
    feed = {"x": normal(64, 64)}
    assert_same(outputs_of(refined, feed, spec), truth(source, feed))
