"""Smooth nonconvex functions: a parabola with ripples, Σ x² + height·sin²(frequency·x)."""

import math
from functools import partial
from typing import NamedTuple, Unpack

import jax.numpy as jnp
import numpy as np

from gdbench._core.constants import Constant
from gdbench._core.problem import Problem
from gdbench._support.machine import require_memory
from gdbench._support.validation import Dimension
from gdbench.families.arrays import Point, Scalar
from gdbench.families.base import Common, family, gaussian_start, with_options


class Ripple(NamedTuple):
    height: float
    frequency: float


def _loss(x: Point, ripple: Ripple) -> Scalar:
    return jnp.sum(x * x + ripple.height * jnp.sin(ripple.frequency * x) ** 2)


def _rippled(dim: int, ripple: Ripple, pl: Constant | None) -> Problem:
    require_memory(80.0 * dim, f"A problem of dimension {dim:,}", "Lower dim.")
    swing = 2 * ripple.height * ripple.frequency**2  # The curvature is 2 + swing·cos(2·frequency·x).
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
    """Σ x² + 3 sin² x: not convex, yet it meets the Polyak-Łojasiewicz inequality.

    Args:
        dim: The number of variables.
        **options: Those of every family: `name`, `x0`, `noise`, `monitors`, `beta`, `mu` and `f_star`.

    >>> import gdbench as gb
    >>> gb.families.sine(dim=2)
    Problem('sine(dim=2)', dim=2, beta=8, f_star=0, pl=0.175, min_curvature=-4)
    """
    # The best Polyak-Łojasiewicz constant is 0.175531, at x = 2.2017.
    problem = _rippled(dim, Ripple(height=3.0, frequency=1.0), pl=Constant(0.175, "bound"))
    return with_options(problem, **options)


@family
def rastrigin(dim: Dimension = 10, **options: Unpack[Common]) -> Problem:
    """Σ x² + 10 − 10 cos 2πx: smooth, with a local minimum near every small integer point.

    Args:
        dim: The number of variables.
        **options: Those of every family: `name`, `x0`, `noise`, `monitors`, `beta`, `mu` and `f_star`.

    >>> import gdbench as gb
    >>> gb.families.rastrigin(dim=2).beta
    396.78...
    """
    # 10 − 10 cos 2πx is 20 sin² πx, which loses no digits to cancellation near the minimiser.
    problem = _rippled(dim, Ripple(height=20.0, frequency=math.pi), pl=None)
    return with_options(problem, **options)
