"""The report: which sections it has, and in what order."""

from pathlib import Path
from typing import NamedTuple

import pandas as pd

from gdbench._report import comparison, head_to_head, headlines
from gdbench._report.document import Block, Figure, Paragraph, Row, Section, Table, walk, write_page
from gdbench._report.findings import Findings, data_note, findings, why_empty
from gdbench._report.problem_figures import UNCROWDED
from gdbench._report.problems import problem_sections
from gdbench._report.theory import theory_blocks
from gdbench._report.vega import scripts
from gdbench._report.verdicts import verdict_blocks
from gdbench._store.tables import Tables
from gdbench.errors import counted


class Document(NamedTuple):
    """`scope` is a line on what was run."""

    scope: str
    sections: list[Section]


def write_report(tables: Tables, path: Path) -> Path:
    """Writes one HTML file that works offline."""
    scripts()  # They are bundled in the background, while the document is worked out.
    report = document(tables)
    return write_page("gdbench report", report.sections, Path(path), subtitle=report.scope)


def document(tables: Tables) -> Document:
    """Everything that the page shows and the exports hold. A section that would be empty is left out."""
    reason = why_empty(tables)
    if reason:
        return Document("", [Section("Summary", [Paragraph(reason, "warning")])])
    found = findings(tables)
    problems = problem_sections(found)
    is_duel_apart = len(found.methods) > 1 and not head_to_head.featured(found)
    sections = [
        Section("Summary", _summary(found, problems)),
        Section("Verdicts", verdict_blocks(found)),
        Section("At the end of the budget", comparison.end_blocks(found)),
        Section("Profiles and costs", comparison.cost_blocks(found)),
        Section("Head to head", [head_to_head.tabs(found)] if is_duel_apart else []),
        Section("Problems", problems),
        Section("Theory and practice", theory_blocks(found)),
        Section("Tuning", comparison.tuning_blocks(found)),
        Section("Provenance", [_provenance(found)]),
    ]
    return Document(found.scope, [section for section in sections if section.blocks])


def _summary(found: Findings, problems: list[Section]) -> list[Block]:
    featured = head_to_head.featured(found)
    own_cards = [head_to_head.card(found, method) for method in featured[:1]]
    blocks: list[Block] = [*found.alerts, Row([*own_cards, *headlines.cards(found)])]
    if found.overfitting:
        blocks.append(Paragraph(" ".join(found.overfitting), "warning"))
    ranking = headlines.ranking_table(found)
    figure = _lead_figure(found, problems)
    if featured:
        blocks.append(head_to_head.tabs(found))
    if figure:
        blocks.append(Row([ranking, figure]))
    else:
        blocks.append(ranking)
    for lines in (found.caveats, found.data_notes):
        if lines:
            blocks.append(Paragraph(" ".join(lines), "muted"))
    return blocks


def _lead_figure(found: Findings, problems: list[Section]) -> Figure | None:
    """The scores. With one problem and a few methods, its curves say more than those do."""
    if len(problems) != 1 or len(found.methods) > UNCROWDED:
        return comparison.ranking_figure(found)
    for block in walk(problems):
        if isinstance(block, Figure):
            return block
    return None


def _provenance(found: Findings) -> Table:
    manifest = found.tables.manifest
    last_call = manifest.provenance
    runs = found.tables.runs
    state = "complete" if manifest.complete else "the last call did not finish"
    rows = [
        ("Date", last_call.date),
        ("Python", last_call.python),
        ("System", last_call.system),
        ("Device", last_call.device),
        ("Precision", last_call.dtype),
        *(("XLA option", option) for option in last_call.xla_options),
        ("Libraries", ", ".join(f"{name} {version}" for name, version in last_call.versions.items())),
        ("Runs", found.scope),
        ("Tolerance", ", ".join(f"{value:g}" for value in runs["tolerance"].unique())),
        ("Results format", f"version {manifest.format}, {state}"),
    ]
    for versions, count in runs["versions"].fillna("").value_counts(sort=False).items():
        rows.append((f"Computed {counted(count, 'run')}", versions or "not recorded"))
    for name, problem in manifest.problems.items():
        if problem.notes:
            rows.append((f"Data of {name}", data_note(problem)))
    frame = pd.DataFrame(rows, columns=["Item", "Value"])
    return Table("provenance", "Provenance", "What produced these results.", frame)
