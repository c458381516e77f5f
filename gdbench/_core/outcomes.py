"""The words for how a run ended, which the engine writes and the analyses read."""

STATUSES = ["converged", "budget", "diverged", "skipped", "error"]
# The runs that ended with an iterate worth judging.
SOUND = ["converged", "budget"]

# The reason of a run that used its whole budget starts with one of these, where more steps would not have helped.
STOPPED_BY_ROUNDING = "rounding stops it short of the tolerance"
STRANDED = "it ended with a small gradient, above the minimum"


def failure_words(verdict: str) -> str:
    """A claim that fails on an estimated constant is not called violated, since the estimate may be at fault."""
    return "is violated" if verdict == "violated" else "fails"
