"""Names and numbers as a reader sees them, in every output."""

import math
import re
from collections.abc import Iterable
from numbers import Integral, Real

import pandas as pd

from gdbench.errors import printable

MISSING = "–"


def number(value: float) -> str:
    """Three significant digits, but whole numbers below a million in full."""
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    if 999.5 <= abs(value) < 1e6:
        return f"{value:,.0f}"
    text = f"{value:.2e}" if 0 < abs(value) < 1e-3 else f"{value:.3g}"
    return re.sub(r"\.?0*e\+?(-?)0*", r"e\1", text)


def cell(value: object) -> str:
    """Any value of a table."""
    if isinstance(value, str):
        return printable(value)
    if pd.isna(value):
        return MISSING
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{value:,}"
    return number(float(value)) if isinstance(value, Real) else printable(str(value))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: Iterable[str], most: int = 3) -> str:
    """The first few names, and how many more there are."""
    names = list(dict.fromkeys(names))
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
