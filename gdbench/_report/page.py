"""The report: which sections it has, and in what order."""

from pathlib import Path

import numpy as np
import pandas as pd

from gdbench._report import comparison
from gdbench._report.document import Block, Figure, Paragraph, Row, Section, Table, scripts, walk, write_page
from gdbench._report.findings import VERDICTS, Findings, findings
from gdbench._report.problems import UNCROWDED, problem_sections
from gdbench._report.text import counted
from gdbench._store.tables import Tables


def write_report(tables: Tables, path: Path) -> Path:
    """Writes one HTML file that works offline."""
    scripts()
    scope, sections = document(tables)
    return write_page("gdbench report", sections, Path(path), subtitle=scope)


def document(tables: Tables) -> tuple[str, list[Section]]:
    """A line on what was run, and the sections."""
    if nothing := Findings.lacking(tables):
        return "", [Section("Summary", [Paragraph(nothing, "warning")])]
    found = findings(tables)
    problems = list(problem_sections(found))
    # With one problem, its curves say more than a score does.
    curves = (block for block in walk(problems) if isinstance(block, Figure))
    simple = len(problems) == 1 and len(found.methods) <= UNCROWDED
    picture = next(curves, None) if simple else comparison.ranking_figure(found)
    contents: dict[str, list[Block | None]] = {
        "Summary": [
            *found.alerts,
            Row(found.cards),
            Row([found.ranking_table, picture]) if picture else found.ranking_table,
            Paragraph(" ".join(found.caveats), "muted") if found.caveats else None,
        ],
        "Verdicts": [found.failure_table if len(found.failures) else None, found.verdict_table, *_checks(found)],
        "Profiles and costs": [comparison.profiles(found), comparison.cost_tables(found)],
        "Problems": [*problems],
        "Theory and practice": [*comparison.theory(found)],
        "Tuning": [*comparison.tuning(found)],
        "Provenance": [_provenance(found)],
    }
    return found.scope, [
        Section(title, [block for block in blocks if block]) for title, blocks in contents.items() if blocks
    ]


def _checks(found: Findings) -> list[Block]:
    """The verdicts one level down: by guarantee, and the audits of the constants."""
    verdicts, checks = found.verdicts, found.tables.checks
    described = found.tables.manifest.guarantees
    how = dict.fromkeys(VERDICTS, "sum") | {"tightness": "max"}

    def with_statements(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.assign(
            statement=[described[name].statement if name in described else None for name in rows["guarantee"]]
        )

    def table(name: str, title: str, caption: str, rows: pd.DataFrame) -> Section:
        frame = rows.rename(columns=lambda column: column.replace("_", " ").capitalize())
        broken = frame.filter(["Violated", "Refuted"]).map(lambda count: "bad" if count else "")
        block = Table(name, title, caption, frame, raw=rows, tones=broken, colours=found.colours)
        violated = int((broken == "bad").any(axis=1).sum())
        note = f"{violated:,} of {len(rows):,} violated" if violated else counted(len(rows), "row")
        return Section(
            title, [block], folded=len(rows) > 20 or name != "guarantees", note=note, tone="bad" if violated else ""
        )

    claims = verdicts[verdicts["kind"] == "claim"].groupby(["method", "guarantee"], sort=False).agg(how).reset_index()
    claims = claims.take(np.argsort(claims["method"].map(found.methods.index), kind="stable"))
    audits = verdicts[verdicts["kind"] == "audit"].groupby("guarantee", sort=False)[VERDICTS].sum().reset_index()
    idle = checks[(checks["kind"] != "audit") & checks["verdict"].isin(VERDICTS[2:])]
    idle = idle.groupby(["method", "verdict", "reason"], sort=False).agg(
        guarantees=("guarantee", lambda names: ", ".join(names.unique())), problems=("problem", "nunique")
    )
    tables = [
        (
            "guarantees",
            "Each guarantee",
            "Runs with each verdict. Tightness is the nearest that any step came to the bound: 1 attains it.",
            with_statements(claims),
        ),
        (
            "audits",
            "Audits of the constants",
            "Runs in which what was seen agreed with the problem's declared constants. That never confirms them.",
            with_statements(audits).rename(
                columns={"guarantee": "audit", "held": "not_refuted", "violated": "refuted"}
            ),
        ),
        (
            "unchecked",
            "What was not checked",
            "Why a guarantee did not apply or could not be resolved, and on how many problems.",
            idle.reset_index().sort_values("method", key=lambda names: names.map(found.methods.index), kind="stable"),
        ),
    ]
    return [table(*each) for each in tables if len(each[-1])]


def _provenance(found: Findings) -> Table:
    manifest = found.tables.manifest
    machine = dict(vars(manifest.provenance))
    machine["XLA options"] = ", ".join(machine.pop("xla_options")) or "not recorded"
    versions = machine.pop("versions", {})
    state = "complete" if manifest.complete else "the last call did not finish"
    rows = {name.replace("dtype", "precision").capitalize(): str(value) for name, value in machine.items()} | {
        "Libraries": ", ".join(f"{name} {version}" for name, version in versions.items()),
        "Runs": found.scope,
        "Tolerance": ", ".join(f"{value:g}" for value in found.tables.runs["tolerance"].unique()),
        "Results format": f"version {manifest.format}, {state}",
    }
    items = list(rows.items())
    for computed_by, count in found.tables.runs["versions"].fillna("").value_counts(sort=False).items():
        items.append((f"Computed {counted(count, 'run')}", computed_by or "not recorded"))
    frame = pd.DataFrame(items, columns=["Item", "Value"])
    return Table("provenance", "Provenance", "What produced these results.", frame)
