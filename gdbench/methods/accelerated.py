"""Methods that beat gradient descent's rate, with momentum or with long steps, at their textbook settings."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from gdbench._core.method import Method, Oracle
from gdbench.guarantees import accelerated
from gdbench.methods.base import built_in
from gdbench.methods.descent import curvature_along, polar

Step = tuple[Array, Any]


def _root_ratio(f: Oracle) -> Array:
    """1/√κ."""
    f.require("smooth", "strongly_convex")
    return jnp.sqrt(f.mu / f.beta)


def _point_and_weight(x0: Array, _: Oracle) -> Step:
    return x0, jnp.ones((), x0.dtype)


def _heavy_ball_step(x: Array, previous: Array, f: Oracle) -> Step:
    s = _root_ratio(f)
    step = 4 / (f.beta * (1 + s) ** 2)
    momentum = ((1 - s) / (1 + s)) ** 2
    return x - step * f.grad(x) + momentum * (x - previous), x


@built_in
def heavy_ball(*, name: str = "") -> Method:
    """Polyak's momentum: the step 4/(√β + √μ)² and the momentum ((√κ − 1)/(√κ + 1))²."""
    return Method(lambda x0, _: x0, _heavy_ball_step, name=name, claims=accelerated.heavy_ball_rate)


def _nesterov_step(x: Array, state: Step, f: Oracle) -> Step:
    y, weight = state
    following = (1 + jnp.sqrt(1 + 4 * weight**2)) / 2
    new = y - f.grad(y) / f.beta
    return new, (new + (weight - 1) / following * (new - x), following)


@built_in
def nesterov(*, name: str = "") -> Method:
    """Nesterov's accelerated gradient for convex problems. It reports x_k, not the gradient point y_k."""
    claims = (accelerated.nesterov_potential, accelerated.nesterov_rate)
    return Method(_point_and_weight, _nesterov_step, name=name, claims=claims)


def _nesterov_strong_step(x: Array, y: Array, f: Oracle) -> Step:
    s = _root_ratio(f)
    new = y - f.grad(y) / f.beta
    return new, new + (1 - s) / (1 + s) * (new - x)


@built_in
def nesterov_strongly_convex(*, name: str = "") -> Method:
    """Nesterov's method with the constant momentum (√κ − 1)/(√κ + 1). It reports x_k."""
    return Method(lambda x0, _: x0, _nesterov_strong_step, name=name, claims=accelerated.nesterov_contraction)


def _ogm_step(y: Array, state: Step, f: Oracle) -> Step:
    x, theta = state
    following = (1 + jnp.sqrt(1 + jnp.where(f.k == f.horizon - 1, 8, 4) * theta**2)) / 2
    new = y - f.grad(y) / f.beta
    return new + (theta - 1) / following * (new - x) + theta / following * (new - y), (new, following)


@built_in
def ogm(*, name: str = "") -> Method:
    """Kim and Fessler's optimised gradient method, which has the best worst case at the planned last step."""
    return Method(_point_and_weight, _ogm_step, name=name, claims=accelerated.ogm_rate)


def _twos(t: Array) -> Array:
    """How many times 2 divides t."""
    return lax.population_count((t & -t) - 1)


def _silver_step(x: Array, state: None, f: Oracle) -> Step:
    h = 1 + (1 + math.sqrt(2)) ** (_twos(f.k + 1) - 1).astype(x.dtype)
    return x - h / f.beta * f.grad(x), state


@built_in
def silver(*, name: str = "") -> Method:
    """Gradient descent with Altschuler and Parrilo's silver steps for convex problems: √2, 2, √2, 2 + √2, … over β."""
    return Method(step=_silver_step, name=name, claims=accelerated.silver_rate)


def _silver_levels(_: Array, f: Oracle) -> Step:
    """For each doubling of the schedule, the step in its middle, and the step at its end before doubling."""
    ratio = _root_ratio(f) ** 2

    def double(z: Array, _: None) -> tuple[Array, Step]:
        w = 1 - z + jnp.sqrt(1 + (1 - z) ** 2)
        return z * w, ((1 + z / w / ratio) / (1 + z / w), (1 + z / ratio) / (1 + z))

    return lax.scan(double, ratio, length=31)[1]


def _silver_strong_step(x: Array, levels: Step, f: Oracle) -> Step:
    middle, end = levels
    doublings = jnp.iinfo(f.horizon.dtype).bits - 1 - lax.clz(f.horizon)
    level = _twos(f.k + 1)
    h = jnp.where(level < doublings, middle[level], end[doublings])
    return x - h / f.beta * f.grad(x), levels


@built_in
def silver_strongly_convex(*, name: str = "") -> Method:
    """Silver steps for strongly convex problems, planned for the largest power of 2 within the horizon."""
    return Method(_silver_levels, _silver_strong_step, name=name, claims=accelerated.silver_contraction)


def _chebyshev_step(x: Array, state: Step, f: Oracle) -> Step:
    f.require("smooth", "strongly_convex")
    previous, weight = state
    spread = (f.beta - f.mu) / (f.beta + f.mu)
    new = previous + weight * (x - 2 / (f.mu + f.beta) * f.grad(x) - previous)
    return new, (x, 1 / (1 - spread**2 * jnp.where(f.k == 0, 2, weight) / 4))


@built_in
def chebyshev(*, name: str = "") -> Method:
    """The Chebyshev iteration, which has the best worst case on quadratics at every step."""
    return Method(_point_and_weight, _chebyshev_step, name=name, claims=accelerated.chebyshev_rate)


def _cg_init(x0: Array, f: Oracle) -> Step:
    f.require("quadratic")
    residual = -f.grad(x0)
    return residual, residual


def _cg_step(x: Array, state: Step, f: Oracle) -> Step:
    residual, direction = state
    unit = polar(direction)[1]
    image, flatness = curvature_along(x, unit, f)
    length = (residual @ unit) * flatness
    following = residual - length * image
    old, new = polar(residual)[0], polar(following)[0]
    return x + length * unit, (following, following + jnp.where(old > 0, new / old, 0) ** 2 * direction)


@built_in
def cg(*, name: str = "") -> Method:
    """Conjugate gradients on a quadratic, with one Hessian product a step."""
    return Method(_cg_init, _cg_step, name=name, claims=accelerated.cg_rate)
