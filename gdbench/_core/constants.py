"""A problem's constants: how each was obtained, and how exactly it is known."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import Field

from gdbench._support.validation import Count, NonNegative, Positive, Real, checked, validated
from gdbench.errors import InputError

Source = Literal["exact", "bound", "declared", "estimated"]

CONSTANTS: dict[str, Any] = {
    "beta": Positive,
    "mu": NonNegative,
    "f_star": Real,
    "pl": Positive,
    "min_curvature": Annotated[Real, Field(le=0)],
}


class Constant(float):
    """A float that knows how it was obtained, and its `uncertainty` if it is known only to a few digits."""

    source: Source
    uncertainty: float

    def __new__(cls, value: float, source: Source = "declared", uncertainty: float = 0.0) -> "Constant":
        constant = super().__new__(cls, value)
        constant.source = source
        constant.uncertainty = uncertainty
        return constant


@validated
def about(value: Real, digits: Count | None = None) -> Constant:
    """A constant that is known to a few digits, and may be off by one unit in the last of them.

    Args:
        value: The constant, rounded or cut short.
        digits: How many significant digits are known. By default those of `value`, without any zeros at its end.

    >>> about(87.9458).uncertainty
    0.0001
    """
    if value == 0:
        raise InputError("0 has no significant digits. Declare it as a plain 0.")
    typed = Decimal(repr(value)).normalize()
    known_digits = digits or len(typed.as_tuple().digits)
    last_place = typed.adjusted() - known_digits + 1
    return Constant(value, uncertainty=float(Decimal(10) ** last_place))


def as_constant(name: str, given: Any) -> Constant | None:
    """A checked constant. One for the curvature that is known to a few digits moves to the safe end of its range."""
    if isinstance(given, Mapping) and "about" in given:  # A suite file's way to write `about`.
        given = about(**{"value" if key == "about" else key: value for key, value in given.items()})
    if given is None:
        return None
    value = checked(name, given, CONSTANTS[name])
    source: Source = getattr(given, "source", "declared")
    uncertainty = getattr(given, "uncertainty", 0.0)
    if name == "f_star":
        return Constant(value, source, uncertainty)
    if name == "beta":
        return Constant(value + uncertainty, source)
    if name == "min_curvature":
        return Constant(value - uncertainty, source)
    least = max(value - uncertainty, 0.0)
    return None if name == "pl" and least == 0 else Constant(least, source)
