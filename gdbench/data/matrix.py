"""The symmetric matrix of a quadratic, from a file or from memory."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from gdbench.data.arrays import as_floats, find, is_sparse
from gdbench.data.files import read_text
from gdbench.data.matrix_market import read_matrix_market
from gdbench.errors import InputError

# Leaves room for the rounding of a product or an inverse, and for entries printed to ten digits.
ASYMMETRY = 1e-9


def load_matrix(source: Any) -> Any:
    """An exactly symmetric float64 array or csr_array, from a Matrix Market file, an array or scipy.sparse.

    Whether it is positive definite is for the caller to check.
    """
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        name, base, matrix = str(path), 1, read_matrix_market(read_text(path), str(path))
    else:
        name, base, matrix = "matrix", 0, as_floats(source, "matrix")
    if matrix.ndim != 2 or not matrix.shape[0] == matrix.shape[1] > 0:
        raise InputError(f"{name} has shape {matrix.shape}, and it must be square and not empty.")

    def entry(i: int, j: int) -> str:
        return f"row {i + base}, column {j + base} is {float(matrix[i, j])!r}"

    rows, columns = find(matrix, lambda values: ~np.isfinite(values))
    if rows.size:
        raise InputError(f"{name} is not finite: {entry(rows[0], columns[0])} (counting from {base}).")
    difference = matrix - matrix.T
    rows, columns = find(difference, lambda values: values != 0)
    if not rows.size:
        return matrix
    dtype = getattr(source, "dtype", None)
    tolerance = 100 * np.finfo(np.float32).eps if dtype == np.float32 else ASYMMETRY
    # Rounding in an entry goes with its two diagonal entries, however small it is itself.
    root = np.sqrt(abs(matrix.diagonal()))
    scale = np.maximum(root[rows] * root[columns], abs(matrix[rows, columns]))
    if (beyond := abs(difference[rows, columns]) > tolerance * scale).any():
        i, j = rows[beyond.argmax()], columns[beyond.argmax()]
        stored = np.sign(np.subtract(*matrix.nonzero()))
        fix = (
            "If the file holds one triangle, its first line must say 'symmetric'."
            if base and stored.min() * stored.max() == 0
            else "A quadratic needs a symmetric matrix, such as (A + A.T) / 2."
        )
        raise InputError(f"{name} is not symmetric: {entry(i, j)}, but {entry(j, i)} (counting from {base}). {fix}")
    mean = matrix / 2 + matrix.T / 2
    return mean.tocsr() if is_sparse(mean) else mean
