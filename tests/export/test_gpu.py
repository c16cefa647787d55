"""What only ONNX Runtime's CUDA provider and a real driver can show."""

import numpy as np
import onnxruntime
import pytest

from gputune_flow.export.exporting import export_bundle
from tests.export.cases import open_export
from tests.graph.builder import TOLERANCES, assert_close
from tests.models.bundles import extract_all
from tests.runtime.building import (
    assert_same,
    normal,
    read_manifest,
    save_model,
    truth,
    write_build,
)

pytestmark = pytest.mark.gpu

CONVS = """g (float[8, 64, 32, 32] x) => (float[8, 256, 32, 32] y) {
    wide = Conv<pads = [1, 1, 1, 1]>(x, first)  kept = Relu(wide)
    more = Conv<pads = [1, 1, 1, 1]>(kept, second)  small = Tanh(more)
    y = Conv(small, third) }"""
FILTERS = {"first": (128, 64, 3, 3), "second": (128, 128, 3, 3), "third": (256, 128, 1, 1)}


def cuda_session(folder, **options):
    return open_export(folder, [("CUDAExecutionProvider", {"use_tf32": "0", **options})])


def on_gpu(array):
    return onnxruntime.OrtValue.ortvalue_from_numpy(array, "cuda", 0)


def bound(session, feed, outputs):
    """The binding, its inputs by name, and its outputs."""
    binding = session.io_binding()
    inputs = {name: on_gpu(array) for name, array in feed.items()}
    results = [on_gpu(np.zeros_like(array)) for array in outputs]
    for name, value in inputs.items():
        binding.bind_ortvalue_input(name, value)
    for output, value in zip(session.get_outputs(), results, strict=True):
        binding.bind_ortvalue_output(output.name, value)
    return binding, inputs, results


@pytest.mark.parametrize("own_graph", ["0", "1"], ids=["binding", "enable_cuda_graph"])
def test_bound_runs_follow_their_inputs_at_each_size(exported, own_graph):
    case = exported("ranges", "cuda")
    session = cuda_session(case.folder, enable_cuda_graph=own_graph)
    bindings = [bound(session, *run) for run in case.runs]
    for scale in np.float32([1, 2, -1, 0.5]):
        for number, (binding, inputs, results) in enumerate(bindings):
            feed = {name: scale * array for name, array in case.runs[number][0].items()}
            for name, array in feed.items():
                inputs[name].update_inplace(array)
            binding.synchronize_inputs()
            options = onnxruntime.RunOptions()
            options.add_run_config_entry("gpu_graph_id", str(number + 1))
            session.run_with_iobinding(binding, options)
            assert_same([value.numpy() for value in results], truth(case.source, feed))


def test_a_segment_is_captured_with_the_kernels_around_it(exported):
    case = exported("weights between nodes", "cuda")
    session = cuda_session(case.folder, enable_cuda_graph="1")
    binding, inputs, results = bound(session, *case.runs[0])
    for feed, outputs in case.runs * 2:
        inputs["x"].update_inplace(feed["x"])
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        assert_same([value.numpy() for value in results], outputs)


@pytest.mark.parametrize("own_graph", ["0", "1"], ids=["binding", "enable_cuda_graph"])
def test_a_bound_lookup_follows_its_indices(exported, own_graph):
    """Later runs have a graph for these addresses."""
    case = exported("a lookup", "cuda")
    session = cuda_session(case.folder, enable_cuda_graph=own_graph)
    binding, inputs, results = bound(session, *case.runs[0])

    def run(ids):
        inputs["ids"].update_inplace(ids)
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        return [value.numpy() for value in results]

    for feed, outputs in case.runs * 2:
        assert_same(run(feed["ids"]), outputs)
    if own_graph == "1":
        assert_same(run(np.full(4, 999999)), truth(case.source, {"ids": np.full(4, 49)}))
    else:
        with pytest.raises(Exception, match="out of range"):
            run(np.full(4, 999999))
    assert_same(run(feed["ids"]), outputs)


def test_work_goes_to_the_callers_stream(exported):
    cupy = pytest.importorskip("cupy")
    case = exported("segment", "cuda")
    stream = cupy.cuda.Stream(non_blocking=True)
    session = cuda_session(case.folder, user_compute_stream=str(stream.ptr))
    for feed, outputs in case.runs:
        assert_same(session.run(None, feed), outputs)
    del session  # before its stream


@pytest.mark.parametrize("precision", ["fp16", "tf32"])
def test_tensor_core_kernels(tmp_path, precision):
    weights = {name: normal(*shape) / 32 for name, shape in FILTERS.items()}
    source = save_model(tmp_path / "m.onnx", CONVS, weights)
    (extracted,) = extract_all([source], "cuda", precision)
    bundle = write_build(extracted, tmp_path / "model.gputune")
    manifest = read_manifest(bundle)
    launches = [launch for kernel in manifest.plans[0].kernels for launch in kernel.launches]
    kinds = {bool(recipe.steps) for launch in launches for recipe in launch.tensor_maps}
    assert kinds == ({True, False} if manifest.device.architecture == "sm_90a" else set())
    export_bundle(bundle, tmp_path / "export")
    feed = {"x": normal(8, 64, 32, 32)}
    session, expected = cuda_session(tmp_path / "export"), truth(source, feed)
    binding, _inputs, results = bound(session, feed, expected)
    for _ in range(2):  # in the arena, and then on the bound tensors
        results[0].update_inplace(np.zeros_like(expected[0]))
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        assert_close([results[0].numpy()], expected, TOLERANCES[precision], precision)
