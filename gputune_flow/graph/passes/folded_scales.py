"""Fold the scale of a quantised product or sum into the constants of its epilogue.

An exact division for each element can cost more than the product itself.
"""

from functools import partial

import numpy as np

from gputune_flow.graph.dataflow import Dataflow
from gputune_flow.graph.nodes import Dequantize, Map, Node, OnCodes, apply, broadcast, constant
from gputune_flow.graph.passes.patterns import arguments, constant_array, is_literal_zero
from gputune_flow.workloads import Pool
from gputune_flow.workloads.expression import QUANTIZING_OPERATORS

_LONGEST_EPILOGUE = 16  # operators between a product and its quantiser
_SAFE_SCALES = 2.0**-40, 2.0**40
_NEAR_A_TIE = 1e-4  # steps; chance brings one sum in 5,000 so near
_FEW_TIES = 1e-3
_DISTRIBUTED_OVER = ("add", "sub", "max", "min")


def fold_scales(flow: Dataflow) -> Dataflow:
    flow = flow.rewritten(partial(_with_one_bias, flow), Map)
    return flow.rewritten(partial(_in_whole_steps, flow), Map)


def _with_one_bias(flow: Dataflow, node: Map) -> Node | None:
    """In place of two that follow a product of codes, such as a correction and the model's own."""
    for biased, second in arguments(node, "add") if node.type == "float" else ():
        for x, first in arguments(biased, "add") if not flow.is_shared(biased) else ():
            one, other = constant_array(first), constant_array(second)
            if one is None or other is None or one.shape != other.shape:
                continue
            if _follows_a_product(x):
                return x + _stored(one.astype(np.float64) + other)
    return None


def _in_whole_steps(flow: Dataflow, node: Map) -> Node | None:
    if node.op not in QUANTIZING_OPERATORS:
        return None
    x, scale, zero = node.inputs
    steps, (least, most) = constant_array(scale), _SAFE_SCALES
    if steps is None or not ((least < steps) & (steps < most)).all():
        return None
    saturates_at_zero = node.op == "quantize_uint8" and is_literal_zero(zero)
    for below, floor in arguments(x, "max") if saturates_at_zero else ():
        x = below if is_literal_zero(floor) and not flow.is_shared(x) else x
    factor = 1 / steps.astype(np.float64)
    if not (_follows_a_product(x) or _sum_hardly_ties(flow, x, factor)):
        return None
    return apply(node.op, _scaled(flow, x, factor) or x * _stored(factor), 1, zero)


def _follows_a_product(node: Node) -> bool:
    """With no rounding between: from codes to codes ties are common, and must fall as they did."""
    reached = {node}
    for _ in range(_LONGEST_EPILOGUE):
        if any(isinstance(x, OnCodes) and not isinstance(x.operation, Pool) for x in reached):
            return True
        reached = {source for x in reached if type(x) is Map for source in x.inputs}
    return False


def _sum_hardly_ties(flow: Dataflow, node: Node, factor: np.ndarray) -> bool:
    """Whether it adds two tensors of bytes whose scales are unrelated to the result's."""
    if not (isinstance(node, Map) and node.op == "add") or any(map(flow.is_shared, node.inputs)):
        return False  # a shared term would need its scale in both forms
    of_bytes = (x for x in node.inputs if isinstance(x, Dequantize) and x.dtype.endswith("int8"))
    scales = (constant_array(x.inputs[1]) for x in of_bytes)
    ratios = [x * factor for x in scales if x is not None and x.size == factor.size == 1]
    if len(ratios) < 2:
        return False
    steps = np.add.outer(*(np.arange(-255, 256) * ratio.item() for ratio in ratios))
    return bool(np.mean(abs(steps - np.floor(steps) - 0.5) < _NEAR_A_TIE) < _FEW_TIES)


def _scaled(flow: Dataflow, node: Node, factor: np.ndarray) -> Node | None:
    """The node times a positive factor, if that takes no further operation."""
    if (array := constant_array(node)) is not None:
        return node if is_literal_zero(node) else _stored(array * factor)
    if isinstance(node, Dequantize) and (array := constant_array(node.inputs[1])) is not None:
        inputs = (node.inputs[0], broadcast(_stored(array * factor), node.shape), node.inputs[2])
        return Dequantize(node.shape, "float", inputs, node.op, node.dtype)
    if flow.is_shared(node) or not isinstance(node, Map):
        return None
    for x, other in arguments(node, "mul"):
        if (array := constant_array(other)) is not None:
            return x * _stored(array * factor)
    if node.op not in _DISTRIBUTED_OVER:
        return None
    first, second = (_scaled(flow, each, factor) for each in node.inputs)
    return first and second and apply(node.op, first, second)


def _stored(array: np.ndarray) -> Node:
    return constant(np.asarray(array, np.float32))
