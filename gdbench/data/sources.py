"""`load_dataset`: tells the kinds of source apart, and applies the options that they share."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

import numpy as np
from pydantic import BeforeValidator

from gdbench._support.cache import from_library
from gdbench._support.validation import checked_call, validated
from gdbench.data.arrays import Column, Loaded, Origin, as_floats, as_target, is_sparse, without_unwanted
from gdbench.data.categories import require_categories
from gdbench.data.dataset import Dataset
from gdbench.data.features import ALL_ROWS, as_dataset, standardized, with_intercept
from gdbench.data.files import decoded, read_bytes
from gdbench.data.libsvm import is_libsvm, read_libsvm
from gdbench.data.missing import Missing, usable_rows
from gdbench.data.synthetic import generator
from gdbench.errors import InputError, unknown

# The data sets that come with scikit-learn, which `load_dataset` takes by these names.
BUNDLED = tuple(f"sklearn:{name}" for name in ("breast_cancer", "diabetes", "digits", "wine", "iris"))

# How each kind of file starts.
_PARQUET = b"PAR1"
_ZIP = b"PK\x03\x04"
_ARFF = re.compile(r"^[ \t]*@relation\s", re.IGNORECASE | re.MULTILINE)
# These files hold arrays under names of the author's choosing, so the user must say which are X and y.
_ARRAY_LOADERS = {".npz": "numpy.load", ".npy": "numpy.load", ".mat": "scipy.io.loadmat"}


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
    missing: Missing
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
    missing: Missing = "refuse",
    header: bool | None = None,
    decimal: Literal[".", ","] | None = None,
    intercept: bool = False,
    standardize: bool = False,
) -> Dataset:
    """Features and a target, checked to be complete and finite. Text columns are one-hot encoded.

    Args:
        source: the path of a table (text, Parquet, .xlsx or ARFF) or a LIBSVM file, a name in `BUNDLED`,
            an `(X, y)` tuple, a DataFrame, a mapping of settings for the generator, or a `Dataset`.
        target: the target's column, by name or by position from 0; by default the last that is not dropped.
        drop: columns to leave out.
        missing: "refuse" a missing value, "drop" its row, or fill it with its column's "mean". A target is never
            filled: "mean" drops the rows that lack it.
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
    options = DataOptions(target=target, drop=drop, missing=missing, header=header, decimal=decimal)
    dataset = as_dataset(read_rows(source, options), ALL_ROWS)
    X = dataset.X
    if standardize:
        X = standardized(X, dataset.name, ALL_ROWS)
    if intercept:
        X = with_intercept(X)
    if isinstance(source, Dataset):
        return replace(dataset, X=X, name=source.name)
    return replace(dataset, X=X)


def read_rows(source: Any, options: DataOptions) -> Loaded:
    """The rows and columns of a source that will be used, checked but not yet encoded or filled."""
    loaded = without_unwanted(read_source(source, options))
    require_categories(loaded)
    return usable_rows(loaded, options.get("missing", "refuse"))


def read_source(source: Any, options: DataOptions, name: str = "data") -> Loaded:
    """A source as its reader returns it. `name` is what messages call data that has no name of its own."""
    target, drop = options.get("target"), options.get("drop", ())
    header, decimal = options.get("header"), options.get("decimal")
    table_only = {"target": target, "header": header, "decimal": decimal}
    if isinstance(source, str) and source.startswith("sklearn:"):
        _refuse(source, **table_only)
        return _bundled(source, drop)
    if isinstance(source, str | os.PathLike):
        return _file(Path(source).expanduser(), target, drop, header, decimal)
    if _is_frame(source):
        from gdbench.data.columns import from_frame, split

        _refuse("a DataFrame", header=header)
        return split(from_frame(source, Origin(name)), target, drop, decimal)
    if isinstance(source, Mapping):
        _refuse("generated data", **table_only, drop=drop or None)
        if options.get("missing", "refuse") != "refuse":
            _refuse("generated data", missing=options["missing"])
        return _generated(source)
    if isinstance(source, Dataset):
        _refuse("a Dataset", **table_only)
        return _pair(source.X, source.y, source.name, drop)._replace(notes=source.notes, labels=source.labels)
    if isinstance(source, tuple) and len(source) == 2:
        _refuse("an (X, y) pair", **table_only)
        return _pair(*source, name, drop)
    raise InputError(
        f"{name} must be a path, an (X, y) tuple, a DataFrame, a mapping of generator settings or a name "
        f"such as {BUNDLED[0]!r}, not {type(source).__name__}."
    )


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
    return _pair(np.array(features), np.array(target), name, drop)._replace(names=columns)


def _file(
    path: Path, target: Column | None, drop: Sequence[Column], header: bool | None, decimal: str | None
) -> Loaded:
    """Tells the formats apart by their content. Each reader is imported only when needed, as the imports are slow."""
    content = read_bytes(path)
    is_binary = b"\0" in content
    if is_binary and path.suffix.lower() in _ARRAY_LOADERS:
        raise InputError(
            f"{path} holds arrays, and does not say which are the features and the target. Load it in Python with "
            f"{_ARRAY_LOADERS[path.suffix.lower()]}(path), and pass the two arrays as (X, y)."
        )
    wanted = [column for column in (target, *drop) if isinstance(column, str)]
    if is_binary and content.startswith(_PARQUET):
        from gdbench.data.formats import read_parquet

        _refuse(f"the Parquet file {path}", header=header)
        table = read_parquet(content, str(path))
    elif content.startswith(_ZIP):
        from gdbench.data.formats import read_workbook

        table = read_workbook(content, str(path), header, wanted)
    else:
        text = decoded(content, path)
        del content  # Frees a copy of what may be a large file.
        if text[:100].lstrip().lower().startswith("%%matrixmarket"):
            raise InputError(f"{path} is a Matrix Market file, which has no target. Use it as a quadratic's matrix.")
        if _ARFF.search(text[: 2**20]):
            from gdbench.data.formats import read_arff

            _refuse(f"the ARFF file {path}", header=header, decimal=decimal)
            table = read_arff(text, str(path))
        elif is_libsvm(text):
            _refuse(f"the LIBSVM file {path}", target=target, header=header, decimal=decimal)
            return read_libsvm(text, str(path))._replace(unwanted=drop)
        else:
            from gdbench.data.table import read_table

            table = read_table(text, str(path), header, wanted)
    from gdbench.data.columns import split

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
        return Loaded(X, y, origin, unwanted=drop)
    from gdbench.data.columns import from_frame, split

    return split(from_frame(X, origin), y, drop, None)
