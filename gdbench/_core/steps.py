"""A stretch of recorded steps, as the quantities that theorems speak of, each with a bound on its error.

A theorem is about exact arithmetic, and a run is not. Two kinds of error part them. The loss and its gradient are
rounded, by amounts that are measured: the columns `value_error` and `grad_error`. And each update lands a little
away from the exact one, by an amount that is derived here: `Steps.slack`.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from gdbench._core.ball import Ball, Numbers
from gdbench._core.facts import Facts
from gdbench._core.point import Columns, PerStep, Point, inner, length, tilt, underflow

# Inner products that the loop records at x_k, of x, g, r = x − x*, d = x − x_{k−1} and e = g − g_{k−1}.
PRODUCTS = ("xx", "gg", "dd", "ee", "ed", "gd", "rr", "rd", "gr")


def product_terms[Vectors: (np.ndarray, jax.Array)](
    x: Vectors, g: Vectors, last_x: Vectors, last_g: Vectors, x_star: Any
) -> list[Vectors]:
    """For each of the `PRODUCTS`, the array that sums to it."""
    vectors = {"x": x, "g": g, "d": x - last_x, "e": g - last_g, "r": x - x_star}
    return [vectors[name[0]] * vectors[name[1]] for name in PRODUCTS]


def sums(vectors: list[Float[jax.Array, " dim"]]) -> list[Float[jax.Array, ""]]:
    """In float64. One reduction over all of them is five times as fast as one for each, and compiles sooner."""

    def add(totals: list[jax.Array], entries: list[jax.Array]) -> list[jax.Array]:
        return list(map(jax.lax.add, totals, entries, strict=True))

    return jax.lax.reduce(vectors, [np.float64(0)] * len(vectors), add, (0,))


class Rounding(NamedTuple):
    """How a method rounds.

    Attributes:
        update: The coarsest float type that flows into its iterate. That excuses an error in proportion to the step.
            The iterate itself must be kept in the run's precision.
        from_start: Whether it may build each iterate from x_0, and so round at the size of x_0. This is assumed of
            every method that is not built in.
    """

    update: Any
    from_start: bool


class Constants:
    """A problem's constants, widened by their rounding, and the settings at which a claim is made.

    A constant that is unknown is NaN. A guarantee that lists what it needs never sees one.

    Attributes:
        beta, mu, pl, lower: The curvature constants of `Facts`, as balls.
        settings: The method's numeric settings, each as (runs, 1).
        horizon: The number of steps that were planned.
        step: η, which is 1/β unless the method has a step.
        h: ηβ.
        kappa: β/μ, or infinity without strong convexity.
    """

    def __init__(self, facts: Facts, settings: Mapping[str, np.ndarray], horizon: int) -> None:
        self.facts = facts
        self.settings = settings
        self.horizon = horizon
        self.beta = _curvature(facts, facts.beta)
        self.mu = _curvature(facts, facts.mu)
        self.pl = _curvature(facts, facts.pl)
        self.lower = _curvature(facts, facts.lower)
        self.step = settings.get("step", 1 / self.beta.value)
        self.h = self.beta * self.step
        self.kappa = self.beta.value / self.mu.value if facts.mu else math.inf


def _curvature(facts: Facts, value: float | None) -> Ball:
    if value is None:
        return Ball(math.nan, facts.curvature_error)
    return Ball(float(value), facts.curvature_error + facts.supposed_error * abs(value))


class Bregman(NamedTuple):
    """How far f lies above a tangent: at x_k above that of x_{k−1}, and at x_{k−1} above that of x_k."""

    forward: Ball
    backward: Ball


class Steps(Constants):
    """The steps from x_{k−1} to x_k, for the k in `k`. A guarantee's `check` receives this.

    Args:
        constants: The problem's constants and the method's settings, which become attributes of this object.
        rounding: How the method rounds.
        k: The number of steps taken at the end of each step.
        columns: What was recorded at each iterate, so with one more column than there are steps.
        start: What was recorded at x_0, as (runs, 1).
        totals: The last column of `running` from the stretch before, or `no_totals`.

    Attributes:
        start: x_0.
        before: x_{k−1}.
        reached: x_k as it was recorded, for audits. Theorems about a method use `after`, `after_momentum` or
            `drifted`, which allow for the method's rounding.
        grad_evals: The gradients used up to x_k.
    """

    def __init__(
        self,
        constants: Constants,
        rounding: Rounding,
        k: Int[np.ndarray, "#runs steps"],
        columns: Columns,
        start: Columns,
        totals: Columns,
    ) -> None:
        self.__dict__.update(constants.__dict__)
        self.k = k
        self._rounding = rounding
        self._totals = totals
        self._columns = columns
        self._start = start
        self._old, self._new = self.ends(columns)
        self.start = Point(self.facts, start)
        self.before = Point(self.facts, self._old)
        self.reached = Point(self.facts, self._new)
        self.grad_evals = self._new["grad_evals"]

    @staticmethod
    def ends(columns: Columns) -> tuple[Columns, Columns]:
        """The columns at the two ends of each step. A copy pays for itself in one operation on a strided view."""
        old = {name: column[:, :-1].copy() for name, column in columns.items()}
        new = {name: column[:, 1:].copy() for name, column in columns.items()}
        return old, new

    def supposing(self, curvature_error: float = 0.0, step_error: float = 0.0, f_star_error: float = 0.0) -> Steps:
        """The same steps, with errors supposed in the constants, to find how large an error explains a violation.

        Args:
            curvature_error: The share by which each curvature constant may be off.
            step_error: The share by which each step may be off, since the method was handed those constants.
            f_star_error: The amount by which f* may be off.
        """
        facts = replace(
            self.facts,
            supposed_error=curvature_error,
            supposed_step_error=step_error,
            f_star_error=self.facts.f_star_error + f_star_error,
        )
        # The steps before this stretch are gone, so their totals are raised by a bound. Their extra slack, singly or
        # summed, is at most that share of the whole path.
        totals = dict(self._totals)
        for name in ("drift", "slack", "slack_before"):
            totals[name] = totals[name] + step_error * totals["path"]
        # An extra slack of step_error·η‖g‖ changes f by about 2‖g‖ times as much (see `Point.value`). For η ≤ 1/β the
        # descent lemma gives η‖g‖² ≤ 2·(the step's decrease). So the sum is at most 4·step_error·(the whole decrease).
        earlier_decrease = np.abs(self._start["value"] - self._old["value"][:, :1])
        totals["lost"] = totals["lost"] + step_error * 4 * earlier_decrease
        constants = Constants(facts, self.settings, self.horizon)
        return type(self)(constants, self._rounding, self.k, self._columns, self._start, totals)

    @cached_property
    def _gradient_weight(self) -> Numbers:
        """How far an update moves for each unit of the gradient: max(η, 1/β), or 0 if neither is known."""
        return np.nan_to_num(np.fmax(self.step, 1 / self.beta.value))

    @cached_property
    def _stride(self) -> PerStep:
        """The length of the step, or of its gradient term if that is longer, as it is where momentum opposes it."""
        gradient_term = self._gradient_weight * self._old["grad_norm"]
        return np.maximum(self.reached.move.value, gradient_term)

    @cached_property
    def slack(self) -> PerStep:
        """How far one computed update may land from the exact one.

        Take the update as x_k = x_{k−1} + d, where d holds the term −w·g and w is `_gradient_weight`. With u = eps/2
        for the error of one rounding, and n for the dimension, the slack is the sum of:

            iterate   u·(‖x_{k−1}‖ + ‖x_k‖)   One rounding at the size of each end: x_k is stored, and so is any point
                                              on the way, such as Nesterov's y. A method that builds its iterates
                                              from x_0 gets two more, at ‖x_0‖.
            update    4·u'·‖d‖                Four roundings in forming d, at the method's coarsest precision u'.
            gradient  w·δ                     The error δ of the gradient, carried into the step. The gradient may
                                              be taken near either end, so δ is the larger of their errors.
            turn      ‖d‖·min(1, δ/‖g‖)       That error also turns the direction, by an angle of about δ/‖g‖. This
                                              counts for a line search, whose step can be far longer than w‖g‖.
            flushed   √n·tiny·(1 + w)         Each entry of d and of g may be flushed to zero. `underflow` adds what
                                              the recorded lengths can lose in the same way.

        The form of each term is derived. The counts of roundings are empirical, since a method may do any number of
        operations: tests/checks/test_stress.py holds them for the built-in methods, and
        `test_a_coarse_update_is_allowed_for_and_a_coarse_iterate_is_not` for an update in a coarser precision.
        """
        move = self.reached.move.value
        weight = self._gradient_weight
        update_type = jnp.finfo(self._rounding.update)
        grad_error = np.maximum(self._old["grad_error"], self._new["grad_error"])

        size = (self._old["x_norm"] + self._new["x_norm"]) / 2
        size = size + self._rounding.from_start * self._start["x_norm"]
        iterate = self.facts.eps * size
        update = 2 * float(update_type.eps) * move
        gradient = weight * grad_error
        turn = move * np.fmin(1, grad_error / self._old["grad_norm"])
        flushed = math.sqrt(self.facts.dim) * _smallest_kept(update_type) * (1 + weight)

        slack = iterate + update + gradient + turn + (flushed + underflow(self.facts))
        if self.facts.supposed_step_error:
            return slack + self.facts.supposed_step_error * self._stride
        return slack

    @cached_property
    def after(self) -> Point:
        """x_k, for a theorem about one step. It may be one `slack` from where the exact step would have landed."""
        return Point(self.facts, self._new, self.slack, self._old["grad_norm"])

    @cached_property
    def after_momentum(self) -> Point:
        """`after`, for a method with momentum.

        A theorem builds the momentum from the recorded x_{k−1} − x_{k−2}. The method may keep its own copy, which
        differs by the rounding of those two iterates. So the slack of the two steps before counts as well.
        """
        one_back = self.running["slack_before"]
        two_back = np.concatenate([self._totals["slack_before"], one_back[:, :-1]], axis=1)
        return Point(self.facts, self._new, self.slack + one_back + two_back, self._old["grad_norm"])

    def drifted(self, amplification: Numbers = 1) -> Point:
        """x_k, for a theorem about the whole run. Its slack is the sum over all the steps so far.

        Args:
            amplification: How many times the later steps can magnify an error in one iterate. It is 1 for gradient
                descent on a convex loss with ηβ ≤ 2, whose steps never move two points apart.
        """
        return Point(self.facts, self._new, amplification * self.running["drift"])

    @cached_property
    def running(self) -> Columns:
        """Sums and minima over all steps so far. The last column of each is the `totals` of the next stretch.

        drift         The summed slack, with each step's `tilt`.
        path          The summed `_stride`, at the last step only.
        slack         The slack of this step.
        slack_before  The slack of the step before.
        lost          The summed effect of the slack on f. The measured errors of f are left out, since all but the
                      first and the last cancel when the decreases are added up.
        best          The least ‖g_j‖ over j < k.
        floor         The least that any of those can truly be.
        """
        totals = self._totals
        drift = np.cumsum(self.slack + tilt(self.facts), axis=1)
        path = self._stride.sum(axis=1, keepdims=True)
        lost = np.cumsum(self.after.value.error - self._new["value_error"], axis=1)
        grad_norm = self.before.grad_norm
        best = np.minimum.accumulate(grad_norm.value, axis=1)
        floor = np.minimum.accumulate(grad_norm.value - grad_norm.error, axis=1)
        return {
            "drift": totals["drift"] + drift,
            "path": totals["path"] + path,
            "slack": self.slack,
            "slack_before": np.concatenate([totals["slack"], self.slack[:, :-1]], axis=1),
            "lost": totals["lost"] + lost,
            "best": np.minimum(totals["best"], best),
            "floor": np.minimum(totals["floor"], floor),
        }

    @cached_property
    def best_grad_norm(self) -> Ball:
        """The least ‖g_j‖ over j < k."""
        best = self.running["best"]
        return Ball(best, best - self.running["floor"])

    @cached_property
    def total_decrease(self) -> Ball:
        """f_0 − f_k, allowing for the decrease that each step's slack may have lost."""
        measured = self.start.value - self.reached.value
        return measured.widened(self.running["lost"])

    @cached_property
    def decrease(self) -> Ball:
        """f_{k−1} − f_k."""
        return self.before.value - self.after.value

    @cached_property
    def move_squared(self) -> Ball:
        """‖d‖², where d = x_k − x_{k−1}."""
        return self.reached.move**2

    @cached_property
    def grad_change(self) -> Ball:
        """‖e‖, where e = g_k − g_{k−1}."""
        error = self._old["grad_error"] + self._new["grad_error"]
        return length(self.facts, np.sqrt(self._new["ee"]), error)

    @cached_property
    def grad_change_squared(self) -> Ball:
        """‖e‖²."""
        return self.grad_change**2

    @cached_property
    def secant(self) -> Ball:
        """e·d."""
        return inner(self._new["ed"], self.grad_change, self.reached.move)

    @cached_property
    def bregman(self) -> Bregman:
        """f_k − f_{k−1} − g_{k−1}·d, and the same with the points swapped. The two add up to e·d."""
        rise = self.reached.smooth_value - self.before.smooth_value
        tangent_rise = inner(self._new["gd"], self.reached.grad_norm, self.reached.move)
        backward = tangent_rise - rise
        return Bregman(forward=self.secant - backward, backward=backward)


def _smallest_kept(float_type: Any) -> float:
    """The least number that XLA does not flush to zero. Only float16, computed in float32, keeps its subnormals."""
    if float_type.dtype == np.float16:
        return float(float_type.smallest_subnormal)
    return float(float_type.tiny)


def no_totals(runs: int) -> Columns:
    """The `totals` of runs that have taken no step yet."""
    totals = {}
    for name in ("drift", "path", "slack", "slack_before", "lost"):
        totals[name] = np.full((runs, 1), 0.0)
    for name in ("best", "floor"):
        totals[name] = np.full((runs, 1), math.inf)
    return totals
