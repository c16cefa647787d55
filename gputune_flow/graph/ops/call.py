"""One use of an ONNX operator as its translation sees it, and the table of translations."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from gputune_flow.graph import tensors
from gputune_flow.graph.layout import Shape
from gputune_flow.graph.nodes import Node, constant

_GELU_CONSTANTS = (math.sqrt(2 / math.pi), 0.044715, 0.044715 * math.sqrt(2 / math.pi))


class UnsupportedError(Exception):
    """No kernel can do this node's work; the message is the reason that the report gives."""


@dataclass(frozen=True)
class Call:
    node: ir.Node
    opset: int
    node_for: Callable[[ir.Value], Node]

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
        value = self.value(index)
        if reason := tensors.obstacle(value):
            raise UnsupportedError(reason)
        if value.const_value is None:
            return self.node_for(value)
        # A new node for each use: exporters share equal weights, which must not change a task.
        array = value.const_value.numpy()
        return constant(array, is_literal=array.ndim == 0 and _is_structural(array))

    def float_input(self, index: int = 0) -> Node:
        node = self.input(index)
        if node.type != "float":
            raise UnsupportedError(f"kernels run {self.node.op_type} on floats only")
        return node

    def is_constant(self, index: int) -> bool:
        return self.has(index) and self.value(index).const_value is not None

    def array(self, index: int) -> np.ndarray:
        tensor = self.value(index).const_value
        if tensor is None:
            raise UnsupportedError(f"input {index} is not a constant")
        return tensor.numpy()

    def integers(self, name: str, index: int) -> list[int] | None:
        """A setting that is an attribute in older opsets and an input in newer ones."""
        found = self.array(index).ravel() if self.has(index) else self.attribute(name)
        return None if found is None else [int(each) for each in found]

    def output_shape(self, index: int = 0) -> Shape:
        shape = tensors.static_shape(self.node.outputs[index])
        if shape is None:
            raise UnsupportedError("a shape is not known until the model runs")
        return shape


Translation = Callable[[Call], Node | Sequence[Node]]
TRANSLATIONS: dict[str, Translation] = {}


def translates(*op_types: str) -> Callable[[Translation], Translation]:
    def register(translation: Translation) -> Translation:
        TRANSLATIONS.update(dict.fromkeys(op_types, translation))
        return translation

    return register


def _is_structural(scalar: np.ndarray) -> bool:
    """Whether a number looks written by a person. A learned one must stay out of the task."""
    number = abs(float(scalar))
    if scalar.dtype.kind != "f" or not 1e-30 < number < 1e30:
        return True
    precision = float(np.finfo(scalar.dtype).eps)
    if any(math.isclose(number, known, rel_tol=1e-6 + precision) for known in _GELU_CONSTANTS):
        return True
    # Short decimals, and what is derived from a size: 1/n, square roots and fourth roots.
    sizes = (round(number**power) for power in (-4, -2, -1, 2))
    derived = [
        size ** (1 / power)
        for size, power in zip(sizes, (-4, -2, -1, 2), strict=True)
        if 0 < size <= 1024
    ]
    candidates = (float(f"{number:.4g}"), *derived)
    return any(math.isclose(number, each, rel_tol=precision) for each in candidates)
