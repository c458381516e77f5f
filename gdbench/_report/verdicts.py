"""The tables of what the checks found: failures, and verdicts by method, by guarantee and by audit."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gdbench._core.outcomes import CheckKind, Verdict
from gdbench._report import faults
from gdbench._report.document import Block, Section, Table
from gdbench._report.findings import CRASH, VERDICTS, Findings
from gdbench._report.text import MISSING, some
from gdbench.errors import counted

CLAIMS_NONE = "claims none"
_EXCUSED = "not at fault"
_MOST_UNFOLDED_ROWS = 20


def verdict_blocks(found: Findings) -> list[Block]:
    """The contents of the report's section on verdicts."""
    blocks: list[Block] = []
    if len(found.failures):
        blocks.append(_failure_table(found))
    blocks.append(verdict_table(found))
    for table in (_guarantee_table(found), _audit_table(found), _unchecked_table(found)):
        if len(table.frame):
            blocks.append(_as_section(table))
    return blocks


def _failure_table(found: Findings) -> Table:
    # Several audits report a refuted constant, so only the first is kept. Any method's runs can show it.
    audits = faults.failed_audits(found).drop_duplicates(["problem", "blame"])
    audits = audits.assign(method=MISSING, reason=audits["reason"] + " (in a run of " + audits["method"] + ")")
    others = found.failures[found.failures["kind"] != CheckKind.AUDIT]
    is_excused = ~faults.blames_method(others["blame"])
    rows = pd.concat([audits, others[~is_excused], others[is_excused]], ignore_index=True)
    frame = pd.DataFrame(
        {
            "Problem": rows["problem"],
            "Method": rows["method"],
            "What broke": rows["guarantee"].where(rows["kind"] != CRASH, "the run crashed"),
            "Runs": rows["runs"],
            "At fault": rows["blame"].map(faults.at_fault),
            "Evidence": rows["reason"],
        }
    )
    caption = "Each refuted constant, violated guarantee and crash, with the evidence of the first run to show it."
    if len(audits):
        caption += " An audit counts the runs of all methods."
    if is_excused.any():
        caption += " Amber guarantees were broken by a wrong constant, and not by their method."
    tone = rows["blame"].map(faults.claim_tone).mask(rows["kind"] == CheckKind.AUDIT, "bad")
    tones = pd.DataFrame({"What broke": tone})
    return Table("failures", "Failures", caption, frame, tones=tones, colours=found.colours)


def verdict_table(found: Findings) -> Table:
    """For each method: one verdict, how many guarantees applied, and how many runs had each verdict."""
    claims = found.claims
    applied = claims[["held", "violated", "unresolved"]].any(axis=1)
    groups = claims.assign(guarantee=claims["guarantee"].where(applied)).groupby("method")
    totals = groups.agg({"guarantee": "nunique"} | dict.fromkeys(VERDICTS, "sum"))
    totals = totals.reindex(found.methods, fill_value=0)
    totals.columns = ["Guarantees", "Held", "Violated", "Unresolved", "Not applicable"]

    failed = faults.failed_claims(found)
    is_guilty = totals.index.isin(failed.loc[failed["blame"] == "method", "method"])
    is_suspect = totals.index.isin(failed.loc[faults.blames_method(failed["blame"]), "method"])
    # A method gets the first of these that is true of it.
    conditions = {
        "violated": is_guilty,
        "failed on an estimate": is_suspect,
        _EXCUSED: totals["Violated"] > 0,
        "held": totals["Held"] > 0,
        "unresolved": totals["Unresolved"] > 0,
        "none applies here": totals.index.isin(claims["method"]),
    }
    verdict = np.select(list(conditions.values()), list(conditions), CLAIMS_NONE)

    frame = totals.reset_index(names="Method")
    frame.insert(1, "Verdict", verdict)
    tone = np.select([is_suspect, verdict == _EXCUSED, verdict == "held"], ["bad", "warning", "good"], "muted")
    tones = pd.DataFrame({"Verdict": tone})
    caption = (
        "Every step of every run is checked against the guarantees that its method claims, and each run counts "
        "once for each guarantee. Unresolved means that rounding or an estimated constant leaves it open; not "
        "applicable, that a hypothesis is missing."
    )
    if _EXCUSED in verdict:
        caption += " A method is not at fault if a refuted constant explains every violation."
    if found.tables.stored["must_stay"].any():
        caption += " On a stochastic problem, the descent lemma is checked on each step's own batch or noise."
    return Table("verdicts", "Verdicts by method", caption, frame, tones=tones, colours=found.colours)


def _guarantee_table(found: Findings) -> Table:
    groups = found.claims.groupby(["method", "guarantee"], sort=False)
    rows = groups.agg(dict.fromkeys(VERDICTS, "sum") | {"tightness": "max"}).reset_index()
    rows = _with_statements(found, _in_method_order(found, rows))
    caption = "Runs with each verdict. Tightness is the nearest that any step came to the bound: 1 attains it."
    table = _table(found, "guarantees", "Each guarantee", caption, rows)

    failed = faults.failed_claims(found)
    own = failed[failed["blame"] == "method"]
    guilty = set(zip(own["method"], own["guarantee"], strict=True))
    is_guilty = [(row.method, row.guarantee) in guilty for row in rows.itertuples()]
    tone = np.select([np.array(is_guilty, bool), rows["violated"] > 0], ["bad", "warning"], "")
    return replace(table, tones=pd.DataFrame({"Violated": tone}, rows.index))


def _audit_table(found: Findings) -> Table:
    audits = found.verdicts[found.verdicts["kind"] == CheckKind.AUDIT]
    rows = audits.groupby("guarantee", sort=False)[VERDICTS].sum().reset_index()
    failed = faults.failed_audits(found)
    if len(failed):
        counts = failed["problem"] + failed["runs"].map(" ({:,})".format)
        rows["refuted_on"] = rows["guarantee"].map(counts.groupby(failed["guarantee"]).agg(some))
    rows = _with_statements(found, rows)
    rows = rows.rename(columns={"guarantee": "audit", "held": "not_refuted", "violated": "refuted"})
    caption = "Runs in which what was seen agreed with the problem's declared constants. That never confirms them."
    return _table(found, "audits", "Audits of the constants", caption, rows)


def _unchecked_table(found: Findings) -> Table:
    checks = found.tables.checks
    is_open = checks["verdict"].isin([Verdict.UNRESOLVED, Verdict.NOT_APPLICABLE])
    unchecked = checks[is_open & (checks["kind"] != CheckKind.AUDIT)]
    rows = unchecked.groupby(["method", "verdict", "reason"], sort=False).agg(
        guarantees=("guarantee", lambda names: ", ".join(names.unique())),
        problems=("problem", "nunique"),
    )
    rows = _in_method_order(found, rows.reset_index())
    caption = "Why a guarantee did not apply or could not be resolved, and on how many problems."
    return _table(found, "unchecked", "What was not checked", caption, rows)


def _in_method_order(found: Findings, rows: pd.DataFrame) -> pd.DataFrame:
    return rows.sort_values("method", key=lambda names: names.map(found.methods.index), kind="stable")


def _with_statements(found: Findings, rows: pd.DataFrame) -> pd.DataFrame:
    statements = {name: entry.statement for name, entry in found.tables.manifest.guarantees.items()}
    return rows.assign(statement=[statements.get(name) for name in rows["guarantee"]])


def _table(found: Findings, name: str, title: str, caption: str, rows: pd.DataFrame) -> Table:
    """Turns the column names into headings, and marks every count of violations."""
    frame = rows.rename(columns=lambda column: column.replace("_", " ").capitalize())
    tones = frame.filter(["Violated", "Refuted"]).map(lambda count: "bad" if count else "")
    return Table(name, title, caption, frame, raw=rows, tones=tones, colours=found.colours)


def _as_section(table: Table) -> Section:
    """Only a short table of guarantees starts unfolded."""
    rows = len(table.frame)
    folded = rows > _MOST_UNFOLDED_ROWS or table.name != "guarantees"
    violated = sum("bad" in tones for tones in table.cell_tones)
    if violated:
        return Section(table.title, [table], folded, note=f"{violated:,} of {rows:,} violated", tone="bad")
    excused = sum("warning" in tones for tones in table.cell_tones)
    if excused:
        note = f"{excused:,} of {rows:,} broken by a wrong constant"
        return Section(table.title, [table], folded, note=note, tone="warning")
    return Section(table.title, [table], folded, note=counted(rows, "row"))
