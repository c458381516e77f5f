"""Ridge regression by direct methods: its minimiser, its spectrum, and its fast form as a plain quadratic."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from gdbench._core.constants import Constant
from gdbench.families.arrays import Matrix
from gdbench.families.eigenvalues import DENSE_LIMIT, EPS, Ends, dense, symmetric_ends
from gdbench.families.losses import SQUARE, Examples
from gdbench.families.newton import Minimum
from gdbench.families.quadratics import Centred

# Forming XᵀX costs the loss about eps·kappa of relative accuracy.
_MAX_NORMAL_CONDITION = 1e6
_MAX_DENSE_ENTRIES = 50_000_000


class Factorised(NamedTuple):
    """What a QR factor tells of a ridge problem. `minimum` is None where it cannot be found accurately."""

    minimum: Minimum | None
    mu: Constant
    spectrum: Float[np.ndarray, " features"]


def as_quadratic(data: Examples) -> tuple[Centred, Ends] | None:
    """The loss through its features x features Hessian, where that is both cheaper and accurate."""
    X, y, l2, _ = data
    rows, features = X.shape
    if features > DENSE_LIMIT or X.size < 2 * features**2:
        return None
    gram = dense(X.T @ X)
    A = (gram + gram.T) / (2 * rows) + l2 * np.eye(features)
    ends = symmetric_ends(A)
    if not ends.high < _MAX_NORMAL_CONDITION * ends.low:
        return None
    x = np.linalg.solve(A, y @ X / rows)
    # A correction from the true residuals makes the normal equations as accurate as QR at this conditioning.
    _, gradient = SQUARE.value_and_grad(x, data, np)
    x -= np.linalg.solve(A, gradient)
    return Centred(A, x, _value(x, data)), ends


def can_factorise(X: Matrix) -> bool:
    rows, features = X.shape
    fits_when_dense = isinstance(X, np.ndarray) or rows * features <= _MAX_DENSE_ENTRIES
    return features <= DENSE_LIMIT and fits_when_dense


def factorised(data: Examples, solve: bool = True) -> Factorised:
    """Works from the QR factor of [X y], which does not square the condition number. `solve` asks for the minimum."""
    X, y, l2, _ = data
    rows, features = X.shape
    augmented = np.column_stack([dense(X), y])
    factor = np.linalg.qr(augmented, mode="r") / np.sqrt(rows)
    descending = np.linalg.svd(factor[:, :-1], compute_uv=False)[:features]
    singular_values = np.pad(descending, (0, features - len(descending)))[::-1]
    spectrum = singular_values**2 + l2

    rounding = features * EPS * singular_values[-1]
    safe_mu = max(0.0, singular_values[0] - rounding) ** 2 + l2
    mu = Constant(safe_mu, "bound")
    if safe_mu >= (1 - 1e-8) * spectrum[0]:
        mu = Constant(spectrum[0], "exact")
    minimum = _minimum(factor, data) if solve else None
    return Factorised(minimum, mu, spectrum)


def _minimum(factor: Float[np.ndarray, "height features+1"], data: Examples) -> Minimum | None:
    features = data.X.shape[1]
    penalty_rows = np.sqrt(data.weight) * np.eye(features, features + 1)
    stacked = np.vstack([factor, penalty_rows])
    matrix = stacked[:, :-1]
    target = stacked[:, -1]
    # Equal column lengths take the units of the features out of the condition number.
    lengths = np.linalg.norm(matrix, axis=0)
    lengths[lengths == 0] = 1.0
    scaled_x, _, rank, singular_values = np.linalg.lstsq(matrix / lengths, target, rcond=50 * EPS)
    if singular_values[rank - 1] < 1e-10 * singular_values[0]:
        # The columns are too far from dependent to drop one, and too near it to solve to 6 digits.
        return None
    x = scaled_x / lengths
    return Minimum(x, _value(x, data))


def _value(x: Float[np.ndarray, " features"], data: Examples) -> float:
    value, _ = SQUARE.value_and_grad(x, data, np)
    return float(value)
