"""What is known of a problem, as the hypotheses that theorems and methods ask for."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from gdbench.errors import unknown


@dataclass(frozen=True)
class Facts:
    """A problem's constants at one precision, with how far rounding lets each be off."""

    dim: int
    beta: float | None = None
    mu: float | None = None
    pl: float | None = None
    min_curvature: float | None = None
    f_star: float | None = None
    has_minimiser: bool = False
    quadratic: bool = False
    stochastic: bool = False
    estimated: frozenset[str] = frozenset()
    eps: float = 2.0**-52
    tiny: float = 2.0**-1022
    curvature_error: float = 0.0
    f_star_error: float = 0.0
    x_star_error: float = 0.0
    # What an inexact x* does: how far f* may be too high, and the gradient there when nothing bounds its distance.
    f_star_excess: float = 0.0
    gradient_at_minimiser: float = 0.0
    value_at_minimiser: float | None = None
    # How far an f* that was declared to a few digits may be off.
    f_star_uncertainty: float = 0.0
    # A relative error supposed in every curvature constant, to see whether it would explain a violation.
    supposed_error: float = 0.0
    # The same for the steps of a method that was handed those constants.
    supposed_step_error: float = 0.0

    @property
    def lower(self) -> float | None:
        """The best known lower bound on the Hessian, of either sign."""
        known = (self.mu, self.min_curvature, None if self.beta is None else -self.beta)
        return next((value for value in known if value is not None), None)

    def has(self, hypothesis: str) -> bool:
        if hypothesis not in HYPOTHESES:
            raise unknown("hypothesis", hypothesis, HYPOTHESES)
        return bool(HYPOTHESES[hypothesis].holds(self))

    def lacks(self, hypotheses: Iterable[str]) -> str | None:
        """The first of the hypotheses that fails, as a reason."""
        return next((f"needs {HYPOTHESES[name].words}" for name in hypotheses if not self.has(name)), None)

    def constants(self, hypotheses: Iterable[str]) -> list[str]:
        """The declared constants on which the hypotheses rest."""
        names = {"pl": "mu" if self.pl == self.mu else "pl"}
        names["lower"] = "mu" if self.mu is not None else "beta" if self.min_curvature is None else "min_curvature"
        used = (HYPOTHESES[name].constant for name in hypotheses)
        return list(dict.fromkeys(names.get(name, name) for name in used if name))

    def estimate_among(self, constants: Iterable[str]) -> str | None:
        """The first of the constants that is only an estimate. A failure that rests on it accuses nobody."""
        return next((name for name in constants if name in self.estimated), None)

    def trusted(self, name: Literal["beta", "pl"]) -> float:
        """The constant, or NaN if it is unknown or only an estimate."""
        value = getattr(self, name)
        sources = self.constants(["smooth" if name == "beta" else "pl"])
        return math.nan if value is None or self.estimate_among(sources) else value


def best_pl(pl: float | None, mu: float | None) -> float | None:
    """Strong convexity implies the Polyak-Łojasiewicz inequality with the same constant."""
    return max(pl or 0, mu or 0) or None


class Hypothesis(NamedTuple):
    words: str
    constant: str
    holds: Callable[[Facts], object]


HYPOTHESES = {
    "smooth": Hypothesis("a known beta", "beta", lambda p: p.beta is not None),
    "convex": Hypothesis("convexity (mu >= 0)", "mu", lambda p: p.mu is not None),
    "strongly_convex": Hypothesis(
        "strong convexity (mu > 0, above rounding)", "mu", lambda p: (p.mu or 0) > p.curvature_error
    ),
    "pl": Hypothesis(
        "strong convexity or a Polyak-Łojasiewicz constant, above rounding",
        "pl",
        lambda p: (p.pl or 0) > p.curvature_error,
    ),
    "lower_curvature": Hypothesis("a lower bound on the curvature", "lower", lambda p: p.lower is not None),
    "quadratic": Hypothesis("a quadratic", "quadratic", lambda p: p.quadratic),
    "minimum": Hypothesis("a known f_star", "f_star", lambda p: p.f_star is not None),
    "minimiser": Hypothesis("a known x_star", "x_star", lambda p: p.has_minimiser),
    "exact_gradients": Hypothesis("exact gradients (no noise, no minibatches)", "", lambda p: not p.stochastic),
}
