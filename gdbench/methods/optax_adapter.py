"""Makes a `Method` of an optax transformation or factory: checks its settings, names it, and decides what to tune."""

import inspect
import traceback
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import optax
from pydantic import StrictBool

from gdbench._core.method import Claims, Method
from gdbench._core.outcomes import RATE_NAMES
from gdbench._core.settings import STAND_IN_RATE, Settings, grid, middles, per_problem
from gdbench._support.signatures import signature
from gdbench._support.validation import checked
from gdbench._tracing.precision import working
from gdbench.errors import InputError, one_line
from gdbench.methods import schedules
from gdbench.methods.optax_steps import LINE_SEARCH_STATES, Adapter, Factory, has_state
from gdbench.methods.settings import (
    checked_settings,
    free_rate,
    label_of,
    not_tuned_note,
    refuse_missing,
    without_partial,
)

# States that say nothing of which optimiser they belong to, and states whose optimiser goes by another name.
_NAMELESS_STATES = ("empty", "schedule", "tuple", "nonetype")
_USUAL_NAMES = {"trace": "momentum", "rms": "rmsprop", "rss": "adagrad"}


class ReturnsMethod(InputError):
    """A factory was expected to return an optax transformation, and returned a `Method`."""


def is_transformation(value: object) -> bool:
    return callable(getattr(value, "init", None)) and callable(getattr(value, "update", None))


def from_optax(
    optimizer: Any, *, name: str = "", claims: Claims | None = None, proximal: bool = False, **settings: Any
) -> Method:
    """A `Method` from an optax factory and its settings, or from a ready transformation.

    A factory that is given no learning rate is tuned, unless it has a line search.

    Args:
        optimizer: A function that returns a transformation, such as `optax.adam`, or a transformation.
        name: Replaces the name under which its runs are reported.
        claims: A built-in method's name, to claim all of its guarantees, or a list of guarantees.
        proximal: Lets it run with a penalty or bounds. It is then fed the gradient mapping in place of the gradient.
        **settings: The factory's arguments. A list is a grid, and `gb.tune` a range to search. `schedule` is
            "cosine", "linear" or "warmup_cosine", whose `warmup` is a share of the run.

    >>> import gdbench as gb
    >>> import optax
    >>> gb.from_optax(optax.adam).tuned
    True
    >>> gb.from_optax(optax.adam, learning_rate=[1e-3, 1e-2]).tuned
    False
    """
    checked("proximal", proximal, StrictBool)
    if is_transformation(optimizer):
        if settings:
            raise InputError(
                f"A ready transformation takes no settings, and got {', '.join(settings)}. Pass its factory instead."
            )
        adapter = Adapter(lambda: optimizer, proximal=proximal)
        return Method(adapter.init, adapter.step, name=name, claims=claims, label=_transformation_label(optimizer))
    if not callable(optimizer):
        raise InputError(f"{optimizer!r} is neither an optax transformation nor a function that returns one.")
    return _from_factory(optimizer, name, claims, proximal, settings)


def _from_factory(factory: Factory, name: str, claims: Claims | None, proximal: bool, settings: Settings) -> Method:
    label = _factory_label(factory)
    parameters = signature(factory).parameters
    settings, schedule = schedules.split(settings, parameters)
    settings = checked_settings(settings, parameters, label)
    bound = getattr(factory, "keywords", {})  # The arguments that a `functools.partial` has fixed.
    rate = free_rate(factory, parameters)
    takes_key = "key" in parameters and "key" not in settings and "seed" not in settings

    # Runs get their rate from tuning and their key from the seed. Until then, any values will do.
    stand_ins: Settings = {}
    if rate:
        stand_ins[rate] = STAND_IN_RATE
    if takes_key:
        stand_ins["key"] = jax.random.key(0)
    refuse_missing(stand_ins | settings, parameters, label)
    transformation = _build_once(factory, label, stand_ins | settings)

    if _has_line_search(transformation) and rate and rate not in settings:
        if parameters[rate].default is inspect.Parameter.empty:
            settings = settings | {rate: 1.0}
        rate = None  # The search chooses the step, so there is nothing to tune.

    note = None
    takes_rate = any(key in parameters for key in RATE_NAMES)
    if not (_is_from_optax(factory) or settings or bound or takes_rate):
        note = not_tuned_note
    scheduled = free_rate(factory, parameters) if schedule else None
    if schedule and (scheduled is None or any(callable(each.get(scheduled)) for each in grid(settings))):
        raise InputError(f"A schedule multiplies a number that is the learning rate, and {label} has none.")
    settings = settings | schedule
    adapter = Adapter(factory, takes_key, scheduled, tuple(schedule), proximal)
    return Method(
        adapter.init, adapter.step, name=name, settings=settings, claims=claims, tune=rate, note=note, label=label
    )


def _is_from_optax(factory: Factory) -> bool:
    module = getattr(without_partial(factory), "__module__", "")
    return module.startswith("optax.")


def _factory_label(factory: Factory) -> str:
    own_name = label_of(factory)
    if not _is_from_optax(factory):
        return own_name
    # optax.nadam, for one, is a partial of adam, so the name that optax exports is the better one.
    for exported_name, value in vars(optax).items():
        if value is factory:
            return f"optax.{exported_name}"
    return f"optax.{own_name}"


def _some_parameters() -> jax.ShapeDtypeStruct:
    """Only a shape, since making an array would compile a program."""
    return jax.ShapeDtypeStruct((2,), jnp.result_type(float))


def _transformation_label(transformation: optax.GradientTransformation) -> str:
    """A name for a ready transformation, from the first scaling rule in its chain."""
    try:
        with working():
            state = jax.eval_shape(transformation.init, {"x": _some_parameters()})
    except Exception:  # It may need parameters of a certain shape.
        return "transformation"
    is_chain = isinstance(state, tuple) and not hasattr(state, "_fields")
    members = state if is_chain else [state]
    for member in members:
        kind = type(member).__name__.removeprefix("ScaleBy").removesuffix("State").lower()
        if isinstance(member, jax.ShapeDtypeStruct):  # A state with no class of its own.
            return "transformation"
        if kind not in _NAMELESS_STATES:
            return _USUAL_NAMES.get(kind, kind)
    return "sgd"


def _build_once(factory: Factory, label: str, settings: Settings) -> optax.GradientTransformation | None:
    """The factory's transformation at its first settings, so that a mistake in it shows before any long work."""
    first = grid(settings)[0] | middles(settings)
    # A `per_problem` rule has no value until there is a problem.
    stand_ins = {key: 0.5 for key, value in first.items() if isinstance(value, per_problem)}
    try:
        with working():
            built = factory(**first | stand_ins)
    except Exception as error:
        if stand_ins:
            return None  # A stand-in value may be what it objects to.
        raise InputError(f"{label} fails{_place_in_factory(error)}: {one_line(error)}") from error
    if is_transformation(built):
        return built
    message = f"{label} must return an optax transformation, and it returned {type(built).__name__}."
    if isinstance(built, Method):
        raise ReturnsMethod(message)
    raise InputError(message)


def _place_in_factory(error: Exception) -> str:
    """The line of the factory that failed. The traceback's first frame is that of its caller."""
    frames = traceback.extract_tb(error.__traceback__)
    if len(frames) < 2:
        return ""
    return f" at {Path(frames[1].filename).name} line {frames[1].lineno}"


def _has_line_search(transformation: optax.GradientTransformation | None) -> bool:
    if transformation is None:
        return False
    try:
        state = jax.eval_shape(transformation.init, _some_parameters())
        return has_state(state, LINE_SEARCH_STATES)
    except Exception:  # It may need a matrix. The run reports whatever is really wrong.
        return False
