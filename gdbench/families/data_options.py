"""What the families on data share: their options, and the step from a data source to arrays."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypedDict, cast

import numpy as np

from gdbench._core.sampling import Sampling
from gdbench._support.machine import require_memory
from gdbench._support.validation import Count
from gdbench.data import DataOptions, Dataset, load_dataset, load_split
from gdbench.errors import InputError
from gdbench.families.arguments import HeldOut
from gdbench.families.arrays import Matrix, Scalar
from gdbench.families.base import Common
from gdbench.families.losses import Examples
from gdbench.families.operators import as_features, as_operator
from gdbench.families.targets import Target, encoded, is_labels

# Past this share of nonzeros a dense product beats gathering, unless the dense matrix is too large.
_DENSE_SHARE = 0.05
_DENSE_ENTRIES = 20_000_000


class OnData(Common, DataOptions, total=False):
    """Options of every family on data."""

    batch_size: Count | None
    sampling: Sampling
    held_out: HeldOut


class Rows(NamedTuple):
    """A family's data as it was read. The features are NumPy arrays or SciPy CSR arrays."""

    train: Examples
    held_out: Examples | None
    target: Target
    notes: tuple[str, ...]


class DataFields(TypedDict, total=False):
    """The fields of a Problem that hold its data."""

    data: Examples
    held_out: Examples
    accuracy: Callable[..., Scalar]
    notes: tuple[str, ...]


def read(source: object, options: Mapping[str, Any], target: Target, weight: float, width: float = 1.0) -> Rows:
    """The training rows, with this `weight` and `width`, and any held-out rows, on which there is no penalty."""
    reading = {key: value for key, value in options.items() if key in DataOptions.__annotations__}
    held_out = None
    if options.get("held_out") is None:
        dataset = load_dataset(source, **reading)
    else:
        dataset, other = load_split(source, options["held_out"], stratify=is_labels(target), **reading)
        held_out = as_examples(other, target, 0.0, width)
    train = as_examples(dataset, target, weight, width, options.get("batch_size") or 0)
    if row_size(train.X) == 0:
        raise InputError("The features are all zero, or too small to square. Rescale them.")
    return Rows(train, held_out, target, dataset.notes)


def as_examples(dataset: Dataset, target: Target, weight: float, width: float, batch_size: int = 0) -> Examples:
    """A data set as a loss reads it. The features are a NumPy array or a SciPy CSR array."""
    X = dataset.X
    if not isinstance(X, np.ndarray):
        X = _dense_or_csr(X, batch_size)
    if not row_size(X) < 1e100:
        raise InputError(f"The features of {dataset.name} are so large that their squares overflow. Rescale them.")
    return Examples(X, encoded(dataset, target), weight, width)


def data_fields(rows: Rows, accuracy: Callable[..., Scalar], options: OnData) -> DataFields:
    """The rows in forms that JAX can trace. `accuracy` is kept only for a classifier that has held-out rows."""
    if options.get("batch_size") is None:
        X = as_features(rows.train.X)
    else:
        X = as_operator(rows.train.X)  # Steps gather rows, so a stored transpose would serve only the checkpoints.
    fields = DataFields(data=rows.train._replace(X=X), notes=rows.notes)
    if rows.held_out is not None:
        fields["held_out"] = rows.held_out._replace(X=as_operator(rows.held_out.X))
        if is_labels(rows.target):
            fields["accuracy"] = accuracy
    return fields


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


def problem_options(options: Mapping[str, Any]) -> Common:
    """The options that are left for `with_options` once the data has been read."""
    used = {*DataOptions.__annotations__, "held_out"}
    remaining = {key: value for key, value in options.items() if key not in used}
    return cast(Common, remaining)
