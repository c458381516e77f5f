"""The h of a composite objective F = f + h: a convex function given by its value and its proximal map."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from gdbench._core.layout import Layout
from gdbench._tracing.precision import working
from gdbench.errors import InputError, one_line

# As the step tends to 0, a proximal map tends to the projection onto the points where h is finite.
_VANISHING_STEP = 1e-30
_NO_DISTANCE = 1e-18
# A point is inside if it is within this many roundings. An update such as x + (p − x) makes a few, and a projection
# such as that onto a simplex makes more.
_BOUND_ROUNDINGS = 8
_PROJECTION_ROUNDINGS = 64

Vector = Float[jax.Array, " dim"]


class Bounds(NamedTuple):
    """Each is a number, or a pytree of the parameters' form."""

    low: Any
    high: Any


@dataclass(frozen=True, eq=False)
class Penalty:
    """A convex function that is added to the loss, and need not be smooth or finite.

    Args:
        value: `value(x)`, on the problem's own pytree. For a constraint it is 0, and may be infinite outside it.
        prox: `prox(x, step)` is the z that minimises value(z) + ‖z − x‖²/(2·step). For a constraint, the projection.
        name: What the report calls it.
        bounds: Set by `gb.penalties`, whose penalties are finite exactly within these.
        is_box: Set by `gb.penalties.box`, whose penalty is nothing but the bounds.

    >>> import gdbench as gb
    >>> half_square = gb.Penalty(lambda x: x @ x / 2, lambda x, step: x / (1 + step))
    >>> problem = gb.Problem(lambda x: (x[0] - 2) ** 2 / 2, [0.0], beta=1, penalty=half_square)
    >>> gb.run(problem, "proximal_gradient").runs["value"].item()
    1.0
    """

    value: Callable[[Any], Any]
    prox: Callable[[Any, Any], Any]
    _: KW_ONLY
    name: str = "a penalty"
    bounds: Bounds | None = None
    is_box: bool = False

    def __post_init__(self) -> None:
        if not (callable(self.value) and callable(self.prox)):
            raise InputError("A Penalty needs two functions: value(x), and prox(x, step).")


def like(bound: Any, x: Any) -> Any:
    """A bound with a leaf for each of x's. One number or array stands for all of them."""
    if isinstance(bound, np.ndarray | jax.Array):
        return jax.tree.map(lambda _: bound, x)
    return jax.tree.map(lambda _, leaf: leaf, x, bound)


@dataclass(frozen=True)
class FlatPenalty:
    """A penalty on flat vectors."""

    penalty: Penalty
    layout: Layout

    def prox(self, x: Vector, step: Any) -> Vector:
        result = self.penalty.prox(self.layout.unflatten(x), step)
        if Layout.of(result).shapes != self.layout.shapes:
            raise InputError("The penalty's prox must return parameters of the form that it is given.")
        return self.layout.flatten(result).astype(x.dtype)

    @property
    def is_finite_everywhere(self) -> bool:
        bounds = self.penalty.bounds
        return bounds is not None and all(np.isinf(bound).all() for bound in jax.tree.leaves(bounds))

    def nearest(self, x: Vector) -> Vector:
        """The nearest point at which the penalty is finite."""
        if self.is_finite_everywhere:
            return x
        return self.prox(x, _VANISHING_STEP if self.penalty.bounds is None else 0.0)

    def _own_value(self, x: Vector) -> Float[jax.Array, ""]:
        value = jnp.asarray(self.penalty.value(self.layout.unflatten(x)), x.dtype)
        if value.shape != ():
            raise InputError(f"The penalty's value must be one number, and it has the shape {value.shape}.")
        return value

    def value(self, x: Vector, size: Vector) -> Float[jax.Array, ""]:
        """It is infinite outside a constraint, even if the user's function does not say so.

        `size` is that of the numbers from which each coordinate was computed, and so sets how far it may be rounded.
        """
        if self.is_finite_everywhere:
            return self._own_value(x)
        nearest = self.nearest(x)
        rounding = jnp.finfo(x.dtype).eps * (jnp.abs(x) + size)
        if self.penalty.bounds is not None:
            is_outside = jnp.any(jnp.abs(nearest - x) > _BOUND_ROUNDINGS * rounding)
            return jnp.where(is_outside, jnp.inf, self._own_value(nearest))
        allowed = _PROJECTION_ROUNDINGS * math.sqrt(x.size) * jnp.linalg.norm(rounding) + _NO_DISTANCE
        value = self._own_value(x)
        value = jnp.where(jnp.isinf(value), self._own_value(nearest), value)
        return jnp.where(jnp.linalg.norm(nearest - x) > allowed, jnp.inf, value)

    def bounds(self) -> Bounds:
        """As flat vectors."""
        assert self.penalty.bounds is not None
        form = self.layout.unflatten(np.zeros(self.layout.dim))
        try:
            spread = [
                jax.tree.map(lambda b, x: np.broadcast_to(b, x.shape), like(each, form), form)
                for each in self.penalty.bounds
            ]
        except ValueError:
            raise InputError("Each bound must be one number, or have the form of the parameters.") from None
        return Bounds(*(self.layout.flatten(each, np) for each in spread))

    def projected(self, x: Float[np.ndarray, " dim"]) -> Float[np.ndarray, " dim"]:
        """`nearest`, on the host. A point that is inside stays exactly as it is."""
        if self.penalty.bounds is not None:
            return np.clip(x, *self.bounds())
        try:
            with working():
                if math.isfinite(self.value(jnp.asarray(x), jnp.zeros(x.shape))):
                    return x
                return np.array(self.nearest(jnp.asarray(x)))
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"The penalty fails at the start ({one_line(error)}).") from error
