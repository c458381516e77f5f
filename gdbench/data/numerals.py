"""Columns of Arrow text to floats, with a decimal point or a decimal comma."""

import contextlib
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdbench.data.arrays import Origin
from gdbench.data.cells import MISSING_NUMBER, shown

_NUMBER = r"^[-+]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity)$"
_SPACES = " \u00a0\u202f"
_OTHER = {".": ",", ",": "."}


class Notation(NamedTuple):
    """The decimal mark, and whether the other mark and spaces may group thousands."""

    mark: str
    grouped: bool


def trimmed(cells: Any) -> Any:
    return pc.utf8_trim(cells, f'{_SPACES}\t\n"')


def _thousands(mark: str, fraction: str = "?") -> str:
    return f"^[-+−]?[1-9][0-9]{{0,2}}([{_OTHER[mark]}{_SPACES}][0-9]{{3}})+([{mark}][0-9]*){fraction}$"


def _any(mask: Any) -> bool:
    return bool(pc.any(mask).as_py())


def find_notation(columns: dict[str, Any], origin: Origin, separator: str) -> Notation:
    """The notation that some cell proves, as 1,5 and 1,500.5 do. 1,500 alone proves nothing."""
    text = {label: cells for label, cells in columns.items() if not isinstance(cells, np.ndarray)}
    commas = {label: cells for label, cells in text.items() if _any(pc.match_substring(cells, ","))}
    for mark in ".,":
        if any(_any(pc.match_substring_regex(cells, _thousands(mark, ""))) for cells in commas.values()):
            return Notation(mark, grouped=True)
    # Semicolons suggest a locale that writes a thousand as 1.000.
    for mark, candidates in ((",", commas), (".", text if separator == ";" else {})):
        doubt = None
        for label, cells in candidates.items():
            marked = pc.match_substring_regex(cells, f"^[-+−]?[0-9]*[{mark}][0-9][0-9{mark}]*([eE].*)?$")
            if _any(pc.and_not(marked, pc.match_substring_regex(cells, _thousands(_OTHER[mark])))):
                return Notation(mark, grouped=False)
            if not doubt and _any(marked) and (mark == "," or not pc.all(marked).as_py()):
                row = pc.index(marked, True).as_py()
                cause = f"the {mark!r} in {shown(cells[row])} may mark decimals or thousands."
                doubt = origin.error(row, label, f'{cause} Give the decimal mark: decimal="," or decimal=".".')
        if doubt:
            raise doubt
    return Notation(".", grouped=False)


def to_floats(cells: Any, notation: Notation) -> tuple[np.ndarray, np.ndarray]:
    """The cells as floats, with NaN where missing, and the rows that hold something else."""
    no_rows = np.empty(0, int)
    if isinstance(cells, np.ndarray):
        return cells, no_rows
    original = cells
    if notation.grouped:
        plain = pc.replace_substring_regex(cells, f"[{_OTHER[notation.mark]}{_SPACES}]", "")
        cells = pc.if_else(pc.match_substring_regex(cells, _thousands(notation.mark)), plain, cells)
    if notation.mark == ",":
        # Doubling a point spoils the number, so that 1.234 is not read as a decimal beside 1,5.
        cells = pc.replace_substring(pc.replace_substring(cells, ".", ".."), ",", ".")
    with contextlib.suppress(pa.ArrowInvalid):
        # A cast that fails is slow, and a few cells usually show that it will.
        cells[:50].cast(pa.float64())
        return np.asarray(cells.cast(pa.float64())), no_rows
    cells = pc.replace_substring(pc.utf8_lower(cells), "−", "-")
    cells = pc.coalesce(pc.index_in(cells, pa.array(["false", "true"])).cast(pa.string()), cells)
    valid = pc.match_substring_regex(cells, _NUMBER)
    known = pc.or_(valid, pc.is_in(pc.utf8_lower(original), pa.array(MISSING_NUMBER)))
    values = pc.if_else(valid, pc.utf8_ltrim(cells, "+"), "nan").cast(pa.float64())
    return np.asarray(values), np.flatnonzero(~np.asarray(known))
