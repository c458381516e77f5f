"""Vega-Lite layers. They are plain dicts: altair takes longer to check a chart than the report takes to work it out.

A name only ever goes into data or into a scale's domain, and never into an expression.
"""

from collections.abc import Iterable
from typing import Any

from gdbench._report.theme import DASHED, HEIGHT, MUTED, Palette, Spec

# An × for a failure, as an SVG path.
CROSS = "M-1,-1L1,1M-1,1L1,-1"
_COLUMN = 565


def field(name: str) -> Spec:
    return {"field": name, "type": "quantitative"}


def layer(data: str, mark: str, encoding: Spec, **style: Any) -> Spec:
    """`data` is a key of the figure's data."""
    return {"data": {"name": data}, "mark": {"type": mark, **style}, "encoding": encoding}


def guide(channel: str, value: float, label: str = "", below: bool = False) -> list[Spec]:
    """A dotted line across the chart at a value of `channel`, with its label."""
    place = {"data": {"values": [{"at": value}]}, "encoding": {channel: field("at")}}
    line = place | {"mark": {"type": "rule", "color": MUTED, "strokeDash": [1, 3], "clip": True}}
    text = {"type": "text", "text": label, "color": MUTED, "align": "left", "x": 4, "dy": 8 if below else -6}
    return [line, place | {"mark": text}] if label else [line]


def chart(*layers: Spec, width: int = _COLUMN, height: int = HEIGHT) -> Spec:
    """`width` includes the axes and the legend, so that charts side by side have type of one size."""
    return {"width": width, "height": height, "autosize": "fit-x", "layer": list(layers)}


class Series:
    """Layers with a series for each method, over shared axes. A click on the legend picks one out."""

    def __init__(self, palette: Palette, methods: Iterable[str], x: Spec, y: Spec) -> None:
        methods = list(methods)
        self._base = {"x": x, "y": y, "color": palette.colour("method", methods)}
        self._shape = palette.shape("method", methods)

    def _layer(self, data: str, mark: str, encoding: Spec, opacity: float = 1, **style: Any) -> Spec:
        faded = {"condition": {"param": "picked", "value": opacity}, "value": opacity / 8}
        return layer(data, mark, self._base | {"opacity": faded} | encoding, **style)

    def _y(self, name: str) -> Spec:
        return {"y": self._base["y"] | {"field": name}}

    def lines(self, data: str, order: str = "", **style: Any) -> Spec:
        encoding = {"tooltip": {"field": "method"}} | ({"order": field(order)} if order else {})
        return self._layer(data, "line", encoding, clip=True, **style)

    def bounds(self, data: str, y: str, **more: Spec) -> Spec:
        return self._layer(data, "line", self._y(y) | more, 0.8, clip=True, strokeDash=DASHED, strokeWidth=1.1)

    def bands(self, data: str) -> Spec:
        return self._layer(data, "area", self._y("low") | {"y2": {"field": "high"}}, 0.16, clip=True)

    def symbols(self, data: str, shape: str, size: int) -> Spec:
        """Outlines in each method's colour."""
        return self._layer(data, "point", {}, shape=shape, size=size, filled=False, strokeWidth=1.8)

    def markers(self, data: str, **style: Any) -> Spec:
        """Each method's own marker. A chart needs exactly one such layer, since it carries the legend."""
        tips = [{"field": "method"}] + [
            field(self._base[axis]["field"]) | {"title": self._base[axis]["axis"]["title"], "format": ".4~g"}
            for axis in "xy"
        ]
        picked = {"name": "picked", "select": {"type": "point", "fields": ["method"]}, "bind": "legend"}
        return self._layer(data, "point", {"shape": self._shape, "tooltip": tips}, **style) | {"params": [picked]}
