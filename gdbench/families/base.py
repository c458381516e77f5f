"""What every family shares: registration, validation, naming, and the options that all of them take."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict, Unpack

import numpy as np
from jaxtyping import Float
from pydantic import BeforeValidator, ValidatorFunctionWrapHandler, WrapValidator

from gdbench._core.constants import Constant, Source
from gdbench._core.problem import Problem, as_parameters
from gdbench._support.validation import NonNegative, Positive, Real, checked_call
from gdbench.data import Dataset
from gdbench.errors import InputError
from gdbench.families.composite.separable import Separable, separable
from gdbench.families.composite.solve import Solver

# Each family by its name. `@family` fills it.
FAMILIES: dict[str, Callable[..., Problem]] = {}

# A longer list or table is left out of a problem's name.
_MOST_ITEMS_SHOWN = 6


def _keep_digits(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    """Lets `about(...)`, and its form in a suite file, through to the Problem, which checks them.

    Validating one here would turn it into a plain float, and lose its uncertainty.
    """
    if isinstance(value, Constant | dict):
        return value
    return validate(value)


def _no_pairs(bounds: object) -> object:
    """SciPy takes a list with a pair for each coordinate. With two coordinates that would pass for (low, high)."""
    if isinstance(bounds, list) and any(isinstance(item, tuple) for item in bounds):
        raise ValueError("write it as (lows, highs), and not as a pair for each coordinate")
    return bounds


class Common(TypedDict, total=False):
    """Options of every family. `beta`, `mu` and `f_star` replace the family's own, as declared constants.

    Only a convex family accepts `l1` and `bounds`.
    """

    name: str
    x0: Any
    l1: NonNegative
    bounds: Annotated[tuple[Any, Any] | None, BeforeValidator(_no_pairs)]
    noise: NonNegative
    monitors: Mapping[str, Callable[..., Any]]
    beta: Annotated[Positive | Literal["estimate"] | None, WrapValidator(_keep_digits)]
    mu: Annotated[NonNegative | None, WrapValidator(_keep_digits)]
    f_star: Annotated[Real | None, WrapValidator(_keep_digits)]


def family[**P](build: Callable[P, Problem]) -> Callable[P, Problem]:
    """Registers a family, validates its arguments, and names its problems after them."""

    @functools.wraps(build)
    def call(*args: P.args, **kwargs: P.kwargs) -> Problem:
        given = checked_call(build, args, kwargs)
        parameters = _shown_arguments(given)
        name = given.pop("name", "") or _automatic_name(build.__name__, parameters)
        problem = build(**given)  # type: ignore[call-arg]
        parameters.pop("name", None)
        return dataclasses.replace(problem, name=name, family=build.__name__, parameters=parameters)

    FAMILIES[build.__name__] = call
    return call


def _automatic_name(family_name: str, parameters: Mapping[str, object]) -> str:
    """Such as `logistic(spam.csv, l2=0.1)`."""
    words = []
    for key, value in parameters.items():
        if isinstance(value, float):
            words.append(f"{key}={value:g}")
        else:
            words.append(f"{key}={value}")
    if not words:
        return family_name
    arguments = ", ".join(words).removeprefix("data=").removeprefix("matrix=")
    return f"{family_name}({arguments})"


def _shown_arguments(given: Mapping[str, object]) -> dict[str, str | float]:
    parameters = {}
    for key, value in given.items():
        shown = _shown(value)
        if key == "bounds" and shown is None and value is not None:
            shown = "by coordinate"
        if shown is not None:
            parameters[key] = shown
    return parameters


def _shown(value: object) -> str | float | None:
    """An argument as it appears in a problem's name, or None if it is too large to show."""
    if isinstance(value, str | os.PathLike):
        return Path(value).name
    if isinstance(value, Dataset):
        return value.name
    if isinstance(value, bool | int | float):
        return value
    if isinstance(value, dict):
        return _shown_items(value.items(), len(value))
    if isinstance(value, list | tuple):
        unlabelled = (("", item) for item in value)
        return _shown_items(unlabelled, len(value))
    return None


def _shown_items(items: Iterable[tuple[str, object]], count: int) -> str | None:
    if count > _MOST_ITEMS_SHOWN:
        return None
    words = []
    for key, item in items:
        if not isinstance(item, str | int | float | None):
            return None
        words.append(f"{key} {item}".strip())
    return f"[{', '.join(words)}]"


def gaussian_start(centre: Float[np.ndarray, "*shape"], scale: float, seed: int) -> Float[np.ndarray, "*shape"]:
    """Bind the first two arguments with `functools.partial` to get a problem's `start`."""
    # Seeding with [seed, 1] keeps starts independent of the instances that are drawn from the same seed.
    generator = np.random.default_rng([seed, 1])
    return centre + scale * generator.standard_normal(centre.shape)


def penalty_of(options: Mapping[str, Any], shape: tuple[int, ...]) -> Separable | None:
    """What `l1` and `bounds` add to a loss whose parameters have this shape, or None if they add nothing."""
    return separable(options.get("l1", 0.0), options.get("bounds"), shape)


def _penalised_fields(problem: Problem, solver: Solver | None, options: Common) -> dict[str, Any]:
    """The fields that `l1` and `bounds` change. The minimum of the sum replaces that of the loss, or None does."""
    if solver is None:
        if penalty_of(options, (problem.dim,)) is None:
            return {}
        raise InputError(
            "l1 and bounds need a convex family, and this one is not convex. To add them all the same, "
            "write its loss as gb.Problem(loss, x0, penalty=gb.penalties.l1(weight, bounds))."
        )
    shape = problem.x0.shape
    penalty = penalty_of(options, shape)
    if penalty is None:
        return {}
    fields: dict[str, Any] = {"penalty": penalty.as_penalty(shape), "x_star": None, "f_star": None}
    minimum = solver(penalty)
    if minimum is not None:
        # The certificate may rest on mu, and is then no surer than mu is.
        source: Source = "estimated" if problem.sources["mu"] == "estimated" else "exact"
        fields["x_star"] = minimum.x.reshape(shape)
        fields["f_star"] = Constant(minimum.value, source)
    return fields


def with_options(problem: Problem, solver: Solver | None = None, /, **options: Unpack[Common]) -> Problem:
    """Applies the options that all families take. Every family ends by calling it.

    A convex family, whose parameters are one array, passes the `solver` that minimises it with `l1` and `bounds`.
    """
    changes = _penalised_fields(problem, solver, options)
    changes |= {key: value for key, value in options.items() if key not in ("l1", "bounds")}
    x0 = changes.pop("x0", None)
    if x0 is not None:
        flat = problem.layout.flatten(as_parameters("x0", x0), np)
        if flat.size not in (1, problem.dim):
            raise InputError(f"x0 has {flat.size} numbers, and the problem has {problem.dim}.")
        changes["x0"] = problem.layout.unflatten(np.broadcast_to(flat, problem.dim))
        changes["start"] = None
    return dataclasses.replace(problem, **changes)
