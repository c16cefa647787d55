"""Turn masks over queries and keys into formulas, so that they are neither stored nor read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from gputune_flow.graph import views
from gputune_flow.graph.layout import Layout
from gputune_flow.graph.literals import is_structural
from gputune_flow.graph.nodes import WITHIN, Constant, Map, Node, behind_views, viewed
from gputune_flow.graph.passes import patterns
from gputune_flow.graph.passes.affine_indices import Count, Counts
from gputune_flow.workloads import Expression, constant
from gputune_flow.workloads.expression import DISTANCE
from gputune_flow.workloads.sizes import Size, largest

_MOST_MAPS = 16  # in one mask
_MOST_EDGES = 2


@dataclass(frozen=True)
class _Formula:
    """An operator over its arguments, a finished expression, or a node that the kernel reads."""

    head: str | Expression | Node
    arguments: tuple["_Formula", ...] = ()

    def heads(self) -> Iterator[str | Expression | Node]:
        yield self.head
        for argument in self.arguments:
            yield from argument.heads()

    def expression(self, read: Callable[[Node], Expression]) -> Expression:
        if isinstance(self.head, str):
            return Expression(self.head, tuple(each.expression(read) for each in self.arguments))
        return read(self.head) if isinstance(self.head, Node) else self.head


@dataclass(frozen=True)
class _Diagonals:
    """A matrix that changes its value only after each of the diagonals `edges`."""

    values: list[np.ndarray]
    edges: list[int]  # as column minus row


class Masks:
    """A model's layers share their masks, so what is found out about one is kept."""

    def __init__(self) -> None:
        self._counts = Counts()
        self._diagonals: dict[Constant, _Diagonals | None] = {}
        self._maps_left = 0

    def expression(self, mask: Node, read: Callable[[Node], Expression]) -> Expression:
        """`mask` ends in the axes of queries and keys. `read` is given what remains of it."""
        self._maps_left = _MOST_MAPS
        return _or_read(self._formula(mask), mask).expression(read)

    def _formula(self, node: Node) -> _Formula | None:
        """None if it takes an element from memory for each pair of a query and a key."""
        base, chain = behind_views(node)
        if (layout := views.layout_through(Layout.dense(base.shape), chain)) is None:
            return None
        if (scalar := patterns.scalar(node)) and is_structural(scalar.array):
            return _Formula(constant(scalar.array.item()))
        if 1 in layout.distinct_shape[-2:]:
            return _Formula(node)
        if isinstance(base, Constant):
            return self._of_constant(base, layout)
        if not isinstance(base, Map) or base.op == WITHIN or not self._maps_left:
            return None
        self._maps_left -= 1
        inputs = [viewed(each, chain) for each in base.inputs]
        if base.op in ("less", "less_equal") and (test := self._of_comparison(base.op, *inputs)):
            return _Formula(test)
        found = list(map(self._formula, inputs))
        formula = _Formula(base.op, tuple(map(_or_read, found, inputs)))
        heads = list(formula.heads())
        # Later passes keep floats exact only if they can see that these are rounded or compared.
        is_step = base.op in patterns.STEP_OPS or (
            base.type != "float" and inputs[-1].type == "float"
        )
        if is_step and any(isinstance(x, Node) and x.type == "float" for x in heads):
            return None
        has_band = any(isinstance(x, Expression) and DISTANCE in x.walk() for x in heads)
        return formula if has_band or all(found) else None

    def _of_comparison(self, op: str, left: Node, right: Node) -> Expression | None:
        for size, limit, is_below in ((left, right, True), (right, left, False)):
            base, chain = behind_views(size)
            for (signed,) in patterns.arguments(base, "abs"):
                x, bound = self._counts.of(viewed(signed, chain)), self._counts.of(limit)
                if x and bound and not any(bound.steps):
                    reach = bound.start - ((op == "less") == is_below)
                    up, down = _at_most(x, reach), _at_most(x * -1, reach)
                    near = Expression("and", (up, down)) if up and down else None
                    return near if is_below or not near else Expression("not", (near,))
        x, y = self._counts.of(left), self._counts.of(right)
        return _at_most(x + y * -1, -(op == "less")) if x and y else None

    def _of_constant(self, base: Constant, layout: Layout) -> _Formula | None:
        """A range's mask is a window on a larger one."""
        pitch = base.shape[-1]
        row, column = layout.offset // pitch, layout.offset % pitch
        is_window = layout.is_flat and layout.strides[-2:] == (pitch, 1)
        if (
            not is_window
            or any(layout.strides[:-2])
            or largest(column + layout.shape[-1] - pitch) > 0
        ):
            return None
        if base not in self._diagonals:
            self._diagonals[base] = _diagonals_of(base.array.reshape(-1, base.array.shape[-1]))
        if (found := self._diagonals[base]) is None:
            return None
        result = constant(found.values[-1].item())
        for edge, value in reversed(list(zip(found.edges, found.values, strict=False))):
            is_before = _up_to(edge + row - column)
            result = Expression("where", (is_before, constant(value.item()), result))
        return _Formula(result)


def _or_read(formula: _Formula | None, node: Node) -> _Formula:
    return formula or _Formula(node)


def _up_to(distance: Size) -> Expression:
    return Expression("less_equal", (DISTANCE, constant(distance)))


def _at_most(count: Count, limit: Size) -> Expression | None:
    if any(count.steps[:-2]):
        return None
    if count.steps[-2:] == (-1, 1):
        return _up_to(limit - count.start)
    if count.steps[-2:] == (1, -1):
        return Expression("not", (_up_to(count.start - limit - 1),))
    return None


def _diagonals_of(matrix: np.ndarray) -> _Diagonals | None:
    border = np.concatenate([matrix[:0:-1, 0], matrix[0]])
    changes = np.flatnonzero(border[1:] != border[:-1])
    if len(changes) > _MOST_EDGES or not np.array_equal(matrix[1:, 1:], matrix[:-1, :-1]):
        return None
    values = [np.asarray(border[at]) for at in (*changes, -1)]
    edges = [int(at) + 1 - len(matrix) for at in changes]
    return _Diagonals(values, edges) if all(map(is_structural, values)) else None
