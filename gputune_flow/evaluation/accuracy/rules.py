"""The rules by which outputs are right or wrong. docs/reports.md states them in words."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from gputune_flow.evaluation.results import Accuracy, OutputAccuracy, Rule
from gputune_flow.workloads import Precision

FULL_PRECISION_LIMIT = 1e-4
REDUCED_PRECISION_LIMIT = 5e-3
BFLOAT16_LIMIT = 8 * REDUCED_PRECISION_LIMIT  # it has three bits fewer than float16
HIGHEST_LIMIT = 2e-2
# On the mean error. They are cosines of 0.99, 0.95 and 0.999.
QUANTIZED_LIMITS: dict[Precision, float] = {"fp8": 0.15, "int8": 0.15, "int4": 0.3, "fastest": 0.05}
OUTLIER_RATIO = 3  # how far over a limit on the mean error one sample may be

Values = Mapping[str, Any]  # by name: arrays, or ONNX Runtime's lists and dicts of them
Limits = Mapping[str, float]  # by output


@dataclass(frozen=True)
class Leeway:
    """The range of an integer output when the floats that feed it move within the tolerance."""

    low: np.ndarray
    high: np.ndarray
    of_size: bool = False  # its shape moves too, so the range is that of its element count


@dataclass(frozen=True)
class Sample:
    inputs: Values
    outputs: Values
    leeway: Mapping[str, Leeway] = field(default_factory=dict)
    sizes: str = ""  # in a range: which, in words

    @cached_property
    def is_blank(self) -> bool:
        arrays = (array for value in self.outputs.values() for array in _arrays_in(value))
        floats = [array for array in arrays if array.dtype.kind == "f" and array.size]
        return bool(floats) and not any(np.isfinite(array).any() for array in floats)

    @property
    def nbytes(self) -> int:
        return bytes_in(self.inputs) + bytes_in(self.outputs)


@dataclass(frozen=True)
class Truth:
    """What the original model gives for some inputs of one shape, or of one range."""

    samples: Sequence[Sample]
    random_inputs: bool = True
    unverifiable: frozenset[str] = frozenset()  # outputs that depend on random ops
    limits_the_mean: bool = False  # of the samples' errors: with few bits, they scatter widely

    @property
    def output_names(self) -> list[str]:
        return list(self.samples[0].outputs)

    def weights_of(self, name: str) -> np.ndarray:
        """For a mean of errors. Where an output is smaller than usual, its error counts as less."""
        arrays = (_arrays_in(sample.outputs[name]) for sample in self.samples)
        sizes = np.array([max(map(_root_mean_square, each), default=0.0) for each in arrays])
        return np.where(sizes > 0, np.minimum(sizes / (sizes.mean() or 1), 1), 1)


@dataclass(frozen=True)
class _Finding:
    rule: Rule
    error: float
    problem: str = ""
    cosine: float | None = None


def bytes_in(values: Values) -> int:
    return sum(value.nbytes for value in values.values() if isinstance(value, np.ndarray))


def standard_limit(precision: Precision, holds_float16: bool) -> float:
    if precision in QUANTIZED_LIMITS:
        return QUANTIZED_LIMITS[precision]
    if precision == "bf16":
        return BFLOAT16_LIMIT
    full = precision == "fp32" and not holds_float16
    return FULL_PRECISION_LIMIT if full else REDUCED_PRECISION_LIMIT


def raised_limits(limits: Limits, peers: Iterable[Accuracy]) -> dict[str, float]:
    """Each limit, or twice the error of ONNX Runtime's most exact set-up at that precision."""
    errors: dict[str, float] = {}
    for output in (output for peer in peers for output in peer.outputs):
        # A gross error in full precision is a fault in ONNX Runtime's optimiser, not rounding.
        faulty = limits[output.name] <= FULL_PRECISION_LIMIT and output.error > HIGHEST_LIMIT
        if output.rule in ("relative_l2", "absolute") and not output.problem and not faulty:
            errors[output.name] = min(output.error, errors.get(output.name, math.inf))
    return {
        name: max(limit, min(2 * errors.get(name, 0.0), HIGHEST_LIMIT))
        for name, limit in limits.items()
    }


def judge(truth: Truth, results: Iterable[Values], limits: Limits) -> Accuracy:
    """Compare one result for each of the truth's samples."""
    findings: dict[str, list[_Finding]] = {name: [] for name in truth.output_names}
    agreements: dict[str, list[bool]] = {name: [] for name in truth.output_names}
    for sample, result in zip(truth.samples, results, strict=True):
        for name, expected in sample.outputs.items():
            if name in truth.unverifiable:
                findings[name].append(_Finding("random", math.nan))
            else:
                findings[name].append(_compare(result[name], expected, sample.leeway.get(name)))
                agreements[name] += _top1_agreements(result[name], expected)
    outputs = [_worst(name, truth, findings[name], agreements[name]) for name in findings]
    if truth.limits_the_mean:
        outputs = [_averaged(x, truth, findings[x.name], limits[x.name]) for x in outputs]
    unjudged = Accuracy(
        correct=False,
        samples=len(truth.samples),
        blank_samples=sum(sample.is_blank for sample in truth.samples),
        random_inputs=truth.random_inputs,
        outputs=outputs,
    )
    return rejudge(unjudged, limits)


def rejudge(accuracy: Accuracy, limits: Limits) -> Accuracy:
    """The same errors, held to other limits."""
    outputs = []
    for output in accuracy.outputs:
        limit = limits[output.name] if output.rule in ("relative_l2", "absolute") else 0.0
        correct = output.rule == "random" or (not output.problem and output.error <= limit)
        outputs.append(output.model_copy(update={"limit": limit, "correct": correct}))
    all_correct = all(output.correct for output in outputs)
    return accuracy.model_copy(update={"outputs": outputs, "correct": all_correct})


def _severity(finding: _Finding) -> tuple[bool, float]:
    return bool(finding.problem), finding.error


def _worst(
    name: str, truth: Truth, findings: Sequence[_Finding], agreements: Sequence[bool]
) -> OutputAccuracy:
    index, worst = max(enumerate(findings), key=lambda pair: _severity(pair[1]))
    cosines = [finding.cosine for finding in findings if finding.cosine is not None]
    return OutputAccuracy(
        name=name,
        rule=worst.rule,
        error=worst.error,
        limit=0.0,
        worst_sample=index,
        worst_sizes=truth.samples[index].sizes,
        correct=False,
        problem=worst.problem,
        top1_agreement=float(np.mean(agreements)) if agreements else None,
        mean_cosine=float(np.mean(cosines)) if cosines else None,
    )


def _averaged(
    worst: OutputAccuracy, truth: Truth, findings: Sequence[_Finding], limit: float
) -> OutputAccuracy:
    if worst.problem or worst.rule not in ("relative_l2", "absolute"):
        return worst
    errors = truth.weights_of(worst.name) * [finding.error for finding in findings]
    index = int(errors.argmax())
    is_outlier = errors.mean() <= limit < errors[index] / OUTLIER_RATIO
    problem = f"is {errors[index]:.1e} off on one sample, over {OUTLIER_RATIO} times the limit"
    changes = {"worst_sample": index, "worst_sizes": truth.samples[index].sizes}
    return worst.model_copy(
        update=changes | {"error": float(errors.mean()), "problem": problem if is_outlier else ""}
    )


def _root_mean_square(array: np.ndarray) -> float:
    finite = array[np.isfinite(array)].astype(np.float64) if array.dtype.kind == "f" else []
    return math.sqrt(np.square(finite).mean()) if len(finite) else 0.0


def _compare(got: Any, expected: Any, leeway: Leeway | None) -> _Finding:
    got_arrays, expected_arrays = _arrays_in(got), _arrays_in(expected)
    if len(got_arrays) != len(expected_arrays):
        problem = f"holds {len(got_arrays)} tensors, not {len(expected_arrays)}"
        return _Finding("exact", math.inf, problem)
    pairs = zip(got_arrays, expected_arrays, strict=True)
    findings = (_compare_arrays(one, other, leeway) for one, other in pairs)
    return max(findings, key=_severity, default=_Finding("exact", 0.0))


def _arrays_in(value: Any) -> list[np.ndarray]:
    if isinstance(value, dict):
        return [np.array([value[key] for key in sorted(value)]), np.array(sorted(value))]
    if isinstance(value, list):
        return [array for item in value for array in _arrays_in(item)]
    return [] if value is None else [np.asarray(value)]


def _compare_arrays(got: np.ndarray, expected: np.ndarray, leeway: Leeway | None) -> _Finding:
    floating = expected.dtype.kind == "f"
    rule: Rule = "relative_l2" if floating else "near_ties" if leeway else "exact"
    if got.dtype != expected.dtype:
        return _Finding(rule, math.inf, f"has the type {got.dtype}, not {expected.dtype}")
    if leeway and leeway.of_size and leeway.low <= got.size <= leeway.high:
        return _Finding(rule, 0.0)
    if got.shape != expected.shape:
        return _Finding(rule, math.inf, f"has the shape {got.shape}, not {expected.shape}")
    if floating:
        return _compare_floats(got, expected)
    if leeway and not leeway.of_size:
        wrong = (got < leeway.low) | (got > leeway.high)
    else:
        wrong = got != expected
    if count := int(np.count_nonzero(wrong)):
        return _Finding(rule, count / got.size, f"differs in {count:,} of {got.size:,} elements")
    return _Finding(rule, 0.0)


def _compare_floats(got: np.ndarray, expected: np.ndarray) -> _Finding:
    finite, infinite = np.isfinite(expected), np.isinf(expected)
    if strays := np.count_nonzero(finite & ~np.isfinite(got)):
        problem = f"has {strays} NaN or infinite values where the truth has none"
        return _Finding("relative_l2", math.inf, problem)
    if (got[infinite] != expected[infinite]).any():
        return _Finding("relative_l2", math.inf, "lacks infinite values that the truth has")
    truth = expected[finite].astype(np.float64)
    scale = np.abs(truth).max(initial=0.0)
    if scale == 0:
        return _Finding("absolute", float(np.abs(got[finite]).max(initial=0.0)))
    # Not linalg.norm: BLAS would leave its threads spinning into the timing that follows.
    with np.errstate(over="ignore"):
        difference = np.square((got[finite] - truth) / scale).sum()
        own = np.square(got[finite].astype(np.float64) / scale).sum()
    true = np.square(truth / scale).sum()
    cosine = (own + true - difference) / (2 * math.sqrt(own * true)) if 0 < own < math.inf else 0
    return _Finding("relative_l2", math.sqrt(difference / true), cosine=float(cosine))


def _top1_agreements(got: Any, expected: Any) -> list[bool]:
    """For each row of a [batch, classes] output, whether the same class wins."""
    if not (isinstance(expected, np.ndarray) and expected.dtype.kind == "f" and expected.ndim > 1):
        return []
    batch, classes = expected.shape[:2]
    if classes < 2 or expected.size != batch * classes or np.shape(got) != expected.shape:
        return []
    return list((got.argmax(1) == expected.argmax(1)).ravel())
