"""The steps of an LSTM or a GRU, with the weights kept on chip as far as they fit."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gputune_flow.devices.cuda.architecture import has_clusters
from gputune_flow.kernels import recurrent_cells
from gputune_flow.kernels.c_source import STORAGE_TYPES, defines
from gputune_flow.kernels.cuda import codegen, occupancy
from gputune_flow.kernels.cuda.gemm.gemm_results import Settings
from gputune_flow.kernels.cuda.walk import Walk
from gputune_flow.kernels.template import Kernel, Knobs, Table, product, select
from gputune_flow.workloads import DeviceInfo, Recurrence, Workload
from gputune_flow.workloads.sizes import as_fixed, ceil_div, largest

NAME = "recurrence"
SOURCES = (*codegen.sources(NAME), Path(recurrent_cells.__file__))
CHUNK = 4


@dataclass(frozen=True)
class ByThreadPacking:
    """Weights as [direction][block][chunk][gate][thread][term], with zeros past the ends."""

    split: int
    team: int

    def __call__(self, weights: np.ndarray) -> np.ndarray:
        directions, rows, hidden = weights.shape
        knobs, gates = {"split": self.split, "team": self.team}, rows // hidden
        units, chunks = ceil_div(hidden, self.split), _chunks(hidden, knobs)
        ends = (0, 0, self.split * units - hidden, chunks * self.team * CHUNK - hidden)
        padded = np.pad(weights.reshape(directions, gates, hidden, hidden), [(0, x) for x in ends])
        cut = padded.reshape(directions, gates, self.split, units, chunks, self.team, CHUNK)
        by_thread = cut.transpose(0, 2, 4, 1, 3, 5, 6).reshape(-1, units * self.team, CHUNK)
        idle = _threads(hidden, knobs) - units * self.team
        return np.pad(by_thread, ((0, 0), (0, idle), (0, 0)))


def accepts(workload: Workload, device: DeviceInfo) -> bool:
    return isinstance(workload.operation, Recurrence)


def space(workload: Workload, device: DeviceInfo) -> Table:
    hidden, most_split = _hidden(workload), device.largest_cluster if has_clusters(device) else 1
    table = product(
        split=[split for split in (1, 2, 4, 8) if split <= min(most_split, ceil_div(hidden, 16))],
        team=(1, 2, 4, 8, 16, 32),
        block_rows=[rows for rows in (1, 2, 4, 8) if rows < 2 * largest(workload.shape[0])],
        overlap=occupancy.overlaps(device),
    )
    legal = (table["block_rows"] <= table["team"]) & (_threads(hidden, table) <= 1024)
    legal &= (table["team"] * CHUNK < 2 * hidden) | (table["team"] == table["block_rows"])
    return select(table, legal & (_spare_registers(hidden, table) >= 0))


def features(workload: Workload, device: DeviceInfo, knobs: Table) -> Table:
    hidden, rows = _hidden(workload), knobs["block_rows"]
    threads, chunks = _threads(hidden, knobs), _chunks(hidden, knobs)
    held, cached, shared_bytes = _placement(workload, device, knobs)
    registers = _register_limit(hidden, knobs) - _spare_registers(hidden, knobs)
    registers += held * _gates(workload) * CHUNK
    found = occupancy.fill(device, _blocks(workload, knobs), threads, shared_bytes, registers)
    products = _gates(workload) * CHUNK * (chunks * rows + 1.5 * (chunks - held))
    instructions = products + 8 * (rows + np.log2(knobs["team"])) + 100
    reread_bytes = (chunks - held - cached) * _chunk_bytes(workload, knobs)
    busy = instructions * np.maximum(threads / 128, 1) + reread_bytes / 32
    latency = 200 + 30 * np.log2(knobs["team"]) + 400 * (knobs["split"] > 1)
    step = found["busiest_unit_blocks"] * busy + found["waves"] * latency
    return found | {"reread_bytes": reread_bytes, "estimated_cycles": workload.shape[2] * step}


default = occupancy.least_estimated(space, features)


def kernel(workload: Workload, device: DeviceInfo, knobs: Knobs) -> Kernel:
    threads, split = _threads(_hidden(workload), knobs), knobs["split"]
    held, cached, shared_bytes = map(int, _placement(workload, device, knobs))
    constants = occupancy.launch_constants(threads) + defines(
        SPLIT=split,
        TEAM=knobs["team"],
        ROWS=knobs["block_rows"],
        HELD_CHUNKS=held,
        CACHED_CHUNKS=cached,
        WEIGHT_TYPE=STORAGE_TYPES[workload.inputs[1].dtype],
    )
    constants += recurrent_cells.constants(
        workload, "INPUT{index}", "as_float(p.input{index}[{at}])"
    )
    cell = recurrent_cells.advance_function(workload, "DEVICE")
    return Kernel(
        codegen.kernel_source(NAME, workload, Walk.along(3, 4), constants, cell),
        (occupancy.main_launch(knobs, _blocks(workload, knobs), threads, shared_bytes, split),),
        packings={1: ByThreadPacking(split, knobs["team"])},
    )


def _hidden(workload: Workload) -> int:
    return largest(workload.depth)


def _gates(workload: Workload) -> int:
    _, rows, hidden = as_fixed(workload.inputs[1].shape)
    return rows // hidden


def _threads(hidden: int, knobs: Settings) -> Any:
    return ceil_div(ceil_div(hidden, knobs["split"]) * knobs["team"], 32) * 32


def _chunks(hidden: int, knobs: Settings) -> Any:
    return ceil_div(hidden, knobs["team"] * CHUNK)


def _chunk_bytes(workload: Workload, knobs: Settings) -> Any:
    """Of one chunk of each of a block's threads."""
    weights = _threads(_hidden(workload), knobs) * _gates(workload) * CHUNK
    return weights * workload.inputs[1].itemsize


def _register_limit(hidden: int, knobs: Settings) -> Any:
    warps_of_a_quarter = ceil_div(_threads(hidden, knobs), 128)
    return np.minimum(occupancy.REGISTERS // 128 // warps_of_a_quarter // 8 * 8, 248)


def _spare_registers(hidden: int, knobs: Settings) -> Any:
    return _register_limit(hidden, knobs) - 48 - 12 * knobs["block_rows"]


def _placement(workload: Workload, device: DeviceInfo, knobs: Settings) -> tuple[Any, Any, Any]:
    """A thread's chunks in registers and in shared memory, and the block's shared bytes."""
    hidden, chunk_bytes = _hidden(workload), _chunk_bytes(workload, knobs)
    chunks = _chunks(hidden, knobs)
    held = np.minimum(chunks, _spare_registers(hidden, knobs) // (_gates(workload) * CHUNK))
    state_bytes = 2 * 4 * knobs["block_rows"] * chunks * knobs["team"] * CHUNK
    cached = np.minimum(chunks - held, (device.fast_memory_bytes - state_bytes) // chunk_bytes)
    return held, cached, state_bytes + cached * chunk_bytes


def _blocks(workload: Workload, knobs: Settings) -> Any:
    batch, directions = workload.shape[:2]
    return ceil_div(batch, knobs["block_rows"]) * directions * knobs["split"]
