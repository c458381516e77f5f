"""What counts as a number or a missing value, and how messages quote them."""

import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Shaped

MISSING = (
    "",
    "?",
    "na",
    "n/a",
    "n.a.",
    "nan",
    "<na>",
    "null",
    "#n/a",
    "#div/0!",
    "#value!",
    "#ref!",
    "#num!",
)
# The extra spellings mean "missing" only in a column of numbers. In a column of text they can be real labels:
# credit data uses + and -, and medical data uses "none".
MISSING_NUMBER = (*MISSING, "none", "missing", "-", "--", ".")

_MAX_SHOWN_CHARACTERS = 40
_MAX_LISTED_VALUES = 12
_DOTTED_DATE = r"[0-9]{1,4}\.[0-9]{1,2}\.[0-9]{1,4}$"
_ANY_NUMBER = re.compile(
    rf"(?!{_DOTTED_DATE})[-+−]?([.,]?[0-9][0-9.,\u00a0\u202f]*(e[-+]?[0-9]+)?|inf|infinity)|true|false", re.IGNORECASE
)


def is_number(cell: str) -> bool:
    """Whether the cell is a number under some choice of decimal mark. A date such as 31.01.2024 is not."""
    return _ANY_NUMBER.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    """Whether the cell is text: neither a number nor a missing value."""
    return cell.lower() not in MISSING_NUMBER and not is_number(cell)


def shown(value: object) -> str:
    """A value as a message quotes it. Long text is cut short."""
    if isinstance(value, float | int | np.number):
        return f"{value:.15g}"
    text = str(value)
    if len(text) > _MAX_SHOWN_CHARACTERS:
        text = text[:_MAX_SHOWN_CHARACTERS] + "…"
    return repr(text)


def listed(values: Sequence[object] | Shaped[np.ndarray, " values"]) -> str:
    """The first few values, as a message lists them."""
    text = ", ".join(map(shown, values[:_MAX_LISTED_VALUES]))
    if len(values) > _MAX_LISTED_VALUES:
        text += ", …"
    return text
