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

from gdbench._core.method import RATE_NAMES, Claims, Method, Oracle, grid, per_problem
from gdbench._support.validation import checked
from gdbench._tracing.precision import working
from gdbench.errors import InputError, one_line, unknown
from gdbench.guarantees import accelerated

_LINE_SEARCHES = (optax.ScaleByZoomLinesearchState, optax.ScaleByBacktrackingLinesearchState)
# These theorems are about x_k, and optax stores the gradient point y_k.
_ABOUT_X = {
    g.name for g in (accelerated.nesterov_potential, accelerated.nesterov_rate, accelerated.nesterov_contraction)
}


class ReturnsMethod(InputError):
    """A factory that was taken for one of optax transformations makes a `Method`."""


def is_transformation(value: Any) -> bool:
    return callable(getattr(value, "init", None)) and callable(getattr(value, "update", None))


def _find_all(state: Any, kinds: Any) -> list[Any]:
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kinds))
    return [node for node in nodes if isinstance(node, kinds)]


def _find(state: Any, kinds: Any) -> Any:
    return next(iter(_find_all(state, kinds)), None)


def _is_made_by(function: Any, factory: Callable[..., Any]) -> bool:
    """Whether the function is one of those that `factory` defines in its body."""
    code = getattr(function, "__code__", None)
    return code is not None and any(code is constant for constant in inspect.unwrap(factory).__code__.co_consts)


def _final_search(update: Any, state: Any) -> Any:
    """The state of the optax line search that has the last word on the step, or None if there may be none.

    Only then is the next iterate the point where the search ended. A chain hands each member the parameters and the
    loss unchanged. Any other wrapper may alter those, or the search's step.
    """
    if _is_made_by(update, optax.chain):
        members = inspect.getclosurevars(update).nonlocals.get("update_fns")
        return _final_search(members[-1], state[-1]) if members else None
    searches = (optax.scale_by_zoom_linesearch, optax.scale_by_backtracking_linesearch)
    return state if any(_is_made_by(update, search) for search in searches) else None


@dataclass(frozen=True)
class _Adapter:
    """The state is (optax's state, its parameters or None when they are the reported iterate)."""

    factory: Callable[..., Any]
    takes_key: bool = False

    def _build(self, f: Oracle, settings: dict[str, Any]) -> Any:
        return self.factory(**({"key": f.key} if self.takes_key else {}) | settings)

    def init(self, x0: Array, f: Oracle, **settings: Any) -> Any:
        transformation = self._build(f, settings)
        params = f.layout.unflatten(x0)
        state = transformation.init(params)
        if _find(state, optax.LookaheadState) is not None:
            return _lookahead_state(transformation, state, params, f), optax.LookaheadParams(x0, x0)
        apart = _find(state, optax.contrib.ScheduleFreeState) is not None or bool(f.claims & _ABOUT_X)
        return state, x0 if apart else None

    def step(self, x: Array, carried: Any, f: Oracle, **settings: Any) -> tuple[Array, Any]:
        state, held = carried
        flatten, unflatten = f.layout.flatten, f.layout.unflatten
        transformation = self._build(f, settings)
        if isinstance(held, optax.LookaheadParams):
            params = optax.LookaheadParams(*map(unflatten, held))
            value, gradient = f.value_and_grad(held.fast)
            updates, state = _update(transformation, unflatten(gradient), state, params, value, f)
            held = optax.LookaheadParams(*map(flatten, optax.apply_updates(params, updates)))
            return held.slow, (state, held)

        point = x if held is None else held
        params = unflatten(point)
        value, gradient = _evaluate(point, _final_search(transformation.update, state), f)
        updates, state = _update(transformation, unflatten(gradient), state, params, value, f)
        params = optax.apply_updates(params, updates)
        if held is None:
            return flatten(params), (state, None)
        if _find(state, optax.contrib.ScheduleFreeState) is not None:
            return flatten(_averaged(params, state)), (state, flatten(params))
        return point - gradient / f.beta if f.has("smooth") else flatten(params), (state, flatten(params))


def _lookahead_state(transformation: Any, state: Any, params: Any, f: Oracle) -> Any:
    """The first state of a transformation with a lookahead in it, given its `state` for the plain parameters.

    What follows a lookahead in a chain works on fast and slow parameters together, and what precedes it on one set.
    """
    paired = optax.LookaheadParams(params, params)
    value = jnp.zeros((), f.layout.flatten(params).dtype)
    try:
        jax.eval_shape(lambda: _update(transformation, params, state, paired, value, f))
    except (TypeError, ValueError):
        return transformation.init(paired)
    return state


def _averaged(params: Any, state: Any) -> Any:
    """The parameters, with each that a schedule-free optimiser is in charge of replaced by its average."""

    def is_masked(node: Any) -> bool:
        return isinstance(node, optax.MaskedNode)

    tree: Any = jax.tree.structure(params)
    leaves = jax.tree.leaves(params)
    for averaging in _find_all(state, optax.contrib.ScheduleFreeState):
        z_leaves, z_tree = jax.tree.flatten(averaging.z, is_leaf=is_masked)
        if tree != z_tree:  # A wrapper has rearranged the parameters, and only it knows how.
            continue
        for index, z in enumerate(z_leaves):
            if not is_masked(z) and z.shape == leaves[index].shape:
                leaves[index] = optax.contrib.schedule_free_eval_params(averaging._replace(z=z), leaves[index])
    return tree.unflatten(leaves)


def _evaluate(point: Array, search: Any, f: Oracle) -> tuple[Array, Array]:
    """The value and gradient, taken from the state of a line search that ended at `point` if there is one."""
    if search is None or search.grad is None or not f.has("exact_gradients"):
        return f.value_and_grad(point)
    is_known = jnp.isfinite(search.value)
    if isinstance(search, optax.ScaleByBacktrackingLinesearchState):
        # After an infinite error it stays where it was, yet stores the value and gradient of its last trial.
        is_known &= jnp.isfinite(search.info.decrease_error)
    known = search.value.astype(point.dtype), f.layout.flatten(search.grad)
    return jax.lax.cond(is_known, lambda: known, lambda: f.value_and_grad(point))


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
        mistake = ReturnsMethod if isinstance(built, Method) else InputError
        raise mistake(f"{label} must return an optax transformation, and it returned {type(built).__name__}.")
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
        for each in grid({key: given}) if key in RATE_NAMES else ():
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
    rate = next((key for key in RATE_NAMES if key in signature and key not in bound), None)
    takes_key = "key" in signature and not {"key", "seed"} & settings.keys()
    stand_ins: dict[str, Any] = ({rate: 1.0} if rate else {}) | ({"key": jax.random.key(0)} if takes_key else {})
    for key, p in signature.items():
        if p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL) and key not in stand_ins | settings:
            raise InputError(f"{label} needs a value for {key}: give it as a setting.")
    if _has_line_search(_tried(optimizer, label, stand_ins | settings)) and rate and rate not in settings:
        settings, rate = settings | ({rate: 1.0} if signature[rate].default is inspect.Parameter.empty else {}), None
    untunable = not (is_optax or settings or bound or set(RATE_NAMES) & signature.keys())
    note = (lambda _: "not tuned, since it takes no learning_rate") if untunable else None
    adapter = _Adapter(optimizer, takes_key)
    return Method(
        adapter.init, adapter.step, name=name, settings=settings, claims=claims, tune=rate, note=note, label=label
    )
