"""3x3 convolutions with 2.25 or 4 times fewer multiplications, for larger weights."""

import math
from dataclasses import dataclass, replace

import numpy as np

from gputune_flow.devices.cpu.levels import level_of
from gputune_flow.kernels.c_source import defines, float_literal
from gputune_flow.kernels.cpu import source
from gputune_flow.kernels.cpu.products.product import (
    Product,
    panel_width,
    to_panels,
)
from gputune_flow.kernels.template import Kernel, Knobs, Table, cheapest, select
from gputune_flow.workloads import Conv, DeviceInfo, Operand, Workload
from gputune_flow.workloads.sizes import Size, ceil_div, largest

NAME = "winograd"
SOURCES = source.sources(
    "winograd.c", "winograd.py", "product.h", "product.py", "read_lanes.h", "tile.h", "words.h"
)

# By the side of a square of results: where the polynomials are evaluated, beside infinity.
# Larger squares than these lose too much accuracy.
_NODES = {2: (0, 1, -1), 4: (0, 1, -1, 2, -2)}
# A weight that streams from memory takes about as long as multiplying it by this many rows.
_ROWS_PER_FETCH = 14


@dataclass(frozen=True)
class _PointPanels:
    square: int
    width: int

    def __call__(self, weights: np.ndarray) -> np.ndarray:
        to_points = _taps_to_points(self.square)
        taps = np.ascontiguousarray(weights[0].transpose(2, 3, 1, 0), np.float32)
        points = np.tensordot(
            np.kron(to_points, to_points).astype(np.float32), taps.reshape(9, *taps.shape[2:]), 1
        )
        return to_panels(points, self.width)


def accepts(workload: Workload, device: DeviceInfo) -> bool:
    conv = workload.operation
    if not isinstance(conv, Conv) or conv != Conv(pads=conv.pads):
        return False
    if workload.result_type != "float":
        return False
    weights, lanes = workload.inputs[1], level_of(device.architecture).lanes
    groups, filters, channels, *window = weights.shape
    is_wide = all(size >= 32 and size % lanes == 0 for size in (filters, channels))
    shape = workload.typical.shape
    has_reuse = min(shape[2:]) > 1 and math.prod(shape) // filters >= 36
    return groups == 1 and window == [3, 3] and weights.constant and is_wide and has_reuse


def space(workload: Workload, device: DeviceInfo) -> Table:
    estimates = {square: _estimate(workload, square) for square in _NODES}
    parts = []
    for square, estimate in estimates.items():
        if estimate < 1.5 * min(estimates.values()):
            table = _product(workload.typical, square).space(device, workload.shares_weights)
            parts.append(table | {"square": np.full_like(table["tile_rows"], square)})
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def default(workload: Workload, device: DeviceInfo) -> Knobs:
    square = min(_NODES, key=lambda square: _estimate(workload, square))
    table = space(workload, device)
    table = select(table, table["square"] == square)
    return cheapest(table, _product(workload.typical, square).cost(device, table))


def features(workload: Workload, device: DeviceInfo, knobs: Table) -> Table:
    small, large = (
        _product(workload, square).features(device, knobs)
        | {"relative_work": np.asarray(_estimate(workload, square) / workload.flops)}
        for square in _NODES
    )
    return {name: np.where(knobs["square"] == 2, small[name], large[name]) for name in small}


def kernel(workload: Workload, device: DeviceInfo, knobs: Knobs) -> Kernel:
    assert isinstance(workload.operation, Conv)
    square, product = knobs["square"], _product(workload, knobs["square"])
    point_pitch, sum_pitch = (_pitch(product.rows * n) for n in (product.depth, product.columns))
    own = (
        product.defines(knobs, Operand.dense((product.depth,), "float32"))
        + source.image_defines(workload.inputs[0], workload.operation.pads)
        + source.offset_macro("GROUP_OFFSET", (product.groups,), (point_pitch,))
        + source.offset_macro("ROW_OFFSET", (product.rows,), (product.depth,))
        + source.offset_macro("RIGHT_MATRIX", (product.groups,), (1,))
        + defines(
            SQUARE=square,
            RESULT_HEIGHT=workload.shape[2],
            RESULT_WIDTH=workload.shape[3],
            POINT_PITCH=f"((int64){point_pitch})",
            SUM_PITCH=f"((int64){sum_pitch})",
            PIXELS_TO_POINTS_VALUES=_initializer(_pixels_to_points(square)),
            POINTS_TO_RESULTS_VALUES=_initializer(_evaluation(square, square).T),
            POINTS_TO_TAPS_VALUES=_initializer(_points_to_taps(square)),
        )
    )
    items = {
        "transform_patch": product.rows,
        "multiply": product.items(device, knobs),
        "finish_patch": product.rows,
    }
    return replace(
        source.assemble(
            SOURCES[0], workload, device, source.Axes.pixels_by_channels(4), own, items
        ),
        scratch_bytes=4 * product.groups * largest(point_pitch + sum_pitch),
        packings={1: _PointPanels(square, panel_width(device, knobs))},
    )


def _product(workload: Workload, square: int) -> Product:
    images, filters, height, width = workload.shape
    patches = images * ceil_div(height, square) * ceil_div(width, square)
    return Product((square + 2) ** 2, patches, filters, workload.inputs[0].shape[1])


def _estimate(workload: Workload, square: int) -> float:
    """The products' time, as a number of floating-point operations."""
    product = _product(workload.typical, square)
    return 2 * product.groups * product.depth * product.columns * max(product.rows, _ROWS_PER_FETCH)


def _pitch(floats: Size) -> Size:
    """An odd number of cache lines, so that the points do not crowd into one cache set."""
    return (ceil_div(floats, 16) // 2 * 2 + 1) * 16


def _evaluation(square: int, terms: int) -> np.ndarray:
    """Takes a polynomial's coefficients to its values at the nodes and at infinity."""
    return np.vstack([np.vander(_NODES[square], terms, increasing=True), np.eye(terms)[-1]])


def _pixels_to_points(square: int) -> np.ndarray:
    """For each node, the polynomial that vanishes at all the others."""
    nodes = _NODES[square]
    finite = ([*np.poly(np.delete(nodes, index))[::-1], 0] for index in range(len(nodes)))
    return np.array([*finite, np.poly(nodes)[::-1]])


def _taps_to_points(square: int) -> np.ndarray:
    values = _pixels_to_points(square) * _evaluation(square, square + 2)
    return _evaluation(square, 3) / values.sum(1, keepdims=True)


def _points_to_taps(square: int) -> np.ndarray:
    """The first tap is the value at 0, the last that at infinity; 1 and -1 differ by the middle."""
    to_points = _taps_to_points(square)
    inverse = np.zeros_like(to_points.T)
    inverse[0, 0], inverse[2, -1] = 1 / to_points[0, 0], 1
    inverse[1, 1:3] = 0.5 / to_points[1:3, 1]
    return inverse


def _initializer(matrix: np.ndarray) -> str:
    rows = ("{" + ", ".join(map(float_literal, row)) + "}" for row in matrix)
    return "{" + ", ".join(rows) + "}"
