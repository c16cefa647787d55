import math

import numpy as np
import pytest

from gputune_flow.plan.duel import duel


def wins_in_200(gain, noise, drift=0.0):
    """The timers draw from a known distribution, with a long delay now and then."""
    draw = np.random.default_rng(0)
    clock = iter(range(10**9))

    def timer(seconds):
        return lambda: (
            seconds + draw.normal(0, noise) + drift * next(clock) + (draw.random() < 0.03)
        )

    return sum(duel(timer(1), timer(1 - gain), math.inf).challenger_wins for _ in range(200))


def test_a_clear_gain_wins():
    assert wins_in_200(gain=0.01, noise=0.003) >= 195


@pytest.mark.parametrize("drift", [0, -1e-3])
def test_noise_and_drift_rarely_win(drift):
    assert wins_in_200(gain=0, noise=0.01, drift=drift) <= 10


def test_a_loss_or_a_negligible_gain_never_wins():
    assert wins_in_200(gain=-0.01, noise=0.003) == wins_in_200(gain=1e-4, noise=0) == 0


def test_there_is_no_outcome_past_the_deadline():
    assert duel(lambda: 2.0, lambda: 1.0, deadline=0) is None
