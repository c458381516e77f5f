"""The reference solve for convex linear models: damped Newton steps, certified by the gradient."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from gdbench.families.eigenvalues import DENSE_LIMIT, EPS, dense
from gdbench.families.losses import Examples, Product, Term

_NEWTON_STEPS = 200
_CG_STEPS = 1000
# On a large model, solves that keep failing mean a nearly singular Hessian, where going on takes minutes.
_UNFINISHED_SOLVES = 8
# The most that a certified value can be above the minimum, relative to the size of the loss.
_GAP = 1e-14
# Data on which no direction has this share of the largest possible curvature counts as separable.
_FLAT = 1e-9


class Minimum(NamedTuple):
    x: np.ndarray
    value: float


class _Point(NamedTuple):
    w: np.ndarray
    value: float
    gradient: np.ndarray
    size: float  # g·Pg for the preconditioner P, which makes it independent of the units of the features.


@dataclass(frozen=True)
class _Model:
    term: Term
    data: Examples
    precondition: Product

    def at(self, w: np.ndarray) -> _Point:
        value, gradient = self.term.value_and_grad(w, self.data, np)
        return _Point(w, float(value), gradient, float(np.vdot(gradient, self.precondition(gradient))))

    def solve(self, w: np.ndarray, right: np.ndarray, damping: float, tolerance: float) -> tuple[np.ndarray, bool]:
        """Conjugate gradients on the Hessian at w plus damping·XᵀX/rows, and whether it met the tolerance."""
        X, y, l2, width = self.data
        assert self.term.hessian is not None
        second, count, transposed = self.term.hessian(X @ w, y, width), self.term.count(self.data), X.T
        x, residual, direction = np.zeros_like(right), right, self.precondition(right)
        size = first = np.vdot(residual, direction)
        for _ in range(min(_CG_STEPS, 20 + 5 * w.size)):
            if size <= tolerance**2 * first:
                return x, True
            scores = X @ direction
            image = transposed @ (second(scores) / count + damping / len(scores) * scores) + l2 * direction
            if not (bend := np.vdot(direction, image)) > 0:
                break
            x, residual = x + size / bend * direction, residual - size / bend * image
            scaled, previous = self.precondition(residual), size
            size = np.vdot(residual, scaled)
            direction = scaled + size / previous * direction
        return x, False


def minimise(term: Term, data: Examples, origin: np.ndarray) -> Minimum | None:
    """The minimiser and the minimum, or None where there is none or it cannot be certified."""
    precondition = _preconditioner(data, term.curvature[1])
    if precondition is None:
        return None
    model = _Model(term, data, precondition)
    with np.errstate(all="ignore"):  # A trial step may overflow, and is then rejected.
        first = model.at(origin)
        point = _descend(model, first)
        scale = max(abs(first.value), abs(point.value))
        if data.weight > 0:
            certified = np.sum(point.gradient**2) / (2 * data.weight) <= _GAP * scale
        else:
            certified = point.size <= 1e-6 * _GAP * scale and (term.attains_minimum or _curved(model, point.w))
    return Minimum(point.w, point.value) if certified and np.isfinite(scale) else None


def _descend(model: _Model, point: _Point) -> _Point:
    # Damping keeps steps finite where a term is flat, as Huber's is when every residual is large.
    damping, first, unfinished = 1e-2, point, 0
    for _ in range(_NEWTON_STEPS):
        scale = max(abs(first.value), abs(point.value))
        if point.size <= (EPS / 4) ** 2 * scale or unfinished == _UNFINISHED_SOLVES:
            break
        step, solved = model.solve(point.w, point.gradient, damping, 1e-3)
        unfinished += not solved and point.w.size > _CG_STEPS
        promised = np.vdot(point.gradient, step)
        # Close to the minimum, rounding hides the fall in the value but not the fall in the gradient.
        close = promised <= 1e-11 * scale
        for length in 0.5 ** np.arange(4 if close else 40):
            trial = model.at(point.w - length * step)
            if trial.size < 0.9 * point.size if close else trial.value <= point.value - length * promised / 10:
                break
        else:
            break
        point, damping = trial, damping / 10 if length == 1 else damping / length
    return point


def _curved(model: _Model, w: np.ndarray) -> bool:
    """Whether the Hessian is well away from singular in every direction that changes the loss.

    On separable data, or data with a separable part, the gradient also tends to 0. The curvature then
    fades with it along the way out to infinity, and solving against a random right side shows that.
    """
    X = model.data.X
    scores = np.random.default_rng(0).standard_normal((X.shape[0], *w.shape[1:]))
    if scores.ndim == 2:
        scores -= scores.mean(axis=1, keepdims=True)  # Shifting every class alike changes nothing.
    right = X.T @ scores
    x, solved = model.solve(w, right, _FLAT**2, 1e-7)
    return solved and _FLAT * np.vdot(right, x) <= np.vdot(right, model.precondition(right)) / w.size


def _preconditioner(data: Examples, curvature: float) -> Product | None:
    """The inverse of curvature·XᵀX/rows + l2, or of its diagonal when there are many features.

    With no penalty the certificate rests on this inverse, so None is returned unless it can be trusted.
    """
    X, l2 = data.X, data.weight
    rows, features = X.shape
    diagonal = curvature * (X * X).sum(axis=0) / rows + l2
    unit = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    if features > DENSE_LIMIT:
        return (lambda g: (g.T * unit**2).T) if l2 > 0 else None
    majorant = curvature * dense(X.T @ X) / rows + l2 * np.eye(features)
    values, basis = np.linalg.eigh(majorant * np.outer(unit, unit))
    basis *= unit[:, None]
    lost = values <= 1e-13 * values[-1]
    # Dependent columns do no harm. Nearly dependent ones hide a direction in which the loss still falls.
    if l2 == 0 and np.linalg.norm(X @ basis[:, lost]) > 1e-12 * np.sqrt(rows * features):
        return None
    root = basis[:, ~lost] / np.sqrt(values[~lost])
    return partial(_through, root)


def _through(root: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    return root @ (root.T @ gradient)
