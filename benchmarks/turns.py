"""Time ways of running a model on a noisy CPU: a process for each, in many short turns.

A process is suspended between its turns, so its idle threads cannot spin in another's.
"""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection

import numpy as np
import psutil

Opener = Callable[[], Callable[[], object]]  # it is pickled, and returns an inference

TURN_SECONDS = 0.05
WARM_UP_SECONDS = 0.02  # of each turn: the caches hold the other side's weights
FEWEST_TURNS = 10


def take_turns(openers: Sequence[Opener], seconds: float) -> list[list[float]]:
    """For each, the median seconds of an inference in each of its turns."""
    with ExitStack() as stack:
        sides = [(stack.enter_context(_side(each)), list[float]()) for each in openers]
        order, deadline = list(sides), time.monotonic() + seconds
        while len(sides[0][1]) < FEWEST_TURNS or time.monotonic() < deadline:
            for turn, medians in order:
                medians.append(turn())
            order.reverse()
    return [medians for _, medians in sides]


def speedup(ours: Sequence[float], theirs: Sequence[float]) -> tuple[float, float, float]:
    """The median ratio of neighbouring turns, and its 95% interval by the bootstrap."""
    ratios = np.divide(theirs, ours)
    drawn = np.random.default_rng(0).choice(ratios, (2000, ratios.size))
    low, high = np.percentile(np.median(drawn, axis=1), [2.5, 97.5])
    return float(np.median(ratios)), float(low), float(high)


@contextmanager
def _side(opener: Opener) -> Iterator[Callable[[], float]]:
    context = multiprocessing.get_context("spawn")
    near, far = context.Pipe()
    child = context.Process(target=_serve, args=(opener, far))
    child.start()
    far.close()
    process = psutil.Process(child.pid)

    def turn() -> float:
        process.resume()
        near.send(None)
        median: float = near.recv()
        process.suspend()
        return median

    try:
        turn()
        yield turn
    finally:
        child.kill()
        child.join()


def _serve(opener: Opener, connection: Connection) -> None:
    run = opener()
    _times(run, WARM_UP_SECONDS)
    while True:
        connection.recv()
        first = _times(run, WARM_UP_SECONDS)
        is_slow = first[0] > 4 * TURN_SECONDS  # then how warm it starts makes no difference
        connection.send(first[0] if is_slow else statistics.median(_times(run, TURN_SECONDS)))


def _times(run: Callable[[], object], seconds: float) -> list[float]:
    times: list[float] = []
    while sum(times) < seconds:
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return times
