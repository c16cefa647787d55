"""Run an export in plain ONNX Runtime, against the outputs that its bundle stores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gputune_flow.bundle.manifest import Manifest
from gputune_flow.errors import GputuneError
from gputune_flow.evaluation.accuracy.rules import (
    HIGHEST_LIMIT,
    Leeway,
    Limits,
    Sample,
    Truth,
    judge,
)
from gputune_flow.evaluation.case import Case
from gputune_flow.evaluation.results import Accuracy
from gputune_flow.ort.sessions import SessionSettings, make_session


@dataclass(frozen=True)
class CheckedSession:
    session: Any
    settings: SessionSettings  # the nearest to ONNX Runtime's defaults at which it is right
    accuracy: dict[str, Accuracy]  # by shape


def checked_session(
    model: Path, library: Path, manifest: Manifest, cases: Sequence[Case], device: int
) -> CheckedSession:
    usual = SessionSettings(manifest.device.target, device_index=device, operators=str(library))
    for settings in _settings_to_try(usual, manifest):
        session = make_session(model, settings)
        accuracy = {case.label: _accuracy(session, case.truth, case.limits) for case in cases}
        wrong = [(at, x) for at, each in accuracy.items() for x in each.outputs if not x.correct]
        if not wrong:
            return CheckedSession(session, settings, accuracy)
        del session  # before the next takes as much memory
    label, output = wrong[0]
    fault = output.problem or f"has an error of {output.error:.2g}, over {output.limit:.2g}"
    cure = "Check the bundle itself with `gputune verify`."
    if any(segment.on_cpu for plan in manifest.plans for segment in plan.segments):
        cure = "Its fallback nodes are right only on the CPU, where only `load` can keep them."
    raise GputuneError(
        f"The export is not correct in ONNX Runtime, so it was not kept: for {label}, "
        f"{output.name!r} {fault}. {cure}"
    )


def rows_are_independent(session: Any, cases: Sequence[Case]) -> bool:
    """Whether the first and last rows of a batch give the same outputs when they run alone."""
    for case in cases:
        largest = max(case.truth.samples, key=_row_count)
        rows = [_rows(largest, part) for part in (slice(1), slice(-1, None))]
        limits = {name: max(limit, HIGHEST_LIMIT) for name, limit in case.limits.items()}
        if not _accuracy(session, replace(case.truth, samples=rows), limits).correct:
            return False
    return True


def _settings_to_try(usual: SessionSettings, manifest: Manifest) -> Iterator[SessionSettings]:
    """Settings matter only to segments, which `load` runs in more exact ways than the default."""
    yield usual
    if any(plan.segments for plan in manifest.plans):
        if usual.on_cuda and manifest.float_precision == "fp32":
            yield (usual := replace(usual, tf32=False))
        yield replace(usual, optimize=False)


def _accuracy(session: Any, truth: Truth, limits: Limits) -> Accuracy:
    names = truth.output_names

    def outputs(sample: Sample) -> dict[str, Any]:
        try:
            return dict(zip(names, session.run(names, dict(sample.inputs)), strict=True))
        except Exception as error:  # ONNX Runtime's error types share no other base
            raise GputuneError(f"ONNX Runtime cannot run the export: {error}") from error

    return judge(truth, map(outputs, truth.samples), limits)


def _row_count(sample: Sample) -> int:
    return len(next(iter(sample.inputs.values())))


def _rows(sample: Sample, part: slice) -> Sample:
    return Sample(
        {name: value[part] for name, value in sample.inputs.items()},
        {name: value[part] for name, value in sample.outputs.items()},
        {
            name: each if each.of_size else Leeway(each.low[part], each.high[part])
            for name, each in sample.leeway.items()
        },
    )
