"""The sections that explain: heavy hitters, throughput, start-up, set-ups and the search."""

from collections.abc import Iterator

from gputune_flow.evaluation.results import KernelProfile, Rate, ShapeResult, Throughput
from gputune_flow.report import figures
from gputune_flow.report.document import (
    Bar,
    BarChart,
    Block,
    Facts,
    LineChart,
    NetworkChart,
    NetworkNode,
    Paragraph,
    Section,
    Table,
)
from gputune_flow.report.figures import counted, number, percent, size, times, with_unit
from gputune_flow.report.model import Report, Tuning
from gputune_flow.report.sections import title_for

_MOST_DRAWN_TASKS = 200
_HITTER_HEADERS = (
    "Task",
    "Count",
    "µs each",
    "Floor µs",
    "Share",
    "Lost µs",
    "Untuned µs",
    "GFLOP/s",
    "GB/s",
)


def heavy_hitters(report: Report) -> Iterator[Section]:
    for shape in report.shapes:
        rows = [
            [
                row.label,
                str(row.count),
                number(row.time_us),
                number(row.floor_us),
                percent(row.share),
                number(row.lost_us),
                number(row.untuned_us),
                number(row.gflops),
                number(row.gigabytes_per_second),
            ]
            for row in sorted(shape.profile, key=_time_lost, reverse=True)
        ]
        if rows:
            table = Table(_HITTER_HEADERS, rows, numbers=8, narrow=5, brief_rows=8)
            caveat = Paragraph(
                "Each task is timed alone, with warm caches. Those that lose the most time above "
                "their floor come first."
            )
            yield Section(title_for("Heaviest tasks", shape, report), [table, caveat])


def _time_lost(row: KernelProfile) -> float:
    """All of its time, where it has no floor."""
    return row.count * row.time_us if row.lost_us is None else row.lost_us


def throughput(report: Report) -> Iterator[Section]:
    for shape in report.shapes:
        if not (results := shape.throughput):
            continue
        best = max(results, key=lambda each: each.tuned.mean)
        chart = LineChart(
            "Inferences a second, by the number of streams",
            [str(each.streams) for each in results],
            [each.tuned.mean for each in results],
            [each.baseline.mean if each.baseline else float("nan") for each in results],
        )
        rows = [[str(each.streams), _rate(each.tuned), _rate(each.baseline)] for each in results]
        headers = ("Streams", "Bundle, a second", "Baseline, a second")
        table = Table(headers, rows, numbers=2, strong_row=results.index(best))
        words = Paragraph(_best_streams(best, results))
        yield Section(title_for("Throughput", shape, report), [words, chart, table])


def resources(report: Report) -> Iterator[Section]:
    facts = {}
    if startup := report.startup:
        stages = ", ".join(f"{name} {seconds:.3f} s" for name, seconds in startup.seconds.items())
        facts["Start-up"] = f"{sum(startup.seconds.values()):.2f} s: {stages}"
    if memory := report.resources:
        facts["Device memory"] = (
            f"{size(memory.weight_bytes)} of weights and {size(memory.arena_bytes)} for "
            f"activations, in {counted(memory.allocations, 'allocation')}"
        )
    for shape in report.shapes:
        segments = f" and {counted(shape.segments, 'ONNX Runtime segment')}" * bool(shape.segments)
        if shape.tuned_memory_bytes is not None:
            facts[title_for("GPU memory taken", shape, report)] = _footprints(shape)
        facts[title_for("Launches", shape, report)] = f"{shape.launches:,}{segments}"
        facts[title_for("Transfers", shape, report)] = _transfers(shape)
    yield Section("Start-up, memory and transfers", [Facts(facts)])


def setups(report: Report) -> Iterator[Section]:
    for shape in report.shapes:
        rows = [
            [
                f"{each.precision}, {each.setup}",
                number(each.median_ms),
                figures.error(each.error),
                ": ".join(filter(None, (each.status, each.reason))),
            ]
            for each in shape.setups
        ]
        if rows:
            table = Table(("Set-up", "Alone, ms", "Error", "Result"), rows, numbers=2)
            yield Section(title_for("ONNX Runtime set-ups tried", shape, report), [table])


def tuning_words(report: Report) -> str:
    tuning = report.tuning
    budget = f" of a budget of {tuning.budget_seconds:.0f} s" if tuning.budget_seconds else ""
    trials = counted(tuning.new_trials, "new trial")
    tasks = "the tasks of every precision" if report.mix else counted(len(report.tasks), "task")
    return f"{trials} on {tasks}, in {tuning.seconds:.1f} s{budget}."


def search(report: Report) -> Iterator[Section]:
    tuning = report.tuning
    if tuning.rearrangements:
        yield Section("Rearrangements", [_rearrangements(tuning)])
    if tuning.budget_seconds is None:
        return
    blocks: list[Block] = [Paragraph(tuning_words(report))]
    spent = tuning.seconds_by_activity.items()
    if bars := [Bar(name, seconds, f"{seconds:.1f} s", strong=True) for name, seconds in spent]:
        blocks.append(BarChart("Where the time went; activities and devices overlap", bars))
    blocks.append(Facts(_search_facts(tuning)))
    rows = [
        [x.device, str(x.tasks), str(x.new_trials), f"{x.seconds:.1f}", f"{x.busy_seconds:.1f}"]
        for x in tuning.devices
    ]
    if in_model := tuning.new_trials - sum(each.new_trials for each in tuning.devices):
        rows.append(["in the whole model", "", str(in_model), "", ""])
    if rows:
        blocks.append(Table(("Device", "Tasks", "New trials", "Held, s", "Busy, s"), rows, 4))
    yield Section("Tuning", blocks)


def tasks(report: Report) -> Iterator[Section]:
    numbered = list(enumerate(report.tasks, 1))
    nodes = {
        task.key: NetworkNode(str(position), task.count * (task.time_us or 1.0), task.cluster or 0)
        for position, task in numbered[:_MOST_DRAWN_TASKS]
    }
    edges = [(one, other) for one, other in report.similar_tasks if {one, other} <= nodes.keys()]
    rows = [
        [f"{position}. {task.label}", str(task.count), str(task.cluster), task.config]
        for position, task in numbered
    ]
    if rows:
        title = "Similar tasks: a colour for each cluster, an area for the time"
        chart = [NetworkChart(title, nodes, edges)] if len(nodes) > 1 else []
        table = Table(("Task", "Count", "Cluster", "Config"), rows, numbers=2)
        yield Section("Tasks and their configs", [*chart, table])


def _rate(rate: Rate | None) -> str:
    return f"{number(rate.mean)} ± {number(rate.deviation)}" if rate else figures.MISSING


def _best_streams(best: Throughput, results: list[Throughput]) -> str:
    words = (
        f"Best: {counted(best.streams, 'stream')}, {number(best.tuned.mean)} inferences a second."
    )
    if theirs := [(each.baseline.mean, each.streams) for each in results if each.baseline]:
        rate, streams = max(theirs)
        words += f" The baseline's best is {number(rate)}, with {counted(streams, 'stream')}."
    return words


def _footprints(shape: ShapeResult) -> str:
    sides = {"tuned": shape.tuned_memory_bytes, "baseline": shape.baseline_memory_bytes}
    return ", ".join(f"{side} {size(taken)}" for side, taken in sides.items() if taken is not None)


def _transfers(shape: ShapeResult) -> str:
    words = f"{size(shape.input_bytes)} in and {size(shape.output_bytes)} out"
    if shape.with_transfers:
        words += f"; {with_unit(shape.with_transfers.median_ms, 'ms')} from host to host"
    if shape.baseline_with_transfers:
        words += f", and the baseline {with_unit(shape.baseline_with_transfers.median_ms, 'ms')}"
    return words


def _rearrangements(tuning: Tuning) -> Table:
    bases = {"timed": "the whole model", "records": "its tasks alone", "sizes": "an estimate"}
    rows = [
        [
            x.name,
            times(x.gain) if x.gain else "fails",
            bases[x.basis],
            "yes" if x.is_taken else "no",
        ]
        for x in tuning.rearrangements
    ]
    return Table(("Rearrangement", "Speed", "Judged by", "Taken"), rows, numbers=1)


def _search_facts(tuning: Tuning) -> dict[str, str]:
    failures = ", ".join(f"{n} {kind.replace('_', ' ')}" for kind, n in tuning.failures.items())
    facts = {"Failed trials": failures or "none"}
    if ranking := tuning.ranking:
        facts["Cost model"] = (
            f"rank correlation {number(ranking.correlation)}; its first pick ran at "
            f"{percent(ranking.first_pick)} of the best config's speed"
        )
    if tuning.whole_model_gain:
        facts["Whole-model pass"] = times(tuning.whole_model_gain)
    return facts
