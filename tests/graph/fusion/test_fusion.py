import numpy as np
import pytest

from gputune_flow.graph.fusion import grouping as fusion
from tests.graph.builder import Builder, kinds


def tanh_gelu(g, x):
    inner = g.Mul(g.Add(x, g.Mul(g.Pow(x, 3.0), 0.044715)), (2 / np.pi) ** 0.5)
    return g.Mul(g.Mul(x, 0.5), g.Add(g.Tanh(inner), 1.0))


@pytest.mark.parametrize(
    "activation",
    [
        lambda g, x: g.Mul(x, g.Sigmoid(x)),
        lambda g, x: g.Clip(x, 0.0, 6.0),
        lambda g, x: g.HardSwish(x),
        lambda g, x: g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, 2**0.5)), 1.0)), 0.5),
        tanh_gelu,
    ],
)
def test_an_activation_joins_its_conv_and_its_constants_are_literals(activation):
    g = Builder()
    (step,) = g.check(activation(g, g.conv(g.input(1, 3, 5, 5), 8))).steps
    assert (len(step.workload.inputs), len(step.workload.outputs)) == (3, 1)


def test_a_residual_joins_the_later_conv():
    g = Builder()
    x = g.input(1, 3, 5, 5)
    program = g.check(g.Relu(g.Add(g.conv(x, 8), g.conv(x, 8, window=1))))
    assert [len(step.workload.inputs) for step in program.steps] == [3, 4]


def test_an_epilogue_reaches_across_transposes_and_reshapes():
    g = Builder()
    x = g.conv(g.input(2, 3, 4, 4), 8)
    tokens = g.Transpose(g.Reshape(x, [2, 8, 16]), perm=(0, 2, 1))
    mixed = g.Mul(g.linear(g.Add(tokens, g.normal(16, 8)), 8), g.normal(8))
    y = g.Add(g.Reshape(g.Transpose(mixed, perm=(0, 2, 1)), [2, 8, 4, 4]), x)
    assert kinds(g.check(y)) == ["conv", "matmul"]


def test_a_result_added_to_its_own_transpose_needs_a_second_kernel():
    g = Builder()
    x = g.linear(g.input(4, 4), 4)
    assert kinds(g.check(g.Add(x, g.Transpose(x)))) == ["matmul", "elementwise"]


def test_embeddings_share_one_kernel():
    g = Builder()
    tokens, segments = (g.input(values=g.random.integers(0, n, (2, 5))) for n in (11, 2))
    embedded = g.Add(g.Gather(g.normal(11, 8), tokens), g.Gather(g.normal(2, 8), segments))
    y = g.LayerNormalization(g.Add(embedded, g.normal(5, 8)), g.normal(8))
    assert kinds(g.check(y)) == ["elementwise", "normalize"]


def test_a_class_token_and_positions_take_one_kernel():
    g = Builder()
    patches = g.linear(g.input(2, 4, 4), 8)
    y = g.Add(g.Concat(g.normal(2, 1, 8), patches, axis=1), g.normal(5, 8))
    assert kinds(g.check(y)) == ["matmul", "elementwise"]


def test_an_expression_that_doubles_at_each_step_stays_bounded():
    g = Builder()
    x = g.linear(g.input(4, 4), 4)
    for _ in range(40):
        x = g.Add(g.Mul(g.Tanh(x), 0.25), g.Mul(g.Sigmoid(x), g.normal(4)))
    for step in g.check(x).steps:
        assert len(step.workload.inputs) <= fusion.MOST_READS + step.workload.operation.arity
        assert all(len(list(root.walk())) <= fusion.MOST_TERMS for root in step.workload.epilogue)


def test_a_large_group_norm_of_an_input_stores_no_gain_for_each_pixel():
    g = Builder(opset=21)
    normal = g.GroupNormalization(g.input(1, 16, 96, 96), *g.normal(2, 16), num_groups=4)
    program = g.check(g.conv(g.Relu(normal), 8, window=1))
    assert kinds(program) == ["normalize", "elementwise", "conv"]
    assert max(buffer.size for buffer in program.buffers if buffer.data is not None) < 1024
