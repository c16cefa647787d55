"""Copies through pinned memory, on a device whose copies are as late as a GPU's may be."""

import threading
from functools import partial
from unittest.mock import patch

import ml_dtypes
import numpy as np
import pytest

import gputune_flow
from gputune_flow.devices import mailbox, staging
from gputune_flow.devices.cpu.device import CpuDevice
from gputune_flow.devices.cpu.stream import CpuStream
from gputune_flow.devices.mailbox import Mailbox
from gputune_flow.devices.staging import Staging
from gputune_flow.errors import BadInputError, DeviceError
from gputune_flow.runtime import host_runs
from gputune_flow.runtime.bound_plan import BoundPlan
from gputune_flow.runtime.host_runs import HostRuns
from tests.runtime.building import TARGETS, build, normal, save_model

WINDOW = 4096


class LateStream(CpuStream):
    """It reads pinned memory only once something waits for it."""

    def __init__(self, device):
        super().__init__(1)
        self.device, self.queued, self.sent = device, [], []

    def upload(self, address, source):
        self.sent.append(source)
        kept = source if self.device.pinned_address(source) else source.copy()
        self.queued.append(partial(super().upload, address, kept))

    def copy(self, destination, source, size):
        self.queued.append(partial(super().copy, destination, source, size))

    def download(self, destination, address):
        self.synchronize()
        super().download(destination, address)

    def record(self, work):
        return super().record([self.synchronize, *work])

    def between_copies(self, *arguments):
        return partial(self.queued.append, super().between_copies(*arguments))

    def synchronize(self):
        while self.queued:
            self.queued.pop(0)()


@pytest.fixture
def device(monkeypatch):
    pinned = []

    def allocate_on_host(self, size):
        pinned.append(self.allocate(size))
        return pinned[-1]

    def pinned_address(self, array):
        is_pinned = any(np.may_share_memory(array, each.array) for each in pinned)
        return array.ctypes.data if is_pinned else None

    monkeypatch.setattr(CpuDevice, "allocate_on_host", allocate_on_host)
    monkeypatch.setattr(CpuDevice, "pinned_address", pinned_address)
    monkeypatch.setattr(CpuDevice, "new_stream", lambda self: LateStream(self))
    monkeypatch.setattr(staging, "LEAST_STAGED_BYTES", 64)
    monkeypatch.setattr(mailbox, "LARGEST_ARRAY_BYTES", WINDOW // 4)
    monkeypatch.setattr(mailbox, "LARGEST_TRAY_BYTES", WINDOW // 2)
    monkeypatch.setattr(host_runs, "LEAST_SPLIT_BYTES", WINDOW // 8)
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
    assert all(device.pinned_address(each) for each in stream.sent if each.nbytes >= 64)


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
    assert not Mailbox(device, WINDOW).send(place.address, normal(1), [])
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


@pytest.mark.parametrize("dtype", [bool, np.float16, ml_dtypes.bfloat16, np.int64])
@pytest.mark.parametrize("shape", [(), (3,), (5, 25)])
def test_the_mailbox_carries_a_small_array_there_and_back(device, dtype, shape):
    stream, place = device.new_stream(), device.allocate(WINDOW)
    box, copies = Mailbox(device, WINDOW), []
    sent = np.array(9 * normal(*shape)).astype(dtype)
    source, back = sent.copy(), np.empty_like(sent)
    assert box.send(place.address, source, copies)
    source[...] = 0
    assert box.receive(back, place.address, copies)
    stream.copy_all(copies)
    stream.synchronize()
    box.deliver()
    assert back.tobytes() == sent.tobytes() and not stream.sent


def test_the_mailbox_reads_a_pinned_array_where_it_is(device):
    pinned, copies = device.allocate_on_host(64), []
    assert Mailbox(device, WINDOW).send(512, pinned.array[16:], copies)
    assert copies == [(512, pinned.address + 16, 48)]


def negations(folder, target, sizes):
    inputs, outputs = (", ".join(f"float[{n}] {side}{n}" for n in sizes) for side in "xy")
    text = f"g ({inputs}) => ({outputs}) {{ {' '.join(f'y{n} = Neg(x{n})' for n in sizes)} }}"
    bundle = build(save_model(folder / "m.onnx", text), folder / "m.gputune", target)
    return gputune_flow.load(bundle)


@pytest.mark.parametrize("target", TARGETS)
def test_arrays_that_fit_the_mailbox_take_one_graph(device, target, tmp_path, request):
    if target == "cuda":
        request.getfixturevalue("monkeypatch").undo()
    sizes = [3, *(host_runs.LEAST_SPLIT_BYTES // 4 + more for more in (1, 2))]
    model = negations(tmp_path, target, sizes)
    feeds = [{f"x{n}": normal(n, seed=seed + n) for n in sizes} for seed in range(4)]
    pinned = feeds[1][f"x{sizes[-1]}"] = model.pinned_array(sizes[-1:], "float32")
    pinned[:] = normal(sizes[-1])
    with patch.object(BoundPlan, "_start", autospec=True, side_effect=BoundPlan._start) as start:
        runs = [(feed, model.run(None, feed)) for feed in feeds]
    assert start.call_count == 1  # for the pinned array
    for feed, results in runs:
        assert all(np.array_equal(y, -x) for x, y in zip(feed.values(), results, strict=True))


@pytest.mark.parametrize("target", TARGETS)
def test_a_run_with_more_arrays_than_the_mailbox_holds(device, target, tmp_path, request):
    if target == "cuda":
        request.getfixturevalue("monkeypatch").undo()
    largest = mailbox.LARGEST_ARRAY_BYTES // 4
    sizes = [1, largest // 2 + 1, largest + 1, largest - 1, largest, 3]
    model = negations(tmp_path, target, sizes)
    feeds = [{f"x{n}": normal(n, seed=seed + n) for n in sizes} for seed in range(3)]
    feeds[1]["x3"] = model.pinned_array([4], "float32")[1:]  # not aligned
    feeds[1]["x3"][:] = 1, 2, 3
    for feed, results in [(feed, model.run(None, feed)) for feed in feeds]:
        assert all(np.array_equal(y, -x) for x, y in zip(feed.values(), results, strict=True))


@pytest.mark.parametrize("target", TARGETS)
def test_a_graph_that_the_host_kept_waiting_runs_again(device, target, tmp_path, request):
    if target == "cuda":
        request.getfixturevalue("monkeypatch").undo()
    size = host_runs.LEAST_SPLIT_BYTES // 2 - 1
    model, fill, launches = negations(tmp_path, target, [size]), HostRuns._fill, []

    def fill_late(self, flat):
        self._stream.synchronize()
        launches.append(self._gate.was_missed)
        fill(self, flat)

    with patch.object(HostRuns, "_fill", fill_late), patch.object(host_runs, "CAUTIOUS_RUNS", 2):
        for seed in range(4):
            x = normal(size, seed=seed)
            assert np.array_equal(model.run(None, {f"x{size}": x})[0], -x)
    assert launches == [True, False, False, True]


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
