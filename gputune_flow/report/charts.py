"""Draw charts as opaque SVG images, which read the same on a dark page and on a light one."""

import base64
import io
import math
import threading
import warnings
from collections import defaultdict

import matplotlib
import matplotlib.style
import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gputune_flow.report.document import BarChart, Chart, LineChart, NetworkChart, printable

_WIDTH_INCHES = 7.0
_OURS, _OURS_FAINT = "#1f6feb", "#a5c8fa"
_THEIRS, _THEIRS_FAINT = "#57606a", "#c4cad1"
_INK, _RULE = "#1f2328", "#d8dee4"
_MOST_TICKS = 7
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


def data_uri(chart: Chart) -> str:
    with _style_lock, matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws them
        figure = Figure(figsize=(_WIDTH_INCHES, _height(chart)), layout="constrained")
        figure.suptitle(printable(chart.title), x=0.01, ha="left", fontsize=10, color=_THEIRS)
        axes = figure.subplots()
        match chart:
            case BarChart():
                _draw_bars(axes, chart)
            case LineChart():
                _draw_lines(axes, chart)
            case NetworkChart():
                _draw_network(axes, chart)
        image = io.BytesIO()
        figure.savefig(image, format="svg", facecolor="white", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"


def _height(chart: Chart) -> float:
    if isinstance(chart, BarChart):
        return 0.45 + 0.3 * len(chart.bars)
    if isinstance(chart, NetworkChart):
        return 0.4 + _WIDTH_INCHES * _cluster_boxes(chart)[1]
    return 2.5


def _draw_bars(axes: Axes, chart: BarChart) -> None:
    colours = {
        (True, True): _OURS,
        (True, False): _OURS_FAINT,
        (False, True): _THEIRS,
        (False, False): _THEIRS_FAINT,
    }
    positions = range(len(chart.bars))
    values = np.nan_to_num([bar.value for bar in chart.bars], posinf=0.0)
    drawn = axes.barh(
        positions, values, height=0.7, color=[colours[bar.ours, bar.strong] for bar in chart.bars]
    )
    axes.bar_label(drawn, [printable(bar.text) for bar in chart.bars], padding=4)
    axes.set_yticks(positions, [printable(bar.label)[:40] for bar in chart.bars], color=_INK)
    axes.set(xticks=[], xlim=(0, values.max() * 1.2 or 1), ylim=(len(values) - 0.5, -0.5))
    axes.tick_params(length=0)
    axes.spines["bottom"].set_visible(False)


def _draw_lines(axes: Axes, chart: LineChart) -> None:
    positions = range(len(chart.positions))
    axes.plot(positions, chart.ours, "o-", color=_OURS, markersize=4, label="Tuned")
    axes.plot(positions, chart.baseline, "s-", color=_THEIRS, markersize=4, label="Baseline")
    ticks = positions[:: -math.ceil(len(positions) / _MOST_TICKS)]
    axes.set_xticks(ticks, [printable(chart.positions[tick]) for tick in ticks], fontsize=8)
    axes.set_ylim(0, axes.get_ylim()[1] * 1.1)
    axes.grid(axis="y", color=_RULE, linewidth=0.6)
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))


def _draw_network(axes: Axes, chart: NetworkChart) -> None:
    places, height = _cluster_boxes(chart)
    for one, other in chart.edges:
        within = chart.nodes[one].cluster == chart.nodes[other].cluster
        colour = _THEIRS_FAINT if within else "#eaeef2"
        axes.plot(*zip(places[one], places[other], strict=True), color=colour, lw=0.9, zorder=1)
    heaviest = max(node.weight for node in chart.nodes.values()) or 1.0
    palette = matplotlib.colormaps["Set3"]
    axes.scatter(
        [places[key][0] for key in chart.nodes],
        [places[key][1] for key in chart.nodes],
        s=[150 + 500 * node.weight / heaviest for node in chart.nodes.values()],
        c=[palette((node.cluster - 1) % palette.N) for node in chart.nodes.values()],
        edgecolors=_THEIRS,
        linewidths=0.6,
        zorder=2,
    )
    for key, node in chart.nodes.items():
        x, y = places[key]
        axes.text(x, y, printable(node.label), ha="center", va="center_baseline", size=7)
    axes.set(xlim=(0, 1), ylim=(height, 0))
    axes.set_axis_off()


def _cluster_boxes(chart: NetworkChart) -> tuple[dict[str, np.ndarray], float]:
    """Each cluster as a ring, the rings in rows: the places, and the height for a width of 1."""
    clusters = defaultdict(list)
    for key, node in chart.nodes.items():
        clusters[node.cluster].append(key)
    spacing = 0.06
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
