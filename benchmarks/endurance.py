"""Load a bundle and run it for long from several threads: are outputs right and memory flat?

    python benchmarks/endurance.py out/model.gputune [--inferences 100000] [--threads 4]

Each thread has an input of its own, and compares every result with what that input gave before
the threads started. On a GPU, half the threads pass CuPy arrays. Exits with 1 on a wrong output
or growing memory.
"""

import argparse
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

ROUNDS = 10
MOST_GROWTH_MIB = 8  # after the first round, which fills the allocators' pools


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--inferences", type=int, default=100_000)
    parser.add_argument("--threads", type=int, default=4)
    parser.add_argument("--streams", type=int, default=4)
    arguments = parser.parse_args()

    started = time.perf_counter()  # imports are part of the time to load
    from gputune_flow.runtime.engine import load_engine
    from gputune_flow.runtime.model import Model

    engine = load_engine(arguments.bundle, streams=arguments.streams)
    model = Model(engine)
    phases = ", ".join(f"{name} {each:.2f}" for name, each in engine.startup.seconds.items())
    print(f"{engine.device.info.name}: loaded in {time.perf_counter() - started:.2f} s ({phases})")

    clients = [Client(engine, model, number) for number in range(arguments.threads)]
    each = -(-arguments.inferences // (ROUNDS * arguments.threads))
    wrong, memory = 0, []
    started = time.perf_counter()
    with ThreadPoolExecutor(arguments.threads) as threads:
        for done in range(1, ROUNDS + 1):
            wrong += sum(threads.map(lambda client: client.count_wrong(each), clients))
            memory.append(memory_mib(engine))
            used = ", ".join(f"{where} {size:.1f} MiB" for where, size in memory[-1].items())
            print(f"{done * each * arguments.threads:>8} inferences, {wrong} wrong, {used}")
    growth = max(memory[-1][where] - memory[0][where] for where in memory[0])
    print(f"{time.perf_counter() - started:.1f} s; memory grew by {growth:.1f} MiB")
    return int(wrong > 0 or growth > MOST_GROWTH_MIB)


class Client:
    def __init__(self, engine: Any, model: Any, number: int) -> None:
        import numpy as np

        draw = np.random.default_rng(number)
        plans = engine.manifest.plans
        self._model = model
        self._feed = {
            tensor.name: draw.standard_normal(tensor.shape).astype(tensor.dtype)
            if tensor.dtype.startswith("float")
            else draw.integers(0, 2, tensor.shape).astype(tensor.dtype)
            for tensor in plans[number % len(plans)].inputs
        }
        self._expected = self._outputs()
        if number % 2:
            self._feed = {name: engine.device.arrays.asarray(x) for name, x in self._feed.items()}

    def count_wrong(self, runs: int) -> int:
        return sum(self._outputs() != self._expected for _ in range(runs))

    def _outputs(self) -> list[bytes]:
        return [output.tobytes() for output in self._model.run(None, self._feed)]


def memory_mib(engine: Any) -> dict[str, float]:
    import psutil

    used = {"host": psutil.Process().memory_info().rss}
    if engine.spec.target == "cuda":
        free, total = engine.device.arrays.cuda.runtime.memGetInfo()
        used["GPU"] = total - free
    return {where: size / 2**20 for where, size in used.items()}


if __name__ == "__main__":
    sys.exit(main())
