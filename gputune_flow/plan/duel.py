"""Decide whether one way to run a model is faster than another, beyond noise."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

Timer = Callable[[], float]  # runs the model, and returns the seconds that one inference took

PAIRS_IN_A_ROUND = 6
MOST_ROUNDS = 6
STANDARD_ERRORS_TO_WIN = 3.0
LEAST_GAIN = 0.0005  # of the whole latency; a smaller one is not worth a change
CLEAR_LOSS = 1.03  # a ratio that one pair of timings settles


@dataclass(frozen=True)
class DuelResult:
    holder_seconds: float
    challenger_seconds: float
    challenger_wins: bool


def first_look(holder: Timer, challenger: Timer) -> float:
    """Roughly the challenger's time over the holder's, which spares most challengers the duel."""
    challenger()
    ratio = challenger() / holder()
    return ratio if ratio > CLEAR_LOSS else min(ratio, challenger() / holder())


def duel(holder: Timer, challenger: Timer, deadline: float) -> DuelResult | None:
    """Time both in turns until it is clear. None if `time.monotonic` passes the deadline first."""
    pairs: list[tuple[float, float]] = []
    holder(), challenger()  # a first run fills caches and uploads the graph
    for _ in range(MOST_ROUNDS):
        for turn in range(PAIRS_IN_A_ROUND):
            if time.monotonic() >= deadline:
                return None
            if turn % 2:  # swapping the order cancels a steady drift
                second, first = challenger(), holder()
            else:
                first, second = holder(), challenger()
            pairs.append((first, second))
        times = np.array(pairs)
        gain, error = _median_and_error(times[:, 0] - times[:, 1])
        held, challenged = (float(each) for each in np.median(times, axis=0))
        # One round is too few to estimate the noise from.
        is_clear = len(pairs) > PAIRS_IN_A_ROUND and gain > STANDARD_ERRORS_TO_WIN * error
        if is_clear and gain > LEAST_GAIN * held:
            return DuelResult(held, challenged, challenger_wins=True)
        if gain <= 0 or gain + error < LEAST_GAIN * held:
            break
    return DuelResult(held, challenged, challenger_wins=False)


def _median_and_error(values: np.ndarray) -> tuple[float, float]:
    """Both are robust: other programs add rare long delays."""
    median = float(np.median(values))
    deviation = 1.4826 * float(np.median(np.abs(values - median)))  # as for a normal distribution
    return median, 1.2533 * deviation / math.sqrt(values.size)
