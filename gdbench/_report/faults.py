"""Who is at fault for what failed, so that every chart and table tells a wrong method from a wrong constant."""

import pandas as pd

from gdbench._core.outcomes import CheckKind
from gdbench._report.document import Tone
from gdbench._report.findings import Findings


def blames_method(blame: pd.Series) -> pd.Series:
    """`blame` is "method", "method or beta", or constants such as "beta"."""
    return blame.str.startswith("method").astype(bool)


def at_fault(blame: str) -> str:
    """Such as "the method" or "the declared beta"."""
    if blame.startswith("method"):
        return "the " + blame.replace(" or ", " or the estimated ")
    return f"the declared {blame}"


def claim_tone(blame: str) -> Tone:
    """Red is kept for a method that may be wrong. One whose guarantee was broken by a wrong constant gets amber."""
    return "bad" if blame.startswith("method") else "warning"


def failed_claims(found: Findings) -> pd.DataFrame:
    """The rows of `Findings.failures` for guarantees that methods claim."""
    return found.failures[found.failures["kind"] == CheckKind.CLAIM]


def failed_audits(found: Findings) -> pd.DataFrame:
    """For each problem and audit, the `runs` of all methods that failed it, and the first one's evidence."""
    audits = found.failures[found.failures["kind"] == CheckKind.AUDIT]
    groups = audits.groupby(["problem", "guarantee"], sort=False)
    firsts = dict.fromkeys(["method", "kind", "blame", "reason"], "first")
    return groups.agg(firsts | {"runs": "sum"}).reset_index()


def refutations(found: Findings, problem: str) -> dict[str, str]:
    """For each constant of the problem that an audit refuted, a sentence with the evidence."""
    failures = found.failures
    audits = failures[(failures["kind"] == CheckKind.AUDIT) & (failures["problem"] == problem)]
    sentences: dict[str, str] = {}
    for audit in audits[~blames_method(audits["blame"])].itertuples():
        # A reason starts with the refutations that bear on it, and goes on to the inequality that failed.
        clauses = [clause for clause in audit.reason.split("; ") if " is refuted: " in clause]
        for constant in audit.blame.split(", "):
            clause = next((each for each in clauses if constant in each.partition(":")[0]), audit.reason)
            sentences.setdefault(constant, f"{clause[:1].upper()}{clause[1:]}.")
    return sentences


def first_violations(found: Findings, runs: pd.DataFrame) -> pd.DataFrame:
    """For each method and guarantee, the check of the first of these runs to fail it, as the table of failures has."""
    checks = found.tables.failed_checks
    is_claim = checks["kind"] == CheckKind.CLAIM
    is_placed = checks["first_violation"].notna()
    checks = checks[is_claim & is_placed & checks["run"].isin(runs["run"])]
    return checks.drop_duplicates(["method", "guarantee", "blame"])
