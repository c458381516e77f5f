"""The charts of a study. Nearly all are a few named series on two axes."""

import re
from collections.abc import Sequence
from itertools import product
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from gdbench._report.document import Figure
from gdbench._report.theme import BAD, COLOURS, DASHED, GRID, INK, Spec, linear_axis, log_axis
from gdbench.learning.theory.shattering import separate

BOUND, MEASURED, EXACT = COLOURS[0], COLOURS[2], COLOURS[3]

Style = Literal["line", "dashed", "dots", "joined", "ring", "band"]

_MARKS: dict[Style, Spec] = {
    "line": {"type": "line"},
    "dashed": {"type": "line", "strokeDash": DASHED},
    "dots": {"type": "point"},
    "joined": {"type": "line", "point": True},
    "ring": {"type": "point", "filled": False, "size": 220, "strokeWidth": 2},
    "band": {"type": "area", "opacity": 0.45},
}


class Series(NamedTuple):
    """A line, points or a band. A series with no label is left out of the legend. A "band" runs from `base` to `y`."""

    label: str
    x: ArrayLike
    y: ArrayLike
    style: Style
    colour: str
    base: ArrayLike = 0.0


class Axis(NamedTuple):
    """The scale "steps" is logarithmic, but has room for step 0. `ends` replaces the range of the data."""

    title: str
    scale: Literal["linear", "whole", "log", "steps"] = "linear"
    ends: tuple[float, float] | None = None

    def _range(self, values: Float[np.ndarray, " values"]) -> tuple[float, float]:
        if self.ends:
            return float(self.ends[0]), float(self.ends[1])
        values = values[np.isfinite(values)]
        if self.scale == "log":
            values = values[values > 0]
        if not values.size:
            return 1.0, 1.0
        return float(values.min()), float(values.max())

    def encoding(self, field: str, values: Float[np.ndarray, " values"]) -> Spec:
        """The Vega-Lite encoding of the field "x" or "y", which has these values."""
        low, high = self._range(values)
        if self.scale == "log":
            return log_axis(field, self.title, low / 1.15, high * 1.15)
        if self.scale == "steps":
            encoding = linear_axis(field, self.title, type="symlog", domain=[0, max(high, 1)])
            encoding["axis"] |= {"values": _step_ticks(high), "format": ",d"}
            return encoding
        starts_at_zero = field == "y" and not self.ends
        padding = 8 if field == "x" else 0
        encoding = linear_axis(field, self.title, zero=starts_at_zero, padding=padding)
        if self.ends:
            encoding["scale"] |= {"domain": [low, high], "nice": False}
        if self.scale == "whole":
            encoding["axis"] |= {"tickMinStep": 1, "format": "d"}
        return encoding


def _step_ticks(last_step: float) -> list[int]:
    """0, 1, 2, 5, 10, 20, ..., or only the powers of ten on a long axis."""
    digits = [1, 2, 5] if last_step < 2000 else [1]
    ticks = [0]
    for power in range(10):
        ticks += [digit * 10**power for digit in digits]
    return [tick for tick in ticks if tick == 0 or tick <= last_step]


def _slug(title: str) -> str:
    return re.sub(r"\W+", "-", title.lower()).strip("-")


def _frame(series: Series, y_axis: Axis) -> pd.DataFrame:
    """The series as a table, without the points that a logarithmic axis cannot show."""
    arrays = [np.array(values, float, ndmin=1) for values in (series.x, series.y, series.base)]
    x, y, base = np.broadcast_arrays(*arrays)
    frame = pd.DataFrame({"x": x, "y": y, "base": base}).assign(label=series.label)
    if y_axis.scale == "log":
        frame = frame[frame["y"] > 0]
        if y_axis.ends:  # A band that starts at zero is drawn from below the axis.
            frame = frame.assign(base=frame["base"].clip(lower=y_axis.ends[0] / 2))
    return frame


def _colour_by_label(series: Sequence[Series]) -> Spec:
    """The colour encoding of the labelled series, with its legend."""
    colours = {each.label: each.colour for each in series if each.label}
    characters = sum(map(len, colours))
    return {
        "field": "label",
        "type": "nominal",
        "scale": {"domain": list(colours), "range": list(colours.values())},
        "legend": {
            "title": None,
            "orient": "top",
            "columns": 4 if characters < 60 else 2,
            "symbolType": "circle",
        },
    }


def plot(title: str, caption: str, x: Axis, y: Axis, series: Sequence[Series]) -> Figure:
    """A chart with a layer for each series."""
    by_label = _colour_by_label(series)
    frames = {}
    layers = []
    for index, each in enumerate(series):
        name = f"series{index}"
        frames[name] = _frame(each, y)
        encoding: Spec = {"color": {"value": each.colour}}
        if each.label:
            encoding["color"] = by_label
        if each.style == "band":
            encoding["y2"] = {"field": "base"}
        layers.append({"data": {"name": name}, "mark": _MARKS[each.style] | {"clip": True}, "encoding": encoding})
    points = pd.concat(frames.values())
    axes = {"x": x.encoding("x", points["x"].to_numpy()), "y": y.encoding("y", points["y"].to_numpy())}
    return Figure(_slug(title), title, caption, {"width": 460, "encoding": axes, "layer": layers}, frames)


def _widest_separator(points: Float[np.ndarray, "points 2"], positive: Bool[np.ndarray, " points"]) -> Spec:
    """A layer with the separating line of widest margin, to the nearest degree.

    The line that `separate` finds would do, but it may graze a point.
    """
    angles = np.radians(np.arange(360))
    normals = np.c_[np.cos(angles), np.sin(angles)]
    heights = points @ normals.T
    lowest_positive = heights[positive].min(axis=0)
    highest_negative = heights[~positive].max(axis=0)
    widest = np.argmax(lowest_positive - highest_negative)
    normal = normals[widest]
    middle = (lowest_positive + highest_negative)[widest] / 2
    along = np.array([-normal[1], normal[0]])
    ends = [middle * normal + distance * along for distance in (-2, 2)]
    line = [{"x": x, "y": y} for x, y in ends]
    return {"data": {"values": line}, "mark": {"type": "line", "clip": True, "color": INK, "strokeWidth": 1}}


def _panel(points: Float[np.ndarray, "points 2"], labels: tuple[int, ...]) -> Spec:
    """One labelling, with its separating line, or in a red frame if it has none."""
    dots = [{"x": x, "y": y, "label": f"{label:+}"} for (x, y), label in zip(points.tolist(), labels, strict=True)]
    colour = {"field": "label", "title": "label", "scale": {"range": [COLOURS[0], COLOURS[1]]}}
    layers: list[Spec] = [{"data": {"values": dots}, "mark": "point", "encoding": {"color": colour}}]
    view: Spec = {"stroke": GRID}
    if separate(points, labels) is None:
        view = {"stroke": BAD, "strokeWidth": 2, "fill": "#fdf0ef"}
    elif len(set(labels)) > 1:
        layers.append(_widest_separator(points, positive=np.array(labels) > 0))
    scale = {"type": "quantitative", "scale": {"domain": [0, 1]}, "axis": None}
    encoding = {"x": {"field": "x", **scale}, "y": {"field": "y", **scale}}
    return {"width": 84, "height": 84, "view": view, "encoding": encoding, "layer": layers}


def labellings(title: str, caption: str, points: Float[np.ndarray, "points 2"]) -> Figure:
    """A panel for each labelling of points in the unit square, with its separating line if it has one."""
    panels = [_panel(points, labels) for labels in product((1, -1), repeat=len(points))]
    return Figure(_slug(title), title, caption, {"concat": panels, "columns": len(panels) // 2, "spacing": 6})
