"""One use of each operator that the random graphs do not draw. Each must need no fallback."""

import numpy as np
import pytest

from tests.graph.builder import Builder

IMAGE = (2, 8, 4, 6)
UNARY = (
    *("Elu", "Selu", "Celu", "HardSigmoid", "Softsign", "Mish", "Gelu", "ThresholdedRelu", "Sign"),
    *("Floor", "Ceil", "Round", "Sin", "Cos", "Exp", "Reciprocal", "IsNaN", "IsInf", "Dropout"),
    *("GlobalMaxPool", "ReduceL1", "ReduceSumSquare"),
)
BINARY = ("Min", "Mean", "Sum", "PRelu", "Less", "Equal", "LessOrEqual", "GreaterOrEqual")


def integers(g, *shape):
    return g.input(values=g.random.integers(-3, 4, shape).astype(np.int32))


def flags(g):
    return g.Cast(integers(g, 5, 4), to=9)


CASES = {
    **{name: lambda g, name=name: g.add(name, g.input(*IMAGE)) for name in UNARY},
    **{name: lambda g, name=name: g.add(name, g.input(*IMAGE), g.input(6)) for name in BINARY},
    **{
        f"{mode} with strides past the window": lambda g, mode=mode: g.Conv(
            g.input(1, 2, 12, 12), g.normal(3, 2, 1, 2), auto_pad=mode, strides=[4, 6]
        )
        for mode in ("SAME_UPPER", "SAME_LOWER")
    },
    "logic": lambda g: g.Xor(g.And(flags(g), g.Not(flags(g))), g.Or(flags(g), flags(g))),
    "integer division": lambda g: g.Div(g.Mul(integers(g, 9), integers(g, 9)), np.int32(-2)),
    "truncation": lambda g: g.Cast(g.Mul(g.input(9), 3.0), to=7),
    "powers": lambda g: g.Sum(*(g.Pow(g.Abs(g.input(9)), n) for n in (1.0, -1.0, 0.5, -0.5, 1.7))),
    "tanh GELU": lambda g: g.Gelu(g.input(9), approximate="tanh"),
    "LRN": lambda g: g.LRN(g.input(*IMAGE), size=3, alpha=0.5),
    "instance norm": lambda g: g.InstanceNormalization(g.input(*IMAGE), *g.normal(2, 8)),
    "group norm": lambda g: g.GroupNormalization(g.input(*IMAGE), *g.normal(2, 8), num_groups=2),
    "RMS norm": lambda g: g.RMSNormalization(g.input(*IMAGE), g.normal(4, 6), axis=2),
    "run-time batch norm": lambda g: g.BatchNormalization(
        g.input(*IMAGE), g.input(8), g.input(8), g.input(8), g.Exp(g.input(8))
    ),
    "depth to space": lambda g: g.DepthToSpace(g.input(*IMAGE), blocksize=2),
    "pixel shuffle": lambda g: g.DepthToSpace(g.conv(g.input(*IMAGE), 8), blocksize=2, mode="CRD"),
    "space to depth": lambda g: g.SpaceToDepth(g.input(*IMAGE), blocksize=2),
    "gather tuples": lambda g: g.GatherND(
        g.input(*IMAGE), g.Cast(integers(g, 2, 3, 2), to=7), batch_dims=1
    ),
    "evenly spaced gather": lambda g: g.Gather(g.input(*IMAGE), [[1, 3], [5, -1]], axis=1),
    "wrap": lambda g: g.Pad(g.input(*IMAGE), [2, 3], None, [-1], mode="wrap"),
    "triangle": lambda g: g.Trilu(g.input(*IMAGE), 1, upper=0),
    "einsum": lambda g: g.Einsum(g.input(*IMAGE), g.input(2, 5, 4, 6), equation="bqhd,bkhd->bhkq"),
    "running count": lambda g: g.CumSum(g.Cast(flags(g), to=7), 1),
    "count from the end": lambda g: g.CumSum(g.Cast(flags(g), to=6), 0, reverse=1, exclusive=1),
    "rotary": lambda g: g.RotaryEmbedding(g.input(*IMAGE), g.input(2, 4, 3), g.input(2, 4, 3)),
    "rotary in pairs": lambda g: g.RotaryEmbedding(
        g.input(2, 4, 12),
        *g.normal(2, 7, 2),
        g.input(values=g.random.integers(0, 7, (2, 4))),
        num_heads=2,
        interleaved=1,
        rotary_embedding_dim=4,
    ),
    "output shape": lambda g: g.ConvTranspose(
        g.input(*IMAGE), g.normal(8, 2, 3, 3), strides=(2, 2), output_shape=(8, 12)
    ),
}

OLD_CASES = {
    "softmax": lambda g: g.Softmax(g.input(*IMAGE), axis=2),
    "clip": lambda g: g.Clip(g.input(9), max=0.5),
    "slice": lambda g: g.Slice(g.input(*IMAGE), starts=[1, -3], ends=[5, 99], axes=[1, 3]),
    "pad": lambda g: g.Pad(g.input(3, 4), pads=[1, 0, 0, 2], value=2.0),
    "nearest": lambda g: g.Upsample(g.input(*IMAGE), [1.0, 1.0, 2.0, 1.5]),
    "linear": lambda g: g.Upsample(g.input(*IMAGE), [1.0, 1.0, 2.0, 3.0], mode="linear"),
}


@pytest.mark.parametrize("name", CASES)
def test_operator(name):
    g = Builder(opset=23)
    assert not g.check(CASES[name](g)).fallback_nodes


@pytest.mark.parametrize("name", OLD_CASES)
def test_operator_at_opset_9(name):
    g = Builder(opset=9)
    assert not g.check(OLD_CASES[name](g)).fallback_nodes


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda g: g.MatMul(integers(g, 2, 2), integers(g, 2, 2)), "on floats only"),
        (lambda g: g.MaxPool(g.input(*IMAGE), kernel_shape=(2, 2), outputs=2)[1], "first output"),
        (lambda g: g.Einsum(g.input(3, 3), g.input(3), equation="ii,i->i"), "one matrix product"),
        (lambda g: g.Resize(g.input(*IMAGE), None, [1.0, 1, 2, 2], mode="cubic"), "or linear"),
        (lambda g: g.CumSum(integers(g, 5), 0), "only booleans"),
        (lambda g: g.AveragePool(g.input(1, 1, 2), kernel_shape=[4], strides=[3]), "outside"),
        (
            lambda g: g.MaxPool(
                g.input(1, 1, 6), kernel_shape=[3], dilations=[2], auto_pad="SAME_LOWER"
            ),
            "dilated",
        ),
    ],
)
def test_a_form_that_no_kernel_takes_says_why(make, reason):
    g = Builder(opset=23)
    (node,) = g.check(make(g)).fallback_nodes
    assert reason in node.reason
