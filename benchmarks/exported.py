"""Export a bundle: is it as fast in plain ONNX Runtime as in `load`, and does it stay right?

    python benchmarks/exported.py out/model.gputune [--inferences 100000] [--seconds 60]

Both take turns on the bundle's stored samples, with inputs and outputs on the device. Then several
threads run the smallest samples in one session, and compare every result with what that input gave
before. Exits with 1 on an export that is too slow, a wrong output, growing memory, or inferences
that were not all made in time.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
from endurance import MOST_GROWTH_MIB, ROUNDS, memory_mib

from gputune_flow.evaluation.accuracy.rules import Sample
from gputune_flow.evaluation.accuracy.stored_checks import stored_cases
from gputune_flow.export.exporting import export_bundle
from gputune_flow.ort.sessions import SessionSettings, import_onnxruntime, make_session
from gputune_flow.runtime.engine import Engine, load_engine
from gputune_flow.runtime.model import Model

MOST_RATIO, MOST_EXTRA_US = 1.1, 10
TURNS, TURN_SECONDS = 5, 0.03
ENDURING_SAMPLES = 3


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--inferences", type=int, default=100_000)
    parser.add_argument("--threads", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=60, help="for all the inferences")
    arguments = parser.parse_args()

    engine = load_engine(arguments.bundle)
    samples = [sample for case in stored_cases(arguments.bundle) for sample in case.timed]
    samples.sort(key=lambda sample: sample.nbytes)
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        export = export_bundle(arguments.bundle, Path(folder, "export"))
        print(f"{engine.device.info.name}: exported in {time.perf_counter() - started:.1f} s")
        settings = SessionSettings(engine.spec.target, operators=str(export.library))
        client = partial(Client, make_session(export.model, settings), engine.spec.target)
        model = Model(engine)
        in_time = [is_in_time(engine, model, client(), sample) for sample in samples]
        clients = [client() for _ in range(arguments.threads)]
        endured = endures(engine, clients, samples[:ENDURING_SAMPLES], arguments)
    return int(not (all(in_time) and endured))


class Client:
    """One thread's use of the session, with I/O binding."""

    def __init__(self, session: Any, device: str) -> None:
        self._session, self._device = session, device
        self._binding = session.io_binding()
        self._outputs = [output.name for output in session.get_outputs()]
        self.run = partial(session.run_with_iobinding, self._binding)

    def on_device(self, feed: dict[str, np.ndarray]) -> dict[str, Any]:
        copy = import_onnxruntime().OrtValue.ortvalue_from_numpy
        values = {name: copy(array, self._device, 0) for name, array in feed.items()}
        self._binding.synchronize_inputs()
        return values

    def bind(self, values: dict[str, Any]) -> None:
        for name, value in values.items():
            self._binding.bind_ortvalue_input(name, value)
        for name in self._outputs:
            self._binding.bind_output(name, self._device, 0)

    def outputs_for(self, values: dict[str, Any]) -> list[bytes]:
        self.bind(values)
        self.run()
        return [output.tobytes() for output in self._binding.copy_outputs_to_cpu()]


def is_in_time(engine: Engine, model: Model, client: Client, sample: Sample) -> bool:
    feed = {name: engine.device.arrays.asarray(x) for name, x in sample.inputs.items()}
    values = client.on_device(dict(sample.inputs))
    client.bind(values)
    ways = (partial(model.run, None, feed), client.run)
    turns = [[median_us(way) for way in ways] for _ in range(1 + TURNS)][1:]
    loaded, exported = map(statistics.median, zip(*turns, strict=True))
    in_time = exported <= MOST_RATIO * loaded + MOST_EXTRA_US
    verdict = "" if in_time else ", too slow"
    print(f"{sample.sizes or 'fixed'}: load {loaded:.1f} us, export {exported:.1f} us{verdict}")
    return in_time


def median_us(run: Callable[[], object]) -> float:
    times = [time.perf_counter()]
    while len(times) < 4 or times[-1] - times[0] < TURN_SECONDS:
        run()
        times.append(time.perf_counter())
    return float(np.median(np.diff(times))) * 1e6


def endures(
    engine: Engine, clients: list[Client], samples: list[Sample], limits: argparse.Namespace
) -> bool:
    # Rolled, so that even one shape has several inputs, and a stale output is a wrong one.
    feeds = [
        clients[0].on_device({name: np.roll(x, shift) for name, x in sample.inputs.items()})
        for shift in range(3)
        for sample in samples
    ]
    expected = [clients[0].outputs_for(feed) for feed in feeds]
    each = -(-limits.inferences // (ROUNDS * len(clients)))

    def one_round(first: int, client: Client) -> Counter[bool]:
        """How many outputs were right, and how many not."""
        end = started + limits.seconds
        runs = takewhile(lambda _: time.perf_counter() < end, range(first, first + each))
        turns = (run % len(feeds) for run in runs)
        return Counter(client.outputs_for(feeds[at]) == expected[at] for at in turns)

    right: Counter[bool] = Counter()
    memory = []
    started = time.perf_counter()
    with ThreadPoolExecutor(len(clients)) as threads:
        for _ in range(ROUNDS):
            right += sum(threads.map(one_round, range(len(clients)), clients), Counter())
            memory.append(memory_mib(engine))
    seconds = time.perf_counter() - started
    print(f"{right.total()} inferences in {seconds:.1f} s, {right[False]} wrong")
    for where in memory[0]:
        print(f"{where} MiB by round:", *(f"{used[where]:.1f}" for used in memory))
    growth = max(memory[-1][where] - memory[0][where] for where in memory[0])
    return right[True] == each * ROUNDS * len(clients) and growth <= MOST_GROWTH_MIB


if __name__ == "__main__":
    sys.exit(main())
