"""The answers that every summary leads with: did anything break, which method won, and by how much."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gdbench import analysis
from gdbench._core.outcomes import SOUND
from gdbench._report.document import Card, Paragraph, Table
from gdbench._report.text import MISSING, counted, number, some
from gdbench._report.theme import Palette
from gdbench._store.tables import Tables, cached
from gdbench.analysis.cost import OBSTACLES, PAIR, chosen_runs

VERDICTS = ["held", "violated", "unresolved", "not_applicable"]
HANDED = "†"
_HEALTH = "Did anything break?"
_UNFINISHED = (
    "The last call on this folder did not finish, so these may be the runs of the call before it, or only some of "
    "the new ones. Repeat the call to finish it."
)
_OUT_OF_STEPS = "out of steps"
_WHY_UNSOLVED = {
    "budget": _OUT_OF_STEPS,
    "over_budget": "over budget",
    "rounded": "stopped by rounding",
    "stranded": "stranded",
    "diverged": "diverged",
    "skipped": "skipped",
    "error": "crashed",
    "missing": "missing",
}


def outcome(pair: Any) -> str:
    """Why a row of `chosen_settings` is unsolved, or "" if it is solved."""
    if pair.solved:
        return ""
    if pair.status not in SOUND:
        return _WHY_UNSOLVED[pair.status]
    obstacle = max(OBSTACLES, key=lambda name: getattr(pair, name))
    is_usual = 2 * getattr(pair, obstacle) >= pair.seeds - pair.solved_seeds
    return _WHY_UNSOLVED[obstacle] if is_usual else _OUT_OF_STEPS


def _at_fault(blame: str) -> str:
    if blame.startswith("method"):
        return "the " + blame.replace(" or ", " or the estimated ")
    return f"the declared {blame}"


class Findings:
    """Worked out once, so that the terminal, the notebook and the page cannot disagree."""

    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self.target = analysis.target(tables)
        self.problems, self.methods = list(tables.manifest.problems), list(tables.manifest.methods)
        self.pairs = analysis.chosen_settings(tables)
        self.ranking = analysis.ranking(tables)
        self.palette = Palette(self.methods)
        self.handed = set(self.pairs.loc[self.pairs["knows"] != "", "method"])
        # A marked name keeps its colour in tables.
        self.colours = self.palette.colours | {self.marked(m): self.palette.colours[m] for m in self.handed}

    @staticmethod
    def lacking(tables: Tables) -> str:
        """Why there is nothing to find, or "" if there is something."""
        if (tables.runs["role"] == "final").any():
            return ""
        return "These results hold no final run." + " The last call on their folder did not finish." * (
            not tables.manifest.complete
        )

    def marked(self, method: str) -> str:
        return method + HANDED if method in self.handed else method

    @property
    def scope(self) -> str:
        runs = self.tables.runs
        trials = int((runs["role"] == "tuning").sum())
        size = f"{counted(len(self.methods), 'method')} on {counted(len(self.problems), 'problem')}"
        seeds = counted(int(self.pairs["seeds"].max()), "seed")
        tuning = f" ({trials:,} for tuning)" if trials else ""
        steps = counted(runs["budget"].max(), "step")
        return f"{size}, {seeds}, up to {steps}: {counted(len(runs), 'run')}{tuning}"

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        """For each problem, method and guarantee, the runs with each verdict and the steps that held."""
        checks = self.tables.checks
        checks = checks[checks["kind"] != "unclaimed"]
        counts = checks[[*PAIR, "kind", "guarantee", "tightness"]].assign(
            steps=checks["held"], **{verdict: checks["verdict"] == verdict for verdict in VERDICTS}
        )
        how = dict.fromkeys([*VERDICTS, "steps"], "sum") | {"tightness": "max"}
        return counts.groupby([*PAIR, "kind", "guarantee"], sort=False).agg(how).reset_index()

    @cached_property
    def failures(self) -> pd.DataFrame:
        """A row for each crash and each failed guarantee of a method on a problem, refuted constants first."""
        runs, checks = self.tables.runs, self.tables.checks
        crashed = runs[runs["status"] == "error"].assign(guarantee="", kind="crash", blame="method", verdict="")
        columns = [*PAIR, "guarantee", "kind", "verdict", "blame", "reason"]
        rows = pd.concat([checks.loc[checks["blame"] != "", columns], crashed[columns]])
        groups = rows.sort_values("kind", kind="stable").groupby(columns[:-1], sort=False)
        return groups.agg(reason=("reason", "first"), runs=("reason", "size")).reset_index()

    @property
    def _breakage(self) -> Card:
        failures = self.failures
        claims = failures[failures["kind"] == "claim"]
        violated = claims["verdict"] == "violated"
        audits = failures[failures["kind"] == "audit"]
        counts = (
            (claims.loc[violated, "guarantee"].nunique(), "guarantee", "violated"),
            (claims.loc[~violated, "guarantee"].nunique(), "guarantee", "failed on an estimate"),
            (len(audits[["problem", "blame"]].drop_duplicates()), "constant", "refuted"),
            (int(failures.loc[failures["kind"] == "crash", "runs"].sum()), "run", "crashed"),
        )
        parts = [f"{counted(count, noun)} {verb}" for count, noun, verb in counts if count]
        causes = []
        if len(refuted := failures[~failures["blame"].str.startswith("method")]):
            causes.append(f"The declared {some(refuted['blame'])} of {some(refuted['problem'])} is refuted.")
        if len(own := failures[failures["blame"] == "method"]):
            causes.append(f"At fault: {some(own['method'])}, on {some(own['problem'])}.")
        if len(either := claims[~violated]):
            causes.append(
                f"Either {some(either['method'])} or an estimated constant of {some(either['problem'])} is wrong."
            )
        return Card(_HEALTH, f"Yes: {', '.join(parts)}", " ".join(causes), "bad")

    @property
    def health(self) -> Card:
        if len(self.failures):
            return self._breakage
        if self.tables.nothing_ran:
            return Card(_HEALTH, "Nothing ran", "Every method was skipped on every problem.", "bad")
        claims = self.verdicts[(self.verdicts["kind"] == "claim") & (self.verdicts["held"] > 0)]
        held = f"In {claims['steps'].sum():,} checks of a step, these held: {some(claims['guarantee'])}."
        detail = held if len(claims) else "No guarantee could be checked."
        if diverged := self.pairs["diverged"].sum():
            where = self.pairs[self.pairs["diverged"] > 0]
            detail += f" But {counted(diverged, 'run')} diverged: {some(where['method'])}."
        calm = self.tables.manifest.complete and not diverged
        return Card(_HEALTH, "No violation, no crash", detail, "good" if calm else "warning")

    @property
    def winner(self) -> Card:
        leaders, best = self.ranking[self.ranking["rank"] == 1], self.ranking.iloc[0]
        question, names = "Which method won?", some(leaders["method"])
        solved = f"{best.solved} of {counted(best.ran, 'problem')} to {number(self.target)}"
        if best.ran < best.problems:
            solved += f" (it was skipped on the other {best.problems - best.ran:,})"
        if np.isinf(best.reached) and not best.solved:
            return Card(question, "None", f"No method solved a problem to {number(self.target)}.", "warning")
        if len(self.methods) == 1:
            return Card("The only method", names, f"It solved {solved}.")
        if not best.solved:
            detail = f"No method reached {number(self.target)}, so this ranks by how far each got in its steps."
            return Card(question, f"{names} got furthest", detail, "warning")
        if len(leaders) > 1:
            return Card(question, f"A tie: {names}", f"Each solved {solved}.")
        detail = f"It solved {solved}" + (f", and was cheapest on {best.fastest}." if best.problems > 1 else ".")
        if best["first"] >= 0:
            doubt = ", so the lead is not certain" if best["first"] < 0.95 else ""
            detail += f" It came first in {np.floor(100 * best['first'] + 1e-9):.0f}% of resamples{doubt}."
        return Card(question, names, detail)

    @property
    def margin(self) -> Card | None:
        """The winner against the next best, by what was measured and with no charge for failures."""
        behind = self.ranking[self.ranking["rank"] > 1]
        question = "By how much?"
        if behind.empty:
            return Card(question, "By nothing", "All the methods rank alike.") if len(self.methods) > 1 else None
        best, rival = self.ranking.iloc[0], behind.iloc[0]
        if not best.solved:
            detail = f"The median final measure of {best.method}, and of {rival.method}, the next best."
            return Card(question, f"{number(best.reached)} against {number(rival.reached)}", detail)
        ours, theirs = (self.pairs.loc[self.pairs["method"] == row.method, "cost"].to_numpy() for row in (best, rival))
        both = np.isfinite(ours + theirs) & (ours > 0)
        ratio = np.exp(np.log(theirs[both] / ours[both]).mean()) if both.any() else 0
        if np.isnan(rival.score):
            return Card(question, "No comparison", f"No other method ran on a problem that {best.method} solved.")
        if ratio <= 1:
            scores = f"{number(best.score)} against {number(rival.score)}"
            solved = f"{best.solved} solved against {rival.solved}"
            if best.solved > rival.solved:
                return Card(question, solved, f"The next best is {rival.method}. Their scores are {scores}.")
            return Card(question, f"A score of {scores}", f"The next best is {rival.method}: {solved}.")
        detail = f"than {rival.method}, the next best"
        if both.sum() == 1:
            detail += ", on the one problem that both solved" * (len(ours) > 1)
            detail += f": {number(ours[both][0])} against {number(theirs[both][0])}."
        else:
            detail += f", as a geometric mean over the {both.sum():,} problems that both solved."
        return Card(question, f"{number(ratio)}× fewer passes", detail)

    @property
    def cards(self) -> list[Card]:
        return [card for card in (self.health, self.winner, self.margin) if card]

    @property
    def alerts(self) -> list[Paragraph]:
        missing = int((self.pairs["status"] == "missing").sum())
        words = [_UNFINISHED] * (not self.tables.manifest.complete)
        if earlier := self.tables.earlier:
            words.append(f"This includes {counted(earlier, 'run')} that an earlier call left in the folder.")
            if len(self.tables.runs[["budget", "tolerance", "dtype"]].drop_duplicates()) > 1:
                words.append("The runs differ in their steps, tolerance or precision, so the ranking is not fair.")
        if missing:
            words.append(f"Pairs of a problem and a method that have no run count as unsolved: {missing:,}.")
        return [Paragraph(" ".join(words), "warning")] if words else []

    @property
    def caveats(self) -> list[str]:
        """What a reader needs to know to judge whether the comparison is fair."""
        pairs, found = self.pairs, []
        runs = chosen_runs(self.tables)
        if len(stood_in := runs[(runs["solved_by"] == "lowest") & (runs["status"] != "skipped")]):
            found.append(
                f"f* is not known on {some(stood_in['problem'], 2)}: the lowest value that any run found stands in."
            )
        if self.handed:
            known = sorted({name for names in pairs["knows"] for name in names.split(", ") if name})
            found.append(f"{HANDED} Was handed constants of the problem ({', '.join(known)}).")
        if len(grids := pairs[pairs["chosen_by"] == "grid"]):
            found.append(f"{some(grids['method'])}: the best of a grid, chosen on the seeds that are reported.")
        unsolved = [name for name, solved in pairs.groupby("problem", sort=False)["solved"] if not solved.any()]
        if 0 < len(unsolved) < len(self.problems) and len(self.methods) > 1:
            found.append(f"Solved by no method, and so not in the score: {some(unsolved, 2)}.")
        for obstacle, words in (
            ("over_budget", "Over budget, with more passes than a method that ran out of steps had"),
            ("rounded", "Stopped short of the tolerance by rounding"),
            ("stranded", "Stranded, with a small gradient above the minimum"),
        ):
            if len(rows := pairs[(pairs[obstacle] > 0) & ~pairs["solved"]]):
                found.append(f"{words}: {some(rows['method'] + ' on ' + rows['problem'], 2)}.")
        for reason, rows in pairs[pairs["status"] == "skipped"].groupby("reason", sort=False):
            found.append(f"Skipped, as it {reason}: {some(rows['method'], 2)} on {some(rows['problem'], 2)}.")
        notes = pairs.assign(note=pairs["note"].map(lambda note: note.split("; "))).explode("note")
        for note, rows in notes[notes["note"] != ""].groupby("note", sort=False):
            who = "" if rows["method"].nunique() > 3 else f"{some(rows['method'])} on "
            found.append(f"{who}{some(rows['problem'], 2)}: {note}.")
        return found

    @property
    def ranking_table(self) -> Table:
        ranking, pairs = self.ranking, self.pairs.assign(why=list(map(outcome, self.pairs.itertuples())))
        counts = pd.crosstab(pairs["method"], pairs["why"]).reindex(
            index=ranking["method"], columns=list(_WHY_UNSOLVED.values()), fill_value=0
        )
        frame = pd.DataFrame({"#": ranking["rank"], "Method": ranking["method"].map(self.marked)})
        frame["Solved"] = [f"{row.solved}/{row.ran}" for row in ranking.itertuples()]
        caption = f"A problem is solved when the median seed reaches {number(self.target)}."
        if (ranking["ran"] < ranking["problems"]).any():
            caption += " A method is counted and scored on the problems that it ran on."
        if len(self.problems) == 1 and ranking["solved"].any():
            frame["Passes"] = ranking["method"].map(pairs.set_index("method")["cost"]).replace(np.inf, np.nan)
        if ranking["solved"].any() and len(self.methods) > 1:
            frame["Score"] = ranking["score"]
            caption += " The score is the cost in passes over that of the cheapest method, so 1 is best."
            if ranking["low"].notna().any():
                frame["95% interval"] = [
                    f"{number(row.low)}–{number(row.high)}" if row.low > 0 else MISSING for row in ranking.itertuples()
                ]
        if len(self.problems) == 1 or not ranking["solved"].any():
            frame["Reached"] = ranking["reached"].replace(np.inf, np.nan)
        if not pairs["solved"].all():
            frame["Unsolved"] = [
                ", ".join(f"{count} {why}" for why, count in row.items() if count) or MISSING
                for _, row in counts.iterrows()
            ]
        caption += f" {HANDED} was handed constants of the problem." * bool(self.handed)
        raw = ranking.join(counts, on="method").assign(handed=ranking["method"].isin(self.handed))
        return Table("ranking", "Ranking", caption, frame, raw=raw, colours=self.colours)

    @property
    def failure_table(self) -> Table:
        rows = self.failures
        # Every audit of every method reports a refuted constant, and the first says it all.
        rows = rows[(rows["kind"] != "audit") | ~rows.duplicated(["problem", "kind", "blame"])]
        frame = pd.DataFrame(
            {
                "Problem": rows["problem"],
                "Method": rows["method"],
                "What broke": rows["guarantee"].where(rows["kind"] != "crash", "the run crashed"),
                "Runs": rows["runs"],
                "At fault": rows["blame"].map(_at_fault),
                "Evidence": rows["reason"],
            }
        )
        caption = "Each refuted constant, violated guarantee and crash, with the evidence of the first run to show it."
        tones = pd.DataFrame({"What broke": "bad"}, frame.index)
        return Table("failures", "Failures", caption, frame, tones=tones, colours=self.colours)

    @property
    def verdict_table(self) -> Table:
        claims = self.verdicts[self.verdicts["kind"] == "claim"]
        applied = claims.assign(guarantee=claims["guarantee"].where(claims[VERDICTS[:3]].any(axis=1)))
        how = {"guarantee": "nunique"} | dict.fromkeys(VERDICTS, "sum")
        totals = applied.groupby("method").agg(how).reindex(self.methods, fill_value=0)
        totals.columns = ["Guarantees", "Held", "Violated", "Unresolved", "Not applicable"]
        reasons = np.where(totals.index.isin(claims["method"]), "none applies here", "claims none")
        failed = totals.index.isin(self.failures.loc[self.failures["kind"] == "claim", "method"])
        verdict = np.select(
            [totals["Violated"] > 0, failed, totals["Held"] > 0, totals["Unresolved"] > 0],
            ["violated", "failed on an estimate", "held", "unresolved"],
            reasons,
        )
        frame = totals.reset_index(names="Method")
        frame.insert(1, "Verdict", verdict)
        tones = pd.DataFrame({"Verdict": np.select([failed, verdict == "held"], ["bad", "good"], "muted")})
        caption = (
            "Every step of every run is checked against the guarantees that its method claims, and each run counts "
            "once for each guarantee. Unresolved means that rounding or an estimated constant leaves it open; not "
            "applicable, that a hypothesis is missing."
        )
        return Table("verdicts", "Verdicts by method", caption, frame, tones=tones, colours=self.colours)


findings = cached(Findings)
