"""A stretch of recorded steps, as the quantities that theorems speak of. Arrays are (runs, steps)."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from gdbench._core.ball import Ball
from gdbench._core.facts import Facts
from gdbench._support.lazy import lazy

Columns = dict[str, np.ndarray]

# Inner products that the loop records at x_k, of x, g, r = x − x*, d = x − x_{k−1} and e = g − g_{k−1}.
PRODUCTS = ("xx", "gg", "dd", "ee", "ed", "gd", "rr", "rd", "gr")


def product_terms(x: Any, g: Any, last_x: Any, last_g: Any, x_star: Any) -> list[Any]:
    """For each of the `PRODUCTS`, the array that sums to it."""
    vectors = {"x": x, "g": g, "d": x - last_x, "e": g - last_g, "r": x - x_star}
    return [vectors[name[0]] * vectors[name[1]] for name in PRODUCTS]


class Rounding(NamedTuple):
    """How a method rounds. One that is not ours may build each iterate from x_0, and so round at that size.

    `update` is the coarsest float that flows into its iterate. That excuses an error in proportion to the step.
    The iterate itself must be kept in the run's precision.
    """

    update: Any
    from_start: bool


class Constants:
    """A problem's constants, widened by their rounding, and the settings at which a claim is made."""

    def __init__(self, facts: Facts, settings: Mapping[str, np.ndarray], horizon: int) -> None:
        self.facts, self.settings, self.horizon = facts, settings, horizon
        # A constant that is unknown is NaN; a guarantee that lists what it needs never sees one.
        self.beta, self.mu, self.pl, self.lower = (
            _curvature(facts, value) for value in (facts.beta, facts.mu, facts.pl, facts.lower)
        )
        self.step = settings.get("step", 1 / self.beta.value)
        self.h = self.beta * self.step
        self.kappa = self.beta.value / self.mu.value if facts.mu else math.inf


def _curvature(facts: Facts, value: float | None) -> Ball:
    if value is None:
        return Ball(math.nan, facts.curvature_error)
    return Ball(float(value), facts.curvature_error + facts.supposed_error * abs(value))


def _underflow(facts: Facts) -> float:
    """The length below which a vector's square, or the vector itself, is flushed to zero."""
    return math.sqrt(facts.dim) * (2.0**-511 + facts.tiny)


def _tilt(facts: Facts) -> float:
    """An inexact x* is the minimiser of a slightly tilted loss, on which each step would land this much elsewhere."""
    return 2 * facts.gradient_at_minimiser / facts.beta if facts.beta else 0.0


def _length(facts: Facts, norm: np.ndarray, error: Any) -> Ball:
    """A recorded length of a vector that is itself off by `error`."""
    return Ball(norm, norm * (facts.eps * (1 + math.sqrt(facts.dim) / 2)) + (error + _underflow(facts)))


def _inner(product: np.ndarray, a: Ball, b: Ball) -> Ball:
    """A recorded inner product of two vectors whose lengths are `a` and `b`."""
    return Ball(product, (a.value + a.error) * b.error + a.error * b.value)


class Point:
    """An iterate. `slack` is how far rounding inside the method may have put it from where the theorem has it."""

    def __init__(self, facts: Facts, columns: Columns, slack: Any = None, slope: Any = 0.0) -> None:
        self._facts, self._columns = facts, columns
        self._slack, self._slope = slack, slope

    def _moved(self, ball: Ball, rate: Any) -> Ball:
        return ball if self._slack is None else ball.widened(rate * self._slack)

    @lazy
    def value(self) -> Ball:
        ball = Ball(self._columns["value"], self._columns["value_error"])
        if self._slack is None:
            return ball
        return self._moved(ball, self._slope + self._columns["grad_norm"] + (self._facts.beta or 0) * self._slack)

    @lazy
    def gap(self) -> Ball:
        # Without x*, f* is taken to be a value of this same loss, and so to be as inexact as one.
        error = self._facts.f_star_error + (0 if self._facts.has_minimiser else self._columns["value_error"])
        return self.value - Ball(self._facts.f_star, error)

    @lazy
    def grad_norm(self) -> Ball:
        ball = _length(self._facts, self._columns["grad_norm"], self._columns["grad_error"])
        return self._moved(ball, self._facts.beta or 0)

    @lazy
    def grad_squared(self) -> Ball:
        return self.grad_norm**2

    @lazy
    def distance(self) -> Ball:
        """‖x − x*‖."""
        error = self._facts.x_star_error + (0 if self._slack is None else _tilt(self._facts))
        return self._moved(_length(self._facts, np.sqrt(self._columns["rr"]), error), 1)

    @lazy
    def move(self) -> Ball:
        """The length of the step that led here."""
        return self._moved(_length(self._facts, np.sqrt(self._columns["dd"]), 0.0), 1)

    @lazy
    def outward_slope(self) -> Ball:
        """g·(x − x*)."""
        return _inner(self._columns["gr"], self.grad_norm, self.distance)

    def extrapolated(self, factor: Any) -> Ball:
        """‖x + factor·d − x*‖², where d is the step that led here."""
        cross = _inner(self._columns["rd"], self.distance, self.move)
        return self.distance**2 + cross * (2 * factor) + self.move**2 * factor**2


class Steps(Constants):
    """The steps from x_{k−1} (`before`) to x_k (`after`), for the k in `k`.

    `columns` has one more column than there are steps. `totals` holds each run's sums from earlier steps.
    """

    def __init__(
        self,
        constants: Constants,
        rounding: Rounding,
        k: np.ndarray,
        columns: Columns,
        start: Columns,
        totals: Columns,
    ) -> None:
        self.__dict__.update(constants.__dict__)
        self.k = k
        self._rounding, self._totals = rounding, totals
        self._columns, self._start = columns, start
        # A copy costs less than one operation on a view loses.
        self._old = {name: column[:, :-1].copy() for name, column in columns.items()}
        self._new = {name: column[:, 1:].copy() for name, column in columns.items()}
        self.start = Point(self.facts, start)
        self.before = Point(self.facts, self._old)
        self.reached = Point(self.facts, self._new)
        self.grad_evals = self._new["grad_evals"]

    def supposing(self, curvature_error: float = 0.0, step_error: float = 0.0, f_star_error: float = 0.0) -> "Steps":
        """The same steps, if the curvature constants and the steps may be off by those shares, and f* by that much."""
        facts = replace(
            self.facts,
            supposed_error=curvature_error,
            supposed_step_error=step_error,
            f_star_error=self.facts.f_star_error + f_star_error,
        )
        totals = dict(self._totals)
        for name in ("drift", "slack", "slack_before"):
            totals[name] = totals[name] + step_error * totals["path"]
        decrease = np.abs(self._start["value"] - self._old["value"][:, :1])
        totals["lost"] = totals["lost"] + step_error * 4 * decrease
        constants = Constants(facts, self.settings, self.horizon)
        return Steps(constants, self._rounding, self.k, self._columns, self._start, totals)

    @lazy
    def _gradient_weight(self) -> Any:
        """How far an update moves for each unit of the gradient."""
        return np.nan_to_num(np.fmax(self.step, 1 / self.beta.value))

    @lazy
    def _stride(self) -> np.ndarray:
        """The length of the step, or of its gradient's part where momentum cancels that."""
        return np.maximum(self.reached.move.value, self._gradient_weight * self._old["grad_norm"])

    @lazy
    def slack(self) -> np.ndarray:
        """How far one update may land from the exact one: its own rounding, and the gradient's."""
        old, new, move = self._old, self._new, self.reached.move.value
        update = jnp.finfo(self._rounding.update)
        noise = np.maximum(old["grad_error"], new["grad_error"])
        size = (old["x_norm"] + new["x_norm"]) / 2 + self._rounding.from_start * self._start["x_norm"]
        rounding = self.facts.eps * size + 2 * float(update.eps) * move
        # XLA flushes subnormal numbers to zero, except in float16, which it computes in float32.
        smallest = update.smallest_subnormal if update.dtype == np.float16 else update.tiny
        flushed = math.sqrt(self.facts.dim) * float(smallest) * (1 + self._gradient_weight)
        turned = move * np.fmin(1, noise / old["grad_norm"])
        slack = rounding + self._gradient_weight * noise + turned + (flushed + _underflow(self.facts))
        return slack + self.facts.supposed_step_error * self._stride if self.facts.supposed_step_error else slack

    @lazy
    def after(self) -> Point:
        """x_k, for a theorem about one step. `reached` is the same point with no slack, for audits."""
        return Point(self.facts, self._new, self.slack, self._old["grad_norm"])

    @lazy
    def after_momentum(self) -> Point:
        """`after`, for a method with momentum, where rounding in the two steps before can surface only now."""
        before = self.running["slack_before"]
        earlier = np.concatenate([self._totals["slack_before"], before[:, :-1]], axis=1)
        return Point(self.facts, self._new, self.slack + before + earlier, self._old["grad_norm"])

    def drifted(self, amplification: Any = 1) -> Point:
        """x_k, for a theorem about the whole run, where a method can magnify each step's slack this many times."""
        return Point(self.facts, self._new, amplification * self.running["drift"])

    @lazy
    def running(self) -> Columns:
        """Sums and minima over all steps so far."""
        lost = self.after.value.error - self._new["value_error"]
        gradient = self.before.grad_norm
        return {
            "drift": self._totals["drift"] + np.cumsum(self.slack + _tilt(self.facts), axis=1),
            "path": self._totals["path"] + self._stride.sum(axis=1, keepdims=True),
            "slack": self.slack,
            "slack_before": np.concatenate([self._totals["slack"], self.slack[:, :-1]], axis=1),
            "lost": self._totals["lost"] + np.cumsum(lost, axis=1),
            "best": np.minimum(self._totals["best"], np.minimum.accumulate(gradient.value, axis=1)),
            "floor": np.minimum(self._totals["floor"], np.minimum.accumulate(gradient.value - gradient.error, axis=1)),
        }

    @lazy
    def best_grad_norm(self) -> Ball:
        """The least ‖g_j‖ over j < k."""
        best = self.running["best"]
        return Ball(best, best - self.running["floor"])

    @lazy
    def total_decrease(self) -> Ball:
        """f_0 − f_k."""
        return (self.start.value - self.reached.value).widened(self.running["lost"])

    @lazy
    def decrease(self) -> Ball:
        """f_{k−1} − f_k."""
        return self.before.value - self.after.value

    @lazy
    def move_squared(self) -> Ball:
        """‖d‖², where d = x_k − x_{k−1}."""
        return self.reached.move**2

    @lazy
    def grad_change(self) -> Ball:
        """‖e‖, where e = g_k − g_{k−1}."""
        return _length(self.facts, np.sqrt(self._new["ee"]), self._old["grad_error"] + self._new["grad_error"])

    @lazy
    def grad_change_squared(self) -> Ball:
        return self.grad_change**2

    @lazy
    def secant(self) -> Ball:
        """e·d."""
        return _inner(self._new["ed"], self.grad_change, self.reached.move)

    @lazy
    def bregman(self) -> tuple[Ball, Ball]:
        """How far f is above its tangent: at x_k from x_{k−1}, and the other way round."""
        rise = self.reached.value - self.before.value
        backward = _inner(self._new["gd"], self.reached.grad_norm, self.reached.move) - rise
        return self.secant - backward, backward


def no_totals(runs: int) -> Columns:
    sums = dict.fromkeys(("drift", "path", "slack", "slack_before", "lost"), 0.0)
    start = sums | dict.fromkeys(("best", "floor"), math.inf)
    return {name: np.full((runs, 1), value) for name, value in start.items()}
