"""Writes into the checks table who is at fault for each failure, and why."""

from typing import Any

import pandas as pd

from gdbench._core.blame import ConstantErrors, Violation, refutations

_STORED = ["constants", *ConstantErrors._fields, "evidence"]


def _violations(rows: pd.DataFrame) -> list[Violation]:
    return [Violation.of(*row) for row in rows[_STORED].itertuples(index=False)]


def _sentence(refutation: Violation, problem: dict[str, Any]) -> str:
    declared = [
        f"{name} = {problem[name]:.12g}" if isinstance(problem.get(name), float) else name
        for name in sorted(refutation.constants)
    ]
    sentence = f"the declared {' or '.join(declared)} is refuted: {refutation.evidence}"
    if name := refutation.refuted_by_a_hair(problem):
        sentence += f" (if {name} is known only to a few digits, declare it as gb.about({problem[name]:.12g}))"
    return sentence


def _fault(kind: str, violation: Violation, reason: str, refuted: dict[Violation, str]) -> tuple[str, str]:
    """The blame for one violation, and its reason with the refutations that bear on it."""
    related = [each for each in refuted if each.constants & violation.constants]
    causes = [each for each in related if kind == "audit" or each.explains(violation)]
    if causes:
        names = sorted({name for cause in causes for name in cause.constants})
        return ", ".join(names), "; ".join([*(refuted[cause] for cause in causes), reason])
    if related:
        names = sorted({name for each in related for name in each.constants})
        return "method", f"{reason}; the error in the declared {' or '.join(names)} is too small to explain this"
    return "method", f"{reason}; no audit refuted the declared constants"


def blamed(checks: pd.DataFrame, problems: dict[str, dict[str, Any]]) -> pd.DataFrame:
    """Adds the `blame` column, and puts the refuted constant at the head of each reason that it explains."""
    blame, reasons = {}, {}
    for name, rows in checks[checks["verdict"] == "violated"].groupby("problem"):
        # The active audit looks where the curvature is extreme, so its evidence comes first.
        audits = rows[rows["kind"] == "audit"].sort_values("first_violation", na_position="first", kind="stable")
        refuted = {each: _sentence(each, problems[name]) for each in refutations(_violations(audits))}
        each_row = zip(rows.index, rows["kind"], _violations(rows), rows["reason"], strict=True)
        for index, kind, violation, reason in each_row:
            blame[index], reasons[index] = _fault(kind, violation, reason, refuted)
    on_estimates = checks[(checks["verdict"] == "unresolved") & checks["first_violation"].notna()]
    for index, name, constants in on_estimates[["problem", "constants"]].itertuples():
        estimates = [each for each in constants.split(", ") if problems[name].get(f"{each}_source") == "estimated"]
        blame[index] = " or ".join(["method", *estimates])
    checks = checks.drop(columns=_STORED).assign(blame="")
    for column, values in (("blame", blame), ("reason", reasons)):
        if values:
            checks.loc[list(values), column] = list(values.values())
    return checks
