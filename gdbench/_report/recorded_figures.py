"""The curves of what is recorded beside the gap: the held-out loss and accuracy, monitors, and the training loss."""

import numpy as np
import pandas as pd

from gdbench._core.measures import HELD_OUT_COLUMNS
from gdbench._report import curves
from gdbench._report.convergence import UNCROWDED
from gdbench._report.curves import AXIS_TITLES, Axis, Columns, Run, Seeds
from gdbench._report.document import Figure
from gdbench._report.ends import ACCURACY, HELD_OUT, SHARE_OF_ZEROS, TRAINING_LOSS, Quantity, recorded
from gdbench._report.findings import Findings, TableRow
from gdbench._report.layers import IS_REAL, Series, chart, texts
from gdbench._report.text import MISSING, some
from gdbench._report.theme import Spec, linear_axis, log_axis

# The columns of a run's history that are neither a monitor nor a held-out result.
_OTHER_COLUMNS = {
    *("run", "step", "passes", "value_evals", "grad_evals", "x1", "x2"),
    *("value", "gap", "grad_norm", "gap_bound", "grad_bound", "_scale", "_progress", "_distance"),
    *HELD_OUT_COLUMNS.values(),
}
# Positive values that span more than this factor get a logarithmic axis.
_WIDE_SPAN = 10
_SHARES = (ACCURACY, SHARE_OF_ZEROS)


def recorded_figures(found: Findings, problem: str, seeds: Seeds, points: int) -> dict[Quantity, Figure]:
    """A figure for each quantity that the problem's runs recorded."""
    seeds = {method: [run.within_budget() for run in runs] for method, runs in seeds.items()}
    runs = [run for method_runs in seeds.values() for run in method_runs]
    columns = {column for run in runs for column in run.steps} - _OTHER_COLUMNS
    has_held_out = any(pd.notna(run.row.held_out) for run in runs)
    held_out_first = [*(quantity.column for quantity in HELD_OUT), *sorted(columns)]
    quantities = [recorded(column, has_held_out) for column in held_out_first]
    if found.tables.manifest.problems[problem].penalty:
        quantities = [SHARE_OF_ZEROS if each.column == SHARE_OF_ZEROS.column else each for each in quantities]
    if found.ends.get(problem) == TRAINING_LOSS:
        quantities.append(TRAINING_LOSS)

    figures = {}
    for quantity in dict.fromkeys(quantities):
        drawn = {}
        for method, method_runs in seeds.items():
            with_values = [run for run in method_runs if len(_known(run, quantity)[0])]
            if with_values:
                drawn[method] = with_values
        if drawn:
            figures[quantity] = _figure(found, problem, quantity, drawn, points)
    return figures


def quantity_axis(quantity: Quantity, title: str, low: float, high: float) -> Spec:
    """A `y` encoding that holds the values from `low` to `high`."""
    if low > 0 and high > _WIDE_SPAN * low and not quantity.higher_is_better and quantity not in _SHARES:
        return log_axis("y", title, low / 1.2, high * 1.2)
    margin = 0.04 * (high - low or abs(high) or 1)
    axis = linear_axis("y", title, domain=[low - margin, high + margin], nice=False, zero=False)
    axis["axis"]["format"] = ".4~%" if quantity in _SHARES else ".6~g"
    return axis


def _known(run: Run, quantity: Quantity) -> tuple[np.ndarray, np.ndarray]:
    """The passes at which the quantity is finite, and its values there."""
    values = np.asarray(run.steps.get(quantity.column, np.nan), float)
    passes, values = np.broadcast_arrays(run.steps["passes"], values)
    is_finite = np.isfinite(values)
    return passes[is_finite], values[is_finite]


def _range(seeds: Seeds, quantity: Quantity) -> tuple[float, float]:
    """The least and the greatest value to draw. A run that failed may have blown up, so only its start counts."""
    shown = []
    for runs in seeds.values():
        for run in runs:
            _, values = _known(run, quantity)
            shown.append(values[:1] if run.failed else values)
    every_value = np.concatenate(shown)
    return float(every_value.min()), float(every_value.max())


def _band(runs: list[Run], quantity: Quantity, limits: tuple[float, float], points: int) -> Columns:
    """One method's median and quartiles. A seed that stops keeps its last value, and one that fails takes the worst.

    They are clipped to the limits, and `real` marks the medians that this leaves as they were.
    """
    known = [_known(run, quantity) for run in runs]
    longest = max((passes for passes, _ in known), key=lambda passes: passes[-1])
    grid = longest[curves.spaced(len(longest), points, log=False)]
    worst = -np.inf if quantity.higher_is_better else np.inf
    rows = []
    for run, (passes, values) in zip(runs, known, strict=True):
        after_the_end = worst if run.failed else None
        rows.append(np.interp(grid, passes, values, right=after_the_end))
    median = np.median(rows, axis=0)
    clipped = median.clip(*limits)
    return {"x": grid, "y": clipped, "real": clipped == median, **curves.quartiles(np.clip(rows, *limits))}


def _tabulated(pair: TableRow, quantity: Quantity, is_measure: bool) -> float | None:
    """The final value that the tables give, which is NaN for a failure. None if they do not have this quantity."""
    if is_measure:
        return float(pair.end)
    if quantity in HELD_OUT:
        return float(getattr(pair, quantity.column))
    return None


def _ends(found: Findings, problem: str, quantity: Quantity, lines: pd.DataFrame) -> pd.DataFrame:
    """The last point of each line, with the `final` value as the tables write it."""
    pairs = {pair.method: pair for pair in found.pairs[found.pairs["problem"] == problem].itertuples()}
    is_measure = found.ends.get(problem) == quantity
    ends = []
    for last in lines.drop_duplicates("method", keep="last").itertuples():
        final = _tabulated(pairs[last.method], quantity, is_measure)
        if final is None:
            final = last.y if last.real else np.nan
        if np.isfinite(final):
            ends.append((last.method, last.x, final, quantity.text(final)))
        else:
            ends.append((last.method, last.x, last.y, MISSING))
    return pd.DataFrame(ends, columns=["method", "x", "y", "final"])


def _figure(found: Findings, problem: str, quantity: Quantity, seeds: Seeds, points: int) -> Figure:
    limits = _range(seeds, quantity)
    lines = curves.stacked({method: _band(runs, quantity, limits, points) for method, runs in seeds.items()})
    lines = lines.astype({"real": int})
    ends = _ends(found, problem, quantity, lines)
    ends["y"] = ends["y"].clip(*limits)
    x = linear_axis("x", AXIS_TITLES[Axis.PASSES], domain=[0, lines["x"].max() or 1], nice=False)
    x["axis"]["format"] = ",.6~g"
    series = Series(found.palette, seeds, x, quantity_axis(quantity, quantity.heading, *limits))
    # A monitor's name is the user's, so it is kept out of the tooltip's expression.
    tooltip = series.values(y_title="Value", y_format=".3~%" if quantity in _SHARES else ".4~g")
    layers = [
        series.lines("lines"),
        *series.readout("lines", tooltip, where=IS_REAL),
        series.markers("end", tooltip=texts({"final": "Final value"})),
    ]
    if "low" in lines:
        layers.insert(0, series.bands("lines"))
    data = {"lines": lines, "end": ends}
    is_measure = found.ends.get(problem) == quantity
    caption = _caption(quantity, seeds, is_measure)
    spec = chart(*layers)
    if is_measure and len(seeds) > UNCROWDED:
        spec = chart(*layers, width=1000, height=380)
    return Figure(f"{problem}-{quantity.words}", quantity.heading, caption, spec, data)


def _caption(quantity: Quantity, seeds: Seeds, is_measure: bool) -> str:
    sentences = []
    if is_measure:
        sentences.append("Methods are ranked by this at the end of the budget.")
    if quantity.higher_is_better:
        sentences.append("Higher is better.")
    elif is_measure or quantity in HELD_OUT:
        sentences.append("Lower is better.")
    elif quantity == SHARE_OF_ZEROS:
        sentences.append("The parameters that are exactly 0.")
    else:
        sentences.append("A monitor of the problem.")
    if quantity in HELD_OUT:
        sentences.append("It is measured on the half of the held-out rows that tuning never sees.")
    sentences += curves.band_caption(seeds)
    failed = [method for method, runs in seeds.items() if any(run.failed for run in runs)]
    if failed:
        sentences.append(f"Seeds that diverged or crashed are cut off at the edge: {some(failed)}.")
    return " ".join(sentences)
