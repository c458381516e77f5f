"""Argument types that several families share."""

import os
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from jaxtyping import Float
from pydantic import AfterValidator

from gdbench._core.problem import as_parameters
from gdbench._support.validation import Real
from gdbench.errors import InputError


def _refuse_several_sources(source: Any) -> Any:
    if isinstance(source, list) and all(isinstance(item, str | os.PathLike | Mapping) for item in source):
        raise ValueError("Input should be one source, not a list of them")
    return source


def _refuse_list(held_out: Any) -> Any:
    if isinstance(held_out, list):
        raise ValueError("Input should be a share of the rows or one source, such as an (X, y) tuple, and not a list")
    return held_out


# Whatever `gdbench.data` reads. A list of sources is invalid, which makes a suite take it as a grid.
Source = Annotated[Any, AfterValidator(_refuse_several_sources)]
# A share of the rows, or a second source. Here too a suite takes a list as a grid.
HeldOut = Annotated[Any, AfterValidator(_refuse_list)]
Vector = list[Real] | np.ndarray


def as_vector(name: str, value: float | Vector, dim: int | None = None) -> Float[np.ndarray, " dim"]:
    """A finite float64 vector. When `dim` is given, one number stands for that many copies of it."""
    vector = as_parameters(name, np.asarray(value))
    if dim is not None and vector.ndim == 0:
        return np.full(dim, vector)
    if vector.ndim != 1 or dim not in (None, len(vector)):
        raise InputError(f"{name} must be a vector of {dim or 'real'} numbers, and its shape is {vector.shape}.")
    return vector
