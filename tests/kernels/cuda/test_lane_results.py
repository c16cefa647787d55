"""Hopper's small tiles, whose lanes store their own sums, alone or in a stack of tiles."""

from dataclasses import replace

import pytest

from gputune_flow.kernels.catalog import make_kernel
from gputune_flow.kernels.cuda.gemm import gemm_wgmma
from gputune_flow.kernels.cuda.gemm.gemm_lane_results import direct_run
from gputune_flow.workloads import Config
from tests.kernels.code_samples import of_bytes
from tests.kernels.cuda.host_gpu import CARDS, check_on_host
from tests.kernels.cuda.kernel_cases import with_moments
from tests.kernels.cuda.test_kernels_on_gpu import check_cases, hopper_or_skip
from tests.kernels.workload_samples import conv, matmul

HOPPER = CARDS["sm_90a"]
USUAL = {"block_rows": 64, "block_columns": 32, "warps_across": 1, "helpers": 0, "stages": 3}
USUAL |= {"split": 1, "sharers": 1, "stacked": 1, "overlap": 2}
PRODUCT = matmul("fp16", 200, 96, 512, epilogue="residual")
PADDED = of_bytes(conv("fp16", (1, 128, 9, 9), 32, pads=(1, 1, 1, 1)))
# A workload, its other knobs, and the run that they give.
WAYS = {
    "whole": (PRODUCT, {"stacked": 2}, 8),
    "past_the_edges": (PRODUCT, {"block_rows": 56, "block_columns": 64}, 8),
    "two_groups": (PRODUCT, {"block_rows": 104, "block_columns": 96, "warps_across": 2}, 4),
    "split": (PRODUCT, {"split": 2, "stacked": 4}, 4),
    "split_unevenly": (PRODUCT, {"split": 3, "block_columns": 64, "stacked": 2}, 2),
    "owners_of_nothing": (PRODUCT, {"split": 4, "block_columns": 16}, 2),
    "bytes": (PADDED, {"split": 2}, 4),
    "too_wide": (PRODUCT, {"block_columns": 96, "split": 2, "stacked": 2}, 0),
}


def cases(card, names=WAYS):
    for workload, knobs, _ in map(WAYS.get, names):
        yield workload, card, Config.of(gemm_wgmma.NAME, USUAL | knobs)


@pytest.mark.parametrize("name", WAYS)
def test_they_are_right_on_the_emulator(name):
    workload, knobs, run = WAYS[name]
    assert direct_run(workload, USUAL | knobs) == run
    (case,) = cases(HOPPER, [name])
    check_on_host(*case)


def test_moments_need_the_whole_tile():
    assert direct_run(with_moments(matmul("fp16", 64, 64, 64)), USUAL) == 0


def test_weights_that_are_large_or_shared_keep_the_usual_order():
    for workload in matmul("fp16", 64, 4096, 4096), replace(PRODUCT, shares_weights=True):
        assert [direct_run(workload, USUAL | {"split": split}) for split in (1, 2)] == [0, 2]


def test_a_stack_is_one_cluster_only_where_its_tiles_have_partners():
    clusters = [make_kernel(*x).launches[0].cluster[0] for x in cases(HOPPER, ["whole", "split"])]
    assert clusters == [1, 8]


@pytest.mark.gpu
def test_they_are_right_on_the_gpu():
    device = hopper_or_skip()
    check_cases(device, list(cases(device.info)))
