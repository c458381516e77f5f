"""Proximal methods on F = f + h, where β and μ are f's, and the gap is F's. With no penalty, F = f."""

import numpy as np

from gdbench._core.ball import Ball
from gdbench._core.guarantee import Guarantee, Inequality, shrinks
from gdbench._core.point import Point
from gdbench._core.steps import Constants, Steps
from gdbench.guarantees import accelerated, descent

# The arguments for gradient descent and for Nesterov's method carry over, because a prox moves no two points apart.


def _proximal_descent(s: Steps) -> Inequality:
    """h has the subgradient −g − d/η at x + d, so it falls by g·d + ‖d‖²/η or more. Add the smoothness of f."""
    return Inequality((1 / s.step - s.beta / 2) * s.after.move**2, s.decrease)


proximal_descent = Guarantee(
    "proximal_descent",
    _proximal_descent,
    needs=("smooth",),
    when=descent.BELOW_TWO,
    statement="(1/η − β/2)‖x_{k+1} − x_k‖² ≤ F_k − F_{k+1}",
    tight_on="βx²/2 + λ|x|, away from 0",
    source="smoothness, and the subgradient that the prox gives",
    any_step=True,
    composite=True,
)

proximal_contraction = descent.gap_contraction(
    "proximal_contraction",
    descent.gap_share,
    needs=("smooth", "strongly_convex", "minimum"),
    when=descent.UP_TO_TWO,
    statement="gap_{k+1} ≤ r²·gap_k for F, where r = max(|1 − ημ|, |1 − ηβ|)",
    tight_on="μx²/2 + λ|x| or βx²/2 + λ|x|, away from 0",
    source="Taylor, Hendrickx and Glineur",
    composite=True,
)


def _proximal_distance(s: Steps) -> Inequality:
    """The gradient step is r-Lipschitz, the prox is 1-Lipschitz, and together they leave x* where it is."""
    return shrinks(s.before.distance, s.after.distance, descent.distance_share(s))


proximal_distance = Guarantee(
    "proximal_distance",
    _proximal_distance,
    needs=("smooth", "convex", "minimiser"),
    when=descent.UP_TO_TWO,
    statement="‖x_{k+1} − x*‖ ≤ r‖x_k − x*‖ for the minimiser of F, where r = max(|1 − ημ|, |1 − ηβ|)",
    tight_on="μx²/2 + λ|x| or βx²/2 + λ|x|, away from 0",
    source="Taylor, Hendrickx and Glineur",
    composite=True,
)


def _proximal_bound(c: Constants, start: Point, k: np.ndarray) -> Ball:
    """The worst case is a slope βR/(2k) that ends at a bound, of which k steps cover half."""
    return c.beta * start.distance**2 / (4 * k)


proximal_rate = accelerated.gap_bound(
    "proximal_rate",
    _proximal_bound,
    lambda _: 1,
    needs=descent.CONVEX_WITH_MINIMISER,
    when=descent.EXACTLY_ONE,
    statement="gap_k ≤ βR²/(4k) for F",
    tight_on="a slope of βR/(2k) that ends at a bound",
    source="Taylor, Hendrickx and Glineur",
    composite=True,
)

fista_potential = Guarantee(
    "fista_potential",
    accelerated.nesterov_potential.check,
    needs=descent.CONVEX_WITH_MINIMISER,
    statement="V_{k+1} ≤ V_k for F, where V_k = l_k²·gap_k + (β/2)‖x_{k−1} + l_k(x_k − x_{k−1}) − x*‖²",
    tight_on="a slope that ends at a bound",
    source="Beck and Teboulle",
    composite=True,
)

fista_rate = Guarantee(
    "fista_rate",
    accelerated.nesterov_rate.check,
    needs=descent.CONVEX_WITH_MINIMISER,
    statement="gap_k ≤ βR²/(2·l_k²) for F, where l_0 = 0 and l_{k+1} = (1 + √(1 + 4·l_k²))/2",
    source="Beck and Teboulle",
    rate=accelerated.nesterov_rate.rate,
    composite=True,
)
