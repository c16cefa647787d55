"""The shapes that operators compute from sizes. ONNX's own inference only passes names on.

Where ONNX and ONNX Runtime differ, these follow ONNX Runtime.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from itertools import chain, zip_longest
from typing import Any

import numpy as np
import onnx_ir as ir

from gputune_flow.source.shapes.assumptions import Assumptions
from gputune_flow.source.shapes.contents import whole_number
from gputune_flow.source.shapes.equations import parse_equation
from gputune_flow.source.value_types import contents_of, shape_of, static_shape
from gputune_flow.workloads.sizes import Polynomial, Size, ceil_div, largest

Shape = tuple[Size, ...]

# Node metadata: by input, the shape that it has wherever the model's guards hold.
AGREED_SHAPES = "agreed shapes"
_FAR = 2**40  # stands for a slice's "to the end"


@dataclass(frozen=True)
class RuleInputs:
    """Its methods raise ValueError for what is not known."""

    node: ir.Node
    opset: int
    assume: Assumptions
    declared: Sequence[ir.Shape | None] = ()  # the outputs' shapes in the file

    def attribute(self, name: str, default: Any = None) -> Any:
        found = self.node.attributes.get(name)
        return default if found is None else found.value

    def has(self, index: int) -> bool:
        value = self.node.inputs[index] if index < len(self.node.inputs) else None
        return value is not None and static_shape(value) != (0,)

    def shape(self, index: int = 0) -> Shape:
        if (value := self.node.inputs[index]) is None or (shape := shape_of(value)) is None:
            raise ValueError("a shape is not known")
        return shape

    def contents(self, index: int) -> np.ndarray:
        if (value := self.node.inputs[index]) is None or (found := contents_of(value)) is None:
            raise ValueError("a setting is not known")
        return found

    def numbers(self, index: int, name: str = "") -> list[Any]:
        """A setting that may be an attribute in older opsets. Empty where it is left out."""
        if not self.has(index):
            return list(self.attribute(name, ()))
        listed = self.contents(index).ravel().tolist()
        if not all(isinstance(each, int | float | Polynomial) for each in listed):
            raise ValueError("a setting is not known")
        return list(listed)

    def agree(self, index: int, shape: Shape) -> None:
        self.node.meta.setdefault(AGREED_SHAPES, {})[index] = shape

    def broadcast(self, *shapes: Shape) -> Shape:
        columns = zip_longest(*map(reversed, shapes), fillvalue=1)
        return tuple(reversed([reduce(self.assume.broadcast, each) for each in columns]))


Rule = Callable[[RuleInputs], Shape | list[Shape]]  # a list has one for each output
RULES: dict[str, Rule] = {}


def rule(*op_types: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(op_types, function))
        return function

    return register


def _fitted(shape: Shape, result: Shape) -> Shape:
    """The shape, with the result's own spelling of each size that is not broadcast."""
    pairs = zip(shape, result[len(result) - len(shape) :], strict=True)
    return tuple(1 if size == 1 else wanted for size, wanted in pairs)


def _changed(shape: Shape, sizes: dict[int, Size]) -> Shape:
    by_axis = {axis % len(shape): size for axis, size in sizes.items()}
    return tuple(by_axis.get(axis, size) for axis, size in enumerate(shape))


@rule("Add", "Sub", "Mul", "Div", "Pow", "Mod", "Sum", "Mean", "Min", "Max", "Where", "PRelu")
@rule("And", "Or", "Xor", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
def elementwise(given: RuleInputs) -> Shape:
    shapes = [given.shape(index) for index in range(len(given.node.inputs))]
    result = given.broadcast(*shapes)
    for index, shape in enumerate(shapes):
        given.agree(index, _fitted(shape, result))
    return result


@rule("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization")
def skip_normalization(given: RuleInputs) -> list[Shape]:
    shape = given.shape()
    given.agree(1, _fitted(given.shape(1), given.broadcast(shape, given.shape(1))))
    return [shape, *[(*shape[:-1], 1)] * 2, shape]


@rule("Expand")
def expand(given: RuleInputs) -> Shape:
    result = given.broadcast(given.shape(), tuple(given.numbers(1)))
    given.agree(0, _fitted(given.shape(), result))
    return result


def _right_side(given: RuleInputs) -> int:
    """Which input of a product it is: codes may be followed by their scale and zero point."""
    return 3 if given.node.op_type.startswith("QLinear") else 1


@rule("MatMul", "MatMulInteger", "QLinearMatMul")
def matmul(given: RuleInputs) -> Shape:
    left, right = given.shape(0), given.shape(_right_side(given))
    batch = given.broadcast(left[:-2], right[:-2])
    depth = given.assume.agreed(left[-1], right[-2:][0])
    rows, columns = left[-2:-1], right[-1:] if right[1:] else ()
    given.agree(0, (*_fitted(left[:-2], batch), *rows, depth))
    given.agree(_right_side(given), (*_fitted(right[:-2], batch), depth, *columns))
    return (*batch, *rows, *columns)


@rule("Einsum")
def einsum(given: RuleInputs) -> Shape:
    shapes = [given.shape(index) for index in range(len(given.node.inputs))]
    terms, wanted = parse_equation(given.attribute("equation"), list(map(len, shapes)))
    labelled = [list(zip(*pair, strict=True)) for pair in zip(terms, shapes, strict=True)]
    sizes: dict[str, Size] = {}
    for label, size in chain(*labelled):
        sizes[label] = given.assume.broadcast(sizes.get(label, 1), size)
    for index, axes in enumerate(labelled):
        given.agree(index, tuple(1 if size == 1 else sizes[label] for label, size in axes))
    return tuple(sizes[label] for label in wanted)


@rule("TopK")
def top_k(given: RuleInputs) -> list[Shape]:
    shape, axis = given.shape(), given.attribute("axis", -1)
    (count,) = given.numbers(1) or [given.attribute("k")]
    if not given.assume.is_at_least(shape[axis], count):
        raise ValueError("there are too few elements")
    return [_changed(shape, {axis: count})] * 2


@rule("Concat")
def concat(given: RuleInputs) -> Shape:
    shapes = [given.shape(index) for index in range(len(given.node.inputs))]
    axis = given.attribute("axis") % len(shapes[0])
    columns = enumerate(zip(*([x for x in shapes if 0 not in x] or shapes), strict=True))
    result = tuple(sum(x) if at == axis else reduce(given.assume.agreed, x) for at, x in columns)
    for index, shape in enumerate(shapes):
        given.agree(index, _changed(result, {axis: shape[axis]}))
    return result


@rule("Reshape")
def reshape(given: RuleInputs) -> Shape:
    shape, wanted = given.shape(), given.numbers(1)
    if not given.attribute("allowzero"):
        wanted = [shape[axis] if size == 0 else size for axis, size in enumerate(wanted)]
    if any(given.assume.is_at_least(x, 1) is not True for x in wanted if not isinstance(x, int)):
        raise ValueError("a size may mean something else")
    known = math.prod(size for size in wanted if size != -1)
    result = tuple(math.prod(shape) // known if size == -1 else size for size in wanted)
    given.assume.agreed(math.prod(shape), math.prod(result))
    return result


@rule("Flatten")
def flatten(given: RuleInputs) -> Shape:
    shape, axis = given.shape(), given.attribute("axis", 1)
    return math.prod(shape[:axis]), math.prod(shape[axis:])


@rule("Squeeze")
def squeeze(given: RuleInputs) -> Shape:
    shape = given.shape()
    if axes := [axis % len(shape) for axis in given.numbers(1, "axes")]:
        for axis in axes:
            given.assume.agreed(shape[axis], 1)
        return tuple(size for axis, size in enumerate(shape) if axis not in axes)
    if any(given.assume.is_at_least(size, 2) is None for size in shape):
        raise ValueError("the rank depends on the sizes")
    return tuple(size for size in shape if size != 1)


@rule("Tile")
def tile(given: RuleInputs) -> Shape:
    return tuple(a * b for a, b in zip(given.shape(), given.numbers(1), strict=True))


@rule("ConstantOfShape")
def constant_of_shape(given: RuleInputs) -> Shape:
    return tuple(given.numbers(0))


@rule("Range")
def count_range(given: RuleInputs) -> Shape:
    start, limit, step = (whole_number(given.contents(index).item()) for index in range(3))
    if not isinstance(step, int):
        raise ValueError("it counts by a size")
    distance = (limit - start) * (1 if step > 0 else -1)
    return (ceil_div(given.assume.maximum(distance, 0), abs(step)),)


@rule("Gather")
def gather(given: RuleInputs) -> Shape:
    shape, indices = given.shape(), given.node.inputs[1]
    axis = given.attribute("axis", 0) % len(shape)
    if indices and indices.const_value is not None and indices.const_value.size:
        listed = indices.const_value.numpy()
        given.assume.is_at_least(shape[axis], max(int(listed.max()) + 1, -int(listed.min())))
    return (*shape[:axis], *given.shape(1), *shape[axis + 1 :])


def slice_bounds(size: Size, start: Size, end: Size, step: int, assume: Assumptions) -> Shape:
    """The first position, and how many there are."""

    def position(index: Size, low: Size, high: Size) -> Size:
        if isinstance(index, int):
            index = max(-_FAR, min(index, _FAR))
        if (is_plain := assume.is_at_least(index, 0)) is None:
            raise ValueError("an index may count from either end")
        return assume.clamped(index if is_plain else index + size, low, high)

    if step > 0:
        first = position(start, 0, size)
        distance = position(end, 0, size) - first
    else:  # to ONNX Runtime, the largest integers mean "to the end" in either direction
        first = position(start, 0, size - 1)
        distance = first - (-1 if end in (2**31 - 1, 2**63 - 1) else position(end, -1, size - 1))
    return first, ceil_div(assume.maximum(distance, 0), abs(step))


@rule("Slice")
def slice_(given: RuleInputs) -> Shape:
    shape, starts = given.shape(), given.numbers(1, "starts")
    axes = given.numbers(3, "axes") or range(len(starts))
    steps = given.numbers(4) or [1] * len(starts)
    cuts = zip(axes, starts, given.numbers(2, "ends"), steps, strict=True)
    counts = {a: slice_bounds(shape[a], x, y, step, given.assume)[1] for a, x, y, step in cuts}
    return _changed(shape, counts)


@rule("Split")
def split(given: RuleInputs) -> list[Shape]:
    shape, axis, count = given.shape(), given.attribute("axis", 0), len(given.node.outputs)
    if not (parts := given.numbers(1, "split")):
        each = ceil_div(shape[axis], count)
        last = shape[axis] - each * (count - 1) if given.attribute("num_outputs") else each
        parts = [*[each] * (count - 1), last]
    given.assume.agreed(sum(parts), shape[axis])
    return [_changed(shape, {axis: size}) for size in parts]


@rule("Pad")
def pad(given: RuleInputs) -> Shape:
    shape, pads = given.shape(), given.numbers(1, "pads")
    axes = given.numbers(3) or range(len(shape))
    grown = zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True)
    return _changed(shape, {axis: shape[axis] + first + last for axis, first, last in grown})


def _windows(given: RuleInputs, taps: Sequence[Size]) -> list[tuple[Size, Size, int, int, int]]:
    """For each spatial axis: its size, a window's reach, the stride, and the two pads."""
    rank = len(taps)
    is_padded = given.attribute("auto_pad", "NOTSET") == "NOTSET"
    pads = (is_padded and given.attribute("pads")) or [0] * (2 * rank)
    dilations = given.attribute("dilations") or [1] * rank
    reach = [(size - 1) * step + 1 for size, step in zip(taps, dilations, strict=True)]
    strides = given.attribute("strides") or [1] * rank
    return list(zip(given.shape()[2:], reach, strides, pads[:rank], pads[rank:], strict=True))


@rule("Conv", "ConvInteger", "QLinearConv", "com.microsoft.FusedConv", "MaxPool", "AveragePool")
def window(given: RuleInputs) -> list[Shape]:
    is_conv = "Conv" in given.node.op_type
    weights = given.shape(_right_side(given)) if is_conv else ()
    taps = weights[2:] if is_conv else given.attribute("kernel_shape")
    result = [given.shape()[0], weights[0] if is_conv else given.shape()[1]]
    for size, reach, stride, before, after in _windows(given, taps):
        room = size + before + after - reach
        if given.attribute("auto_pad", "").startswith("SAME") and (is_conv or reach in taps):
            result.append(ceil_div(size, stride))
        elif given.attribute("auto_pad", "").startswith("SAME") or not given.assume.is_at_least(
            room, 0
        ):
            raise ValueError("a window is larger than the image, or its padding is ill defined")
        elif given.attribute("ceil_mode"):  # no window starts in the padding at the end
            result.append(given.assume.minimum(room + stride - 1, size + before - 1) // stride + 1)
        else:
            result.append(room // stride + 1)
    return [tuple(result)] * len(given.node.outputs)


@rule("LSTM", "GRU", "RNN")
def recurrence(given: RuleInputs) -> list[Shape]:
    (directions, _, hidden), (steps, batch, _) = given.shape(2), given.shape()
    if given.attribute("layout"):
        return [(steps, batch, directions, hidden), *[(steps, directions, hidden)] * 2]
    return [(steps, directions, batch, hidden), *[(directions, batch, hidden)] * 2]


@rule("ConvTranspose")
def transposed_window(given: RuleInputs) -> Shape:
    if given.attribute("output_shape") or given.attribute("auto_pad", "").startswith("SAME"):
        raise ValueError("its padding is implied")
    axes = _windows(given, given.shape(1)[2:])
    extras = given.attribute("output_padding") or [0] * len(axes)
    plane = (
        (size - 1) * stride + reach + extra - before - after
        for (size, reach, stride, before, after), extra in zip(axes, extras, strict=True)
    )
    return (given.shape()[0], given.shape(1)[1] * given.attribute("group", 1), *plane)


@rule("Resize", "Upsample")
def resize(given: RuleInputs) -> Shape:
    shape = given.shape()
    if given.attribute("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise ValueError("its sizes follow a policy")
    axes = given.attribute("axes") or range(len(shape))
    if given.has(3):
        return _changed(shape, dict(zip(axes, given.numbers(3), strict=True)))
    scaled = {}
    for axis, scale in zip(
        axes, given.numbers(2 if given.opset >= 11 else 1, "scales"), strict=True
    ):
        numerator, denominator = Fraction(scale).as_integer_ratio()
        if largest(shape[axis]) * numerator > 2**24:
            raise ValueError("the scaled size is rounded in float32")
        scaled[axis] = shape[axis] * numerator // denominator
    return _changed(shape, scaled)


@rule("DepthToSpace", "SpaceToDepth")
def regroup_blocks(given: RuleInputs) -> Shape:
    (images, channels, *plane), block = given.shape(), given.attribute("blocksize")
    if given.node.op_type == "DepthToSpace":
        return (images, channels // block**2, *(size * block for size in plane))
    for size in plane:
        given.assume.agreed(size % block, 0)
    return (images, channels * block**2, *(size // block for size in plane))
