"""Two summed 1x1 convs, such as a bottleneck's last and its shortcut, are one on both inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from gputune_flow.graph.dataflow import Dataflow
from gputune_flow.graph.nodes import Compute, Node, along, concatenate, constant, cut
from gputune_flow.graph.passes import patterns
from gputune_flow.graph.rearrangements.pointwise import matrix_of, projected
from gputune_flow.workloads import Conv


@dataclass(frozen=True)
class _Term:
    conv: Node
    matrix: np.ndarray
    bias: np.ndarray

    @property
    def pixels(self) -> Node:
        """Those of its input that it reads."""
        assert isinstance(self.conv, Compute) and isinstance(self.conv.operation, Conv)
        image = self.conv.inputs[0]
        for axis, stride in enumerate(self.conv.operation.strides, 2):
            image = cut(image, axis, 0, self.conv.shape[axis], stride)
        return image


def convolve_together(flow: Dataflow, node: Node) -> Callable[[], Node] | None:
    for left, right in patterns.arguments(node, "add"):
        if left is not right and (first := _term(flow, left)) and (second := _term(flow, right)):
            return partial(_as_one, first, second)
    return None


def _term(flow: Dataflow, node: Node) -> _Term | None:
    conv, bias = patterns.without_bias(node, 1)
    if flow.is_shared(node) or flow.is_shared(conv) or (matrix := matrix_of(conv)) is None:
        return None
    return _Term(conv, matrix, np.zeros(len(matrix)) if bias is None else bias)


def _as_one(first: _Term, second: _Term) -> Node:
    both = concatenate((first.pixels, second.pixels), 1)
    result = projected(both, np.concatenate((first.matrix, second.matrix), 1))
    bias = np.add(first.bias, second.bias, dtype=np.float32)
    return result + along(constant(bias), 1, len(result.shape))
