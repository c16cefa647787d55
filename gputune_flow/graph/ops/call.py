"""One use of an ONNX operator as its translation sees it, and the table of translations."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir

from gputune_flow.graph import tensors
from gputune_flow.graph.layout import Shape
from gputune_flow.graph.literals import is_structural
from gputune_flow.graph.nodes import CodedConstant, Node, apply, broadcast, constant, cut, literal
from gputune_flow.source.coded_arrays import coded_form
from gputune_flow.source.shapes.rules import AGREED_SHAPES
from gputune_flow.source.value_types import contents_of, shape_of
from gputune_flow.workloads.hardware import TypePairs
from gputune_flow.workloads.sizes import Size, as_fixed

_FLOAT_PRODUCTS = ("Conv", "Gemm", "MatMul")


class UnsupportedError(Exception):
    """No kernel can do this node's work; the message is the reason that the report gives."""


@dataclass(frozen=True)
class OnnxCall:
    node: ir.Node
    opset: int
    node_for: Callable[[ir.Value], Node]
    products: TypePairs  # the quantised ones that the target takes

    def attribute(self, name: str, default: Any = None) -> Any:
        found = self.node.attributes.get(name)
        return default if found is None else found.value

    def has(self, index: int) -> bool:
        return index < len(self.node.inputs) and self.node.inputs[index] is not None

    def value(self, index: int) -> ir.Value:
        value = self.node.inputs[index] if self.has(index) else None
        if value is None:
            raise UnsupportedError(f"input {index} is missing")
        return value

    def input(self, index: int = 0) -> Node:
        """Sizes that the model's guards make equal are spelled alike."""
        node = self._node(self.value(index))
        for axis, size in enumerate(self.node.meta.get(AGREED_SHAPES, {}).get(index, ())):
            node = cut(node, axis, 0, size)
        return node

    def _node(self, value: ir.Value) -> Node:
        if reason := tensors.obstacle(value):
            raise UnsupportedError(reason)
        if value.const_value is None:
            return self.node_for(value)
        if self.products and self.node.op_type in _FLOAT_PRODUCTS and (coded := coded_form(value)):
            return CodedConstant(coded.codes.shape, "float", (), coded)
        # A new node for each use: exporters share equal weights, which must not change a task.
        array = value.const_value.numpy()
        if array.dtype == np.bool_ and array.all():  # the part of a mask that hides nothing
            return broadcast(literal(True, "bool"), array.shape)
        return constant(array, is_literal=array.ndim == 0 and is_structural(array))

    def float_input(self, index: int = 0) -> Node:
        node = self.input(index)
        if node.type != "float":
            raise UnsupportedError(f"kernels run {self.node.op_type} on floats only")
        return node

    def observed_input(self, index: int = 0) -> Node:
        """For an operator that would show it if a float16 had not been rounded, or overflowed."""
        node, value = self.input(index), self.value(index)
        is_computed = value.producer() is not None
        return (
            apply("to_half", node) if is_computed and value.dtype == ir.DataType.FLOAT16 else node
        )

    def optional_input(self, index: int) -> Node | None:
        """None where it is left out, or is empty."""
        is_there = self.has(index) and 0 not in (shape_of(self.value(index)) or ())
        return self.input(index) if is_there else None

    def largest_float(self, index: int = 0) -> float:
        """That the input's type holds."""
        return float(np.finfo(str(tensors.dtype_name(self.value(index)))).max)

    def axis(self, default: int) -> int:
        """The attribute, as an axis of the first input."""
        return int(self.attribute("axis", default)) % len(self.input().shape)

    def refuse_unknown(self, attributes: Container[str], inputs: Container[int]) -> None:
        """For operators that grow with each release: any other must be absent, or switched off."""
        for name, given in self.node.attributes.items():
            if name not in attributes and given.value not in (0, "NONE"):
                raise UnsupportedError(f"kernels do not take its attribute {name}")
        for index in range(len(self.node.inputs)):
            if index not in inputs and self.has(index):
                raise UnsupportedError(f"kernels do not take its input {index}")

    def is_constant(self, index: int) -> bool:
        return self.has(index) and self.value(index).const_value is not None

    def array(self, index: int) -> np.ndarray:
        tensor = self.value(index).const_value
        if tensor is None:
            raise UnsupportedError(f"input {index} is not a constant")
        return tensor.numpy()

    def sizes(self, index: int, name: str = "") -> list[Size]:
        """A setting, which older opsets may have as the attribute `name`. Empty if left out."""
        if not self.has(index):
            return list(self.attribute(name, ()))
        if (contents := contents_of(self.value(index))) is None:
            raise UnsupportedError(f"input {index} is not a constant")
        return list(contents.ravel().tolist())

    def integers(self, index: int, name: str = "") -> tuple[int, ...]:
        return as_fixed(self.sizes(index, name))

    def output_shape(self, index: int = 0) -> Shape:
        shape = shape_of(self.node.outputs[index])
        if shape is None:
            raise UnsupportedError("a shape is not known until the model runs")
        return shape


Translation = Callable[[OnnxCall], Node | Sequence[Node | None]]  # None: an output that it lacks
Registered = TypeVar("Registered", bound=Translation)
TRANSLATIONS: dict[str, Translation] = {}


def translates(*op_types: str) -> Callable[[Registered], Registered]:
    def register(translation: Registered) -> Registered:
        TRANSLATIONS.update(dict.fromkeys(op_types, translation))
        return translation

    return register
