from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from gputune_flow.devices.device import open_device
from gputune_flow.kernels.catalog import default_config, make_kernel
from gputune_flow.kernels.compile_cache import compile_cached
from gputune_flow.measure.harness import (
    Harness,
    Loaded,
    WrongResultError,
    check_config,
    check_kernel,
)
from gputune_flow.measure.repetition import shorten
from gputune_flow.workloads import RESULT, DeviceSpec, read
from tests.kernels.workload_samples import conv, matmul, op
from tests.measure.faults import followed_by

PRODUCT = matmul("fp32", 24, 32, 48, epilogue="none")


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return open_device(DeviceSpec(request.param))


def sound_kernel(device, workload):
    return make_kernel(workload, device.info, default_config(workload, device.info))


def binary_of(device, kernel):
    return compile_cached(device.info.target, device.info.architecture, kernel.source)


def check_sabotaged(device, workload, statements, **changes):
    kernel = replace(sound_kernel(device, workload), **changes)
    kernel = followed_by(kernel, workload, device.info.target, statements)
    check_kernel(device, workload, kernel, binary_of(device, kernel))


def test_a_harmless_extra_launch_passes(device):
    check_sabotaged(device, PRODUCT, "OUTPUT[5] += 0.0f;")


@pytest.mark.parametrize(
    ("statements", "complaint"),
    [
        ("OUTPUT[37] += 0.002f;", r"1 of 768 elements are wrong; \[1, 5\]"),
        ("OUTPUT[3] = float_from_bits(0x7fc00000u);", r"\[0, 3\] is nan"),
        ("OUTPUT[3] = OUTPUT[-1];", "is unwritten"),
        ("OUTPUT[COUNT] = 0;", "outside the output"),
        ("OUTPUT[-1] = 0;", "outside the output"),
        ("FIRST_INPUT[0] = 7;", "wrote to input 0"),
    ],
)
def test_one_stray_value_is_caught(device, statements, complaint):
    with pytest.raises(WrongResultError, match=complaint):
        check_sabotaged(device, PRODUCT, statements)


def test_a_number_does_not_pass_for_nan(device):
    workload = replace(PRODUCT, epilogue=(op("sqrt", op("sub", -1.0, op("abs", RESULT))),))
    check_sabotaged(device, workload, "")
    with pytest.raises(WrongResultError, match="1 of 768"):
        check_sabotaged(device, workload, "OUTPUT[9] = 0;")


def test_a_large_batch_is_checked_to_its_last_element(device):
    workload = conv("fp32", (32, 8, 40, 40), 32, (1, 1), epilogue="residual")
    assert shorten(workload)[0].shape == (7, 7, 10, 10)
    check_sabotaged(device, workload, "")
    with pytest.raises(WrongResultError, match=r"1 of 1638400 .*\[31, 31, 39, 39\]"):
        check_sabotaged(device, workload, "OUTPUT[COUNT - 1] += 0.01f;")


def test_comparisons_warm_up_in_other_threads(device):
    with ThreadPoolExecutor(6) as threads:
        warming = Harness(device).workspace.warm_up(threads)
    assert [each.exception() for each in warming] == [None] * 6


def test_the_gaps_of_a_strided_output_must_stay_untouched(device):
    workload = matmul("fp32", 8, 16, 16, slices=True)
    gap = workload.outputs[0].offset + 16
    with pytest.raises(WrongResultError, match="outside the output"):
        check_sabotaged(device, workload, f"OUTPUT[{gap}] = 0;")


@pytest.mark.parametrize(
    ("statements", "complaint"),
    [
        ("OUTPUT[0] += 0 * LAST[16383];", "is nan"),  # reads scratch that nobody wrote
        ("LAST[16384] = 0;", "outside its scratch"),
        # Right only on the first run: the second finds the first one's value.
        (
            "if (LAST[16383] == LAST[16383]) OUTPUT[0] = LAST[16383]; LAST[16383] = OUTPUT[0];",
            "wrong",
        ),
    ],
)
def test_scratch_is_poisoned_guarded_and_left_stale(device, statements, complaint):
    with pytest.raises(WrongResultError, match=complaint):
        check_sabotaged(device, PRODUCT, statements, scratch_bytes=65536)


@pytest.mark.parametrize(
    ("precision", "epilogue"),
    [
        ("fp32", op("log", RESULT)),
        ("fp32", op("div", read(2), RESULT)),
        ("fp16", op("exp", op("mul", RESULT, 60.0))),
        ("tf32", op("floor", op("mul", RESULT, 20.0))),
        ("fp16", op("where", op("less", RESULT, read(2)), 100.0, op("sqrt", RESULT))),
    ],
)
def test_a_correct_kernel_passes_with_a_touchy_epilogue(device, precision, epilogue):
    workload = replace(matmul(precision, 200, 160, 96), epilogue=(epilogue,))
    check_config(device, workload, default_config(workload, device.info))


@pytest.mark.parametrize("cold_weights", [False, True])
def test_timing_gives_each_rival_its_own_time(device, cold_weights):
    kernel = sound_kernel(device, PRODUCT)
    rivals = [
        Loaded(PRODUCT, each, device.load(binary_of(device, each)))
        for each in (kernel, replace(kernel, launches=kernel.launches * 200))
    ]
    once, many_times = Harness(device).time(rivals, 5, cold_weights)
    assert 0 < once.seconds < many_times.seconds
