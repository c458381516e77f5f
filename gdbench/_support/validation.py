"""Checks keyword arguments against their annotations, so Python calls and suite files share one validation."""

import functools
import inspect
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from gdbench.errors import InputError, unknown

MAX_DIMENSION = 100_000_000
MAX_RUNS = 1_000_000
MAX_STEPS = 1_000_000_000


def _plain_number(value: Any) -> Any:
    """Accepts NumPy and JAX scalars, and refuses True and "3", which pydantic would read as numbers."""
    if getattr(value, "shape", None) == ():
        value = value.item()
    if isinstance(value, bool | str):
        raise ValueError("Input should be a number")
    return value


Real = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_plain_number)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Integer = Annotated[int, BeforeValidator(_plain_number)]
Count = Annotated[Integer, Field(ge=1)]
Seed = Annotated[Integer, Field(ge=0)]
Dimension = Annotated[Count, Field(le=MAX_DIMENSION)]


@functools.cache
def annotations(function: Callable[..., Any]) -> dict[str, Any]:
    """Every keyword that `function` takes and its type, with `**options: Unpack[...]` spelled out."""
    found: dict[str, Any] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        hint = Any if parameter.annotation is parameter.empty else parameter.annotation
        if parameter.kind is not parameter.VAR_KEYWORD:
            found[name] = hint
        elif typing.get_origin(hint) is typing.Unpack:
            found |= typing.get_type_hints(typing.get_args(hint)[0], include_extras=True)
    return found


@functools.cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation, config=ConfigDict(arbitrary_types_allowed=True))


def checked(name: str, value: Any, annotation: Any) -> Any:
    """`value` as the annotation describes it, or an InputError that names the argument."""
    try:
        return _adapter(annotation).validate_python(value)
    except ValidationError as error:
        cause = error.errors()[0]["msg"].removeprefix("Value error, ").replace("Input", "it", 1)
        shown = np.array2string(value, threshold=6) if isinstance(value, np.ndarray) else repr(value)
        raise InputError(f"{name} = {shown[:80]} is not valid: {cause}.") from None


def checked_call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a call by name, each validated."""
    known = annotations(function)
    for key in kwargs:
        if key not in known:
            raise unknown(f"{function.__name__} key", key, known)
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise InputError(f"{function.__name__}: {error}.") from None
    given = dict(zip(known, args, strict=False)) | dict(kwargs)
    return {key: checked(key, value, known[key]) for key, value in given.items()}


def validated[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Makes `function` check its arguments against its annotations."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        return function(**checked_call(function, args, kwargs))  # type: ignore[call-arg]

    return call
