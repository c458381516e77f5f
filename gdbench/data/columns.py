"""Columns, from a table file or a DataFrame, to features and a target."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Float

from gdbench.data.arrays import NUMBER_KINDS, Column, Loaded, Origin, Rows, Target, TextColumn, as_target, position
from gdbench.data.cells import MISSING, is_word, shown
from gdbench.data.numerals import Cells, Notation, find_notation, to_floats, trimmed
from gdbench.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

# What pandas calls its own index when it reads back a file that it wrote.
_SAVED_INDEX = re.compile(r"Unnamed: 0(\.\d+)*")


@dataclass(frozen=True)
class Table:
    """Each column is a float array or Arrow text. `names` is empty when there is no header.

    `categorical` has the names of the columns that the source types as categories.
    """

    names: list[str]
    columns: list[Cells]
    origin: Origin
    separator: str = ""
    categorical: Collection[str] = ()


def from_frame(frame: pd.DataFrame, origin: Origin) -> Table:
    names = [str(name) for name in frame.columns]
    columns = [_cells_of(series) for _, series in frame.items()]
    categorical = {str(name) for name, dtype in frame.dtypes.items() if dtype.name == "category"}
    return Table(names, columns, origin, categorical=categorical)


def _cells_of(series: pd.Series) -> Cells:
    if series.dtype.kind in NUMBER_KINDS:
        return series.to_numpy(np.float64, na_value=np.nan)
    if series.dtype == object:
        series = series.map(str, na_action="ignore")  # pandas would decode bytes, which may fail.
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
    text_columns = {}
    for feature, column in enumerate(features):
        cells = columns[column]
        name = names[column] if names else ""
        declared = name in table.categorical
        transposed[feature], unreadable = to_floats(cells, notation)
        if declared or _has_words(cells, unreadable):
            transposed[feature], levels = _coded(cells)
            text_columns[feature] = TextColumn(levels, name or column, declared)
        elif unreadable.size:
            raise _not_a_number(cells, unreadable, origin, label(column))
    X = np.ascontiguousarray(transposed.T)
    origin = replace(origin, feature=lambda feature: label(features[feature]))
    y = target if isinstance(target, np.ndarray) else _target(columns[target_column], notation, origin)
    feature_names = [names[i] for i in features if names]
    return Loaded(X, y, origin, feature_names, text_columns)


def _has_words(cells: pa.StringArray, unreadable: Rows) -> bool:
    """Whether some `unreadable` cell is text, and not just a number in another notation."""
    return unreadable.size > 0 and any(map(is_word, cells.take(unreadable).unique().to_pylist()))


def _coded(cells: pa.StringArray) -> tuple[Float[np.ndarray, " rows"], list[str]]:
    """Each cell's position among the column's sorted levels, with NaN where it is missing, and those levels."""
    levels = sorted(cell for cell in cells.unique().to_pylist() if cell.lower() not in MISSING)
    codes = pc.index_in(cells, pa.array(levels, pa.string()))
    return np.asarray(codes.cast(pa.float64()).fill_null(np.nan)), levels


def _target(cells: Cells, notation: Notation, origin: Origin) -> Target:
    """The column as numbers if it can be read so, and otherwise as text labels."""
    y, unreadable = to_floats(cells, notation)
    if not unreadable.size:
        return y
    if not _has_words(cells, unreadable):
        raise _not_a_number(cells, unreadable, origin, origin.target)
    return as_target(np.asarray(cells), origin)


def _not_a_number(cells: pa.StringArray, rows: Rows, origin: Origin, column: str) -> InputError:
    """The error for the first of the unreadable `rows`, with the likeliest remedy."""
    cell = cells[rows[0]].as_py()
    if re.fullmatch(r"[-+]?[0-9]+[.,\s][0-9.,\s]*", cell):
        fix = 'Use one decimal mark throughout; if the other or a space groups thousands, set decimal="," or ".".'
    else:
        fix = "Correct the cell, or remove the row if it is not data."
    return origin.error(rows[0], column, f"{shown(cell)} is not a number. {fix}")
