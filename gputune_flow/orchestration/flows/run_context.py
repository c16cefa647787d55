"""What a flow shares with code in its own process, and how it runs work side by side.

None of it is a parameter: Prefect would walk it, serialise it and send it to the server.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from gputune_flow.errors import GputuneError
from gputune_flow.orchestration.flows.orders import ModelResult
from gputune_flow.search.summary import Progress

if TYPE_CHECKING:  # a shard's process starts sooner without ONNX
    from gputune_flow.pipeline.extract import Extracted
    from gputune_flow.pipeline.groundwork import Groundwork

T = TypeVar("T")
_STOPPING_SECONDS = 10


class Stopped(BaseException):
    """Raised in a thread whose run was interrupted or cancelled."""


class DeadlineError(GputuneError):
    """The night is over."""


class RunCancelledError(Exception):
    """Someone cancelled one of a model's runs, and so that model."""


@dataclass(frozen=True)
class RunContext:
    extracted: "Extracted | None" = None  # from `gputune tune`, whose subflows run right here
    on_progress: Callable[[Progress], None] | None = None
    on_stage: Callable[[str], None] | None = None
    groundwork: "Groundwork | None" = None  # for that model's build
    deadline: float = float("inf")  # by time.monotonic
    longest_budget: float = float("inf")  # the share of the night that this model may tune for
    stop: threading.Event = field(default_factory=threading.Event)
    cancelled: threading.Event = field(default_factory=threading.Event)  # this model alone
    outcomes: list[ModelResult] = field(default_factory=list)  # filled even when the flow fails
    model_digests: list[str] = field(default_factory=list)  # the model's SHA-256, once it is read

    def check(self) -> None:
        """Long work calls this often: signals reach the main thread only."""
        if self.stop.is_set():
            raise Stopped
        if self.cancelled.is_set():
            raise RunCancelledError("One of its runs was cancelled.")
        if time.monotonic() > self.deadline:
            raise DeadlineError("The night's deadline passed.")

    def pause(self, seconds: float) -> None:
        self.stop.wait(seconds)
        self.check()

    def announce(self, stage: str) -> None:
        self.check()
        if self.on_stage:
            self.on_stage(stage)


_CONTEXT: ContextVar[RunContext | None] = ContextVar("context", default=None)


def current_context() -> RunContext:
    return _CONTEXT.get() or RunContext()


@contextmanager
def in_context(context: RunContext) -> Iterator[RunContext]:
    token = _CONTEXT.set(context)
    try:
        yield context
    finally:
        _CONTEXT.reset(token)


def side_by_side(jobs: Sequence[Callable[[], T]]) -> list[T]:
    """Run each in a thread of its own, within the current flow. A lone job needs none."""
    if len(jobs) == 1:
        return [jobs[0]()]
    futures: list[Future[T]] = []
    with in_context(current_context()) as context:
        try:
            for job in jobs:
                futures.append(Future())
                arguments = (_settle, futures[-1], job)
                threading.Thread(target=copy_context().run, args=arguments, daemon=True).start()
            wait(futures)
        except BaseException:
            context.stop.set()
            wait(futures, _STOPPING_SECONDS)
            raise
    return [future.result() for future in futures]


def _settle(future: Future[T], job: Callable[[], T]) -> None:
    try:
        future.set_result(job())
    except BaseException as error:
        future.set_exception(error)
