"""The nodes of one model as a graph, and the way that passes rewrite it."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from itertools import chain
from typing import TypeVar

import networkx as nx

from gputune_flow.graph.nodes import Constant, Node, Output, Segment, View

Kind = TypeVar("Kind", bound=Node)


class Dataflow:
    """Everything that the outputs need, in an order that can run: as near to `order` as can be."""

    def __init__(self, order: Sequence[Node]) -> None:
        live = set(upstream(node for node in order if isinstance(node, Output | Segment)))
        self.nodes = list(upstream(node for node in order if node in live))
        self.graph: nx.DiGraph[Node] = nx.DiGraph()
        self.graph.add_nodes_from(self.nodes)
        self.graph.add_edges_from((source, node) for node in self.nodes for source in node.inputs)
        self._stands_for: dict[Node, Node] = {}

    def users(self, node: Node) -> list[Node]:
        """During a rewrite, a replacement has the users of the node that it replaced."""
        node = self._stands_for.get(node, node)
        return list(self.graph.successors(node)) if node in self.graph else []

    def is_shared(self, node: Node) -> bool:
        node = self._stands_for.get(node, node)
        return node in self.graph and len(self.graph.succ[node]) > 1

    def rewritten(self, rule: Callable[[Kind], Node | None], kind: type[Kind]) -> "Dataflow":
        """`rule` may replace each node of a kind, by one that it builds from earlier nodes."""
        replacements: dict[Node, Node] = {}
        added: dict[Node, list[Node]] = {}
        known = set(self.nodes)
        for node in self.nodes:
            if replacements:
                node.inputs = tuple(replacements.get(source, source) for source in node.inputs)
            if isinstance(node, kind) and (replacement := rule(node)) is not None:
                replacements[node] = replacement
                self._stands_for[replacement] = node
                added[node] = list(upstream([replacement], known))
                known.update(added[node])
        if not replacements:
            return self
        result = Dataflow([replacements.get(node, node) for node in self.nodes])
        self._hand_on_origins(result, added)
        return result

    def _hand_on_origins(self, result: "Dataflow", added: dict[Node, list[Node]]) -> None:
        """New nodes stand for the ONNX nodes of everything that they made unnecessary."""
        heirs = {node: node for node in added}
        inherited: dict[Node, list[tuple[str, ...]]] = {node: [] for node in added}
        for node in reversed(self.nodes):
            if node not in result.graph:
                if node not in heirs:
                    heirs[node] = heirs[next(self.graph.successors(node))]
                inherited[heirs[node]].append(node.origins)
        for replaced, new_nodes in added.items():
            origins = tuple(dict.fromkeys(chain.from_iterable(reversed(inherited[replaced]))))
            attribute(new_nodes, origins)


def attribute(nodes: Iterable[Node], origins: tuple[str, ...]) -> None:
    for node in nodes:
        if not node.origins and not isinstance(node, View | Constant):
            node.origins = origins


def upstream(roots: Iterable[Node], known: Container[Node] = ()) -> Iterator[Node]:
    """The roots and all that they read, short of `known`; each after its inputs."""
    seen: set[Node] = set()
    for root in roots:
        stack = [(root, False)]
        while stack:
            node, is_ready = stack.pop()
            if is_ready:
                yield node
            elif node not in seen and node not in known:
                seen.add(node)
                stack.append((node, True))
                stack.extend((source, False) for source in reversed(node.inputs))
