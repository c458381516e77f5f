"""Linear models on data. Each loss is a function of the scores Xw, so its constants follow from those of XᵀX."""

from dataclasses import replace
from functools import partial
from typing import TypedDict, Unpack, cast

import numpy as np
from jaxtyping import Float

from gdbench._core.constants import Constant
from gdbench._core.problem import Problem
from gdbench._support.validation import NonNegative, Positive
from gdbench.errors import InputError
from gdbench.families import least_squares
from gdbench.families import losses as terms
from gdbench.families.arguments import Source
from gdbench.families.arrays import Matrix
from gdbench.families.base import family, gaussian_start, penalty_of, with_options
from gdbench.families.composite.separable import Separable
from gdbench.families.composite.smooth_parts import LinearModelPart
from gdbench.families.composite.solve import minimise_sum
from gdbench.families.data_options import OnData, Rows, data_fields, problem_options, read, row_size
from gdbench.families.eigenvalues import EPS, Gram, dense, gram_ends, squared_lengths
from gdbench.families.losses import Examples, Term
from gdbench.families.newton import Minimum, minimise
from gdbench.families.quadratics import centred, penalised_minimum

_MAX_PAIRWISE_ROWS = 5000
_BLOCK_ROWS = 500


class _Known(TypedDict, total=False):
    """The fields of a Problem that say what is known of it."""

    beta: Constant
    mu: Constant
    min_curvature: Constant
    f_star: Constant
    x_star: np.ndarray
    spectrum: np.ndarray
    quadratic: bool
    row_beta: np.ndarray
    convex_rows: bool


@family
def ridge(data: Source, l2: NonNegative = 1e-2, **options: Unpack[OnData]) -> Problem:
    """Least squares with an L2 penalty: the mean of (x·w − y)²/2, plus l2·‖w‖²/2.

    Args:
        data: A file, "sklearn:NAME", an `(X, y)` tuple, a DataFrame, or settings for generated data.
        l2: The weight of the penalty.
        **options: Those of every family, `l1`, `bounds`, `batch_size`, `sampling`, `held_out`, and how to read data.

    >>> import gdbench as gb
    >>> import numpy as np
    >>> X, y = np.array([[2.0], [-2.0]]), np.array([1.0, -1.0])
    >>> gb.families.ridge((X, y), l2=0).x_star.round(6).tolist()
    [0.5]
    """
    return _least_squares(data, l2, options)


@family
def lasso(  # type: ignore[misc]  # `l1` is also among the options, where it has no default.
    data: Source, l1: NonNegative = 0.1, l2: NonNegative = 0.0, **options: Unpack[OnData]
) -> Problem:
    """Least squares with an L1 penalty: the mean of (x·w − y)²/2, plus l1·‖w‖₁.

    Args:
        data: A file, "sklearn:NAME", an `(X, y)` tuple, a DataFrame, or settings for generated data.
        l1: The weight of the penalty, which is scikit-learn's `alpha`. An intercept is penalised like any weight.
        l2: Adds l2·‖w‖²/2 to the smooth part, which makes the elastic net.
        **options: Those of every family, `bounds`, `batch_size`, `sampling`, `held_out`, and how to read the data.

    >>> import gdbench as gb
    >>> import numpy as np
    >>> X, y = np.array([[2.0, 0.0], [0.0, 2.0]]), np.array([3.0, 0.5])
    >>> gb.families.lasso((X, y), l1=1).x_star.round(6).tolist()
    [1.0, 0.0]
    """
    with_l1 = cast(OnData, options | {"l1": l1})
    return _least_squares(data, l2, with_l1)


def _least_squares(data: Source, l2: float, options: OnData) -> Problem:
    rows = read(data, options, "numbers", l2)
    examples = rows.train
    # The quadratic form has no rows to sample or to give to a monitor, and its loss cannot take held-out rows.
    needs_rows = options.get("batch_size") or options.get("monitors") or rows.held_out is not None
    if not needs_rows:
        fast_form = least_squares.as_quadratic(examples)
        if fast_form is not None:
            form, ends = fast_form
            start = _start(examples)
            problem = centred(form, start(0), "exact", beta=ends.high, mu=ends.low, spectrum=ends.values, start=start)
            solver = partial(penalised_minimum, form, ends.low)
            return with_options(replace(problem, notes=rows.notes), solver, **problem_options(options))
    is_smooth = _is_smooth(examples, options)
    count, features = examples.X.shape
    # With more features than rows mu is l2, so a factorisation is worth its cost only for the smooth minimiser.
    is_worth_factorising = is_smooth or count >= features
    if not (is_worth_factorising and least_squares.can_factorise(examples.X)):
        return _model(terms.SQUARE, rows, options, quadratic=True)

    minimum, mu, spectrum = least_squares.factorised(examples, solve=is_smooth)
    known = _constants(terms.SQUARE, Gram(examples.X), l2)
    known["mu"] = Constant(min(mu, known["beta"]), mu.source)  # With one feature they are equal but for rounding.
    known["spectrum"] = spectrum
    known["quadratic"] = True
    return _problem(terms.SQUARE, rows, options, known, minimum)


@family
def logistic(data: Source, l2: NonNegative = 1e-2, **options: Unpack[OnData]) -> Problem:
    """Logistic regression on two classes: the mean of log(1 + exp(−y·x·w)), plus l2·‖w‖²/2.

    Args:
        data: A file, "sklearn:NAME", an `(X, y)` tuple, a DataFrame, or settings for generated data.
        l2: The weight of the penalty.
        **options: Those of every family, `l1`, `bounds`, `batch_size`, `sampling`, `held_out`, and how to read data.

    >>> import gdbench as gb
    >>> import numpy as np
    >>> X, y = np.array([[2.0], [-2.0]]), np.array([1.0, -1.0])
    >>> gb.families.logistic((X, y), l2=0.5)
    Problem('logistic(l2=0.5)', dim=1, beta=1.5, mu=0.5, f_star=0.341991)
    """
    rows = read(data, options, "signs", l2)
    return _model(terms.LOGISTIC, rows, options)


@family
def softmax(data: Source, l2: NonNegative = 1e-2, **options: Unpack[OnData]) -> Problem:
    """Multiclass logistic regression, with a features x classes matrix of parameters.

    The loss is the mean of log Σ_c exp(x·w_c) − x·w_y, plus l2·‖w‖²/2.

    Args:
        data: A file, "sklearn:NAME", an `(X, y)` tuple, a DataFrame, or settings for generated data.
        l2: The weight of the penalty.
        **options: Those of every family, `l1`, `bounds`, `batch_size`, `sampling`, `held_out`, and how to read data.

    >>> import gdbench as gb
    >>> import numpy as np
    >>> X, y = np.array([[2.0], [-2.0]]), np.array([1.0, -1.0])
    >>> gb.families.softmax((X, y)).x0.shape
    (1, 2)
    """
    rows = read(data, options, "classes", l2)
    return _model(terms.CROSS_ENTROPY, rows, options)


@family
def huber(data: Source, l2: NonNegative = 1e-2, delta: Positive = 1.0, **options: Unpack[OnData]) -> Problem:
    """Huber regression: quadratic in residuals up to delta and linear beyond, plus l2·‖w‖²/2.

    Args:
        data: A file, "sklearn:NAME", an `(X, y)` tuple, a DataFrame, or settings for generated data.
        l2: The weight of the penalty.
        delta: The size of residual at which the loss turns linear.
        **options: Those of every family, `l1`, `bounds`, `batch_size`, `sampling`, `held_out`, and how to read data.

    >>> import gdbench as gb
    >>> import numpy as np
    >>> X, y = np.array([[2.0], [-2.0]]), np.array([1.0, -1.0])
    >>> gb.families.huber((X, y), l2=0.5, delta=2).beta
    4.5
    """
    rows = read(data, options, "numbers", l2, delta)
    return _model(terms.HUBER, rows, options)


@family
def squared_hinge(data: Source, l2: NonNegative = 1e-2, **options: Unpack[OnData]) -> Problem:
    """A smooth support vector machine: the mean of max(0, 1 − y·x·w)², plus l2·‖w‖²/2.

    Args:
        data: A file, "sklearn:NAME", an `(X, y)` tuple, a DataFrame, or settings for generated data.
        l2: The weight of the penalty.
        **options: Those of every family, `l1`, `bounds`, `batch_size`, `sampling`, `held_out`, and how to read data.

    >>> import gdbench as gb
    >>> import numpy as np
    >>> X, y = np.array([[2.0], [-2.0]]), np.array([1.0, -1.0])
    >>> gb.families.squared_hinge((X, y), l2=0.5).beta
    8.5
    """
    rows = read(data, options, "signs", l2)
    return _model(terms.SQUARED_HINGE, rows, options)


@family
def log_sum_exp(
    data: Source, l2: NonNegative = 1e-2, temperature: Positive = 1.0, **options: Unpack[OnData]
) -> Problem:
    """A smoothed largest residual: t·log Σ exp((x·w − y)/t) at temperature t, plus l2·‖w‖²/2.

    Args:
        data: A file, "sklearn:NAME", an `(X, y)` tuple, a DataFrame, or settings for generated data.
        l2: The weight of the penalty.
        temperature: t. As it falls, the loss nears the largest residual and β grows.
        **options: Those of every family, `l1`, `bounds`, and how to read the data, such as `target`.

    >>> import gdbench as gb
    >>> import numpy as np
    >>> X, y = np.array([[2.0], [-2.0]]), np.array([1.0, -1.0])
    >>> gb.families.log_sum_exp((X, y), l2=0.5).mu
    0.5
    """
    if options.get("batch_size") is not None:
        raise InputError(
            "log_sum_exp is not a mean over rows, so a batch would give the gradient of another function. "
            "Use noise in place of batch_size."
        )
    if options.get("held_out") is not None:
        raise InputError(
            "log_sum_exp is not a mean over rows, so its value on other rows cannot be compared. Leave held_out out."
        )
    rows = read(data, options, "numbers", l2, temperature)
    beta = _squared_diameter(rows.train.X) / (4 * temperature) + l2
    known = _Known(beta=Constant(beta, "bound"), mu=Constant(l2, "bound"))
    minimum = None
    if _is_smooth(rows.train, options):
        minimum = minimise(terms.LOG_SUM_EXP, rows.train, Gram(rows.train.X), _origin(rows.train))
    return _problem(terms.LOG_SUM_EXP, rows, options, known, minimum)


@family
def cauchy(data: Source, scale: Positive = 1.0, **options: Unpack[OnData]) -> Problem:
    """Nonconvex robust regression: the mean of (c²/2)·log(1 + (r/c)²), for residuals r and scale c.

    Args:
        data: A file, "sklearn:NAME", an `(X, y)` tuple, a DataFrame, or settings for generated data.
        scale: c, the size of residual past which a row's influence fades.
        **options: Those of every family, `batch_size`, `sampling`, `held_out`, and how to read the data.

    >>> import gdbench as gb
    >>> import numpy as np
    >>> X, y = np.array([[2.0], [-2.0]]), np.array([1.0, -1.0])
    >>> gb.families.cauchy((X, y))
    Problem('cauchy', dim=1, beta=4, min_curvature=-0.5)
    """
    rows = read(data, options, "numbers", 0.0, scale)
    return _model(terms.CAUCHY, rows, options)


@family
def welsch(data: Source, scale: Positive = 1.0, **options: Unpack[OnData]) -> Problem:
    """Nonconvex robust regression: the mean of (c²/2)·(1 − exp(−(r/c)²)), for residuals r and scale c.

    Args:
        data: A file, "sklearn:NAME", an `(X, y)` tuple, a DataFrame, or settings for generated data.
        scale: c, the size of residual past which a row's influence fades.
        **options: Those of every family, `batch_size`, `sampling`, `held_out`, and how to read the data.

    >>> import gdbench as gb
    >>> import numpy as np
    >>> X, y = np.array([[2.0], [-2.0]]), np.array([1.0, -1.0])
    >>> gb.families.welsch((X, y), scale=2).beta
    4.0
    """
    rows = read(data, options, "numbers", 0.0, scale)
    return _model(terms.WELSCH, rows, options)


@family
def geman_mcclure(data: Source, scale: Positive = 1.0, **options: Unpack[OnData]) -> Problem:
    """Nonconvex robust regression: the mean of (r²/2)/(1 + (r/c)²), for residuals r and scale c.

    Args:
        data: A file, "sklearn:NAME", an `(X, y)` tuple, a DataFrame, or settings for generated data.
        scale: c, the size of residual past which a row's influence fades.
        **options: Those of every family, `batch_size`, `sampling`, `held_out`, and how to read the data.

    >>> import gdbench as gb
    >>> import numpy as np
    >>> X, y = np.array([[2.0], [-2.0]]), np.array([1.0, -1.0])
    >>> gb.families.geman_mcclure((X, y))
    Problem('geman_mcclure', dim=1, beta=4, min_curvature=-1)
    """
    rows = read(data, options, "numbers", 0.0, scale)
    return _model(terms.GEMAN_MCCLURE, rows, options)


@family
def sigmoid_least_squares(data: Source, **options: Unpack[OnData]) -> Problem:
    """Nonconvex classification: the mean of (sigmoid(x·w) − y)², with the two classes as 0 and 1.

    Args:
        data: A file, "sklearn:NAME", an `(X, y)` tuple, a DataFrame, or settings for generated data.
        **options: Those of every family, `batch_size`, `sampling`, `held_out`, and how to read the data.

    >>> import gdbench as gb
    >>> import numpy as np
    >>> X, y = np.array([[2.0], [-2.0]]), np.array([1.0, -1.0])
    >>> gb.families.sigmoid_least_squares((X, y)).beta
    0.616...
    """
    rows = read(data, options, "signs", 0.0)
    return _model(terms.SIGMOID_SQUARE, rows, options)


@family
def nonconvex_logistic(data: Source, penalty: Positive = 1e-2, **options: Unpack[OnData]) -> Problem:
    """Logistic regression with the nonconvex penalty·Σ w²/(1 + w²).

    Args:
        data: A file, "sklearn:NAME", an `(X, y)` tuple, a DataFrame, or settings for generated data.
        penalty: The weight of the penalty.
        **options: Those of every family, `batch_size`, `sampling`, `held_out`, and how to read the data.

    >>> import gdbench as gb
    >>> import numpy as np
    >>> X, y = np.array([[2.0], [-2.0]]), np.array([1.0, -1.0])
    >>> gb.families.nonconvex_logistic((X, y), penalty=0.5).min_curvature
    -0.25
    """
    rows = read(data, options, "signs", penalty)
    return _model(terms.NONCONVEX_LOGISTIC, rows, options)


def _model(term: Term, rows: Rows, options: OnData, quadratic: bool = False) -> Problem:
    """The problem with its constants worked out, and with its minimum if it is convex."""
    examples = rows.train
    gram = Gram(examples.X)
    minimum = None
    if term.is_convex and _is_smooth(examples, options):
        minimum = minimise(term, examples, gram, _origin(examples))
    known = _constants(term, gram, examples.weight)
    known["quadratic"] = quadratic
    return _problem(term, rows, options, known, minimum)


def _problem(term: Term, rows: Rows, options: OnData, known: _Known, minimum: Minimum | None) -> Problem:
    if minimum is not None:
        known = known | _Known(x_star=minimum.x, f_star=Constant(minimum.value, "exact"))
    if options.get("batch_size") is not None:
        known = known | _Known(row_beta=_row_beta(term, rows.train), convex_rows=term.is_convex)
    start = _start(rows.train)
    fields = data_fields(rows, terms.linear_accuracy, options)
    problem = Problem(term.loss, start(0), start=start, value_and_grad=term.value_and_grad, **fields, **known)
    solver = None
    if term.is_convex:
        solver = partial(_penalised_minimum, term, rows.train, known["mu"])
    return with_options(problem, solver, **problem_options(options))


def _is_smooth(examples: Examples, options: OnData) -> bool:
    return penalty_of(options, _origin(examples).shape) is None


def _penalised_minimum(term: Term, examples: Examples, mu: float, penalty: Separable) -> Minimum | None:
    return minimise_sum(LinearModelPart(term, examples, mu), penalty)


def _constants(term: Term, gram: Gram, weight: float) -> _Known:
    """The Hessian is XᵀDX/rows plus the penalty's, with D's eigenvalues in the term's curvature range."""
    ends = gram_ends(gram)
    low, high = term.curvature
    penalty_low = weight * term.penalty_curvature.low
    penalty_high = weight * term.penalty_curvature.high
    # A constant that no point need attain is at best a bound, even where the Gram matrix's top is exact.
    unattained_source = ends.high.source
    if unattained_source == "exact":
        unattained_source = "bound"

    beta_source = ends.high.source if term.sharp else unattained_source
    beta = Constant(high * ends.high + penalty_high, beta_source)
    if low < 0:
        floor = Constant(low * ends.high + penalty_low, unattained_source)
    else:
        floor = Constant(low * ends.low + penalty_low, "bound")
    if term.is_convex:
        return _Known(beta=beta, mu=floor)
    return _Known(beta=beta, min_curvature=floor)


def _row_beta(term: Term, examples: Examples) -> Float[np.ndarray, " rows"]:
    """On one row x the Hessian is φ''·xxᵀ plus the penalty's, and the only nonzero eigenvalue of xxᵀ is ‖x‖²."""
    curvature = np.abs(term.curvature).max()
    penalty_curvature = np.abs(term.penalty_curvature).max()
    return curvature * squared_lengths(examples.X) + examples.weight * penalty_curvature


def _origin(examples: Examples) -> Float[np.ndarray, " features *classes"]:
    features = examples.X.shape[1]
    classes = examples.y.shape[1:]
    return np.zeros((features, *classes))


def _start(examples: Examples) -> partial[np.ndarray]:
    """Starts have scores of about 1, whatever the units of the features."""
    return partial(gaussian_start, _origin(examples), 1 / row_size(examples.X))


def _squared_diameter(X: Matrix) -> float:
    """At least the largest squared distance between two rows, and equal to it when all pairs can be tried."""
    rows, features = X.shape
    if isinstance(X, np.ndarray):
        X = X - X.mean(axis=0)
    squares = squared_lengths(X)
    if rows > _MAX_PAIRWISE_ROWS:
        return 4 * float(squares.max())

    largest_by_block = []
    for first_row in range(0, rows, _BLOCK_ROWS):
        block = slice(first_row, first_row + _BLOCK_ROWS)
        squared_distances = squares[block, None] + squares - 2 * dense(X[block] @ X.T)
        largest_by_block.append(squared_distances.max())
    rounding = 4 * (features + 2) * EPS * squares.max()  # The differences above can cancel.
    return float(max(largest_by_block) + rounding)
