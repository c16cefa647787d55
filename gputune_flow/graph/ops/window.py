"""The geometry that convolutions and pools share. One spatial axis is handled as two."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from gputune_flow.graph.layout import Shape
from gputune_flow.graph.ops.call import OnnxCall, UnsupportedError
from gputune_flow.workloads.operations import Spatial
from gputune_flow.workloads.sizes import Size, maximum

Margins = tuple[Size, ...]
Item = TypeVar("Item", bound=Size)


@dataclass(frozen=True)
class Window:
    taps: Spatial
    strides: Spatial
    dilations: Spatial
    pads_before: Margins
    pads_after: Margins
    skipped: Margins  # positions at the image's start, before the first window


def planar(shape: Shape) -> Shape:
    """[N, C, W] as [N, C, 1, W]. Other shapes stay."""
    return (*shape[:2], *_at_least_two(shape[2:], 1))


def window_of(
    call: OnnxCall, image: Shape, taps: Sequence[int], transposed: bool = False
) -> Window:
    rank = len(image) - 2
    if rank not in (1, 2, 3):
        raise UnsupportedError(f"kernels take 1 to 3 spatial axes, not {rank}")
    strides = call.attribute("strides") or [1] * rank
    dilations = call.attribute("dilations") or [1] * rank
    pads = call.attribute("pads") or [0] * (2 * rank)
    before, after = list(pads[:rank]), list(pads[rank:])
    skipped: list[Size] = [0] * rank
    mode = call.attribute("auto_pad", "NOTSET")
    if mode.startswith("SAME") or call.attribute("output_shape"):
        result = call.output_shape()
        fine, coarse = (result, image) if transposed else (image, result)
        extra = call.attribute("output_padding") or [0] * rank
        for axis in range(rank):
            reach = (coarse[axis + 2] - 1) * strides[axis] + (taps[axis] - 1) * dilations[axis] + 1
            total = reach + extra[axis] - fine[axis + 2]
            if not transposed:
                # ONNX leaves open where windows start that need less than the image. This is
                # where ONNX Runtime starts them.
                skipped[axis] = maximum(-total - (1 if mode == "SAME_UPPER" else 2), 0) // 2
            total = maximum(total, 0)
            before[axis] = total // 2 if mode == "SAME_UPPER" else total - total // 2
            after[axis] = total - before[axis]
    elif mode == "VALID":
        before = after = [0] * rank
    sizes = (_at_least_two(each, 1) for each in (taps, strides, dilations))
    margins = (_at_least_two(each, 0) for each in (before, after, skipped))
    return Window(*sizes, *margins)


def _at_least_two(values: Sequence[Item], filler: Item) -> tuple[Item, ...]:
    return tuple(values) if len(values) > 1 else (filler, values[0])
