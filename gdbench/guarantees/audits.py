"""Audits of a problem's declared constants, along any method's path. They can refute a constant, never confirm it.

d = x_{k+1} − x_k, e = g_{k+1} − g_k, and B = f_{k+1} − f_k − g_k·d or the same with the points swapped.
"""

from typing import Any

import numpy as np

from gdbench._core.ball import Ball
from gdbench._core.guarantee import Guarantee, Inequality
from gdbench._core.steps import Steps


def _secant_curvature(s: Steps) -> Any:
    return s.secant.value / s.move_squared.value


def _curvature_from_values(pick: Any) -> tuple[str, Any]:
    return "curvature", lambda s: 2 * pick(*(b.value for b in s.bregman)) / s.move_squared.value


smoothness = Guarantee(
    "smoothness",
    lambda s: Inequality(s.grad_change, s.beta * s.reached.move),
    needs=("smooth",),
    statement="‖e‖ ≤ β‖d‖",
    tight_on="βx²/2",
    seen=("curvature", lambda s: s.grad_change.value / s.reached.move.value),
)


def _upper_curvature(s: Steps) -> list[Inequality]:
    ceiling = s.beta / 2 * s.move_squared
    return [Inequality(height, ceiling) for height in s.bregman]


def _lower_curvature(s: Steps) -> list[Inequality]:
    floor = s.lower / 2 * s.move_squared
    return [Inequality(floor, height) for height in s.bregman]


upper_curvature = Guarantee(
    "upper_curvature",
    _upper_curvature,
    needs=("smooth",),
    statement="B ≤ β‖d‖²/2",
    tight_on="βx²/2",
    seen=_curvature_from_values(np.maximum),
)

lower_curvature = Guarantee(
    "lower_curvature",
    _lower_curvature,
    needs=("lower_curvature",),
    statement="m‖d‖²/2 ≤ B, where m is mu, else min_curvature, else −β",
    tight_on="mx²/2",
    seen=_curvature_from_values(np.minimum),
)

cocoercivity = Guarantee(
    "cocoercivity",
    lambda s: Inequality(s.mu * s.beta * s.move_squared + s.grad_change_squared, (s.mu + s.beta) * s.secant),
    needs=("smooth", "convex"),
    statement="μβ‖d‖² + ‖e‖² ≤ (μ + β)·e·d",
    tight_on="diag(μ, β), for any pair of points",
    seen=("curvature", _secant_curvature),
)


def _interpolation(s: Steps) -> list[Inequality]:
    # Multiplied through by 2(β − m), so that it stays finite when m = β.
    left = s.grad_change_squared - 2 * s.lower * s.secant + s.lower * s.beta * s.move_squared
    width = 2 * (s.beta - s.lower)
    return [Inequality(left, width * height, effect=s.grad_change_squared) for height in s.bregman]


interpolation = Guarantee(
    "interpolation",
    _interpolation,
    needs=("smooth", "lower_curvature"),
    statement="m(β − m)‖d‖² + ‖e − m·d‖² ≤ 2(β − m)·B",
    tight_on="diag(m, β), for any pair of points",
    source="Taylor, Hendrickx and Glineur",
    seen=("curvature", _secant_curvature),
)

constant_hessian = Guarantee(
    "constant_hessian",
    lambda s: Inequality(abs(s.bregman[0] - s.bregman[1]), 0.0, effect=s.secant),
    needs=("quadratic",),
    statement="|B − e·d/2| ≤ 0",
    tight_on="every quadratic",
    seen=(
        "a change in curvature of",
        lambda s: 6 * abs(s.bregman[0] - s.bregman[1]).value / s.move_squared.value,
    ),
)

above_minimum = Guarantee(
    "above_minimum",
    lambda s: Inequality(0.0, s.reached.gap),
    needs=("minimum",),
    statement="0 ≤ gap",
    seen=("the value", lambda s: s.reached.value.value),
)


def _gradient_over_gap(s: Steps) -> Any:
    return s.before.grad_squared.value / (2 * s.before.gap.value)


gap_floor = Guarantee(
    "gap_floor",
    lambda s: Inequality(s.before.grad_squared / (2 * s.beta), s.before.gap),
    needs=("smooth", "minimum"),
    statement="‖g‖²/(2β) ≤ gap",
    tight_on="βx²/2",
    seen=("‖g‖²/(2·gap) =", _gradient_over_gap),
)

gap_ceiling = Guarantee(
    "gap_ceiling",
    lambda s: Inequality(s.before.gap, s.before.grad_squared / (2 * s.pl)),
    needs=("pl", "minimum"),
    statement="gap ≤ ‖g‖²/(2μ), with μ from strong convexity or Polyak-Łojasiewicz",
    tight_on="μx²/2",
    seen=("‖g‖²/(2·gap) =", _gradient_over_gap),
)

tangent_below_minimum = Guarantee(
    "tangent_below_minimum",
    lambda s: Inequality(s.before.gap, s.before.outward_slope),
    needs=("convex", "minimum", "minimiser"),
    statement="gap ≤ g·(x − x*)",
    tight_on="the Huber function, as its width tends to 0",
    seen=("a tangent whose height at x_star is", lambda s: (s.before.value - s.before.outward_slope).value),
)

quadratic_growth = Guarantee(
    "quadratic_growth",
    lambda s: Inequality(s.mu * s.before.distance**2, s.before.outward_slope),
    needs=("strongly_convex", "minimiser"),
    statement="μ‖x − x*‖² ≤ g·(x − x*)",
    tight_on="μx²/2",
    seen=("curvature", lambda s: s.before.outward_slope.value / s.before.distance.value**2),
)


def _minimum_at_minimiser(s: Steps) -> Inequality:
    difference = Ball(s.facts.value_at_minimiser, s.facts.f_star_error) - s.facts.f_star
    return Inequality(abs(difference), 0.0, effect=s.start.gap)


minimum_at_minimiser = Guarantee(
    "minimum_at_minimiser",
    _minimum_at_minimiser,
    needs=("minimum", "minimiser"),
    statement="|f(x*) − f*| ≤ 0",
    tight_on="every function",
    seen=("f(x_star) =", lambda s: np.full(s.reached.value.value.shape, s.facts.value_at_minimiser)),
)
