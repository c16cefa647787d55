"""Convs with one tap, which apply a matrix to each pixel."""

import numpy as np

from gputune_flow.graph.nodes import Compute, Node, compute, constant
from gputune_flow.graph.passes.patterns import ungrouped_filters
from gputune_flow.mapped import spilled
from gputune_flow.workloads import Conv


def matrix_of(node: Node) -> np.ndarray | None:
    """[O, C], if the node is such a conv and reads no padding. It may have strides."""
    filters = ungrouped_filters(node)
    if filters is None or filters[0, 0].size != 1:
        return None
    assert isinstance(node, Compute) and isinstance(node.operation, Conv)
    conv = node.operation
    sizes = zip(node.inputs[0].shape[2:], conv.strides, strict=True)
    unpadded = tuple((size - 1) // stride + 1 for size, stride in sizes)
    is_plain = not conv.transposed and set(conv.pads) == {0} and node.shape[2:] == unpadded
    return filters.reshape(filters.shape[:2]) if is_plain else None


def projected(image: Node, matrix: np.ndarray) -> Node:
    ones = (1,) * (len(image.shape) - 2)
    weights = constant(spilled(np.ascontiguousarray(matrix).reshape(1, *matrix.shape, *ones)))
    shape = (image.shape[0], len(matrix), *image.shape[2:])
    return compute(Conv(ones, (0,) * len(ones), ones), shape, image, weights)
