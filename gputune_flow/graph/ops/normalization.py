"""Normalisations and softmax."""

import math
from collections.abc import Iterable

import numpy as np

from gputune_flow.graph.nodes import (
    BatchNorm,
    Node,
    along,
    apply,
    broadcast,
    compute,
    permute,
    reshape,
)
from gputune_flow.graph.ops.call import OnnxCall, UnsupportedError, translates
from gputune_flow.graph.views import inverse_order
from gputune_flow.workloads import Normalize


def normalized(x: Node, axes: Iterable[int], operation: Normalize) -> Node:
    axes = tuple(axes)
    others = [axis for axis in range(len(x.shape)) if axis not in axes]
    moved = permute(x, (*others, *axes))
    rows = reshape(moved, (*moved.shape[: len(others)], math.prod(moved.shape[len(others) :])))
    result = reshape(compute(operation, rows.shape, rows), moved.shape)
    return permute(result, inverse_order((*others, *axes)))


def _epsilon(call: OnnxCall) -> float:
    return float(np.float32(call.attribute("epsilon", 1e-5)))


def _per_channel(call: OnnxCall, index: int, x: Node) -> Node:
    return along(call.input(index), 1, len(x.shape))


@translates("Softmax", "LogSoftmax")
def softmax(call: OnnxCall) -> Node:
    x = call.float_input()
    rank = len(x.shape)
    axis = call.attribute("axis", -1 if call.opset >= 13 else 1) % rank
    operation = Normalize("softmax" if call.node.op_type == "Softmax" else "log_softmax")
    return normalized(x, [axis] if call.opset >= 13 else range(axis, rank), operation)


@translates("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def layer_normalization(call: OnnxCall) -> Node:
    x = call.float_input()
    rank = len(x.shape)
    is_layer = call.node.op_type == "LayerNormalization"
    operation = Normalize("layer" if is_layer else "rms", _epsilon(call))
    result = normalized(x, range(call.attribute("axis", -1) % rank, rank), operation)
    result *= call.input(1)
    return result + call.input(2) if call.has(2) else result


@translates("InstanceNormalization")
def instance_normalization(call: OnnxCall) -> Node:
    x = call.float_input()
    result = normalized(x, range(2, len(x.shape)), Normalize("layer", _epsilon(call)))
    plain = {1: 1, 2: 0}  # as in PyTorch's spelling of a group norm
    is_plain = all(call.is_constant(at) and (call.array(at) == n).all() for at, n in plain.items())
    return result if is_plain else result * _per_channel(call, 1, x) + _per_channel(call, 2, x)


@translates("GroupNormalization")
def group_normalization(call: OnnxCall) -> Node:
    x, groups = call.float_input(), call.attribute("num_groups")
    grouped = reshape(x, (x.shape[0], groups, x.size // (x.shape[0] * groups)))
    result = normalized(grouped, [2], Normalize("layer", _epsilon(call)))
    # Before opset 21, scale and bias were for each group.
    vectors = (reshape(call.input(at), (groups, call.input(at).size // groups)) for at in (1, 2))
    gain, bias = (
        along(broadcast(each, (groups, x.shape[1] // groups)), 1, len(x.shape)) for each in vectors
    )
    return reshape(result, x.shape) * gain + bias


@translates("BatchNormalization")
def batch_normalization(call: OnnxCall) -> Node:
    x = call.float_input()
    is_training = call.attribute("training_mode") or len(call.node.outputs) > 1
    if is_training or not call.attribute("spatial", 1) or len(x.shape) < 2:
        raise UnsupportedError("kernels take only stored statistics for each channel")
    if not all(call.is_constant(index) for index in range(1, 5)):
        gain, bias, centre, spread = (_per_channel(call, index, x) for index in range(1, 5))
        return (x - centre) * (gain / apply("sqrt", spread + _epsilon(call))) + bias
    scale, shift, mean, variance = (call.array(index).astype(np.float64) for index in range(1, 5))
    if any(each.shape != (x.shape[1],) for each in (scale, shift, mean, variance)):
        raise ValueError("the statistics are for other channels")
    with np.errstate(all="ignore"):
        scale = scale / np.sqrt(variance + _epsilon(call))
        return BatchNorm(x.shape, "float", (x,), scale, shift - mean * scale)
