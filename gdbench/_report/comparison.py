"""The report's figures and tables that span problems: the ranking, profiles, costs and tuning."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from gdbench import analysis
from gdbench._report.document import Block, Figure, Row, Section, Table, Tabs
from gdbench._report.ends import HELD_OUT, Quantity
from gdbench._report.findings import OUT_OF_STEPS, Findings, why_unscored, why_unsolved
from gdbench._report.layers import IS_REAL, Series, chart, layer, texts
from gdbench._report.text import MISSING, cell, number
from gdbench._report.theme import Spec, linear_axis, log_axis
from gdbench.analysis.cost import ChosenBy
from gdbench.analysis.profiles import PENALTY
from gdbench.analysis.tuning import NEAR_BEST
from gdbench.errors import printable

PAIR_HEADINGS = {"problem": "Problem", "method": "Method"}
_SEARCH_HEADINGS = {
    "settings": "Settings tried",
    "runs": "Runs",
    "passes": "Passes",
    "overhead": "Overhead",
    "window": "Window",
}
_SEARCH_CAPTION = (
    "Overhead is the passes spent on the search over those of one chosen run; the ranking leaves it out. "
    "The window is the span of the learning rates that cost at most twice the best: wider is more forgiving."
)


def headed_table(
    found: Findings, name: str, title: str, caption: str, frame: pd.DataFrame, headings: Mapping[str, str]
) -> Table:
    """Shows the columns that have `headings`. The CSV gets them all."""
    shown = frame[list(headings)].rename(columns=headings)
    return Table(name, title, caption, shown, raw=frame, colours=found.colours)


def ranking_figure(found: Findings) -> Figure | None:
    """Each method's score, with its interval."""
    ranking = found.ranking
    if len(ranking) < 2 or ranking["score"].isna().all():
        return None
    highest = ranking[["score", "high"]].max().max()
    title = "Score: cost relative to the cheapest method"
    if found.ends:
        title = "Score: relative to the best method"
    x = log_axis("score", title, 0.9, 1.2 * highest)
    best_first = {"domain": [printable(name) for name in ranking["method"]]}
    y = {"field": "method", "type": "nominal", "scale": best_first, "axis": {"title": "Method", "grid": True}}
    colour = found.palette.colour("method") | {"legend": None}
    shape = found.palette.shape("method") | {"legend": None}
    bars = {"y": y, "color": colour, "x": x | {"field": "low"}, "x2": {"field": "high"}}
    points = {"y": y, "color": colour, "x": x, "shape": shape, "tooltip": texts({"text": "Score"})}
    spec = chart(
        layer("ranking", "rule", bars, strokeWidth=2),
        layer("ranking", "point", points, size=90),
        width=470,
        height=max(25 * len(ranking), 90),
    )
    caption = (
        "Further left is better. A point is the geometric mean over the problems that it ran on and any method solved, "
        f"with an unsolved one charged {PENALTY}× its budget or its dearest solution, whichever is more."
    )
    if found.ends:
        caption = (
            f"Further left is better. A point is a geometric mean over problems, ranked by {found.ranked_by}. "
            f"A failure is charged {PENALTY}× the worst result."
        )
    if ranking["low"].notna().any():
        caption += " Bars are 95% bootstrap intervals over problems and seeds."
    scores = ranking[["method", "score", "low", "high"]].assign(text=ranking["score"].map(cell))
    return Figure("ranking", "Scores", caption, spec, {"ranking": scores})


def end_blocks(found: Findings) -> list[Block]:
    """Tables of problems by methods: what is ranked by its end, and the held-out results. One problem needs none."""
    if len(found.problems) == 1:
        return []
    tables: list[Block] = []
    for quantity in dict.fromkeys([*found.ends.values(), *found.held_out]):
        ranked = [problem for problem, measure in found.ends.items() if measure == quantity]
        values = found.pairs["end"].where(found.pairs["problem"].isin(ranked))
        if quantity in HELD_OUT:
            values = values.fillna(found.pairs[quantity.column])
        if values.notna().any():
            tables.append(_end_table(found, quantity, values))
    return tables


def _end_table(found: Findings, quantity: Quantity, values: pd.Series) -> Table:
    """`values` has an entry for each row of `found.pairs`."""
    pairs = found.pairs.assign(final=values, amount=quantity.shortfalls(values))
    pairs = pairs[pairs.groupby("problem")["final"].transform("count") > 0]
    reasons = [why_unscored(pair) or MISSING for pair in pairs.itertuples()]
    is_best = pairs["amount"] == pairs.groupby("problem")["amount"].transform("min")
    pairs = pairs.assign(
        text=np.where(pairs["final"].notna(), pairs["final"].map(quantity.text), reasons),
        tone=np.select([is_best, pairs["final"].isna()], ["good", "muted"], ""),
    )
    problems = pairs["problem"].unique()

    def by_method(column: str) -> pd.DataFrame:
        wide = pairs.pivot(index="problem", columns="method", values=column)
        return wide.loc[problems, found.ranking["method"]].rename(columns=found.marked).reset_index(drop=True)

    frame = by_method("text")
    frame.insert(0, "Problem", problems, allow_duplicates=True)
    caption = "The median over seeds, with the best on each problem in bold."
    if quantity in HELD_OUT:
        caption += " It is measured on the half of the held-out rows that tuning never sees."
    raw = pairs[["problem", "method", "final"]]
    return Table(f"final-{quantity.words}", f"Final {quantity.words}", caption, frame, raw, by_method("tone"))


def cost_blocks(found: Findings) -> list[Block]:
    """The profiles, given two problems or more, and the passes to each tolerance."""
    if len(found.problems) < 2 or not found.pairs["solved"].any():
        return [_cost_tables(found)]
    return [Row([_performance_profile(found), _data_profile(found)]), _cost_tables(found)]


def _performance_profile(found: Findings) -> Figure:
    profile = analysis.performance_profile(found.tables)
    spec, data = _profile_chart(found, profile, "Cost relative to the cheapest method on each problem", low=1.0)
    caption = (
        "Higher is better. The left edge shows how often a method is the cheapest, and the right edge how many "
        "problems it solves at all. A problem on which it failed stays unsolved, and one on which it was skipped "
        "is left out."
    )
    return Figure("performance-profile", "Performance profile", caption, spec, data)


def _data_profile(found: Findings) -> Figure:
    profile = analysis.data_profile(found.tables)
    positive = profile.loc[profile["passes"] > 0, "passes"]
    low = 1.0
    if len(positive):
        low = positive.min() / 1.3
    spec, data = _profile_chart(found, profile, "Budget (passes over the data)", low)
    caption = "Higher is better: the share of problems that a method solves within a budget, whatever the others do."
    return Figure("data-profile", "Data profile", caption, spec, data)


def _profile_chart(
    found: Findings, profile: pd.DataFrame, x_title: str, low: float
) -> tuple[Spec, dict[str, pd.DataFrame]]:
    """A staircase for each method from `low` onward, and the data that it draws."""
    profile = profile.set_axis(["method", "x", "y"], axis=1)
    past_jumps = max(profile["x"].max(), 1.5 * low) * 1.4

    # Methods that end level would hide each other's markers, so each is 3% of the axis to the right of the last.
    ends = profile.drop_duplicates("method", keep="last")
    place = ends.groupby("y").cumcount()
    spacing = (past_jumps / low) ** 0.03
    ends = ends.assign(x=past_jumps * spacing**place)
    high = past_jumps * spacing ** (place.max() + 1)

    jumps = profile.assign(x=profile["x"].clip(lower=low), real=(profile["x"] >= low).astype(int))
    lines = pd.concat([jumps, ends.assign(x=high, real=0)])
    lines = lines.drop_duplicates(["method", "x"], keep="last")
    x = log_axis("x", x_title, low, high)
    y = linear_axis("y", f"Share of problems solved to {number(found.target)}", domain=[-0.01, 1.01], nice=False)
    y["axis"]["format"] = "%"
    series = Series(found.palette, found.ranking["method"], x, y)
    ends["solved"] = ends["y"].map("{:.0%}".format)
    spec = chart(
        series.lines("lines", interpolate="step-after"),
        *series.readout("lines", series.values(y_format=".0%"), where=IS_REAL),
        series.markers("ends", tooltip=texts({"solved": "Solved in the end"})),
        height=300,
    )
    return spec, {"lines": lines, "ends": ends}


def _cost_tables(found: Findings) -> Tabs:
    """A table of problems by methods for each tolerance, the target first."""
    shape = (len(found.problems), len(found.methods))
    best_first = [found.methods.index(method) for method in found.ranking["method"]]
    headings = pd.Index(found.ranking["method"].map(found.marked))
    reasons = np.array([why_unsolved(pair) for pair in found.pairs.itertuples()], object)
    reasons = reasons.reshape(shape)[:, best_first]
    unsolved_cells = np.where(reasons == OUT_OF_STEPS, np.nan, reasons)
    has_failed = np.isin(reasons, ["diverged", "crashed"])

    caption = (
        "The median over seeds, with the cheapest on each problem in bold. A dash means out of steps. A pass "
        "is one evaluation of the value, the gradient or both on all the data, and line searches are counted."
    )
    if found.tables.stored["must_stay"].any():
        caption += " On a stochastic problem, these are the passes from which a run stays within the tolerance."
    if found.ends:
        caption += f" The ranking goes by {found.ranked_by}."

    by_tolerance = analysis.cost_to_tolerance(found.tables).groupby("tolerance", sort=False)
    views = {}
    for tolerance, rows in reversed(list(by_tolerance)):
        cost = rows["cost"].to_numpy().reshape(shape)[:, best_first]
        solved = np.isfinite(cost)
        is_cheapest = solved & (cost == cost.min(axis=1, keepdims=True))
        tones = np.select([is_cheapest, solved, has_failed], ["good", "", "bad"], "muted")
        frame = pd.DataFrame(np.where(solved, cost.astype(object), unsolved_cells), columns=headings)
        frame.insert(0, "Problem", found.problems, allow_duplicates=True)
        views[f"To {number(tolerance)}"] = Table(
            f"passes-to-{number(tolerance)}",
            f"Passes to reach {number(tolerance)}",
            caption,
            frame,
            raw=rows,
            tones=pd.DataFrame(tones, columns=headings),
        )
    if found.all_by_end:  # Few of these runs reach the target, so the tables that have numbers come first.
        views = dict(reversed(views.items()))
    return Tabs(views)


def tuning_blocks(found: Findings) -> list[Block]:
    """What the search for a setting cost each method, in all and on each problem."""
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
    caption = _SEARCH_CAPTION
    if found.ends:
        caption += (
            " Where the end is ranked, it spans those that end within twice the best gap, "
            f"or within {NEAR_BEST:.0%} of the best of a recorded measure."
        )
    totals["chosen_on"] = totals["chosen_by"].map(
        {ChosenBy.TUNING: "other seeds, where the start is random", ChosenBy.GRID: "the reported seeds"}
    )
    by_method = headed_table(
        found,
        "tuning",
        "The cost of tuning",
        f"{caption} Both are medians over problems, and each problem's own section has the curves.",
        totals.reset_index(),
        {"method": "Method", "chosen_on": "Chosen on", "problems": "Problems", **_SEARCH_HEADINGS},
    )
    headings = {**PAIR_HEADINGS, "learning_rate": "Chosen rate", **_SEARCH_HEADINGS}
    by_problem = headed_table(found, "tuning-by-problem", "Tuning on each problem", caption, costs, headings)
    return [by_method, Section("On each problem", [by_problem], folded=True)]
