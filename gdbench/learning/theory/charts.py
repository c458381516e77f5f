"""The charts of a study. Nearly all are a few named series on two axes."""

import re
from collections.abc import Sequence
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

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
    """One with no label is left out of the legend. A "band" runs from `base` to `y`."""

    label: str
    x: Any
    y: Any
    style: Style
    colour: str
    base: Any = 0.0


class Axis(NamedTuple):
    """The scale "steps" is logarithmic, but has room for step 0. `ends` replaces the range of the data."""

    title: str
    scale: Literal["linear", "whole", "log", "steps"] = "linear"
    ends: tuple[float, float] | None = None

    def encoding(self, field: str, values: np.ndarray) -> Spec:
        values = values[np.isfinite(values) & ((values > 0) | (self.scale != "log"))]
        low, high = map(float, self.ends or ((values.min(), values.max()) if values.size else (1, 1)))
        if self.scale == "log":
            return log_axis(field, self.title, low / 1.15, high * 1.15)
        if self.scale == "steps":
            encoding = linear_axis(field, self.title, type="symlog", domain=[0, max(high, 1)])
            ticks = [d * 10**p for p in range(10) for d in ((1, 2, 5) if high < 2000 else (1,))]
            encoding["axis"] |= {"values": [0, *(tick for tick in ticks if tick <= high)], "format": ",d"}
            return encoding
        encoding = linear_axis(field, self.title, zero=field == "y" and not self.ends, padding=8 * (field == "x"))
        if self.ends:
            encoding["scale"] |= {"domain": [low, high], "nice": False}
        if self.scale == "whole":
            encoding["axis"] |= {"tickMinStep": 1, "format": "d"}
        return encoding


def _slug(title: str) -> str:
    return re.sub(r"\W+", "-", title.lower()).strip("-")


def plot(title: str, caption: str, x: Axis, y: Axis, series: Sequence[Series]) -> Figure:
    frames = []
    for each in series:
        columns = np.broadcast_arrays(*(np.array(v, float, ndmin=1) for v in (each.x, each.y, each.base)))
        frame = pd.DataFrame(dict(zip(("x", "y", "base"), columns, strict=True))).assign(label=each.label)
        frames.append(frame[frame["y"] > 0] if y.scale == "log" else frame)
    named = {each.label: each.colour for each in series if each.label}
    legend = {
        "field": "label",
        "type": "nominal",
        "scale": {"domain": list(named), "range": list(named.values())},
        "legend": {
            "title": None,
            "orient": "top",
            "columns": 4 if sum(map(len, named)) < 60 else 2,
            "symbolType": "circle",
        },
    }
    layers = [
        {
            "data": {"name": f"series{i}"},
            "mark": _MARKS[each.style] | {"clip": True},
            "encoding": {"color": legend if each.label else {"value": each.colour}}
            | ({"y2": {"field": "base"}} if each.style == "band" else {}),
        }
        for i, each in enumerate(series)
    ]
    every = pd.concat(frames)
    axes = {field: axis.encoding(field, every[field].to_numpy()) for field, axis in (("x", x), ("y", y))}
    data = {f"series{i}": frame for i, frame in enumerate(frames)}
    return Figure(_slug(title), title, caption, {"width": 460, "encoding": axes, "layer": layers}, data)


def labellings(title: str, caption: str, points: np.ndarray) -> Figure:
    """A panel for each labelling of points in the unit square, with its separating line if it has one."""
    angles = np.radians(np.arange(360))
    normals = np.c_[np.cos(angles), np.sin(angles)]
    panels, heights = [], points @ normals.T
    for labels in product((1, -1), repeat=len(points)):
        dots = [{"x": x, "y": y, "label": f"{s:+}"} for (x, y), s in zip(points.tolist(), labels, strict=True)]
        scale = {"type": "quantitative", "scale": {"domain": [0, 1]}, "axis": None}
        colour = {"field": "label", "title": "label", "scale": {"range": [COLOURS[0], COLOURS[1]]}}
        layers: list[Spec] = [{"data": {"values": dots}, "mark": "point", "encoding": {"color": colour}}]
        separable, positive = separate(points, labels) is not None, np.array(labels) > 0
        if separable and len(set(labels)) > 1:
            # The programme's own line may graze a point, so the one with the widest margin is drawn.
            above, below = heights[positive].min(axis=0), heights[~positive].max(axis=0)
            widest = np.argmax(above - below)
            normal, middle = normals[widest], (above + below)[widest] / 2
            ends = [middle * normal + side * np.array([-normal[1], normal[0]]) for side in (-2, 2)]
            line = [{"x": end[0], "y": end[1]} for end in ends]
            mark = {"type": "line", "clip": True, "color": INK, "strokeWidth": 1}
            layers.append({"data": {"values": line}, "mark": mark})
        view = {"stroke": GRID} if separable else {"stroke": BAD, "strokeWidth": 2, "fill": "#fdf0ef"}
        encoding = {field: {"field": field} | scale for field in "xy"}
        panels.append({"width": 84, "height": 84, "view": view, "encoding": encoding, "layer": layers})
    return Figure(_slug(title), title, caption, {"concat": panels, "columns": len(panels) // 2, "spacing": 6})
