"""The functions on which first-order methods do worst. `gb.verify` is built from these and from quadratics."""

from typing import Annotated, Any, Unpack

import jax.numpy as jnp
import numpy as np
from pydantic import Field

from gdbench._core.constants import Constant
from gdbench._core.problem import Problem
from gdbench._support.validation import Count, Positive, Real
from gdbench.families.base import Common, family, with_options
from gdbench.families.quadratics import quadratic


def _on_the_line(loss: Any, x0: float, data: Any, **constants: float) -> Problem:
    exact: dict[str, Any] = {name: Constant(value, "exact") for name, value in (constants | {"f_star": 0.0}).items()}
    return Problem(loss, np.array([x0]), data=data, x_star=np.zeros(1), **exact)


def _huber(x: Any, data: tuple[float, float]) -> Any:
    beta, mu = data
    return jnp.sum(jnp.where(jnp.abs(x) <= 1, beta * x * x / 2, mu * x * x / 2 + (beta - mu) * (jnp.abs(x) - 0.5)))


@family
def huber_valley(
    scale: Positive = 1.0, condition: Annotated[Real, Field(ge=1)] | None = None, **options: Unpack[Common]
) -> Problem:
    """Curvature beta = scale for |x| ≤ 1, and 0 (or beta/condition) beyond: the worst case of most convex rates."""
    mu = scale / condition if condition else 0.0
    return with_options(_on_the_line(_huber, 21.0, (scale, mu), beta=scale, mu=mu), **options)


def _sawtooth(x: Any, beta: float) -> Any:
    whole = jnp.floor(x)
    part = x - whole - 0.5
    teeth = 0.75 * whole + 0.125 + part * (1 + jnp.abs(part)) / 2
    return beta * jnp.sum(jnp.where(x <= 1, x * x / 2, teeth))


@family
def sawtooth(scale: Positive = 1.0, **options: Unpack[Common]) -> Problem:
    """A slope that swings between beta and beta/2: from x0 = N + 1, the worst nonconvex case for N gradient steps."""
    return with_options(_on_the_line(_sawtooth, 11.0, scale, beta=scale, min_curvature=-scale), **options)


def _lessard(x: Any, scale: float) -> Any:
    pieces = [12.5 * x * x, x * x / 2 + 24 * x - 12]
    return scale * jnp.sum(jnp.select([x < 1, x < 2], pieces, 12.5 * x * x - 24 * x + 36))


@family
def lessard(scale: Positive = 1.0, **options: Unpack[Common]) -> Problem:
    """Lessard, Recht and Packard's strongly convex function, on which textbook heavy ball cycles for ever."""
    return with_options(_on_the_line(_lessard, 3.3, scale, beta=25 * scale, mu=scale), **options)


@family
def nesterov_chain(
    dim: Annotated[Count, Field(le=2000)] = 33, scale: Positive = 1.0, **options: Unpack[Common]
) -> Problem:
    """Nesterov's lower-bound quadratic: from 0, each gradient reveals only one more coordinate."""
    matrix = 2 * np.eye(dim) - np.eye(dim, k=1) - np.eye(dim, k=-1)
    return with_options(quadratic(matrix=scale / 4 * matrix, b=scale / 4 * np.eye(dim)[0], x0=0.0), **options)
