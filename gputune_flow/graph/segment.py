"""Cut the nodes that ONNX Runtime will run out of the model, as a model of their own."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from gputune_flow.bundle.manifest import Fallback
from gputune_flow.graph import tensors
from gputune_flow.graph.program import SegmentStep
from gputune_flow.mapped import spilled
from gputune_flow.source.external_data import LEAST_SEPARATE_BYTES, ExternalData, refer_to_file
from gputune_flow.source.folding import RANDOM_OPS
from gputune_flow.source.reads import Reads, subgraphs
from gputune_flow.source.unsigned_weights import with_unsigned_weights
from gputune_flow.source.value_types import static_shape, type_of

_FIRST_IR_WITH_PLAIN_INITIALIZERS = 4


def cut_segment(
    model: ir.Model, reads: Reads, reasons: Mapping[ir.Node, str], outputs: Sequence[ir.Value]
) -> tuple[SegmentStep, list[ir.Value]]:
    """The step, as yet without pointers, and the values that are its inputs."""
    proto = onnx.ModelProto(
        ir_version=max(model.ir_version, _FIRST_IR_WITH_PLAIN_INITIALIZERS),
        opset_import=[onnx.helper.make_opsetid(*each) for each in model.opset_imports.items()],
        graph=onnx.GraphProto(name="segment"),
    )
    for node in reasons:
        ir.serde.serialize_node_into(proto.graph.node.add(), node)
    inputs = []
    files: dict[str, np.ndarray] = {}
    read = [value for node in reasons for value in reads[node]]
    for value in dict.fromkeys((*read, *outputs)):
        if value.const_value is not None:
            initializer = proto.graph.initializer.add()
            _describe(value.const_value, initializer, files)
            initializer.name = str(value.name)
        elif value.producer() not in reasons:
            inputs.append(value)
    proto.graph.input.extend(map(_declaration, inputs))
    proto.graph.output.extend(map(_declaration, outputs))
    step = SegmentStep(
        with_unsigned_weights(proto) or proto,
        tuple(map(tensors.describe, inputs)),
        tuple(map(tensors.describe, outputs)),
        tuple(Fallback(str(node.name), node.op_type, why) for node, why in reasons.items()),
        _is_capturable(reasons),
        ExternalData(files),
    )
    return step, inputs


def _describe(
    tensor: ir.TensorProtocol, initializer: onnx.TensorProto, files: dict[str, np.ndarray]
) -> None:
    """A large one is not copied: it joins `files`."""
    if tensor.dtype == ir.DataType.STRING or tensor.nbytes < LEAST_SEPARATE_BYTES:
        ir.serde.serialize_tensor_into(initializer, tensor)
        return
    initializer.data_type = tensor.dtype
    initializer.dims.extend(tensor.shape.numpy())
    refer_to_file(initializer, name := str(len(files)))
    is_packed = tensor.dtype.bitwidth < 8
    content = np.frombuffer(tensor.tobytes(), np.uint8) if is_packed else tensor.numpy()
    files[name] = spilled(np.ascontiguousarray(content).reshape(-1).view(np.uint8))


def _declaration(value: ir.Value) -> onnx.ValueInfoProto:
    return onnx.ValueInfoProto(name=value.name, type=type_of(value))


def _is_capturable(nodes: Collection[ir.Node]) -> bool:
    """Whether every run launches the same work on the same memory."""
    if any(subgraphs(node) or node.op_type in RANDOM_OPS for node in nodes):
        return False
    values = (value for node in nodes for value in (*node.inputs, *node.outputs))
    return all(
        static_shape(value) is not None and tensors.dtype_name(value) not in (None, "object")
        for value in values
        if value is not None and value.name
    )
