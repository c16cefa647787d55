"""Which tasks are alike enough to share their winners."""

import math
from collections import defaultdict
from collections.abc import Sequence

import networkx as nx
import numpy as np

from gputune_flow.workloads import Conv, ConvThenWindow, Task, Workload
from gputune_flow.workloads.sizes import largest

NEAR = 3.0  # in doublings, summed over a product's rows, columns and depth
NEIGHBOURS = 4  # of each task in the graph, at most


def product_sizes(workload: Workload) -> tuple[int, int, int]:
    """The workload as a matrix product: rows, columns and depth."""
    workload = workload.typical
    if isinstance(workload.operation, ConvThenWindow):
        return product_sizes(workload.stages[0])
    if isinstance(workload.operation, Conv):
        columns = workload.shape[1]
    else:
        columns = workload.shape[-1] if workload.shape else 1
    rows = math.prod(workload.shape) // columns
    return largest(rows), largest(columns), largest(workload.depth)


def rough_weight(task: Task) -> float:
    return task.weight * task.workload.rough_seconds


def similarity_graph(tasks: Sequence[Task]) -> nx.Graph:
    """Its nodes are workload keys. An edge's weight is 1 for equal sizes, and falls from there."""
    graph: nx.Graph = nx.Graph()
    families = defaultdict(list)
    for task in tasks:
        graph.add_node(task.workload.key)
        families[_family(task.workload)].append(task.workload)
    for members in families.values():
        points = np.log2([product_sizes(workload) for workload in members])
        for workload, point in zip(members, points, strict=True):
            distances = np.abs(points - point).sum(1)
            for other in np.argsort(distances, kind="stable")[: NEIGHBOURS + 1]:
                if members[other] is not workload and distances[other] <= NEAR:
                    weight = 1 / (1 + float(distances[other]))
                    graph.add_edge(workload.key, members[other].key, weight=weight)
    return graph


def cluster_tasks(tasks: Sequence[Task]) -> list[list[Task]]:
    """The heaviest cluster first; in each, its representative first, which is its heaviest task."""
    by_key = {task.workload.key: task for task in tasks}
    graph = similarity_graph(tasks)
    # By number, because the order of a set of strings differs from one process to the next.
    numbered = nx.convert_node_labels_to_integers(graph)
    keys = list(graph)
    communities = nx.community.louvain_communities(numbered, seed=0)
    clusters = [
        sorted((by_key[keys[node]] for node in sorted(community)), key=rough_weight, reverse=True)
        for community in communities
    ]
    return sorted(clusters, key=lambda cluster: sum(map(rough_weight, cluster)), reverse=True)


def _family(workload: Workload) -> tuple[object, ...]:
    """Tasks of different families run different code, whatever their sizes."""
    operation = workload.operation
    types = tuple(operand.dtype for operand in workload.inputs[: operation.arity])
    if isinstance(operation, Conv):
        groups, _, channels, *window = workload.inputs[1].shape
        variety: object = (groups > 1, channels == 1, math.prod(window) > 1, operation.transposed)
    elif isinstance(operation, ConvThenWindow):
        variety = (*map(_family, workload.stages), operation.window.strides)
    else:
        variety = getattr(operation, "mode", None)
    return workload.kind, workload.precision, types, variety


def make_shards(tasks: Sequence[Task], count: int) -> list[list[Task]]:
    """At most `count` shards of about equal work, none empty. Clusters stay whole if they can."""
    total = sum(map(rough_weight, tasks))

    def work(group: Sequence[Task]) -> float:
        # Each task needs some trials, and the heavy ones get more.
        return sum((rough_weight(task) / total) ** 0.5 for task in group)

    groups = cluster_tasks(tasks)
    while groups:
        largest = max(groups, key=lambda group: (len(group) > 1, work(group)))
        if len(largest) == 1 or (
            len(groups) >= count and work(largest) <= 1.3 * work(tasks) / count
        ):
            break
        groups.remove(largest)
        groups += [largest[::2], largest[1::2]]
    shards: list[list[Task]] = [[] for _ in range(min(count, len(groups)))]
    for group in sorted(groups, key=work, reverse=True):
        min(shards, key=work).extend(group)
    return shards
