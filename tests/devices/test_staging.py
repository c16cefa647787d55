"""Copies through pinned memory, on a device whose copies are as late as a GPU's may be."""

import threading

import numpy as np
import pytest

import gputune_flow
from gputune_flow.devices import staging
from gputune_flow.devices.cpu.device import CpuDevice
from gputune_flow.devices.cpu.stream import CpuStream
from gputune_flow.devices.staging import Staging
from gputune_flow.errors import BadInputError, DeviceError
from tests.runtime.building import TARGETS, build, normal, save_model

WINDOW = 4096


class LateStream(CpuStream):
    """It reads pinned memory only once something waits for it."""

    def __init__(self, device):
        super().__init__(1)
        self.device, self.queued, self.sent = device, [], []

    def upload(self, address, source):
        self.sent.append(source)
        self.queued.append((address, source if self.device.is_pinned(source) else source.copy()))

    def download(self, destination, address):
        self.synchronize()
        super().download(destination, address)

    def record(self, work):
        return super().record([self.synchronize, *work])

    def synchronize(self):
        while self.queued:
            super().upload(*self.queued.pop(0))


@pytest.fixture
def device(monkeypatch):
    pinned = []

    def allocate_on_host(self, size):
        pinned.append(self.allocate(size))
        return pinned[-1]

    def is_pinned(self, array):
        return any(np.may_share_memory(array, each.array) for each in pinned)

    monkeypatch.setattr(CpuDevice, "allocate_on_host", allocate_on_host)
    monkeypatch.setattr(CpuDevice, "is_pinned", is_pinned)
    monkeypatch.setattr(CpuDevice, "new_stream", lambda self: LateStream(self))
    monkeypatch.setattr(staging, "LEAST_STAGED_BYTES", 64)
    monkeypatch.setattr(staging, "LEAST_PIECE_BYTES", 100)
    monkeypatch.setattr(staging, "LARGEST_WINDOW_BYTES", WINDOW)
    monkeypatch.setattr(staging, "usable_threads", lambda: 4)
    return CpuDevice()


def test_arrays_of_any_size_arrive_whole_though_they_share_the_window(device):
    stream, random = device.new_stream(), np.random.default_rng(0)
    copies = Staging(device, stream, 1 << 20)
    for _ in range(200):
        sizes = random.choice([1, 63, 64, 199, 1001, 3000, WINDOW, 3 * WINDOW + 1], 4)
        arrays = [random.integers(256, size=size, dtype=np.uint8) for size in sizes]
        places = [device.allocate(size) for size in sizes]
        for array, place in zip(arrays, places, strict=True):
            copies.upload(place.address, source := array.copy())
            source[:] = 0
        for array, place in zip(arrays, places, strict=True):
            copies.download(back := np.empty_like(array), place.address)
            assert np.array_equal(back, array)
    assert all(device.is_pinned(each) for each in stream.sent if each.nbytes >= 64)


def test_a_pinned_array_is_sent_as_it_is(device):
    stream, place = device.new_stream(), device.allocate(WINDOW)
    source = device.allocate_on_host(WINDOW).array
    Staging(device, stream, WINDOW).upload(place.address, source)
    assert [each is source for each in stream.sent] == [True]


def test_copies_go_on_where_nothing_can_be_pinned(device, monkeypatch):
    def refuse(size):
        raise DeviceError("out of memory")

    monkeypatch.setattr(device, "allocate_on_host", refuse)
    copies, place = Staging(device, device.new_stream(), WINDOW), device.allocate(WINDOW)
    copies.upload(place.address, source := normal(WINDOW // 4))
    copies.download(back := np.empty_like(source), place.address)
    assert np.array_equal(back, source)


def test_a_helper_of_an_interrupted_copy_cannot_spoil_the_next(device, monkeypatch):
    def interrupt(work, helpers, team):
        late.append(work)
        raise KeyboardInterrupt

    late, stream, place = [], device.new_stream(), device.allocate(WINDOW)
    copies = Staging(device, stream, WINDOW)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(staging, "invite", interrupt)
        copies.upload(place.address, np.full(WINDOW, 1, np.uint8))
    copies.upload(place.address, np.full(WINDOW, 2, np.uint8))
    late[0]()
    stream.synchronize()
    assert set(place.array) == {2}


def two_sums(folder, target, size):
    text = f"""sums (float[{size}] a, float[{size}] b) => (float[{size}] sum, float[{size}] gap) {{
        sum = Add(a, b)
        gap = Sub(a, b)
    }}"""
    bundle = build(save_model(folder / "m.onnx", text), folder / "m.gputune", target)
    return gputune_flow.load(bundle, streams=2)


@pytest.mark.parametrize("target", TARGETS)
def test_run_takes_ordinary_and_pinned_arrays_from_many_threads(device, target, tmp_path, request):
    if target == "cuda":
        request.getfixturevalue("monkeypatch").undo()
    size = staging.LARGEST_WINDOW_BYTES // 3 + 1  # each array is larger than the window
    model, right = two_sums(tmp_path, target, size), []

    def serve(seed):
        a, b = normal(size, seed=seed), model.pinned_array([size], "float32")
        for _ in range(5):
            a, b[:] = a + 1, -2 * a
            total, gap = model.run(None, {"a": a, "b": b})
            right.append(np.array_equal(total, a + b) and np.array_equal(gap, a - b))

    threads = [threading.Thread(target=serve, args=(seed,)) for seed in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert right == [True] * 15
    assert model.pinned_array((0, 3), bool).shape == (0, 3)
    for shape, dtype in [((-1,), "f4"), ("wide", "f4"), ((2,), "real"), ((2,), object)]:
        with pytest.raises(BadInputError, match=r"No array has|Only numbers"):
            model.pinned_array(shape, dtype)
