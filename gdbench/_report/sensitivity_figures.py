"""The figures of how a problem's result depends on the learning rate."""

import math

import numpy as np
import pandas as pd

from gdbench._core.outcomes import Role
from gdbench._report.curves import MEASURE_TITLES
from gdbench._report.document import Block, Figure, Tabs
from gdbench._report.ends import GAP, GRADIENT, HELD_OUT, TRAINING_LOSS, Quantity
from gdbench._report.findings import Findings
from gdbench._report.layers import CROSS, Series, chart
from gdbench._report.recorded_figures import quantity_axis
from gdbench._report.text import number
from gdbench._report.theme import Spec, log_axis, padded_log_axis

_END_TITLES = {
    GAP: "Final relative gap",
    GRADIENT: "Final relative gradient norm",
    TRAINING_LOSS: "Final relative gap to the lowest loss",
}


def sensitivity(found: Findings, problem: str, rates: pd.DataFrame, solved_by: str, points: int) -> Block | None:
    """`rates` has the problem's rows of `analysis.sensitivity`, of which about `points` are drawn for a method."""
    if rates.empty:
        return None
    if problem in found.ends:
        return _by_end(found, problem, _thinned(rates, "shortfall", points), found.ends[problem])

    thinned = _thinned(rates, "cost", points)
    cost_title = f"Passes to {number(found.target)}"
    accuracy_title = MEASURE_TITLES[solved_by]
    cost = _lines(thinned, thinned["cost"])
    accuracy = _lines(thinned, thinned["reached"])
    figures = {
        "Cost": _positive(found, f"{problem}-learning-rate-cost", cost, cost_title, "did not reach the tolerance"),
        "Accuracy": _positive(found, f"{problem}-learning-rate-accuracy", accuracy, accuracy_title, "diverged"),
    }
    views: dict[str, Block] = {label: figure for label, figure in figures.items() if figure}
    if not views:
        return None
    least_costs = rates.groupby("method")["cost"].min()
    if np.isinf(least_costs).any():  # A method that never got there has no curve of costs, so accuracy leads.
        views = dict(reversed(views.items()))
    return Tabs(views)


def _thinned(rates: pd.DataFrame, column: str, points: int) -> pd.DataFrame:
    """It keeps each method's best rate by this column."""
    results = rates.groupby("method", sort=False)[column]
    stride = np.ceil(results.transform("size") / points)
    is_best = rates.index.isin(results.idxmin())
    return rates[(results.cumcount() % stride == 0) | is_best | rates["chosen"]]


def _lines(rates: pd.DataFrame, results: pd.Series) -> pd.DataFrame:
    """`joined` marks the points whose other settings are those that were chosen, since only they lie on one curve."""
    chosen_others = rates["others"].where(rates["chosen"]).groupby(rates["method"]).transform("first")
    points = pd.DataFrame({"method": rates["method"], "x": rates["learning_rate"], "y": results})
    return points.assign(chosen=rates["chosen"], joined=rates["others"] == chosen_others, role=rates["role"])


def _by_end(found: Findings, problem: str, rates: pd.DataFrame, quantity: Quantity) -> Figure | None:
    name = f"{problem}-learning-rate-end"
    if quantity in _END_TITLES:
        return _positive(found, name, _lines(rates, rates["shortfall"]), _END_TITLES[quantity], "diverged")

    # Taken twice, a shortfall is the measure again.
    lines = _lines(rates, quantity.shortfalls(rates["shortfall"]))
    good = lines[np.isfinite(lines["y"])]
    if good.empty:
        return None
    title = f"Final {quantity.words}"
    caption = "The median at the end of the budget, at each rate tried. Crosses diverged."
    if quantity in HELD_OUT:
        title += " (tuning half)"
        caption += " It is what tuning saw, on its own half of the held-out rows, and is not the reported result."
    y = quantity_axis(quantity, title, good["y"].min(), good["y"].max())
    bottom, top = y["scale"]["domain"]
    failed = lines[np.isinf(lines["y"])].assign(y=bottom if quantity.higher_is_better else top)
    return _figure(found, name, caption, y, {"lines": lines, "good": good, "failed": failed})


def _positive(found: Findings, name: str, lines: pd.DataFrame, title: str, failure: str) -> Figure | None:
    """On a logarithmic axis. `failure` says what an infinite value means."""
    good = lines[lines["y"].between(0, math.inf, inclusive="neither")]
    if good.empty:
        return None
    least = good["y"].min()
    most = good["y"].max()
    top = most * max(1.5, (most / least) ** 0.1)
    failed = lines[lines["y"] == math.inf].assign(y=top)
    caption = f"The median result at each rate tried: a low, wide valley needs little tuning. Crosses {failure}."
    y = log_axis("y", title, least / 1.5, top)
    return _figure(found, name, caption, y, {"lines": lines, "good": good, "failed": failed})


def _figure(found: Findings, name: str, caption: str, y: Spec, data: dict[str, pd.DataFrame]) -> Figure:
    x = padded_log_axis("x", "Learning rate", data["lines"]["x"])
    series = Series(found.palette, data["lines"]["method"], x, y)
    every = data["lines"]
    if (every["role"] == Role.TUNING).any():
        caption += " A tuned method is shown on its tuning seeds, so it can differ from the reported runs."
    caption += " A ring marks the chosen rate."
    if not every["joined"].all():
        caption += " Points off the lines have other values of another setting, such as the momentum."
    drawn = data | {"lines": every[every["joined"]], "chosen": data["good"][data["good"]["chosen"]]}
    marks = (
        series.markers("good", size=30),
        series.symbols("chosen", "circle", 260, series.values()),
        series.symbols("failed", CROSS, 30),
    )
    frames = {key: frame[["method", "x", "y"]] for key, frame in drawn.items()}
    return Figure(name, "Sensitivity to the learning rate", caption, chart(series.lines("lines"), *marks), frames)
