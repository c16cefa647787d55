"""A matmul whose result is cut in two, for one half to gate the other, is a matmul for each.

The gate then joins their epilogues, and the wide result is never stored.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from gputune_flow.graph.dataflow import Dataflow
from gputune_flow.graph.nodes import Map, Node, View, constant
from gputune_flow.graph.ops.matmul import multiply
from gputune_flow.graph.passes import patterns
from gputune_flow.graph.views import Slice
from gputune_flow.mapped import spilled
from gputune_flow.workloads import Matmul


def multiply_by_halves(flow: Dataflow, node: Node) -> Callable[[], Node] | None:
    if (columns := _half(flow, node)) is None:
        return None
    (whole,) = node.inputs
    product, bias = patterns.without_bias(whole, -1)
    if not patterns.is_operation(product, Matmul) or (bias is not None and flow.is_shared(product)):
        return None
    halves = [_half(flow, each) for each in flow.users(whole)]
    if len(halves) != 2 or None in halves or halves[0] == halves[1]:
        return None
    if (weights := patterns.constant_matrix(product.inputs[1])) is None:
        return None
    return partial(_some_columns, product.inputs[0], weights, bias, columns)


def _half(flow: Dataflow, node: Node) -> slice | None:
    """Which half of its input's columns it is, if only elementwise work reads it."""
    if not isinstance(node, View) or not isinstance(cut := node.move, Slice):
        return None
    width = cut.shape[-1]
    is_half = cut.step == 1 and cut.before[-1] == 2 * width and cut.start in (0, width)
    is_gate = all(isinstance(user, Map) for user in flow.users(node))
    return slice(cut.start, cut.start + width) if is_half and is_gate else None


def _some_columns(rows: Node, weights: np.ndarray, bias: np.ndarray | None, columns: slice) -> Node:
    product = multiply(rows, constant(spilled(np.ascontiguousarray(weights[:, columns]))))
    return product if bias is None else product + constant(bias[columns].copy())
