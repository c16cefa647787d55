"""Conv and matmul in float32 or int32 arithmetic: any shape, precision and card."""

from typing import Any

from gputune_flow.kernels.c_source import defines
from gputune_flow.kernels.cuda import codegen, occupancy
from gputune_flow.kernels.cuda.gemm import gemm_codes, gemm_operands, gemm_results, gemm_slabs
from gputune_flow.kernels.cuda.gemm.gemm_operands import Problem
from gputune_flow.kernels.cuda.gemm.gemm_results import Settings
from gputune_flow.kernels.template import Kernel, Knobs, Table, cross, product, select
from gputune_flow.workloads import DeviceInfo, Workload
from gputune_flow.workloads.sizes import ceil_div

NAME = "gemm_general"
SOURCES = codegen.sources(NAME, *gemm_slabs.SHARED_FILES)
STEP_DEPTH = 16


def accepts(workload: Workload, device: DeviceInfo) -> bool:
    """It can run every product, but is only worth searching where no other template is."""
    taken = gemm_slabs.suits_tensor_cores(workload, device) or gemm_operands.is_depthwise(workload)
    return gemm_operands.is_product(workload) and not taken


def space(workload: Workload, device: DeviceInfo) -> Table:
    problem = Problem.of(workload.typical)
    table = product(
        block_rows=(16, 32, 64, 128),
        block_columns=(16, 32, 64, 128),
        thread_rows=(2, 4, 8),
        thread_columns=(2, 4, 8),
        split=gemm_results.SPLITS,
    )
    threads, fill = thread_count(table), gemm_results.tile_fill(problem, table)
    _, shared_bytes = gemm_results.shared_layout(device, table, staged_bytes(table))
    legal = (threads >= 64) & (threads <= 256) & (shared_bytes <= device.fast_memory_bytes)
    legal &= (fill >= 0.6 * fill.max()) & (table["split"] <= ceil_div(problem.depth, STEP_DEPTH))
    legal &= gemm_results.worth_splitting(problem, device, table)
    return cross(select(table, legal), overlap=occupancy.overlaps(device))


def features(workload: Workload, device: DeviceInfo, knobs: Table) -> Table:
    problem, threads = Problem.of(workload), thread_count(knobs)
    sums = knobs["thread_rows"] * knobs["thread_columns"]
    steps = ceil_div(ceil_div(problem.depth, STEP_DEPTH), knobs["split"])
    blocks = gemm_results.tile_count(problem, knobs) * knobs["split"]
    _, shared_bytes = gemm_results.shared_layout(device, knobs, staged_bytes(knobs))
    found = occupancy.fill(device, blocks, threads, shared_bytes, sums + 64)
    step = step_instructions(knobs)
    issue = found["busiest_unit_blocks"] * steps * step * threads / 128
    serial = found["waves"] * (steps * (300 + step) + 1000 * (knobs["split"] > 1))
    return found | {
        "tile_fill": gemm_results.tile_fill(problem, knobs),
        "steps": steps,
        "thread_sums": sums,
        "estimated_cycles": issue + serial / 2,
    }


default = occupancy.least_estimated(space, features)


def kernel(workload: Workload, device: DeviceInfo, knobs: Knobs) -> Kernel:
    is_coded = gemm_codes.code_bits(workload)
    constants, packings = (
        gemm_slabs.packed_weights(workload, device, knobs, "float32") if is_coded else ("", {})
    )
    constants += defines(THREAD_ROWS=knobs["thread_rows"], THREAD_COLUMNS=knobs["thread_columns"])
    return gemm_results.tiled_kernel(
        NAME,
        workload,
        device,
        knobs,
        threads=thread_count(knobs),
        tile_bytes=staged_bytes(knobs),
        dtype="float32",
        constants=constants,
        packings=packings,
    )


def thread_count(knobs: Settings) -> Any:
    down = knobs["block_rows"] // knobs["thread_rows"]
    return down * (knobs["block_columns"] // knobs["thread_columns"])


def step_instructions(knobs: Settings) -> Any:
    """Of one thread."""
    rows, columns = knobs["thread_rows"], knobs["thread_columns"]
    loads = (knobs["block_rows"] + knobs["block_columns"]) * STEP_DEPTH / thread_count(knobs)
    return STEP_DEPTH * (rows * columns + 2 * (rows + columns)) + 12 * loads


def staged_bytes(knobs: Settings) -> Any:
    return 2 * STEP_DEPTH * (knobs["block_rows"] + knobs["block_columns"] + 8) * 4
