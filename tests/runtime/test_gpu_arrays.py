"""GPU arrays in and out: with CuPy on a GPU, and elsewhere with a look-alike over host memory."""

import math
import weakref
from collections import defaultdict
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

import gputune_flow
from gputune_flow.devices.cpu.device import CpuDevice
from gputune_flow.devices.cuda.architecture import has_clusters
from gputune_flow.devices.device import open_device
from gputune_flow.errors import BadInputError
from gputune_flow.runtime.direct_runs import MOST_GRAPHS
from gputune_flow.runtime.engine import load_engine
from gputune_flow.runtime.model import Model
from gputune_flow.workloads import DeviceSpec
from tests.runtime.building import (
    TARGETS,
    assert_same,
    build,
    layers_feed,
    normal,
    save_model,
    truth,
)


class LookAlike:
    """The part of cupy.ndarray that the runtime uses."""

    def __init__(self, array, device_id=0):
        self._array = array
        self.data = SimpleNamespace(ptr=array.ctypes.data, device_id=device_id)
        for name in ("dtype", "flags", "nbytes", "shape", "size"):
            setattr(self, name, getattr(array, name))
        self._c_contiguous = array.flags.c_contiguous

    @property
    def T(self):
        view = LookAlike(self._array.T)
        view.base = self
        return view

    def set(self, source):
        self._array[...] = source

    def get(self):
        return self._array.copy()


class Foreign:
    """Another library's GPU array."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return (2, 0)


@pytest.fixture(params=TARGETS)
def target(request):
    return request.param


@pytest.fixture
def arrays(target, monkeypatch):
    if target == "cuda":
        import cupy

        return cupy
    freed = defaultdict(list)

    def empty(shape, dtype):
        """From a pool, as in CuPy."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        block = freed[size].pop() if freed[size] else CpuDevice().allocate(size).array
        array = LookAlike(block.view(dtype).reshape(shape))
        weakref.finalize(array, freed[size].append, block)
        return array

    def asarray(source):
        array = empty(source.shape, source.dtype)
        array.set(source)
        return array

    library = SimpleNamespace(
        ndarray=LookAlike,
        asarray=asarray,
        empty=empty,
        ascontiguousarray=lambda array: LookAlike(array.get()),
        from_dlpack=lambda foreign: foreign.array,
    )
    monkeypatch.setattr(CpuDevice, "arrays", library)
    return library


def on_host(outputs):
    return [output.get() for output in outputs]


def test_gpu_arrays_in_give_gpu_arrays_out(layers_model, tmp_path, target, arrays):
    bundle = build(layers_model, tmp_path / "m.gputune", target, dim=("batch=8",), any_shape=True)
    model = gputune_flow.load(bundle)
    forms = [
        arrays.asarray,
        lambda array: arrays.asarray(array.T.copy()).T,
        lambda array: Foreign(arrays.asarray(array)),
        lambda array: array,  # beside one that is on the GPU
    ]
    runs = []
    for batch in (8, 3):
        for seed, form in enumerate(forms):
            feed = layers_feed(batch, seed)
            given = {"x": form(feed["x"]), "shift": arrays.asarray(feed["shift"])}
            runs.append((model.run(None, given), truth(layers_model, feed)))
    for outputs, expected in runs:
        assert_same(on_host(outputs), expected)
    assert model.other_shape_runs == len(forms)


def test_arrays_that_come_again_are_not_copied(tmp_path, target, arrays, monkeypatch):
    text = """parts (float[8, 64] x) => (float[8, 64] hidden, float[8, 96] y) {
        hidden = MatMul(x, w)
        left, right = Split<axis = 1, num_outputs = 2>(x)
        bent = Tanh(right)
        again = MatMul(hidden, w)
        y = Concat<axis = 1>(again, bent)
    }"""
    source = save_model(tmp_path / "m.onnx", text, {"w": (64, 64)})
    engine = load_engine(build(source, tmp_path / "m.gputune", target))
    model, stream = Model(engine), engine.streams[0][0].workspace.stream
    for name in ("copy_all", "link"):
        monkeypatch.setattr(stream, name, Mock(wraps=getattr(stream, name)))

    def check(x, seed):
        x.set(normal(8, 64, seed=seed))
        outputs = model.run(None, {"x": x})
        assert_same(on_host(outputs), truth(source, {"x": x.get()}))
        return outputs

    inputs = [arrays.empty((8, 64), "float32") for _ in range(MOST_GRAPHS + 4)]
    for seed in range(10):
        check(inputs[0], seed)
    stream.copy_all.reset_mock()
    kept = check(inputs[0], seed=10)
    assert stream.copy_all.call_count == 0
    for x in inputs:
        for seed in range(6):
            check(x, seed)
    assert stream.link.call_count == MOST_GRAPHS
    assert_same(on_host(kept), truth(source, {"x": normal(8, 64, seed=10)}))


def test_outputs_that_are_allocated_ahead_are_new_and_of_the_callers_queue(
    layers_model, tmp_path, target, arrays, monkeypatch
):
    engine = load_engine(build(layers_model, tmp_path / "m.gputune", target, dim=["batch=8"]))
    model, plan = Model(engine), engine.streams[0][0]
    feed = {name: arrays.asarray(x) for name, x in layers_feed(8).items()}
    for _ in range(12):
        model.run(None, feed)
    kept = []
    for seed in range(3):
        ahead = plan._direct._spare and plan._direct._spare.arrays
        feed["x"].set(normal(8, 64, seed=seed))
        outputs = model.run(None, feed)
        assert seed or outputs is ahead
        kept.append((outputs, truth(layers_model, {k: x.get() for k, x in feed.items()})))
    for outputs, expected in kept:
        assert_same(on_host(outputs), expected)
    del kept, outputs, ahead
    for _ in range(12):
        model.run(None, feed)
    ahead, stream = plan._direct._spare.arrays, plan.workspace.stream
    if target == "cpu":
        monkeypatch.setattr(stream, "wait_for_arrays", lambda: 1)
    with nullcontext() if target == "cpu" else arrays.cuda.Stream():
        assert model.run(None, feed) is not ahead


def test_the_last_runs_arrays_start_before_they_are_checked(tmp_path, target, arrays, monkeypatch):
    text = "g (float[n, m] x) => (float[n, m] y) { y = Softmax(x) }"
    source = save_model(tmp_path / "m.onnx", text)
    bundle = build(source, tmp_path / "m.gputune", target, shape=["x=4x6", "x=6x4"])
    engine, events = load_engine(bundle), []
    model, x = Model(engine), arrays.asarray(normal(4, 6))
    stream, read = engine.streams[0][0].workspace.stream, model._feeds.read

    def noting(name, function):
        return lambda *arguments: events.append(name) or function(*arguments)

    link = stream.link
    monkeypatch.setattr(stream, "link", lambda *arguments: noting("launch", link(*arguments)))
    monkeypatch.setattr(model._feeds, "read", noting("check", read))

    def warm_up():
        for _ in range(12):
            events.clear()
            model.run(None, {"x": x})
        assert events == ["launch", "check"]

    warm_up()
    x.set(normal(4, 6, seed=1))
    assert_same(on_host(model.run(None, {"x": x})), truth(source, {"x": x.get()}))
    warm_up()
    with pytest.raises(BadInputError, match="no input 'other'"):
        model.run(None, {"x": x, "other": x})
    warm_up()
    values, x.shape = x.get().reshape(6, 4), (6, 4)
    assert_same(on_host(model.run(None, {"x": x})), truth(source, {"x": values}))
    warm_up()
    x = None  # which frees the array
    events.clear()
    with pytest.raises(BadInputError):
        model.run(None, {"x": x})
    assert events == ["check"]


def test_numpy_arrays_of_the_last_runs_form_start_before_the_checks(tmp_path, target, monkeypatch):
    if target == "cpu":  # or it has no use for a mailbox
        monkeypatch.setattr(CpuDevice, "pinned_address", Mock(return_value=None))
    text = "g (float[n, m] x) => (float[n, m] y) { y = Softmax(x) }"
    source = save_model(tmp_path / "m.onnx", text)
    engine = load_engine(build(source, tmp_path / "m.gputune", target, shape=["x=4x6", "x=6x4"]))
    model, calls = Model(engine), Mock()
    calls.launch.side_effect = (runs := engine.streams[0][0]._from_host)._replay
    calls.check.side_effect = model._feeds.read
    monkeypatch.setattr(runs, "_replay", calls.launch)
    monkeypatch.setattr(model._feeds, "read", calls.check)

    def order_for(x):
        model.run(None, {"x": normal(4, 6)})
        calls.reset_mock()
        assert_same(model.run(None, {"x": x}), truth(source, {"x": np.ascontiguousarray(x)}))
        return [name for name, *_ in calls.mock_calls]

    assert order_for(normal(4, 6, seed=1)) == order_for(normal(6, 4).T) == ["launch", "check"]
    assert order_for(normal(6, 4)) == ["check"]
    for feed in {"x": normal(4, 6), "other": normal(1)}, {"x": np.zeros((4, 6))}, {}:
        model.run(None, {"x": normal(4, 6)})
        with pytest.raises(BadInputError):
            model.run(None, feed)


@pytest.mark.parametrize("limit", [0, 1 << 20])
def test_dropped_outputs_live_until_the_next_run_if_they_are_small(
    layers_model, tmp_path, target, arrays, monkeypatch, limit
):
    monkeypatch.setattr("gputune_flow.runtime.workspace.LARGEST_HELD_BYTES", limit)
    model = gputune_flow.load(build(layers_model, tmp_path / "m.gputune", target, dim=["batch=8"]))
    feed, dropped = {name: arrays.asarray(x) for name, x in layers_feed(8).items()}, []
    for _ in range(8):
        dropped.append(weakref.ref(model.run(None, feed)[0]))
        assert [each for each in dropped if each() is not None] == (dropped[-1:] if limit else [])


def test_more_arrays_than_one_launch_copies(tmp_path, target, arrays):
    names = [f"x{at}" for at in range(70)]
    inputs = ", ".join(f"float[n] {name}" for name in names)
    text = f"g ({inputs}) => (float[m] y) {{ y = Concat<axis = 0>({', '.join(names)}) }}"
    source = save_model(tmp_path / "m.onnx", text)
    model = gputune_flow.load(build(source, tmp_path / "m.gputune", target, dim=["n=3"]))
    for seed, given in enumerate((70, 0, 35, 70)):
        feed = {name: normal(3, seed=70 * seed + at) for at, name in enumerate(names)}
        outputs = model.run(None, feed | {x: arrays.asarray(feed[x]) for x in names[:given]})
        assert_same(on_host(outputs) if given else outputs, truth(source, feed))


def test_no_size_of_a_range_stops_to_record_a_graph(
    layers_model, tmp_path, target, arrays, monkeypatch
):
    engine = load_engine(build(layers_model, tmp_path / "m.gputune", target, dim=["batch=1..3"]))
    model, stream = Model(engine), engine.streams[0][0].workspace.stream
    monkeypatch.setattr(stream, "link", Mock())
    feed = {name: arrays.asarray(x) for name, x in layers_feed(1).items()}  # a bucket of one size
    for _ in range(6):
        assert_same(on_host(model.run(None, feed)), truth(layers_model, layers_feed(1)))
    assert not stream.link.called


def test_outputs_that_share_memory_with_something_else(tmp_path, target, arrays):
    text = """shared (float[64] x) => (float[64] same, float[64] y, float[8, 8] square) {
        same = Identity(x)
        y = Tanh(x)
        square = Reshape(y, sides)
    }"""
    source = save_model(tmp_path / "m.onnx", text, {"sides": np.array([8, 8])})
    model = gputune_flow.load(build(source, tmp_path / "m.gputune", target))
    x = arrays.empty((64,), "float32")
    for seed in range(10):
        x.set(normal(64, seed=seed))
        assert_same(on_host(model.run(None, {"x": x})), truth(source, {"x": x.get()}))


def test_a_plan_with_a_segment_takes_its_copies_into_one_graph(
    tmp_path, target, arrays, monkeypatch
):
    text = (
        "g (float[1, 8, 8, 8] x) => (float[1, 8, 8, 8] y) { a = Shrink<bias = 0.1>(x) y = Tanh(a) }"
    )
    source = save_model(tmp_path / "m.onnx", text)
    engine = load_engine(build(source, tmp_path / "m.gputune", target))
    model, plan, x = Model(engine), engine.streams[0][0], arrays.empty((1, 8, 8, 8), "float32")
    for seed in range(10):
        monkeypatch.setattr(plan, "_start", Mock(wraps=plan._start))
        x.set(normal(1, 8, 8, 8, seed=seed))
        assert_same(on_host(model.run(None, {"x": x})), truth(source, {"x": x.get()}))
    assert plan.segments and not plan._start.called


def test_an_output_whose_shape_depends_on_data(tmp_path, target, arrays):
    text = "positives (float[2, 3] x) => (int64[2, n] at) { kept = Relu(x)\n at = NonZero(kept) }"
    source = save_model(tmp_path / "m.onnx", text)
    model = gputune_flow.load(build(source, tmp_path / "m.gputune", target))
    for x in (normal(2, 3), -abs(normal(2, 3)), abs(normal(2, 3))):
        assert_same(on_host(model.run(None, {"x": arrays.asarray(x)})), truth(source, {"x": x}))


@pytest.mark.parametrize("target", ["cpu"])
def test_an_array_on_another_gpu_is_refused(layers_bundle, arrays):
    feed = layers_feed(1) | {"x": LookAlike(normal(1, 64), device_id=1)}
    with pytest.raises(BadInputError, match=r"'x' is on GPU 1, but .* loaded on GPU 0"):
        gputune_flow.load(layers_bundle).run(None, feed)


def test_a_cpu_bundle_refuses_gpu_arrays(layers_bundle):
    with pytest.raises(BadInputError, match="on a GPU, but this bundle runs on the CPU"):
        gputune_flow.load(layers_bundle).run(None, layers_feed(1) | {"x": Foreign(normal(1, 64))})


@pytest.mark.gpu
@pytest.mark.parametrize("share", [25, 100])
def test_a_run_waits_for_the_work_that_makes_its_input(layers_model, tmp_path, share):
    import cupy

    bundle = build(layers_model, tmp_path / "m.gputune", "cuda", dim=("batch=8",))
    model = gputune_flow.load(bundle, gpu_share=share)
    feed = layers_feed(8)
    ready = {name: cupy.asarray(array) for name, array in feed.items()}
    late = cupy.asarray(np.zeros_like(feed["x"]))
    ballast = cupy.empty(1 << 28, "uint8")
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        for _ in range(8):  # later runs have a graph for these addresses, and outputs ready
            late.data.memset_async(0, late.nbytes, stream)
            for _ in range(100):
                ballast.data.memset_async(0, ballast.nbytes, stream)
            late.data.copy_from_device_async(ready["x"].data, late.nbytes, stream)
            assert_same(on_host(model.run(None, ready | {"x": late})), truth(layers_model, feed))


def test_an_index_out_of_range_fails_a_run_on_the_callers_arrays(tmp_path, target, arrays):
    text = "lookup (int64[4] ids) => (float[4, 8] y) { y = Gather(table, ids) }"
    source = save_model(tmp_path / "lookup.onnx", text, {"table": (5, 8)})
    model = gputune_flow.load(build(source, tmp_path / "lookup.gputune", target))
    ids = arrays.asarray(np.array([0, 1, 2, 4]))
    for _ in range(4):  # later runs have a graph for these addresses
        model.run(None, {"ids": ids})
    ids.set(np.array([0, 1, 2, 5]))
    with pytest.raises(BadInputError, match="out of range"):
        model.run(None, {"ids": ids})


@pytest.mark.gpu
def test_the_largest_cluster_is_asked_of_the_driver():
    device = open_device(DeviceSpec("cuda"))
    if not has_clusters(device.info):
        pytest.skip("this GPU has no clusters")
    assert device.info.largest_cluster == device._largest_cluster() == 8
