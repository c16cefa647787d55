"""What Hopper's two GEMM templates share with gemm_ring.cuh: how the copy engine feeds them."""

import math
from dataclasses import replace
from typing import Any

from gputune_flow.devices.cuda.architecture import has_warpgroups
from gputune_flow.kernels.c_source import coalesce, defines
from gputune_flow.kernels.cuda.gemm import gemm_codes, gemm_operands, gemm_results, gemm_slabs
from gputune_flow.kernels.cuda.gemm.gemm_operands import LINE_BYTES, Problem
from gputune_flow.kernels.template import Kernel, Knobs
from gputune_flow.workloads import Conv, DeviceInfo, Workload
from gputune_flow.workloads.launch import BYTE_MAPS, MAP_TYPES, TensorMap
from gputune_flow.workloads.operations import channels_last
from gputune_flow.workloads.sizes import Size, as_fixed, ceil_div, is_fixed, largest

SHARED_FILES = (
    "hopper.cuh",
    "gemm_ring.cuh",
    "gemm_ring_moments.cuh",
    "gemm_ring.py",
    *gemm_slabs.SHARED_FILES,
)
SIGNAL_BYTES = 16  # for each stage
FARTHEST_CORNER = {2: 127, 3: 15}  # that im2col can encode, by the number of spatial axes


def can_feed(workload: Workload, device: DeviceInfo) -> bool:
    return (
        has_warpgroups(device)
        and gemm_slabs.suits_tensor_cores(workload, device)
        and workload.inputs[1].constant
        and not gemm_codes.code_bits(workload)
        and _left_map(workload, block_rows=8) is not None
    )


def ring_kernel(
    template: str,
    workload: Workload,
    device: DeviceInfo,
    knobs: Knobs,
    constants: str,
    *,
    threads: int,
    tile_bytes: int,
    stages: int,
    **launch: Any,
) -> Kernel:
    """`threads` multiply. The ring's signals end the `shared_bytes` of the launch."""
    left_map = _left_map(workload, knobs["block_rows"])
    assert left_map is not None
    blocks = gemm_results.tile_count(Problem.of(workload), knobs) * knobs["split"]
    constants += defines(
        IS_ONE_WAVE=not workload.symbols and blocks <= device.units,
        WINDOWED=bool(left_map.steps),
        STAGES=stages,
        SIGNALS_OFFSET=launch["shared_bytes"] - SIGNAL_BYTES * stages,
    )
    built = gemm_slabs.slab_kernel(
        template, workload, device, knobs, threads, tile_bytes, constants
    )
    main = replace(built.launches[0], tensor_maps=(left_map,), **launch)
    extensions = (BYTE_MAPS,) if left_map.dtype == "uint8" else ()
    return replace(built, launches=(main,), extensions=extensions)


def _left_map(workload: Workload, block_rows: int) -> TensorMap | None:
    """How the copy engine reads the first input, if it can."""
    left, conv, problem = workload.inputs[0], workload.operation, Problem.of(workload)
    if not gemm_slabs.contiguous_sides(workload)[0] or left.span_bytes >= 2**31:
        return None
    slab_depth = LINE_BYTES // left.itemsize

    def recipe(shape: tuple[Size, ...], strides: list[Size], **window: Any) -> TensorMap | None:
        """Only the slowest axis may vary: what lies past its end makes sums that are dropped."""
        if not is_fixed((left.offset, *shape[:-1], *strides)):
            return None
        # An axis of one element may have any stride, but the driver wants a real one.
        whole = ceil_div(left.span_bytes, 16) * 16
        in_bytes = tuple(stride * left.itemsize or whole for stride in as_fixed(strides))
        most = tuple(map(largest, shape))
        return TensorMap(
            0, MAP_TYPES[left.itemsize], most, in_bytes, (slab_depth, block_rows), **window
        )

    rows = left.permuted(problem.walk.row_axes)
    if left.distinct_bytes < largest(math.prod(left.shape)) * left.itemsize:
        return None  # broadcast
    if not isinstance(conv, Conv) or _is_pointwise(workload, conv):
        (count, stride), *more = coalesce(rows.shape, rows.strides) or [(1, 0)]
        if not more:
            return recipe((problem.depth, count), [stride])
    if not isinstance(conv, Conv) or conv.transposed:
        return None
    groups, _, channels, *window = workload.inputs[1].shape
    if channels % slab_depth and (groups > 1 or gemm_operands.taps(workload) > 1):
        return None
    axes = range(len(window))[::-1]
    lower = tuple(-conv.pads[axis] for axis in axes)
    upper = tuple(
        (workload.shape[2 + axis] - 1) * conv.strides[axis]
        - conv.pads[axis]
        + 1
        - left.shape[2 + axis]
        for axis in axes
    )
    reach = [(taps - 1) * step for taps, step in zip(window, conv.dilations, strict=True)]
    if not is_fixed(lower + upper) or max(conv.strides) > 8:
        return None
    if max(map(abs, as_fixed((*lower, *upper, *reach)))) > FARTHEST_CORNER[len(window)]:
        return None
    order = channels_last(len(left.shape))[::-1]
    shape = tuple(left.shape[axis] for axis in order)
    strides = [left.strides[axis] for axis in order[1:]]
    return recipe(shape, strides, lower_corner=lower, upper_corner=upper, steps=conv.strides[::-1])


def _is_pointwise(workload: Workload, conv: Conv) -> bool:
    one_to_one = workload.shape[2:] == workload.inputs[0].shape[2:] and set(conv.pads) == {0}
    plain = workload.inputs[1].shape[0] == 1 and gemm_operands.taps(workload) == 1
    return one_to_one and plain and set(conv.strides) == {1}
