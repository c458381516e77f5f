import bz2
import gzip

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

from gdbench import InputError
from gdbench.data import load_dataset

pytestmark = pytest.mark.quick

CLEAN = "+1 1:0.5 3:-2\n-1 2:4\n+1\n"
FORMS = {
    "clean": CLEAN,
    "comments": "# made by hand, twice\n\n" + CLEAN.replace("\n", " # row: 1\n"),
    "numeric labels": CLEAN.replace("+1", "10").replace("-1", "9"),
    "text labels": CLEAN.replace("+1", "spam").replace("-1", "ham"),
    "from zero": "+1 0:0.5 2:-2\n-1 1:4\n+1\n",
    "query ids": "+1 qid:1 1:0.5 3:-2\n-1 qid:1 2:4\n+1 qid:2\n",
    "windows": "\ufeff" + CLEAN.replace("\n", " \r\n").replace(" ", "\t"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_arrays(write, form):
    data = load_dataset(write(FORMS[form]))
    assert isinstance(data.X, csr_array)
    assert data.X.toarray().tolist() == [[0.5, 0, -2], [0, 4, 0], [0, 0, 0]]
    assert data.signs().tolist() == [1, -1, 1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 1:2 2:x 3:1", "line 5: cannot read '2:x'"),
        ("1 1:2 2:2,5", "line 5: cannot read '2:2,5'"),
        ("1 3:2 2:1", "line 5: cannot read '2:1'.*rise"),
        ("1 1:2 7", "line 5: cannot read '7'"),
        ("1 2000000000:1", "line 5.*limit of 100,000,000"),
        ("1 99999999999999999999:1", "line 5.*limit of 100,000,000"),
        ("1:2 2:1", "line 5: a row starts with one label"),
        ("1,2 2:1", "line 5: a row starts with one label"),
        ("1 1:1 2:?", "line 5, feature 2: the value is missing"),
        ("? 1:1", "line 5, the label: the value is missing"),
        ("1 3:inf", "line 5, feature 3: the value is infinite"),
    ],
)
def test_a_bad_line_is_named(write, line, message):
    with pytest.raises(InputError, match=f"sample, {message}"):
        load_dataset(write(f"{CLEAN}\n{line}\n{CLEAN}"))


@pytest.mark.filterwarnings("ignore:Dropped")
def test_rows_and_columns_can_be_dropped(write):
    data = load_dataset(write("1 1:n/a\n" + CLEAN), missing="drop", drop=[1])
    assert data.X.toarray().tolist() == [[0.5, -2], [0, 0], [0, 0]]


def test_options_for_tables_are_refused(write):
    with pytest.raises(InputError, match="target=0 does not apply to the LIBSVM file"):
        load_dataset(write(CLEAN), target=0)


def test_times_do_not_make_a_table_libsvm(write):
    data = load_dataset(write("when,x,y\n2024-01-01 12:30,1,2\n2024-01-01 12:31,3,4\n"), drop="when")
    assert data.X.tolist() == [[1], [3]]


FLOATS = st.floats(allow_nan=False, allow_infinity=False)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(st.tuples(FLOATS, st.dictionaries(st.integers(1, 9), FLOATS, min_size=1)), min_size=1))
def test_floats_survive_exactly(write, rows):
    lines = []
    for y, x in rows:
        pairs = [f"{j}:{x[j]!r}" for j in sorted(x)]
        lines.append(" ".join([repr(y), *pairs]))
    data = load_dataset(write("\n".join(lines)))
    width = max(max(x) for _, x in rows)
    expected = np.zeros((len(rows), width))
    for i, (_, x) in enumerate(rows):
        for j, value in x.items():
            expected[i, j - 1] = value
    assert np.array_equal(data.X.toarray(), expected)
    assert data.y.tolist() == [y for y, _ in rows]
