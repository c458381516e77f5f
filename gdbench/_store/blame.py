"""Writes into the checks table who is at fault for each failure, and why."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import pandas as pd

from gdbench._core.blame import ConstantErrors, Violation, refutations
from gdbench._core.outcomes import CheckKind, Verdict
from gdbench._core.records import ProblemEntry

_STORED = ["constants", *ConstantErrors._fields, "evidence"]


class _Fault(NamedTuple):
    blame: str
    reason: str


def _violations(rows: pd.DataFrame) -> list[Violation]:
    return [Violation.of(*row) for row in rows[_STORED].itertuples(index=False)]


def _sentence(refutation: Violation, problem: ProblemEntry) -> str:
    declared = []
    for name in sorted(refutation.constants):
        value = getattr(problem, name, None)
        declared.append(f"{name} = {value:.12g}" if isinstance(value, float) else name)
    sentence = f"the declared {' or '.join(declared)} is refuted: {refutation.evidence}"
    rounded = refutation.refuted_by_a_hair(vars(problem))
    if rounded in vars(problem) and rounded is not None:
        remedy = f"gb.about({getattr(problem, rounded):.12g})"
        sentence += f" (if {rounded} is known only to a few digits, declare it as {remedy})"
    return sentence


def _constants_of(violations: Iterable[Violation]) -> list[str]:
    return sorted({name for violation in violations for name in violation.constants})


def _fault(kind: str, violation: Violation, reason: str, sentences: dict[Violation, str]) -> _Fault:
    """The blame for one violation, and its reason with the refutations that bear on it."""
    related = [refutation for refutation in sentences if refutation.constants & violation.constants]
    causes = [refutation for refutation in related if kind == CheckKind.AUDIT or refutation.explains(violation)]
    if causes:
        evidence = [sentences[cause] for cause in causes]
        return _Fault(", ".join(_constants_of(causes)), "; ".join([*evidence, reason]))
    if related:
        names = " or ".join(_constants_of(related))
        return _Fault("method", f"{reason}; the error in the declared {names} is too small to explain this")
    return _Fault("method", f"{reason}; no audit refuted the declared constants")


def _faults_on(problem: ProblemEntry, violated: pd.DataFrame) -> dict[int, _Fault]:
    # The curvature probe has no step. It looks where the curvature is extreme, so its evidence comes first.
    audits = violated[violated["kind"] == CheckKind.AUDIT]
    audits = audits.sort_values("first_violation", na_position="first", kind="stable")
    sentences = {refutation: _sentence(refutation, problem) for refutation in refutations(_violations(audits))}
    rows = zip(violated.index, violated["kind"], _violations(violated), violated["reason"], strict=True)
    return {index: _fault(kind, violation, reason, sentences) for index, kind, violation, reason in rows}


def blamed(checks: pd.DataFrame, problems: Mapping[str, ProblemEntry]) -> pd.DataFrame:
    """Adds the `blame` column, and puts the refuted constant at the head of each reason that it explains."""
    faults: dict[int, _Fault] = {}
    for name, violated in checks[checks["verdict"] == Verdict.VIOLATED].groupby("problem"):
        faults |= _faults_on(problems[name], violated)
    on_estimates = checks[(checks["verdict"] == Verdict.UNRESOLVED) & checks["first_violation"].notna()]
    for index, name, constants, reason in on_estimates[["problem", "constants", "reason"]].itertuples():
        estimates = filter(problems[name].is_estimated, constants.split(", "))
        faults[index] = _Fault(" or ".join(["method", *estimates]), reason)
    checks = checks.drop(columns=_STORED).assign(blame="")
    if faults:
        checks.loc[list(faults), "blame"] = [fault.blame for fault in faults.values()]
        checks.loc[list(faults), "reason"] = [fault.reason for fault in faults.values()]
    return checks
