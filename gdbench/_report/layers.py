"""Vega-Lite layers. They are plain dicts: altair takes longer to check a chart than the report takes to work it out.

A name only ever goes into data or into a scale's domain, and never into an expression.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from gdbench._report.theme import DASHED, DOTTED, HEIGHT, MUTED, Palette, Spec

# An × for a failure, as an SVG path.
CROSS = "M-1,-1L1,1M-1,1L1,-1"
# Two charts of this width fit side by side.
_HALF_PAGE = 565
# Keeps the rows whose `x` and `y` are data, and not only a place at the edge of the chart.
IS_REAL = "datum.real"

# The format "c" leaves text as it is. Without a format, Vega-Lite 6.4 shows "undefined" for the nearest point's text.
_METHOD: Spec = {"field": "method", "type": "nominal", "title": "Method", "format": "c"}
_PICKED: Spec = {"name": "picked", "select": {"type": "point", "fields": ["method"]}, "bind": "legend"}


def field(name: str) -> Spec:
    return {"field": name, "type": "quantitative"}


def layer(data: str, mark: str, encoding: Spec, **style: Any) -> Spec:
    """`data` is a key of the figure's data."""
    return {"data": {"name": data}, "mark": {"type": mark, **style}, "encoding": encoding}


def texts(titles: Mapping[str, str]) -> list[Spec]:
    """A tooltip of the method and of these columns, which hold text. A title must not be a user's name."""
    return [_METHOD, *({"field": column, "title": title} for column, title in titles.items())]


def guide(channel: str, value: float, label: str = "", below: bool = False, colour: str = MUTED) -> list[Spec]:
    """A dotted line across the chart at a value of `channel`, with its label."""
    place = {"data": {"values": [{"at": value}]}, "encoding": {channel: field("at")}}
    line = place | {"mark": {"type": "rule", "color": colour, "strokeDash": DOTTED, "clip": True}}
    if not label:
        return [line]
    text = {"type": "text", "text": label, "color": colour, "align": "left", "x": 4, "dy": 8 if below else -6}
    return [line, place | {"mark": text}]


def chart(*layers: Spec, width: int = _HALF_PAGE, height: int = HEIGHT) -> Spec:
    """`width` includes the axes and the legend, so that charts side by side have type of one size."""
    stack = list(layers)
    # Vega-Lite merges the layers' legends, and the result takes clicks only if the first of them does.
    for position, each in enumerate(stack):
        if _has_legend(each):
            stack[position] = each | {"params": [*each.get("params", []), _PICKED]}
            break
    return {"width": width, "height": height, "autosize": "fit-x", "layer": stack}


def _has_legend(layer: Spec) -> bool:
    colour = layer["encoding"].get("color", {})
    return colour.get("field") == "method" and colour.get("legend", True) is not None


class Series:
    """Layers with a series for each method, over shared axes. A click on the legend picks one out."""

    def __init__(self, palette: Palette, methods: Iterable[str], x: Spec, y: Spec) -> None:
        methods = list(methods)
        self._base = {"x": x, "y": y, "color": palette.colour("method", methods)}
        self._shape = palette.shape("method", methods)

    def values(self, y: str = "", y_title: str = "", y_format: str = ".3~g") -> list[Spec]:
        """A tooltip of the method and of both coordinates. `y` is the column with the value, if the axis clips it."""
        x_axis = self._base["x"]
        y_axis = self._base["y"]
        return [
            _METHOD,
            field(x_axis["field"]) | {"title": x_axis["axis"]["title"], "format": ",.5~g"},
            field(y or y_axis["field"]) | {"title": y_title or y_axis["axis"]["title"], "format": y_format},
        ]

    def lines(self, data: str, order: str = "", **style: Any) -> Spec:
        """Joins the points from left to right, or in the order of the column `order`."""
        encoding: Spec = {"tooltip": [_METHOD]}
        if order:
            encoding["order"] = field(order)
        return self._layer(data, "line", encoding, clip=True, **style)

    def readout(self, data: str, tooltip: list[Spec], where: str = "true") -> list[Spec]:
        """Shows the point that is nearest to the pointer, among the picked methods' rows that meet `where`.

        A chart takes one readout. It hides the tooltips of the layers before it, so markers come after it.
        """
        place = {"x": self._base["x"], "y": self._base["y"]}
        # The points exist only once a pointer has come, so that they neither slow the page nor swell an export.
        entered = {"name": "entered", "select": {"type": "point", "fields": ["inside"], "on": "rect:pointerover"}}
        sensor = {
            "data": {"values": [{"inside": True}]},
            "mark": {"type": "rect", "opacity": 0},
            "encoding": {},
            "params": [entered],
        }
        candidates = [
            {"calculate": "true", "as": "inside"},
            {"filter": {"param": "entered", "empty": False}},
            {"filter": {"param": "picked"}},
            {"filter": where},
        ]
        keys = ["method", place["x"]["field"], place["y"]["field"]]
        select = {"type": "point", "fields": keys, "nearest": True, "on": "pointerover", "clear": "pointerout"}
        targets = layer(data, "point", place | {"tooltip": tooltip}, opacity=0, clip=True)
        targets |= {"transform": candidates, "params": [{"name": "nearest", "select": select}]}
        dot = layer(data, "point", self._base, size=45, clip=True)
        dot["transform"] = [{"filter": {"param": "nearest", "empty": False}}]
        return [sensor, dot, targets]

    def bounds(self, data: str, y: str) -> Spec:
        """Dashed lines of the column `y`."""
        return self._layer(data, "line", self._y(y), opacity=0.8, clip=True, strokeDash=DASHED, strokeWidth=1.1)

    def bands(self, data: str) -> Spec:
        """Shades between the columns `low` and `high`."""
        encoding = self._y("low") | {"y2": {"field": "high"}}
        return self._layer(data, "area", encoding, opacity=0.16, clip=True)

    def symbols(self, data: str, shape: str, size: int, tooltip: list[Spec] | None = None) -> Spec:
        """Outlines in each method's colour. They often stand at an edge, so by default they show no values."""
        encoding = {"tooltip": tooltip or [_METHOD]}
        return self._layer(data, "point", encoding, shape=shape, size=size, filled=False, strokeWidth=1.8)

    def rings(self, data: str, colour: str, details: Mapping[str, str]) -> Spec:
        """Large rings of one colour, with the columns in `details` as their tooltip."""
        encoding = {"color": {"value": colour}, "tooltip": texts(details)}
        return self._layer(data, "point", encoding, shape="circle", size=220, filled=False, strokeWidth=2.2)

    def markers(self, data: str, tooltip: list[Spec] | None = None, **style: Any) -> Spec:
        """Each method's own marker, which the legend shows too. Give a `tooltip` if their places are not data."""
        encoding = {"shape": self._shape, "tooltip": tooltip or self.values(y_format=",.4~g")}
        return self._layer(data, "point", encoding, **style)

    def _layer(self, data: str, mark: str, encoding: Spec, opacity: float = 1, **style: Any) -> Spec:
        faded_unless_picked = {"condition": {"param": "picked", "value": opacity}, "value": opacity / 8}
        return layer(data, mark, self._base | {"opacity": faded_unless_picked} | encoding, **style)

    def _y(self, column: str) -> Spec:
        """The shared y axis, showing another column."""
        return {"y": self._base["y"] | {"field": column}}
