import gzip

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import io, sparse

from gdbench import InputError
from gdbench.data import load_matrix

pytestmark = pytest.mark.quick

A = [[2.5, -1], [-1, 3]]
LOWER = "%%MatrixMarket matrix coordinate real symmetric\n% note\n2 2 3\n1 1 2.5\n2 1 -1\n2 2 3\n"
BOTH = LOWER.replace("2 2 3\n1", "2 2 4\n1") + "1 2 -1\n"
ARRAY = "%%MatrixMarket matrix array real symmetric\n2 2\n2.5\n-1\n3\n"


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


@pytest.mark.parametrize(
    "content",
    [
        LOWER,
        LOWER.replace("2 1 -1", "1 2 -1"),
        BOTH.replace("symmetric", "general"),
        "\ufeff" + LOWER.replace("\n", " \r\n\r\n"),
        LOWER.upper().replace("2.5", "+.25E1 % diagonal"),
        gzip.compress(LOWER.encode(), mtime=0),
    ],
)
def test_coordinate_files_stay_sparse(write, content):
    matrix = load_matrix(write(content))
    assert isinstance(matrix, sparse.csr_array) and matrix.toarray().tolist() == A


def test_a_pattern_is_read_as_ones(write):
    path = write("%%MatrixMarket matrix coordinate pattern symmetric\n2 2 2\n1 1\n2 1\n")
    assert load_matrix(path).toarray().tolist() == [[1, 1], [1, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LOWER.replace("2.5", "2,5"), "line 4: '1 1 2,5' should be 'row column value'"),
        (LOWER.replace("-1", "-1D+00"), "line 5"),
        (LOWER.replace("2 1 -1", "0 1 -1"), "line 5.*outside the matrix"),
        (LOWER.replace("-1", "nan"), "not finite: row 1, column 2 is nan"),
        (LOWER.replace("symmetric", "general"), "row 1, column 2 is 0.0, but row 2, .* say 'symmetric'"),
        (BOTH, "line 7.*repeats.*say 'general'"),
        (ARRAY.removesuffix("3\n"), "promises 3 entries, but 2 lines follow"),
        (LOWER.replace("2 2 3\n1", "2 3 3\n1"), "2 by 3, and it must be square"),
        (LOWER.replace("2 2 3\n1", "two by two\n1"), "line of sizes is not valid"),
        (LOWER.replace("real", "complex"), "must be real and symmetric"),
        (LOWER.replace("2 2 3\n1", "9000000000 9000000000 3\n1"), "the limit is 100,000,000"),
        (LOWER.replace("2 2 3\n1", "2 2 9000000000000\n1"), "GiB of memory"),
        (ARRAY.replace("2 2", "9000000 9000000"), "GiB of memory"),
        ("1,0\n0,1\n", "not a Matrix Market file"),
    ],
)
def test_bad_files_are_refused_with_the_place(write, text, message):
    with pytest.raises(InputError, match=f"sample.*{message}"):
        load_matrix(write(text))


@pytest.mark.parametrize("kind", [np.array, sparse.coo_matrix, sparse.csc_array])
@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[1, 2, 3], [2, 1, 3]], "must be square"),
        ([[1, 0], [0, np.inf]], "row 1, column 1 is inf"),
        ([[1, 2], [3, 1]], "row 0, column 1 is 2.0, but row 1, column 0 is 3.0"),
        ([[1e12, 0, 0], [0, 1, 0.5], [0, 0.4, 1]], "row 1, column 2 is 0.5"),
        ([[1j, 0], [0, 1]], "complex"),
    ],
)
def test_bad_arrays_are_refused(kind, matrix, message):
    with pytest.raises(InputError, match=message):
        load_matrix(kind(np.array(matrix)))


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_is_evened_out(kind, dtype):
    given = np.array([[1, np.finfo(dtype).eps], [0, 1]], dtype)
    matrix = load_matrix(kind(given))
    half = float(given[0, 1]) / 2
    assert type(matrix) is type(kind(given)) and dense(matrix).tolist() == [[1, half], [half, 1]]


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    square=arrays(float, (4, 4), elements=st.floats(-1e300, 1e300)).filter(lambda a: np.tril(a).any()),
    kind=st.sampled_from([np.array, sparse.coo_array]),
    symmetry=st.sampled_from(["general", "symmetric"]),
)
def test_what_scipy_writes_is_read_exactly(write, square, kind, symmetry):
    matrix = np.tril(square) + np.tril(square, -1).T
    path = write("", "a.mtx")
    io.mmwrite(path, kind(matrix), symmetry=symmetry)
    assert np.array_equal(dense(load_matrix(path)), matrix)
