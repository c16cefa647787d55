"""Other ways to compute the same values, which are faster in some models and slower in others.

The pipeline chooses among them for each model and device. Each has a file.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from gputune_flow.graph.dataflow import Dataflow
from gputune_flow.graph.nodes import Node
from gputune_flow.graph.rearrangements.chained_convs import convolve_at_once
from gputune_flow.graph.rearrangements.early_convs import convolve_before_enlarging
from gputune_flow.graph.rearrangements.gated_halves import multiply_by_halves
from gputune_flow.graph.rearrangements.repeated_pixels import convolve_without_repeats
from gputune_flow.graph.rearrangements.summed_convs import convolve_together

# Where it applies to a node, a rule says how to build its replacement.
Rule = Callable[[Dataflow, Node], Callable[[], Node] | None]

# Records and reports hold these names.
AROUND_RESIZES: dict[str, Rule] = {
    "1x1 convs before enlarging": convolve_before_enlarging,
    "convs without repeated pixels": convolve_without_repeats,
}
AFTER_BATCH_NORM: dict[str, Rule] = {
    "summed 1x1 convs as one": convolve_together,
    "chained 1x1 convs as one": convolve_at_once,
    "gated halves as two matmuls": multiply_by_halves,
}


@dataclass
class Rearranger:
    chosen: Collection[str]
    offered: set[str] = field(default_factory=set)  # all that apply, chosen or not

    def apply(self, rules: dict[str, Rule], flow: Dataflow) -> Dataflow:
        for name, rule in rules.items():
            if any(rule(flow, node) for node in flow.nodes):
                self.offered.add(name)
                flow = _applied(rule, flow) if name in self.chosen else flow
        return flow


def _applied(rule: Rule, flow: Dataflow) -> Dataflow:
    return flow.rewritten(lambda node: build() if (build := rule(flow, node)) else None, Node)
