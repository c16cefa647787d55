import numpy as np
import pytest

from tests.graph.builder import Builder, kinds
from tests.models.bundles import SETTINGS, assert_bundle_is_right, extract_all

STEPS, BATCH, FEATURES, HIDDEN = 6, 3, 8, 12


def layer(g, op_type, x, direction="forward", lengths=None, states=False, **attributes):
    """All its outputs."""
    directions = 1 + (direction == "bidirectional")
    width, state_count = (4 * HIDDEN, 2) if op_type == "LSTM" else (3 * HIDDEN, 1)
    if op_type == "GRU":
        attributes.setdefault("linear_before_reset", 1)
    weights = (g.normal(directions, width, size, scale=0.3) for size in (x.shape[-1], HIDDEN))
    inputs = [x, *weights, g.normal(directions, 2 * width), lengths]
    inputs += [g.input(directions, BATCH, HIDDEN) for _ in range(state_count * states)]
    attributes |= {"direction": direction, "hidden_size": HIDDEN, "outputs": 1 + state_count}
    return g.add(op_type, *inputs, **attributes)


def lengths_of(g):
    return g.input(values=np.array([STEPS, 0, 2], np.int32))


@pytest.mark.parametrize("op_type", ["LSTM", "GRU"])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("is_full", [False, True])
def test_every_output_is_right(op_type, direction, is_full):
    g = Builder()
    x, lengths = g.input(STEPS, BATCH, FEATURES), lengths_of(g) if is_full else None
    assert not g.check(*layer(g, op_type, x, direction, lengths, is_full)).fallback_nodes


def test_stacked_layers_take_a_product_and_a_kernel_each():
    g = Builder()
    x = g.input(STEPS, BATCH, FEATURES)
    for _ in range(2):
        every = layer(g, "LSTM", x, "bidirectional")[0]
        x = g.Reshape(g.Transpose(every, perm=[0, 2, 1, 3]), [0, 0, -1])
    assert kinds(g.check(x)) == ["elementwise", *["matmul", "recurrence"] * 2]


@pytest.mark.parametrize("setting", SETTINGS)
def test_a_bundle_is_right(tmp_path, setting):
    g = Builder()
    x = g.input(STEPS, BATCH, FEATURES)
    outputs = layer(g, "LSTM", x, "bidirectional", lengths_of(g), True) + layer(g, "GRU", x)
    (extracted,) = extract_all([g.save(tmp_path / "m.onnx", *outputs)], *setting)
    assert_bundle_is_right(extracted, g.feeds)


@pytest.mark.parametrize(
    ("op_type", "attributes", "reason"),
    [
        ("LSTM", {"clip": 0.5}, "clip"),
        ("LSTM", {"input_forget": 1}, "input_forget"),
        ("LSTM", {"activations": ["Sigmoid", "Relu", "Tanh"]}, "activations"),
        ("GRU", {"linear_before_reset": 0}, "linear_before_reset"),
    ],
)
def test_a_form_that_no_kernel_takes_says_why(op_type, attributes, reason):
    g = Builder()
    (node,) = g.check(layer(g, op_type, g.input(STEPS, 1, 4), **attributes)[0]).fallback_nodes
    assert reason in node.reason
