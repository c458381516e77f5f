import numpy as np
import pytest
from scipy import sparse

from gdbench import InputError
from gdbench.data import load_dataset

pytestmark = pytest.mark.quick

GAPS = "kind,x,y\na,1,0\nb,?,1\n,2,0\na,9,1\nc,NA,0\n"


def test_dropping_says_how_many_rows_went_and_leaves_no_empty_level(write):
    with pytest.warns(UserWarning, match="Dropped 3 of the 5 rows of sample"):
        data = load_dataset(write(GAPS), missing="drop")
    assert data.X.tolist() == [[1, 1], [1, 9]]
    assert data.notes[0] == "Dropped 3 of the 5 rows of sample for a missing value."


def test_the_mean_fills_numbers_and_the_shares_of_the_levels_fill_text(write):
    data = load_dataset(write(GAPS), missing="mean")
    assert data.X.tolist() == [[1, 0, 0, 1], [0, 1, 0, 4], [0.5, 0.25, 0.25, 2], [1, 0, 0, 9], [0, 0, 1, 4]]
    assert data.notes[0] == "Filled 3 missing cells in 2 columns with the column's mean."


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
def test_the_mean_counts_zeros_and_leaves_the_input_alone(kind):
    given = kind(np.array([[0, np.nan], [np.nan, -3], [6, 0], [3, 0]]))
    data = load_dataset((given, [0, 1, 0, 1]), missing="mean")
    assert sparse.csr_array(data.X).toarray().tolist() == [[0, -1], [3, -3], [6, 0], [3, 0]]
    assert np.isnan(given[1, 0])


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
def test_a_filled_constant_column_stays_constant(kind):
    given = kind(np.array([[0.1], [0.1], [0.1], [np.nan]]))
    assert not load_dataset((given, [0, 1, 0, 1]), missing="mean", standardize=True).X.any()


def test_a_target_is_never_filled():
    with pytest.warns(UserWarning, match="Dropped 1 of the 4 rows of data for a missing target"):
        data = load_dataset(([1, 100, np.nan, 3], [0, np.nan, 1, 1]), missing="mean")
    assert (data.X.ravel().tolist(), data.y.tolist()) == ([1, 2, 3], [0, 1, 1])


def test_an_empty_column_has_no_mean(write):
    with pytest.raises(InputError, match=r"column 'b' has no value.*drop="):
        load_dataset(write("a,b,y\n1,,0\n2,?,1\n"), missing="mean")
