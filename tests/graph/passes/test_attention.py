import numpy as np
import pytest

from tests.graph.builder import Builder, kinds

HEADS, HEAD_SIZE, TOKENS = 2, 8, 5
WIDTH = HEADS * HEAD_SIZE
LOWEST = float(np.finfo(np.float32).min)
LAYER = ["elementwise", "matmul", "attention", "matmul"]  # the first converts the model's input


def heads(g, x, order=(0, 2, 1, 3)):
    return g.Transpose(g.Reshape(x, [0, TOKENS, HEADS, HEAD_SIZE]), perm=order)


def layer(g, batch, weigh, scale=lambda x: x):
    """`weigh` makes the probabilities from the scores."""
    x = g.input(batch, TOKENS, WIDTH)
    queries = scale(heads(g, g.linear(x, WIDTH)))
    keys = scale(heads(g, g.linear(x, WIDTH, bias=False), (0, 2, 3, 1)))
    mixed = g.MatMul(weigh(g.MatMul(queries, keys)), heads(g, g.linear(x, WIDTH)))
    merged = g.Reshape(g.Transpose(mixed, perm=(0, 2, 1, 3)), list(x.shape))
    return g.Add(g.linear(merged, WIDTH), x)


def padding(g, batch):
    """The last sequence has no token at all."""
    lengths = np.arange(batch)[::-1, None] * 2
    return g.Unsqueeze(g.input(values=(np.arange(TOKENS) < lengths).astype(np.int64)), [1, 2])


@pytest.mark.parametrize("batch", [1, 3])
def test_an_additive_mask_of_the_lowest_float_is_inlined(batch):
    g = Builder()
    mask = g.Mul(g.Sub(1.0, g.Cast(padding(g, batch), to=1)), LOWEST)
    y = layer(g, batch, lambda scores: g.Softmax(g.Add(g.Div(scores, 8**0.5), mask)))
    program = g.check(y)
    assert kinds(program) == LAYER
    assert [each.dtype for each in program.steps[2].workload.inputs] == ["float16"] * 3 + ["int64"]


def test_the_export_of_scaled_dot_product_attention():
    g = Builder()
    mask = g.Where(g.Cast(padding(g, 2), to=9), 0.0, -np.inf)

    def weigh(scores):
        weights = g.Softmax(g.Add(scores, mask))
        return g.Where(g.IsNaN(weights), 0.0, weights)

    program = g.check(layer(g, 2, weigh, scale=lambda x: g.Mul(x, [8**-0.25])))
    assert kinds(program) == LAYER
    assert program.steps[2].workload.operation.empty_rows_zero


def test_a_causal_mask_a_soft_cap_and_a_cast():
    g = Builder()

    def weigh(scores):
        capped = g.Mul(g.Tanh(g.Div(scores, 5.0)), 5.0)
        return g.Cast(g.Softmax(g.Where(np.tri(TOKENS, dtype=bool), capped, LOWEST)), to=1)

    assert kinds(g.check(layer(g, 2, weigh))) == LAYER


def test_heads_that_are_folded_into_the_batch():
    g = Builder()
    x = g.input(3, TOKENS, WIDTH)
    queries, keys, values = (
        g.Reshape(heads(g, g.linear(x, WIDTH)), [3 * HEADS, TOKENS, HEAD_SIZE]) for _ in range(3)
    )
    scores = g.MatMul(queries, g.Transpose(keys, perm=(0, 2, 1)))
    biased = g.Add(g.Reshape(scores, [3, HEADS, TOKENS, TOKENS]), g.input(3, 1, 1, TOKENS))
    program = g.check(g.MatMul(g.Softmax(g.Reshape(biased, list(scores.shape))), values))
    assert kinds(program) == LAYER[:3]


def test_probabilities_that_are_an_output_stay_apart_and_scores_stay_float32():
    g = Builder()
    mask = g.Mul(g.Cast(g.Equal(padding(g, 2), 0), to=1), LOWEST)
    kept = []

    def weigh(scores):
        kept.append(g.Softmax(g.Add(scores, mask)))
        return kept[0]

    program = g.check(layer(g, 2, weigh), *kept)
    assert "attention" not in kinds(program)
    assert program.steps[kinds(program).index("normalize")].workload.inputs[0].dtype == "float32"


@pytest.mark.parametrize(("size", "is_fused"), [(256, True), (264, False)])
def test_the_largest_head(size, is_fused):
    g = Builder()
    scores = g.Div(g.MatMul(g.input(3, size), g.input(size, 4)), 16.0)
    program = g.check(g.MatMul(g.Softmax(scores), g.input(4, size)))
    assert ("attention" in kinds(program)) == is_fused


def test_a_softmax_over_the_queries_is_no_attention():
    g = Builder()
    scores = g.MatMul(g.input(2, 4, 4), g.input(2, 4, 4))
    assert "attention" not in kinds(g.check(g.MatMul(g.Softmax(scores, axis=1), g.input(2, 4, 4))))


@pytest.mark.parametrize("causal", [0, 1])
def test_the_attention_operator_with_grouped_queries(causal):
    g = Builder(opset=23)
    x = g.input(1, TOKENS, WIDTH)
    projections = (g.linear(x, width) for width in (32, 16, 16))
    y = g.Attention(*projections, q_num_heads=4, kv_num_heads=2, is_causal=causal)
    assert kinds(g.check(y)) == LAYER[:3]
