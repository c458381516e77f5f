"""Every optax optimiser by name, set up so that it minimises the problem that it is given."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import optax

from gdbench._core.method import Method
from gdbench._core.problem import Problem
from gdbench._core.settings import per_problem
from gdbench._support.signatures import signature
from gdbench.errors import InputError
from gdbench.methods.optax_adapter import from_optax

_WRAPPER = "it wraps another optimiser. Build it around one, and pass the transformation or a factory for it"
REFUSED = {
    "optax.contrib.dpsgd": "it needs a gradient for each example, and would take the first axis of x for examples",
    "optax.lookahead": _WRAPPER,
    "optax.contrib.mechanize": _WRAPPER,
    "optax.contrib.sam": _WRAPPER,
    "optax.contrib.schedule_free": _WRAPPER,
}
# Names for optax.sgd with these settings.
_VARIANTS: dict[str, dict[str, Any]] = {
    "optax.momentum": {"momentum": 0.9},
    "optax.nesterov": {"momentum": 0.9, "nesterov": True},
}
# What each of these falls back on when no parameter is a matrix.
_ON_VECTORS = {"optax.contrib.muon": "nadamw", "optax.contrib.galore": "adam"}
# These find their own step, and are published with a learning rate of 1.
_PARAMETER_FREE = [f"optax.contrib.{name}" for name in ("cocob", "dadapt_adamw", "dog", "dowg", "prodigy")]
_SCALED_BY_X = ("optax.fromage", "optax.adafactor")
_MINIMUM = per_problem(lambda p: float(p.f_star))


def _builds_an_optimiser(name: str, value: object) -> bool:
    is_function = isinstance(value, functools.partial) or inspect.isfunction(value)
    if not is_function or name.startswith(("_", "scale_by")):
        return False
    assert callable(value)
    parameters = signature(value).parameters
    return "learning_rate" in parameters or "max_learning_rate" in parameters


@functools.cache
def factories() -> dict[str, Callable[..., optax.GradientTransformation]]:
    """Every optax function that builds a whole optimiser."""
    found = dict.fromkeys(_VARIANTS, optax.sgd)
    for module in (optax, optax.contrib):
        for name, value in vars(module).items():
            if _builds_an_optimiser(name, value):
                found[f"{module.__name__}.{name}"] = value
    return {name: found[name] for name in sorted(found) if name not in REFUSED}


def _note(name: str, problem: Problem) -> str:
    has_matrix = any(len(shape) == 2 for shape in problem.layout.shapes)
    if name in _ON_VECTORS and not has_matrix:
        return f"the problem has no matrix, so this is {_ON_VECTORS[name]}"
    if name in _SCALED_BY_X and not problem.start_at(0).any():
        return "its step scales with the size of x, so it stalls at the origin"
    return ""


def full_name(name: str) -> str | None:
    """The name under which an optimiser is listed, or None if it is not. ".contrib" may be left out of it."""
    listed = all_names()
    if name in listed:
        return name
    by_short_name = {each.replace(".contrib", ""): each for each in listed}
    return by_short_name.get(name)


def all_names() -> list[str]:
    """The optimisers that run by name, and then those that are refused."""
    return [*factories(), *REFUSED]


def baseline(name: str, /, **settings: Any) -> Method:
    """The optimiser with weight decay off, and with f* in place of an assumed lower bound of 0."""
    if name in REFUSED:
        raise InputError(f"{name} cannot be run by name: {REFUSED[name]}.")
    factory = factories()[name]
    defaults = dict(_VARIANTS.get(name, {}))
    if name in _PARAMETER_FREE:
        defaults["learning_rate"] = 1.0
    for key, parameter in signature(factory).parameters.items():
        if key == "weight_decay" and parameter.default:
            defaults[key] = 0
        if key in ("f_min", "lower_bound"):
            defaults[key] = _MINIMUM
    method = from_optax(factory, **defaults | settings)
    return dataclasses.replace(method, label=name, note=functools.partial(_note, name))
