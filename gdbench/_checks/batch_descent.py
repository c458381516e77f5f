"""The theory of stochastic gradient descent: the descent lemma on each step's own loss, and a bound in expectation.

A step on a minibatch B is an exact gradient step on f_B, whose beta is at most the mean of its rows' betas. A step with
the noise ξ is one on f + ξ·x, which has the beta of f. So the descent lemma holds at every step and for every draw.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from gdbench._checks.judging import VerdictCounts
from gdbench._checks.noise import Errors
from gdbench._checks.noise_floor import NoiseFloor, are_suspect, refined
from gdbench._checks.prepared import PreparedProblem
from gdbench._checks.recorder import Conduct
from gdbench._core.ball import Ball
from gdbench._core.guarantee import Guarantee, Inequality, Judgement, judge
from gdbench._core.point import Columns, PerStep, inner
from gdbench._core.records import CheckBlock
from gdbench._core.steps import Constants, Steps, no_totals
from gdbench.guarantees.descent import descent_lemma, distance_contraction


class StepNumbers(NamedTuple):
    """What is recorded of one step from x to x + d, on that step's own loss, whose gradient at x is g.

    `tilt` is Σ|ξ_i·d_i|, from which the rounding of the noise's share of `following_value` follows.
    """

    value: PerStep
    following_value: PerStep
    gg: PerStep
    gd: PerStep
    dd: PerStep
    xx: PerStep
    following_xx: PerStep
    tilt: PerStep

    @staticmethod
    def of(
        value: Any, following_value: Any, x: Any, following_x: Any, g: Any, exact_g: Any, sums: Callable[[Any], Any]
    ) -> StepNumbers:
        """From arrays of JAX or of NumPy. The values have no noise, and `sums` adds up each vector of a list."""
        x, following_x, g, exact_g = (vector.astype(np.float64) for vector in (x, following_x, g, exact_g))
        d = following_x - x
        tilts = (g - exact_g) * d
        terms = [g * g, g * d, d * d, x * x, following_x * following_x, tilts, abs(tilts)]
        gg, gd, dd, xx, following_xx, tilt, tilt_size = sums(terms)
        return StepNumbers(value, following_value + tilt, gg, gd, dd, xx, following_xx, tilt_size)


class OwnSteps(Steps):
    """Steps that each have their own loss. A column's last axis has the two ends, and `beta` is that loss's."""

    def __init__(self, *arguments: object) -> None:
        super().__init__(*arguments)  # type: ignore[arg-type]
        own_beta = self._old["beta"]
        self.beta = Ball(own_beta, own_beta * (self.beta.error / self.beta.value))
        self.h = self.beta * self.step

    @staticmethod
    def ends(columns: Columns) -> tuple[Columns, Columns]:
        old = {name: column[..., 0].copy() for name, column in columns.items()}
        new = {name: column[..., 1].copy() for name, column in columns.items()}
        return old, new

    @property
    def above_tangent(self) -> Ball:
        """f(x + d) − f(x) − g·d."""
        return self.reached.value - self.before.value - inner(self._old["gd"], self.before.grad_norm, self.reached.move)


def _batch_curvature(s: Steps) -> Inequality:
    assert isinstance(s, OwnSteps)
    return Inequality(s.above_tangent, s.beta / 2 * s.move_squared)


def _curvature_seen(s: Steps) -> PerStep:
    assert isinstance(s, OwnSteps)
    return 2 * s.above_tangent.value / s.move_squared.value


# A true gradient step can only break the lemma by breaking this, so a wrong constant is never put down to the method.
batch_curvature = Guarantee(
    "batch_curvature",
    _batch_curvature,
    needs=("smooth",),
    statement="B ≤ β‖d‖²/2 on each step's own minibatch, where β is the mean of its rows' betas",
    seen=("curvature", _curvature_seen),
)


def why_unchecked(prepared: PreparedProblem) -> str:
    """Why the descent lemma cannot be checked on this stochastic problem, or "" if it can."""
    problem = prepared.problem
    if problem.uses_key:
        return "needs a loss that draws no random numbers"
    if problem.sampler is not None and problem.row_beta is None:
        return "needs a known row_beta on minibatches"
    return prepared.declared.lacks(["no_penalty", "smooth"]) or ""


class BatchDescent:
    """Counts the verdicts of the descent lemma, and of its audit, for the runs of one batch."""

    def __init__(self, prepared: PreparedProblem, conduct: Conduct, horizon: int, runs: int) -> None:
        self._prepared = prepared
        self._conduct = conduct
        self._on_minibatches = prepared.problem.sampler is not None
        facts = replace(prepared.declared, stochastic=False)
        if self._on_minibatches:
            facts = replace(facts, estimated=frozenset())
        settings = {name: values[:, None] for name, values in conduct.settings.items()}
        self._constants = Constants(facts, settings, horizon)
        self._runs = np.arange(runs)
        self._counts = [VerdictCounts(each, self._constants, runs) for each in (descent_lemma, batch_curvature)]
        self._noise_floor = NoiseFloor()

    def absorb(
        self,
        k: Int[np.ndarray, "1 steps"],
        numbers: StepNumbers,
        taken: Bool[np.ndarray, "runs steps"],
        iterates: Callable[[np.ndarray, np.ndarray], Float[np.ndarray, "chosen dim"]],
        batches: Int[np.ndarray, "runs steps batch_size"],
    ) -> None:
        """Judges the steps to x_k that were `taken`. In `iterates`, column 0 is the point before them."""
        columns = self._columns(numbers, batches)
        valid = np.stack([taken, taken], axis=-1)
        noise = self._prepared.sample_noise

        def measured(how: Callable[..., Errors], flat: np.ndarray) -> Errors:
            run, step, end = np.unravel_index(flat, valid.shape)
            return how(iterates(run, step + end), batches[run, step])

        def verdicts() -> tuple[tuple[Steps, list[list[Judgement]]], np.ndarray]:
            steps = self._steps(k, columns, numbers)
            judged = [judge(counts.guarantee, steps, taken.shape) for counts in self._counts]
            suspect = np.zeros_like(taken)
            for counts, judgements in zip(self._counts, judged, strict=True):
                suspect |= are_suspect(judgements) & counts.applies[:, None]
            return (steps, judged), valid & suspect[..., None]

        estimates = self._noise_floor.estimate(columns, valid, partial(measured, noise.estimates))
        columns["value_error"], columns["grad_error"] = estimates
        steps, judged = refined(columns, partial(measured, noise.errors), verdicts)
        # A step that is merely too long for its batches overflows in the end, and that is no violation.
        is_tame = np.isfinite(numbers.value + numbers.gg) & (numbers.xx + numbers.gg * steps.step**2 < 1e30)
        broken = is_tame & np.isnan(numbers.following_xx)
        for counts, judgements in zip(self._counts, judged, strict=True):
            counts.add(self._runs, steps, judgements, taken, broken)

    def _columns(self, numbers: StepNumbers, batches: Int[np.ndarray, "runs steps batch_size"]) -> Columns:
        problem = self._prepared.problem
        beta = np.full(numbers.value.shape, problem.beta)
        if self._on_minibatches:
            beta = np.broadcast_to(problem.row_beta, problem.rows)[batches].mean(axis=-1)
        grad_norm = np.sqrt(numbers.gg)
        ends = {
            "value": (numbers.value, numbers.following_value),
            # The gradient is not evaluated at the far end. Only the errors use it, so this bound serves.
            "grad_norm": (grad_norm, grad_norm + beta * np.sqrt(numbers.dd)),
            "xx": (numbers.xx, numbers.following_xx),
            "x_norm": (np.sqrt(numbers.xx), np.sqrt(numbers.following_xx)),
        }
        ends |= {name: (both, both) for name, both in (("gg", numbers.gg), ("gd", numbers.gd), ("dd", numbers.dd))}
        ends |= {"beta": (beta, beta), "grad_evals": (0 * beta, 0 * beta)}
        return {name: np.stack(pair, axis=-1) for name, pair in ends.items()}

    def _steps(self, k: np.ndarray, columns: Columns, numbers: StepNumbers) -> Steps:
        facts = self._constants.facts
        # Adding the noise to the gradient rounds once, and so does each term of ξ·d and of its sum.
        tilt_error = (4 + facts.dim**0.5) * facts.eps * numbers.tilt
        errors = {
            "value_error": columns["value_error"] + tilt_error[..., None],
            "grad_error": columns["grad_error"] + facts.eps * columns["grad_norm"],
        }
        start_norms = [np.linalg.norm(self._prepared.problem.start_at(0)), np.nanmax(columns["x_norm"][:, 0, 0])]
        start = {"x_norm": np.full((len(self._runs), 1), max(start_norms)), "value": columns["value"][:, :1, 0]}
        return OwnSteps(self._constants, self._conduct.rounding, k, columns | errors, start, no_totals(len(self._runs)))

    def blocks(self) -> list[CheckBlock]:
        """The lemma's, and its audit's."""
        blocks = [counts.block() for counts in self._counts]
        if self._on_minibatches:
            return [replace(block, constants=frozenset({"row_beta"})) for block in blocks]
        return blocks


def expected_gap(
    prepared: PreparedProblem,
    conduct: Conduct,
    seeds: Sequence[int],
    run: Int[np.ndarray, " rows"],
    k: Int[np.ndarray, " rows"],
) -> Float[np.ndarray, " rows"] | None:
    """A bound on the mean gap of SGD at a fixed step η over all draws, where there is one. One run may exceed it.

    From Gower, Loizou, Qian, Sailanbayev, Shulgin and Richtárik (2019). For convex rows, b of them drawn with
    replacement, let L = max β_i/b + (1 − 1/b)·β, and let σ² be the variance of a step's gradient at x*.
    For η ≤ 1/(2L),

        E gap_k ≤ (β/2)·E‖x_k − x*‖² ≤ (β/2)·((1 − ημ)^k·R² + 2ησ²/μ).
    """
    problem = prepared.problem
    facts = prepared.declared
    sampler = problem.sampler
    is_gradient_descent = distance_contraction in conduct.claims
    if not is_gradient_descent or why_unchecked(prepared) or facts.lacks(["strongly_convex", "minimiser"]):
        return None
    if facts.estimated or (sampler is not None and not (sampler.sampling == "replacement" and problem.convex_rows)):
        return None
    assert facts.mu is not None
    smoothness = problem.beta
    if sampler is not None:
        smoothness = problem.row_beta.max() / sampler.batch_size + (1 - 1 / sampler.batch_size) * problem.beta
    step = conduct.settings.get("step", np.full(len(seeds), 1 / problem.beta))
    applies = step <= (1 + 1e-12) / (2 * smoothness)
    if not applies.any():
        return None
    variance = problem.noise**2 * problem.dim
    if sampler is not None:
        variance += prepared.row_variance / sampler.batch_size
    squared_radius = np.array([np.sum((problem.start_at(seed) - prepared.x_star) ** 2) for seed in seeds])
    squared_distance = (1 - step[run] * facts.mu) ** k * squared_radius[run] + 2 * step[run] * variance / facts.mu
    return np.where(applies[run], problem.beta / 2 * squared_distance, np.nan)
