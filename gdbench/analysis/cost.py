"""Costs of runs, settings and methods. `scoring` says when a run has solved its problem.

Any other run costs infinity, and stays in every median. A method has solved a problem if its median cost is finite.
"""

import json
import math
from collections.abc import Collection, Sequence
from enum import StrEnum, auto
from functools import partial

import numpy as np
import pandas as pd

from gdbench._core.measures import DEFAULT_TARGET, shortfall
from gdbench._core.outcomes import SOUND, STATUSES, STOPPED_BY_ROUNDING, STRANDED, Role
from gdbench._store.tables import Tables, cached
from gdbench.analysis import scoring
from gdbench.analysis.history import curves_of, resolution, scoring_runs
from gdbench.errors import InputError

PAIR = ["problem", "method"]
SETTING = [*PAIR, "settings"]
# Why a run that neither failed nor simply needed more steps is unsolved.
OBSTACLES = ["stranded", "over_budget", "rounded"]
# The status of a problem and a method that have no run.
NO_RUN = "missing"

_CLOSEST = 0.01
_RUN_COLUMNS = ["run", *SETTING, "seed", "status"]


class ChosenBy(StrEnum):
    """How a method got its setting: by tuning on other seeds, as the best of a grid, or from the user."""

    TUNING = auto()
    GRID = auto()
    GIVEN = auto()


def target(tables: Tables) -> float:
    """The tolerance at which methods are compared: the loosest at which any run stopped, or else a default.

    Args:
        tables: Results, from `gb.run` or `gb.load`.

    >>> import gdbench as gb
    >>> results = gb.run("boyd", ["gd", "nesterov"])
    >>> gb.analysis.target(results)
    1e-08
    """
    runs = tables.runs
    loosest = runs["tolerance"].max()
    if loosest > 0:
        return float(loosest)
    if (runs["dtype"] == "float32").any():
        return DEFAULT_TARGET["float32"]
    return DEFAULT_TARGET["float64"]


def tolerances(tables: Tables) -> list[float]:
    """Up to three powers of ten on the way to the target, and the target.

    Args:
        tables: Results, from `gb.run` or `gb.load`.

    >>> import gdbench as gb
    >>> results = gb.run("boyd", ["gd", "nesterov"])
    >>> gb.analysis.tolerances(results)
    [0.01, 0.0001, 1e-06, 1e-08]
    """
    last = target(tables)
    digits = math.ceil(-math.log10(last) - 1e-9)
    stride = max(math.ceil(digits / 4), 1)
    on_the_way = [float(f"1e-{digit}") for digit in range(stride, digits, stride)]
    return [*on_the_way, last]


def _scores(tables: Tables, runs: pd.DataFrame, levels: Sequence[float], alone: bool = False) -> scoring.Scores:
    stopped_at = tables.runs["tolerance"].where(~tables.stored["must_stay"], 0).max()
    for level in levels:
        if not (0 < level < math.inf) or level < stopped_at:
            requirement = "positive"
            if stopped_at:
                requirement = f"at least {stopped_at:g}, where these runs stopped"
            raise InputError(f"A tolerance must be {requirement}, and {level!r} is not.")
    numbers = runs["run"].to_numpy()
    chosen = scoring_runs(tables).take(numbers)
    if alone:
        chosen = chosen.on_their_own()
    return scoring.score(chosen, levels, partial(curves_of, tables, numbers))


def _crossings(tables: Tables, runs: pd.DataFrame, levels: Sequence[float]) -> pd.DataFrame:
    """A row for each of `runs` and `levels`, with `cost` and `steps` at the first step that is good enough."""
    scores = _scores(tables, runs, levels)
    positions = np.arange(len(runs)).repeat(len(levels))
    table = runs[_RUN_COLUMNS].take(positions)
    tolerance = np.tile(np.array(levels, float), len(runs))
    return table.assign(tolerance=tolerance, cost=scores.cost.ravel(), steps=scores.steps.ravel())


@cached
def scored(tables: Tables, role: Role = Role.FINAL, alone: bool = False) -> pd.DataFrame:
    """The runs of one role, scored at the target.

    It adds their `cost`, the step that they were `solved_at`, how near they `reached`, and a column for each of the
    `OBSTACLES`. With `alone`, each run is judged by its own measure, as if there were no other run.
    """
    runs = tables.runs.assign(resolution=resolution(tables.runs), allowed=scoring_runs(tables).allowed)
    runs = runs.assign(by_end=scoring_runs(tables).by_end)
    runs = runs[runs["role"] == role]
    scores = _scores(tables, runs, [target(tables)], alone)
    unsolved = np.isinf(scores.cost[:, 0])
    stranded = scores.stranded | (runs["reason"] == STRANDED)
    rounded = scores.rounded | runs["reason"].str.startswith(STOPPED_BY_ROUNDING).astype(bool)
    ends = np.where(scores.at_floor, -np.inf, scores.tuning_shortfall)
    runs = runs.assign(
        cost=scores.cost[:, 0],
        solved_at=scores.steps[:, 0],
        reached=np.maximum(scores.reached, runs["resolution"]).fillna(np.inf),
        stranded=unsolved & ~scores.rounded & stranded,
        over_budget=scores.over_budget,
        rounded=unsolved & rounded,
        measured=scores.measured,
        at_floor=scores.at_floor,
        value=runs["value"].mask(runs["by_end"], scores.value),
        to_choose_by=np.where(runs["by_end"], ends, scores.cost[:, 0]),
    )
    held_out = {name: np.where(np.isnan(ends), runs[name], ends) for name, ends in scores.held_out.items()}
    return runs.assign(shortfall=_shortfalls(runs, scores.at_floor), **held_out)


def _shortfalls(runs: pd.DataFrame, at_floor: np.ndarray) -> pd.Series:
    """How far from ideal each run ends, as a positive number, so that the runs on a problem have ratios."""
    measures = runs["measure"].to_numpy(str)
    has_column = ~runs["measure"].isin(["gap", "gradient"])
    amounts = runs["reached"].mask(has_column, shortfall(runs["measured"].to_numpy(), measures))
    by_problem = amounts.where(np.isfinite(amounts)).groupby(runs["problem"])
    least = by_problem.transform("min")
    # The run that sets the lowest value is at no distance from it, and a measure may reach 0 or be negative. So these
    # are shifted until the best is a hundredth of the way to the typical run.
    margin = _CLOSEST * (by_problem.transform("median") - least)
    margin = margin.where(margin > 0, _CLOSEST * (by_problem.transform("max") - least))
    margin = margin.where(margin > 0, 1.0)
    has_no_zero = (least <= 0) | (~has_column & (runs["solved_by"] == "lowest") & (least < margin))
    amounts = amounts.mask(has_no_zero, amounts - least + margin).fillna(np.inf)
    # Only luck sets apart the ends of runs at the floor of rounding, so their costs set their ratios.
    floor = amounts.groupby(runs["problem"]).transform("min")
    dearest = runs["cost"].where(at_floor).groupby(runs["problem"]).transform("max")
    return amounts.mask(at_floor, floor * (runs["cost"] / dearest).where(runs["cost"] > 0, 1))


def best_settings(runs: pd.DataFrame, within: list[str]) -> pd.DataFrame:
    """In each group, the setting with the least median cost or the best end, or else the one that got furthest."""
    keys = list(dict.fromkeys([*within, "settings"]))
    medians = runs.groupby(keys, sort=False)[["to_choose_by", "cost", "reached", "measured"]].median().reset_index()
    best_first = medians.sort_values(["to_choose_by", "cost", "reached"], kind="stable")
    return best_first.drop_duplicates(within).sort_index()


@cached
def chosen_runs(tables: Tables) -> pd.DataFrame:
    """The rows of `scored` that belong to each method's best setting on each problem."""
    runs = scored(tables)
    settings = pd.MultiIndex.from_frame(runs[SETTING])
    best = pd.MultiIndex.from_frame(best_settings(runs, PAIR)[SETTING])
    return runs[settings.isin(best)]


def run_costs(tables: Tables, tolerances: Sequence[float] | None = None) -> pd.DataFrame:
    """A row for each run of a chosen setting and each tolerance, with its `cost` in passes and its `steps`.

    Args:
        tables: Results, from `gb.run` or `gb.load`.
        tolerances: By default, the target. None of them may be tighter than the one at which the runs stopped.

    >>> import gdbench as gb
    >>> results = gb.run("boyd", ["gd", "nesterov"])
    >>> gb.analysis.run_costs(results).query("method == 'gd'")["steps"].tolist()
    [87.0]
    """
    runs = chosen_runs(tables)
    if tolerances is None or list(tolerances) == [target(tables)]:
        costs = runs[_RUN_COLUMNS].assign(tolerance=target(tables), cost=runs["cost"], steps=runs["solved_at"])
    else:
        costs = _crossings(tables, runs, list(dict.fromkeys(tolerances)))
    return costs.reset_index(drop=True)


def _over_seeds(costs: pd.DataFrame, index: pd.MultiIndex) -> pd.DataFrame:
    """The median and quartiles of the costs, for each row of `index`. One that has no run is unsolved."""
    groups = costs.assign(solved=costs["cost"] < np.inf).groupby(index.names)
    table = groups.agg(
        seeds=("cost", "size"),
        solved_seeds=("solved", "sum"),
        cost=("cost", "median"),
        steps=("steps", "median"),
    )
    table["low"] = groups["cost"].quantile(0.25, interpolation="lower")
    table["high"] = groups["cost"].quantile(0.75, interpolation="higher")
    table = table.reindex(index).fillna({"seeds": 0, "solved_seeds": 0}).fillna(np.inf)
    table = table.astype({"seeds": int, "solved_seeds": int, "cost": float})
    table["solved"] = table["cost"] < np.inf
    return table[["solved", "cost", "low", "high", "steps", "seeds", "solved_seeds"]]


def all_pairs(tables: Tables, **more: Sequence[float]) -> pd.MultiIndex:
    """Every problem with every method, and with every value of the further levels in `more`."""
    levels = [list(tables.manifest.problems), list(tables.manifest.methods), *more.values()]
    return pd.MultiIndex.from_product(levels, names=[*PAIR, *more])


def cost_to_tolerance(tables: Tables, levels: Sequence[float] | None = None) -> pd.DataFrame:
    """A row for each problem, method and tolerance: the median `cost` and `steps`, and the quartiles of cost.

    The quartiles `low` and `high` round outward, so with up to four seeds they are the best and the worst.

    Args:
        tables: Results, from `gb.run` or `gb.load`.
        levels: The tolerances, by default `tolerances(tables)`.

    >>> import gdbench as gb
    >>> results = gb.run("boyd", ["gd", "nesterov"])
    >>> gb.analysis.cost_to_tolerance(results).query("method == 'gd'")["steps"].tolist()
    [22.0, 44.0, 66.0, 87.0]
    """
    if levels is None:
        levels = tolerances(tables)
    levels = list(dict.fromkeys(levels))
    costs = run_costs(tables, levels)
    return _over_seeds(costs, all_pairs(tables, tolerance=levels)).reset_index()


@cached
def chosen_settings(tables: Tables) -> pd.DataFrame:
    """A row for each problem and method: the setting that stands for it, and how that did at the target.

    `chosen_by` is "tuning" (on other seeds), "grid" (on the seeds that are reported) or "given". `status` is the
    worst of any seed, or "missing". The columns named after statuses count seeds, and so do these:

    - `stranded`: it ended with a small gradient above the minimum.
    - `over_budget`: it needed more passes than the other methods had.
    - `rounded`: rounding stopped it short of the target.

    `by_end` marks the pairs that are ranked by their `shortfall` at the end of the budget, and not by their cost.
    `measured` is the measure there, if that is a recorded column. `at_floor` marks those that end at the minimum to
    rounding.

    Args:
        tables: Results, from `gb.run` or `gb.load`.

    >>> import gdbench as gb
    >>> results = gb.run("boyd", ["gd", "nesterov"])
    >>> gb.analysis.chosen_settings(results)[["method", "chosen_by", "solved"]]
         method chosen_by  solved
    0        gd     given    True
    1  nesterov     given    True
    """
    runs = chosen_runs(tables)
    index = all_pairs(tables)
    parts = [
        _descriptions(tables, runs, index),
        _over_seeds(run_costs(tables), index),
        _medians(runs, index),
        _outcome_counts(runs, index),
    ]
    return pd.concat(parts, axis=1).reset_index()


def _descriptions(tables: Tables, runs: pd.DataFrame, index: pd.MultiIndex) -> pd.DataFrame:
    """The text columns of each pair's worst run, and how its setting was chosen."""
    severity = runs["status"].map({status: rank for rank, status in enumerate(STATUSES)})
    worst_last = runs.assign(severity=severity).sort_values("severity", kind="stable")
    worst = worst_last.drop_duplicates(PAIR, keep="last").set_index(PAIR).reindex(index)
    texts = worst[["settings", "status", "reason", "knows", "note"]].fillna({"status": NO_RUN}).fillna("")

    setting_counts = scored(tables).groupby(PAIR)["settings"].nunique().reindex(index)
    is_grid = setting_counts > 1
    is_tuned = worst["tuned"].eq(True)
    chosen_by = np.select([is_grid, is_tuned], [ChosenBy.GRID.value, ChosenBy.TUNING.value], ChosenBy.GIVEN.value)
    return texts.assign(chosen_by=chosen_by)


def _medians(runs: pd.DataFrame, index: pd.MultiIndex) -> pd.DataFrame:
    # Only whole runs are timed, so the time to the target is in proportion to the passes made by then.
    seconds = runs["seconds"] * (runs["cost"] / runs["passes"]).fillna(1)
    seconds = seconds.where(runs["cost"] < np.inf, np.inf)
    seconds = seconds.where(runs["seconds"].notna())
    value = runs["value"].where(runs["status"].isin(SOUND), np.inf)
    groups = runs.assign(seconds=seconds, value=value, **_with_failures_worst(runs)).groupby(PAIR)
    columns = ["reached", "value", "seconds", "learning_rate", "held_out", "accuracy", "measured", "shortfall"]
    medians = groups[columns].median().reindex(index).fillna({"reached": np.inf, "shortfall": np.inf})
    by_end = groups["by_end"].any().reindex(index, fill_value=False)
    at_floor = groups["at_floor"].mean().gt(0.5).reindex(index, fill_value=False)
    return medians.assign(by_end=by_end, at_floor=at_floor)


def _with_failures_worst(runs: pd.DataFrame) -> dict[str, pd.Series]:
    """The recorded measures, where a seed that failed counts as the worst if any other seed has a number."""
    names = {"held_out": "held_out", "accuracy": "accuracy", "measured": runs["measure"]}
    failed = ~runs["status"].isin(SOUND)
    columns = {}
    for column, measure in names.items():
        is_accuracy = pd.Series(measure, runs.index).str.endswith("accuracy").to_numpy(bool)
        sound_values = runs[column].mask(failed)
        is_recorded = sound_values.groupby([runs["problem"], runs["method"]]).transform("count") > 0
        columns[column] = sound_values.mask(failed & is_recorded, np.where(is_accuracy, 0, np.inf))
    return columns


def _outcome_counts(runs: pd.DataFrame, index: pd.MultiIndex) -> pd.DataFrame:
    """How many seeds of each pair met each obstacle, and ended with each status."""
    has_status = {status: runs["status"] == status for status in STATUSES}
    flags = runs[[*PAIR, *OBSTACLES]].assign(**has_status)
    return flags.groupby(PAIR).sum().reindex(index, fill_value=0)


def settings_text(settings: str, digits: int = 3, without: Collection[str] = ()) -> str:
    """The JSON of `runs.settings` as `name=value, ...`, less the settings in `without`."""
    parts = []
    for name, value in json.loads(settings or "{}").items():
        if name in without:
            continue
        if isinstance(value, float):
            parts.append(f"{name}={value:.{digits}g}")
        else:
            parts.append(f"{name}={value}")
    return ", ".join(parts)
