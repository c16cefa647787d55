"""A transposed conv with a stride is one plain conv, with a set of filters for each phase.

A GPU kernel would spread the image out with zeros, and spend most of its products on those.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from gputune_flow.graph.dataflow import Dataflow
from gputune_flow.graph.layout import Shape
from gputune_flow.graph.nodes import Compute, Node, along, compute, constant, cut, permute, reshape
from gputune_flow.graph.ops.indexing.lookup import look_up
from gputune_flow.graph.passes.patterns import ungrouped_filters
from gputune_flow.mapped import spilled
from gputune_flow.workloads import Conv
from gputune_flow.workloads.sizes import Size, as_fixed, is_fixed, largest


@dataclass(frozen=True)
class _Axis:
    """The result's element `i` is phase `(i + crop) % stride`, at `(i + crop) // stride`."""

    stride: int
    taps: int  # of one phase
    pad: int
    crop: int
    size: Size  # of the result

    @classmethod
    def of(cls, stride: int, all_taps: int, pad: int, size: Size) -> "_Axis":
        taps = -(-all_taps // stride)
        skipped = min(pad // stride, taps - 1)
        return cls(stride, taps, taps - 1 - skipped, pad - skipped * stride, size)

    @property
    def positions(self) -> Size:
        return (self.size + self.crop + self.stride - 1) // self.stride


def split_into_phases(flow: Dataflow) -> Dataflow:
    return flow.rewritten(_by_phases, Compute)


def _by_phases(node: Compute) -> Node | None:
    conv, filters = node.operation, ungrouped_filters(node)
    if not isinstance(conv, Conv) or not conv.transposed or filters is None:
        return None
    if max(conv.strides) == 1 or max(conv.dilations) > 1 or not is_fixed(conv.pads):
        return None
    facts = zip(conv.strides, filters.shape[2:], as_fixed(conv.pads), node.shape[2:], strict=True)
    axes = [_Axis.of(*each) for each in facts]
    ones, (batch, channels) = (1,) * len(axes), node.shape[:2]
    positions = [axis.positions for axis in axes]
    phases = compute(
        Conv(ones, tuple(axis.pad for axis in axes), ones),
        (batch, math.prod(conv.strides) * channels, *positions),
        node.inputs[0],
        constant(spilled(_phase_filters(filters, axes))),
    )
    apart = reshape(phases, (batch, *conv.strides, channels, *positions))
    return _interleaved(apart, axes, node.shape)


def _phase_filters(filters: np.ndarray, axes: Sequence[_Axis]) -> np.ndarray:
    """[O, C, *taps] as [1, phases * O, C, *taps of a phase]."""
    pairs = zip(axes, filters.shape[2:], strict=True)
    padded = np.pad(filters, [(0, 0), (0, 0), *((0, x.taps * x.stride - n) for x, n in pairs)])
    split = padded.reshape(*filters.shape[:2], *chain(*((x.taps, x.stride) for x in axes)))
    taps, phases = tuple(range(2, split.ndim, 2)), range(3, split.ndim, 2)
    ordered = np.flip(split, taps).transpose(*phases, 0, 1, *taps)
    return np.ascontiguousarray(ordered).reshape(1, -1, *ordered.shape[len(axes) + 1 :])


def _interleaved(apart: Node, axes: Sequence[_Axis], shape: Shape) -> Node:
    """[N, *phases, O, *positions] as [N, O, *sizes]."""
    rank = len(axes)
    if all(axis.size == axis.positions * axis.stride for axis in axes):
        order = (0, rank + 1, *chain(*((rank + 2 + at, 1 + at) for at in range(rank))))
        return reshape(permute(apart, order), shape)
    indices = {}
    for at, axis in enumerate(axes):
        listed = np.arange(largest(axis.size), dtype=np.int32) + axis.crop
        for place, each in zip((rank + 2 + at, 1 + at), divmod(listed, axis.stride), strict=True):
            indices[place] = along(cut(constant(each), 0, 0, axis.size), 2 + at, len(shape))
    return look_up(apart, shape, indices, (0, 1))
