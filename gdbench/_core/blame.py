"""Decides whether a violated claim is the fault of the method or of a declared constant.

A violation is put down to a constant only if an audit refutes that constant, by enough to explain the violation.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

# An audit shows the least error that a constant has. The true error is taken to be up to this many times as large.
# Empirical: tests/checks/test_blame.py holds it from both sides, with correct methods and with broken ones.
_UNSEEN_FACTOR = 2
# The error that a violation needs is a first-order estimate, which means nothing beyond 100%, and is capped there.
# With the factor above, a curvature constant that is off by half explains any violation.
_LARGEST_NEEDED_ERROR = 1.0
# Rounding a number to three significant digits changes it by at most this share.
_THREE_DIGITS = 5e-3

_CURVATURES = ("beta", "row_beta", "mu", "pl", "min_curvature")
_MINIMUM = frozenset({"f_star", "x_star"})


class ConstantErrors(NamedTuple):
    """The least error in the constants that would cause a violation: a share of a curvature, or an amount of f*.

    For an audit, that is how wrong the constant is seen to be. NaN stands for a size that is not known.
    Each field is a float, or an array with an entry for each run.
    """

    curvature_error: Any
    f_star_error: Any


class Violation(NamedTuple):
    """A violated claim or audit, with the constants on which it rests."""

    constants: frozenset[str]
    errors: ConstantErrors
    evidence: str = ""

    @staticmethod
    def of(constants: str, curvature_error: float, f_star_error: float, evidence: str = "") -> Violation:
        """Builds one from its columns in the checks table."""
        names = frozenset(constants.split(", "))
        return Violation(names, ConstantErrors(curvature_error, f_star_error), evidence)

    def explains(self, claim: Violation) -> bool:
        """Whether this audit refutes a constant of the claim, by enough to account for the claim's failure."""
        shared = self.constants & claim.constants
        return any(self._is_wrong_enough(name, claim.errors) for name in shared)

    def _is_wrong_enough(self, constant: str, needed: ConstantErrors) -> bool:
        # The comparisons are negated so that an unknown size, NaN, counts as enough.
        if constant in _CURVATURES:
            possible = _UNSEEN_FACTOR * self.errors.curvature_error
            return not possible < min(needed.curvature_error, _LARGEST_NEEDED_ERROR)
        if constant in _MINIMUM:
            possible = _UNSEEN_FACTOR * self.errors.f_star_error
            return not possible < needed.f_star_error
        return True  # The declaration `quadratic` is true or false, so its error has no size.

    def refuted_by_a_hair(self, declared: Mapping[str, Any]) -> str | None:
        """The name of a constant that is wrong by no more than rounding it to three digits would make it."""
        for name in sorted(self.constants):
            if name in _CURVATURES and self.errors.curvature_error < _THREE_DIGITS:
                return name
            if name == "f_star" and self.errors.f_star_error < _THREE_DIGITS * abs(declared["f_star"]):
                return name
        return None


def refutations(audits: Iterable[Violation]) -> list[Violation]:
    """For each smallest set of constants that cannot all be true, its first evidence and its largest errors."""
    smallest = _merge_smallest_sets(audits)
    # Near the minimum, a tiny error in f* looks like a huge one in a curvature. So a refutation of f* or x* alone
    # replaces the others that it explains.
    of_minimum = [refutation for refutation in smallest if refutation.constants <= _MINIMUM]
    kept = []
    for refutation in smallest:
        is_explained = any(cause.explains(refutation) for cause in of_minimum)
        if refutation in of_minimum or not is_explained:
            kept.append(refutation)
    return kept


def _merge_smallest_sets(audits: Iterable[Violation]) -> list[Violation]:
    """Merges the audits that rest on the same constants, and drops those for which a subset is already refuted."""
    merged: dict[frozenset[str], Violation] = {}
    for audit in sorted(audits, key=lambda audit: len(audit.constants)):
        if audit.constants in merged:
            first = merged[audit.constants]
            largest = ConstantErrors(
                curvature_error=max(first.errors.curvature_error, audit.errors.curvature_error),
                f_star_error=max(first.errors.f_star_error, audit.errors.f_star_error),
            )
            merged[audit.constants] = first._replace(errors=largest)
        elif not any(refuted < audit.constants for refuted in merged):
            merged[audit.constants] = audit
    return list(merged.values())
