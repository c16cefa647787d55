"""Quantised weights as the model stores them. Folding notes them beside their floats."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from gputune_flow.source.value_types import operator_name
from gputune_flow.workloads.element_types import FLOAT8

_CODED = "coded"
_CODE_TYPES = ("int8", "uint8", "int4", "uint4", FLOAT8)


@dataclass(frozen=True, eq=False)
class CodedArray:
    """It stands for `(codes - zeros) * scales`. All three have the same rank."""

    codes: np.ndarray
    dtype: str  # of the codes: int8, uint8, uint4 or float8
    scales: np.ndarray  # in the type of the weights
    zeros: np.ndarray  # in the shape of the scales
    blocks: tuple[int, ...]  # along each axis, how many codes share a scale

    def transposed(self, order: Sequence[int]) -> "CodedArray":
        codes, scales, zeros = (x.transpose(order) for x in (self.codes, self.scales, self.zeros))
        return CodedArray(codes, self.dtype, scales, zeros, tuple(self.blocks[a] for a in order))

    def in_blocks(self, blocks: Sequence[int]) -> "CodedArray":
        """The same weights, with a scale for each of these smaller blocks."""
        starts = zip(self.codes.shape, blocks, self.blocks, strict=True)
        index = np.ix_(*(np.arange(0, size, new) // old for size, new, old in starts))
        return CodedArray(self.codes, self.dtype, self.scales[index], self.zeros[index], (*blocks,))

    def decoded(self) -> np.ndarray:
        each = self.in_blocks((1,) * self.codes.ndim)
        centred = self.codes.astype(np.float32) - each.zeros.astype(np.float32)
        return np.asarray(centred * each.scales, self.scales.dtype)


def coded_form(value: ir.Value) -> CodedArray | None:
    """Of a constant that was folded."""
    return value.meta.get(_CODED)


def set_coded_form(value: ir.Value, coded: CodedArray) -> None:
    value.meta[_CODED] = coded


def coded_output(node: ir.Node) -> CodedArray | None:
    """The node's output, if that is quantised weights."""
    name, first = operator_name(node), node.inputs[0] if node.inputs else None
    if name == "DequantizeLinear":
        return _dequantized(node)
    if name not in ("Identity", "Transpose") or first is None or not (coded := coded_form(first)):
        return None
    order = node.attributes.get_ints("perm") or range(coded.codes.ndim)[::-1]
    return coded if name == "Identity" else coded.transposed(order)


def _dequantized(node: ir.Node) -> CodedArray | None:
    tensors = [value.const_value for value in node.inputs if value]
    arrays = [tensor.numpy() for tensor in tensors if tensor is not None]
    if len(arrays) < len(tensors):
        return None
    (codes, scales, *given), result = arrays, node.outputs[0].dtype
    has_plain_scales = scales.dtype.kind == "f" and result and result.numpy() == scales.dtype
    if codes.dtype.name not in _CODE_TYPES or not (codes.ndim and codes.size and has_plain_scales):
        return None
    blocks = list(codes.shape)
    if scales.size > 1:
        block = node.attributes.get_int("block_size", 0)
        blocks = [1] * codes.ndim if block else blocks
        blocks[node.attributes.get_int("axis", 1) % codes.ndim] = block or 1
    shape = tuple(-(-size // block) for size, block in zip(codes.shape, blocks, strict=True))
    if any(each.size != np.prod(shape) for each in (scales, *given)):
        return None
    zeros = given[0].astype(np.int16) if given else np.zeros(shape, np.int16)
    dtype = codes.dtype.name
    if dtype.endswith("int4"):
        shift = 8 * (dtype == "int4")
        codes, zeros, dtype = (codes.astype(np.int8) + shift).view(np.uint8), zeros + shift, "uint4"
    return CodedArray(codes, dtype, scales.reshape(shape), zeros.reshape(shape), tuple(blocks))
