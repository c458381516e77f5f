"""Momentum and long steps. None of these methods lowers f at every step.

The schedules here are worked out apart from the methods' own, so that a slip in either shows.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gdbench._core.ball import Ball
from gdbench._core.guarantee import Guarantee, Inequality, shrinks
from gdbench._core.steps import Constants, Point, Steps

_CONVEX = ("smooth", "convex", "minimiser", "minimum")
_QUADRATIC = ("quadratic", "smooth", "strongly_convex")
_TABULATED = 2**16


@functools.cache
def _weight_table(size: int) -> np.ndarray:
    table = [0.0]
    for _ in range(size):
        table.append((1 + math.sqrt(1 + 4 * table[-1] ** 2)) / 2)
    return np.array(table)


def _weight(k: Any) -> Any:
    """Nesterov's l_k. Past the table, l_{k+1} − l_k = 1/2 + 1/(8·l_k) is integrated, to 1e-10 relative."""
    table = _weight_table(1024 if np.max(k) <= 1024 else _TABULATED)
    beyond = np.maximum(k - _TABULATED, 0) / 2
    return table[np.minimum(k, _TABULATED).astype(int)] + beyond + np.log1p(beyond / table[-1]) / 4


def _gap_bound(
    name: str, bound: Callable[..., Ball], amplification: Any, where: Any = None, **description: Any
) -> Guarantee:
    """The guarantee that gap_k ≤ bound(constants, start, k), at the steps where(constants, k)."""

    def check(s: Steps) -> Inequality:
        point = s.drifted(amplification(s))
        return Inequality(point.gap, bound(s, s.start, s.k), where=True if where is None else where(s, s.k))

    def rate(c: Constants, start: Point, k: Any) -> Any:
        return np.where(True if where is None else where(c, k), bound(c, start, k).value, np.nan)

    return Guarantee(name, check, rate=rate, **description)


def _momentum(s: Steps) -> Any:
    """Momentum carries an error on for k steps, or until strong convexity has damped it."""
    return np.minimum(s.k, 2 * math.sqrt(s.kappa))


def _nesterov_potential(s: Steps) -> Inequality:
    def potential(point: Point, weight: Any) -> Ball:
        return point.gap * weight**2 + s.beta / 2 * point.extrapolated(weight - 1)

    return Inequality(potential(s.after_momentum, _weight(s.k)), potential(s.before, _weight(s.k - 1)))


nesterov_potential = Guarantee(
    "nesterov_potential",
    _nesterov_potential,
    needs=_CONVEX,
    statement="V_{k+1} ≤ V_k, where V_k = l_k²·gap_k + (β/2)‖x_{k−1} + l_k(x_k − x_{k−1}) − x*‖²",
    tight_on="the Huber function, as its width tends to 0",
    source="Nesterov",
)

nesterov_rate = _gap_bound(
    "nesterov_rate",
    lambda c, start, k: c.beta * start.distance**2 / (2 * _weight(k) ** 2),
    lambda s: s.k,
    needs=_CONVEX,
    statement="gap_k ≤ βR²/(2·l_k²), where l_0 = 0 and l_{k+1} = (1 + √(1 + 4·l_k²))/2",
    source="Nesterov",
)


def _strong_potential(c: Constants, point: Point) -> Ball:
    return point.gap + c.mu / 2 * point.extrapolated(math.sqrt(c.kappa) - 1)


nesterov_contraction = Guarantee(
    "nesterov_contraction",
    lambda s: shrinks(_strong_potential(s, s.before), _strong_potential(s, s.after_momentum), (s.mu / s.beta) ** 0.5),
    needs=("smooth", "strongly_convex", "minimiser", "minimum"),
    statement="V_{k+1} ≤ (1 − 1/√κ)·V_k, where V_k = gap_k + (μ/2)‖x_{k−1} + √κ(x_k − x_{k−1}) − x*‖²",
    tight_on="βx²/2 with μ = β",
    source="Nesterov",
    rate=lambda c, start, k: _strong_potential(c, start).value * (1 - c.kappa**-0.5) ** k,
)

ogm_rate = _gap_bound(
    "ogm_rate",
    lambda c, start, k: c.beta * start.distance**2 * 2 / (1 + np.sqrt(1 + 8 * _weight(k) ** 2)) ** 2,
    lambda s: 2 * s.k,
    lambda c, k: k == c.horizon,
    needs=_CONVEX,
    statement="gap_N ≤ βR²/(2θ_N²) at the planned last step N, where θ_N = (1 + √(1 + 8·l_N²))/2",
    tight_on="βx²/2, and the Huber function of width R/θ_N²",
    source="Kim and Fessler",
)

silver_rate = _gap_bound(
    "silver_rate",
    lambda c, start, k: c.beta * start.distance**2 / (4 * (1 + math.sqrt(2)) ** np.log2(k + 1) - 2),
    lambda s: s.k**1.5,
    lambda _, k: np.log2(k + 1) % 1 == 0,
    needs=_CONVEX,
    statement="gap_k ≤ βR²/(4(1 + √2)^j − 2) at k = 2^j − 1",
    tight_on="the Huber function of width R/(2(1 + √2)^j − 1)",
    source="Altschuler and Parrilo, with the constant made sharp",
)


def _polynomial(
    name: str,
    factor: Callable[[Constants, Any], Any],
    amplification: Any,
    where: Any = None,
    **description: Any,
) -> Guarantee:
    """The guarantee that the distance to x* shrinks by factor(constants, k) in k steps.

    On a quadratic the same factor bounds the gradient, which stands in when x* is unknown.
    """

    def check(s: Steps) -> Inequality:
        size = "distance" if s.facts.has_minimiser else "grad_norm"
        reached, start = getattr(s.drifted(amplification(s)), size), getattr(s.start, size)
        return Inequality(reached, start * factor(s, s.k), where=True if where is None else where(s, s.k))

    def rate(c: Constants, start: Point, k: Any) -> Any:
        first = start.gap.value if c.facts.quadratic else c.beta.value * start.distance.value**2 / 2
        return np.where(True if where is None else where(c, k), first * factor(c, k) ** 2, np.nan)

    return Guarantee(name, check, rate=rate, **description)


def _rho(c: Constants) -> float:
    return (math.sqrt(c.kappa) - 1) / (math.sqrt(c.kappa) + 1)


def _chebyshev_factor(c: Constants, k: Any) -> Any:
    return 2 * _rho(c) ** k / (1 + _rho(c) ** (2 * k))


heavy_ball_rate = _polynomial(
    "heavy_ball_rate",
    lambda c, k: (1 + k * (1 + _rho(c))) * _rho(c) ** k,
    lambda s: 4 * _momentum(s),
    needs=_QUADRATIC,
    statement="‖x_k − x*‖ ≤ (1 + k(1 + ρ))ρ^k·R, where ρ = (√κ − 1)/(√κ + 1)",
    tight_on="βx²/2, at every step",
    source="Polyak",
)

chebyshev_rate = _polynomial(
    "chebyshev_rate",
    _chebyshev_factor,
    lambda s: 4 * _momentum(s),
    needs=_QUADRATIC,
    statement="‖x_k − x*‖ ≤ 2ρ^k/(1 + ρ^{2k})·R, where ρ = (√κ − 1)/(√κ + 1)",
    tight_on="μx²/2 and βx²/2, at every step",
)

cg_rate = _gap_bound(
    "cg_rate",
    lambda c, start, k: start.gap * _chebyshev_factor(c, k) ** 2,
    lambda s: 4 * _momentum(s),
    needs=(*_QUADRATIC, "minimum"),
    statement="gap_k ≤ (2ρ^k/(1 + ρ^{2k}))²·gap_0, where ρ = (√κ − 1)/(√κ + 1)",
    tight_on="k + 1 eigenvalues at the extrema of a Chebyshev polynomial",
)


def _cycle(c: Constants) -> int:
    """The length of the strongly convex silver schedule: the largest power of 2 within the horizon."""
    return 1 << (max(c.horizon, 1).bit_length() - 1)


def _silver_factor(c: Constants, k: Any) -> Any:
    z = 1 / c.kappa
    for _ in range(_cycle(c).bit_length() - 1):
        z *= 1 - z + math.sqrt(1 + (1 - z) ** 2)
    return np.full(np.shape(k), max(1 - z, 0) / (1 + z))


silver_contraction = _polynomial(
    "silver_contraction",
    _silver_factor,
    lambda s: s.k**1.5,
    lambda c, k: k == _cycle(c),
    needs=("smooth", "strongly_convex", "minimiser"),
    statement="‖x_N − x*‖ ≤ R(1 − z_j)/(1 + z_j) at N = 2^j, where z_0 = 1/κ and "
    "z_{j+1} = z_j(1 − z_j + √(1 + (1 − z_j)²))",
    tight_on="μx²/2",
    source="Altschuler and Parrilo",
)
