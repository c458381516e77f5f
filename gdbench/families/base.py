"""What every family shares: registration, validation, naming, and the options that all of them take."""

import dataclasses
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, ParamSpec, TypedDict, Unpack

import numpy as np
from pydantic import WrapValidator

from gdbench._core.constants import Constant
from gdbench._core.problem import Problem, as_parameters
from gdbench._support.validation import NonNegative, Positive, Real, checked_call
from gdbench.data import Dataset
from gdbench.errors import InputError

P = ParamSpec("P")

# Validation would turn `about(...)` into a plain float. The Problem checks it, and its form in a suite file.
_keeping_digits = WrapValidator(lambda value, check: value if isinstance(value, Constant | dict) else check(value))

FAMILIES: dict[str, Callable[..., Problem]] = {}


class Common(TypedDict, total=False):
    """Options of every family. `beta`, `mu` and `f_star` replace the family's own, as declared constants."""

    name: str
    x0: Any
    noise: NonNegative
    beta: Annotated[Positive | Literal["estimate"] | None, _keeping_digits]
    mu: Annotated[NonNegative | None, _keeping_digits]
    f_star: Annotated[Real | None, _keeping_digits]


def family(build: Callable[P, Problem]) -> Callable[P, Problem]:
    """Registers a family, validates its arguments, and names its problems after them."""

    @functools.wraps(build)
    def call(*args: P.args, **kwargs: P.kwargs) -> Problem:
        given = checked_call(build, args, kwargs)
        parameters = {key: shown for key, value in given.items() if (shown := _shown(value)) is not None}
        words = (
            f"{key}={value:g}" if isinstance(value, float) else f"{key}={value}" for key, value in parameters.items()
        )
        label = ", ".join(words).removeprefix("data=").removeprefix("matrix=")
        name = given.pop("name", "") or (f"{build.__name__}({label})" if label else build.__name__)
        problem = build(**given)  # type: ignore[call-arg]
        parameters.pop("name", None)
        return dataclasses.replace(problem, name=name, family=build.__name__, parameters=parameters)

    FAMILIES[build.__name__] = call
    return call


def _shown(value: Any) -> Any:
    """An argument as it appears in a problem's name, or None if it is too large to show."""
    if isinstance(value, str | os.PathLike):
        return Path(value).name
    if isinstance(value, Dataset):
        return value.name
    if isinstance(value, bool | int | float):
        return value
    if isinstance(value, list | tuple | dict) and len(value) <= 6:
        items = value.items() if isinstance(value, dict) else (("", item) for item in value)
        parts = [f"{key} {item}".strip() for key, item in items if isinstance(item, str | int | float)]
        return f"[{', '.join(parts)}]" if len(parts) == len(value) else None
    return None


def gaussian_start(centre: np.ndarray, scale: float, seed: int) -> np.ndarray:
    """Bind the first two arguments with `functools.partial` to get a problem's `start`."""
    # The extra word keeps starts independent of the instances that are drawn from the same seed.
    return centre + scale * np.random.default_rng([seed, 1]).standard_normal(centre.shape)


def with_options(problem: Problem, **options: Unpack[Common]) -> Problem:
    """The last line of every family."""
    changes: dict[str, Any] = dict(options)
    if (x0 := changes.pop("x0", None)) is not None:
        flat = problem.layout.flatten(as_parameters("x0", x0), np)
        if flat.size not in (1, problem.dim):
            raise InputError(f"x0 has {flat.size} numbers, and the problem has {problem.dim}.")
        changes |= {"x0": problem.layout.unflatten(np.broadcast_to(flat, problem.dim)), "start": None}
    return dataclasses.replace(problem, **changes)
