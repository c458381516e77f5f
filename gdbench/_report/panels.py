"""One figure for a paper, with a panel for each problem. It draws the same points as the report's own charts."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from gdbench._report.column import encodings, legend_below, pixels, wrapped
from gdbench._report.document import Figure
from gdbench._report.layers import CROSS
from gdbench._report.theme import INK, Palette, Spec
from gdbench.errors import printable

CONVERGENCE = "convergence"

# Sizes are in pixels.
_FONT = 11
_LINE = 12
_NAME_CHARACTER = 5.5
_NAME_GAP = 6
_SIDE_TITLE = 22
_Y_LABELS = 36
_X_LABELS = 26
_RIGHT_MARGIN = 8
_NARROWEST_CELL = 95
_ROOMY_CELL = 150
_LEAST_HEIGHT = 48
_MOST_HEIGHT = 190
# With the legend and a caption, this is as much of a page as the panels can have.
_PAGE_INCHES = 7.2
_AXIS_TITLE = {
    "fontSize": _FONT + 1,
    "lineHeight": _LINE + 2,
    "fontWeight": "normal",
    "color": INK,
    "anchor": "middle",
    "offset": 4,
}
_POWER_LABEL = "datum.value == 1 ? '1' : replace(format(datum.value, '.0e'), '+', '')"
_SHORT_LABEL = f"datum.value >= 0.01 && datum.value < 1e4 ? format(datum.value, '~g') : ({_POWER_LABEL})"


class _Panel(NamedTuple):
    """`x` and `y` are the encodings of the problem's own chart, and `data` its frames."""

    problem: str
    x: Spec
    y: Spec
    data: Mapping[str, pd.DataFrame]

    @property
    def measure(self) -> str:
        return self.y["axis"]["title"]


class _Grid(NamedTuple):
    """`width` and `height` are those of a panel's plot, and `titles` has the lines above each."""

    columns: int
    width: int
    height: int
    titles: list[list[str]]


def convergence_panels(figures: Mapping[str, Figure], palette: Palette, inches: float) -> Figure | None:
    """`figures` has each problem's leading chart. A problem whose chart has no curves gets no panel."""
    panels = [_panel(problem, figure) for problem, figure in figures.items() if "lines" in figure.data]
    if not panels:
        return None
    # The axis names the commonest measure. Stars tell the others apart, since a panel has no room for their names.
    commonest_first = Counter(panel.measure for panel in panels).most_common()
    stars = {measure: "*" * place for place, (measure, _) in enumerate(commonest_first)}
    measure, *other_measures = stars
    room = pixels(inches) - _SIDE_TITLE - _RIGHT_MARGIN
    grid = _grid([printable(panel.problem) + stars[panel.measure] for panel in panels], room)
    drawn = {method for panel in panels for method in panel.data["lines"]["method"]}
    methods = [method for method in palette.colours if method in drawn]
    legend = legend_below(map(printable, methods), room - _Y_LABELS) | {"offset": 10}
    series = {
        "color": palette.colour("method", methods) | {"legend": legend},
        "shape": palette.shape("method", methods) | {"legend": legend},
    }

    data: dict[str, pd.DataFrame] = {}
    charts = []
    for position, (panel, title) in enumerate(zip(panels, grid.titles, strict=True)):
        frames = {kind: panel.data[kind] for kind in ("lines", "end", "failed") if kind in panel.data}
        data |= {f"{kind}{position}": frame for kind, frame in frames.items()}
        charts.append(_chart(panel, position, title, grid, series))
    rows = [charts[start : start + grid.columns] for start in range(0, len(charts), grid.columns)]
    side_title = wrapped(measure, len(rows) * (grid.height + _X_LABELS + _LINE))
    stack = {
        "vconcat": [{"hconcat": row, "spacing": _Y_LABELS, "bounds": "flush"} for row in rows],
        "spacing": 6,
        "title": _AXIS_TITLE | {"text": side_title, "orient": "left"},
    }
    bottom_title = wrapped(panels[0].x["axis"]["title"], room)
    for other in other_measures:
        bottom_title += wrapped(f"{stars[other]} {other}", room)
    stack = {"vconcat": [stack], "title": _AXIS_TITLE | {"text": bottom_title, "orient": "bottom"}}
    # The legend belongs to the outermost view, so one more level puts it under the title.
    spec = {"vconcat": [stack], "padding": 1}
    return Figure(CONVERGENCE, "Convergence on each problem", _caption(panels, measure), spec, data)


def _panel(problem: str, figure: Figure) -> _Panel:
    axes: dict[str, Spec] = {}
    for channel, definition in encodings(figure.bare_spec()):
        if definition.get("axis"):
            axes.setdefault(channel, definition)
    return _Panel(problem, axes["x"], axes["y"], figure.data)


def _grid(names: list[str], room: int) -> _Grid:
    """Panels of a comfortable size, or more and lower ones to a row if the figure would not fit on a page."""
    count = len(names)
    most_columns = int(np.clip(room // _NARROWEST_CELL, 1, count))
    roomy_columns = int(np.clip(round(room / _ROOMY_CELL), 1, most_columns))
    for tried in range(roomy_columns, most_columns + 1):
        rows = math.ceil(count / tried)
        columns = math.ceil(count / rows)
        cell = room // columns
        titles = [_broken(name, int((cell - _NAME_GAP) / _NAME_CHARACTER)) for name in names]
        title_lines = sum(max(map(len, titles[start : start + columns])) for start in range(0, count, columns))
        height_left = (pixels(_PAGE_INCHES) - _LINE * title_lines) / rows - _X_LABELS
        width = cell - _Y_LABELS
        if height_left >= 0.55 * width:
            break
    height = np.clip(min(0.8 * width, height_left), _LEAST_HEIGHT, _MOST_HEIGHT)
    return _Grid(columns, width, int(height), titles)


def _broken(name: str, most: int) -> list[str]:
    """Lines of at most `most` characters. A name seldom has spaces, so it also breaks after punctuation."""
    lines = [""]
    for piece in re.findall(rf"[^ _(,=-]{{1,{most - 1}}}[ _(,=-]?|.", name):
        if len(lines[-1] + piece.rstrip()) > most:
            lines.append("")
        lines[-1] += piece
    return [line.strip() for line in lines]


def _log_ticks(low: float, high: float, most: int) -> list[float]:
    """Evenly spaced powers of ten, or other round numbers where the range holds fewer than two."""
    powers = range(math.ceil(math.log10(low)), math.floor(math.log10(high)) + 1)
    if len(powers) >= 2:
        stride = math.ceil(len(powers) / most)
        first = 0 if 0 in powers else powers[0]
        return [10.0**power for power in powers if (power - first) % stride == 0]
    decade = math.floor(math.log10(low))
    ticks = [digit * 10.0**decade for digit in (1, 2, 5, 10, 20, 50)]
    return [tick for tick in ticks if low <= tick <= high] or [float(f"{math.sqrt(low * high):.2g}")]


def _small_axis(encoding: Spec, field: str, most_ticks: int) -> Spec:
    """The same scale, with no title and few labels."""
    scale = encoding["scale"]
    axis: Spec = {
        "title": None,
        "tickSize": 3,
        "labelFontSize": _FONT,
        "labelOverlap": "greedy",
        "labelSeparation": 3,
        "labelFlush": field == "x",
    }
    if scale.get("type") == "log":
        low, high = scale["domain"]
        axis |= {"values": _log_ticks(low, high, most_ticks), "labelExpr": _SHORT_LABEL}
    else:
        is_share = encoding["axis"].get("format", "").endswith("%")
        axis |= {"tickCount": most_ticks - 1, "format": ".3~%" if is_share else ".6~g"}
    return {"field": field, "type": "quantitative", "scale": scale, "axis": axis}


def _chart(panel: _Panel, position: int, title: list[str], grid: _Grid, series: Spec) -> Spec:
    x = _small_axis(panel.x, "x", max(grid.width // 26, 3))
    y = _small_axis(panel.y, "y", max(grid.height // 20, 3))
    base = {"x": x, "y": y, "color": series["color"]}

    def layer(kind: str, mark: Spec, **encoding: Spec) -> Spec:
        return {"data": {"name": f"{kind}{position}"}, "mark": mark, "encoding": base | encoding}

    layers = []
    if "low" in panel.data["lines"]:
        band = {"type": "area", "opacity": 0.14, "clip": True}
        layers.append(layer("lines", band, y=y | {"field": "low"}, y2={"field": "high"}))
    layers.append(layer("lines", {"type": "line", "strokeWidth": 1.1, "clip": True}))
    layers.append(layer("end", {"type": "point", "size": 22}, shape=series["shape"]))
    if len(panel.data.get("failed", ())):
        layers.append(layer("failed", {"type": "point", "shape": CROSS, "size": 30, "filled": False, "strokeWidth": 1}))
    heading = {
        "text": title,
        "fontSize": _FONT,
        "lineHeight": _LINE,
        "fontWeight": "normal",
        "color": INK,
        "anchor": "end",
        "frame": "group",
        "offset": 2,
    }
    return {"title": heading, "width": grid.width, "height": grid.height, "layer": layers}


def _caption(panels: list[_Panel], measure: str) -> str:
    sentences = [f"{measure}, against the evaluations that each method has made."]
    if any(panel.measure != measure for panel in panels):
        sentences.append("A panel with a star draws the measure that is named under the figure.")
    sentences.append("Each panel has its own axes, and a marker ends each curve.")
    if len({panel.x["scale"].get("type") == "log" for panel in panels}) > 1:
        sentences.append("Evaluations are on a linear axis where it starts at 0, and on a logarithmic one elsewhere.")
    if any("low" in panel.data["lines"] for panel in panels):
        sentences.append("Lines are medians over seeds. Bands span the quartiles, or all the seeds of four or fewer.")
    if any(len(panel.data.get("failed", ())) for panel in panels):
        sentences.append("A cross is a run that diverged or crashed.")
    return " ".join(sentences)
