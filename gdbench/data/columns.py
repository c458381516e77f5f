"""Named columns, from a table file or a DataFrame, to features and a target."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdbench.data.arrays import Column, Origin, as_floats, as_target, position
from gdbench.data.cells import BOOLEANS, MISSING_NUMBER, NUMBER, shown
from gdbench.errors import InputError

_PADDING = ' \t\n"\u00a0\u202f'
_WITH_COMMA = r"^[-+−]?[0-9.]*,[0-9][0-9.,]*([eE][-+]?[0-9]+)?$"
_GROUPED = r"^[-+]?[1-9][0-9]{{0,2}}([{0} \x{{a0}}\x{{202f}}][0-9]{{3}})+([{1}][0-9]*)?$"


def trimmed(cells: Any) -> Any:
    return pc.utf8_trim(cells, _PADDING)


def frame_columns(frame: Any) -> tuple[list[str], list[Any]]:
    """A DataFrame's names, and its columns as floats or as Arrow text."""
    columns = [
        series.to_numpy(np.float64, na_value=np.nan)
        if series.dtype.kind in "biuf"
        else trimmed(pa.array(series.astype("string").fillna(""), pa.string()))
        for _, series in frame.items()
    ]
    return [str(name) for name in frame.columns], columns


def split_columns(
    names: Sequence[str],
    columns: Sequence[Any],
    origin: Origin,
    *,
    target: Column | np.ndarray | None,
    drop: Sequence[Column],
    decimal: str | None,
) -> tuple[np.ndarray, np.ndarray, Origin]:
    """Features, target and their origin. `target` is a column, None for the last, or the values themselves."""
    if any(index := [bool(re.fullmatch(r"Unnamed: 0(\.\d+)*", name)) for name in names]):
        # pandas gives this name to its own index when it reads a file back.
        names, columns = (
            [x for x, gone in zip(xs, index, strict=True) if not gone] for xs in (names, columns)
        )

    def label(i: int) -> str:
        return f"column {shown(names[i])}" if names and names[i] else f"column {i} (from 0)"

    dropped = {position(column, names, len(columns), origin.name) for column in drop}
    used = [i for i in range(len(columns)) if i not in dropped]
    features = list(used)
    if not isinstance(target, np.ndarray) and used:
        chosen = used[-1] if target is None else position(target, names, len(columns), origin.name)
        if chosen in dropped:
            raise InputError(f"{origin.name}: {label(chosen)} is both the target and in drop.")
        features.remove(chosen)
        origin = replace(origin, target=label(chosen))
    if not features:
        raise InputError(f"{origin.name} has no feature columns besides the target.")
    mark = decimal or _decimal_mark({label(i): columns[i] for i in used}, origin)

    if isinstance(target, np.ndarray):
        y = target
    else:
        y, text = _numbers(columns[chosen], mark, grouped=bool(decimal))
        if text.size:
            y = as_target(columns[chosen].to_numpy(zero_copy_only=False), origin)
            if y.dtype.kind != "U":
                raise _not_a_number(columns[chosen], text, origin, origin.target)
    X = np.empty((len(features), len(y)))
    for j, i in enumerate(features):
        X[j], text = _numbers(columns[i], mark, grouped=bool(decimal))
        if text.size:
            raise _not_a_number(columns[i], text, origin, label(i))
    return np.ascontiguousarray(X.T), y, replace(origin, feature=lambda j: label(features[j]))


def _decimal_mark(columns: dict[str, Any], origin: Origin) -> str:
    """A comma if some number can only be read that way, as 1,5 can and 1,500 cannot."""
    doubt = None
    for label, cells in columns.items():
        if isinstance(cells, np.ndarray) or not pc.any(pc.match_substring(cells, ",")).as_py():
            continue
        commas = pc.match_substring_regex(cells, _WITH_COMMA)
        if pc.any(pc.and_not(commas, pc.match_substring_regex(cells, _GROUPED.format(",", ".")))).as_py():
            return ","
        if not doubt and (row := pc.index(commas, True).as_py()) >= 0:
            cause = f"the comma in {shown(cells[row])} may mark decimals or thousands."
            doubt = row, label, f'{cause} Set decimal="," or decimal=".".'
    if doubt:
        raise origin.error(*doubt)
    return "."


def _numbers(cells: Any, mark: str, *, grouped: bool) -> tuple[np.ndarray, np.ndarray]:
    """The cells as floats, with NaN where missing, and the rows that hold something else."""
    no_rows = np.empty(0, int)
    if isinstance(cells, np.ndarray):
        return as_floats(cells, "a column"), no_rows
    other = "," if mark == "." else "."
    if grouped:
        plain = pc.replace_substring_regex(cells, rf"[{other} \x{{a0}}\x{{202f}}]", "")
        cells = pc.if_else(pc.match_substring_regex(cells, _GROUPED.format(other, mark)), plain, cells)
    if mark == ",":
        # Doubling a point spoils the number, so that 1.234 is not read as a decimal beside 1,5.
        cells = pc.replace_substring(pc.replace_substring(cells, ".", ".."), ",", ".")
    with contextlib.suppress(pa.ArrowInvalid):
        # A cast that fails is slow, and a few cells usually show that it will.
        cells[:50].cast(pa.float64())
        return cells.cast(pa.float64()).to_numpy(zero_copy_only=False), no_rows
    cells = pc.replace_substring(pc.utf8_lower(cells), "−", "-")
    cells = pc.coalesce(pc.index_in(cells, pa.array(BOOLEANS)).cast(pa.string()), cells)
    valid = pc.match_substring_regex(cells, f"^({NUMBER}|[-+]?inf(inity)?)$")
    known = pc.or_(valid, pc.is_in(cells, pa.array([*MISSING_NUMBER, ".."])))
    values = pc.if_else(valid, pc.utf8_ltrim(cells, "+"), "nan").cast(pa.float64())
    return values.to_numpy(zero_copy_only=False), np.flatnonzero(~known.to_numpy(zero_copy_only=False))


def _not_a_number(cells: Any, rows: np.ndarray, origin: Origin, column: str) -> InputError:
    cell = cells[rows[0]].as_py()
    if re.fullmatch(r"[-+]?[0-9]+[.,\s][0-9.,\s]*", cell):
        fix = 'Use one decimal mark throughout; with decimal="," or "." set, the other may group thousands.'
    elif rows.size == len(cells):
        fix = (
            "Leave the column out with drop=, make it the target with target=, or write it as plain numbers."
        )
    else:
        fix = "Correct the cell, or remove the row if it is not data."
    return origin.error(rows[0], column, f"{shown(cell)} is not a number. {fix}")
