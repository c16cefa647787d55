"""An epilogue with no operation before it."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gputune_flow.kernels.c_source import defines
from gputune_flow.kernels.cuda import codegen, occupancy
from gputune_flow.kernels.cuda.epilogue import epilogue_operands, is_one_pack
from gputune_flow.kernels.cuda.walk import Walk, widths
from gputune_flow.kernels.template import Kernel, Knobs, Table, cross, product
from gputune_flow.workloads import DeviceInfo, Elementwise, Operand, Workload
from gputune_flow.workloads.sizes import ceil_div, largest

NAME = "elementwise"
SOURCES = codegen.sources(NAME)
WARP_ROWS, WARP_PACKS = 16, 2  # a warp's patch of a band


def accepts(workload: Workload, device: DeviceInfo) -> bool:
    return isinstance(workload.operation, Elementwise)


def space(workload: Workload, device: DeviceInfo) -> Table:
    def ways(walk: Walk, **knobs: Any) -> Table:
        return product(width=widths(walk.extents(workload.shape)[1])[-3:], **knobs)

    plain = _plain_walk(workload)
    strides = map(plain.column_stride, epilogue_operands(workload))
    transposes = any(largest(stride) > 1 for stride in strides)
    tables = [ways(plain, down_rows=(0, 1) if transposes else (0,), band=(0,), along_input=(0,))]
    for along_input, walk in enumerate(_banded_walks(workload)):
        bands = [rows for rows in (16, 64) if rows <= largest(walk.extents(workload.shape)[0])]
        tables.append(ways(walk, down_rows=(0,), band=bands, along_input=(along_input,)))
    joined = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    return cross(joined, threads=(128, 256, 512), overlap=occupancy.overlaps(device))


def features(workload: Workload, device: DeviceInfo, knobs: Table) -> Table:
    width = knobs["width"]
    blocks = ceil_div(math.prod(workload.shape) // width, knobs["threads"])
    loads = len(workload.inputs) + width * (0.5 - 0.1 * knobs["down_rows"])
    if walks := _banded_walks(workload):
        along_output, along_input = (_accesses(workload, walk, width) for walk in walks)
        banded = np.where(knobs["along_input"], along_input, along_output)
        # With no band, one side's accesses each take a sector of their own.
        loads = np.where(knobs["band"], banded - knobs["band"] / 256, loads + 4 * along_output)
    return occupancy.streaming(device, blocks, knobs["threads"], loads)


default = occupancy.least_estimated(space, features)


def kernel(workload: Workload, device: DeviceInfo, knobs: Knobs) -> Kernel:
    band, threads = knobs.get("band", 0), knobs["threads"]
    walk = _banded_walks(workload)[knobs["along_input"]] if band else _plain_walk(workload)
    walk = replace(walk, width=knobs["width"])
    rows, columns = walk.extents(workload.shape)
    constants = defines(ROWS=rows, COLUMNS=columns, DOWN_ROWS=knobs["down_rows"], BAND=band)
    constants += defines(WARP_ROWS=WARP_ROWS, WARP_PACKS=WARP_PACKS)
    constants += occupancy.launch_constants(threads)
    packs = columns // walk.width
    if band:
        rows, packs = ceil_div(rows, band) * band, ceil_div(packs, WARP_PACKS) * WARP_PACKS
    launch = occupancy.main_launch(knobs, ceil_div(rows * packs, threads), threads)
    return Kernel(codegen.kernel_source(NAME, workload, walk, constants), (launch,))


def _plain_walk(workload: Workload) -> Walk:
    return Walk.in_memory_order(epilogue_operands(workload))


def _banded_walks(workload: Workload) -> tuple[Walk, ...]:
    """Where a large input lies across the output: along the output, and along that input.

    The rows of each follow the other operand's fastest axis.
    """
    plain, rank = _plain_walk(workload), len(workload.shape)

    def lies_across(operand: Operand) -> bool:
        is_strided = largest(plain.column_stride(operand)) > 1 or len(operand.shape) > rank
        return is_strided and any(operand.strides[axis] == 1 for axis in plain.row_axes)

    def following(operand: Operand, axes: set[int]) -> tuple[int, ...]:
        return tuple(sorted(axes, key=lambda a: (-(largest(operand.strides[a]) or math.inf), a)))

    across = list(filter(lies_across, epilogue_operands(workload)))
    if not across:
        return ()
    operand = max(across, key=lambda each: each.distinct_bytes)
    rows = following(operand, set(plain.row_axes))
    others = following(workload.outputs[0], {*rows[:-1], *plain.column_axes})
    return Walk(rows, plain.column_axes), Walk(others, rows[-1:])


def _accesses(workload: Workload, walk: Walk, width: np.ndarray) -> np.ndarray:
    """About how many loads and stores one pack takes."""
    nodes = {node for root in workload.epilogue for node in root.walk() if node.op == "input"}
    whole = [walk.column_stride(output) in (0, 1) for output in workload.outputs]
    whole += [is_one_pack(workload, walk, node) for node in nodes]
    return np.asarray(sum(whole) + (len(whole) - sum(whole)) * width)
