"""Let a convolution do the zero padding before it. Elsewhere padding becomes a lookup."""

from dataclasses import replace

from gputune_flow.graph.dataflow import Dataflow
from gputune_flow.graph.nodes import Compute, Node, ZeroPad, behind_views, compute, viewed
from gputune_flow.graph.ops.indexing.lookup import padded
from gputune_flow.graph.ops.window import planar
from gputune_flow.graph.views import Move, Permute, Reshape, permutation
from gputune_flow.workloads import Conv


def fold_padding(flow: Dataflow) -> Dataflow:
    flow = flow.rewritten(_pad_in_conv, Compute)
    return flow.rewritten(lambda pad: padded(pad.inputs[0], pad.shape, pad.before, 0), ZeroPad)


def _pad_in_conv(node: Compute) -> Node | None:
    conv = node.operation
    if not isinstance(conv, Conv) or conv.transposed:
        return None
    pad, chain = behind_views(node.inputs[0])
    if not isinstance(pad, ZeroPad):
        return None
    (x,) = pad.inputs
    moves: list[Move]
    match chain:
        case ():
            moves, before = [], pad.before
        case (Permute(order=order),):
            moves, before = [permutation(x.shape, order)], tuple(pad.before[a] for a in order)
        case (Reshape(shape=shape),) if len(pad.shape) == 3 and shape == planar(pad.shape):
            moves, before = [Reshape(x.shape, planar(x.shape))], (0, 0, 0, pad.before[2])
        case _:
            return None
    image = viewed(x, moves)
    if image.shape[:2] != node.inputs[0].shape[:2]:
        return None
    pads = tuple(own + added for own, added in zip(conv.pads, before[2:], strict=True))
    return compute(replace(conv, pads=pads), node.shape, image, node.inputs[1])
