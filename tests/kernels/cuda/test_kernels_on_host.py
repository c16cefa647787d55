"""The CUDA templates' source, run on the emulated GPU."""

from dataclasses import replace

import pytest

from gputune_flow.kernels.catalog import default_config, make_kernel
from gputune_flow.measure.harness import WrongResultError, check_kernel
from gputune_flow.workloads import Config
from tests.kernels.cuda.host_gpu import CARDS, HostGpu, check_on_host, compile_for_host
from tests.kernels.cuda.kernel_cases import cliff_cases, drawn_configs, persistent_cases, workloads
from tests.kernels.workload_samples import random_conv, random_matmul

SETUPS = [("sm_90a", "fp16"), ("sm_80", "tf32"), ("sm_75", "fp32")]
NAMES = list(workloads("fp16"))


def check_drawn(workload, architecture, seed, count=1):
    card = CARDS[architecture]
    configs = drawn_configs(workload, card, seed, count)
    assert configs
    for config in configs:
        check_on_host(workload, card, config)


@pytest.mark.parametrize("name", NAMES)
def test_every_sample_is_right(name):
    architecture, precision = SETUPS[NAMES.index(name) % len(SETUPS)]
    check_drawn(workloads(precision)[name], architecture, name)


@pytest.mark.extended
@pytest.mark.parametrize(("architecture", "precision"), SETUPS)
@pytest.mark.parametrize("name", NAMES)
def test_every_sample_is_right_in_every_precision(name, architecture, precision):
    check_drawn(workloads(precision)[name], architecture, name + precision)


@pytest.mark.parametrize(("architecture", "precision"), [*SETUPS, ("sm_90a", "fp32")])
@pytest.mark.parametrize("name", ["conv_deep", "conv_deep_strided", "matmul_deep"])
def test_rings_and_split_depth_are_right(name, architecture, precision):
    check_drawn(workloads(precision)[name], architecture, architecture, count=1)


@pytest.mark.parametrize("precision", ["fp16", "tf32"])
def test_persistent_blocks_are_right(precision):
    for case in persistent_cases(CARDS["sm_90a"], precision, count=2):
        check_on_host(*case)


@pytest.mark.parametrize(
    ("architecture", "precision", "count"),
    [(*SETUPS[0], 0), *(pytest.param(*x, 2, marks=pytest.mark.extended) for x in SETUPS)],
)
def test_cures_for_cliffs_are_right(architecture, precision, count):
    for case in cliff_cases(CARDS[architecture], precision, count):
        check_on_host(*case)


@pytest.mark.parametrize("draw", [random_conv, random_matmul])
@pytest.mark.parametrize("seed", range(6))
def test_drawn_shapes_are_right(draw, seed):
    architecture, precision = SETUPS[seed % len(SETUPS)]
    check_drawn(draw(seed, precision), architecture, seed)


@pytest.mark.parametrize(
    "removed", ["wait_for_copies<AHEAD - 1>();", "sync_block();\n    if (AHEAD"]
)
def test_the_emulator_notices_missing_synchronisation(removed):
    workload, card = workloads("fp16")["matmul_deep"], CARDS["sm_80"]
    knobs = default_config(workload, card).knobs | {"split": 1, "stages": 2, "stage_slabs": 1}
    kernel = make_kernel(workload, card, Config.of("gemm_mma", knobs))
    broken = replace(kernel, source=kernel.source.replace(removed, removed.partition(";")[2]))
    with pytest.raises(WrongResultError):
        check_kernel(HostGpu(), workload, broken, compile_for_host(broken))
