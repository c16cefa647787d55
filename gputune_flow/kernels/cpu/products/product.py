"""The tiling of product.h: its space, its estimated cost, its constants and its panels."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gputune_flow.devices.cpu.levels import level_of
from gputune_flow.kernels.c_source import coalesce, defines
from gputune_flow.kernels.cpu.source import offset_macro
from gputune_flow.kernels.template import Knobs, Table, cheapest, product, select
from gputune_flow.workloads import DeviceInfo, Operand
from gputune_flow.workloads.operations import BLOCK_UNIT
from gputune_flow.workloads.sizes import Size, ceil_div, largest

_SHORTEST_SEGMENT = 16
_MANY_ROWS = 27720  # every height of a tile divides it


@dataclass(frozen=True)
class Product:
    """`groups` products of `rows` x `depth` by `depth` x `columns`. Estimates need fixed sizes.

    The depth counts words. With a `block`, the right side is codes, which are widened to floats.
    """

    groups: Any
    rows: Any
    columns: Any
    depth: Any
    block: int = 0
    adds_apart: bool = False  # from multiplying, so that each product takes a register

    def tiles(self, device: DeviceInfo, one_panel_width: bool = False) -> Table:
        """The register tiles that should come near the best."""
        table = product(tile_rows=range(1, min(self.rows, 12) + 1), tile_vectors=(1, 2, 3, 4, 8))
        rows, vectors = table["tile_rows"], table["tile_vectors"]
        # The sums, a row of the panel and one value of the left side stay in registers.
        needed = rows * vectors + np.where(rows > 1, vectors, 0) + 1 + self.adds_apart
        table = select(table, needed <= level_of(device.architecture).registers)
        if one_panel_width:  # the best for many rows, whatever the rows here
            tall = replace(self, rows=_MANY_ROWS)
            many = tall.tiles(device)
            best = cheapest(many, -tall.tile_speed(device, many))
            table = select(table, table["tile_vectors"] == best["tile_vectors"])
        speed = self.tile_speed(device, table)
        return select(table, speed >= 0.88 * speed.max())

    def tile_speed(self, device: DeviceInfo, knobs: Table) -> np.ndarray:
        """The estimated share of the processor's peak that goes into real results."""
        rows, vectors = knobs["tile_rows"], knobs["tile_vectors"]
        width = vectors * level_of(device.architecture).lanes
        computed = np.ceil(self.rows / rows) * rows * np.ceil(self.columns / width) * width
        # In half cycles for each term: multiply-adds, their latency, or loads set the pace.
        slots = np.maximum(np.maximum(rows * vectors, 9), rows + vectors + 2)
        slots = slots + 0.1 * (rows + vectors)
        return self.rows * self.columns / computed * rows * vectors / slots

    def space(self, device: DeviceInfo, one_panel_width: bool) -> Table:
        tiles = self.tiles(device, one_panel_width)
        table = product(
            tile=range(len(tiles["tile_rows"])),
            block_tiles=(4, 12, 36),
            pass_depth=(256, 1024) if self.depth > 256 and not self.block else (256,),
            panels_outer=(0, 1),
        )
        table |= select(tiles, table.pop("tile"))
        # Leave out what would repeat another config.
        count = np.ceil(self.rows / table["tile_rows"])
        width = table["tile_vectors"] * level_of(device.architecture).lanes
        has_order = (table["block_tiles"] < count) & (width < self.columns)
        is_distinct = table["block_tiles"] < np.maximum(5, 3 * count)
        return select(table, is_distinct & (has_order | (table["panels_outer"] == 0)))

    def features(self, device: DeviceInfo, knobs: Table) -> Table:
        rows, vectors = knobs["tile_rows"], knobs["tile_vectors"]
        width = vectors * level_of(device.architecture).lanes
        tiles = np.ceil(self.rows / rows)
        blocks = np.ceil(tiles / knobs["block_tiles"])
        items = self.groups * blocks * np.ceil(self.columns / width)
        # One side is read again for each part of the other, unless it stays in the cache.
        left, right = 4 * self.rows * self.depth, 4 * self.columns * self.depth
        reread = np.where(knobs["panels_outer"], left, right) / device.fast_memory_bytes
        return {
            "tile_speed": self.tile_speed(device, knobs),
            "loads_per_multiply": (rows + vectors) / (rows * vectors),
            "block_rows": np.ceil(tiles / blocks) * rows,
            "items_per_thread": items / device.units,
            "thread_fill": items / (np.ceil(items / device.units) * device.units),
            "pass_bytes": 4 * np.minimum(knobs["pass_depth"], self.depth) * width,
            "reread_over_cache": reread,
        }

    def cost(self, device: DeviceInfo, knobs: Table) -> np.ndarray:
        """A rough relative time, for choosing the default."""
        known = self.features(device, knobs)
        overhead = (
            0.02 * np.abs(np.log2(known["block_rows"] / 72))
            + 0.01 * np.abs(np.log2(known["pass_bytes"] / 16384))
            + 0.01 * np.minimum(known["reread_over_cache"], 4) * (knobs["panels_outer"] * 2 - 1)
        )
        return (1 + overhead) / (known["tile_speed"] * known["thread_fill"])

    def panels(self, device: DeviceInfo, knobs: Knobs) -> Size:
        return ceil_div(self.columns, panel_width(device, knobs))

    def items(self, device: DeviceInfo, knobs: Knobs) -> Size:
        blocks = ceil_div(self.rows, knobs["tile_rows"] * self._block_tiles(knobs))
        return self.groups * blocks * self.panels(device, knobs)

    def defines(self, knobs: Knobs, terms: Operand) -> str:
        """`terms` is the view of one row of the left side."""
        *runs, (run_length, term_stride) = coalesce(terms.shape, terms.strides) or [(1, 0)]
        length = _segment_length(run_length, knobs["pass_depth"])
        if self.block:
            units = range(BLOCK_UNIT, knobs["pass_depth"] + 1, BLOCK_UNIT)
            length = max(each for each in units if self.block % each == 0)
        runs.append((run_length // length, length * term_stride))
        segments = largest(self.depth // length)
        passes = math.ceil(segments / max(1, knobs["pass_depth"] // largest(length)))
        sizes, strides = zip(*runs, strict=True)
        return offset_macro("SEGMENT_OFFSET", sizes, strides) + defines(
            ROWS=self.rows,
            COLUMNS=self.columns,
            DEPTH=self.depth,
            TILE_ROWS=knobs["tile_rows"],
            TILE_VECTORS=knobs["tile_vectors"],
            BLOCK_TILES=self._block_tiles(knobs),
            SEGMENT_LENGTH=length,
            PASS_SEGMENTS=math.ceil(segments / passes),
            TERM_STRIDE=term_stride,
            PANELS_OUTER=knobs["panels_outer"],
        )

    def _block_tiles(self, knobs: Knobs) -> int:
        """Evened out over the blocks."""
        tiles = ceil_div(largest(self.rows), knobs["tile_rows"])
        return ceil_div(tiles, ceil_div(tiles, knobs["block_tiles"]))


def panel_width(device: DeviceInfo, knobs: Knobs) -> int:
    return knobs["tile_vectors"] * level_of(device.architecture).lanes


def to_panels(matrices: np.ndarray, width: int) -> np.ndarray:
    """[groups, depth, columns] as [groups, panels, depth, width]. Only float16 is widened."""
    groups, depth, columns = matrices.shape
    dtype = {"f": np.float32, "i": np.int32, "u": np.int32}.get(matrices.dtype.kind, matrices.dtype)
    panels = np.zeros((groups, math.ceil(columns / width), depth, width), dtype)
    for panel, first in enumerate(range(0, columns, width)):
        part = matrices[:, :, first : first + width]
        panels[:, panel, :, : part.shape[-1]] = part
    return panels


def _segment_length(run_length: Size, longest: int) -> Size:
    """The longest even cut of a run, or all of it where it has none worth a loop."""
    if not isinstance(run_length, int):
        return run_length
    lengths = range(min(run_length, longest), _SHORTEST_SEGMENT - 1, -1)
    return next((length for length in lengths if run_length % length == 0), run_length)
