"""How an experiment is judged against a bound. Each judgement is a row of `Study.checks`."""

import math
from collections.abc import Iterable
from enum import StrEnum, auto
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from pydantic import Field

from gdbench._support.validation import Integer, NonNegative, validated
from gdbench.errors import InputError
from gdbench.learning.theory.bounds import Delta, Size, Width

if TYPE_CHECKING:
    import pandas as pd

# A study makes about a hundred tests, so it wrongly rejects a true bound in at most one study in ten thousand.
LEVEL = 1e-6

# The verdicts on a claim that is false on purpose.
CAUGHT = "wrong on purpose: caught"
NOT_CAUGHT = "wrong on purpose: not caught"


class Finding(StrEnum):
    """What an experiment says about a bound. A vacuous bound is one that no outcome could contradict."""

    HELD = auto()
    CONTRADICTED = auto()
    VACUOUS = auto()


class Comparison(NamedTuple):
    """A bound beside what an experiment observed, at one value `x` of the quantity that it varies.

    `wrong` marks a bound that is false on purpose. `details` holds the experiment's own columns, for its chart.
    """

    claim: str
    x: float
    observed: float
    bound: float
    verdict: Finding
    wrong: bool
    details: dict[str, Any]


def as_table(comparisons: Iterable[Comparison]) -> pd.DataFrame:
    """A row per comparison, with a column for each field and each detail."""
    import pandas as pd

    rows = []
    for comparison in comparisons:
        row = comparison._asdict()
        row["verdict"] = comparison.verdict.value
        details = row.pop("details")
        rows.append(row | details)
    return pd.DataFrame(rows)


@validated
def contradicts(
    *,
    failures: Annotated[Integer, Field(ge=0)],
    trials: Size,
    probability: NonNegative | Width,
    level: Delta = LEVEL,
) -> bool:
    """Whether so many failures refute "each trial fails with at most this probability".

    It is the exact one-sided binomial test: P(Binomial(trials, probability) ≥ failures) ≤ level.

    Args:
        failures: How many trials failed.
        trials: How many independent trials there were.
        probability: The bound on the probability that one trial fails.
        level: The largest chance of rejecting a true bound.

    Example:
        >>> import gdbench as gb
        >>> gb.learning.contradicts(failures=60, trials=1000, probability=0.05)
        False
        >>> gb.learning.contradicts(failures=100, trials=1000, probability=0.05)
        True
    """
    from scipy.special import bdtrc

    if failures > trials:
        raise InputError(f"{trials} trials cannot have {failures} failures.")
    p_value = bdtrc(failures - 1, trials, min(probability, 1.0))
    return bool(p_value <= level)


def measured(claim: str, x: float, value: float, bound: float, **details: Any) -> Comparison:
    """Judges a quantity that must never exceed its bound. Allows for rounding where the two are equal."""
    if bound == math.inf:
        verdict = Finding.VACUOUS
    elif value <= bound * (1 + 1e-12):
        verdict = Finding.HELD
    else:
        verdict = Finding.CONTRADICTED
    return Comparison(claim, x, value, bound, verdict, wrong=False, details=details)


def sampled(
    claim: str, x: float, failures: int, trials: int, probability: float, *, wrong: bool = False, **details: Any
) -> Comparison:
    """Judges a bound on the probability of an event, from how often the event happened."""
    refuted = contradicts(failures=failures, trials=trials, probability=probability)
    if probability >= 1:
        verdict = Finding.VACUOUS
    elif refuted:
        verdict = Finding.CONTRADICTED
    else:
        verdict = Finding.HELD
    details = {"failures": failures, "trials": trials, **details}
    return Comparison(claim, x, failures / trials, probability, verdict, wrong, details)
