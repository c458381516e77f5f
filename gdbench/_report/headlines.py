"""The answers that every summary leads with: did anything break, which method won, and by how much."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gdbench._core.outcomes import CheckKind, Verdict
from gdbench._report import end_headlines
from gdbench._report.document import Card, Table
from gdbench._report.findings import CRASH, HANDED, NOT_FINITE, WHY_UNSOLVED, Findings, why_unscored
from gdbench._report.text import MISSING, interval, number, some
from gdbench.errors import counted

_HEALTH = "Did anything break?"
_WINNER = "Which method won?"
_MARGIN = "By how much?"


def cards(found: Findings) -> list[Card]:
    """The answers, in that order. A method that ran alone has no margin."""
    winner = _winner(found)
    if found.overfitting:
        detail = f"{winner.detail} The held-out rows disagree on {counted(len(found.overfitting), 'problem')}."
        winner = replace(winner, detail=detail, tone="warning")
    answers = [_health(found), winner]
    if len(found.methods) > 1:
        answers.append(_margin(found))
    return answers


def _health(found: Findings) -> Card:
    if len(found.failures):
        detail = _causes(found.failures) + _divergences(found, "Also,")
        return Card(_HEALTH, f"Yes: {_what_broke(found.failures)}", detail, "bad")
    if found.tables.nothing_ran:
        return Card(_HEALTH, "Nothing ran", "Every method was skipped on every problem.", "bad")

    held = found.claims[found.claims["held"] > 0]
    detail = "No guarantee could be checked."
    if len(held):
        detail = f"In {held['steps'].sum():,} checks of a step, these held: {some(held['guarantee'])}."
    divergences = _divergences(found, "But")
    detail += divergences
    all_is_well = found.tables.manifest.complete and not divergences
    return Card(_HEALTH, "No violation, no crash", detail, "good" if all_is_well else "warning")


def _divergences(found: Findings, opening: str) -> str:
    """Further sentences on the runs that diverged, or "". A method that never did anything else is always named."""
    ran = found.pairs[found.pairs["seeds"] > found.pairs["skipped"]]
    totals = ran.groupby("method", sort=False).agg(diverged=("diverged", "sum"), runs=("seeds", "sum"))
    totals = totals[totals["diverged"] > 0].sort_values("diverged", ascending=False, kind="stable")
    if totals.empty:
        return ""
    text = f" {opening} {counted(totals['diverged'].sum(), 'run')} diverged: {some(totals.index)}."
    always = totals.index[totals["diverged"] == totals["runs"]]
    if len(always) and totals["runs"].sum() > 1:
        text += f" Every run of {some(always, len(always))} diverged."
    return text


def _failed_on_estimates(failures: pd.DataFrame) -> pd.DataFrame:
    """The claims that failed but are not called violated, since an estimated constant may be at fault."""
    return failures[(failures["kind"] == CheckKind.CLAIM) & (failures["verdict"] != Verdict.VIOLATED)]


def _what_broke(failures: pd.DataFrame) -> str:
    violated = failures[(failures["kind"] == CheckKind.CLAIM) & (failures["verdict"] == Verdict.VIOLATED)]
    on_estimates = _failed_on_estimates(failures)
    refuted = failures.loc[failures["kind"] == CheckKind.AUDIT, ["problem", "blame"]].drop_duplicates()
    crashes = failures[failures["kind"] == CRASH]
    parts = []
    if len(violated):
        parts.append(f"{counted(violated['guarantee'].nunique(), 'guarantee')} violated")
    if len(on_estimates):
        parts.append(f"{counted(on_estimates['guarantee'].nunique(), 'guarantee')} failed on an estimate")
    if len(refuted):
        parts.append(f"{counted(len(refuted), 'constant')} refuted")
    if len(crashes):
        parts.append(f"{counted(int(crashes['runs'].sum()), 'run')} crashed")
    return ", ".join(parts)


def _causes(failures: pd.DataFrame) -> str:
    of_problems = failures[~failures["blame"].str.startswith("method")]
    of_methods = failures[failures["blame"] == "method"]
    of_either = _failed_on_estimates(failures)
    sentences = []
    if len(of_problems):
        sentences.append(f"The declared {some(of_problems['blame'])} of {some(of_problems['problem'])} is refuted.")
    if len(of_methods):
        sentences.append(f"At fault: {some(of_methods['method'])}, on {some(of_methods['problem'])}.")
    if len(of_either):
        methods = some(of_either["method"])
        sentences.append(f"Either {methods} or an estimated constant of {some(of_either['problem'])} is wrong.")
    return " ".join(sentences)


def _winner(found: Findings) -> Card:
    best = found.ranking.iloc[0]
    leaders = found.ranking[found.ranking["rank"] == 1]
    names = some(leaders["method"])
    if _has_ends(found):
        return _winner_by_end(found, best, leaders["method"])
    target = number(found.target)
    solved = f"{best.solved} of {counted(best.ran, 'problem')} to {target}"
    if best.ran < best.problems:
        solved += f" (it was skipped on the other {best.problems - best.ran:,})"

    if np.isinf(best.reached) and not best.solved:
        return Card(_WINNER, "None", f"No method solved a problem to {target}.", "warning")
    if len(found.methods) == 1:
        return Card("The only method", names, f"It solved {solved}.")
    if not best.solved:
        detail = f"No method reached {target}, so this ranks by how far each got in its steps."
        return Card(_WINNER, f"{names} got furthest", detail, "warning")
    if len(leaders) > 1:
        return Card(_WINNER, f"A tie: {names}", f"Each solved {solved}.")

    detail = f"It solved {solved}"
    if best.problems > 1:
        detail += f", and was cheapest on {best.fastest}"
    everywhere = found.ranking[found.ranking["ran"] == found.ranking["problems"]]
    if best.ran < best.problems and len(everywhere):
        leader = everywhere.iloc[0]
        detail += f". Of those that ran on every problem, {leader['method']} is first, with {leader.solved} solved"
        return Card(_WINNER, f"{names}, where it ran", f"{detail}.", "warning")
    return Card(_WINNER, names, f"{detail}.{_certainty(best)}")


def _has_ends(found: Findings) -> bool:
    """Whether the end of any run counts in the ranking."""
    return bool(found.pairs["end"].notna().any())


def _winner_by_end(found: Findings, best: pd.Series, leaders: pd.Series) -> Card:
    if len(leaders) > 1:
        return Card(_WINNER, f"A tie: {some(leaders)}", f"Ranked by {found.ranked_by}.")
    standing = end_headlines.standing(found, best)
    if len(found.methods) == 1:
        return Card("The only method", best.method, f"{standing}.")
    return Card(_WINNER, best.method, f"{standing}.{_certainty(best)}")


def _certainty(best: pd.Series) -> str:
    """A further sentence on how often the winner wins a resample, or "" if there is nothing to resample."""
    if np.isnan(best["first"]):
        return ""
    percent = np.floor(100 * best["first"] + 1e-9)
    sentence = f" It came first in {percent:.0f}% of resamples"
    if best["first"] < 0.95:
        sentence += ", so the lead is not certain"
    return f"{sentence}."


def _margin(found: Findings) -> Card:
    """The winner against the next best, by what was measured and with no charge for failures."""
    behind = found.ranking[found.ranking["rank"] > 1]
    if behind.empty:
        return Card(_MARGIN, "By nothing", "All the methods rank alike.")
    best = found.ranking.iloc[0]
    rival = behind.iloc[0]
    if _has_ends(found):
        return Card(_MARGIN, *end_headlines.margin(found, best, rival))
    if not best.solved:
        detail = f"The median final measure of {best.method}, and of {rival.method}, the next best."
        return Card(_MARGIN, f"{number(best.reached)} against {number(rival.reached)}", detail)
    if np.isnan(rival.score):
        return Card(_MARGIN, "No comparison", f"No other method ran on a problem that {best.method} solved.")

    pairs = found.pairs
    best_costs = pairs.loc[pairs["method"] == best.method, "cost"].to_numpy()
    rival_costs = pairs.loc[pairs["method"] == rival.method, "cost"].to_numpy()
    both_solved = np.isfinite(best_costs + rival_costs) & (best_costs > 0)
    if not both_solved.any():
        return _margin_by_score(best, rival)
    best_costs = best_costs[both_solved]
    rival_costs = rival_costs[both_solved]
    ratio = np.exp(np.log(rival_costs / best_costs).mean())
    if ratio <= 1:
        return _margin_by_score(best, rival)

    detail = f"than {rival.method}, the next best"
    if len(best_costs) > 1:
        detail += f", as a geometric mean over the {len(best_costs):,} problems that both solved."
    else:
        if len(found.problems) > 1:
            detail += ", on the one problem that both solved"
        detail += f": {number(best_costs[0])} against {number(rival_costs[0])}."
    return Card(_MARGIN, f"{number(ratio)}× fewer passes", detail)


def _margin_by_score(best: pd.Series, rival: pd.Series) -> Card:
    """For a winner that was no cheaper on the problems that both solved."""
    scores = f"{number(best.score)} against {number(rival.score)}"
    solved = f"{best.solved} solved against {rival.solved}"
    if best.solved > rival.solved:
        return Card(_MARGIN, solved, f"The next best is {rival.method}. Their scores are {scores}.")
    return Card(_MARGIN, f"A score of {scores}", f"The next best is {rival.method}: {solved}.")


def ranking_table(found: Findings) -> Table:
    """It has only the columns that say something about these results."""
    ranking = found.ranking
    pairs = found.pairs.assign(why=list(map(why_unscored, found.pairs.itertuples())))
    reasons = list(WHY_UNSOLVED.values())
    if found.ends:
        reasons.append(NOT_FINITE)
    unsolved = pd.crosstab(pairs["method"], pairs["why"])
    unsolved = unsolved.reindex(index=ranking["method"], columns=reasons, fill_value=0)
    has_one_problem = len(found.problems) == 1
    any_solved = ranking["solved"].any()
    has_scores = ranking["score"].notna().any() and len(found.methods) > 1
    raw = ranking.join(unsolved, on="method").assign(handed=ranking["method"].isin(found.handed))

    frame = pd.DataFrame({"#": ranking["rank"], "Method": ranking["method"].map(found.marked)})
    if has_one_problem:
        own = pairs.set_index("method").loc[ranking["method"]].reset_index()
        for quantity in found.ends.values():
            frame[f"Final {quantity.words}"] = own["end"].map(quantity.text)
            raw["end"] = own["end"]
    elif found.ends and has_scores:
        frame["Best on"] = [f"{row.fastest}/{row.ran}" for row in ranking.itertuples()]
    if any_solved or not found.all_by_end:
        frame["Solved"] = [f"{row.solved}/{row.ran}" for row in ranking.itertuples()]
    if has_one_problem and any_solved:
        frame["Passes"] = own["cost"].replace(np.inf, np.nan)
    if has_scores:
        frame["Score"] = ranking["score"]
        if ranking["low"].notna().any():
            frame["95% interval"] = [interval(row.low, row.high) for row in ranking.itertuples()]
    if (has_one_problem or not any_solved) and not found.ends:
        frame["Reached"] = ranking["reached"].replace(np.inf, np.nan)
    if has_one_problem:
        for quantity in found.held_out:
            raw[quantity.column] = own[quantity.column]
            if quantity not in found.ends.values():
                frame[quantity.heading] = own[quantity.column].map(quantity.text)
    if (pairs["why"] != "").any():
        frame["No result" if found.all_by_end else "Unsolved"] = [_reasons(counts) for _, counts in unsolved.iterrows()]
    return Table("ranking", "Ranking", _ranking_caption(found, frame), frame, raw=raw, colours=found.colours)


def _ranking_caption(found: Findings, shown: pd.DataFrame) -> str:
    sentences = []
    if found.ends:
        sentences.append(f"Methods are ranked by {found.ranked_by}.")
    if "Solved" in shown:
        sentences.append(f"A problem is solved when the median seed reaches {number(found.target)}.")
        if found.tables.stored["must_stay"].any():
            sentences.append("On a stochastic problem it must also stay there.")
    if (found.ranking["ran"] < found.ranking["problems"]).any():
        sentences.append("A method is counted and scored on the problems that it ran on.")
    if "Score" in shown and found.ends:
        sentences.append("The score is how many times worse than the best method it does, so 1 is best.")
    elif "Score" in shown:
        sentences.append("The score is the cost in passes over that of the cheapest method, so 1 is best.")
    sentences += [alert.text for alert in found.alerts]  # An exported table is read without the page around it.
    if found.handed:
        sentences.append(f"{HANDED} was handed constants of the problem.")
    return " ".join(sentences)


def _reasons(counts: pd.Series) -> str:
    """Such as "1 diverged, 2 skipped"."""
    parts = [f"{count} {why}" for why, count in counts.items() if count]
    return ", ".join(parts) or MISSING
