"""Bounds on F(x) − F* from a subgradient s of F at x. Each also shows that the minimum is attained."""

import numpy as np

from gdbench.families.composite.objective import Iterate, Sum
from gdbench.families.eigenvalues import EPS

# The most that a certified value can be above the minimum, relative to the size of F.
_GAP = 1e-13
# The Newton decrement takes the Hessian at x for that nearby, so it must be this much smaller.
_DECREMENT_SAFETY = 1e-5
# Eigenvalues of the scaled Hessian below this are lost in its rounding.
_SINGULAR = 1e-12
# On the way to an infimum at infinity the curvature fades with the gradient. Below this it counts as faded.
_FADED = 1e-9


def is_certified(objective: Sum, point: Iterate, start_value: float) -> bool:
    """Whether F at the point is the minimum, to within a tiny share of its size there or at the start."""
    scale = max(abs(start_value), abs(point.value))
    if not (np.isfinite(point.value) and np.isfinite(point.size)):
        return False
    bounds = (_by_strong_convexity, _by_floor, _by_region, _by_newton_decrement)
    return any(bound(objective, point, scale) <= _GAP * scale for bound in bounds)


def _by_strong_convexity(objective: Sum, point: Iterate, _scale: float) -> float:
    """‖s‖²/(2·mu)."""
    mu = objective.smooth.mu
    if not mu > 0:
        return np.inf
    return float(point.subgradient @ point.subgradient) / (2 * mu)


def _by_floor(objective: Sum, point: Iterate, _scale: float) -> float:
    """F(x) less a value that F is never below, which settles a model that fits its data exactly."""
    if not objective.smooth.attains_minimum:
        return np.inf
    return point.value - objective.smooth.floor


def _by_region(objective: Sum, point: Iterate, scale: float) -> float:
    """The largest s·(x − z) over a bounded region that holds x*, by convexity.

    The bounds give one if they are all finite. So does l1, since l1·‖x*‖₁ ≤ F(x) − floor.
    """
    smooth, penalty = objective.smooth, objective.penalty
    rounding = EPS * np.sqrt(smooth.diagonal * scale)
    slopes = np.where(point.hold > rounding, 0.0, np.abs(point.subgradient) + rounding)
    gap = np.inf
    widths = penalty.high - penalty.low
    if np.isfinite(widths).all():
        gap = float(slopes @ widths)
    if penalty.l1 > 0 and np.isfinite(smooth.floor):
        radius = (point.value - smooth.floor) / penalty.l1
        gap = min(gap, float(slopes @ np.abs(point.x) + slopes.max() * radius))
    return gap


def _by_newton_decrement(objective: Sum, point: Iterate, scale: float) -> float:
    """s·H⁻¹s/2 over the coordinates that are not firmly held at a bound or at 0.

    On those, replace the penalty by its tangent, which is nowhere above it. The decrement is then the duality gap of
    the dual point that a Newton step predicts. That step moves the gradient of coordinate j by at most
    √(H_jj·s·H⁻¹s), so the firmly held ones stay held. H may be singular only along directions in which f is linear
    everywhere and F is level, as with dependent columns.
    """
    smooth = objective.smooth
    largest_change = np.sqrt(2 * smooth.diagonal * _GAP * scale)
    loose = np.flatnonzero(point.hold <= largest_change)
    if len(loose) == 0:
        return 0.0
    if len(loose) > smooth.largest_block:
        return np.inf
    units = np.sqrt(smooth.diagonal[loose])
    curvatures, basis = np.linalg.eigh(objective.scaled_hessian(point.x, loose))
    slopes = (point.subgradient[loose] / units) @ basis

    is_coercive = objective.penalty.l1 > 0 and np.isfinite(smooth.floor)
    least_curvature = _SINGULAR if smooth.attains_minimum or is_coercive else _FADED
    is_flat = curvatures <= least_curvature
    if is_flat.any():
        is_level = np.linalg.norm(slopes[is_flat]) <= _GAP * np.sqrt(scale)
        if not (is_level and smooth.is_linear_along(point.x, loose, basis[:, is_flat] / units[:, None])):
            return np.inf
    decrement = np.sum(slopes[~is_flat] ** 2 / curvatures[~is_flat]) / 2
    return float(decrement) / _DECREMENT_SAFETY
