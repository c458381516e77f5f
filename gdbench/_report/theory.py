"""The report's section that sets observed steps and rates beside the predicted ones."""

import numpy as np
import pandas as pd

from gdbench import analysis
from gdbench._report.comparison import PAIR_HEADINGS, headed_table
from gdbench._report.document import Block, Figure, Row, Section, Table
from gdbench._report.findings import Findings
from gdbench._report.layers import Series, chart, layer
from gdbench._report.text import number
from gdbench._report.theme import DOTTED, MUTED, padded_log_axis
from gdbench.analysis.rates import fitted


def theory_blocks(found: Findings) -> list[Block]:
    """The figures, and under them the same numbers as tables."""
    steps = analysis.predicted_steps(found.tables)
    rates = analysis.final_rates(found.tables)
    rates = rates[rates["local_condition"].notna()]
    sweeps = analysis.rate_against_condition(found.tables)
    fits = fitted(sweeps)

    figures: list[Figure | None] = []
    for name, rows in sweeps.groupby("series", sort=False):
        figures.append(_scaling_figure(found, name, rows, fits[fits["series"] == name]))
    figures += [_steps_figure(found, steps), _rates_figure(found, rates)]
    drawn = [figure for figure in figures if figure]
    tables = [_exponents_table(found, fits), _steps_table(found, steps), _rates_table(found, rates)]
    filled = [table for table in tables if len(table.frame)]

    blocks: list[Block] = []
    if drawn:
        blocks.append(Row(drawn))
    if filled:
        blocks.append(Section("The numbers", filled, folded=bool(drawn)))
    return blocks


def _scaling_figure(found: Findings, name: str, rates: pd.DataFrame, fits: pd.DataFrame) -> Figure:
    """The rates in one series of problems against their condition numbers, with the fitted lines."""
    rates = rates[["method", "condition", "observed", "settled"]]
    fits = fits.dropna()
    settled = rates[rates["settled"]]
    early = rates[~rates["settled"]]
    lines = settled.merge(fits, on="method")
    lines["observed"] = lines["factor"] * lines["condition"] ** lines["exponent"]

    x = padded_log_axis("condition", "Condition number κ = β/μ", rates["condition"])
    y = padded_log_axis("observed", "Steps per decade of the gap", rates["observed"])
    series = Series(found.palette, rates["method"], x, y)
    spec = chart(
        series.lines("lines", strokeWidth=1.2),
        series.markers("settled"),
        series.symbols("early", "circle", 36, tooltip=series.values(y_format=",.4~g")),
    )
    caption = (
        "The slope of a line is the exponent of κ, which theory puts at 1 for gradient descent and 1/2 with "
        "acceleration."
    )
    if len(fits):
        slopes = ", ".join(f"{fit.method} {fit.exponent:.2f}" for fit in fits.itertuples())
        caption += f" Fitted: {slopes}."
    if len(early):
        caption += " Rings ran out of steps before their rate settled, and are not fitted."
    data = {"lines": lines[rates.columns], "settled": settled, "early": early}
    return Figure(f"rate-against-condition-{name}", f"Rate against condition number: {name}", caption, spec, data)


def _steps_figure(found: Findings, steps: pd.DataFrame) -> Figure | None:
    caption = "Each point is a method on a problem. A guarantee is a worst case, so none belongs above the diagonal."
    unfinished = int(np.isinf(steps["observed"]).sum())
    if unfinished:
        caption += f" Runs that did not get there ({unfinished:,}) are only in the table."
    return _against_prediction(found, steps, "predicted-steps", "Steps to the tolerance", "steps", caption)


def _rates_figure(found: Findings, rates: pd.DataFrame) -> Figure | None:
    caption = (
        "The rate late in a run, against the one that the Hessian's extreme eigenvalues at x* give the method. "
        "On the diagonal, the local condition number explains it all."
    )
    return _against_prediction(found, rates[rates["settled"]], "final-rate", "Final rate", "steps per decade", caption)


def _against_prediction(
    found: Findings, rows: pd.DataFrame, name: str, title: str, unit: str, caption: str
) -> Figure | None:
    """The column `observed` against `predicted`, with the diagonal."""
    rows = rows[(rows["observed"] > 0) & np.isfinite(rows["observed"] + rows["predicted"])]
    if rows.empty:
        return None
    values = pd.concat([rows["predicted"], rows["observed"]])
    x = padded_log_axis("predicted", f"Predicted {unit}", values)
    y = padded_log_axis("observed", f"Observed {unit}", values)
    methods = sorted(set(rows["method"]), key=found.methods.index)
    dots = Series(found.palette, methods, x, y).markers("rows", size=40)
    dots["encoding"]["tooltip"].append({"field": "problem", "title": "Problem"})
    diagonal = layer("diagonal", "line", {"x": x, "y": y}, color=MUTED, strokeWidth=1, strokeDash=DOTTED)
    corners = x["scale"]["domain"]
    data = {
        "rows": rows[["problem", "method", "predicted", "observed"]],
        "diagonal": pd.DataFrame({"predicted": corners, "observed": corners}),
    }
    return Figure(name, title, caption, chart(diagonal, dots), data)


def _exponents_table(found: Findings, fits: pd.DataFrame) -> Table:
    caption = "Steps per decade grow as κ to this power, over problems that differ only in their conditioning."
    headings = {"series": "Problems", "method": "Method", "exponent": "Exponent", "points": "Points fitted"}
    return headed_table(found, "rate-exponents", "Fitted exponents", caption, fits, headings)


def _steps_table(found: Findings, steps: pd.DataFrame) -> Table:
    caption = f"The step by which a method's guarantees promise {number(found.target)}. ∞ means that it fell short."
    headings = {**PAIR_HEADINGS, "predicted": "Predicted", "observed": "Observed", "budget": "Budget"}
    return headed_table(found, "predicted-steps", "Predicted and observed steps", caption, steps, headings)


def _rates_table(found: Findings, rates: pd.DataFrame) -> Table:
    caption = (
        "Observed in the second half of each run. The Hessian at x* gives the prediction for the method, where it "
        "has one, and the best worst case with a fixed step and with acceleration."
    )
    headings = {
        **PAIR_HEADINGS,
        "local_condition": "κ at x*",
        "observed": "Observed",
        "settled": "Settled",
        "predicted": "Predicted",
        "descent": "Best fixed step",
        "accelerated": "Accelerated",
    }
    return headed_table(found, "final-rates", "Steps per decade of the gap", caption, rates, headings)
