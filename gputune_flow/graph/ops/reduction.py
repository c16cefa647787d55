"""Reductions over whole axes, and running sums."""

import math
from collections.abc import Callable

import numpy as np

from gputune_flow.graph import tensors
from gputune_flow.graph.indices import clamped
from gputune_flow.graph.layout import Axes
from gputune_flow.graph.nodes import (
    Node,
    Reduction,
    apply,
    compute,
    convert,
    from_last,
    permute,
    reduced,
    reshape,
    to_last,
)
from gputune_flow.graph.ops.arithmetic import wrapped
from gputune_flow.graph.ops.call import OnnxCall, UnsupportedError, translates
from gputune_flow.workloads import Reduce, Scan


def as_kernel(node: Reduction, divides_exactly: bool) -> Node:
    (x,) = node.inputs
    if x.shape == node.shape:
        return x
    others = [axis for axis in range(len(x.shape)) if axis not in node.axes]
    operation = Reduce("sum" if node.mode == "mean" else node.mode)
    shape = [x.shape[axis] for axis in others]
    result = compute(operation, shape, permute(x, (*others, *node.axes)))
    if node.mode == "mean":
        count = x.size // node.size
        may_multiply = x.type == "float" and not divides_exactly
        result = result * (1 / count) if may_multiply and isinstance(count, int) else result / count
    return reshape(result, node.shape)


@translates("GlobalAveragePool", "GlobalMaxPool")
def global_pool(call: OnnxCall) -> Node:
    x = call.float_input()
    is_average = call.node.op_type == "GlobalAveragePool"
    return reduced(x, tuple(range(2, len(x.shape))), "mean" if is_average else "max")


def _log_sum_exp(x: Node, axes: Axes) -> Node:
    largest = reduced(x, axes, "max")
    shift = apply("where", apply("less", apply("abs", largest), math.inf), largest, 0)
    return apply("log", reduced(apply("exp", x - shift), axes, "sum")) + shift


_ON_FLOATS = ("ReduceL2", "ReduceLogSum", "ReduceLogSumExp")
_REDUCTIONS: dict[str, Callable[[Node, Axes], Node]] = {
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceProd": lambda x, axes: reduced(x, axes, "product"),
    "ReduceMean": lambda x, axes: reduced(x, axes, "mean"),
    "ReduceSum": lambda x, axes: reduced(x, axes, "sum"),
    "ReduceMax": lambda x, axes: reduced(x, axes, "max"),
    "ReduceMin": lambda x, axes: reduced(x, axes, "min"),
    "ReduceSumSquare": lambda x, axes: reduced(x * x, axes, "sum"),
    "ReduceL1": lambda x, axes: reduced(apply("abs", x), axes, "sum"),
    "ReduceL2": lambda x, axes: apply("sqrt", reduced(x * x, axes, "sum")),
    "ReduceLogSum": lambda x, axes: apply("log", reduced(x, axes, "sum")),
}


@translates(*_REDUCTIONS)
def reduction(call: OnnxCall) -> Node:
    name, axes = call.node.op_type, call.integers(1, "axes")
    x = call.float_input() if name in _ON_FLOATS else call.input()
    if not axes and call.attribute("noop_with_empty_axes"):
        raise UnsupportedError("it reduces no axis")
    rank = len(x.shape)
    ordered = tuple(sorted({axis % rank for axis in axes or range(rank)}))
    result = _REDUCTIONS[name](convert(x, "int") if x.type == "bool" else x, ordered)
    if tensors.dtype_name(call.value(0)) == "int32" and name not in ("ReduceMax", "ReduceMin"):
        limits = np.iinfo(np.int32)  # ONNX Runtime's reductions saturate
        result = clamped(result, limits.min, limits.max)
    return reshape(convert(result, x.type), call.output_shape())


@translates("CumSum")
def running_sum(call: OnnxCall) -> Node:
    x = call.input()
    axis = call.array(1).item() % len(x.shape)
    operation = Scan(bool(call.attribute("exclusive")), bool(call.attribute("reverse")))
    rows = to_last(x, axis)
    return wrapped(call, from_last(compute(operation, rows.shape, rows), axis))
