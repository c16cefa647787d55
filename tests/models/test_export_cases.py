"""Patterns from real exports, on inputs that random ones would not reach."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest

import gputune_flow
from gputune_flow.options import ModelOptions
from gputune_flow.pipeline.build_run import run_build
from gputune_flow.pipeline.extract import extract
from gputune_flow.workloads import DeviceSpec
from tests.graph.builder import TOLERANCES, assert_close
from tests.graph.interpreter import plain_session
from tests.models.bundles import ALL_SETTINGS, SETTINGS, runner_of

FOLDER = Path(__file__).parents[1] / "cases" / "exports"
NAMES = sorted(path.stem for path in FOLDER.glob("*.onnx"))
# The widest limit that their own noise may earn. ONNX Runtime's optimiser is 2.3e-2 off the first.
QUANTISED = {"qdq_linear_resize": 2e-2, "nbits_int8_activations": 5e-2}
# The rest are small enough for the emulator, and have a kernel for each node.
LOWERED = [name for name in NAMES if name not in (*QUANTISED, "group_norm_long_rows")]
# The tests of their operators cover the others in the usual run.
USUAL = ("bf16_weights", "contrib_encoder", "fp16_overflow_clamp", "function_older_opset")
SIZES = {"batch": 3, "seq": 37}


def sample_of(name, session):
    if (path := FOLDER / f"{name}.inputs.npz").exists():
        return dict(np.load(path))
    random = np.random.default_rng(0)
    (only,) = session.get_inputs()
    shape = [SIZES.get(size, size) for size in only.shape]
    if only.type == "tensor(uint8)":  # a picture between grey bars
        picture = np.full(shape, 114, np.uint8)
        picture[:, 64:-64] = random.integers(256, size=picture[:, 64:-64].shape)
        return {only.name: picture}
    is_float = only.type == "tensor(float)"
    return {
        only.name: random.standard_normal(shape, "f")
        if is_float
        else random.integers(50, size=shape)
    }


def dimensions_of(name, spell=str):
    inputs = plain_session(FOLDER / f"{name}.onnx").get_inputs()
    named = {size for each in inputs for size in each.shape} & SIZES.keys()
    return [f"{each}={spell(SIZES[each])}" for each in named]


def assert_case_is_right(name, run, precision, limit=0.0):
    session = plain_session(FOLDER / f"{name}.onnx")
    feeds = sample_of(name, session)
    results, truths = run(feeds), session.run(None, feeds)
    if name == "yolo_topk_head":  # near ties swap rows, so all are judged by their scores
        is_same_row = np.isclose(results[0], truths[0], atol=1e-2).all(-1)
        assert is_same_row.mean() > (0.95 if precision == "fp32" else 0.5)
        results, truths = [results[0][..., 4]], [truths[0][..., 4]]
    tolerance = 0 if name == "floor_of_quotient" else max(TOLERANCES[precision], limit)
    assert_close(results, truths, tolerance)


def check_kernels(name, setting, spell):
    run = runner_of(FOLDER / f"{name}.onnx", *setting, dim=dimensions_of(name, spell))
    assert_case_is_right(name, run, setting[1])


@pytest.mark.parametrize("setting", ALL_SETTINGS)
@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.extended] * (x not in USUAL)) for x in LOWERED]
)
def test_the_case_is_right_with_no_fallback(name, setting):
    check_kernels(name, setting, str)


@pytest.mark.extended
@pytest.mark.parametrize("name", LOWERED)
def test_the_case_is_right_within_a_range(name):
    check_kernels(name, ("cpu", "fp32"), lambda size: f"{size}..{size + 1}")


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.extended] * (x in LOWERED)) for x in NAMES]
)
def test_a_build_that_is_checked_on_random_inputs_is_right_on_real_ones(name, setting, tmp_path):
    target, precision = setting
    needs_sample = name == "gqa_growing_cache"  # random lengths are not valid
    options = ModelOptions(
        model=str(FOLDER / f"{name}.onnx"),
        target=target,
        precision=precision,
        dim=dimensions_of(name),
        inputs=[str(FOLDER / f"{name}.inputs.npz")] * needs_sample,
        benchmark=False,
    )
    report = run_build(extract(options), DeviceSpec(target), None, [], tmp_path)
    assert report.bundle, report.shapes[0].accuracy.worst
    limit = min(report.shapes[0].accuracy.worst.limit, QUANTISED[name]) if name in QUANTISED else 0
    run = partial(gputune_flow.load(report.bundle).run, None)
    assert_case_is_right(name, run, precision, limit)
