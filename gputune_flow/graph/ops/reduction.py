"""Reductions over whole axes."""

import math
from collections.abc import Iterable
from typing import Literal

from gputune_flow.graph.layout import Shape
from gputune_flow.graph.nodes import Mean, Node, apply, compute, permute, reshape
from gputune_flow.graph.ops.call import Call, UnsupportedError, translates
from gputune_flow.workloads import Reduce


def sorted_axes(axes: Iterable[int], rank: int) -> Shape:
    return tuple(sorted({axis % rank for axis in axes}))


def _kept_shape(x: Node, axes: Shape) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))


def reduced(x: Node, axes: Shape, mode: Literal["max", "min", "sum"]) -> Node:
    """The reduced axes are kept, with size 1."""
    shape = _kept_shape(x, axes)
    if shape == x.shape:
        return x
    others = [axis for axis in range(len(shape)) if axis not in axes]
    result = compute(Reduce(mode), [shape[axis] for axis in others], permute(x, (*others, *axes)))
    return reshape(result, shape)


def mean(x: Node, axes: Shape) -> Node:
    return Mean(_kept_shape(x, axes), "float", (x,), axes)


def mean_as_sum(node: Mean) -> Node:
    (x,) = node.inputs
    return reduced(x, node.axes, "sum") * (1 / math.prod(x.shape[axis] for axis in node.axes))


@translates("GlobalAveragePool", "GlobalMaxPool")
def global_pool(call: Call) -> Node:
    x = call.float_input()
    axes = tuple(range(2, len(x.shape)))
    return reduced(x, axes, "max") if call.node.op_type == "GlobalMaxPool" else mean(x, axes)


_REDUCTIONS = {
    "ReduceMean": mean,
    "ReduceSum": lambda x, axes: reduced(x, axes, "sum"),
    "ReduceMax": lambda x, axes: reduced(x, axes, "max"),
    "ReduceMin": lambda x, axes: reduced(x, axes, "min"),
    "ReduceSumSquare": lambda x, axes: reduced(x * x, axes, "sum"),
    "ReduceL1": lambda x, axes: reduced(apply("abs", x), axes, "sum"),
    "ReduceL2": lambda x, axes: apply("sqrt", reduced(x * x, axes, "sum")),
    "ReduceLogSum": lambda x, axes: apply("log", reduced(x, axes, "sum")),
}


@translates(*_REDUCTIONS)
def reduction(call: Call) -> Node:
    x, axes = call.float_input(), call.integers("axes", 1)
    if not axes and call.attribute("noop_with_empty_axes"):
        raise UnsupportedError("it reduces no axis")
    rank = len(x.shape)
    result = _REDUCTIONS[call.node.op_type](x, sorted_axes(axes or range(rank), rank))
    return reshape(result, call.output_shape())
