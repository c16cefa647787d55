"""What the templates of a conv and the window after it share with gemm_patches.cuh."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gputune_flow.kernels.c_source import defines
from gputune_flow.kernels.cuda import codegen, occupancy
from gputune_flow.kernels.cuda.epilogue import activation_source
from gputune_flow.kernels.cuda.gemm.gemm_operands import Problem, operand_constants
from gputune_flow.kernels.cuda.gemm.gemm_results import Settings
from gputune_flow.kernels.cuda.streaming.window import ChannelsLastPacking
from gputune_flow.kernels.cuda.walk import Walk, widths
from gputune_flow.kernels.template import Kernel, Knobs, Packing, Table, cross, product, select
from gputune_flow.workloads import Conv, ConvThenWindow, Pool, Workload
from gputune_flow.workloads.sizes import as_fixed, ceil_div

SHARED_FILES = ("gemm_patch.cuh", "gemm_patches.cuh", "gemm_patches.py", "window.py")
_SIDES = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 28, 40, 56, 112)  # of a patch, about
_SHARES = product(lines=(1, 2, 4), pixels=(1, 2, 3, 4, 7))  # of a thread in its patch
_MOST_TOTALS = 32  # in a thread's registers, as are its weights
_MOST_WEIGHTS = 72


@dataclass(frozen=True)
class Axis:
    """How the window moves along one axis of the conv's image."""

    size: int
    results: int
    taps: int
    step: int
    dilation: int
    pad: int

    def span(self, results: Any) -> Any:
        return (results - 1) * self.step + (self.taps - 1) * self.dilation + 1

    def reads(self, results: Any) -> Any:
        return np.minimum(self.span(results), results * self.taps)

    def inside(self, results: Any) -> Any:
        """The most pixels of the image that a patch of so many results spans."""

        def most(side: int) -> int:
            starts = np.minimum(np.arange(0, self.results, side), self.results - side)
            starts = starts * self.step - self.pad
            ends = np.minimum(starts + self.span(side), self.size)
            return max(int(np.max(ends - np.maximum(starts, 0))), 1)

        sides, order = np.unique(results, return_inverse=True)
        return np.array(list(map(most, sides)))[order].reshape(np.shape(results))

    @property
    def sides(self) -> list[int]:
        """Of patches that cover it with little overlap."""
        return sorted({ceil_div(self.results, ceil_div(self.results, side)) for side in _SIDES})


def axes(workload: Workload) -> tuple[Axis, Axis]:
    second = workload.stages[1]
    window, image = second.operation, second.inputs[0]
    assert isinstance(window, Conv | Pool)
    taps = window.window if isinstance(window, Pool) else second.inputs[1].shape[3:]
    sizes = (image.shape[2:], second.shape[2:], taps, window.strides, window.dilations, window.pads)
    down, across = (Axis(*as_fixed(each)) for each in zip(*sizes, strict=True))
    return down, across


def patches(workload: Workload, most_pixels: int, columns: tuple[int, ...]) -> Table:
    """Those whose tile has at most so many rows, and is no wider than it need be."""
    down, across = axes(workload)
    channels = as_fixed(workload.shape)[1]
    narrow = [x for x in columns if x == columns[0] or ceil_div(channels, x) * x < 1.35 * channels]
    table = product(patch_height=down.sides, patch_width=across.sides, block_columns=narrow)
    return select(table, pixels_inside(workload, table) <= most_pixels)


def pixels_inside(workload: Workload, knobs: Settings) -> Any:
    down, across = axes(workload)
    return down.inside(knobs["patch_height"]) * across.inside(knobs["patch_width"])


def with_shares(workload: Workload, tiles: Table, threads: np.ndarray) -> Table:
    """Each tile with each width, and the quickest way for its threads to share the patch."""
    fitting = [x for x in widths(workload.shape[1]) if x * _weights(workload) <= _MOST_WEIGHTS]
    table = cross(tiles | {"threads": threads}, width=[x for x in fitting if x <= 4] or [1])
    threads = table.pop("threads")[:, None]
    options = {name: column[:, None] for name, column in table.items()} | _SHARES
    lines, pixels = _SHARES["lines"], _SHARES["pixels"]
    fits = (lines <= options["patch_height"]) & (pixels <= options["patch_width"])
    fits &= _busy_threads(options) <= threads
    fits &= lines * pixels * options["width"] <= _MOST_TOTALS
    best = np.where(fits, window_cycles(workload, options), np.inf).argmin(1)
    return select(table | select(_SHARES, best), np.flatnonzero(fits.any(1)))


def patch_count(workload: Workload, knobs: Settings) -> Any:
    images, _, height, width = workload.shape
    return images * ceil_div(height, knobs["patch_height"]) * ceil_div(width, knobs["patch_width"])


def block_count(workload: Workload, knobs: Settings) -> Any:
    return patch_count(workload, knobs) * ceil_div(workload.shape[1], knobs["block_columns"])


def region_bytes(workload: Workload, knobs: Settings) -> Any:
    down, across = axes(workload)
    pixels = down.span(knobs["patch_height"]) * across.span(knobs["patch_width"])
    return 4 * pixels * (knobs["block_columns"] + 8)


def registers(workload: Workload, knobs: Settings, in_loop: Any) -> Any:
    """Of a thread that needs so many for the conv."""
    results = knobs["lines"] * knobs["pixels"] + axes(workload)[1].reads(knobs["pixels"])
    held = (_weights(workload) + 1) * knobs["width"]
    return 24 + held + np.maximum(in_loop, results * knobs["width"])


def issue_cycles(instructions: Any, threads: Any) -> Any:
    """For so many in each thread. A warp that is alone issues in every second cycle at best."""
    return instructions * np.maximum(threads / 128, 2)


def activation_instructions(workload: Workload) -> float:
    """For each sum, with its bias and its way into shared memory."""
    assert isinstance(workload.operation, ConvThenWindow)
    steps = {node for node in workload.operation.activation.walk() if node.args}
    return 2 + sum(8 if step.op in ("sigmoid", "tanh", "erf", "exp") else 1 for step in steps)


def window_cycles(workload: Workload, knobs: Settings) -> Any:
    """Of one block, from its activated sums to its stores."""
    (down, across), width, threads = axes(workload), knobs["width"], _busy_threads(knobs)
    loads = down.reads(knobs["lines"]) * across.reads(knobs["pixels"])
    each_result = (down.taps * across.taps + 4) * width + 4
    results = knobs["lines"] * knobs["pixels"]
    issue = issue_cycles(loads + results * each_result, threads)
    # Where one access takes several pixels, they tend to meet in the banks.
    conflicts = np.where(knobs["block_columns"] % 32, 1.5, 1)
    moving = (loads * width * conflicts + 4 * results) * ceil_div(threads, 32)
    return np.maximum(issue, moving) + np.minimum(issue, moving) / 2


def patch_kernel(
    template: str,
    workload: Workload,
    knobs: Knobs,
    *,
    threads: int,
    tile_bytes: int,
    dtype: str,
    constants: str,
    packings: Mapping[int, Packing],
) -> Kernel:
    operation, conv, bias = workload.operation, workload.stages[0], workload.inputs[2]
    assert isinstance(operation, ConvThenWindow)
    rows = patch_count(workload, knobs) * knobs["block_rows"]
    constants += operand_constants(conv, replace(Problem.of(conv), rows=rows), dtype)
    constants += occupancy.launch_constants(threads) + _window_constants(workload, knobs)
    constants += defines(
        BLOCK_ROWS=knobs["block_rows"],
        BLOCK_COLUMNS=knobs["block_columns"],
        WARPS_DEEP=knobs.get("warps_deep", 1),
        TAPS_THROUGH_L1=knobs.get("taps_through_l1", 0),
        SPLIT=1,
        SHARERS=1,
        STACKED_TILES=1,
        ROWS_FIRST=False,
        BIAS_OFFSET=bias.offset,
        BIAS_STRIDE=bias.strides[0],
        REGION_OFFSET=int(tile_bytes),
    )
    walk, activation = Walk.along(1, 4, knobs["width"]), operation.activation
    source = codegen.kernel_source(
        template,
        workload,
        walk,
        constants,
        activation_source(workload, activation),
        replaced=("gemm_results.cuh",),
    )
    shared_bytes = tile_bytes + region_bytes(workload, knobs)
    launch = occupancy.main_launch(knobs, block_count(workload, knobs), threads, shared_bytes)
    own = {3: ChannelsLastPacking()} if _weights(workload) else {}
    return Kernel(source, (launch,), packings={**packings, **own})


def _window_constants(workload: Workload, knobs: Knobs) -> str:
    window, (down, across) = workload.stages[1].operation, axes(workload)
    constants = defines(
        IS_DEPTHWISE=isinstance(window, Conv),
        IS_MAX=isinstance(window, Pool) and window.mode == "max",
        INSIDE_WIDTH=int(across.inside(knobs["patch_width"])),
        OWN_LINES=knobs["lines"],
        OWN_PIXELS=knobs["pixels"],
    )
    for axis, letter, extent in ((down, "Y", "HEIGHT"), (across, "X", "WIDTH")):
        values = {
            f"PATCH_{extent}": knobs[f"patch_{extent.lower()}"],
            f"OUTPUT_{extent}": axis.results,
            f"THEN_{extent}": axis.taps,
            f"THEN_STEP_{letter}": axis.step,
            f"THEN_DILATION_{letter}": axis.dilation,
            f"THEN_PAD_{letter}": axis.pad,
        }
        constants += defines(**values)
    return constants


def _weights(workload: Workload) -> Any:
    """Of the window, for one channel."""
    second = workload.stages[1]
    return second.depth if isinstance(second.operation, Conv) else 0


def _busy_threads(knobs: Settings) -> Any:
    stacks = ceil_div(knobs["patch_height"], knobs["lines"])
    runs = ceil_div(knobs["patch_width"], knobs["pixels"])
    return stacks * runs * knobs["block_columns"] // knobs["width"]
