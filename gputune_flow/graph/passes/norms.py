"""Recognise layer norm and RMS norm where an exporter spelled them out."""

from collections.abc import Iterator

from gputune_flow.graph.dataflow import Dataflow
from gputune_flow.graph.nodes import Map, Mean, Node, View
from gputune_flow.graph.ops.normalization import normalized
from gputune_flow.graph.ops.reduction import mean_as_sum
from gputune_flow.graph.passes.patterns import arguments, behind_views, number
from gputune_flow.graph.views import Broadcast
from gputune_flow.workloads import Normalize


def recognise_norms(flow: Dataflow) -> Dataflow:
    """The means that are part of no norm become sums."""
    return flow.rewritten(_norm, Map).rewritten(mean_as_sum, Mean)


def _norm(node: Map) -> Node | None:
    for x, spread, gain in _divisions_by_root(node):
        for inside, added in arguments(spread, "add"):
            variance, epsilon = _unstretched(inside), number(added)
            if epsilon is None or not isinstance(variance, Mean):
                continue
            if len(variance.shape) != len(x.shape) or x.shape != node.shape:
                continue
            if not any(a is b and _same(a, x) for a, b in arguments(variance.inputs[0], "mul")):
                continue
            if (raw := _uncentred(x, variance)) is None:
                result = normalized(x, variance.axes, Normalize("rms", epsilon))
            else:
                result = normalized(raw, variance.axes, Normalize("layer", epsilon))
            return result if gain is None else result * gain
    return None


def _divisions_by_root(node: Map) -> Iterator[tuple[Node, Node, Node | None]]:
    """Each way to read the node as `x / sqrt(spread)`, perhaps times a gain."""
    for x, divisor in arguments(node, "div"):
        for (spread,) in arguments(_unstretched(divisor), "sqrt"):
            yield x, spread, None
    for x, factor in arguments(node, "mul"):
        for scale, gain in ((factor, None), *arguments(factor, "mul")):
            for one, divisor in arguments(_unstretched(scale), "div"):
                for (spread,) in arguments(divisor, "sqrt") if number(one) == 1 else ():
                    yield x, spread, gain


def _uncentred(x: Node, variance: Mean) -> Node | None:
    for raw, subtracted in arguments(x, "sub"):
        centre = _unstretched(subtracted)
        if isinstance(centre, Mean) and centre.inputs == (raw,) and centre.axes == variance.axes:
            return raw
    return None


def _unstretched(node: Node) -> Node:
    """What the node is a plain broadcast of."""
    base, chain = behind_views(node)
    if not chain or (len(chain) == 1 and isinstance(chain[0], Broadcast)):
        return base
    return node


def _same(first: Node, second: Node) -> bool:
    """Exporters often write `x - mean` twice."""
    if isinstance(first, Map) and isinstance(second, Map) and first.op == second.op:
        pairs = zip(first.inputs, second.inputs, strict=True)
        return all(behind_views(a) == behind_views(b) for a, b in pairs)
    return first is second or (
        isinstance(first, View) and behind_views(first) == behind_views(second)
    )
