"""What the two tensor-core GEMM templates share with gemm_pipeline.cuh."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gputune_flow.targets.c_source import STORAGE_TYPES, defines
from gputune_flow.targets.cuda import occupancy
from gputune_flow.targets.cuda.architecture import has_clusters, has_tensor_cores
from gputune_flow.targets.cuda.kernels import gemm_operands, gemm_results
from gputune_flow.targets.cuda.kernels.gemm_operands import Problem
from gputune_flow.targets.cuda.kernels.gemm_results import Settings
from gputune_flow.targets.cuda.occupancy import ceil_div
from gputune_flow.targets.template import Kernel, Knobs, Table, cross, select
from gputune_flow.workloads import DeviceInfo, Workload

SHARED_FILES = (*gemm_results.SHARED_FILES, "gemm_pipeline.cuh", "gemm_pipeline.py")
LINE_BYTES = 128
WIDEST_TILE = 256
MOST_CONFIGS = 2500  # before the `overlap` knob


@dataclass(frozen=True)
class SlabPacking:
    """Weights as [group][slab][column][128 swizzled bytes], whatever the tile."""

    axes: tuple[tuple[int, ...], int, tuple[int, ...]]  # Problem.right_axes
    dtype: str

    def __call__(self, weights: np.ndarray) -> np.ndarray:
        group_axes, column_axis, depth_axes = self.axes
        kept = (*group_axes, column_axis, *depth_axes)
        shared = [axis for axis in range(weights.ndim) if axis not in kept]
        ordered = weights.transpose(*shared, *kept)[(0,) * len(shared)]
        columns = weights.shape[column_axis]
        matrices = ordered.reshape(-1, columns, np.prod(ordered.shape[-len(depth_axes) :]))
        groups, _, depth = matrices.shape
        line = LINE_BYTES // np.dtype(self.dtype).itemsize
        padded = np.zeros(
            (groups, ceil_div(columns, 8) * 8, ceil_div(depth, line) * line), self.dtype
        )
        padded[:, :columns, :depth] = matrices
        if self.dtype == "float32":
            _round_to_tf32(padded)
        chunks = padded.view("V16").reshape(groups, -1, 8, padded.shape[2] // line, 8)
        # The last tile may read past the last column; what it finds there is never stored.
        packed = np.zeros(chunks.size + WIDEST_TILE * 8, "V16")
        slabs = packed[: chunks.size].reshape(groups, -1, chunks.shape[1], 8, 8)
        for column in range(8):
            swizzled = chunks[:, :, column][..., np.arange(8) ^ column]
            slabs[:, :, :, column] = swizzled.transpose(0, 2, 1, 3)
        return packed.view(self.dtype)


def _round_to_tf32(values: np.ndarray) -> None:
    bits = values.view(np.uint32)
    np.copyto(bits, (bits + 0x1000) & 0xFFFFE000, where=np.isfinite(values))


def element_type(workload: Workload) -> str:
    return "float16" if workload.precision == "fp16" else "float32"


def suits_tensor_cores(workload: Workload, device: DeviceInfo) -> bool:
    return (
        gemm_operands.is_product(workload)
        and not gemm_operands.is_depthwise(workload)
        and workload.precision != "fp32"
        and has_tensor_cores(device)
    )


@dataclass(frozen=True)
class Pipeline:
    """A template's multiplier, as far as the shared pipeline needs to know it."""

    template: str
    unit_threads: int  # a warp, or a warpgroup
    unit_fill: int  # how many units it takes to keep an SM's tensor cores busy
    multiplies_per_cycle: int  # of one SM, in fp16

    def threads(self, knobs: Settings) -> Any:
        return self.unit_threads * knobs["warps_down"] * knobs["warps_across"] * knobs["warps_deep"]

    def space(self, workload: Workload, device: DeviceInfo, tiles: Table) -> Table:
        """Adds split-K and the ring to the template's tiles, and keeps the plausible configs."""
        problem, slabs = Problem.of(workload), _slabs(workload)
        fill = gemm_results.tile_fill(problem, tiles)
        table = cross(select(tiles, fill >= 0.7 * fill.max()), split=gemm_results.SPLITS)
        part = ceil_div(slabs, table["split"])
        every_part_works = part * (table["split"] - 1) < slabs
        table = select(
            table, every_part_works & gemm_results.worth_splitting(problem, device, table)
        )

        table = cross(table, stage_slabs=(1, 2, 3, 4), stages=(1, 2, 3, 4, 6, 8))
        part, stages = ceil_div(slabs, table["split"]), table["stages"]
        steps = ceil_div(part, table["stage_slabs"])
        _, shared_bytes = gemm_results.shared_layout(device, table, _tile_bytes(table, steps))
        ring_is_used = (stages <= steps + 1) & ((stages > 1) == (steps > 1))
        same_as_smaller_ring = (stages > steps) & np.isin(steps, table["stages"])
        little_padding = steps * table["stage_slabs"] <= 1.2 * part
        fits = shared_bytes <= device.fast_memory_bytes
        table = select(table, ring_is_used & ~same_as_smaller_ring & little_padding & fits)

        rereads = gemm_operands.taps(workload) > 1 and _contiguous(workload)[0]
        table = cross(table, taps_through_l1=(0, 1) if rereads else (0,))
        cycles = self.features(workload, device, table)["estimated_cycles"]
        table = select(table, np.sort(np.argsort(cycles, kind="stable")[:MOST_CONFIGS]))
        return cross(table, overlap=occupancy.overlaps(device))

    def features(self, workload: Workload, device: DeviceInfo, knobs: Table) -> Table:
        problem = Problem.of(workload)
        rows, columns, split = knobs["block_rows"], knobs["block_columns"], knobs["split"]
        threads = self.threads(knobs)
        steps = ceil_div(ceil_div(_slabs(workload), split), knobs["stage_slabs"])
        slabs = steps * knobs["stage_slabs"]
        _, shared_bytes = gemm_results.shared_layout(device, knobs, _tile_bytes(knobs, steps))
        sums = rows * columns * knobs["warps_deep"] // threads
        blocks = gemm_results.tile_count(problem, knobs) * split
        found = occupancy.fill(device, blocks, threads, shared_bytes, sums + 64)
        busiest = found["busiest_unit_blocks"]
        together = np.minimum(busiest, found["resident_blocks"])
        busy = np.minimum(together * threads / self.unit_threads / self.unit_fill, 1)

        left_contiguous, right_contiguous = _contiguous(workload)
        right_contiguous |= workload.inputs[1].constant
        copied_lines = rows * (1 if left_contiguous else 6) + columns * (
            1 if right_contiguous else 6
        )
        read_lines = rows * knobs["warps_across"] + columns * knobs["warps_down"]
        load_cycles = busiest * slabs * copied_lines * LINE_BYTES / 48
        math_cycles = busiest * slabs * rows * columns * 64 / self.multiplies_per_cycle / busy
        read_cycles = busiest * slabs * read_lines
        round_trips = np.where(
            steps <= knobs["stages"], 1, steps / np.maximum(knobs["stages"] - 1, 1)
        )
        meeting = (split > 1) * (600 if has_clusters(device) else 3000)
        serial_cycles = 600 * round_trips + 70 * steps + 16 * sums + meeting
        serial_cycles = serial_cycles + 12 * slabs * copied_lines * 8 / threads
        throughput = np.maximum(load_cycles, math_cycles + read_cycles / 2)
        overlapped = np.minimum(load_cycles, math_cycles + read_cycles / 2) / np.sqrt(1 + steps)
        cycles = throughput + overlapped + found["waves"] * serial_cycles + busiest * threads / 2
        return found | {
            "tile_fill": gemm_results.tile_fill(problem, knobs),
            "steps": steps,
            "depth_fill": _slabs(workload) / (slabs * split),
            "thread_sums": sums,
            "round_trips": round_trips,
            "load_cycles": load_cycles,
            "math_cycles": math_cycles,
            "read_cycles": read_cycles,
            "estimated_cycles": cycles,
        }

    def kernel(self, workload: Workload, device: DeviceInfo, knobs: Knobs) -> Kernel:
        dtype, packed = element_type(workload), workload.inputs[1].constant
        steps = ceil_div(ceil_div(_slabs(workload), knobs["split"]), knobs["stage_slabs"])
        constants = defines(
            ELEMENT_TYPE=STORAGE_TYPES[dtype],
            RIGHT_PACKED=packed,
            WARPS_DOWN=knobs["warps_down"],
            WARPS_ACROSS=knobs["warps_across"],
            STAGES=knobs["stages"],
            STAGE_SLABS=knobs["stage_slabs"],
        )
        return gemm_results.tiled_kernel(
            self.template,
            workload,
            device,
            knobs,
            threads=self.threads(knobs),
            tile_bytes=_tile_bytes(knobs, steps),
            dtype=dtype,
            constants=constants,
            packings={1: SlabPacking(Problem.of(workload).right_axes, dtype)} if packed else {},
        )


def _slabs(workload: Workload) -> int:
    return int(ceil_div(workload.depth * np.dtype(element_type(workload)).itemsize, LINE_BYTES))


def _contiguous(workload: Workload) -> tuple[bool, bool]:
    return gemm_operands.contiguous_sides(workload, element_type(workload))


def _tile_bytes(knobs: Settings, steps: Any) -> Any:
    lines = (knobs["block_rows"] + knobs["block_columns"]) * knobs["stage_slabs"]
    return lines * LINE_BYTES * np.minimum(knobs["stages"], steps)
