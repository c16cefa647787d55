"""A kernel step while its operands are being chosen."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from operator import mul

from gputune_flow.graph.fusion.buffers import Place
from gputune_flow.graph.layout import Layout, Shape, axis_of
from gputune_flow.graph.program import KernelStep, Pointer
from gputune_flow.workloads import (
    Elementwise,
    Expression,
    Matmul,
    Operand,
    Operation,
    Precision,
    Reduce,
    Workload,
)
from gputune_flow.workloads.operations import AlongRows
from gputune_flow.workloads.sizes import Size, is_fixed, largest

_HasFreeAxes = Elementwise | Reduce | Matmul | AlongRows


class StepBuilder:
    """An operation treats its leading, free axes alike, so they may be cut, reordered and merged.

    Cutting lets it read views that have several strides on one axis. Merging makes equal work look
    equal, and gives a matmul all its rows at once.
    """

    def __init__(self, operation: Operation, shape: Shape, origins: tuple[str, ...]) -> None:
        self.operation, self.shape, self.origins = operation, shape, origins
        self.inputs: list[Place] = []
        self.outputs: list[Place] = []
        self.epilogue: list[Expression] = []
        self._free = 0
        if isinstance(operation, _HasFreeAxes):
            self._free = len(shape) - isinstance(operation, Matmul | AlongRows)
        # For each free axis, the lengths of the runs at whose ends some operand's stride changes.
        self._cuts: list[set[Size]] = [{1, size} for size in shape[: self._free]]

    def takes_input(self, layout: Layout) -> bool:
        """Whether the layout will do for the next input."""
        return self.takes_output(self._with_rows(layout))

    def takes_output(self, layout: Layout) -> bool:
        if any(len(axis) > 1 for axis in layout.axes[self._free :]):
            return False
        runs = (pairwise(sorted(cuts, key=largest)) for cuts in self._cuts_with(layout))
        return all(longer % shorter == 0 for pairs in runs for shorter, longer in pairs)

    def add_input(self, place: Place) -> None:
        place = replace(place, layout=self._with_rows(place.layout))
        self._cuts = self._cuts_with(place.layout)
        self.inputs.append(place)

    def add_output(self, place: Place, expression: Expression) -> None:
        self._cuts = self._cuts_with(place.layout)
        self.outputs.append(place)
        self.epilogue.append(expression)

    def finish(self, precision: Precision) -> KernelStep:
        places = (*self.inputs, *self.outputs)
        listed = self._regrouped(places)
        if self.operation == Matmul() and not is_fixed(listed[1]):
            listed[1] = replace(listed[1], constant=False)  # it cannot be packed ahead
        operands = tuple(listed)
        pointers = tuple(Pointer(place.buffer) for place in places)
        count = len(self.inputs)
        workload = Workload(
            self.operation, operands[:count], operands[count:], tuple(self.epilogue), precision
        )
        return KernelStep(workload, pointers[:count], pointers[count:], self.origins).rebased()

    def _is_right_side(self, index: int) -> bool:
        """Of a matmul, where it may be codes with their scales and zero points."""
        return isinstance(self.operation, Matmul) and 0 < index < self.operation.arity

    def _with_rows(self, layout: Layout) -> Layout:
        """A matmul's right side is kept with an axis for the rows, along which it repeats."""
        if not self._is_right_side(len(self.inputs)):
            return layout
        rows = axis_of([(self.shape[-2], 0)])
        return replace(layout, axes=(*layout.axes[:-2], rows, *layout.axes[-2:]))

    def _cuts_with(self, layout: Layout) -> list[set[Size]]:
        return [
            cuts.union(accumulate((size for size, _ in reversed(axis)), mul))
            for cuts, axis in zip(self._cuts, layout.axes, strict=False)
        ]

    def _regrouped(self, places: Sequence[Place]) -> list[Operand]:
        sizes = tuple(
            longer // shorter
            for cuts in self._cuts
            for longer, shorter in pairwise(sorted(cuts, key=largest, reverse=True))
        )
        operands = [self._operand(place, sizes) for place in places]
        if not isinstance(self.operation, _HasFreeAxes):
            return operands
        axes = _merged_axes(operands, len(sizes), leader=len(self.inputs))
        unit = (1, (0,) * len(operands))
        if isinstance(self.operation, Matmul):
            rows = [axis for axis in axes if axis[1][1] == 0]  # the right side repeats along them
            axes = [axis for axis in axes if axis not in rows] + (rows or [unit])
        regrouped = []
        for index, operand in enumerate(operands):
            own = [(size, strides[index]) for size, strides in axes or [unit]]
            rest = list(zip(operand.shape, operand.strides, strict=True))[len(sizes) :]
            if self._is_right_side(index):
                own.pop()
            if isinstance(self.operation, Reduce) and index == 0:
                rest = list(axis_of(sorted(rest, key=lambda axis: -largest(axis[1]))))
            shape, strides = zip(*own, *rest, strict=True)
            regrouped.append(replace(operand, shape=shape, strides=strides))
        return regrouped

    def _operand(self, place: Place, free_sizes: Shape) -> Operand:
        shape = free_sizes + place.layout.shape[self._free :]
        layout = place.layout.reshaped(shape)
        assert layout is not None and layout.is_flat
        return Operand(shape, layout.strides, place.dtype, layout.offset, place.is_constant)


def _merged_axes(operands: Sequence[Operand], count: int, leader: int) -> list[tuple[Size, Shape]]:
    """The fewest leading axes, in the leader's memory order: a size, and each operand's stride."""
    merged: list[tuple[Size, Shape]] = []
    for axis in sorted(range(count), key=lambda axis: -largest(operands[leader].strides[axis])):
        size, strides = operands[leader].shape[axis], tuple(o.strides[axis] for o in operands)
        if merged and merged[-1][1] == tuple(size * stride for stride in strides):
            size *= merged.pop()[0]
        merged.append((size, strides))
    return merged
