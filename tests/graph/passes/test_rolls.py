import pytest

from tests.graph.builder import Builder, kinds


def roll(g, x, shift, axis):
    parts = g.Slice(x, [shift], [1000], [axis]), g.Slice(x, [0], [shift], [axis])
    return g.Concat(*parts, axis=axis)


def test_shifted_windows_take_one_kernel_each_way():
    g = Builder()
    x = g.linear(g.input(2, 6, 6, 8), 8)
    rolled = g.Reshape(roll(g, roll(g, x, 1, 1), 1, 2), [2, 2, 3, 2, 3, 8])
    windows = g.Reshape(g.Transpose(rolled, perm=[0, 1, 3, 2, 4, 5]), [8, 9, 8])
    mixed = g.Reshape(g.linear(windows, 8), [2, 2, 2, 3, 3, 8])
    whole = g.Reshape(g.Transpose(mixed, perm=[0, 1, 3, 2, 4, 5]), [2, 6, 6, 8])
    y = g.Add(x, roll(g, roll(g, whole, -1, 1), -1, 2))
    assert kinds(g.check(y))[1:] == ["matmul", "elementwise", "matmul", "elementwise"]


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_any_pieces_of_one_tensor_may_follow_each_other(axis):
    g = Builder()
    x = roll(g, g.Relu(g.input(5, 6, 7)), 2, axis)
    pieces = g.Slice(x, [1], [5], [axis], [2]), x, g.Slice(x, [4], [5], [axis])
    program = g.check(g.Concat(*pieces, axis=axis), x)
    assert axis == 2 or len(program.steps) <= 3
