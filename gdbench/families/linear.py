"""Linear models on data. Each is a term of the scores Xw, so its constants follow from those of XᵀX."""

from functools import partial
from typing import Any, Unpack

import numpy as np

from gdbench._core.constants import Constant
from gdbench._core.problem import Problem
from gdbench._support.validation import NonNegative, Positive
from gdbench.errors import InputError
from gdbench.families import least_squares
from gdbench.families import losses as terms
from gdbench.families.arguments import Source
from gdbench.families.base import family, gaussian_start, with_options
from gdbench.families.data_options import OnData, one_hot, problem_options, read, row_size
from gdbench.families.eigenvalues import EPS, dense, gram_ends
from gdbench.families.losses import Examples, Term
from gdbench.families.newton import Minimum, minimise
from gdbench.families.operators import as_features
from gdbench.families.quadratics import centred

_MAX_PAIRWISE_ROWS = 5000


@family
def ridge(data: Source, l2: NonNegative = 1e-2, **options: Unpack[OnData]) -> Problem:
    """Least squares with an L2 penalty: the mean of (x·w − y)²/2, plus l2·‖w‖²/2."""
    X, dataset = read(data, options)
    examples = Examples(X, dataset.numeric_target(), l2)
    if options.get("batch_size") is None and (fast := least_squares.as_quadratic(examples)):
        form, ends = fast
        start = _start(examples)
        problem = centred(form, start(0), "exact", beta=ends.high, mu=ends.low, spectrum=ends.values, start=start)
        return with_options(problem, **problem_options(options))
    if not least_squares.can_factorise(X):
        return _model(terms.SQUARE, examples, options, quadratic=True)
    minimum, mu, spectrum = least_squares.factorised(examples)
    known = _constants(terms.SQUARE, examples) | _optimum(minimum)
    mu = Constant(min(mu, known["beta"]), mu.source)  # With one feature they are equal but for rounding.
    return _problem(terms.SQUARE, examples, options, known | {"mu": mu, "spectrum": spectrum, "quadratic": True})


@family
def logistic(data: Source, l2: NonNegative = 1e-2, **options: Unpack[OnData]) -> Problem:
    """Logistic regression on two classes: the mean of log(1 + exp(−y·x·w)), plus l2·‖w‖²/2."""
    X, dataset = read(data, options)
    return _model(terms.LOGISTIC, Examples(X, dataset.signs(), l2), options)


@family
def softmax(data: Source, l2: NonNegative = 1e-2, **options: Unpack[OnData]) -> Problem:
    """Multiclass logistic regression, with a features x classes matrix of parameters."""
    X, dataset = read(data, options)
    return _model(terms.CROSS_ENTROPY, Examples(X, one_hot(dataset), l2), options)


@family
def huber(data: Source, l2: NonNegative = 1e-2, delta: Positive = 1.0, **options: Unpack[OnData]) -> Problem:
    """Huber regression: quadratic in residuals up to delta and linear beyond, plus l2·‖w‖²/2."""
    X, dataset = read(data, options)
    return _model(terms.HUBER, Examples(X, dataset.numeric_target(), l2, delta), options)


@family
def squared_hinge(data: Source, l2: NonNegative = 1e-2, **options: Unpack[OnData]) -> Problem:
    """A smooth support vector machine: the mean of max(0, 1 − y·x·w)², plus l2·‖w‖²/2."""
    X, dataset = read(data, options)
    return _model(terms.SQUARED_HINGE, Examples(X, dataset.signs(), l2), options)


@family
def log_sum_exp(
    data: Source, l2: NonNegative = 1e-2, temperature: Positive = 1.0, **options: Unpack[OnData]
) -> Problem:
    """A smoothed largest residual: t·log Σ exp((x·w − y)/t) at temperature t, plus l2·‖w‖²/2."""
    if options.get("batch_size") is not None:
        raise InputError(
            "log_sum_exp is not a mean over rows, so a batch would give the gradient of another function. "
            "Use noise in place of batch_size."
        )
    X, dataset = read(data, options)
    examples = Examples(X, dataset.numeric_target(), l2, temperature)
    known = {
        "beta": Constant(_squared_diameter(X) / (4 * temperature) + l2, "bound"),
        "mu": Constant(l2, "bound"),
    }
    minimum = minimise(terms.LOG_SUM_EXP, examples, _origin(examples))
    return _problem(terms.LOG_SUM_EXP, examples, options, known | _optimum(minimum))


@family
def cauchy(data: Source, scale: Positive = 1.0, **options: Unpack[OnData]) -> Problem:
    """Nonconvex robust regression: the mean of (c²/2)·log(1 + (r/c)²), for residuals r and scale c."""
    X, dataset = read(data, options)
    return _model(terms.CAUCHY, Examples(X, dataset.numeric_target(), 0.0, scale), options)


@family
def welsch(data: Source, scale: Positive = 1.0, **options: Unpack[OnData]) -> Problem:
    """Nonconvex robust regression: the mean of (c²/2)·(1 − exp(−(r/c)²)), for residuals r and scale c."""
    X, dataset = read(data, options)
    return _model(terms.WELSCH, Examples(X, dataset.numeric_target(), 0.0, scale), options)


@family
def geman_mcclure(data: Source, scale: Positive = 1.0, **options: Unpack[OnData]) -> Problem:
    """Nonconvex robust regression: the mean of (r²/2)/(1 + (r/c)²), for residuals r and scale c."""
    X, dataset = read(data, options)
    return _model(terms.GEMAN_MCCLURE, Examples(X, dataset.numeric_target(), 0.0, scale), options)


@family
def sigmoid_least_squares(data: Source, **options: Unpack[OnData]) -> Problem:
    """Nonconvex classification: the mean of (sigmoid(x·w) − y)², with the two classes as 0 and 1."""
    X, dataset = read(data, options)
    return _model(terms.SIGMOID_SQUARE, Examples(X, dataset.signs(), 0.0), options)


@family
def nonconvex_logistic(data: Source, penalty: Positive = 1e-2, **options: Unpack[OnData]) -> Problem:
    """Logistic regression with the nonconvex penalty·Σ w²/(1 + w²)."""
    X, dataset = read(data, options)
    return _model(terms.NONCONVEX_LOGISTIC, Examples(X, dataset.signs(), penalty), options)


def _model(term: Term, examples: Examples, options: OnData, quadratic: bool = False) -> Problem:
    minimum = minimise(term, examples, _origin(examples)) if term.hessian else None
    return _problem(term, examples, options, _constants(term, examples) | _optimum(minimum) | {"quadratic": quadratic})


def _problem(term: Term, examples: Examples, options: OnData, known: dict[str, Any]) -> Problem:
    start, data = _start(examples), examples._replace(X=as_features(examples.X))
    problem = Problem(term.loss, start(0), data=data, start=start, value_and_grad=term.value_and_grad, **known)
    return with_options(problem, **problem_options(options))


def _constants(term: Term, examples: Examples) -> dict[str, Any]:
    """The Hessian is XᵀDX/rows plus the penalty's, with D's eigenvalues in the term's curvature range."""
    gram = gram_ends(examples.X)
    low, high = term.curvature
    penalty_low, penalty_high = (examples.weight * end for end in term.penalty_curvature)
    loose = "bound" if gram.high.source == "exact" else gram.high.source
    beta = Constant(high * gram.high + penalty_high, gram.high.source if term.sharp else loose)
    floor = low * (gram.low if low > 0 else gram.high) + penalty_low
    lower = Constant(floor, loose if low < 0 else "bound")
    return {"beta": beta, "mu" if term.hessian else "min_curvature": lower}


def _optimum(minimum: Minimum | None) -> dict[str, Any]:
    return {} if minimum is None else {"x_star": minimum.x, "f_star": Constant(minimum.value, "exact")}


def _origin(examples: Examples) -> np.ndarray:
    return np.zeros((examples.X.shape[1], *examples.y.shape[1:]))


def _start(examples: Examples) -> partial[np.ndarray]:
    """Starts have scores of about 1, whatever the units of the features."""
    return partial(gaussian_start, _origin(examples), 1 / row_size(examples.X))


def _squared_diameter(X: Any) -> float:
    """At least the largest squared distance between two rows, and equal to it when all pairs can be tried."""
    rows, features = X.shape
    if isinstance(X, np.ndarray):
        X = X - X.mean(axis=0)
    squares = (X * X).sum(axis=1)
    if rows > _MAX_PAIRWISE_ROWS:
        return 4 * float(squares.max())
    blocks = (slice(first, first + 500) for first in range(0, rows, 500))
    largest = max((squares[block, None] + squares - 2 * dense(X[block] @ X.T)).max() for block in blocks)
    return float(largest + 4 * (features + 2) * EPS * squares.max())  # The differences above can cancel.
