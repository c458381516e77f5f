"""Which method won and by how much, where some problems are ranked by where their runs end."""

import numpy as np
import pandas as pd

from gdbench._report.findings import Findings, why_unscored
from gdbench._report.text import number
from gdbench.errors import counted

# A smaller ratio says less than the two numbers do.
_TELLING_RATIO = 1.1


def standing(found: Findings, best: pd.Series) -> str:
    """How the first row of the ranking did, and by what it was ranked."""
    if len(found.problems) == 1:
        (quantity,) = found.ends.values()
        end = _pairs_of(found, best.method)["end"].item()
        return f"Ranked by {found.ranked_by}, where it has {quantity.text(end)}"
    if len(found.methods) == 1:
        return f"It ran on {counted(best.ran, 'problem')}, judged by {found.ranked_by}"
    return f"Ranked by {found.ranked_by}. It was best on {best.fastest} of {counted(best.ran, 'problem')}"


def margin(found: Findings, best: pd.Series, rival: pd.Series) -> tuple[str, str]:
    """The value and the detail of the card that sets the first two methods side by side."""
    ours = _pairs_of(found, best.method)
    theirs = _pairs_of(found, rival.method)
    if len(found.problems) == 1:
        return _margin_on_one(found, ours.iloc[0], theirs.iloc[0])

    end_ratios = _end_ratios(found, ours, theirs)
    cost_ratios = (theirs["cost"] / ours["cost"])[~ours["by_end"]]
    cost_ratios = cost_ratios[cost_ratios.between(0, np.inf, inclusive="neither")]
    if len(end_ratios) == len(found.problems) and _geometric_mean(end_ratios) >= _TELLING_RATIO:
        detail = f"than {rival.method}, the next best, as a geometric mean over the {len(end_ratios):,} problems."
        if any(quantity.higher_is_better for quantity in found.ends.values()):
            detail += " An accuracy counts by its error, 1 − accuracy."
        return f"Ends {number(_geometric_mean(end_ratios))}× lower", detail

    sentences = [f"The next best is {rival.method}."]
    if len(end_ratios):
        problems = counted(len(end_ratios), "problem")
        sentences.append(
            f"On {problems} ranked by the end, {best.method} ends {_times(end_ratios, 'lower', 'higher')}."
        )
    if len(cost_ratios):
        problems = counted(len(cost_ratios), "problem")
        passes = _times(cost_ratios, "fewer", "more")
        sentences.append(f"On {problems} ranked by cost that both solved, {best.method} needs {passes} passes.")
    return f"A score of {number(best.score)} against {number(rival.score)}", " ".join(sentences)


def _margin_on_one(found: Findings, ours: pd.Series, theirs: pd.Series) -> tuple[str, str]:
    (quantity,) = found.ends.values()
    if np.isnan(theirs.end):
        return "No comparison", f"The next best, {theirs.method}, has no result ({why_unscored(theirs)})."
    end_level = (ours.at_floor and theirs.at_floor) or np.isclose(ours.shortfall, theirs.shortfall, atol=0)
    if end_level and 0 < ours.cost < theirs.cost < np.inf:
        detail = f"than {theirs.method}, the next best, to reach {number(found.target)}. Both end level."
        return f"{number(theirs.cost / ours.cost)}× fewer passes", detail
    both = quantity.against(ours.end, theirs.end)
    if not quantity.higher_is_better and 0 < _TELLING_RATIO * ours.end <= theirs.end:
        detail = f"than {theirs.method}, the next best, in the {quantity.words}: {both}."
        return f"Ends {number(theirs.end / ours.end)}× lower", detail
    return both, f"The final {quantity.words} of {ours.method}, and of {theirs.method}, the next best."


def _pairs_of(found: Findings, method: str) -> pd.DataFrame:
    return found.pairs[found.pairs["method"] == method].set_index("problem")


def _end_ratios(found: Findings, ours: pd.DataFrame, theirs: pd.DataFrame) -> pd.Series:
    """By problem, how many times lower we end, where both ends are positive and so have a ratio."""
    ratios = {}
    for problem, quantity in found.ends.items():
        our_end, their_end = quantity.shortfalls(pd.Series([ours["end"][problem], theirs["end"][problem]]))
        if our_end > 0 and their_end > 0 and not (ours["at_floor"][problem] and theirs["at_floor"][problem]):
            ratios[problem] = their_end / our_end
    return pd.Series(ratios, dtype=float)


def _geometric_mean(ratios: pd.Series) -> float:
    return float(np.exp(np.log(ratios).mean()))


def _times(ratios: pd.Series, better: str, worse: str) -> str:
    """Such as "3× lower"."""
    ratio = _geometric_mean(ratios)
    if ratio >= 1:
        return f"{number(ratio)}× {better}"
    return f"{number(1 / ratio)}× {worse}"
