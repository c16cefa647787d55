"""One use of each operator that the random graphs do not draw. Each must need no fallback."""

import numpy as np
import pytest

from tests.graph.builder import Builder, listed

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
    "3-D convs": lambda g: g.ConvTranspose(
        g.batch_norm(g.conv(g.Pad(g.input(1, *IMAGE), [0, 0, 1, 0, 2] * 2), 4, strides=[2, 1, 2])),
        g.normal(4, 3, 2, 3, 2),
        strides=[2, 1, 2],
    ),
    **{
        f"3-D {name}": lambda g, name=name: g.add(
            name, g.input(1, *IMAGE), kernel_shape=[3, 2, 3], strides=[2, 1, 2], pads=[1, 0, 1] * 2
        )
        for name in ("MaxPool", "AveragePool")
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

CASES |= {
    **{
        f"einsum {equation}": lambda g, equation=equation, shapes=shapes: g.Einsum(
            *(g.input(*shape) for shape in shapes), equation=equation
        )
        for equation, shapes in {
            "ii,i->i": [(3, 3), (3,)],
            "bii": [(2, 3, 3)],
            "ji": [(2, 3)],
            "i,i": [(5,), (5,)],
            "i,j->ji": [(2,), (3,)],
            "...ij,...jk": [(2, 1, 3, 4), (1, 5, 4, 6)],
            "ab,bc,cd->da": [(2, 3), (3, 4), (4, 5)],
            "abc,bd->d": [(2, 3, 4), (3, 5)],
            "bq,bq->b": [(1, 4), (3, 4)],
        }.items()
    },
    "integer einsum": lambda g: g.Einsum(integers(g, 2, 3), integers(g, 3, 4), equation="ij,jk"),
    **{
        f"integer {name}": lambda g, name=name: g.add(name, integers(g, 4, 3, 5), [0, 2])
        for name in ("ReduceSum", "ReduceMax", "ReduceMin", "ReduceMean", "ReduceProd", "ReduceL1")
    },
    "any": lambda g: g.ReduceMax(flags(g), [1], keepdims=0),
    "product": lambda g: g.ReduceProd(g.input(*IMAGE), [2]),
    "log of summed exponentials": lambda g: g.ReduceLogSumExp(g.Mul(g.input(*IMAGE), 50.0), [1]),
    "running sum": lambda g: g.CumSum(g.input(*IMAGE), -3, exclusive=1),
    "remainder": lambda g: g.Mod(integers(g, 40, 1), np.int32([2, -2, 3, -3])),
    "truncated remainder": lambda g: g.Mod(integers(g, 40, 1), np.int32([2, -2]), fmod=1),
    "float remainder": lambda g: g.Mod(g.input(40), g.input(40), fmod=1),
    "best three": lambda g: g.TopK(g.input(*IMAGE), [3], axis=1, outputs=2),
    "least, with ties": lambda g: g.TopK(integers(g, 3, 20), [7], largest=0, outputs=2),
    "all in order": lambda g: g.TopK(g.input(2, 9), [9], outputs=2),
    "best one": lambda g: g.TopK(g.input(*IMAGE), [1], outputs=2),
    "position of the largest": lambda g: g.ArgMax(g.input(*IMAGE), axis=1, keepdims=0),
    "position in one": lambda g: g.ArgMax(g.input(3, 1), axis=1),
    "last of the least": lambda g: g.ArgMin(integers(g, 3, 20), axis=-1, select_last_index=1),
    "first of the least": lambda g: g.ArgMin(g.Round(g.input(20, 3))),
    **{
        f"scatter elements, {mode}": lambda g, mode=mode: g.ScatterElements(
            g.input(3, 5, 4), integers(g, 2, 6, 3), g.input(2, 6, 3), axis=1, reduction=mode
        )
        for mode in ("none", "add", "mul", "max", "min")
    },
    "sum of segments": lambda g: g.ScatterElements(
        g.input(4, 6), g.Expand(integers(g, 9, 1), [9, 5]), g.input(9, 5), reduction="add"
    ),
    "scatter tuples": lambda g: g.ScatterND(
        g.input(*IMAGE[1:]), g.Cast(integers(g, 2, 5, 2), to=7), g.input(2, 5, 6), reduction="add"
    ),
    "scatter at constants": lambda g: g.ScatterND(
        integers(g, 5, 2), [[3], [-5], [1]], integers(g, 3, 2)
    ),
    "scatter flags": lambda g: g.ScatterND(flags(g), [[4], [3], [2], [1], [0]], flags(g)),
    **{
        f"grid {mode} {padding} {corners}": lambda g, mode=mode, padding=padding, corners=corners: (
            g.GridSample(
                g.input(*IMAGE),
                g.input(2, 5, 3, 2),
                mode=mode,
                padding_mode=padding,
                align_corners=corners,
            )
        )
        for mode in ("linear", "nearest", "cubic")
        for padding in ("zeros", "border", "reflection")
        for corners in (0, 1)
    },
    "grid in a volume": lambda g: g.GridSample(g.input(1, *IMAGE), g.input(1, 2, 3, 4, 3)),
    "cubic": lambda g: g.Resize(g.input(*IMAGE), None, [1, 1, 2.5, 0.5], mode="cubic"),
    "cubic inside": lambda g: g.Resize(
        g.input(*IMAGE),
        None,
        None,
        [2, 8, 7, 9],
        mode="cubic",
        exclude_outside=1,
        cubic_coeff_a=-0.5,
    ),
    **{
        f"ties, {mode}": lambda g, mode=mode: g.Resize(
            g.input(1, 1, 40, 20), None, None, [1, 1, 52, 6], nearest_mode=mode
        )
        for mode in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    },
}

OLD_CASES = {
    "best two": lambda g: g.TopK(g.input(3, 9), k=2, outputs=2),
    "scatter": lambda g: g.Scatter(g.input(3, 4), [[2, 0]], g.input(1, 2)),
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
    assert not g.check(*listed(CASES[name](g))).fallback_nodes


@pytest.mark.parametrize("name", OLD_CASES)
def test_operator_at_opset_9(name):
    g = Builder(opset=9)
    assert not g.check(*listed(OLD_CASES[name](g))).fallback_nodes


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda g: g.MatMul(integers(g, 2, 2), integers(g, 2, 2)), "on floats only"),
        (lambda g: g.MaxPool(g.input(*IMAGE), kernel_shape=(2, 2), outputs=2)[1], "output 1"),
        (
            lambda g: g.Resize(g.input(*IMAGE), None, [1, 1, 0.5, 0.5], mode="linear", antialias=1),
            "antialiasing",
        ),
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
