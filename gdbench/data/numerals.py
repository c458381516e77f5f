"""Columns of Arrow text to floats, with a decimal point or a decimal comma."""

import contextlib
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Float

from gdbench.data.arrays import Origin, Rows
from gdbench.data.cells import MISSING_NUMBER, shown

# A column of a table: numbers already, or text that is yet to be read.
type Cells = Float[np.ndarray, " rows"] | pa.StringArray

_NUMBER = r"^[-+]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity)$"
_SPACES = " \u00a0\u202f"
_OTHER_MARK = {".": ",", ",": "."}


class Notation(NamedTuple):
    """The decimal mark, and whether the other mark and spaces may group thousands."""

    mark: str
    grouped: bool


def trimmed(cells: pa.StringArray) -> pa.StringArray:
    """The cells without the padding and quotes around them."""
    return pc.utf8_trim(cells, f'{_SPACES}\t\n"')


def any_true(mask: pa.BooleanArray) -> bool:
    return bool(pc.any(mask).as_py())


def _is_grouped(cells: pa.StringArray, mark: str, *, needs_fraction: bool = False) -> pa.BooleanArray:
    """Marks the numbers whose thousands are grouped, such as 1,500 or 1 500.25 if `mark` is a point."""
    whole_part = f"[-+−]?[1-9][0-9]{{0,2}}([{_OTHER_MARK[mark]}{_SPACES}][0-9]{{3}})+"
    fraction = f"([{mark}][0-9]*)"
    if not needs_fraction:
        fraction += "?"
    return pc.match_substring_regex(cells, f"^{whole_part}{fraction}$")


def find_notation(columns: dict[str, Cells], origin: Origin, separator: str) -> Notation:
    """The notation of the whole table, from any cell that can be read in only one way.

    1,5 and 1,500.5 are such cells. 1,500 is not, and a table with only cells like it is refused.
    """
    text = {label: cells for label, cells in columns.items() if not isinstance(cells, np.ndarray)}
    with_commas = {label: cells for label, cells in text.items() if any_true(pc.match_substring(cells, ","))}
    for mark in ".,":
        for cells in with_commas.values():
            if any_true(_is_grouped(cells, mark, needs_fraction=True)):
                return Notation(mark, grouped=True)
    if _marks_decimals(",", with_commas, origin):
        return Notation(",", grouped=False)
    # Semicolons suggest a locale that writes a thousand as 1.000, so there a point may be ambiguous too.
    if separator == ";":
        _marks_decimals(".", text, origin)
    return Notation(".", grouped=False)


def _marks_decimals(mark: str, columns: dict[str, pa.StringArray], origin: Origin) -> bool:
    """Whether some cell shows that `mark` is the decimal mark. Raises if cells with that mark leave it ambiguous."""
    ambiguity = None
    for label, cells in columns.items():
        marked = pc.match_substring_regex(cells, f"^[-+−]?[0-9]*[{mark}][0-9][0-9{mark}]*([eE].*)?$")
        could_be_thousands = _is_grouped(cells, _OTHER_MARK[mark])
        if any_true(pc.and_not(marked, could_be_thousands)):
            return True
        if ambiguity or not any_true(marked):
            continue
        if mark == "." and pc.all(marked).as_py():
            continue  # A point in every cell is taken for a column with three decimal places.
        row = pc.index(marked, True).as_py()
        cause = f"the {mark!r} in {shown(cells[row])} may mark decimals or thousands."
        ambiguity = origin.error(row, label, f'{cause} Give the decimal mark: decimal="," or decimal=".".')
    if ambiguity:
        raise ambiguity
    return False


def _with_decimal_point(cells: pa.StringArray, notation: Notation) -> pa.StringArray:
    """Rewrites numbers with a decimal point and no grouping of thousands."""
    if notation.grouped:
        ungrouped = pc.replace_substring_regex(cells, f"[{_OTHER_MARK[notation.mark]}{_SPACES}]", "")
        cells = pc.if_else(_is_grouped(cells, notation.mark), ungrouped, cells)
    if notation.mark == ",":
        # Doubling a point makes its number invalid, so that 1.234 is not read as a decimal beside 1,5.
        cells = pc.replace_substring(cells, ".", "..")
        cells = pc.replace_substring(cells, ",", ".")
    return cells


def to_floats(cells: Cells, notation: Notation) -> tuple[Float[np.ndarray, " rows"], Rows]:
    """The cells as floats, with NaN where missing, and the rows that are neither a number nor missing."""
    no_rows = np.empty(0, int)
    if isinstance(cells, np.ndarray):
        return cells, no_rows
    text = _with_decimal_point(cells, notation)
    with contextlib.suppress(pa.ArrowInvalid):
        # A cast that fails is slow, so try a few cells before the whole column.
        text[:50].cast(pa.float64())
        return np.asarray(text.cast(pa.float64())), no_rows

    text = pc.replace_substring(pc.utf8_lower(text), "−", "-")
    booleans_as_digits = pc.index_in(text, pa.array(["false", "true"])).cast(pa.string())
    text = pc.coalesce(booleans_as_digits, text)
    is_number = pc.match_substring_regex(text, _NUMBER)
    is_missing = pc.is_in(pc.utf8_lower(cells), pa.array(MISSING_NUMBER))
    readable = np.asarray(pc.or_(is_number, is_missing))
    values = pc.if_else(is_number, pc.utf8_ltrim(text, "+"), "nan").cast(pa.float64())
    return np.asarray(values), np.flatnonzero(~readable)
