"""Runs any optax transformation as a `Method`."""

import inspect
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from pydantic import Field

from gdbench.errors import InputError, one_line, unknown
from gdbench.guarantees import accelerated
from gdbench.method import Claims, Method, Oracle, grid, per_problem
from gdbench.precision import working
from gdbench.validation import checked

_RATE_NAMES = ("learning_rate", "lr", "step_size")
_LINE_SEARCHES = (optax.ScaleByZoomLinesearchState, optax.ScaleByBacktrackingLinesearchState)
# These theorems are about x_k, and optax stores the gradient point y_k.
_ABOUT_X = {
    g.name for g in (accelerated.nesterov_potential, accelerated.nesterov_rate, accelerated.nesterov_contraction)
}


def is_transformation(value: Any) -> bool:
    return callable(getattr(value, "init", None)) and callable(getattr(value, "update", None))


def _find(state: Any, kinds: Any) -> Any:
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kinds))
    return next((node for node in nodes if isinstance(node, kinds)), None)


@dataclass(frozen=True)
class _Adapter:
    """The state is (optax's state, its parameters or None when they are the reported iterate)."""

    factory: Callable[..., Any]
    takes_key: bool = False

    def _build(self, f: Oracle, settings: dict[str, Any]) -> Any:
        return self.factory(**({"key": f.key} if self.takes_key else {}) | settings)

    def init(self, x0: Array, f: Oracle, **settings: Any) -> Any:
        state = self._build(f, settings).init(f.layout.unflatten(x0))
        if isinstance(state, optax.LookaheadState):
            return state, optax.LookaheadParams(x0, x0)
        apart = _find(state, optax.contrib.ScheduleFreeState) is not None or bool(f.claims & _ABOUT_X)
        return state, x0 if apart else None

    def step(self, x: Array, carried: Any, f: Oracle, **settings: Any) -> tuple[Array, Any]:
        state, held = carried
        flatten, unflatten = f.layout.flatten, f.layout.unflatten
        transformation = self._build(f, settings)
        if isinstance(held, optax.LookaheadParams):
            params = optax.LookaheadParams(*map(unflatten, held))
            updates, state = transformation.update(unflatten(f.grad(held.fast)), state, params)
            held = optax.LookaheadParams(*map(flatten, optax.apply_updates(params, updates)))
            return held.slow, (state, held)

        point = x if held is None else held
        params = unflatten(point)
        value, gradient = _evaluate(point, state, f)
        updates, state = _update(transformation, unflatten(gradient), state, params, value, f)
        params = optax.apply_updates(params, updates)
        if held is None:
            return flatten(params), (state, None)
        if (averaging := _find(state, optax.contrib.ScheduleFreeState)) is not None:
            return flatten(optax.contrib.schedule_free_eval_params(averaging, params)), (
                state,
                flatten(params),
            )
        return point - gradient / f.beta if f.has("smooth") else flatten(params), (state, flatten(params))


def _evaluate(point: Array, state: Any, f: Oracle) -> tuple[Array, Array]:
    """The value and gradient, taken from a line search that has just computed them if there is one."""
    search = _find(state, _LINE_SEARCHES)
    if search is None or search.grad is None or not f.has("exact_gradients"):
        return f.value_and_grad(point)
    known = search.value.astype(point.dtype), f.layout.flatten(search.grad)
    return jax.lax.cond(jnp.isfinite(search.value), lambda: known, lambda: f.value_and_grad(point))


def _update(transformation: Any, gradient: Any, state: Any, params: Any, value: Array, f: Oracle) -> tuple[Any, Any]:
    """Calls `update` with the first set of extra arguments that it accepts."""

    def value_fn(params: Any) -> Array:
        return f(f.layout.flatten(params))

    def grad_fn(params: Any, *_: Any) -> Any:
        return f.layout.unflatten(f.grad(f.layout.flatten(params)))

    usual = {"value": value, "grad": gradient, "value_fn": value_fn}
    failures = []
    for extra in (usual, {}, usual | {"obj_fn": value_fn}, {"grad_fn": grad_fn}, {"value": value}):
        try:
            return transformation.update(gradient, state, params, **extra)
        except jax.errors.JAXTypeError:
            raise
        except (TypeError, ValueError) as error:
            failures.append(error)
    raise next((error for error in failures if "unexpected keyword" not in str(error)), failures[0])


def _label(transformation: Any) -> str:
    """A name for a ready transformation, from the first scaling rule in its chain."""
    try:
        with working():
            state = jax.eval_shape(transformation.init, {"x": jnp.zeros(2)})
    except Exception:  # It may need parameters of a certain shape.
        return "transformation"
    nodes = [state] if hasattr(state, "_fields") or not isinstance(state, tuple) else state
    kinds = [type(node).__name__.removeprefix("ScaleBy").removesuffix("State").lower() for node in nodes]
    kind = next((kind for kind in kinds if kind not in ("empty", "schedule", "tuple", "nonetype")), "sgd")
    return {"trace": "momentum", "rms": "rmsprop", "rss": "adagrad"}.get(kind, kind)


def _tried(factory: Callable[..., Any], label: str, settings: dict[str, Any]) -> Any:
    """The factory's transformation at its first settings, so that a mistake in it shows before any long work."""
    first = next(iter(grid(settings)))
    try:
        with working():
            built = factory(**{key: 0.5 if isinstance(value, per_problem) else value for key, value in first.items()})
    except Exception as error:
        if any(isinstance(value, per_problem) for value in first.values()):
            return None  # The stand-in value may be what it objects to.
        frame = next(iter(traceback.extract_tb(error.__traceback__)[1:]), None)
        place = f" at {Path(frame.filename).name} line {frame.lineno}" if frame else ""
        raise InputError(f"{label} fails{place}: {one_line(error)}") from error
    if not is_transformation(built):
        raise InputError(f"{label} must return an optax transformation, and it returned {type(built).__name__}.")
    return built


def _has_line_search(transformation: Any) -> bool:
    try:
        return _find(jax.eval_shape(transformation.init, jnp.zeros(2)), _LINE_SEARCHES) is not None
    except Exception:  # It may need a matrix. The run reports whatever is really wrong.
        return False


def _taken(settings: dict[str, Any], signature: Mapping[str, inspect.Parameter], label: str) -> dict[str, Any]:
    """The settings, with any that the factory cannot take refused."""
    taken = dict(settings)
    for key, given in settings.items():
        if key not in signature and all(p.kind is not p.VAR_KEYWORD for p in signature.values()):
            raise unknown(f"setting of {label}", key, signature)
        if key in signature and isinstance(signature[key].default, tuple) and isinstance(given, list):
            # A suite file has no tuples, and betas = [0.9, 0.99] is no grid.
            nested = all(isinstance(item, list | tuple) for item in given)
            taken[key] = [tuple(item) for item in given] if nested else tuple(given)
        for each in grid({key: given}) if key in _RATE_NAMES else ():
            if not (callable(each[key]) or isinstance(each[key], per_problem | None)):
                checked(key, each[key], Annotated[float, Field(ge=0, strict=True)])
    return taken


def from_optax(optimizer: Any, *, name: str = "", claims: Claims | None = None, **settings: Any) -> Method:
    """A `Method` from an optax factory and its settings, or from a ready transformation.

    A list is a grid. A factory that is given no learning rate is tuned, unless it has a line search.
    """
    if is_transformation(optimizer):
        if settings:
            raise InputError(
                f"A ready transformation takes no settings, and got {', '.join(settings)}. Pass its factory instead."
            )
        adapter = _Adapter(lambda: optimizer)
        return Method(adapter.init, adapter.step, name=name, claims=claims, label=_label(optimizer))
    if not callable(optimizer):
        raise InputError(f"{optimizer!r} is neither an optax transformation nor a function that returns one.")

    function = getattr(optimizer, "func", optimizer)
    label = getattr(function, "__name__", "optimizer").strip("<>")
    if is_optax := getattr(function, "__module__", "").startswith("optax."):
        label = "optax." + next((key for key, value in vars(optax).items() if value is optimizer), label)
    signature = inspect.signature(optimizer).parameters
    settings = _taken(settings, signature, label)
    bound = getattr(optimizer, "keywords", {})
    rate = next((key for key in _RATE_NAMES if key in signature and key not in bound), None)
    takes_key = "key" in signature and not {"key", "seed"} & settings.keys()
    stand_ins: dict[str, Any] = ({rate: 1.0} if rate else {}) | ({"key": jax.random.key(0)} if takes_key else {})
    for key, p in signature.items():
        if p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL) and key not in stand_ins | settings:
            raise InputError(f"{label} needs a value for {key}: give it as a setting.")
    if _has_line_search(_tried(optimizer, label, stand_ins | settings)) and rate and rate not in settings:
        settings, rate = settings | ({rate: 1.0} if signature[rate].default is inspect.Parameter.empty else {}), None
    untunable = not (is_optax or settings or bound or set(_RATE_NAMES) & signature.keys())
    note = (lambda _: "not tuned, since it takes no learning_rate") if untunable else None
    adapter = _Adapter(optimizer, takes_key)
    return Method(
        adapter.init, adapter.step, name=name, settings=settings, claims=claims, tune=rate, note=note, label=label
    )
