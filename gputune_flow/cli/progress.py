"""What a command is doing: a live display in a terminal, plain lines in a log."""

import threading
import time
from typing import TYPE_CHECKING, Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table

from gputune_flow.cli.terminal import counted, plain, stderr

if TYPE_CHECKING:
    from gputune_flow.search.summary import Progress

_LOG_INTERVAL_SECONDS = 10
_REFRESHES_PER_SECOND = 4  # drawing shares the cores with the kernels that are being timed
# A drawing thread would take the interpreter's lock from the runs that these stages time.
_TIMED_STAGES = ("choosing precisions", "refining", "benchmarking")


class Display:
    """It writes to stderr, and may be called from any thread."""

    def __init__(self, quiet: bool, farewell: str = "", console: Console = stderr) -> None:
        self._console = Console(quiet=True) if quiet else console
        self._farewell = farewell
        self._lock = threading.Lock()
        self._started = time.monotonic()
        self._stage = ""
        self._shards: dict[str, Progress] = {}
        self._logged_at: dict[str, float] = {}
        self._spinner = Spinner("dots", style="cyan")
        self._ended = threading.Event()
        self._animator = threading.Thread(target=self._animate, daemon=True)
        self._live = Live(
            console=self._console, auto_refresh=False, transient=True, get_renderable=self._render
        )

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._live.start()
            self._animator.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._console.is_interactive:
            self._ended.set()
            self._animator.join()
            self._live.stop()
        if kind is KeyboardInterrupt:
            self.line(f"Interrupted. {self._farewell}".strip())

    def line(self, text: str) -> None:
        """Something that stays on the screen."""
        self._console.print(plain(text), soft_wrap=True)

    def waiting(self, stage: str) -> None:
        """A stage that a log need not mention."""
        with self._lock:
            self._stage, self._shards = stage, {}
        if self._console.is_interactive:
            self._live.refresh()

    def stage(self, stage: str) -> None:
        if stage != self._stage:
            self.waiting(stage)
            if not self._console.is_interactive:
                self._log(stage)

    def progress(self, event: "Progress") -> None:
        now = time.monotonic()
        with self._lock:
            self._shards = self._shards | {event.device: event}
            last = self._logged_at.get(event.device)
            due = last is None or now - last >= _LOG_INTERVAL_SECONDS
            if due:
                self._logged_at[event.device] = now
        if due and not self._console.is_interactive:
            self._log(f"{event.device}: {_totals(event)}; {event.task}: {_speeds(event)}")

    def _log(self, text: str) -> None:
        self.line(f"[{_clock(time.monotonic() - self._started)}] {text}")

    def _animate(self) -> None:
        while not self._ended.wait(1 / _REFRESHES_PER_SECOND):
            if self._stage not in _TIMED_STAGES:
                self._live.refresh()

    def _render(self) -> RenderableType:
        heading = plain(self._stage[:1].upper() + self._stage[1:], "bold")
        if self._stage in _TIMED_STAGES:
            return heading.append("...")
        self._spinner.text = heading + plain(f" {_clock(time.monotonic() - self._started)}", "dim")
        return Group(self._spinner, *(_shard(event) for _, event in sorted(self._shards.items())))


def _shard(event: "Progress") -> RenderableType:
    totals, task = Table.grid(padding=(0, 2)), Table.grid(padding=(0, 2))
    bar = ProgressBar(total=1, completed=event.fraction, width=20)
    totals.add_row(plain(f"  {event.device}"), bar, plain(_totals(event)))
    label = plain(f"  {event.task}", "dim")
    label.no_wrap, label.overflow = True, "ellipsis"
    task.add_column(width=36)
    task.add_row(label, plain(_speeds(event)))
    return Group(totals, task)


def _totals(event: "Progress") -> str:
    return (
        f"{event.tasks_done}/{event.tasks} tasks, {counted(event.new_trials, 'trial')}, "
        f"{_clock(event.seconds_left)} left"
    )


def _speeds(event: "Progress") -> str:
    current = "failed" if event.gflops is None else f"{_rate(event.gflops)} GFLOP/s"
    best = "" if event.best_gflops is None else f", best {_rate(event.best_gflops)}"
    return f"trial {event.task_trials}, {current}{best}"


def _rate(gflops: float) -> str:
    return f"{gflops:,.0f}" if gflops >= 100 else f"{gflops:.3g}"


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(max(seconds, 0)), 60)
    return (
        f"{minutes}:{rest:02}" if minutes < 60 else f"{minutes // 60}:{minutes % 60:02}:{rest:02}"
    )
