"""The margin bound and the leave-one-out bound of scikit-learn's support vector machines."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.svm import SVC

from gdbench._support.validation import Positive, validated
from gdbench.data import load_dataset
from gdbench.data.arrays import Matrix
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


class Machine(NamedTuple):
    """A fitted SVM. `scores` is label·(w·x + b) at every point, trained on or not, and `norm` is ‖w‖."""

    scores: Float[np.ndarray, " points"]
    support_vectors: int
    norm: float

    @property
    def error(self) -> float:
        """The share of all the points that it misclassifies."""
        return float(np.mean(self.scores <= 0))


def gram(X: Matrix, kernel: Kernel, gamma: float | None = None) -> Float[np.ndarray, "points points"]:
    """The kernel matrix. "poly" is cubic."""
    return pairwise_kernels(X, metric=kernel, filter_params=True, gamma=gamma)


def _feature_dimension(kernel: Kernel, inputs: int) -> float:
    """The dimension of the kernel's feature space."""
    if kernel == "linear":
        return inputs
    if kernel == "poly":
        return math.comb(inputs + 3, 3)
    return math.inf


def fit(
    K: Float[np.ndarray, "points points"], y: Float[np.ndarray, " points"], rows: Int[np.ndarray, " rows"], C: float
) -> Machine:
    """Trains on `rows` of the kernel matrix `K`."""
    svc = SVC(C=C, kernel="precomputed").fit(K[np.ix_(rows, rows)], y[rows])
    support = rows[svc.support_]
    weights = svc.dual_coef_[0]
    products = weights @ K[support]  # w·x at every point.
    squared_norm = weights @ products[support]
    return Machine(y * (products + svc.intercept_[0]), len(support), math.sqrt(max(squared_norm, 0)))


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

    Args:
        data: Anything that `load_dataset` reads, with two labels and at most 2,000 rows.
        kernel: "linear", "poly" (cubic) or "rbf" (Gaussian).
        C: The weight of the hinge loss, as in scikit-learn's `SVC`.
        gamma: The kernel's scale. By default 1 over the number of features.
        radius: The radius of a ball around the origin of feature space that holds every point.
        margin: The half-width of the margin. Points inside it count as errors.
        delta: δ, the probability with which each bound on the risk may fail.

    Example:
        >>> import gdbench as gb
        >>> found = gb.learning.svm_bounds(([-3, -2, -1, 1, 2, 3], [0, 0, 0, 1, 1, 1]))
        >>> found.training_error, found.support_vectors, found.margin_bound
        (0.0, 2, inf)
    """
    dataset = load_dataset(data)
    y = dataset.signs()
    m = len(y)
    smaller_class = min((y > 0).sum(), (y < 0).sum())
    if m > _MAX_ROWS or smaller_class < 2:
        raise InputError(f"Refitting without each row needs two rows of each class, and at most {_MAX_ROWS:,} in all.")
    if (radius is None) != (margin is None):
        raise InputError("The margin bound needs both radius and margin.")
    K = gram(dataset.X, kernel, gamma)
    features = _feature_dimension(kernel, dataset.X.shape[1])
    if radius is not None:
        reach = math.sqrt(K.diagonal().max())
        if reach > radius * (1 + 1e-12):
            raise InputError(f"A point lies {reach:.6g} from the origin of feature space, outside radius = {radius:g}.")

    rows = np.arange(m)
    machine = fit(K, y, rows, C)
    margin_bound = VACUOUS
    if radius is not None and margin is not None:
        margin_error = float(np.mean(machine.scores <= margin * machine.norm))
        margin_bound = margin_error + margin_gap(radius=radius, margin=margin, features=features, m=m, delta=delta)
    wrong_when_left_out = []
    for row in rows:
        without_row = fit(K, y, np.delete(rows, row), C)
        wrong_when_left_out.append(without_row.scores[row] <= 0)
    return SvmBounds(
        training_error=machine.error,
        leave_one_out_error=float(np.mean(wrong_when_left_out)),
        support_vectors=machine.support_vectors,
        leave_one_out_bound=leave_one_out_bound(support_vectors=machine.support_vectors, m=m),
        fitted_margin=1 / machine.norm if machine.norm else math.inf,
        vc_bound=machine.error + vc_gap(dimension=features + 1, m=m, delta=delta),
        margin_bound=margin_bound,
    )
