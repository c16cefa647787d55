"""ONNX Runtime's CPU provider with optimisation off, which defines what a model means."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper

from gputune_flow.errors import BadInputError
from gputune_flow.ort.sessions import SessionError, SessionSettings, make_session

_STATUS = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : (Load model from .*? failed: ?)?")
_CODE_POSITION = re.compile(r"\S*/\S+\.(?:cc|h):\d+ (?:.*?\)(?: const)?(?: \[with .*?\])? )?")
_ELEMENT_TYPES = {f"tensor({dtype.name.lower()})": dtype for dtype in ir.DataType}


class OrtError(BadInputError):
    """ONNX Runtime refused a model or its inputs."""

    def __init__(self, cause: object) -> None:
        super().__init__(" ".join(_CODE_POSITION.sub("", _STATUS.sub("", str(cause))).split()))


class PlainSession:
    def __init__(self, model: Path | onnx.ModelProto, threads: int = 1) -> None:
        source = str(model) if isinstance(model, Path) else model.SerializeToString()
        settings = SessionSettings(optimize=False, threads=threads, frugal=True)
        try:
            self._session = make_session(source, settings)
        except SessionError as error:
            raise OrtError(error.__cause__) from error

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        try:
            return list(self._session.run(None, feeds))
        except Exception as error:
            raise OrtError(error) from error

    def output_types(self) -> list[onnx.TypeProto]:
        """As ORT infers them. It reports an unknown rank like a scalar, so neither gets a shape."""
        return [
            helper.make_tensor_type_proto(_ELEMENT_TYPES[output.type], output.shape or None)
            if output.type in _ELEMENT_TYPES
            else onnx.TypeProto()
            for output in self._session.get_outputs()
        ]


class NodeRunner:
    """Runs single nodes. Nodes that differ only in their inputs' values share a session."""

    def __init__(self, model: ir.Model) -> None:
        self.opsets = [helper.make_opsetid(*opset) for opset in model.opset_imports.items()]
        self._ir_version = model.ir_version
        self._sessions: dict[tuple[Any, ...], PlainSession] = {}

    def run(self, node: ir.Node, arrays: Sequence[np.ndarray]) -> list[Any]:
        """`arrays`, and the results, leave out the inputs and outputs that are absent."""
        proto = anonymous_node(node)
        feeds = dict(zip(filter(None, proto.input), arrays, strict=True))
        key = (proto.SerializeToString(), *(array.dtype for array in arrays))
        if key not in self._sessions:
            types = {
                name: helper.make_tensor_type_proto(ir.DataType.from_numpy(array.dtype), None)
                for name, array in feeds.items()
            }
            self._sessions[key] = self.session(proto, types, {})
        return self._sessions[key].run(feeds)

    def round_to_float8(self, node: ir.Node, arrays: Sequence[np.ndarray]) -> list[Any]:
        """Runs QuantizeLinear. ONNX Runtime takes no array of float8, and gives one as bytes."""
        proto = anonymous_node(node)
        (name, weights), *others = zip(filter(None, proto.input), arrays, strict=True)
        types = {name: helper.make_tensor_type_proto(ir.DataType.from_numpy(weights.dtype), None)}
        constants = {key: numpy_helper.from_array(array, key) for key, array in others}
        (codes,) = self.session(proto, types, constants).run({name: weights})
        return [codes.view(ir.DataType.FLOAT8E4M3FN.numpy())]

    def session(
        self,
        node: onnx.NodeProto,
        types: dict[str, onnx.TypeProto],
        constants: dict[str, onnx.TensorProto],
    ) -> PlainSession:
        graph = helper.make_graph(
            [node],
            "node",
            [helper.make_value_info(name, types[name]) for name in types if name not in constants],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
            list(constants.values()),
        )
        return PlainSession(
            helper.make_model(graph, ir_version=self._ir_version, opset_imports=self.opsets)
        )


def anonymous_node(node: ir.Node) -> onnx.NodeProto:
    """The node with its values named by position, so that equal nodes serialise equally."""
    proto = onnx.NodeProto(op_type=node.op_type, domain=node.domain)
    proto.input.extend(f"input {i}" if value else "" for i, value in enumerate(node.inputs))
    proto.output.extend(f"output {i}" if value.name else "" for i, value in enumerate(node.outputs))
    for attribute in node.attributes.values():
        ir.serde.serialize_attribute_into(proto.attribute.add(), attribute)
    return proto
