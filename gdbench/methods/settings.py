"""Checks settings against the signature of another framework's optimiser, and finds the one to tune."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field

from gdbench._core.outcomes import RATE_NAMES
from gdbench._core.problem import Problem
from gdbench._core.settings import Settings, grid, per_problem
from gdbench._support.signatures import signature
from gdbench._support.validation import checked
from gdbench.errors import InputError, unknown

Parameters = Mapping[str, inspect.Parameter]


def without_partial(function: Callable[..., Any]) -> Callable[..., Any]:
    return getattr(function, "func", function)


def label_of(function: Callable[..., Any]) -> str:
    plain = without_partial(function)
    return getattr(plain, "__name__", type(plain).__name__).strip("<>")


def parameters_after(function: Callable[..., Any], skipped: int) -> Parameters:
    """Those of its signature but the first few."""
    return dict(list(signature(function).parameters.items())[skipped:])


def free_rate(function: Callable[..., Any], parameters: Parameters, names: Sequence[str] = RATE_NAMES) -> str | None:
    """The name of the learning rate, unless there is none or a `functools.partial` has fixed it."""
    bound = getattr(function, "keywords", {})
    for key in names:
        if key in parameters and key not in bound:
            return key
    return None


def not_tuned_note(_: Problem) -> str:
    return "not tuned, since it takes no learning_rate"


def first_values(settings: Settings) -> Settings | None:
    """The first point of the grid, or None if a `per_problem` rule has no value until there is a problem."""
    first = grid(settings)[0]
    if any(isinstance(value, per_problem) for value in first.values()):
        return None
    return first


def checked_settings(settings: Settings, parameters: Parameters, label: str) -> Settings:
    """The settings as the factory takes them. An unknown one and an invalid learning rate are refused."""
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    accepted = dict(settings)
    for key, given in settings.items():
        is_misnamed_rate = key in RATE_NAMES and any(name in parameters for name in RATE_NAMES)
        if key not in parameters and (is_misnamed_rate or not takes_any):
            raise unknown(f"setting of {label}", key, parameters)
        takes_tuple = key in parameters and isinstance(parameters[key].default, tuple)
        if takes_tuple and isinstance(given, list):
            accepted[key] = _as_tuples(given)
        if key in RATE_NAMES:
            _check_rates(key, given)
    return accepted


def _as_tuples(given: list[Any]) -> tuple[Any, ...] | list[tuple[Any, ...]]:
    """A suite file has no tuples, so betas = [0.9, 0.99] is one value, and only a list of lists is a grid."""
    if all(isinstance(item, list | tuple) for item in given):
        return [tuple(item) for item in given]
    return tuple(given)


def _check_rates(key: str, given: Any) -> None:
    for setting in grid({key: given}):
        rate = setting[key]
        if not (callable(rate) or isinstance(rate, per_problem | None)):
            checked(key, rate, Annotated[float, Field(ge=0, strict=True)])


def refuse_missing(settings: Settings, parameters: Parameters, label: str) -> None:
    for key, parameter in parameters.items():
        is_variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        is_required = parameter.default is parameter.empty and not is_variadic
        if is_required and key not in settings:
            raise InputError(f"{label} needs a value for {key}: give it as a setting.")
