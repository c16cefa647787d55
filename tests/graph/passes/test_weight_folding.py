"""Batch norm, padding and sibling matmuls: the passes that rebuild a conv or a matmul."""

import pytest

from tests.graph.builder import Builder, kinds

PRODUCERS = {
    "conv": lambda g: g.conv(g.input(2, 4, 5, 5), 6, group=2),
    "1-D conv": lambda g: g.conv(g.input(2, 4, 9), 6),
    "transposed": lambda g: g.ConvTranspose(g.input(1, 4, 3, 3), g.normal(4, 3, 2, 2), group=2),
    "gemm": lambda g: g.Gemm(g.input(3, 5), g.normal(6, 5), g.normal(6), transB=1),
}


@pytest.mark.parametrize("name", PRODUCERS)
def test_batch_norm_leaves_only_a_bias(name):
    g = Builder()
    (step,) = g.check(g.batch_norm(PRODUCERS[name](g))).steps
    assert len(step.workload.inputs) == 3


def test_batch_norm_does_not_change_a_result_that_is_also_used_plain():
    g = Builder()
    x = PRODUCERS["conv"](g)
    assert kinds(g.check(g.batch_norm(x), x)) == ["conv"]


def test_batch_norm_after_a_reshape_that_moves_the_channels():
    g = Builder()
    x = g.Reshape(g.conv(g.input(1, 4, 4, 4), 4), [1, 8, 8])
    assert kinds(g.check(g.batch_norm(x))) == ["conv"]


@pytest.mark.parametrize(
    "image",
    [
        lambda g: g.Pad(g.input(1, 3, 6, 6), [0, 0, 0, 2, 0, 0, 1, 3]),
        lambda g: g.Pad(g.input(1, 3, 6), [0, 0, 4, 0, 0, 0]),
        lambda g: g.Transpose(g.Pad(g.input(1, 6, 6, 3), [0, 0, 2, 0] * 2), perm=(0, 3, 1, 2)),
    ],
)
def test_zero_padding_becomes_the_convs_own(image):
    g = Builder()
    assert kinds(g.check(g.conv(image(g), 4))) == ["conv"]


def test_padded_channels_are_not_folded():
    g = Builder()
    x = g.Pad(g.input(1, 3, 6, 6), [0, 1, 1, 1] * 2)
    assert kinds(g.check(g.conv(x, 4))) == ["elementwise", "conv"]


def test_siblings_are_merged_and_stand_for_all_their_nodes():
    g = Builder()
    x = g.input(3, 4)
    program = g.check(*(g.Softmax(g.linear(x, 8 * n, bias=n > 1)) for n in (1, 2, 3)))
    assert kinds(program) == ["matmul", *["normalize"] * 3]
    assert len(program.steps[0].nodes) == 5


def test_siblings_with_epilogues_of_their_own_stay_apart():
    g = Builder()
    x = g.input(3, 4)
    assert kinds(g.check(g.Mul(g.Sigmoid(g.linear(x, 8)), g.linear(x, 8)))) == ["matmul"] * 2
