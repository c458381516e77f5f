"""The `init` and `step` that drive an optax transformation on gdbench's flat vectors."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from gdbench._core.oracle import Oracle, Skip
from gdbench._core.outcomes import RATE_NAMES
from gdbench._core.settings import Settings
from gdbench.methods.base import CLAIMS_ABOUT_X, Scalar, Vector
from gdbench.methods.schedules import share_of_rate

Factory = Callable[..., optax.GradientTransformation]
# The problem's own pytree of parameters, and the state of some transformation.
Params = Any
State = Any
StateTypes = type | tuple[type, ...]

LINE_SEARCH_STATES = (optax.ScaleByZoomLinesearchState, optax.ScaleByBacktrackingLinesearchState)


class _Carried(NamedTuple):
    state: State
    # optax's own parameters, flattened. None when they are the iterate that is reported.
    params: Vector | optax.LookaheadParams | None


@dataclass(frozen=True)
class Adapter:
    """Builds the transformation inside the traced step, so that its float settings can be traced too.

    `scheduled` names the rate that a schedule multiplies, and `schedule_keys` the settings that are that schedule's.
    With a penalty, a `proximal` one keeps its parameters to itself, and reports one proximal step from them.
    """

    factory: Factory
    takes_key: bool = False
    scheduled: str | None = None
    schedule_keys: tuple[str, ...] = ()
    proximal: bool = False

    def _build(self, f: Oracle, settings: Settings) -> optax.GradientTransformation:
        if self.takes_key:
            settings = {"key": f.key} | settings
        if self.scheduled is None:
            return self.factory(**settings)
        schedule = {key: settings[key] for key in self.schedule_keys}
        own = {key: value for key, value in settings.items() if key not in schedule}

        def rate(k: Scalar) -> Scalar:
            return own[str(self.scheduled)] * share_of_rate(k=k.astype(float), horizon=f.horizon, xp=jnp, **schedule)

        return self.factory(**own | {self.scheduled: rate})

    def init(self, x0: Vector, f: Oracle, **settings: Any) -> _Carried:
        transformation = self._build(f, settings)
        params = f.layout.unflatten(x0)
        state = transformation.init(params)
        if not f.has("no_penalty"):
            if not self.proximal:
                raise Skip("knows nothing of the penalty or the bounds, unless it is given proximal=True")
            if has_state(state, (optax.LookaheadState, *LINE_SEARCH_STATES)):
                raise Skip("has a line search or a lookahead, which cannot be made proximal")
            return _Carried(state, x0)
        if has_state(state, optax.LookaheadState):
            state = _first_lookahead_state(transformation, state, params, f)
            return _Carried(state, optax.LookaheadParams(x0, x0))
        if has_state(state, optax.contrib.ScheduleFreeState) or f.claims & CLAIMS_ABOUT_X:
            return _Carried(state, x0)
        return _Carried(state, None)

    def step(self, x: Vector, carried: _Carried, f: Oracle, **settings: Any) -> tuple[Vector, _Carried]:
        transformation = self._build(f, settings)
        state, own_params = carried
        if isinstance(own_params, optax.LookaheadParams):
            return _lookahead_step(transformation, state, own_params, f)

        point = x if own_params is None else own_params
        params = f.layout.unflatten(point)
        search = _final_search(transformation.update, state)
        value, gradient = _evaluate(point, search, f)
        if not f.has("no_penalty"):
            step = _proximal_step(settings, f)
            descended = f.prox(point - step * gradient, step)
            gradient = (point - descended) / step
        updates, state = _update(transformation, f.layout.unflatten(gradient), state, params, value, f)
        params = optax.apply_updates(params, updates)
        if own_params is None:
            return f.layout.flatten(params), _Carried(state, None)

        if not f.has("no_penalty"):
            reported = descended
        elif has_state(state, optax.contrib.ScheduleFreeState):
            reported = f.layout.flatten(_averaged(params, state))
        elif f.has("smooth"):  # Nesterov's x_{k+1}, from the gradient point y_k.
            reported = point - gradient / f.beta
        else:
            reported = f.layout.flatten(params)
        return reported, _Carried(state, f.layout.flatten(params))

    def plain_loop(self, x0: Vector, f: Oracle, settings: Settings) -> tuple[Params, State, Callable[..., Any]]:
        """The first parameters and state as optax's users hold them, and a step that also gives its updates."""
        transformation = self._build(f, settings)
        params = f.layout.unflatten(x0)
        state = transformation.init(params)
        if has_state(state, optax.LookaheadState):
            state = _first_lookahead_state(transformation, state, params, f)
            params = optax.LookaheadParams(params, jax.tree.map(jnp.copy, params))

        def step(params: Params, state: State, f: Oracle) -> tuple[Params, State, Params]:
            point = params.fast if isinstance(params, optax.LookaheadParams) else params
            value, gradient = f.value_and_grad(f.layout.flatten(point))
            updates, state = _update(transformation, f.layout.unflatten(gradient), state, params, value, f)
            return optax.apply_updates(params, updates), state, updates

        return params, state, step


def _proximal_step(settings: Settings, f: Oracle) -> Scalar:
    """The step of the gradient mapping, whose zeros are the minimisers whatever it is.

    At the learning rate, SGD is exactly the proximal gradient method. Past 2/β the mapping could point away from them.
    A method with claims is held to them at its own rate, so that is left as it is.
    """
    rates = [settings[name] for name in RATE_NAMES if settings.get(name) is not None]
    if not rates or callable(rates[0]):
        return 1 / f.beta
    return jnp.minimum(rates[0], 2 / f.beta) if f.has("smooth") and not f.claims else rates[0]


def _states_of_type(state: State, types: StateTypes) -> list[State]:
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, types))
    return [node for node in nodes if isinstance(node, types)]


def has_state(state: State, types: StateTypes) -> bool:
    """Whether a state of one of these types is nested anywhere in `state`."""
    return bool(_states_of_type(state, types))


def _first_lookahead_state(
    transformation: optax.GradientTransformation, state: State, params: Params, f: Oracle
) -> State:
    """The first state of a transformation with a lookahead in it, given its `state` for the plain parameters.

    What follows a lookahead in a chain works on fast and slow parameters together, and what precedes it on one set.
    """
    paired = optax.LookaheadParams(params, params)
    value = jnp.zeros((), f.layout.flatten(params).dtype)
    try:
        jax.eval_shape(lambda: _update(transformation, params, state, paired, value, f))
    except TypeError, ValueError:
        return transformation.init(paired)
    return state


def _lookahead_step(
    transformation: optax.GradientTransformation, state: State, flat: Any, f: Oracle
) -> tuple[Vector, _Carried]:
    """Takes the gradient at the fast parameters, and reports the slow ones. `flat` has both as vectors."""
    params: Params = optax.LookaheadParams(f.layout.unflatten(flat.fast), f.layout.unflatten(flat.slow))
    value, gradient = f.value_and_grad(flat.fast)
    updates, state = _update(transformation, f.layout.unflatten(gradient), state, params, value, f)
    params = optax.apply_updates(params, updates)
    fast = f.layout.flatten(params.fast)
    slow = f.layout.flatten(params.slow)
    return slow, _Carried(state, optax.LookaheadParams(fast, slow))


def _averaged(params: Params, state: State) -> Params:
    """The parameters, where those under a schedule-free optimiser are replaced by their averages."""

    def is_masked(node: object) -> bool:
        return isinstance(node, optax.MaskedNode)

    tree: Any = jax.tree.structure(params)
    leaves = jax.tree.leaves(params)
    for averaging in _states_of_type(state, optax.contrib.ScheduleFreeState):
        z_leaves, z_tree = jax.tree.flatten(averaging.z, is_leaf=is_masked)
        if tree != z_tree:  # A wrapper has rearranged the parameters, and only it knows how.
            continue
        for index, z in enumerate(z_leaves):
            if not is_masked(z) and z.shape == leaves[index].shape:
                leaf_state = averaging._replace(z=z)
                leaves[index] = optax.contrib.schedule_free_eval_params(leaf_state, leaves[index])
    return tree.unflatten(leaves)


def _is_made_by(function: Callable[..., Any], factory: Factory) -> bool:
    """Whether the function is one of those that `factory` defines in its body."""
    code = getattr(function, "__code__", None)
    if code is None:
        return False
    constants = inspect.unwrap(factory).__code__.co_consts
    return any(code is constant for constant in constants)


def _final_search(update: Callable[..., Any], state: State) -> State | None:
    """The state of the line search that ends the transformation, or None if it is not known to end in one.

    Only then is the next iterate the point where the search ended. A chain hands each member the parameters and the
    loss unchanged. Any other wrapper may alter those, or the search's step.
    """
    if _is_made_by(update, optax.chain):
        members = inspect.getclosurevars(update).nonlocals.get("update_fns")
        if not members:
            return None
        return _final_search(members[-1], state[-1])
    for search in (optax.scale_by_zoom_linesearch, optax.scale_by_backtracking_linesearch):
        if _is_made_by(update, search):
            return state
    return None


def _evaluate(point: Vector, search: State | None, f: Oracle) -> tuple[Scalar, Vector]:
    """The value and gradient, taken from the state of a line search that ended at `point` if there is one."""
    if search is None or search.grad is None or not f.has("exact_gradients"):
        return f.value_and_grad(point)
    is_known = jnp.isfinite(search.value)
    if isinstance(search, optax.ScaleByBacktrackingLinesearchState):
        # After an infinite error it stays where it was, yet stores the value and gradient of its last trial.
        is_known &= jnp.isfinite(search.info.decrease_error)
    value = search.value.astype(point.dtype)
    gradient = f.layout.flatten(search.grad)
    return jax.lax.cond(is_known, lambda: (value, gradient), lambda: f.value_and_grad(point))


def _update(
    transformation: optax.GradientTransformation,
    gradient: Params,
    state: State,
    params: Params,
    value: Scalar,
    f: Oracle,
) -> tuple[Params, State]:
    """Calls `update` with the first set of extra arguments that it accepts."""

    def value_fn(params: Params) -> Scalar:
        return f(f.layout.flatten(params))

    def grad_fn(params: Params, *_: object) -> Params:
        flat_gradient = f.grad(f.layout.flatten(params))
        return f.layout.unflatten(flat_gradient)

    usual: dict[str, Any] = {"value": value, "grad": gradient, "value_fn": value_fn}
    attempts = [usual, {}, usual | {"obj_fn": value_fn}, {"grad_fn": grad_fn}, {"value": value}]
    failures = []
    for extra_arguments in attempts:
        try:
            return transformation.update(gradient, state, params, **extra_arguments)
        except jax.errors.JAXTypeError:
            raise
        except (TypeError, ValueError) as error:
            failures.append(error)
    # A complaint about the extra arguments would hide the real fault.
    for failure in failures:
        if "unexpected keyword" not in str(failure):
            raise failure
    raise failures[0]
