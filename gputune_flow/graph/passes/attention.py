"""Fuse a matmul, elementwise work on its scores, a softmax and a second matmul."""

import math
from functools import partial
from itertools import pairwise

from gputune_flow.graph import views
from gputune_flow.graph.dataflow import Dataflow
from gputune_flow.graph.layout import Layout, Shape
from gputune_flow.graph.literals import is_structural
from gputune_flow.graph.nodes import (
    Compute,
    Map,
    Node,
    View,
    apply,
    behind_views,
    broadcast,
    compute,
    cut,
    literal,
    reshape,
    transpose_matrices,
    viewed,
)
from gputune_flow.graph.passes import patterns
from gputune_flow.graph.passes.attention_masks import Masks
from gputune_flow.workloads import RESULT, Attention, Expression, Matmul, Normalize, read
from gputune_flow.workloads.sizes import is_fixed

LARGEST_HEAD = 256
_LONGEST_PATH = 16  # nodes between the first matmul and the softmax


def fuse_attention(flow: Dataflow) -> Dataflow:
    return flow.rewritten(partial(_attention, flow, Masks()), Compute)


def _attention(flow: Dataflow, masks: Masks, node: Compute) -> Node | None:
    if not isinstance(node.operation, Matmul):
        return None
    weights, values = node.inputs
    found = _softmax_behind(flow, weights)
    if found is None:
        return None
    softmax, empty_rows_zero = found
    path = _path_from_matmul(flow, softmax.inputs[0], _LONGEST_PATH)
    if path is None or path[0].shape[-2:] != weights.shape[-2:]:
        return None
    if softmax.shape[-1] != weights.shape[-1]:
        return None
    queries, query_scales = _unscaled(flow, path[0].inputs[0])
    keys, key_scales = _unscaled(flow, transpose_matrices(path[0].inputs[1]))
    sizes = (queries.shape[-1], values.shape[-1])
    if not is_fixed(sizes) or max(sizes) > LARGEST_HEAD:
        return None

    heads = _batch_and_heads(queries, keys, values)
    keys, values = (reshape(each, (*heads, *each.shape[-2:])) for each in (keys, values))
    rows: Shape = (*heads, queries.shape[-2])
    group = math.gcd(_repeats(keys), _repeats(values))
    if rows[2] == 1:  # a group's heads can be the queries of one, which reads a cache only once
        rows = (rows[0], rows[1] // group, group)
    if group > 1 and (queries.shape[-2] == 1 or group != heads[1]):
        keys, values = _each_once(keys, group), _each_once(values, group)
    scores, extras = _scores(path, query_scales + key_scales, (*rows, weights.shape[-1]), masks)
    operands = (reshape(queries, (*rows, sizes[0])), keys, values, *extras)
    result = compute(Attention(scores, empty_rows_zero), (*rows, sizes[1]), *operands)
    return reshape(result, node.shape)


def _softmax_behind(flow: Dataflow, node: Node) -> tuple[Node, bool] | None:
    """The softmax that only this node uses, and whether its NaNs are replaced by 0."""
    found = patterns.behind_private_views(flow, node)
    if found is None or not _keeps_order(found[1]):
        return None
    softmax, cleans_up = found[0], False
    for condition, zero, kept in patterns.arguments(softmax, "where"):
        is_nan = any(
            pair == (kept, kept)
            for (test,) in patterns.arguments(condition, "not")
            for pair in patterns.arguments(test, "equal")
        )
        if is_nan and patterns.number(zero) == 0 and len(flow.users(kept)) == 2:
            softmax, cleans_up = kept, True
    if isinstance(softmax, Compute) and softmax.operation == Normalize("softmax"):
        return softmax, cleans_up
    return None


def _keeps_order(chain: views.Chain) -> bool:
    return all(isinstance(move, views.Reshape) for move in chain)


def _path_from_matmul(flow: Dataflow, node: Node, length: int) -> list[Node] | None:
    """A matmul, then the reshapes and maps that lead from it to `node` and nowhere else."""
    if flow.is_shared(node) or node.type != "float" or not length:
        return None
    if patterns.is_operation(node, Matmul):
        return [node]
    is_reshape = isinstance(node, View) and _keeps_order((node.move,))
    if is_reshape or (isinstance(node, Map) and len(set(node.inputs)) == len(node.inputs)):
        for source in node.inputs:
            if path := _path_from_matmul(flow, source, length - 1):
                return [*path, node]
    return None


def _scores(
    path: list[Node], scales: list[Node], shape: Shape, masks: Masks
) -> tuple[Expression, list[Node]]:
    """The work along the path as an expression, and the further inputs that it reads."""
    extras: list[Node] = []

    def extra(source: Node) -> Expression:
        is_scalar = source.size == 1
        extras.append(broadcast(source, shape) if is_scalar else reshape(source, shape))
        return read(Attention.arity + len(extras) - 1)

    def mask(source: Node) -> Expression:
        return masks.expression(reshape(source, shape), extra)

    scores = RESULT
    for scale in scales:
        scores = Expression("mul", (scores, extra(scale)))
    for before, step in pairwise(path):
        if scaling := _scaling(step):
            scores = Expression("mul", (scores, extra(scaling[1])))
        elif isinstance(step, Map):
            inputs = tuple(scores if each is before else mask(each) for each in step.inputs)
            scores = Expression(step.op, inputs)
    return scores, extras


def _scaling(node: Node) -> tuple[Node, Node] | None:
    """The node as a tensor times a constant scalar."""
    for op in ("mul", "div"):
        for x, other in patterns.arguments(node, op):
            if (found := patterns.scalar(other)) is None:
                continue
            if is_structural(found.array) and (number := found.array.item()):
                return x, literal(number if op == "mul" else 1 / number)
            return x, reshape(found, ()) if op == "mul" else apply("div", 1, reshape(found, ()))
    return None


def _unscaled(flow: Dataflow, node: Node) -> tuple[Node, list[Node]]:
    """Q or K without the constant factor on it, which the scores can apply at no cost."""
    base, chain = behind_views(node)
    if flow.is_shared(base) or (scaling := _scaling(base)) is None:
        return node, []
    return viewed(scaling[0], chain), [scaling[1]]


def _batch_and_heads(*operands: Node) -> Shape:
    """Two axes for the batch. A single one is cut where an operand's stride changes."""
    *batch, _, _ = operands[0].shape
    count = math.prod(batch)
    heads = batch[-1] if batch else 1
    for operand in operands if heads == count else ():
        layout = _layout(reshape(operand, (count, *operand.shape[-2:])))
        if layout is not None and len(layout.axes[0]) == 2:
            return tuple(size for size, _ in layout.axes[0])
    return count // heads, heads


def _repeats(heads: Node) -> int:
    """How many heads in a row are the same one."""
    layout = _layout(heads)
    count, stride = layout.axes[1][-1] if layout and layout.axes[1] else (1, 0)
    return count if isinstance(count, int) and stride == 0 else 1


def _each_once(heads: Node, group: int) -> Node:
    batch, count, *matrix = heads.shape
    groups = reshape(heads, (batch, count // group, group, *matrix))
    return reshape(cut(groups, 2, 0, 1), (batch, count // group, *matrix))


def _layout(node: Node) -> Layout | None:
    base, chain = behind_views(node)
    return views.layout_through(Layout.dense(base.shape), chain)
