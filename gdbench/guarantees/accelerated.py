"""Momentum and long steps. None of these methods lowers f at every step.

The schedules here are worked out apart from the methods' own, so that a mistake in either shows.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float

from gdbench._core.ball import Ball, Numbers
from gdbench._core.guarantee import Guarantee, Inequality, shrinks
from gdbench._core.point import PerStep, Point, StepFlags
from gdbench._core.steps import Constants, Steps
from gdbench.guarantees.descent import CONVEX_WITH_MINIMISER

# How many times the later steps of a method can magnify an error in one iterate. See `Steps.drifted`.
Amplification = Callable[[Steps], Numbers]
# Marks the step counts k at which a bound holds.
Coverage = Callable[[Constants, np.ndarray], StepFlags | bool]

_QUADRATIC = ("quadratic", "smooth", "strongly_convex")
_SHORT_TABLE = 1024
_LONG_TABLE = 2**16


def _every_step(_c: Constants, _k: np.ndarray) -> bool:
    return True


def gap_bound(
    name: str,
    bound: Callable[[Constants, Point, np.ndarray], Ball],
    amplification: Amplification,
    where: Coverage = _every_step,
    **description: Any,
) -> Guarantee:
    """The guarantee that gap_k ≤ bound(constants, start, k), at the steps where(constants, k)."""

    def check(s: Steps) -> Inequality:
        point = s.drifted(amplification(s))
        return Inequality(point.gap, bound(s, s.start, s.k), where=where(s, s.k))

    def rate(c: Constants, start: Point, k: np.ndarray) -> PerStep:
        return np.where(where(c, k), bound(c, start, k).value, np.nan)

    return Guarantee(name, check, rate=rate, **description)


def _gap_scale(c: Constants, start: Point) -> PerStep:
    """What a squared factor on the distance multiplies to bound the gap: gap_0 on a quadratic, and else βR²/2."""
    if c.facts.quadratic:
        return start.gap.value
    return c.beta.value * start.distance.value**2 / 2


def _distance_bound(
    name: str,
    factor: Callable[[Constants, np.ndarray], PerStep],
    amplification: Amplification,
    where: Coverage = _every_step,
    **description: Any,
) -> Guarantee:
    """The guarantee that ‖x_k − x*‖ ≤ factor(constants, k)·R, at the steps where(constants, k).

    On a quadratic, x_k − x* is a polynomial in the Hessian times x_0 − x*, and g_k is that polynomial times g_0. So the
    same factor bounds the gradient, which stands in when x* is unknown, and its square bounds the gap.
    """

    def check(s: Steps) -> Inequality:
        point = s.drifted(amplification(s))
        covered = where(s, s.k)
        if s.facts.has_minimiser:
            return Inequality(point.distance, s.start.distance * factor(s, s.k), where=covered)
        return Inequality(point.grad_norm, s.start.grad_norm * factor(s, s.k), where=covered)

    def rate(c: Constants, start: Point, k: np.ndarray) -> PerStep:
        return np.where(where(c, k), _gap_scale(c, start) * factor(c, k) ** 2, np.nan)

    return Guarantee(name, check, rate=rate, **description)


# In the amplifications below, the growth with k has the reason given. The constant factors are empirical, and
# `test_true_constants_are_never_violated` in tests/checks/test_stress.py holds them.


def _nesterov_amplification(s: Steps) -> Numbers:
    """An error in one iterate enters the momentum, which is below 1, and is added again at each of up to k steps."""
    return s.k


def _ogm_amplification(s: Steps) -> Numbers:
    """Twice Nesterov's, since OGM has two momentum terms."""
    return 2 * s.k


def _damped_amplification(s: Steps) -> Numbers:
    """Momentum carries an error on for k steps, or until its factor ρ ≈ 1 − 2/√κ has damped it, in about √κ steps."""
    return 4 * np.minimum(s.k, 2 * math.sqrt(s.kappa))


def _silver_amplification(s: Steps) -> Numbers:
    """A step h magnifies an error h − 1 times. The longest of the first k silver steps is below about k^1.27."""
    return s.k**1.5


@functools.cache
def _weight_table(size: int) -> Float[np.ndarray, " size+1"]:
    table = [0.0]
    for _ in range(size):
        table.append((1 + math.sqrt(1 + 4 * table[-1] ** 2)) / 2)
    return np.array(table)


def _weight(k: np.ndarray) -> PerStep:
    """Nesterov's l_k. Past the table, l_{k+1} − l_k = 1/2 + 1/(8·l_k) is integrated, to 1e-10 relative."""
    size = _SHORT_TABLE if np.max(k) <= _SHORT_TABLE else _LONG_TABLE
    table = _weight_table(size)
    tabulated = table[np.minimum(k, _LONG_TABLE).astype(int)]
    linear_growth = np.maximum(k - _LONG_TABLE, 0) / 2
    correction = np.log1p(linear_growth / table[-1]) / 4
    return tabulated + linear_growth + correction


def _nesterov_potential(s: Steps) -> Inequality:
    """Add the descent lemma at the extrapolated point to convexity towards x_k and towards x*.

    With the weights l_k² and l_{k+1}, which sum to l_{k+1}², the inner products complete the square in V.
    """

    def potential(point: Point, weight: PerStep) -> Ball:
        return point.gap * weight**2 + s.beta / 2 * point.extrapolated(weight - 1)

    after = potential(s.after_momentum, _weight(s.k))
    before = potential(s.before, _weight(s.k - 1))
    return Inequality(after, before)


nesterov_potential = Guarantee(
    "nesterov_potential",
    _nesterov_potential,
    needs=CONVEX_WITH_MINIMISER,
    statement="V_{k+1} ≤ V_k, where V_k = l_k²·gap_k + (β/2)‖x_{k−1} + l_k(x_k − x_{k−1}) − x*‖²",
    tight_on="the Huber function, as its width tends to 0",
    source="Nesterov",
)


def _nesterov_bound(c: Constants, start: Point, k: np.ndarray) -> Ball:
    """The potential never rises, so l_k²·gap_k ≤ V_k ≤ V_0 = βR²/2."""
    return c.beta * start.distance**2 / (2 * _weight(k) ** 2)


nesterov_rate = gap_bound(
    "nesterov_rate",
    _nesterov_bound,
    _nesterov_amplification,
    needs=CONVEX_WITH_MINIMISER,
    statement="gap_k ≤ βR²/(2·l_k²), where l_0 = 0 and l_{k+1} = (1 + √(1 + 4·l_k²))/2",
    source="Nesterov",
)


def _strong_potential(c: Constants, point: Point) -> Ball:
    return point.gap + c.mu / 2 * point.extrapolated(math.sqrt(c.kappa) - 1)


def _nesterov_contraction(s: Steps) -> Inequality:
    """As `nesterov_potential`, with the weight 1/√κ on strong convexity towards x*, and the rest towards x_k."""
    before = _strong_potential(s, s.before)
    after = _strong_potential(s, s.after_momentum)
    return shrinks(before, after, share=(s.mu / s.beta) ** 0.5)


def _strong_nesterov_rate(c: Constants, start: Point, k: np.ndarray) -> PerStep:
    """gap_k ≤ V_k ≤ (1 − 1/√κ)^k·V_0."""
    return _strong_potential(c, start).value * (1 - c.kappa**-0.5) ** k


nesterov_contraction = Guarantee(
    "nesterov_contraction",
    _nesterov_contraction,
    needs=("smooth", "strongly_convex", "minimiser", "minimum"),
    statement="V_{k+1} ≤ (1 − 1/√κ)·V_k, where V_k = gap_k + (μ/2)‖x_{k−1} + √κ(x_k − x_{k−1}) − x*‖²",
    tight_on="βx²/2 with μ = β",
    source="Nesterov",
    rate=_strong_nesterov_rate,
)


def _ogm_bound(c: Constants, start: Point, k: np.ndarray) -> Ball:
    """OGM's θ follows Nesterov's l, but for its last term, which has 8 in place of 4 and so gains a factor near 2."""
    twice_theta = 1 + np.sqrt(1 + 8 * _weight(k) ** 2)
    return c.beta * start.distance**2 * 2 / twice_theta**2


def _at_horizon(c: Constants, k: np.ndarray) -> StepFlags:
    return k == c.horizon


ogm_rate = gap_bound(
    "ogm_rate",
    _ogm_bound,
    _ogm_amplification,
    where=_at_horizon,
    needs=CONVEX_WITH_MINIMISER,
    statement="gap_N ≤ βR²/(2θ_N²) at the planned last step N, where θ_N = (1 + √(1 + 8·l_N²))/2",
    tight_on="βx²/2, and the Huber function of width R/θ_N²",
    source="Kim and Fessler",
)


def _silver_bound(c: Constants, start: Point, k: np.ndarray) -> Ball:
    """βR²/(2 + 4·Σh), as for a fixed step, where the first 2^j − 1 silver steps sum to (1 + √2)^j − 1."""
    j = np.log2(k + 1)
    return c.beta * start.distance**2 / (4 * (1 + math.sqrt(2)) ** j - 2)


def _before_a_power_of_two(_c: Constants, k: np.ndarray) -> StepFlags:
    return np.log2(k + 1) % 1 == 0


silver_rate = gap_bound(
    "silver_rate",
    _silver_bound,
    _silver_amplification,
    where=_before_a_power_of_two,
    needs=CONVEX_WITH_MINIMISER,
    statement="gap_k ≤ βR²/(4(1 + √2)^j − 2) at k = 2^j − 1",
    tight_on="the Huber function of width R/(2(1 + √2)^j − 1)",
    source="Altschuler and Parrilo, with the constant made sharp",
)


def _rho(c: Constants) -> float:
    root = math.sqrt(c.kappa)
    return (root - 1) / (root + 1)


def _heavy_ball_factor(c: Constants, k: np.ndarray) -> PerStep:
    """On each eigenvector the recurrence has roots of size ρ. At β the root −ρ is double, which gives the factor k."""
    rho = _rho(c)
    return (1 + k * (1 + rho)) * rho**k


heavy_ball_rate = _distance_bound(
    "heavy_ball_rate",
    _heavy_ball_factor,
    _damped_amplification,
    needs=_QUADRATIC,
    statement="‖x_k − x*‖ ≤ (1 + k(1 + ρ))ρ^k·R, where ρ = (√κ − 1)/(√κ + 1)",
    tight_on="βx²/2, at every step",
    source="Polyak",
)


def _chebyshev_factor(c: Constants, k: np.ndarray) -> PerStep:
    """1/T_k((κ + 1)/(κ − 1)): the largest size on [μ, β] of the Chebyshev polynomial that is scaled to be 1 at 0."""
    rho = _rho(c)
    return 2 * rho**k / (1 + rho ** (2 * k))


chebyshev_rate = _distance_bound(
    "chebyshev_rate",
    _chebyshev_factor,
    _damped_amplification,
    needs=_QUADRATIC,
    statement="‖x_k − x*‖ ≤ 2ρ^k/(1 + ρ^{2k})·R, where ρ = (√κ − 1)/(√κ + 1)",
    tight_on="μx²/2 and βx²/2, at every step",
    source="the Chebyshev polynomial of degree k on [μ, β]",
)


def _cg_bound(c: Constants, start: Point, k: np.ndarray) -> Ball:
    """Conjugate gradients minimise the gap over all polynomials of degree k, so they do as well as Chebyshev's."""
    return start.gap * _chebyshev_factor(c, k) ** 2


cg_rate = gap_bound(
    "cg_rate",
    _cg_bound,
    _damped_amplification,
    needs=(*_QUADRATIC, "minimum"),
    statement="gap_k ≤ (2ρ^k/(1 + ρ^{2k}))²·gap_0, where ρ = (√κ − 1)/(√κ + 1)",
    tight_on="k + 1 eigenvalues at the extrema of a Chebyshev polynomial",
    source="Chebyshev's rate, since CG is optimal over polynomials",
)


def _doublings(c: Constants) -> int:
    """The j for which the strongly convex silver schedule has 2^j steps: the largest that fits the horizon."""
    return max(c.horizon, 1).bit_length() - 1


def _silver_factor(c: Constants, k: np.ndarray) -> PerStep:
    """One step of 2/(μ + β) contracts by (1 − z)/(1 + z) with z = 1/κ. Each doubling of the schedule raises z."""
    z = 1 / c.kappa
    for _ in range(_doublings(c)):
        z *= 1 - z + math.sqrt(1 + (1 - z) ** 2)
    return np.full(np.shape(k), max(1 - z, 0) / (1 + z))


def _at_end_of_schedule(c: Constants, k: np.ndarray) -> StepFlags:
    return k == 2 ** _doublings(c)


silver_contraction = _distance_bound(
    "silver_contraction",
    _silver_factor,
    _silver_amplification,
    where=_at_end_of_schedule,
    needs=("smooth", "strongly_convex", "minimiser"),
    statement="‖x_N − x*‖ ≤ R(1 − z_j)/(1 + z_j) at N = 2^j, where z_0 = 1/κ and "
    "z_{j+1} = z_j(1 − z_j + √(1 + (1 − z_j)²))",
    tight_on="μx²/2",
    source="Altschuler and Parrilo",
)
