import random

import numpy as np
import pytest

from gputune_flow.graph import rearrangements
from gputune_flow.graph.lowering import lower
from gputune_flow.graph.mix import Mix
from tests.graph.builder import TOLERANCES, Builder, assert_close, kinds
from tests.graph.interpreter import interpret

EARLY, REPEATS = "1x1 convs before enlarging", "convs without repeated pixels"
SUMMED, CHAINED = "summed 1x1 convs as one", "chained 1x1 convs as one"
GATED, SIBLINGS = "gated halves as two matmuls", "sibling convs as one"
NEAREST = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


def both_ways(g, *outputs, offers):
    """The plain and the rearranged program, once each has given the right outputs."""
    plain, model = g.check(*outputs), g.variant(*outputs).model
    assert plain.offers == set(offers)
    for floats, tolerance in (("tf32", TOLERANCES["fp32"]), ("fp16", TOLERANCES["fp16"])):
        other = lower(model, "cuda", Mix(floats, rearrangements=plain.offers))
        assert_close(interpret(other, g.feeds), [x.array for x in outputs], tolerance)
    assert named_nodes(other) >= {x for x in named_nodes(plain) if x.startswith(("Conv", "Mat"))}
    return plain, other


def named_nodes(program):
    return {name for step in program.steps for name in step.nodes}


def products(program):
    heavy = (x for x in program.workloads.elements() if x.kind in ("conv", "matmul"))
    return sum(x.flops for x in heavy)


def enlarged(g, x, *scales, **attributes):
    return g.Resize(x, None, np.array([1, 1, *scales], np.float32), **attributes)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_a_pointwise_conv_moves_before_the_enlargement(mode):
    g = Builder()
    small, skip = g.Relu(g.input(2, 16, 4, 6)), g.Relu(g.input(2, 8, 10, 12))
    y = g.conv(g.Concat(skip, enlarged(g, small, 2.5, 2, mode=mode), skip, axis=1), 8, window=1)
    plain, other = both_ways(g, g.Relu(g.batch_norm(y)), offers=[EARLY])
    assert products(other) == products(plain) * (1 + 1 / 5) / 2


@pytest.mark.parametrize("bias", [True, False])
def test_it_merges_with_the_linear_layers_of_each_part(bias):
    g = Builder()
    parts = []
    for side in (8, 4, 2):
        tokens = g.Transpose(g.linear(g.input(2, side * side, 8), 32, bias), perm=[0, 2, 1])
        image = g.Reshape(tokens, [2, 32, side, side])
        parts.append(g.Resize(image, None, None, [2, 32, 8, 8], mode="linear"))
    _, other = both_ways(g, g.conv(g.Concat(*parts, axis=1), 24, window=1), offers=[EARLY])
    assert "conv" not in kinds(other)
    assert products(other) == 2 * 2 * (64 + 16 + 4) * 8 * 24


def test_a_layer_whose_columns_are_not_the_channels_is_not_merged():
    g = Builder()
    image = g.Reshape(g.linear(g.input(1, 16, 8), 16), [1, 16, 4, 4])
    _, other = both_ways(g, g.conv(enlarged(g, image, 2, 2, mode="linear"), 8, 1), offers=[EARLY])
    assert "conv" in kinds(other)


@pytest.mark.parametrize(
    ("scales", "window", "pad", "attributes"),
    [
        ((2, 2), 3, 1, NEAREST),
        ((2, 3), 3, 0, {}),
        ((1, 4), 5, 2, {"nearest_mode": "round_prefer_ceil"}),
        ((2, 2, 2), 3, 1, NEAREST),
    ],
)
def test_repeated_pixels_are_multiplied_once(scales, window, pad, attributes):
    g = Builder()
    x = enlarged(g, g.input(2, 8, *[9] * len(scales)), *scales, **attributes)
    y = g.conv(x, 8, window, pads=[pad] * 2 * len(scales))
    plain, other = both_ways(g, g.Relu(g.batch_norm(y)), offers=[REPEATS])
    assert products(other) < 0.6 * products(plain)


@pytest.mark.parametrize(
    ("scale", "attributes", "conv"),
    [
        (2, {"mode": "linear"}, {}),
        (2.1, NEAREST, {}),
        (3, {"coordinate_transformation_mode": "asymmetric"}, {}),
        (2, {"nearest_mode": "floor"}, {}),
        (2, NEAREST, {"strides": [2, 2]}),
        (2, NEAREST, {"dilations": [2, 2]}),
        (2, NEAREST, {"group": 2}),
        (2, NEAREST, {"window": 1, "pads": [0, 0, 1, 1]}),
        (0.5, NEAREST, {"window": 1}),
    ],
)
def test_other_resizes_and_convs_offer_nothing(scale, attributes, conv):
    g = Builder()
    x = enlarged(g, g.input(1, 8, 4, 4), scale, scale, **attributes)
    assert not g.check(g.conv(x, 8, **conv)).offers


@pytest.mark.parametrize(("stride", "saved"), [(1, 1), (2, 0)])
def test_a_shortcut_joins_the_last_conv(stride, saved):
    g = Builder()
    x = g.Relu(g.conv(g.input(2, 8, 7, 8), 8))
    main = g.Relu(g.conv(g.Relu(g.conv(x, 8, 1)), 8, strides=[stride] * 2))
    shortcut = g.batch_norm(g.conv(x, 32, 1, strides=[stride] * 2))
    y = g.Relu(g.Add(g.conv(main, 32, 1), shortcut))
    plain, other = both_ways(g, y, offers=[SUMMED, *[SIBLINGS] * (stride == 1)])
    assert kinds(plain).count("conv") - kinds(other).count("conv") == 1
    assert len(plain.steps) - len(other.steps) == saved


def test_three_summed_convs_become_one():
    g = Builder()
    first, second, third = (g.conv(g.Relu(g.input(1, 8, 4, 4)), 8, 1) for _ in range(3))
    _, other = both_ways(g, g.Add(g.Add(first, second), third), offers=[SUMMED])
    assert kinds(other).count("conv") == 1


@pytest.mark.parametrize("has_residual", [True, False])
def test_a_projection_joins_the_next_expansion(has_residual):
    g = Builder()
    x = g.Relu(g.conv(g.input(1, 8, 6, 6), 8))
    y = g.batch_norm(g.conv(g.Relu(g.conv(g.Relu(g.conv(x, 48, 1)), 48, group=6)), 8, 1))
    z = g.Relu(g.conv(g.Add(x, y) if has_residual else y, 48, 1))
    plain, other = both_ways(g, z, offers=[CHAINED])
    assert len(plain.steps) - len(other.steps) == 1


def test_a_narrow_layer_between_wide_ones_stays():
    g = Builder()
    assert not g.check(g.conv(g.conv(g.input(1, 1024, 2, 2), 8, 1), 1024, 1)).offers


@pytest.mark.parametrize("bias", [True, False])
def test_a_gate_joins_the_matmuls_of_its_halves(bias):
    g = Builder()
    values, gates = g.Split(g.linear(g.Relu(g.input(2, 5, 16)), 48, bias), axis=-1, outputs=2)
    plain, other = both_ways(g, g.Mul(values, g.Mul(gates, g.Sigmoid(gates))), offers=[GATED])
    assert (kinds(plain)[1:], kinds(other)[1:]) == (["matmul", "elementwise"], ["matmul"] * 2)


@pytest.mark.parametrize(("axis", "parts"), [(-1, 3), (1, 2)])
def test_other_cuts_of_a_matmul_offer_nothing(axis, parts):
    g = Builder()
    first, *_, last = g.Split(g.linear(g.input(2, 6, 16), 48), axis=axis, outputs=parts)
    assert not g.check(g.Mul(first, last)).offers


def test_what_others_read_too_is_left_alone():
    g = Builder()
    x = enlarged(g, g.input(1, 8, 4, 4), 2, 2, **NEAREST)
    first, second = g.conv(x, 8, 1), g.conv(x, 8, 1)
    assert not g.check(g.Add(first, second), first, g.conv(x, 8)).offers


def drawn_layer(g, draw, images):
    x = draw.choice(images[-2:])
    peers = [each for each in images if each.shape[2:] == x.shape[2:]]
    match draw.randrange(7):
        case 0 if x.shape[2] < 20:
            attributes = draw.choice([NEAREST, {}, {"mode": "linear"}])
            return g.conv(enlarged(g, x, 2, 2, **attributes), 8, draw.choice([1, 3]))
        case 1:
            large = g.Resize(draw.choice(images), None, None, [1, 8, *x.shape[2:]], mode="linear")
            parts = [large, *draw.choices([large, *peers], k=2)]
            return g.conv(g.Concat(*draw.sample(parts, 3), axis=1), 8, 1)
        case 2:
            strides = [draw.choice([1, 2])] * 2
            return g.Add(*(g.conv(each, 8, 1, strides=strides) for each in (x, draw.choice(peers))))
        case 3:
            pixels = g.linear(g.Transpose(x, perm=[0, 2, 3, 1]), 8, draw.random() < 0.5)
            return g.Transpose(pixels, perm=[0, 3, 1, 2])
        case 4:
            return g.Add(g.conv(draw.choice(peers), 8, 1), x)
        case 5:
            return g.Add(g.conv(g.Relu(g.conv(x, 8)), 8), g.conv(x, 8, draw.choice([1, 3, 5])))
    return g.batch_norm(x)


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(x, marks=pytest.mark.extended) for x in range(3, 60))]
)
def test_drawn_graphs_are_right_with_all_that_they_offer(seed):
    g, draw = Builder(seed=seed), random.Random(seed)
    images = [g.input(1, 8, 3, 4)]
    for _ in range(7):
        images.append(drawn_layer(g, draw, images))
    outputs = dict.fromkeys((images[-1], draw.choice(images[1:])))
    everything = Mix("tf32", rearrangements={EARLY, REPEATS, SUMMED, CHAINED, SIBLINGS})
    program = lower(g.variant(*outputs).model, "cuda", everything)
    assert_close(interpret(program, g.feeds), [x.array for x in outputs], TOLERANCES["fp32"])


def test_those_that_take_in_others_are_decided_early_whatever_their_names():
    first = ["1x1 convs before enlarging", *rearrangements.TAKING_IN]
    rest = ["1 that sorts first", *sorted(rearrangements.AFTER_BATCH_NORM)]
    assert rearrangements.in_deciding_order({*rest, *first}) == first + rest
