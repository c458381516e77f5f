"""What was observed, beside what theory predicts."""

import math
from typing import NamedTuple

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
# An exponent is only fitted over condition numbers that span this factor.
_LEAST_SPREAD = 2


class _Tail(NamedTuple):
    """`speed` is the decades of the gap gained a step, late in a run. It has `settled` if it is the final rate."""

    speed: float
    settled: bool


def _exact_runs(tables: Tables) -> pd.DataFrame:
    """The chosen runs with exact gradients. A stochastic run levels off at its noise, so it has no rate."""
    runs = chosen_runs(tables)
    stochastic = [name for name, problem in tables.manifest.problems.items() if problem.stochastic]
    return runs[~runs["problem"].isin(stochastic)]


def predicted_steps(tables: Tables) -> pd.DataFrame:
    """Where a method's guarantees promise the target: the median steps `predicted` and `observed`, and their `ratio`.

    Args:
        tables: Results, from `gb.run` or `gb.load`.

    >>> import gdbench as gb
    >>> results = gb.run("boyd", ["gd", "nesterov"])
    >>> gb.analysis.predicted_steps(results).query("method == 'gd'")["observed"].tolist()
    [87.0]
    """
    runs = _exact_runs(tables)
    runs = runs[(runs["predicted_steps"] > 0) & (runs["tolerance"] == target(tables))]
    table = runs.groupby(PAIR, sort=False).agg(
        predicted=("predicted_steps", "median"),
        observed=("solved_at", "median"),
        budget=("budget", "max"),
    )
    table["ratio"] = table["observed"] / table["predicted"]
    return table.reset_index()


@cached
def final_rates(tables: Tables) -> pd.DataFrame:
    """Steps per decade of the gap: `observed` in the second half of a run, and predicted from the Hessian at x*.

    With κ the Hessian's `local_condition`, the two references are

        descent     = −log 10 / (2 log((κ − 1)/(κ + 1)))
        accelerated = the same, with √κ in place of κ

    `predicted` is for the method itself, where it claims to be gradient descent or exact line search.
    A run that has not `settled` ran out of steps before its rate did. Stochastic problems are left out.

    Args:
        tables: Results, from `gb.run` or `gb.load`.

    >>> import gdbench as gb
    >>> results = gb.run("boyd", ["gd", "nesterov"])
    >>> rates = gb.analysis.final_rates(results).set_index("method")
    >>> rates.loc["gd", ["observed", "predicted"]].astype(float).round(1).tolist()
    [10.9, 10.9]
    """
    table = _observed_speeds(tables).merge(tables.problems, on="problem")
    largest = table["local_beta"]
    smallest = table["local_mu"].where(table["local_mu"] > 1e-12 * largest)
    local_condition = largest / smallest
    descent = _per_decade(2 / (local_condition + 1))
    accelerated = _per_decade(2 / (np.sqrt(local_condition) + 1))

    # A fixed step shrinks the distance by the larger of 1 − step·smallest and step·largest − 1.
    step = table["step"].fillna(1 / table["beta"])
    fixed_step = _per_decade(np.minimum(step * smallest, 2 - step * largest))
    predicted = fixed_step.where(_claims(table, "tight_contraction"))
    predicted = descent.where(_claims(table, "kantorovich"), predicted)
    return table[PAIR].assign(
        condition=(table["beta"] / table["mu"]).where(table["mu"] > 0),
        local_condition=local_condition,
        observed=1 / table["speed"],
        settled=table["settled"] > 0.5,
        predicted=predicted,
        descent=descent,
        accelerated=accelerated,
    )


def _observed_speeds(tables: Tables) -> pd.DataFrame:
    """For each pair that made progress: the median `speed` of its seeds, and the share of them that `settled`."""
    runs = _exact_runs(tables).groupby(PAIR).head(MOST_SEEDS)
    levels = np.maximum(runs["resolution"] * 100, target(tables)).to_dict()
    # Near a minimiser the gap is proportional to the square of the gradient.
    powers = runs["solved_by"].map({"gap": 1, "gradient": 2, "lowest": 2}).to_dict()
    tails = dict.fromkeys(runs.index, _Tail(0, False))
    for run, history in histories(tables, runs[runs["status"].isin(SOUND)]):
        tails[run] = _tail(history, levels[run], powers[run])
    runs = runs.assign(
        speed=np.array([tail.speed for tail in tails.values()], float),
        settled=np.array([tail.settled for tail in tails.values()], float),
    )
    table = runs.groupby(PAIR, sort=False).agg(
        speed=("speed", "median"),
        settled=("settled", "mean"),
        step=("learning_rate", "first"),
        claims=("claims", "first"),
    )
    return table[table["speed"] > 0].reset_index()


def _tail(history: History, level: float, power: int) -> _Tail:
    """Measures the second half of the way to `level`. The gap goes as the run's measure to this `power`."""
    best = np.minimum.accumulate(history["_progress"])
    steps = history["step"]
    arrivals = np.flatnonzero(best <= level)
    end = len(best) - 1
    if arrivals.size:
        end = int(arrivals[0])
    if best[end] <= 0:  # It has no logarithm.
        end -= 1
    if end < 2:
        return _Tail(math.nan, False)
    middle = min(int(np.searchsorted(steps, steps[end] / 2)), end - 1)
    decades = math.log10(best[middle] / best[end]) * power
    speed = decades / (steps[end] - steps[middle])
    return _Tail(speed, settled=arrivals.size > 0 or decades >= _SETTLED)


def _claims(table: pd.DataFrame, guarantee: str) -> pd.Series:
    """Marks the rows whose method claims the guarantee."""
    return table["claims"].map(lambda names: guarantee in names.split(", ")).astype(bool)


def _per_decade(share: pd.Series) -> pd.Series:
    """The steps in which the gap falls tenfold, if each removes this share of the distance."""
    share = share.where((share > 0) & (share < 1))
    return -math.log(10) / (2 * np.log1p(-share))


def _series_name(problem: ProblemEntry) -> str:
    """The problem's family and arguments, less those that set its conditioning."""
    family = problem.family or "own problems"
    arguments = [f"{key}={value}" for key, value in sorted(problem.parameters.items()) if key not in _CONDITIONING]
    if not arguments:
        return family
    return f"{family}({', '.join(arguments)})"


def rate_against_condition(tables: Tables) -> pd.DataFrame:
    """The `observed` steps per decade against β/μ, within each `series` of problems that differ only in that.

    Across unlike problems a fit would measure their spectra as much as their condition numbers.

    Args:
        tables: Results, from `gb.run` or `gb.load`.

    >>> import gdbench as gb
    >>> results = gb.run([gb.families.quadratic(dim=2, condition=each) for each in (10, 40)], "gd")
    >>> gb.analysis.rate_against_condition(results)["condition"].round().tolist()
    [10.0, 40.0]
    """
    problems = tables.problems.query("mu > 0 and beta > 0")
    series = problems["problem"].map(lambda name: _series_name(tables.manifest.problems[name]))
    conditions = (problems["beta"] / problems["mu"]).groupby(series)
    spread = conditions.transform("max") / conditions.transform("min")
    swept = pd.DataFrame({"series": series, "problem": problems["problem"]})[spread >= _LEAST_SPREAD]
    columns = ["series", *PAIR, "condition", "observed", "settled"]
    if swept.empty:
        return pd.DataFrame(columns=columns)
    return swept.merge(final_rates(tables), on="problem")[columns]


def rate_exponents(tables: Tables) -> pd.DataFrame:
    """For each series and method, a least-squares fit in logarithms over the `points` that have settled.

        steps per decade = factor · κ^exponent

    Args:
        tables: Results, from `gb.run` or `gb.load`.

    >>> import gdbench as gb
    >>> results = gb.run([gb.families.quadratic(dim=2, condition=each) for each in (10, 40)], "gd")
    >>> gb.analysis.rate_exponents(results)["exponent"].round(1).tolist()
    [1.0]
    """
    return fitted(rate_against_condition(tables))


def fitted(rates: pd.DataFrame) -> pd.DataFrame:
    """`rate_exponents`, from the rows of `rate_against_condition`."""
    rows = []
    for (series, method), group in rates.groupby(["series", "method"], sort=False):
        settled = group[group["settled"]]
        conditions = settled["condition"]
        exponent = offset = math.nan
        if len(settled) > 1 and conditions.max() >= _LEAST_SPREAD * conditions.min():
            exponent, offset = np.polyfit(np.log(conditions), np.log(settled["observed"]), 1)
        rows.append((series, method, exponent, math.exp(offset), len(settled)))
    return pd.DataFrame(rows, columns=["series", "method", "exponent", "factor", "points"])
