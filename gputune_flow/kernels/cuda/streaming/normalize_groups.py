"""Group norms of images whose channels lie side by side."""

from dataclasses import replace
from typing import Any

import numpy as np

from gputune_flow.kernels.c_source import defines
from gputune_flow.kernels.cuda import codegen, occupancy
from gputune_flow.kernels.cuda.gemm.gemm_results import Settings
from gputune_flow.kernels.cuda.streaming.normalize import input_constants
from gputune_flow.kernels.cuda.streaming.normalize_parts import SUMMARY_BYTES
from gputune_flow.kernels.cuda.walk import Walk, widths
from gputune_flow.kernels.template import Kernel, Knobs, Table, product, select
from gputune_flow.workloads import DeviceInfo, NormalizeGroups, Workload
from gputune_flow.workloads.sizes import ceil_div, largest

NAME = "normalize_groups"
SOURCES = codegen.sources(NAME, "summary.cuh", "normalize.py")
BATCH = 4  # the packs that a thread loads at once
_SECTOR_BYTES = 32


def accepts(workload: Workload, device: DeviceInfo) -> bool:
    return isinstance(workload.operation, NormalizeGroups)


def space(workload: Workload, device: DeviceInfo) -> Table:
    channels, group = largest(workload.shape[2]), _group(workload)
    table = product(
        threads=(256, 512),
        parts=[2**power for power in range(10)],
        band=[band for band in range(group, channels + 1, group) if channels % band == 0],
        width=widths(channels)[-2:],
        overlap=occupancy.overlaps(device),
    )
    band, width = table["band"], table["width"]
    table = select(table, (band % width == 0) & (band <= table["threads"] * width))
    fills_sectors = table["band"] >= min(_SECTOR_BYTES // 2, table["band"].max())
    is_worth_parting = _step(table) <= largest(workload.shape[1])
    is_worth_parting &= _blocks(workload.at(1), table) <= 16 * device.units
    return select(table, fills_sectors & (is_worth_parting | (table["parts"] == 1)))


def features(workload: Workload, device: DeviceInfo, knobs: Table) -> Table:
    steps = ceil_div(workload.shape[1], _step(knobs))
    band_bytes = knobs["band"] * workload.inputs[0].itemsize
    # A short run of memory may start within a sector, and wastes a part of its cache line.
    loads = steps * BATCH * (3 + knobs["width"] / 2) * (1 + _SECTOR_BYTES / band_bytes)
    team = _team(workload, knobs)
    terms = ceil_div(_group(workload) * _lines(knobs), team) + 2 * ceil_div(knobs["parts"], team)
    rounds = ceil_div(knobs["band"] // _group(workload) * team, knobs["threads"])
    merges = rounds * (terms + 2 * np.log2(team))
    serial = 1200 * steps + 60 * merges
    blocks = _blocks(workload, knobs)
    return occupancy.streaming(device, blocks, knobs["threads"], loads + 2 * merges, serial)


default = occupancy.least_estimated(space, features)


def kernel(workload: Workload, device: DeviceInfo, knobs: Knobs) -> Kernel:
    assert isinstance(workload.operation, NormalizeGroups)
    threads, walk = knobs["threads"], Walk.along(2, 3, knobs["width"])
    images, pixels, channels = workload.shape
    constants = occupancy.launch_constants(threads, scratch=True)
    constants += input_constants(workload, walk) + defines(
        MODE="LAYER",
        EPSILON=float(workload.operation.epsilon),
        IMAGES=images,
        PIXELS=pixels,
        CHANNELS=channels,
        GROUP=_group(workload),
        BAND=knobs["band"],
        PARTS=knobs["parts"],
        BATCH=BATCH,
        TEAM=int(_team(workload, knobs)),
    )
    normalise = occupancy.main_launch(
        knobs, _blocks(workload, knobs), threads, SUMMARY_BYTES * knobs["band"]
    )
    summarise = replace(
        normalise, entry="summarise", shared_bytes=normalise.shared_bytes * _lines(knobs)
    )
    groups = largest(images * channels) // _group(workload)
    return Kernel(
        codegen.kernel_source(NAME, workload, walk, constants),
        (summarise, normalise),
        scratch_bytes=SUMMARY_BYTES * groups * knobs["parts"],
    )


def _group(workload: Workload) -> int:
    assert isinstance(workload.operation, NormalizeGroups)
    return workload.operation.channels


def _lines(knobs: Settings) -> Any:
    return knobs["threads"] // (knobs["band"] // knobs["width"])


def _step(knobs: Settings) -> Any:
    """The pixels that an image's blocks load at once."""
    return knobs["parts"] * _lines(knobs) * BATCH


def _team(workload: Workload, knobs: Settings) -> Any:
    for_each_group = knobs["threads"] * _group(workload) / knobs["band"]
    return 2 ** np.floor(np.log2(np.clip(for_each_group, 1, 32))).astype(int)


def _blocks(workload: Workload, knobs: Settings) -> Any:
    return workload.shape[0] * (workload.shape[2] // knobs["band"]) * knobs["parts"]
