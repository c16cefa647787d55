import numpy as np
import onnx
import pytest

from gputune_flow.measure.reference import operate
from gputune_flow.options import ModelOptions
from gputune_flow.pipeline.extract import extract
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


def attention_in(program):
    (workload,) = (x.workload for x in program.steps if x.workload.kind == "attention")
    return workload


def band_of(workload):
    """Only if nothing is read for each pair of a query and a key."""
    assert all(0 in mask.strides[2:] for mask in workload.inputs[3:])
    return workload.mask.lowest, workload.mask.highest


@pytest.mark.parametrize(("queries", "lowest", "highest"), [(9, None, 0), (9, -2, 3), (4, None, 5)])
@pytest.mark.parametrize("form", ["bool", "additive", "with_padding"])
def test_a_constant_band_becomes_a_formula(form, queries, lowest, highest):
    g = Builder()
    distance = np.arange(9) - np.arange(queries)[:, None]
    band = (distance <= highest) & (distance >= (lowest or -9))
    scores = g.MatMul(g.input(2, 3, queries, 8), g.input(2, 3, 8, 9))
    if form == "bool":
        scores = g.Where(band, scores, LOWEST)
    elif form == "additive":
        scores = g.Add(scores, np.where(band, 0, -np.inf).astype(np.float32)[None, None])
    else:
        unpadded = g.input(values=np.arange(9) >= np.reshape([0, 7], (2, 1, 1, 1)))
        scores = g.Add(scores, g.Where(g.And(band, unpadded), [0.0], [LOWEST]))
    program = g.check(g.MatMul(g.Softmax(scores), g.input(2, 3, 9, 8)))
    assert band_of(attention_in(program)) == (lowest, highest)


@pytest.mark.parametrize("mask", [np.tri(6) + np.eye(6)[::-1], np.indices((6, 6)).sum(0) % 2])
def test_any_other_constant_mask_is_read(mask):
    g = Builder()
    scores = g.Where(mask > 0, g.MatMul(g.input(6, 8), g.input(8, 6)), LOWEST)
    workload = attention_in(g.check(g.MatMul(g.Softmax(scores), g.input(6, 8))))
    assert 0 not in workload.inputs[3].strides[2:]
    assert not workload.mask.has_band


@pytest.mark.parametrize(
    ("visible", "band"),
    [
        (lambda g, query, key: g.LessOrEqual(key, query), (None, 0)),
        (lambda g, query, key: g.Not(g.Greater(key, g.Add(query, 2))), (None, 2)),
        (lambda g, query, key: g.Less(g.Abs(g.Sub(query, key)), 3), (-2, 2)),
        (lambda g, query, key: g.Not(g.Greater(g.Abs(g.Sub(key, query)), 1)), (-1, 1)),
        (lambda g, query, key: g.And(g.Less(key, query), g.Less(query, g.Add(key, 4))), (-3, -1)),
        (
            lambda g, query, key: g.Slice(
                np.tri(40, dtype=bool), [0, 0], g.Shape(g.Add(query, key))
            ),
            (None, 0),
        ),
    ],
)
def test_a_band_that_follows_from_a_varying_length_becomes_a_formula(tmp_path, visible, band):
    g = Builder()
    x = g.input(12, 8)
    positions = g.Range(0, g.Gather(g.Shape(x), 0), 1)
    mask = visible(g, g.Unsqueeze(positions, [1]), g.Unsqueeze(positions, [0]))
    y = g.MatMul(g.Softmax(g.Where(mask, g.MatMul(x, g.Transpose(x)), LOWEST)), x)
    model = onnx.load(g.save(tmp_path / "model.onnx", y))
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "tokens"
    onnx.save(model, tmp_path / "model.onnx")
    options = ModelOptions(model=str(tmp_path / "model.onnx"), target="cpu", dim=("tokens=9..16",))
    (program,) = extract(options).programs
    workload = attention_in(program)
    assert band_of(workload) == band
    inputs = [x.array[None, None]] * 3
    np.testing.assert_allclose(operate(workload, inputs)[0, 0], y.array, atol=1e-5)


@pytest.mark.parametrize(("tokens", "rows"), [(5, (3, 6, 5)), (1, (3, 2, 3))])
def test_grouped_heads_share_their_keys(tokens, rows):
    g = Builder()

    def shared():
        heads = g.Unsqueeze(g.Relu(g.input(3, 2, 7, 8)), [2])
        return g.Reshape(g.Expand(heads, [3, 2, 3, 7, 8]), [3, 6, 7, 8])

    scores = g.MatMul(g.input(3, 6, tokens, 8), g.Transpose(shared(), perm=(0, 1, 3, 2)))
    weights = g.Softmax(g.Add(scores, g.input(3, 6, 1, 7)))
    workload = attention_in(g.check(g.MatMul(weights, shared())))
    assert workload.shape[:3] == rows
    assert [each.shape for each in workload.inputs[1:3]] == [(3, 2, 7, 8)] * 2


def test_a_padding_mask_that_is_spread_over_the_queries_is_read_once():
    g = Builder()
    spread = g.Sub(1.0, g.Cast(g.Expand(padding(g, 3), [3, 1, TOKENS, TOKENS]), to=1))
    padded = g.Where(g.Cast(spread, to=9), -np.inf, spread)
    mask = g.Add(padded, np.triu(np.full((TOKENS, TOKENS), LOWEST, np.float32), 1))

    def weigh(scores):
        weights = g.Softmax(g.Add(scores, mask))
        return g.Where(g.IsNaN(weights), 0.0, weights)

    assert band_of(attention_in(g.check(layer(g, 3, weigh)))) == (None, 0)
