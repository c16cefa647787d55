"""Convolutions and matrix products that take codes."""

import numpy as np

from gputune_flow.graph.codes import Codes, integer_product, quantize_by_own_range
from gputune_flow.graph.indices import precomputed
from gputune_flow.graph.nodes import (
    CodedConstant,
    Compute,
    Node,
    along,
    apply,
    convert,
    literal,
    reshape,
    transpose_matrices,
)
from gputune_flow.graph.ops.call import OnnxCall, UnsupportedError, translates
from gputune_flow.graph.ops.convolution import convolved
from gputune_flow.graph.ops.matmul import product_of
from gputune_flow.graph.ops.quantization import (
    codes_at,
    parameter,
    quantized_output,
)
from gputune_flow.source.coded_arrays import CodedArray
from gputune_flow.workloads.hardware import ROUNDED_BLOCKS
from gputune_flow.workloads.operations import BLOCK_UNIT

_INT8_ACTIVATIONS = 4  # a level of MatMulNBits's accuracy


def _multiplied(call: OnnxCall, left: Codes, right: Codes, bias: Node | None = None) -> Node:
    """In int32, and in the shape of the kernel's result."""
    if left.zero.shape:
        raise UnsupportedError("its left side has more than one zero point")
    if "Conv" in call.node.op_type:
        product = convolved(call, left.values, right.values)
    else:
        product = product_of(left.values, right.values)
    assert isinstance(product, Compute)
    left = Codes(product.inputs[0], left.dtype, left.zero)
    right = Codes(product.inputs[1], right.dtype, _by_column(call, right.zero, product))
    bias = bias and _by_column(call, bias, product)
    return integer_product(product, left, right, call.products, bias)


def _by_column(call: OnnxCall, values: Node, product: Node) -> Node:
    is_by_filter = values.shape and "Conv" in call.node.op_type
    return along(values, 1, len(product.shape)) if is_by_filter else values


def _scaled(call: OnnxCall, sums: Node, scale: Node) -> Node:
    return convert(sums, "float") * _by_column(call, precomputed(scale), sums)


def _requantized(call: OnnxCall, sums: Node, scale: Node, index: int) -> Node:
    """One factor does all the scaling, as in ONNX Runtime. The output's scale is at `index`."""
    steps = _scaled(call, sums, apply("exact_div", scale, parameter(call, index)))
    codes = quantized_output(call, steps, literal(1), parameter(call, index + 1))
    return reshape(codes, call.output_shape())


@translates("MatMulInteger", "ConvInteger")
def product_of_integers(call: OnnxCall) -> Node:
    left, right = (codes_at(call, index, parameter(call, index + 2)) for index in (0, 1))
    return reshape(_multiplied(call, left, right), call.output_shape())


@translates("QLinearMatMul", "QLinearConv")
def product_of_codes(call: OnnxCall) -> Node:
    left, right = (codes_at(call, index, parameter(call, index + 2)) for index in (0, 3))
    sums = _multiplied(call, left, right, call.optional_input(8))
    return _requantized(call, sums, parameter(call, 1) * parameter(call, 4), 6)


@translates("com.microsoft.QGemm")
def quantized_gemm(call: OnnxCall) -> Node:
    sides = []
    for index, attribute in ((0, "transA"), (3, "transB")):
        codes = codes_at(call, index, parameter(call, index + 2))
        values = transpose_matrices(codes.values) if call.attribute(attribute) else codes.values
        sides.append(Codes(values, codes.dtype, codes.zero))
    sums = _multiplied(call, sides[0], sides[1], call.optional_input(6))
    scale = parameter(call, 1) * call.attribute("alpha", 1.0) * parameter(call, 4)
    return _requantized(call, sums, scale, 7) if call.has(7) else _scaled(call, sums, scale)


@translates("com.microsoft.MatMulIntegerToFloat")
def integer_matmul_to_float(call: OnnxCall) -> Node:
    left, right = (codes_at(call, index, parameter(call, index + 4)) for index in (0, 1))
    scale = parameter(call, 2) * parameter(call, 3)
    return _biased(call, _scaled(call, _multiplied(call, left, right), scale), 6)


@translates("com.microsoft.DynamicQuantizeMatMul")
def dynamically_quantized_matmul(call: OnnxCall) -> Node:
    left, scale = quantize_by_own_range(call.float_input(), call.products)
    sums = _multiplied(call, left, codes_at(call, 1, parameter(call, 3)))
    return _biased(call, _scaled(call, sums, scale * parameter(call, 2)), 4)


def _biased(call: OnnxCall, result: Node, index: int) -> Node:
    return reshape(result + call.input(index) if call.has(index) else result, call.output_shape())


@translates("com.microsoft.MatMulNBits")
def matmul_by_blocks(call: OnnxCall) -> Node:
    call.refuse_unknown(("K", "N", "bits", "block_size", "accuracy_level"), (0, 1, 2, 3, 5))
    depth, columns, block = map(call.attribute, ("K", "N", "block_size"))
    x, bits, count = call.float_input(), call.attribute("bits", 4), -(-depth // block)
    if ("float32", f"uint{bits}") not in call.products:
        raise UnsupportedError(f"kernels do not take weights of {bits} bits")
    call.input(2)  # refuses a type that kernels lack
    scales = call.array(2).reshape(columns, count)
    zeros = call.array(3) if call.has(3) else np.full(scales.shape, 2.0 ** (bits - 1))
    zeros = _unpacked(zeros, columns, bits)[:, :count]
    codes = _unpacked(call.array(1), columns, bits)[:, :depth]
    coded = CodedArray(codes, f"uint{bits}", scales, zeros, (1, block)).transposed((1, 0))
    # ONNX Runtime has no integer kernel for zero points that are floats.
    has_whole_zeros = not call.has(3) or call.array(3).dtype == np.uint8
    rounds = call.attribute("accuracy_level") == _INT8_ACTIVATIONS and has_whole_zeros
    rounds &= (ROUNDED_BLOCKS, f"uint{bits}") in call.products  # more accuracy is allowed
    if rounds and (depth % block or block % BLOCK_UNIT):
        raise UnsupportedError("it rounds activations in blocks, and the last one is not whole")
    weights = CodedConstant((depth, columns), "float", (), coded, rounds)
    return _biased(call, product_of(x, weights), 5)


def _unpacked(array: np.ndarray, rows: int, bits: int) -> np.ndarray:
    packed = array.reshape(rows, -1)
    if bits == 8 or packed.dtype != np.uint8:
        return packed
    return np.stack((packed & 15, packed >> 4), -1).reshape(rows, -1)
