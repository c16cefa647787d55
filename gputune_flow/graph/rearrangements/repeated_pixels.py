"""A conv of an image whose pixels were repeated is a transposed conv of the image itself.

Taps that fall on one pixel are summed beforehand: at twice the size, 4 products do the work of 9.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from gputune_flow.graph.dataflow import Dataflow
from gputune_flow.graph.nodes import Compute, Node, Resized, compute, constant
from gputune_flow.graph.passes.patterns import ungrouped_filters
from gputune_flow.workloads import Conv
from gputune_flow.workloads.sizes import as_fixed, is_fixed


def convolve_without_repeats(flow: Dataflow, node: Node) -> Callable[[], Node] | None:
    if not isinstance(node, Compute) or not isinstance(conv := node.operation, Conv):
        return None
    image = node.inputs[0]
    if not isinstance(image, Resized) or image.repeats[:2] != (1, 1) or flow.is_shared(image):
        return None
    filters = ungrouped_filters(node)
    if filters is None or filters[0, 0].size == 1 or conv.transposed or not is_fixed(conv.pads):
        return None
    pads = tuple(
        taps - 1 - pad for taps, pad in zip(filters.shape[2:], as_fixed(conv.pads), strict=True)
    )
    if max(*conv.strides, *conv.dilations) > 1 or min(pads) < 0:
        return None
    transposed = Conv(image.repeats[2:], pads, conv.dilations, transposed=True)
    return partial(_transposed, node, transposed, filters)


def _transposed(node: Node, conv: Conv, filters: np.ndarray) -> Node:
    summed = filters.astype(np.float32)
    for axis, repeats in enumerate(conv.strides, 2):
        margins = [[(0, 0)] * axis + [(before, repeats - 1 - before)] for before in range(repeats)]
        later = [(0, 0)] * (summed.ndim - axis - 1)
        summed = np.sum([np.pad(np.flip(summed, axis), each + later) for each in margins], 0)
    (image,) = node.inputs[0].inputs
    return compute(conv, node.shape, image, constant(np.ascontiguousarray(summed[None])))
