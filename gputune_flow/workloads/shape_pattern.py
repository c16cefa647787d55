"""Find the sizes at which shapes with symbols equal given ones. It is part of a call's latency."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, product
from typing import Any

from gputune_flow.workloads.sizes import Size, as_symbol, evaluate, is_fixed

FixedShapes = tuple[tuple[int, ...], ...]


class ShapePattern:
    def __init__(self, shapes: Sequence[Sequence[Size]], guards: Sequence[Size] = ()) -> None:
        axes = list(chain(*shapes))
        self._shapes = list(map(tuple, shapes))
        self._ranks = list(map(len, shapes))
        self._guards = guards
        self._distinct = list(dict.fromkeys(axes))
        self._spread = [self._distinct.index(size) for size in axes]
        self._varying = [(at, x) for at, x in enumerate(self._distinct) if not is_fixed(x)]
        self._symbols = [(x, axes.index(size)) for size in self._distinct if (x := as_symbol(size))]
        self.most_matches = math.prod(len(symbol.sizes) for symbol, _ in self._symbols)

    def match(self, shapes: Sequence[Sequence[int]]) -> dict[str, int] | None:
        """The symbols' values, if there are any that give these shapes and make each guard 0."""
        if list(map(len, shapes)) != self._ranks:
            return None
        axes = list(chain(*shapes))
        if not all(symbol.low <= axes[at] <= symbol.high for symbol, at in self._symbols):
            return None
        point = {symbol.name: axes[at] for symbol, at in self._symbols}
        return point if self._allows(point) and self._axes_at(point) == axes else None

    def every_match(self) -> Iterator[tuple[FixedShapes, dict[str, int]]]:
        names = [symbol.name for symbol, _ in self._symbols]
        # Equal shapes, as a cache's are, share one tuple: the matches are kept.
        distinct = list(dict.fromkeys(self._shapes))
        order = list(map(distinct.index, self._shapes))
        for sizes in product(*(symbol.sizes for symbol, _ in self._symbols)):
            point = dict(zip(names, sizes, strict=True))
            if self._allows(point):
                shapes = [tuple([evaluate(size, point) for size in each]) for each in distinct]
                yield tuple([shapes[at] for at in order]), point

    def _allows(self, point: dict[str, int]) -> bool:
        return not any(evaluate(guard, point) for guard in self._guards)

    def _axes_at(self, point: dict[str, int]) -> list[Any]:
        values = self._distinct.copy()
        for at, size in self._varying:
            values[at] = evaluate(size, point)
        return [values[at] for at in self._spread]
