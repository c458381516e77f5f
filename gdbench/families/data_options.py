"""What the families on data share: their options, and the step from a data source to arrays."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from gdbench._support.machine import require_memory
from gdbench._support.validation import Count
from gdbench.data import DataOptions, Dataset, load_dataset
from gdbench.errors import InputError
from gdbench.families.base import Common

# Past this share of nonzeros a dense product beats gathering, unless the dense matrix is too large.
_DENSE_SHARE = 0.05
_DENSE_ENTRIES = 20_000_000


class OnData(Common, DataOptions, total=False):
    """Options of every family on data."""

    batch_size: Count | None


def read(source: Any, options: Mapping[str, Any]) -> tuple[Any, Dataset]:
    """The features, as a NumPy array or a SciPy CSR array, and the data set that they come from."""
    reading = {key: value for key, value in options.items() if key in DataOptions.__annotations__}
    dataset = load_dataset(source, **reading)
    X = dataset.X
    if not isinstance(X, np.ndarray):
        from scipy.sparse import csr_array

        entries = X.shape[0] * X.shape[1]
        X = X.toarray() if _DENSE_SHARE * entries < X.nnz and entries <= _DENSE_ENTRIES else csr_array(X)
    if not isinstance(X, np.ndarray):
        require_memory(120.0 * X.shape[1], f"A model with {X.shape[1]:,} features", "Renumber the features.")
        padded = (options.get("batch_size") or 0) * int(np.diff(X.indptr).max())
        require_memory(32.0 * padded, "A batch of rows as long as the longest", "Lower batch_size.")
    if not 0 < (size := row_size(X)) < 1e100:
        cause = "so large that their squares overflow" if size else "all zero, or too small to square"
        raise InputError(f"The features are {cause}. Rescale them.")
    return X, dataset


def row_size(X: Any) -> float:
    """The root mean square length of the rows."""
    entries = X if isinstance(X, np.ndarray) else X.data
    return float(np.sqrt(np.vdot(entries, entries) / X.shape[0]))


def one_hot(dataset: Dataset) -> np.ndarray:
    indices, count = dataset.classes()
    require_memory(64.0 * sum(dataset.X.shape) * count, f"A target with {count:,} classes", "Check the target column.")
    return (indices[:, None] == np.arange(count)).astype(float)


def problem_options(options: Mapping[str, Any]) -> Common:
    """The options that are left for `with_options` once the data has been read."""
    return cast(Common, {key: value for key, value in options.items() if key not in DataOptions.__annotations__})
