"""What ONNX Runtime's optimisers fuse, taken apart again. Our own fusion then applies."""

from typing import Literal

from gputune_flow.graph.indices import clamped, counting
from gputune_flow.graph.nodes import (
    Node,
    apply,
    broadcast,
    literal,
    permute,
    reduced,
    reshape,
    within,
)
from gputune_flow.graph.ops.activation import below_zero, gelu_of, ramp_sigmoid
from gputune_flow.graph.ops.call import OnnxCall, UnsupportedError, translates
from gputune_flow.graph.ops.convolution import convolution
from gputune_flow.graph.ops.indexing.lookup import look_up
from gputune_flow.graph.ops.matmul import gemm, product_of
from gputune_flow.graph.ops.normalization import normalized
from gputune_flow.workloads import Normalize

_DEFAULT_EPSILON = 1e-12


@translates("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def biased_gelu(call: OnnxCall) -> Node:
    return gelu_of(_plus(call.float_input(), call, 1), call.node.op_type == "FastGelu")


@translates("com.microsoft.QuickGelu")
def quick_gelu(call: OnnxCall) -> Node:
    x = call.float_input()
    return x * apply("sigmoid", x * call.attribute("alpha", 1.702))


@translates("com.microsoft.SkipLayerNormalization")
def skip_layer_normalization(call: OnnxCall) -> list[Node | None]:
    total = _plus(call.float_input(), call, 4) + call.input(1)
    return [_plus(_normalized(call, total, "layer") * call.input(2), call, 3), None, None, total]


@translates("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_normalization(call: OnnxCall) -> list[Node | None]:
    total = _plus(call.float_input(), call, 3) + call.input(1)
    return [_normalized(call, total, "rms") * call.input(2), None, None, total]


@translates("com.microsoft.EmbedLayerNormalization")
def embed_layer_normalization(call: OnnxCall) -> list[Node]:
    batch, tokens, width = call.output_shape()

    def rows(table: Node, ids: Node) -> Node:
        positions = reshape(within(ids, 0, table.shape[0]), (*ids.shape, 1))
        return look_up(table, (batch, tokens, width), {0: positions}, [2])

    places = call.input(8) if call.has(8) else counting(tokens)
    total = rows(call.input(2), call.input(0)) + rows(call.input(3), places)
    if call.has(1):
        total += rows(call.input(4), call.input(1))
    lengths = broadcast(literal(0, "int"), (batch,))
    if call.has(7):
        is_word = apply("to_int", apply("equal", call.input(7), 1))
        lengths = reshape(reduced(is_word, (1,), "sum"), (batch,))
    return [_normalized(call, total, "layer") * call.input(5) + call.input(6), lengths, total]


@translates("com.microsoft.FusedMatMul")
def fused_matmul(call: OnnxCall) -> Node:
    sides = []
    for index, side in enumerate("AB"):
        x = call.float_input(index)
        order = list(range(len(x.shape)))
        if call.attribute(f"transBatch{side}"):
            order[:-1] = [*order[1:-1], 0]
        if call.attribute(f"trans{side}"):
            order[-2:] = reversed(order[-2:])
        sides.append(permute(x, order))
    product, alpha = reshape(product_of(*sides), call.output_shape()), call.attribute("alpha", 1.0)
    return product if alpha == 1 else product * alpha


@translates("com.microsoft.FusedGemm")
def fused_gemm(call: OnnxCall) -> Node:
    given = (call.attribute(f"activation_{name}") for name in ("alpha", "beta"))
    return _activated(call, gemm(call), [each for each in given if each is not None])


@translates("com.microsoft.FusedConv")
def fused_convolution(call: OnnxCall) -> Node:
    total = _plus(convolution(call), call, 3)
    return _activated(call, total, list(call.attribute("activation_params", ())))


def _plus(x: Node, call: OnnxCall, index: int) -> Node:
    return x + call.input(index) if call.has(index) else x


def _normalized(call: OnnxCall, x: Node, mode: Literal["layer", "rms"]) -> Node:
    epsilon = call.attribute("epsilon", _DEFAULT_EPSILON)
    return normalized(x, [len(x.shape) - 1], Normalize(mode, epsilon))


def _activated(call: OnnxCall, x: Node, parameters: list[float]) -> Node:
    match call.attribute("activation", ""), parameters:
        case "", _:
            return x
        case "Relu", _:
            return apply("max", x, 0)
        case "Tanh" | "Sigmoid" as name, _:
            return apply(name.lower(), x)
        case "LeakyRelu", [slope]:
            return below_zero(x, x * slope)
        case "HardSigmoid", [slope, offset]:
            return ramp_sigmoid(x, slope, offset)
        case "Clip", [low, high]:
            return clamped(x, low, high)
    raise UnsupportedError(f"kernels do not take its activation {call.attribute('activation')}")
