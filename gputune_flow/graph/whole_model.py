"""A program whose one step is a whole model in ONNX Runtime."""

import math
from dataclasses import replace

import numpy as np
import onnx
import onnx_ir as ir

from gputune_flow.bundle.manifest import Fallback
from gputune_flow.graph import tensors
from gputune_flow.graph.program import Buffer, Pointer, Program, SegmentStep, Tensor
from gputune_flow.source.external_data import ExternalData
from gputune_flow.workloads.sizes import largest


def whole_program(
    graph: ir.Graph,
    model: onnx.ModelProto,
    external: ExternalData,
    capturable: bool,
    nodes: tuple[Fallback, ...],
) -> Program:
    """`graph` has the shapes of the inputs and outputs, and `model` is what runs."""
    buffers: list[Buffer] = []

    def placed(value: ir.Value) -> Tensor:
        if not tensors.fits_a_buffer(tensor := tensors.describe(value)):
            return tensor
        elements = math.prod(largest(size or 0) for size in tensor.shape or ())
        buffers.append(Buffer(elements * np.dtype(tensor.dtype).itemsize))
        return replace(tensor, pointer=Pointer(len(buffers) - 1))

    inputs, outputs = tuple(map(placed, graph.inputs)), tuple(map(placed, graph.outputs))
    step = SegmentStep(model, inputs, outputs, nodes, capturable, external)
    return Program(tuple(buffers), (step,), inputs, outputs)
