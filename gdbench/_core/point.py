"""A recorded iterate, as the quantities that theorems speak of, each with a bound on its error.

In the derivations, n is the dimension and u = eps/2 is the relative error of one rounding.
"""

import math
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float

from gdbench._core.ball import Ball, Numbers
from gdbench._core.facts import Facts

type PerStep = Float[np.ndarray, "runs steps"]
type StepFlags = Bool[np.ndarray, "runs steps"]
# Recorded quantities by name. A name of two letters is an inner product: see `gdbench._core.steps.PRODUCTS`.
Columns = dict[str, np.ndarray]


def underflow(facts: Facts) -> float:
    """The length that a vector can lose when tiny numbers are flushed to zero.

    An entry is lost if it is below `tiny`, or below 2⁻⁵¹¹, where its square is no normal float64. Losing n such
    entries loses √n times that length.
    """
    return math.sqrt(facts.dim) * (2.0**-511 + facts.tiny)


def tilt(facts: Facts) -> float:
    """How far an inexact x* moves each step, where no curvature bounds the error of x* itself.

    The declared x* is the exact minimiser of the tilted loss f(x) − ∇f(x*)·x, which has the same curvature. A gradient
    step of size η ≤ 2/β on that loss lands η‖∇f(x*)‖ ≤ 2‖∇f(x*)‖/β away from the step on f.
    """
    if not facts.beta:
        return 0.0
    return 2 * facts.gradient_at_minimiser / facts.beta


def off_boundary(facts: Facts, grad_norm: Numbers, x_norm: Numbers) -> Numbers:
    """How far F changes because a projection, whose length rounds as in `length`, only nearly meets a constraint."""
    return facts.eps * (1 + math.sqrt(facts.dim) / 2) * x_norm * grad_norm


def length(facts: Facts, norm: PerStep, error: Numbers) -> Ball:
    """A recorded length of a vector that is itself off by `error`.

    Relative to the length, forming the entries costs u and the square root costs u. The squares cost u and their sum
    about √n·u, both of which the root halves. That is (2.5 + √n/2)·u, which is at most eps·(1 + √n/2).
    The √n is statistical: the roundings of a sum mostly cancel.
    """
    relative_error = facts.eps * (1 + math.sqrt(facts.dim) / 2)
    absolute_error = error + underflow(facts)
    return Ball(norm, norm * relative_error + absolute_error)


def inner(product: PerStep, a: Ball, b: Ball) -> Ball:
    """A recorded inner product of two vectors whose lengths are `a` and `b`.

    By Cauchy-Schwarz, errors δa and δb in the vectors change it by at most (‖a‖ + δa)·δb + δa·‖b‖. The rounding of the
    sum itself, about √n·u·‖a‖‖b‖, is within the relative error that `length` gave each of them.
    """
    error = (a.value + a.error) * b.error + a.error * b.value
    return Ball(product, error)


class Point:
    """An iterate of each run, or a stretch of them.

    Args:
        facts: The problem's constants.
        columns: What was recorded at the iterate.
        slack: How far rounding inside the method may have put it from where the theorem has it. Each quantity's
            error grows by the most that it can change over that distance. None takes the point as it is.
        slope: ‖g‖ at the iterate before, for a theorem about the one step between them.
    """

    def __init__(self, facts: Facts, columns: Columns, slack: PerStep | None = None, slope: Numbers = 0.0) -> None:
        self._facts = facts
        self._columns = columns
        self._slack = slack
        self._slope = slope

    def _with_slack(self, ball: Ball, lipschitz: Numbers) -> Ball:
        """Widens a quantity that changes by at most `lipschitz` for each unit that the point moves."""
        if self._slack is None:
            return ball
        return ball.widened(lipschitz * self._slack)

    @cached_property
    def value(self) -> Ball:
        """f(x), with any penalty.

        Within the slack s, the gradient is at most ‖g‖ + βs long. The slope at the iterate before is added to that,
        because the decrease that a theorem promises changes at that rate with the step. A penalty's own slope is that
        of the subgradient which a proximal step gives: the gradient's, and about β times the step more.
        """
        measured = Ball(self._columns["value"], self._columns["value_error"])
        if self._facts.composite:
            measured = measured.widened(off_boundary(self._facts, self._columns["grad_norm"], self._columns["x_norm"]))
        if self._slack is None:
            return measured
        beta = self._facts.beta or 0
        steepest = self._slope + self._columns["grad_norm"] + beta * self._slack
        if self._facts.composite:
            steepest = 2 * steepest + self._columns["residual"] + beta * np.sqrt(self._columns["dd"])
        return self._with_slack(measured, steepest)

    @cached_property
    def smooth_value(self) -> Ball:
        """The loss alone, as it was recorded."""
        return Ball(self._columns.get("smooth_value", self._columns["value"]), self._columns["value_error"])

    @cached_property
    def gap(self) -> Ball:
        """f(x) − f*."""
        error: Numbers = self._facts.f_star_error
        if not self._facts.has_minimiser:
            # With no x* at which to measure it, f* is taken to be as inexact as this value of the same loss.
            error = error + self._columns["value_error"]
        return self.value - Ball(self._facts.f_star, error)  # type: ignore[arg-type]

    @cached_property
    def grad_norm(self) -> Ball:
        """‖g‖, which changes by at most β for each unit of slack."""
        measured = length(self._facts, self._columns["grad_norm"], self._columns["grad_error"])
        return self._with_slack(measured, self._facts.beta or 0)

    @cached_property
    def grad_squared(self) -> Ball:
        """‖g‖²."""
        return self.grad_norm**2

    @cached_property
    def mapping_norm(self) -> Ball:
        """‖G‖, for the gradient mapping G, as it was recorded."""
        return length(self._facts, self._columns["residual"], self._columns["grad_error"])

    @cached_property
    def surplus(self) -> Ball:
        """How far a penalty is above its tangent at the point one proximal step on, as it was recorded."""
        columns = self._columns
        slope = columns["grad_norm"] + columns["residual"]
        # The step is rounded at the size of x and of its own length.
        rounding = off_boundary(
            self._facts, slope, columns["x_norm"] + slope / (self._facts.beta or self._facts.mu or 1)
        )
        return Ball(columns["surplus"], 2 * columns["value_error"] + rounding)

    @cached_property
    def distance(self) -> Ball:
        """‖x − x*‖."""
        error = self._facts.x_star_error
        if self._slack is not None:
            error = error + tilt(self._facts)
        measured = length(self._facts, np.sqrt(self._columns["rr"]), error)
        return self._with_slack(measured, 1)

    @cached_property
    def move(self) -> Ball:
        """The length of the step that led here."""
        measured = length(self._facts, np.sqrt(self._columns["dd"]), 0.0)
        return self._with_slack(measured, 1)

    @cached_property
    def outward_slope(self) -> Ball:
        """g·(x − x*)."""
        return inner(self._columns["gr"], self.grad_norm, self.distance)

    def extrapolated(self, factor: Numbers) -> Ball:
        """‖x + factor·d − x*‖², where d is the step that led here."""
        cross = inner(self._columns["rd"], self.distance, self.move)
        return self.distance**2 + cross * (2 * factor) + self.move**2 * factor**2
