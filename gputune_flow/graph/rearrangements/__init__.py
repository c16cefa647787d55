"""Other ways to compute the same values, which are faster in some models and slower in others.

The pipeline chooses among them for each model and device. Each has a file.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial

from gputune_flow.graph.dataflow import Dataflow
from gputune_flow.graph.nodes import Node
from gputune_flow.graph.rearrangements.chained_convs import convolve_at_once
from gputune_flow.graph.rearrangements.convs_with_windows import convolve_under_window
from gputune_flow.graph.rearrangements.early_convs import convolve_before_enlarging
from gputune_flow.graph.rearrangements.gated_halves import multiply_by_halves
from gputune_flow.graph.rearrangements.norms_in_matmuls import normalize_in_matmuls
from gputune_flow.graph.rearrangements.repeated_pixels import convolve_without_repeats
from gputune_flow.graph.rearrangements.sibling_convs import convolve_siblings
from gputune_flow.graph.rearrangements.summed_convs import convolve_together

# Where it applies, to a model or to one of its nodes, a rule says how to build the replacement.
Rule = Callable[[Dataflow], Callable[[], Dataflow] | None]
NodeRule = Callable[[Dataflow, Node], Callable[[], Node] | None]


def _at_each_node(rule: NodeRule, flow: Dataflow) -> Callable[[], Dataflow] | None:
    def replacement(node: Node) -> Node | None:
        return build() if (build := rule(flow, node)) else None

    applies = any(rule(flow, node) for node in flow.nodes)
    return partial(flow.rewritten, replacement, Node) if applies else None


# Records and reports hold these names.
_BEFORE_ENLARGING = "1x1 convs before enlarging"
AROUND_RESIZES: dict[str, Rule] = {
    _BEFORE_ENLARGING: partial(_at_each_node, convolve_before_enlarging),
    "convs without repeated pixels": partial(_at_each_node, convolve_without_repeats),
}
AFTER_BATCH_NORM: dict[str, Rule] = {
    "summed 1x1 convs as one": partial(_at_each_node, convolve_together),
    "chained 1x1 convs as one": partial(_at_each_node, convolve_at_once),
    "sibling convs as one": convolve_siblings,
    "gated halves as two matmuls": partial(_at_each_node, multiply_by_halves),
}
AFTER_ALL_PASSES: dict[str, Rule] = {
    "a conv and its depthwise conv or pool as one": partial(_at_each_node, convolve_under_window),
}
# These take in what the others make, so their tasks depend on which of those are chosen.
TAKING_IN = frozenset(AFTER_ALL_PASSES)
_DECIDED_FIRST = (_BEFORE_ENLARGING, *AFTER_ALL_PASSES)


def in_deciding_order(names: Collection[str]) -> list[str]:
    first = [name for name in _DECIDED_FIRST if name in names]
    return first + sorted(name for name in names if name not in first)


def with_moments(dtype: str) -> dict[str, Rule]:
    """For matmuls of this 16-bit type that give the moments of their rows."""
    return {"norms inside matmuls": partial(normalize_in_matmuls, dtype)}


@dataclass
class Rearranger:
    chosen: Collection[str]
    offered: set[str] = field(default_factory=set)  # all that apply, chosen or not

    def apply(self, rules: dict[str, Rule], flow: Dataflow) -> Dataflow:
        for name, rule in rules.items():
            if build := rule(flow):
                self.offered.add(name)
                flow = build() if name in self.chosen else flow
        return flow
