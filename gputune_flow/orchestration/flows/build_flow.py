"""The subflow that builds, verifies, benchmarks and releases a model on one device."""

import dataclasses
from pathlib import Path

from prefect import flow

from gputune_flow.errors import GputuneError
from gputune_flow.options import ReleaseOptions
from gputune_flow.orchestration.fleet.names import BUILD_FLOW
from gputune_flow.orchestration.flows.child_runs import send_result
from gputune_flow.orchestration.flows.form_wording import errors_naming_fields
from gputune_flow.orchestration.flows.orders import BuildOrder, ModelResult
from gputune_flow.orchestration.flows.outcomes import (
    local_outcome,
    released_outcome,
    unkept_outcome,
)
from gputune_flow.orchestration.flows.ownership import owning_device
from gputune_flow.orchestration.flows.progress import as_task, stages_as_tasks
from gputune_flow.orchestration.flows.run_context import current_context
from gputune_flow.pipeline.build_run import run_build
from gputune_flow.pipeline.extract import extract
from gputune_flow.release.promotion import release
from gputune_flow.report import Report, write_report
from gputune_flow.scratch import temporary_folder


@flow(name=BUILD_FLOW, persist_result=False)
def build_model(order: BuildOrder) -> ModelResult:
    """Builds, verifies and benchmarks one model on one device. `tune-model` starts it."""
    with errors_naming_fields():
        outcome = _build(order).model_copy(update={"device": order.slot.kind})
    send_result(outcome)
    return outcome


def _build(order: BuildOrder) -> ModelResult:
    context = current_context()
    extracted = context.extracted or as_task("load and extract", lambda: extract(order.model))
    source = dataclasses.replace(extracted.source, name=order.name)
    notes = (*extracted.notes, *order.notes)
    extracted = dataclasses.replace(extracted, source=source, notes=notes)
    with (
        owning_device(order),
        stages_as_tasks() as begin,
        temporary_folder() as scratch,
    ):

        def on_stage(stage: str) -> None:
            context.announce(stage)
            begin(stage)

        out = Path(order.out or scratch)
        report = run_build(
            extracted, order.spec, order.tuning, order.summaries, out, on_stage, context.groundwork
        )
        if not order.release:
            return local_outcome(order.name, report, out)
        on_stage("releasing")
        return _released(order, order.release, report)


def _released(order: BuildOrder, options: ReleaseOptions, report: Report) -> ModelResult:
    try:
        released = release(report, order.spec, options)
    except GputuneError as error:  # the work is done, so its report is still worth having
        report = report if order.out else report.model_copy(update={"bundle": None})
        return unkept_outcome(order.name, report, str(error))
    if order.out:
        told = released.report.model_copy(update={"bundle": report.bundle})
        write_report(told, Path(order.out), released.earlier, released.served.words)
    return released_outcome(order.name, released)
