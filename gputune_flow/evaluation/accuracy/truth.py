"""The truth: the original file in ONNX Runtime's CPU provider, with graph optimisation off."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gputune_flow.devices.cpu.processor import usable_threads
from gputune_flow.errors import BadInputError
from gputune_flow.evaluation.accuracy.dependence import holds_float16, random_outputs
from gputune_flow.evaluation.accuracy.near_ties import find_leeway
from gputune_flow.evaluation.accuracy.rules import (
    QUANTIZED_LIMITS,
    Sample,
    Truth,
    Values,
    standard_limit,
)
from gputune_flow.evaluation.accuracy.second_opinions import (
    QUANTISED_SHAKE,
    is_quantised,
    with_own_noise,
)
from gputune_flow.evaluation.case import Case
from gputune_flow.evaluation.points import checked_points, timed_points
from gputune_flow.mapped import release_all
from gputune_flow.ort.sessions import SessionSettings, make_session
from gputune_flow.source.calibration import Samples, share_samples
from gputune_flow.source.inputs import inputs_at, random_inputs, sizes_of
from gputune_flow.source.model import SourceModel, Variant
from gputune_flow.source.node_runner import OrtError
from gputune_flow.source.shapes.box import spell_point
from gputune_flow.source.shapes.resolve import Shapes
from gputune_flow.source.shapes.traffic import Traffic
from gputune_flow.source.value_types import shape_of
from gputune_flow.workloads import Precision
from gputune_flow.workloads.sizes import is_fixed

_RANDOM_SAMPLES = 2  # a second one shows a graph replay that ignores its input


def make_cases(
    source: SourceModel,
    precision: Precision,
    input_files: Sequence[str] = (),
    tolerance: float | None = None,
    seed: int = 0,
) -> list[Case]:
    """One for each label."""
    judging = share_samples(source, input_files, precision).judging
    cases = _true_cases(source, precision, judging, tolerance, seed)
    if is_quantised(source.variants[0].model.graph):
        cases = with_own_noise(source.path, cases, QUANTISED_SHAKE)
    release_all()
    return cases


def choosing_cases(
    source: SourceModel, input_files: Sequence[str], tolerance: float | None
) -> list[Case]:
    """What `fastest` is chosen on, for each label that has such samples. None of them judges."""
    choosing = share_samples(source, input_files, "fastest").choosing
    labels = {variant.label for variant, samples in choosing.items() if samples}
    variants = tuple(each for each in source.variants if each.label in labels)
    return _true_cases(replace(source, variants=variants), "fastest", choosing, tolerance, 0)


def _true_cases(
    source: SourceModel,
    precision: Precision,
    real: Samples,
    tolerance: float | None,
    seed: int,
) -> list[Case]:
    session = make_session(
        source.path, SessionSettings(optimize=False, threads=usable_threads(), spin="never")
    )
    cases = []
    for label, variants in source.by_label.items():
        graph = variants[0].model.graph
        limit = tolerance or standard_limit(precision, holds_float16(graph))
        unverifiable = frozenset().union(*(random_outputs(x.model.graph) for x in variants))
        oracle = _Oracle(session, limit, unverifiable)
        given = {each: real[each] for each in variants}
        is_random = not any(given.values())
        if is_fixed(tuple(source.shape_sets[label].values())):
            (variant,) = variants
            drawn = [random_inputs(variant, seed + i) for i in range(_RANDOM_SAMPLES * is_random)]
            samples = oracle.samples(variant, given[variant] or drawn, is_random)
            timed = samples[:1]
        else:
            samples, timed = _over_a_range(oracle, given, source.traffic, seed)
        cases.append(
            Case(
                label,
                Truth(samples, is_random, unverifiable, precision in QUANTIZED_LIMITS),
                timed,
                dict.fromkeys(samples[0].outputs, limit),
                limits_may_rise=tolerance is None and precision not in QUANTIZED_LIMITS,
                dimensions=_named_dimensions(session, source.shape_sets[label]),
                stays_on_device=all(_stays_on_device(each, samples[0]) for each in variants),
            )
        )
    return cases


@dataclass(frozen=True)
class _Oracle:
    session: Any
    limit: float
    unverifiable: frozenset[str]

    def samples(self, variant: Variant, inputs: Sequence[Values], is_random: bool) -> list[Sample]:
        return self.with_leeway(variant, [self.run(each, is_random) for each in inputs])

    def run(self, inputs: Values, is_random: bool) -> Sample:
        try:
            outputs = self.session.run(None, dict(inputs))
        except Exception as error:  # ONNX Runtime's errors share no other base
            what = (
                "random inputs; give real ones with --inputs" if is_random else "the given --inputs"
            )
            message = f"ONNX Runtime cannot run the model on {what}: {OrtError(error)}"
            raise BadInputError(message) from error
        names = (output.name for output in self.session.get_outputs())
        return Sample(inputs, dict(zip(names, outputs, strict=True)))

    def with_leeway(self, variant: Variant, samples: list[Sample]) -> list[Sample]:
        for output in variant.model.graph.outputs if samples else ():
            if output.name not in self.unverifiable:
                found = find_leeway(variant.model, output, samples, self.limit, usable_threads())
                for index, leeway in enumerate(found or ()):
                    known = {**samples[index].leeway, str(output.name): leeway}
                    samples[index] = replace(samples[index], leeway=known)
        return samples


def _over_a_range(
    oracle: _Oracle, given: Mapping[Variant, Sequence[Any]], traffic: Traffic, seed: int
) -> tuple[list[Sample], list[Sample]]:
    """The samples to check, the largest first, and those to time, the smallest first."""
    variants, real = list(given), [each for samples in given.values() for each in samples]
    to_time = timed_points(variants, traffic, seed)
    placed = {spell_point(x[1]): x for x in (*checked_points(variants, seed), *to_time)}
    samples: list[Sample] = []
    refusal = None
    for variant in variants:
        own = [
            replace(oracle.run(x, False), sizes=spell_point(sizes_of(x, variant) or {}))
            for x in given[variant]
        ]
        for number, (sizes, (owner, point)) in enumerate(placed.items(), seed):
            try:
                if owner is variant:
                    inputs = inputs_at(variant, point, real, number)
                    own.append(replace(oracle.run(inputs, not real), sizes=sizes))
            except BadInputError as error:  # the original does not take these sizes either
                refusal = error
        samples += oracle.with_leeway(variant, own)
    if refusal and not samples:
        raise refusal
    samples.sort(key=lambda sample: -sample.nbytes)
    by_sizes = {sample.sizes: sample for sample in samples}
    timed = [found for _, point in to_time if (found := by_sizes.get(spell_point(point)))]
    return samples, timed or samples[-1:]


def _named_dimensions(session: Any, shapes: Shapes) -> tuple[tuple[str, int], ...]:
    sizes = {
        name: size
        for declared in session.get_inputs()
        for name, size in zip(declared.shape, shapes.get(declared.name, ()), strict=False)
        if isinstance(name, str) and isinstance(size, int)
    }
    return tuple(sizes.items())


def _stays_on_device(variant: Variant, sample: Sample) -> bool:
    values = (*sample.inputs.values(), *sample.outputs.values())
    numeric = all(isinstance(x, np.ndarray) and x.dtype.kind in "biuf" for x in values)
    is_shaped = all(shape_of(x) is not None for x in variant.model.graph.outputs)
    return numeric and is_shaped and bool(sample.inputs)  # outputs come where the inputs are
