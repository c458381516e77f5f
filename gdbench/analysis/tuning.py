"""What it cost to find each method's setting, and how much the choice mattered."""

import numpy as np
import pandas as pd

from gdbench._store.tables import Tables, cached
from gdbench.analysis.cost import PAIR, best_settings, chosen_runs, scored


def _searched(tables: Tables) -> pd.DataFrame:
    """The runs on which a choice was made: trials of automatic tuning, and the settings of a grid."""
    final = scored(tables)
    grid = final[final.groupby(PAIR)["settings"].transform("nunique") > 1]
    return pd.concat([scored(tables, "tuning"), grid]).sort_index()


@cached
def sensitivity(tables: Tables) -> pd.DataFrame:
    """The median `cost` and measure `reached` at each `learning_rate` tried, with any other settings at their best."""
    runs, keys = _searched(tables).query("learning_rate > 0"), [*PAIR, "learning_rate"]
    # A tuned method's final runs are on other seeds than its trials, so they would not be comparable.
    runs = runs[(runs["role"] == "tuning") | ~runs["tuned"]]
    table = best_settings(runs, keys)
    table = table[table.groupby(PAIR)["learning_rate"].transform("size") > 1]
    table = table.assign(pair=table.groupby(PAIR, sort=False).ngroup()).sort_values(["pair", "learning_rate"])
    return table[[*keys, "cost", "reached"]].reset_index(drop=True)


def tuning_cost(tables: Tables) -> pd.DataFrame:
    """For each method that had a choice on a problem: the `settings` tried, and their `runs` and `passes` in all.

    `overhead` is those passes over the median passes of a chosen run. `window` is the largest learning rate over the
    smallest, among those that cost at most twice the best: the wider, the less tuning matters.
    """
    table = _searched(tables).groupby(PAIR, sort=False)
    table = table.agg(settings=("settings", "nunique"), runs=("run", "size"), passes=("passes", "sum"))
    rates = sensitivity(tables).query("cost < inf")
    near = rates[rates["cost"] <= 2 * rates.groupby(PAIR)["cost"].transform("min")].groupby(PAIR)["learning_rate"]
    one = chosen_runs(tables).groupby(PAIR)["passes"].median().replace(0, np.nan)
    return table.assign(
        overhead=table["passes"] / one.reindex(table.index), window=(near.max() / near.min()).reindex(table.index)
    ).reset_index()
