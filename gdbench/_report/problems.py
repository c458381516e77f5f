"""The report's section on each problem: a line of facts, its figures and a table of results."""

import math
from collections import defaultdict

import numpy as np
import pandas as pd

from gdbench import analysis
from gdbench._core.outcomes import STRANDED, Status, Verdict
from gdbench._core.records import ProblemEntry
from gdbench._report.document import Block, Paragraph, Row, Section, Table, Tone
from gdbench._report.findings import Findings, TableRow, why_unsolved
from gdbench._report.problem_figures import ProblemFigures
from gdbench._report.text import MISSING, counted, number, some
from gdbench._store.tables import Tables
from gdbench.analysis.cost import PAIR, ChosenBy, chosen_runs, settings_text
from gdbench.analysis.history import gap_resolution
from gdbench.analysis.rates import MOST_SEEDS

# All the curves of a report share about this many points, which keeps the file to a few megabytes.
_POINTS = 45_000
# With more problems than this, only the first two, and those on which something broke, start unfolded.
_MOST_UNFOLDED = 12
_CHOICE_WORDS = {ChosenBy.TUNING: " (tuned)", ChosenBy.GRID: " (best of a grid)"}


def problem_sections(found: Findings) -> list[Section]:
    """A section for each problem, in order."""
    all_runs = _drawn_runs(found.tables)
    factors = _strongest_factors(found.tables, all_runs)
    rates = analysis.sensitivity(found.tables)
    curve_count = len(found.problems) * len(found.methods)
    points = int(np.clip(_POINTS / curve_count, 40, 300))

    sections = []
    for position, name in enumerate(found.problems):
        runs = all_runs[all_runs["problem"] == name]
        pairs = found.pairs[found.pairs["problem"] == name]
        figures = ProblemFigures(found, name, runs, points)
        blocks = [
            _facts(found.tables.manifest.problems[name], _shared_note(pairs)),
            *_figure_blocks(figures, factors, rates[rates["problem"] == name]),
            _results_table(found, name, pairs, runs, figures.stops_on_gap),
        ]
        broken = found.failures.loc[found.failures["problem"] == name, "guarantee"].replace("", "a crash")
        if len(broken):
            sections.append(Section(name, blocks, note=f"broken: {some(broken)}", tone="bad"))
        else:
            folded = len(found.problems) > _MOST_UNFOLDED and position >= 2
            sections.append(Section(name, blocks, folded, note=_solved_by(pairs)))
    return sections


def _drawn_runs(tables: Tables) -> pd.DataFrame:
    """The first seeds of each chosen setting, with the columns that `ProblemFigures` needs."""
    runs = chosen_runs(tables).assign(gap_resolution=gap_resolution(tables.runs))
    violations = tables.checks[tables.checks["verdict"] == Verdict.VIOLATED]
    runs["violating"] = runs["run"].isin(violations["run"])
    return runs.groupby(PAIR).head(MOST_SEEDS)


def _strongest_factors(tables: Tables, runs: pd.DataFrame) -> pd.DataFrame:
    """By run, the check that promises the smallest factor of contraction."""
    checks = tables.checks
    contracts = checks["factor"].between(0, 1, inclusive="left")
    checks = checks[contracts & checks["run"].isin(runs["run"])]
    return checks.sort_values("factor", kind="stable").drop_duplicates("run").set_index("run")


def _figure_blocks(figures: ProblemFigures, factors: pd.DataFrame, rates: pd.DataFrame) -> list[Block]:
    candidates = [
        figures.convergence(),
        figures.contraction(factors),
        figures.paths(),
        figures.spectrum(),
        figures.sensitivity(rates),
    ]
    drawn: list[Block] = [figure for figure in candidates if figure]
    if figures.crowded:
        return [drawn[0], Row(drawn[1:])]
    return [Row(drawn)]


def _shared_note(pairs: pd.DataFrame) -> str:
    """The note that every method which ran on the problem has, or ""."""
    notes = pairs.loc[pairs["status"] != Status.SKIPPED, "note"].unique()
    if len(notes) == 1:
        return notes[0]
    return ""


def _solved_by(pairs: pd.DataFrame) -> str:
    solved = pairs[pairs["solved"]]
    if solved.empty:
        return "solved by no method"
    cheapest = solved.loc[solved["cost"] == solved["cost"].min(), "method"]
    return f"solved by {len(solved)} of {len(pairs)}; cheapest: {some(cheapest, 2)}"


def _facts(problem: ProblemEntry, note: str) -> Paragraph:
    facts = [f"Dimension {problem.dim:,}"]
    if problem.beta is not None:
        facts.append(f"β = {problem.beta:.6g} ({problem.beta_source})")
    if problem.mu is not None:
        facts.append(f"μ = {problem.mu:.6g} ({problem.mu_source})")
    if problem.f_star is not None:
        facts.append(f"f* = {problem.f_star:.6g} ({problem.f_star_source})")
    if problem.beta and problem.mu:
        facts.append(f"κ = β/μ = {number(problem.beta / problem.mu)}")
    if problem.stochastic:
        facts.append("stochastic gradients")
    if note:
        facts.append(note)
    return Paragraph(" · ".join(facts), "muted")


def _results_table(found: Findings, name: str, pairs: pd.DataFrame, runs: pd.DataFrame, stops_on_gap: bool) -> Table:
    """A row for each method. A column with nothing in it is dropped."""
    pairs = pairs.sort_values(["cost", "reached"], kind="stable")
    shared_note = _shared_note(pairs)
    claims_of = defaultdict(list)
    for claim in found.claims[found.claims["problem"] == name].itertuples():
        claims_of[claim.method].append(claim)

    rows = []
    tones = []
    for pair in pairs.itertuples():
        guarantees, guarantees_tone = _guarantees(claims_of[pair.method])
        setting = settings_text(pair.settings) + _CHOICE_WORDS.get(pair.chosen_by, "")
        rows.append(
            {
                "Method": pair.method,
                "Setting": setting or MISSING,
                "Handed": pair.knows or None,
                "Outcome": why_unsolved(pair) or "solved",
                "Passes": pair.cost,
                "Spread": _spread(pair),
                "Steps": pair.steps,
                "Seconds": pair.seconds,
                "Reached": pair.reached,
                "Final f": None if stops_on_gap else pair.value,
                "Guarantees": guarantees,
                "Remarks": _remarks(pair, shared_note) or None,
            }
        )
        tones.append({"Outcome": _outcome_tone(pair), "Guarantees": guarantees_tone})
    frame = pd.DataFrame(rows).replace(math.inf, math.nan).dropna(axis=1, how="all")

    if (runs["solved_by"] == "lowest").any():
        goal = "gap to the lowest value that any run found"
    elif stops_on_gap:
        goal = "gap"
    else:
        goal = "gradient norm"
    caption = (
        f"The median passes until the relative {goal} is {number(found.target)}, cheapest first. "
        "Reached is the median of that measure at the end of the budget."
    )
    return Table(f"{name}-results", "Results", caption, frame, pairs, pd.DataFrame(tones), found.colours)


def _guarantees(claims: list[TableRow]) -> tuple[str | None, Tone]:
    violated = [claim.guarantee for claim in claims if claim.violated]
    if violated:
        return f"violated: {some(violated, 2)}", "bad"
    held = [claim.guarantee for claim in claims if claim.held]
    if held:
        return f"{len(held)} held", ""
    return None, ""


def _spread(pair: TableRow) -> str | None:
    if pair.seeds > 1 and pair.low < math.inf:
        return f"{number(pair.low)}–{number(pair.high)}"
    return None


def _outcome_tone(pair: TableRow) -> Tone:
    if pair.diverged or pair.error:
        return "bad"
    if not pair.solved:
        return "muted"
    return ""


def _remarks(pair: TableRow, shared_note: str) -> str:
    remarks = []
    failed = pair.diverged + pair.error
    if 0 < failed < pair.seeds:
        remarks.append(f"{counted(failed, 'seed')} of {pair.seeds} failed")
    if pair.reason and pair.reason != STRANDED:
        remarks.append(pair.reason)
    if pair.stranded:
        remarks.append(f"{counted(pair.stranded, 'seed')} ended with a small gradient above the minimum")
    if pair.note and not shared_note:
        remarks.append(pair.note)
    return "; ".join(remarks)
