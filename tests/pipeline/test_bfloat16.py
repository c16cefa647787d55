"""--precision bf16."""

import re
from dataclasses import replace

import numpy as np
import pytest

import gputune_flow
from gputune_flow.errors import BadInputError
from gputune_flow.evaluation.accuracy.rules import BFLOAT16_LIMIT
from gputune_flow.graph.lowering import lower
from gputune_flow.options import ModelOptions
from gputune_flow.pipeline.bench import bench
from gputune_flow.pipeline.build import assemble
from gputune_flow.pipeline.build_run import run_build
from gputune_flow.pipeline.extract import extract
from gputune_flow.runtime.engine import Engine
from gputune_flow.workloads import TARGETS, DeviceSpec
from tests.evaluation.short_timing import shorten_timing
from tests.graph.builder import assert_close
from tests.graph.interpreter import interpret, plain_session
from tests.graph.random_graphs import random_graph
from tests.models.bundles import runner_of
from tests.pipeline.test_fewer_bits import IMAGES, extracted_in, weight_types
from tests.runtime.building import (
    LAYER_WEIGHTS,
    LAYERS,
    extract_from,
    normal,
    read_manifest,
    save_model,
)
from tests.source.test_restating import BFLOAT16, STORED

CPU = DeviceSpec("cpu")
ON_CUDA = (
    pytest.param("emulator", marks=pytest.mark.extended),
    pytest.param("cuda", marks=pytest.mark.gpu),
)


def test_weights_and_the_values_between_kernels_are_bfloat16(tmp_path):
    extracted = extracted_in(tmp_path, "bf16", dim="n=8")
    assert weight_types(extracted) == ["bfloat16"] * 5
    (program,) = extracted.programs
    stored = [each.dtype for step in program.steps for each in step.workload.outputs]
    assert set(stored[:-1]) == {"bfloat16"} and stored[-1] == "float32"
    feed = {"x": IMAGES[:8]}
    truths = plain_session(extracted.source.path).run(None, feed)
    assert_close(interpret(program, feed), truths, 0.01)


@pytest.mark.parametrize("seed", range(6))
def test_random_graphs_stay_within_the_limit(seed):
    g, outputs = random_graph(seed)
    results = interpret(lower(g.variant(*outputs).model, "cpu", "bf16"), g.feeds)
    assert_close(results, [each.array for each in outputs], BFLOAT16_LIMIT)


def test_a_bfloat16_model_takes_bf16_where_the_target_has_it(tmp_path, monkeypatch):
    path = save_model(tmp_path / "m.onnx", BFLOAT16, {"w": STORED})
    asked = ModelOptions(model=str(path), target="cpu")
    assert extract(asked).precision == "bf16"
    assert extract(asked.model_copy(update={"target": "cuda"})).precision == "bf16"
    monkeypatch.setitem(TARGETS, "cpu", replace(TARGETS["cpu"], precisions=("fp32",)))
    assert extract(asked).precision == "fp32"
    with pytest.raises(BadInputError, match=r"--precision bf16 .* which takes fp32, int8"):
        extract(asked.model_copy(update={"precision": "bf16"}))


@pytest.mark.parametrize("target", ON_CUDA)
def test_a_bfloat16_model_is_right_on_the_cuda_kernels(tmp_path, target):
    path = save_model(tmp_path / "m.onnx", BFLOAT16, {"w": STORED})
    feed = {"x": normal(5, 128), "shift": normal(5, 96)}
    truths = plain_session(extract_from(path, dim=["n=5"]).source.path).run(None, feed)
    assert_close(runner_of(path, target, "bf16", dim=["n=5"])(feed), truths, 0.01)


@pytest.mark.parametrize("target", [pytest.param("cpu", marks=pytest.mark.extended), *ON_CUDA])
def test_values_beyond_float16_pass_between_kernels(tmp_path, target):
    weights = {"first": normal(64, 128) * 1e6, "second": normal(128, 32) / 1e6}
    path = save_model(tmp_path / "m.onnx", LAYERS, weights)
    feed = {"x": normal(3, 64), "shift": normal(3, 128)}
    results = runner_of(path, target, "bf16", dim=["batch=3"])(feed)
    assert_close(results, plain_session(path).run(None, feed), 0.01)


@pytest.mark.extended
def test_a_repair_says_which_tolerance_would_spare_it(tmp_path):
    path = save_model(tmp_path / "m.onnx", LAYERS, LAYER_WEIGHTS)
    asked = {"model": str(path), "target": "cpu", "precision": "bf16", "benchmark": False}
    strict = run_build(extract(ModelOptions(tolerance=1e-4, **asked)), CPU, None, [], tmp_path)
    error = float(re.search(r"That build was (\S+) off", " ".join(strict.notes))[1])
    loose = extract(ModelOptions(tolerance=1.1 * error, **asked))
    assert strict.fallback_nodes and not run_build(loose, CPU, None, [], tmp_path).fallback_nodes


@pytest.mark.extended
def test_a_range_is_built_judged_and_half_the_size(tmp_path, monkeypatch):
    shorten_timing(monkeypatch)
    monkeypatch.setattr("gputune_flow.pipeline.compete._has_lost", lambda shape: False)
    path = save_model(tmp_path / "m.onnx", LAYERS, LAYER_WEIGHTS)
    asked = {"model": str(path), "target": "cpu", "dim": ("batch=5..8",)}
    report = run_build(extract(ModelOptions(precision="bf16", **asked)), CPU, None, [], tmp_path)
    worst = report.shapes[0].accuracy.worst
    assert 1e-4 < worst.error < worst.limit == BFLOAT16_LIMIT
    assert not report.fallback_nodes and not any("set-up" in each for each in report.warnings)
    bundle = tmp_path / "model.gputune"
    assert read_manifest(bundle).features == ("ranges", "bfloat16")
    assert bench(bundle, profile=True).shapes[0].accuracy.correct
    assert gputune_flow.load(bundle).get_outputs()[0].type == "tensor(float)"
    floats = Engine(assemble(extract(ModelOptions(**asked)), CPU, {}), CPU)
    np.testing.assert_allclose(report.resources.weight_bytes / floats.memory.weight_bytes, 0.5, 0.1)
