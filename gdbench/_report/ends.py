"""What is read at the end of the budget: its names, how it is written, and which problems are ranked by it."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from gdbench._core.measures import ZEROS, shortfall
from gdbench._report.text import MISSING, number
from gdbench.analysis.cost import PAIR

# A held-out loss is clearly worse than another if it is higher by this share, and their seeds do not overlap.
_CLEARLY = 0.1
_MOST_DIGITS = 8


class Quantity(NamedTuple):
    """Something that is known at each checkpoint. `column` is its name in the steps table."""

    column: str
    words: str

    @property
    def heading(self) -> str:
        """With a capital, unless it is the user's own name for a monitor."""
        if self.words == self.column:
            return self.words
        return self.words.capitalize()

    @property
    def higher_is_better(self) -> bool:
        return self.column.endswith("accuracy")

    def shortfalls(self, values: pd.Series) -> pd.Series:
        """The values as amounts to make small."""
        return pd.Series(shortfall(values.to_numpy(float), np.array(self.column)), values.index)

    def text(self, value: float, digits: int = 3) -> str:
        if math.isnan(value):
            return MISSING
        if self.column == "accuracy":
            return f"{100 * value:.{digits}g}%"
        if digits > 3:
            return f"{value:.{digits}g}"
        return number(value)

    def against(self, first: float, second: float) -> str:
        """Such as "0.5064 against 0.5061", with enough digits to tell the two apart."""
        telling = (n for n in range(3, _MOST_DIGITS) if self.text(first, n) != self.text(second, n))
        digits = next(telling, 3)
        return f"{self.text(first, digits)} against {self.text(second, digits)}"


GAP = Quantity("gap", "relative gap")
GRADIENT = Quantity("grad_norm", "relative gradient norm")
TRAINING_LOSS = Quantity("value", "training loss")
HELD_OUT_LOSS = Quantity("held_out", "held-out loss")
ACCURACY = Quantity("accuracy", "held-out accuracy")
SHARE_OF_ZEROS = Quantity(ZEROS, "share of zeros")
HELD_OUT = (HELD_OUT_LOSS, ACCURACY)

# By what a run is solved by: what ranks it at its end, if its measure is no recorded column.
_UNRECORDED = {"gap": GAP, "gradient": GRADIENT, "lowest": TRAINING_LOSS}
# Where `chosen_settings` has each of those.
_PAIR_COLUMNS = {GAP: "reached", GRADIENT: "reached", TRAINING_LOSS: "value"}


def recorded(column: str, has_held_out: bool) -> Quantity:
    """A held-out column, or a monitor. On a problem with no held-out rows, a monitor may be named "accuracy"."""
    for quantity in HELD_OUT:
        if has_held_out and quantity.column == column:
            return quantity
    return Quantity(column, column)


def ranked_by_end(runs: pd.DataFrame) -> dict[str, Quantity]:
    """For each problem that is ranked by where its runs end, what is compared there. `runs` is `chosen_runs`."""
    quantities = {}
    with_held_out = set(runs.loc[runs["held_out"].notna(), "problem"])
    for run in runs[runs["by_end"]].drop_duplicates("problem").itertuples():
        if run.measure in ("gap", "gradient"):
            quantities[run.problem] = _UNRECORDED[run.solved_by]
        else:
            quantities[run.problem] = recorded(run.measure, run.problem in with_held_out)
    return quantities


def with_ends(pairs: pd.DataFrame, quantities: dict[str, Quantity]) -> pd.DataFrame:
    """Adds `end` to `chosen_settings`: what the pair is ranked by. If its median seed failed, it has no last values."""
    end = pd.Series(np.nan, pairs.index)
    for problem, quantity in quantities.items():
        column = _PAIR_COLUMNS.get(quantity, "measured")
        end = end.mask(pairs["problem"] == problem, pairs[column])
    has_result = np.isfinite(pairs["value"]) & pairs["held_out"].notna()
    held_out = {quantity.column: pairs[quantity.column].where(has_result) for quantity in HELD_OUT}
    return pairs.assign(end=end.where(np.isfinite(pairs["shortfall"])), **held_out)


def best_first(pairs: pd.DataFrame) -> pd.DataFrame:
    """One problem's rows of `chosen_settings`, in the order of what they are ranked by."""
    keys = ["cost", "reached"]
    if pairs["by_end"].any():
        keys = ["shortfall", *keys]
    return pairs.sort_values(keys, kind="stable")


def overfitting(pairs: pd.DataFrame, runs: pd.DataFrame) -> list[str]:
    """A line for each problem whose winner in training is clearly not the best on the held-out rows."""
    runs = runs[runs["held_out"].notna() & ~runs["measure"].isin([each.column for each in HELD_OUT])]
    losses = runs.groupby(PAIR)["held_out"]
    lows = losses.quantile(0.25, interpolation="lower")
    highs = losses.quantile(0.75, interpolation="higher")
    compared = pairs[pairs["problem"].isin(runs["problem"]) & pairs["held_out"].notna()]
    lines = []
    for problem, rows in compared.groupby("problem", sort=False):
        winner = best_first(rows).iloc[0]
        best = rows.loc[rows["held_out"].idxmin()]
        is_far_above = winner.held_out - best.held_out > _CLEARLY * abs(best.held_out)
        if is_far_above and lows[problem, winner.method] > highs[problem, best.method]:
            losses_text = HELD_OUT_LOSS.against(winner.held_out, best.held_out)
            lines.append(
                f"On {problem}, {winner.method} wins in training, but {best.method} does better on the held-out rows: "
                f'their losses there are {losses_text}. To tune and rank by that, use measure="held_out".'
            )
    return lines
