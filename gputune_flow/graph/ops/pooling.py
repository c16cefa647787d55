"""Pools over a sliding window."""

from functools import reduce

import numpy as np

from gputune_flow.graph import tensors
from gputune_flow.graph.codes import BYTE_TYPES, Codes, dequantize, quantize
from gputune_flow.graph.indices import clamped, counting, precomputed
from gputune_flow.graph.layout import Shape
from gputune_flow.graph.nodes import Constant, Node, along, apply, compute, literal, reshape
from gputune_flow.graph.ops.call import OnnxCall, UnsupportedError, translates
from gputune_flow.graph.ops.window import Window, planar, window_of
from gputune_flow.workloads import Pool
from gputune_flow.workloads.sizes import Size, largest


@translates("MaxPool", "AveragePool")
def pool(call: OnnxCall) -> Node:
    dtype = str(tensors.dtype_name(call.value(0)))
    if dtype not in BYTE_TYPES or not call.products:
        return _pooled(call, call.float_input())
    # A pass takes both conversions away again.
    scale, zero = literal(1), literal(0, "int")
    floats = dequantize(Codes(call.input(), dtype, zero), scale)
    return quantize(_pooled(call, floats), scale, zero, dtype, call.products)


def _pooled(call: OnnxCall, image: Node) -> Node:
    shape = call.output_shape()
    window = window_of(call, image.shape, call.attribute("kernel_shape"))
    if max(window.dilations) > 1 and call.attribute("auto_pad", "").startswith("SAME"):
        raise UnsupportedError("automatic padding of a dilated pool is not well defined")
    if any(window.skipped):
        raise UnsupportedError("its automatic padding is negative")
    image = reshape(image, planar(image.shape))
    axes = range(len(window.taps))
    counts = [_counted_taps(call, window, axis, image.shape, planar(shape)) for axis in axes]
    is_average = call.node.op_type == "AveragePool"
    operation = Pool(
        "sum" if is_average else "max",
        window.taps,
        window.strides,
        window.pads_before,
        window.dilations,
    )
    result = compute(operation, planar(shape), image)
    if is_average:
        taps = reduce(Node.__mul__, (along(counts[axis], axis, len(axes)) for axis in axes))
        shares = precomputed(apply("exact_div", 1, apply("to_float", taps)))
        if isinstance(shares, Constant) and np.ptp(shares.array) == 0:
            shares = literal(shares.array.flat[0])
        result *= shares
    return reshape(result, shape)


def _counted_taps(call: OnnxCall, window: Window, axis: int, image: Shape, result: Shape) -> Node:
    """For each position of the result along a spatial axis, how many taps an average counts."""
    size, count = image[axis + 2], result[axis + 2]
    taps, stride, gap = window.taps[axis], window.strides[axis], window.dilations[axis]
    before, after = window.pads_before[axis], window.pads_after[axis]
    reach, last_start = (taps - 1) * gap + 1, (count - 1) * stride - before
    misses = before >= reach or last_start >= size or (before != 0 and size < gap)
    if misses or not (call.attribute("ceil_mode") or last_start + reach <= size + after):
        raise UnsupportedError("a window lies outside the image")
    low, high = (-before, size + after) if call.attribute("count_include_pad") else (0, size)
    if low == -before and largest(last_start + reach - high) <= 0:
        return literal(taps, "int")
    starts = counting(count) * stride - before

    def taps_below(end: Size) -> Node:
        return clamped(apply("sub", end + gap - 1, starts) / gap, 0, taps)

    return taps_below(high) - taps_below(low)


@translates("LRN")
def local_response_normalization(call: OnnxCall) -> Node:
    x, size = call.float_input(), call.attribute("size")
    rows = (x.shape[0], 1, x.shape[1], x.size // (x.shape[0] * x.shape[1]))
    across_channels = Pool("sum", (size, 1), pads=((size - 1) // 2, 0))
    squares = reshape(compute(across_channels, rows, reshape(x * x, rows)), x.shape)
    scale = squares * (call.attribute("alpha", 1e-4) / size) + call.attribute("bias", 1.0)
    return x * apply("pow", scale, -call.attribute("beta", 0.75))
