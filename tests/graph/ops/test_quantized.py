"""Quantised operators, against ONNX Runtime."""

import itertools
import re

import numpy as np
import onnx_ir as ir
import pytest

import gputune_flow
from gputune_flow.graph.lowering import lower
from gputune_flow.graph.program import KernelStep
from gputune_flow.source import load_source, unsigned_weights
from gputune_flow.workloads import Conv, Matmul, constant
from tests.graph.builder import TOLERANCES, Builder, assert_close, kinds
from tests.graph.interpreter import interpret, plain_session
from tests.kernels.workload_samples import storage
from tests.models.bundles import extract_all
from tests.runtime.building import write_build

CASES = {}


def case(*settings):
    """A graph for each setting. It returns its output, and the types that its products take."""

    def register(build):
        for setting in settings or [()]:
            name = "-".join(map(str, (build.__name__, *setting)))
            CASES[name] = lambda g, setting=setting: build(g, *setting)
        return build

    return register


def codes(g, dtype, *shape, bits=8):
    lowest = 0 if dtype.startswith("u") else -(2 ** (bits - 1))
    values = g.random.integers(lowest, lowest + 2**bits, shape)
    return np.asarray(values).astype(ir.DataType[dtype.upper()].numpy())


def weights(g, dtype, *shape):
    """Of 7 bits: without VNNI, ONNX Runtime's products saturate."""
    return codes(g, dtype, *shape, bits=7)


def scales(g, size, *shape):
    return np.asarray(size * g.random.uniform(0.7, 1.4, shape), np.float32)


def middling(g, dtype):
    return np.asarray(g.random.integers(-20, 20) + 128 * (dtype == "uint8"), dtype)


def rounded(g, x, dtype, parameters=None):
    parameters = parameters or (scales(g, 0.03), middling(g, dtype))
    return g.DequantizeLinear(g.QuantizeLinear(x, *parameters), *parameters)


def stored_weights(g, dtype, shape, axis=None):
    own = () if axis is None else (shape[axis],)
    zeros = np.zeros(own, dtype) if dtype == "int8" else weights(g, dtype, *own) // 8 + 56
    steps = scales(g, (np.prod(shape) / shape[axis or 0]) ** -0.5 / 40, *own)
    return g.DequantizeLinear(weights(g, dtype, *shape), steps, zeros, axis=axis or 0)


def qdq_conv(g, x, dtype, filters, group=1, window=3, axis=0, **attributes):
    shape = (filters, x.shape[1] // group, *[window] * (x.rank - 2))
    attributes.setdefault("pads", [window // 2] * 2 * (x.rank - 2))
    filters = stored_weights(g, dtype, shape, axis)
    return g.Conv(x, filters, g.normal(shape[0]), group=group, **attributes)


BYTES = [("uint8", "int8")]
PAIRS = [("uint8", "int8"), ("int8", "int8"), ("uint8", "uint8")]


@case(*PAIRS)
def qdq_network(g, left, right):
    shared = (scales(g, 0.03), middling(g, left))
    x = rounded(g, g.input(2, 3, 11, 9), left)
    x = rounded(g, g.Relu(qdq_conv(g, x, right, 8, strides=[2, 1])), left, shared)
    x = rounded(g, g.MaxPool(x, kernel_shape=[2, 3], pads=[0, 1, 0, 1]), left, shared)
    branch = rounded(g, qdq_conv(g, x, right, 8, group=8), left)
    branch = rounded(g, qdq_conv(g, branch, right, 8, window=1, axis=None), left)
    x = rounded(g, g.Concat(rounded(g, g.Add(x, branch), left), branch, axis=1), left)
    x = rounded(g, qdq_conv(g, x, right, 6, group=2, dilations=[2, 1]), left)
    x = g.Flatten(rounded(g, g.GlobalAveragePool(x), left))
    return g.Gemm(x, stored_weights(g, right, (5, 6), 0), g.normal(5), transB=1), BYTES


@case()
def qdq_with_transposed_weights(g):
    x = rounded(g, g.input(2, 5, 13), "int8")
    return g.MatMul(x, g.Transpose(stored_weights(g, "int8", (7, 13), 0))), BYTES


@case((1, 1), (3, 1), (3, 5))
def qdq_conv_by_axes(g, axes, groups):
    image = rounded(g, g.input(2, 5, *[4] * axes), "uint8")
    return qdq_conv(g, image, "uint8", 5, groups), BYTES


@case()
def scales_along_the_depth_leave_floats(g):
    x = rounded(g, g.input(5, 16), "uint8")
    return g.MatMul(x, stored_weights(g, "int8", (16, 7), 0)), [("float32", "float32")]


@case(("uint8",), ("int8",), ("uint16",), ("int16",))
def ties_and_saturation(g, dtype):
    halves = np.arange(-600, 600, dtype=np.float32).reshape(2, 3, -1) / 2
    x = g.input(values=np.where(halves % 7 == 0, halves * 1e9, halves))
    return g.QuantizeLinear(x, np.float32([1, 0.5, 2]), np.array([0, 3, 100], dtype)), []


@case()
def activations_in_blocks(g):
    parameters = (scales(g, 0.03, 3, 3, 2), codes(g, "int8", 3, 3, 2, bits=4))
    steps = g.QuantizeLinear(g.input(3, 10, 2), *parameters, axis=1, block_size=4)
    return g.DequantizeLinear(steps, *parameters, axis=1, block_size=4), []


@case(("int8",), ("uint8",))
def dynamic_matmul(g, right):
    x, scale, zero = g.DynamicQuantizeLinear(g.input(2, 5, 37), outputs=3)
    sums = g.MatMulInteger(x, weights(g, right, 37, 9), zero, weights(g, right, 9))
    return g.Mul(g.Cast(sums, to=1), g.Mul(scale, scales(g, 0.01, 9))), BYTES


@case((0.0,), (-1.0,), (1.0,))
def dynamic_range_on_one_side(g, sign):
    x = g.input(values=np.abs(g.normal(3, 7)) * np.float32(sign))
    return g.DequantizeLinear(*g.DynamicQuantizeLinear(x, outputs=3)), []


@case(("int8",), ("uint8",))
def dynamic_conv(g, right):
    x, _, zero = g.DynamicQuantizeLinear(g.input(2, 6, 7, 5), outputs=3)
    filters, own_zero = weights(g, right, 4, 3, 3, 2), weights(g, right)
    return g.ConvInteger(x, filters, zero, own_zero, group=2, pads=[1, 0, 2, 1]), BYTES


@case(*PAIRS)
def integer_matmul_of_inputs(g, left, right):
    sides = g.input(values=codes(g, left, 2, 3, 5, 7)), g.input(values=weights(g, right, 3, 7, 6))
    zeros = (g.input(values=codes(g, each)) for each in (left, right))
    return g.MatMulInteger(*sides, *zeros), BYTES


@case(*PAIRS)
def qlinear_network(g, left, right):
    def parameters():
        return scales(g, 0.05), middling(g, left)

    def weighted(*shape, own=()):
        zeros = np.full(own, 64 * (right == "uint8"), right)
        return weights(g, right, *shape), scales(g, 0.002, *own), zeros

    first, second, third, fourth = (parameters() for _ in range(4))
    x = g.input(values=codes(g, left, 1, 5, 8, 7))
    bias = g.random.integers(-9000, 9000, 6, np.int32)
    x = g.QLinearConv(x, *first, *weighted(6, 5, 3, 3, own=(6,)), *second, bias, pads=[1] * 4)
    x = g.MaxPool(x, kernel_shape=[2, 2])
    y = g.QLinearMatMul(x, *second, *weighted(6, 6), *third)
    x = g.fused("QLinearAdd", x, *second, y, *third, *fourth)
    x = g.fused("QLinearConcat", *first, x, *fourth, y, *third, axis=1)
    x = g.fused(
        "QLinearMul", x, *first, g.fused("QLinearSigmoid", x, *first, *third), *third, *first
    )
    x = g.Flatten(g.fused("QLinearGlobalAveragePool", x, *first, *second))
    return g.fused("QGemm", x, *second, *weighted(6, 12, own=(6,)), bias, transB=1), BYTES


@case()
def fused_dynamic_matmuls(g):
    right = (weights(g, "int8", 20, 20), scales(g, 0.01, 20))
    x = g.fused("DynamicQuantizeMatMul", g.input(3, 20), *right, None, g.normal(20))
    x, scale, zero = g.DynamicQuantizeLinear(x, outputs=3)
    return g.fused("MatMulIntegerToFloat", x, right[0], scale, right[1], zero), BYTES


@case((4, 64, "none", 0), (4, 40, "packed", 0), (4, 64, "float", 0), (8, 64, "packed", 0))
@case((4, 64, "none", 4), (4, 96, "packed", 4), (4, 64, "float", 4), (8, 64, "none", 4))
def nbits(g, bits, depth, zeros, accuracy):
    blocks = -(-depth // 32)
    given = {
        "none": None,
        "packed": codes(g, "uint8", 11, -(-blocks * bits // 8)),
        "float": scales(g, 8, 11, blocks),
    }[zeros]
    right = (codes(g, "uint8", 11, blocks, 4 * bits), scales(g, 0.1, 11, blocks), given)
    sizes = {"K": depth, "N": 11, "bits": bits, "block_size": 32, "accuracy_level": accuracy}
    product = g.fused("MatMulNBits", g.input(2, 3, depth), *right, None, g.normal(11), **sizes)
    return product, [("float32", f"uint{bits}")]


@case(("int4", 0, 16), ("uint4", 0, 16), ("int8", 0, 8), ("int4", 1, 16), ("int4", 0, 12))
def blocked_weights(g, dtype, axis, block):
    shape, bits = [40, 24], int(dtype[-1])
    stored = codes(g, dtype, *shape, bits=bits)
    shape[axis] = -(-shape[axis] // block)
    parameters = (scales(g, 0.1, *shape), codes(g, dtype, *shape, bits=bits))
    right = g.DequantizeLinear(stored, *parameters, axis=axis, block_size=block)
    is_packed = axis == 0 and block % 8 == 0
    return g.MatMul(g.input(3, 40), right), [("float32", f"uint{bits}" if is_packed else "float32")]


ON_CODES = {
    "leaky": lambda g, x, new: g.fused("QLinearLeakyRelu", x, *new(), *new(), alpha=0.1),
    "no_zero_points": lambda g, x, new: g.fused(
        "QLinearSigmoid", x, new()[0], None, new()[0], None
    ),
    "softmax": lambda g, x, new: g.fused(
        "QLinearSoftmax", x, *new(), np.float32(1 / 255), new()[1], axis=1, opset=21
    ),
    "where": lambda g, x, new: g.fused(
        "QLinearWhere", g.input(values=x.array[0, 0] > 9), x, *new(), x, *new(), *new()
    ),
    "pool": lambda g, x, new: g.fused(
        "QLinearAveragePool", x, *new(), *new(), kernel_shape=[3, 2], pads=[1] * 4, channels_last=1
    ),
    "nearest": lambda g, x, new: g.Resize(x, None, np.float32([1, 1, 2, 1.5])),
}


@case(*itertools.product(ON_CODES, ("uint8", "int8")))
def operator_on_codes(g, name, dtype):
    x = g.input(values=codes(g, dtype, 2, 8, 7, 6))
    return ON_CODES[name](g, x, lambda: (scales(g, 0.05), middling(g, dtype))), []


def built(name, seed=0):
    g = Builder(opset=21, seed=seed)
    output, pairs = CASES[name](g)
    return g, output, pairs


def products(program):
    workloads = (step.workload for step in program.steps if isinstance(step, KernelStep))
    return [each for each in workloads if isinstance(each.operation, Conv | Matmul)]


@pytest.mark.parametrize("name", CASES)
def test_the_lowering_is_right_and_multiplies_codes(name):
    g, output, pairs = built(name)
    program = lower(g.variant(output).model, "cpu", "fp32")
    assert not program.fallback_nodes
    assert {tuple(x.dtype for x in each.inputs[:2]) for each in products(program)} == set(pairs)
    assert_close(interpret(program, g.feeds), [output.array], 1e-5)


@pytest.mark.extended
@pytest.mark.parametrize("name", CASES)
def test_the_bundle_is_right(name, tmp_path):
    g, output, _ = built(name)
    np.savez(tmp_path / "sample.npz", **g.feeds)
    path = g.save(tmp_path / "model.onnx", output)
    (extracted,) = extract_all([path], inputs=[str(tmp_path / "sample.npz")])
    model = gputune_flow.load(write_build(extracted, tmp_path / "model.gputune"))
    assert_close(model.run(None, g.feeds), plain_session(path).run(None, g.feeds), 1e-5)


@pytest.mark.parametrize("name", [name for name in CASES if "matmul" in name or "network" in name])
def test_with_weights_of_all_eight_bits_the_truth_is_exact(name, tmp_path, monkeypatch):
    monkeypatch.setattr(unsigned_weights, "products_saturate", lambda: True)
    monkeypatch.setitem(globals(), "weights", codes)
    g, output, _ = built(name)
    source = load_source(str(g.save(tmp_path / "model.onnx", output)))
    exact = interpret(lower(source.variants[0].model, "cpu", "fp32"), g.feeds)
    assert_close(plain_session(source.path).run(None, g.feeds), exact, 1e-5)


@pytest.mark.parametrize("left", ["uint8", "int8"])
def test_values_stay_bytes_between_layers(left):
    g, output, _ = built(f"qdq_network-{left}-int8")
    program = lower(g.variant(output).model, "cpu", "fp32")
    assert kinds(program) == ["elementwise", "conv", "pool", *["conv"] * 3, "reduce", "matmul"]
    stored = [{x.dtype for x in step.workload.outputs} for step in program.steps]
    assert stored == [*[{"uint8"}] * 5, {"float32"}, {"uint8"}, {"float32"}]


def test_only_codes_are_divided_by_a_scale_after_a_product():
    g, output, _ = built("qdq_network-uint8-int8")
    convs = [x for x in lower(g.variant(output).model, "cpu", "fp32").workloads if x.kind == "conv"]
    nodes = (node for each in convs for root in each.epilogue for node in root.walk())
    quantisers = [node.args for node in nodes if node.op == "quantize_uint8"]
    found = {
        (any(y.op == "dequantize" for y in x.walk()), s == constant(1.0)) for x, s, _ in quantisers
    }
    assert found == {(False, True), (True, False)}


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith(("q", "nbits"))][::2])
def test_other_scales_and_zero_points_make_the_same_tasks(name):
    first, second = (built(name, seed) for seed in (1, 2))
    programs = [lower(g.variant(output).model, "cpu", "fp32") for g, output, _ in (first, second)]
    assert programs[0].workloads == programs[1].workloads


@pytest.mark.parametrize("precision", ["tf32", "fp16"])
@pytest.mark.parametrize(
    "name", ["qdq_network-int8-int8", "dynamic_matmul-int8", "nbits-4-64-none-0"]
)
def test_the_gpu_takes_the_same_products(name, precision):
    g, output, pairs = built(name)
    program = lower(g.variant(output).model, "cuda", precision)
    assert not program.fallback_nodes
    expected = {(storage(precision) if left == "float32" else left, right) for left, right in pairs}
    assert {tuple(x.dtype for x in each.inputs[:2]) for each in products(program)} == expected
    assert_close(interpret(program, g.feeds), [output.array], TOLERANCES[precision])


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_a_zero_point_that_spells_a_relu_costs_nothing(dtype):
    g = Builder()
    lowest = (scales(g, 0.03), np.asarray(np.iinfo(dtype).min, dtype))
    image = rounded(g, g.input(2, 8, 6, 6), dtype, lowest)
    output = rounded(g, qdq_conv(g, image, "int8", 8), dtype, lowest)
    program = lower(g.variant(output).model, "cuda", "tf32")
    (conv,) = products(program)
    assert not conv.operation.filled
    assert "int32" not in {operand.dtype for operand in conv.inputs}
    assert_close(interpret(program, g.feeds), [output.array], TOLERANCES["tf32"])


@pytest.mark.parametrize(("sizes", "divides"), [((317, 291, 533), False), ((300, 300, 600), True)])
def test_a_sum_of_codes_is_divided_exactly_where_its_scales_make_ties(sizes, divides):
    g = Builder()
    first, second, result = ((np.float32(size / 1e4), np.asarray(128, "uint8")) for size in sizes)
    terms = (rounded(g, g.input(64, 64), "uint8", each) for each in (first, second))
    output = rounded(g, g.Add(*terms), "uint8", result)
    program = lower(g.variant(output).model, "cpu", "fp32")
    roots = (root for workload in program.workloads for root in workload.epilogue)
    of_sums = (x for root in roots for x in root.walk() if x.op == "quantize_uint8")
    (scale,) = (x.args[1] for x in of_sums if x.args[0].op == "add")
    assert (scale != constant(1.0)) == divides
    assert_close(interpret(program, g.feeds), [output.array], 1e-3)


def test_the_gpu_does_not_round_the_input_of_four_bit_weights():
    g, output, _ = built(next(name for name in CASES if re.fullmatch("nbits-4-.*-4", name)))
    programs = (lower(g.variant(output).model, target, "fp32") for target in ("cpu", "cuda"))
    assert [products(each)[0].operation.rounds_left for each in programs] == [True, False]


def test_the_range_of_a_large_tensor_is_found_row_by_row():
    g = Builder()
    outputs = g.DynamicQuantizeLinear(g.input(300, 256), outputs=3)
    program = lower(g.variant(*outputs).model, "cuda", "tf32")
    assert {each.depth for each in program.workloads if each.kind == "reduce"} == {256, 300}
    assert_close(interpret(program, g.feeds), [each.array for each in outputs], 1e-6)
