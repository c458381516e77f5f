"""The reference solve for convex linear models: damped Newton steps, certified by the gradient."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from gdbench.families.arrays import Product
from gdbench.families.eigenvalues import DENSE_LIMIT, EPS, Gram, squared_lengths
from gdbench.families.losses import Examples, Term

_NEWTON_STEPS = 200
_CG_STEPS = 1000
# On a large model, solves that keep failing mean a nearly singular Hessian, where going on takes minutes.
_UNFINISHED_SOLVES = 8
# The most that a certified value can be above the minimum, relative to the size of the loss.
_GAP = 1e-14
# Data on which no direction has this share of the largest possible curvature counts as separable.
_FLAT = 1e-9

Weights = Float[np.ndarray, " features *classes"]


class Minimum(NamedTuple):
    x: Weights
    value: float


class _Point(NamedTuple):
    w: Weights
    value: float
    gradient: Weights
    size: float  # g·Pg for the preconditioner P, which makes it independent of the units of the features.


@dataclass(frozen=True)
class _Model:
    term: Term
    data: Examples
    precondition: Product

    def at(self, w: Weights) -> _Point:
        value, gradient = self.term.value_and_grad(w, self.data, np)
        size = np.vdot(gradient, self.precondition(gradient))
        return _Point(w, float(value), gradient, float(size))

    def hessian_at(self, w: Weights, damping: float) -> Product:
        """The product with the Hessian at w plus damping·XᵀX/rows."""
        X, y, l2, width = self.data
        assert self.term.hessian is not None
        second_derivative = self.term.hessian(X @ w, y, width)
        count = self.term.count(self.data)
        transposed = X.T

        def product(direction: Weights) -> Weights:
            scores = X @ direction
            weighted = second_derivative(scores) / count + damping / len(scores) * scores
            return transposed @ weighted + l2 * direction

        return product

    def solve(self, w: Weights, right_side: Weights, damping: float, tolerance: float) -> tuple[Weights, bool]:
        """Preconditioned conjugate gradients on the damped Hessian at w, and whether it met the tolerance."""
        hessian = self.hessian_at(w, damping)
        x = np.zeros_like(right_side)
        residual = right_side
        direction = self.precondition(right_side)
        size = first_size = np.vdot(residual, direction)
        for _ in range(min(_CG_STEPS, 20 + 5 * w.size)):
            if size <= tolerance**2 * first_size:
                return x, True
            image = hessian(direction)
            curvature = np.vdot(direction, image)
            if not curvature > 0:
                break
            length = size / curvature
            x = x + length * direction
            residual = residual - length * image
            preconditioned = self.precondition(residual)
            previous_size = size
            size = np.vdot(residual, preconditioned)
            direction = preconditioned + size / previous_size * direction
        return x, False


def minimise(term: Term, data: Examples, gram: Gram, origin: Weights) -> Minimum | None:
    """The minimiser and the minimum, or None where there is none or it cannot be certified."""
    precondition = _preconditioner(gram, term.curvature.high, data.weight)
    if precondition is None:
        return None
    model = _Model(term, data, precondition)
    with np.errstate(all="ignore"):  # A trial step may overflow, and is then rejected.
        first = model.at(origin)
        point = _descend(model, first)
        if not _is_certified(model, point, _loss_scale(first, point)):
            return None
    return Minimum(point.w, point.value)


def _loss_scale(first: _Point, point: _Point) -> float:
    return max(abs(first.value), abs(point.value))


def _is_certified(model: _Model, point: _Point, scale: float) -> bool:
    """Whether the value at the point is the minimum, to within a tiny share of the loss's `scale`."""
    if not np.isfinite(scale):
        return False
    l2 = model.data.weight
    if l2 > 0:
        largest_gap = np.sum(point.gradient**2) / (2 * l2)  # By strong convexity.
        return bool(largest_gap <= _GAP * scale)
    gradient_vanishes = point.size <= 1e-6 * _GAP * scale
    return gradient_vanishes and (model.term.attains_minimum or _curved(model, point.w))


def _descend(model: _Model, first: _Point) -> _Point:
    """Takes Newton steps until the gradient is all rounding, or no step helps."""
    point = first
    damping = 1e-2  # It keeps steps finite where a term is flat, as Huber's is when every residual is large.
    unfinished_solves = 0
    for _ in range(_NEWTON_STEPS):
        scale = _loss_scale(first, point)
        if point.size <= EPS**2 * scale or unfinished_solves == _UNFINISHED_SOLVES:
            break
        step, solved = model.solve(point.w, point.gradient, damping, 1e-3)
        if not solved and point.w.size > _CG_STEPS:
            unfinished_solves += 1
        accepted = _backtrack(model, point, step, scale)
        if accepted is None:
            break
        point, length = accepted
        if length == 1:
            damping /= 10
        else:
            damping /= length
    return point


def _backtrack(model: _Model, point: _Point, step: Weights, scale: float) -> tuple[_Point, float] | None:
    """Halves the step until it makes progress. Gives the point reached and the share of the step that was taken."""
    promised_fall = np.vdot(point.gradient, step)
    # Close to the minimum, rounding hides the fall in the value but not the fall in the gradient.
    is_close = promised_fall <= 1e-11 * scale
    trials = 4 if is_close else 40
    for length in 0.5 ** np.arange(trials):
        trial = model.at(point.w - length * step)
        if is_close:
            progresses = trial.size < 0.9 * point.size
        else:
            progresses = trial.value <= point.value - length * promised_fall / 10
        if progresses:
            return trial, length
    return None


def _curved(model: _Model, w: Weights) -> bool:
    """Whether the Hessian is well away from singular in every direction that changes the loss.

    On separable data, or data with a separable part, the gradient also tends to 0. The curvature then
    fades with it along the way out to infinity, and solving against a random right side shows that.
    """
    X = model.data.X
    scores = np.random.default_rng(0).standard_normal((X.shape[0], *w.shape[1:]))
    if scores.ndim == 2:
        scores -= scores.mean(axis=1, keepdims=True)  # Shifting every class alike changes nothing.
    right_side = X.T @ scores
    x, solved = model.solve(w, right_side, _FLAT**2, 1e-7)
    if not solved:
        return False
    inverse_curvature = np.vdot(right_side, x)
    least_possible = np.vdot(right_side, model.precondition(right_side))
    return bool(_FLAT * inverse_curvature <= least_possible / w.size)


def _preconditioner(gram: Gram, curvature: float, l2: float) -> Product | None:
    """The inverse of curvature·XᵀX/rows + l2, or of its diagonal when there are many features.

    With no penalty the certificate rests on this inverse, so None is returned unless it can be trusted.
    """
    X = gram.X
    rows, features = X.shape
    diagonal = curvature * squared_lengths(X.T) / rows + l2
    scaling = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    if features > DENSE_LIMIT:
        if l2 == 0:
            return None
        return partial(_scale_features, scaling**2)
    majorant = curvature * gram.matrix + l2 * np.eye(features)
    values, basis = np.linalg.eigh(majorant * np.outer(scaling, scaling))
    basis *= scaling[:, None]
    is_null = values <= 1e-13 * values[-1]
    # Dependent columns do no harm. Nearly dependent ones hide a direction in which the loss still falls.
    if l2 == 0 and np.linalg.norm(X @ basis[:, is_null]) > 1e-12 * np.sqrt(rows * features):
        return None
    root = basis[:, ~is_null] / np.sqrt(values[~is_null])
    return partial(_times_square, root)


def _scale_features(factors: Float[np.ndarray, " features"], gradient: Weights) -> Weights:
    return (gradient.T * factors).T


def _times_square(root: Float[np.ndarray, "features rank"], gradient: Weights) -> Weights:
    return root @ (root.T @ gradient)
