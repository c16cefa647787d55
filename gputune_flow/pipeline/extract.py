"""The first stage: from what the user asked for to programs and their tasks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import onnx_ir as ir

from gputune_flow.devices.selection import choose_target
from gputune_flow.errors import BadInputError, brief
from gputune_flow.evaluation.accuracy.rules import QUANTIZED_LIMITS
from gputune_flow.graph.buckets import Bucket, distinct_tasks, lower_buckets
from gputune_flow.graph.program import Program
from gputune_flow.options import ModelOptions
from gputune_flow.source import SourceModel, load_source, user_inputs
from gputune_flow.source.calibration import calibrate, require_real_samples, share_samples
from gputune_flow.workloads import TARGETS, Precision, TargetName, Task
from gputune_flow.workloads.hardware import QUANTIZED_PRECISIONS

_HEAVY_KINDS = {"attention", "conv", "matmul"}


@dataclass(frozen=True, eq=False)
class Extracted:
    options: ModelOptions
    source: SourceModel
    target: TargetName
    target_reason: str
    precision: Precision
    buckets: tuple[Bucket, ...]
    notes: tuple[str, ...]  # for the user to read; the source's own are among them

    @cached_property
    def tasks(self) -> tuple[Task, ...]:
        return tuple(distinct_tasks(self.buckets))

    @property
    def programs(self) -> list[Program]:
        return [bucket.program for bucket in self.buckets]


def extract(options: ModelOptions) -> Extracted:
    """Raises BadInputError. It needs no device when the target is named."""
    target, reason = choose_target(options.target)
    if options.precision and not TARGETS[target].takes(options.precision):
        raise BadInputError(_refusal(options.precision, reason))
    source = load_source(options.model, options.shape, options.dim, options.traffic, options.inputs)
    notes = list(source.notes)
    precision = options.precision or _default_precision(source, target)
    if precision in QUANTIZED_PRECISIONS:
        notes.append(_prepare_to_quantize(source, options, precision))
    for label, variants in source.by_label.items() if options.inputs else ():
        if not any(user_inputs(source, variant, options.inputs) for variant in variants):
            notes.append(f"No sample fits {brief(label)}, so it is checked on random inputs.")
    buckets = lower_buckets(source, target, precision)
    if precision in QUANTIZED_PRECISIONS and not _has_products_in(buckets, precision):
        kinds = "conv or matmul" if precision == "int8" else "matmul"
        raise BadInputError(
            f"--precision {precision} changes nothing: the model has no {kinds} with weights that "
            "it can quantise. Leave --precision out."
        )
    if not any(x.kind in _HEAVY_KINDS for each in buckets for x in each.program.workloads):
        notes.append("The model has no conv or matmul that can be tuned, so expect little gain.")
    return Extracted(options, source, target, reason, precision, buckets, tuple(notes))


def _refusal(precision: Precision, reason: str) -> str:
    if precision in QUANTIZED_PRECISIONS:
        return (
            f"--precision {precision} has kernels only for the CPU, and the target is the GPU "
            f"({reason}). Use --precision fp16, or --target cpu."
        )
    return (
        f"--precision {precision} needs a GPU, and the target is the CPU ({reason}), "
        "which computes in fp32. Leave --precision out."
    )


def _prepare_to_quantize(source: SourceModel, options: ModelOptions, precision: Precision) -> str:
    """Returns a note on how the build will be judged."""
    shares = share_samples(source, options.inputs, precision)
    require_real_samples(source, shares, precision)
    calibrate(source, shares.calibrating)
    used, kept = (sum(map(len, x.values())) for x in (shares.calibrating, shares.judging))
    limit = options.tolerance or QUANTIZED_LIMITS[precision]
    calibrated = f"Samples that calibrate {precision}: {used}. " if used else ""
    return (
        f"{calibrated}Samples that judge {precision} against the float model: {kept}. Their mean "
        f"relative error may be {limit:g}, which --tolerance sets."
    )


def _has_products_in(buckets: Sequence[Bucket], precision: Precision) -> bool:
    workloads = (x for each in buckets for x in each.program.workloads if x.kind in _HEAVY_KINDS)
    return any(x.inputs[1].dtype == QUANTIZED_PRECISIONS[precision] for x in workloads)


def _default_precision(source: SourceModel, target: TargetName) -> Precision:
    """What ONNX Runtime would use. A model is float16 if most of its arithmetic is."""
    usual, *others = TARGETS[target].precisions
    graph = source.variants[0].model.graph
    products = [node for node in graph if node.op_type.startswith(("Conv", "Gemm", "MatMul"))]
    types = [value.dtype for node in products or graph for value in node.outputs]
    is_half = types.count(ir.DataType.FLOAT16) > types.count(ir.DataType.FLOAT)
    return "fp16" if is_half and "fp16" in others else usual
