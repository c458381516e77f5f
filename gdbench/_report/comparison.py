"""The report's figures and tables that span problems: the ranking, profiles, costs, rates and tuning."""

import numpy as np
import pandas as pd

from gdbench import analysis
from gdbench._report.document import Block, Figure, Row, Section, Table, Tabs
from gdbench._report.findings import Findings, outcome
from gdbench._report.layers import Series, chart, field, layer
from gdbench._report.text import number
from gdbench._report.theme import MUTED, linear_axis, log_axis
from gdbench.analysis.profiles import PENALTY
from gdbench.analysis.rates import fitted
from gdbench.errors import printable


def ranking_figure(found: Findings) -> Figure | None:
    ranking = found.ranking
    if len(ranking) < 2 or not ranking["solved"].any():
        return None
    x = log_axis(
        "score", "Score: cost relative to the cheapest method", 0.9, 1.2 * ranking[["score", "high"]].max().max()
    )
    order = {"domain": [printable(name) for name in ranking["method"]]}
    y = {"field": "method", "type": "nominal", "scale": order, "axis": {"title": "Method", "grid": True}}
    shared = {"y": y, "color": found.palette.colour("method") | {"legend": None}}
    shape = found.palette.shape("method") | {"legend": None}
    layers = [
        layer("ranking", "rule", shared | {"x": x | {"field": "low"}, "x2": {"field": "high"}}, strokeWidth=2),
        layer("ranking", "point", shared | {"x": x, "shape": shape, "tooltip": field("score")}, size=90),
    ]
    caption = (
        "Further left is better. A point is the geometric mean over the problems that it ran on and any method solved, "
        f"with an unsolved one charged {PENALTY}× its budget or its dearest solution, whichever is more."
    ) + " Bars are 95% bootstrap intervals over problems and seeds." * bool(ranking["low"].notna().any())
    spec = chart(*layers, width=470, height=max(25 * len(ranking), 90))
    return Figure("ranking", "Scores", caption, spec, {"ranking": ranking[["method", "score", "low", "high"]]})


def _profile(found: Findings, profile: pd.DataFrame, name: str, title: str, x_title: str, caption: str) -> Figure:
    profile = profile.set_axis(["method", "x", "y"], axis=1)
    positive = profile.loc[profile["x"] > 0, "x"]
    low = 1.0 if name == "performance" or positive.empty else positive.min() / 1.3
    high = max(profile["x"].max(), 1.5 * low) * 1.4
    # Methods that end level would hide each other's markers, so these are spread out past the last jump.
    ends = profile.drop_duplicates("method", keep="last")
    place, span = ends.groupby("y").cumcount(), (high / low) ** 0.03
    ends, high = ends.assign(x=high * span**place), high * span ** (place.max() + 1)
    y = linear_axis("y", f"Share of problems solved to {number(found.target)}", domain=[-0.01, 1.01], nice=False)
    y["axis"]["format"] = "%"
    series = Series(found.palette, found.ranking["method"], log_axis("x", x_title, low, high), y)
    lines = pd.concat([profile.assign(x=profile["x"].clip(lower=low)), ends.assign(x=high)])
    layers = chart(series.lines("lines", interpolate="step-after"), series.markers("ends"), height=300)
    lines = lines.drop_duplicates(["method", "x"], keep="last")
    return Figure(f"{name}-profile", title, caption, layers, {"lines": lines, "ends": ends})


def profiles(found: Findings) -> Row | None:
    if len(found.problems) < 2 or not found.pairs["solved"].any():
        return None
    performance = _profile(
        found,
        analysis.performance_profile(found.tables),
        "performance",
        "Performance profile",
        "Cost relative to the cheapest method on each problem",
        "Higher is better. The left edge shows how often a method is the cheapest, and the right edge how many "
        "problems it solves at all. A problem on which it failed stays unsolved, and one on which it was skipped "
        "is left out.",
    )
    data = _profile(
        found,
        analysis.data_profile(found.tables),
        "data",
        "Data profile",
        "Budget (passes over the data)",
        "Higher is better: the share of problems that a method solves within a budget, whatever the others do.",
    )
    return Row([performance, data])


def cost_tables(found: Findings) -> Tabs:
    """A table of problems by methods for each tolerance, the target first."""
    costs, views = analysis.cost_to_tolerance(found.tables), {}
    shape, order = (len(found.problems), len(found.methods)), [found.methods.index(m) for m in found.ranking["method"]]
    why = np.array([outcome(pair) for pair in found.pairs.itertuples()], object).reshape(shape)[:, order]
    for tolerance, rows in reversed(list(costs.groupby("tolerance", sort=False))):
        cost = rows["cost"].to_numpy().reshape(shape)[:, order]
        solved = np.isfinite(cost)
        cells = np.where(solved, cost.astype(object), np.where(why == "out of steps", np.nan, why))
        best = solved & (cost == cost.min(axis=1, keepdims=True))
        tones = np.select([best, solved, np.isin(why, ["diverged", "crashed"])], ["good", "", "bad"], "muted")
        names = pd.Index(found.ranking["method"].map(found.marked))
        frame = pd.DataFrame(cells, columns=names)
        frame.insert(0, "Problem", found.problems, allow_duplicates=True)
        views[f"To {number(tolerance)}"] = Table(
            f"passes-to-{number(tolerance)}",
            f"Passes to reach {number(tolerance)}",
            "The median over seeds, with the cheapest on each problem in bold. A dash means out of steps. A pass "
            "is one evaluation of the value, the gradient or both on all the data, and line searches are counted.",
            frame,
            raw=rows,
            tones=pd.DataFrame(tones, columns=names),
        )
    return Tabs(views)


def _against(found: Findings, rows: pd.DataFrame, name: str, title: str, unit: str, caption: str) -> Figure | None:
    """Observed against predicted, with the diagonal."""
    rows = rows[(rows["observed"] > 0) & np.isfinite(rows["observed"] + rows["predicted"])]
    if rows.empty:
        return None
    both = rows[["predicted", "observed"]].to_numpy()
    low, high = both.min() / 1.5, both.max() * 1.5
    x, y = (log_axis(side, f"{side.capitalize()} {unit}", low, high) for side in ("predicted", "observed"))
    dots = Series(found.palette, sorted(set(rows["method"]), key=found.methods.index), x, y).markers("rows", size=40)
    dots["encoding"]["tooltip"].append({"field": "problem"})
    diagonal = layer("diagonal", "line", {"x": x, "y": y}, color=MUTED, strokeWidth=1, strokeDash=[1, 3])
    data = {
        "rows": rows[["problem", "method", "predicted", "observed"]],
        "diagonal": pd.DataFrame({"predicted": [low, high], "observed": [low, high]}),
    }
    return Figure(name, title, caption, chart(diagonal, dots), data)


def _scaling(found: Findings, name: str, rates: pd.DataFrame, fits: pd.DataFrame) -> Figure:
    rates = rates[["method", "condition", "observed", "settled"]]
    lines = rates[rates["settled"]].merge(fits.dropna(), on="method")
    lines = lines.assign(observed=lines["factor"] * lines["condition"] ** lines["exponent"])[list(rates)]
    x, y = (
        log_axis(column, title, rates[column].min() / 1.5, rates[column].max() * 1.5)
        for column, title in (("condition", "Condition number κ = β/μ"), ("observed", "Steps per decade of the gap"))
    )
    series = Series(found.palette, rates["method"], x, y)
    slopes = ", ".join(f"{fit.method} {fit.exponent:.2f}" for fit in fits.dropna().itertuples())
    caption = (
        "The slope of a line is the exponent of κ, which theory puts at 1 for gradient descent and 1/2 with "
        f"acceleration.{f' Fitted: {slopes}.' if slopes else ''}"
    ) + " Rings ran out of steps before their rate settled, and are not fitted." * (not rates["settled"].all())
    layers = [series.lines("lines", strokeWidth=1.2), series.markers("settled"), series.symbols("early", "circle", 36)]
    data = {"lines": lines, "settled": rates[rates["settled"]], "early": rates[~rates["settled"]]}
    return Figure(
        f"rate-against-condition-{name}", f"Rate against condition number: {name}", caption, chart(*layers), data
    )


def _titled(found: Findings, name: str, title: str, caption: str, frame: pd.DataFrame, **headings: str) -> Table:
    shown = frame[list(headings)].rename(columns=headings)
    return Table(name, title, caption, shown, raw=frame, colours=found.colours)


def theory(found: Findings) -> list[Block]:
    steps, rates = analysis.predicted_steps(found.tables), analysis.final_rates(found.tables)
    swept = analysis.rate_against_condition(found.tables)
    fits, rates = fitted(swept), rates[rates["local_condition"].notna()]
    unfinished = int(np.isinf(steps["observed"]).sum())
    figures = [
        *(
            _scaling(found, name, rows, fits[fits["series"] == name])
            for name, rows in swept.groupby("series", sort=False)
        ),
        _against(
            found,
            steps,
            "predicted-steps",
            "Steps to the tolerance",
            "steps",
            "Each point is a method on a problem. A guarantee is a worst case, so none belongs above the diagonal."
            + f" Runs that did not get there ({unfinished:,}) are only in the table." * bool(unfinished),
        ),
        _against(
            found,
            rates[rates["settled"]],
            "final-rate",
            "Final rate",
            "steps per decade",
            "The rate late in a run, against the one that the Hessian's extreme eigenvalues at x* give the method. "
            "On the diagonal, the local condition number explains it all.",
        ),
    ]
    pair = {"problem": "Problem", "method": "Method"}
    tables = [
        _titled(
            found,
            "rate-exponents",
            "Fitted exponents",
            "Steps per decade grow as κ to this power, over problems that differ only in their conditioning.",
            fits,
            **{"series": "Problems", "method": "Method", "exponent": "Exponent", "points": "Points fitted"},
        ),
        _titled(
            found,
            "predicted-steps",
            "Predicted and observed steps",
            f"The step by which a method's guarantees promise {number(found.target)}. ∞ means that it fell short.",
            steps,
            **pair | {"predicted": "Predicted", "observed": "Observed", "budget": "Budget"},
        ),
        _titled(
            found,
            "final-rates",
            "Steps per decade of the gap",
            "Observed in the second half of each run. The Hessian at x* gives the prediction for the method, where it "
            "has one, and the best worst case with a fixed step and with acceleration.",
            rates,
            **pair | {"local_condition": "κ at x*", "observed": "Observed", "settled": "Settled"},
            **{"predicted": "Predicted", "descent": "Best fixed step", "accelerated": "Accelerated"},
        ),
    ]
    rows: list[Block] = [Row(drawn)] if (drawn := [figure for figure in figures if figure]) else []
    numbers = [table for table in tables if len(table.frame)]
    return rows + ([Section("The numbers", numbers, folded=bool(rows))] if numbers else [])


def tuning(found: Findings) -> list[Block]:
    costs = analysis.tuning_cost(found.tables)
    if costs.empty:
        return []
    costs = costs.merge(found.pairs[["problem", "method", "chosen_by", "learning_rate"]], how="left")
    totals = costs.groupby("method", sort=False).agg(
        chosen_by=("chosen_by", "first"),
        problems=("problem", "size"),
        settings=("settings", "median"),
        runs=("runs", "sum"),
        passes=("passes", "sum"),
        overhead=("overhead", "median"),
        window=("window", "median"),
    )
    seeds = totals["chosen_by"].map({"tuning": "other seeds", "grid": "the reported seeds"})
    shared = {
        "settings": "Settings tried",
        "runs": "Runs",
        "passes": "Passes",
        "overhead": "Overhead",
        "window": "Window",
    }
    meaning = (
        "Overhead is the passes spent on the search over those of one chosen run; the ranking leaves it out. "
        "The window is the span of the learning rates that cost at most twice the best: wider is more forgiving."
    )
    by_method = _titled(
        found,
        "tuning",
        "The cost of tuning",
        f"{meaning} Both are medians over problems, and each problem's own section has the curves.",
        totals.assign(chosen_on=seeds).reset_index(),
        **{"method": "Method", "chosen_on": "Chosen on", "problems": "Problems"} | shared,
    )
    headings = {"problem": "Problem", "method": "Method", "learning_rate": "Chosen rate"} | shared
    by_problem = _titled(found, "tuning-by-problem", "Tuning on each problem", meaning, costs, **headings)
    return [by_method, Section("On each problem", [by_problem], folded=True)]
