"""Steepest descent: with a fixed step, with backtracking, and with an exact line search."""

from typing import Annotated, Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int
from pydantic import BeforeValidator, Field, InstanceOf

from gdbench._core.method import Method
from gdbench._core.oracle import Oracle
from gdbench._core.settings import per_problem
from gdbench._support.validation import Positive, Real
from gdbench.guarantees import descent, line_search
from gdbench.guarantees.line_search import ARMIJO
from gdbench.methods.base import Scalar, Vector, built_in


def _array_as_list(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    return value


# The types of settings. A list or an array is a grid.
Fraction = Annotated[Real, Field(gt=0, lt=1)]
Lengths = Annotated[Positive | list[Positive] | InstanceOf[per_problem], BeforeValidator(_array_as_list)]
Fractions = Annotated[Fraction | list[Fraction] | InstanceOf[per_problem], BeforeValidator(_array_as_list)]

TEXTBOOK_STEP = per_problem(lambda p: 1 / p.beta)
_MOST_TRIALS = 200


def _gd_step(x: Vector, state: None, f: Oracle, step: Scalar) -> tuple[Vector, None]:
    return x - step * f.grad(x), state


@built_in
def gd(step: Lengths = TEXTBOOK_STEP, *, name: str = "") -> Method:
    """Gradient descent, x ← x − step·g, with the step 1/β unless one is given.

    Args:
        step: A number, a list of them to run as a grid, or a `gb.per_problem` rule.
        name: Replaces the name under which its runs are reported.

    >>> import gdbench as gb
    >>> gb.methods.gd(step=[0.1, 0.2]).settings
    {'step': [0.1, 0.2]}
    """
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


class _Trial(NamedTuple):
    """A step that was tried, and the value of f that it reached."""

    step: Scalar
    reached: Scalar


def _armijo_init(x0: Vector, f: Oracle, **_: Scalar) -> Scalar:
    """The state is the value at the iterate. It is read only when gradients are exact."""
    if f.has("exact_gradients"):
        return f(x0)
    return jnp.zeros((), x0.dtype)


def _armijo_step(
    x: Vector, value: Scalar, f: Oracle, initial_step: Scalar, shrink: Scalar, c: Scalar
) -> tuple[Vector, Scalar]:
    if f.has("exact_gradients"):
        gradient = f.grad(x)
    else:  # The last step's value may be that of another minibatch.
        value, gradient = f.value_and_grad(x)

    def try_step(step: Scalar) -> _Trial:
        return _Trial(step, f(x - step * gradient))

    def is_rejected(trial: _Trial) -> Bool[Array, ""]:
        move = trial.step * gradient
        still_moves = jnp.any(x - move != x) & jnp.all(jnp.isfinite(gradient))
        falls_enough = trial.reached <= value - c * (move @ gradient)
        return ~falls_enough & still_moves

    def backtrack(trial: _Trial) -> _Trial:
        return try_step(trial.step * shrink)

    accepted = lax.while_loop(is_rejected, backtrack, try_step(initial_step))
    return x - accepted.step * gradient, accepted.reached


@built_in
def armijo(
    initial_step: Lengths = ARMIJO["initial_step"],
    shrink: Fractions = ARMIJO["shrink"],
    c: Fractions = ARMIJO["c"],
    *,
    name: str = "",
) -> Method:
    """Backtracking: the first step η of η₀, tη₀, t²η₀, … that lowers f by c·η‖g‖². It needs no constant.

    Args:
        initial_step: η₀, from which every search starts. A list is a grid, here and below.
        shrink: t, between 0 and 1.
        c: The share of the predicted decrease η‖g‖² that a step must reach, between 0 and 1.
        name: Replaces the name under which its runs are reported.

    >>> import gdbench as gb
    >>> gb.methods.armijo(shrink=0.8).settings
    {'initial_step': 1.0, 'shrink': 0.8, 'c': 0.0001}
    """
    return Method(
        _armijo_init,
        _armijo_step,
        name=name,
        settings={"initial_step": initial_step, "shrink": shrink, "c": c},
        claims=(line_search.armijo_step, line_search.armijo_decrease),
    )


class Polar(NamedTuple):
    length: Scalar
    unit: Vector


def polar(vector: Vector) -> Polar:
    """A vector's length and direction, even where squaring its entries would underflow or overflow."""
    largest = jnp.max(jnp.abs(vector))
    scaled = vector / jnp.where(largest > 0, largest, 1)
    scaled_length = jnp.linalg.norm(scaled)
    length = largest * scaled_length
    unit = scaled / jnp.where(largest > 0, scaled_length, 1)
    return Polar(length, unit)


def curvature_along(x: Vector, unit: Vector, f: Oracle) -> tuple[Vector, Scalar]:
    """A quadratic's Hessian times a unit vector, and one over the curvature along it (0 where there is none)."""
    image = f.hvp(x, unit)
    curvature = unit @ image
    if f.has("smooth"):
        # A curvature below this is rounding noise, and dividing by it could make the step overshoot.
        floor = 2 * x.size**0.5 * jnp.finfo(x.dtype).eps * f.beta
        curvature = jnp.maximum(curvature, floor)
    inverse_curvature = jnp.where(curvature > 0, 1 / curvature, 0)
    return image, inverse_curvature


class _Bracket(NamedTuple):
    """A search for the step at which the slope along the ray changes sign. That step lies in [low, high]."""

    low: Scalar
    low_slope: Scalar
    high: Scalar  # Infinite during the outward phase, which lasts until some step is too long.
    high_slope: Scalar
    ceiling: Scalar  # The value at the end of the outward phase. No step with a larger one is accepted.
    trial: Scalar  # The step to try next.
    best: Scalar  # The step to take if the search ends now.
    last_was_high: Bool[Array, ""]
    trials: Int[Array, ""]
    done: Bool[Array, ""]


def _search(x: Vector, first_step: Scalar, f: Oracle) -> tuple[Vector, Scalar]:
    """The minimum along the negative gradient, and the step to try first next time.

    The step is tripled until it is too long. The secant method with the Illinois rule then closes in.
    """
    value, gradient = f.value_and_grad(x)
    length, unit = polar(gradient)
    eps = jnp.finfo(x.dtype).eps
    resolution = eps * polar(x).length / length  # A change of step that is too small to change x.

    def advance(bracket: _Bracket) -> _Bracket:
        reached, trial_gradient = f.value_and_grad(x - bracket.trial * gradient)
        slope = -(trial_gradient @ unit)
        is_finite = jnp.isfinite(slope)
        is_under_ceiling = reached <= bracket.ceiling + 4 * eps * jnp.abs(bracket.ceiling)
        # On a convex ray the slope alone decides, and it stays accurate long after values are all rounding.
        is_allowed = is_finite & (f.has("convex") | is_under_ceiling)
        is_high = ~is_allowed | (slope > 0)

        # The Illinois rule: an end that stays in place twice in a row has its slope halved.
        discount = jnp.where(is_high == bracket.last_was_high, 0.5, 1).astype(x.dtype)
        low = jnp.where(is_high, bracket.low, bracket.trial)
        low_slope = jnp.where(is_high, bracket.low_slope * discount, slope)
        high = jnp.where(is_high, bracket.trial, bracket.high)
        high_slope = jnp.where(is_high, slope, bracket.high_slope * discount)

        is_outward = jnp.isinf(high)
        secant = low + (high - low) * (low_slope / (low_slope - high_slope))
        secant_is_inside = (high_slope > 0) & (secant > low) & (secant < high)
        inner_step = jnp.where(secant_is_inside, secant, (low + high) / 2)
        is_flat = is_allowed & (jnp.abs(slope) <= 2 * eps * length)
        ceiling = jnp.where(is_outward, reached, bracket.ceiling)
        trial = jnp.where(is_outward, 3 * bracket.trial, inner_step)
        best = jnp.where(is_allowed, bracket.trial, low)
        trials = bracket.trials + 1
        is_narrow = high - low <= resolution + 2 * eps * low
        done = is_flat | is_narrow | (bracket.trials >= _MOST_TRIALS)
        return _Bracket(low, low_slope, high, high_slope, ceiling, trial, best, is_high, trials, done)

    zero = jnp.zeros_like(first_step)
    first_ceiling = value
    if f.has("smooth"):  # The first step is then 1/β, which is never refused.
        first_ceiling = zero + jnp.inf
    start = _Bracket(
        low=zero,
        low_slope=-length,
        high=zero + jnp.inf,
        high_slope=zero,
        ceiling=first_ceiling,
        trial=first_step,
        best=zero,
        last_was_high=jnp.array(False),
        trials=jnp.array(0),
        done=~(length > 0),
    )
    step = lax.while_loop(lambda bracket: ~bracket.done, advance, start).best
    return x - step * gradient, jnp.where(step > 0, step, first_step)


def _exact_init(x0: Vector, _: Oracle) -> Scalar:
    """The state is the last step taken, from which the search starts when β is unknown."""
    return jnp.ones((), x0.dtype)


def _exact_step(x: Vector, last_step: Scalar, f: Oracle) -> tuple[Vector, Scalar]:
    if f.has("quadratic"):
        gradient = f.grad(x)
        _, inverse_curvature = curvature_along(x, polar(gradient).unit, f)
        return x - inverse_curvature * gradient, last_step
    if f.has("smooth"):
        return _search(x, 1 / f.beta, f)
    return _search(x, last_step, f)


@built_in
def exact_line_search(*, name: str = "") -> Method:
    """Steepest descent to the minimum along the ray: in closed form on a quadratic, else to rounding accuracy.

    x ← x − η·g, where η minimises f(x − η·g). On a quadratic with the Hessian A, η = g·g/(g·Ag).

    Args:
        name: Replaces the name under which its runs are reported.

    >>> import gdbench as gb
    >>> gb.methods.exact_line_search(name="steepest")
    Method('steepest')
    """
    claims = (
        descent.descent_lemma,
        descent.contraction,
        descent.stationarity,
        line_search.kantorovich,
        line_search.orthogonal_gradients,
    )
    return Method(_exact_init, _exact_step, name=name, claims=claims)
