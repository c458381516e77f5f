"""Hands the stored runs and their steps to `scoring`, a bounded number of rows at a time."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gdbench._core.facts import Facts, best_pl
from gdbench._core.measures import GapKnowledge, Reading
from gdbench._core.outcomes import SOUND
from gdbench._core.records import ProblemEntry
from gdbench._store.tables import Tables, cached
from gdbench.analysis import scoring

History = dict[str, np.ndarray]

_ROWS_AT_ONCE = 1_000_000
# A loss is a sum of many terms, so f − f* is only trusted this many units in the last place above zero.
ULPS = 16


def constants_of(problem: ProblemEntry) -> tuple[float, float, bool, float]:
    """The fields of `scoring.Constants`, from a problem's entry in the manifest."""
    estimated = frozenset(filter(problem.is_estimated, ("beta", "mu", "pl")))
    pl = best_pl(problem.pl, problem.mu)
    facts = Facts(problem.dim, beta=problem.beta, mu=problem.mu, pl=pl, estimated=estimated)
    convex = facts.has("convex") or facts.has("pl")
    return facts.trusted("beta"), facts.trusted("pl"), convex, problem.f_star_uncertainty


@cached
def scoring_runs(tables: Tables) -> scoring.Runs:
    """Every run, in order. A problem's final runs compete with each other, and a method's trials with each other."""
    stored = tables.stored
    problems = stored["problem_order"].to_numpy(int)
    each = np.reshape([constants_of(problem) for problem in tables.manifest.problems.values()], (-1, 4))
    beta, pl, convex, uncertainty = each[problems].T
    rivals = np.where(stored["role"] == "final", 0, stored["method_order"] + 1).astype(int)
    contests = problems * (len(tables.manifest.methods) + 1) + rivals
    return scoring.as_runs(stored, scoring.Constants(beta, pl, convex > 0, uncertainty), problems, contests)


def curves_of(tables: Tables, runs: np.ndarray, positions: np.ndarray) -> Iterator[scoring.Curves]:
    """The steps of `runs[positions]`, whole runs at a time. `runs` is in ascending order."""
    chosen = runs[positions]
    lengths = tables.runs["steps"].to_numpy()[chosen] + 1
    groups = lengths.cumsum() // _ROWS_AT_ONCE
    for group in np.unique(groups):
        steps = {name: column.to_numpy() for name, column in tables.steps_of(chosen[groups == group]).items()}
        starts = np.flatnonzero(np.diff(steps["run"], prepend=-1))
        if starts.size:
            yield scoring.Curves(np.searchsorted(runs, steps["run"][starts]), starts, steps)


def histories(tables: Tables, runs: pd.DataFrame) -> Iterator[tuple[int, History]]:
    """The columns of `steps`, run by run. A run that never started has none.

    `progress` is the run's measure relative to its start, which is `scale`. It is infinite where not finite.
    """
    numbers = np.sort(runs["run"].to_numpy())
    chosen = scoring_runs(tables).take(numbers)
    for curves in curves_of(tables, numbers, np.arange(len(numbers))):
        some, columns = chosen.take(curves.positions), curves.columns
        start = Reading(columns["gap"][curves.starts], columns["grad_norm"][curves.starts])
        scale = np.where(some.on_gap, GapKnowledge(some.gap_error, some.beta, some.pl).least(start), start.grad_norm)
        steps = {**columns, "scale": curves.repeated(scale), "progress": scoring.measure_along(chosen, curves)}
        for first, end in zip(curves.starts, [*curves.starts[1:], None], strict=True):
            yield int(steps["run"][first]), {name: column[first:end] for name, column in steps.items()}


def gap_resolution(runs: pd.DataFrame) -> pd.Series:
    """For each run, the gap below which f − f* says more about rounding, or an error in f*, than about the run."""
    f_star, eps = runs["value"] - runs["gap"], _eps(runs)
    # A run that ends below f* shows that f* is off by at least that much.
    sound = runs["status"].isin(SOUND)
    overshoot = (-runs["gap"]).where(sound).clip(lower=0).groupby(runs["problem"]).transform("max")
    size = f_star.abs().where(sound).groupby(runs["problem"]).transform("median")
    return np.fmax(ULPS * eps * size, 4 * overshoot).fillna(0)


def resolution(runs: pd.DataFrame) -> pd.Series:
    """For each run, the relative measure below which it cannot be told from zero."""
    start = runs["start_value"] - (runs["value"] - runs["gap"])
    relative = (gap_resolution(runs) / start).where(start > 0).clip(upper=0.1)
    return np.fmax(relative, _eps(runs) ** 2).where(runs["measure"] == "gap", _eps(runs))


def _eps(runs: pd.DataFrame) -> pd.Series:
    return pd.Series(np.where(runs["dtype"] == "float32", 2.0**-23, 2.0**-52), runs.index)
