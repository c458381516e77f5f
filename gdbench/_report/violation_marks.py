"""The rings that show on a chart where a guarantee first failed."""

from collections.abc import Callable

import pandas as pd

from gdbench._report.faults import at_fault, blames_method
from gdbench._report.layers import Series
from gdbench._report.text import some
from gdbench._report.theme import BAD, Spec

_AMBER = "#c77700"
_DETAILS = {"broke": "Failed", "step": "At step", "fault": "At fault"}
_COLUMNS = ["method", "x", "y", *_DETAILS]
# The colour of the rings in each set of data. Red comes last, so that it is drawn on top.
_COLOURS = {"excused": _AMBER, "violated": BAD}

# From a run's number and one of its steps to a place on the chart, or None if that run is not drawn.
Locate = Callable[[int, int], tuple[float, float] | None]


def violation_data(violations: pd.DataFrame, locate: Locate) -> dict[str, pd.DataFrame]:
    """`violations` has rows of the checks table. Guarantees that fail at the same step share a ring."""
    rings = []
    for _, checks in violations.groupby(["run", "first_violation", "blame"], sort=False):
        first = checks.iloc[0]
        step = int(first["first_violation"])
        place = locate(int(first["run"]), step)
        if place:
            broke = some(checks["guarantee"], 4)
            rings.append((first["method"], *place, broke, f"{step:,}", at_fault(first["blame"]), first["blame"]))
    if not rings:
        return {}
    frame = pd.DataFrame(rings, columns=[*_COLUMNS, "blame"])
    is_guilty = blames_method(frame["blame"])
    data = {"excused": frame.loc[~is_guilty, _COLUMNS], "violated": frame.loc[is_guilty, _COLUMNS]}
    return {name: rows for name, rows in data.items() if len(rows)}


def violation_layers(series: Series, data: dict[str, pd.DataFrame]) -> list[Spec]:
    return [series.rings(name, colour, _DETAILS) for name, colour in _COLOURS.items() if name in data]


def violation_caption(data: dict[str, pd.DataFrame]) -> list[str]:
    """A sentence for each colour of ring in the data."""
    meanings = {
        "violated": "A large red ring is where a guarantee first failed",
        "excused": "A large amber ring is where a wrong constant, and not the method, first broke a guarantee",
    }
    sentences = []
    for name, meaning in meanings.items():
        if name in data:
            places = data[name]["method"] + " at step " + data[name]["step"]
            sentences.append(f"{meaning}: {some(places)}.")
    return sentences
