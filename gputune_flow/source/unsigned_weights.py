"""Keep ONNX Runtime's integer products exact.

On x86 without VNNI it adds pairs of uint8 x int8 products in 16 bits, which saturate. Its uint8 x
uint8 products do not, and adding 128 to the weights and their zero points changes no result. Its
own `session.x64quantprecision` will not do: that needs the optimiser, misses QLinearMatMul, and
breaks int8 x int8.
"""

from collections.abc import Container
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from gputune_flow.source.node_runner import PlainSession
from gputune_flow.source.parsing import all_graphs, all_nodes


@dataclass(frozen=True)
class _Positions:
    """Among an operator's inputs."""

    weights: int
    scale: int | None
    zero: int
    left_zero: int | None = None  # None where the left side may be rounded to uint8 on the way


_PRODUCTS = {
    "MatMulInteger": _Positions(1, None, 3, left_zero=2),
    "MatMulIntegerToFloat": _Positions(1, 3, 5, left_zero=4),
    "DynamicQuantizeMatMul": _Positions(1, 2, 3),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QGemm"), _Positions(3, 4, 5, left_zero=2)),
}
_DEQUANTIZER = {"DequantizeLinear": _Positions(0, 1, 2)}


@cache
def products_saturate() -> bool:
    """On this machine."""
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 13]>
        g (uint8[16, 16] x, int8[16, 16] w) => (int32[16, 16] y) { y = MatMulInteger(x, w) }"""
    )
    feeds = {"x": np.full((16, 16), 255, np.uint8), "w": np.full((16, 16), 127, np.int8)}
    return bool((PlainSession(model).run(feeds)[0] != 16 * 255 * 127).any())


def with_unsigned_weights(model: onnx.ModelProto, qdq: bool = False) -> onnx.ModelProto | None:
    """A copy, or None where none is needed. With `qdq`, also for what the optimiser would fuse."""
    operators = _PRODUCTS | (_DEQUANTIZER if qdq else {})
    if not (any(node.op_type in operators for node in all_nodes(model)) and products_saturate()):
        return None
    signed, unsigned, stored = _bytes_in(model)
    copy, is_changed = onnx.ModelProto(), False
    copy.CopyFrom(model)
    for graph in all_graphs(copy):
        for index, node in reversed(list(enumerate(graph.node))):
            at = operators.get(node.op_type)
            takes = stored if node.op_type in _DEQUANTIZER else signed
            if at and node.input[at.weights] in takes and _has_unsigned_left(node, at, unsigned):
                is_changed = True
                for added in reversed(_shift_weights(node, at)):
                    graph.node.insert(index, added)
    return copy if is_changed else None


def _bytes_in(model: onnx.ModelProto) -> tuple[set[str], set[str], set[str]]:
    """The names of the int8 values, of the uint8 ones, and of the int8 initializers."""
    graphs = all_graphs(onnx.shape_inference.infer_shapes(model))
    values = (value for x in graphs for value in (*x.input, *x.value_info, *x.output))
    stored = {tensor.name: tensor.data_type for x in graphs for tensor in x.initializer}
    types = {value.name: value.type.tensor_type.elem_type for value in values} | stored
    for node in all_nodes(model):  # inference gives up behind ONNX Runtime's own operators
        if node.op_type == "DynamicQuantizeLinear":
            types[node.output[0]] = TensorProto.UINT8
    signed, unsigned = (
        {name for name, own in types.items() if own == wanted}
        for wanted in (TensorProto.INT8, TensorProto.UINT8)
    )
    return signed, unsigned, signed.intersection(stored)


def _has_unsigned_left(node: onnx.NodeProto, at: _Positions, unsigned: Container[str]) -> bool:
    if at.left_zero is None:
        return True
    return any(name in unsigned for name in (node.input[0], *node.input[at.left_zero :][:1]))


def _shift_weights(node: onnx.NodeProto, at: _Positions) -> list[onnx.NodeProto]:
    """Makes the node read the results of the returned ones, which ONNX Runtime can fold."""
    added: list[onnx.NodeProto] = []

    def add(op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{node.output[0]}:unsigned:{len(added)}"
        added.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def shifted(name: str) -> str:
        return add("Add", add("Cast", name, to=TensorProto.INT32), middle)

    middle = add("Constant", value=numpy_helper.from_array(np.array(128, np.int32)))
    node.input.extend([""] * (at.zero + 1 - len(node.input)))
    if node.input[at.zero]:
        zero = shifted(node.input[at.zero])
    else:
        zero = add("Expand", middle, add("Shape", node.input[at.scale])) if at.scale else middle
    for position, wide in ((at.weights, shifted(node.input[at.weights])), (at.zero, zero)):
        node.input[position] = add("Cast", wide, to=TensorProto.UINT8)
    return added
