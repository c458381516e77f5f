"""Reads LIBSVM files: a label and then index:value pairs on each line."""

import contextlib
import io
import re
from collections.abc import Sequence

from gdbench._support.validation import MAX_DIMENSION
from gdbench.data.arrays import Loaded, Matrix, Origin, as_target
from gdbench.data.cells import MISSING_NUMBER, shown
from gdbench.data.files import first_unreadable
from gdbench.errors import InputError

# A label and an index:value pair, followed by another pair or by the end of the line.
_ROW = re.compile(r"\s*[^\s;]+\s+(qid|-?\d+):[^\s,;:]*(\s+\S*:|\s*$)")
_SEVERAL_CELLS = re.compile(r"\S\s+\S|[,;]")
_MISSING_SPELLINGS = "|".join(map(re.escape, MISSING_NUMBER))
_MISSING_VALUE = re.compile(rf":({_MISSING_SPELLINGS})(?!\S)", re.IGNORECASE)


def is_libsvm(text: str) -> bool:
    """Whether at least half of the first rows look like LIBSVM.

    One row would not be enough, since a table's title may end in a time such as 12:30.
    """
    first_lines = text[: 2**20].split("\n", 1000)[:1000]
    starts = [_without_comment(line)[:200] for line in first_lines]
    rows = [start for start in starts if _SEVERAL_CELLS.search(start)]
    matching = [row for row in rows if _ROW.match(row)]
    return 2 * len(matching) >= max(1, len(rows))


def read_libsvm(text: str, source: str) -> Loaded:
    """Sparse features and their labels. `source` names the file in messages."""
    from scipy.sparse import csr_array

    line_numbers, labels, rows = [], [], []
    for number, line in enumerate(text.split("\n"), 1):
        parts = _without_comment(line).split(None, 1)
        if not parts:
            continue
        label, *pairs = parts
        if ":" in label or "," in label:
            raise InputError(f"{source}, line {number}: a row starts with one label, not {shown(label)}.")
        line_numbers.append(number)
        labels.append(label)
        rows.append("".join(pairs))
    X = _parse_or_explain(rows, line_numbers, source)

    # Indices count from 1, unless a 0 occurs.
    base = int(X.indices.min(initial=1) > 0)
    X = csr_array((X.data, X.indices - base, X.indptr), shape=(X.shape[0], X.shape[1] - base))
    origin = Origin(
        source,
        row=lambda row: f"line {line_numbers[row]}",
        feature=lambda column: f"feature {column + base}",
        target="the label",
    )
    return Loaded(X, as_target(labels, origin), origin, first_index=base)


def _without_comment(line: str) -> str:
    return line.partition("#")[0]


def _parse_or_explain(rows: Sequence[str], line_numbers: Sequence[int], source: str) -> Matrix:
    """Parses the rows, with NaN for missing values, or names the first pair that cannot be read."""
    with contextlib.suppress(ValueError):
        return _parse(rows)
    rows = [_MISSING_VALUE.sub(":nan", row) for row in rows]
    with contextlib.suppress(ValueError):
        return _parse(rows)

    def parse_rows(start: int, end: int) -> Matrix:
        return _parse(rows[start:end])

    bad_row = first_unreadable(len(rows), parse_rows)
    pairs = rows[bad_row].split()

    def parse_pairs(_start: int, end: int) -> Matrix:
        """Starts at the first pair, since an index that does not rise is wrong only beside the one before it."""
        return _parse([" ".join(pairs[:end])])

    bad_pair = pairs[first_unreadable(len(pairs), parse_pairs)]
    raise InputError(
        f"{source}, line {line_numbers[bad_row]}: cannot read {shown(bad_pair)}. LIBSVM needs index:number pairs, "
        f"with indices that rise along the line, up to the limit of {MAX_DIMENSION:,}."
    )


def _parse(rows: Sequence[str]) -> Matrix:
    from sklearn.datasets import load_svmlight_file

    try:
        # scikit-learn takes only numeric labels, so every row is given the label 0.
        content = ("0 " + "\n0 ".join(rows)).encode()
        X, _ = load_svmlight_file(io.BytesIO(content), zero_based=True)
    except OverflowError as error:
        raise ValueError(error) from None
    if X.shape[1] > MAX_DIMENSION + 1:
        raise ValueError("too many features")
    return X
