"""Whose fault is it? A violation is put down to a refuted constant only if the size of its error explains it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

# An audit shows the least error that a constant has, and the true one may be larger.
_UNSEEN = 2
# Both sizes are first-order estimates, so a curvature constant that is off by half explains anything.
_LARGEST = 1.0
# An error below this share of a constant looks like one of rounding it to a few digits.
_HAIR = 5e-3

_CURVATURES = ("beta", "mu", "pl", "min_curvature")
_MINIMUM = frozenset({"f_star", "x_star"})


class ConstantErrors(NamedTuple):
    """The least error in the constants that would cause a violation: a share of a curvature, or an amount of f*.

    For an audit, that is how wrong the constant is seen to be. NaN stands for a size that is not known.
    """

    curvature_error: Any
    f_star_error: Any


class Violation(NamedTuple):
    """A violated claim or audit, with the constants on which it rests."""

    constants: frozenset[str]
    errors: ConstantErrors
    evidence: str = ""

    @staticmethod
    def of(constants: str, curvature_error: float, f_star_error: float, evidence: str = "") -> "Violation":
        """From its columns in the checks table."""
        return Violation(frozenset(constants.split(", ")), ConstantErrors(curvature_error, f_star_error), evidence)

    def explains(self, claim: "Violation") -> bool:
        """Whether this audit refutes a constant of the claim, by enough to account for the claim's failure."""
        return any(self._is_wrong_enough(name, claim.errors) for name in self.constants & claim.constants)

    def _is_wrong_enough(self, constant: str, needed: ConstantErrors) -> bool:
        if constant in _CURVATURES:
            return not _UNSEEN * self.errors.curvature_error < min(needed.curvature_error, _LARGEST)
        if constant in _MINIMUM:
            return not _UNSEEN * self.errors.f_star_error < needed.f_star_error
        return True  # Being quadratic has no size.

    def refuted_by_a_hair(self, declared: dict[str, Any]) -> str | None:
        """The constant, if it is wrong by no more than rounding it to three digits would make it."""
        for name in sorted(self.constants):
            if name in _CURVATURES and self.errors.curvature_error < _HAIR:
                return name
            if name == "f_star" and self.errors.f_star_error < _HAIR * abs(declared["f_star"]):
                return name
        return None


def refutations(audits: Iterable[Violation]) -> list[Violation]:
    """For each smallest set of constants that cannot all be true, its first evidence and its largest errors."""
    found: dict[frozenset[str], Violation] = {}
    for audit in sorted(audits, key=lambda audit: len(audit.constants)):
        if audit.constants in found:
            first = found[audit.constants]
            found[audit.constants] = first._replace(errors=ConstantErrors(*map(max, first.errors, audit.errors)))
        elif not any(smaller < audit.constants for smaller in found):
            found[audit.constants] = audit
    # Near the minimum, a tiny error in f* looks like a huge one in a curvature. One that is certain comes first.
    certain = [each for each in found.values() if each.constants <= _MINIMUM]
    return [each for each in found.values() if each in certain or not any(cause.explains(each) for cause in certain)]
