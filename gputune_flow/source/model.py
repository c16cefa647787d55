"""A loaded model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import onnx_ir as ir

from gputune_flow.source.shapes.box import Box, Point, valid_points
from gputune_flow.source.shapes.resolve import Shapes
from gputune_flow.source.shapes.traffic import NO_TRAFFIC, Traffic
from gputune_flow.workloads.sizes import Size, as_fixed, with_sizes


@dataclass(frozen=True, eq=False)
class Variant:
    """The model for one set of input shapes, in which sizes may be ranges.

    It is sorted, its functions are inlined, its constants are initializers held in memory, and
    every node has a name of its own. A dimension that depends on data is None. Where the model's
    structure changes within a range, as when a cache is empty, each part is a variant, and all
    have one label.
    """

    label: str  # such as "image=1x3x224x224" or "batch=1..32 seq=1..512"
    input_shapes: Shapes  # of the inputs that are tensors
    model: ir.Model
    box: Box  # the sizes of each open dimension
    guards: tuple[Size, ...] = ()  # each must be 0
    buckets: tuple[Box, ...] = ()  # together they are the box

    def points(self, box: Box | None = None, seed: int = 0) -> list[Point]:
        """Sizes at which the model can run: the lowest, the highest, then random ones."""
        return valid_points(self.box if box is None else box, self.guards, seed)

    def shapes_at(self, point: Point) -> dict[str, tuple[int, ...]]:
        return {name: as_fixed(with_sizes(x, point)) for name, x in self.input_shapes.items()}


@dataclass(frozen=True, eq=False)
class SourceModel:
    location: str  # an absolute path, sample:NAME, or a URL without its credentials
    name: str
    # Local files, which last as long as this process. They are the same one, unless ONNX Runtime's
    # CPU provider cannot compute the original rightly: `path` is then a form that it can.
    path: Path
    original: Path
    is_bfloat16: bool  # most of the original's weights are; the variants compute in float32
    sha256: str  # of the file, followed by its external data
    notes: tuple[str, ...]  # what was assumed, for the user to read
    variants: tuple[Variant, ...]
    shape_sets: Mapping[str, Shapes]  # by label
    traffic: Traffic = NO_TRAFFIC

    @property
    def by_label(self) -> dict[str, Sequence[Variant]]:
        return {label: list(parts) for label, parts in groupby(self.variants, lambda x: x.label)}
