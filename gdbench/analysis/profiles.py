"""Comparisons across problems: profiles, and one ranking."""

import numpy as np
import pandas as pd

from gdbench._store.tables import Tables
from gdbench.analysis.cost import PAIR, chosen_runs, chosen_settings, cost_to_tolerance, run_costs, target

# An unsolved problem is charged this many times its budget, or its dearest solution if that is more.
PENALTY = 2
_RESAMPLES = 1000
_CELLS_AT_ONCE = 2_000_000


def _shape(tables: Tables) -> tuple[int, int]:
    return len(tables.manifest.problems), len(tables.manifest.methods)


def _costs(tables: Tables, tolerance: float | None) -> np.ndarray:
    """Median costs, as (problems, methods)."""
    table = cost_to_tolerance(tables, [target(tables) if tolerance is None else tolerance])
    return table["cost"].to_numpy().reshape(_shape(tables))


def _ran(tables: Tables) -> np.ndarray:
    """Marks the pairs that were not skipped, as (problems, methods)."""
    return (chosen_settings(tables)["status"] != "skipped").to_numpy().reshape(_shape(tables))


def _mean_where(values: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """The mean over the problems that count, which are on the last axis but one. NaN if none does."""
    with np.errstate(invalid="ignore"):
        return np.where(counted, values, 0).sum(axis=-2) / counted.sum(axis=-2)


def _ratios(costs: np.ndarray) -> np.ndarray:
    """Each cost over the least along the last axis. A start that is already a solution costs everyone nothing."""
    best = costs.min(axis=-1, keepdims=True, initial=np.inf)
    with np.errstate(all="ignore"):
        return np.where(np.isinf(costs), np.inf, np.where(best > 0, costs / best, 1.0))


def _profile(tables: Tables, values: np.ndarray, name: str, first: float) -> pd.DataFrame:
    rows = [
        (method, x, np.sum(column <= x) / max(ran, 1))
        for method, column, ran in zip(tables.manifest.methods, values.T, _ran(tables).sum(axis=0), strict=True)
        for x in np.unique([first, *column[np.isfinite(column)]])
    ]
    return pd.DataFrame(rows, columns=["method", name, "share"])


def performance_profile(tables: Tables, tolerance: float | None = None) -> pd.DataFrame:
    """Dolan and Moré's: the `share` of problems that a method solves within `ratio` times the least cost.

    A problem on which it was skipped does not count. There is a row at ratio 1 and at each jump.
    """
    return _profile(tables, _ratios(_costs(tables, tolerance)), "ratio", 1.0)


def data_profile(tables: Tables, tolerance: float | None = None) -> pd.DataFrame:
    """The `share` of the problems it ran on that a method solves within `passes`, with a row at 0 and at each jump."""
    return _profile(tables, _costs(tables, tolerance), "passes", 0.0)


def ranking(tables: Tables, tolerance: float | None = None, seed: int = 0) -> pd.DataFrame:
    """A row for each method, best first.

    `score` is the geometric mean of its cost over the least cost, on the problems that it ran on and that any method
    solved. `low` and `high` are its 95% bootstrap interval over problems and seeds, and `first` is the share of
    resamples that it wins. `solved`, `ran` and `fastest` count problems. `reached`, the median distance from the goal
    at the end of the budget, breaks ties.
    """
    costs, chosen, ran = _costs(tables, tolerance), chosen_settings(tables), _ran(tables)
    contested = np.isfinite(costs).any(axis=1)
    charge = PENALTY * np.fmax(_budgets(tables), np.where(np.isfinite(costs), costs, 0).max(axis=1, initial=0))
    table = pd.DataFrame({"method": list(tables.manifest.methods)}).assign(
        solved=np.isfinite(costs).sum(axis=0),
        ran=ran.sum(axis=0),
        problems=len(costs),
        fastest=(_ratios(costs) == 1).sum(axis=0),
        **dict.fromkeys(("score", "low", "high", "first"), np.nan),
    )
    reached = chosen[chosen["status"] != "skipped"].groupby("method")["reached"].median()
    table["reached"] = table["method"].map(reached).astype(float).fillna(np.inf)
    if contested.any():
        counted = ran[contested]
        table["score"] = np.exp(_mean_where(_log_ratios(costs, charge)[contested], counted))
        if contested.sum() > 1 or chosen["seeds"].max() > 1:
            random = np.random.default_rng(seed)
            logs = _log_ratios(_resampled(tables, tolerance, random), charge)[:, contested]
            picks = random.integers(logs.shape[:2], size=(_RESAMPLES, contested.sum(), 2))
            scores = np.array([_mean_where(logs[tuple(pick.T)], counted[pick[:, 1]]) for pick in picks])
            table[["low", "high"]] = np.exp(pd.DataFrame(scores).quantile([0.025, 0.975]).T.to_numpy())
            wins = scores == np.nanmin(scores, axis=1, keepdims=True)
            table["first"] = (wins / wins.sum(axis=1, keepdims=True)).mean(axis=0)
    # Once a method has solved something, how far it overshot the tolerance is no merit.
    order = pd.DataFrame(
        {
            "score": table["score"].fillna(np.inf).round(10),
            "unsolved": -table["solved"],
            "reached": table["reached"].where(table["solved"] == 0, 0),
        }
    )
    table.insert(0, "rank", order.groupby(list(order)).ngroup().rank(method="min").astype(int))
    return table.sort_values("rank", kind="stable", ignore_index=True)


def _budgets(tables: Tables) -> np.ndarray:
    """For each problem, the passes that one evaluation a step would have made."""
    runs = chosen_runs(tables)
    each = runs["budget"] * tables.stored["fraction"].loc[runs.index]
    return each.groupby(runs["problem"]).max().reindex(tables.manifest.problems).to_numpy(float)


def _log_ratios(costs: np.ndarray, charge: np.ndarray) -> np.ndarray:
    return np.log(_ratios(np.where(np.isinf(costs), charge[:, None], costs)))


def _resampled(tables: Tables, tolerance: float | None, random: np.random.Generator) -> np.ndarray:
    """Median costs as (resamples, problems, methods). Methods share their starts, so they share the draws."""
    runs = run_costs(tables, None if tolerance is None else [tolerance])
    pairs = pd.MultiIndex.from_product([list(tables.manifest.problems), list(tables.manifest.methods)])
    sizes = runs.groupby(PAIR).size().reindex(pairs, fill_value=0).to_numpy()
    costs = np.append(runs["cost"].to_numpy(), np.inf)
    starts = np.where(sizes > 0, sizes.cumsum() - sizes, len(costs) - 1).reshape(*_shape(tables), 1)
    count = int(np.clip(_CELLS_AT_ONCE // (sizes.size * sizes.max()), 20, _RESAMPLES))
    draws = random.random((count, len(starts), 1, sizes.max()))
    return np.median(costs[starts + (draws * sizes.reshape(starts.shape)).astype(int)], axis=-1)
