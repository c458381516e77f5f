"""Hands the stored runs and their steps to `scoring`, a bounded number of rows at a time."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from jaxtyping import Int, Shaped

from gdbench._core.facts import Facts, best_pl
from gdbench._core.measures import GapKnowledge, Reading
from gdbench._core.outcomes import SOUND, Role
from gdbench._core.records import ProblemEntry
from gdbench._store.tables import Tables, cached
from gdbench.analysis import scoring

# One run's columns of the steps table.
History = dict[str, Shaped[np.ndarray, " steps"]]

_ROWS_AT_ONCE = 1_000_000
# A loss is a sum of many terms, so f − f* is only trusted this many units in the last place above zero.
ULPS = 16


def _facts_of(problem: ProblemEntry) -> Facts:
    """From a problem's entry in the manifest."""
    return Facts(
        problem.dim,
        beta=problem.beta,
        mu=problem.mu,
        pl=None if problem.penalty else best_pl(problem.pl, problem.mu),
        estimated=frozenset(filter(problem.is_estimated, ("beta", "mu", "pl"))),
        f_star_uncertainty=problem.f_star_uncertainty,
    )


@cached
def scoring_runs(tables: Tables) -> scoring.Runs:
    """Every run, in order. A problem's final runs compete with each other, and a method's trials with each other."""
    stored = tables.stored
    problems = stored["problem_order"].to_numpy(int)
    constants = scoring.Constants.of([_facts_of(problem) for problem in tables.manifest.problems.values()], problems)

    # Each problem has one contest for its final runs, numbered 0, and one for each method's trials.
    contests_per_problem = len(tables.manifest.methods) + 1
    within_problem = np.where(stored["role"] == Role.FINAL, 0, stored["method_order"] + 1).astype(int)
    contests = problems * contests_per_problem + within_problem
    return scoring.as_runs(stored, constants, problems, contests)


def curves_of(
    tables: Tables, runs: Int[np.ndarray, " runs"], positions: Int[np.ndarray, " chosen"]
) -> Iterator[scoring.Curves]:
    """The steps of `runs[positions]`, whole runs at a time. `runs` is in ascending order."""
    chosen = runs[positions]
    lengths = np.minimum(tables.runs["steps"].to_numpy()[chosen] + 1, _ROWS_AT_ONCE // 32)
    groups = lengths.cumsum() // _ROWS_AT_ONCE
    for group in np.unique(groups):
        frame = tables.steps_of(chosen[groups == group])
        columns = {name: column.to_numpy() for name, column in frame.items()}
        starts = np.flatnonzero(np.diff(columns["run"], prepend=-1))
        if starts.size:
            found = np.searchsorted(runs, columns["run"][starts])
            yield scoring.Curves(found, starts, columns)


def histories(tables: Tables, runs: pd.DataFrame) -> Iterator[tuple[int, History]]:
    """Each run's number, and its columns of `steps`. A run that never started is left out.

    Two columns are added, with an underscore to keep clear of monitors. `_scale` is the run's measure at its start,
    and `_progress` is the measure relative to that, or infinity where it is not finite.
    """
    numbers = np.sort(runs["run"].to_numpy())
    chosen = scoring_runs(tables).take(numbers)
    for curves in curves_of(tables, numbers, np.arange(len(numbers))):
        batch = chosen.take(curves.positions)
        columns = dict(curves.columns)
        start = Reading(columns["gap"][curves.starts], columns["grad_norm"][curves.starts])
        start_gap = GapKnowledge(batch.gap_error, batch.beta, batch.pl).least(start)
        columns["_scale"] = curves.repeated(np.where(batch.on_gap, start_gap, start.grad_norm))
        columns["_progress"] = scoring.measure_along(chosen, curves)

        ends = [*curves.starts[1:], None]
        for first, end in zip(curves.starts, ends, strict=True):
            history = {name: column[first:end] for name, column in columns.items()}
            yield int(columns["run"][first]), history


def gap_resolution(runs: pd.DataFrame) -> pd.Series:
    """For each run, the gap below which f − f* says more about rounding, or an error in f*, than about the run."""
    sound = runs["status"].isin(SOUND)
    f_star = runs["value"] - runs["gap"]
    size = f_star.abs().where(sound).groupby(runs["problem"]).transform("median")
    rounding = ULPS * _eps(runs) * size
    # A run that ends below f* shows that f* is off by at least that much.
    below_f_star = (-runs["gap"]).where(sound).clip(lower=0)
    f_star_error = below_f_star.groupby(runs["problem"]).transform("max")
    return np.fmax(rounding, 4 * f_star_error).fillna(0)


def resolution(runs: pd.DataFrame) -> pd.Series:
    """For each run, the relative measure below which it cannot be told from zero."""
    eps = _eps(runs)
    f_star = runs["value"] - runs["gap"]
    start_gap = runs["start_value"] - f_star
    relative = (gap_resolution(runs) / start_gap).where(start_gap > 0).clip(upper=0.1)
    of_gap = np.fmax(relative, eps**2)
    return of_gap.where(runs["solved_by"] == "gap", eps)


def _eps(runs: pd.DataFrame) -> pd.Series:
    """The machine epsilon of each run's precision."""
    return pd.Series(np.where(runs["dtype"] == "float32", 2.0**-23, 2.0**-52), runs.index)
