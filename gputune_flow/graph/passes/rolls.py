"""A Concat of pieces of one tensor, such as a roll, is a lookup. Several in a row are one."""

import numpy as np

from gputune_flow.graph.dataflow import Dataflow
from gputune_flow.graph.layout import Shape
from gputune_flow.graph.nodes import Concat, Node, View, constant
from gputune_flow.graph.ops.indexing.lookup import take
from gputune_flow.graph.views import Slice
from gputune_flow.workloads.sizes import as_fixed, is_fixed

Taken = tuple[Node, dict[int, np.ndarray]]  # a tensor, and the indices along some of its axes


def look_up_rolls(flow: Dataflow) -> Dataflow:
    made: dict[Node, Taken] = {}

    def rule(concat: Concat) -> Node | None:
        axis = concat.axis
        wholes, pieces = zip(*(_piece(part, axis) for part in concat.inputs), strict=True)
        if len(set(wholes)) > 1 or wholes == concat.inputs:  # whole repeats are written in place
            return None
        # Along the last axis, a lookup would read single elements where slices are read as vectors.
        if axis == len(concat.shape) - 1 or not is_fixed(pieces):
            return None
        table, earlier = made.get(wholes[0], (wholes[0], {}))
        listed = np.concatenate([x + step * np.arange(n) for x, step, n in map(as_fixed, pieces)])
        indices = earlier | {axis: earlier[axis][listed] if axis in earlier else listed}
        result = take(table, {a: constant(each.astype(np.int32)) for a, each in indices.items()})
        made[result] = table, indices
        return result

    return flow.rewritten(rule, Concat)


def _piece(part: Node, axis: int) -> tuple[Node, Shape]:
    """The tensor that it was cut from, and the cut's start, step and length."""
    if isinstance(part, View) and isinstance(cut := part.move, Slice) and cut.axis == axis:
        return part.inputs[0], (cut.start, cut.step, part.shape[axis])
    return part, (0, 1, part.shape[axis])
