"""What every report says first: the verdict, the latency, the accuracy and the fallbacks."""

import math
import re
from collections.abc import Iterator, Mapping

from gputune_flow.errors import brief
from gputune_flow.evaluation.results import Accuracy, OutputAccuracy, ShapeResult, Timing, Verdict
from gputune_flow.report import figures
from gputune_flow.report.document import (
    Bar,
    BarChart,
    Block,
    Facts,
    LineChart,
    Paragraph,
    Section,
    Table,
    Tone,
)
from gputune_flow.report.figures import counted, number, times, with_unit
from gputune_flow.report.model import Report
from gputune_flow.workloads import TARGETS

TONES: dict[Verdict | None, Tone] = {
    "faster": "good",
    "same": "neutral",
    "slower": "warning",
    "incorrect": "bad",
    None: "neutral",
}
_CONTENDERS = {
    "tuned": "Bundle",
    "replay": "Bundle, bare replay",
    "with_transfers": "Bundle, with transfers",
    "untuned": "Untuned",
    "baseline": "ONNX Runtime, best",
    "baseline_with_transfers": "ONNX Runtime, best, with transfers",
    "ort_default": "ONNX Runtime, defaults",
    "tensorrt": "ONNX Runtime, TensorRT",
}
_PEERS = ("baseline", "baseline_with_transfers", "ort_default", "tensorrt")
_RULES = {
    "relative_l2": "relative L2",
    "absolute": "absolute",
    "exact": "exact",
    "near_ties": "exact but for near ties",
    "random": "depends on random ops",
}


def subtitle(report: Report) -> str:
    device = report.device
    units = counted(device.units, TARGETS[device.target].unit)
    share = f", {device.share}% share" if device.share < 100 else ""
    return f"{report.precision} on {device.name} ({units}{share})"


def verdict(report: Report) -> Paragraph:
    shape = report.headline
    worst = f" That is the worst of {len(report.shapes)} shapes." if report.shapes[1:] else ""
    return Paragraph(_verdict_words(shape) + worst, TONES[shape.verdict])


def warnings(report: Report) -> list[Paragraph]:
    return [Paragraph(f"Warning: {warning}", "warning") for warning in report.warnings]


def notes(report: Report) -> list[Paragraph]:
    return [Paragraph(note) for note in report.notes]


def title_for(name: str, shape: ShapeResult, report: Report) -> str:
    return f"{name} ({brief(shape.label)})" if report.shapes[1:] else name


def shapes_overview(report: Report) -> Iterator[Section]:
    rows = [
        [
            brief(shape.label),
            number(shape.tuned.median_ms if shape.tuned else None),
            number(shape.baseline.median_ms if shape.baseline else None),
            times(shape.speedup.value if shape.speedup else None),
            shape.verdict or figures.MISSING,
        ]
        for shape in report.shapes
    ]
    if len(rows) > 1:
        headers = ("Shape", "Bundle ms", "Baseline ms", "Speed-up", "Verdict")
        yield Section("Shapes", [Table(headers, rows, numbers=3)])


def latency(report: Report) -> Iterator[Section]:
    for shape in report.shapes:
        timings: dict[str, Timing] = {
            field: timing for field in _CONTENDERS if (timing := getattr(shape, field))
        }
        if not timings:
            continue
        bars = [
            Bar(
                _CONTENDERS[field],
                timing.median_ms,
                with_unit(timing.median_ms, "ms"),
                ours=field not in _PEERS,
                strong=field in ("tuned", "baseline"),
            )
            for field, timing in timings.items()
        ]
        rows = [
            [
                _CONTENDERS[field],
                number(timing.median_ms),
                number(timing.p95_ms),
                f"{number(timing.mean_ms)} ± {number(timing.deviation_ms)}",
                f"{timing.runs:,}",
            ]
            for field, timing in timings.items()
        ]
        headers = ("Milliseconds", "Median", "p95", "Mean", "Runs")
        blocks: list[Block] = [
            BarChart("Median latency; shorter is better", bars),
            Table(headers, rows, numbers=4, narrow=4, strong_row=0),
        ]
        blocks += _latency_by_size(shape)
        if best := shape.baseline:
            blocks.append(Paragraph(f"Baseline: {best.precision}, {best.setup}."))
        blocks += _gain_over_floats(shape)
        yield Section(title_for("Latency", shape, report), blocks)


def _gain_over_floats(shape: ShapeResult) -> Iterator[Block]:
    if (gain := shape.over_floats) and shape.tuned:
        yield Paragraph(
            f"It is {times(gain.value)} as fast as our build in floats (95% "
            f"interval {times(gain.low)} to {times(gain.high)}), which takes about "
            f"{with_unit(gain.value * shape.tuned.median_ms, 'ms')}. That build has the best "
            "configs in the records."
        )


def _latency_by_size(shape: ShapeResult) -> Iterator[Block]:
    if not (points := shape.by_size):
        return
    yield Paragraph(
        f"Each latency above is the mean over these {len(points)} sizes, which ran in turn. Each "
        "stands for an equal share of the traffic, or, without --traffic, of the "
        f"{counted(shape.buckets, 'bucket')}."
    )
    yield LineChart(
        "Median latency in ms, by size",
        ["x".join(re.findall(r"=(\d+)", point.sizes)) for point in points],
        [point.tuned_ms for point in points],
        [point.baseline_ms or math.nan for point in points],
    )
    rows = [[x.sizes, number(x.tuned_ms), number(x.baseline_ms)] for x in points]
    yield Table(("Sizes", "Bundle ms", "Baseline ms"), rows, numbers=2)


def accuracy(results: Mapping[str, Accuracy]) -> Iterator[Section]:
    """`results` is by shape."""
    for label, result in results.items():
        headers = ["Output", "Error", "Limit", "Top-1", "Result", "Rule"]
        outputs = sorted(result.outputs, key=lambda output: output.correct)
        rows = [
            [
                output.name,
                figures.error(output.error),
                figures.error(None if output.rule == "random" else output.limit),
                figures.percent(output.top1_agreement),
                _outcome(output),
                _RULES[output.rule],
            ]
            for output in outputs
        ]
        table = Table(headers, rows, numbers=3, narrow=5)
        title = f"Accuracy ({brief(label)})" if len(results) > 1 else "Accuracy"
        yield Section(title, [Paragraph(_sample_words(result)), table, *_cosines(result)])


def _cosines(result: Accuracy) -> Iterator[Block]:
    """Only those that are not 1 when written."""
    known = (x for x in result.outputs if x.mean_cosine is not None and x.mean_cosine < 0.99995)
    if listed := ", ".join(f"{x.mean_cosine:.4f} for {x.name}" for x in known):
        yield Paragraph(f"Mean cosine with the truth: {brief(listed)}.")


def accuracy_by_shape(report: Report) -> dict[str, Accuracy]:
    return {shape.label: shape.accuracy for shape in report.shapes if shape.accuracy}


def fallbacks(report: Report) -> Iterator[Section]:
    rows = [[node.name, node.op_type, node.reason] for node in report.fallback_nodes]
    blocks: list[Block] = [Paragraph("None: every node runs in a compiled kernel.")]
    if rows:
        words = f"ONNX Runtime runs {counted(len(rows), 'node')} inside the bundle."
        blocks = [Paragraph(words), Table(("Node", "Op", "Reason"), rows)]
    yield Section("Fallback nodes", blocks)


def about(report: Report) -> Iterator[Section]:
    facts = {
        "Bundle": report.bundle or "none was published",
        "Model": report.model.location,
        "SHA-256": report.model.sha256,
        "Shapes": brief("; ".join(shape.label for shape in report.shapes)),
        "Device": f"{report.device.name}, {report.device.architecture}",
        "Versions": "; ".join(f"{name} {version}" for name, version in report.versions.items()),
        "Made": f"{report.created_at:%Y-%m-%d %H:%M %Z}",
    }
    yield Section("This run", [Facts(facts)])


def _verdict_words(shape: ShapeResult) -> str:
    if shape.verdict == "incorrect" and shape.accuracy and (worst := shape.accuracy.worst):
        too_far = f"has an error of {figures.error(worst.error)}"
        cause = worst.problem or f"{too_far}, over the limit of {figures.error(worst.limit)}"
        where = f", at {worst.worst_sizes}" if worst.worst_sizes else ""
        return f"Incorrect: the output {worst.name!r} {cause}{where}."
    if not shape.tuned:
        return "Correct, and not timed."
    tuned = with_unit(shape.tuned.median_ms, "ms")
    if not (shape.speedup and shape.baseline):
        return f"Correct, at {tuned}. There is no baseline to compare with."
    word = {"faster": "Faster", "slower": "Slower"}.get(
        shape.speedup.verdict, "The same within noise"
    )
    return (
        f"{word}: {times(shape.speedup.value)} the speed of ONNX Runtime's best set-up, "
        f"{tuned} against {with_unit(shape.baseline.median_ms, 'ms')} "
        f"(95% interval {times(shape.speedup.low)} to {times(shape.speedup.high)})."
    )


def _outcome(output: OutputAccuracy) -> str:
    if output.rule == "random":
        return "not verifiable"
    return "correct" if output.correct else ": ".join(filter(None, ("wrong", output.problem)))


def _sample_words(result: Accuracy) -> str:
    if result.worst and result.worst.worst_sizes:
        words = (
            f"at {counted(result.samples, 'size')}, on random inputs only"
            if result.random_inputs
            else f"across the range, on {counted(result.samples, 'input')} made of real samples"
        )
        return f"Checked {words}. The worst is {result.worst.worst_sizes}."
    if result.random_inputs:
        return "Checked on random inputs only. Give real samples with --inputs."
    words = f"Checked on {counted(result.samples, 'real sample')}."
    if result.samples > 1 and (worst := result.worst):
        words += f" The worst is sample {worst.worst_sample}, counting from 0."
    return words
