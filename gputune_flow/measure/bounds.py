"""The range in which each element of a correct kernel's output must lie.

The rounding error of the operation is carried through the epilogue, element by element. Where it
could flip a comparison, the element is left undecided. Bounds that are NaN ask for NaN.
"""

import math
from dataclasses import dataclass

import numpy as np

from gputune_flow.measure.reference import (
    OPERATORS,
    Arrays,
    attention_scores,
    biased_sums,
    decoded_weights,
    evaluate,
    group_moments,
    operate,
)
from gputune_flow.workloads import (
    INT_RESULT,
    RESULT,
    Attention,
    Conv,
    ConvThenWindow,
    Expression,
    Matmul,
    Normalize,
    NormalizeGroups,
    Recurrence,
    Reduce,
    Scan,
    Scatter,
    Workload,
)
from gputune_flow.workloads.element_types import FLOAT8, element_type, rounded_to_float8
from gputune_flow.workloads.expression import ROW_MEAN, ROW_MEAN_SQUARE
from gputune_flow.workloads.hardware import HALF_TYPES
from gputune_flow.workloads.sizes import largest

# Relative errors that a correct kernel may have.
SINGLE_SUM_ERROR = 1e-4
REDUCED_SUM_ERROR = 4e-3  # tf32 or fp16 products
SINGLE_FUNCTION_ERROR = 2e-5
REDUCED_FUNCTION_ERROR = 1e-3  # the hardware's approximate tanh
ROUNDING_ERROR = 3e-7
FLOAT8_TERM_ERROR = 2**-13 / 32  # tensor cores keep 13 bits of such a sum, 32 terms at a time

_EXACT = frozenset({"neg", "abs", "max", "min", "floor", "ceil", "round", "to_float"})
_EXACT |= {"to_half", "to_float8", "fmod"}
_ARITHMETIC = frozenset({"add", "sub", "mul", "div", "dequantize"})
_NEVER_AMPLIFY = frozenset({"add", "sub", "neg", "abs", "max", "min"})
# Approximations of these have an absolute error, also where their value is near zero.
_ABSOLUTE_ERROR = frozenset({"erf", "tanh", "sigmoid", "sin", "cos", "log"})


@dataclass(frozen=True)
class Bounds:
    """Arrays that broadcast to the output's shape. `low` and `high` have its type."""

    low: np.ndarray
    high: np.ndarray
    undecided: np.ndarray
    is_flag: bool = False  # it is written only if it is true


@dataclass(frozen=True)
class _Estimate:
    value: np.ndarray
    error: np.ndarray | None = None  # None where the value is exact


def output_bounds(
    workload: Workload, inputs: Arrays, pixel_counts: np.ndarray | None = None
) -> list[Bounds]:
    with np.errstate(all="ignore"):
        value = operate(workload, inputs, pixel_counts)
        given = _row_moments(inputs) if workload.reads_moments else {}
        if value is not None:
            result = _Estimate(value, _result_error(workload, inputs, value))
            given |= {RESULT: result, INT_RESULT: result}
        return [
            _Propagation(workload, inputs, given).bounds(expression, output.dtype)
            for expression, output in zip(workload.epilogue, workload.outputs, strict=True)
        ]


def _is_reduced(workload: Workload) -> bool:
    operands = (*workload.inputs, *workload.outputs)
    return workload.precision != "fp32" or any(x.dtype in HALF_TYPES.values() for x in operands)


def _typical_size(array: np.ndarray) -> float:
    sample = array.flat[:: max(1, array.size // 1021)].astype(np.float64)
    return math.sqrt(np.mean(np.square(sample)))


def _result_error(workload: Workload, inputs: Arrays, result: np.ndarray) -> np.ndarray | None:
    """A share of the element and of its terms' typical size: a sum that cancels keeps its error."""
    operation = workload.operation
    if isinstance(operation, ConvThenWindow):
        return _error_through_window(workload, operation, inputs, result)
    only_picks = getattr(operation, "mode", "") in ("max", "min", "replace", "range")
    if only_picks or result.dtype.kind != "f":
        return None
    multiplies = isinstance(operation, Conv | Matmul | Attention)
    relative = REDUCED_SUM_ERROR if multiplies and _is_reduced(workload) else SINGLE_SUM_ERROR
    rounds_weights = isinstance(operation, Attention) or getattr(operation, "block", False)
    if rounds_weights and workload.precision == "bf16":
        relative *= 8  # on the way, to three bits fewer
    if multiplies and workload.inputs[0].dtype == FLOAT8 and workload.precision != "fp32":
        relative += FLOAT8_TERM_ERROR * largest(workload.depth)
    relative += ROUNDING_ERROR * math.sqrt(largest(workload.depth))
    scale: float | np.ndarray
    match operation:
        case Attention():
            score_error = _score_error(workload, operation, inputs)
            scale = _typical_size(inputs[2]) * (0.5 + 4 * score_error / relative)
        case Normalize(mode="softmax"):
            scale = 1 / largest(workload.shape[-1])
        case Normalize(mode="layer", epsilon=epsilon):
            rows = inputs[0].astype(np.float32)  # nearly equal elements magnify rounding
            spread = rows.var(-1, keepdims=True) + epsilon
            scale = 1 + 0.01 * np.square(rows.mean(-1, keepdims=True)) / spread
        case NormalizeGroups(epsilon=epsilon):
            mean, variance = group_moments(operation, inputs[0])
            scale = 1 + 0.01 * np.square(mean) / (variance + epsilon)
        case Normalize() | Recurrence():
            scale = 1.0
        case Reduce(mode="product") | Scatter(mode="mul"):
            scale = 1e-30
        case Scan() | Scatter():
            terms = inputs[operation.arity - 1]
            scale = math.sqrt(terms.shape[-1]) * _typical_size(terms)
        case _:
            factors = inputs[: operation.arity]
            if isinstance(operation, Matmul) and operation.block:
                factors = [inputs[0], decoded_weights(workload, inputs)]
            sizes = map(_typical_size, factors)
            scale = math.sqrt(largest(workload.depth)) * math.prod(sizes)
    return np.asarray((np.abs(result) + scale) * relative)


def _error_through_window(
    workload: Workload, operation: ConvThenWindow, inputs: Arrays, result: np.ndarray
) -> np.ndarray:
    """The window's own, and the first conv's as the activation and then the window pass it on.

    A sum's is at most the same sum of its terms' errors, and a maximum's the largest of them.
    """
    (first, second), weights = workload.stages, inputs[3 : operation.arity]
    sums = biased_sums(workload, inputs)
    given = {RESULT: _Estimate(sums, _result_error(first, inputs, sums))}
    between = _Propagation(first, inputs, given).bounds(operation.activation, "float32")
    errors = np.where(between.undecided, np.inf, (between.high - between.low) / 2)
    inherited = operate(second, [errors, *map(np.abs, weights)])
    own = _result_error(second, [np.nan_to_num(between.high, posinf=0), *weights], result)
    assert inherited is not None
    return inherited if own is None else inherited + own


def _score_error(workload: Workload, attention: Attention, inputs: Arrays) -> np.ndarray:
    """The rounding of each row's leading score, which is coarse where a mask covers the row."""
    leading = np.abs(attention_scores(attention, inputs).max(-1, keepdims=True))
    return np.where(np.isfinite(leading), leading * ROUNDING_ERROR, 0).astype(np.float32)


def _row_moments(inputs: Arrays) -> dict[Expression, _Estimate]:
    mean, mean_square = (evaluate(each, inputs, None) for each in (ROW_MEAN, ROW_MEAN_SQUARE))
    return {
        ROW_MEAN: _Estimate(mean, np.sqrt(mean_square) * SINGLE_SUM_ERROR),
        ROW_MEAN_SQUARE: _Estimate(mean_square, mean_square * SINGLE_SUM_ERROR),
    }


class _Propagation:
    def __init__(
        self, workload: Workload, inputs: Arrays, given: dict[Expression, _Estimate]
    ) -> None:
        self._inputs = inputs
        self._operands = workload.inputs
        reduced = _is_reduced(workload)
        self._function_error = REDUCED_FUNCTION_ERROR if reduced else SINGLE_FUNCTION_ERROR
        self._known = dict(given)
        self._undecided = np.asarray(False)

    def bounds(self, expression: Expression, dtype: str) -> Bounds:
        element = element_type(dtype)
        if expression.value_type(self._operands) == "float" and not element.is_float:
            expression = Expression("to_bool" if dtype == "bool" else "to_int", (expression,))
        estimate = self._estimate(expression)
        low = high = estimate.value
        if estimate.error is not None:
            low, high = low - estimate.error, high + estimate.error
        undecided = np.asarray(self._undecided | ~((low <= high) | np.isnan(estimate.value)))
        if expression.op == "flag":
            is_set = np.asarray((estimate.value & ~undecided).any())
            return Bounds(is_set, is_set, np.asarray(undecided.any() & ~is_set), is_flag=True)
        # Rounding keeps order, so the rounded bounds hold for the rounded output.
        if dtype == FLOAT8:
            return Bounds(rounded_to_float8(low), rounded_to_float8(high), undecided)
        low, high = (np.asarray(each).astype(element.held_as) for each in (low, high))
        return Bounds(low, high, undecided)

    def _estimate(self, node: Expression) -> _Estimate:
        if node not in self._known:
            self._known[node] = self._compute(node)
        return self._known[node]

    def _compute(self, node: Expression) -> _Estimate:
        arguments = [self._estimate(argument) for argument in node.args]
        if node.op not in OPERATORS:
            return _Estimate(self._leaf(node, arguments))
        value = np.asarray(OPERATORS[node.op](*(argument.value for argument in arguments)))
        if node.op == "to_int":
            self._leave_undecided(~(np.abs(arguments[0].value) < 2**31))
        if value.dtype.kind != "f":
            for moved in self._moved(node.op, arguments):
                self._leave_undecided(moved != value)
            return _Estimate(value)
        errors = self._inherited(node.op, arguments, value)
        if node.op in _ARITHMETIC:
            errors.append(np.abs(value) * ROUNDING_ERROR)
        elif node.op not in _EXACT and node.op != "where":
            floor = 1.0 if node.op in _ABSOLUTE_ERROR else 1e-30
            errors.append((np.abs(value) + floor) * self._function_error)
        return _Estimate(value, sum(errors[1:], errors[0]) if errors else None)

    def _leaf(self, node: Expression, positions: list[_Estimate]) -> np.ndarray:
        if not positions:
            return evaluate(node, self._inputs, None)
        # The positions are already known: hand them to the lookup as further inputs.
        first = len(self._inputs)
        reads = tuple(Expression("input", value=first + i) for i in range(len(positions)))
        inputs = [*self._inputs, *(position.value for position in positions)]
        return evaluate(Expression("input", reads, node.value), inputs, None)

    def _inherited(
        self, op: str, arguments: list[_Estimate], value: np.ndarray
    ) -> list[np.ndarray]:
        errors = [argument.error for argument in arguments if argument.error is not None]
        if op in _NEVER_AMPLIFY or not errors:
            return errors
        if op == "where":
            sides = (np.float32(0) if side.error is None else side.error for side in arguments[1:])
            return [np.where(arguments[0].value, *sides)]
        if op == "mul":
            pairs = zip(arguments, reversed(arguments), strict=True)
            return [x.error * np.abs(other.value) for x, other in pairs if x.error is not None]
        if op == "fmod":  # it jumps wherever the quotient is whole
            x, y = (argument.value for argument in arguments)
            reach = sum(errors) * (1 + np.abs(x / y))
            self._leave_undecided(np.minimum(np.abs(value), np.abs(y) - np.abs(value)) <= reach)
        if op in ("div", "exact_div", "pow"):
            pole = arguments[0 if op == "pow" else 1]
            if pole.error is not None:
                self._leave_undecided(np.abs(pole.value) < 2 * pole.error)
        changes = []
        for moved in self._moved(op, arguments):
            self._leave_undecided(np.isnan(moved) != np.isnan(value))
            changes.append(np.abs(moved - value))
        return changes

    def _moved(self, op: str, arguments: list[_Estimate]) -> list[np.ndarray]:
        """The operator's value with each inexact argument at either end of its range."""
        values = [argument.value for argument in arguments]
        if op in ("less", "less_equal", "equal", "to_bool"):
            errors = [argument.error for argument in arguments if argument.error is not None]
            if errors:
                gap = np.abs(values[0] - values[1] if len(values) == 2 else values[0])
                self._leave_undecided((gap <= sum(errors)) & (sum(errors) > 0))
            return []
        return [
            OPERATORS[op](*values[:index], argument.value + shift, *values[index + 1 :])
            for index, argument in enumerate(arguments)
            if argument.error is not None
            for shift in (argument.error, -argument.error)
        ]

    def _leave_undecided(self, where: np.ndarray) -> None:
        self._undecided = self._undecided | where
