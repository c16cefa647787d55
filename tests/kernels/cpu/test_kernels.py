import shutil
from dataclasses import replace

import numpy as np
import pytest

from gputune_flow.devices.cpu.levels import X86_LEVELS
from gputune_flow.kernels.catalog import default_config, make_kernel, templates_for
from gputune_flow.kernels.cpu.compiler import compile_source
from gputune_flow.measure.harness import check_config, check_kernel
from gputune_flow.workloads import RESULT, Attention, Config, Operand, Workload
from tests.kernels.cpu.running import configs_of, drawn_config
from tests.kernels.workload_samples import (
    NAMES,
    conv,
    matmul,
    op,
    random_conv,
    random_matmul,
    samples,
)

ONE_OF_EACH_TEMPLATE = (
    "conv_3x3",
    "conv_transposed",
    "conv_depthwise",
    "pool_max",
    "attention_infinite_mask",
    "normalize_softmax",
    "reduce_rows_max",
    "elementwise_functions",
)
HEADS = Operand.dense((1, 2, 7, 5001), "float32")
# Several blocks, passes and panels, each with a remainder.
LARGER = {
    "conv": conv("fp32", (2, 136, 13, 11), 40, strides=(1, 2), pads=(1, 1, 1, 1)),
    "transposed": conv("fp32", (1, 48, 9, 7), 20, (4, 3), (2, 3), (1, 0, 2, 1), transposed=True),
    "matmul": matmul("fp32", 227, 75, 1300, epilogue="residual"),
    "prime_depth": matmul("fp32", 40, 33, 1031, constant_weights=False),
    "depthwise": conv("fp32", (1, 203, 9, 9), 203, pads=(1, 1, 1, 1), groups=203),
    "wide_heads": Workload(Attention(op("mul", RESULT, 0.01)), (HEADS,) * 3, (HEADS,)),
}


def few_of(count, usual):
    """Seeds, of which the usual run takes only the first ones."""
    rare = pytest.mark.extended
    return [pytest.param(seed, marks=() if seed < usual else rare) for seed in range(count)]


def check_drawn_configs(device, workload, seed):
    for template in templates_for(workload, device.info):
        check_config(device, workload, drawn_config(template.NAME, workload, device.info, seed))


@pytest.mark.parametrize("name", NAMES)
def test_default_config_is_right(device, name):
    workload = samples("fp32")[name]
    check_config(device, workload, default_config(workload, device.info))


@pytest.mark.parametrize("name", NAMES)
def test_drawn_config_is_right_on_float16_storage(device, name):
    check_drawn_configs(device, samples("fp16")[name], name)


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.extended] * (x != "conv_3x3")) for x in NAMES]
)
def test_drawn_config_is_right_on_bfloat16_storage(device, name):
    check_drawn_configs(device, samples("bf16")[name], name)


@pytest.mark.parametrize("seed", few_of(80, 10))
@pytest.mark.parametrize("draw", [random_conv, random_matmul])
def test_drawn_workload_is_right(device, draw, seed):
    check_drawn_configs(device, draw(seed, "fp32" if seed % 4 else "fp16"), seed)


@pytest.mark.parametrize("seed", few_of(8, 2))
@pytest.mark.parametrize("name", LARGER)
def test_larger_workload_is_right(device, name, seed):
    check_drawn_configs(device, LARGER[name], seed)


@pytest.mark.parametrize("architecture", [*X86_LEVELS, "aarch64-linux"])
def test_spaces_hold_their_default_and_have_finite_features(device, architecture):
    info = replace(device.info, architecture=architecture, units=7)
    for workload in (*samples("fp32").values(), *LARGER.values()):
        for template in templates_for(workload, info):
            configs = configs_of(template.NAME, workload, info)
            assert len(set(configs)) == len(configs)
            assert Config.of(template.NAME, template.default(workload, info)) in configs
            features = template.features(workload, info, template.space(workload, info))
            for column in features.values():
                assert column.shape == (len(configs),) and np.isfinite(column).all()


@pytest.mark.extended
@pytest.mark.parametrize("name", ONE_OF_EACH_TEMPLATE)
@pytest.mark.parametrize("architecture", X86_LEVELS)
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_other_compilers_and_instruction_sets(device, monkeypatch, compiler, architecture, name):
    if not shutil.which(compiler) or not device.can_run("x86-64"):
        pytest.skip(f"needs {compiler} on x86-64")
    monkeypatch.setenv("CC", compiler)
    workload, info = samples("fp32")[name], replace(device.info, architecture=architecture)
    kernel = make_kernel(workload, info, default_config(workload, info))
    # Wider vectors are still right when they are built from this processor's instructions.
    runnable = architecture if device.can_run(architecture) else device.info.architecture
    check_kernel(device, workload, kernel, compile_source(kernel.source, runnable))
    if runnable != architecture:
        assert compile_source(kernel.source, architecture).startswith(b"\x7fELF")
