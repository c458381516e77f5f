"""Ready penalties for `gb.Problem(loss, x0, penalty=...)`. `gb.Penalty` makes any other."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from gdbench._core.penalty import Bounds, Penalty, like
from gdbench._core.problem import as_float_arrays
from gdbench._support.validation import NonNegative, checked
from gdbench.errors import InputError

__all__ = ["box", "l1"]


def _as_floats(x: Any) -> Any:
    """Bounds are cast to the type of x, which therefore cannot stay an integer."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf, float)), x)


def _in_form_of(x: Any, bounds: Bounds) -> list[Any]:
    def cast(numbers: Any, leaf: jax.Array) -> jax.Array:
        return jnp.asarray(numbers, leaf.dtype)

    return [jax.tree.map(cast, like(bound, x), x) for bound in bounds]


def _value(weight: float | None, bounds: Bounds | None, x: Any) -> jax.Array:
    x = _as_floats(x)
    total = jnp.zeros(())
    if weight is not None:
        total = jnp.asarray(weight) * sum(jnp.abs(leaf).sum() for leaf in jax.tree.leaves(x))
    if bounds is None:
        return total

    def is_outside(leaf: jax.Array, low: jax.Array, high: jax.Array) -> jax.Array:
        return jnp.any((leaf < low) | (leaf > high))

    outside = jax.tree.leaves(jax.tree.map(is_outside, x, *_in_form_of(x, bounds)))
    return jnp.where(jnp.stack(outside).any(), jnp.inf, total)


def _prox(weight: float | None, bounds: Bounds | None, x: Any, step: Any) -> Any:
    """In one variable, the prox of a sum with an interval is the projection of the other term's prox."""
    x = _as_floats(x)
    if weight is not None:
        threshold = step * weight
        x = jax.tree.map(lambda leaf: leaf - jnp.clip(leaf, -threshold, threshold), x)
    if bounds is None:
        return x
    from optax.projections import projection_box  # optax is slow to import, and the lasso does without it.

    return projection_box(x, *_in_form_of(x, bounds))


def _checked_bounds(low: Any, high: Any) -> Bounds:
    def as_arrays(bound: Any, missing: float) -> Any:
        filled = jax.tree.map(lambda leaf: missing if leaf is None else leaf, bound, is_leaf=lambda leaf: leaf is None)
        return as_float_arrays(filled)

    try:
        bounds = Bounds(as_arrays(low, -np.inf), as_arrays(high, np.inf))
        form = max(bounds, key=lambda bound: not isinstance(bound, np.ndarray))
        ends = zip(*(jax.tree.leaves(like(bound, form)) for bound in bounds), strict=True)
        has_room = all(np.all((low <= high) & (low < np.inf) & (high > -np.inf)) for low, high in ends)
    except TypeError, ValueError:
        raise InputError("Each bound must be None, a number, or numbers in the form of the parameters.") from None
    if not has_room:
        raise InputError("The bounds leave no point: they need low ≤ high, and no NaN.")
    return bounds


def _words(bounds: Bounds) -> str:
    if all(getattr(bound, "shape", None) == () for bound in bounds):
        return f"{bounds.low:g} ≤ x ≤ {bounds.high:g}"
    return "bounds on x"


def l1(weight: float, bounds: tuple[Any, Any] | None = None) -> Penalty:
    """weight·‖x‖₁ over all the parameters, whose prox is the soft threshold at weight·step.

    Args:
        weight: Not negative.
        bounds: `(low, high)`, as for `box`, to have both.

    >>> import gdbench as gb, numpy as np
    >>> gb.penalties.l1(0.5).prox(np.array([3.0, -0.5]), 2.0).tolist()
    [2.0, 0.0]
    """
    weight = float(checked("weight", weight, NonNegative))
    name = f"{weight:g}·‖x‖₁"
    within = None
    if bounds is not None:
        within = _checked_bounds(*checked("bounds", bounds, tuple[Any, Any]))
        name = f"{name} and {_words(within)}"
    functions = (Partial(function, weight, within) for function in (_value, _prox))
    return Penalty(*functions, name=name, bounds=within or _checked_bounds(None, None))


def box(low: Any = None, high: Any = None) -> Penalty:
    """The constraint low ≤ x ≤ high, whose prox is the projection.

    Args:
        low, high: Each is a number, numbers in the form of the parameters, or None for no bound.

    >>> import gdbench as gb, numpy as np
    >>> gb.penalties.box(0, 1).prox(np.array([3.0, -0.5]), 2.0).tolist()
    [1.0, 0.0]
    """
    bounds = _checked_bounds(low, high)
    functions = (Partial(function, None, bounds) for function in (_value, _prox))
    return Penalty(*functions, name=_words(bounds), bounds=bounds, is_box=True)
