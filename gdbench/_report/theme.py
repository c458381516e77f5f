"""The look that every chart shares, and the Vega-Lite fragments that most of them need.

The fragments are plain dicts, and also suit altair: `chart.encode(color=Palette(names).colour("method"))`.
"""

import math
from collections.abc import Iterable
from itertools import cycle
from typing import Any

import pandas as pd

from gdbench.errors import printable

# A Vega-Lite specification, or a part of one.
Spec = dict[str, Any]

# CARTO's colour-blind-safe palette, after Paul Tol, with the most distinct colours first.
COLOURS = (
    "#332288",
    "#CC6677",
    "#117733",
    "#6699CC",
    "#999933",
    "#AA4499",
    "#44AA99",
    "#661100",
    "#DDCC77",
    "#888888",
    "#882255",
    "#88CCEE",
)
# Seven shapes and twelve colours give 84 series before a pair repeats.
SHAPES = ("circle", "square", "triangle-up", "diamond", "triangle-down", "triangle-right", "triangle-left")
INK = "#1c2330"
MUTED = "#5b6472"
GRID = "#e9ebef"
BAD = "#b3261e"
DASHED = [5, 3]
DOTTED = [1, 3]
WIDTH = 400
HEIGHT = 260
# Vega expressions that write a tick as 1,000 and as 1e3.
_PLAIN_LABEL = "format(datum.value, ',')"
_POWER_LABEL = "datum.value == 1 ? '1' : replace(format(datum.value, '.0e'), '+', '')"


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
    if shown is None:
        shown = styles
    names = list(dict.fromkeys(shown))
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
    is_moderate = low >= 1e-3 and high < 1e6
    axis = {
        "title": title,
        "values": _log_ticks(low, high),
        "labelExpr": _PLAIN_LABEL if is_moderate else _POWER_LABEL,
        "labelOverlap": False,
        "labelFlush": False,
    }
    scale = {"type": "log", "domain": [float(low), float(high)], "nice": False}
    return {"field": field, "type": "quantitative", "scale": scale, "axis": axis}


def padded_log_axis(field: str, title: str, values: pd.Series) -> Spec:
    """A `log_axis` that holds these values, with a margin at each end."""
    return log_axis(field, title, values.min() / 1.5, values.max() * 1.5)


def _log_ticks(low: float, high: float) -> list[float]:
    """About eight powers of ten at most, and more ticks between them the narrower the range is."""
    if high < 6 * low:
        digits = "12345678"
    elif high < 300 * low:
        digits = "125"
    else:
        digits = "1"
    first = math.floor(math.log10(low))
    last = math.ceil(math.log10(high))
    stride = math.ceil((last - first) / 8)
    ticks = []
    for power in range(first, last + 1):
        if power % stride == 0:
            ticks += [float(f"{digit}e{power}") for digit in digits]
    return [tick for tick in ticks if low <= tick <= high]
