"""What the families on data share: their options, and the step from a data source to arrays."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
from jaxtyping import Float

from gdbench._support.machine import require_memory
from gdbench._support.validation import Count
from gdbench.data import DataOptions, Dataset, load_dataset
from gdbench.errors import InputError
from gdbench.families.arrays import Matrix
from gdbench.families.base import Common

# Past this share of nonzeros a dense product beats gathering, unless the dense matrix is too large.
_DENSE_SHARE = 0.05
_DENSE_ENTRIES = 20_000_000


class OnData(Common, DataOptions, total=False):
    """Options of every family on data."""

    batch_size: Count | None


def read(source: object, options: Mapping[str, Any]) -> tuple[Matrix, Dataset]:
    """The features, as a NumPy array or a SciPy CSR array, and the data set that they come from."""
    reading_options = {key: value for key, value in options.items() if key in DataOptions.__annotations__}
    dataset = load_dataset(source, **reading_options)
    X = dataset.X
    if not isinstance(X, np.ndarray):
        X = _dense_or_csr(X, batch_size=options.get("batch_size") or 0)

    size = row_size(X)
    if size == 0:
        raise InputError("The features are all zero, or too small to square. Rescale them.")
    if not size < 1e100:
        raise InputError("The features are so large that their squares overflow. Rescale them.")
    return X, dataset


def _dense_or_csr(sparse: Matrix, batch_size: int) -> Matrix:
    """A sparse matrix in whichever form is faster to multiply by."""
    from scipy.sparse import csr_array

    rows, features = sparse.shape
    entries = rows * features
    if _DENSE_SHARE * entries < sparse.nnz and entries <= _DENSE_ENTRIES:
        return sparse.toarray()
    X = csr_array(sparse)
    require_memory(120.0 * features, f"A model with {features:,} features", "Renumber the features.")
    longest_row = int(np.diff(X.indptr).max())
    padded_entries = batch_size * longest_row
    require_memory(32.0 * padded_entries, "A batch of rows as long as the longest", "Lower batch_size.")
    return X


def row_size(X: Matrix) -> float:
    """The root mean square length of the rows."""
    entries = X if isinstance(X, np.ndarray) else X.data
    mean_square = np.vdot(entries, entries) / X.shape[0]
    return float(np.sqrt(mean_square))


def one_hot(dataset: Dataset) -> Float[np.ndarray, "rows classes"]:
    indices, count = dataset.classes()
    require_memory(64.0 * sum(dataset.X.shape) * count, f"A target with {count:,} classes", "Check the target column.")
    return (indices[:, None] == np.arange(count)).astype(float)


def problem_options(options: Mapping[str, Any]) -> Common:
    """The options that are left for `with_options` once the data has been read."""
    remaining = {key: value for key, value in options.items() if key not in DataOptions.__annotations__}
    return cast(Common, remaining)
