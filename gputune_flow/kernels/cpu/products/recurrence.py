"""The steps of an LSTM or a GRU. Threads share out the directions and the batch."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gputune_flow.devices.cpu.levels import level_of
from gputune_flow.kernels import recurrent_cells
from gputune_flow.kernels.c_source import defines
from gputune_flow.kernels.cpu import source
from gputune_flow.kernels.template import Kernel, Knobs, Table, cheapest, product
from gputune_flow.workloads import DeviceInfo, Recurrence, Workload
from gputune_flow.workloads.sizes import ceil_div, largest

NAME = "recurrence"
SOURCES = (*source.sources("recurrence.c", "recurrence.py"), Path(recurrent_cells.__file__))
_MOST_ROWS = 3  # whose sums fit 16 registers


@dataclass(frozen=True)
class _BlocksOfUnits:
    lanes: int

    def __call__(self, weights: np.ndarray) -> np.ndarray:
        directions, _, hidden = weights.shape
        by_gate = weights.reshape(directions, -1, hidden, hidden).astype(np.float32)
        padded = np.pad(by_gate, ((0, 0), (0, 0), (0, -hidden % self.lanes), (0, 0)))
        blocks = padded.reshape(*by_gate.shape[:2], -1, self.lanes, hidden)
        return np.ascontiguousarray(blocks.transpose(0, 2, 4, 1, 3))


def accepts(workload: Workload, device: DeviceInfo) -> bool:
    return isinstance(workload.operation, Recurrence)


def space(workload: Workload, device: DeviceInfo) -> Table:
    return product(tile_rows=range(1, min(largest(workload.shape[0]), _MOST_ROWS) + 1))


def default(workload: Workload, device: DeviceInfo) -> Knobs:
    table = space(workload, device)
    return cheapest(table, features(workload.typical, device, table)["busiest_thread_work"])


def features(workload: Workload, device: DeviceInfo, knobs: Table) -> Table:
    turns = ceil_div(_items(workload, knobs["tile_rows"]), device.units)
    return {"busiest_thread_work": turns * (knobs["tile_rows"] + 2)}  # reading weights costs 2


def kernel(workload: Workload, device: DeviceInfo, knobs: Knobs) -> Kernel:
    own = recurrent_cells.constants(workload, "AT{index}", "read_input{index}(pointers, {at})")
    own += defines(ROWS=knobs["tile_rows"]) + recurrent_cells.advance_function(workload, "INLINE")
    items = {"compute": _items(workload, knobs["tile_rows"])}
    built = source.assemble(SOURCES[0], workload, device, source.Axes.row_major(4), own, items)
    return replace(built, packings={1: _BlocksOfUnits(level_of(device.architecture).lanes)})


def _items(workload: Workload, rows: Any) -> Any:
    return ceil_div(workload.shape[0], rows) * workload.shape[1]
