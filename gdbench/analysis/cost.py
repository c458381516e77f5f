"""Costs of runs, settings and methods. `scoring` says when a run has solved its problem.

Any other run costs infinity, and stays in every median. A method has solved a problem if its median cost is finite.
"""

import json
import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from gdbench._core.measures import DEFAULT_TARGET
from gdbench._core.outcomes import SOUND, STATUSES, STOPPED_BY_ROUNDING, STRANDED
from gdbench._store.tables import Tables, cached
from gdbench.analysis import scoring
from gdbench.analysis.history import curves_of, resolution, scoring_runs
from gdbench.errors import InputError

PAIR = ["problem", "method"]
SETTING = [*PAIR, "settings"]
# Why a run that neither failed nor simply needed more steps is unsolved.
OBSTACLES = ["stranded", "over_budget", "rounded"]


def target(tables: Tables) -> float:
    """The tolerance at which methods are compared: the loosest at which any run stopped, or else a default."""
    runs = tables.runs
    if (loosest := runs["tolerance"].max()) > 0:
        return float(loosest)
    return DEFAULT_TARGET["float32" if (runs["dtype"] == "float32").any() else "float64"]


def tolerances(tables: Tables) -> list[float]:
    """A few powers of ten on the way to the target, and the target."""
    last = target(tables)
    digits = math.ceil(-math.log10(last) - 1e-9)
    stride = max(math.ceil(digits / 4), 1)
    return [*(float(f"1e-{digit}") for digit in range(stride, digits, stride)), last]


def _scores(tables: Tables, runs: pd.DataFrame, levels: Sequence[float], alone: bool = False) -> scoring.Scores:
    stopped = tables.runs["tolerance"].max()
    for level in levels:
        if not (0 < level < math.inf) or level < stopped:
            least = f"at least {stopped:g}, where these runs stopped" if stopped else "positive"
            raise InputError(f"A tolerance must be {least}, and {level!r} is not.")
    numbers = runs["run"].to_numpy()
    chosen = scoring_runs(tables).take(numbers)
    return scoring.score(chosen.on_their_own() if alone else chosen, levels, partial(curves_of, tables, numbers))


def _crossings(tables: Tables, runs: pd.DataFrame, levels: Sequence[float]) -> pd.DataFrame:
    """A row for each of `runs` and `levels`, with `cost` and `steps` at the first step that is good enough."""
    scores = _scores(tables, runs, levels)
    table = runs[["run", *SETTING, "seed", "status"]].take(np.arange(len(runs)).repeat(len(levels)))
    tolerance = np.tile(np.array(levels, float), len(runs))
    return table.assign(tolerance=tolerance, cost=scores.cost.ravel(), steps=scores.steps.ravel())


@cached
def scored(tables: Tables, role: str = "final", alone: bool = False) -> pd.DataFrame:
    """The runs of one role, with `cost` and `solved_at` (a step) for the target, how near they `reached`, and why not.

    With `alone`, each is judged by its own measure, as if there were no other run.
    """
    runs = tables.runs.assign(resolution=resolution(tables.runs), allowed=scoring_runs(tables).allowed)
    runs = runs[runs["role"] == role]
    scores = _scores(tables, runs, [target(tables)], alone)
    unsolved = np.isinf(scores.cost[:, 0])
    return runs.assign(
        cost=scores.cost[:, 0],
        solved_at=scores.steps[:, 0],
        reached=np.maximum(scores.reached, runs["resolution"]).fillna(np.inf),
        stranded=unsolved & ~scores.rounded & (scores.stranded | (runs["reason"] == STRANDED)),
        over_budget=scores.over_budget,
        rounded=unsolved & (scores.rounded | runs["reason"].str.startswith(STOPPED_BY_ROUNDING).astype(bool)),
    )


def best_settings(runs: pd.DataFrame, within: list[str]) -> pd.DataFrame:
    """In each group, the setting with the least median cost, or failing that the one that got furthest."""
    keys = list(dict.fromkeys([*within, "settings"]))
    medians = runs.groupby(keys, sort=False)[["cost", "reached"]].median().reset_index()
    return medians.sort_values(["cost", "reached"], kind="stable").drop_duplicates(within).sort_index()


@cached
def chosen_runs(tables: Tables) -> pd.DataFrame:
    """The rows of `scored` that belong to each method's best setting on each problem."""
    runs = scored(tables)
    best = pd.MultiIndex.from_frame(best_settings(runs, PAIR)[SETTING])
    return runs[pd.MultiIndex.from_frame(runs[SETTING]).isin(best)]


def run_costs(tables: Tables, tolerances: Sequence[float] | None = None) -> pd.DataFrame:
    """A row for each run of a chosen setting and each tolerance, by default the target: `cost` and `steps`."""
    runs = chosen_runs(tables)
    if tolerances is None or list(tolerances) == [target(tables)]:
        found = runs[["run", *SETTING, "seed", "status"]].assign(
            tolerance=target(tables), cost=runs["cost"], steps=runs["solved_at"]
        )
    else:
        found = _crossings(tables, runs, list(dict.fromkeys(tolerances)))
    return found.reset_index(drop=True)


def _over_seeds(costs: pd.DataFrame, index: pd.MultiIndex) -> pd.DataFrame:
    """Every row of `index` gets an answer, so a pair that is missing is unsolved like any other."""
    groups = costs.assign(solved=costs["cost"] < np.inf).groupby(index.names)
    table = groups.agg(
        seeds=("cost", "size"), solved_seeds=("solved", "sum"), cost=("cost", "median"), steps=("steps", "median")
    )
    table["low"] = groups["cost"].quantile(0.25, interpolation="lower")
    table["high"] = groups["cost"].quantile(0.75, interpolation="higher")
    table = table.reindex(index).fillna({"seeds": 0, "solved_seeds": 0}).fillna(np.inf)
    table = table.astype({"seeds": int, "solved_seeds": int, "cost": float}).assign(solved=table["cost"] < np.inf)
    return table[["solved", "cost", "low", "high", "steps", "seeds", "solved_seeds"]]


def _pairs(tables: Tables, **more: Sequence[float]) -> pd.MultiIndex:
    levels = [list(tables.manifest.problems), list(tables.manifest.methods), *more.values()]
    return pd.MultiIndex.from_product(levels, names=[*PAIR, *more])


def cost_to_tolerance(tables: Tables, levels: Sequence[float] | None = None) -> pd.DataFrame:
    """A row for each problem, method and tolerance: the median `cost` and `steps`, and the quartiles of cost.

    The quartiles `low` and `high` round outward, so with up to four seeds they are the best and the worst.
    """
    levels = list(dict.fromkeys(tolerances(tables) if levels is None else levels))
    return _over_seeds(run_costs(tables, levels), _pairs(tables, tolerance=levels)).reset_index()


@cached
def chosen_settings(tables: Tables) -> pd.DataFrame:
    """A row for each problem and method: the setting that stands for it, and how that did at the target.

    `chosen_by` is "tuning" (on other seeds), "grid" (on the seeds that are reported) or "given". `status` is the
    worst of any seed, or "missing", and the columns named after statuses count seeds. So do `stranded`,
    `over_budget` and `rounded`: seeds that ended with a small gradient above the minimum, that needed more passes than
    the others had, and that rounding stopped short.
    """
    runs, index = chosen_runs(tables), _pairs(tables)
    severity = runs["status"].map({status: rank for rank, status in enumerate(STATUSES)})
    worst = runs.assign(severity=severity).sort_values("severity", kind="stable")
    worst = worst.drop_duplicates(PAIR, keep="last").set_index(PAIR).reindex(index)
    words = worst[["settings", "status", "reason", "knows", "note"]].fillna({"status": "missing"}).fillna("")
    choices = scored(tables).groupby(PAIR)["settings"].nunique().reindex(index)
    timed = runs["seconds"] * (runs["cost"] / runs["passes"]).fillna(1)
    medians = runs.assign(seconds=timed.where(runs["cost"] < np.inf, np.inf).where(runs["seconds"].notna()))
    medians = medians.assign(value=runs["value"].where(runs["status"].isin(SOUND), np.inf))
    medians = medians.groupby(PAIR)[["reached", "value", "seconds", "learning_rate"]].median()
    medians = medians.reindex(index)
    counts = (
        runs[[*PAIR, *OBSTACLES]]
        .assign(**{status: runs["status"] == status for status in STATUSES})
        .groupby(PAIR)
        .sum()
    )
    parts = [
        words.assign(chosen_by=np.select([choices > 1, worst["tuned"].eq(True)], ["grid", "tuning"], "given")),
        _over_seeds(run_costs(tables), index),
        medians.fillna({"reached": np.inf}),
        counts.reindex(index, fill_value=0),
    ]
    return pd.concat(parts, axis=1).reset_index()


def settings_text(settings: str, digits: int = 3, without: str | None = None) -> str:
    """The JSON of `runs.settings` as `name=value, ...`."""
    return ", ".join(
        f"{name}={value:.{digits}g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in json.loads(settings or "{}").items()
        if name != without
    )
