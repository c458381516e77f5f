"""The look that every chart shares, and the Vega-Lite fragments that most of them need.

The fragments are plain dicts, and also suit altair: `chart.encode(color=Palette(names).colour("method"))`.
"""

import math
from collections.abc import Iterable
from itertools import cycle
from typing import Any

from gdbench.errors import printable

Spec = dict[str, Any]

# CARTO's colour-blind-safe palette, after Paul Tol, with the most distinct colours first.
COLOURS = (
    *("#332288", "#CC6677", "#117733", "#6699CC", "#999933", "#AA4499"),
    *("#44AA99", "#661100", "#DDCC77", "#888888", "#882255", "#88CCEE"),
)
# Seven shapes and twelve colours give 84 series before a pair repeats.
SHAPES = ("circle", "square", "triangle-up", "diamond", "triangle-down", "triangle-right", "triangle-left")
INK, MUTED, GRID, BAD = "#1c2330", "#5b6472", "#e9ebef", "#b3261e"
DASHED = [5, 3]
WIDTH, HEIGHT = 400, 260

CONFIG: Spec = {
    "font": "Helvetica, Arial, Liberation Sans, sans-serif",
    "background": "white",
    "aria": False,
    "view": {"stroke": None, "continuousWidth": WIDTH, "continuousHeight": HEIGHT},
    "axis": {
        "labelFontSize": 11,
        "labelColor": MUTED,
        "labelLimit": 240,
        "titleFontSize": 12,
        "titleFontWeight": "normal",
        "titleColor": INK,
        "titlePadding": 8,
        "gridColor": GRID,
        "domainColor": MUTED,
        "tickColor": MUTED,
    },
    "legend": {
        "labelFontSize": 11,
        "labelColor": INK,
        "labelLimit": 200,
        "titleFontWeight": "normal",
        "symbolLimit": 0,
        "symbolOpacity": 1,
        "symbolSize": 70,
        "symbolStrokeWidth": 0,
        "offset": 12,
    },
    "header": {"labelFontSize": 12, "titleFontWeight": "normal"},
    "line": {"strokeWidth": 1.8, "strokeJoin": "round"},
    "point": {"filled": True, "size": 50, "opacity": 1},
    "mark": {"color": COLOURS[0]},
    "range": {"category": list(COLOURS)},
}


class Palette:
    """Gives each name one colour and one marker, the same in every chart and table of a document."""

    def __init__(self, names: Iterable[str]) -> None:
        self.colours = dict(zip(dict.fromkeys(names), cycle(COLOURS)))
        self.shapes = dict(zip(self.colours, cycle(SHAPES)))

    def colour(self, field: str, shown: Iterable[str] | None = None) -> Spec:
        """A `color` encoding of the column `field`. The legend lists `shown` in order, or every name."""
        return _encoding(self.colours, field, shown)

    def shape(self, field: str, shown: Iterable[str] | None = None) -> Spec:
        """The matching `shape` encoding."""
        return _encoding(self.shapes, field, shown)


def _encoding(styles: dict[str, str], field: str, shown: Iterable[str] | None) -> Spec:
    names = list(dict.fromkeys(styles if shown is None else shown))
    scale = {"domain": list(map(printable, names)), "range": [styles[name] for name in names]}
    return {"field": field, "type": "nominal", "scale": scale, "title": None}


def linear_axis(field: str, title: str, **scale: Any) -> Spec:
    """An `x` or `y` encoding. `scale` takes Vega-Lite's scale properties."""
    axis = {"title": title, "tickCount": 6}
    return {"field": field, "type": "quantitative", "scale": scale, "axis": axis}


def log_axis(field: str, title: str, low: float, high: float) -> Spec:
    """An `x` or `y` encoding from `low` to `high`, both positive, with a few round ticks.

    The domain is always given, because one zero in the data would otherwise flatten the chart.
    """
    if high < 1.5 * low:
        low, high = low / 1.5, high * 1.5
    first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
    stride, digits = math.ceil((last - first) / 8), "125" if high < 300 * low else "1"
    if high < 6 * low:
        digits = "12345678"
    ticks = [float(f"{d}e{power}") for power in range(first, last + 1) if power % stride == 0 for d in digits]
    plain = low >= 1e-3 and high < 1e6
    axis = {
        "title": title,
        "values": [tick for tick in ticks if low <= tick <= high],
        "labelExpr": "format(datum.value, ',')" if plain else _POWER_OF_TEN,
        "labelOverlap": False,
        "labelFlush": False,
    }
    scale = {"type": "log", "domain": [float(low), float(high)], "nice": False}
    return {"field": field, "type": "quantitative", "scale": scale, "axis": axis}


_POWER_OF_TEN = "datum.value == 1 ? '1' : replace(format(datum.value, '.0e'), '+', '')"
