"""Checks on numbers that are already in memory. Every source ends up here."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdbench.data.cells import MISSING, is_number, is_word, listed, shown
from gdbench.errors import InputError, unknown

Column = int | str


def counted_from_zero(row: int) -> str:
    return f"row {row} (from 0)"


@dataclass(frozen=True)
class Origin:
    """Where values came from, so that a message can point at one of them."""

    name: str
    row: Callable[[int], str] = counted_from_zero
    feature: Callable[[int], str] = "column {}".format
    target: str = "the target"

    def error(self, row: int, column: str, cause: str) -> InputError:
        return InputError(f"{self.name}, {self.row(row)}, {column}: {cause}")


def is_sparse(value: object) -> bool:
    """Answers without importing SciPy: a sparse matrix can only exist once it is imported."""
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value)


def as_floats(value: Any, name: str) -> Any:
    """A float64 array, or a csr_array with sorted, unique entries."""
    try:
        if np.iscomplexobj(value):
            raise TypeError("it is complex")
        if is_sparse(value):
            from scipy.sparse import csr_array

            matrix = csr_array(value, dtype=np.float64, copy=True)
            matrix.sum_duplicates()
            return matrix
        if isinstance(value, np.ma.MaskedArray):
            value = np.ma.filled(value.astype(np.float64), np.nan)
        return np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of real numbers ({error}).") from None


def find(matrix: Any, test: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, ...]:
    """The rows and columns of the stored entries that pass `test`, in reading order."""
    if not is_sparse(matrix):
        found = test(matrix)
        return np.nonzero(found if found.any() else found[:0])
    entries = np.flatnonzero(test(matrix.data))
    return np.searchsorted(matrix.indptr, entries, side="right") - 1, matrix.indices[entries]


def as_target(values: Any, origin: Origin) -> np.ndarray:
    """Numbers with NaN where one is missing, or text labels with "" there."""
    array = np.asarray(values)
    if array.dtype.kind not in "OUST":
        return as_floats(values, f"{origin.name}: the target")
    labels, first, inverse, counts = np.unique(
        np.char.strip(np.array(array.tolist(), dtype=str)),
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    numbers = np.array([is_number(label) for label in labels], dtype=bool)
    words = np.array([is_word(label) for label in labels], dtype=bool)
    if not words.any():
        try:
            return np.where(numbers, labels, "nan").astype(np.float64)[inverse]
        except ValueError:
            pass
    # Among numbers, a word that occurs once is a slip; as a class of its own it would go unnoticed.
    stray = first[words & (counts == 1)]
    if stray.size and counts[numbers].sum() > counts[words].sum():
        row = stray.min()
        raise origin.error(row, origin.target, f"{shown(array[row])} is not a number, as the others are.")
    absent = np.isin(np.char.lower(labels), MISSING)[inverse]
    if array.dtype.kind == "O":
        absent |= np.array([value is None for value in array], dtype=bool)
    return np.where(absent, "", labels[inverse])


def complete_rows(X: Any, y: np.ndarray, origin: Origin, missing: str) -> tuple[Any, np.ndarray]:
    """Refuses infinite values, and refuses or drops the rows with a missing one."""
    if 0 in X.shape:
        raise InputError(f"{origin.name} has no {'rows' if X.shape[0] == 0 else 'feature columns'}.")
    numbers = np.where(y == "", np.nan, 0.0) if y.dtype.kind == "U" else y

    def places(test: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, str]:
        rows, columns = find(X, test)
        affected = np.union1d(rows, np.flatnonzero(test(numbers))) if rows.size else test(numbers).nonzero()[0]
        return affected, origin.feature(columns[0]) if rows.size and rows[0] == affected[0] else origin.target

    rows, column = places(np.isinf)
    if rows.size:
        raise origin.error(rows[0], column, "the value is infinite. Correct it or remove the row.")
    rows, column = places(np.isnan)
    if not rows.size:
        return X, y
    if rows.size == len(y):
        raise origin.error(rows[0], column, "the value is missing or NaN, and no row is complete.")
    if missing != "drop":
        raise origin.error(
            rows[0],
            column,
            f'the value is missing or NaN. Fill it in, or set missing="drop" to leave out '
            f"the incomplete rows ({rows.size:,} of {len(y):,}).",
        )
    kept = np.delete(np.arange(len(y)), rows)
    return X[kept], y[kept]


def position(column: Column, names: Sequence[str], count: int, source: str) -> int:
    """A column's position from its name or its position. `names` is empty when columns have none."""
    if isinstance(column, int):
        if not -count <= column < count:
            raise InputError(f"{source} has no column {column}: positions run from 0 to {count - 1}.")
        return column % count
    if not names:
        raise InputError(
            f"{source} has no column names, so give {column!r} by its position from 0, "
            "or set header=True if its first row holds them."
        )
    loose = [i for i, name in enumerate(names) if _folded(name) == _folded(column)]
    matches = [i for i in loose if names[i] == column] or loose
    if not matches:
        raise InputError(f"{source}: {unknown('column', column, names[:200])}")
    if len(matches) > 1:
        raise InputError(f"{source}: columns {listed(matches)} are all named {column!r}. Give a position.")
    return matches[0]


def _folded(name: str) -> str:
    return " ".join(name.split()).casefold()
