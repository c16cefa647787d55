"""Where a Concat repeats an earlier one and adds to it, make that one its first part.

Both can then live in one buffer, and no part is stored twice.
"""

from gputune_flow.graph.dataflow import Dataflow
from gputune_flow.graph.nodes import Concat, Node, concatenate


def nest_growing_concats(flow: Dataflow) -> Dataflow:
    latest: dict[tuple[Node, int], tuple[Node, tuple[Node, ...]]] = {}

    def nest(concat: Concat) -> Node | None:
        key, parts = (concat.inputs[0], concat.axis), concat.inputs
        earlier, shared = latest.get(key, (concat, ()))
        nested = None
        if 0 < len(shared) < len(parts) and parts[: len(shared)] == shared:
            nested = concatenate((earlier, *parts[len(shared) :]), concat.axis)
        latest[key] = (nested or concat, parts)
        return nested

    return flow.rewritten(nest, Concat)
