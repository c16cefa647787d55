"""Two summed 1x1 convs, such as a bottleneck's last and its shortcut, are one on both inputs."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gputune_flow.graph.dataflow import Dataflow
from gputune_flow.graph.nodes import Node, concatenate
from gputune_flow.graph.passes import patterns
from gputune_flow.graph.rearrangements.pointwise import Layer, private_layer, projected


def convolve_together(flow: Dataflow, node: Node) -> Callable[[], Node] | None:
    for left, right in patterns.arguments(node, "add"):
        first, second = private_layer(flow, left), private_layer(flow, right)
        if first and second and left is not right:
            return partial(_as_one, first, second)
    return None


def _as_one(first: Layer, second: Layer) -> Node:
    both = concatenate((first.pixels, second.pixels), 1)
    matrix = np.concatenate((first.matrix, second.matrix), 1)
    return projected(both, matrix, first.bias + second.bias)
