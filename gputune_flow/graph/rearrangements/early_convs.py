"""A 1x1 conv of an enlarged image is the enlargement of a smaller conv.

Of a Concat, each enlarged part gets a conv of its own, and the results are summed. Where a part
comes straight from a linear layer, the two matrices become one.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate

import numpy as np

from gputune_flow.graph import views
from gputune_flow.graph.dataflow import Dataflow
from gputune_flow.graph.nodes import (
    Concat,
    Node,
    Resized,
    behind_views,
    concatenate,
    constant,
    from_last,
    reshape,
)
from gputune_flow.graph.ops.matmul import multiply
from gputune_flow.graph.passes import patterns
from gputune_flow.graph.rearrangements.pointwise import Layer, projected
from gputune_flow.workloads import Matmul
from gputune_flow.workloads.sizes import as_fixed, is_fixed, largest


def convolve_before_enlarging(flow: Dataflow, node: Node) -> Callable[[], Node] | None:
    if (layer := Layer.of(node)) is None or flow.is_shared(image := layer.image):
        return None
    parts = image.inputs if isinstance(image, Concat) and image.axis == 1 else (image,)
    if image.shape[2:] != node.shape[2:] or not is_fixed(tuple(part.shape[1] for part in parts)):
        return None
    is_gain = any(_is_enlarged(flow, part) for part in parts)
    return partial(_part_by_part, flow, parts, layer.matrix) if is_gain else None


def _is_enlarged(flow: Dataflow, part: Node) -> bool:
    if not isinstance(part, Resized) or min(part.axes) < 2 or flow.is_shared(part):
        return False
    return largest(part.size) > largest(part.inputs[0].size)


def _part_by_part(flow: Dataflow, parts: Sequence[Node], matrix: np.ndarray) -> Node:
    ends = list(accumulate(as_fixed(tuple(part.shape[1] for part in parts))))
    terms, rest = [], []
    for part, columns in zip(parts, np.split(matrix, ends[:-1], 1), strict=True):
        if isinstance(part, Resized) and _is_enlarged(flow, part):
            (small,) = part.inputs
            terms.append(part.of(_merged(flow, small, columns) or projected(small, columns)))
        elif merged := _merged(flow, part, columns):
            terms.append(merged)
        else:
            rest.append((part, columns))
    if rest:
        others, their_columns = zip(*rest, strict=True)
        terms.append(projected(concatenate(others, 1), np.concatenate(their_columns, 1)))
    return reduce(Node.__add__, terms)


def _merged(flow: Dataflow, image: Node, matrix: np.ndarray) -> Node | None:
    """As one matmul, if the image's pixels are the rows of one and that saves products."""
    layer, chain = patterns.behind_private_views(flow, image) or (image, ())
    product, bias = patterns.without_bias(layer, -1)
    if not chain or not patterns.is_operation(product, Matmul) or flow.is_shared(product):
        return None
    weights, pixels = (
        patterns.constant_matrix(product.inputs[1]),
        (image.shape[0], *image.shape[2:]),
    )
    if weights is None or weights.shape[1] != matrix.shape[1]:
        return None

    def as_image(rows: Node) -> Node:
        return from_last(reshape(rows, (*pixels, rows.shape[-1])), 1)

    is_smaller = len(weights) * len(matrix) < weights.size + matrix.size
    if not is_smaller or layer.size != image.size:
        return None
    if not views.equivalent(chain, behind_views(as_image(layer))[1]):
        return None
    later = matrix.T.astype(np.float32)
    rows = multiply(product.inputs[0], constant(weights @ later))
    return as_image(rows if bias is None else rows + constant((bias @ later).astype(np.float32)))
