"""Reads LIBSVM files: a label and then index:value pairs on each line."""

import io
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from gdbench._support.validation import MAX_DIMENSION
from gdbench.data.arrays import Origin, as_target
from gdbench.data.cells import MISSING_NUMBER, shown
from gdbench.data.files import first_unreadable
from gdbench.errors import InputError

_ROW = re.compile(r"\s*[^\s;]+\s+(qid|-?\d+):[^\s,;:]*(\s+\S*:|\s*$)")
_MISSING = re.compile(rf":({'|'.join(map(re.escape, MISSING_NUMBER))})(?!\S)", re.IGNORECASE)


def is_libsvm(text: str) -> bool:
    """Most lines must agree, since a table's title may end in a time such as 12:30."""
    lines = (line.partition("#")[0][:200] for line in text[: 2**20].split("\n", 1000)[:1000])
    rows = [line for line in lines if re.search(r"\S\s+\S|[,;]", line)]
    return 2 * sum(bool(_ROW.match(row)) for row in rows) >= max(1, len(rows))


def read_libsvm(text: str, source: str) -> tuple[Any, np.ndarray, Origin]:
    from scipy.sparse import csr_array

    lines, labels, rows = [], [], []
    for number, line in enumerate(text.split("\n"), 1):
        if parts := line.partition("#")[0].split(None, 1):
            if ":" in parts[0] or "," in parts[0]:
                raise InputError(f"{source}, line {number}: a row starts with one label, not {shown(parts[0])}.")
            lines.append(number)
            labels.append(parts[0])
            rows.append(parts[1] if len(parts) > 1 else "")
    try:
        X = _parse(rows)
    except ValueError:
        rows = [_MISSING.sub(":nan", row) for row in rows]
        try:
            X = _parse(rows)
        except ValueError:
            row = first_unreadable(len(rows), lambda start, end: _parse(rows[start:end]))
            pairs = rows[row].split()
            pair = pairs[first_unreadable(len(pairs), lambda _, end: _parse([" ".join(pairs[:end])]))]
            raise InputError(
                f"{source}, line {lines[row]}: cannot read {shown(pair)}. LIBSVM needs index:number pairs, "
                f"with indices that rise along the line, up to the limit of {MAX_DIMENSION:,}."
            ) from None
    base = int(X.indices.min(initial=1) > 0)
    X = csr_array((X.data, X.indices - base, X.indptr), shape=(X.shape[0], X.shape[1] - base))
    origin = Origin(source, lambda row: f"line {lines[row]}", lambda j: f"feature {j + base}", "the label")
    return X, as_target(labels, origin), origin


def _parse(rows: Sequence[str]) -> Any:
    from sklearn.datasets import load_svmlight_file

    try:
        # scikit-learn takes only numeric labels, so it is given none of the real ones.
        X, _ = load_svmlight_file(io.BytesIO(("0 " + "\n0 ".join(rows)).encode()), zero_based=True)
    except OverflowError as error:
        raise ValueError(error) from None
    if X.shape[1] > MAX_DIMENSION + 1:
        raise ValueError("too many features")
    return X
