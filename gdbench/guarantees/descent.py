"""Gradient descent with a fixed step η, where h = ηβ. Exact line search meets some of these with η = 1/β."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gdbench._core.ball import Ball, Numbers, maximum, minimum
from gdbench._core.guarantee import Condition, Guarantee, Inequality, shrinks
from gdbench._core.point import Point
from gdbench._core.steps import Constants, Steps

_ROUNDED = 1 + 1e-14  # (1/β)·β can come out just above 1.
_FIXED = Condition("a fixed step", lambda c: np.isfinite(c.step))
EXACTLY_ONE = Condition("the step 1/beta", lambda c: abs(c.h.value - 1) < _ROUNDED - 1)
_UP_TO_ONE = Condition("a step of at most 1/beta", lambda c: c.h.value <= _ROUNDED)
_BELOW_ROOT_THREE = Condition("a step below √3/beta", lambda c: c.h.value < math.sqrt(3))
UP_TO_TWO = Condition("a step of at most 2/beta", lambda c: c.h.value <= 2 * _ROUNDED)
BELOW_TWO = Condition("a step below 2/beta", lambda c: c.h.value * _ROUNDED < 2)

CONVEX_WITH_MINIMISER = ("smooth", "convex", "minimiser", "minimum")
# The source of a bound that has no short proof. PEPit computes a method's exact worst case by semidefinite programming.
_PEPIT = "checked against PEPit's worst case"


def gain(c: Constants) -> Ball:
    """η(1 − h/2): the decrease that one step promises for each unit of ‖g‖²."""
    return c.step * (1 - c.h / 2)


def gap_contraction(name: str, share: Callable[[Constants], Ball], **description: Any) -> Guarantee:
    """The guarantee that each step removes `share(constants)` of the gap. `description` goes to `Guarantee`."""

    def check(s: Steps) -> Inequality:
        return shrinks(s.before.gap, s.after.gap, share(s))

    def factor(c: Constants) -> Numbers:
        return 1 - share(c).value

    def rate(c: Constants, start: Point, k: np.ndarray) -> Numbers:
        return start.gap.value * factor(c) ** k

    return Guarantee(name, check, factor=factor, rate=rate, **description)


def _descent_lemma(s: Steps) -> Inequality:
    """Smoothness gives f(x + d) ≤ f(x) + g·d + β‖d‖²/2. Put d = −ηg."""
    return Inequality(gain(s) * s.before.grad_squared, s.decrease)


descent_lemma = Guarantee(
    "descent_lemma",
    _descent_lemma,
    needs=("smooth",),
    when=_FIXED,
    statement="η(1 − ηβ/2)‖g_k‖² ≤ f_k − f_{k+1}",
    tight_on="βx²/2",
    source="smoothness, along the step −ηg",
    any_step=True,
)


def _stationarity(s: Steps) -> Inequality:
    """Sum the descent lemma over k steps. The least ‖g_j‖² is at most their mean."""
    return Inequality(s.best_grad_norm**2, s.total_decrease / (gain(s) * s.k))


stationarity = Guarantee(
    "stationarity",
    _stationarity,
    needs=("smooth",),
    when=BELOW_TWO,
    statement="min_{j<k} ‖g_j‖² ≤ (f_0 − f_k)/(kη(1 − ηβ/2))",
    tight_on="βx²/2, at k = 1",
    source="the descent lemma, summed",
    any_step=True,
)


def _sharp_stationarity(s: Steps) -> Inequality:
    """The interpolation inequality sharpens the descent lemma to a decrease of progress·min‖g‖²/(4β) for each step.

    Sum that, and add gap_k ≥ ‖g_k‖²/(2β), which gives the 2 in the denominator.
    """
    best = minimum(s.best_grad_norm, s.after.grad_norm)
    progress = 4 * s.h - s.h**2 * maximum(1.0, s.h)
    start_gap = s.start.gap.widened(s.running["lost"])
    return Inequality(best**2, 4 * s.beta * start_gap / (progress * s.k + 2))


sharp_stationarity = Guarantee(
    "sharp_stationarity",
    _sharp_stationarity,
    needs=("smooth", "minimum"),
    when=_BELOW_ROOT_THREE,
    statement="min_{j≤k} ‖g_j‖² ≤ 4β·gap_0/(k(4h − h²max(1, h)) + 2)",
    tight_on="the sawtooth, at h = 1",
    source=_PEPIT,
)


def _pl_share(c: Constants) -> Ball:
    """Put the Polyak-Łojasiewicz inequality, ‖g‖² ≥ 2μ·gap, into the descent lemma."""
    return 2 * c.pl * gain(c)


contraction = gap_contraction(
    "contraction",
    _pl_share,
    needs=("smooth", "pl", "minimum"),
    when=BELOW_TWO,
    statement="gap_{k+1} ≤ (1 − 2μη(1 − ηβ/2))·gap_k, which is (1 − μ/β)·gap_k at η = 1/β",
    tight_on="βx²/2 with μ = β",
    source="the descent lemma and the Polyak-Łojasiewicz inequality",
    any_step=True,
)


def distance_share(c: Constants) -> Ball:
    """1 − r, for r = max(|1 − ημ|, |1 − h|).

    The step x − η∇f(x) has the Jacobian I − ηH, whose eigenvalues lie in [1 − h, 1 − ημ]. So it is r-Lipschitz.
    """
    return minimum(c.step * c.mu, 2 - c.h)


def gap_share(c: Constants) -> Ball:
    """1 − r², as (1 − r)(1 + r) to avoid cancellation.

    On a quadratic the gap is a weighted squared distance, so it shrinks by r². The source shows that no other
    strongly convex loss does worse.
    """
    share = distance_share(c)
    return share * (2 - share)


tight_contraction = gap_contraction(
    "tight_contraction",
    gap_share,
    needs=("smooth", "strongly_convex", "minimum"),
    when=UP_TO_TWO,
    statement="gap_{k+1} ≤ r²·gap_k, where r = max(|1 − ημ|, |1 − ηβ|) is 1 − μ/β at η = 1/β",
    tight_on="μx²/2 or βx²/2",
    source="Taylor, Hendrickx and Glineur",
)


def _sharp_pl_share(c: Constants) -> Ball:
    """At h = 1, the interpolation inequality gives a decrease of (‖g_k‖²/2 + ‖g_{k+1}‖²/4)/β.

    With ‖g‖² ≥ 2μ·gap at both ends, gap_k − gap_{k+1} ≥ (μ/β)(gap_k + gap_{k+1}/2).
    """
    return 3 * c.pl / (2 * c.beta + c.pl)


pl_contraction = gap_contraction(
    "pl_contraction",
    _sharp_pl_share,
    needs=("smooth", "pl", "minimum"),
    when=EXACTLY_ONE,
    statement="gap_{k+1} ≤ (2β − 2μ)/(2β + μ)·gap_k, with μ the Polyak-Łojasiewicz constant",
    tight_on="βx²/2 with μ = β",
    source="the interpolation and Polyak-Łojasiewicz inequalities",
)


def _distance_contraction(s: Steps) -> Inequality:
    """The step is r-Lipschitz, and leaves x* where it is."""
    return shrinks(s.before.distance, s.after.distance, distance_share(s))


distance_contraction = Guarantee(
    "distance_contraction",
    _distance_contraction,
    needs=("smooth", "convex", "minimiser"),
    when=UP_TO_TWO,
    statement="‖x_{k+1} − x*‖ ≤ r‖x_k − x*‖, where r = max(|1 − ημ|, |1 − ηβ|)",
    tight_on="μx²/2 or βx²/2",
    source="Taylor, Hendrickx and Glineur",
)


def _gradient_contraction(s: Steps) -> Inequality:
    """The step is r-Lipschitz, and takes two iterates that are η‖g_k‖ apart to two that are η‖g_{k+1}‖ apart."""
    return shrinks(s.before.grad_norm, s.after.grad_norm, distance_share(s))


gradient_contraction = Guarantee(
    "gradient_contraction",
    _gradient_contraction,
    needs=("smooth", "convex"),
    when=UP_TO_TWO,
    statement="‖g_{k+1}‖ ≤ r‖g_k‖, where r = max(|1 − ημ|, |1 − ηβ|)",
    tight_on="μx²/2 or βx²/2",
    source="the gradient step is r-Lipschitz",
)


def _convex_bound(c: Constants, start: Point, k: np.ndarray) -> Ball:
    """The worse of two losses: a Huber function, down whose slope the steps creep, and βx²/2, which they overshoot."""
    on_huber = 1 / (2 * c.h * k + 1)
    on_quadratic = abs(1 - c.h) ** (2 * k)
    return c.beta * start.distance**2 / 2 * maximum(on_huber, on_quadratic)


def _convex_rate(s: Steps) -> Inequality:
    return Inequality(s.drifted().gap, _convex_bound(s, s.start, s.k))


convex_rate = Guarantee(
    "convex_rate",
    _convex_rate,
    needs=CONVEX_WITH_MINIMISER,
    when=BELOW_TWO,
    statement="gap_k ≤ (βR²/2)·max(1/(2kh + 1), (1 − h)^{2k})",
    tight_on="the Huber function of width R/(2kh + 1)",
    source="Drori and Teboulle",
    rate=lambda c, start, k: _convex_bound(c, start, k).value,
)


def _gradient_rate(s: Steps) -> Inequality:
    """The worst case is a Huber function of width τ. Each step moves hτ, and the slope is βτ while R − khτ ≥ τ."""
    bound = s.beta * s.start.distance / (s.h * s.k + 1)
    return Inequality(s.drifted().grad_norm, bound)


gradient_rate = Guarantee(
    "gradient_rate",
    _gradient_rate,
    needs=("smooth", "convex", "minimiser"),
    when=_UP_TO_ONE,
    statement="‖g_k‖ ≤ βR/(kh + 1)",
    tight_on="the Huber function of width R/(kh + 1)",
    source=_PEPIT,
)


def _descent_potential(s: Steps) -> Inequality:
    """Convexity and the descent lemma give η·gap_{k+1} ≤ (‖x_k − x*‖² − ‖x_{k+1} − x*‖²)/2, and the gap never rises."""

    def potential(point: Point, k: np.ndarray) -> Ball:
        return point.gap * (k * s.step) + point.distance**2 / 2

    return Inequality(potential(s.after, s.k), potential(s.before, s.k - 1))


descent_potential = Guarantee(
    "descent_potential",
    _descent_potential,
    needs=CONVEX_WITH_MINIMISER,
    when=_UP_TO_ONE,
    statement="V_{k+1} ≤ V_k, where V_k = kη·gap_k + ‖x_k − x*‖²/2",
    tight_on="the Huber function, as its width tends to 0",
    source="the descent lemma and convexity",
)
