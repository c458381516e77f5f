"""Checks on numbers that are already in memory. The data of every source passes through them."""

import contextlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from gdbench._support.machine import require_memory
from gdbench.data.cells import MISSING, is_number, is_word, listed, shown
from gdbench.errors import InputError, unknown

# A Float[np.ndarray, "rows columns"] or a scipy.sparse.csr_array. SciPy is untyped here, and slow to import.
Matrix: TypeAlias = Any
Column = int | str
# A number or a text label for each row.
Target: TypeAlias = Shaped[np.ndarray, " rows"]
Rows: TypeAlias = Int[np.ndarray, " count"]
ElementwiseTest = Callable[[Float[np.ndarray, "*shape"]], Bool[np.ndarray, "*shape"]]

# NumPy's dtype kinds: object, Unicode, bytes and variable-width string; bool, signed, unsigned and float.
TEXT_KINDS = "OUST"
NUMBER_KINDS = "biuf"


def counted_from_zero(row: int) -> str:
    return f"row {row} (from 0)"


@dataclass(frozen=True)
class Origin:
    """Where values came from, so that a message can point at one of them.

    `row` and `feature` turn a position from 0 into words, such as "line 7" or "column 'age'".
    """

    name: str
    row: Callable[[int], str] = counted_from_zero
    feature: Callable[[int], str] = "column {}".format
    target: str = "the target"

    def error(self, row: int, column: str, cause: str) -> InputError:
        return InputError(f"{self.name}, {self.row(row)}, {column}: {cause}")


class Loaded(NamedTuple):
    """What a reader returns, before missing and infinite values are looked for."""

    X: Matrix
    y: Target
    origin: Origin


def is_sparse(value: object) -> bool:
    """Whether `value` is a SciPy sparse matrix. Does not import SciPy: if it is not imported yet, there is none."""
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value)


def as_floats(value: Any, name: str) -> Matrix:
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


def find(matrix: Matrix, test: ElementwiseTest) -> tuple[Rows, ...]:
    """The rows and columns of the stored entries that pass `test`, in reading order."""
    if is_sparse(matrix):
        entries = np.flatnonzero(test(matrix.data))
        rows = np.searchsorted(matrix.indptr, entries, side="right") - 1
        return rows, matrix.indices[entries]
    found = test(matrix)
    if not found.any():  # The usual case, in which `any` is much faster than `nonzero`.
        found = found[:0]
    return np.nonzero(found)


def as_target(values: Any, origin: Origin) -> Target:
    """Numbers with NaN where one is missing, or text labels with "" there."""
    array = np.asarray(values)
    if array.dtype.kind not in TEXT_KINDS:
        return as_floats(values, f"{origin.name}: the target")
    text = np.char.strip(np.array(array.tolist(), dtype=str))
    labels, first_row, label_of_row, counts = np.unique(
        text, return_index=True, return_inverse=True, return_counts=True
    )
    numbers = np.array([is_number(label) for label in labels], dtype=bool)
    words = np.array([is_word(label) for label in labels], dtype=bool)
    if not words.any():
        with contextlib.suppress(ValueError):
            return np.where(numbers, labels, "nan").astype(np.float64)[label_of_row]

    # In a column of numbers, a word that occurs once is probably a typo. Do not let it become a class.
    stray_rows = first_row[words & (counts == 1)]
    mostly_numbers = counts[numbers].sum() > counts[words].sum()
    if stray_rows.size and mostly_numbers:
        row = stray_rows.min()
        raise origin.error(row, origin.target, f"{shown(array[row])} is not a number, as the others are.")

    absent = np.isin(np.char.lower(labels), MISSING)[label_of_row]
    if array.dtype.kind == "O":
        absent |= np.array([value is None for value in array], dtype=bool)
    return np.where(absent, "", labels[label_of_row])


def _rows_where(test: ElementwiseTest, X: Matrix, y: Float[np.ndarray, " rows"], origin: Origin) -> tuple[Rows, str]:
    """The rows in which a value passes `test`, and the name of the column that holds the first such value."""
    feature_rows, columns = find(X, test)
    target_rows = np.flatnonzero(test(y))
    if not feature_rows.size:
        return target_rows, origin.target
    rows = np.union1d(feature_rows, target_rows)
    if feature_rows[0] == rows[0]:
        return rows, origin.feature(columns[0])
    return rows, origin.target


def complete_rows(X: Matrix, y: Target, origin: Origin, missing: str) -> tuple[Matrix, Target]:
    """Refuses infinite values, and refuses or drops the rows with a missing one."""
    if X.shape[0] == 0:
        raise InputError(f"{origin.name} has no rows.")
    if X.shape[1] == 0:
        raise InputError(f"{origin.name} has no feature columns.")
    numeric_y = y
    if y.dtype.kind == "U":
        numeric_y = np.where(y == "", np.nan, 0.0)

    rows, column = _rows_where(np.isinf, X, numeric_y, origin)
    if rows.size:
        raise origin.error(rows[0], column, "the value is infinite. Correct it or remove the row.")

    rows, column = _rows_where(np.isnan, X, numeric_y, origin)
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


def densified(X: Matrix, name: str, remedy: str) -> Float[np.ndarray, "rows columns"]:
    """`X` as a dense array that can be standardised. Refuses sparse data for which that would not fit in memory."""
    if not is_sparse(X):
        return X
    require_memory(32 * X.shape[0] * X.shape[1], f"Standardizing {name}", remedy)
    return X.toarray()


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
    matches = [i for i, name in enumerate(names) if name == column]
    if not matches:
        matches = [i for i, name in enumerate(names) if _folded(name) == _folded(column)]
    if not matches:
        raise InputError(f"{source}: {unknown('column', column, names[:200])}")
    if len(matches) > 1:
        raise InputError(f"{source}: columns {listed(matches)} are all named {column!r}. Give a position.")
    return matches[0]


def _folded(name: str) -> str:
    """The name without differences of letter case and spacing."""
    return " ".join(name.split()).casefold()
