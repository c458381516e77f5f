"""Steepest descent: with a fixed step, with backtracking, and with an exact line search."""

from typing import Annotated, Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from pydantic import BeforeValidator, Field, InstanceOf

from gdbench._core.method import Method, Oracle, per_problem
from gdbench._support.validation import Positive, Real
from gdbench.guarantees import descent, line_search
from gdbench.guarantees.line_search import ARMIJO
from gdbench.methods.base import built_in

Fraction = Annotated[Real, Field(gt=0, lt=1)]
_listed = BeforeValidator(lambda value: value.tolist() if hasattr(value, "tolist") else value)
Lengths = Annotated[Positive | list[Positive] | InstanceOf[per_problem], _listed]
Fractions = Annotated[Fraction | list[Fraction], _listed]

TEXTBOOK_STEP = per_problem(lambda p: 1 / p.beta)
_MOST_TRIALS = 200


def _gd_step(x: Array, state: None, f: Oracle, step: Array) -> tuple[Array, None]:
    return x - step * f.grad(x), state


@built_in
def gd(step: Lengths = TEXTBOOK_STEP, *, name: str = "") -> Method:
    """Gradient descent, x ← x − step·g, with the step 1/β unless one is given."""
    claims = (
        descent.descent_lemma,
        descent.contraction,
        descent.tight_contraction,
        descent.stationarity,
        descent.sharp_stationarity,
        descent.pl_contraction,
        descent.distance_contraction,
        descent.gradient_contraction,
        descent.convex_rate,
        descent.gradient_rate,
        descent.descent_potential,
    )
    return Method(step=_gd_step, name=name, settings={"step": step}, claims=claims)


def _armijo_init(x0: Array, f: Oracle, **_: Array) -> Array:
    """The state is the value at the iterate, which is only of use with exact gradients."""
    return f(x0) if f.has("exact_gradients") else jnp.zeros((), x0.dtype)


def _armijo_step(
    x: Array, value: Array, f: Oracle, initial_step: Array, shrink: Array, c: Array
) -> tuple[Array, Array]:
    if f.has("exact_gradients"):
        gradient = f.grad(x)
    else:  # The last step's value may be that of another minibatch.
        value, gradient = f.value_and_grad(x)

    def trial(step: Array) -> tuple[Array, Array]:
        return step, f(x - step * gradient)

    def rejected(tried: tuple[Array, Array]) -> Array:
        step, reached = tried
        move = step * gradient
        still_moves = jnp.any(x - move != x) & jnp.all(jnp.isfinite(gradient))
        return ~(reached <= value - c * (move @ gradient)) & still_moves

    step, reached = lax.while_loop(rejected, lambda tried: trial(tried[0] * shrink), trial(initial_step))
    return x - step * gradient, reached


@built_in
def armijo(
    initial_step: Lengths = ARMIJO["initial_step"],
    shrink: Fractions = ARMIJO["shrink"],
    c: Fractions = ARMIJO["c"],
    *,
    name: str = "",
) -> Method:
    """Backtracking: the first step η of η₀, tη₀, t²η₀, … that lowers f by c·η‖g‖². It needs no constant."""
    return Method(
        _armijo_init,
        _armijo_step,
        name=name,
        settings={"initial_step": initial_step, "shrink": shrink, "c": c},
        claims=(line_search.armijo_step, line_search.armijo_decrease),
    )


def polar(vector: Array) -> tuple[Array, Array]:
    """A vector's length and direction, where squaring its entries would underflow or overflow."""
    size = jnp.max(jnp.abs(vector))
    scaled = vector / jnp.where(size > 0, size, 1)
    length = jnp.linalg.norm(scaled)
    return size * length, scaled / jnp.where(size > 0, length, 1)


def curvature_along(x: Array, unit: Array, f: Oracle) -> tuple[Array, Array]:
    """A quadratic's Hessian times a unit vector, and one over the curvature along it (0 where there is none)."""
    image = f.hvp(x, unit)
    curvature = unit @ image
    if f.has("smooth"):  # Below this floor the quotient is rounding noise, and the step could overshoot.
        curvature = jnp.maximum(curvature, 2 * x.size**0.5 * jnp.finfo(x.dtype).eps * f.beta)
    return image, jnp.where(curvature > 0, 1 / curvature, 0)


class _Bracket(NamedTuple):
    """A search for the step at which the slope along the ray changes sign."""

    low: Array
    low_slope: Array
    high: Array
    high_slope: Array
    ceiling: Array  # The value at the end of the outward phase. No step with a larger one is accepted.
    trial: Array
    best: Array
    last_was_high: Array
    trials: Array
    done: Array


def _search(x: Array, first: Array, f: Oracle) -> tuple[Array, Array]:
    """Brackets outward from the step `first`, then closes in by the Illinois rule."""
    value, gradient = f.value_and_grad(x)
    length, unit = polar(gradient)
    eps = jnp.finfo(x.dtype).eps
    resolution = eps * polar(x)[0] / length  # A change of step that is too small to change x.

    def advance(b: _Bracket) -> _Bracket:
        reached, there = f.value_and_grad(x - b.trial * gradient)
        slope = -(there @ unit)
        # On a convex ray the slope alone decides, and it stays accurate long after values are all rounding.
        allowed = jnp.isfinite(slope) & (f.has("convex") | (reached <= b.ceiling + 4 * eps * jnp.abs(b.ceiling)))
        is_high = ~allowed | (slope > 0)
        stale = jnp.where(is_high == b.last_was_high, 0.5, 1).astype(x.dtype)
        low, low_slope = jnp.where(is_high, b.low, b.trial), jnp.where(is_high, b.low_slope * stale, slope)
        high, high_slope = (
            jnp.where(is_high, b.trial, b.high),
            jnp.where(is_high, slope, b.high_slope * stale),
        )
        outward = jnp.isinf(high)
        secant = low + (high - low) * (low_slope / (low_slope - high_slope))
        inner = jnp.where((high_slope > 0) & (secant > low) & (secant < high), secant, (low + high) / 2)
        flat = allowed & (jnp.abs(slope) <= 2 * eps * length)
        return _Bracket(
            low,
            low_slope,
            high,
            high_slope,
            ceiling=jnp.where(outward, reached, b.ceiling),
            trial=jnp.where(outward, 3 * b.trial, inner),
            best=jnp.where(allowed, b.trial, low),
            last_was_high=is_high,
            trials=b.trials + 1,
            done=flat | (high - low <= resolution + 2 * eps * low) | (b.trials >= _MOST_TRIALS),
        )

    zero = jnp.zeros_like(first)
    ceiling = zero + jnp.inf if f.has("smooth") else value  # The step 1/β is never refused.
    start = _Bracket(
        zero,
        -length,
        zero + jnp.inf,
        zero,
        ceiling,
        first,
        zero,
        jnp.array(False),
        jnp.array(0),
        ~(length > 0),
    )
    step = lax.while_loop(lambda b: ~b.done, advance, start).best
    return x - step * gradient, jnp.where(step > 0, step, first)


def _exact_step(x: Array, last_step: Array, f: Oracle) -> tuple[Array, Any]:
    if f.has("quadratic"):
        gradient = f.grad(x)
        return x - curvature_along(x, polar(gradient)[1], f)[1] * gradient, last_step
    return _search(x, 1 / f.beta if f.has("smooth") else last_step, f)


@built_in
def exact_line_search(*, name: str = "") -> Method:
    """Steepest descent to the minimum along the ray: in closed form on a quadratic, else to rounding accuracy."""
    claims = (
        descent.descent_lemma,
        descent.contraction,
        descent.stationarity,
        line_search.kantorovich,
        line_search.orthogonal_gradients,
    )
    return Method(lambda x0, _: jnp.ones((), x0.dtype), _exact_step, name=name, claims=claims)
