import subprocess
import sys
import typing

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from gdbench import InputError
from gdbench._support.validation import annotations
from gdbench.data import BUNDLED, DataOptions, Dataset, load_dataset

pytestmark = pytest.mark.quick

X = [[1.0, 0.0], [3.0, 4.0], [5.0, 8.0]]
Y = [0, 1, 1]
FRAME = pd.DataFrame({"a": [1, 3, 5], "b": [0, 4, 8], "y": Y})


@pytest.mark.parametrize(
    "source",
    [
        (X, Y),
        (np.array(X, np.float32), np.array(Y, bool)[:, None]),
        (FRAME[["a", "b"]], FRAME["y"]),
        (FRAME[["a", "b"]].astype("Int64"), FRAME[["y"]]),
        FRAME,
        FRAME.astype(str),
        FRAME.astype({"y": "category"}),
        FRAME.reset_index(names="Unnamed: 0"),
        Dataset(np.array(X), np.array(Y), "mine"),
    ],
)
def test_data_in_memory(source):
    data = load_dataset(source)
    assert data.X.dtype == np.float64
    assert (data.X.tolist(), data.numeric_target().tolist()) == (X, Y)


@pytest.mark.parametrize("kind", [sparse.coo_matrix, sparse.csc_array, sparse.lil_array])
def test_sparse_data_stays_sparse(kind):
    data = load_dataset((kind(np.array(X)), Y), intercept=True, drop=0)
    assert isinstance(data.X, sparse.csr_array) and data.X.toarray().tolist() == [[0, 1], [4, 1], [8, 1]]


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
def test_standardize_then_intercept(kind):
    given = kind(np.array([[1, 0.1], [3, 0.1], [5, 0.1]]))
    data = load_dataset((given, Y), standardize=True, intercept=True)
    np.testing.assert_allclose(data.X, [[-(1.5**0.5), 0, 1], [0, 0, 1], [1.5**0.5, 0, 1]], rtol=1e-15)
    assert given[0, 0] == 1


@pytest.mark.parametrize(
    ("source", "place"),
    [
        (([[1, 0], [3, np.nan], [5, 8]], Y), "column 1"),
        ((sparse.csr_array(np.array([[1, 0], [0, np.nan], [5, 8]])), Y), "column 1"),
        ((np.ma.masked_equal(X, 4), Y), "column 1"),
        ((X, [0, None, 1]), "the target"),
        ((X, ["a", None, "b"]), "the target"),
        ((X, pd.Series(["a", pd.NA, "b"], dtype="string")), "the target"),
        (FRAME.astype("Int64").replace(4, pd.NA), "column 'b'"),
    ],
)
def test_missing_values_are_refused_or_dropped(source, place):
    with pytest.raises(InputError, match=rf"row 1 \(from 0\), {place}: the value is missing"):
        load_dataset(source)
    with pytest.warns(UserWarning, match="Dropped 1 of the 3 rows"):
        assert load_dataset(source, missing="drop").X.sum() == 14


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ((X, Y[:2]), {}, r"X has shape \(3, 2\) and y has shape \(2,\)"),
        (([[1], [2, 3]], [0, 1]), {}, "rectangular array of real numbers"),
        ((np.array(X) * 1j, Y), {}, "complex"),
        ((np.empty((0, 2)), []), {}, "no rows"),
        (np.array(X), {}, r"an \(X, y\) tuple"),
        ((X, Y), {"target": 0}, "target=0 does not apply"),
        ((X, Y), {"missing": "skip"}, "'refuse', 'drop' or 'mean'"),
        ((X, Y), {"standardise": True}, "Did you mean 'standardize'"),
        (FRAME, {"header": True}, "header=True does not apply"),
        ("sklearn:irs", {}, "Did you mean 'sklearn:iris'"),
        ("sklearn:iris", {"decimal": ","}, "does not apply"),
        ({}, {"drop": [0]}, "does not apply to generated data"),
        ({"row": 5}, {}, "Did you mean 'rows'"),
        ({"density": 0}, {}, "density = 0 is not valid"),
        ({"classes": 4}, {}, 'needs task="multiclass"'),
        ({"rows": 10**8, "features": 10**8}, {}, "GiB of memory"),
    ],
)
def test_mistakes(source, options, message):
    with pytest.raises(InputError, match=message):
        load_dataset(source, **options)


def test_labels_follow_sort_order():
    assert load_dataset((X, ["b", "a ", "b"])).signs().tolist() == [1, -1, 1]
    assert load_dataset((X, ["10", "9", "10"])).signs().tolist() == [1, -1, 1]
    indices, count = load_dataset((X, [7, 2, 5])).classes()
    assert (indices.tolist(), count) == ([2, 0, 1], 3)


@pytest.mark.parametrize(
    ("y", "view", "message"),
    [
        ([7, 2, 5], Dataset.signs, r"has 3 \(2, 5, 7\). Use softmax"),
        ([1, 1, 1], Dataset.signs, "every row has the label 1"),
        (["1", "low", "low"], Dataset.numeric_target, "data row 2 has 'low'"),
    ],
)
def test_a_target_of_the_wrong_kind(y, view, message):
    with pytest.raises(InputError, match=message):
        view(load_dataset((X, y)))


def test_bundled_data_has_its_published_sizes():
    shapes = [load_dataset(name).X.shape for name in BUNDLED]
    assert shapes == [(569, 30), (442, 10), (1797, 64), (178, 13), (150, 4)]
    assert load_dataset("sklearn:iris", drop="Sepal length (cm)").X[0].tolist() == [3.5, 1.4, 0.2]


@pytest.mark.parametrize("density", [1.0, 0.3])
def test_generated_data_has_the_condition_and_noise_asked_for(density):
    spec = {"rows": 40_000, "features": 3, "task": "regression", "condition": 100, "noise": 0.5}
    data = load_dataset(spec | {"density": density})
    features = data.X if density == 1 else data.X.toarray()
    np.testing.assert_allclose(np.linalg.eigvalsh(features.T @ features / 40_000), [0.01, 0.1, 1], rtol=0.06)
    assert np.linalg.lstsq(features, data.y)[1][0] / 40_000 == pytest.approx(0.25, rel=0.03)
    assert np.mean(features != 0) == pytest.approx(density, rel=0.02)


def test_generated_data_follows_its_seed_and_task():
    first, again, other = (load_dataset({"seed": seed}) for seed in (1, 1, 2))
    assert np.array_equal(first.X, again.X) and not np.array_equal(first.X, other.X)
    assert set(first.y) == {-1, 1}
    assert load_dataset({"task": "multiclass", "classes": 5}).classes()[1] == 5


def test_generated_sparse_data_is_never_dense():
    data = load_dataset({"rows": 10**6, "features": 10**6, "density": 1e-7})
    assert isinstance(data.X, sparse.csr_array) and data.X.nnz == pytest.approx(1e5, rel=0.02)


def test_data_options_are_the_keywords_of_load_dataset():
    options = typing.get_type_hints(DataOptions, include_extras=True)
    assert {"source": typing.Any} | options == annotations(load_dataset)


def test_plain_arrays_import_nothing_heavy():
    code = (
        "import sys; from gdbench.data import load_dataset, load_matrix;"
        "load_dataset(([[1.0], [2.0]], ['a', 'b']), intercept=True); load_dataset({}); load_matrix([[1.0]]);"
        "print(sorted({'jax', 'pandas', 'pyarrow', 'scipy', 'sklearn'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
