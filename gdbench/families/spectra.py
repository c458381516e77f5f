"""Spectra with a chosen shape and condition number, and random rotations of them."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from jaxtyping import Float
from threadpoolctl import threadpool_limits

Shape = Literal["geometric", "linear", "clustered", "outlier", "power_law", "marchenko_pastur", "chebyshev"]
Values = Float[np.ndarray, " dim"]
Square = Float[np.ndarray, "dim dim"]


def _geometric(t: Values, low: float) -> Values:
    return low ** (1 - t)


def _linear(t: Values, low: float) -> Values:
    return low + (1 - low) * t


def _clustered(t: Values, low: float) -> Values:
    """Four clusters in equal ratios, each with a hundredth of the spread of a geometric spectrum."""
    cluster = np.round(3 * t) / 3
    return low ** (1 - cluster - (t - cluster) / 100)


def _outlier(t: Values, low: float) -> Values:
    """An even bulk near the bottom. `shaped` then moves the last value to the top."""
    bulk_top = min(10 * low, np.sqrt(low))
    return low + t * (bulk_top - low)


def _power_law(t: Values, low: float) -> Values:
    ranks = np.arange(len(t), 0, -1)
    return low ** (np.log(ranks) / np.log(len(t)))


def _marchenko_pastur(t: Values, low: float) -> Values:
    """Quantiles of the density √((1 − x)(x − low))/x, integrated in the angle that smooths its edges."""
    angle = np.linspace(0, np.pi, 4097)
    middle = (angle[1:] + angle[:-1]) / 2
    mass = np.cumsum(np.sin(middle) ** 2 / _chebyshev(middle / np.pi, low))
    quantile_angles = np.interp(t * mass[-1], np.append(0, mass), angle)
    return _chebyshev(quantile_angles / np.pi, low)


def _chebyshev(t: Values, low: float) -> Values:
    return low + (1 - low) * np.sin(np.pi * t / 2) ** 2


# Each maps evenly spaced points of [0, 1] to ascending points of [low, 1].
_SHAPES: dict[str, Callable[[Values, float], Values]] = {
    "geometric": _geometric,
    "linear": _linear,
    "clustered": _clustered,
    "outlier": _outlier,
    "power_law": _power_law,
    "marchenko_pastur": _marchenko_pastur,
    "chebyshev": _chebyshev,
}


def shaped(shape: Shape, dim: int, condition: float, top: float) -> Values:
    """Ascending eigenvalues from exactly `top / condition` to exactly `top`."""
    if dim == 1:
        return np.array([top])
    bottom = top / condition
    relative = _SHAPES[shape](np.linspace(0, 1, dim), 1 / condition)
    values = np.clip(top * relative, bottom, top)
    values[0], values[-1] = bottom, top
    return values


def rotated(values: Values, seed: int) -> tuple[Square, Square]:
    """A symmetric matrix with these eigenvalues, and its uniformly random eigenvectors as columns."""
    # Threads change the last bits, and on a busy machine they make a small QR a hundred times as slow.
    if 32 < len(values) <= 1000:
        with threadpool_limits(1, "blas"):
            return _rotated(values, seed)
    return _rotated(values, seed)


def _rotated(values: Values, seed: int) -> tuple[Square, Square]:
    dim = len(values)
    gaussian = np.random.default_rng(seed).standard_normal((dim, dim))
    basis, triangle = np.linalg.qr(gaussian)
    basis *= np.sign(np.diag(triangle))
    if dim <= 32:
        # At small sizes QR loses more than the 2·√dim·eps·beta that the checks allow in an eigenvalue.
        # One Newton-Schulz step in extended precision makes the basis orthogonal again.
        basis = basis.astype(np.longdouble)
        basis = basis @ (3 * np.eye(dim) - basis.T @ basis) / 2
    matrix = (basis * values) @ basis.T
    symmetric = matrix / 2 + matrix.T / 2
    return symmetric.astype(float), basis.astype(float)
