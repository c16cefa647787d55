"""Do not multiply rows that a later slice drops, as a classifier drops all tokens but one."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gputune_flow.graph.dataflow import Dataflow
from gputune_flow.graph.nodes import (
    WITHIN,
    Map,
    Node,
    View,
    cut,
    permute,
    reshape,
    resized,
)
from gputune_flow.graph.passes.patterns import is_operation
from gputune_flow.graph.views import Permute, Reshape, Slice
from gputune_flow.workloads import Matmul, Normalize
from gputune_flow.workloads.sizes import Size, largest


@dataclass(frozen=True)
class _Rows:
    axis: int
    start: Size
    count: Size
    step: int


Wants = Sequence[_Rows | None]  # of each input; None is all of it


def skip_unused_rows(flow: Dataflow) -> Dataflow:
    needs = _needs(flow)
    narrowed: dict[Node, Node] = {}

    def part(node: Node, rows: _Rows | None) -> Node:
        if rows is None:
            return node
        return narrowed.get(node) or cut(node, rows.axis, rows.start, rows.count, rows.step)

    def rule(node: Node) -> Node | None:
        follows = any(source in narrowed for source in node.inputs)
        if node in needs and (follows or is_operation(node, Matmul)):
            rows, wants = needs[node]
            narrowed[node] = _again(node, rows, tuple(map(part, node.inputs, wants)))
        return narrowed[node.inputs[0]] if follows and _taken_by(node) else None

    return flow.rewritten(rule, Node)


def _needs(flow: Dataflow) -> dict[Node, tuple[_Rows, Wants]]:
    """For the nodes whose readers all take the same rows, and that can make those alone."""
    asked: dict[Node, set[_Rows | None]] = defaultdict(set)
    needs = {}
    for node in reversed(flow.nodes):
        wants: Wants = [_taken_by(node)] * len(node.inputs)
        rows, *others = asked[node] or [None]
        if rows and not others and (passed_on := _passed_on(node, rows)):
            needs[node] = rows, (wants := passed_on)
        for source, wanted in zip(node.inputs, wants, strict=True):
            asked[source].add(wanted)
    return needs


def _taken_by(node: Node) -> _Rows | None:
    """A slice that keeps most rows would only break up a batch."""
    if not isinstance(node, View) or not isinstance(move := node.move, Slice):
        return None
    count = move.shape[move.axis]
    is_few = 2 * largest(count) <= largest(move.before[move.axis])
    return _Rows(move.axis, move.start, count, move.step) if is_few else None


def _passed_on(node: Node, rows: _Rows) -> Wants | None:
    last = len(node.shape) - 1
    if isinstance(node, Map) and node.op != WITHIN:  # a bad index is an error in any row
        return [rows] * len(node.inputs)
    if is_operation(node, Normalize) and rows.axis < last:
        return [rows]
    if is_operation(node, Matmul) and rows.axis < last:
        return [rows, rows if rows.axis < last - 1 else None]
    if isinstance(node, View) and isinstance(node.move, Permute):
        return [replace(rows, axis=node.move.order[rows.axis])]
    if isinstance(node, View) and isinstance(node.move, Reshape):
        before, outer = node.move.before, math.prod(node.shape[: rows.axis])
        for axis, size in enumerate(before):
            if size == node.shape[rows.axis] and math.prod(before[:axis]) == outer:
                return [replace(rows, axis=axis)]
    return None


def _again(node: Node, rows: _Rows, inputs: tuple[Node, ...]) -> Node:
    shape = resized(node.shape, rows.axis, rows.count)
    if isinstance(node, View) and isinstance(node.move, Permute):
        return permute(inputs[0], node.move.order)
    if isinstance(node, View):
        return reshape(inputs[0], shape)
    narrow = replace(node, shape=shape, inputs=inputs)
    narrow.origins = node.origins
    return narrow
