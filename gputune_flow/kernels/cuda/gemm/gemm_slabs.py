"""What the two tensor-core GEMM templates share with gemm_slabs.cuh."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gputune_flow.devices.cuda.architecture import has_clusters, has_float8, has_tensor_cores
from gputune_flow.kernels.c_source import STORAGE_TYPES, defines
from gputune_flow.kernels.cuda import occupancy
from gputune_flow.kernels.cuda.gemm import gemm_codes, gemm_operands, gemm_results
from gputune_flow.kernels.cuda.gemm.gemm_operands import LINE_BYTES, Problem, RightAxes
from gputune_flow.kernels.cuda.gemm.gemm_results import WIDEST_TILE, Settings
from gputune_flow.kernels.template import Kernel, Knobs, Packing, Table, cross, select
from gputune_flow.workloads import DeviceInfo, Workload
from gputune_flow.workloads.element_types import FLOAT8
from gputune_flow.workloads.hardware import HALF_TYPES
from gputune_flow.workloads.sizes import ceil_div, largest

SHARED_FILES = (
    *gemm_results.SHARED_FILES,
    "gemm_slabs.cuh",
    "gemm_slabs.py",
    "gemm_fragments.cuh",
    "gemm_moments.cuh",
    "gemm_codes.cuh",
    "gemm_codes.py",
)
MOST_CONFIGS = 2000  # before the `overlap` knob


@dataclass(frozen=True)
class SlabPacking:
    """Weights as [group][slab][column][128 swizzled bytes], whatever the tile.

    For gemm_padding.cuh, their sums may follow, as [group][tap][column]. With `direct_run`, the
    columns are so ordered that a lane's sums are that many neighbouring ones.
    """

    axes: RightAxes
    dtype: str
    summed_taps: int = 0
    direct_run: int = 0

    def __call__(self, weights: np.ndarray) -> np.ndarray:
        line = _slab_depth(self.dtype)
        padded = gemm_operands.padded_matrices(weights, self.axes, self.dtype, line)
        groups = len(padded)
        if self.direct_run:
            by_lanes = padded.reshape(-1, 4, self.direct_run // 2, 2, padded.shape[2])
            padded = by_lanes.swapaxes(1, 2).reshape(padded.shape)
        if self.dtype == "float32":
            _round_to_tf32(padded)
        chunks = padded.view("V16").reshape(groups, -1, 8, padded.shape[2] // line, 8)
        # The last tile may read past the last column; what it finds there is never stored.
        packed = np.zeros(chunks.size + WIDEST_TILE * 8, "V16")
        slabs = packed[: chunks.size].reshape(groups, -1, chunks.shape[1], 8, 8)
        for column in range(8):
            swizzled = chunks[:, :, column][..., np.arange(8) ^ column]
            slabs[:, :, :, column] = swizzled.transpose(0, 2, 1, 3)
        if not self.summed_taps:
            return packed.view(padded.dtype)
        matrices = gemm_operands.as_matrices(weights, self.axes)
        sums = matrices.reshape(*matrices.shape[:2], self.summed_taps, -1).sum(-1, np.int32)
        return np.concatenate([x.view(self.dtype) for x in (packed, sums.swapaxes(1, 2).ravel())])


def _round_to_tf32(values: np.ndarray) -> None:
    bits = values.view(np.uint32)
    np.copyto(bits, (bits + 0x1000) & 0xFFFFE000, where=np.isfinite(values))


def element_type(workload: Workload) -> str:
    """In which the tensor cores read the left side."""
    if workload.inputs[0].itemsize == 1:
        return workload.inputs[0].dtype
    return HALF_TYPES.get(workload.precision, "float32")


def suits_tensor_cores(workload: Workload, device: DeviceInfo) -> bool:
    return (
        gemm_operands.is_product(workload)
        and not gemm_operands.is_depthwise(workload)
        and (workload.precision != "fp32" or element_type(workload) == "uint8")  # which is exact
        and (workload.inputs[1].constant or not gemm_operands.is_filled(workload))
        and has_tensor_cores(device)
        and (element_type(workload) != FLOAT8 or has_float8(device.architecture))
    )


def contiguous_sides(workload: Workload) -> tuple[bool, bool]:
    return gemm_operands.contiguous_sides(workload, element_type(workload))


def right_line_bytes(workload: Workload) -> int:
    """Of one column in a slab."""
    if gemm_codes.code_bits(workload):
        return gemm_codes.line_bytes(workload, _slab_depth(element_type(workload)))
    return LINE_BYTES


def part_slabs(workload: Workload, knobs: Settings) -> Any:
    """How many slabs one block multiplies."""
    return ceil_div(all_slabs(workload), knobs["split"])


def with_splits(workload: Workload, device: DeviceInfo, tiles: Table) -> Table:
    """The tiles that fit the problem, each with the splits of the depth that may pay."""
    problem = Problem.of(workload.typical)
    table = cross(gemm_results.well_filled(workload, tiles), split=gemm_results.SPLITS)
    every_part_works = part_slabs(workload, table) * (table["split"] - 1) < all_slabs(workload)
    return select(table, every_part_works & gemm_results.worth_splitting(problem, device, table))


def shortlist(
    workload: Workload, device: DeviceInfo, table: Table, features: occupancy.Features
) -> Table:
    cycles = features(workload.typical, device, table)["estimated_cycles"]
    table = select(table, np.sort(np.argsort(cycles, kind="stable")[:MOST_CONFIGS]))
    return cross(table, overlap=occupancy.overlaps(device))


def with_estimate(
    workload: Workload,
    device: DeviceInfo,
    knobs: Table,
    found: Table,
    *,
    steps: Any,
    sums: Any,
    copied_lines: Any,
    slab_cycles: Any,
    step_cycles: Any,
) -> Table:
    """Adds a rough model of the kernel's cycles, and its terms, to the occupancy features."""
    slabs, split, stages = part_slabs(workload, knobs), knobs["split"], knobs["stages"]
    busiest = found["busiest_unit_blocks"]
    load_cycles = busiest * slabs * copied_lines * LINE_BYTES / 48
    math_cycles = busiest * slabs * slab_cycles
    round_trips = np.where(steps <= stages, 1, steps / np.maximum(stages - 1, 1))
    tile_sums = knobs["block_rows"] * knobs["block_columns"] * knobs.get("warps_deep", 1)
    meeting = (split > 1) * (900 + tile_sums / 4 if has_clusters(device) else 3000)
    serial_cycles = 600 * round_trips + steps * step_cycles + 16 * sums + meeting
    throughput = np.maximum(load_cycles, math_cycles)
    throughput += np.minimum(load_cycles, math_cycles) / np.sqrt(1 + steps)
    cycles = throughput + found["waves"] * serial_cycles + busiest * found["threads"] / 2
    return found | {
        "tile_fill": gemm_results.tile_fill(Problem.of(workload), knobs),
        "steps": steps,
        "depth_fill": all_slabs(workload) / (slabs * split),
        "thread_sums": sums,
        "round_trips": round_trips,
        "load_cycles": load_cycles,
        "math_cycles": math_cycles,
        "estimated_cycles": cycles,
    }


def slab_kernel(
    template: str,
    workload: Workload,
    device: DeviceInfo,
    knobs: Knobs,
    threads: int,
    tile_bytes: int,
    constants: str,
) -> Kernel:
    dtype = element_type(workload)
    own, packings = packed_weights(workload, device, knobs, dtype)
    return gemm_results.tiled_kernel(
        template,
        workload,
        device,
        knobs,
        threads=threads,
        tile_bytes=tile_bytes,
        dtype=dtype,
        constants=constants + own,
        packings=packings,
    )


def packed_weights(
    workload: Workload, device: DeviceInfo, knobs: Knobs, dtype: str
) -> tuple[str, dict[int, Packing]]:
    """The constants and packings that go with a left side of this type."""
    problem, bits, depth = Problem.of(workload), gemm_codes.code_bits(workload), _slab_depth(dtype)
    constants = defines(
        # More than a third of L2 would be pushed out again before it is read.
        WEIGHTS_STAY_CACHED=workload.inputs[1].distinct_bytes <= device.cache_bytes // 3,
        ELEMENT_TYPE=STORAGE_TYPES[dtype],
        CODE_BITS=bits,
        RIGHT_LINE_BYTES=gemm_codes.line_bytes(workload, depth) if bits else LINE_BYTES,
    )
    if bits:
        constants += gemm_codes.constants(workload, depth)
        return constants, gemm_codes.packings(workload, depth)
    summed_taps = gemm_operands.taps(workload) if gemm_operands.is_filled(workload) else 0
    if summed_taps:
        lines = problem.groups * all_slabs(workload) * ceil_div(problem.columns, 8) * 8
        constants += defines(TAP_SUMS_OFFSET=(lines + WIDEST_TILE) * LINE_BYTES)
    run = knobs.get("direct_run", 0)  # pairs are neighbours as it is
    packing = SlabPacking(
        problem.right_axes, gemm_operands.right_type(dtype), summed_taps, run if run > 2 else 0
    )
    return constants, {1: packing} if workload.inputs[1].constant else {}


def _slab_depth(dtype: str) -> int:
    return LINE_BYTES // gemm_operands.itemsize(dtype)


def all_slabs(workload: Workload) -> int:
    return ceil_div(largest(workload.depth), _slab_depth(element_type(workload)))
