"""Gradient descent with a fixed step η, where h = ηβ. Exact line search meets some of these with η = 1/β."""

import math
from typing import Any

import numpy as np

from gdbench._core.ball import Ball, maximum, minimum
from gdbench._core.guarantee import Guarantee, Inequality, shrinks
from gdbench._core.steps import Constants, Point, Steps

_ROUNDED = 1 + 1e-14  # (1/β)·β can come out just above 1.
_UP_TO_ONE = ("a step of at most 1/beta", lambda c: c.h.value <= _ROUNDED)
_UP_TO_TWO = ("a step of at most 2/beta", lambda c: c.h.value <= 2 * _ROUNDED)
_BELOW_TWO = ("a step below 2/beta", lambda c: c.h.value * _ROUNDED < 2)
_CONVEX_WITH_MINIMISER = ("smooth", "convex", "minimiser", "minimum")


def gain(c: Constants) -> Ball:
    """The decrease that one step promises for each unit of ‖g‖²."""
    return c.step * (1 - c.h / 2)


def _pl_share(c: Constants) -> Ball:
    return 2 * c.pl * gain(c)


def _distance_share(c: Constants) -> Ball:
    """1 − r, for r = max(|1 − ημ|, |1 − h|)."""
    return minimum(c.step * c.mu, 2 - c.h)


def _gap_share(c: Constants) -> Ball:
    share = _distance_share(c)
    return share * (2 - share)


def gap_contraction(name: str, share: Any, **description: Any) -> Guarantee:
    """The guarantee that each step removes `share(constants)` of the gap."""

    def factor(c: Constants) -> Any:
        return 1 - share(c).value

    return Guarantee(
        name,
        lambda s: shrinks(s.before.gap, s.after.gap, share(s)),
        factor=factor,
        rate=lambda c, start, k: start.gap.value * factor(c) ** k,
        **description,
    )


descent_lemma = Guarantee(
    "descent_lemma",
    lambda s: Inequality(gain(s) * s.before.grad_squared, s.decrease),
    needs=("smooth",),
    when=("a fixed step", lambda c: np.isfinite(c.step)),
    statement="η(1 − ηβ/2)‖g_k‖² ≤ f_k − f_{k+1}",
    tight_on="βx²/2",
    any_step=True,
)

stationarity = Guarantee(
    "stationarity",
    lambda s: Inequality(s.best_grad_norm**2, s.total_decrease / (gain(s) * s.k)),
    needs=("smooth",),
    when=_BELOW_TWO,
    statement="min_{j<k} ‖g_j‖² ≤ (f_0 − f_k)/(kη(1 − ηβ/2))",
    tight_on="βx²/2, at k = 1",
    any_step=True,
)


def _sharp_stationarity(s: Steps) -> Inequality:
    best = minimum(s.best_grad_norm, s.after.grad_norm)
    progress = 4 * s.h - s.h**2 * maximum(1.0, s.h)
    return Inequality(best**2, 4 * s.beta * s.start.gap.widened(s.running["lost"]) / (progress * s.k + 2))


sharp_stationarity = Guarantee(
    "sharp_stationarity",
    _sharp_stationarity,
    needs=("smooth", "minimum"),
    when=("a step below √3/beta", lambda c: c.h.value < math.sqrt(3)),
    statement="min_{j≤k} ‖g_j‖² ≤ 4β·gap_0/(k(4h − h²max(1, h)) + 2)",
    tight_on="the sawtooth, at h = 1",
)

contraction = gap_contraction(
    "contraction",
    _pl_share,
    needs=("smooth", "pl", "minimum"),
    when=_BELOW_TWO,
    statement="gap_{k+1} ≤ (1 − 2μη(1 − ηβ/2))·gap_k, which is (1 − μ/β)·gap_k at η = 1/β",
    tight_on="βx²/2 with μ = β",
    any_step=True,
)

tight_contraction = gap_contraction(
    "tight_contraction",
    _gap_share,
    needs=("smooth", "strongly_convex", "minimum"),
    when=_UP_TO_TWO,
    statement="gap_{k+1} ≤ r²·gap_k, where r = max(|1 − ημ|, |1 − ηβ|) is 1 − μ/β at η = 1/β",
    tight_on="μx²/2 or βx²/2",
)

pl_contraction = gap_contraction(
    "pl_contraction",
    lambda c: 3 * c.pl / (2 * c.beta + c.pl),
    needs=("smooth", "pl", "minimum"),
    when=("the step 1/beta", lambda c: abs(c.h.value - 1) < _ROUNDED - 1),
    statement="gap_{k+1} ≤ (2β − 2μ)/(2β + μ)·gap_k, with μ the Polyak-Łojasiewicz constant",
    tight_on="βx²/2 with μ = β",
)

distance_contraction = Guarantee(
    "distance_contraction",
    lambda s: shrinks(s.before.distance, s.after.distance, _distance_share(s)),
    needs=("smooth", "convex", "minimiser"),
    when=_UP_TO_TWO,
    statement="‖x_{k+1} − x*‖ ≤ r‖x_k − x*‖, where r = max(|1 − ημ|, |1 − ηβ|)",
    tight_on="μx²/2 or βx²/2",
)

gradient_contraction = Guarantee(
    "gradient_contraction",
    lambda s: shrinks(s.before.grad_norm, s.after.grad_norm, _distance_share(s)),
    needs=("smooth", "convex"),
    when=_UP_TO_TWO,
    statement="‖g_{k+1}‖ ≤ r‖g_k‖, where r = max(|1 − ημ|, |1 − ηβ|)",
    tight_on="μx²/2 or βx²/2",
)


def _convex_bound(c: Constants, start: Point, k: Any) -> Ball:
    worst = maximum(1 / (2 * c.h * k + 1), abs(1 - c.h) ** (2 * k))
    return c.beta * start.distance**2 / 2 * worst


convex_rate = Guarantee(
    "convex_rate",
    lambda s: Inequality(s.drifted().gap, _convex_bound(s, s.start, s.k)),
    needs=_CONVEX_WITH_MINIMISER,
    when=_BELOW_TWO,
    statement="gap_k ≤ (βR²/2)·max(1/(2kh + 1), (1 − h)^{2k})",
    tight_on="the Huber function of width R/(2kh + 1)",
    source="Drori and Teboulle",
    rate=lambda c, start, k: _convex_bound(c, start, k).value,
)

gradient_rate = Guarantee(
    "gradient_rate",
    lambda s: Inequality(s.drifted().grad_norm, s.beta * s.start.distance / (s.h * s.k + 1)),
    needs=("smooth", "convex", "minimiser"),
    when=_UP_TO_ONE,
    statement="‖g_k‖ ≤ βR/(kh + 1)",
    tight_on="the Huber function of width R/(kh + 1)",
)


def _descent_potential(s: Steps) -> Inequality:
    def potential(point: Point, k: Any) -> Ball:
        return point.gap * (k * s.step) + point.distance**2 / 2

    return Inequality(potential(s.after, s.k), potential(s.before, s.k - 1))


descent_potential = Guarantee(
    "descent_potential",
    _descent_potential,
    needs=_CONVEX_WITH_MINIMISER,
    when=_UP_TO_ONE,
    statement="V_{k+1} ≤ V_k, where V_k = kη·gap_k + ‖x_k − x*‖²/2",
    tight_on="the Huber function, as its width tends to 0",
)
