"""The words for how a run and its checks ended, which the engine writes and the analyses read."""

from enum import StrEnum, auto


class Status(StrEnum):
    """How a run ended, from the best to the worst."""

    CONVERGED = auto()
    BUDGET = auto()
    DIVERGED = auto()
    SKIPPED = auto()
    ERROR = auto()


class Role(StrEnum):
    """A final run is reported. A tuning run only chooses the setting of the final ones."""

    FINAL = auto()
    TUNING = auto()


class Verdict(StrEnum):
    HELD = auto()
    VIOLATED = auto()
    UNRESOLVED = auto()
    NOT_APPLICABLE = auto()


class CheckKind(StrEnum):
    """A method's claim, an audit of constants, a well-known guarantee that was not claimed, or a law that binds all."""

    CLAIM = auto()
    AUDIT = auto()
    UNCLAIMED = auto()
    LAW = auto()


# What a step size is usually called.
RATE_NAMES = ("learning_rate", "lr", "step_size")

STATUSES = [status.value for status in Status]
# The runs that ended with an iterate worth judging.
SOUND = [Status.CONVERGED.value, Status.BUDGET.value]

# The reason of a run that used its whole budget starts with one of these, where more steps would not have helped.
STOPPED_BY_ROUNDING = "rounding stops it short of the tolerance"
OUT_OF_BOUNDS = "the iterate is outside the bounds, where the penalty is infinite"
NOT_STAYED = "it ended within the tolerance, but had not stayed there for its last tenth"
STRANDED = "it ended with a small gradient, above the minimum"


def failure_words(verdict: str) -> str:
    """A claim that fails on an estimated constant is not called violated, since the estimate may be at fault."""
    return "is violated" if verdict == Verdict.VIOLATED else "fails"
