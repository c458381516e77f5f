import bz2
import csv
import gzip
import io
import lzma

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gdbench import InputError
from gdbench.data import load_dataset

pytestmark = pytest.mark.quick

HEADER = "age,body weight,label\n"
BODY = "34,71.5,yes\n51,-0.25,no\n29,1234.125,yes\n"
CLEAN = HEADER + BODY
X = [[34, 71.5], [51, -0.25], [29, 1234.125]]
Y = ["yes", "no", "yes"]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def prefixed(*starts, text=CLEAN):
    return "".join(start + line for start, line in zip(starts, text.splitlines(True), strict=True))


def quoted(text, separator=","):
    lines = []
    for line in text.splitlines():
        cells = [f'"{cell}"' for cell in line.split(";")]
        lines.append(separator.join(cells) + "\n")
    return "".join(lines)


FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": " 34    71.5   yes\n 51    -0.25  no \n 29  1234.125 yes",
    "decimal commas": GERMAN,
    "decimal commas without header": GERMAN.partition("\n")[2],
    "decimal commas with tabs": GERMAN.replace(";", "\t"),
    "quoted decimal commas": quoted(GERMAN),
    "padded quoted decimal commas": quoted(GERMAN, ", "),
    "thousands commas": CLEAN.replace("1234.125", '"1,234.125"'),
    "thousands points": GERMAN.replace("1234", "1.234"),
    "thousands spaces": GERMAN.replace("1234", "1\u00a0234"),
    "signs and exponents": CLEAN.replace("-", "−").replace("71.5", "+7.15E1"),
    "byte-order mark": "\ufeff" + CLEAN,
    "byte-order mark without header": "\ufeff" + BODY,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,\n,\n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in the rows": HEADER + BODY.replace("\n", ",\n"),
    "trailing separator in the header": HEADER.replace("\n", ",\n") + BODY,
    "trailing separator in some rows": CLEAN.replace("yes\n", "yes,\n"),
    "no header": BODY,
    "padding": CLEAN.replace(",", " , "),
    "name on two lines": CLEAN.replace("body weight", '"body\nweight"'),
    "pandas index": prefixed(",", "0,", "1,", "2,"),
    "shuffled pandas index": prefixed(",", "7,", "2,", "7,"),
    "pandas index saved twice": prefixed(",Unnamed: 0,", "0,0,", "1,1,", "2,2,"),
    "pandas without names": ",0,1,2\n" + prefixed("0,", "1,", "2,", text=BODY),
    "R write.csv": prefixed('"",', '"1",', '"2",', '"3",'),
    "R row names": prefixed('"",', '"Fiat, red",', '"Volvo",', '"Lotus",'),
    "R write.table": prefixed("", '"1",', '"2",', '"3",'),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_arrays(write, form):
    data = load_dataset(write(FORMS[form]))
    assert (data.X.tolist(), data.y.tolist(), data.name) == (X, Y, "sample")


@pytest.mark.parametrize(
    "text",
    [
        "Trial results\n\n" + CLEAN,
        "Trial results,,\n,,\n" + CLEAN,
        "Trial, second round\n" + CLEAN,
        "Exported 12:30\nby the lab\n" + CLEAN,
        "sep=;\n" + GERMAN,
        "Trial results\n" + BODY,
    ],
)
def test_a_title_is_skipped_aloud(write, text):
    with pytest.warns(UserWarning, match="skipped the title above line [23]"):
        data = load_dataset(write(text))
    assert (data.X.tolist(), data.y.tolist()) == (X, Y)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("-0.25", "?"), "line 3, column 'body weight': the value is missing"),
        ("\n\n" + CLEAN.replace("no", "N/A"), "line 5, column 'label': the value is missing"),
        ("?,?,no\n" + BODY, r"line 1, column 0 \(from 0\): the value is missing"),
        (CLEAN.replace("-0.25", "1e999"), "line 3, column 'body weight': the value is infinite"),
        (CLEAN.replace("51", "about 51"), "line 3, column 'age': 'about 51' is not a number"),
        (CLEAN.replace("51,", ""), "line 3: the table has 3 columns, but this row has 2"),
        (CLEAN.replace("34,", "34,1,"), "line 2: the table has 3 columns, but this row has 4"),
        (CLEAN.replace(",no", ',"no'), "line 3: a quote is not closed"),
        (CLEAN.replace(".", ","), "line 1: the header has 3 names, but the rows have 4"),
        (HEADER + "years,kg,\n" + BODY, "line 2, column 'age': 'years' is not a number"),
        (CLEAN + CLEAN, "line 5, column 'age': 'age' is not a number"),
        (CLEAN + "Total,1305.375,\n", "line 5: 'Total' marks a summary"),
        ("x,y\n1,2\n2,3o\n3,4\n4,5\n", "line 3, column 'y': '3o' is not a number"),
        ("x;y\n1,500;2\n2,250;3\n", "line 2, column 'x': .* decimals or thousands"),
        ("x;y\n950;2\n2.250;3\n", "line 3, column 'x': .* decimals or thousands"),
        ("x;y\n1,5;2\n2.250;3\n", "line 3, column 'x': '2.250' is not a number. Use one decimal mark"),
        ("x;y\n1,5;2\n2;3.5\n", "line 3, column 'y': '3.5' is not a number. Use one decimal mark"),
        (",x,y\n0.5,1,2\n0.75,2,3\n", "line 2, the first column: '0.5' is no row number"),
        ("3A,70,no\n" + BODY, "line 1: .* could be column names or data"),
        ("0,1,2\n0.5,0.25,1\n0.1,0.2,0\n", "line 1: .* could be column names or data"),
        ("400,415,450\n" + "0.5,0.25,1\n" * 3, "line 1: .* could be column names or data"),
        ("2019,2020,2021,2022\n" + "15,3,44,7\n" * 3, "line 1: .* could be column names or data"),
        ("x,yes\n1,no\n2,yes\n", "line 1: .* could be column names or data"),
        ("400,410,kind\n" + BODY * 3, "line 1: .* could be column names or data"),
        (HEADER, "no rows of numbers"),
        ("y\n1\n2\n", "no feature columns"),
        ("1," * 200_000, "limit for a table is 100,000 columns"),
    ],
    ids=lambda value: value[:30],
)
def test_what_is_wrong_or_ambiguous_is_refused_with_its_place(write, text, message):
    with pytest.raises(InputError, match=f"sample.*{message}"):
        load_dataset(write(text))


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("x;y\n1,500;2\n", {"decimal": ","}, [[1.5]]),
        ("x;y\n1,500;2\n", {"decimal": "."}, [[1500]]),
        ("x;y\n1,5;2\n2.250;3\n", {"decimal": ","}, [[1.5], [2250]]),
        ("0,1\n5,6\n", {"header": True}, [[5]]),
        ("0,1\n5,6\n", {"header": False}, [[0], [5]]),
        ("2020,y\n5,6\n", {"target": "Y"}, [[5]]),
        ("a,b,y\nTrue,false,1\nFALSE,true,2\n", {}, [[1, 0], [0, 1]]),
        ("a,y\n1,2\n?,3\n4,n/a\n,5\n6,7\n", {"missing": "drop"}, [[1], [6]]),
        ("a,y\n1,+\n2,-\n3,none\n", {}, [[1], [2], [3]]),
        (CLEAN, {"drop": " Body  WEIGHT"}, [[34], [51], [29]]),
        (CLEAN, {"target": np.int64(-2), "drop": ["label"]}, [[34], [51], [29]]),
        (FORMS["pandas index"], {"target": 0, "drop": [-1]}, [[71.5], [-0.25], [1234.125]]),
    ],
)
@pytest.mark.filterwarnings("ignore:Dropped")
def test_options(write, text, options, expected):
    assert load_dataset(write(text), **options).X.tolist() == expected


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN, {"target": "lable"}, "Did you mean 'label'"),
        (CLEAN, {"target": 3}, "positions run from 0 to 2"),
        (CLEAN, {"target": True}, "name or position"),
        (CLEAN, {"target": "age", "drop": 0}, "both the target and in drop"),
        (CLEAN, {"header": False}, "line 1, .*'age' is not a number"),
        (BODY, {"target": "label"}, "no column names"),
        ("a,a,y\n1,2,3\n", {"drop": "a"}, "columns 0, 1 are all named 'a'"),
    ],
)
def test_bad_options(write, text, options, message):
    with pytest.raises(InputError, match=message):
        load_dataset(write(text), **options)


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
def test_numpy_savetxt(write, delimiter):
    values = np.random.default_rng(0).normal(size=(300, 3))
    path = write("")
    np.savetxt(path, values, delimiter=delimiter, header=delimiter.join("yab"))
    data = load_dataset(path, target="y")
    assert np.array_equal(np.c_[data.y, data.X], values)


def test_a_late_error_has_its_line(write):
    frame = pd.DataFrame({"a": np.arange(5000.0), "y": 1.5})
    frame.loc[4000, "a"] = np.nan
    with pytest.raises(InputError, match=r"line 4002, column 'a'.*1 of 5,000"):
        load_dataset(write(frame.to_csv()))


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(
    rows=st.lists(st.tuples(*[st.floats(allow_nan=False, allow_infinity=False)] * 3), min_size=1, max_size=8),
    separator=st.sampled_from(",;\t"),
    mark=st.sampled_from(".,"),
    end=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    header=st.booleans(),
    trailing=st.booleans(),
)
def test_floats_survive_any_dialect_exactly(write, rows, separator, mark, end, quoting, header, trailing):
    lines = []
    if header:
        lines.append(["a", "b c", "y"])
    for row in rows:
        lines.append([repr(x).replace(".", mark) for x in row])
    if trailing:
        lines = [[*cells, ""] for cells in lines]
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=end, quoting=quoting).writerows(lines)
    data = load_dataset(write(text.getvalue()), decimal=mark)
    assert np.c_[data.X, data.y].tobytes() == np.array(rows).tobytes()


@pytest.mark.filterwarnings("ignore:.*skipped the title", "ignore:.*separate levels")
@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(
    text=st.sampled_from([CLEAN, GERMAN, BODY, FORMS["R write.csv"], "+1 1:0.5 3:2\n-1 2:4\n", ""]),
    edits=st.lists(st.tuples(st.integers(0, 70), st.integers(0, 9), st.text(',;\t \n"#:.-?10e', max_size=4))),
    header=st.sampled_from([None, True, False]),
)
def test_damaged_files_give_finite_arrays_or_an_input_error(write, text, edits, header):
    for at, cut, insert in edits:
        text = text[:at] + insert + text[at + cut :]
    try:
        data = load_dataset(write(text), header=header)
    except InputError as error:
        assert "sample" in str(error) and "\n" not in str(error)
    else:
        assert data.X.shape[0] == len(data.y) > 0 and not np.isnan(abs(data.X).sum())


@pytest.mark.parametrize(
    "text",
    [
        "1,2,3,4\n5,6,7,8\n9,1,2,3\n4,4,0,1\n",
        "1,2,5,9\n5,1,7,8\n9,1,2,3\n4,4,0,1\n",
        "3,1,0,1\n0.5,1.5,2.5,0\n0.1,0.2,0.3,1\n0.3,0.2,0.1,0\n",
    ],
)
def test_a_first_row_of_whole_numbers_that_is_no_scale_is_data(write, text):
    assert load_dataset(write(text)).X.shape == (4, 3)


def test_years_above_a_pandas_index_or_named_as_the_target_are_the_header(write):
    rows = ["0.5,1.5,2.5", "0.1,0.2,0.3", "0.3,0.2,0.1"]
    indexed = ",2019,2020,2021\n" + "".join(f"{index},{row}\n" for index, row in enumerate(rows))
    assert load_dataset(write(indexed)).y.tolist() == [2.5, 0.3, 0.1]
    assert load_dataset(write("\n".join(["2019,2020,2021", *rows])), target="2019").y.tolist() == [0.5, 0.1, 0.3]
