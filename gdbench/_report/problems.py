"""The report's section on each problem: a line of facts, its figures and a table of results."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from gdbench import analysis
from gdbench._core.outcomes import STRANDED, CheckKind, Status, Verdict
from gdbench._core.records import ProblemEntry
from gdbench._report import faults
from gdbench._report.convergence import outcome
from gdbench._report.document import Block, Figure, Paragraph, Row, Section, Table, Tone
from gdbench._report.ends import GAP, GRADIENT, HELD_OUT, TRAINING_LOSS, Quantity, best_first
from gdbench._report.findings import CRASH, Findings, TableRow, data_note, why_unscored
from gdbench._report.problem_figures import ProblemFigures
from gdbench._report.recorded_figures import recorded_figures
from gdbench._report.sensitivity_figures import sensitivity
from gdbench._report.text import MISSING, number, some
from gdbench._store.tables import Tables
from gdbench.analysis.cost import PAIR, ChosenBy, chosen_runs, settings_text
from gdbench.analysis.history import gap_resolution
from gdbench.analysis.rates import MOST_SEEDS
from gdbench.errors import counted

# All the curves of a report share about this many points, which keeps the file to a few megabytes.
_POINTS = 45_000
# With more problems than this, only the first two, and those on which something broke, start unfolded.
_MOST_UNFOLDED = 12
_SYMBOLS = {"beta": "β", "mu": "μ", "f_star": "f*"}
_CHOICE_WORDS = {ChosenBy.TUNING: " (tuned)", ChosenBy.GRID: " (best of a grid)"}


def problem_sections(found: Findings) -> list[Section]:
    """A section for each problem, in order."""
    all_runs = _drawn_runs(found.tables)
    claims = _applied_claims(found.tables, all_runs)
    rates = analysis.sensitivity(found.tables)
    solved_by = found.tables.runs.groupby("problem")["solved_by"].first()
    curve_count = len(found.problems) * len(found.methods)
    points = int(np.clip(_POINTS / curve_count, 40, 300))

    sections = []
    for position, name in enumerate(found.problems):
        runs = all_runs[all_runs["problem"] == name]
        pairs = found.pairs[found.pairs["problem"] == name]
        figures = ProblemFigures(found, name, runs, points)
        by_rate = sensitivity(found, name, rates[rates["problem"] == name], solved_by.get(name, "gap"), points)
        recorded = recorded_figures(found, name, figures.seeds, points)
        measure = [recorded.pop(quantity) for quantity in list(recorded) if quantity == found.ends.get(name)]
        promises = figures.promises(claims[claims["problem"] == name])
        refuted = faults.refutations(found, name)
        others = [*recorded.values(), *promises, figures.paths(), figures.spectrum(), by_rate]
        blocks = [
            _facts(found.tables.manifest.problems[name], _shared_note(pairs), refuted),
            *_refutation_blocks(refuted),
            *_figure_blocks(figures, measure, others),
            _results_table(found, name, pairs, runs, figures.stops_on_gap),
        ]
        failures = found.failures[found.failures["problem"] == name]
        if len(failures):
            sections.append(Section(name, blocks, note=_what_broke(failures, refuted), tone="bad"))
        else:
            folded = len(found.problems) > _MOST_UNFOLDED and position >= 2
            sections.append(Section(name, blocks, folded, note=_outcome(pairs)))
    return sections


def _drawn_runs(tables: Tables) -> pd.DataFrame:
    """The first seeds of each chosen setting, with the columns that `ProblemFigures` needs."""
    runs = chosen_runs(tables).assign(gap_resolution=gap_resolution(tables.runs))
    return runs.groupby(PAIR).head(MOST_SEEDS)


def _applied_claims(tables: Tables, runs: pd.DataFrame) -> pd.DataFrame:
    """The checks of these runs whose hypotheses were met."""
    checks = tables.checks
    applied = (checks["kind"] == CheckKind.CLAIM) & (checks["verdict"] != Verdict.NOT_APPLICABLE)
    return checks[applied & checks["run"].isin(runs["run"])]


def _what_broke(failures: pd.DataFrame, refuted: dict[str, str]) -> str:
    """The refuted constants, and whatever they do not explain."""
    parts = []
    if refuted:
        parts.append(f"declared {some(refuted)} refuted")
    unexplained = failures[faults.blames_method(failures["blame"])]
    if len(unexplained):
        broken = unexplained["guarantee"].mask(unexplained["kind"] == CRASH, "a crash")
        parts.append(f"broken: {some(broken)}")
    return "; ".join(parts)


def _refutation_blocks(refuted: dict[str, str]) -> list[Block]:
    if not refuted:
        return []
    consequence = "Bounds that rest on a refuted constant need not hold, and a method that was handed it was misled."
    return [Paragraph(" ".join([*dict.fromkeys(refuted.values()), consequence]), "bad")]


def _figure_blocks(figures: ProblemFigures, measure: list[Figure], others: Sequence[Block | None]) -> list[Block]:
    """The curves of a recorded `measure`, if there is one, and then convergence. With many methods these are wide."""
    leading: list[Block] = [figure for figure in (*measure, figures.convergence()) if figure]
    rest = [figure for figure in others if figure]
    if figures.crowded:
        return [*leading, Row(rest)]
    return [Row([*leading, *rest])]


def _shared_note(pairs: pd.DataFrame) -> str:
    """The note that every method which ran on the problem has, or ""."""
    notes = pairs.loc[pairs["status"] != Status.SKIPPED, "note"].unique()
    if len(notes) == 1:
        return notes[0]
    return ""


def _outcome(pairs: pd.DataFrame) -> str:
    if pairs["end"].notna().any():
        best = pairs.loc[pairs["shortfall"] == pairs["shortfall"].min(), "method"]
        return f"ends best: {some(best, 2)}"
    solved = pairs[pairs["solved"]]
    if solved.empty:
        return "solved by no method"
    cheapest = solved.loc[solved["cost"] == solved["cost"].min(), "method"]
    return f"solved by {len(solved)} of {len(pairs)}; cheapest: {some(cheapest, 2)}"


def _facts(problem: ProblemEntry, note: str, refuted: dict[str, str]) -> Paragraph:
    facts = [f"Dimension {problem.dim:,}"]
    for name, symbol in _SYMBOLS.items():
        value = getattr(problem, name)
        if value is not None:
            source = getattr(problem, f"{name}_source")
            standing = f"{source}, refuted" if name in refuted else source
            facts.append(f"{symbol} = {value:.6g} ({standing})")
    if problem.beta and problem.mu and not refuted.keys() & {"beta", "mu"}:
        facts.append(f"κ = β/μ = {number(problem.beta / problem.mu)}")
    if problem.penalty:
        facts.append(f"penalty, in the gap but not in β or μ: {problem.penalty}")
        facts.append("the gradient mapping stands for the gradient")
    if problem.stochastic:
        facts.append("stochastic gradients")
    if note:
        facts.append(note)
    if problem.notes:
        facts.append(f"data: {data_note(problem)}")
    return Paragraph(" · ".join(facts), "muted")


def _results_table(found: Findings, name: str, pairs: pd.DataFrame, runs: pd.DataFrame, stops_on_gap: bool) -> Table:
    """A row for each method. A column with nothing in it is dropped."""
    pairs = best_first(pairs)
    measure = found.ends.get(name)
    shared_note = _shared_note(pairs)
    claims_of = defaultdict(list)
    for claim in found.claims[found.claims["problem"] == name].itertuples():
        claims_of[claim.method].append(claim)
    failed_claims = faults.failed_claims(found)
    violations_of = defaultdict(list)
    for failure in failed_claims[failed_claims["problem"] == name].itertuples():
        if failure.verdict == Verdict.VIOLATED:
            violations_of[failure.method].append(failure)

    rows = []
    tones = []
    for pair in pairs.itertuples():
        guarantees, guarantees_tone = _guarantees(claims_of[pair.method], violations_of[pair.method])
        setting = settings_text(pair.settings) + _CHOICE_WORDS.get(pair.chosen_by, "")
        rows.append(
            {
                "Method": pair.method,
                "Setting": setting or MISSING,
                "Handed": pair.knows or None,
                **_final_values(pair, measure),
                "Outcome": outcome(pair),
                "Passes": pair.cost,
                "Spread": _spread(pair),
                "Steps": pair.steps,
                "Seconds": pair.seconds,
                "Reached": None if measure in (GAP, GRADIENT) else pair.reached,
                "Final f": None if stops_on_gap or measure == TRAINING_LOSS else pair.value,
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
        goal = "gradient mapping" if found.tables.manifest.problems[name].penalty else "gradient norm"
    caption = (
        f"The median passes until the relative {goal} is {number(found.target)}, cheapest first. "
        "Reached is the median of that measure at the end of the budget."
    )
    if measure:
        caption = f"Medians over seeds, in order of the {measure.words} at the end of the budget."
        if "Reached" in frame:
            caption += f" Reached is the relative {goal} there, on the training rows."
        if "Passes" in frame:
            caption += f" Passes are those to a relative {goal} of {number(found.target)}."
    return Table(f"{name}-results", "Results", caption, frame, pairs, pd.DataFrame(tones), found.colours)


def _final_values(pair: TableRow, measure: Quantity | None) -> dict[str, str | None]:
    """By heading: what the pair is ranked by at its end, if anything, and its held-out results."""
    values = {}
    if measure:
        values[measure] = pair.end
    for quantity in HELD_OUT:
        values.setdefault(quantity, getattr(pair, quantity.column))
    return {f"Final {each.words}": None if math.isnan(value) else each.text(value) for each, value in values.items()}


def _guarantees(claims: list[TableRow], violations: list[TableRow]) -> tuple[str | None, Tone]:
    own = [violation.guarantee for violation in violations if violation.blame == "method"]
    if own:
        return f"violated: {some(own, 2)}", "bad"
    if violations:
        broken = some((violation.guarantee for violation in violations), 2)
        return f"broken by {faults.at_fault(violations[0].blame)}: {broken}", "warning"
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
    if why_unscored(pair):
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
