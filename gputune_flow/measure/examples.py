"""Random inputs that suit a workload, and what a correct kernel leaves in memory for them."""

import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from weakref import WeakValueDictionary

import numpy as np

from gputune_flow.measure.bounds import Bounds, output_bounds
from gputune_flow.measure.code_values import draw_if_quantized
from gputune_flow.measure.images import (
    GUARD_BYTES,
    NAN_BYTE,
    POISON_BYTE,
    Image,
    blank_image,
    view_in,
)
from gputune_flow.measure.repetition import Repeats, make_periodic, pixel_counts, shorten, stretch
from gputune_flow.workloads import (
    Attention,
    Conv,
    ConvThenWindow,
    Expression,
    Matmul,
    Operand,
    Pool,
    Recurrence,
    Scatter,
    Workload,
)
from gputune_flow.workloads.sizes import as_fixed, largest

SMALL_SHARE = 0.13  # of a range; it seldom gives a round size

_weights_in_use: WeakValueDictionary[str, Image] = WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class Expectation:
    """Bounds for an output's whole image, in which guard bands and gaps must keep their poison."""

    low: Image
    high: Image
    nans: int  # how many elements must be NaN
    undecided: int  # for these, `low` lies above `high`

    @property
    def numbers(self) -> int:
        """How many elements must lie within their bounds."""
        return self.low.nbytes // self.low.operand.itemsize - self.nans - self.undecided


@dataclass(frozen=True, eq=False)
class Example:
    workload: Workload  # a fixed one
    inputs: tuple[Image, ...]
    outputs: tuple[Expectation, ...]

    @property
    def nbytes(self) -> int:
        images = (*self.inputs, *(x for each in self.outputs for x in (each.low, each.high)))
        return sum(image.short_memory.nbytes for image in images)


def make_examples(workload: Workload) -> tuple[Example, Example]:
    """Two examples, which depend on the workload alone. Of a range, the largest comes first."""
    if workload.symbols:
        return next(_examples(workload.at(1))), next(_examples(workload.at(SMALL_SHARE)))
    first, second = _examples(workload)
    return first, second


def _examples(workload: Workload) -> Iterator[Example]:
    """Two that share their constants."""
    generator = np.random.default_rng(int(workload.key, 16))
    positive = False
    first = _example(workload, generator, positive)
    if _not_numbers(first) > 0.05 * largest(math.prod(workload.shape)):  # such as a logarithm's NaN
        retry = _example(workload, generator, positive=True)
        if _not_numbers(retry) < _not_numbers(first):
            first, positive = retry, True
    yield first
    yield _example(workload, generator, positive, constants_from=first)


def _not_numbers(example: Example) -> int:
    return sum(output.nans + output.undecided for output in example.outputs)


def _example(
    workload: Workload,
    generator: np.random.Generator,
    positive: bool,
    constants_from: Example | None = None,
) -> Example:
    short, repeats = shorten(workload)

    def draw(index: int, generator: np.random.Generator) -> Image:
        operand = short.inputs[index]
        memory = _image(operand, _random_values(short, index, generator, positive))
        return Image(memory, operand, workload.inputs[index], repeats[index])

    def image_of(index: int) -> Image:
        """A product's weights depend on their own kind alone, so a range's tasks share them."""
        operand = workload.inputs[index]
        if constants_from and operand.constant:
            return constants_from.inputs[index]
        if not (index == 1 and operand.constant and isinstance(short.operation, Conv | Matmul)):
            return draw(index, generator)
        kind = repr((operand, repeats[index], workload.precision, positive))
        if (image := _weights_in_use.get(kind)) is None:
            own = np.random.default_rng(zlib.crc32(kind.encode()))
            image = _weights_in_use.setdefault(kind, draw(index, own))
        return image

    images = tuple(map(image_of, range(len(workload.inputs))))
    values = [view_in(image.short_memory, image.short) for image in images]
    if isinstance(workload.operation, Scatter):
        values[1][...] = np.sort(values[1])
    elif isinstance(workload.operation, Conv | Pool):
        make_periodic(values[0], repeats[0])
    elif isinstance(workload.operation, Attention) and workload.mask.has_band:
        # A causal query that sees no key takes a slower path: it is checked, but not timed.
        for index in range(3, len(values)):
            if _is_mask(workload, index) and not workload.inputs[index].constant:
                values[index][..., 0] = constants_from is None
    bounds = output_bounds(short, values, pixel_counts(short, repeats[0]))
    outputs = map(_expectation, bounds, short.outputs, workload.outputs, repeats[len(images) :])
    return Example(workload, images, tuple(outputs))


def _random_values(
    workload: Workload, index: int, generator: np.random.Generator, positive: bool
) -> np.ndarray:
    operand, operation = workload.inputs[index], workload.operation
    count = operand.span_bytes // operand.itemsize
    if (drawn := draw_if_quantized(workload, index, generator, count)) is not None:
        return drawn
    if operand.dtype == "bool" or _is_mask(workload, index):
        return generator.random(count, np.float32) < 0.6
    if not operand.element.is_float:
        reach, limits = _lookup_size(workload, index) or 5, np.iinfo(operand.dtype)
        least = 1 if positive else max(-reach, limits.min)
        return generator.integers(least, min(reach, limits.max), count, endpoint=True)
    values = generator.random(count, np.float32)
    values += 0.125 if positive else -0.5
    scale = 1.0 if positive else math.sqrt(12)  # a variance of 1
    if terms := _terms_weighted(workload, index):
        scale /= terms ** (1 if positive else 0.5)
    elif isinstance(operation, Attention) and index == 0:
        scale *= 2 / math.sqrt(largest(operand.shape[-1]))
    values *= scale
    if workload.precision != "fp32" and index < operation.arity:
        # Exact in that precision, however a kernel rounds.
        values.view(np.uint32)[:] &= 0xFFFF0000 if workload.precision == "bf16" else 0xFFFFE000
    return values


def _terms_weighted(workload: Workload, index: int) -> int:
    """How long the sums are whose weights this input holds, or 0."""
    operation = workload.operation
    if isinstance(operation, ConvThenWindow) and 3 == index < operation.arity:
        return largest(workload.stages[1].depth)
    has_weights = isinstance(operation, Conv | ConvThenWindow | Matmul | Recurrence)
    return largest(workload.depth) if has_weights and index == 1 else 0


def _is_mask(workload: Workload, index: int) -> bool:
    """Attention's scores may multiply an input by a huge number, which suits only 0 and 1."""
    operation = workload.operation
    return isinstance(operation, Attention) and _reads(operation.scores, index)


def _reads(expression: Expression, index: int) -> bool:
    return any(node.op == "input" and node.value == index for node in expression.walk())


def _lookup_size(workload: Workload, index: int) -> int:
    """The longest axis in which this input chooses positions, or 0."""
    if isinstance(workload.operation, Scatter) and index == 1:
        return largest(workload.shape[-1])
    sizes = [
        workload.inputs[node.index].shape[axis]
        for expression in workload.epilogue
        for node in expression.walk()
        if node.op == "input"
        for axis, position in enumerate(node.args, -len(node.args))
        if _reads(position, index)
    ]
    return max(map(largest, sizes), default=0)


def _image(operand: Operand, values: np.ndarray) -> np.ndarray:
    image = blank_image(operand.span_bytes, NAN_BYTE)
    memory = values.astype(operand.element.held_as, copy=False)
    if operand.distinct_bytes == operand.span_bytes:
        image[GUARD_BYTES:][: memory.nbytes] = memory.view(np.uint8)
    else:
        once = (*(slice(None) if stride else slice(1) for stride in operand.strides), ...)
        view_in(image, operand)[once] = operand.view_of(memory)[once]
    return image


def _expectation(bounds: Bounds, short: Operand, operand: Operand, repeats: Repeats) -> Expectation:
    def count(mask: np.ndarray) -> int:
        if bounds.is_flag or not mask.any():
            return int(mask.any())
        return int(np.count_nonzero(stretch(np.broadcast_to(mask, undecided.shape), repeats)))

    undecided = np.broadcast_to(bounds.undecided, as_fixed(short.shape))
    undecided_count = count(bounds.undecided)
    images = []
    for values, impossible in ((bounds.low, 1), (bounds.high, 0)):
        memory = blank_image(short.span_bytes, POISON_BYTE)
        view = view_in(memory, short)
        if values.any() or not bounds.is_flag:
            view[...] = values
        if undecided_count:
            view[undecided] = impossible
        images.append(Image(memory, short, operand, repeats))
    nans = count(np.isnan(bounds.low) & ~bounds.undecided)
    return Expectation(images[0], images[1], nans, undecided_count)
