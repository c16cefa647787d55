"""Convolutions, plain and transposed."""

from gputune_flow.graph.nodes import Node, along, compute, cut, permute, reshape
from gputune_flow.graph.ops.call import OnnxCall, translates
from gputune_flow.graph.ops.window import planar, window_of
from gputune_flow.workloads import Conv
from gputune_flow.workloads.sizes import as_fixed


@translates("Conv", "ConvTranspose")
def convolution(call: OnnxCall) -> Node:
    result = convolved(call, call.float_input(0), call.float_input(1))
    if call.has(2):
        result += along(call.input(2), 1, len(result.shape))
    return reshape(result, call.output_shape())


def convolved(call: OnnxCall, image: Node, weights: Node) -> Node:
    """As the kernel computes it, where one spatial axis is two."""
    shape = call.output_shape()
    transposed = call.node.op_type == "ConvTranspose"
    window = window_of(call, image.shape, as_fixed(weights.shape)[2:], transposed)
    groups = call.attribute("group", 1)
    weights = reshape(weights, (groups, weights.shape[0] // groups, weights.shape[1], *window.taps))
    if transposed:
        weights = permute(weights, (0, 2, 1, *range(3, len(weights.shape))))
    if (groups * weights.shape[2], groups * weights.shape[1]) != (image.shape[1], shape[1]):
        raise ValueError("the weights are for other channels")
    operation = Conv(window.strides, window.pads_before, window.dilations, transposed)
    image = reshape(image, planar(image.shape))
    for axis, skipped in enumerate(window.skipped, 2):
        image = cut(image, axis, skipped, image.shape[axis] - skipped)
    return compute(operation, planar(shape), image, weights)
