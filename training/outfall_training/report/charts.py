"""Drawing a chart as SVG. A long trace is thinned to what the chart can show, and no peak is lost."""

import io
import warnings
from datetime import tzinfo
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from outfall.engine.blocks import Floats, Ints
from outfall.store.trends import extreme_rows
from outfall.times import DAY
from outfall_training.report.parts import Chart, Trace

_TRACE_COLOURS = "#1f6fb2", "#1d2733", "#2a9d8f", "#8a5fbf", "#8c6d31", "#7f8c99"
_LEVEL_COLOURS = "#c62828", "#c77700", "#7f8c99"
_SPAN_COLOURS = "#e9a820", "#c62828", "#7f8c99", "#2a9d8f"
_COLUMNS, _ROWS = 600, 100  # of the grid that traces are thinned to: about two pixels each
_LANE = 0.04  # of the plot's height, for each kind of span that is marked above it
_LINE = 0.065  # of the figure's height, for a line of text
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # text stays text: small, searchable, and in any script
    "svg.hashsalt": "outfall",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa4b0",
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.xmargin": 0.01,
    "grid.color": "#e6e9ed",
    "xtick.color": "#505c6a",
    "ytick.color": "#505c6a",
}


def draw(chart: Chart, zone: tzinfo) -> str:
    """An `<svg>` element, with all text escaped."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser's fonts draw the text
        figure = Figure(figsize=(10, 3.1))
        axes = figure.subplots()
        keys = _plot(axes, chart)
        bottom, top = _label(axes, chart, zone), 0.97 - 0.8 * _LANE * len(chart.spans)
        if len(keys) > 1:
            labels, artists = zip(*keys, strict=True)
            columns = max(1, min(6, 140 // (max(map(len, labels)) + 8)))
            figure.legend(artists, labels, loc="upper left", ncols=columns, frameon=False, borderaxespad=0)
            top -= _LINE * -(-len(keys) // columns)
        # Margins by rule: matplotlib's own layout would draw everything twice.
        figure.subplots_adjust(left=0.075, right=0.985, bottom=bottom, top=max(top, bottom + 0.2))
        svg = io.StringIO()
        figure.savefig(svg, format="svg", dpi=150, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "<svg" + svg.getvalue().partition("<svg")[2]


def _plot(axes: Axes, chart: Chart) -> list[tuple[str, Artist]]:
    """Returns the legend's keys."""
    unit = DAY if chart.x_label is None else 1  # matplotlib counts days from the Unix epoch
    traces = [trace for trace in chart.traces if len(trace.y)]
    keys = []
    for place, (trace, colour) in enumerate(zip(traces, cycle(_TRACE_COLOURS))):
        names = _categories(chart)
        x = np.array([names.index(name) for name in trace.x], float) if _is_named(trace) else np.divide(trace.x, unit)
        if trace.style == "bars":
            keys.append((trace.label, _bars(axes, x, trace, colour, (place, len(traces)))))
        else:
            keys.append((trace.label, _series(axes, x, trace, colour)))
    for (label, level), colour in zip(chart.levels.items(), cycle(_LEVEL_COLOURS)):
        keys.append((label, axes.axhline(level, color=colour, linewidth=1, linestyle="--")))
    for lane, ((label, spans), colour) in enumerate(zip(chart.spans.items(), cycle(_SPAN_COLOURS))):
        if spans:
            keys.append((label, _shade(axes, _merge(np.array(sorted(spans)) / unit), colour, lane)))
    return keys


def _shade(axes: Axes, stretches: list[tuple[float, float]], colour: str, lane: int) -> Artist:
    """A mark in a lane above the plot, and a tint behind it unless there are so many that it would hide the traces."""
    style: dict[str, Any] = {"color": colour, "transform": axes.get_xaxis_transform(), "linewidth": 0.8}
    if len(stretches) <= 40:
        axes.broken_barh(stretches, (0, 1), alpha=0.13, zorder=0.6, **style)
    return axes.broken_barh(stretches, (1.01 + _LANE * lane, 0.6 * _LANE), clip_on=False, **style)


def _series(axes: Axes, x: Floats, trace: Trace, colour: str) -> Artist:
    order = np.flatnonzero(np.isfinite(x))
    order = order[np.argsort(x[order], kind="stable")]
    x, y = x[order], _finite(trace.y)[order]
    if trace.low is not None and trace.high is not None:
        starts = _column_starts(x)
        low = np.fmin.reduceat(_finite(trace.low)[order], starts)
        high = np.fmax.reduceat(_finite(trace.high)[order], starts)
        axes.fill_between(x[starts], low, high, color=colour, alpha=0.18, linewidth=0)
    if trace.style == "dots":
        shown = thin_dots(x, y)
        crowd = len(shown) > 400  # as shapes, each dot would take a hundred bytes
        style: dict[str, Any] = {"markersize": 2.6 if crowd else 4.5, "markeredgewidth": 0, "rasterized": crowd}
        return axes.plot(x[shown], y[shown], "o", color=colour, zorder=3, **style)[0]
    shown = thin_line(x, y)
    known = np.pad(~np.isnan(y[shown]), 1)
    alone = np.flatnonzero(known[1:-1] & ~known[:-2] & ~known[2:]).tolist()  # a line would not show these
    return axes.plot(x[shown], y[shown], ".-", color=colour, linewidth=0.9, markersize=3, markevery=alone)[0]


def _bars(axes: Axes, x: Floats, trace: Trace, colour: str, place: tuple[int, int]) -> Artist:
    """`place` is this trace's turn among those that stand side by side, and their number."""
    order = np.argsort(x, kind="stable")
    shown = order[thin_line(x[order], _finite(trace.y)[order])]
    x, y = x[shown], _finite(trace.y)[shown]
    gaps = np.diff(np.unique(x))
    width = 0.8 * (max(gaps.min(), np.ptp(x) / _COLUMNS) if len(gaps) else 1) / place[1]
    x = x + (place[0] - (place[1] - 1) / 2) * width
    if trace.low is not None and trace.high is not None:
        axes.vlines(x, trace.low[shown], trace.high[shown], color="#1d2733", linewidth=1)
    return axes.bar(x, y, width, color=colour).patches[0]


def _label(axes: Axes, chart: Chart, zone: tzinfo) -> float:
    """Returns the share of the height that the labels below the plot need."""
    axes.grid(axis="y")
    axes.set_ylabel(chart.y_label)
    axes.set_xlabel(chart.x_label or "")
    if names := _categories(chart):
        crowded = len(names) * max(map(len, names)) > 110
        labels = [name if len(name) <= 30 else name[:29] + "…" for name in names]
        axes.set_xticks(range(len(names)), labels, rotation=35 * crowded, ha="right" if crowded else "center")
        return 2.3 * _LINE + crowded * 0.012 * max(map(len, labels))
    if chart.x_label is None:
        ticks = AutoDateLocator(zone)  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(ticks)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(ticks, zone))  # type: ignore[no-untyped-call]
        axes.set_xlabel(str(zone))
    return 2.3 * _LINE


def _merge(spans: Floats) -> list[tuple[float, float]]:
    """Sorted starts and ends as starts and widths, joined where the gap is too thin to see."""
    starts, ends = spans[:, 0], np.maximum.accumulate(spans[:, 1])
    apart = starts[1:] - ends[:-1] > (ends[-1] - starts[0]) / (2 * _COLUMNS)
    starts, ends = starts[np.append(True, apart)], ends[np.append(apart, True)]
    return list(zip(starts, ends - starts, strict=True))


def _is_named(trace: Trace) -> bool:
    return len(trace.x) > 0 and isinstance(trace.x[0], str)


def _categories(chart: Chart) -> list[str]:
    return list(dict.fromkeys(str(name) for trace in chart.traces if _is_named(trace) for name in trace.x))


def _finite(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, np.nan)


def _column_starts(x: Floats) -> Ints:
    """Where each column of the chart begins in sorted `x`."""
    if len(x) <= 2 * _COLUMNS:
        return np.arange(len(x))
    return np.flatnonzero(np.diff(_cells(x, _COLUMNS), prepend=-1))


def thin_line(x: Floats, y: Floats) -> Ints:
    """Each column's lowest and highest point."""
    return extreme_rows(y, _column_starts(x))


def thin_dots(x: Floats, y: Floats) -> Ints:
    """One dot for each cell of a grid about as fine as the dots, and the two extremes."""
    known = np.flatnonzero(~np.isnan(y))
    if len(known) <= 2 * _COLUMNS:
        return known
    x, y = x[known], y[known]
    chosen = np.full((_COLUMNS // 2 + 1, _ROWS + 1), y.argmax())
    chosen[_cells(x, _COLUMNS // 2), _cells(y, _ROWS)] = np.arange(len(y))
    return known[np.union1d(chosen, [y.argmin(), y.argmax()])]


def _cells(values: Floats, count: int) -> Ints:
    cells: Ints = ((values - values.min()) * (count / (np.ptp(values) or 1))).astype(int)
    return cells
