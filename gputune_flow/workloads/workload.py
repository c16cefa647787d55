"""One kernel's job, with no names and no weights."""

import hashlib
import json
import math
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cache, cached_property
from typing import Any

from pydantic import TypeAdapter

from gputune_flow.workloads.attention_mask import Mask, mask_of
from gputune_flow.workloads.expression import (
    CODE_MAKERS,
    RESULT,
    ROW_MOMENTS,
    Expression,
    ValueType,
    value_type_of,
)
from gputune_flow.workloads.hardware import GPU_PACE, Pace, Precision
from gputune_flow.workloads.operand import Operand
from gputune_flow.workloads.operations import (
    Attention,
    Conv,
    ConvThenWindow,
    Matmul,
    Operation,
    Pool,
    Recurrence,
    Reduce,
    TopK,
    channels_last,
    result_type,
)
from gputune_flow.workloads.sizes import Size, Symbol, largest, spell_size, symbols_in, with_sizes

_LAUNCHES_WITH_SECOND_JOB = 1.5  # moments, or a window, are taken to cost half a launch
_SLOWDOWN_IN_PATCHES = 2  # their borders are computed again, and not by the fastest templates


@dataclass(frozen=True)
class Workload:
    """`outputs[i]` receives `epilogue[i]`, converted to that output's type.

    The outputs share one shape, and so does every input that the epilogue reads (broadcast by
    stride 0). An output never overlaps an input. No axis is empty. `precision` is the least that
    the operation's products may have; storage types are the operands' own.

    Where sizes vary, one kernel serves them all, and the symbols are N0, N1 and so on.
    """

    operation: Operation
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    epilogue: tuple[Expression, ...] = (RESULT,)
    precision: Precision = "fp32"
    shares_weights: bool = False  # with a range's other buckets, so one packing should serve all

    @property
    def kind(self) -> str:
        return self.operation.kind

    @property
    def shape(self) -> tuple[Size, ...]:
        return self.outputs[0].shape

    @property
    def result_type(self) -> ValueType:
        first = self.inputs[0].dtype if self.operation.arity else "float32"
        return result_type(self.operation, value_type_of(first))

    @property
    def has_codes(self) -> bool:
        """Whether it multiplies or pools a quantised tensor, or makes one."""
        takes_codes = isinstance(self.operation, Conv | Matmul | Pool)
        own = self.inputs[: self.operation.arity] if takes_codes else ()
        ops = {node.op for root in self.epilogue for node in root.walk()}
        return any(x.element.bits <= 8 for x in own) or not ops.isdisjoint(CODE_MAKERS)

    @cached_property
    def reads_moments(self) -> bool:
        return any(node in ROW_MOMENTS for root in self.epilogue for node in root.walk())

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(self.to_json().encode()).hexdigest()[:32]

    @cached_property
    def symbols(self) -> tuple[Symbol, ...]:
        return tuple(sorted(symbols_in(self), key=str))

    def sizes_at(self, share: float) -> dict[str, int]:
        """Each symbol that far along its range, from 0 to 1."""
        return {x.name: x.low + math.ceil(share * (x.high - x.low)) for x in self.symbols}

    def at(self, share: float) -> "Workload":
        """The fixed workload for `sizes_at(share)`, with its pointers where they are."""
        if not self.symbols:
            return self
        fixed = with_sizes(self, self.sizes_at(share))
        inputs, outputs = (
            tuple(operand.broadcast(operand.shape) for operand in operands)
            for operands in (fixed.inputs, fixed.outputs)
        )
        return replace(fixed, inputs=inputs, outputs=outputs)

    @cached_property
    def typical(self) -> "Workload":
        """What estimates and heuristics look at."""
        return self.at(0.5)

    @cached_property
    def stages(self) -> tuple["Workload", "Workload"]:
        """A ConvThenWindow's bare conv and bare window, with an image of float32 between them."""
        operation = self.operation
        assert isinstance(operation, ConvThenWindow)
        shape = (*self.shape[:2], *operation.between)
        between = (Operand.dense(shape, "float32", channels_last(len(shape))),)
        taken = between + self.inputs[3 : operation.arity]
        return (
            Workload(operation.conv, self.inputs[:2], between, precision=self.precision),
            Workload(operation.window, taken, self.outputs[:1], precision=self.precision),
        )

    @property
    def depth(self) -> Size:
        """How many terms are accumulated into one element of the result, or of a first conv's."""
        match self.operation:
            case Conv() | ConvThenWindow():
                return math.prod(self.inputs[1].shape[2:])
            case Matmul():
                return self.inputs[0].shape[-1]
            case Pool(window=window):
                return math.prod(window)
            case Reduce():
                return math.prod(self.inputs[0].shape[len(self.shape) :])
            case Attention():
                return self.inputs[1].shape[-2]
            case Recurrence():
                return self.inputs[1].shape[-1]
            case TopK():
                return -(-largest(self.inputs[0].shape[-1]) // largest(self.shape[-1]))
        return 1

    @cached_property
    def mask(self) -> Mask:
        """Of an attention."""
        assert isinstance(self.operation, Attention)
        return mask_of(self.operation.scores, self.inputs, self.precision)

    @property
    def flops(self) -> int:
        if self.symbols:
            return self.typical.flops
        terms: Any = math.prod(self.shape) * self.depth
        match self.operation:
            case Conv(transposed=True, strides=strides):
                return 2 * terms // math.prod(strides)
            case Conv() | Matmul():
                return 2 * terms
            case ConvThenWindow():
                return sum(stage.flops for stage in self.stages)
            case Attention():
                keys = self.mask.keys_in_band(largest(self.shape[2]), largest(self.depth))
                widths = largest(math.prod(self.shape) + math.prod(self.inputs[0].shape))
                return 2 * round(widths * keys)
            case Recurrence():
                return 2 * largest(math.prod(self.inputs[0].shape) * self.depth)
        return terms

    @property
    def bytes_moved(self) -> int:
        """The least traffic: each operand once, and of a lookup table only what is looked up."""
        if self.symbols:
            return self.typical.bytes_moved
        elements = largest(math.prod(self.shape))
        tables = (
            min(operand.distinct_bytes, elements * operand.itemsize)
            if len(operand.shape) > len(self.shape)
            else operand.distinct_bytes
            for operand in (*self.inputs[self.operation.arity :], *self.outputs)
        )
        own = self.inputs[: self.operation.arity]
        return sum(tables) + sum(x.distinct_bytes * min(x.element.bits, 8) // 8 for x in own)

    @property
    def rough_seconds(self) -> float:
        """A GPU's time for it, within a factor of a few. Only the ratios between tasks matter."""
        return self.seconds_at(GPU_PACE)

    def seconds_at(self, pace: Pace) -> float:
        in_patches = isinstance(self.operation, ConvThenWindow)
        flops = self.flops * (_SLOWDOWN_IN_PATCHES if in_patches else 1)
        launches = _LAUNCHES_WITH_SECOND_JOB if self.reads_moments or in_patches else 1
        working = max(flops / pace.flops_a_second, self.bytes_moved / pace.bytes_a_second)
        return pace.launch_seconds * launches + working

    def describe(self) -> str:
        """A short label for people; different workloads may share one."""
        result = "x".join(map(spell_size, self.shape)) or "scalar"
        if isinstance(self.operation, Conv | Matmul) and self.inputs[1].itemsize == 1:
            right = self.inputs[1].element
            result += f" in {'fp' if right.is_float else 'int'}{right.bits}"
        match self.operation:
            case Conv(strides=strides):
                groups, _, channels, *window = self.inputs[1].shape
                grouped = f" groups {groups}" if groups != 1 else ""
                taps = "x".join(map(str, window))
                return f"conv {taps}/{strides[0]}{grouped} {groups * channels} -> {result}"
            case ConvThenWindow():
                first, second = (stage.describe() for stage in self.stages)
                return f"{first.partition(' -> ')[0]}, then {second}"
            case Matmul() | Attention():
                kind = "norm and matmul" if self.reads_moments else self.kind
                return f"{kind} depth {spell_size(self.depth)} -> {result}"
        return " ".join(filter(None, (getattr(self.operation, "mode", ""), self.kind, result)))

    def to_json(self) -> str:
        """The canonical form. Fields at their default are absent, so new fields keep old keys."""
        return json.dumps(_plain(self), sort_keys=True, separators=(",", ":"))

    @staticmethod
    def from_json(text: str) -> "Workload":
        return _adapter().validate_json(text)


@dataclass(frozen=True)
class Task:
    """A distinct workload, and how often the model runs it."""

    workload: Workload
    count: int = 1
    share: float = 1.0  # under 1 where only some buckets of a range run it

    @property
    def weight(self) -> float:
        return self.count * self.share

    @property
    def weight_bytes(self) -> int:
        constants = (operand for operand in self.workload.inputs if operand.constant)
        return sum(round(self.weight * operand.distinct_bytes) for operand in constants)


@cache
def _adapter() -> TypeAdapter[Workload]:
    return TypeAdapter(Workload)


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    if not is_dataclass(value):
        return value
    return {
        field.name: _plain(getattr(value, field.name))
        for field in fields(value)
        if field.name == "kind" or getattr(value, field.name) != field.default
    }
