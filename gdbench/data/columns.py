"""Columns, from a table file or a DataFrame, to features and a target."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from gdbench.data.arrays import NUMBER_KINDS, Column, Loaded, Origin, Rows, Target, as_target, position
from gdbench.data.cells import is_word, shown
from gdbench.data.numerals import Cells, Notation, find_notation, to_floats, trimmed
from gdbench.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

# What pandas calls its own index when it reads back a file that it wrote.
_SAVED_INDEX = re.compile(r"Unnamed: 0(\.\d+)*")


@dataclass(frozen=True)
class Table:
    """Each column is a float array or Arrow text. `names` is empty when there is no header."""

    names: list[str]
    columns: list[Cells]
    origin: Origin
    separator: str = ""


def from_frame(frame: "pd.DataFrame", origin: Origin) -> Table:
    names = [str(name) for name in frame.columns]
    columns = [_cells_of(series) for _, series in frame.items()]
    return Table(names, columns, origin)


def _cells_of(series: "pd.Series") -> Cells:
    if series.dtype.kind in NUMBER_KINDS:
        return series.to_numpy(np.float64, na_value=np.nan)
    text = series.astype("string").fillna("")
    return trimmed(pa.array(text, pa.string()))


def split(table: Table, target: Column | Target | None, drop: Sequence[Column], decimal: str | None) -> Loaded:
    """Splits a table into features and a target. `target` is a column, None for the last, or the values."""
    names, columns, origin = table.names, table.columns, table.origin
    while names and _SAVED_INDEX.fullmatch(names[0]):
        names, columns = names[1:], columns[1:]

    def label(i: int) -> str:
        if names and names[i]:
            return f"column {shown(names[i])}"
        return f"column {i} (from 0)"

    dropped = {position(column, names, len(columns), origin.name) for column in drop}
    used = [i for i in range(len(columns)) if i not in dropped]
    features = list(used)
    if not isinstance(target, np.ndarray) and used:
        target_column = used[-1]
        if target is not None:
            target_column = position(target, names, len(columns), origin.name)
        if target_column in dropped:
            raise InputError(f"{origin.name}: {label(target_column)} is both the target and in drop.")
        features.remove(target_column)
        origin = replace(origin, target=label(target_column))
    if not features:
        raise InputError(f"{origin.name} has no feature columns besides the target.")
    if decimal:
        notation = Notation(decimal, grouped=True)
    else:
        notation = find_notation({label(i): columns[i] for i in used}, origin, table.separator)

    transposed = np.empty((len(features), len(columns[0])))
    for feature, column in enumerate(features):
        transposed[feature], unreadable = to_floats(columns[column], notation)
        if unreadable.size:
            raise _not_a_number(columns[column], unreadable, origin, label(column))
    X = np.ascontiguousarray(transposed.T)
    origin = replace(origin, feature=lambda feature: label(features[feature]))
    if isinstance(target, np.ndarray):
        return Loaded(X, target, origin)
    return Loaded(X, _target(columns[target_column], notation, origin), origin)


def _target(cells: Cells, notation: Notation, origin: Origin) -> Target:
    """The column as numbers if it can be read so, and otherwise as text labels."""
    y, unreadable = to_floats(cells, notation)
    if not unreadable.size:
        return y
    labels = np.asarray(cells)
    if not any(map(is_word, set(labels))):
        raise _not_a_number(cells, unreadable, origin, origin.target)
    return as_target(labels, origin)


def _not_a_number(cells: pa.StringArray, rows: Rows, origin: Origin, column: str) -> InputError:
    """The error for the first of the unreadable `rows`, with the likeliest remedy."""
    cell = cells[rows[0]].as_py()
    if re.fullmatch(r"[-+]?[0-9]+[.,\s][0-9.,\s]*", cell):
        fix = 'Use one decimal mark throughout; if the other groups thousands, set decimal="," or ".".'
    elif rows.size == len(cells):
        fix = "Leave the column out with drop=, make it the target with target=, or write it as numbers."
    else:
        fix = "Correct the cell, or remove the row if it is not data."
    return origin.error(rows[0], column, f"{shown(cell)} is not a number. {fix}")
