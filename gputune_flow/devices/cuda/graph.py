"""CUDA graphs: one that is ready to launch, and building one node by node."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from typing import Any

from gputune_flow.devices.cuda.driver import checked, cuda
from gputune_flow.devices.device import Call


class Graph:
    """It owns `nodes`, and keeps alive the stream, and the modules and sessions in `work`."""

    def __init__(self, nodes: Any, stream: Any, work: Sequence[object]) -> None:
        self.nodes = nodes
        weakref.finalize(self, cuda.cuGraphDestroy, nodes).atexit = False
        self._executable = checked(cuda.cuGraphInstantiate(nodes, 0))
        weakref.finalize(self, cuda.cuGraphExecDestroy, self._executable).atexit = False
        checked(cuda.cuGraphUpload(self._executable, stream.native))  # or the first launch would
        self._stream = stream
        self._work = tuple(work)

    def __call__(self) -> None:
        checked(cuda.cuGraphLaunch(self._executable, self._stream.native))


@contextmanager
def building(graph: Any) -> Iterator[Any]:
    try:
        yield graph
    except BaseException:
        cuda.cuGraphDestroy(graph)
        raise


def add_in_order(graph: Any, calls: Sequence[Call], order: Sequence[Sequence[int]]) -> None:
    early = cuda.CUgraphEdgeData()
    early.from_port = cuda.CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC
    early.type = int(cuda.CUgraphDependencyType.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC)
    nodes = _add(graph, calls)
    for node, call, awaited in zip(nodes, calls, order, strict=True):
        edge = [early] if call.launch.starts_early else None
        for before in awaited:
            checked(cuda.cuGraphAddDependencies(graph, [nodes[before]], [node], edge, 1))


def add_around(graph: Any, first: Sequence[Call], last: Sequence[Call]) -> None:
    """`first` end before any of the graph's nodes starts, and `last` start once all have ended."""
    nodes, _ = checked(cuda.cuGraphGetNodes(graph, checked(cuda.cuGraphGetNodes(graph))[-1]))
    edge_count = checked(cuda.cuGraphGetEdges(graph))[-1]
    sources, targets, *_ = checked(cuda.cuGraphGetEdges(graph, edge_count))
    awaited, waiting = set(map(int, sources)), set(map(int, targets))
    roots = [node for node in nodes if int(node) not in waiting]
    leaves = [node for node in nodes if int(node) not in awaited]
    for before, node in (*product(_add(graph, first), roots), *product(leaves, _add(graph, last))):
        checked(cuda.cuGraphAddDependencies(graph, [before], [node], None, 1))


def _add(graph: Any, calls: Sequence[Call]) -> list[Any]:
    return [each.binary.add_to_graph(each.launch, each.addresses, graph) for each in calls]
