"""Extreme eigenvalues: exact where a dense solver can be afforded, else bounds or estimates."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from gdbench._core.constants import Constant
from gdbench._support.keyed_cache import KeyedCache
from gdbench._tracing.fingerprint import fingerprint
from gdbench.families.arrays import Matrix, Product

EPS = float(np.finfo(float).eps)
# The largest dimension at which a dense eigensolver or factorisation is used.
DENSE_LIMIT = 2500

_LANCZOS_STEPS = 120
# A rigorous bound replaces an estimate when it gives away no more than this factor.
_NEAR = 1.25
# From this many rows and features, hashing a matrix costs a small share of finding its ends again.
_WORTH_CACHING = 256
_cached_ends = KeyedCache(capacity=64)


class Ends(NamedTuple):
    """The least and the greatest eigenvalue. Where they are known: all eigenvalues, and those two's eigenvectors."""

    low: Constant
    high: Constant
    values: Float[np.ndarray, " dim"] | None = None
    bottom: Float[np.ndarray, " dim"] | None = None
    top: Float[np.ndarray, " dim"] | None = None


class Gram:
    """XᵀX/rows. The constants and the reference solve both need it, so it is formed on first use and kept."""

    def __init__(self, X: Matrix) -> None:
        self.X = X

    @cached_property
    def matrix(self) -> Float[np.ndarray, "features features"]:
        return dense(self.X.T @ self.X) / self.X.shape[0]


class _RitzEnds(NamedTuple):
    """Lanczos's estimates of the extreme eigenvalues, and whether the low one has stopped moving."""

    low: float
    high: float
    low_has_settled: bool


def dense(matrix: Matrix) -> Float[np.ndarray, "rows columns"]:
    if isinstance(matrix, np.ndarray):
        return matrix
    return matrix.toarray()


def squared_lengths(X: Matrix) -> Float[np.ndarray, " rows"]:
    """‖x‖² for each row x, with no copy of a dense matrix."""
    if isinstance(X, np.ndarray):
        return np.einsum("ij,ij->i", X, X)
    return (X * X).sum(axis=1)


def known_ends(values: Float[np.ndarray, " dim"], basis: Float[np.ndarray, "dim dim"] | None = None) -> Ends:
    """For eigenvalues in any order, and their eigenvectors as columns. No basis means a diagonal matrix."""
    dim = len(values)
    # Searching from opposite sides gives two different vectors when all the values are equal.
    lowest = int(values.argmin())
    highest = dim - 1 - int(values[::-1].argmax())

    def eigenvector(index: int) -> np.ndarray:
        if basis is None:
            return np.eye(1, dim, index)[0]
        return basis[:, index]

    return Ends(
        low=Constant(values[lowest], "exact"),
        high=Constant(values[highest], "exact"),
        values=np.sort(values),
        bottom=eigenvector(lowest),
        top=eigenvector(highest),
    )


def symmetric_ends(matrix: Matrix) -> Ends:
    """For a symmetric NumPy array or SciPy sparse matrix."""
    if isinstance(matrix, np.ndarray) or matrix.shape[0] <= DENSE_LIMIT:
        return _dense_ends(dense(matrix))
    return _large_sparse_ends(matrix)


def _dense_ends(matrix: Float[np.ndarray, "dim dim"]) -> Ends:
    values, basis = np.linalg.eigh(matrix)
    # LAPACK's values can be off by more than the checks allow. A Rayleigh quotient squares that error.
    vectors = basis[:, [0, -1]].T.astype(np.longdouble)
    quotients = np.einsum("ki,ij,kj->k", vectors, matrix, vectors) / np.sum(vectors**2, axis=1)
    values[0], values[-1] = quotients
    return known_ends(values, basis)


def _large_sparse_ends(matrix: Matrix) -> Ends:
    dim = matrix.shape[0]
    magnitudes = abs(matrix)
    diagonal = matrix.diagonal()
    ritz = _ritz_ends(matrix.dot, dim)
    high = _top(ritz.high, magnitudes.dot, dim)
    # Gershgorin: no eigenvalue is below the least of a diagonal entry less the other magnitudes in its row.
    floor = float(np.min(diagonal + np.abs(diagonal) - magnitudes @ np.ones(dim)))
    # Lanczos is slow to reach the bottom, and until it has, its value can be too high by any factor.
    if floor >= 0 and (ritz.low <= _NEAR * floor or not ritz.low_has_settled):
        return Ends(Constant(floor, "bound"), high)
    return Ends(Constant(ritz.low, "estimated"), high)


def gram_ends(gram: Gram) -> Ends:
    """The low end is a bound that allows for the rounding of the product XᵀX."""
    if isinstance(gram.X, np.ndarray) and min(gram.X.shape) >= _WORTH_CACHING:
        return _cached_ends.get(fingerprint(gram.X), lambda: _gram_ends(gram))
    return _gram_ends(gram)


def _gram_ends(gram: Gram) -> Ends:
    X = gram.X
    rows, features = X.shape
    if min(rows, features) > DENSE_LIMIT:
        ritz = _ritz_ends(_gram_product(X), features)
        top = _top(ritz.high, _gram_product(abs(X)), features)
        return Ends(Constant(0.0, "bound"), top)

    # XᵀX and XXᵀ have the same nonzero eigenvalues, so the smaller of them will do.
    is_tall = rows >= features
    if is_tall:
        tall, smaller = X, gram.matrix
    else:
        tall, smaller = X.T, dense(X @ X.T) / rows
    values, basis = np.linalg.eigh(smaller)
    # With many rows and few features the sums in that product lose more than the checks allow.
    # So the top is computed again, as a Rayleigh quotient in extended precision.
    image = (tall @ basis[:, -1]).astype(np.longdouble)
    vector = basis[:, -1].astype(np.longdouble)
    high = float(np.sum(image**2) / np.sum(vector**2) / rows)
    low = 0.0
    if is_tall:
        rounding = (rows + features) * EPS * values.sum()
        low = max(0.0, values[0] - rounding)
    return Ends(Constant(low, "bound"), Constant(high, "exact"))


def _gram_product(X: Matrix) -> Product:
    rows = X.shape[0]
    return lambda vector: X.T @ (X @ vector) / rows


def _ritz_ends(product: Product, dim: int) -> _RitzEnds:
    """Runs Lanczos without keeping its basis, which would take a gigabyte at dimension 1 million.

    Only the values are wanted, and lost orthogonality repeats them but does not push them out of the spectrum.
    """
    vector = np.random.default_rng(0).standard_normal(dim)
    vector /= np.linalg.norm(vector)
    previous = np.zeros(dim)
    # The entries of the tridiagonal matrix that Lanczos projects onto.
    diagonal = []
    below = [0.0]
    for _ in range(_LANCZOS_STEPS):
        image = product(vector) - below[-1] * previous
        diagonal.append(vector @ image)
        image -= diagonal[-1] * vector
        length = float(np.linalg.norm(image))
        if length <= 1e-12 * abs(diagonal[0]):
            break
        below.append(length)
        previous, vector = vector, image / length
    projected = np.diag(diagonal) + np.diag(below[1 : len(diagonal)], -1)
    values = np.linalg.eigvalsh(projected)
    half = _LANCZOS_STEPS // 2
    halfway_values = np.linalg.eigvalsh(projected[:half, :half])
    return _RitzEnds(values[0], values[-1], low_has_settled=halfway_values[0] <= _NEAR * values[0])


def _top(estimate: float, magnitude_product: Product, dim: int) -> Constant:
    """A rigorous bound on the largest eigenvalue of A if one is near the estimate, and else the estimate.

    Collatz-Wielandt: for any positive v, no eigenvalue of A is above the largest entry of |A|v / v.
    Power iteration on |A| looks for a good v.
    """
    vector = np.ones(dim)
    ceiling = np.inf
    for _ in range(20):
        image = magnitude_product(vector)
        ceiling = min(ceiling, np.max(image / vector))
        vector = np.maximum(image / (image.max() or 1.0), 1e-100)
    if ceiling <= _NEAR * estimate:
        return Constant(ceiling, "bound")
    return Constant(estimate, "estimated")
