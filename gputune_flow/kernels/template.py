"""What a kernel template offers: the workloads it takes, its search space, and its source."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np

from gputune_flow.workloads import DeviceInfo, Launch, Workload

Knobs = Mapping[str, int]
# Many configs at once, a column for each knob or feature: spaces hold thousands of them.
Table = dict[str, np.ndarray]
Packing = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Kernel:
    """A template made concrete for one workload and config.

    Each launch takes the same pointers: the workload's inputs, its outputs, the values of its
    symbols (as int32) if it has any, then the scratch buffer if there is one. Scratch holds nothing
    between runs.
    """

    source: str  # complete: it includes none of our files
    launches: tuple[Launch, ...]
    scratch_bytes: int = 0
    # For these constant inputs the kernel wants `packing(operand.view_of(memory))`, a contiguous
    # array, in place of the operand's own memory. Equal packings compare and hash equal.
    packings: Mapping[int, Packing] = field(default_factory=dict)
    extensions: tuple[str, ...] = ()  # what it needs of the device, or of a bundle's reader
    takes_placeholders: bool = False  # blocks past the end of its grid: see cuda/overlap.py


class Template(Protocol):
    """Implemented by a module that stands beside its .cu or .c file."""

    NAME: str
    SOURCES: tuple[Path, ...]  # a change to any of them outdates the template's records

    def accepts(self, workload: Workload, device: DeviceInfo) -> bool:
        """Whether it takes the workload, and is worth searching for it."""

    def space(self, workload: Workload, device: DeviceInfo) -> Table:
        """Every legal config; at least one."""

    def default(self, workload: Workload, device: DeviceInfo) -> Knobs:
        """A sound config from the space, chosen unmeasured."""

    def features(self, workload: Workload, device: DeviceInfo, knobs: Table) -> Table:
        """What the cost model should know beyond the knobs, in terms that carry across shapes.

        The workload is a fixed one: for a range, its `typical`.
        """

    def kernel(self, workload: Workload, device: DeviceInfo, knobs: Knobs) -> Kernel: ...


def product(**choices: Sequence[int]) -> Table:
    """Every combination of the knobs' values."""
    grids = np.meshgrid(*(np.asarray(each, np.int64) for each in choices.values()), indexing="ij")
    return {name: grid.ravel() for name, grid in zip(choices, grids, strict=True)}


def select(table: Table, rows: np.ndarray) -> Table:
    return {name: column[rows] for name, column in table.items()}


def row(table: Table, index: int) -> dict[str, int]:
    return {name: int(column[index]) for name, column in table.items()}


def cheapest(table: Table, cost: np.ndarray) -> dict[str, int]:
    return row(table, int(np.argmin(cost)))


def cross(table: Table, **choices: Sequence[int]) -> Table:
    """Every row of the table with every combination of further knobs."""
    added = product(row=range(len(next(iter(table.values())))), **choices)
    return select(table, added.pop("row")) | added
