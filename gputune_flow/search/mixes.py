"""Choose a precision for each layer: the most gain for a given harm."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from gputune_flow.graph.mix import Change

_UNITS = 4096  # into which an allowance is cut
_HALVINGS = 7
_MOST_OVERESTIMATE = 4  # of the error, by the sum of the harms

Changes = frozenset[Change]  # at most one for each layer


@dataclass(frozen=True)
class Effect:
    """Of one change alone."""

    gain: float  # the share of the latency that it saves
    harm: float  # the error that it adds. Those of different layers add up in squares.


def best_within(effects: Mapping[Change, Effect], allowance: float) -> Changes:
    """A multiple-choice knapsack, by dynamic programming."""
    by_layer: dict[str, list[tuple[Change, int]]] = defaultdict(list)
    for change, effect in effects.items():
        if effect.gain > 0 and effect.harm < allowance:
            by_layer[change[0]].append((change, math.ceil((effect.harm / allowance) ** 2 * _UNITS)))
    gains = np.zeros(_UNITS + 1)  # the most so far, by the units that may be spent
    picks = []
    for options in by_layer.values():
        table = np.full((len(options) + 1, _UNITS + 1), -np.inf)
        table[0] = gains
        for row, (change, units) in zip(table[1:], options, strict=True):
            row[units:] = gains[: _UNITS + 1 - units] + effects[change].gain
        gains = table.max(0)
        picks.append((options, table.argmax(0)))
    chosen, left = set(), _UNITS
    for options, rows in reversed(picks):
        if rows[left]:
            change, units = options[rows[left] - 1]
            chosen.add(change)
            left -= units
    return frozenset(chosen)


def widest_allowance(
    effects: Mapping[Change, Effect], tolerance: float, passes: Callable[[Changes], bool]
) -> float:
    """The harms only estimate a mix's error, so `passes` measures it."""
    passes = cache(passes)
    if passes(best_within(effects, math.inf)):
        harms = (effects[change].harm for change in best_within(effects, math.inf))
        return max(1.1 * math.hypot(*harms), tolerance)
    low, high = 0.0, _MOST_OVERESTIMATE * tolerance
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if passes(best_within(effects, middle)) else (low, middle)
    return low
