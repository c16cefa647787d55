"""What a model should give at one shape or range, and the form in which a bundle keeps that."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

from gputune_flow.bundle.checks import Check
from gputune_flow.evaluation.accuracy.rules import OUTLIER_RATIO, Leeway, Limits, Sample, Truth

_STORED_BYTES = 32 << 20  # for a range; or as much as its largest sample, if that is more


@dataclass(frozen=True)
class Case:
    """The source model at one set of input shapes, and what it should give."""

    label: str
    truth: Truth
    timed: Sequence[Sample]  # they run in turn, and count alike; one, but for a range
    limits: Limits
    limits_may_rise: bool  # False where the user set them
    dimensions: tuple[tuple[str, int], ...]  # the file's named dimensions that have one size
    stays_on_device: bool  # it has inputs; they and its outputs are numeric, of a known shape

    @property
    def is_ranged(self) -> bool:
        return bool(self.timed[0].sizes)

    @property
    def typical(self) -> Sample:
        return self.timed[len(self.timed) // 2]

    @property
    def peers_truth(self) -> Truth:
        """What a set-up of ONNX Runtime must get right. It has no buckets to be wrong in."""
        return replace(self.truth, samples=self.timed) if self.is_ranged else self.truth


def to_checks(case: Case, limits: Limits) -> list[Check]:
    """The timed samples, in the form that a bundle keeps for `gputune verify`."""
    room = max(_STORED_BYTES, *(sample.nbytes for sample in case.truth.samples))
    totals = accumulate(sample.nbytes for sample in case.timed)
    kept = (sample for sample, total in zip(case.timed, totals, strict=True) if total <= room)
    if case.truth.limits_the_mean:
        limits = {name: _for_one_sample(case, name, limit) for name, limit in limits.items()}
    return [_to_check(case, sample, limits) for sample in kept]


def from_checks(checks: Sequence[Check]) -> Case:
    """They have one label."""
    label, samples = checks[0].label, list(map(_from_check, checks))
    criteria: dict[str, Any] = checks[0].criteria
    truth = Truth(samples[::-1], criteria["random_inputs"], frozenset(criteria["unverifiable"]))
    return Case(label, truth, samples, criteria["limits"], False, (), criteria["stays_on_device"])


def _for_one_sample(case: Case, name: str, limit: float) -> float:
    """What a limit on the mean allows the timed samples."""
    weights = dict(zip(map(id, case.truth.samples), case.truth.weights_of(name), strict=True))
    return float(OUTLIER_RATIO * limit / min(weights[id(sample)] for sample in case.timed))


def _to_check(case: Case, sample: Sample, limits: Limits) -> Check:
    ranges = {name: [leeway.low, leeway.high] for name, leeway in sample.leeway.items()}
    criteria: dict[str, Any] = {
        "limits": dict(limits),
        "random_inputs": case.truth.random_inputs,
        "unverifiable": sorted(case.truth.unverifiable),
        "ranges_of_size": [name for name, leeway in sample.leeway.items() if leeway.of_size],
        "stays_on_device": case.stays_on_device,
        "sizes": sample.sizes,
    }
    return Check(case.label, dict(sample.inputs), dict(sample.outputs), ranges, criteria)


def _from_check(check: Check) -> Sample:
    criteria: dict[str, Any] = check.criteria
    leeway = {
        name: Leeway(low, high, of_size=name in criteria["ranges_of_size"])
        for name, (low, high) in check.extras.items()
    }
    return Sample(check.inputs, check.outputs, leeway, criteria.get("sizes", ""))
