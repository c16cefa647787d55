"""Accuracy, and the values that random inputs never reach."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from scipy import special

from gputune_flow.measure.harness import check_config
from gputune_flow.workloads import Elementwise, Normalize, Operand, Pool, Reduce, Workload, read
from tests.kernels.cpu.running import configs_of, random_inputs, run
from tests.kernels.workload_samples import NCHW, NHWC, conv, matmul, op
from tests.measure.shortcuts import expected_outputs


def apply(device, expression, values, dtype="float32"):
    views = [(Operand.dense(values.shape, each),) for each in (values.dtype.name, dtype)]
    return run(device, Workload(Elementwise(), *views, (expression,)), [values])[0]


def winograd_config(workload, info, square):
    configs = configs_of("winograd", workload, info)
    return next(config for config in configs if config.knobs["square"] == square)


@pytest.mark.parametrize(
    ("name", "truth"),
    [("exp", np.exp), ("tanh", np.tanh), ("erf", special.erf), ("sigmoid", special.expit)],
)
def test_function_is_accurate_over_its_whole_range(device, name, truth):
    sizes = [np.geomspace(1e-30, 3e38, 20_000), np.linspace(0, 110, 200_000), [np.inf, np.nan]]
    values = np.concatenate([*sizes, *map(np.negative, sizes)]).astype(np.float32)
    with np.errstate(over="ignore"):
        expected = truth(values.astype(np.float64)).astype(np.float32)
    found = apply(device, op(name, read(0)), values)
    np.testing.assert_allclose(found, expected, rtol=1.5e-6, atol=1e-38)


def test_every_half_converts_exactly(device):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    np.testing.assert_array_equal(apply(device, read(0), halves), halves.astype(np.float32))


def test_bfloat16_converts_exactly_and_rounds_to_the_nearest(device):
    uppers = np.arange(1 << 16, dtype=np.uint32) << 16
    every = (uppers >> 16).astype(np.uint16).view(bfloat16)
    np.testing.assert_array_equal(apply(device, read(0), every).view(np.uint32), uppers)
    values = (uppers[:, None] + np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])).view(np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        expected = values.ravel().astype(bfloat16).astype(np.float32)
    found = apply(device, read(0), values.ravel(), "bfloat16")
    np.testing.assert_array_equal(found.astype(np.float32), expected)


def test_floats_round_to_the_nearest_half(device):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = np.append((halves[:-1] + halves[1:]) / 2, np.float32(65520))
    beside = [np.nextafter(ties, np.float32(side)) for side in (0, np.inf)]
    values = np.concatenate([halves, ties, *beside, np.float32([1e9, np.inf, np.nan])])
    values = np.concatenate([values, -values])
    with np.errstate(over="ignore"):
        expected = values.astype(np.float16)
    np.testing.assert_array_equal(apply(device, read(0), values, "float16"), expected)


@pytest.mark.parametrize(
    ("operation", "shape"),
    [
        (Pool("max", (2, 2), (2, 2)), (1, 9, 3, 10)),
        (Reduce("max"), (1, 9, 6)),
        (Reduce("min"), (1, 9)),
        (Normalize("softmax"), (1, 9, 6, 20)),
    ],
)
@pytest.mark.parametrize("order", [NCHW, NHWC])
def test_nan_and_infinity_are_passed_on(device, operation, shape, order):
    image = Operand.dense((1, 9, 6, 20), "float32", order)
    workload = Workload(operation, (image,), (Operand.dense(shape, "float32"),))
    (values,) = random_inputs(workload)
    values[0, 0, 0, 0] = values[0, 8, 5, 19] = np.nan
    values[0, 1, 2, 3], values[0, 2, 2, 3], values[0, 3] = np.inf, -np.inf, -np.inf
    (found,), (expected,) = run(device, workload, [values]), expected_outputs(workload, [values])
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def test_long_sums_keep_their_accuracy(device):
    total = Workload(Reduce("sum"), *((Operand.dense(x, "float32"),) for x in [(1 << 22,), ()]))
    tenths = np.full(1 << 22, 0.1, np.float32)
    assert run(device, total, [tenths])[0] == pytest.approx(0.1 * (1 << 22), rel=2e-6)
    product = matmul("fp32", 2, 8, 1 << 16, epilogue="none")
    factors = [np.abs(each) for each in random_inputs(product)]
    expected = factors[0].astype(np.float64) @ factors[1]
    np.testing.assert_allclose(run(device, product, factors)[0], expected, rtol=2e-6)


@pytest.mark.parametrize("square", [2, 4])
def test_winograd_is_accurate_and_confines_nan_and_infinity(device, square):
    workload = conv("fp32", (1, 256, 10, 9), 32, pads=(1, 1, 1, 1), epilogue="none")
    inputs = random_inputs(workload)
    inputs[0][0, 5, 0, 2], inputs[0][0, 200, 2, 7] = np.nan, np.inf
    (found,) = run(device, workload, inputs, winograd_config(workload, device.info, square))
    (expected,) = expected_outputs(workload, inputs)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(found[~finite], expected[~finite])
    assert np.linalg.norm(found[finite] - expected[finite]) < 5e-6 * np.linalg.norm(
        expected[finite]
    )


@pytest.mark.parametrize("square", [2, 4])
def test_winograd_takes_any_layout_and_padding(device, square):
    options = {"orders": (NCHW, NHWC), "epilogue": "two_outputs", "slices": True}
    workload = conv("fp16", (2, 32, 6, 7), 48, pads=(0, 2, 1, 0), **options)
    check_config(device, workload, winograd_config(workload, device.info, square))
