"""Models that ONNX Runtime's CPU provider cannot compute rightly as they are."""

import ml_dtypes
import numpy as np
import pytest

from gputune_flow.graph.lowering import lower
from gputune_flow.pipeline.build_run import run_build
from gputune_flow.source import load_source, unsigned_weights
from gputune_flow.workloads import DeviceSpec
from tests.evaluation.short_timing import shorten_timing
from tests.graph.builder import assert_close, kinds
from tests.graph.interpreter import interpret, plain_session
from tests.runtime.building import extract_from, normal, save_model

_random = np.random.default_rng(0)
LEVELS = _random.integers(-128, 128, (64, 16), np.int8)
CODES = _random.integers(0, 256, (4, 64), np.uint8)
INTEGERS = "g (uint8[4, 64] x) => (int32[4, 16] y) { [product] y = MatMulInteger(x, w) }"
QDQ = """g (float[4, 64] x) => (float[4, 16] y) {
    a = QuantizeLinear(x, step, zero)  b = DequantizeLinear(a, step, zero)
    c = DequantizeLinear(w, step)  y = MatMul(b, c) }"""
DYNAMIC = """g (float[4, 64] x) => (float[4, 16] y) {
    a, scale, own = DynamicQuantizeLinear(x)  b = MatMulInteger(a, w, own)
    c = Cast<to = 1>(b)  y = Mul(c, scale) }"""
QUANTISED = {"w": LEVELS, "step": np.array(2**-7, np.float32), "zero": np.array(128, np.uint8)}

BFLOAT16 = """g (bfloat16[n, 128] x, float[n, 96] shift) => (bfloat16[n, 96] y, float[n, 96] z) {
    a = MatMul(x, w)  b = Cast<to = 16>(shift)  c = Add(a, b)
    half = Constant<value = bfloat16 {16128}>()  y = Mul(c, half)
    d = Softmax(y)  z = Cast<to = 1>(d) }"""
STORED = (normal(128, 96) / 8).astype(ml_dtypes.bfloat16)


def test_a_segment_is_exact_too(tmp_path):
    (variant,) = load_source(str(save_model(tmp_path / "m.onnx", INTEGERS, {"w": LEVELS}))).variants
    program = lower(variant.model, "cpu", "fp32", {"product": "a test"})
    assert kinds(program) == ["segment"]
    (sums,) = interpret(program, {"x": CODES})
    np.testing.assert_array_equal(sums, CODES.astype(int) @ LEVELS)


def test_nothing_is_restated_where_products_do_not_saturate(tmp_path, monkeypatch):
    monkeypatch.setattr(unsigned_weights, "products_saturate", lambda: False)
    source = load_source(str(save_model(tmp_path / "m.onnx", INTEGERS, {"w": LEVELS})))
    assert source.path == source.original


@pytest.mark.extended
@pytest.mark.parametrize("text", [QDQ, DYNAMIC], ids=["qdq", "dynamic"])
def test_full_range_weights_run_on_kernels_beside_an_exact_baseline(tmp_path, monkeypatch, text):
    shorten_timing(monkeypatch)
    monkeypatch.setattr("gputune_flow.pipeline.compete._has_lost", lambda shape: False)
    extracted = extract_from(save_model(tmp_path / "m.onnx", text, QUANTISED))
    report = run_build(extracted, DeviceSpec("cpu"), None, [], tmp_path)
    (shape,) = report.shapes
    assert not report.fallback_nodes and shape.accuracy.worst.error < 1e-6
    assert "optimisation off" not in shape.baseline.setup and shape.ort_default
    assert ("the truth's types" in shape.baseline.setup) == unsigned_weights.products_saturate()


def test_a_bfloat16_model_gets_kernels_and_float32_ends(tmp_path):
    path = save_model(tmp_path / "m.onnx", BFLOAT16, {"w": STORED})
    source = load_source(str(path), dim=["n=3"])
    assert source.is_bfloat16 and "these are float32: x, y." in " ".join(source.notes)
    feed = {"x": normal(3, 128), "shift": normal(3, 96, seed=1)}
    y = (feed["x"] @ STORED.astype(np.float32) + feed["shift"]) / 2
    expected = [y, np.exp(y) / np.exp(y).sum(1, keepdims=True)]
    assert_close(plain_session(source.path).run(None, feed), expected, 1e-5)
    program = lower(source.variants[0].model, "cpu", "fp32")
    assert not program.fallback_nodes
    assert_close(interpret(program, feed), expected, 1e-5)


@pytest.mark.extended
def test_a_bfloat16_model_has_a_baseline_on_the_cpu(tmp_path, monkeypatch):
    shorten_timing(monkeypatch)
    path = save_model(tmp_path / "m.onnx", BFLOAT16, {"w": STORED})
    report = run_build(extract_from(path, dim=["n=2"]), DeviceSpec("cpu"), None, [], tmp_path)
    (shape,) = report.shapes
    assert report.bundle and shape.ort_default and "the truth's types" in shape.baseline.setup
