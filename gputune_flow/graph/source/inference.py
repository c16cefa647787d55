"""The types and shapes of one node's outputs, from those of its inputs."""

import math
from collections.abc import Iterator

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper

from gputune_flow.errors import BadInputError
from gputune_flow.graph.source.limits import static_shape
from gputune_flow.graph.source.ort import NodeRunner, OrtError, anonymous_node

_LARGEST_SHAPE_OPERAND = 1024  # elements; larger constants are weights, and decide no shape
_ROUNDING_OPS = {"AveragePool", "ConvTranspose", "LpPool", "MaxPool"}
_INFERENCE_ERRORS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError)


class ShapeInference:
    def __init__(self, model: ir.Model, runner: NodeRunner) -> None:
        self._model = model
        self._runner = runner

    def annotate(self, node: ir.Node) -> None:
        """Shapes that the file declares are replaced: exporters leave stale ones."""
        outputs = [value for value in node.outputs if value.name]
        for value, inferred in zip(outputs, self._output_types(node), strict=True):
            value.type = ir.serde.deserialize_type_proto_for_type(inferred) or value.type
            shape = ir.serde.deserialize_type_proto_for_shape(inferred)
            if shape is not None:
                shape = ir.Shape([x if isinstance(x, int) and x >= 0 else None for x in shape])
            value.shape = shape

    def _output_types(self, node: ir.Node) -> list[onnx.TypeProto]:
        proto = anonymous_node(node)
        unknown = [onnx.TypeProto() for name in proto.output if name]
        values = {
            name: value for name, value in zip(proto.input, node.inputs, strict=True) if value
        }
        can_run = all(static_shape(value) is not None for value in values.values())
        captured = {str(value.name): value for value in _captured_values(node)}
        if any(value.type is None for value in (values | captured).values()):
            return unknown
        can_run = can_run and not captured and _shapes_ignore_data(node)
        if can_run and _is_inferred_wrongly(node):
            return self._observed_types(node)
        try:
            types = self._inferred_types(proto, values | captured)
        except _INFERENCE_ERRORS:
            # ONNX is stricter than ONNX Runtime, which has the last word.
            return self._observed_types(node) if can_run else unknown
        if can_run and (any(map(_is_open, types)) or _changes_size(node, types[0])):
            return self._observed_types(node)
        return types

    def _inferred_types(
        self, node: onnx.NodeProto, values: dict[str, ir.Value]
    ) -> list[onnx.TypeProto]:
        types = {name: _type_proto(value) for name, value in values.items()}
        constants = {}
        for name, value in values.items():
            if value.const_value is not None and value.const_value.size <= _LARGEST_SHAPE_OPERAND:
                constants[name] = ir.serde.serialize_tensor(value.const_value)
                constants[name].name = name
        version = self._model.opset_imports.get(node.domain, 1)
        if onnx.defs.has(node.op_type, version, node.domain):
            schema = onnx.defs.get_schema(node.op_type, version, node.domain)
            if schema.has_type_and_shape_inference_function:
                found = onnx.shape_inference.infer_node_outputs(
                    schema, node, types, constants, opset_imports=self._runner.opsets
                )
                return [found.get(name, onnx.TypeProto()) for name in node.output if name]
        return self._runner.session(node, types, constants).output_types()

    def _observed_types(self, node: ir.Node) -> list[onnx.TypeProto]:
        """Run the node on zeros."""
        inputs = [value for value in node.inputs if value]
        try:
            results = self._runner.run(node, [_stand_in(value) for value in inputs])
        except OrtError as error:
            shapes = ", ".join(str(list(value.shape or ())) for value in inputs)
            raise BadInputError(
                f"The {node.op_type} node {node.name!r} cannot run on the shapes {shapes}: {error}"
            ) from error
        return [
            helper.make_tensor_type_proto(ir.DataType.from_numpy(result.dtype), result.shape)
            if isinstance(result, np.ndarray)
            else onnx.TypeProto()
            for result in results
        ]


def _is_inferred_wrongly(node: ir.Node) -> bool:
    """Whether ONNX's inference may differ from what ONNX Runtime does, mostly in rounding."""
    attributes = node.attributes
    return node.op_type in ("DFT", "Resize", "STFT", "Upsample") or (
        node.op_type in _ROUNDING_OPS
        and (
            attributes.get_int("ceil_mode", 0) == 1
            or attributes.get_string("auto_pad", "NOTSET") != "NOTSET"
            or "output_shape" in attributes
        )
    )


def _shapes_ignore_data(node: ir.Node) -> bool:
    """Whether a run on zeros gives the shapes of every run. In doubt, it says no."""
    if node.domain or node.op_type in ("Compress", "NonMaxSuppression", "NonZero", "Unique"):
        return False
    if any(attribute.type == ir.AttributeType.GRAPH for attribute in node.attributes.values()):
        return False
    variable = [(i, x) for i, x in enumerate(node.inputs) if x and x.const_value is None]
    if node.op_type in ("OneHot", "Range", "Resize", "Upsample"):  # floats that hold sizes
        return all(i == 0 and node.op_type != "Range" for i, _ in variable)
    return all(value.dtype and value.dtype.is_floating_point() for _, value in variable)


def _is_open(result: onnx.TypeProto) -> bool:
    tensor = result.tensor_type
    return result.WhichOneof("value") in (None, "tensor_type") and not (
        tensor.HasField("shape") and all(each.HasField("dim_value") for each in tensor.shape.dim)
    )


def _changes_size(node: ir.Node, result: onnx.TypeProto) -> bool:
    """ONNX's inference lets a Reshape do so."""
    if node.op_type != "Reshape" or node.inputs[0] is None:
        return False
    sizes = [dimension.dim_value for dimension in result.tensor_type.shape.dim]
    return math.prod(sizes) != math.prod(static_shape(node.inputs[0]) or ())


def _captured_values(node: ir.Node) -> Iterator[ir.Value]:
    """What the node's subgraphs read from the graph around it."""
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH:
            for inner in attribute.as_graph().all_nodes():
                yield from (x for x in inner.inputs if x and x.graph is node.graph)


def _type_proto(value: ir.Value) -> onnx.TypeProto:
    assert value.type
    proto = ir.serde.serialize_type(value.type)
    if value.shape is not None:
        ir.serde.serialize_shape_into(proto, value.shape)
    return proto


def _stand_in(value: ir.Value) -> np.ndarray:
    if value.const_value is not None:
        return value.const_value.numpy()
    assert value.dtype
    return np.zeros(static_shape(value) or (), value.dtype.numpy())
