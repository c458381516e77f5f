"""Columns, from a table file or a DataFrame, to features and a target."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from gdbench.data.arrays import Column, Origin, as_target, position
from gdbench.data.cells import is_word, shown
from gdbench.data.numerals import Notation, find_notation, to_floats, trimmed
from gdbench.errors import InputError

# What pandas calls its own index when it reads back a file that it wrote.
_SAVED_INDEX = re.compile(r"Unnamed: 0(\.\d+)*")


@dataclass(frozen=True)
class Table:
    """Each column is a float array or Arrow text. `names` is empty when there is no header."""

    names: list[str]
    columns: list[Any]
    origin: Origin
    separator: str = ""


def from_frame(frame: Any, origin: Origin) -> Table:
    columns = [
        series.to_numpy(np.float64, na_value=np.nan)
        if series.dtype.kind in "biuf"
        else trimmed(pa.array(series.astype("string").fillna(""), pa.string()))
        for _, series in frame.items()
    ]
    return Table([str(name) for name in frame.columns], columns, origin)


def split(
    table: Table, target: Column | np.ndarray | None, drop: Sequence[Column], decimal: str | None
) -> tuple[np.ndarray, np.ndarray, Origin]:
    """Features, target and their origin. `target` is a column, None for the last, or the values."""
    names, columns, origin = table.names, table.columns, table.origin
    while names and _SAVED_INDEX.fullmatch(names[0]):
        names, columns = names[1:], columns[1:]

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
    if decimal:
        notation = Notation(decimal, grouped=True)
    else:
        notation = find_notation({label(i): columns[i] for i in used}, origin, table.separator)

    X = np.empty((len(features), len(columns[0])))
    for j, i in enumerate(features):
        X[j], text = to_floats(columns[i], notation)
        if text.size:
            raise _not_a_number(columns[i], text, origin, label(i))
    y = target if isinstance(target, np.ndarray) else _target(columns[chosen], notation, origin)
    return np.ascontiguousarray(X.T), y, replace(origin, feature=lambda j: label(features[j]))


def _target(cells: Any, notation: Notation, origin: Origin) -> np.ndarray:
    y, text = to_floats(cells, notation)
    if not text.size:
        return y
    labels = np.asarray(cells)
    if not any(map(is_word, set(labels))):
        raise _not_a_number(cells, text, origin, origin.target)
    return as_target(labels, origin)


def _not_a_number(cells: Any, rows: np.ndarray, origin: Origin, column: str) -> InputError:
    cell = cells[rows[0]].as_py()
    if re.fullmatch(r"[-+]?[0-9]+[.,\s][0-9.,\s]*", cell):
        fix = 'Use one decimal mark throughout; if the other groups thousands, set decimal="," or ".".'
    elif rows.size == len(cells):
        fix = "Leave the column out with drop=, make it the target with target=, or write it as numbers."
    else:
        fix = "Correct the cell, or remove the row if it is not data."
    return origin.error(rows[0], column, f"{shown(cell)} is not a number. {fix}")
