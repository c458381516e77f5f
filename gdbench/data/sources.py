"""`load_dataset`: tells the kinds of source apart, and applies the options that they share."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

import numpy as np
from jaxtyping import Float
from pydantic import BeforeValidator

from gdbench._support.cache import from_library
from gdbench._support.validation import checked_call, validated
from gdbench.data.arrays import (
    Column,
    Loaded,
    Matrix,
    Origin,
    as_floats,
    as_target,
    complete_rows,
    densified,
    is_sparse,
    position,
)
from gdbench.data.dataset import Dataset
from gdbench.data.files import read_text
from gdbench.data.libsvm import is_libsvm, read_libsvm
from gdbench.data.synthetic import generator
from gdbench.errors import InputError, unknown

# The data sets that come with scikit-learn, which `load_dataset` takes by these names.
BUNDLED = tuple(f"sklearn:{name}" for name in ("breast_cancer", "diabetes", "digits", "wine", "iris"))


def _column(value: object) -> Column:
    if isinstance(value, bool) or not isinstance(value, str | int | np.integer):
        raise ValueError("Input should be a column's name or position")
    if isinstance(value, str):
        return value
    return int(value)


def _columns(value: object) -> object:
    """Lets one column stand for a list of one."""
    if isinstance(value, str | int | np.integer):
        return [value]
    return value


OneColumn = Annotated[Column, BeforeValidator(_column)]
Columns = Annotated[Sequence[OneColumn], BeforeValidator(_columns)]


class DataOptions(TypedDict, total=False):
    """The keyword options of `load_dataset`, for functions that pass them on.

    Example:
        >>> from gdbench.data import DataOptions, load_dataset
        >>> options = DataOptions(intercept=True)
        >>> load_dataset({"rows": 10, "features": 3}, **options).X.shape
        (10, 4)
    """

    target: OneColumn | None
    drop: Columns
    missing: Literal["refuse", "drop"]
    header: bool | None
    decimal: Literal[".", ","] | None
    intercept: bool
    standardize: bool


@validated
def load_dataset(
    source: Any,
    *,
    target: OneColumn | None = None,
    drop: Columns = (),
    missing: Literal["refuse", "drop"] = "refuse",
    header: bool | None = None,
    decimal: Literal[".", ","] | None = None,
    intercept: bool = False,
    standardize: bool = False,
) -> Dataset:
    """Features and a target, checked to be complete and finite.

    Args:
        source: the path of a table or a LIBSVM file, a name in `BUNDLED`, an `(X, y)` tuple, a DataFrame,
            a mapping of settings for the generator, or a `Dataset`.
        target: the target's column, by name or by position from 0; by default the last that is not dropped.
        drop: columns to leave out.
        missing: whether rows with a missing value are refused or dropped.
        header: whether a table's first row holds names, where the file leaves that open.
        decimal: a table's decimal mark, where the file leaves that open.
        intercept: append a column of ones.
        standardize: give each feature mean 0 and variance 1, which makes sparse data dense.

    Example:
        >>> from gdbench.data import load_dataset
        >>> data = load_dataset(([[1.0], [3.0]], [0, 1]), standardize=True, intercept=True)
        >>> data.X
        array([[-1.,  1.],
               [ 1.,  1.]])
    """
    table_only = {"target": target, "header": header, "decimal": decimal}
    if isinstance(source, str) and source.startswith("sklearn:"):
        _refuse(source, **table_only)
        X, y, origin = _bundled(source, drop)
    elif isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        X, y, origin = _file(path, target, drop, header, decimal)
    elif _is_frame(source):
        from gdbench.data.columns import from_frame, split

        _refuse("a DataFrame", header=header)
        X, y, origin = split(from_frame(source, Origin("data")), target, drop, decimal)
    elif isinstance(source, Mapping):
        _refuse("generated data", **table_only, drop=drop or None)
        if missing != "refuse":
            _refuse("generated data", missing=missing)
        X, y, origin = _generated(source)
    elif isinstance(source, Dataset):
        _refuse("a Dataset", **table_only)
        X, y, origin = _pair(source.X, source.y, source.name, drop)
    elif isinstance(source, tuple) and len(source) == 2:
        _refuse("an (X, y) pair", **table_only)
        X, y, origin = _pair(*source, "data", drop)
    else:
        raise InputError(
            "data must be a path, an (X, y) tuple, a DataFrame, a mapping of generator settings or a name "
            f"such as {BUNDLED[0]!r}, not {type(source).__name__}."
        )
    X, y = complete_rows(X, y, origin, missing)
    if standardize:
        X = _standardized(X, origin.name)
    if intercept:
        X = _with_intercept(X)
    if isinstance(source, Dataset):
        return replace(source, X=X, y=y)
    return Dataset(X, y, Path(origin.name).name)


def _refuse(kind: str, **options: object) -> None:
    """Refuses any of these options that was given, since it does not apply to this kind of source."""
    for key, value in options.items():
        if value is not None:
            raise InputError(f"{key}={value!r} does not apply to {kind}. Leave it out.")


def _is_frame(value: object) -> bool:
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def _generated(settings: Mapping[str, Any]) -> Loaded:
    X, y = generator(**checked_call(generator, (), settings))
    rows, features = X.shape
    return Loaded(X, y.astype(np.float64), Origin(f"synthetic-{rows}x{features}"))


def _bundled(name: str, drop: Sequence[Column]) -> Loaded:
    if name not in BUNDLED:
        raise unknown("data set", name, BUNDLED)
    loader = name.replace("sklearn:", "load_")

    def fetch() -> list[Any]:
        from sklearn import datasets  # The import is slow, which is why the result is cached.

        bunch = getattr(datasets, loader)()
        return [np.asarray(part).tolist() for part in (bunch.data, bunch.target, bunch.feature_names)]

    features, target, columns = from_library("scikit-learn", loader, fetch)
    loaded = _pair(np.array(features), np.array(target), name, drop=())
    return _without_columns(loaded, drop, columns)


def _file(
    path: Path, target: Column | None, drop: Sequence[Column], header: bool | None, decimal: str | None
) -> Loaded:
    text = read_text(path)
    if text[:100].lstrip().lower().startswith("%%matrixmarket"):
        raise InputError(f"{path} is a Matrix Market file, which has no target. Use it as a quadratic's matrix.")
    if is_libsvm(text):
        _refuse(f"the LIBSVM file {path}", target=target, header=header, decimal=decimal)
        return _without_columns(read_libsvm(text, str(path)), drop)
    from gdbench.data.columns import split
    from gdbench.data.table import read_table

    wanted = [column for column in (target, *drop) if isinstance(column, str)]
    table = read_table(text, str(path), header, wanted)
    return split(table, target, drop, decimal)


def _pair(X: Any, y: Any, name: str, drop: Sequence[Column]) -> Loaded:
    if not _is_frame(X):
        X = as_floats(X, f"{name}: X")
        if X.ndim == 1 and not is_sparse(X):
            X = X.reshape(-1, 1)
    try:
        y = np.asanyarray(y)
    except ValueError:
        raise InputError(f"{name}: y must hold one number or label for each row of X.") from None
    if X.ndim != 2 or y.shape not in ((X.shape[0],), (X.shape[0], 1)):
        raise InputError(
            f"{name}: X has shape {X.shape} and y has shape {y.shape}, but they must be (n, features) and (n,)."
        )
    origin = Origin(name)
    y = as_target(y.reshape(-1), origin)
    if not _is_frame(X):
        return _without_columns(Loaded(X, y, origin), drop)
    from gdbench.data.columns import from_frame, split

    return split(from_frame(X, origin), y, drop, None)


def _without_columns(loaded: Loaded, drop: Sequence[Column], names: Sequence[str] = ()) -> Loaded:
    """Leaves out the features in `drop`. Messages still number the others as the source does."""
    if not drop:
        return loaded
    X, y, origin = loaded
    dropped = [position(column, names, X.shape[1], origin.name) for column in drop]
    kept = np.delete(np.arange(X.shape[1]), dropped)

    def source_feature(column: int) -> str:
        return origin.feature(kept[column])

    return Loaded(X[:, kept], y, replace(origin, feature=source_feature))


def _standardized(X: Matrix, name: str) -> Float[np.ndarray, "rows features"]:
    remedy = "Centring makes sparse data dense, so leave standardize off and scale the columns yourself."
    X = densified(X, name, remedy)
    # Subtracting a row first makes a constant column exactly zero. Subtracting its mean would leave rounding error.
    X = X - X[0]
    X -= X.mean(axis=0)
    deviation = X.std(axis=0)
    return X / np.where(deviation > 0, deviation, 1.0)


def _with_intercept(X: Matrix) -> Matrix:
    ones = np.ones((X.shape[0], 1))
    if not is_sparse(X):
        return np.hstack([X, ones])
    from scipy import sparse

    return sparse.hstack([X, sparse.csr_array(ones)], format="csr")
