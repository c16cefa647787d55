"""Choosing a precision for each layer from gains and harms."""

import math
from itertools import product

import numpy as np
import pytest

from gputune_flow.search.mixes import Effect, best_within, widest_allowance

LAYERS, PRECISIONS = "abcde", ("int8", "int4")


def random_effects(seed):
    random = np.random.default_rng(seed)
    changes = product(LAYERS, PRECISIONS)
    return {each: Effect(random.uniform(-0.05, 0.2), random.uniform(0, 0.1)) for each in changes}


def totals(effects, changes):
    chosen = [effects[each] for each in changes]
    return sum(each.gain for each in chosen), math.hypot(*(each.harm for each in chosen))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("allowance", [0.02, 0.08, math.inf])
def test_no_other_mix_within_the_allowance_gains_more(seed, allowance):
    effects = random_effects(seed)
    chosen = best_within(effects, allowance)
    gain, harm = totals(effects, chosen)
    assert harm <= allowance and len(dict(chosen)) == len(chosen)
    for precisions in product((None, *PRECISIONS), repeat=len(LAYERS)):
        rival = [each for each in zip(LAYERS, precisions, strict=True) if each[1]]
        rival_gain, rival_harm = totals(effects, rival)
        assert rival_gain <= gain + 1e-12 or rival_harm > 0.999 * allowance


@pytest.mark.parametrize("understatement", [0.5, 1, 3])
def test_the_allowance_follows_the_measured_error_and_not_the_estimate(understatement):
    effects = {(layer, "int8"): Effect(0.01, 0.015) for layer in range(60)}

    def error(changes):
        return understatement * totals(effects, changes)[1]

    allowance = widest_allowance(effects, 0.05, lambda changes: error(changes) <= 0.05)
    assert 0.03 < error(best_within(effects, allowance)) <= 0.05
