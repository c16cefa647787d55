"""Fold batch norm into the weights before it. Elsewhere it becomes a scale and a shift."""

from functools import partial

import numpy as np

from gputune_flow.graph.dataflow import Dataflow
from gputune_flow.graph.nodes import (
    BatchNorm,
    Compute,
    Node,
    along,
    broadcast,
    compute,
    constant,
    reshape,
)
from gputune_flow.graph.passes import patterns
from gputune_flow.graph.views import Reshape
from gputune_flow.mapped import spilled
from gputune_flow.workloads import Conv, Matmul
from gputune_flow.workloads.sizes import as_fixed


def fold_batch_norm(flow: Dataflow) -> Dataflow:
    return flow.rewritten(partial(_replace, flow), BatchNorm)


def _replace(flow: Dataflow, norm: BatchNorm) -> Node:
    (x,) = norm.inputs
    return _folded(flow, norm) or x * _per_channel(norm.scale, x) + _per_channel(norm.shift, x)


def _folded(flow: Dataflow, norm: BatchNorm) -> Node | None:
    found = patterns.behind_private_views(flow, norm.inputs[0])
    if found is None:
        return None
    product, chain = found
    if product.shape[:2] != norm.shape[:2] or not all(isinstance(m, Reshape) for m in chain):
        return None
    product, bias = patterns.without_bias(product, 1)
    shift = norm.shift if bias is None else norm.shift + bias * norm.scale
    if not isinstance(product, Compute) or flow.is_shared(product):
        return None
    if isinstance(product.operation, Conv):
        groups, filters, *terms = as_fixed(product.inputs[1].shape)
        scale = norm.scale.reshape(groups, filters, *[1] * len(terms))
    elif isinstance(product.operation, Matmul) and len(product.shape) == 2:
        scale = norm.scale
    else:
        return None
    x, weights = product.inputs
    if (array := patterns.constant_array(weights)) is None:
        return None
    scaled = constant(spilled(np.multiply(array, scale.astype(np.float32), order="C")))
    result = compute(product.operation, product.shape, x, broadcast(scaled, weights.shape))
    return reshape(result + _per_channel(shift, result), norm.shape)


def _per_channel(values: np.ndarray, x: Node) -> Node:
    return along(constant(values.astype(np.float32)), 1, len(x.shape))
