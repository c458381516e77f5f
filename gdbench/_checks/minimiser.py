"""How far a problem's x* and f* can be from the true ones, from what is measured at x*."""

from dataclasses import replace
from typing import NamedTuple

from gdbench._core.facts import Facts
from gdbench._core.guarantee import MARGIN


class AtMinimiser(NamedTuple):
    """With a penalty, `value` has that added and `grad_norm` is the gradient mapping's.

    Attributes:
        last_step: How far one proximal step still lowers F. Beside a kink that is far more than the mapping's square.
        off_boundary: How far F is off because x* meets a constraint only to rounding.
    """

    value: float
    grad_norm: float
    value_error: float
    grad_error: float
    last_step: float = 0.0
    off_boundary: float = 0.0


def _curvature(facts: Facts) -> float:
    """That which turns a gradient into a gap and a distance, or 0."""
    if facts.composite and facts.mu and facts.has("strongly_convex"):
        # The bounds hold one proximal step on, and with half the curvature they also cover that step.
        return (facts.mu - facts.curvature_error) / 2
    if facts.pl and facts.has("pl"):
        return facts.pl - facts.curvature_error
    return 0.0


def with_errors(facts: Facts, measured: AtMinimiser, reach: float) -> Facts:
    """`reach` is the distance from the start to x*."""
    curvature = _curvature(facts)

    def excess(grad_norm: float) -> float:
        """How far above the minimum x* can be: ‖g‖²/(2·pl), or else ‖g‖ times the size of the region."""
        if curvature:
            return measured.last_step + grad_norm**2 / (2 * curvature)
        return measured.last_step + grad_norm * reach

    largest_gradient = measured.grad_norm + measured.grad_error
    rounding = measured.value_error + measured.off_boundary
    facts = replace(
        facts,
        value_at_minimiser=measured.value,
        f_star_error=facts.f_star_error + rounding + excess(largest_gradient),
    )
    if measured.grad_norm > MARGIN * measured.grad_error:
        facts = replace(facts, f_star_excess=excess(measured.grad_norm))
    if curvature:
        return replace(facts, x_star_error=largest_gradient / curvature)
    return replace(facts, gradient_at_minimiser=largest_gradient)
