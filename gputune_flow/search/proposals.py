"""Which config of one task to try next, and how much that is expected to gain.

The cost model says what other tasks have taught. A Gaussian process over its errors on this task
corrects it after every trial, and its uncertainty is what makes the search explore.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from gputune_flow.search.cost_model import CostModel
from gputune_flow.search.space import Space
from gputune_flow.targets.template import Table

SAMPLE = 768  # random configs of each template, from which the cost model climbs
SHORTLIST = 192
EXPLORED = 32  # random configs that join the shortlist, whatever the model thinks of them
MOST_OBSERVED = 64  # by the Gaussian process; the cost model sees them all
# Deviations, in shares of the best speed.
MODEL_ERROR = 0.07
BLIND_ERROR = 0.2  # with no model
NOISE = 0.02
LEVEL_ERROR = 0.3  # common to all of a task's configs
REACH = 1.0  # the mean squared difference in standardised features at which errors decouple


@dataclass(frozen=True)
class Proposal:
    index: int
    improvement: float  # expected, as a share of the best time so far
    predicted: float | None  # by the cost model alone


class Proposer:
    def __init__(self, space: Space, generator: np.random.Generator) -> None:
        self.space = space
        self._generator = generator
        self._seconds: dict[int, float] = {}  # infinite for a config that failed
        self._pending: set[int] = set()
        self._shortlist = np.empty(0, np.int64)
        self._listed_with: tuple[CostModel | None, int | None] | None = None
        self._proposal: Proposal | None = None

    def is_new(self, index: int) -> bool:
        return index not in self._seconds and index not in self._pending

    @property
    def exhausted(self) -> bool:
        return len(self._seconds) + len(self._pending) >= self.space.size

    def start(self, index: int) -> None:
        self._pending.add(index)
        self._proposal = None

    def observe(self, index: int, seconds: float | None) -> None:
        self._pending.discard(index)
        self._seconds[index] = seconds or math.inf
        self._proposal = None

    def best(self, model: CostModel | None) -> Proposal:
        """The space must not be exhausted. The answer holds until a trial starts or ends."""
        if self._proposal is None:
            self._proposal = self._choose(model)
        return self._proposal

    def _choose(self, model: CostModel | None) -> Proposal:
        by_speed = sorted(self._seconds, key=self._seconds.__getitem__)
        candidates = self._candidates(model, by_speed)
        latest = list(self._seconds)[-MOST_OBSERVED // 3 :]
        observed = list(dict.fromkeys([*latest, *by_speed]))[:MOST_OBSERVED]
        known = [*observed, *sorted(self._pending)[:16]]
        features = self.space.features(np.concatenate([np.array(known, np.int64), candidates]))
        prior = model.predict(features) if model else np.full(len(known) + len(candidates), 0.7)
        seconds = np.array([self._seconds[index] for index in observed])
        works = bool(observed) and seconds.min() < math.inf
        speeds = seconds.min() / seconds if works else np.zeros(len(observed))
        # How slow a very slow config is says little about those around the best.
        speeds = np.maximum(speeds, np.minimum(prior[: len(observed)], 0.5))
        deviation = MODEL_ERROR if model else BLIND_ERROR
        mean, spread = _posterior(_coordinates(features), prior, speeds, len(known), deviation)
        to_beat = max([1.0 if works else float(mean.max()), *mean[len(observed) : len(known)]])
        gains = _expected_improvement(mean[len(known) :] - to_beat, spread[len(known) :])
        winner = int(np.argmax(gains))
        predicted = float(prior[len(known) + winner]) if model else None
        return Proposal(int(candidates[winner]), float(gains[winner]), predicted)

    def _candidates(self, model: CostModel | None, by_speed: list[int]) -> np.ndarray:
        taken = np.array([*self._seconds, *self._pending], np.int64)
        leader = by_speed[0] if by_speed else None
        left = np.setdiff1d(self._shortlist, taken)
        if self._listed_with != (model, leader) or len(left) < SHORTLIST // 2:
            left = np.setdiff1d(self._list(model, by_speed[:3], left, len(taken)), taken)
            self._shortlist, self._listed_with = left, (model, leader)
        return left if left.size else np.setdiff1d(np.arange(self.space.size), taken)[:SHORTLIST]

    def _list(
        self, model: CostModel | None, leaders: list[int], earlier: np.ndarray, taken: int
    ) -> np.ndarray:
        space = self.space
        if space.size <= SHORTLIST + taken:
            return np.arange(space.size)
        parts = [space.neighbours(leader, 32 + taken // 8) for leader in leaders]
        parts.append(space.sample(EXPLORED if model else SHORTLIST, self._generator))
        if model:
            start = np.concatenate([earlier, space.sample(SAMPLE, self._generator), *parts])
            parts.append(model.favourites(space, SHORTLIST + taken // 2, start))
        return np.concatenate(parts)


def _coordinates(features: Table) -> np.ndarray:
    """The features that vary, on a logarithmic scale, with a deviation of 1."""
    raw = np.nan_to_num(np.stack(list(features.values()), 1), posinf=0, neginf=0)
    raw = raw[:, raw.min(0) < raw.max(0)]
    points = np.arcsinh(raw / (0.25 * np.abs(raw).mean(0)))
    return (points - points.mean(0)) / (points.std(0) + 1e-6)


def _posterior(
    points: np.ndarray, prior: np.ndarray, speeds: np.ndarray, known: int, deviation: float
) -> tuple[np.ndarray, np.ndarray]:
    """Mean and deviation of each point's speed.

    The first points have `speeds`. The rest of the first `known` are being measured, and so lessen
    the deviation around them. `einsum` keeps clear of BLAS, whose idle threads spin.
    """
    if not known:
        return prior, np.full(len(prior), deviation)
    squares = np.square(points).sum(1)
    distances = squares[:known, None] + squares - 2 * np.einsum("if,jf->ij", points[:known], points)
    scaled = np.sqrt(3 * np.maximum(distances, 0) / (REACH * max(1, points.shape[1])), dtype=float)
    covariance = LEVEL_ERROR**2 + deviation**2 * (1 + scaled) * np.exp(-scaled)  # Matérn 3/2
    own = covariance[:, :known] + NOISE**2 * np.eye(known)
    count = len(speeds)
    weights = np.linalg.solve(own[:count, :count], speeds - prior[:count])
    mean = prior + np.einsum("i,ij->j", weights, covariance[:count])
    explained = (np.einsum("ik,kj->ij", np.linalg.inv(own), covariance) * covariance).sum(0)
    return mean, np.sqrt(np.maximum(LEVEL_ERROR**2 + deviation**2 - explained, 1e-6))


def _expected_improvement(lead: np.ndarray, spread: np.ndarray) -> np.ndarray:
    score = lead / spread
    return lead * ndtr(score) + spread * np.exp(-np.square(score) / 2) / math.sqrt(2 * math.pi)
