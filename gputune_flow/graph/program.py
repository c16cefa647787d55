"""A model for one set of input shapes, as steps over numbered buffers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx

from gputune_flow.bundle.manifest import Fallback
from gputune_flow.source.external_data import ExternalData
from gputune_flow.workloads import Operand, Workload
from gputune_flow.workloads.sizes import Size


@dataclass(frozen=True, eq=False)
class Buffer:
    size: int  # bytes, at the largest sizes
    data: np.ndarray | None = None  # a constant's contents: flat, in the type that steps read
    fault: str = ""  # it is a flag, which no step reads: what is wrong if its kernel sets it


@dataclass(frozen=True)
class Pointer:
    buffer: int  # an index into Program.buffers
    offset: int = 0  # bytes; a multiple of POINTER_ALIGNMENT


@dataclass(frozen=True)
class Tensor:
    """A dense row-major tensor: an input or output of the model or of an ONNX Runtime segment.

    One that only ONNX Runtime can hold (its shape depends on data, or it is a string tensor, a
    sequence or a map) has no pointer, and passes between segments and the caller by name.
    """

    name: str
    type: str  # as ONNX Runtime spells it, such as "tensor(float)"
    dtype: str | None  # NumPy's name, where it has one
    shape: tuple[Size | None, ...] | None
    pointer: Pointer | None


@dataclass(frozen=True)
class KernelStep:
    """Several steps may each write a part of one buffer (Concat); no byte is written twice."""

    workload: Workload
    inputs: tuple[Pointer, ...]
    outputs: tuple[Pointer, ...]
    nodes: tuple[str, ...] = ()  # the names of the ONNX nodes that it replaces
    sizes: tuple[Size, ...] = ()  # what the workload's symbols stand for, once it is in a bucket

    def rebased(self) -> "KernelStep":
        """With as much of each operand's offset in its pointer as can be."""
        inputs, input_pointers = _rebased(self.workload.inputs, self.inputs)
        outputs, output_pointers = _rebased(self.workload.outputs, self.outputs)
        workload = replace(self.workload, inputs=inputs, outputs=outputs)
        return replace(self, workload=workload, inputs=input_pointers, outputs=output_pointers)


@dataclass(frozen=True, eq=False)
class SegmentStep:
    """Nodes that no template takes, as a model of their own with its constants."""

    model: onnx.ModelProto
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    nodes: tuple[Fallback, ...]
    capturable: bool = True  # False where it cannot be replayed: control flow, random ops
    external: ExternalData | None = None  # the large constants, which `model` only names


Step = KernelStep | SegmentStep


@dataclass(frozen=True, eq=False)
class Program:
    buffers: tuple[Buffer, ...]
    steps: tuple[Step, ...]  # in an order that can run
    inputs: tuple[Tensor, ...]  # each has a buffer to itself, which no step writes
    outputs: tuple[Tensor, ...]  # may point at an input, a constant or another output
    offers: frozenset[str] = frozenset()  # the rearrangements that apply to the model

    @property
    def workloads(self) -> Counter[Workload]:
        """How often it runs each, in the order that they first run."""
        return Counter(step.workload for step in self.steps if isinstance(step, KernelStep))

    @property
    def fallback_nodes(self) -> list[Fallback]:
        segments = (step for step in self.steps if isinstance(step, SegmentStep))
        return [node for segment in segments for node in segment.nodes]


def _rebased(
    operands: Sequence[Operand], pointers: Sequence[Pointer]
) -> tuple[tuple[Operand, ...], tuple[Pointer, ...]]:
    pairs = [operand.rebased() for operand in operands]
    moved = (Pointer(x.buffer, x.offset + by) for x, (_, by) in zip(pointers, pairs, strict=True))
    return tuple(operand for operand, _ in pairs), tuple(moved)
