"""What counts as a number or a missing value, and how messages quote them."""

import re
from collections.abc import Sequence

import numpy as np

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
# Among text labels these are labels: credit data uses + and -, and medical data "none".
MISSING_NUMBER = (*MISSING, "none", "missing", "-", "--", ".")

_ANY_NUMBER = re.compile(
    r"[-+−]?([.,]?[0-9][0-9.,\u00a0\u202f]*(e[-+]?[0-9]+)?|inf|infinity)|true|false", re.IGNORECASE
)


def is_number(cell: str) -> bool:
    """Whether the cell is a number under some choice of decimal mark."""
    return _ANY_NUMBER.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    return cell.lower() not in MISSING_NUMBER and not is_number(cell)


def shown(value: object) -> str:
    if isinstance(value, float | int | np.number):
        return f"{value:.15g}"
    text = str(value)
    return repr(text if len(text) <= 40 else text[:40] + "…")


def listed(values: Sequence[object] | np.ndarray) -> str:
    return ", ".join(map(shown, values[:12])) + (", …" if len(values) > 12 else "")
