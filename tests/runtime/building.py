"""Small models, their bundles and their true outputs."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

from gputune_flow.bundle.archive import open_bundle
from gputune_flow.evaluation.accuracy.truth import make_cases
from gputune_flow.evaluation.baseline.search import Screening
from gputune_flow.options import ModelOptions
from gputune_flow.ort.sessions import SessionSettings, make_session
from gputune_flow.pipeline.build import assemble
from gputune_flow.pipeline.extract import extract
from gputune_flow.pipeline.verify import verify_build
from gputune_flow.pipeline.write import write_verified
from gputune_flow.workloads import DeviceSpec

CASES = Path(__file__).parents[1] / "cases" / "valid"
TARGETS = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]

# Two products with large weights, and two outputs.
LAYERS = """
layers (float[batch, 64] x, float[batch, 128] shift) => (float[batch, 128] hidden, float[batch, 32] y) {
    product = MatMul(x, first)
    shifted = Add(product, shift)
    hidden = Relu(shifted)
    y = MatMul(hidden, second)
}"""  # noqa: E501
LAYER_WEIGHTS = {"first": (64, 128), "second": (128, 32)}


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


def layers_feed(batch, seed=0):
    return {"x": normal(batch, 64, seed=seed), "shift": normal(batch, 128, seed=seed + 1)}


def save_model(path, text, weights=(), seed=0, opset=18, **saving):
    """`weights` gives an array, or the shape of a random one, for each name."""
    header = f'<ir_version: 9, opset_import: ["": {opset}, "ai.onnx.ml": 3, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(header + text)
    for number, (name, given) in enumerate(dict(weights).items()):
        array = given if isinstance(given, np.ndarray) else normal(*given, seed=seed + number) / 4
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, path, **saving)
    return path


def extract_from(model, target="cpu", **options):
    return extract(ModelOptions(model=str(model), target=target, precision="fp32", **options))


def build(model, path, target="cpu", **options):
    return write_build(extract_from(model, target, **options), path)


def write_build(extracted, path, configs=None, own=()):
    """Through the product's build, verify and write stages, but with no baseline and no timing.

    Each bucket takes `own` as its choices.
    """
    choices = {bucket: dict(own) for bucket in extracted.buckets}
    spec, options = DeviceSpec(extracted.target), extracted.options
    cases = make_cases(extracted.source, extracted.precision, options.inputs, options.tolerance)
    screened = [(case, Screening(case.limits)) for case in cases]
    verified = verify_build(assemble(extracted, spec, configs or {}, choices), spec, screened)
    assert verified.is_correct, [shape.accuracy.worst for shape in verified.shapes]
    write_verified(verified, path)
    return path


def truth(model, feed):
    return make_session(model, SessionSettings(optimize=False, threads=1)).run(None, feed)


def assert_same(found, expected, tolerance=1e-4):
    if isinstance(expected, list):
        assert len(found) == len(expected)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, tolerance)
    elif isinstance(expected, dict):
        assert found == pytest.approx(expected, abs=1e-4)
    else:
        assert (type(found), found.shape, found.dtype) == (
            np.ndarray,
            expected.shape,
            expected.dtype,
        )
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(found, expected)


def read_manifest(path):
    with open_bundle(path) as bundle:
        return bundle.manifest
