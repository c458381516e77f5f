"""Checks on numbers that are already in memory. The data of every source passes through them."""

import contextlib
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from gdbench._support.machine import require_memory
from gdbench.data.cells import MISSING, is_number, is_word, listed, shown
from gdbench.errors import InputError, unknown

# A Float[np.ndarray, "rows columns"] or a scipy.sparse.csr_array. SciPy is untyped here, and slow to import.
type Matrix = Any
Column = int | str
# A number or a text label for each row.
type Target = Shaped[np.ndarray, " rows"]
type Rows = Int[np.ndarray, " count"]
type RowSelection = Rows | slice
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

    @property
    def short_name(self) -> str:
        """The name without a file's folder."""
        return Path(self.name).name

    def error(self, row: int, column: str, cause: str) -> InputError:
        return InputError(f"{self.name}, {self.row(row)}, {column}: {cause}")


class TextColumn(NamedTuple):
    """A feature that holds text. Until it is encoded, `X` has each cell's position in `levels`, or NaN.

    `key` is the name or position that `drop` would take. `declared` marks a column that the source types as a category.
    """

    levels: list[str]
    key: Column
    declared: bool


class Loaded(NamedTuple):
    """What a reader returns, before missing and infinite values are looked for and text is encoded."""

    X: Matrix
    y: Target
    origin: Origin
    names: Sequence[str] = ()  # Of the features; empty if they have none.
    text_columns: Mapping[int, TextColumn] = {}
    unwanted: Sequence[Column] = ()  # The features in `drop` that `X` still has.
    first_index: int | None = None  # In a LIBSVM file, the index of the first feature.
    notes: tuple[str, ...] = ()
    labels: Shaped[np.ndarray, " labels"] | None = None

    def with_features(self, chosen: Sequence[int] | Int[np.ndarray, " features"]) -> Loaded:
        """The `chosen` features alone, in that order. Messages still call them as the source does."""

        def source_feature(column: int) -> str:
            return self.origin.feature(chosen[column])

        names, text_columns = self.names, self.text_columns
        if names:
            names = [names[old] for old in chosen]
        if text_columns:
            text_columns = {new: text_columns[old] for new, old in enumerate(chosen) if old in text_columns}
        origin = replace(self.origin, feature=source_feature)
        return self._replace(X=self.X[:, chosen], origin=origin, names=names, text_columns=text_columns)


def without_unwanted(loaded: Loaded) -> Loaded:
    if not loaded.unwanted:
        return loaded
    count = loaded.X.shape[1]
    dropped = [position(column, loaded.names, count, loaded.origin.name) for column in loaded.unwanted]
    kept = np.delete(np.arange(count), dropped)
    return loaded.with_features(kept)._replace(unwanted=())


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
        row = int(stray_rows.min())
        raise origin.error(row, origin.target, f"{shown(array[row])} is not a number, as the others are.")

    absent = np.isin(np.char.lower(labels), MISSING)[label_of_row]
    if array.dtype.kind == "O":
        absent |= np.array([value is None for value in array], dtype=bool)
    return np.where(absent, "", labels[label_of_row])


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
