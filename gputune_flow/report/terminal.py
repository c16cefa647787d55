"""A report in the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from rich import table as rich_table
from rich.console import Group, RenderableType
from rich.text import Text

from gputune_flow.evaluation.results import Accuracy
from gputune_flow.report import details as explaining
from gputune_flow.report import precisions, sections
from gputune_flow.report.document import Block, Facts, Paragraph, Section, Table, Tone, printable
from gputune_flow.report.model import Report

_STYLES: dict[Tone, str] = {
    "plain": "",
    "good": "bold green",
    "neutral": "bold",
    "warning": "yellow",
    "bad": "bold red",
}
_MOST_ROWS = 15


def to_text(report: Report, details: bool = False) -> RenderableType:
    """A short summary. `details` adds start-up, memory, the heavy hitters and the set-ups."""
    parts = [*sections.latency(report), *sections.accuracy(sections.accuracy_by_shape(report))]
    parts += precisions.mixes(report)
    parts += explaining.throughput(report)
    if report.fallback_nodes:
        parts += sections.fallbacks(report)
    if details:
        parts += explaining.resources(report)
        parts += explaining.heavy_hitters(report)
        parts += explaining.setups(report)
    parts += sections.shapes_overview(report)
    closing = [*sections.warnings(report), sections.verdict(report)]
    if details:
        closing += sections.notes(report)
    if report.tuning.budget_seconds is not None:
        closing.append(Paragraph(f"Tuning: {explaining.tuning_words(report)}"))
    if report.bundle:
        closing.append(Paragraph(f"Bundle: {report.bundle}"))
    return render(parts, closing)


def accuracy_text(results: Mapping[str, Accuracy]) -> RenderableType:
    """What `gputune verify` found, by shape."""
    correct = all(result.correct for result in results.values())
    verdict = Paragraph("Correct.", "good") if correct else Paragraph("Incorrect.", "bad")
    return render(list(sections.accuracy(results)), [verdict])


def render(parts: Sequence[Section], closing: Sequence[Paragraph] = ()) -> RenderableType:
    """The verdict belongs in `closing`: in a terminal the last lines are the ones in view."""
    lines: list[RenderableType] = []
    for section in parts:
        lines += [Text(), Text(printable(section.title), "bold")]
        lines += [line for block in section.blocks for line in _block(block)]
    lines += [Text()] if closing else []
    return Group(*lines, *(line for paragraph in closing for line in _block(paragraph)))


def _block(block: Block) -> Iterator[RenderableType]:
    match block:
        case Paragraph(text, tone):
            yield Text(printable(text), _STYLES[tone], overflow="fold")
        case Facts(values):
            yield from (Text(printable(f"{name}: {value}")) for name, value in values.items())
        case Table():
            yield _table(replace(block, narrow=None, brief_rows=_MOST_ROWS).shortened())


def _table(table: Table) -> rich_table.Table:
    drawn = rich_table.Table(box=None, pad_edge=False, header_style="dim")
    for column, header in enumerate(table.headers):
        numeric = table.is_numeric(column)
        drawn.add_column(
            Text(printable(header)), justify="right" if numeric else "left", overflow="fold"
        )
    for index, row in enumerate(table.rows):
        style = "bold" if index == table.strong_row else ""
        drawn.add_row(*(Text(printable(cell)) for cell in row), style=style)
    return drawn
