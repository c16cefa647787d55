"""Models that are stored in bfloat16, which neither NumPy nor ONNX Runtime's CPU provider has."""

import math
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from gputune_flow.source.external_data import ExternalData
from gputune_flow.source.parsing import all_graphs, all_nodes

_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")


def holds_bfloat16(model: onnx.ModelProto) -> bool:
    stored = (tensor for graph in all_graphs(model) for tensor in graph.initializer)
    found = (*filter(_is_bfloat16, stored), *_declarations(model), *_attributes(model))
    return bool(found)


def has_most_weights(model: onnx.ModelProto) -> bool:
    signs = {TensorProto.BFLOAT16: 1, TensorProto.FLOAT16: -1, TensorProto.FLOAT: -1}
    return sum(signs.get(x.data_type, 0) * math.prod(x.dims) for x in model.graph.initializer) > 0


def give_float32_ends(model: onnx.ModelProto) -> list[str]:
    """Puts a cast at each bfloat16 input and output, and returns their names."""
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer}
    inputs, outputs = (
        {x.name: x for x in values if _is_declared_so(x) and x.name not in weights}
        for values in (graph.input, graph.output)
    )
    inner = {name: f"{name}:bfloat16" for name in (*inputs, *outputs)}
    if not inner:
        return []
    for each in all_graphs(model):
        for names in (names for node in each.node for names in (node.input, node.output)):
            names[:] = [inner.get(name, name) for name in names]
        for value in each.value_info:
            value.name = inner.get(value.name, value.name)
    for name in inputs:
        graph.node.insert(0, _cast(name, inner[name], TensorProto.BFLOAT16))
    graph.node.extend(_cast(inner[x], x, TensorProto.FLOAT) for x in outputs if x not in inputs)
    for value in (*inputs.values(), *outputs.values()):
        value.type.tensor_type.elem_type = TensorProto.FLOAT
    return list(inner)


def widen(model: onnx.ModelProto, external: ExternalData) -> None:
    """Makes it compute in float32. Its weights stay as they are stored, each behind a cast."""
    for graph in all_graphs(model):
        for tensor in filter(_is_bfloat16, graph.initializer):
            name, tensor.name = tensor.name, f"{tensor.name}:stored"
            graph.node.insert(0, _cast(tensor.name, name, TensorProto.FLOAT))
            for declared in [each for each in graph.input if each.name == name]:
                graph.input.remove(declared)
    for value in _declarations(model):
        value.type.tensor_type.elem_type = TensorProto.FLOAT
    for attribute in _attributes(model):
        if attribute.HasField("t"):
            if attribute.t.data_location == TensorProto.EXTERNAL:
                external.embed(attribute.t)
            wide = numpy_helper.to_array(attribute.t).astype(np.float32)
            attribute.t.CopyFrom(numpy_helper.from_array(wide))
        else:
            attribute.i = TensorProto.FLOAT


def _declarations(model: onnx.ModelProto) -> Iterator[onnx.ValueInfoProto]:
    values = (
        x for each in all_graphs(model) for x in (*each.input, *each.value_info, *each.output)
    )
    return filter(_is_declared_so, (*values, *(x for f in model.functions for x in f.value_info)))


def _attributes(model: onnx.ModelProto) -> Iterator[onnx.AttributeProto]:
    for attribute in (each for node in all_nodes(model) for each in node.attribute):
        names_it = attribute.name in _TYPE_ATTRIBUTES and attribute.i == TensorProto.BFLOAT16
        if names_it or _is_bfloat16(attribute.t):
            yield attribute


def _is_bfloat16(tensor: TensorProto) -> bool:
    return tensor.data_type == TensorProto.BFLOAT16


def _is_declared_so(value: onnx.ValueInfoProto) -> bool:
    return value.type.tensor_type.elem_type == TensorProto.BFLOAT16


def _cast(source: str, result: str, to: int) -> onnx.NodeProto:
    return helper.make_node("Cast", [source], [result], to=to)
