"""The types of the formulas' arguments, and the arithmetic that they share."""

import math
from fractions import Fraction
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from jaxtyping import Float
from pydantic import AfterValidator, Field, PlainValidator, TypeAdapter

from gdbench._support.validation import Count, Positive, Real

VACUOUS = math.inf


def _or_infinite(finite: TypeAdapter, value: object) -> float:
    """Lets infinity through, and checks any other value as `finite` does."""
    if isinstance(value, float) and value == math.inf:
        return math.inf
    return finite.validate_python(value)


Size = Annotated[Count, Field(le=10**300)]
SizeOrInfinite = Annotated[float, PlainValidator(partial(_or_infinite, TypeAdapter(Size)))]
Width = Annotated[float, PlainValidator(partial(_or_infinite, TypeAdapter(Positive)))]
Probability = Annotated[Real, Field(ge=0, le=1)]
Delta = Annotated[Real, Field(gt=0, lt=1)]
Variant = Literal["vapnik", "symmetrisation"]


def _finite_array(value: object) -> Float[np.ndarray, "*shape"]:
    try:
        array = np.asarray(value).astype(float, casting="same_kind")
    except TypeError, ValueError:
        raise ValueError("Input should be an array of real numbers") from None
    if not array.size or not np.isfinite(array).all():
        raise ValueError("Input should be finite, and not empty")
    return array


Array = Annotated[Any, AfterValidator(_finite_array)]


def exact(number: float) -> Fraction:
    """The number as the decimal that was typed. This keeps ceilings right: in floats, ceil(2.1/0.3) is 8."""
    return Fraction(repr(float(number)))


def exp_or_vacuous(exponent: float) -> float:
    """exp(exponent), or a vacuous bound where that would overflow."""
    if exponent < 709:
        return math.exp(exponent)
    return VACUOUS
