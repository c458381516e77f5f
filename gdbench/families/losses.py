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
from jaxtyping import Float

from gdbench.families.arrays import AnyArray, ArrayModule, Product, Scalar
from gdbench.families.targets import share_right

Weights = Float[AnyArray, " features *classes"]
# Xw, or the targets, with rows on the last axis. XLA is slow along a short last axis such as the classes.
Scores = Float[AnyArray, "*classes rows"]
# The same as the reference solve has them, with rows on the first axis.
HostScores = Float[np.ndarray, " rows *classes"]


class Examples(NamedTuple):
    """`weight` multiplies the penalty. `width` is the term's own scale, such as Huber's delta."""

    X: Any
    y: Float[AnyArray, " rows *classes"]
    weight: float
    width: float = 1.0


class Evaluated(NamedTuple):
    """Values that add up to a function, and that function's derivative in each entry of its argument."""

    values: AnyArray
    slopes: AnyArray


class Range(NamedTuple):
    low: float
    high: float


_UNIT_CURVATURE = Range(1.0, 1.0)


def _half_square(w: Weights) -> Evaluated:
    return Evaluated(values=w * w / 2, slopes=w)


def _saturating(w: Weights) -> Evaluated:
    values = w * w / (1 + w * w)
    slopes = 2 * w / (1 + w * w) ** 2
    return Evaluated(values, slopes)


@dataclass(frozen=True)
class Term:
    """A function φ of the scores, a penalty on the weights, and what is known of both.

    Args:
        evaluate: `(scores, y, width, xp)` to values that add up to the loss, and its derivatives in the scores.
        curvature: The range of the second derivative.
        hessian: `(scores, y, width)` to the second derivative as a product. Only convex terms have one.
        sharp: Whether some point attains the top of `curvature` on every row, whatever the data.
        attains_minimum: Whether there is a minimiser even with no penalty.
        mean: Whether the loss is the mean of the values over rows, and not their sum.
        penalty: The penalty and its derivative, before they are multiplied by `Examples.weight`.
        penalty_curvature: The range of the penalty's second derivative.
    """

    evaluate: Callable[[Scores, Scores, Scalar, ArrayModule], Evaluated]
    curvature: Range
    hessian: Callable[[HostScores, HostScores, float], Product] | None = None
    sharp: bool = False
    attains_minimum: bool = False
    mean: bool = True
    penalty: Callable[[Weights], Evaluated] = _half_square
    penalty_curvature: Range = _UNIT_CURVATURE

    @property
    def is_convex(self) -> bool:
        return self.hessian is not None

    def value_and_grad(self, w: Weights, data: Examples, xp: ArrayModule = jnp) -> tuple[Scalar, Weights]:
        scores = (data.X @ w).T
        values, slopes = self.evaluate(scores, data.y.T, data.width, xp)
        penalties, penalty_slopes = self.penalty(w)
        count = self.count(data)
        value = values.sum() / count + data.weight * penalties.sum()
        gradient = (slopes @ data.X).T / count + data.weight * penalty_slopes
        return value, gradient

    def loss(self, w: Weights, data: Examples) -> Scalar:
        value, _ = self.value_and_grad(w, data)
        return value

    def count(self, data: Examples) -> int:
        """What the sum of the values is divided by."""
        if self.mean:
            return data.X.shape[0]
        return 1


def linear_accuracy(w: Weights, data: Examples) -> Scalar:
    scores = (data.X @ w).T
    return share_right(scores, data.y.T)


def _square(scores: Scores, y: Scores, _width: Scalar, _xp: ArrayModule) -> Evaluated:
    r = scores - y
    return Evaluated(values=r * r / 2, slopes=r)


def _square_hessian(_scores: HostScores, _y: HostScores, _width: float) -> Product:
    return np.positive  # The identity.


def _folded(u: AnyArray, join: Callable[[AnyArray, AnyArray], AnyArray], xp: ArrayModule) -> AnyArray:
    """Joins the two halves of a vector entry by entry, up to twice, while its length is even.

    float32 is left as it is, since a product of four of its numbers could overflow.
    """
    for _ in range(2):
        if len(u) % 2 == 0 and u.dtype == np.float64:
            first_half, second_half = xp.split(u, 2)
            u = join(first_half, second_half)
    return u


def _compounded(a: AnyArray, b: AnyArray) -> AnyArray:
    """(1 + a)(1 + b) − 1."""
    return a + b + a * b


def _log1p_folded(u: AnyArray, xp: ArrayModule) -> AnyArray:
    """Fewer numbers with the same sum as log(1 + u). A logarithm for every row would be a sixth of a step's cost."""
    return xp.log1p(_folded(u, _compounded, xp))


def _sigmoid(z: Scores, xp: ArrayModule) -> Scores:
    if xp is jnp:
        return lax.logistic(z)
    return np.exp(-np.logaddexp(0, -z))


def _logistic(scores: Scores, y: Scores, _width: Scalar, xp: ArrayModule) -> Evaluated:
    """log(1 + exp(−z)) as max(0, −z) − log(1 − sigmoid(−|z|)), for the margin z."""
    z = y * scores
    slopes = -y * _sigmoid(-z, xp)
    # sigmoid(−z) again. Recovering it from the slopes leaves XLA one array to keep.
    miss = -y * slopes
    # One test picks the branch of both parts, so that every derivative is right at z = 0.
    is_right = z >= 0
    linear_part = _folded(xp.where(is_right, 0.0, -z), xp.add, xp)
    log_part = _log1p_folded(xp.where(is_right, -miss, miss - 1), xp)
    return Evaluated(linear_part - log_part, slopes)


def _logistic_hessian(scores: HostScores, _y: HostScores, _width: float) -> Product:
    e = np.exp(-np.abs(scores))
    return partial(np.multiply, e / (1 + e) ** 2)


def _sigmoid_square(scores: Scores, y: Scores, _width: Scalar, xp: ArrayModule) -> Evaluated:
    is_right = y * scores >= 0
    e = xp.exp(xp.where(is_right, -y * scores, y * scores))  # exp(−|margin|), which cannot overflow.
    miss = xp.where(is_right, e, 1.0) / (1 + e)
    values = miss * miss
    slopes = -2 * y * miss * e / (1 + e) ** 2
    return Evaluated(values, slopes)


def _huber(scores: Scores, y: Scores, delta: Scalar, xp: ArrayModule) -> Evaluated:
    r = scores - y
    clipped = xp.clip(r, -delta, delta)
    return Evaluated(values=clipped * (r - clipped / 2), slopes=clipped)


def _huber_hessian(scores: HostScores, y: HostScores, delta: float) -> Product:
    is_quadratic = np.abs(scores - y) <= delta
    return partial(np.multiply, is_quadratic)


def _squared_hinge(scores: Scores, y: Scores, _width: Scalar, xp: ArrayModule) -> Evaluated:
    shortfall = xp.maximum(1 - y * scores, 0.0)
    return Evaluated(values=shortfall * shortfall, slopes=-2 * y * shortfall)


def _squared_hinge_hessian(scores: HostScores, y: HostScores, _width: float) -> Product:
    falls_short = y * scores < 1
    return partial(np.multiply, 2.0 * falls_short)


def _relative_square(r: Scores, c: Scalar) -> Scores:
    """(r/c)², with one division for all rows."""
    return r * r * (1 / (c * c))


def _cauchy(scores: Scores, y: Scores, c: Scalar, xp: ArrayModule) -> Evaluated:
    r = scores - y
    u = _relative_square(r, c)
    values = c * c / 2 * _log1p_folded(u, xp)
    return Evaluated(values, slopes=r / (1 + u))


def _welsch(scores: Scores, y: Scores, c: Scalar, xp: ArrayModule) -> Evaluated:
    r = scores - y
    u = _relative_square(r, c)
    values = -c * c / 2 * xp.expm1(-u)
    return Evaluated(values, slopes=r * xp.exp(-u))


def _geman_mcclure(scores: Scores, y: Scores, c: Scalar, _xp: ArrayModule) -> Evaluated:
    r = scores - y
    shrunk = r / (1 + _relative_square(r, c))
    values = r * shrunk / 2
    slopes = shrunk / (1 + _relative_square(r, c))
    return Evaluated(values, slopes)


class _Softmax(NamedTuple):
    """log Σ exp is `peak + excess`, where `peak` is the largest entry."""

    peak: AnyArray
    excess: AnyArray
    probabilities: AnyArray


def _softmax(scores: AnyArray, xp: ArrayModule) -> _Softmax:
    """Along the first axis."""
    peak = scores.max(axis=0, keepdims=True)
    e = xp.exp(scores - peak)
    total = e.sum(axis=0, keepdims=True)
    return _Softmax(peak, excess=xp.log(total), probabilities=e / total)


def _covariance_product(p: HostScores, scale: float, u: HostScores) -> HostScores:
    """scale·(diag(p) − ppᵀ)u along the last axis, for probabilities p."""
    mean = (p * u).sum(axis=-1, keepdims=True)
    return scale * p * (u - mean)


def _cross_entropy(scores: Scores, one_hot: Scores, _width: Scalar, xp: ArrayModule) -> Evaluated:
    peak, excess, probabilities = _softmax(scores, xp)
    below_peak = (one_hot * (peak - scores)).sum(axis=0, keepdims=True)
    return Evaluated(values=excess + below_peak, slopes=probabilities - one_hot)


def _cross_entropy_hessian(scores: HostScores, _y: HostScores, _width: float) -> Product:
    probabilities = _softmax(scores.T, np).probabilities.T
    return partial(_covariance_product, probabilities, 1.0)


def _log_sum_exp(scores: Scores, y: Scores, temperature: Scalar, xp: ArrayModule) -> Evaluated:
    peak, excess, probabilities = _softmax((scores - y) / temperature, xp)
    return Evaluated(values=temperature * (peak + excess), slopes=probabilities)


def _log_sum_exp_hessian(scores: HostScores, y: HostScores, temperature: float) -> Product:
    probabilities = _softmax((scores - y) / temperature, np).probabilities
    return partial(_covariance_product, probabilities, 1 / temperature)


# The second derivative of sigmoid² has its extremes at (39 ± 55√33)/2304.
_ROOT = 55 * math.sqrt(33)

SQUARE = Term(_square, Range(1, 1), _square_hessian, sharp=True, attains_minimum=True)
LOGISTIC = Term(_logistic, Range(0, 1 / 4), _logistic_hessian, sharp=True)
HUBER = Term(_huber, Range(0, 1), _huber_hessian, attains_minimum=True)
SQUARED_HINGE = Term(_squared_hinge, Range(0, 2), _squared_hinge_hessian, sharp=True, attains_minimum=True)
CROSS_ENTROPY = Term(_cross_entropy, Range(0, 1 / 2), _cross_entropy_hessian)
# Its curvature is in units of 1/temperature.
LOG_SUM_EXP = Term(_log_sum_exp, Range(0, 1 / 2), _log_sum_exp_hessian, mean=False)
CAUCHY = Term(_cauchy, Range(-1 / 8, 1))
WELSCH = Term(_welsch, Range(-2 * math.exp(-1.5), 1))
GEMAN_MCCLURE = Term(_geman_mcclure, Range(-1 / 4, 1))
SIGMOID_SQUARE = Term(_sigmoid_square, Range((39 - _ROOT) / 2304, (39 + _ROOT) / 2304))
NONCONVEX_LOGISTIC = Term(
    _logistic, Range(0, 1 / 4), sharp=True, penalty=_saturating, penalty_curvature=Range(-1 / 2, 2)
)
