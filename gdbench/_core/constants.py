"""A problem's constants: how each was obtained, and how exactly it is known."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import Field

from gdbench._support.validation import Count, NonNegative, Positive, Real, checked, validated
from gdbench.errors import InputError

Source = Literal["exact", "bound", "declared", "estimated"]

# The constants that a problem can declare, each with the type that validates it.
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

    def __new__(cls, value: float, source: Source = "declared", uncertainty: float = 0.0) -> Constant:
        constant = super().__new__(cls, value)
        constant.source = source
        constant.uncertainty = uncertainty
        return constant


@validated
def about(value: Real, digits: Count | None = None) -> Constant:
    """A constant that is known to a few digits, and may be off by one unit in the last of them.

    A curvature constant moves to the safe end of that range: `beta` up, and `mu`, `pl` and `min_curvature` down.
    `f_star` keeps its value, and the checks allow for the range.

    Args:
        value: The constant, rounded or cut short.
        digits: How many significant digits are known. By default those of `value`, without any zeros at its end.

    >>> import gdbench as gb
    >>> gb.about(87.9458).uncertainty
    0.0001
    >>> gb.about(1200, digits=3).uncertainty
    10.0
    """
    if value == 0:
        raise InputError("0 has no significant digits. Declare it as a plain 0.")
    typed = Decimal(repr(value)).normalize()
    known_digits = digits or len(typed.as_tuple().digits)
    last_place = typed.adjusted() - known_digits + 1
    return Constant(value, uncertainty=float(Decimal(10) ** last_place))


def as_constant(name: str, given: Any) -> Constant | None:
    """Validates a declared constant. A curvature that is known to a few digits moves to the safe end of its range."""
    if isinstance(given, Mapping) and "about" in given:
        given = _about_from_suite(given)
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
    if name == "pl" and least == 0:  # mu = 0 still declares convexity, but pl = 0 declares nothing.
        return None
    return Constant(least, source)


def _about_from_suite(table: Mapping[str, Any]) -> Constant:
    """A suite file writes `about(1.5, digits=3)` as `{about = 1.5, digits = 3}`."""
    arguments = {}
    for key, value in table.items():
        parameter = "value" if key == "about" else key
        arguments[parameter] = value
    return about(**arguments)
