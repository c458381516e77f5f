"""The functions on which first-order methods do worst. `gb.verify` is built from these and from quadratics."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Unpack

import jax.numpy as jnp
import numpy as np
from pydantic import Field

from gdbench._core.constants import Constant
from gdbench._core.problem import Problem
from gdbench._support.validation import Count, Dimension, Positive, Real
from gdbench.families.arrays import ArrayModule, Point, Scalar
from gdbench.families.base import Common, family, with_options
from gdbench.families.composite.separable import Separable
from gdbench.families.newton import Minimum
from gdbench.families.quadratics import quadratic


def _on_the_line(loss: Callable[..., Scalar], x0: float, data: object, dim: int = 1, **constants: float) -> Problem:
    """A sum of one function of each variable, with its minimum 0 at 0, and these exact constants."""
    exact: dict[str, Any] = {name: Constant(value, "exact") for name, value in constants.items()}
    return Problem(loss, np.full(dim, x0), data=data, x_star=np.zeros(dim), f_star=Constant(0.0, "exact"), **exact)


def _penalised_minimum(problem: Problem, penalty: Separable) -> Minimum:
    """For a convex problem on the line. Its loss and the penalty both grow with each variable's distance from 0."""
    x = penalty.minimiser()
    loss = float(problem.loss(x, problem.data, np))
    return Minimum(x, loss + penalty.value(x))


def _huber(x: Point, data: tuple[float, float], xp: ArrayModule = jnp) -> Scalar:
    beta, mu = data
    is_inside = xp.abs(x) <= 1
    inside = beta * x * x / 2
    outside = mu * x * x / 2 + (beta - mu) * (xp.abs(x) - 0.5)
    return xp.sum(xp.where(is_inside, inside, outside))


@family
def huber_valley(
    scale: Positive = 1.0,
    condition: Annotated[Real, Field(ge=1)] | None = None,
    dim: Dimension = 1,
    **options: Unpack[Common],
) -> Problem:
    """Curvature beta = scale for |x| ≤ 1, and 0 (or beta/condition) beyond: the worst case of most convex rates.

    f(x) = βx²/2 for |x| ≤ 1, and μx²/2 + (β − μ)(|x| − 1/2) beyond.

    Args:
        scale: β.
        condition: β/μ. Without it, μ is 0.
        dim: The number of variables, over which f is summed.
        **options: `l1`, `bounds`, and those of every family, such as `name`, `x0`, `noise` and `monitors`.

    >>> import gdbench as gb
    >>> gb.families.huber_valley(condition=10)
    Problem('huber_valley(condition=10)', dim=1, beta=1, mu=0.1, f_star=0)
    """
    mu = scale / condition if condition else 0.0
    problem = _on_the_line(_huber, 21.0, (scale, mu), dim, beta=scale, mu=mu)
    return with_options(problem, partial(_penalised_minimum, problem), **options)


def _sawtooth(x: Point, beta: float) -> Scalar:
    whole = jnp.floor(x)
    part = x - whole - 0.5
    teeth = 0.75 * whole + 0.125 + part * (1 + jnp.abs(part)) / 2
    return beta * jnp.sum(jnp.where(x <= 1, x * x / 2, teeth))


@family
def sawtooth(scale: Positive = 1.0, **options: Unpack[Common]) -> Problem:
    """A slope that swings between beta and beta/2: from x0 = N + 1, the worst nonconvex case for N gradient steps.

    f′(x) = βx up to x = 1, and β(1/2 + |x − ⌊x⌋ − 1/2|) beyond.

    Args:
        scale: β.
        **options: Those of every family: `name`, `x0`, `noise`, `monitors`, `beta`, `mu` and `f_star`.

    >>> import gdbench as gb
    >>> gb.families.sawtooth(scale=2).min_curvature
    -2.0
    """
    problem = _on_the_line(_sawtooth, 11.0, scale, beta=scale, min_curvature=-scale)
    return with_options(problem, **options)


def _lessard(x: Point, scale: float, xp: ArrayModule = jnp) -> Scalar:
    left = 12.5 * x * x
    middle = x * x / 2 + 24 * x - 12
    regions = [x < 1, x < 2]
    right = 12.5 * x * x - 24 * x + 36
    return scale * xp.sum(xp.select(regions, [left, middle], right))


@family
def lessard(scale: Positive = 1.0, **options: Unpack[Common]) -> Problem:
    """Lessard, Recht and Packard's strongly convex function, on which textbook heavy ball cycles for ever.

    f′(x)/scale is 25x below 1, x + 24 from 1 to 2, and 25x − 24 above 2.

    Args:
        scale: μ. β is 25 times as large.
        **options: `l1`, `bounds`, and those of every family, such as `name`, `x0`, `noise` and `monitors`.

    >>> import gdbench as gb
    >>> gb.families.lessard()
    Problem('lessard', dim=1, beta=25, mu=1, f_star=0)
    """
    problem = _on_the_line(_lessard, 3.3, scale, beta=25 * scale, mu=scale)
    return with_options(problem, partial(_penalised_minimum, problem), **options)


@family
def nesterov_chain(
    dim: Annotated[Count, Field(le=2000)] = 33, scale: Positive = 1.0, **options: Unpack[Common]
) -> Problem:
    """Nesterov's lower-bound quadratic: from 0, each gradient reveals only one more coordinate.

    f(x) = (scale/4)·(x·Tx/2 − x₁), where T has 2 on its diagonal and −1 beside it.

    Args:
        dim: The number of variables.
        scale: Multiplies the loss. β is just below it.
        **options: `l1`, `bounds`, and those of every family, such as `name`, `x0`, `noise` and `monitors`.

    >>> import gdbench as gb
    >>> gb.families.nesterov_chain(dim=3).x_star.round(6).tolist()
    [0.75, 0.5, 0.25]
    """
    tridiagonal = 2 * np.eye(dim) - np.eye(dim, k=1) - np.eye(dim, k=-1)
    first_axis = np.eye(dim)[0]
    if options.get("x0") is None:
        options["x0"] = 0.0
    return quadratic(matrix=scale / 4 * tridiagonal, b=scale / 4 * first_axis, **options)
