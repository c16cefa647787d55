"""What is known of an ONNX value before the model runs."""

import math

import onnx_ir as ir

from gputune_flow.graph.layout import Shape
from gputune_flow.graph.program import Tensor
from gputune_flow.workloads.operand import DTYPES

_PLAIN_DTYPES = frozenset({*DTYPES, "float64", "uint32", "uint64"})


def static_shape(value: ir.Value) -> Shape | None:
    if value.const_value is not None:
        return value.const_value.shape.numpy()
    return value.shape.numpy() if value.shape is not None and value.shape.is_static() else None


def dtype_name(value: ir.Value) -> str | None:
    """NumPy's name for a dense tensor's type."""
    if value.const_value is not None:
        return value.const_value.dtype.numpy().name
    return value.type.dtype.numpy().name if isinstance(value.type, ir.TensorType) else None


def obstacle(value: ir.Value) -> str | None:
    """Why no kernel can read or write the value."""
    dtype, shape = dtype_name(value), static_shape(value)
    if dtype is not None and dtype not in DTYPES:
        return f"kernels do not take {'string' if dtype == 'object' else dtype} tensors"
    if dtype is None and value.type is not None:
        return "kernels do not take sequences or optional values"
    if dtype is None or shape is None:
        return "a shape is not known until the model runs"
    return None if math.prod(shape) else "a tensor is empty"


def describe(value: ir.Value) -> Tensor:
    """The value as the runtime sees it, as yet without a pointer."""
    dtype = dtype_name(value)
    shape: tuple[int | None, ...] | None = static_shape(value)
    if shape is None and value.shape is not None:
        shape = tuple(size if isinstance(size, int) else None for size in value.shape)
    declared = value.type if value.const_value is None else ir.TensorType(value.const_value.dtype)
    known = dtype if dtype in _PLAIN_DTYPES or dtype == "object" else None
    return Tensor(value.name or "", _spelling(declared), known, shape if dtype else None, None)


def fits_a_buffer(tensor: Tensor) -> bool:
    return tensor.dtype in _PLAIN_DTYPES and tensor.shape is not None and all(tensor.shape)


def _spelling(declared: ir.TypeProtocol | None) -> str:
    if isinstance(declared, ir.SequenceType):
        return f"seq({_spelling(declared.elem_type)})"
    if isinstance(declared, ir.OptionalType):
        return f"optional({_spelling(declared.elem_type)})"
    return "" if declared is None else f"tensor({declared.dtype.name.lower()})"
