"""What attention's scores say about the keys that a kernel may leave out, on any target."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from gputune_flow.workloads.expression import DISTANCE, RESULT, Expression, constant
from gputune_flow.workloads.hardware import HALF_TYPES, Precision
from gputune_flow.workloads.operand import Operand
from gputune_flow.workloads.sizes import Size, bounds, largest

_ZERO = constant(0.0)
# A bias this low is taken to outweigh any product. Where products come near 10,000, float16's
# rounding has left their weights no correct digit anyway.
_HIDING_IN_16_BITS, _HIDING = -1e4, -1e30


@dataclass(frozen=True)
class Mask:
    """A query sees no key whose DISTANCE lies outside the band, from `lowest` to `highest`.

    `key_bias` is the same for all queries. It is 0 for a key that is visible within the band, and
    at most `hiding` for one that is hidden. Any other value shows that the scores are no such mask,
    which only the inputs can tell. A query that sees no key at all also needs the true scores: a
    finite mask spreads its weight over the hidden keys.
    """

    key_bias: Expression
    hiding: float
    lowest: Size | None = None
    highest: Size | None = None
    scale: float | None = None  # if a visible key's score is its product times a positive number
    is_infinite: bool = False  # minus infinity hides keys even from such a query

    @property
    def has_band(self) -> bool:
        return self.highest is not None

    @property
    def reads_inputs(self) -> bool:
        return any(node.op == "input" for node in self.key_bias.walk())

    def band(self, queries: Size, keys: Size) -> tuple[Size, Size]:
        """The lowest and highest distance, also where the mask sets none."""
        lowest = -queries if self.lowest is None else self.lowest
        return lowest, keys if self.highest is None else self.highest

    def keys_in_band(self, queries: int, keys: int, run: int = 1) -> float:
        """How many keys `run` neighbouring queries see between them, on average."""
        lowest, highest = map(largest, self.band(queries, keys))
        first = np.arange(0, queries, run)
        seen = np.minimum(first + run + highest, keys) - np.maximum(first + lowest, 0)
        return float(seen.clip(min=1).mean())


def mask_of(scores: Expression, inputs: Sequence[Operand], precision: Precision) -> Mask:
    hiding = _HIDING_IN_16_BITS if precision in HALF_TYPES else _HIDING
    unknown = Mask(constant(math.nan), hiding)
    if (found := _scale_and_bias(scores, hiding)) is None:
        return unknown
    scale, bias = found
    if any(x.op == "input" and inputs[x.index].strides[2] for x in bias.walk()):
        return unknown
    edges = sorted(dict.fromkeys(filter(_is_edge, bias.walk())), key=lambda x: largest(_limit(x)))
    # The bias before the first edge, between the two, and after the last.
    zones = [_settled(bias, edges, passed) for passed in range(len(edges) + 1)]
    if len(edges) > 2 or DISTANCE in zones[0].walk():
        return unknown
    inside = zones.pop(len(edges) // 2)
    return Mask(
        reduce(lambda kept, outside: _if_hides(outside, kept, hiding), zones, inside),
        hiding,
        _limit(edges[0]) + 1 if len(edges) == 2 else None,
        _limit(edges[-1]) if edges else None,
        scale,
        _is_zero_or_infinite(bias),
    )


def _scale_and_bias(scores: Expression, hiding: float) -> tuple[float | None, Expression] | None:
    """The scores as a function of the product alone, plus a bias. A linear one has a scale."""
    if scores == RESULT:
        return 1.0, _ZERO
    carriers = [at for at, argument in enumerate(scores.args) if RESULT in argument.walk()]
    if len(carriers) == 1 and (found := _scale_and_bias(scores.args[carriers[0]], hiding)):
        (scale, bias), (at,) = found, carriers
        arguments = list(scores.args)
        arguments[at] = bias
        if scores.op == "add" or (scores.op == "sub" and at == 0):
            return scale, replace(scores, args=tuple(arguments))
        if scores.op == "mul" and (factor := scores.args[1 - at]).op == "float":
            if 0 < factor.number < math.inf:
                scaled = replace(scores, args=tuple(arguments))
                return scale and scale * factor.number, _ZERO if bias == _ZERO else scaled
        elif scores.op == "where" and at:
            arguments[3 - at] = _if_hides(arguments[3 - at], arguments[3 - at], hiding)
            return scale, replace(scores, args=tuple(arguments))
    is_masked = any(node.op in ("input", DISTANCE.op) for node in scores.walk())
    return None if is_masked else (None, _ZERO)


def _is_zero_or_infinite(bias: Expression) -> bool:
    if bias.op in ("where", "add"):
        return all(map(_is_zero_or_infinite, bias.args[-2:]))
    return bias in (_ZERO, constant(-math.inf))


def _if_hides(bias: Expression, value: Expression, hiding: float) -> Expression:
    if bias.op == "float" and bias.number <= hiding:
        return value
    hides = Expression("less_equal", (bias, constant(hiding)))
    return Expression("where", (hides, value, constant(math.nan)))


def _is_edge(node: Expression) -> bool:
    if node.op != "less_equal" or node.args[0] != DISTANCE or node.args[1].op != "int":
        return False
    return max(map(abs, bounds(_limit(node)))) < 2**30  # kernels count keys in 32 bits


def _limit(edge: Expression) -> Size:
    limit = edge.args[1].value
    assert not isinstance(limit, str)
    return limit


def _settled(node: Expression, edges: list[Expression], passed: int) -> Expression:
    if node in edges:
        return constant(edges.index(node) >= passed)
    return replace(node, args=tuple(_settled(each, edges, passed) for each in node.args))
