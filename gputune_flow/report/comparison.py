"""What got faster or slower between two runs, and what changed."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from rich.console import RenderableType

from gputune_flow.evaluation.results import Number, Result, ShapeResult, Timing, Verdict
from gputune_flow.report import details, figures, precisions, sections
from gputune_flow.report.document import Block, Facts, LineChart, Paragraph, Section, Table
from gputune_flow.report.figures import counted, number, times
from gputune_flow.report.model import Report
from gputune_flow.report.sections import title_for
from gputune_flow.report.terminal import render

# Two runs are not interleaved, and the same bundle moves by about this much from run to run.
RUN_TO_RUN_NOISE = 0.04
_MOST_TASKS = 5


class Figures(Result):
    tuned_ms: Number | None
    baseline_ms: Number | None
    speedup: Number | None
    verdict: Verdict | None


class ShapeChange(Result):
    label: str
    before: Figures
    after: Figures


class TaskChange(Result):
    label: str
    count: int
    before_us: Number
    after_us: Number


class Comparison(Result):
    before_at: datetime
    after_at: datetime
    changed: dict[str, tuple[str, str]]  # the model, the device, the driver and libraries
    shapes: list[ShapeChange]  # those that both runs have
    new_configs: int  # tasks of both runs whose config differs
    tasks: list[TaskChange]  # among those, the largest changes in time

    def to_text(self) -> RenderableType:
        when = f"{self.before_at:%Y-%m-%d %H:%M} to {self.after_at:%Y-%m-%d %H:%M %Z}"
        return render([Section(f"From {when}", list(self.blocks()))])

    def blocks(self) -> Iterator[Block]:
        if not self.shapes:
            yield Paragraph("The two runs have no input shape in common.")
        for shape in self.shapes:
            before, after = shape.before, shape.after
            yield _words(shape)
            rows = [
                [name, write(one), write(other), figures.change(one, other)]
                for name, write, one, other in (
                    ("Bundle, ms", number, before.tuned_ms, after.tuned_ms),
                    ("Baseline, ms", number, before.baseline_ms, after.baseline_ms),
                    ("Speed-up", times, before.speedup, after.speedup),
                )
            ]
            yield Table((shape.label, "Before", "After", "Change"), rows, numbers=3)
        changed = {f"New {name}": f"{old} → {new}" for name, (old, new) in self.changed.items()}
        if self.new_configs:
            changed["New configs"] = counted(self.new_configs, "task")
        yield Facts(changed or {"Changed": "nothing: same model, device, driver and libraries"})
        if self.tasks:
            rows = [
                [x.label, str(x.count), number(x.before_us), number(x.after_us)] for x in self.tasks
            ]
            yield Table(("Task with a new config", "Count", "Before, µs", "After, µs"), rows, 3)


def compare(before: Report, after: Report) -> Comparison:
    old, new = _circumstances(before), _circumstances(after)
    old_shapes = {shape.label: shape for shape in before.shapes}
    old_tasks = {task.key: task for task in before.tasks}
    retuned = [
        (old_tasks[task.key], task)
        for task in after.tasks
        if task.key in old_tasks and task.config != old_tasks[task.key].config
    ]
    tasks = [
        TaskChange(label=now.label, count=now.count, before_us=was.time_us, after_us=now.time_us)
        for was, now in retuned
        if was.time_us and now.time_us
    ]
    tasks.sort(key=lambda task: -task.count * abs(task.after_us - task.before_us))
    return Comparison(
        before_at=before.created_at,
        after_at=after.created_at,
        changed={
            name: (old.get(name, "none"), new.get(name, "none"))
            for name in old | new
            if old.get(name) != new.get(name)
        },
        shapes=[
            ShapeChange(label=x.label, before=_figures(old_shapes[x.label]), after=_figures(x))
            for x in after.shapes
            if x.label in old_shapes
        ],
        new_configs=len(retuned),
        tasks=tasks[:_MOST_TASKS],
    )


def history(report: Report, earlier: Sequence[Report]) -> Iterator[Section]:
    """The change since the last run, and the trend. `earlier` is oldest first."""
    if earlier:
        yield Section("Change since the last run", list(compare(earlier[-1], report).blocks()))
    for shape in report.shapes:
        runs = [
            (run.created_at, _figures(each))
            for run in (*earlier, report)
            for each in run.shapes
            if each.label == shape.label
        ]
        if len(runs) > 1:
            chart = LineChart(
                "Median milliseconds, run by run (UTC)",
                [f"{when:%m-%d %H:%M}" for when, _ in runs],
                [each.tuned_ms or float("nan") for _, each in runs],
                [each.baseline_ms or float("nan") for _, each in runs],
            )
            yield Section(title_for("Trend", shape, report), [chart])


def _circumstances(report: Report) -> dict[str, str]:
    return {
        "model": f"{report.model.name} ({report.model.sha256[:12]})",
        "shapes": "; ".join(shape.label for shape in report.shapes),
        "precision": report.precision,
        "device": f"{report.device.name} ({report.device.units})",
        "fallback node count": str(len(report.fallback_nodes)),
        **report.versions,
    }


def _figures(shape: ShapeResult) -> Figures:
    return Figures(
        tuned_ms=_median(shape.tuned),
        baseline_ms=_median(shape.baseline),
        speedup=shape.speedup.value if shape.speedup else None,
        verdict=shape.verdict,
    )


def _median(timing: Timing | None) -> float | None:
    return timing.median_ms if timing else None


def _words(shape: ShapeChange) -> Paragraph:
    before, after = shape.before.tuned_ms, shape.after.tuned_ms
    if not (before and after):
        was, now = (each.verdict or "not compared" for each in (shape.before, shape.after))
        return Paragraph(f"The verdict was {was}, and is now {now}.", "warning")
    moved = after / before - 1
    if abs(moved) <= RUN_TO_RUN_NOISE:
        return Paragraph(f"About the same: the latency moved by {moved:+.1%}.", "neutral")
    if moved < 0:
        return Paragraph(f"Faster than before: the latency fell by {-moved:.1%}.", "good")
    return Paragraph(f"Slower than before: the latency rose by {moved:.1%}.", "warning")


def main_sections(report: Report, earlier: Sequence[Report]) -> list[Section]:
    """Those that both the Markdown and the HTML page have."""
    return [
        *sections.shapes_overview(report),
        *sections.latency(report),
        *sections.accuracy(sections.accuracy_by_shape(report)),
        *precisions.mixes(report),
        *precisions.layers(report),
        *history(report, earlier),
        *details.heavy_hitters(report),
        *details.throughput(report),
        *sections.fallbacks(report),
        *details.search(report),
    ]
