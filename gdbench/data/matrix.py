"""The symmetric matrix of a quadratic, from a file or from memory."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from gdbench.data.arrays import Matrix, as_floats, find, is_sparse
from gdbench.data.files import read_text
from gdbench.data.matrix_market import read_matrix_market
from gdbench.errors import InputError

# Leaves room for the rounding of a product or an inverse, and for entries printed to ten digits.
ASYMMETRY = 1e-9
FLOAT32_ASYMMETRY = 100 * float(np.finfo(np.float32).eps)


def load_matrix(source: Any) -> Matrix:
    """An exactly symmetric float64 array or csr_array, from a Matrix Market file, an array or scipy.sparse.

    A difference between aᵢⱼ and aⱼᵢ of up to 1e-9·max(|aᵢⱼ|, √|aᵢᵢ·aⱼⱼ|) is averaged away, or 1.2e-5 times that
    maximum for float32. Whether the matrix is positive definite is for the caller to check.

    Args:
        source: The path of a Matrix Market file, an array or a sparse matrix. Sparse input stays sparse.

    Example:
        >>> from gdbench.data import load_matrix
        >>> load_matrix([[2, 1], [1, 3]])
        array([[2., 1.],
               [1., 3.]])
    """
    from_file = isinstance(source, str | os.PathLike)
    if from_file:
        path = Path(source).expanduser()
        name = str(path)
        matrix = read_matrix_market(read_text(path), name)
        base = 1  # Messages count rows and columns as the source does.
    else:
        name = "matrix"
        matrix = as_floats(source, name)
        base = 0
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

    tolerance = ASYMMETRY
    if getattr(source, "dtype", None) == np.float32:
        tolerance = FLOAT32_ASYMMETRY
    # The rounding error of an entry scales with its two diagonal entries, even if the entry itself is tiny.
    root = np.sqrt(abs(matrix.diagonal()))
    scale = np.maximum(root[rows] * root[columns], abs(matrix[rows, columns]))
    asymmetric = abs(difference[rows, columns]) > tolerance * scale
    if asymmetric.any():
        first = asymmetric.argmax()
        i, j = rows[first], columns[first]
        if from_file and _is_triangular(matrix):
            fix = "If the file holds one triangle, its first line must say 'symmetric'."
        else:
            fix = "A quadratic needs a symmetric matrix, such as (A + A.T) / 2."
        raise InputError(f"{name} is not symmetric: {entry(i, j)}, but {entry(j, i)} (counting from {base}). {fix}")
    mean = matrix / 2 + matrix.T / 2
    if is_sparse(mean):
        return mean.tocsr()
    return mean


def _is_triangular(matrix: Matrix) -> bool:
    """Whether the nonzero entries lie on the diagonal and to only one side of it."""
    rows, columns = matrix.nonzero()
    sides = np.sign(rows - columns)
    return sides.min() * sides.max() == 0
