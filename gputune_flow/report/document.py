"""A page as plain blocks, which Markdown, HTML and the terminal each write in their own way.

Every string in a block is text, never markup.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Tone = Literal["plain", "good", "neutral", "warning", "bad"]


@dataclass(frozen=True)
class Paragraph:
    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Table:
    """Columns of words come first and last; `numbers` says how many lie between them."""

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    numbers: int = 0  # columns after the first
    narrow: int | None = None  # how many columns to keep where there is little room
    strong_row: int | None = None
    brief_rows: int = 32  # how many rows to keep where there is little room

    def is_numeric(self, column: int) -> bool:
        return 0 < column <= self.numbers

    def shortened(self) -> "Table":
        """For a narrow column of text."""
        rows = [row[: self.narrow] for row in self.rows[: self.brief_rows]]
        headers = self.headers[: self.narrow]
        if left_out := len(self.rows) - len(rows):
            rows.append([f"and {left_out:,} more", *[""] * (len(headers) - 1)])
        return Table(headers, rows, self.numbers, strong_row=self.strong_row)


@dataclass(frozen=True)
class Facts:
    values: dict[str, str]


@dataclass(frozen=True)
class Bar:
    label: str
    value: float
    text: str
    ours: bool = True
    strong: bool = False


@dataclass(frozen=True)
class BarChart:
    title: str
    bars: Sequence[Bar]


@dataclass(frozen=True)
class LineChart:
    title: str
    positions: Sequence[str]
    ours: Sequence[float]  # NaN leaves a gap
    baseline: Sequence[float]


@dataclass(frozen=True)
class CurvePoint:
    error: float
    speed: float
    strong: bool


@dataclass(frozen=True)
class CurveChart:
    title: str
    points: Sequence[CurvePoint]
    limit: float  # on the error


@dataclass(frozen=True)
class NetworkNode:
    label: str
    weight: float
    cluster: int


@dataclass(frozen=True)
class NetworkChart:
    title: str
    nodes: dict[str, NetworkNode]
    edges: Sequence[tuple[str, str]]


Chart = BarChart | LineChart | CurveChart | NetworkChart
Block = Paragraph | Table | Facts | Chart


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


def printable(text: str) -> str:
    """One line, with every character that does not print spelled as an escape."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
