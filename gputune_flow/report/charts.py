"""Draw charts as opaque SVG images, which turn dark where the reader's page is dark."""

import base64
import io
import math
import textwrap
import threading
import warnings
from collections import defaultdict

import matplotlib
import matplotlib.style
import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gputune_flow.report.document import (
    BarChart,
    Chart,
    CurveChart,
    LineChart,
    NetworkChart,
    printable,
)

_WIDTH_INCHES, _NARROW_INCHES = 7.0, 3.3  # the second is a phone's column, so text keeps its size
_OURS, _OURS_FAINT = "#1f6feb", "#a5c8fa"
_THEIRS, _THEIRS_FAINT = "#57606a", "#c4cad1"
_INK, _RULE = "#1f2328", "#d8dee4"
_PAPER, _FAINT_RULE, _NODE_INK = "#ffffff", "#eaeef2", "#010409"  # nodes are pale in any theme
_IN_THE_DARK = {
    _PAPER: "#161b22",
    _INK: "#e6edf3",
    _RULE: "#30363d",
    _FAINT_RULE: "#21262d",
    _OURS: "#4493f8",
    _OURS_FAINT: "#274b7d",
    _THEIRS: "#9198a1",
    _THEIRS_FAINT: "#484f58",
}
_DARK_RULES = "".join(
    f'[style*="{paint}: {light}"]{{{paint}:{dark}!important}}'
    for light, dark in _IN_THE_DARK.items()
    for paint in ("fill", "stroke")
)
_DARK_STYLE = f"<style>@media (prefers-color-scheme: dark){{{_DARK_RULES}}}</style>"
_TICKS_PER_INCH = 1
_TITLE_LETTERS_PER_INCH = 12
_STYLE = {
    "svg.fonttype": "none",  # text stays text, in the reader's own fonts
    "svg.hashsalt": "gputune",
    "text.parse_math": False,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Helvetica", "Arial"],
    "font.size": 10,
    "text.color": _INK,
    "axes.edgecolor": _RULE,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": _THEIRS,
    "ytick.color": _THEIRS,
}
_style_lock = threading.Lock()  # matplotlib's settings are global


def data_uri(chart: Chart, narrow: bool = False) -> str:
    width = _NARROW_INCHES if narrow else _WIDTH_INCHES
    title = textwrap.fill(printable(chart.title), int(width * _TITLE_LETTERS_PER_INCH))
    with _style_lock, matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws them
        height = _height(chart, width) + 0.2 * title.count("\n")
        figure = Figure(figsize=(width, height), layout="constrained")
        figure.suptitle(title, x=0.01, ha="left", fontsize=10, color=_THEIRS)
        axes = figure.subplots()
        match chart:
            case BarChart():
                _draw_bars(axes, chart, narrow)
            case LineChart():
                _draw_lines(axes, chart, width)
            case CurveChart():
                _draw_curve(axes, chart)
            case NetworkChart():
                _draw_network(axes, chart, width)
        image = io.BytesIO()
        figure.savefig(image, format="svg", facecolor=_PAPER, metadata={"Date": None})
    svg = image.getvalue().replace(b"</svg>", f"{_DARK_STYLE}</svg>".encode())
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"


def _height(chart: Chart, width: float) -> float:
    if isinstance(chart, BarChart):
        return 0.45 + (0.3 if width == _WIDTH_INCHES else 0.45) * len(chart.bars)
    if isinstance(chart, NetworkChart):
        return 0.4 + width * _cluster_boxes(chart, width)[1]
    return 2.5


def _draw_bars(axes: Axes, chart: BarChart, narrow: bool) -> None:
    colours = {
        (True, True): _OURS,
        (True, False): _OURS_FAINT,
        (False, True): _THEIRS,
        (False, False): _THEIRS_FAINT,
    }
    positions = range(len(chart.bars))
    values = np.nan_to_num([bar.value for bar in chart.bars], posinf=0.0)
    fills = [colours[bar.ours, bar.strong] for bar in chart.bars]
    drawn = axes.barh(positions, values, height=0.4 if narrow else 0.7, color=fills)
    axes.bar_label(drawn, [printable(bar.text) for bar in chart.bars], padding=4)
    labels = [printable(bar.label)[:40] for bar in chart.bars]
    if narrow:  # each label above its bar
        for position, label in enumerate(labels):
            axes.text(0, position - 0.26, label, va="bottom", in_layout=False)
        axes.set_yticks([])
        axes.spines["left"].set_visible(False)
    else:
        axes.set_yticks(positions, labels, color=_INK)
    widest, top = values.max() * (1.45 if narrow else 1.2) or 1, -0.7 if narrow else -0.5
    axes.set(xticks=[], xlim=(0, widest), ylim=(len(values) - 0.5, top))
    axes.tick_params(length=0)
    axes.spines["bottom"].set_visible(False)


def _draw_lines(axes: Axes, chart: LineChart, width: float) -> None:
    positions = range(len(chart.positions))
    axes.plot(positions, chart.ours, "o-", color=_OURS, markersize=4, label="Bundle")
    axes.plot(positions, chart.baseline, "s-", color=_THEIRS, markersize=4, label="Baseline")
    ticks = positions[:: -math.ceil(len(positions) / int(width * _TICKS_PER_INCH))]
    axes.set_xticks(ticks, [printable(chart.positions[tick]) for tick in ticks], fontsize=9)
    axes.set_ylim(0, axes.get_ylim()[1] * 1.1)
    axes.grid(axis="y", color=_RULE, linewidth=0.6)
    axes.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderpad=0)


def _draw_curve(axes: Axes, chart: CurveChart) -> None:
    errors, speeds = [x.error for x in chart.points], [x.speed for x in chart.points]
    axes.plot(errors, speeds, "o-", color=_THEIRS, markersize=4)
    for point in (each for each in chart.points if each.strong):
        axes.plot(point.error, point.speed, "o", color=_OURS, markersize=9, label="Chosen")
    axes.axvline(chart.limit, color=_THEIRS, linestyle="--", linewidth=0.9, label="Tolerance")
    axes.yaxis.set_major_formatter("{x:.2f}x")
    axes.locator_params(nbins=4)
    axes.grid(axis="y", color=_RULE, linewidth=0.6)
    axes.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderpad=0)


def _draw_network(axes: Axes, chart: NetworkChart, width: float) -> None:
    places, height = _cluster_boxes(chart, width)
    for one, other in chart.edges:
        within = chart.nodes[one].cluster == chart.nodes[other].cluster
        colour = _THEIRS_FAINT if within else _FAINT_RULE
        axes.plot(*zip(places[one], places[other], strict=True), color=colour, lw=0.9, zorder=1)
    heaviest = max(node.weight for node in chart.nodes.values()) or 1.0
    palette = matplotlib.colormaps["Set3"]
    axes.scatter(
        [places[key][0] for key in chart.nodes],
        [places[key][1] for key in chart.nodes],
        s=[200 + 450 * node.weight / heaviest for node in chart.nodes.values()],
        c=[palette((node.cluster - 1) % palette.N) for node in chart.nodes.values()],
        edgecolors=_THEIRS,
        linewidths=0.6,
        zorder=2,
    )
    for key, node in chart.nodes.items():
        x, y = places[key]
        label = printable(node.label)
        axes.text(x, y, label, ha="center", va="center_baseline", size=8.5, color=_NODE_INK)
    axes.set(xlim=(0, 1), ylim=(height, 0))
    axes.set_axis_off()


def _cluster_boxes(chart: NetworkChart, width: float) -> tuple[dict[str, np.ndarray], float]:
    """Each cluster as a ring, the rings in rows: the places, and the height for a width of 1."""
    clusters = defaultdict(list)
    for key, node in chart.nodes.items():
        clusters[node.cluster].append(key)
    spacing = 0.42 / width
    places: dict[str, np.ndarray] = {}
    left = top = row_height = 0.0
    for members in sorted(clusters.values(), key=len, reverse=True):
        radius = min(0.45, spacing / 2 / math.sin(math.pi / len(members))) if members[1:] else 0.0
        side = 2 * radius + 1.4 * spacing
        if left + side > 1:
            left, top, row_height = 0.0, top + row_height, 0.0
        row_height = max(row_height, side)
        centre = (left + side / 2, top + row_height / 2)
        places |= nx.circular_layout(nx.empty_graph(members), radius, centre)
        left += side
    return places, top + row_height
