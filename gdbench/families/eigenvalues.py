"""Extreme eigenvalues: exact where a dense solver can be afforded, else bounds or estimates."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gdbench._core.constants import Constant

EPS = float(np.finfo(float).eps)
DENSE_LIMIT = 2500

_LANCZOS_STEPS = 120
# A rigorous bound replaces an estimate when it gives away no more than this factor.
_NEAR = 1.25

Product = Callable[[np.ndarray], np.ndarray]


class Ends(NamedTuple):
    """The ends of a spectrum. Where they are known: all of it, and unit eigenvectors for the ends."""

    low: Constant
    high: Constant
    values: np.ndarray | None = None
    bottom: np.ndarray | None = None
    top: np.ndarray | None = None


def dense(matrix: Any) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def known_ends(values: np.ndarray, basis: np.ndarray | None = None) -> Ends:
    """For eigenvalues in any order, and their eigenvectors as columns. No basis means a diagonal matrix."""
    # Searching from opposite sides gives two different vectors when all the values are equal.
    low, high = int(values.argmin()), len(values) - 1 - int(values[::-1].argmax())
    bottom, top = (np.eye(1, len(values), i)[0] if basis is None else basis[:, i] for i in (low, high))
    return Ends(Constant(values[low], "exact"), Constant(values[high], "exact"), np.sort(values), bottom, top)


def symmetric_ends(matrix: Any) -> Ends:
    """For a symmetric NumPy array or SciPy sparse matrix."""
    dim = matrix.shape[0]
    if isinstance(matrix, np.ndarray) or dim <= DENSE_LIMIT:
        full = dense(matrix)
        values, basis = np.linalg.eigh(full)
        # LAPACK's values can be off by more than the checks allow. A Rayleigh quotient squares that error.
        ends = basis[:, [0, -1]].T.astype(np.longdouble)
        low, high = np.einsum("ki,ij,kj->k", ends, full, ends) / np.sum(ends**2, axis=1)
        values[0], values[-1] = low, high
        return known_ends(values, basis)
    magnitudes, diagonal = abs(matrix), matrix.diagonal()
    low, high, settled = _ritz_ends(matrix.dot, dim)
    # Gershgorin's discs.
    floor = float(np.min(diagonal + np.abs(diagonal) - magnitudes @ np.ones(dim)))
    # Lanczos is slow to reach the bottom, and until it has, its value can be too high by any factor.
    rigorous = floor >= 0 and (low <= _NEAR * floor or not settled)
    bottom = Constant(floor, "bound") if rigorous else Constant(low, "estimated")
    return Ends(bottom, _top(high, magnitudes.dot, dim))


def gram_ends(X: Any) -> Ends:
    """For XᵀX/rows. The low end is a bound that allows for the rounding of that product."""
    rows, features = X.shape
    if min(rows, features) > DENSE_LIMIT:
        magnitudes = abs(X)
        _, high, _ = _ritz_ends(lambda v: X.T @ (X @ v) / rows, features)
        top = _top(high, lambda v: magnitudes.T @ (magnitudes @ v) / rows, features)
        return Ends(Constant(0.0, "bound"), top)
    tall = X if rows >= features else X.T
    values, basis = np.linalg.eigh(dense(tall.T @ tall) / rows)
    # The sums in the product lose more than the checks allow when there are many rows and few features.
    image, vector = (tall @ basis[:, -1]).astype(np.longdouble), basis[:, -1].astype(np.longdouble)
    high = float(np.sum(image**2) / np.sum(vector**2) / rows)
    low = max(0.0, values[0] - (rows + features) * EPS * values.sum()) if rows >= features else 0.0
    return Ends(Constant(low, "bound"), Constant(high, "exact"))


def _ritz_ends(product: Product, dim: int) -> tuple[float, float, bool]:
    """The extreme Ritz values, and whether the low one has stopped moving.

    Lanczos without its basis, which would take a gigabyte at dimension 1 million. Only the values are wanted,
    and lost orthogonality repeats them but does not push them out of the spectrum.
    """
    vector, previous = np.random.default_rng(0).standard_normal(dim), np.zeros(dim)
    vector /= np.linalg.norm(vector)
    diagonal, below = [], [0.0]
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
    earlier = np.linalg.eigvalsh(projected[: _LANCZOS_STEPS // 2, : _LANCZOS_STEPS // 2])
    return values[0], values[-1], earlier[0] <= _NEAR * values[0]


def _top(estimate: float, magnitude_product: Product, dim: int) -> Constant:
    """Collatz-Wielandt: for any positive v, no eigenvalue of A is above the largest entry of |A|v / v."""
    vector, ceiling = np.ones(dim), np.inf
    for _ in range(20):
        image = magnitude_product(vector)
        ceiling = min(ceiling, np.max(image / vector))
        vector = np.maximum(image / (image.max() or 1.0), 1e-100)
    if ceiling <= _NEAR * estimate:
        return Constant(ceiling, "bound")
    return Constant(estimate, "estimated")
