"""The first stage: from what the user asked for to programs and their tasks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import get_args

import onnx_ir as ir

from gputune_flow.devices.selection import cards_without, choose_target
from gputune_flow.errors import BadInputError, brief
from gputune_flow.evaluation.accuracy.rules import QUANTIZED_LIMITS
from gputune_flow.graph.buckets import Bucket, distinct_tasks, lower_buckets, rough_gain
from gputune_flow.graph.lowering import lower
from gputune_flow.graph.mix import Mix
from gputune_flow.graph.program import KernelStep, Program
from gputune_flow.graph.rearrangements import TAKING_IN
from gputune_flow.options import ModelOptions
from gputune_flow.source import SourceModel, Variant, load_source, user_inputs
from gputune_flow.source.calibration import (
    calibrate,
    extremes_in,
    require_real_samples,
    share_samples,
)
from gputune_flow.workloads import TARGETS, Precision, TargetName, Task
from gputune_flow.workloads.hardware import QUANTIZED_PRECISIONS

_HEAVY_KINDS = {"attention", "conv", "conv_then_window", "matmul"}
WORTH_TUNING = 1.02  # the tasks of a rearrangement take search time from the others
_TOO_FEW = "So few samples say little of the error on others. Give some dozens with --inputs."


@dataclass(frozen=True, eq=False)
class Extracted:
    options: ModelOptions
    source: SourceModel
    target: TargetName
    target_reason: str
    precision: Precision
    mix: Mix  # what the buckets were lowered in
    buckets: tuple[Bucket, ...]
    notes: tuple[str, ...]  # for the user to read; the source's own are among them
    # Until `fastest` has chosen, `buckets` are in floats, and these in each quantised precision.
    rivals: Mapping[Precision, tuple[Bucket, ...]] = field(default_factory=dict)
    # By rearrangements: the search and the choice among them ask for the same ones.
    _forms: dict[frozenset[str], tuple[Bucket, ...]] = field(default_factory=dict, init=False)

    @cached_property
    def tasks(self) -> tuple[Task, ...]:
        """With those of what may yet be chosen instead of `buckets`. They weigh as one model."""
        forms = [self.buckets, *self._promising_forms(), *self.rivals.values()]
        return tuple(distinct_tasks(replace(x, share=x.share / len(forms)) for x in chain(*forms)))

    def _promising_forms(self) -> Iterator[tuple[Bucket, ...]]:
        """With all rearrangements, and with only those whose tasks the others may change."""
        choices = (self.offers, self.offers & TAKING_IN)
        known = {task.workload for task in distinct_tasks(self.buckets)}
        for names in dict.fromkeys(filter(None, choices)):
            form = self.rearranged(names).buckets
            own = {task.workload for task in distinct_tasks(form)}
            if own - known and rough_gain(self.buckets, form, self.target) >= WORTH_TUNING:
                known |= own
                yield form

    @property
    def offers(self) -> frozenset[str]:
        """The rearrangements that are still to be decided. Quantised layers stay as they are."""
        is_open = self.mix.rearrangements is None and not self.mix.quantizes
        return frozenset().union(*(program.offers for program in self.programs if is_open))

    def rearranged(self, names: frozenset[str]) -> "Extracted":
        """Each bucket keeps its share, so that the latencies of two of these can be compared."""
        mix = replace(self.mix, rearrangements=names)
        if names == (self.mix.rearrangements or frozenset()):
            return replace(self, mix=mix)
        if names not in self._forms:
            pairs = zip(self.buckets, lower_buckets(self.source, self.target, mix), strict=True)
            self._forms[names] = tuple(replace(own, program=other.program) for own, other in pairs)
        return replace(self, mix=mix, buckets=self._forms[names])

    def in_mix(self, mix: Mix) -> "Extracted":
        buckets = self.buckets if mix == self.mix else lower_buckets(self.source, self.target, mix)
        return replace(self, mix=mix, buckets=buckets, rivals={})

    def refusing(self, refused: Mapping[Variant, Mapping[str, str]]) -> "Extracted":
        """Lowered again, with these nodes left to ONNX Runtime, each for its reason."""
        return replace(self, buckets=lower_buckets(self.source, self.target, self.mix, refused))

    @property
    def programs(self) -> list[Program]:
        return [bucket.program for bucket in self.buckets]


def extract(options: ModelOptions) -> Extracted:
    """Raises BadInputError. It needs no device when the target is named."""
    target, reason = choose_target(options.target)
    if options.precision and not TARGETS[target].takes(options.precision):
        raise BadInputError(_refusal(options.precision, target, reason))
    source = load_source(options.model, options.shape, options.dim, options.traffic, options.inputs)
    notes = list(source.notes)
    precision = options.precision or _default_precision(source, target)
    if precision in QUANTIZED_LIMITS:
        notes += _prepare_to_quantize(source, options, precision)
    for label, variants in source.by_label.items() if options.inputs else ():
        if not any(user_inputs(source, variant, options.inputs) for variant in variants):
            notes.append(f"No sample fits {brief(label)}, so it is checked on random inputs.")
    mix = Mix.uniform(target, precision)
    buckets = lower_buckets(source, target, mix)
    if precision in QUANTIZED_PRECISIONS:
        _require_a_change(buckets, target, precision)
    if not any(x.kind in _HEAVY_KINDS for each in buckets for x in each.program.workloads):
        notes.append("The model has no conv or matmul that can be tuned, so expect little gain.")
    others = TARGETS[target].quantized_precisions if precision == "fastest" else ()
    rivals = {x: lower_buckets(source, target, x) for x in others if not cards_without(target, x)}
    return Extracted(options, source, target, reason, precision, mix, buckets, tuple(notes), rivals)


def quantized_layers(extracted: Extracted, *precisions: Precision) -> list[str]:
    """Those that one of these rivals quantises and the model itself does not, in running order."""
    models = (variant.model for variant in extracted.source.variants)
    layers = list(dict.fromkeys(name for model in models for name in extremes_in(model)))

    def among(buckets: Sequence[Bucket], precision: Precision) -> set[str | None]:
        # Each may also convert for a later layer.
        steps = _products_in((each.program for each in buckets), precision)
        return {next((name for name in layers if name in step.nodes), None) for step in steps}

    found = (among(extracted.rivals[x], x) - among(extracted.buckets, x) for x in precisions)
    quantized = set().union(*found)
    return [name for name in layers if name in quantized]


def _refusal(precision: Precision, target: TargetName, reason: str) -> str:
    taken = ", ".join(each for each in get_args(Precision) if TARGETS[target].takes(each))
    others = " or ".join(f"--target {name}" for name, x in TARGETS.items() if x.takes(precision))
    return (
        f"--precision {precision} needs {others}. The target is {target} ({reason}), which takes "
        f"{taken}."
    )


def _prepare_to_quantize(
    source: SourceModel, options: ModelOptions, precision: Precision
) -> list[str]:
    """Returns notes on how the build will be judged."""
    shares = share_samples(source, options.inputs, precision)
    require_real_samples(source, shares, precision)
    calibrate(source, shares.calibrating)
    used, kept = (sum(map(len, x.values())) for x in (shares.calibrating, shares.judging))
    limit = options.tolerance or QUANTIZED_LIMITS[precision]
    calibrated = f"Samples that calibrate: {used}. " if used else ""
    usual = (
        f"{calibrated}Samples that judge the build against the float model: {kept}. Their mean "
        f"relative error may be {limit:g}, which --tolerance sets."
    )
    return [usual, *[_TOO_FEW] * shares.are_few]


def _require_a_change(buckets: Sequence[Bucket], target: TargetName, precision: Precision) -> None:
    own: list[KernelStep] = []
    for bucket in buckets:
        as_it_is = lower(bucket.variant.model, target, TARGETS[target].floats_at(precision))
        own = list(_products_in([as_it_is], precision))
        if len(list(_products_in([bucket.program], precision))) > len(own):
            return
    kinds = "matmul" if precision == "int4" else "conv or matmul"
    cause = "is quantised already" if own else f"has no {kinds} with weights that it can quantise"
    raise BadInputError(
        f"--precision {precision} changes nothing: the model {cause}. Leave --precision out."
    )


def _products_in(programs: Iterable[Program], precision: Precision) -> Iterator[KernelStep]:
    steps = (x for each in programs for x in each.steps if isinstance(x, KernelStep))
    products = (step for step in steps if step.workload.kind in _HEAVY_KINDS)
    return (x for x in products if x.workload.inputs[1].dtype == QUANTIZED_PRECISIONS[precision])


def _default_precision(source: SourceModel, target: TargetName) -> Precision:
    """The model's own, or ONNX Runtime's usual. It is float16 if most of its arithmetic is."""
    usual, *others = TARGETS[target].precisions
    if source.is_bfloat16 and "bf16" in others:
        return "bf16"
    graph = source.variants[0].model.graph
    products = [node for node in graph if node.op_type.startswith(("Conv", "Gemm", "MatMul"))]
    types = [value.dtype for node in products or graph for value in node.outputs]
    is_half = types.count(ir.DataType.FLOAT16) > types.count(ir.DataType.FLOAT)
    return "fp16" if is_half and "fp16" in others else usual
