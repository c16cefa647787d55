"""Checks of a CUDA export on the mock driver. Each runs in a process of its own, in its folder."""

import ctypes
import gc
import itertools
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

MOCK = Path("libcuda.so.1").absolute()
mock = ctypes.CDLL(MOCK)
ctypes.memmove(mock.mock_library, b"./libgputune.so", 15)
RUNS = pickle.loads(Path("runs.pickle").read_bytes())
RELAXED = 2


def state(name):
    return ctypes.c_int.in_dll(mock, f"mock_{name}")


def made_by(function, *arguments, first=()):
    made = ctypes.c_void_p()
    assert function(*first, ctypes.byref(made), *arguments) == 0
    return made


@contextmanager
def in_context():
    mock.cuCtxPushCurrent_v2(made_by(mock.cuStreamGetCtx, first=[None]))
    yield
    made_by(mock.cuCtxPopCurrent_v2)


def new_session():
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.register_custom_ops_library(str(MOCK))
    return onnxruntime.InferenceSession("model.onnx", options, providers=["CPUExecutionProvider"])


with in_context():
    STREAMS = [made_by(mock.cuStreamCreate, 1) for _ in range(4)]
mock.mock_use_stream(STREAMS[0])


def assert_near(found, expected):
    for pair in zip(found, expected, strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-4)


def run_all(session, stream=STREAMS[0], rounds=1):
    mock.mock_use_stream(stream)
    for feed, outputs in RUNS * rounds:
        assert_near(session.run(None, feed), outputs)


def threads():
    session = new_session()
    for state("is_busy").value, streams in itertools.product((0, 1), (STREAMS, STREAMS[:1] * 4)):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda stream: run_all(session, stream, 20), streams))
    assert state("allocations").value <= 8
    assert state("captures").value == 0  # one would fail other threads' waits for the device


def reuse():
    session = new_session()
    run_all(session)
    graphs, waits = state("graphs").value, state("waits").value
    run_all(session, STREAMS[1])
    assert state("allocations").value == 1  # the first stream's work was done
    state("is_busy").value = 1
    run_all(session, STREAMS[1])
    assert (state("allocations").value, state("graphs").value) == (1, graphs)
    assert state("replays").value == 3 * len(RUNS)
    run_all(session, STREAMS[2])
    assert (state("allocations").value, state("waits").value) == (2, waits)


def placed(array, misalignment=0):
    memory = np.zeros(array.nbytes + 512, np.uint8)
    start = -memory.ctypes.data % 256 + misalignment
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def bound(session, feed, results):
    binding = session.io_binding()
    for name, array in feed.items():
        binding.bind_cpu_input(name, array)
    for output, array in zip(session.get_outputs(), results, strict=True):
        binding.bind_output(output.name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
    return binding


def captured(session, binding):
    with in_context():
        mock.cuStreamBeginCapture_v2(STREAMS[0], RELAXED)
    session.run_with_iobinding(binding)
    with in_context():
        graph = made_by(mock.cuStreamEndCapture, first=[STREAMS[0]])
        replay = made_by(mock.cuGraphInstantiateWithFlags, graph, 0)
        mock.cuGraphDestroy(graph)
    return replay


def capture():
    """The first capture is of a session that has never run."""
    session, stream, replays = new_session(), STREAMS[0], []
    for feed, outputs in RUNS:
        results = [np.zeros_like(each) for each in outputs]
        binding = bound(session, feed, results)
        replays.append((captured(session, binding), results, outputs, binding))
        assert not any(array.any() for array in results)
    for replay, results, outputs, _ in replays:
        run_all(session, STREAMS[1])
        with in_context():
            mock.cuGraphLaunch(replay, stream)
            mock.cuGraphExecDestroy(replay)
        assert_near(results, outputs)
    assert state("allocations").value == 2  # the captures share one, and no other run takes it


def direct():
    """Addresses that come again get a graph with no copies, until there are 16."""
    session, kept, counts = new_session(), [], []
    for misalignment in (64, *[0] * 20):
        ids = placed(RUNS[0][0]["ids"], misalignment)
        results = [placed(np.zeros_like(each)) for each in RUNS[0][1]]
        kept.append((binding := bound(session, {"ids": ids}, results), ids, results))
        for feed, outputs in RUNS:
            ids[:], state("copies").value = feed["ids"], 0
            session.run_with_iobinding(binding)
            assert_near(results, outputs)
            counts.append(state("copies").value)
    assert counts[1:] == [3, 3] + [3, 0, 0] * 16 + [3, 3, 3] * 4
    binding, ids, _ = kept[1]
    ids[0] = 999999
    with pytest.raises(Exception, match="out of range"):
        session.run_with_iobinding(binding)


def in_place():
    session, (feed, outputs) = new_session(), RUNS[0]
    x = placed(feed["x"])
    binding = bound(session, {"x": x}, [x])
    for _ in range(3):
        x[...], state("copies").value = feed["x"], 0
        session.run_with_iobinding(binding)
        assert_near([x], outputs)
    assert state("copies").value == 2


def wrong_indices():
    session = new_session()

    def take_turns(stream):
        for feed, _ in RUNS * 10:
            run_all(session, stream)
            with pytest.raises(Exception, match=r"INVALID_ARGUMENT.*out of range at the node"):
                session.run(None, {"ids": feed["ids"] + 999999})

    for state("is_busy").value, streams in itertools.product((0, 1), (STREAMS, STREAMS[:1] * 4)):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(take_turns, streams))
    state("waits").value = 0
    session.run(None, RUNS[0][0])
    assert state("waits").value >= 1  # a real kernel has not run when its launch returns


def failures():
    """Each call of a first run fails in turn."""
    feed, outputs = RUNS[0]
    for call in itertools.count(1):
        session = new_session()
        state("calls_to_fail").value = call
        try:
            session.run(None, feed)
        except Exception as error:
            assert "failed with CUDA_ERROR_OUT_OF_MEMORY" in str(error)
            assert_near(session.run(None, feed), outputs)
        else:
            assert (state("calls_to_fail").value, call > 20) == (1, True)
            return


def refusals():
    state("version").value = 12080
    with pytest.raises(Exception, match="driver is too old"):
        new_session()
    state("version").value = 13000
    session = new_session()
    for state("major").value, state("minor").value in ((8, 0), (9, 1)):
        cause = rf"\(sm_90a\) and cannot run on Mock GPU \(sm_{state('major').value}"
        with pytest.raises(Exception, match=cause):
            new_session()
        with pytest.raises(Exception, match=cause):
            run_all(session)
    state("minor").value = 0
    run_all(session)
    del session
    with Path("model.onnx.data").open("r+b") as file:
        file.write(b"damage")
    with pytest.raises(Exception, match="checksum of its weights"):
        run_all(new_session())


def linked_launches():
    assert_near(new_session().run(None, RUNS[0][0]), RUNS[0][1])
    print_log()


def captured_launches():
    session, (feed, outputs) = new_session(), RUNS[0]
    replay = captured(session, bound(session, feed, outputs))
    with in_context():
        mock.cuGraphExecDestroy(replay)
    print_log()


def print_log():
    print(ctypes.string_at(ctypes.addressof(state("log"))).decode(), end="")


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    gc.collect()
    assert state("live").value == len(STREAMS), "the sessions left something on the device"
