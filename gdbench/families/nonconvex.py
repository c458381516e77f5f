"""Smooth nonconvex functions: a parabola with ripples, Σ x² + height·sin²(frequency·x)."""

import math
from functools import partial
from typing import Any, NamedTuple, Unpack

import jax.numpy as jnp
import numpy as np

from gdbench._core.constants import Constant
from gdbench._core.problem import Problem
from gdbench._support.machine import require_memory
from gdbench._support.validation import Dimension
from gdbench.families.base import Common, family, gaussian_start, with_options


class Ripple(NamedTuple):
    height: float
    frequency: float


def _loss(x: Any, ripple: Ripple) -> Any:
    return jnp.sum(x * x + ripple.height * jnp.sin(ripple.frequency * x) ** 2)


def _rippled(dim: int, ripple: Ripple, pl: Constant | None) -> Problem:
    require_memory(80.0 * dim, f"A problem of dimension {dim:,}", "Lower dim.")
    swing = 2 * ripple.height * ripple.frequency**2
    start = partial(gaussian_start, np.zeros(dim), 3.0)
    return Problem(
        _loss,
        start(0),
        data=ripple,
        start=start,
        beta=Constant(2 + swing, "exact"),
        min_curvature=Constant(2 - swing, "exact"),
        pl=pl,
        f_star=Constant(0.0, "exact"),
        x_star=np.zeros(dim),
        spectrum=np.full(dim, 2 + swing),
    )


@family
def sine(dim: Dimension = 10, **options: Unpack[Common]) -> Problem:
    """Σ x² + 3 sin² x: not convex, yet it meets the Polyak-Łojasiewicz inequality."""
    # The best constant is 0.175531, at x = 2.2017.
    return with_options(_rippled(dim, Ripple(3.0, 1.0), Constant(0.175, "bound")), **options)


@family
def rastrigin(dim: Dimension = 10, **options: Unpack[Common]) -> Problem:
    """Σ x² + 10 − 10 cos 2πx: smooth, with a local minimum near every small integer point."""
    # As 20 sin² πx, the ripple does not cancel near the minimiser.
    return with_options(_rippled(dim, Ripple(20.0, math.pi), None), **options)
