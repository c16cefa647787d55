"""Order the ONNX nodes so that those left to ONNX Runtime make as few segments as possible."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Mapping
from dataclasses import dataclass, field

import networkx as nx
import onnx_ir as ir

from gputune_flow.source.reads import Reads, values_read

_SANDWICHED = "it lies between nodes that run in ONNX Runtime"
_FEEDS_QUANTISER = "it feeds a quantised operator, which would magnify any rounding difference"
_QUANTISERS = ("QuantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeMatMul")


@dataclass
class Stage:
    """Nodes that become kernels, then a segment."""

    lowered: list[ir.Node] = field(default_factory=list)
    fallback: dict[ir.Node, str] = field(default_factory=dict)  # with the reason


def partition(
    nodes: Reads, reasons: Mapping[ir.Node, str], heavy: Collection[ir.Node]
) -> list[Stage]:
    """Light nodes on a path from one fallback node to another are not worth a cut."""
    graph = _dependencies(nodes)
    backwards = list(reversed(list(graph)))
    # A quantiser turns a last-bit difference into a whole step, and later ones spread it.
    quantisers = [node for node in reasons if node.op_type in _QUANTISERS and graph.succ[node]]
    exact = _reached(quantisers, backwards, graph.succ, barriers=())
    reasons = {**dict.fromkeys(exact, _FEEDS_QUANTISER), **reasons}
    fallback = _between(reasons, graph, heavy)
    depths: dict[ir.Node, int] = {}
    stages: defaultdict[int, Stage] = defaultdict(Stage)
    for node in nodes:
        waits = (
            depths[source] + (source in fallback and node not in fallback)
            for source in graph.predecessors(node)
        )
        depths[node] = max(waits, default=0)
        if node in fallback:
            stages[depths[node]].fallback[node] = reasons.get(node, _SANDWICHED)
        else:
            stages[depths[node]].lowered.append(node)
    return [stages[depth] for depth in sorted(stages)]


def nodes_between(graph: ir.Graph, names: Container[str]) -> list[str]:
    """The named nodes, and all on a path from one to another: together they are one segment."""
    ends = [node for node in graph if node.name in names]
    return [str(node.name) for node in _between(ends, _dependencies(values_read(graph)), ())]


def _dependencies(nodes: Reads) -> "nx.DiGraph[ir.Node]":
    graph: nx.DiGraph[ir.Node] = nx.DiGraph()
    graph.add_nodes_from(nodes)
    for node in nodes:
        producers = (value.producer() for value in nodes[node])
        graph.add_edges_from((source, node) for source in producers if source is not None)
    return graph


def _between(
    ends: Collection[ir.Node], graph: "nx.DiGraph[ir.Node]", barriers: Container[ir.Node]
) -> set[ir.Node]:
    after = _reached(ends, graph, graph.pred, barriers)
    return after & _reached(ends, reversed(list(graph)), graph.succ, barriers)


def _reached(
    starts: Iterable[ir.Node],
    order: Iterable[ir.Node],
    sources: Mapping[ir.Node, Iterable[ir.Node]],
    barriers: Container[ir.Node],
) -> set[ir.Node]:
    found = set(starts)
    for node in order:
        if node not in barriers and any(source in found for source in sources[node]):
            found.add(node)
    return found
