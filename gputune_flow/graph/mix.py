"""How a model is computed: the precision of each layer, and the rearrangements."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gputune_flow.workloads import TARGETS, Precision, TargetName
from gputune_flow.workloads.hardware import QUANTIZED_PRECISIONS

SWITCHES = "gputune:switches"  # the input that a mix with switches adds: a boolean for each

# A layer is a conv or matmul with weights. It goes by the name of its ONNX node.
Change = tuple[str, Precision]


@dataclass(frozen=True)
class Mix:
    floats: Precision  # of all that is not quantised
    layers: Mapping[str, Precision] = field(default_factory=dict)
    other_layers: Precision | None = None
    # The program computes each of these beside the floats, and a run says which results count.
    switches: Sequence[Change] = ()
    rearrangements: frozenset[str] | None = None  # None: not chosen yet, so none is made

    @classmethod
    def uniform(cls, target: TargetName, precision: Precision) -> "Mix":
        quantized = precision if precision in QUANTIZED_PRECISIONS else None
        return cls(TARGETS[target].floats_at(precision), other_layers=quantized)

    @property
    def quantizes(self) -> bool:
        return bool(self.layers or self.other_layers or self.switches)

    def precision_of(self, nodes: Sequence[str]) -> Precision | None:
        """For the product that stands for these ONNX nodes. None is floats."""
        return next((self.layers[x] for x in nodes if x in self.layers), self.other_layers)
