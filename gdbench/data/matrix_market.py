"""Reads Matrix Market files.

SciPy reads the header and NumPy the entries. `scipy.io.mmread` is not used because it takes 2,5 for 2 and
2.5D+02 for 2.5, doubles entries given in both triangles, and pads a short symmetric array with zeros.
"""

import io
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Shaped

from gdbench._support.machine import require_memory
from gdbench._support.validation import MAX_DIMENSION
from gdbench.data.arrays import Matrix, Rows
from gdbench.data.cells import shown
from gdbench.data.files import first_unreadable
from gdbench.errors import InputError


class _Header(NamedTuple):
    """What a file declares. A `pattern` has no values, and a `symmetric` file holds one triangle."""

    size: int
    entries: int
    sparse: bool
    pattern: bool
    symmetric: bool


def read_matrix_market(text: str, source: str) -> Matrix:
    """A csr_array from the coordinate format, and an array from the array format."""
    lines = text.split("\n")
    # The lines that are neither blank nor comments: the sizes, and then the entries.
    used = [i for i, line in enumerate(lines) if line.lstrip()[:1] not in ("", "%")]
    size_line = lines[used[0]] if used else ""
    header = _header(text, size_line, source)
    body = [lines[i] for i in used[1:]]
    if len(body) != header.entries:
        raise InputError(
            f"{source}: the header promises {header.entries:,} entries, but {len(body):,} lines follow. "
            "The file is cut short, or its header is wrong."
        )
    fields: list[tuple[str, type]] = []
    if header.sparse:
        fields += [("row", np.int64), ("column", np.int64)]
    if not header.pattern:
        fields.append(("value", np.float64))

    def parse(start: int, end: int) -> Shaped[np.ndarray, " entries"]:
        return np.loadtxt(body[start:end], dtype=fields, comments="%", ndmin=1)

    def error(entry: int, cause: str) -> InputError:
        line_number = used[entry + 1] + 1
        return InputError(f"{source}, line {line_number}: {shown(body[entry].strip())} {cause}")

    try:
        entries = parse(0, header.entries)
    except ValueError:
        form = " ".join(name for name, _ in fields)
        raise error(first_unreadable(header.entries, parse), f"should be '{form}', in plain numbers.") from None
    values = np.ones(header.entries) if header.pattern else entries["value"]
    if header.sparse:
        return _sparse(header, entries["row"] - 1, entries["column"] - 1, values, error)
    return _dense(header, values)


def _dense(header: _Header, values: Float[np.ndarray, " entries"]) -> Float[np.ndarray, "size size"]:
    """The array format lists its entries column by column."""
    if not header.symmetric:
        return values.reshape(header.size, header.size).T
    matrix = np.empty((header.size, header.size))
    upper = np.triu_indices(header.size)
    matrix[upper] = values
    matrix.T[upper] = values
    return matrix


def _sparse(
    header: _Header,
    rows: Rows,
    columns: Rows,
    values: Float[np.ndarray, " entries"],
    error: Callable[[int, str], InputError],
) -> Matrix:
    """Indices count from 0 here. `error(entry, cause)` words a message about one entry."""
    from scipy.sparse import csr_array, triu

    size = header.size
    low = np.minimum(rows, columns)
    high = np.maximum(rows, columns)
    outside = (low < 0) | (high >= size)
    if outside.any():
        raise error(int(outside.argmax()), f"is outside the matrix, whose indices run from 1 to {size:,}.")
    if header.symmetric:
        rows, columns = low, high
    matrix = csr_array((values, (rows, columns)), shape=(size, size))
    if matrix.nnz < header.entries:  # SciPy has summed entries at the same place.
        _, first_at_each_place = np.unique(rows * size + columns, return_index=True)
        repeats = np.delete(np.arange(header.entries), first_at_each_place)
        if header.symmetric:
            fix = "A file with both triangles must say 'general' in its first line."
        else:
            fix = "Keep only one."
        raise error(int(repeats[0]), f"repeats an earlier entry. {fix}")
    if header.symmetric:
        return matrix + triu(matrix, 1).T
    return matrix


def _header(text: str, size_line: str, source: str) -> _Header:
    """Reads the first line and the line of sizes, and refuses a matrix that cannot be real and symmetric."""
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
    if form == "array" and symmetric:
        count = size * (size + 1) // 2
    elif form == "array":
        count = size * size
    require_memory(64 * (size + count), f"The matrix that {source} declares", "Check its line of sizes.")
    return _Header(size, count, sparse=form == "coordinate", pattern=field == "pattern", symmetric=symmetric)
