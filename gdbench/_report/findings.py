"""What the terminal, the notebook and the page all report, worked out once so that they cannot disagree."""

from collections import defaultdict
from functools import cached_property
from typing import Any

import pandas as pd

from gdbench import analysis
from gdbench._core.outcomes import SOUND, CheckKind, Role, Status, Verdict
from gdbench._core.records import ProblemEntry
from gdbench._report import ends
from gdbench._report.document import Paragraph
from gdbench._report.text import number, some
from gdbench._report.theme import Palette
from gdbench._store.tables import Tables, cached
from gdbench.analysis.cost import NO_RUN, OBSTACLES, PAIR, ChosenBy, chosen_runs
from gdbench.errors import counted

VERDICTS = [verdict.value for verdict in Verdict]
# Marks a method that was handed constants of the problem.
HANDED = "†"
# The `kind` of a failure that is no failed check.
CRASH = "crash"
OUT_OF_STEPS = "out of steps"
NOT_FINITE = "not finite"
# The words for each status or obstacle that leaves a problem unsolved, in the order that tables list them.
WHY_UNSOLVED: dict[str, str] = {
    Status.BUDGET: OUT_OF_STEPS,
    "over_budget": "over budget",
    "rounded": "stopped by rounding",
    "stranded": "stranded",
    Status.DIVERGED: "diverged",
    Status.SKIPPED: "skipped",
    Status.ERROR: "crashed",
    NO_RUN: "missing",
}
# Runs whose costs differ by less than this factor have had the same budget, for a reader's purposes.
_NOTABLY_MORE = 1.05
_OBSTACLE_CAVEATS = {
    "over_budget": "Over budget, with more passes than a method that ran out of steps had",
    "rounded": "Stopped short of the tolerance by rounding",
    "stranded": "Stranded, with a small gradient above the minimum",
}
_UNFINISHED = (
    "The last call on this folder did not finish, so these may be the runs of the call before it, or only some of "
    "the new ones. Repeat the call to finish it."
)

# A row from `DataFrame.itertuples`, whose attributes are the columns.
TableRow = Any


def why_unsolved(pair: TableRow) -> str:
    """Why a row of `chosen_settings` is unsolved, or "" if it is solved."""
    if pair.solved:
        return ""
    if pair.status not in SOUND:
        return WHY_UNSOLVED[pair.status]
    commonest = max(OBSTACLES, key=lambda obstacle: getattr(pair, obstacle))
    unsolved_seeds = pair.seeds - pair.solved_seeds
    if 2 * getattr(pair, commonest) >= unsolved_seeds:
        return WHY_UNSOLVED[commonest]
    return OUT_OF_STEPS


def why_unscored(pair: TableRow) -> str:
    """Why a row of `Findings.pairs` is charged as a failure, or "". Under `by_end`, any finite end will do."""
    if pd.notna(pair.end):
        return ""
    if pair.by_end and pair.status in SOUND:
        return NOT_FINITE
    return why_unsolved(pair)


def data_note(problem: ProblemEntry) -> str:
    """What was done to a problem's data, as running text."""
    return "; ".join(note.removesuffix(".") for note in problem.notes) + "."


def why_empty(tables: Tables) -> str:
    """Why there is nothing to report, or "" if there is something."""
    if (tables.runs["role"] == Role.FINAL).any():
        return ""
    if tables.manifest.complete:
        return "These results hold no final run."
    return "These results hold no final run. The last call on their folder did not finish."


class Findings:
    """The analyses of one set of results.

    Attributes:
        pairs: `analysis.chosen_settings`, which has a row for each problem and method, with its `end`.
        ends: For each problem that is ranked by where its runs end, what is compared there.
        handed: The methods that were handed constants of a problem.
        colours: Each method's colour, under its plain name and its `marked` one.
    """

    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self.target = analysis.target(tables)
        self.problems = list(tables.manifest.problems)
        self.methods = list(tables.manifest.methods)
        self.ends = ends.ranked_by_end(chosen_runs(tables))
        self.pairs = ends.with_ends(analysis.chosen_settings(tables), self.ends)
        self.ranking = analysis.ranking(tables)
        self.palette = Palette(self.methods)
        self.handed = set(self.pairs.loc[self.pairs["knows"] != "", "method"])
        self.colours = dict(self.palette.colours)
        for method in self.handed:
            self.colours[self.marked(method)] = self.palette.colours[method]

    def marked(self, method: str) -> str:
        """The name, with a dagger if the method was handed constants."""
        if method in self.handed:
            return method + HANDED
        return method

    @property
    def all_by_end(self) -> bool:
        return len(self.ends) == len(self.problems)

    @property
    def ranked_by(self) -> str:
        """What the methods are ranked by, where some problems go by their ends."""
        quantities = " or ".join(dict.fromkeys(quantity.words for quantity in self.ends.values()))
        by_end = f"the {quantities} at the end of the budget"
        if self.all_by_end:
            return by_end
        by_cost = f"the passes to {number(self.target)} on {len(self.problems) - len(self.ends):,}"
        return f"{by_end} on {counted(len(self.ends), 'problem')}, and by {by_cost}"

    @cached_property
    def held_out(self) -> list[ends.Quantity]:
        """What was recorded on held-out rows, on any problem."""
        return [quantity for quantity in ends.HELD_OUT if self.pairs[quantity.column].notna().any()]

    @cached_property
    def overfitting(self) -> list[str]:
        """A warning for each problem whose winner is clearly not the best on the held-out rows."""
        return ends.overfitting(self.pairs, chosen_runs(self.tables))

    @property
    def data_notes(self) -> list[str]:
        """What was done to the data in reading it, with the problems that share each note."""
        problems_by_notes = defaultdict(list)
        for name, problem in self.tables.manifest.problems.items():
            if problem.notes:
                problems_by_notes[data_note(problem)].append(name)
        return [f"The data of {some(names, 2)}: {note}" for note, names in problems_by_notes.items()]

    @property
    def _budget_is_in_passes(self) -> bool:
        return bool(self.tables.stored["by_passes"].all())

    @property
    def _budget(self) -> str:
        if not self._budget_is_in_passes:
            return counted(self.tables.runs["budget"].max(), "step")
        passes = f"{self.tables.stored['allowance'].max():,.9g}"
        return "1 pass" if passes == "1" else f"{passes} passes"

    @property
    def scope(self) -> str:
        """A line on what was run."""
        runs = self.tables.runs
        methods = counted(len(self.methods), "method")
        problems = counted(len(self.problems), "problem")
        seeds = counted(int(self.pairs["seeds"].max()), "seed")
        line = f"{methods} on {problems}, {seeds}, up to {self._budget}: {counted(len(runs), 'run')}"
        trials = int((runs["role"] == Role.TUNING).sum())
        if trials:
            line += f" ({trials:,} for tuning)"
        return line

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        """For each problem, method and guarantee, the runs with each verdict and the steps that held."""
        checks = self.tables.checks
        checks = checks[checks["kind"] != CheckKind.UNCLAIMED]
        keys = [*PAIR, "kind", "guarantee"]
        has_verdict = {verdict: checks["verdict"] == verdict for verdict in VERDICTS}
        counts = checks[[*keys, "tightness"]].assign(steps=checks["held"], **has_verdict)
        totals = dict.fromkeys([*VERDICTS, "steps"], "sum") | {"tightness": "max"}
        return counts.groupby(keys, sort=False).agg(totals).reset_index()

    @cached_property
    def claims(self) -> pd.DataFrame:
        """The rows of `verdicts` for what the methods claim, as against the audits of the problems' constants."""
        return self.verdicts[self.verdicts["kind"] == CheckKind.CLAIM]

    @cached_property
    def failures(self) -> pd.DataFrame:
        """A row for each crash and each failed guarantee of a method on a problem, refuted constants first."""
        runs = self.tables.runs
        checks = self.tables.checks
        keys = [*PAIR, "guarantee", "kind", "verdict", "blame"]
        columns = [*keys, "reason"]
        failed = checks.loc[checks["blame"] != "", columns]
        crashed = runs[runs["status"] == Status.ERROR].assign(guarantee="", kind=CRASH, blame="method", verdict="")
        rows = pd.concat([failed, crashed[columns]]).sort_values("kind", kind="stable")
        return rows.groupby(keys, sort=False).agg(reason=("reason", "first"), runs=("reason", "size")).reset_index()

    @cached_property
    def _trial_counts(self) -> pd.Series:
        """How many settings each search tried."""
        trials = self.tables.stored[self.tables.stored["role"] == Role.TUNING]
        return trials.groupby([*PAIR, "order"])["settings"].nunique()

    @property
    def alerts(self) -> list[Paragraph]:
        """One warning, if the results are not exactly those of one finished call."""
        sentences = []
        if not self.tables.manifest.complete:
            sentences.append(_UNFINISHED)
        earlier = self.tables.earlier
        if earlier:
            sentences.append(f"This includes {counted(earlier, 'run')} that an earlier call left in the folder.")
            budget = "allowance" if self._budget_is_in_passes else "budget"
            conditions = self.tables.stored[[budget, "tolerance", "dtype"]].drop_duplicates()
            if len(conditions) > 1:
                sentences.append("The runs differ in their steps, tolerance or precision, so the ranking is not fair.")
            if self._trial_counts.nunique() > 1:
                span = f"{self._trial_counts.min()} to {self._trial_counts.max()}"
                sentences.append(f"The methods were tuned with {span} trials, so the ranking is not fair.")
        missing = int((self.pairs["status"] == NO_RUN).sum())
        if missing:
            sentences.append(f"Pairs of a problem and a method that have no run count as unsolved: {missing:,}.")
        if not sentences:
            return []
        return [Paragraph(" ".join(sentences), "warning")]

    @property
    def caveats(self) -> list[str]:
        """What a reader needs to know to judge whether the comparison is fair."""
        return [*self._scoring_caveats(), *self._unsolved_caveats(), *self._notes()]

    def _scoring_caveats(self) -> list[str]:
        lines = []
        runs = chosen_runs(self.tables)
        on_training_loss = runs["measure"].isin(["gap", "gradient"])
        without_f_star = runs[on_training_loss & (runs["solved_by"] == "lowest") & (runs["status"] != Status.SKIPPED)]
        if len(without_f_star):
            problems = some(without_f_star["problem"], 2)
            lines.append(f"f* is not known on {problems}: the lowest value that any run found stands in.")
        cut = runs[runs["by_end"] & (runs["passes"] > _NOTABLY_MORE * runs["allowed"])]
        if len(cut):
            lines.append(
                f"Read at the passes that the cheapest run had, and not at the last step: {some(cut['method'], 2)}. "
                "Give `passes` as the budget, so that tuning and schedules aim at the same end."
            )
        if self.handed:
            constants = set(", ".join(self.pairs["knows"]).split(", ")) - {""}
            lines.append(f"{HANDED} Was handed constants of the problem ({', '.join(sorted(constants))}).")
        grids = self.pairs[self.pairs["chosen_by"] == ChosenBy.GRID]
        if len(grids):
            lines.append(f"{some(grids['method'])}: the best of a grid, chosen on the seeds that are reported.")
        return lines

    def _unsolved_caveats(self) -> list[str]:
        pairs = self.pairs
        lines = []
        is_scored = pairs["solved"] | pairs["end"].notna()
        scored_by_any = is_scored.groupby(pairs["problem"], sort=False).any()
        unsolved = scored_by_any.index[~scored_by_any]
        if 0 < len(unsolved) < len(self.problems) and len(self.methods) > 1:
            lines.append(f"Solved by no method, and so not in the score: {some(unsolved, 2)}.")
        for obstacle, words in _OBSTACLE_CAVEATS.items():
            rows = pairs[(pairs[obstacle] > 0) & ~is_scored]
            if len(rows):
                lines.append(f"{words}: {some(rows['method'] + ' on ' + rows['problem'], 2)}.")
        skipped = pairs[pairs["status"] == Status.SKIPPED]
        for reason, rows in skipped.groupby("reason", sort=False):
            lines.append(f"Skipped, as it {reason}: {some(rows['method'], 2)} on {some(rows['problem'], 2)}.")
        return lines

    def _notes(self) -> list[str]:
        """Each remark that the runner left, with the problems it is about, and the methods if they are few."""
        split_notes = self.pairs["note"].map(lambda note: note.split("; "))
        notes = self.pairs.assign(note=split_notes).explode("note")
        lines = []
        for note, rows in notes[notes["note"] != ""].groupby("note", sort=False):
            subject = some(rows["problem"], 2)
            if rows["method"].nunique() <= 3:
                subject = f"{some(rows['method'])} on {subject}"
            lines.append(f"{subject}: {note}.")
        return lines


findings = cached(Findings)
