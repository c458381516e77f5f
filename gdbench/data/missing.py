"""Missing and infinite values: refusing them, dropping their rows, or filling them in."""

import warnings
from typing import Literal

import numpy as np
from jaxtyping import Float

from gdbench.data.arrays import ElementwiseTest, Loaded, Matrix, Origin, Rows, RowSelection, find, is_sparse
from gdbench.errors import InputError, counted

Missing = Literal["refuse", "drop", "mean"]


def usable_rows(loaded: Loaded, missing: Missing) -> Loaded:
    """Refuses infinite values, and refuses or drops the rows with a missing value that "mean" will not fill."""
    X, y, origin = loaded.X, loaded.y, loaded.origin
    if X.shape[0] == 0:
        raise InputError(f"{origin.name} has no rows.")
    if X.shape[1] == 0:
        raise InputError(f"{origin.name} has no feature columns.")
    numeric_y = y
    if y.dtype.kind == "U":
        numeric_y = np.where(y == "", np.nan, 0.0)

    rows, column = _rows_where(np.isinf, X, numeric_y, origin)
    if rows.size:
        raise origin.error(int(rows[0]), column, "the value is infinite. Correct it or remove the row.")

    if missing == "mean":
        rows, column = np.flatnonzero(np.isnan(numeric_y)), origin.target
    else:
        rows, column = _rows_where(np.isnan, X, numeric_y, origin)
    if not rows.size:
        return loaded
    if rows.size == len(y):
        cause = "the value is missing or NaN, and no row is complete."
        if column != origin.target:
            cause += ' Set missing="mean", or leave out the emptiest columns with drop=.'
        raise origin.error(int(rows[0]), column, cause)
    if missing == "refuse":
        raise origin.error(
            int(rows[0]),
            column,
            'the value is missing or NaN. Set missing="mean" to fill in features with their column\'s mean, or '
            f'missing="drop" to leave out the incomplete rows ({rows.size:,} of {len(y):,}).',
        )

    lacking = "target" if missing == "mean" else "value"
    note = f"Dropped {rows.size:,} of the {len(y):,} rows of {origin.short_name} for a missing {lacking}."
    warning = note
    if missing == "drop" and np.isnan(numeric_y).sum() < rows.size:
        warning += ' missing="mean" fills in missing features instead.'
    warnings.warn(warning, stacklevel=1)
    kept = np.delete(np.arange(len(y)), rows)
    return loaded._replace(X=X[kept], y=y[kept], notes=(*loaded.notes, note))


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


def with_gaps_noted(loaded: Loaded, train: RowSelection) -> Loaded:
    """Notes how many cells `mean_filled` will fill, and refuses a column that has no mean in the `train` rows.

    It comes before the one-hot encoding, while a cell of the source is still one entry.
    """
    rows, columns = find(loaded.X, np.isnan)
    if not rows.size:
        return loaded
    training = loaded.X[train]
    _, training_gaps = find(training, np.isnan)
    empty = np.flatnonzero(np.bincount(training_gaps) == training.shape[0])
    if empty.size:
        raise InputError(
            f"{loaded.origin.name}: {loaded.origin.feature(int(empty[0]))} has no value in any training row, so it has "
            "no mean. Leave it out with drop=."
        )
    cells = counted(rows.size, "missing cell")
    note = f"Filled {cells} in {counted(len(np.unique(columns)), 'column')} with the column's mean."
    return loaded._replace(notes=(*loaded.notes, note))


def mean_filled(X: Matrix, train: RowSelection) -> Matrix:
    """`X` with each NaN replaced by the mean of the values that its column has in the `train` rows."""
    _, columns = find(X, np.isnan)
    if not columns.size:
        return X
    training = X[train]
    _, training_gaps = find(training, np.isnan)
    counts = training.shape[0] - np.bincount(training_gaps, minlength=X.shape[1])
    # Measuring from one of its values keeps a constant column constant. Standardising would magnify rounding error.
    if is_sparse(X):
        shift = training.nanmin(axis=0).toarray().ravel()
        offsets = training.data - shift[training.indices]
        stored = np.bincount(training.indices, minlength=X.shape[1])
        sums = np.bincount(training.indices, np.nan_to_num(offsets), minlength=X.shape[1])
        sums -= (training.shape[0] - stored) * shift
    else:
        shift = np.nanmin(training, axis=0)
        sums = np.nansum(training - shift, axis=0)
    means = shift + sums / counts

    filled = X.copy()
    entries = filled.data if is_sparse(X) else filled
    entries[np.isnan(entries)] = means[columns]
    return filled
