"""How a launch fills the GPU, for legality, defaults and the cost model."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gputune_flow.devices.cuda.architecture import has_clusters
from gputune_flow.kernels import c_source
from gputune_flow.kernels.cuda.codegen import ENTRY
from gputune_flow.kernels.template import Knobs, Table, cheapest, select
from gputune_flow.workloads import DeviceInfo, Launch, Workload
from gputune_flow.workloads.sizes import Size, ceil_div, largest

REGISTERS = 65536
RESIDENT_THREADS = 2048
RESERVED_SHARED_BYTES = 1024  # the driver's, for each block
INBOX_BYTES = 16  # for the signal of inbox.cuh
USUAL_OVERLAP = 2

Features = Callable[[Workload, DeviceInfo, Table], Table]


def overlaps(device: DeviceInfo) -> tuple[int, ...]:
    """The values of the `overlap` knob that a template offers. scalars.cuh explains them."""
    return (1, 2, 3) if has_clusters(device) else (0,)


def least_estimated(
    space: Callable[[Workload, DeviceInfo], Table], features: Features
) -> Callable[[Workload, DeviceInfo], Knobs]:
    """A template's `default`: the config with the least `estimated_cycles`."""

    def default(workload: Workload, device: DeviceInfo) -> Knobs:
        legal = space(workload, device)
        usual = select(legal, legal["overlap"] == min(legal["overlap"].max(), USUAL_OVERLAP))
        return cheapest(usual, features(workload.typical, device, usual)["estimated_cycles"])

    return default


def fill(device: DeviceInfo, blocks: Any, threads: Any, shared_bytes: Any, registers: Any) -> Table:
    """Features that every template shares. `registers` is an estimate, for each thread."""
    by_memory = (device.fast_memory_bytes + RESERVED_SHARED_BYTES) // (
        shared_bytes + RESERVED_SHARED_BYTES
    )
    by_threads = np.minimum(RESIDENT_THREADS // threads, REGISTERS // (threads * registers))
    resident = np.maximum(np.minimum(by_memory, by_threads), 1)
    busiest = ceil_div(blocks, device.units)
    return {
        "threads": threads,
        "blocks_per_unit": blocks / device.units,
        "busiest_unit_blocks": busiest,
        "wave_fill": blocks / (busiest * device.units),
        "resident_blocks": resident,
        "waves": ceil_div(busiest, resident),
        "shared_bytes": shared_bytes + 0 * blocks,
        "registers": registers + 0 * blocks,
    }


def register_share(threads: Any) -> Any:
    """For each of an SM's threads. Each quarter of it has its own registers, and whole warps."""
    return REGISTERS // 128 // ceil_div(threads, 128) // 8 * 8


def streaming(device: DeviceInfo, blocks: Any, threads: Any, loads: Any, serial: Any = 0) -> Table:
    """Features of a kernel whose threads make `loads` loads, then wait `serial` more cycles."""
    found = fill(device, blocks, threads, 0, 48)
    issue = found["busiest_unit_blocks"] * (threads / 32 * (loads + 6) * 6 + 20)
    cycles = issue + found["waves"] * (400 + 25 * loads + serial)
    return found | {"thread_loads": loads + 0 * blocks, "estimated_cycles": cycles}


def launch_constants(threads: int, scratch: bool = False) -> str:
    return c_source.defines(THREADS=threads, USES_SCRATCH=scratch)


def main_launch(
    knobs: Knobs, blocks: Size, threads: int, shared_bytes: int = 0, cluster: int = 1
) -> Launch:
    """The grid covers the largest sizes. A block past the true ones must end at once."""
    return Launch(
        ENTRY,
        grid=(int(largest(blocks)), 1, 1),
        block=(int(threads), 1, 1),
        cluster=(cluster, 1, 1),
        shared_bytes=int(shared_bytes),
        starts_early=knobs["overlap"] > 0,
    )
