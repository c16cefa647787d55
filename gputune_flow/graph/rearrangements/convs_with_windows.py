"""A conv and the depthwise conv or pool after it are one launch, and store nothing between them.

Each block computes the border of its patch again, so only small layers gain.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from gputune_flow.graph.dataflow import Dataflow, upstream
from gputune_flow.graph.fusion.float16_safety import Float16Safety
from gputune_flow.graph.nodes import Compute, Map, Node, compute, constant, reshape
from gputune_flow.graph.passes import patterns
from gputune_flow.workloads import RESULT, Conv, ConvThenWindow, Expression, Pool, Reduce
from gputune_flow.workloads import constant as literal_of
from gputune_flow.workloads.operations import MOST_WINDOW_PIXELS
from gputune_flow.workloads.sizes import as_fixed, is_fixed

# Beyond these the work outweighs a launch, and the conv's own templates do it faster.
_MOST_PRODUCTS, _MOST_ELEMENTS = 1.5e8, 2.5e6
_MOST_DEPTH = 1280  # blocks cannot split it
_MOST_GATHERED_DEPTH = 64  # where the channels make no whole chunks; a 7x7 stem then loses
_MOST_TERMS = 64  # of the activation, counting repeats


def convolve_under_window(flow: Dataflow, node: Node) -> Callable[[], Node] | None:
    if not isinstance(node, Compute) or (window := _window_of(node)) is None:
        return None
    between, inner = node.inputs[0], _Activation()
    activation = inner.expression(between)
    if activation is None or len(inner.sums) != 1:
        return None
    (*additions, conv), biases = _without_biases(*inner.sums)
    hidden = {conv, *additions, *inner.maps}
    if any(set(flow.users(each)) - hidden - {node} for each in hidden):
        return None
    assert isinstance(conv, Compute) and isinstance(conv.operation, Conv)
    if not (_is_small(conv, conv.operation) and _keeps_range(conv, between)):
        return None
    height, width = as_fixed(between.shape[2:])
    operation = ConvThenWindow(conv.operation, activation, (height, width), window)
    return partial(_as_one, operation, conv, biases, node)


def _window_of(node: Compute) -> Conv | Pool | None:
    """The node as a small window over each channel of an image."""
    window, image = node.operation, node.inputs[0]
    if len(image.shape) != 4 or not is_fixed((window, image.shape, node.shape)):
        return None
    if isinstance(window, Reduce) and node.shape == image.shape[:2]:
        if window.mode != "sum" and window.mode != "max":
            return None
        window = Pool(window.mode, as_fixed(image.shape[2:]))
    if isinstance(window, Pool):
        taps = window.window
    elif isinstance(window, Conv) and not window.transposed:
        weights = node.inputs[1]
        if weights.shape[1:3] != (1, 1) or patterns.constant_array(weights) is None:
            return None
        taps = as_fixed(weights.shape[3:])
    else:
        return None
    spans = ((count - 1) * gap + 1 for count, gap in zip(taps, window.dilations, strict=True))
    return window if math.prod(spans) <= MOST_WINDOW_PIXELS else None


class _Activation:
    """Follows maps and literals back to the biased sums of convs."""

    def __init__(self) -> None:
        self.sums: set[Node] = set()
        self.maps: list[Node] = []

    def expression(self, node: Node) -> Expression | None:
        if patterns.is_operation(_without_biases(node)[0][-1], Conv):
            self.sums.add(node)
            return RESULT
        if literal := _literal(node):
            return literal
        if type(node) is not Map or node.type == "int" or len(self.maps) == _MOST_TERMS:
            return None
        self.maps.append(node)
        arguments = tuple(filter(None, map(self.expression, node.inputs)))
        return Expression(node.op, arguments) if len(arguments) == len(node.inputs) else None


def _without_biases(node: Node) -> tuple[list[Node], list[np.ndarray]]:
    """The nodes back to the one that they were added to, and the biases. A literal is none."""
    path, biases = [node], []
    while not any(map(_literal, path[-1].inputs)):
        unbiased, bias = patterns.without_bias(path[-1], 1)
        if bias is None:
            break
        path.append(unbiased)
        biases.append(bias)
    return path, biases


def _literal(node: Node) -> Expression | None:
    scalar = patterns.scalar(node)
    return literal_of(scalar.array.item()) if scalar and scalar.is_literal else None


def _is_small(conv: Node, operation: Conv) -> bool:
    """And plain: of one group, with constant weights and fixed sizes."""
    if operation.transposed or not is_fixed((operation, conv.shape, conv.inputs[0].shape)):
        return False
    if (filters := patterns.ungrouped_filters(conv)) is None:
        return False
    elements, depth = math.prod(as_fixed(conv.shape)), filters[0].size
    deepest = _MOST_GATHERED_DEPTH if filters.shape[1] < 8 else _MOST_DEPTH
    is_light = elements <= _MOST_ELEMENTS and elements * depth <= _MOST_PRODUCTS
    return bool(is_light and depth <= deepest)


def _keeps_range(conv: Node, between: Node) -> bool:
    """The result is taken to fit float16, as a conv's is, so the activation's must."""
    return Float16Safety(list(upstream([between], conv.inputs))).is_ordinary(between)


def _as_one(operation: ConvThenWindow, conv: Node, biases: list[np.ndarray], node: Node) -> Node:
    added = sum(biases, np.zeros(as_fixed(conv.shape)[1]))
    inputs = (*conv.inputs, constant(added.astype(np.float32)), *node.inputs[1:])
    return reshape(compute(operation, (*node.shape, 1, 1)[:4], *inputs), node.shape)
