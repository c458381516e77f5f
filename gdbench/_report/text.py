"""Names and numbers as a reader sees them, in every output."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral, Real

import pandas as pd

from gdbench.errors import printable

MISSING = "–"
COLUMN_GAP = "  "
_LONGEST_STEM = 100


def number(value: float) -> str:
    """Three significant digits, but whole numbers below a million in full."""
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    if 999.5 <= abs(value) < 1e6:
        return f"{value:,.0f}"
    if 0 < abs(value) < 1e-3:
        text = f"{value:.2e}"
    else:
        text = f"{value:.3g}"
    return re.sub(r"\.?0*e\+?(-?)0*", r"e\1", text)  # 1.50e-04 becomes 1.5e-4.


def interval(low: float, high: float) -> str:
    """Such as "1.2–3.4". `low` is NaN where there is no interval."""
    if math.isnan(low):
        return MISSING
    return f"{number(low)}–{number(high)}"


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
    if isinstance(value, Real):
        return number(float(value))
    return printable(str(value))


def some(names: Iterable[str], most: int = 3) -> str:
    """The first few distinct names, and how many more there are."""
    names = list(dict.fromkeys(names))
    text = ", ".join(names[:most])
    if len(names) > most:
        text += f" and {len(names) - most:,} more"
    return text


def file_stem(name: str) -> str:
    """A file name that every file system and `\\includegraphics` accept."""
    ascii_name = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    stem = re.sub(r"[^a-z0-9_]+", "-", ascii_name.lower()).strip("-") or "unnamed"
    if len(stem) <= _LONGEST_STEM:
        return stem
    half = _LONGEST_STEM // 2
    return f"{stem[:half]}-{stem[-half:]}"


def table_lines(
    columns: Sequence[Sequence[str]], flush_right: Sequence[bool], width_of: Callable[[str], int]
) -> list[str]:
    """The columns side by side, each padded to its widest text."""
    padded = [_padded(column, right, width_of) for column, right in zip(columns, flush_right, strict=True)]
    return [COLUMN_GAP.join(row).rstrip() for row in zip(*padded, strict=True)]


def _padded(column: Sequence[str], flush_right: bool, width_of: Callable[[str], int]) -> list[str]:
    width = max(map(width_of, column))
    padded = []
    for text in column:
        space = " " * (width - width_of(text))
        padded.append(space + text if flush_right else text + space)
    return padded


def aligned(table: pd.DataFrame) -> str:
    """The table as indented text for a terminal, with its columns aligned on the left."""
    rows = [list(table.columns)]
    for values in table.itertuples(index=False):
        rows.append([_six_digits(value) for value in values])
    columns = list(zip(*rows, strict=True))
    lines = table_lines(columns, flush_right=[False] * len(columns), width_of=len)
    return "\n".join(f"  {line}" for line in lines)


def _six_digits(value: object) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.6g}"
    return str(value)
