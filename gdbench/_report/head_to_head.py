"""One method against each baseline: the answer to its author's question."""

import math

import numpy as np
import pandas as pd

from gdbench._report.document import Block, Card, Row, Section, Table, Tabs
from gdbench._report.findings import Findings, TableRow, why_unscored
from gdbench._report.text import interval, number, some
from gdbench.analysis.duels import Duel, head_to_head, head_to_head_totals
from gdbench.errors import counted

# The page offers the featured methods, and the best of the others up to this many in all.
_MOST_VIEWS = 12
_TONES = {Duel.WIN: "good", Duel.LOSS: "bad"}


def featured(found: Findings) -> list[str]:
    """The methods that were added to a suite, best first, if there is any other to set them against."""
    entries = found.tables.manifest.methods
    if len(entries) < 2:
        return []
    return [method for method in found.ranking["method"] if entries[method].featured]


def _totals(found: Findings, method: str) -> pd.DataFrame:
    """With the best baseline first."""
    baselines = [other for other in found.ranking["method"] if other != method]
    return head_to_head_totals(found.tables, method).set_index("baseline").loc[baselines].reset_index()


def card(found: Findings, method: str) -> Card:
    ranking = found.ranking.set_index("method")
    own = ranking.loc[method]
    shares_rank = (ranking["rank"] == own["rank"]).sum() > 1
    value = f"{'Joint rank' if shares_rank else 'Rank'} {int(own['rank'])} of {len(ranking)}"
    sentences = []
    if not found.all_by_end:
        sentences.append(f"It solved {int(own['solved'])} of {counted(int(own['ran']), 'problem')}.")
    reasons = pd.Series([why_unscored(pair) for pair in found.pairs.itertuples() if pair.method == method])
    for reason in ("diverged", "crashed"):
        if count := int((reasons == reason).sum()):
            sentences.append(f"It {reason} on {count}.")
    totals = _totals(found, method)
    sides = {"wins": totals["wins"] > totals["losses"], "loses": totals["wins"] < totals["losses"]}
    for verb, is_so in sides.items():
        if is_so.any():
            sentences.append(f"It mostly {verb} against {some(totals.loc[is_so, 'baseline'])}.")
    return Card(f"How did {method} do?", value, " ".join(sentences))


def _ratio_words(found: Findings, method: str) -> str:
    amount = "cost in passes"
    if found.ends:
        amount = "final shortfall" if found.all_by_end else "cost in passes, or final shortfall,"
    return f"the baseline's {amount} over that of {method}, so above 1 is a win"


def totals_table(found: Findings, method: str, name: str = "head-to-head") -> Table:
    totals = _totals(found, method)
    frame = pd.DataFrame(
        {"Method": totals["baseline"].map(found.marked), "Wins": totals["wins"], "Losses": totals["losses"]}
    )
    if totals["ties"].any():
        frame["Ties"] = totals["ties"]
    frame["Ratio"] = totals["ratio"]
    if totals["low"].notna().any():
        frame["95% interval"] = [interval(row.low, row.high) for row in totals.itertuples()]
    frame["Compared on"] = totals["compared"]
    caption = (
        f"The problems on which {method} wins and loses against each. The ratio is {_ratio_words(found, method)}. "
        "It is a geometric mean over the problems on which both have a result."
    )
    return Table(name, f"{method} against each baseline", caption, frame, raw=totals, colours=found.colours)


def _cell(duel: TableRow) -> str:
    if duel.outcome in (Duel.SKIPPED, Duel.NEITHER):
        return str(duel.outcome)
    if duel.ratio in (0, np.inf):
        return str(duel.outcome)
    if math.isnan(duel.low) or duel.low == duel.high:
        return number(duel.ratio)
    return f"{number(duel.ratio)} ({interval(duel.low, duel.high)})"


def _problem_table(found: Findings, method: str, name: str) -> Table:
    duels = head_to_head(found.tables, method)
    duels = duels.assign(text=list(map(_cell, duels.itertuples())), tone=duels["outcome"].map(_TONES).fillna(""))
    baselines = _totals(found, method)["baseline"]

    def spread(column: str) -> pd.DataFrame:
        wide = duels.pivot(index="problem", columns="baseline", values=column).loc[found.problems, baselines]
        return wide.reset_index(drop=True).rename(columns=found.marked).rename_axis(columns=None)

    frame = spread("text")
    frame.insert(0, "Problem", found.problems, allow_duplicates=True)
    caption = (
        f"Each cell is {_ratio_words(found, method)}, with its 95% interval over seeds. "
        'A bare "win" or "loss" means that only one of the two has a result.'
    )
    raw = duels.drop(columns=["text", "tone"])
    return Table(name, f"{method}, problem by problem", caption, frame, raw=raw, tones=spread("tone"))


def tabs(found: Findings) -> Tabs:
    """A view for each method that the reader may choose. The first is that of a featured method, or of the winner."""
    methods = list(dict.fromkeys([*featured(found), *found.ranking["method"]]))
    views: dict[str, Block] = {}
    for method in methods[: max(_MOST_VIEWS, len(featured(found)))]:
        name = f"head-to-head-{method}" if views else "head-to-head"
        has_card_above = method in featured(found)[:1]
        cards = [] if has_card_above else [card(found, method)]
        by_problem = _problem_table(found, method, f"{name}-by-problem")
        blocks: list[Block] = [Row([*cards, totals_table(found, method, name)]), by_problem]
        views[method] = Section(f"Head to head: {method}", blocks)
    return Tabs(views)
