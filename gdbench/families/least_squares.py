"""Ridge regression by direct methods: its minimiser, its spectrum, and its fast form as a plain quadratic."""

from typing import Any

import numpy as np

from gdbench._core.constants import Constant
from gdbench.families.eigenvalues import DENSE_LIMIT, EPS, Ends, dense, symmetric_ends
from gdbench.families.losses import SQUARE, Examples
from gdbench.families.newton import Minimum
from gdbench.families.quadratics import Centred

# Forming XᵀX costs the loss about eps·kappa of relative accuracy.
_MAX_NORMAL_CONDITION = 1e6
_MAX_DENSE_ENTRIES = 50_000_000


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
    x -= np.linalg.solve(A, SQUARE.value_and_grad(x, data, np)[1])
    return Centred(A, x, _value(x, data)), ends


def can_factorise(X: Any) -> bool:
    rows, features = X.shape
    return features <= DENSE_LIMIT and (isinstance(X, np.ndarray) or rows * features <= _MAX_DENSE_ENTRIES)


def factorised(data: Examples) -> tuple[Minimum | None, Constant, np.ndarray]:
    """The minimum, mu and the spectrum, from a QR factor, which does not square the condition number."""
    X, y, l2, _ = data
    rows, features = X.shape
    factor = np.linalg.qr(np.column_stack([dense(X), y]), mode="r") / np.sqrt(rows)
    singular = np.linalg.svd(factor[:, :-1], compute_uv=False)[:features]
    singular = np.pad(singular, (0, features - len(singular)))[::-1]
    sure = max(0.0, singular[0] - features * EPS * singular[-1]) ** 2 + l2
    spectrum = singular**2 + l2
    mu = Constant(spectrum[0], "exact") if sure >= (1 - 1e-8) * spectrum[0] else Constant(sure, "bound")

    stacked = np.vstack([factor, np.sqrt(l2) * np.eye(features, features + 1)])
    lengths = np.linalg.norm(stacked[:, :-1], axis=0)
    lengths[lengths == 0] = 1.0
    # Equal column lengths take the units of the features out of the condition number.
    x, _, rank, scaled = np.linalg.lstsq(stacked[:, :-1] / lengths, stacked[:, -1], rcond=50 * EPS)
    if scaled[rank - 1] < 1e-10 * scaled[0]:  # Neither dependent to rounding, nor solvable to 6 digits.
        return None, mu, spectrum
    return Minimum(x / lengths, _value(x / lengths, data)), mu, spectrum


def _value(x: np.ndarray, data: Examples) -> float:
    return float(SQUARE.value_and_grad(x, data, np)[0])
