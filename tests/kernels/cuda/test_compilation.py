"""NVRTC builds every template for every architecture that it claims. No GPU is needed."""

from dataclasses import replace

import pytest

from gputune_flow.devices.cuda.architecture import runs_on
from gputune_flow.errors import CompileError
from gputune_flow.kernels.catalog import all_templates, default_config, make_kernel, templates_for
from gputune_flow.kernels.cuda.compiler import compile_source
from gputune_flow.workloads import Config
from tests.kernels.cuda.host_gpu import CARDS
from tests.kernels.cuda.kernel_cases import cliffs, workloads
from tests.kernels.workload_samples import PRECISIONS, conv, matmul

WARPGROUPS = {
    "gemm_teams",
    "gemm_wgmma",
    "narrow_teams",
    "padded_teams",
    "padded_wgmma",
    "narrow_wgmma",
    "attention_short",
    "attention_wgmma",
}
UNCLAIMED = {
    "sm_75": {
        "gemm_mma",
        "gemm_vector",
        "narrow_mma",
        "narrow_strips",
        "gemm_code_vector",
        "few_channels",
        "patches_mma",
        "gemm_strips",
        "attention_mma",
        *WARPGROUPS,
    },
    "sm_80": WARPGROUPS,
    "sm_90a": set(),
}


@pytest.mark.parametrize("architecture", CARDS)
def test_every_template_compiles(architecture):
    card, compiled = CARDS[architecture], set()
    for precision in PRECISIONS:
        special = (each for named in cliffs(precision).values() for each in named.values())
        for workload in (*workloads(precision).values(), *special):
            for template in templates_for(workload, card):
                if (template.NAME, workload.kind, precision) not in compiled:
                    config = Config.of(template.NAME, template.default(workload, card))
                    source = make_kernel(workload, card, config).source
                    assert compile_source(source, architecture).startswith(b"\x7fELF")
                    compiled.add((template.NAME, workload.kind, precision))
    names = {name for name, _, _ in compiled}
    assert names == set(all_templates("cuda")) - UNCLAIMED[architecture]


@pytest.mark.parametrize("architecture", CARDS)
@pytest.mark.parametrize("precision", PRECISIONS)
def test_huge_workloads_get_a_default_that_fits(architecture, precision):
    card = CARDS[architecture]
    for workload in (
        matmul(precision, 1, 250_000, 8192),
        matmul(precision, 2**20, 2048, 3),
        conv(precision, (64, 512, 224, 224), 512, pads=(1, 1, 1, 1)),
    ):
        kernel = make_kernel(workload, card, default_config(workload, card))
        assert kernel.launches[0].shared_bytes <= card.fast_memory_bytes
        assert kernel.launches[0].grid[0] < 2**31


def test_a_compile_error_carries_the_log():
    with pytest.raises(CompileError, match="missing_name"):
        compile_source("__global__ void run() { missing_name(); }", "sm_80")


@pytest.mark.parametrize(
    ("built_for", "device", "runs"),
    [
        ("sm_80", "sm_86", True),
        ("sm_86", "sm_80", False),
        ("sm_80", "sm_90a", False),
        ("sm_90a", "sm_90a", True),
        ("sm_90a", "sm_100", False),
    ],
)
def test_cubins_run_within_their_generation(built_for, device, runs):
    assert runs_on(built_for, device) == runs


def test_no_config_needs_a_larger_cluster_than_the_device_has():
    card, workload = CARDS["sm_90a"], matmul("fp16", 8, 64, 4096)
    for largest in (8, 2):
        device = replace(card, largest_cluster=largest)
        spaces = (each.space(workload, device) for each in templates_for(workload, device))
        assert max(space["split"].max() for space in spaces) == largest


def test_every_file_that_shapes_a_launch_is_in_the_templates_hash():
    for template in all_templates("cuda").values():
        assert "occupancy.py" in {path.name for path in template.SOURCES}
