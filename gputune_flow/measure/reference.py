"""What a workload should compute, in plain NumPy. It shares no code with any template."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from gputune_flow.workloads import (
    Attention,
    Conv,
    ConvThenWindow,
    Expression,
    Matmul,
    Normalize,
    NormalizeGroups,
    Pool,
    Recurrence,
    Reduce,
    Scan,
    Scatter,
    TopK,
    Workload,
)
from gputune_flow.workloads.element_types import rounded_to_float8
from gputune_flow.workloads.expression import (
    QUANTIZING_OPERATORS,
    ROW_LEAST,
    ROW_MEAN,
    ROW_MOMENTS,
    ROW_RANGE,
    WRAPPING_OPERATORS,
)
from gputune_flow.workloads.sizes import as_fixed

Arrays = Sequence[np.ndarray]


def _divide(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    if left.dtype.kind == "f":
        return left / right
    return np.sign(left) * np.sign(right) * (np.abs(left) // np.maximum(np.abs(right), 1))


def _through(dtype: str, x: np.ndarray) -> np.ndarray:
    return x.astype(dtype).astype(x.dtype)


def _quantize(dtype: str, x: np.ndarray, scale: np.ndarray, zero: np.ndarray) -> np.ndarray:
    limits = np.iinfo(dtype)
    return np.fmin(np.fmax(np.rint(x / scale) + zero, limits.min), limits.max).astype(np.int64)


OPERATORS: dict[str, Callable[..., np.ndarray]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "exact_div": _divide,
    "max": np.maximum,
    "min": np.minimum,
    "neg": np.negative,
    "abs": np.abs,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": special.erf,
    "tanh": np.tanh,
    "sigmoid": special.expit,
    "sin": np.sin,
    "cos": np.cos,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "pow": np.power,
    "less": np.less,
    "less_equal": np.less_equal,
    "equal": np.equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "where": np.where,
    "to_float": lambda x: x.astype(np.float32),
    "to_int": lambda x: x.astype(np.int64),
    "to_bool": lambda x: x != 0,
    "log1p": np.log1p,
    "root": lambda x: np.where(np.isneginf(x), -x, np.sqrt(x + 0)),
    "fmod": np.fmod,
    "flag": np.asarray,
    "to_half": partial(_through, "float16"),
    "to_float8": lambda x: rounded_to_float8(x).astype(np.float32),
    **{op: partial(_through, dtype) for op, dtype in WRAPPING_OPERATORS.items()},
    "dequantize": lambda code, scale, zero: (code.astype(np.float32) - zero) * scale,
    **{op: partial(_quantize, dtype) for op, dtype in QUANTIZING_OPERATORS.items()},
}


def evaluate(node: Expression, inputs: Arrays, result: np.ndarray | None) -> np.ndarray:
    arguments = [evaluate(argument, inputs, result) for argument in node.args]
    if node.op in ("result", "int_result"):
        assert result is not None
        return result
    if node.op == "distance":
        assert result is not None
        return np.arange(result.shape[-1]) - np.arange(result.shape[-2])[:, None]
    if node in ROW_MOMENTS:
        powers = inputs[0].astype(np.float64) ** (1 if node == ROW_MEAN else 2)
        return _widened(powers.mean(-1, keepdims=True))
    if node in ROW_RANGE:
        return _widened((np.min if node == ROW_LEAST else np.max)(inputs[0], -1, keepdims=True))
    if node.op in ("float", "int", "bool"):
        return _widened(np.asarray(node.number))
    if node.op == "input":
        return _widened(_look_up(inputs[node.index], arguments))
    return np.asarray(OPERATORS[node.op](*arguments))


def _widened(array: np.ndarray) -> np.ndarray:
    compute_type = {"i": np.int64, "u": np.int64, "b": np.bool_}.get(array.dtype.kind, np.float32)
    return array.astype(compute_type, copy=False)


def _look_up(table: np.ndarray, positions: Arrays) -> np.ndarray:
    if not positions:
        return table
    rank = table.ndim - len(positions)
    clamped = [
        np.clip(np.where(position < 0, position + size, position), 0, size - 1)
        for position, size in zip(positions, table.shape[rank:], strict=True)
    ]
    return np.asarray(table[(*np.indices(table.shape[:rank], sparse=True), *clamped)])


def operate(
    workload: Workload, inputs: Arrays, pixel_counts: np.ndarray | None = None
) -> np.ndarray | None:
    """`pixel_counts` says how often each pixel of a group norm stands in its whole image."""
    operation = workload.operation
    own = [_widened(array) for array in inputs[: operation.arity]]
    match operation:
        case Conv() | Matmul() if workload.result_type == "int":
            exact = _multiply(workload, [array.astype(np.float64) for array in own])  # BLAS is fast
            return _through("int32", exact.astype(np.int64))
        case Conv() | Matmul():
            return _multiply(workload, own)
        case Pool():
            return _pool(operation, own[0], as_fixed(workload.shape)).astype(own[0].dtype)
        case ConvThenWindow(activation=activation):
            between = evaluate(activation, (), biased_sums(workload, own))
            return operate(workload.stages[1], [between, *own[3:]])
        case Reduce(mode=mode) if operation.gives_position:
            rows = own[0].reshape(*as_fixed(workload.shape), -1)
            return np.asarray(getattr(np, mode)(rows, -1))
        case Reduce(mode=mode):
            axes = tuple(range(len(workload.shape), own[0].ndim))
            reduce = np.prod if mode == "product" else getattr(np, mode)
            return _widened(np.asarray(reduce(_accumulator(own[0]), axes)))
        case Scan():
            return _widened(_scan(operation, _accumulator(own[0])))
        case TopK():
            return _ranked(own[0], operation.largest)[..., : as_fixed(workload.shape)[-1]]
        case Scatter():
            return _scatter(operation, *own)
        case Recurrence():
            return _recur(operation, *own)[..., : as_fixed(workload.shape)[-1]]
        case Normalize():
            return _normalize(operation, own[0])
        case NormalizeGroups():
            mean, variance = group_moments(operation, own[0], pixel_counts)
            return ((own[0] - mean) / np.sqrt(variance + operation.epsilon)).astype(np.float32)
        case Attention():
            scores = attention_scores(operation, inputs)
            weights = special.softmax(scores, -1)
            if operation.empty_rows_zero:
                weights[np.isneginf(scores).all(-1)] = 0
            return weights @ _for_each_head(own[2], weights)
    return None


def biased_sums(workload: Workload, inputs: Arrays) -> np.ndarray:
    """What the activation of a ConvThenWindow is applied to."""
    image, weights, bias = map(_widened, inputs[:3])
    return _multiply(workload.stages[0], [image, weights]) + bias[:, None, None]


def attention_scores(attention: Attention, inputs: Arrays) -> np.ndarray:
    queries, keys = map(_widened, inputs[:2])
    products = queries @ _for_each_head(keys, queries).swapaxes(-1, -2)
    distinct = [x[tuple(slice(None) if step else slice(1) for step in x.strides)] for x in inputs]
    return evaluate(attention.scores, distinct, products)


def _for_each_head(shared: np.ndarray, heads: np.ndarray) -> np.ndarray:
    return np.repeat(shared, heads.shape[1] // shared.shape[1], axis=1)


def _multiply(workload: Workload, operands: Arrays) -> np.ndarray:
    operation, (left, right, *others) = workload.operation, operands
    if not isinstance(operation, Conv):
        if isinstance(operation, Matmul) and operation.rounds_left:
            left = _rounded_in_blocks(left, operation.block)
        return left @ (decoded_weights(workload, operands) if others else right)
    if not operation.filled:
        return _convolve(operation, left, right, as_fixed(workload.shape))
    totals = right.sum(tuple(range(2, right.ndim))).reshape(-1, *[1] * (left.ndim - 2))
    centred = _convolve(operation, left - others[0], right, as_fixed(workload.shape))
    return centred + others[0] * totals


def _rounded_in_blocks(rows: np.ndarray, block: int) -> np.ndarray:
    blocks = rows.reshape(*rows.shape[:-1], -1, block)
    peaks = np.abs(blocks).max(-1, keepdims=True)
    levels = np.rint(blocks * np.nan_to_num(127 / peaks, posinf=0))
    return (levels * (peaks / 127)).reshape(rows.shape)


def decoded_weights(workload: Workload, operands: Arrays) -> np.ndarray:
    """The floats that the codes of a Matmul with blocks stand for."""
    _, codes, scales, *zeros = operands[: workload.operation.arity]
    blocks = codes.astype(np.float32).reshape(*scales.shape[:-1], -1, codes.shape[-1])
    blocks -= zeros[0][..., None, :] if zeros else workload.inputs[1].element.middle
    return (blocks * scales[..., None, :]).reshape(codes.shape)


def _accumulator(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float64 if array.dtype.kind == "f" else np.int64)


def _scan(scan: Scan, rows: np.ndarray) -> np.ndarray:
    step = -1 if scan.reverse else 1
    sums = np.cumsum(rows[..., ::step], -1)
    if scan.exclusive:
        sums = np.concatenate([np.zeros_like(sums[..., :1]), sums[..., :-1]], -1)
    return sums[..., ::step]


def _ranked(rows: np.ndarray, largest: bool) -> np.ndarray:
    if rows.dtype.kind != "f":
        return np.argsort(~rows if largest else rows, -1, kind="stable")
    return np.lexsort((-rows if largest else rows, ~np.isnan(rows)))


def _scatter(
    scatter: Scatter, rows: np.ndarray, positions: np.ndarray, updates: np.ndarray
) -> np.ndarray:
    result, inside = rows.copy(), (positions >= 0) & (positions < rows.shape[-1])
    targets = (*np.nonzero(inside)[:-1], positions[inside])
    if scatter.mode == "replace":
        result[targets] = updates[inside]
    else:
        combine: Any = OPERATORS[scatter.mode]
        combine.at(result, targets, updates[inside])
    return result


def _taps(
    operation: Conv | Pool, window: Sequence[int], image: Sequence[int], result: Sequence[int]
) -> Iterator[tuple[Any, Any, Any]]:
    """Indices of each tap, of the image positions it reads, and of the results that they feed."""
    transposed = isinstance(operation, Conv) and operation.transposed
    fine, coarse = (result, image) if transposed else (image, result)
    for tap in itertools.product(*map(range, window)):
        fine_part, coarse_part = [], []
        for axis, stride in enumerate(operation.strides):
            shift = tap[axis] * operation.dilations[axis] - as_fixed(operation.pads)[axis]
            positions = np.arange(coarse[axis]) * stride + shift
            inside = np.flatnonzero((positions >= 0) & (positions < fine[axis]))
            if inside.size:
                coarse_part.append(slice(inside[0], inside[-1] + 1))
                fine_part.append(slice(positions[inside[0]], positions[inside[-1]] + 1, stride))
        if len(fine_part) == len(window):
            read, fed = (coarse_part, fine_part) if transposed else (fine_part, coarse_part)
            yield (..., *tap), (..., *read), (..., *fed)


def _convolve(
    conv: Conv, image: np.ndarray, weights: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    groups, filters, channels, *window = weights.shape
    image = image.reshape(shape[0], groups, channels, *image.shape[2:])
    result = np.zeros((shape[0], groups, filters, *shape[2:]), image.dtype)
    multiply = np.multiply if channels == 1 else np.matmul
    for tap, read, fed in _taps(conv, window, image.shape[3:], shape[2:]):
        patch = np.ascontiguousarray(image[read])
        pixels = patch.reshape(*patch.shape[:3], -1)
        term = multiply(np.ascontiguousarray(weights[tap]), pixels)
        result[fed] += term.reshape(*result.shape[:3], *patch.shape[3:])
    return result.reshape(shape)


def _pool(pool: Pool, image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    combine, start = (np.maximum, -np.inf) if pool.mode == "max" else (np.add, 0.0)
    result = np.full(shape, start, np.float32)
    for _, read, fed in _taps(pool, pool.window, image.shape[2:], shape[2:]):
        result[fed] = combine(result[fed], image[read])
    return result


def _recur(
    operation: Recurrence,
    given: np.ndarray,
    weights: np.ndarray,
    first_hidden: np.ndarray,
    first_cells: np.ndarray,
    active: np.ndarray | None = None,
) -> np.ndarray:
    """The hidden and the cell states, side by side."""
    batch, directions, steps, _ = given.shape
    states = np.empty((batch, directions, steps, 2 * weights.shape[-1]), np.float32)
    for way in range(directions):
        state = np.concatenate([first_hidden[:, way], first_cells[:, way]], -1)
        for time in range(steps)[:: -1 if way or operation.reverse else 1]:
            hidden, cells = np.split(state, 2, -1)
            fed, product = given[:, way, time], hidden @ weights[way].T
            gates = np.split(special.expit(fed + product), operation.gates, -1)
            last = np.s_[:, -hidden.shape[-1] :]
            if operation.mode == "lstm":
                cells = gates[2] * cells + gates[0] * np.tanh(fed[last] + product[last])
                hidden = gates[1] * np.tanh(cells)
            else:
                candidate = np.tanh(fed[last] + gates[1] * (product[last] + cells))
                hidden = (1 - gates[0]) * candidate + gates[0] * hidden
            changes = True if active is None else active[:, time, None] > 0
            state = np.where(changes, np.concatenate([hidden, cells], -1), state)
            states[:, way, time] = state
    return states


def group_moments(
    operation: NormalizeGroups, images: np.ndarray, pixel_counts: np.ndarray | None = None
) -> list[np.ndarray]:
    """The mean and the variance that each channel of each image gets."""
    groups = images.reshape(*images.shape[:2], -1, operation.channels).astype(np.float64)
    mean = np.average(groups.mean(3), 1, pixel_counts, keepdims=True)
    spread = np.square(groups - mean[..., np.newaxis]).mean(3)
    variance = np.average(spread, 1, pixel_counts, keepdims=True)
    return [np.repeat(each, operation.channels, -1) for each in (mean, variance)]


def _normalize(operation: Normalize, rows: np.ndarray) -> np.ndarray:
    if operation.mode == "range":
        return rows.astype(np.float32)
    wide = rows.astype(np.float64)
    if operation.mode in ("softmax", "log_softmax"):
        return getattr(special, operation.mode)(wide, -1).astype(np.float32)
    if operation.mode == "layer":
        wide = wide - wide.mean(-1, keepdims=True)
    spread = np.sqrt(np.square(wide).mean(-1, keepdims=True) + operation.epsilon)
    return (wide / spread).astype(np.float32)
