"""Losses of the form φ(Xw) + penalty(w). A `Term` is the function φ of the scores, and what is true of it.

Each function takes the array module as `xp`: runs use it through JAX, and the reference solve through NumPy,
which needs no compilation.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

Pair = tuple[Any, Any]
Product = Callable[[np.ndarray], np.ndarray]


class Examples(NamedTuple):
    """`weight` multiplies the penalty. `width` is the term's own scale, such as Huber's delta."""

    X: Any
    y: Any
    weight: float
    width: float = 1.0


def _half_square(w: Any) -> Pair:
    return w * w / 2, w


def _saturating(w: Any) -> Pair:
    return w * w / (1 + w * w), 2 * w / (1 + w * w) ** 2


@dataclass(frozen=True)
class Term:
    """
    Args:
        evaluate: `(scores, y, width, xp)` to values that add up to the loss, and its derivatives in the scores.
            Rows are on the last axis, since XLA is slow along a short one such as the classes.
        curvature: The range of the second derivative.
        hessian: `(scores, y, width)` to the second derivative as a product. Only convex terms have one.
        sharp: Whether some point attains the top of `curvature` on every row, whatever the data.
        attains_minimum: Whether there is a minimiser even with no penalty.
        mean: Whether the loss is the mean of the values over rows, and not their sum.
    """

    evaluate: Callable[[Any, Any, Any, Any], Pair]
    curvature: tuple[float, float]
    hessian: Callable[[np.ndarray, np.ndarray, float], Product] | None = None
    sharp: bool = False
    attains_minimum: bool = False
    mean: bool = True
    penalty: Callable[[Any], Pair] = _half_square
    penalty_curvature: tuple[float, float] = (1.0, 1.0)

    def value_and_grad(self, w: Any, data: Examples, xp: Any = jnp) -> Pair:
        values, slopes = self.evaluate((data.X @ w).T, data.y.T, data.width, xp)
        penalties, pull = self.penalty(w)
        count = self.count(data)
        value = values.sum() / count + data.weight * penalties.sum()
        return value, (slopes @ data.X).T / count + data.weight * pull

    def loss(self, w: Any, data: Examples) -> Any:
        return self.value_and_grad(w, data)[0]

    def count(self, data: Examples) -> int:
        return data.X.shape[0] if self.mean else 1


def _square(t: Any, y: Any, _width: Any, _xp: Any) -> Pair:
    r = t - y
    return r * r / 2, r


def _square_hessian(_t: np.ndarray, _y: np.ndarray, _width: float) -> Product:
    return np.positive


def _folded(u: Any, join: Callable[[Any, Any], Any], xp: Any) -> Any:
    """Joins the halves, twice if they divide evenly. float32 has too little range to spare for it."""
    for _ in range(2):
        if len(u) % 2 == 0 and u.dtype == np.float64:
            u = join(*xp.split(u, 2))
    return u


def _log1p_folded(u: Any, xp: Any) -> Any:
    """Numbers with the same sum as log(1 + u). A logarithm for every row would be a sixth of the cost of a step."""
    return xp.log1p(_folded(u, lambda a, b: a + b + a * b, xp))


def _sigmoid(z: Any, xp: Any) -> Any:
    return lax.logistic(z) if xp is jnp else np.exp(-np.logaddexp(0, -z))


def _logistic(t: Any, y: Any, _width: Any, xp: Any) -> Pair:
    z = y * t
    slopes = -y * _sigmoid(-z, xp)
    # Going back from the slopes leaves XLA one array to keep. One test picks both branches, so that every
    # derivative is right at 0.
    miss, right = -y * slopes, z >= 0
    linear = _folded(xp.where(right, 0.0, -z), xp.add, xp)
    return linear - _log1p_folded(xp.where(right, -miss, miss - 1), xp), slopes


def _logistic_hessian(t: np.ndarray, _y: np.ndarray, _width: float) -> Product:
    e = np.exp(-np.abs(t))
    return partial(np.multiply, e / (1 + e) ** 2)


def _sigmoid_square(t: Any, y: Any, _width: Any, xp: Any) -> Pair:
    right = y * t >= 0
    e = xp.exp(xp.where(right, -y * t, y * t))
    miss = xp.where(right, e, 1.0) / (1 + e)
    return miss * miss, -2 * y * miss * e / (1 + e) ** 2


def _huber(t: Any, y: Any, delta: Any, xp: Any) -> Pair:
    r = t - y
    clipped = xp.clip(r, -delta, delta)
    return clipped * (r - clipped / 2), clipped


def _huber_hessian(t: np.ndarray, y: np.ndarray, delta: float) -> Product:
    return partial(np.multiply, np.abs(t - y) <= delta)


def _squared_hinge(t: Any, y: Any, _width: Any, xp: Any) -> Pair:
    short = xp.maximum(1 - y * t, 0.0)
    return short * short, -2 * y * short


def _squared_hinge_hessian(t: np.ndarray, y: np.ndarray, _width: float) -> Product:
    return partial(np.multiply, 2.0 * (y * t < 1))


def _cauchy(t: Any, y: Any, c: Any, xp: Any) -> Pair:
    r = t - y
    u = r * r * (1 / (c * c))
    return c * c / 2 * _log1p_folded(u, xp), r / (1 + u)


def _welsch(t: Any, y: Any, c: Any, xp: Any) -> Pair:
    r = t - y
    u = r * r * (1 / (c * c))
    return -c * c / 2 * xp.expm1(-u), r * xp.exp(-u)


def _geman_mcclure(t: Any, y: Any, c: Any, _xp: Any) -> Pair:
    r = t - y
    shrunk = r / (1 + r * r * (1 / (c * c)))
    return r * shrunk / 2, shrunk / (1 + r * r * (1 / (c * c)))


def _normalised(t: Any, xp: Any) -> tuple[Any, Any, Any]:
    """Along the first axis: the largest entry, log Σ exp less that entry, and the softmax."""
    peak = t.max(axis=0, keepdims=True)
    e = xp.exp(t - peak)
    total = e.sum(axis=0, keepdims=True)
    return peak, xp.log(total), e / total


def _covariance(p: np.ndarray, scale: float, u: np.ndarray) -> np.ndarray:
    return scale * p * (u - (p * u).sum(axis=-1, keepdims=True))


def _cross_entropy(t: Any, one_hot: Any, _width: Any, xp: Any) -> Pair:
    peak, rest, p = _normalised(t, xp)
    return rest + (one_hot * (peak - t)).sum(axis=0, keepdims=True), p - one_hot


def _cross_entropy_hessian(t: np.ndarray, _y: np.ndarray, _width: float) -> Product:
    return partial(_covariance, _normalised(t.T, np)[2].T, 1.0)


def _log_sum_exp(t: Any, y: Any, temperature: Any, xp: Any) -> Pair:
    peak, rest, p = _normalised((t - y) / temperature, xp)
    return temperature * (peak + rest), p


def _log_sum_exp_hessian(t: np.ndarray, y: np.ndarray, temperature: float) -> Product:
    return partial(_covariance, _normalised((t - y) / temperature, np)[2], 1 / temperature)


_ROOT = 55 * math.sqrt(33)

SQUARE = Term(_square, (1, 1), _square_hessian, sharp=True, attains_minimum=True)
LOGISTIC = Term(_logistic, (0, 1 / 4), _logistic_hessian, sharp=True)
HUBER = Term(_huber, (0, 1), _huber_hessian, attains_minimum=True)
SQUARED_HINGE = Term(_squared_hinge, (0, 2), _squared_hinge_hessian, sharp=True, attains_minimum=True)
CROSS_ENTROPY = Term(_cross_entropy, (0, 1 / 2), _cross_entropy_hessian)
# Its curvature is in units of 1/temperature.
LOG_SUM_EXP = Term(_log_sum_exp, (0, 1 / 2), _log_sum_exp_hessian, mean=False)
CAUCHY = Term(_cauchy, (-1 / 8, 1))
WELSCH = Term(_welsch, (-2 * math.exp(-1.5), 1))
GEMAN_MCCLURE = Term(_geman_mcclure, (-1 / 4, 1))
SIGMOID_SQUARE = Term(_sigmoid_square, ((39 - _ROOT) / 2304, (39 + _ROOT) / 2304))
NONCONVEX_LOGISTIC = Term(_logistic, (0, 1 / 4), sharp=True, penalty=_saturating, penalty_curvature=(-1 / 2, 2))
