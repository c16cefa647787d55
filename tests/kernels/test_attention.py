"""The attention templates of both targets, under masks that let them leave keys out."""

import random

import numpy as np
import pytest

from gputune_flow.devices.device import open_device
from gputune_flow.kernels.catalog import default_config, make_kernel
from gputune_flow.kernels.cuda.attention import attention_mma, attention_short, attention_wgmma
from gputune_flow.kernels.template import row, select
from gputune_flow.measure.harness import check_config
from gputune_flow.measure.repetition import shorten
from gputune_flow.workloads import RESULT, Config, DeviceSpec, read
from tests.kernels.attention_samples import (
    SCALED,
    UNPADDED,
    attention,
    band,
    cases,
    inputs_with,
    masked,
    paddings,
)
from tests.kernels.cpu import running
from tests.kernels.cuda.host_gpu import CARDS, HostGpu, check_on_host, compile_for_host
from tests.kernels.cuda.kernel_cases import drawn_configs
from tests.kernels.cuda.test_kernels_on_gpu import check_all
from tests.kernels.workload_samples import op
from tests.measure.shortcuts import expected_outputs

HOPPER = CARDS["sm_90a"]
USUAL = ("one_tile", "range")
NAMES = [pytest.param(x, marks=[pytest.mark.extended] * (x not in USUAL)) for x in cases("fp16")]
# The cards and knobs of each way through the keys. The CPU's has none.
WAYS = {
    "pipelined": (
        attention_wgmma,
        HOPPER,
        {"block_queries": 128, "block_keys": 64, "pipelined": 1},
    ),
    "in_turn": (attention_wgmma, HOPPER, {"block_queries": 64, "block_keys": 96, "pipelined": 0}),
    "short": (attention_short, HOPPER, {"block_queries": 24}),
    "mma": (attention_mma, CARDS["sm_80"], {"key_warps": 1, "warp_keys": 32, "split": 2}),
    "split": (attention_mma, HOPPER, {"key_warps": 1, "warp_keys": 16, "split": 4}),
    "cpu": None,
}


def precision_of(way):
    return "fp16" if WAYS[way] else "fp32"


def runner(way, workload):
    """A function from inputs to the result."""
    if WAYS[way] is None:
        return lambda inputs: running.run(open_device(DeviceSpec("cpu")), workload, inputs)[0]
    template, card, knobs = WAYS[way]
    space = template.space(workload, card)
    space = select(space, np.all([space[name] == value for name, value in knobs.items()], 0))
    knobs = row(space, random.Random(workload.key).randrange(len(space["overlap"])))
    kernel = make_kernel(workload, card, Config.of(template.NAME, knobs))
    device, binary = HostGpu(), compile_for_host(kernel)
    stream = device.new_stream()
    return lambda x: running.prepare_binary(device, stream, workload, x, kernel, binary)()[0]


def assert_right(result, workload, inputs):
    tolerance = 4e-3 if workload.precision == "fp16" else 1e-5
    np.testing.assert_allclose(result, expected_outputs(workload, inputs)[0], atol=tolerance)


@pytest.mark.parametrize("name", NAMES)
def test_drawn_configs_are_right_on_hopper(name):
    workload = cases("fp16")[name]
    for config in drawn_configs(workload, HOPPER, name):
        check_on_host(workload, HOPPER, config)


@pytest.mark.extended
@pytest.mark.parametrize(("architecture", "precision"), [("sm_80", "tf32"), ("sm_75", "fp32")])
@pytest.mark.parametrize("name", ["grouped", "range", "step", "head_of_27"])
def test_drawn_configs_are_right_on_older_cards(name, architecture, precision):
    workload, card = cases(precision)[name], CARDS[architecture]
    for config in drawn_configs(workload, card, name):
        check_on_host(workload, card, config)


@pytest.mark.parametrize("name", NAMES)
def test_the_cpu_is_right(name):
    workload, device = cases("fp32")[name], open_device(DeviceSpec("cpu"))
    check_config(device, workload, default_config(workload, device.info))


@pytest.mark.parametrize(
    ("name", "way"),
    [
        pytest.param(name, way, marks=[pytest.mark.extended] * (at > 0 or way in ("mma", "split")))
        for at, name in enumerate(("window_padded", "causal_padded", "infinite"))
        for way in WAYS
    ],
)
def test_padding_may_leave_queries_with_no_key(name, way):
    workload = cases(precision_of(way))[name]
    run = runner(way, workload)
    for padding in paddings(workload.depth):
        inputs = inputs_with(workload, padding)
        assert_right(run(inputs), workload, inputs)


@pytest.mark.parametrize("way", [way for way in WAYS if way != "short"])
def test_keys_far_outside_the_band_or_in_the_padding_are_not_used(way):
    scores = masked(op("and", band(400, 900), UNPADDED))
    workload = attention((1, 1, 100, 1000, 16), scores, precision_of(way))
    inputs = inputs_with(workload, np.arange(1000) < 600)
    spoiled = [each.copy() for each in inputs]
    spoiled[2][:, :, :300] = spoiled[2][:, :, 750:] = np.nan
    assert_right(runner(way, workload)(spoiled), workload, inputs)


@pytest.mark.parametrize("way", ["pipelined", "cpu"])
def test_an_input_may_turn_out_to_be_a_bias(way):
    scores = masked(band(), scores=op("add", SCALED, read(3)))
    workload = attention((1, 1, 150, 150, 16), scores, precision_of(way), extra="float32")
    run, at = runner(way, workload), np.arange(150)
    for bias in (at * 0, np.where(at < 90, 0, -np.inf), np.sin(at)):
        inputs = inputs_with(workload, bias.astype(np.float32))
        assert_right(run(inputs), workload, inputs)


def test_only_few_keys_and_few_heads_are_short():
    def is_short(*sizes):
        return default_config(attention(sizes), HOPPER).template == attention_short.NAME

    assert is_short(1, 12, 197, 197, 64) and is_short(1, 8, 4, 512, 64)
    assert not is_short(1, 12, 197, 513, 64) and not is_short(32, 12, 128, 128, 64)


def test_one_query_with_scores_far_above_the_others_spoils_none():
    workload = attention((1, 1, 30, 100, 16))
    inputs = inputs_with(workload)
    inputs[0][0, 0, 3] *= 200
    assert_right(runner("short", workload)(inputs), workload, inputs)


def test_what_the_scores_tell_of_their_mask():
    def found(scores):
        mask = attention((1, 1, 50, 50, 16), scores).mask
        return mask.lowest, mask.highest, mask.scale, mask.reads_inputs

    assert found(op("mul", SCALED, 0.5)) == (None, None, 0.0625, False)
    assert found(masked(op("and", band(-4, 7), UNPADDED))) == (-4, 7, 0.125, True)
    assert found(masked(band(), scores=op("tanh", RESULT))) == (None, 0, None, False)
    assert found(op("tanh", masked(band()))) == (None, None, None, False)
    assert found(op("mul", masked(band()), -1.0)) == (None, None, None, False)


def test_only_the_band_counts_as_work():
    assert attention((1, 1, 50, 50, 16)).flops == 4 * 16 * 50 * 50
    assert attention((1, 1, 50, 50, 16), masked(band())).flops == 4 * 16 * 50 * 51 // 2


@pytest.mark.parametrize("scores", [SCALED, masked(band())])
def test_a_large_example_repeats_heads_and_is_still_right(scores):
    workload = attention((1, 24, 520, 520, 16), scores, "fp32", key_heads=12)
    short, _ = shorten(workload)
    assert short.shape[1] == 2 * short.inputs[1].shape[1] < 24
    assert (short.shape[2] == 520) == workload.mask.has_band
    device = open_device(DeviceSpec("cpu"))
    check_config(device, workload, default_config(workload, device.info))


@pytest.mark.gpu
def test_drawn_configs_are_right_on_the_gpu():
    device = open_device(DeviceSpec("cuda"))
    check_all(device, cases("fp16"), device.info, count=2)
