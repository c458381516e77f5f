import numpy as np
import pandas as pd
import pytest

from gdbench import InputError
from gdbench.data import load_dataset, load_split

pytestmark = pytest.mark.quick

TRAIN = "kind,x,y\nb,1,cat\nc,?,dog\nb,5,eel\nc,3,dog\n"


@pytest.fixture
def split_of(write):
    def split_of(train, held, **options):
        return load_split(write(train, "train"), write(held, "test"), stratify=True, **options)

    return split_of


def test_a_share_takes_each_class_in_proportion_and_follows_its_seed():
    source = (np.arange(40.0), [0] * 30 + [1] * 10)
    first, again, other = (load_split(source, 0.2, stratify=True, seed=seed) for seed in (1, 1, 2))
    assert sorted(first.held_out.y) == [0] * 6 + [1] * 2
    assert sorted(np.concatenate([first.train.X, first.held_out.X]).ravel()) == list(range(40))
    assert np.array_equal(first.train.X, again.train.X) and not np.array_equal(first.train.X, other.train.X)


def test_a_share_is_filled_and_scaled_from_the_training_rows_alone():
    x = np.arange(20.0) ** 2
    x[::3] = np.nan
    train, held = load_split((x, np.arange(20)), 0.4, stratify=False, missing="mean", standardize=True, intercept=True)
    filled = np.where(np.isnan(x), np.nanmean(x[train.y.astype(int)]), x)
    trained = filled[train.y.astype(int)]
    for part in (train, held):
        expected = (filled[part.y.astype(int)] - trained.mean()) / trained.std()
        np.testing.assert_allclose(part.X, np.c_[expected, np.ones(len(expected))], atol=1e-14)


@pytest.mark.parametrize("share", [0, 1, 20, -0.5, True, float("nan")])
def test_a_share_is_between_0_and_1(share):
    with pytest.raises(InputError, match="between 0 and 1"):
        load_split({}, share, stratify=False)


def test_a_second_file_gets_the_columns_means_and_labels_of_the_first(split_of):
    with pytest.warns(UserWarning, match="Only held-out rows have 'a' in column 'kind'"):
        train, held = split_of(TRAIN, "y,x,kind\neel,?,c\neel,100,a\neel,7,b\n", missing="mean", target="y")
    assert train.X.tolist() == [[1, 0, 1], [0, 1, 3], [1, 0, 5], [0, 1, 3]]
    assert held.X.tolist() == [[0, 1, 3], [0, 0, 100], [1, 0, 7]]
    indices, count = load_dataset(held).classes()
    assert (indices.tolist(), count, train.name, held.name) == ([2, 2, 2], 3, "train", "test")


def test_levels_and_labels_that_are_all_numerals_in_the_held_out_rows():
    train = pd.DataFrame({"doors": ["2", "4", "more"] * 3, "y": ["1", "many", "many"] * 3})
    _, held = load_split(train, pd.DataFrame({"doors": [4], "y": [1]}), stratify=True)
    assert (held.X.tolist(), held.signs().tolist()) == ([[0, 1, 0]], [-1])


@pytest.mark.parametrize(
    ("train", "held", "options", "expected"),
    [
        ("1 1:1 3:3\n-1 2:2\n", "1 2:5\n", {}, [[0, 5, 0]]),
        ("1 1:1\n-1 2:2\n", "1 3:5\n", {}, [[0, 0, 5]]),
        ("1 0:1 2:3\n-1 1:2\n", "1 1:5\n", {}, [[0, 5, 0]]),
        ("1 1:1 3:3\n-1 2:2\n", "1 2:5\n", {"drop": -1}, [[0, 5]]),
    ],
)
def test_libsvm_files_agree_on_what_an_index_means(split_of, train, held, options, expected):
    split = split_of(train, held, **options)
    assert split.held_out.X.toarray().tolist() == expected
    assert split.train.X.shape[1] == len(expected[0])
    assert split.held_out.signs().tolist() == [1]


@pytest.mark.parametrize(
    ("held", "message"),
    [
        ("kind,x,y\nb,1,dog.\n", "test has labels that the training data lacks: 'dog.'"),
        ("kind,z,y\nb,1,dog\n", "only one of them has 'x', 'z'"),
        ("b,1,2,dog\n", "test has 3 features and .*train has 2"),
        ("kind,x,y\nb,1,dog\nb,oops,dog\nb,2,dog\n", "test, line 3, column 'x': 'oops' is not a number"),
        ("kind,x,y\n1,1,dog\n", "column 'kind' holds categories in one"),
    ],
)
def test_held_out_data_that_does_not_match_is_refused(split_of, held, message):
    with pytest.raises(InputError, match=message):
        split_of(TRAIN, held, missing="mean")


def test_a_new_number_is_a_regression_target_but_no_class():
    sources = ([1, 2], [0, 1]), ([3], [2])
    assert load_split(*sources, stratify=False).held_out.numeric_target().tolist() == [2]
    with pytest.raises(InputError, match="held_out has labels that the training data lacks: 2"):
        load_split(*sources, stratify=True)


def test_the_generator_cannot_be_a_second_source():
    with pytest.raises(InputError, match="Give a share"):
        load_split({"rows": 20}, {"rows": 20, "seed": 1}, stratify=True)


@pytest.mark.parametrize("second", [False, True])
def test_a_numbered_id_cannot_give_the_labels_away(second):
    frame = pd.DataFrame({"user_id": range(20), "shop_id": [1, 2] * 10, "grid": range(20), "y": [0] * 10 + [1] * 10})
    held_out = frame if second else 0.2
    with pytest.raises(InputError, match="drop='user_id'"):
        load_split(frame, held_out, stratify=True)
    assert load_split(frame, held_out, stratify=True, drop="user_id").train.X.shape[1] == 2
