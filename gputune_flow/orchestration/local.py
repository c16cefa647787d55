"""Run the flow on this machine's own devices, with no server or set-up needed.

Prefect is imported late, so that the server starts meanwhile.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from gputune_flow.errors import GputuneError
from gputune_flow.options import DeviceOptions, TuningOptions
from gputune_flow.orchestration.fleet.prefect_internals import flush_background_work
from gputune_flow.orchestration.fleet.server import prepare_environment, started_server
from gputune_flow.orchestration.flows.model_job import ModelJob
from gputune_flow.pipeline.extract import Extracted
from gputune_flow.pipeline.groundwork import Groundwork
from gputune_flow.processes import quick_imports
from gputune_flow.report import Report, read_report
from gputune_flow.search.summary import Progress

_QUIET = {"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL"}  # the server still gets the logs


def run_tune(
    extracted: Extracted,
    tuning: TuningOptions,
    devices: DeviceOptions,
    out: Path,
    on_progress: Callable[[Progress], None] | None = None,
    on_stage: Callable[[str], None] | None = None,
    finish_checks: Callable[[], None] = lambda: None,
) -> dict[Path, Report]:
    """Each kind of device's folder and report; with one kind, the folder is `out`.

    An incorrect build is reported, not raised. Any thread may call back. `finish_checks` is
    called once Prefect has started, and may still refuse the input.
    """
    prepare_environment()
    for name, value in _QUIET.items():
        os.environ.setdefault(name, value)
    if on_stage:
        on_stage("starting Prefect")
    with closing(Groundwork(extracted, tuning.seed)) as groundwork, _prefect_api():
        from gputune_flow.orchestration.flows.model_flow import IncorrectError, tune_model
        from gputune_flow.orchestration.flows.run_context import RunContext, in_context

        finish_checks()
        groundwork.begin_the_truth()
        decided = {"target": extracted.target, "precision": extracted.precision}
        model = extracted.options.model_copy(update=decided)
        job = ModelJob(extracted.source.name, model, tuning, devices, str(out.absolute()))
        context = RunContext(extracted, on_progress, on_stage, groundwork)
        with in_context(context), suppress(IncorrectError):
            tune_model(**job.parameters())
    if not context.outcomes:
        raise GputuneError("The run was cancelled.")
    folders = [Path(outcome.location) for outcome in context.outcomes]
    return {out / each.relative_to(out.absolute()): read_report(each) for each in folders}


@contextmanager
def _prefect_api() -> Iterator[None]:
    """The configured server, or else one that lasts for this run."""
    with ExitStack() as stack:
        own = stack.enter_context(ExitStack())
        from_environment = os.environ.get("PREFECT_API_URL")
        server = None if from_environment else own.enter_context(started_server(lasting=False))
        with quick_imports():
            from prefect.settings import PREFECT_API_URL, temporary_settings

            import gputune_flow.orchestration.flows.model_flow  # noqa: F401
            from gputune_flow.orchestration.fleet.connection import check_server

        if server is None or PREFECT_API_URL.value():  # a profile may name one too
            own.close()
            check_server("Unset PREFECT_API_URL to run without a server.")
        else:
            server.wait_until_ready()
            stack.enter_context(temporary_settings({PREFECT_API_URL: server.api_url}))
        stack.callback(flush_background_work)
        yield
