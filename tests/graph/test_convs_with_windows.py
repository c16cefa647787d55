import numpy as np
import onnx
import pytest

from gputune_flow.graph.buckets import distinct_tasks
from gputune_flow.graph.lowering import lower
from gputune_flow.graph.mix import Mix
from gputune_flow.graph.rearrangements import in_deciding_order
from gputune_flow.options import ModelOptions
from gputune_flow.pipeline.extract import extract
from gputune_flow.search.similarity import product_sizes, similarity_graph
from gputune_flow.search.space import Space
from tests.graph.builder import TOLERANCES, Builder, assert_close, kinds
from tests.graph.interpreter import interpret
from tests.graph.test_rearrangements import CHAINED, both_ways
from tests.kernels.cuda.host_gpu import CARDS, outputs_on_host

WITH_WINDOW = "a conv and its depthwise conv or pool as one"
PAIR = "conv_then_window"
ACTIVATIONS = {
    "none": lambda g, x: x,
    "relu": lambda g, x: g.Relu(g.batch_norm(x)),
    "clip": lambda g, x: g.Clip(x, 0.0, 6.0),
    "silu": lambda g, x: g.Mul(x, g.Sigmoid(x)),
    "leaky": lambda g, x: g.LeakyRelu(x),
    "hard_swish": lambda g, x: g.HardSwish(x),
    "spelled_out": lambda g, x: g.Div(g.Mul(x, g.Clip(g.Add(x, 3.0), 0.0, 6.0)), 6.0),
}
WINDOWS = {
    "depthwise": lambda g, x: g.Relu(depthwise(g, x)),
    "strided": lambda g, x: depthwise(g, x, 5, strides=[2, 2], pads=[1, 2, 2, 0]),
    "dilated": lambda g, x: depthwise(g, x, dilations=[2, 2]),
    "max": lambda g, x: g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
    "average": lambda g, x: g.AveragePool(x, kernel_shape=[3, 2], pads=[1] * 4),
    "global_average": lambda g, x: g.Flatten(g.GlobalAveragePool(x)),
    "global_max": lambda g, x: g.GlobalMaxPool(x),
}


def depthwise(g, x, window=3, **attributes):
    return g.conv(x, x.shape[1], window, group=x.shape[1], **attributes)


def inverted_residuals(g, channels):
    x = g.input(1, 4, 8, 8)
    for width in channels:
        wide = g.Relu(depthwise(g, g.Relu(g.conv(x, 24, window=1))))
        x = g.conv(wide, width, window=1)
    return x


@pytest.mark.parametrize(("activation", "window"), [*zip(ACTIVATIONS, WINDOWS, strict=True)])
def test_a_conv_and_its_window_take_one_launch(activation, window):
    g = Builder()
    between = ACTIVATIONS[activation](g, g.conv(g.input(2, 3, 13, 16), 12, strides=[2, 2]))
    plain, other = both_ways(g, WINDOWS[window](g, between), offers=[WITH_WINDOW])
    assert kinds(other) == [PAIR] and len(plain.steps) == 2


def test_a_conv_needs_no_bias_and_the_window_may_have_a_residual():
    g = Builder()
    x = g.input(1, 6, 5, 7)
    between = ACTIVATIONS["spelled_out"](g, g.Conv(x, g.normal(6, 6, 1, 1)))
    _, other = both_ways(g, g.Add(depthwise(g, between), x), offers=[WITH_WINDOW])
    assert kinds(other) == [PAIR]


def test_it_takes_in_chained_convs_and_the_kernels_compute_the_model():
    g = Builder()
    y = inverted_residuals(g, (8, 8))
    _, other = both_ways(g, y, offers=[WITH_WINDOW, CHAINED])
    assert kinds(other) == [PAIR, PAIR, "conv"]
    assert_close(interpret(other, g.feeds, outputs_on_host), [y.array], TOLERANCES["fp16"])


def shared_activation(g, x):
    between = g.Relu(g.conv(x, 8))
    return depthwise(g, between), between


def shared_sums(g, x):
    sums = g.conv(x, 8)
    return (g.Add(depthwise(g, g.Relu(sums)), sums),)


NOT_PAIRS = {
    "shared activation": shared_activation,
    "shared sums": shared_sums,
    "residual between": lambda g, x: [depthwise(g, g.Add(g.conv(x, 8), x))],
    "learned slopes": lambda g, x: [depthwise(g, g.PRelu(g.conv(x, 8), g.normal(8, 1, 1)))],
    "beyond float16": lambda g, x: [depthwise(g, g.Exp(g.conv(x, 8)))],
    "groups first": lambda g, x: [depthwise(g, g.conv(x, 8, group=2))],
    "groups second": lambda g, x: [g.conv(g.conv(x, 8), 8, group=4)],
    "transposed first": lambda g, x: [depthwise(g, g.ConvTranspose(x, g.normal(8, 8, 2, 2)))],
    "transposed second": lambda g, x: [
        g.ConvTranspose(g.conv(x, 8), g.normal(8, 1, 2, 2), group=8)
    ],
    "run-time filters": lambda g, x: [depthwise(g, g.Conv(x, g.input(8, 8, 1, 1)))],
    "run-time window": lambda g, x: [g.Conv(g.conv(x, 8), g.input(8, 1, 3, 3), group=8)],
    "large window": lambda g, x: [g.GlobalAveragePool(g.conv(x, 8))],
    "volume": lambda g, x: [depthwise(g, g.conv(g.input(1, 2, 4, 4, 4), 8))],
    "many products": lambda g, x: [depthwise(g, g.conv(g.input(8, 64, 28, 28), 64))],
    "many elements": lambda g, x: [depthwise(g, g.conv(g.input(8, 1, 80, 80), 64, window=1))],
    "deep": lambda g, x: [depthwise(g, g.conv(g.input(1, 256, 4, 4), 8))],
}


@pytest.mark.parametrize("name", NOT_PAIRS)
def test_it_is_not_offered_for(name):
    g = Builder()
    model = g.variant(*NOT_PAIRS[name](g, g.input(1, 8, 9, 9))).model
    assert WITH_WINDOW not in lower(model, "cuda", "fp16").offers


@pytest.mark.parametrize(("target", "floats"), [("cpu", "fp32"), ("cpu", "bf16"), ("cuda", "fp32")])
def test_it_needs_a_gpu_and_reduced_precision(target, floats):
    g = Builder()
    model = g.variant(inverted_residuals(g, (8,))).model
    program = lower(model, target, Mix(floats, rearrangements=frozenset({WITH_WINDOW})))
    assert not program.offers and PAIR not in kinds(program)


def test_it_is_not_offered_for_a_range(tmp_path):
    g = Builder()
    path = g.save(tmp_path / "m.onnx", inverted_residuals(g, (8,)))
    model = onnx.load(path)
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.save(model, path)
    options = ModelOptions(model=str(path), target="cuda", precision="fp16", dim=("batch=1..4",))
    assert not extract(options).offers


def test_the_search_has_the_tasks_of_each_decision(tmp_path):
    g = Builder()
    path = g.save(tmp_path / "m.onnx", inverted_residuals(g, (8, 16, 8)))
    extracted = extract(ModelOptions(model=str(path), target="cuda", precision="fp16"))
    assert in_deciding_order(extracted.offers) == [WITH_WINDOW, CHAINED]
    tuned = {task.workload for task in extracted.tasks}
    for names in ((), (WITH_WINDOW,), (WITH_WINDOW, CHAINED)):
        form = extracted.rearranged(frozenset(names))
        assert {task.workload for task in distinct_tasks(form.buckets)} <= tuned
    pairs = [task for task in extracted.tasks if task.workload.kind == PAIR]
    assert {product_sizes(x.workload) for x in pairs} == {(64, 24, x) for x in (4, 8, 16, 24)}
    assert similarity_graph(pairs).number_of_edges()
    features = Space.legal(pairs[0].workload, CARDS["sm_90a"]).features(np.arange(5))
    assert np.isfinite(features["estimated_cycles"]).all()
