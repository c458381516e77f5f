"""How an experiment is judged against a bound. Each judgement is a row of `Study.checks`."""

import math
from typing import Annotated, Any

from pydantic import Field

from gdbench._support.validation import Integer, NonNegative, validated
from gdbench.errors import InputError
from gdbench.learning.theory.bounds import Delta, Size, Width

# A study makes about a hundred tests, so a true bound is accused in at most one study in ten thousand.
LEVEL = 1e-6

Row = dict[str, Any]


@validated
def contradicts(
    *,
    failures: Annotated[Integer, Field(ge=0)],
    trials: Size,
    probability: NonNegative | Width,
    level: Delta = LEVEL,
) -> bool:
    """Whether so many failures refute "each trial fails with at most this probability".

    It is the exact one-sided binomial test, which accuses a true bound with probability at most `level`.
    """
    from scipy.special import bdtrc

    if failures > trials:
        raise InputError(f"{trials} trials cannot have {failures} failures.")
    return bool(bdtrc(failures - 1, trials, min(probability, 1.0)) <= level)


def measured(claim: str, x: float, value: float, bound: float, **more: Any) -> Row:
    """A quantity that may never be above its bound, but for rounding where it attains it."""
    verdict = "vacuous" if bound == math.inf else "held" if value <= bound * (1 + 1e-12) else "contradicted"
    return {"claim": claim, "x": x, "observed": value, "bound": bound, "verdict": verdict, "wrong": False} | more


def sampled(claim: str, x: float, failures: int, trials: int, probability: float, **more: Any) -> Row:
    """An event whose probability is bounded. `wrong=True` marks a false bound that is there to be caught."""
    refuted = contradicts(failures=failures, trials=trials, probability=probability)
    verdict = "vacuous" if probability >= 1 else "contradicted" if refuted else "held"
    row = measured(claim, x, failures / trials, probability)
    return row | {"verdict": verdict, "failures": failures, "trials": trials} | more
