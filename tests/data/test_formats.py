import gzip

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from gdbench import InputError
from gdbench.data import load_dataset

pytestmark = pytest.mark.quick

FRAME = pd.DataFrame({"x": [0.1, 1 / 3, np.nan], "kind": ["b, c", "a", "b, c"], "y": ["no", "yes", "no"]})
ARFF = """% A comment
@RELATION trial
@attribute x numeric
@attribute 'kind' {'b, c',a}
@attribute y {no,yes}

@data
0.1,'b, c',no
0.3333333333333333,a,yes
?,'b, c',no
"""


def check(path, **options):
    data = load_dataset(path, missing="mean", **options)
    np.testing.assert_allclose(data.X, [[0.1, 0, 1], [1 / 3, 1, 0], [13 / 60, 0, 1]], rtol=1e-15)
    assert data.y.tolist() == ["no", "yes", "no"]


def test_arff_with_quotes_only_in_a_later_row(write):
    rows = "1, a, no\n% A comment\n2,'b, c',yes\n"
    assert load_dataset(write(ARFF.partition("0.1")[0] + rows)).X.tolist() == [[1, 1, 0], [2, 0, 1]]


def test_parquet_with_a_column_of_bytes(write):
    path = write(FRAME.assign(image=[b"\xff", b"\xfe", b"\xfd"]).to_parquet())
    with pytest.raises(InputError, match=r"column 'image'.*drop='image'"):
        load_dataset(path, target="y")
    check(path, drop="image")


def test_parquet(write):
    check(write(FRAME.set_axis([7, 2, 5]).to_parquet()), target="y")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_arff(write, pack):
    check(write(pack(ARFF.encode())))


@pytest.mark.parametrize(
    "layout", [{}, {"index": False}, {"index": False, "header": False}, {"startrow": 2, "startcol": 1}]
)
def test_a_workbook(tmp_path, layout):
    FRAME.to_excel(tmp_path / "a.xlsx", **layout)
    check(tmp_path / "a.xlsx")


def test_a_message_about_a_workbook_gives_the_row_of_the_sheet(tmp_path):
    FRAME.to_excel(tmp_path / "a.xlsx", index=False, startrow=2)
    with pytest.raises(InputError, match="line 6, column 'x': the value is missing"):
        load_dataset(tmp_path / "a.xlsx")


def test_a_cover_sheet_is_named_in_the_error(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"About": ["A trial"]}).to_excel(book, sheet_name="cover", index=False)
        FRAME.to_excel(book, sheet_name="data")
    with pytest.raises(InputError, match="read the sheet 'cover', and not 'data'"):
        load_dataset(tmp_path / "a.xlsx")


def test_sheets_that_are_not_read_are_named(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        for name, frame in {"blank": pd.DataFrame(), "2023": FRAME, "2024": FRAME[:1]}.items():
            frame.to_excel(book, sheet_name=name, index=False)
    with pytest.warns(UserWarning, match="read the sheet '2023', and not '2024'"):
        check(tmp_path / "a.xlsx")


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (b"PAR1\0\0\0", "Parquet"),
        (b"PK\x03\x04\0\0\0", "an .xlsx workbook"),
        (ARFF.partition("@data")[0], "ARFF"),
        (ARFF.replace("x numeric", "x string"), "ARFF"),
        (ARFF + "{0 1.5, 2 yes}\n", "ARFF"),
        (ARFF + "1,a\n", "ARFF"),
        (ARFF + "1,a,no,2\n", "ARFF"),
    ],
)
def test_a_file_that_the_library_cannot_read(write, content, kind):
    with pytest.raises(InputError, match=f"Cannot read .*sample as {kind}"):
        load_dataset(write(content))


def test_files_of_arrays_say_how_to_pass_them(tmp_path):
    np.savez(tmp_path / "a.npz", X=np.eye(2))
    savemat(tmp_path / "a.mat", {"X": np.eye(2)})
    for name, loader in {"a.npz": "numpy.load", "a.mat": "scipy.io.loadmat"}.items():
        with pytest.raises(InputError, match=rf"{loader}.*\(X, y\)"):
            load_dataset(tmp_path / name)


@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_a_small_file_that_expands_past_the_limit_is_refused(tmp_path, monkeypatch, suffix):
    frame = pd.DataFrame({"x": np.arange(5000) % 2, "y": np.arange(5000) % 3})
    path = tmp_path / f"repeats.{suffix}"
    getattr(frame, "to_parquet" if suffix == "parquet" else "to_excel")(path, index=False)
    assert load_dataset(path).X.shape == (5000, 1)
    monkeypatch.setattr("gdbench.data.files.MAX_FILE_BYTES", path.stat().st_size)
    with pytest.raises(InputError, match=r"^\S*repeats.\w+ holds more than the limit"):
        load_dataset(path)
