from dataclasses import replace

import numpy as np
import pytest

import gputune_flow
from gputune_flow.bundle.archive import Bundle, open_bundle
from gputune_flow.evaluation.accuracy.segment_settings import (
    on_cpu_where_needed,
    with_segments_as_in,
    with_settled_segments,
)
from gputune_flow.evaluation.accuracy.stored_checks import verify
from gputune_flow.evaluation.accuracy.truth import make_cases
from gputune_flow.evaluation.baseline.search import Screening
from gputune_flow.graph.buckets import lower_buckets
from gputune_flow.options import TuningOptions
from gputune_flow.pipeline.build import assemble
from gputune_flow.pipeline.build_run import run_build
from gputune_flow.pipeline.tune import tune_shard
from gputune_flow.runtime.engine import Engine
from gputune_flow.runtime.model import Model
from gputune_flow.runtime.segment import SegmentSession
from gputune_flow.workloads import DeviceSpec
from tests.evaluation.short_timing import shorten_timing
from tests.runtime.building import assert_same, extract_from, normal, save_model, truth

CPU, GPU = DeviceSpec("cpu"), DeviceSpec("cuda")

# The convs keep three segments apart.
CHAIN = """chain (float[n, 4, 6, 6] x) => (float[n, 4, height, width] y) {{
    first = Hardmax(x)
    a = Conv(first, w)
    {}
    b = Conv(middle, w)
    y = Atan(b)
}}"""
# ONNX Runtime 1.30 runs these in its CPU provider, but not in its CUDA provider.
BAD_ON_CUDA = {
    "BatchNormalization": """g = Constant<value = float[4] {1, 2, 3, 4}>()
        mean = Constant<value = float[4] {0, 0, 0, 0}>()
        variance = Constant<value = float[4] {1, 1, 1, 1}>()
        middle, m, v = BatchNormalization<training_mode = 1>(a, g, g, mean, variance)""",
    "Resize": """roi = Constant<value = float[8] {0, 0, 0.2, 0.3, 1, 1, 0.6, 0.8}>()
        scales = Constant<value = float[4] {1, 1, 0.5, 0.5}>()
        middle = Resize<mode = "linear", coordinate_transformation_mode = "tf_crop_and_resize">
            (a, roi, scales)""",
}


def chain(folder, middle="middle = Asinh(a)\n"):
    weights = {"w": (4, 4, 1, 1)}
    return save_model(folder / "m.onnx", CHAIN.format(middle), weights, opset=21)


def ops_on_cpu(manifest):
    moved = (segment for segment in manifest.plans[0].segments if segment.on_cpu)
    return {node.op_type for segment in moved for node in segment.nodes}


def assert_follows_its_inputs(model, source, batches=(1, 1)):
    for seed, batch in enumerate(batches):
        feed = {"x": normal(batch, 4, 6, 6, seed=seed)}
        assert_same(model.run(None, feed), truth(source, feed))


def spoil_bound_runs(monkeypatch, ops, spoil):
    """Stands in for a provider that cannot run those ops."""
    run_bound = SegmentSession._run_bound

    def run(segment, *arguments):
        is_bad = any(node.op_type in ops for node in segment._step.nodes)
        return spoil(segment) if is_bad else run_bound(segment, *arguments)

    monkeypatch.setattr(SegmentSession, "_run_bound", run)
    monkeypatch.setattr(SegmentSession, "try_capture", lambda segment: None)


def refuse(segment):
    raise RuntimeError("Unsupported quantization type.")


def write_ones(segment):
    for tensor in segment._step.outputs:
        workspace = segment._workspace
        workspace.stream.upload(workspace.locate(tensor), np.ones(tensor.shape, tensor.dtype))


def built_and_screened(source, **options):
    extracted = extract_from(source, **options)
    cases = make_cases(extracted.source, "fp32")
    return assemble(extracted, CPU, {}), [(case, Screening(case.limits)) for case in cases]


@pytest.mark.parametrize("spoil", [refuse, write_ones])
@pytest.mark.parametrize("bad", [set(), {"Asinh"}, {"Hardmax", "Atan"}], ids=len)
def test_only_the_segments_that_need_it_move_to_the_cpu(tmp_path, monkeypatch, bad, spoil):
    source = chain(tmp_path)
    bundle, screened = built_and_screened(source, any_shape=True)
    assert len(bundle.manifest.plans[0].segments) == 3
    spoil_bound_runs(monkeypatch, bad, spoil)
    settled = on_cpu_where_needed(bundle, CPU, screened)
    assert ops_on_cpu(settled.manifest) == bad
    assert settled.manifest.any_shape.segments[0].on_cpu == bool(bad)
    assert with_segments_as_in(bundle, settled.manifest).manifest == settled.manifest
    assert_follows_its_inputs(Model(Engine(settled, CPU)), source, batches=(1, 1, 3))


@pytest.mark.parametrize("bad", [set(), {"Asinh"}], ids=len)
def test_an_incorrect_build_moves_only_what_would_not_run(tmp_path, monkeypatch, bad):
    bundle, [(case, _)] = built_and_screened(chain(tmp_path))
    out_of_reach = Screening(dict.fromkeys(case.limits, 1e-12))
    spoil_bound_runs(monkeypatch, bad, refuse)
    assert ops_on_cpu(on_cpu_where_needed(bundle, CPU, [(case, out_of_reach)]).manifest) == bad


@pytest.mark.parametrize(("scale", "is_converted"), [(1, True), (1e6, False)])
def test_segments_with_products_run_in_float16_where_that_is_right(tmp_path, scale, is_converted):
    text = "g (float[4, 64] x) => (float[4, 128] y) { [product] a = MatMul(x, w) y = Relu(a) }"
    source = save_model(tmp_path / "m.onnx", text, {"w": scale * normal(64, 128)})
    extracted = extract_from(source)
    refused = {extracted.source.variants[0]: {"product": "a test"}}
    extracted = replace(extracted, buckets=lower_buckets(extracted.source, "cpu", "fp32", refused))
    screened = [(case, Screening(case.limits)) for case in make_cases(extracted.source, "fp16")]

    def built():
        bundle = assemble(extracted, CPU, {})
        return Bundle(replace(bundle.manifest, floats="fp16"), bundle.blobs)

    settled = with_settled_segments(built(), CPU, screened)
    (segment,) = settled.manifest.plans[0].segments
    assert sum(map(settled.blobs.size, segment.model.tensors)) == 64 * 128 * (4 - 2 * is_converted)
    assert with_segments_as_in(built(), settled.manifest).manifest == settled.manifest


@pytest.mark.gpu
@pytest.mark.parametrize("op_type", BAD_ON_CUDA)
def test_a_node_that_the_cuda_provider_cannot_run_is_still_right(tmp_path, monkeypatch, op_type):
    shorten_timing(monkeypatch)
    source = chain(tmp_path, BAD_ON_CUDA[op_type])
    extracted, options = extract_from(source, "cuda", any_shape=True), TuningOptions(trials=3)
    summary = tune_shard(extracted.tasks, GPU, options, 2)
    report = run_build(extracted, GPU, options, [summary], tmp_path)
    assert any("run on the CPU" in each and op_type in each for each in report.warnings)
    with open_bundle(report.bundle) as bundle:
        assert ops_on_cpu(bundle.manifest) & {op_type, "Atan"} == {op_type}
    assert all(result.correct for result in verify(tmp_path).values())
    assert_follows_its_inputs(gputune_flow.load(report.bundle), source, batches=(1, 1, 3))
