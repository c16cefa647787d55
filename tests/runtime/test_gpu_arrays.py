"""GPU arrays in and out: with CuPy on a GPU, and elsewhere with a look-alike over host memory."""

from types import SimpleNamespace

import numpy as np
import pytest

import gputune_flow
from gputune_flow.errors import BadInputError
from gputune_flow.targets.cpu.device import CpuDevice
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

    @property
    def T(self):
        return LookAlike(self._array.T)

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
    library = SimpleNamespace(
        ndarray=LookAlike,
        asarray=lambda array: LookAlike(array.copy()),
        empty=lambda shape, dtype: LookAlike(np.empty(shape, dtype)),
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
def test_a_run_on_a_share_waits_for_the_work_that_makes_its_input(layers_model, tmp_path):
    import cupy

    bundle = build(layers_model, tmp_path / "m.gputune", "cuda", dim=("batch=8",))
    model = gputune_flow.load(bundle, gpu_share=25)
    feed = layers_feed(8)
    ready = {name: cupy.asarray(array) for name, array in feed.items()}
    late = cupy.asarray(np.zeros_like(feed["x"]))
    ballast = cupy.empty(1 << 28, "uint8")
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        for _ in range(100):
            ballast.data.memset_async(0, ballast.nbytes, stream)
        late.data.copy_from_device_async(ready["x"].data, late.nbytes, stream)
        outputs = model.run(None, ready | {"x": late})
    assert_same(on_host(outputs), truth(layers_model, feed))
