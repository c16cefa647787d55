"""Pooling and depthwise convolution, vectorised across channels."""

from dataclasses import replace

import numpy as np

from gputune_flow.devices.cpu.levels import level_of
from gputune_flow.kernels.c_source import defines
from gputune_flow.kernels.cpu import source
from gputune_flow.kernels.cpu.streaming import spans
from gputune_flow.kernels.template import Kernel, Knobs, Packing, Table, product
from gputune_flow.workloads import Conv, DeviceInfo, Pool, Workload
from gputune_flow.workloads.sizes import largest

NAME = "window"
SOURCES = source.sources("window.c", "window.py", "read_lanes.h", "spans.h", "spans.py")

_BLOCK_VECTORS = 6
_FIRST_LEVEL_CACHE_BYTES = 32 << 10
_MOST_EXACT_TAPS = 512  # it adds in float32, which holds that many products of bytes exactly


def accepts(workload: Workload, device: DeviceInfo) -> bool:
    if isinstance(workload.operation, Conv) and not workload.operation.transposed:
        is_exact = workload.result_type == "float" or largest(workload.depth) <= _MOST_EXACT_TAPS
        return workload.inputs[1].shape[1:3] == (1, 1) and is_exact
    return workload.kind == "pool"


def space(workload: Workload, device: DeviceInfo) -> Table:
    """With `strips`, a block of channels goes through the whole image before the next one."""
    strips = (0, 1) if largest(workload.shape[1]) > _block(device) else (0,)
    return product(grain=spans.space(workload, device)["grain"].tolist(), strips=strips)


def default(workload: Workload, device: DeviceInfo) -> Knobs:
    channels = largest(workload.shape[1])
    window_bytes = 4 * channels * workload.depth
    is_large = channels > _block(device) and 2 * window_bytes > _FIRST_LEVEL_CACHE_BYTES
    return {**spans.default(workload, device), "strips": int(is_large)}


def features(workload: Workload, device: DeviceInfo, knobs: Table) -> Table:
    channels = np.where(knobs["strips"], _block(device), largest(workload.shape[1]))
    return spans.features(workload, device, knobs) | {"window_bytes": 4 * channels * workload.depth}


def kernel(workload: Workload, device: DeviceInfo, knobs: Knobs) -> Kernel:
    operation, image = workload.operation, workload.inputs[0]
    assert isinstance(operation, Conv | Pool)
    width = _block(device) if knobs["strips"] else image.shape[1]
    axes = source.Axes.pixels_by_channels(len(workload.shape))
    cut = spans.Spans.of(workload, axes, width, knobs["grain"])
    own = cut.defines(rows_inner=bool(knobs["strips"]))
    own += source.image_defines(image, operation.pads) + source.fill_define(workload)
    packings: dict[int, Packing] = {}
    if isinstance(operation, Pool):
        mode, window = operation.mode.upper(), operation.window
    else:
        weights = workload.inputs[1]
        mode, window = "WEIGHTED", tuple(map(largest, weights.shape[3:]))
        if weights.constant:
            packings[1] = _taps_by_channels
        else:
            own += source.axes_macro("WEIGHT_TAP_OFFSET", weights, range(3, len(weights.shape)))
            own += defines(WEIGHT_STRIDE=weights.strides[0])
    own += source.window_defines(workload, window, operation.dilations)
    own += defines(
        MODE=mode,
        IS_FILLED=isinstance(operation, Conv) and operation.filled,
        BLOCK_VECTORS=_BLOCK_VECTORS,
    )
    own += source.spatial_defines("STRIDE_Z STRIDE_Y STRIDE_X", operation.strides, 1)
    items = {"compute": cut.items}
    built = source.assemble(SOURCES[0], workload, device, axes, own, items)
    return replace(built, packings=packings)


def _block(device: DeviceInfo) -> int:
    return _BLOCK_VECTORS * level_of(device.architecture).lanes


def _taps_by_channels(weights: np.ndarray) -> np.ndarray:
    """With room at the end to read the last channels as a whole vector."""
    return np.pad(weights.reshape(len(weights), -1).T.ravel().astype(np.float32), (0, 16))
