"""What it cost to find each method's setting, and how much the choice mattered."""

import numpy as np
import pandas as pd

from gdbench._core.outcomes import RATE_NAMES, Role
from gdbench._store.tables import Tables, cached
from gdbench.analysis.cost import PAIR, SETTING, best_settings, chosen_runs, scored, settings_text

# A recorded measure has no natural zero, so a rate is about as good as the best if it ends within this share of it.
NEAR_BEST = 0.1


def _searched(tables: Tables) -> pd.DataFrame:
    """The runs on which a choice was made: trials of automatic tuning, and the settings of a grid."""
    final = scored(tables)
    in_grid = final.groupby(PAIR)["settings"].transform("nunique") > 1
    trials = scored(tables, Role.TUNING)
    return pd.concat([trials, final[in_grid]]).sort_index()


@cached
def sensitivity(tables: Tables) -> pd.DataFrame:
    """The median `cost` and measure `reached` at each `learning_rate` tried, with any other settings at their best.

    `others` has those settings, `chosen` marks the row whose setting was, and `role` is "tuning" on the tuning seeds.
    The pairs that are marked `by_end` are tuned on their `shortfall` at the end of the budget. It is `reached`, or
    the recorded measure (1 − x for an accuracy). A held-out measure is read on the half of the rows that tuning sees.

    Args:
        tables: Results, from `gb.run` or `gb.load`.

    >>> import gdbench as gb, optax
    >>> results = gb.run("boyd", gb.from_optax(optax.sgd, learning_rate=[0.05, 0.1]))
    >>> gb.analysis.sensitivity(results)["learning_rate"].tolist()
    [0.05, 0.1]
    """
    runs = _searched(tables).query("learning_rate > 0")
    # A tuned method's final runs are on other seeds than its trials, so they would not be comparable.
    runs = runs[(runs["role"] == Role.TUNING) | ~runs["tuned"]]
    keys = [*PAIR, "learning_rate"]
    table = best_settings(runs, keys)
    kinds = runs.drop_duplicates(PAIR)[[*PAIR, "by_end", "measure", "role"]]
    table = table.merge(kinds, on=PAIR, how="left")
    is_recorded = ~table["measure"].isin(["gap", "gradient"])
    table["shortfall"] = table["reached"].mask(is_recorded, table["to_choose_by"])
    rates_tried = table.groupby(PAIR)["learning_rate"].transform("size")
    table = table[rates_tried > 1]
    pair_number = table.groupby(PAIR, sort=False).ngroup()
    table = table.assign(pair=pair_number).sort_values(["pair", "learning_rate"])
    chosen = pd.MultiIndex.from_frame(chosen_runs(tables)[SETTING])
    table["chosen"] = pd.MultiIndex.from_frame(table[SETTING]).isin(chosen)
    table["others"] = [settings_text(each, digits=10, without=("step", *RATE_NAMES)) for each in table["settings"]]
    columns = ["cost", "reached", "by_end", "measure", "shortfall", "others", "chosen", "role"]
    return table[[*keys, *columns]].reset_index(drop=True)


def tuning_cost(tables: Tables) -> pd.DataFrame:
    """For each method that had a choice on a problem: the `settings` tried, and their `runs` and `passes` in all.

    `overhead` is those passes over the median passes of a chosen run. `window` is the largest learning rate over the
    smallest, among those that cost at most twice the best: the wider, the less tuning matters. For a pair that is
    ranked by its end, they are those that end within twice the best gap, or a tenth of the best recorded measure.

    Args:
        tables: Results, from `gb.run` or `gb.load`.

    >>> import gdbench as gb, optax
    >>> results = gb.run("boyd", gb.from_optax(optax.sgd, learning_rate=[0.05, 0.1]))
    >>> gb.analysis.tuning_cost(results)["settings"].tolist()
    [2]
    """
    searches = _searched(tables).groupby(PAIR, sort=False)
    table = searches.agg(settings=("settings", "nunique"), runs=("run", "size"), passes=("passes", "sum"))

    chosen_passes = chosen_runs(tables).groupby(PAIR)["passes"].median().replace(0, np.nan)
    table["overhead"] = table["passes"] / chosen_passes.reindex(table.index)

    good_rates = _nearly_best(sensitivity(tables)).groupby(PAIR)["learning_rate"]
    table["window"] = (good_rates.max() / good_rates.min()).reindex(table.index)
    return table.reset_index()


def _nearly_best(rates: pd.DataFrame) -> pd.DataFrame:
    """The rows of `sensitivity` that are within their pair's window."""
    rates = rates.assign(amount=rates["cost"].mask(rates["by_end"], rates["shortfall"])).query("amount < inf")
    least = rates.groupby(PAIR)["amount"].transform("min")
    leeway = np.where(rates["measure"].isin(["gap", "gradient"]), 1, NEAR_BEST)
    return rates[rates["amount"] <= least + leeway * least.abs()]
