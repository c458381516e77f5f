"""Comparisons across problems: profiles, and one ranking."""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from gdbench._core.outcomes import Status
from gdbench._store.tables import Tables
from gdbench.analysis.cost import PAIR, all_pairs, chosen_runs, chosen_settings, cost_to_tolerance, run_costs, target

# An unsolved problem is charged this many times its budget, or its dearest solution if that is more.
PENALTY = 2
_RESAMPLES = 1000
# The seeds are resampled fewer times where that would take more numbers than this, but never under 20 times.
_CELLS_AT_ONCE = 2_000_000
_FEWEST_RESAMPLES = 20

_PerPair = Float[np.ndarray, "*resamples problems methods"]
_PerProblem = Float[np.ndarray, " problems"]
_PairMask = Bool[np.ndarray, "problems methods"]


def performance_profile(tables: Tables, tolerance: float | None = None) -> pd.DataFrame:
    """Dolan and Moré's profile: the `share` of problems that a method solves within `ratio` times the least cost.

        share(τ) = #{problems p : cost(p, method) ≤ τ · least cost(p)} / #{problems that the method ran on}

    There is a row at ratio 1 and at each jump.

    Args:
        tables: Results, from `gb.run` or `gb.load`.
        tolerance: By default, the target.

    >>> import gdbench as gb
    >>> results = gb.run("boyd", ["gd", "nesterov"])
    >>> gb.analysis.performance_profile(results).query("ratio == 1")["share"].tolist()
    [0.0, 1.0]
    """
    ratios = _ratios(_costs(tables, tolerance))
    return _profile(tables, ratios, "ratio", first=1.0)


def data_profile(tables: Tables, tolerance: float | None = None) -> pd.DataFrame:
    """Moré and Wild's profile: the `share` of problems that a method solves within a budget of `passes`.

        share(n) = #{problems p : cost(p, method) ≤ n} / #{problems that the method ran on}

    There is a row at 0 passes and at each jump.

    Args:
        tables: Results, from `gb.run` or `gb.load`.
        tolerance: By default, the target.

    >>> import gdbench as gb
    >>> results = gb.run("boyd", ["gd", "nesterov"])
    >>> gb.analysis.data_profile(results).query("method == 'gd'")["share"].tolist()
    [0.0, 1.0]
    """
    return _profile(tables, _costs(tables, tolerance), "passes", first=0.0)


def ranking(tables: Tables, tolerance: float | None = None, seed: int = 0) -> pd.DataFrame:
    """A row for each method, best first.

        score = exp(mean over problems p of log(cost(p, method) / least cost(p)))

    The mean is over the problems that the method ran on and that any method solved. One that it did not solve is
    charged twice the budget, or twice the dearest solution if that is more. `low` and `high` are the score's 95%
    bootstrap interval over problems and seeds, and `first` is the share of resamples that the method wins.
    On a stochastic problem, or with a recorded column as the measure, the shortfall at the end of the budget takes the
    place of the cost, and a failure is charged twice the worst of any run.
    `solved`, `ran` and `fastest` count problems. `reached`, the median distance from the goal at the end of the
    budget, breaks ties.

    Args:
        tables: Results, from `gb.run` or `gb.load`.
        tolerance: By default, the target.
        seed: Seeds the bootstrap.

    >>> import gdbench as gb
    >>> results = gb.run("boyd", ["gd", "nesterov"])
    >>> gb.analysis.ranking(results)["method"].tolist()
    ['nesterov', 'gd']
    """
    costs = _costs(tables, tolerance)
    chosen = chosen_settings(tables)
    ran = _ran(tables)
    by_end = chosen["by_end"].to_numpy().reshape(_shape(tables)).any(axis=1)
    amounts = np.where(by_end[:, None], chosen["shortfall"].to_numpy().reshape(_shape(tables)), costs)
    table = pd.DataFrame({"method": list(tables.manifest.methods)}).assign(
        solved=np.isfinite(costs).sum(axis=0),
        ran=ran.sum(axis=0),
        problems=len(costs),
        fastest=(_ratios(amounts) == 1).sum(axis=0),
        score=np.nan,
        low=np.nan,
        high=np.nan,
        first=np.nan,
    )
    reached = chosen[chosen["status"] != Status.SKIPPED].groupby("method")["reached"].median()
    table["reached"] = table["method"].map(reached).astype(float).fillna(np.inf)

    contested = np.isfinite(amounts).any(axis=1)
    if contested.any():
        charge = _charge(tables, amounts)
        counted = ran[contested]
        log_ratios = _log_ratios(amounts, charge)[contested]
        table["score"] = np.exp(_mean_over_problems(log_ratios, counted))
        if contested.sum() > 1 or chosen["seeds"].max() > 1:
            random = np.random.default_rng(seed)
            resampled = _log_ratios(resample_seeds(tables, tolerance, random), charge)
            log_scores = _resample_problems(resampled[:, contested], counted, random)
            interval = pd.DataFrame(log_scores).quantile([0.025, 0.975])
            table[["low", "high"]] = np.exp(interval.T.to_numpy())
            table["first"] = _share_of_wins(log_scores)

    table.insert(0, "rank", _ranks(table, np.where(np.isfinite(costs) & by_end[:, None], costs, 0).sum(axis=0)))
    return table.sort_values("rank", kind="stable", ignore_index=True)


def _shape(tables: Tables) -> tuple[int, int]:
    return len(tables.manifest.problems), len(tables.manifest.methods)


def _costs(tables: Tables, tolerance: float | None) -> _PerPair:
    """The median costs."""
    if tolerance is None:
        tolerance = target(tables)
    table = cost_to_tolerance(tables, [tolerance])
    return table["cost"].to_numpy().reshape(_shape(tables))


def _ran(tables: Tables) -> _PairMask:
    """Marks the pairs that were not skipped."""
    ran = chosen_settings(tables)["status"] != Status.SKIPPED
    return ran.to_numpy().reshape(_shape(tables))


def _ratios(costs: _PerPair) -> _PerPair:
    """Each cost over the least on its problem. Where the start is already a solution, every ratio is 1."""
    least = costs.min(axis=-1, keepdims=True, initial=np.inf)
    with np.errstate(all="ignore"):
        ratios = np.where(least > 0, costs / least, 1.0)
    return np.where(np.isinf(costs), np.inf, ratios)


def _profile(tables: Tables, values: _PerPair, name: str, first: float) -> pd.DataFrame:
    """Each method's cumulative distribution of `values`, at `first` and at each finite value."""
    problem_counts = _ran(tables).sum(axis=0)
    rows = []
    for method, column, problem_count in zip(tables.manifest.methods, values.T, problem_counts, strict=True):
        jumps = np.unique([first, *column[np.isfinite(column)]])
        for jump in jumps:
            share = np.sum(column <= jump) / max(problem_count, 1)
            rows.append((method, jump, share))
    return pd.DataFrame(rows, columns=["method", name, "share"])


def _charge(tables: Tables, amounts: _PerPair) -> _PerProblem:
    """What it costs to fail on each problem."""
    runs = chosen_runs(tables)
    worst = tables.stored["allowance"].loc[runs.index].mask(runs["by_end"], runs["shortfall"])
    worst = worst.where(np.isfinite(worst)).groupby(runs["problem"]).max().reindex(tables.manifest.problems)
    dearest = np.where(np.isfinite(amounts), amounts, 0).max(axis=1, initial=0)
    return PENALTY * np.fmax(worst.to_numpy(float), dearest)


def _log_ratios(costs: _PerPair, charge: _PerProblem) -> _PerPair:
    charged = np.where(np.isinf(costs), charge[:, None], costs)
    return np.log(_ratios(charged))


def _mean_over_problems(values: _PerPair, counted: _PairMask) -> Float[np.ndarray, " methods"]:
    """Each method's mean over the problems that are `counted` for it, or NaN if none is."""
    with np.errstate(invalid="ignore"):
        return np.where(counted, values, 0).sum(axis=-2) / counted.sum(axis=-2)


def resample_seeds(tables: Tables, tolerance: float | None, random: np.random.Generator) -> _PerPair:
    """The median costs or shortfalls of resampled seeds. Methods share their starts, so they share the draws."""
    runs = run_costs(tables, None if tolerance is None else [tolerance])
    seed_counts = runs.groupby(PAIR).size().reindex(all_pairs(tables), fill_value=0).to_numpy()
    most_seeds = seed_counts.max()

    # Each pair's runs are together. A pair that has none reads an infinite cost, which is put at the end.
    chosen = chosen_runs(tables)
    costs = np.append(np.where(chosen["by_end"], chosen["shortfall"], runs["cost"]), np.inf)
    starts = np.where(seed_counts > 0, seed_counts.cumsum() - seed_counts, len(costs) - 1)
    starts = starts.reshape(*_shape(tables), 1)

    affordable = _CELLS_AT_ONCE // (seed_counts.size * most_seeds)
    resamples = int(np.clip(affordable, _FEWEST_RESAMPLES, _RESAMPLES))
    draws = random.random((resamples, len(starts), 1, most_seeds))
    seeds = (draws * seed_counts.reshape(starts.shape)).astype(int)
    return np.median(costs[starts + seeds], axis=-1)


def _resample_problems(
    log_ratios: _PerPair, counted: _PairMask, random: np.random.Generator
) -> Float[np.ndarray, "resamples methods"]:
    """The log scores of resampled problems, each of which comes with one of the resamples of its seeds."""
    seed_resamples, problem_count, _ = log_ratios.shape
    draws = random.integers((seed_resamples, problem_count), size=(_RESAMPLES, problem_count, 2))
    log_scores = []
    for draw in draws:
        seeds, problems = draw.T
        log_scores.append(_mean_over_problems(log_ratios[seeds, problems], counted[problems]))
    return np.array(log_scores)


def _share_of_wins(scores: Float[np.ndarray, "resamples methods"]) -> Float[np.ndarray, " methods"]:
    """Methods that tie in a resample share its win."""
    wins = scores == np.nanmin(scores, axis=1, keepdims=True)
    return (wins / wins.sum(axis=1, keepdims=True)).mean(axis=0)


def _ranks(table: pd.DataFrame, unscored_costs: Float[np.ndarray, " methods"]) -> pd.Series:
    """Ranks by score, then by problems solved, then by costs that are in no score, and then by how far a method got.

    Equal methods share a rank.
    """
    keys = pd.DataFrame(
        {
            "score": table["score"].fillna(np.inf).round(10),
            "unsolved": -table["solved"],
            "cost": unscored_costs,
            # Once a method has solved something, how far it overshot the tolerance is no merit.
            "reached": table["reached"].where(table["solved"] == 0, 0),
        }
    )
    places = keys.groupby(list(keys)).ngroup()
    return places.rank(method="min").astype(int)
