"""Let a conv or matmul read quantised weights as they are stored, and its input's codes too.

Weights that no product can take that way become floats.
"""

import math
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from gputune_flow.graph import views
from gputune_flow.graph.codes import BYTE_TYPES, FLOAT8_PAIR, Codes, integer_pairs, integer_product
from gputune_flow.graph.dataflow import Dataflow
from gputune_flow.graph.indices import precomputed
from gputune_flow.graph.layout import Layout
from gputune_flow.graph.nodes import (
    CodedConstant,
    Compute,
    Map,
    Node,
    OnCodes,
    along,
    behind_views,
    broadcast,
    constant,
    convert,
    reshape,
    viewed,
)
from gputune_flow.graph.passes.lasting_codes import codes_behind
from gputune_flow.source.coded_arrays import CodedArray
from gputune_flow.workloads import Conv, Matmul
from gputune_flow.workloads.element_types import FLOAT8, element_type
from gputune_flow.workloads.hardware import TypePairs
from gputune_flow.workloads.operations import BLOCK_UNIT

_DEEPEST_EXACT = 2**31 // 255**2  # terms whose sum cannot overflow


def multiply_codes(flow: Dataflow, products: TypePairs) -> Dataflow:
    flow = flow.rewritten(partial(_on_codes, products), Compute)
    decoded = cache(CodedArray.decoded)  # tied weights keep sharing their memory
    return flow.rewritten(lambda node: constant(decoded(node.coded)), CodedConstant)


def _on_codes(products: TypePairs, node: Compute) -> Node | None:
    if not isinstance(node.operation, Conv | Matmul) or not (weights := _weights_of(node)):
        return None
    if weights.dtype == FLOAT8:
        scaled = _float8_behind(node.inputs[0])
        return scaled and in_float8(node, *scaled, weights)
    found = codes_behind(node.inputs[0])
    exact = found and in_integers(node, *found, weights, products)
    return exact or by_blocks(node, weights, products)


def _weights_of(node: Compute) -> CodedArray | None:
    """A matmul's as one matrix, and a conv's with an axis for all the filters first."""
    base, chain = behind_views(node.inputs[1])
    if not isinstance(base, CodedConstant):
        return None
    if isinstance(node.operation, Conv):
        is_plain = all(isinstance(move, views.Reshape) for move in chain)
        is_by_filter = base.shape[0] == node.shape[1] and not node.operation.transposed
        return base.coded if is_plain and is_by_filter else None
    seen = views.layout_through(Layout.dense(base.shape), chain)
    for order in ((0, 1), (1, 0)) if len(base.shape) == 2 else ():
        matrix = Layout.dense(base.shape).permuted(order)
        if matrix.shape == node.inputs[1].shape[-2:] and seen == matrix.broadcast(
            node.inputs[1].shape
        ):
            return base.coded.transposed(order)
    return None


def in_integers(
    node: Compute, left: Codes, scale: Node, weights: CodedArray, products: TypePairs
) -> Node | None:
    """The product, of these factors in place of its own."""
    if not (weights.dtype in BYTE_TYPES and integer_pairs(products)):
        return None
    if (right := _by_columns(node, weights)) is None or right.depth > _DEEPEST_EXACT:
        return None
    sums = integer_product(node, left, Codes(right.codes, weights.dtype, right.zeros), products)
    return convert(sums, "float") * precomputed(scale * right.scales)


def in_float8(node: Compute, left: Node, scale: Node, weights: CodedArray) -> Node | None:
    """Likewise, for a left side that was rounded to float8."""
    if (right := _by_columns(node, weights)) is None or weights.zeros.any():
        return None
    sums = OnCodes(node.shape, "float", (left, right.codes), node.operation, FLOAT8_PAIR)
    return sums * precomputed(scale * right.scales)


def _float8_behind(node: Node) -> tuple[Node, Node] | None:
    """The float8 values that the node stands for, and their scale, if they all have the same."""
    base, chain = behind_views(node)
    if not (isinstance(base, Map) and base.op == "mul"):
        return None
    codes, scale = (behind_views(each)[0] for each in base.inputs)
    is_scaled = isinstance(codes, Map) and codes.op == "to_float8" and scale.size == 1
    return (viewed(base.inputs[0], chain), reshape(scale, ())) if is_scaled else None


class _Columns(NamedTuple):
    codes: Node  # in the shape of the product's right side
    scales: Node  # these two broadcast to its result
    zeros: Node
    depth: int


def _by_columns(node: Compute, weights: CodedArray) -> _Columns | None:
    """None unless each column, or each filter, has one scale."""
    is_conv, rank = isinstance(node.operation, Conv), len(node.shape)
    axis = 0 if is_conv else 1
    if weights.scales.size != weights.scales.shape[axis]:
        return None
    weights = weights.in_blocks([1 if a == axis else x for a, x in enumerate(weights.blocks)])
    scales, zeros = (
        along(constant(array.ravel().astype(dtype)), 1 if is_conv else rank - 1, rank)
        for array, dtype in ((weights.scales, "float32"), (weights.zeros, "int32"))
    )
    codes = (reshape if is_conv else broadcast)(constant(weights.codes), node.inputs[1].shape)
    return _Columns(codes, scales, zeros, weights.codes.size // weights.codes.shape[axis])


def by_blocks(node: Compute, weights: CodedArray, products: TypePairs) -> Node | None:
    """Floats times codes, which the kernel widens. Bytes without blocks stay a float product."""
    if not isinstance(node.operation, Matmul):
        return None
    base, _ = behind_views(node.inputs[1])
    rounds_left = isinstance(base, CodedConstant) and base.rounds_left
    depth, bits = len(weights.codes), element_type(weights.dtype).bits
    block, unsigned = math.gcd(weights.blocks[0], depth), element_type(f"uint{bits}")
    if ("float32", unsigned.name) not in products or block % BLOCK_UNIT:
        return None
    if weights.dtype in BYTE_TYPES and block == depth and not rounds_left:
        return None
    weights = weights.in_blocks((block, 1))
    shift = -element_type(weights.dtype).lowest
    codes = weights.codes.view(np.uint8) + np.uint8(shift) if shift else weights.codes
    zeros = weights.zeros.astype(np.float32) + shift
    has_zero_points = bool((zeros != unsigned.middle).any())
    arrays = (codes, weights.scales, zeros)[: 2 + has_zero_points]
    right = (broadcast(constant(each), node.shape[:-2] + each.shape) for each in arrays)
    dtypes = ("float32", unsigned.name, *["float32"] * (len(arrays) - 1))
    operation = Matmul(block, has_zero_points, rounds_left)
    return OnCodes(node.shape, "float", (node.inputs[0], *right), operation, dtypes)
