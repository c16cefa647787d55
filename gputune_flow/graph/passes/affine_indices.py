"""See through indices that only count, whether they are constants or follow from sizes.

Exporters build masks and positions from `Range`. A lookup at such indices is a view, and a
comparison of them may be the same everywhere.
"""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from gputune_flow.graph import views
from gputune_flow.graph.dataflow import Dataflow, upstream
from gputune_flow.graph.layout import Layout, Shape, axis_of
from gputune_flow.graph.nodes import (
    WITHIN,
    Concat,
    Constant,
    Lookup,
    Map,
    Node,
    SizeValue,
    View,
    broadcast,
    literal,
    viewed,
)
from gputune_flow.graph.passes.patterns import scalar
from gputune_flow.workloads.sizes import Size, largest, smallest


@dataclass(frozen=True)
class Count:
    """An integer tensor whose element at `index` is `start + dot(index, steps)`."""

    start: Size
    steps: Shape

    def __add__(self, other: "Count") -> "Count":
        steps = tuple(a + b for a, b in zip(self.steps, other.steps, strict=True))
        return Count(self.start + other.start, steps)

    def __mul__(self, factor: Size) -> "Count":
        return Count(self.start * factor, tuple(step * factor for step in self.steps))

    def is_always_below(self, limit: Size, shape: Shape) -> bool:
        if any(smallest(step) < 0 < largest(step) for step in self.steps):
            return False
        rises = (step * (n - 1) for step, n in zip(self.steps, shape, strict=True))
        return largest(self.start + sum(x for x in rises if largest(x) > 0) - limit) < 0

    def stays_within(self, low: Size, end: Size, shape: Shape) -> bool:
        return self.is_always_below(end, shape) and (self * -1).is_always_below(1 - low, shape)


class Counts:
    """Finds out which nodes only count, and remembers it."""

    def __init__(self) -> None:
        self._known: dict[Node, Count | None] = {}

    def of(self, wanted: Node) -> Count | None:
        for node in list(upstream([wanted], self._known)):
            inputs = [self._known[each] for each in node.inputs]
            if part := _part_cut_out(node):
                self._known[node] = self._known[part]
            elif node.type == "int" and None not in inputs:
                self._known[node] = _count(node, list(filter(None, inputs)))
            else:
                self._known[node] = None
        return self._known[wanted]


def simplify_indices(flow: Dataflow) -> Dataflow:
    count_of = Counts().of

    def simplified(node: Node) -> Node | None:
        if isinstance(node, Map) and node.op == "and":
            needed = [x for x in node.inputs if not ((one := scalar(x)) and one.array.all())]
            return None if needed[1:] else (needed or node.inputs)[0]
        is_lookup = isinstance(node, Lookup)
        given = list(filter(None, map(count_of, node.inputs[is_lookup:])))
        if len(given) < len(node.inputs) - is_lookup:
            return None
        if isinstance(node, Lookup):
            return _as_view(node, given)
        if isinstance(node, Map) and node.op == WITHIN:
            x, low, end = given
            return node.inputs[0] if x.stays_within(low.start, end.start, node.shape) else None
        return _settled(node, *given) if isinstance(node, Map) and "less" in node.op else None

    return flow.rewritten(simplified, Node)


def _part_cut_out(node: Node) -> Node | None:
    """Tuples of indices are concatenated, and then taken apart again."""
    if not (isinstance(node, View) and isinstance(cut := node.move, views.Slice)):
        return None
    if not isinstance(whole := node.inputs[0], Concat) or (whole.axis, cut.step) != (cut.axis, 1):
        return None
    starts = accumulate((part.shape[cut.axis] for part in whole.inputs), initial=0)
    placed = zip(whole.inputs, starts, strict=False)
    return next((x for x, start in placed if (start, x.shape) == (cut.start, cut.shape)), None)


def _count(node: Node, inputs: list[Count]) -> Count | None:
    match node:
        case SizeValue():
            return Count(node.value, ())
        case Constant():
            array = node.array.astype(np.int64)
            steps = [np.unique(np.diff(array, axis=a)).tolist() or [0] for a in range(array.ndim)]
            is_even = all(len(each) == 1 for each in steps)
            return Count(int(array.flat[0]), tuple(each[0] for each in steps)) if is_even else None
        case View():
            parts = zip(node.move.before, inputs[0].steps, strict=True)
            seen = node.move.on_layout(Layout(tuple(axis_of([x]) for x in parts), inputs[0].start))
            return Count(seen.offset, seen.strides) if seen and seen.is_flat else None
        case Map(op="add" | "sub"):
            return inputs[0] + inputs[1] * (1 if node.op == "add" else -1)
        case Map(op="to_int32") if inputs[0].stays_within(-(2**31), 2**31, node.shape):
            return inputs[0]
        case Map(op="mul"):
            factor, other = sorted(inputs, key=lambda each: any(each.steps))
            return None if any(factor.steps) else other * factor.start
    return None


def _settled(comparison: Map, left: Count, right: Count) -> Node | None:
    limit = int(comparison.op == "less_equal")
    if (left + right * -1).is_always_below(limit, comparison.shape):
        return broadcast(literal(True, "bool"), comparison.shape)
    return None


def _as_view(lookup: Lookup, positions: list[Count]) -> Node | None:
    table, rank = lookup.inputs[0], len(lookup.shape)
    sizes = (lookup.spread[-1].shape if lookup.spread else table.shape)[rank:]
    for position, size in zip(positions, sizes, strict=True):
        is_forward = all(smallest(x) >= 0 for x in (position.start, *position.steps))
        if not (is_forward and position.is_always_below(size, lookup.shape)):
            return None
    # Strides that cannot merge show where each axis of the table has gone.
    marks = [1 << 64 * (axis + 1) for axis in range(len(table.shape))]
    marked = Layout(tuple(axis_of([part]) for part in zip(table.shape, marks, strict=True)))
    spread = views.layout_through(marked, lookup.spread)
    assert spread is not None
    walks = [Count(0, tuple(int(a == b) for b in range(rank))) for a in range(rank)] + positions
    by_mark = dict(zip(spread.strides, walks, strict=True))
    still = Count(0, (0,) * rank)
    taken = [by_mark.get(mark, still) for mark in marks]
    starts, steps = tuple(x.start for x in taken), tuple(x.steps for x in taken)
    return viewed(table, [views.Affine(table.shape, lookup.shape, starts, steps)])
