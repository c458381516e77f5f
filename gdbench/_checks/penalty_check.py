"""Refuses a user's prox that is not that of a convex value, for which methods would otherwise take the blame."""

import math

import numpy as np
from jaxtyping import Float

from gdbench._checks.composite import Composite, Points
from gdbench.errors import InputError

Vector = Float[np.ndarray, " dim"]

# The points and the steps that are tried, as multiples of the problem's own.
_TRIED_SIZES = np.geomspace(1e-2, 1e2, 32)
# A prox may be found by an iteration, so it can be off by this share in float32, and by 100·√eps in float64.
_COARSEST_SHARE = 1e-3
_ROUNDINGS = 64


def check_penalty(composite: Composite, name: str, start: Vector, gradient: Vector) -> None:
    """If p = prox(y, t), then (y − p)/t is a subgradient at p, so h(z) ≥ h(p) + (y − p)·(z − p)/t for every z."""
    generator = np.random.default_rng(0)
    step = float(composite.arrays.step[0])
    reach = (np.linalg.norm(start) + step * np.linalg.norm(gradient) or 1) / math.sqrt(len(start))
    y = reach * _TRIED_SIZES[:, None] * generator.standard_normal((len(_TRIED_SIZES), len(start)))
    y[::2] += start
    steps = step * generator.permutation(_TRIED_SIZES)
    p = composite.prox_at(y, steps).astype(float)
    at_p = composite.value_at(p, y).astype(float)
    if not np.isfinite(at_p).all():
        raise InputError(
            f"{name}: the penalty's prox is not the proximal map of its value. At a point that it returned, the "
            "value is not finite, or a step of 0 moves the point again. Scale a threshold by `step`. For a "
            "constraint, let `value` allow for rounding, or return 0 everywhere."
        )
    slopes = (y - p) / steps[:, None]
    share = min(100 * math.sqrt(composite.eps), _COARSEST_SHARE)
    # Points near p show a wrong slope best. Going through the prox keeps them where h is finite.
    for nearby in (np.roll(y, 1, axis=0), y + (y - p), p + (y - p) / 2, p, 1.01 * y, 0.99 * y):
        z = composite.prox_at(nearby, steps).astype(float)
        inputs = np.abs(nearby) + np.abs(y)
        at_z = composite.value_at(z, inputs)
        shortfall = at_p + np.vecdot(slopes, z - p) - at_z
        sizes = np.abs(at_p) + np.abs(at_z) + np.vecdot(np.abs(slopes), np.abs(z) + np.abs(p))
        # Each prox is rounded at the size of its input, which moves h and the slopes.
        rounding = _ROUNDINGS * composite.eps * _lengths(inputs)
        blur = rounding * (_lengths(y - p) + _lengths(nearby - z) + _lengths(z - p)) / steps
        if (shortfall > share * sizes + blur).any():
            raise InputError(
                f"{name}: the penalty's prox is not the proximal map of its value, or the value is not convex. "
                "prox(x, step) must minimise value(z) + ‖z − x‖²/(2·step) over z."
            )


def _lengths(points: Points) -> Float[np.ndarray, " points"]:
    return np.linalg.norm(points, axis=1)
