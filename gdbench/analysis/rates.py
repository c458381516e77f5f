"""What was observed, beside what theory predicts."""

import math

import numpy as np
import pandas as pd

from gdbench._core.outcomes import SOUND
from gdbench._core.records import ProblemEntry
from gdbench._store.tables import Tables, cached
from gdbench.analysis.cost import PAIR, chosen_runs, target
from gdbench.analysis.history import History, histories

# Rates and curves are taken over this many seeds at most, so that reading them is quick however many were run.
MOST_SEEDS = 32
# A run that is still in its sublinear phase gains less than this many decades in its second half.
_SETTLED = 1.5
# The arguments in which the problems of a sweep may differ.
_CONDITIONING = ("condition", "eigenvalues", "l2", "x0")


def predicted_steps(tables: Tables) -> pd.DataFrame:
    """Where a method's guarantees promise the tolerance: the median steps `predicted` and `observed`."""
    runs = chosen_runs(tables).query(
        "predicted_steps > 0 and tolerance == @level", local_dict={"level": target(tables)}
    )
    table = runs.groupby(PAIR, sort=False).agg(
        predicted=("predicted_steps", "median"), observed=("solved_at", "median"), budget=("budget", "max")
    )
    return table.assign(ratio=table["observed"] / table["predicted"]).reset_index()


def _tail(history: History, level: float, power: int) -> tuple[float, bool]:
    """Decades of the gap gained a step in the second half of the way to `level`, and whether that is the last rate."""
    best = np.minimum.accumulate(history["progress"])
    arrived = best <= level
    end = int(arrived.argmax()) if arrived.any() else len(best) - 1
    end -= bool(best[end] <= 0)
    if end < 2:
        return math.nan, False
    middle = min(int(np.searchsorted(history["step"], history["step"][end] / 2)), end - 1)
    gained = math.log10(best[middle] / best[end]) * power
    return gained / (history["step"][end] - history["step"][middle]), bool(arrived.any()) or gained >= _SETTLED


@cached
def final_rates(tables: Tables) -> pd.DataFrame:
    """Steps per decade of the gap: `observed` in the second half of a run, and from the Hessian at x*.

    With κ the Hessian's `local_condition`, `descent` is for ((κ − 1)/(κ + 1))² a step, and `accelerated` has √κ in
    place of κ. `predicted` is for the method itself, where it claims to be gradient descent or exact line search.
    A run that has not `settled` ran out of steps before its rate did.
    """
    runs = chosen_runs(tables).groupby(PAIR).head(MOST_SEEDS)
    levels = np.maximum(runs["resolution"] * 100, target(tables)).to_dict()
    # Near a minimiser the gap is proportional to the square of the gradient.
    powers = runs["measure"].map({"gap": 1, "gradient": 2}).to_dict()
    tails = {
        run: _tail(history, levels[run], powers[run])
        for run, history in histories(tables, runs[runs["status"].isin(SOUND)])
    }
    speed, settled = np.array([tails.get(run, (0, False)) for run in runs.index], float).reshape(-1, 2).T
    groups = runs.assign(speed=speed, settled=settled).groupby(PAIR, sort=False)
    table = groups.agg(
        speed=("speed", "median"),
        settled=("settled", "mean"),
        step=("learning_rate", "first"),
        claims=("claims", "first"),
    )
    table = table[table["speed"] > 0].reset_index().merge(tables.problems, on="problem")
    low, high = table["local_mu"].where(table["local_mu"] > 1e-12 * table["local_beta"]), table["local_beta"]
    local, step = high / low, table["step"].fillna(1 / table["beta"])
    descent = _per_decade(2 / (local + 1))
    claims = table["claims"].map(lambda names: names.split(", "))
    fixed = _per_decade(np.minimum(step * low, 2 - step * high))
    predicted = descent.where(
        claims.map(lambda names: "kantorovich" in names).astype(bool),
        fixed.where(claims.map(lambda names: "tight_contraction" in names).astype(bool)),
    )
    return table[PAIR].assign(
        condition=(table["beta"] / table["mu"]).where(table["mu"] > 0),
        local_condition=local,
        observed=1 / table["speed"],
        settled=table["settled"] > 0.5,
        predicted=predicted.where(~table["stochastic"].astype(bool)),
        descent=descent,
        accelerated=_per_decade(2 / (np.sqrt(local) + 1)),
    )


def _per_decade(share: pd.Series) -> pd.Series:
    """The steps in which the gap falls tenfold, if each removes this share of the distance."""
    return -math.log(10) / (2 * np.log1p(-share.where((share > 0) & (share < 1))))


def _series(problem: ProblemEntry) -> str:
    kept = {key: value for key, value in problem.parameters.items() if key not in _CONDITIONING}
    words = ", ".join(f"{key}={value}" for key, value in sorted(kept.items()))
    return (problem.family or "own problems") + (f"({words})" if words else "")


def rate_against_condition(tables: Tables) -> pd.DataFrame:
    """The `observed` steps per decade against β/μ, within each `series` of problems that differ only in that.

    Across unlike problems a fit would measure their spectra as much as their condition numbers.
    """
    problems = tables.problems.query("mu > 0 and beta > 0")
    series = problems["problem"].map(lambda name: _series(tables.manifest.problems[name]))
    spread = (problems["beta"] / problems["mu"]).groupby(series).transform(lambda each: each.max() / each.min())
    swept = pd.DataFrame({"series": series, "problem": problems["problem"]})[spread >= 2]
    columns = ["series", *PAIR, "condition", "observed", "settled"]
    return swept.merge(final_rates(tables), on="problem")[columns] if len(swept) else pd.DataFrame(columns=columns)


def rate_exponents(tables: Tables) -> pd.DataFrame:
    """The least-squares fit of steps per decade = `factor` · κ^`exponent`, over the `points` that have settled."""
    return fitted(rate_against_condition(tables))


def fitted(rates: pd.DataFrame) -> pd.DataFrame:
    """`rate_exponents`, from the rows of `rate_against_condition`."""
    rows = []
    for (series, method), group in rates.groupby(["series", "method"], sort=False):
        used = group[group["settled"]]
        exponent = offset = math.nan
        if len(used) > 1 and used["condition"].max() >= 2 * used["condition"].min():
            exponent, offset = np.polyfit(np.log(used["condition"]), np.log(used["observed"]), 1)
        rows.append((series, method, exponent, math.exp(offset), len(used)))
    return pd.DataFrame(rows, columns=["series", "method", "exponent", "factor", "points"])
