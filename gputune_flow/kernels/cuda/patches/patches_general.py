"""A conv and the depthwise conv or pool after it in one launch, where tensor cores cannot help."""

from typing import Any

from gputune_flow.kernels.c_source import defines
from gputune_flow.kernels.cuda import codegen, occupancy
from gputune_flow.kernels.cuda.gemm import gemm_general
from gputune_flow.kernels.cuda.gemm.gemm_results import Settings
from gputune_flow.kernels.cuda.patches import gemm_patches, patches_mma
from gputune_flow.kernels.template import Kernel, Knobs, Table, cross, select
from gputune_flow.workloads import ConvThenWindow, DeviceInfo, Workload
from gputune_flow.workloads.sizes import ceil_div

NAME = "patches_general"
SOURCES = tuple(
    dict.fromkeys(codegen.sources(NAME, *gemm_patches.SHARED_FILES) + gemm_general.SOURCES)
)
_MOST_ROWS = 256


def accepts(workload: Workload, device: DeviceInfo) -> bool:
    is_taken = patches_mma.accepts(workload, device)
    return isinstance(workload.operation, ConvThenWindow) and not is_taken


def space(workload: Workload, device: DeviceInfo) -> Table:
    table = cross(
        gemm_patches.patches(workload, _MOST_ROWS, (16, 32, 64)),
        block_rows=(32, 64, 128, _MOST_ROWS),
        thread_rows=(2, 4, 8),
        thread_columns=(2, 4),
    )
    pixels, threads = gemm_patches.pixels_inside(workload, table), gemm_general.thread_count(table)
    is_tight = (table["block_rows"] < 2 * pixels) | (table["block_rows"] == 32)
    legal = (pixels <= table["block_rows"]) & is_tight & (threads >= 128) & (threads <= 256)
    table = select(table, legal & (_shared_bytes(workload, table) <= device.fast_memory_bytes))
    table = gemm_patches.with_shares(workload, table, gemm_general.thread_count(table))
    return cross(table, overlap=occupancy.overlaps(device))


def features(workload: Workload, device: DeviceInfo, knobs: Table) -> Table:
    threads, blocks = gemm_general.thread_count(knobs), gemm_patches.block_count(workload, knobs)
    sums = knobs["thread_rows"] * knobs["thread_columns"]
    registers = gemm_patches.registers(workload, knobs, sums + 40)
    found = occupancy.fill(device, blocks, threads, _shared_bytes(workload, knobs), registers)
    steps = ceil_div(workload.depth, gemm_general.STEP_DEPTH)
    instructions = steps * gemm_general.step_instructions(knobs)
    instructions += sums * gemm_patches.activation_instructions(workload)
    window_cycles = gemm_patches.window_cycles(workload, knobs)
    block_cycles = gemm_patches.issue_cycles(instructions, threads) + window_cycles
    cycles = found["busiest_unit_blocks"] * block_cycles + found["waves"] * steps * 150
    return found | {"thread_sums": sums, "window_cycles": window_cycles, "estimated_cycles": cycles}


default = occupancy.least_estimated(space, features)


def kernel(workload: Workload, device: DeviceInfo, knobs: Knobs) -> Kernel:
    return gemm_patches.patch_kernel(
        NAME,
        workload,
        knobs,
        threads=gemm_general.thread_count(knobs),
        tile_bytes=gemm_general.staged_bytes(knobs),
        dtype="float32",
        constants=defines(THREAD_ROWS=knobs["thread_rows"], THREAD_COLUMNS=knobs["thread_columns"]),
        packings={},
    )


def _shared_bytes(workload: Workload, knobs: Settings) -> Any:
    return gemm_general.staged_bytes(knobs) + gemm_patches.region_bytes(workload, knobs)
