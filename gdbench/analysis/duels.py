"""One method against each of the others."""

from enum import StrEnum, auto

import numpy as np
import pandas as pd
from jaxtyping import Float

from gdbench._core.outcomes import Status
from gdbench._store.tables import Tables, cached
from gdbench.analysis.cost import NO_RUN, chosen_settings
from gdbench.analysis.profiles import resample_seeds
from gdbench.errors import unknown

_RESAMPLES = 1000
_LEVEL = (0.025, 0.975)


class Duel(StrEnum):
    """How the method did against a baseline on one problem. `NEITHER` solved it, or one of them was `SKIPPED`."""

    WIN = auto()
    LOSS = auto()
    TIE = auto()
    NEITHER = auto()
    SKIPPED = auto()


def _place_of(tables: Tables, method: str) -> int:
    methods = list(tables.manifest.methods)
    if method not in methods:
        raise unknown("method", method, methods)
    return methods.index(method)


def _by_pair(tables: Tables, column: pd.Series) -> np.ndarray:
    return column.to_numpy().reshape(len(tables.manifest.problems), -1)


def _ratios(amounts: Float[np.ndarray, "*problems methods"], place: int) -> Float[np.ndarray, "*problems methods"]:
    ours = amounts[..., [place]]
    with np.errstate(all="ignore"):
        return np.where((amounts == 0) & (ours == 0), 1.0, amounts / ours)


@cached
def _resampled(tables: Tables) -> Float[np.ndarray, "resamples problems methods"]:
    return resample_seeds(tables, None, np.random.default_rng(0))


def head_to_head(tables: Tables, method: str) -> pd.DataFrame:
    """A row for each problem and `baseline`, with its `baseline_cost`, the method's `cost`, and their `ratio`.

    A ratio above 1 is a win. It is infinite if only the method solved the problem, 0 if only the baseline did, and
    NaN if neither did or one was skipped; `outcome` says which. `low` and `high` are its 95% bootstrap interval over
    seeds. Where runs are ranked `by_end`, their shortfalls there take the place of the costs.

    Args:
        tables: Results, from `gb.run` or `gb.load`.
        method: Its name in the results.

    >>> import gdbench as gb
    >>> results = gb.run("boyd", ["gd", "cg"])
    >>> gb.analysis.head_to_head(results, "cg")[["baseline", "ratio", "outcome"]].values.tolist()
    [['gd', 29.0, 'win']]
    """
    place = _place_of(tables, method)
    pairs = chosen_settings(tables)
    by_end = pairs.groupby("problem", sort=False)["by_end"].transform("any")
    amounts = _by_pair(tables, pairs["cost"].mask(by_end, pairs["shortfall"]))
    has_run = _by_pair(tables, ~pairs["status"].isin([Status.SKIPPED, NO_RUN]))
    both_ran = has_run & has_run[:, [place]]
    ratios = np.where(both_ran, _ratios(amounts, place), np.nan)

    seeds = _by_pair(tables, pairs["seeds"])
    has_interval = ~np.isnan(ratios) & (np.maximum(seeds, seeds[:, [place]]) > 1)
    # A resample that neither solves is a tie.
    resampled = np.nan_to_num(_ratios(_resampled(tables), place), nan=1, posinf=np.inf)
    low, high = np.where(has_interval, np.quantile(resampled, _LEVEL, axis=0, method="nearest"), np.nan)
    cases = [~both_ran, np.isnan(ratios), np.isclose(ratios, 1, rtol=1e-9, atol=0), ratios > 1]
    outcomes = np.select(cases, [Duel.SKIPPED, Duel.NEITHER, Duel.TIE, Duel.WIN], Duel.LOSS)
    table = pd.DataFrame({"problem": pairs["problem"], "baseline": pairs["method"], "by_end": by_end}).assign(
        cost=np.broadcast_to(amounts[:, [place]], amounts.shape).ravel(),
        baseline_cost=amounts.ravel(),
        ratio=ratios.ravel(),
        low=low.ravel(),
        high=high.ravel(),
        outcome=outcomes.ravel(),
    )
    return table[table["baseline"] != method].reset_index(drop=True)


def head_to_head_totals(tables: Tables, method: str) -> pd.DataFrame:
    """A row for each `baseline`: the method's `wins`, `losses` and `ties`, and their `ratio`.

    That is the geometric mean over the problems that both solved, which `compared` counts. `low` and `high` are its 95%
    bootstrap interval over those problems and their seeds.

    Args:
        tables: Results, from `gb.run` or `gb.load`.
        method: Its name in the results.

    >>> import gdbench as gb
    >>> results = gb.run("boyd", ["gd", "cg"])
    >>> gb.analysis.head_to_head_totals(results, "cg")[["wins", "losses"]].values.tolist()
    [[1, 0]]
    """
    duels = head_to_head(tables, method)
    resampled = _ratios(_resampled(tables), _place_of(tables, method))
    rows = []
    for baseline, own in duels.groupby("baseline", sort=False):
        ratios = own["ratio"].to_numpy()
        compared = np.flatnonzero((ratios > 0) & (ratios < np.inf))
        ratio = low = high = np.nan
        if compared.size:
            ratio = np.exp(np.log(ratios[compared]).mean())
        if compared.size > 1 or own["low"].iloc[compared].notna().any():
            low, high = _interval(ratios[compared], resampled[:, compared, _place_of(tables, baseline)])
        counts = [int((own["outcome"] == outcome).sum()) for outcome in (Duel.WIN, Duel.LOSS, Duel.TIE)]
        rows.append((baseline, *counts, compared.size, ratio, low, high))
    return pd.DataFrame(rows, columns=["baseline", "wins", "losses", "ties", "compared", "ratio", "low", "high"])


def _interval(
    ratios: Float[np.ndarray, " problems"], resampled: Float[np.ndarray, "resamples problems"]
) -> Float[np.ndarray, " 2"]:
    """A resample of seeds that leaves a problem unsolved has no ratio there, so that of all the seeds stands in."""
    logs = np.log(np.where((resampled > 0) & (resampled < np.inf), resampled, ratios))
    draws = np.random.default_rng(0).integers(logs.shape, size=(_RESAMPLES, len(ratios), 2))
    return np.exp(np.quantile(logs[draws[..., 0], draws[..., 1]].mean(axis=1), _LEVEL))
