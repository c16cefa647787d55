"""Cut a result into spans: runs of columns in one row, of which an item takes several."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gputune_flow.kernels.c_source import coalesce, defines
from gputune_flow.kernels.cpu.source import Axes, along, assemble
from gputune_flow.kernels.template import Kernel, Knobs, Table, product
from gputune_flow.workloads import DeviceInfo, Operand, Workload
from gputune_flow.workloads.sizes import Size, ceil_div, largest

# Below this many terms, waking another thread costs more than it saves.
_DEFAULT_GRAIN = 1 << 14


@dataclass(frozen=True)
class Spans:
    rows: Size
    columns: Size
    width: int
    terms: int  # the work for one element
    grain: int  # about how many terms an item should have

    @classmethod
    def of(cls, workload: Workload, axes: Axes, widest: Size, grain: int) -> "Spans":
        rows = math.prod(workload.shape[axis] for axis in axes.rows)
        columns = math.prod(workload.shape) // rows
        return cls(
            rows, columns, min(largest(columns), largest(widest)), largest(workload.depth), grain
        )

    @property
    def per_item(self) -> int:
        return max(1, self.grain // (self.width * self.terms))

    @property
    def items(self) -> Size:
        return ceil_div(self.rows * ceil_div(self.columns, self.width), self.per_item)

    def defines(self, rows_inner: bool = False) -> str:
        return defines(
            ROWS=f"((int64){self.rows})",
            ROWS_INNER=rows_inner,
            COLUMNS=self.columns,
            SPAN_WIDTH=self.width,
            SPANS_PER_ITEM=self.per_item,
        )


def row_kernel(
    path: Path,
    workload: Workload,
    device: DeviceInfo,
    knobs: Knobs,
    own: str,
    widest: Size = 0,
    axes: Axes | None = None,
    stacked: Size = 1,
) -> Kernel:
    """For an operation along the last axis. By default a span is one whole row.

    AT<i>(row, column) is an offset in the operation's input i, whose last axis has LENGTH<i>.
    A span may cover `stacked` consecutive rows, and its `row` then counts such stacks.
    """
    axes = axes or Axes.row_major(len(workload.shape))
    cut = Spans.of(workload, axes, widest or workload.shape[-1], knobs["grain"])
    cut = replace(cut, rows=cut.rows // stacked, terms=cut.terms * largest(stacked))
    text = cut.defines() + own
    for index, operand in enumerate(workload.inputs[: workload.operation.arity]):
        row, column = along("(row)", operand, axes.rows), along("(column)", operand, axes.columns)
        text += f"#define AT{index}(row, column) ({row} + {column})\n"
        text += defines(**{f"LENGTH{index}": operand.shape[-1]})
    return assemble(path, workload, device, axes, text, {"compute": cut.items})


def memory_order(workload: Workload, leader: Operand) -> Axes:
    """Follow the leader through memory, with as long a column as every operand can walk evenly."""
    long_axes = (axis for axis, size in enumerate(workload.shape) if size != 1)
    order = sorted(long_axes, key=lambda axis: -(largest(leader.strides[axis]) or math.inf))
    operands = (*workload.inputs, *workload.outputs)

    def is_even(axes: list[int]) -> bool:
        views = (operand.permuted(axes) for operand in operands)
        return all(len(coalesce(view.shape, view.strides)) <= 1 for view in views)

    split = next(start for start in range(len(order) + 1) if is_even(order[start:]))
    return Axes(tuple(order[:split]), tuple(order[split:]))


def space(workload: Workload, device: DeviceInfo) -> Table:
    """Sizes of an item that give different kernels."""
    terms = largest(math.prod(workload.shape) * workload.depth)
    return product(grain=[_DEFAULT_GRAIN, *([1 << 17] if terms > _DEFAULT_GRAIN else [])])


def default(workload: Workload, device: DeviceInfo) -> Knobs:
    return {"grain": _DEFAULT_GRAIN}


def features(workload: Workload, device: DeviceInfo, knobs: Table) -> Table:
    items = np.ceil(math.prod(workload.shape) * workload.depth / knobs["grain"])
    return {"items_per_thread": items / device.units}
