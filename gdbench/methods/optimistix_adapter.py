"""Makes a `Method` of an optimistix minimiser, which runs inside the compiled loop."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from gdbench._core.method import Claims, Method
from gdbench._core.oracle import Oracle
from gdbench._core.settings import STAND_IN_RATE
from gdbench._support.extras import extra
from gdbench.errors import InputError, one_line, unknown
from gdbench.methods.base import Vector
from gdbench.methods.settings import (
    checked_settings,
    first_values,
    free_rate,
    label_of,
    parameters_after,
    refuse_missing,
)

# Its own stopping rule is never asked, so any tolerances will do.
_TOLERANCES = {"rtol": 0.0, "atol": 0.0}
# A search that has halved its step this often has nothing left to try.
_MOST_TRIALS = 64


def from_optimistix(solver: Any, /, *, name: str = "", claims: Claims | None = None, **settings: Any) -> Method:
    """A `Method` from an optimistix minimiser. A step lasts until it accepts a point, and gdbench decides when to stop.

    Args:
        solver: A minimiser, its class or the name of that, or a function that returns one.
        name: Replaces the name under which its runs are reported.
        claims: A built-in method's name, to claim all of its guarantees, or a list of guarantees.
        **settings: The arguments of the class. A list is a grid. A `learning_rate` is tuned unless it is given.

    >>> import gdbench as gb
    >>> gb.run("rosenbrock", gb.from_optimistix("BFGS")).runs["status"].item()
    'converged'
    """
    optimistix = extra("optimistix")
    if isinstance(solver, str):
        solver = _by_name(optimistix, solver)
    if isinstance(solver, optimistix.AbstractMinimiser):
        if settings:
            raise InputError(f"A ready minimiser takes no settings, and got {', '.join(settings)}. Pass its class.")
        adapter = _Adapter(lambda: solver)
        return Method(adapter.init, adapter.step, name=name, claims=claims, label=_label(optimistix, type(solver)))
    if not callable(solver):
        raise InputError(f"{type(solver).__name__} is not an optimistix minimiser.")

    label = _label(optimistix, solver)
    parameters = parameters_after(solver, 0)
    settings = checked_settings(settings, parameters, label)
    required = [key for key, parameter in parameters.items() if parameter.default is parameter.empty]
    tolerances = {key: value for key, value in _TOLERANCES.items() if key in required}
    adapter = _Adapter(lambda **given: solver(**tolerances | given))
    rate = free_rate(solver, parameters)
    stand_ins = {rate: STAND_IN_RATE} if rate else {}
    refuse_missing(tolerances | stand_ins | settings, parameters, label)
    first = first_values(stand_ins | settings)
    if first is not None:
        try:
            built = adapter.factory(**first)
        except Exception as error:
            raise InputError(f"{label} fails: {one_line(error)}") from error
        if not isinstance(built, optimistix.AbstractMinimiser):
            raise InputError(f"{label} is not an optimistix minimiser.")
    return Method(adapter.init, adapter.step, name=name, settings=settings, claims=claims, tune=rate, label=label)


def _by_name(optimistix: Any, name: str) -> Any:
    minimisers = {}
    for key, value in vars(optimistix).items():
        if inspect.isclass(value) and issubclass(value, optimistix.AbstractMinimiser) and "Abstract" not in key:
            minimisers[key] = value
    if name not in minimisers:
        raise unknown("optimistix minimiser", name, minimisers)
    return minimisers[name]


def _label(optimistix: Any, factory: Callable[..., Any]) -> str:
    label = label_of(factory)
    return f"optimistix.{label}" if getattr(optimistix, label, None) is factory else label


class _Trial(NamedTuple):
    x: Vector
    state: Any
    number: jax.Array


@dataclass(frozen=True)
class _Adapter:
    factory: Callable[..., Any]

    @staticmethod
    def _loss(f: Oracle) -> Callable[[Any, None], tuple[jax.Array, None]]:
        return lambda parameters, _: (f(f.layout.flatten(parameters)), None)

    def _first_state(self, solver: Any, x: Vector, f: Oracle) -> tuple[Any, Any]:
        """Its arrays, and the rest, which no step changes."""
        equinox = extra("equinox")
        value = jax.ShapeDtypeStruct((), x.dtype)
        state = solver.init(self._loss(f), f.layout.unflatten(x), None, {}, value, None, frozenset())
        return equinox.partition(state, equinox.is_array)

    def init(self, x0: Vector, f: Oracle, **settings: Any) -> list[jax.Array]:
        # It evaluates each point one step before it reports it, so on minibatches it would compare different ones.
        f.require("exact_gradients")
        arrays, _ = self._first_state(self.factory(**settings), x0, f)
        return jax.tree.leaves(arrays)

    def step(self, x: Vector, state: list[jax.Array], f: Oracle, **settings: Any) -> tuple[Vector, list[jax.Array]]:
        equinox = extra("equinox")
        solver = self.factory(**settings)
        arrays, rest = self._first_state(solver, x, f)
        structure = jax.tree.structure(arrays)

        def tried(trial: _Trial) -> _Trial:
            whole = equinox.combine(jax.tree.unflatten(structure, trial.state), rest)
            parameters = f.layout.unflatten(trial.x)
            parameters, whole, _ = solver.step(self._loss(f), parameters, None, {}, whole, frozenset())
            new_state = jax.tree.leaves(equinox.filter(whole, equinox.is_array))
            return _Trial(f.layout.flatten(parameters).astype(x.dtype), new_state, trial.number + 1)

        def is_rejected(trial: _Trial) -> jax.Array:
            return jnp.array_equal(trial.x, x) & (trial.number < _MOST_TRIALS)

        accepted = jax.lax.while_loop(is_rejected, tried, _Trial(x, state, jnp.zeros((), jnp.int32)))
        return accepted.x, accepted.state
