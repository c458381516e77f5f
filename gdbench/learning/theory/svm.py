"""The margin bound and the leave-one-out bound of scikit-learn's support vector machines."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.svm import SVC

from gdbench._support.validation import Positive, validated
from gdbench.data import load_dataset
from gdbench.errors import InputError
from gdbench.learning.theory.bounds import VACUOUS, Delta, leave_one_out_bound, margin_gap, vc_gap

Kernel = Literal["linear", "poly", "rbf"]

_MAX_ROWS = 2000


class SvmBounds(NamedTuple):
    """`vc_bound` and `margin_bound` bound the risk, with probability 1 − δ each, and are infinite if vacuous."""

    training_error: float
    leave_one_out_error: float
    support_vectors: int
    leave_one_out_bound: float
    fitted_margin: float
    vc_bound: float
    margin_bound: float


def gram(X: Any, kernel: Kernel, gamma: float | None = None) -> tuple[np.ndarray, Any]:
    """The kernel matrix, and the dimension of the kernel's feature space. "poly" is cubic."""
    features = X.shape[1]
    dimension = {"linear": features, "poly": math.comb(features + 3, 3), "rbf": math.inf}[kernel]
    return pairwise_kernels(X, metric=kernel, filter_params=True, gamma=gamma), dimension


def fit(K: np.ndarray, y: np.ndarray, rows: np.ndarray, C: float) -> tuple[np.ndarray, int, float]:
    """Trains on `rows`. Gives label·score at every point, the number of support vectors, and ‖w‖."""
    machine = SVC(C=C, kernel="precomputed").fit(K[np.ix_(rows, rows)], y[rows])
    support, weights = rows[machine.support_], machine.dual_coef_[0]
    scores = weights @ K[support]
    return y * (scores + machine.intercept_[0]), len(support), math.sqrt(max(weights @ scores[support], 0))


@validated
def svm_bounds(
    data: Any,
    *,
    kernel: Kernel = "linear",
    C: Positive = 1.0,
    gamma: Positive | None = None,
    radius: Positive | None = None,
    margin: Positive | None = None,
    delta: Delta = 0.05,
) -> SvmBounds:
    """Fits an SVM to two classes, and refits it without each row for the true leave-one-out error.

    The margin bound needs a `radius` and a `margin` in feature space that were fixed before seeing the data.
    Without them it is vacuous, since with the fitted margin it would be only a heuristic.
    """
    dataset = load_dataset(data)
    y, m = dataset.signs(), len(dataset.y)
    if m > _MAX_ROWS or min((y > 0).sum(), (y < 0).sum()) < 2:
        raise InputError(f"Refitting without each row needs two rows of each class, and at most {_MAX_ROWS:,} in all.")
    if (radius is None) != (margin is None):
        raise InputError("The margin bound needs both radius and margin.")
    K, features = gram(dataset.X, kernel, gamma)
    if radius is not None and (reach := math.sqrt(K.diagonal().max())) > radius * (1 + 1e-12):
        raise InputError(f"A point lies {reach:.6g} from the origin of feature space, outside radius = {radius:g}.")
    rows = np.arange(m)
    scores, support, norm = fit(K, y, rows, C)
    training = float(np.mean(scores <= 0))
    by_margin = VACUOUS
    if radius is not None and margin is not None:
        gap = margin_gap(radius=radius, margin=margin, features=features, m=m, delta=delta)
        by_margin = float(np.mean(scores <= margin * norm)) + gap
    return SvmBounds(
        training_error=training,
        leave_one_out_error=float(np.mean([fit(K, y, np.delete(rows, i), C)[0][i] <= 0 for i in rows])),
        support_vectors=support,
        leave_one_out_bound=leave_one_out_bound(support_vectors=support, m=m),
        fitted_margin=1 / norm if norm else math.inf,
        vc_bound=training + vc_gap(dimension=features + 1, m=m, delta=delta),
        margin_bound=by_margin,
    )
