"""A law is a statement, and a function that tries it on a method."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gdbench._core.guarantee import CLAIMABLE_LAWS
from gdbench._core.oracle import Skip
from gdbench._core.outcomes import Verdict
from gdbench._verification.subjects.base import PROGRESS, Subject
from gdbench._verification.tasks import Path
from gdbench.errors import one_line

# Gives what shows that the law is broken, or "" if nothing does.
Check = Callable[[Subject], str]


class Finding(NamedTuple):
    verdict: Verdict
    reason: str = ""


class Unresolved(Exception):
    """The law could not be put to the test."""


class Law(NamedTuple):
    name: str
    statement: str
    check: Check

    @property
    def is_universal(self) -> bool:
        return self.name not in CLAIMABLE_LAWS

    def tried_on(self, subject: Subject) -> Finding:
        try:
            with np.errstate(all="ignore"):
                evidence = self.check(subject)
        except Skip as skip:
            return Finding(Verdict.NOT_APPLICABLE, f"it {skip}")
        except Unresolved as unresolved:
            return Finding(Verdict.UNRESOLVED, str(unresolved))
        except Exception as error:
            evidence = f"it fails: {one_line(error)}"
        return Finding(Verdict.VIOLATED if evidence else Verdict.HELD, evidence)


LAWS: dict[str, Law] = {}


def law(check: Check) -> Law:
    """Registers a law under its function's name. The docstring's first line is its statement."""
    assert check.__doc__ is not None
    LAWS[check.__name__] = Law(check.__name__, check.__doc__.splitlines()[0], check)
    return LAWS[check.__name__]


def require_progress(subject: Subject) -> None:
    if subject.working.gap > PROGRESS:
        raise Unresolved("it makes no progress to compare with")


def parting(path: Path, other: Path, share: float, rounding: float = 0.0) -> str:
    """Where two paths first differ by more than a share of the way that the first has come, or "" if they never do.

    Each step may also add `rounding` times the size of x.
    """
    if other.fault:
        return other.fault
    moved = np.maximum.accumulate(np.linalg.norm(path.x - path.x[0], axis=1))
    allowed = share * moved + rounding * np.arange(len(moved)) * np.linalg.norm(path.x, axis=1)
    difference = (other.x - other.x[0]) - (path.x - path.x[0])
    apart = np.linalg.norm(difference, axis=1)
    if not (apart > allowed).any():
        return ""
    step = int(np.argmax(apart > allowed))
    leaves = path.task.tree.leaves
    leaf = max(leaves, key=lambda name: np.linalg.norm(difference[step, leaves[name]]))
    return f"after step {step} the paths are {apart[step]:.3g} apart, most in x{leaf}, on a way of {moved[step]:.3g}"
