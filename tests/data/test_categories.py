import numpy as np
import pandas as pd
import pytest

from gdbench import InputError
from gdbench.data import load_dataset

pytestmark = pytest.mark.quick

FRAME = pd.DataFrame({"colour": ["red", "blue", "red", "none"], "size": [1.5, 2.5, 3.5, 4.5], "y": [0, 1, 1, 0]})
ENCODED = [[0, 0, 1, 1.5], [1, 0, 0, 2.5], [0, 0, 1, 3.5], [0, 1, 0, 4.5]]


def frame_with(cells, name="c"):
    return pd.DataFrame({name: cells, "x": np.arange(len(cells)) / 4, "y": np.arange(len(cells)) % 2})


def test_every_level_gets_a_column_in_the_place_of_the_text(write):
    sources = [
        write(FRAME.to_csv()),
        FRAME,
        FRAME.astype({"colour": "category"}),
        (FRAME[["colour", "size"]], FRAME["y"]),
    ]
    for source in sources:
        data = load_dataset(source)
        assert data.X.tolist() == ENCODED
        assert data.notes == ("One-hot encoded 1 text column: 'colour' (3 levels).",)


def test_notes_are_kept_and_shown():
    again = load_dataset(load_dataset(FRAME), intercept=True)
    assert len(again.notes) == 1 and "One-hot encoded" in repr(again)


def test_a_category_dtype_is_encoded_whatever_it_holds_and_a_bool_is_one_column():
    frame = pd.DataFrame(
        {"zip": pd.Categorical([30, 10, 20]), "flag": [True, False, True], "y": pd.Categorical([4, 5, 6])}
    )
    data = load_dataset(frame)
    assert (data.X.tolist(), data.y.tolist()) == ([[0, 0, 1, 1], [1, 0, 0, 0], [0, 1, 0, 1]], [4, 5, 6])


@pytest.mark.parametrize("header", ["", "cap,odour,class\n"])
def test_a_table_of_text_alone(write, header):
    data = load_dataset(write(header + "x,n,e\nb,n,p\nx,f,p\n"))
    assert (data.X.tolist(), data.y.tolist()) == ([[0, 1, 0, 1], [1, 0, 0, 1], [0, 1, 1, 0]], ["e", "p", "p"])


def test_a_rare_level_in_the_first_row_makes_no_header(write):
    assert load_dataset(write("rare,1,yes\n" + "a,2,yes\nb,3,no\n" * 3)).X.shape == (7, 4)


@pytest.mark.parametrize(
    "levels",
    [
        ["2", "4", "more"],
        ["jan", "mar", "may"],
        ["30-39", "40-49"],
        ["36 months", "60 months"],
        ["A11", "A12"],
        ["+", "-"],
    ],
    ids=str,
)
def test_ordinary_levels_are_accepted(levels):
    assert load_dataset(frame_with(levels * 3)).X.shape[1] == len(levels) + 1


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["Ann", "Bob", "Cy"], "a name or an id"),
        ([f"T{i % 30}" for i in range(40)], "a name or an id"),
        ([f"T{i % 300}" for i in range(3000)], "a name or an id"),
        (["2024-01-31", "2024-02-29"] * 3, "a date"),
        (["1/31/24", "2/29/24"] * 3, "a date"),
        (["31.01.2024", "29.02.2024"] * 3, "a date"),
        (["Jan 31, 2024", "Feb 29, 2024"] * 3, "a date"),
        (["9:30", "12:00"] * 3, "a date or a time"),
        (pd.to_datetime(["2024-01-31"] * 3), "a date"),
        (["$1,200", "$35.50"] * 3, "a unit or a symbol"),
        (["45%", "5.5 %"] * 3, "a unit or a symbol"),
        ([f"{i % 12} kg" for i in range(48)], "a unit or a symbol"),
        (["1", "2", "oops", "1"], "'oops' is not a number"),
        (["0", "1"] * 20 + ["unknown"] * 3, "'unknown' is not a number"),
        (["0.5", "0.7"] + ["<LOD"] * 9, "'<LOD' is not a number"),
    ],
)
def test_text_that_is_no_category_is_refused_with_its_name(write, cells, cause):
    frame = frame_with(cells)
    for source in (frame, write(frame.to_csv(index=False))):
        with pytest.raises(InputError, match=f"column 'c'.*{cause}.*drop='c'"):
            load_dataset(source)
        assert load_dataset(source, drop="c").X.shape == (len(cells), 1)


def test_a_recurring_id_is_known_by_its_name():
    cells = [f"c{i % 20}" for i in range(100)]
    assert load_dataset(frame_with(cells, "grid")).X.shape == (100, 21)
    with pytest.raises(InputError, match="a name or an id"):
        load_dataset(frame_with(cells, "customerID"))


@pytest.mark.parametrize("spelling", ["Café", "café.", "cafe\u0301", "ｃafé"])
def test_levels_that_look_alike_are_pointed_out(spelling):
    with pytest.warns(UserWarning, match="column 'c', .* are separate levels, but look alike"):
        load_dataset(frame_with(["café", spelling, "bar", "café"]))
