"""From what a reader returns to a `Dataset`: encoding, filling, standardising and the intercept."""

import numpy as np
from jaxtyping import Float

from gdbench.data.arrays import Loaded, Matrix, RowSelection, densified, is_sparse
from gdbench.data.categories import one_hot_encoded
from gdbench.data.dataset import Dataset
from gdbench.data.missing import mean_filled, with_gaps_noted

ALL_ROWS = slice(None)


def as_dataset(loaded: Loaded, train: RowSelection) -> Dataset:
    """Encodes the text columns and fills the missing cells, with the levels and the means of the `train` rows."""
    loaded = with_gaps_noted(loaded, train)
    loaded = one_hot_encoded(loaded, train)
    X = mean_filled(loaded.X, train)
    return Dataset(X, loaded.y, loaded.origin.short_name, loaded.notes, loaded.labels)


def standardized(X: Matrix, name: str, train: RowSelection) -> Float[np.ndarray, "rows features"]:
    """`X` shifted and scaled so that each column has mean 0 and variance 1 in the `train` rows."""
    remedy = "Centring makes sparse data dense, so leave standardize off and scale the columns yourself."
    X = densified(X, name, remedy)
    # Subtracting a row first makes a constant column exactly zero. Subtracting its mean would leave rounding error.
    X = X - X[train][0]
    X -= X[train].mean(axis=0)
    deviation = X[train].std(axis=0)
    return X / np.where(deviation > 0, deviation, 1.0)


def with_intercept(X: Matrix) -> Matrix:
    ones = np.ones((X.shape[0], 1))
    if not is_sparse(X):
        return np.hstack([X, ones])
    from scipy import sparse

    return sparse.hstack([X, sparse.csr_array(ones)], format="csr")
