import numpy as np
import pytest

from tests.graph.builder import Builder, kinds


def transposed(g, x, taps, **attributes):
    weights = g.normal(x.shape[1], 8 // attributes.get("group", 1), *taps, scale=0.3)
    return g.ConvTranspose(x, weights, g.normal(8), **attributes)


def convs(program):
    return [x.operation for x in program.workloads if x.kind == "conv"]


@pytest.mark.parametrize("seed", range(12))
def test_any_window_with_a_stride_becomes_a_plain_conv(seed):
    random, g, rank = np.random.default_rng(seed), Builder(seed=seed), 1 + seed % 3
    strides = [*random.integers(1, 4, rank - 1).tolist(), int(random.integers(2, 5))]
    taps = random.integers(1, 7, rank).tolist()
    y = transposed(
        g,
        g.input(1 + seed % 2, 4, *random.integers(6, 9, rank)),
        taps,
        strides=strides,
        pads=[int(random.integers(0, min(each, 3))) for each in taps * 2],
        output_padding=[int(random.integers(0, each)) for each in strides],
    )
    (conv,) = convs(g.check(g.Relu(y)))
    assert not conv.transposed


@pytest.mark.parametrize(
    ("taps", "strides", "pads"),
    [([2, 2], [2, 2], [0] * 4), ([4, 4], [2, 2], [1] * 4), ([16], [8], [4, 4])],
)
def test_interleaving_the_phases_takes_at_most_one_kernel(taps, strides, pads):
    g = Builder()
    x = g.Relu(g.conv(g.input(1, 8, *[6] * len(taps)), 8))
    y = g.Relu(g.batch_norm(transposed(g, x, taps, strides=strides, pads=pads)))
    assert len(kinds(g.check(g.conv(y, 8)))[1:]) <= 4


@pytest.mark.parametrize("attributes", [{"group": 2}, {"dilations": [2, 2]}])
def test_others_stay_transposed(attributes):
    g = Builder()
    y = transposed(g, g.input(1, 4, 5, 5), [3, 3], strides=[2, 2], **attributes)
    assert convs(g.check(y))[0].transposed
