"""What is known of a problem, as the hypotheses that theorems and methods ask for."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from gdbench.errors import unknown


@dataclass(frozen=True)
class Facts:
    """A problem's constants at one precision, with how far rounding lets each be off. None stands for unknown.

    Attributes:
        dim: The number of parameters.
        beta: The smoothness constant β.
        mu: The strong convexity constant μ. 0 declares plain convexity.
        pl: The Polyak-Łojasiewicz constant, or μ if that is larger.
        min_curvature: A lower bound on the Hessian of a loss that is not convex.
        f_star: The minimum f*.
        has_minimiser: Whether x* is known.
        quadratic: Whether the loss is declared to be a quadratic.
        stochastic: Whether methods get noisy or minibatch gradients.
        minibatches: Whether they get the loss on some rows of the data.
        composite: Whether the loss has a penalty. β and μ are then the loss's own, and f* and x* the sum's. `pl` is
            None, since the gradient mapping at a point does not bound the gap there.
        box: Whether that penalty is nothing but bounds.
        estimated: The names of the constants that are only estimates.
        eps: The machine epsilon of the run's precision.
        tiny: The smallest normal number of that precision.
        curvature_error: How far rounding lets each curvature constant be off.
        f_star_error: How far f* may be off, from every cause.
        x_star_error: How far x* may be from the true minimiser, where a curvature bounds that.
        f_star_excess: How far f* may be too high because x* is inexact by more than rounding.
        gradient_at_minimiser: A bound on ‖∇f(x*)‖, where no curvature turns it into `x_star_error`.
        value_at_minimiser: The computed f(x*).
        f_star_uncertainty: How far an f* that was declared to a few digits may be off.
        supposed_error: A relative error supposed in every curvature constant, to see whether it explains a violation.
        supposed_step_error: The same for the steps of a method that was handed those constants.
    """

    dim: int
    beta: float | None = None
    mu: float | None = None
    pl: float | None = None
    min_curvature: float | None = None
    f_star: float | None = None
    has_minimiser: bool = False
    quadratic: bool = False
    stochastic: bool = False
    minibatches: bool = False
    composite: bool = False
    box: bool = False
    estimated: frozenset[str] = frozenset()
    eps: float = 2.0**-52
    tiny: float = 2.0**-1022
    curvature_error: float = 0.0
    f_star_error: float = 0.0
    x_star_error: float = 0.0
    f_star_excess: float = 0.0
    gradient_at_minimiser: float = 0.0
    value_at_minimiser: float | None = None
    f_star_uncertainty: float = 0.0
    supposed_error: float = 0.0
    supposed_step_error: float = 0.0

    @property
    def lower(self) -> float | None:
        """The best known lower bound on the Hessian, of either sign."""
        if self.mu is not None:
            return self.mu
        if self.min_curvature is not None:
            return self.min_curvature
        if self.beta is not None:
            return -self.beta
        return None

    def has(self, hypothesis: str) -> bool:
        """Whether the problem meets one of the `HYPOTHESES`."""
        if hypothesis not in HYPOTHESES:
            raise unknown("hypothesis", hypothesis, HYPOTHESES)
        return bool(HYPOTHESES[hypothesis].holds(self))

    def lacks(self, hypotheses: Iterable[str]) -> str | None:
        """The first of the hypotheses that fails, as a reason."""
        for name in hypotheses:
            if not self.has(name):
                return f"needs {HYPOTHESES[name].words}"
        return None

    def constants(self, hypotheses: Iterable[str]) -> list[str]:
        """The names of the declared constants on which the hypotheses rest, each once."""
        names = []
        for hypothesis in hypotheses:
            name = self._declared_as(HYPOTHESES[hypothesis].constant)
            if name and name not in names:
                names.append(name)
        return names

    def _declared_as(self, constant: str) -> str:
        """The declared constant behind `pl` or `lower`, which can each come from several."""
        if constant == "pl" and self.pl == self.mu:
            return "mu"
        if constant != "lower":
            return constant
        if self.mu is not None:
            return "mu"
        if self.min_curvature is not None:
            return "min_curvature"
        return "beta"

    def estimate_among(self, constants: Iterable[str]) -> str | None:
        """The first of the constants that is only an estimate. A failure that rests on one is not a violation."""
        for name in constants:
            if name in self.estimated:
                return name
        return None

    def trusted(self, name: Literal["beta", "pl"]) -> float:
        """The constant, or NaN if it is unknown or only an estimate."""
        value = getattr(self, name)
        if value is None or self._declared_as(name) in self.estimated:
            return math.nan
        return value


def best_pl(pl: float | None, mu: float | None) -> float | None:
    """The larger of the two, since strong convexity implies the Polyak-Łojasiewicz inequality. None if it is 0."""
    return max(pl or 0, mu or 0) or None


class Hypothesis(NamedTuple):
    """Something that a theorem needs: its words in messages, the constant that it rests on, and its test."""

    words: str
    constant: str
    holds: Callable[[Facts], bool]


HYPOTHESES = {
    "smooth": Hypothesis(
        words="a known beta",
        constant="beta",
        holds=lambda facts: facts.beta is not None,
    ),
    "convex": Hypothesis(
        words="convexity (mu >= 0)",
        constant="mu",
        holds=lambda facts: facts.mu is not None,
    ),
    "strongly_convex": Hypothesis(
        words="strong convexity (mu > 0, above rounding)",
        constant="mu",
        holds=lambda facts: (facts.mu or 0) > facts.curvature_error,
    ),
    "pl": Hypothesis(
        words="strong convexity or a Polyak-Łojasiewicz constant, above rounding",
        constant="pl",
        holds=lambda facts: (facts.pl or 0) > facts.curvature_error,
    ),
    "lower_curvature": Hypothesis(
        words="a lower bound on the curvature",
        constant="lower",
        holds=lambda facts: facts.lower is not None,
    ),
    "quadratic": Hypothesis(
        words="a quadratic",
        constant="quadratic",
        holds=lambda facts: facts.quadratic,
    ),
    "minimum": Hypothesis(
        words="a known f_star",
        constant="f_star",
        holds=lambda facts: facts.f_star is not None,
    ),
    "minimiser": Hypothesis(
        words="a known x_star",
        constant="x_star",
        holds=lambda facts: facts.has_minimiser,
    ),
    "minibatches": Hypothesis(
        words="minibatches (a batch_size)",
        constant="",
        holds=lambda facts: facts.minibatches,
    ),
    "no_penalty": Hypothesis(
        words="a loss with no penalty or bounds",
        constant="",
        holds=lambda facts: not facts.composite,
    ),
    "penalty": Hypothesis(
        words="a penalty or bounds",
        constant="",
        holds=lambda facts: facts.composite,
    ),
    "box": Hypothesis(
        words="a penalty that is only bounds",
        constant="",
        holds=lambda facts: facts.box,
    ),
    "exact_gradients": Hypothesis(
        words="exact gradients (no noise, no minibatches)",
        constant="",
        holds=lambda facts: not facts.stochastic,
    ),
}
