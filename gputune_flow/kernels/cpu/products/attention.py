"""Attention in one pass, on the register tile of the matrix product."""

from dataclasses import replace
from pathlib import Path

from gputune_flow.kernels.c_source import defines
from gputune_flow.kernels.cpu import source
from gputune_flow.kernels.cpu.products.product import Product, panel_width
from gputune_flow.kernels.template import Kernel, Knobs, Table, cheapest
from gputune_flow.workloads import Attention, DeviceInfo, Workload, attention_mask
from gputune_flow.workloads.sizes import ceil_div, largest

NAME = "attention"
SOURCES = (
    *source.sources("attention.c", "attention.py", "product.py", "tile.h"),
    Path(attention_mask.__file__),
)

_MOST_STACK_FLOATS = 1 << 13


def accepts(workload: Workload, device: DeviceInfo) -> bool:
    return workload.kind == "attention"


def space(workload: Workload, device: DeviceInfo) -> Table:
    return _products(workload.typical)[1].tiles(device)


def default(workload: Workload, device: DeviceInfo) -> Knobs:
    table = space(workload, device)
    scores, results = _products(workload.typical)
    return cheapest(
        table, 1 / scores.tile_speed(device, table) + 1 / results.tile_speed(device, table)
    )


def features(workload: Workload, device: DeviceInfo, knobs: Table) -> Table:
    scores, results = _products(workload)
    return {
        "score_tile_speed": scores.tile_speed(device, knobs),
        "tile_speed": results.tile_speed(device, knobs),
    }


def kernel(workload: Workload, device: DeviceInfo, knobs: Knobs) -> Kernel:
    assert isinstance(workload.operation, Attention)
    axes = source.Axes.row_major(4)
    scores, results = _products(workload)
    mask = workload.mask
    lowest, highest = mask.band(scores.rows, scores.columns)
    own = defines(
        LOWEST_DISTANCE=lowest,
        HIGHEST_DISTANCE=highest,
        HIDING_BIAS=mask.hiding,
        MASK_IS_INFINITE=mask.is_infinite,
    )
    for name, expression in (("score", workload.operation.scores), ("key_bias", mask.key_bias)):
        statements, (value,) = source.compute([expression], workload.inputs, axes)
        distance = f"const int distance = column - row % {scores.rows};"
        own += source.element_function("float", name, [distance, *statements, f"return {value};"])
    for name, operand in zip(("QUERY", "KEY", "VALUE"), workload.inputs, strict=False):
        own += source.axes_macro(f"{name}_OFFSET", operand, axes.rows)
        own += defines(**{f"{name}_STRIDE": operand.strides[-1]})
        own += defines(**{f"{name}_SHARERS": workload.shape[1] // operand.shape[1]})
    own += defines(
        QUERIES=scores.rows,
        KEYS=scores.columns,
        KEY_SIZE=scores.depth,
        VALUE_SIZE=results.columns,
        TILE_ROWS=knobs["tile_rows"],
        TILE_VECTORS=knobs["tile_vectors"],
        EMPTY_ROWS_ZERO=workload.operation.empty_rows_zero,
    )
    width, items = panel_width(device, knobs), ceil_div(scores.rows, knobs["tile_rows"])
    items *= scores.groups
    panel_rows = 1 + sum(each.panels(device, knobs) * each.depth for each in (scores, results))
    scratch_floats = scores.groups * panel_rows * width
    # An item holds a tile of results and one of queries.
    item_floats = knobs["tile_rows"] * (results.panels(device, knobs) * width + scores.depth)
    own += defines(ITEM_FLOATS=item_floats)
    if item_floats > _MOST_STACK_FLOATS:
        own += defines(ITEM_MEMORY_START=scratch_floats)
        scratch_floats += items * item_floats
    launches = {"pack": scores.groups, "attend": items}
    built = source.assemble(SOURCES[0], workload, device, axes, own, launches)
    return replace(built, scratch_bytes=4 * largest(scratch_floats))


def _products(workload: Workload) -> tuple[Product, Product]:
    """Queries times keys, and weights times values."""
    batch, heads, queries, value_size = workload.shape
    keys, key_size = workload.inputs[1].shape[2:]
    groups = batch * heads
    return Product(groups, queries, keys, key_size), Product(groups, queries, value_size, keys)
