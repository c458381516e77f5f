"""Whose fault is it? A violation that rests on a refuted constant is put down to that constant."""

from typing import Any

import pandas as pd


def _refutations(audits: pd.DataFrame, problem: dict[str, Any]) -> dict[frozenset[str], str]:
    """For each smallest set of constants that cannot all be true, a sentence with the evidence."""
    found: dict[frozenset[str], str] = {}
    cases = audits[["constants", "evidence"]].drop_duplicates("constants").itertuples(index=False)
    for constants, evidence in sorted(cases, key=lambda case: case[0].count(",")):
        names = constants.split(", ")
        if not any(known <= set(names) for known in found):
            declared = [
                f"{name} = {problem[name]:.12g}" if isinstance(problem.get(name), float) else name for name in names
            ]
            found[frozenset(names)] = f"the declared {' or '.join(declared)} is refuted: {evidence}"
    return found


def blamed(checks: pd.DataFrame, problems: dict[str, dict[str, Any]]) -> pd.DataFrame:
    """Adds the `blame` column, and puts the refuted constant at the head of each reason that it explains."""
    violated = checks[checks["verdict"] == "violated"]
    blame, reasons = {}, {}
    for name, rows in violated.groupby("problem"):
        # The active audit looks where the curvature is extreme, so its evidence comes first.
        audits = rows[rows["kind"] == "audit"].sort_values("first_violation", na_position="first", kind="stable")
        refuted = _refutations(audits, problems[name])
        for index, constants, reason in rows[["constants", "reason"]].itertuples():
            causes = [names for names in refuted if names & set(constants.split(", "))]
            blame[index] = ", ".join(sorted(frozenset().union(*causes))) or "method"
            cleared = [] if causes else ["no audit refuted the declared constants"]
            reasons[index] = "; ".join([*(refuted[names] for names in causes), reason, *cleared])
    checks = checks.drop(columns=["constants", "evidence"]).assign(blame="")
    if blame:
        checks.loc[list(blame), "blame"] = list(blame.values())
        checks.loc[list(reasons), "reason"] = list(reasons.values())
    return checks
