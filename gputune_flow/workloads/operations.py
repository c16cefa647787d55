"""What a kernel computes before its epilogue.

An operation reads the workload's first `arity` inputs, which are float16 or float32, and
accumulates in float32. Reduce, Scan, TopK and Scatter also take integers, and compute those in
int64. The result has the shape of the workload's outputs.

Conv and Matmul also take the pairs of element types that the target lists, and a Pool for the
largest value takes 8-bit integers. Products of integers are exact in int32, and their scales and
zero points belong to the epilogue.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, TypeVar

from pydantic import Field

from gputune_flow.workloads.expression import RESULT, Expression, ValueType
from gputune_flow.workloads.sizes import Size

Spatial = tuple[int, ...]  # a value for each spatial axis; there are two or three
Item = TypeVar("Item")

BLOCK_UNIT = 8  # so that a block of codes fills whole 32-bit words
MOST_GROUP_CHANNELS = 512  # the threads of one block share a group
MOST_WINDOW_PIXELS = 64  # that the window of a ConvThenWindow spans: one block computes them all
MOST_HIDDEN_UNITS = 512  # of a Recurrence: the weights of more would not stay near its arithmetic


@dataclass(frozen=True)
class Conv:
    """Image [N, C, H, W] and weights [groups, O / groups, C / groups, R, S] give [N, O, P, Q].

    A volume has a third spatial axis before those two.
    Along each spatial axis, `image = result * stride + tap * dilation - pad`. When transposed,
    `image` and `result` swap places in that equation. Positions outside the image count as 0,
    or if `filled` as a third input: a scalar of the image's type, such as its zero point.
    """

    strides: Spatial = (1, 1)
    pads: tuple[Size, ...] = (0, 0)  # before each axis; the result's shape implies those after
    dilations: Spatial = (1, 1)
    transposed: bool = False
    filled: bool = False
    kind: Literal["conv"] = "conv"

    @property
    def arity(self) -> int:
        return 2 + self.filled


@dataclass(frozen=True)
class Matmul:
    """[*batch, M, K] times [*batch, K, N]. Both name every batch axis, broadcast by stride 0.

    With a `block`, the left side is floats and the right side constant unsigned codes, each of
    which stands for `(code - zero point) * scale`. Scales [*batch, K / block, N] are the third
    input. Zero points are the fourth, likewise floats, or else the middle of the codes' range.
    With `rounds_left`, each block of a row is first rounded to 127 steps on either side of 0.
    """

    block: int = 0  # a multiple of BLOCK_UNIT
    has_zero_points: bool = False
    rounds_left: bool = False
    kind: Literal["matmul"] = "matmul"

    @property
    def arity(self) -> int:
        return 2 + bool(self.block) + self.has_zero_points


@dataclass(frozen=True)
class Pool:
    """The largest value or the sum in each window: [N, C, H, W] gives [N, C, P, Q].

    A volume has a third spatial axis. Positions outside the image are skipped. An average divides
    the sum in its epilogue.
    """

    mode: Literal["max", "sum"]
    window: Spatial
    strides: Spatial = (1, 1)
    pads: tuple[Size, ...] = (0, 0)  # before each axis
    dilations: Spatial = (1, 1)
    kind: Literal["pool"] = "pool"
    arity: ClassVar[int] = 1


@dataclass(frozen=True)
class ConvThenWindow:
    """A conv of one group, a bias, an activation, and then a depthwise conv or a pool.

    Its inputs are the image; the first conv's constant weights; its constant bias [O]; and any
    depthwise conv's constant weights [O, 1, 1, R, S]. In `activation`, which reads no input, RESULT
    is the biased sum. The image that it makes has the height and width `between`, and is never
    stored. All sizes are fixed, and neither conv is transposed or filled.
    """

    conv: Conv
    activation: Expression
    between: tuple[int, int]
    window: Conv | Pool
    kind: Literal["conv_then_window"] = "conv_then_window"

    @property
    def arity(self) -> int:
        return 3 + isinstance(self.window, Conv)


@dataclass(frozen=True)
class Reduce:
    """The input has the result's axes and then one or more further axes, which are reduced.

    `argmax` and `argmin` take floats and reduce one axis. They rank its elements as TopK does.
    """

    mode: Literal["max", "min", "sum", "product", "argmax", "argmin"]
    kind: Literal["reduce"] = "reduce"
    arity: ClassVar[int] = 1

    @property
    def gives_position(self) -> bool:
        return self.mode in ("argmax", "argmin")


@dataclass(frozen=True)
class Scan:
    """Running sums along the last axis."""

    exclusive: bool = False
    reverse: bool = False
    kind: Literal["scan"] = "scan"
    arity: ClassVar[int] = 1


@dataclass(frozen=True)
class TopK:
    """The positions of the best K in each row, best first: [..., N] gives [..., K].

    NaN ranks before any number, and of equal elements the earlier ranks first.
    """

    largest: bool = True
    kind: Literal["top_k"] = "top_k"
    arity: ClassVar[int] = 1


@dataclass(frozen=True)
class Scatter:
    """Rows [..., N], changed at integer positions [..., M] by updates [..., M], one after another.

    The positions of each row ascend, so that an element finds its own by bisection.
    """

    mode: Literal["replace", "add", "mul", "max", "min"] = "replace"
    kind: Literal["scatter"] = "scatter"
    arity: ClassVar[int] = 3


@dataclass(frozen=True)
class Normalize:
    """Normalise along the last axis. Scale and bias belong to the epilogue.

    A `range` leaves all to its epilogue: the result is the row itself, beside its ROW_RANGE.
    """

    mode: Literal["layer", "rms", "softmax", "log_softmax", "range"]
    epsilon: float = 0.0
    kind: Literal["normalize"] = "normalize"
    arity: ClassVar[int] = 1


@dataclass(frozen=True)
class NormalizeGroups:
    """A layer norm over each run of `channels` channels, and all its pixels, in [N, pixels, C]."""

    channels: int  # at most MOST_GROUP_CHANNELS
    epsilon: float = 0.0
    kind: Literal["normalize_groups"] = "normalize_groups"
    arity: ClassVar[int] = 1


@dataclass(frozen=True)
class Attention:
    """softmax(scores) times V, from Q [B, H, S, D], K [B, H, T, D] and V [B, H, T, E].

    In `scores`, RESULT is Q times K transposed, and the inputs that it reads (masks, biases) have
    the shape [B, H, S, T]. A row whose scores are all minus infinity gives NaN, or 0 if
    `empty_rows_zero`. K and V may have fewer heads, each of which serves a run of Q's.
    """

    scores: Expression = RESULT
    empty_rows_zero: bool = False
    kind: Literal["attention"] = "attention"
    arity: ClassVar[int] = 3


@dataclass(frozen=True)
class Recurrence:
    """The hidden state of an LSTM or a GRU after each step: [B, directions, T, H].

    Its inputs are what the layer's input adds to the gates, [B, directions, T, gates * H]; constant
    weights [directions, gates * H, H]; the first hidden state [B, directions, H]; and likewise an
    LSTM's first cell state, or the bias that a GRU adds under its reset gate. Gates come in ONNX's
    order. If the result's last axis is 2 * H, the cell state follows the hidden one. The second
    direction runs backwards. If `masked`, a step changes nothing unless a fifth input [B, T] is
    positive.
    """

    mode: Literal["lstm", "gru"]
    reverse: bool = False  # the first direction runs backwards
    masked: bool = False
    kind: Literal["recurrence"] = "recurrence"

    @property
    def arity(self) -> int:
        return 4 + self.masked

    @property
    def gates(self) -> int:
        return 4 if self.mode == "lstm" else 3


@dataclass(frozen=True)
class Elementwise:
    """No operation, only an epilogue: arithmetic, copies, casts, layout changes and lookups."""

    kind: Literal["elementwise"] = "elementwise"
    arity: ClassVar[int] = 0


OnImages = Conv | Pool | ConvThenWindow  # these are fast with channels last
AlongRows = Normalize | Scan | TopK | Scatter  # these work along the last axis
Operation = Annotated[
    Conv
    | Matmul
    | Pool
    | ConvThenWindow
    | Reduce
    | Scan
    | TopK
    | Scatter
    | Normalize
    | NormalizeGroups
    | Attention
    | Recurrence
    | Elementwise,
    Field(discriminator="kind"),
]


def channels_last(rank: int) -> tuple[int, ...]:
    """The axes of an image or a volume, in the order that convs and pools are fast on."""
    return (0, *range(2, rank), 1)


def in_three_axes(values: Sequence[Item], filler: Item) -> tuple[Item, ...]:
    """An image is a volume of one plane."""
    return (*[filler] * (3 - len(values)), *values)


def result_type(operation: Operation, first_input: ValueType) -> ValueType:
    if isinstance(operation, TopK) or (isinstance(operation, Reduce) and operation.gives_position):
        return "int"
    return "float" if first_input == "float" else "int"
