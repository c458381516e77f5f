"""Vega-Lite layers. They are plain dicts: altair takes longer to check a chart than the report takes to work it out.

A name only ever goes into data or into a scale's domain, and never into an expression.
"""

from collections.abc import Iterable
from typing import Any

from gdbench._report.theme import DASHED, DOTTED, HEIGHT, MUTED, Palette, Spec

# An × for a failure, as an SVG path.
CROSS = "M-1,-1L1,1M-1,1L1,-1"
# Two charts of this width fit side by side.
_HALF_PAGE = 565


def field(name: str) -> Spec:
    return {"field": name, "type": "quantitative"}


def layer(data: str, mark: str, encoding: Spec, **style: Any) -> Spec:
    """`data` is a key of the figure's data."""
    return {"data": {"name": data}, "mark": {"type": mark, **style}, "encoding": encoding}


def guide(channel: str, value: float, label: str = "", below: bool = False) -> list[Spec]:
    """A dotted line across the chart at a value of `channel`, with its label."""
    place = {"data": {"values": [{"at": value}]}, "encoding": {channel: field("at")}}
    line = place | {"mark": {"type": "rule", "color": MUTED, "strokeDash": DOTTED, "clip": True}}
    if not label:
        return [line]
    text = {"type": "text", "text": label, "color": MUTED, "align": "left", "x": 4, "dy": 8 if below else -6}
    return [line, place | {"mark": text}]


def chart(*layers: Spec, width: int = _HALF_PAGE, height: int = HEIGHT) -> Spec:
    """`width` includes the axes and the legend, so that charts side by side have type of one size."""
    return {"width": width, "height": height, "autosize": "fit-x", "layer": list(layers)}


class Series:
    """Layers with a series for each method, over shared axes. A click on the legend picks one out."""

    def __init__(self, palette: Palette, methods: Iterable[str], x: Spec, y: Spec) -> None:
        methods = list(methods)
        self._base = {"x": x, "y": y, "color": palette.colour("method", methods)}
        self._shape = palette.shape("method", methods)

    def lines(self, data: str, order: str = "", **style: Any) -> Spec:
        """Joins the points from left to right, or in the order of the column `order`."""
        encoding = {"tooltip": {"field": "method"}}
        if order:
            encoding["order"] = field(order)
        return self._layer(data, "line", encoding, clip=True, **style)

    def bounds(self, data: str, y: str) -> Spec:
        """Dashed lines of the column `y`."""
        return self._layer(data, "line", self._y(y), opacity=0.8, clip=True, strokeDash=DASHED, strokeWidth=1.1)

    def bands(self, data: str) -> Spec:
        """Shades between the columns `low` and `high`."""
        encoding = self._y("low") | {"y2": {"field": "high"}}
        return self._layer(data, "area", encoding, opacity=0.16, clip=True)

    def symbols(self, data: str, shape: str, size: int) -> Spec:
        """Outlines in each method's colour."""
        return self._layer(data, "point", {}, shape=shape, size=size, filled=False, strokeWidth=1.8)

    def markers(self, data: str, **style: Any) -> Spec:
        """Each method's own marker. A chart needs exactly one such layer, since it carries the legend."""
        tooltip = [{"field": "method"}]
        for axis in (self._base["x"], self._base["y"]):
            tooltip.append(field(axis["field"]) | {"title": axis["axis"]["title"], "format": ".4~g"})
        markers = self._layer(data, "point", {"shape": self._shape, "tooltip": tooltip}, **style)
        picked = {"name": "picked", "select": {"type": "point", "fields": ["method"]}, "bind": "legend"}
        return markers | {"params": [picked]}

    def _layer(self, data: str, mark: str, encoding: Spec, opacity: float = 1, **style: Any) -> Spec:
        faded_unless_picked = {"condition": {"param": "picked", "value": opacity}, "value": opacity / 8}
        return layer(data, mark, self._base | {"opacity": faded_unless_picked} | encoding, **style)

    def _y(self, column: str) -> Spec:
        """The shared y axis, showing another column."""
        return {"y": self._base["y"] | {"field": column}}
