"""Methods that beat gradient descent's rate, with momentum or with long steps, at their textbook settings."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from gdbench._core.method import Method
from gdbench._core.oracle import Oracle
from gdbench.guarantees import accelerated
from gdbench.methods.base import Scalar, Vector, built_in
from gdbench.methods.descent import curvature_along, polar

_SILVER_RATIO = 1 + math.sqrt(2)


class _Momentum(NamedTuple):
    """A second point beside the iterate, and the number from which the next momentum is computed."""

    point: Vector
    weight: Scalar


def _root_ratio(f: Oracle) -> Scalar:
    """1/√κ, where κ = β/μ is the condition number."""
    f.require("smooth", "strongly_convex")
    return jnp.sqrt(f.mu / f.beta)


def _first_point(x0: Vector, _: Oracle) -> Vector:
    return x0


def first_momentum(x0: Vector, _: Oracle) -> _Momentum:
    return _Momentum(point=x0, weight=jnp.ones((), x0.dtype))


def _heavy_ball_step(x: Vector, previous: Vector, f: Oracle) -> tuple[Vector, Vector]:
    s = _root_ratio(f)
    step = 4 / (f.beta * (1 + s) ** 2)
    momentum = ((1 - s) / (1 + s)) ** 2
    next_x = x - step * f.grad(x) + momentum * (x - previous)
    return next_x, x


@built_in
def heavy_ball(*, name: str = "") -> Method:
    """Polyak's momentum: the step 4/(√β + √μ)² and the momentum ((√κ − 1)/(√κ + 1))².

    x_{k+1} = x_k − step·∇f(x_k) + momentum·(x_k − x_{k−1})

    Args:
        name: Replaces the name under which its runs are reported.

    >>> import gdbench as gb
    >>> [claim.name for claim in gb.methods.heavy_ball().claims]
    ['heavy_ball_rate']
    """
    return Method(_first_point, _heavy_ball_step, name=name, claims=accelerated.heavy_ball_rate)


def momentum_step(
    descended: Callable[[Vector, Oracle], Vector], x: Vector, state: _Momentum, f: Oracle
) -> tuple[Vector, _Momentum]:
    """Nesterov's momentum around `descended`, which is a step of 1/β from the gradient point."""
    y, weight = state
    next_weight = (1 + jnp.sqrt(1 + 4 * weight**2)) / 2
    next_x = descended(y, f)
    momentum = (weight - 1) / next_weight
    next_y = next_x + momentum * (next_x - x)
    return next_x, _Momentum(next_y, next_weight)


_nesterov_step = partial(momentum_step, lambda y, f: y - f.grad(y) / f.beta)


@built_in
def nesterov(*, name: str = "") -> Method:
    """Nesterov's accelerated gradient for convex problems. It reports x_k, not the gradient point y_k.

    x_{k+1} = y_k − ∇f(y_k)/β
    t_{k+1} = (1 + √(1 + 4t_k²))/2, from t_0 = 1
    y_{k+1} = x_{k+1} + (t_k − 1)/t_{k+1}·(x_{k+1} − x_k)

    Args:
        name: Replaces the name under which its runs are reported.

    >>> import gdbench as gb
    >>> [claim.name for claim in gb.methods.nesterov().claims]
    ['nesterov_potential', 'nesterov_rate']
    """
    claims = (accelerated.nesterov_potential, accelerated.nesterov_rate)
    return Method(first_momentum, _nesterov_step, name=name, claims=claims)


def _nesterov_strong_step(x: Vector, y: Vector, f: Oracle) -> tuple[Vector, Vector]:
    s = _root_ratio(f)
    next_x = y - f.grad(y) / f.beta
    momentum = (1 - s) / (1 + s)
    next_y = next_x + momentum * (next_x - x)
    return next_x, next_y


@built_in
def nesterov_strongly_convex(*, name: str = "") -> Method:
    """Nesterov's method with the constant momentum (√κ − 1)/(√κ + 1). It reports x_k.

    x_{k+1} = y_k − ∇f(y_k)/β
    y_{k+1} = x_{k+1} + momentum·(x_{k+1} − x_k)

    Args:
        name: Replaces the name under which its runs are reported.

    >>> import gdbench as gb
    >>> [claim.name for claim in gb.methods.nesterov_strongly_convex().claims]
    ['nesterov_contraction']
    """
    return Method(_first_point, _nesterov_strong_step, name=name, claims=accelerated.nesterov_contraction)


def _ogm_step(y: Vector, state: _Momentum, f: Oracle) -> tuple[Vector, _Momentum]:
    x, theta = state
    is_last_step = f.k == f.horizon - 1
    growth = jnp.where(is_last_step, 8, 4)
    next_theta = (1 + jnp.sqrt(1 + growth * theta**2)) / 2
    next_x = y - f.grad(y) / f.beta
    with_momentum = next_x + (theta - 1) / next_theta * (next_x - x)
    next_y = with_momentum + theta / next_theta * (next_x - y)
    return next_y, _Momentum(next_x, next_theta)


@built_in
def ogm(*, name: str = "") -> Method:
    """Kim and Fessler's optimised gradient method, which has the best worst case at the planned last step.

    x_{k+1} = y_k − ∇f(y_k)/β
    θ_{k+1} = (1 + √(1 + 4θ_k²))/2, from θ_0 = 1, and with 8 for 4 at the last step
    y_{k+1} = x_{k+1} + (θ_k − 1)/θ_{k+1}·(x_{k+1} − x_k) + θ_k/θ_{k+1}·(x_{k+1} − y_k), which it reports

    Args:
        name: Replaces the name under which its runs are reported.

    >>> import gdbench as gb
    >>> [claim.name for claim in gb.methods.ogm().claims]
    ['ogm_rate']
    """
    return Method(first_momentum, _ogm_step, name=name, claims=accelerated.ogm_rate)


def _twos(t: Int[Array, ""]) -> Int[Array, ""]:
    """How many times 2 divides t."""
    lowest_set_bit = t & -t
    return lax.population_count(lowest_set_bit - 1)


def _silver_step(x: Vector, state: None, f: Oracle) -> tuple[Vector, None]:
    exponent = _twos(f.k + 1) - 1
    h = 1 + _SILVER_RATIO ** exponent.astype(x.dtype)
    return x - h / f.beta * f.grad(x), state


@built_in
def silver(*, name: str = "") -> Method:
    """Gradient descent with Altschuler and Parrilo's silver steps for convex problems: √2, 2, √2, 2 + √2, … over β.

    x_{k+1} = x_k − h_k·∇f(x_k)/β
    h_k = 1 + (1 + √2)^(v − 1), where 2 divides k + 1 exactly v times

    Args:
        name: Replaces the name under which its runs are reported.

    >>> import gdbench as gb
    >>> [claim.name for claim in gb.methods.silver().claims]
    ['silver_rate']
    """
    return Method(step=_silver_step, name=name, claims=accelerated.silver_rate)


class _SilverSteps(NamedTuple):
    """Steps in units of 1/β. Entry j is about the schedule of length 2^j.

    That schedule's last step is `end[j]`. The one twice as long repeats it, with `middle[j]` as the last step of
    the first half and `end[j + 1]` as that of the second.
    """

    middle: Float[Array, " doublings"]
    end: Float[Array, " doublings"]


def _silver_strong_init(_: Vector, f: Oracle) -> _SilverSteps:
    ratio = _root_ratio(f) ** 2

    def double(z: Scalar, _: None) -> tuple[Scalar, _SilverSteps]:
        w = 1 - z + jnp.sqrt(1 + (1 - z) ** 2)
        next_z = z * w
        middle = (1 + z / w / ratio) / (1 + z / w)
        end = (1 + z / ratio) / (1 + z)
        return next_z, _SilverSteps(middle, end)

    _, steps = lax.scan(double, ratio, length=31)
    return steps


def _silver_strong_step(x: Vector, steps: _SilverSteps, f: Oracle) -> tuple[Vector, _SilverSteps]:
    highest_bit = jnp.iinfo(f.horizon.dtype).bits - 1
    doublings = highest_bit - lax.clz(f.horizon)  # ⌊log₂ horizon⌋
    level = _twos(f.k + 1)
    h = jnp.where(level < doublings, steps.middle[level], steps.end[doublings])
    return x - h / f.beta * f.grad(x), steps


@built_in
def silver_strongly_convex(*, name: str = "") -> Method:
    """Silver steps for strongly convex problems, planned for the largest power of 2 within the horizon.

    x_{k+1} = x_k − h_k·∇f(x_k)/β, where the schedule h has the length 2^n, and then repeats
    h_k = ψ(z_v/w_v) if 2 divides k + 1 exactly v < n times, and otherwise ψ(z_n)
    ψ(z) = (1 + κz)/(1 + z), w_v = 1 − z_v + √(1 + (1 − z_v)²), and z_{v+1} = z_v·w_v from z_0 = 1/κ

    Args:
        name: Replaces the name under which its runs are reported.

    >>> import gdbench as gb
    >>> [claim.name for claim in gb.methods.silver_strongly_convex().claims]
    ['silver_contraction']
    """
    return Method(_silver_strong_init, _silver_strong_step, name=name, claims=accelerated.silver_contraction)


def _chebyshev_step(x: Vector, state: _Momentum, f: Oracle) -> tuple[Vector, _Momentum]:
    f.require("smooth", "strongly_convex")
    previous, weight = state
    spread = (f.beta - f.mu) / (f.beta + f.mu)
    descended = x - 2 / (f.mu + f.beta) * f.grad(x)
    next_x = previous + weight * (descended - previous)
    # The first step has the weight 1, yet the recurrence for the later weights starts from 2.
    next_weight = 1 / (1 - spread**2 * jnp.where(f.k == 0, 2, weight) / 4)
    return next_x, _Momentum(x, next_weight)


@built_in
def chebyshev(*, name: str = "") -> Method:
    """The Chebyshev iteration, which has the best worst case on quadratics at every step.

    x_{k+1} = x_{k−1} + ω_k·(x_k − 2∇f(x_k)/(μ + β) − x_{k−1})
    ω_0 = 1, ω_1 = 1/(1 − ρ²/2), and then ω_{k+1} = 1/(1 − ρ²ω_k/4), for ρ = (β − μ)/(β + μ)

    Args:
        name: Replaces the name under which its runs are reported.

    >>> import gdbench as gb
    >>> [claim.name for claim in gb.methods.chebyshev().claims]
    ['chebyshev_rate']
    """
    return Method(first_momentum, _chebyshev_step, name=name, claims=accelerated.chebyshev_rate)


class _Conjugate(NamedTuple):
    """The negative gradient as the recurrence has it, and the direction of the next step."""

    residual: Vector
    direction: Vector


def _cg_init(x0: Vector, f: Oracle) -> _Conjugate:
    f.require("quadratic")
    residual = -f.grad(x0)
    return _Conjugate(residual, direction=residual)


def _cg_step(x: Vector, state: _Conjugate, f: Oracle) -> tuple[Vector, _Conjugate]:
    residual, direction = state
    unit = polar(direction).unit
    image, inverse_curvature = curvature_along(x, unit, f)
    length = (residual @ unit) * inverse_curvature
    next_residual = residual - length * image
    norm = polar(residual).length
    next_norm = polar(next_residual).length
    next_x = x + length * unit
    ratio = jnp.where(norm > 0, next_norm / norm, 0)
    next_direction = next_residual + ratio**2 * direction
    return next_x, _Conjugate(next_residual, next_direction)


@built_in
def cg(*, name: str = "") -> Method:
    """Conjugate gradients on a quadratic, with one Hessian product a step.

    x_{k+1} = x_k + α_k·d_k, where α_k = r_k·d_k/(d_k·Ad_k) for the Hessian A
    r_{k+1} = r_k − α_k·Ad_k, from r_0 = −∇f(x_0)
    d_{k+1} = r_{k+1} + ‖r_{k+1}‖²/‖r_k‖²·d_k, from d_0 = r_0

    Args:
        name: Replaces the name under which its runs are reported.

    >>> import gdbench as gb
    >>> [claim.name for claim in gb.methods.cg().claims]
    ['cg_rate']
    """
    return Method(_cg_init, _cg_step, name=name, claims=accelerated.cg_rate)
