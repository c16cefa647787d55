"""Norms and softmax of long rows that are few, or that interleave in memory."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gputune_flow.kernels.c_source import defines
from gputune_flow.kernels.cuda import codegen, occupancy
from gputune_flow.kernels.cuda.gemm.gemm_results import Settings
from gputune_flow.kernels.cuda.streaming.normalize import row_constants
from gputune_flow.kernels.cuda.walk import widths
from gputune_flow.kernels.template import Kernel, Knobs, Table, product, select
from gputune_flow.workloads import DeviceInfo, Normalize, Operand, Workload
from gputune_flow.workloads.sizes import ceil_div, largest

NAME = "normalize_parts"
SOURCES = codegen.sources(NAME, "team_reduce.cuh", "summary.cuh", "normalize.py")
LONG_ROW = 16384
SUMMARY_BYTES = 12


def accepts(workload: Workload, device: DeviceInfo) -> bool:
    if not isinstance(workload.operation, Normalize) or largest(workload.shape[-1]) < LONG_ROW:
        return False
    is_few = largest(_rows(workload)) < 4 * device.units
    return workload.operation.mode != "range" and (is_few or _any_interleaves(workload))


def space(workload: Workload, device: DeviceInfo) -> Table:
    table = product(
        threads=(128, 256, 512),
        parts=[2**power for power in range(11)],
        band=(1, 16, 32) if _any_interleaves(workload) else (1,),
        width=widths(workload.shape[-1])[-2:],
        overlap=occupancy.overlaps(device),
    )
    every_part_works = _step(table) <= largest(workload.shape[-1])
    blocks = _blocks(workload.at(1), table)
    return select(table, every_part_works & ((blocks <= 32 * device.units) | (table["parts"] == 1)))


def features(workload: Workload, device: DeviceInfo, knobs: Table) -> Table:
    steps = ceil_div(workload.shape[-1], _step(knobs))
    loads = steps * _batch(knobs) * (len(workload.inputs) + 1 + knobs["width"] / 2)
    if _any_interleaves(workload):
        loads = loads * np.where(knobs["band"] == 1, 8, 1 + knobs["band"] / 64)
    merges = ceil_div(knobs["parts"] * knobs["band"], knobs["threads"])
    serial = 600 * (2 * steps + merges)
    return occupancy.streaming(device, _blocks(workload, knobs), knobs["threads"], loads, serial)


default = occupancy.least_estimated(space, features)


def kernel(workload: Workload, device: DeviceInfo, knobs: Knobs) -> Kernel:
    threads, (walk, constants) = knobs["threads"], row_constants(workload, knobs["width"])
    input_band = knobs["band"] if _interleaves(workload.inputs[0]) else 1
    constants += occupancy.launch_constants(threads, scratch=True)
    constants += defines(
        PARTS=knobs["parts"], BAND=knobs["band"], INPUT_BAND=input_band, TEAM=threads
    )
    summarise, normalise = (
        occupancy.main_launch(
            knobs, _blocks(workload, {**knobs, "band": band}), threads, SUMMARY_BYTES * threads
        )
        for band in (input_band, knobs["band"])
    )
    return Kernel(
        codegen.kernel_source(NAME, workload, walk, constants),
        (replace(summarise, entry="summarise"), normalise),
        scratch_bytes=SUMMARY_BYTES * largest(_rows(workload)) * knobs["parts"],
    )


def _rows(workload: Workload) -> Any:
    return math.prod(workload.shape[:-1])


def _interleaves(operand: Operand) -> bool:
    return largest(operand.strides[-1]) > 1 and 1 in operand.strides


def _any_interleaves(workload: Workload) -> bool:
    return any(map(_interleaves, (workload.inputs[0], *workload.outputs)))


def _batch(knobs: Settings) -> Any:
    return np.minimum(8, 32 // knobs["width"])


def _step(knobs: Settings) -> Any:
    """The columns that a row's threads load at once."""
    return knobs["parts"] * _batch(knobs) * knobs["threads"] // knobs["band"] * knobs["width"]


def _blocks(workload: Workload, knobs: Settings) -> Any:
    return ceil_div(_rows(workload), knobs["band"]) * knobs["parts"]
