"""A conv and the window after it, in one launch."""

from dataclasses import replace

import pytest

from gputune_flow.devices.device import open_device
from gputune_flow.kernels.catalog import default_config, make_kernel
from gputune_flow.kernels.cuda.compiler import compile_source
from gputune_flow.kernels.cuda.patches import patches_mma
from gputune_flow.kernels.template import row, select
from gputune_flow.measure.harness import WrongResultError, check_kernel
from gputune_flow.measure.repetition import shorten
from gputune_flow.workloads import Config, DeviceSpec, Workload
from tests.kernels.cuda.host_gpu import CARDS, HostGpu, check_on_host, compile_for_host
from tests.kernels.cuda.kernel_cases import drawn_configs
from tests.kernels.cuda.patch_cases import RELU6, SILU, pair, pairs, patch_cases, random_pair
from tests.kernels.cuda.test_kernels_on_gpu import check_cases
from tests.kernels.workload_samples import conv

SETUPS = [("sm_90a", "fp16"), ("sm_80", "tf32"), ("sm_90a", "bf16"), ("sm_75", "fp16")]
NAMES = list(pairs("fp16"))


def deep_cases(card, precision):
    """For each number of warps that split the depth, the shortest ring."""
    workload = pairs(precision)["deep"]
    space = patches_mma.space(workload, card)
    for layers in sorted(set(space["warps_deep"])):
        own = select(space, space["warps_deep"] == layers)
        knobs = row(own, (own["stages"] * own["stage_slabs"]).argmin())
        yield workload, card, Config.of(patches_mma.NAME, knobs)


@pytest.mark.parametrize("name", NAMES)
def test_every_pair_is_right(name):
    architecture, precision = SETUPS[NAMES.index(name) % len(SETUPS)]
    for case in patch_cases(CARDS[architecture], precision, 1, [name]):
        check_on_host(*case)


@pytest.mark.extended
@pytest.mark.parametrize(("architecture", "precision"), SETUPS)
@pytest.mark.parametrize("name", NAMES)
def test_every_pair_is_right_and_compiles_in_every_precision(name, architecture, precision):
    for case in patch_cases(CARDS[architecture], precision, 2, [name]):
        check_on_host(*case)
    assert compile_source(make_kernel(*case).source, architecture)


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(x, marks=pytest.mark.extended) for x in range(4, 40))]
)
def test_drawn_pairs_are_right(seed):
    architecture, precision = SETUPS[seed % len(SETUPS)]
    workload, card = random_pair(seed, precision), replace(CARDS[architecture], units=2)
    (config,) = drawn_configs(workload, card, seed)
    check_on_host(workload, card, config)


@pytest.mark.parametrize(("architecture", "precision"), SETUPS)
def test_every_pair_gets_a_default_that_fits_a_small_card(architecture, precision):
    card = replace(CARDS[architecture], fast_memory_bytes=64 << 10)
    for seed in range(60):
        workload = random_pair(seed, precision, (1, 7, 56, 300), (1, 3, 16, 50, 136, 1280))
        (launch,) = make_kernel(workload, card, default_config(workload, card)).launches
        assert launch.shared_bytes <= card.fast_memory_bytes


def test_warps_that_split_the_depth_are_right():
    cases = list(deep_cases(CARDS["sm_90a"], "fp16"))
    assert {config.knobs["warps_deep"] for _, _, config in cases} >= {2, 4}
    for case in cases:
        check_on_host(*case)


def test_an_example_that_repeats_images_and_channels_is_right():
    workload, card = pair(conv("tf32", (12, 8, 12, 12), 168, (1, 1)), RELU6), CARDS["sm_80"]
    assert shorten(workload)[1][-1].keys() == {0, 1}
    check_on_host(workload, card, default_config(workload, card))


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp16", "bf16", "tf32", "fp32"])
def test_they_are_right_on_the_gpu(precision):
    device = open_device(DeviceSpec("cuda"))
    card, cases = device.info, list(patch_cases(device.info, precision, count=2))
    if patches_mma.accepts(cases[0][0], card):
        cases += deep_cases(card, precision)
    for seed in range(10):
        drawn = random_pair(seed, precision)
        cases += [(drawn, card, config) for config in drawn_configs(drawn, card, seed)]
    large = pair(conv(precision, (1, 16, 112, 112), 96, (1, 1)), SILU, strides=(2, 2))
    check_cases(device, [*cases, (large, card, default_config(large, card))])


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("stem_pool", "IS_MAX ? MINUS_INFINITY : 0.0f", "0.0f"),
        ("five_taps", "weights[tap][lane]", "weights[tap == 7 ? 8 : tap][lane]"),
        ("global_pool", "totals[lane] + term", "totals[lane] + (tap < 48) * term"),
        ("inverted_residual", "pair[1] + biases[j][1]", "pair[1] + biases[j][0]"),
    ],
)
def test_the_check_notices_a_small_fault(name, right, wrong):
    workload, card = pairs("fp16")[name], CARDS["sm_80"]
    kernel = make_kernel(workload, card, default_config(workload, card))
    broken = replace(kernel, source=kernel.source.replace(right, wrong))
    with pytest.raises(WrongResultError):
        check_kernel(HostGpu(), workload, broken, compile_for_host(broken))


def test_a_pair_survives_json_and_says_what_it_is():
    named = pairs("fp16")
    assert all(Workload.from_json(each.to_json()) == each for each in named.values())
    assert named["stem_pool"].describe() == "conv 7x7/2 3, then max pool 1x24x7x7"
