import numpy as np
import pytest

from gputune_flow.graph.lowering import lower
from gputune_flow.source import load_source
from tests.graph.builder import Builder, assert_close, kinds
from tests.graph.interpreter import interpret, plain_session
from tests.source.models import parse, save


def reasons(program):
    return {node.op_type: node.reason for node in program.fallback_nodes}


def lowered(folder, text, feeds):
    path = save(folder, parse(text, opset=18))
    program = lower(load_source(path).variants[0].model, "cuda", "fp16")
    assert_close(interpret(program, feeds), plain_session(path).run(None, feeds), 1e-3)
    return program


def test_light_nodes_between_fallback_nodes_join_their_segment():
    g = Builder()
    volume = g.conv(g.Relu(g.conv(g.Neg(g.input(1, 2, 3, 3, 3, 3)), 3)), 2)
    program = g.check(g.linear(g.Flatten(volume), 8))
    assert kinds(program) == ["elementwise", "segment", "elementwise", "matmul"]
    assert reasons(program) == {
        "Conv": "kernels take 1 to 3 spatial axes, not 4",
        "Relu": "it lies between nodes that run in ONNX Runtime",
    }


def test_fallback_nodes_on_parallel_branches_share_a_segment():
    g = Builder()
    x = g.input(4, 4)
    branches = [g.linear(g.Atan(g.linear(x, 4)), 4) for _ in range(3)]
    assert kinds(g.check(g.Sum(*branches))).count("segment") == 1


def test_refused_nodes_fall_back_with_their_reason():
    g = Builder()
    y = g.conv(g.Relu(g.batch_norm(g.conv(g.input(1, 3, 6, 6), 8))), 8)
    first = g.check(y).steps[0]
    assert first.nodes == ("Conv0", "BatchNormalization1", "Relu2")
    program = g.check(y, refused=dict.fromkeys(first.nodes, "it crashed"))
    assert kinds(program) == ["segment", "elementwise", "conv"]
    assert set(reasons(program).values()) == {"it crashed"}
    assert program.steps[0].outputs[0].dtype == "float32"


@pytest.mark.parametrize("flag", [False, True])
def test_a_subgraph_gets_the_values_that_it_captures(tmp_path, flag):
    text = """branches (float[2, 3] x, bool flag) => (float[2, 3] y) <float[1] gain = {3}> {
        kept = Relu(x)
        chosen = If(flag) <
            then_branch = a () => (float[2, 3] scaled) { scaled = Mul(kept, gain) },
            else_branch = b () => (float[2, 3] negated) { negated = Neg(x) }>
        y = Tanh(chosen)
    }"""
    program = lowered(tmp_path, text, {"x": Builder().normal(2, 3), "flag": np.array(flag)})
    assert kinds(program) == ["elementwise", "segment", "elementwise"]
    assert reasons(program) == {"If": "it is control flow"}
    assert not program.steps[1].capturable


def test_a_shape_that_depends_on_data_passes_by_name():
    g = Builder()
    x = g.input(3, 4)
    found = g.Cast(g.NonZero(g.Greater(x, 0.0)), to=1)
    program = g.check(found, g.Add(x, g.ReduceSum(found, keepdims=0)))
    assert kinds(program) == ["elementwise", "segment", "elementwise"]
    assert [tensor.pointer is None for tensor in program.outputs] == [True, False]
    assert reasons(program)["Cast"] == "a shape is not known until the model runs"
    assert not program.steps[1].capturable


def test_float64_falls_back():
    g = Builder()
    pixels = g.input(values=np.array([[200, 100]], np.uint8))
    wide = g.Sqrt(g.input(values=np.array([2.0, 3.0])))
    program = g.check(g.Add(pixels, pixels), g.Div(g.Cast(pixels, to=1), 255.0), wide)
    assert reasons(program) == {"Sqrt": "kernels do not take float64 tensors"}
    assert program.steps[kinds(program).index("segment")].capturable


def test_everything_up_to_the_last_quantiser_is_one_segment():
    g = Builder()
    x = g.input(1, 3, 6, 6)
    for _ in range(3):
        steps = g.QuantizeLinear(g.conv(x, 8), 0.05, np.int8(0))
        x = g.DequantizeLinear(steps, 0.05, np.int8(0))
    refused = {node.name: "refused" for node in g.nodes if node.op_type == "QuantizeLinear"}
    program = g.check(g.conv(x, 8), refused=refused)
    assert kinds(program) == ["segment", "elementwise", "conv"]
    assert "quantised" in reasons(program)["Conv"]


def test_an_empty_part_of_a_concat_is_skipped():
    g = Builder()
    empty = g.input(2, 0)
    program = g.check(g.Concat(empty, g.Relu(g.input(2, 3)), axis=1), g.Neg(empty))
    assert reasons(program) == {"Neg": "a tensor is empty"}


def test_random_numbers_are_never_replayed():
    g = Builder()
    x = g.input(2, 3)
    program = lower(g.variant(g.Add(x, g.RandomNormalLike(x))).model, "cuda", "fp32")
    assert reasons(program) == {"RandomNormalLike": "it draws random numbers"}
    assert not program.steps[0].capturable


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        ("Conv(x, w)", (4, 3, 3, 3)),
        ("Conv<group = 0>(x, w)", (4, 4, 3, 3)),
        ("LayerNormalization(x, w)", (5,)),
        ("SpaceToDepth<blocksize = 4>(x)", ()),
    ],
)
def test_a_node_that_loads_but_cannot_run_is_left_for_onnx_runtime_to_explain(
    tmp_path, call, shape
):
    text = f"wrong (float[1, 4, 6, 6] x) => (float[?, ?, ?, ?] y) {{ y = {call} }}"
    path = save(tmp_path, parse(text, w=np.ones(shape, np.float32)))
    (node,) = lower(load_source(path).variants[0].model, "cpu", "fp32").fallback_nodes
    assert "do not fit together" in node.reason


def test_a_constant_string_output_comes_from_a_segment(tmp_path):
    text = """labels (float[2] x) => (float[2] y, string[2] names)
        <string[2] names = {"cat", "dog"}> { y = Relu(x) }"""
    assert not lowered(tmp_path, text, {"x": Builder().normal(2)}).fallback_nodes
