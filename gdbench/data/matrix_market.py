"""Reads Matrix Market files.

SciPy reads the header and NumPy the entries. `scipy.io.mmread` is not used because it takes 2,5 for 2 and
2.5D+02 for 2.5, doubles entries given in both triangles, and pads a short symmetric array with zeros.
"""

import io
import re
from typing import Any

import numpy as np

from gdbench._support.machine import require_memory
from gdbench._support.validation import MAX_DIMENSION
from gdbench.data.cells import shown
from gdbench.data.files import first_unreadable
from gdbench.errors import InputError


def read_matrix_market(text: str, source: str) -> Any:
    """A csr_array from the coordinate format, and an array from the array format."""
    lines = text.split("\n")
    used = [i for i, line in enumerate(lines) if line.lstrip()[:1] not in ("", "%")]
    size, count, sparse, pattern, symmetric = _header(text, lines[used[0]] if used else "", source)
    body = [lines[i] for i in used[1:]]
    if len(body) != count:
        raise InputError(
            f"{source}: the header promises {count:,} entries, but {len(body):,} lines follow. "
            "The file is cut short, or its header is wrong."
        )
    fields = [("row", np.int64), ("column", np.int64)] * sparse + [("value", np.float64)] * (not pattern)

    def parse(start: int, end: int) -> np.ndarray:
        return np.loadtxt(body[start:end], dtype=fields, comments="%", ndmin=1)

    def error(entry: int, cause: str) -> InputError:
        return InputError(f"{source}, line {used[entry + 1] + 1}: {shown(body[entry].strip())} {cause}")

    try:
        entries = parse(0, count)
    except ValueError:
        form = " ".join(name for name, _ in fields)
        raise error(first_unreadable(count, parse), f"should be '{form}', in plain numbers.") from None
    values = np.ones(count) if pattern else entries["value"]
    if not sparse:
        if not symmetric:
            return values.reshape(size, size).T
        matrix = np.empty((size, size))
        upper = np.triu_indices(size)
        matrix[upper] = matrix.T[upper] = values
        return matrix

    from scipy.sparse import csr_array, triu

    rows, columns = entries["row"] - 1, entries["column"] - 1
    low, high = np.minimum(rows, columns), np.maximum(rows, columns)
    if (outside := (low < 0) | (high >= size)).any():
        raise error(int(outside.argmax()), f"is outside the matrix, whose indices run from 1 to {size:,}.")
    if symmetric:
        rows, columns = low, high
    matrix = csr_array((values, (rows, columns)), shape=(size, size))
    if matrix.nnz < count:
        repeats = np.delete(np.arange(count), np.unique(rows * size + columns, return_index=True)[1])
        fix = "A file with both triangles must say 'general' in its first line." * symmetric or "Keep only one."
        raise error(repeats[0], f"repeats an earlier entry. {fix}")
    return matrix + triu(matrix, 1).T if symmetric else matrix


def _header(text: str, size_line: str, source: str) -> tuple[int, int, bool, bool, bool]:
    """The dimension, the number of entries, and whether the file is sparse, a pattern and one triangle."""
    from scipy.io import mminfo

    banner = re.match(r"\s*%%?MatrixMarket(.*)", text, re.IGNORECASE)
    if not banner:
        raise InputError(f"{source}, line 1: this is not a Matrix Market file, which starts with %%MatrixMarket.")
    try:
        header = io.BytesIO(f"%%MatrixMarket{banner[1]}\n{size_line}\n".encode())
        size, columns, count, form, field, symmetry = mminfo(header)
    except (ValueError, OverflowError, RuntimeError) as error:
        cause = re.sub(r"^Line \d+: ", "", str(error)).rstrip(".")
        raise InputError(f"{source}: the first line or the line of sizes is not valid ({cause}).") from None
    if field == "complex" or symmetry == "skew-symmetric" or (form, field) == ("array", "pattern"):
        raise InputError(f"{source}, line 1: the matrix is {field} and {symmetry}; it must be real and symmetric.")
    if size != columns:
        raise InputError(f"{source}: the matrix is {size:,} by {columns:,}, and it must be square.")
    if size > MAX_DIMENSION:
        raise InputError(f"{source}: the header declares {size:,} rows, and the limit is {MAX_DIMENSION:,}.")
    if size < 1 or count < 1:
        raise InputError(f"{source}: the matrix has no entries.")
    symmetric = symmetry != "general"
    if form == "array":
        count = size * (size + 1) // 2 if symmetric else size * size
    require_memory(64 * (size + count), f"The matrix that {source} declares", "Check its line of sizes.")
    return size, count, form == "coordinate", field == "pattern", symmetric
