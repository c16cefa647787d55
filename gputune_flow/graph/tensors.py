"""What is known of an ONNX value before the model runs."""

from functools import cache

import onnx_ir as ir

from gputune_flow.graph.program import Tensor
from gputune_flow.source.value_types import shape_of, spell_type, type_of
from gputune_flow.workloads.element_types import DTYPES, FLOAT8
from gputune_flow.workloads.sizes import Size, smallest

_PLAIN_DTYPES = frozenset({*DTYPES, "float64", "uint32", "uint64"})


def dtype_name(value: ir.Value) -> str | None:
    """NumPy's name for a dense tensor's type."""
    return _numpy_name(value.type.dtype) if isinstance(value.type, ir.TensorType) else None


@cache
def _numpy_name(element_type: ir.DataType) -> str | None:
    return None if element_type == ir.DataType.UNDEFINED else element_type.numpy().name


def obstacle(value: ir.Value) -> str | None:
    """Why no kernel can read or write the value."""
    dtype, shape = dtype_name(value), shape_of(value)
    if dtype is not None and dtype not in DTYPES:
        return f"kernels do not take {'string' if dtype == 'object' else dtype} tensors"
    if dtype is None and type_of(value) is not None:
        return "kernels do not take sequences, maps or optional values"
    if dtype is None or shape is None:
        return "a shape is not known until the model runs"
    return None if all(map(smallest, shape)) else "a tensor is empty"


def is_float8_link(value: ir.Value) -> bool:
    """Whether it only passes from QuantizeLinear to DequantizeLinear, as kernels can pass it."""
    maker, shape = value.producer(), shape_of(value)
    return (
        dtype_name(value) == FLOAT8
        and shape is not None
        and all(map(smallest, shape))
        and not value.is_graph_output()
        and maker is not None
        and maker.op_type == "QuantizeLinear"
        and all((node.op_type, at) == ("DequantizeLinear", 0) for node, at in value.uses())
    )


def describe(value: ir.Value) -> Tensor:
    """The value as the runtime sees it, as yet without a pointer."""
    dtype = dtype_name(value)
    shape: tuple[Size | None, ...] | None = shape_of(value)
    if shape is None and value.shape is not None:
        shape = tuple(size if isinstance(size, int) else None for size in value.shape)
    declared = type_of(value)
    spelled = "" if declared is None else spell_type(declared)
    known = dtype if dtype in _PLAIN_DTYPES or dtype == "object" else None
    return Tensor(str(value.name), spelled, known, shape if dtype else None, None)


def fits_a_buffer(tensor: Tensor) -> bool:
    if tensor.dtype not in _PLAIN_DTYPES or tensor.shape is None:
        return False
    return all(size is not None and smallest(size) for size in tensor.shape)
