import math

import pytest

from tests.graph.builder import Builder


def block(g, x):
    mixed = g.MatMul(g.Softmax(g.Mul(g.MatMul(x, g.Transpose(x, perm=[0, 2, 1])), 0.1)), x)
    x = g.LayerNormalization(g.Add(g.linear(mixed, 16), x), g.normal(16), g.normal(16))
    return g.Add(g.linear(g.Relu(g.linear(x, 32)), 16), x)


def rows(program):
    steps = (step.workload for step in program.steps)
    return [math.prod(x.shape[:-1]) for x in steps if x.kind in ("matmul", "normalize")]


@pytest.mark.parametrize("token", [0, -1])
def test_the_last_block_of_a_classifier_works_on_one_token(token):
    g = Builder()
    y = g.Gather(block(g, block(g, g.input(2, 7, 16))), token, axis=1)
    assert rows(g.check(g.linear(y, 8))) == [14] * 4 + [2] * 5


def test_rows_are_followed_through_reshapes_and_transposes():
    g = Builder()
    flat = g.Gemm(g.Reshape(g.Relu(g.input(9, 1, 16)), [9, 16]), g.normal(16, 8), g.normal(8))
    tokens = g.Transpose(g.Reshape(flat, [9, 1, 8]), perm=[1, 2, 0])
    assert rows(g.check(g.Slice(g.Tanh(tokens), [1], [8], [2], [3]))) == [3]


@pytest.mark.parametrize("reader", ["output", "other rows", "mean", "columns", "most"])
def test_all_rows_are_made_where_any_reader_takes_others(reader):
    g = Builder()
    y = g.linear(g.input(6, 16), 8)
    first = g.Slice(y, [0], [5 if reader == "most" else 1], [1 if reader == "columns" else 0])
    others = {"output": y, "other rows": g.Slice(y, [1], [2], [0]), "mean": g.ReduceMean(y)}
    assert rows(g.check(g.Relu(first), others.get(reader, first))) == [6]


def test_a_norm_along_the_sliced_axis_takes_all_of_it():
    g = Builder()
    y = g.Softmax(g.linear(g.input(6, 16), 8), axis=0)
    assert rows(g.check(g.Slice(y, [2], [3], [0])))[0] == 6
