import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import gputune_flow
from gputune_flow.errors import BadInputError
from gputune_flow.runtime.engine import load_engine
from gputune_flow.runtime.model import Model
from tests.runtime.building import (
    CASES,
    LAYER_WEIGHTS,
    LAYERS,
    TARGETS,
    assert_same,
    build,
    layers_feed,
    normal,
    save_model,
    truth,
)


@pytest.fixture(scope="module")
def model(layers_bundle):
    return gputune_flow.load(layers_bundle)


def test_each_shape_is_right_and_earlier_results_stay_valid(model, layers_model):
    feeds = [layers_feed(batch, seed) for seed, batch in enumerate((1, 8, 1, 8))]
    results = [model.run(None, feed) for feed in feeds]
    for feed, outputs in zip(feeds, results, strict=True):
        assert_same(outputs, truth(layers_model, feed))


def test_outputs_come_as_named(model, layers_model):
    hidden, y = truth(layers_model, layers_feed(1))
    assert_same(model.run(["y", "hidden", "y"], layers_feed(1)), [y, hidden, y])
    with pytest.raises(BadInputError, match=r"no output 'z'.*'hidden', 'y'"):
        model.run(["z"], layers_feed(1))


def test_inputs_and_outputs_are_described_as_in_onnx_runtime(model):
    described = [(x.name, x.type, x.shape) for x in (*model.get_inputs(), *model.get_outputs())]
    sizes = {"x": 64, "shift": 128, "hidden": 128, "y": 32}
    assert described == [(name, "tensor(float)", ["batch", size]) for name, size in sizes.items()]


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize(
    "convert",
    [np.asfortranarray, np.ndarray.tolist, OnlyDLPack, lambda x: x[::-1].copy()[::-1]],
    ids=["transposed", "list", "dlpack", "reversed"],
)
def test_inputs_of_other_forms(model, layers_model, convert):
    feed = layers_feed(8)
    assert_same(model.run(None, feed | {"x": convert(feed["x"])}), truth(layers_model, feed))


@pytest.mark.parametrize(
    ("feed", "cause"),
    [
        (layers_feed(3), r"no plan for 'x' of shape \[3, 64\].*--any-shape"),
        (layers_feed(1) | {"x": normal(8, 64)}, "no plan for"),
        (layers_feed(1) | {"x": np.zeros((1, 64))}, "'x' has type float64, not float32"),
        (layers_feed(1) | {"x": normal(1, 64).astype(">f4")}, "'x' has type >f4"),
        (layers_feed(1) | {"x": None}, "'x' has type object"),
        (layers_feed(1) | {"x": [[1], [2, 3]]}, "'x' is not an array"),
        (layers_feed(1) | {"mask": normal(1)}, "no input 'mask'"),
        ({"X": normal(1, 64), "shift": normal(1, 128)}, "'x' is missing. There is no input 'X'"),
        (normal(1, 64), "must be a dict"),
    ],
)
def test_a_wrong_feed_is_told_what_the_bundle_takes(model, feed, cause):
    with pytest.raises(BadInputError, match=cause) as refusal:
        model.run(None, feed)
    assert "'x' as float32 [1, 64], 'shift' as float32 [1, 128]; or" in str(refusal.value)


@pytest.mark.parametrize(
    "options", [{"streams": 0}, {"streams": 1.5}, {"device": -1}, {"gpu_share": 0}]
)
def test_bad_options_are_named(layers_bundle, options):
    with pytest.raises(BadInputError, match=f"{next(iter(options))} must be"):
        gputune_flow.load(layers_bundle, **options)


def test_a_cpu_bundle_takes_no_gpu_share(layers_bundle):
    with pytest.raises(BadInputError, match="built for the CPU"):
        gputune_flow.load(layers_bundle, gpu_share=10)


def test_other_shapes_run_in_onnx_runtime_and_are_counted(tmp_path):
    saving = {"save_as_external_data": True, "size_threshold": 0, "location": "weights.data"}
    source = save_model(tmp_path / "m.onnx", LAYERS, LAYER_WEIGHTS, **saving)
    bundle = build(source, tmp_path / "m.gputune", any_shape=True)
    expected = {batch: truth(source, layers_feed(batch)) for batch in (1, 5, 0, 3)}
    source.unlink()
    (tmp_path / "weights.data").unlink()
    model = gputune_flow.load(bundle)
    results = {batch: model.run(None, layers_feed(batch)) for batch in expected}
    for batch, outputs in results.items():
        assert_same(outputs, expected[batch])
    with pytest.raises(BadInputError, match=r"cannot run 'x' of shape \[2, 63\]"):
        model.run(None, layers_feed(2) | {"x": normal(2, 63)})
    assert model.other_shape_runs == 3
    assert model.get_inputs()[0].shape == ["batch", 64]


def test_names_stay_text(tmp_path):
    source = CASES / "hostile_names.onnx"
    model = gputune_flow.load(build(source, tmp_path / "m.gputune"))
    graph = onnx.load(source).graph
    assert [each.name for each in model.get_outputs()] == [each.name for each in graph.output]
    feed = {each.name: normal(*each.shape) for each in model.get_inputs()}
    assert_same(model.run(None, feed), truth(source, feed))


def test_outputs_that_are_inputs_constants_scalars_or_empty(tmp_path):
    text = """odd (float[3] x, float scale, float[0, 2] none)
        => (float[3] same, float[4] fixed, float twice, float[0, 2] still_none) {
        same = Identity(x)
        fixed = Neg(table)
        twice = Add(scale, scale)
        still_none = Relu(none)
    }"""
    source = save_model(tmp_path / "m.onnx", text, {"table": (4,)})
    model = gputune_flow.load(build(source, tmp_path / "m.gputune"))
    feed = {"x": normal(3), "scale": normal(), "none": normal(0, 2)}
    for output in model.run(None, feed):
        output[...] = 0  # must reach neither the model nor the feed
    assert_same(model.run(None, feed), truth(source, feed | {"x": normal(3)}))


@pytest.mark.parametrize("target", TARGETS)
def test_four_threads_get_their_own_outputs_with_flat_memory(layers_model, tmp_path, target):
    bundle = build(layers_model, tmp_path / "m.gputune", target, dim=("batch=1,8",))
    engine = load_engine(bundle, streams=3)
    assert engine.memory.allocations == 1 + 3  # the weights are shared
    model = Model(engine)
    feeds = [layers_feed(batch, seed) for seed, batch in enumerate((1, 8, 8, 1))]
    expected = [model.run(None, feed) for feed in feeds]
    assert_same(expected, [truth(layers_model, feed) for feed in feeds])

    def count_wrong(thread):
        results = (model.run(None, feeds[thread]) for _ in range(250))
        return sum(not all(map(np.array_equal, each, expected[thread])) for each in results)

    with ThreadPoolExecutor(4) as threads:
        assert sum(threads.map(count_wrong, range(4))) == 0
        tracemalloc.start()
        try:
            assert sum(threads.map(count_wrong, range(4))) == 0
            kept, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert kept < 200_000  # the outputs of these runs add up to 2.9 MB


def test_a_new_process_needs_no_compiler_store_or_heavy_library(
    layers_bundle, layers_model, tmp_path
):
    script = """
import sys, numpy, gputune_flow
outputs = gputune_flow.load(sys.argv[1]).run(None, dict(numpy.load(sys.argv[2])))
numpy.savez(sys.argv[3], *outputs)
print(*sys.modules)
"""
    feed = layers_feed(8, seed=7)
    np.savez(tmp_path / "in.npz", **feed)
    files = [layers_bundle, tmp_path / "in.npz", tmp_path / "out.npz"]
    environment = {"PATH": "", "GPUTUNE_HOME": str(tmp_path / "home")}
    printed = subprocess.check_output(
        [sys.executable, "-c", script, *files], env=environment, cwd=CASES.parents[2], text=True
    )
    assert_same(list(np.load(tmp_path / "out.npz").values()), truth(layers_model, feed))
    heavy = {"lightgbm", "networkx", "onnx", "onnxruntime", "prefect", "scipy", "sqlalchemy"}
    assert not heavy & set(printed.split())
    assert not (tmp_path / "home").exists()


def test_start_up_is_timed_by_phase(layers_bundle):
    seconds = load_engine(layers_bundle).startup.seconds
    assert list(seconds) == ["bundle", "device", "libraries", "weights", "modules", "graphs"]
    assert all(each > 0 for each in seconds.values())
