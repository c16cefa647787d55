"""Einstein summation, as diagonals, sums and matrix products taken from left to right."""

import math
from dataclasses import dataclass

from gputune_flow.graph.indices import counting
from gputune_flow.graph.nodes import Node, along, permute, reduced, reshape
from gputune_flow.graph.ops.arithmetic import wrapped
from gputune_flow.graph.ops.call import OnnxCall, translates
from gputune_flow.graph.ops.indexing.lookup import look_up
from gputune_flow.graph.ops.matmul import multiply
from gputune_flow.source.shapes.equations import parse_equation
from gputune_flow.workloads.sizes import Size


@dataclass(frozen=True)
class _Factor:
    """A tensor with a different label on each axis. It has no axis of size 1, so all broadcast."""

    node: Node
    labels: list[str]

    @property
    def sizes(self) -> dict[str, Size]:
        return dict(zip(self.labels, self.node.shape, strict=True))

    def grouped(self, *groups: list[str]) -> Node:
        """With one axis for each group of labels."""
        node = permute(self.node, (self.labels.index(x) for group in groups for x in group))
        return reshape(node, (math.prod(self.sizes[x] for x in group) for group in groups))

    def summed_to(self, needed: set[str]) -> "_Factor":
        axes = tuple(axis for axis, label in enumerate(self.labels) if label not in needed)
        kept = [label for label in self.labels if label in needed]
        if not axes:
            return self
        return _Factor(
            reshape(reduced(self.node, axes, "sum"), (self.sizes[x] for x in kept)), kept
        )


@translates("Einsum")
def einsum(call: OnnxCall) -> Node:
    operands = [call.input(index) for index in range(len(call.node.inputs))]
    terms, wanted = parse_equation(call.attribute("equation"), [len(x.shape) for x in operands])
    result, *pending = map(_factor, operands, terms)
    while pending:
        right = pending.pop(0)
        result = _product(result, right, set(wanted).union(*(x.labels for x in pending)))
    result = result.summed_to(set(wanted))
    ordered = result.grouped(*([label] for label in wanted if label in result.labels))
    return wrapped(call, reshape(ordered, (result.sizes.get(label, 1) for label in wanted)))


def _factor(node: Node, term: list[str]) -> _Factor:
    labels = [label for label, size in zip(term, node.shape, strict=True) if size != 1]
    node = reshape(node, (size for size in node.shape if size != 1))
    sizes = dict(zip(labels, node.shape, strict=True))
    order = list(sizes)
    if len(order) < len(labels):
        diagonals = {
            axis: along(counting(sizes[label]), order.index(label), len(order))
            for axis, label in enumerate(labels)
            if labels.count(label) > 1
        }
        kept = [at for at, label in enumerate(order) if labels.count(label) == 1]
        node = look_up(node, tuple(sizes.values()), diagonals, kept)
    return _Factor(node, order)


def _product(left: _Factor, right: _Factor, needed: set[str]) -> _Factor:
    left, right = left.summed_to(needed | {*right.labels}), right.summed_to(needed | {*left.labels})
    shared = [label for label in left.labels if label in right.labels]
    batch, summed = [x for x in shared if x in needed], [x for x in shared if x not in needed]
    rows, columns = ([x for x in side.labels if x not in shared] for side in (left, right))
    stack = [[label] for label in batch]
    if left.node.type == "float":
        product = multiply(
            left.grouped(*stack, rows, summed), right.grouped(*stack, summed, columns)
        )
    else:  # matrix products take only floats
        terms = left.grouped(*stack, rows, [], summed) * right.grouped(*stack, [], columns, summed)
        product = reduced(terms, (len(terms.shape) - 1,), "sum")
    labels, sizes = batch + rows + columns, left.sizes | right.sizes
    return _Factor(reshape(product, (sizes[label] for label in labels)), labels)
