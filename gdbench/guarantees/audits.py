"""Audits of a problem's declared constants, along any method's path. They can refute a constant, never confirm it.

d = x_{k+1} − x_k, e = g_{k+1} − g_k, and B = f_{k+1} − f_k − g_k·d or the same with the points swapped.
m is the lower bound on the curvature. With H the mean Hessian along the step, e = Hd; and B = d·H'd/2 for a
weighted mean H'. The eigenvalues of both lie in [m, β]. With a penalty, f is the smooth part and the gap is F's.
"""

import numpy as np

from gdbench._core.ball import Ball
from gdbench._core.guarantee import Evidence, Guarantee, Inequality
from gdbench._core.point import PerStep
from gdbench._core.steps import Steps


def _smoothness(s: Steps) -> Inequality:
    """‖Hd‖ ≤ β‖d‖. It uses no value of f, so a large offset in f does not blunt it."""
    return Inequality(s.grad_change, s.beta * s.reached.move)


def _gradient_change_per_length(s: Steps) -> PerStep:
    return s.grad_change.value / s.reached.move.value


smoothness = Guarantee(
    "smoothness",
    _smoothness,
    needs=("smooth",),
    statement="‖e‖ ≤ β‖d‖",
    tight_on="βx²/2",
    source="the definition of β",
    seen=Evidence("curvature", _gradient_change_per_length),
    composite=True,
)


def _upper_curvature(s: Steps) -> list[Inequality]:
    """d·H'd ≤ β‖d‖²."""
    ceiling = s.beta / 2 * s.move_squared
    return [Inequality(height, ceiling) for height in s.bregman]


def _largest_curvature(s: Steps) -> PerStep:
    height = np.maximum(s.bregman.forward.value, s.bregman.backward.value)
    return 2 * height / s.move_squared.value


upper_curvature = Guarantee(
    "upper_curvature",
    _upper_curvature,
    needs=("smooth",),
    statement="B ≤ β‖d‖²/2",
    tight_on="βx²/2",
    source="Taylor's theorem",
    seen=Evidence("curvature", _largest_curvature),
    composite=True,
)


def _lower_curvature(s: Steps) -> list[Inequality]:
    """m‖d‖² ≤ d·H'd."""
    floor = s.lower / 2 * s.move_squared
    return [Inequality(floor, height) for height in s.bregman]


def _least_curvature(s: Steps) -> PerStep:
    height = np.minimum(s.bregman.forward.value, s.bregman.backward.value)
    return 2 * height / s.move_squared.value


lower_curvature = Guarantee(
    "lower_curvature",
    _lower_curvature,
    needs=("lower_curvature",),
    statement="m‖d‖²/2 ≤ B, where m is mu, else min_curvature, else −β",
    tight_on="mx²/2",
    source="Taylor's theorem",
    seen=Evidence("curvature", _least_curvature),
    composite=True,
)


def _cocoercivity(s: Steps) -> Inequality:
    """Expand d·(H − μ)(β − H)d ≥ 0. Like `smoothness`, it uses no value of f."""
    left = s.mu * s.beta * s.move_squared + s.grad_change_squared
    right = (s.mu + s.beta) * s.secant
    return Inequality(left, right)


def _secant_curvature(s: Steps) -> PerStep:
    return s.secant.value / s.move_squared.value


cocoercivity = Guarantee(
    "cocoercivity",
    _cocoercivity,
    needs=("smooth", "convex"),
    statement="μβ‖d‖² + ‖e‖² ≤ (μ + β)·e·d",
    tight_on="diag(μ, β), for any pair of points",
    source="the interpolation inequality, added in both orders",
    seen=Evidence("curvature", _secant_curvature),
    composite=True,
)


def _interpolation(s: Steps) -> list[Inequality]:
    """f − m‖x‖²/2 is convex and (β − m)-smooth, so its own B is at least ‖e − m·d‖²/(2(β − m)).

    That is multiplied through by 2(β − m), so that it stays finite when m = β.
    """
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
    seen=Evidence("curvature", _secant_curvature),
    composite=True,
)


def _asymmetry(s: Steps) -> Ball:
    return abs(s.bregman.forward - s.bregman.backward)


def _constant_hessian(s: Steps) -> Inequality:
    """If the Hessian is constant, B is d·Hd/2 in both orders."""
    return Inequality(_asymmetry(s), 0.0, effect=s.secant)


def _curvature_change(s: Steps) -> PerStep:
    """A curvature that changes steadily by Δ along the step makes the two B differ by Δ‖d‖²/6."""
    return 6 * _asymmetry(s).value / s.move_squared.value


constant_hessian = Guarantee(
    "constant_hessian",
    _constant_hessian,
    needs=("quadratic",),
    statement="|B − e·d/2| ≤ 0",
    tight_on="every quadratic",
    source="Taylor's theorem",
    seen=Evidence("a change in curvature of", _curvature_change),
    composite=True,
)


def _above_minimum(s: Steps) -> Inequality:
    return Inequality(0.0, s.reached.gap)


above_minimum = Guarantee(
    "above_minimum",
    _above_minimum,
    needs=("minimum",),
    statement="0 ≤ gap",
    source="the definition of f*",
    seen=Evidence("the value", lambda s: s.reached.value.value),
    composite=True,
)


def _gap_floor(s: Steps) -> Inequality:
    """A step of 1/β would lower f by at least ‖g‖²/(2β), and cannot go below f*."""
    return Inequality(s.before.grad_squared / (2 * s.beta), s.before.gap)


def _gradient_over_gap(s: Steps) -> PerStep:
    return s.before.grad_squared.value / (2 * s.before.gap.value)


gap_floor = Guarantee(
    "gap_floor",
    _gap_floor,
    needs=("smooth", "minimum"),
    statement="‖g‖²/(2β) ≤ gap",
    tight_on="βx²/2",
    source="the descent lemma, at η = 1/β",
    seen=Evidence("‖g‖²/(2·gap) =", _gradient_over_gap),
)


def _gap_ceiling(s: Steps) -> Inequality:
    """Under strong convexity, f* is at least the minimum over d of f + g·d + μ‖d‖²/2."""
    return Inequality(s.before.gap, s.before.grad_squared / (2 * s.pl))


gap_ceiling = Guarantee(
    "gap_ceiling",
    _gap_ceiling,
    needs=("pl", "minimum"),
    statement="gap ≤ ‖g‖²/(2μ), with μ from strong convexity or Polyak-Łojasiewicz",
    tight_on="μx²/2",
    source="the Polyak-Łojasiewicz inequality",
    seen=Evidence("‖g‖²/(2·gap) =", _gradient_over_gap),
)


def _proximal_ceiling(s: Steps) -> Inequality:
    """Add f's quadratic lower bound at x to h's tangent at x⁺. The sum has the slope G at x, and lies below F."""
    return Inequality(s.before.gap, s.before.surplus + s.before.mapping_norm**2 / (2 * s.mu))


proximal_ceiling = Guarantee(
    "proximal_ceiling",
    _proximal_ceiling,
    needs=("penalty", "strongly_convex", "minimum"),
    statement="gap ≤ ‖G‖²/(2μ) + h(x) − h(x⁺) − (G − g)·(x − x⁺), for the gradient mapping G and its step to x⁺",
    tight_on="μx²/2 + λ|x|, away from 0",
    source="strong convexity, and the subgradient that the prox gives",
    seen=Evidence("the gap", lambda s: s.before.gap.value),
    composite=True,
)


def _tangent_below_minimum(s: Steps) -> Inequality:
    """A convex f lies above its tangents, so f + g·(x* − x) ≤ f*."""
    return Inequality(s.before.gap, s.before.outward_slope)


def _tangent_at_minimiser(s: Steps) -> PerStep:
    return (s.before.value - s.before.outward_slope).value


tangent_below_minimum = Guarantee(
    "tangent_below_minimum",
    _tangent_below_minimum,
    needs=("convex", "minimum", "minimiser"),
    statement="gap ≤ g·(x − x*)",
    tight_on="the Huber function, as its width tends to 0",
    source="the definition of convexity",
    seen=Evidence("a tangent whose height at x_star is", _tangent_at_minimiser),
)


def _quadratic_growth(s: Steps) -> Inequality:
    """μ‖d‖² ≤ e·d, for the step from x*, where the gradient is 0."""
    return Inequality(s.mu * s.before.distance**2, s.before.outward_slope)


def _curvature_from_minimiser(s: Steps) -> PerStep:
    return s.before.outward_slope.value / s.before.distance.value**2


quadratic_growth = Guarantee(
    "quadratic_growth",
    _quadratic_growth,
    needs=("strongly_convex", "minimiser"),
    statement="μ‖x − x*‖² ≤ g·(x − x*)",
    tight_on="μx²/2",
    source="the definition of μ",
    seen=Evidence("curvature", _curvature_from_minimiser),
)


def _minimum_at_minimiser(s: Steps) -> Inequality:
    """The declared f* and x* must agree. This does not depend on the path."""
    facts = s.facts
    assert facts.value_at_minimiser is not None and facts.f_star is not None
    difference = Ball(facts.value_at_minimiser, facts.f_star_error) - facts.f_star
    return Inequality(abs(difference), 0.0, effect=s.start.gap)


def _value_at_minimiser(s: Steps) -> PerStep:
    return np.full(s.reached.value.value.shape, s.facts.value_at_minimiser)


minimum_at_minimiser = Guarantee(
    "minimum_at_minimiser",
    _minimum_at_minimiser,
    needs=("minimum", "minimiser"),
    statement="|f(x*) − f*| ≤ 0",
    tight_on="every function",
    source="the definitions of x* and f*",
    seen=Evidence("f(x_star) =", _value_at_minimiser),
    composite=True,
)
