"""Concentration inequalities."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gdbench._support.validation import NonNegative, Positive, Real, validated
from gdbench.errors import InputError
from gdbench.learning.theory.bounds.arguments import (
    VACUOUS,
    Array,
    Probability,
    Size,
    Width,
    exp_or_vacuous,
)


@validated
def jensen(*, function: Callable[[float], Any], values: Array) -> tuple[float, float]:
    """f(E X) and its upper bound E f(X), for X uniform on `values`. Refuses an f that is seen not to be convex.

    Args:
        function: f, a convex function of one number.
        values: The equally likely values of X.

    Example:
        >>> import gdbench as gb
        >>> gb.learning.jensen(function=lambda x: x * x, values=[1, 3])
        (4.0, 5.0)
    """
    grid = np.linspace(values.min(), values.max(), 1025)
    heights = np.array([function(x) for x in grid])
    # A height is off by its own rounding, and by the rounding of its grid point times the slope.
    spacing = np.ptp(grid) / 1024 or 1
    steepest = np.abs(np.diff(heights)).max() / spacing
    magnitude = np.abs(heights).max() + steepest * np.abs(grid).max()
    eps = np.finfo(np.result_type(heights, np.float32)).eps
    slack = 8 * eps * magnitude
    second_differences = np.diff(heights, 2)
    if not (second_differences >= -slack).all():
        raise InputError(f"Jensen's inequality needs a function that is convex on [{grid[0]:g}, {grid[-1]:g}].")
    at_mean = function(values.mean())
    mean = np.mean([function(x) for x in values.flat])
    return float(at_mean), float(mean)


@validated
def markov(*, mean: NonNegative, threshold: Positive) -> float:
    """P(X > threshold) ≤ mean/threshold, for X ≥ 0.

    Args:
        mean: E X.
        threshold: Where the tail starts.

    Example:
        >>> import gdbench as gb
        >>> gb.learning.markov(mean=1, threshold=4)
        0.25
    """
    return mean / threshold


@validated
def chernoff(*, log_mgf: Callable[[float], Any], epsilon: Real) -> float:
    """P(X > ε) ≤ the least over t ≥ 0 of exp(−tε)·E exp(tX).

    Vacuous if E exp(tX) exists for no t > 0.

    Args:
        log_mgf: The function t ↦ ln E exp(tX), infinite where that does not exist.
        epsilon: ε, where the tail starts.

    Example:
        >>> import gdbench as gb
        >>> gb.learning.chernoff(log_mgf=lambda t: t * t / 2, epsilon=2)
        0.1353...
    """
    from scipy.optimize import minimize_scalar

    def exponent(t: float) -> float:
        try:
            value = float(log_mgf(t)) - t * epsilon
        except ArithmeticError, ValueError:
            return math.inf
        if not math.isfinite(value):
            return math.inf
        return value

    if not abs(exponent(0.0)) < 1e-6:
        raise InputError("log_mgf(0) must be 0: give the logarithm of the moment generating function.")
    with np.errstate(all="ignore"):
        ts, values = [0.0], [0.0]
        # The exponent is convex, so doubling t until it rises brackets the minimum. Stop there, since at much
        # larger t rounding could give a falsely low value.
        for t in 2.0 ** np.arange(-60, 61):
            ts.append(t)
            values.append(exponent(t))
            rising = values[-1] > min(values) + 1e-6
            underflows = values[-1] < -800
            if rising or underflows:
                break
        if values[1] == math.inf:
            return VACUOUS
        low = ts[max(len(ts) - 4, 0)]
        high = ts[-1]

        def finite_exponent(t: float) -> float:
            """Replaces infinity with a steep ramp, which leads the search back to smaller t."""
            return min(exponent(t), 1e6 * t / high)

        found = minimize_scalar(finite_exponent, bounds=(low, high), options={"xatol": 1e-10 * high})
    return math.exp(min(exponent(found.x), *values))


@validated
def hoeffding_lemma(*, t: Real, width: Width = 1) -> float:
    """E exp(tX) ≤ exp(t²·width²/8), for a centred X in an interval of that width.

    Args:
        t: The argument of the moment generating function.
        width: The length of the interval in which X lies.

    Example:
        >>> import gdbench as gb
        >>> gb.learning.hoeffding_lemma(t=2)
        1.6487...
    """
    exponent = (t * width) * (t * width) / 8
    return exp_or_vacuous(exponent)


@validated
def hoeffding(*, m: Size, epsilon: Positive, width: Width | Sequence[Width] = 1) -> float:
    """P(|mean − E mean| > ε) ≤ 2·exp(−2mε²/width²), for m independent variables in intervals of that width.

    Vacuous if any width is infinite.

    Args:
        m: The number of variables.
        epsilon: ε, the deviation of their mean.
        width: The length of each variable's interval: one number, or a list of m.

    Example:
        >>> import gdbench as gb
        >>> gb.learning.hoeffding(m=100, epsilon=0.1)
        0.2706...
    """
    if isinstance(width, Sequence):
        if len(width) != m:
            raise InputError(f"width lists {len(width)} variables, and m is {m}.")
        width = math.hypot(*width) / math.sqrt(m)
    if width == math.inf:
        return VACUOUS
    ratio = epsilon / width
    return 2 * math.exp(-2 * ratio * ratio * m)


@validated
def union_bound(*, probabilities: list[Probability]) -> float:
    """P(any of the events) ≤ the sum of their probabilities.

    Args:
        probabilities: The probability of each event.

    Example:
        >>> import gdbench as gb
        >>> gb.learning.union_bound(probabilities=[0.25, 0.5])
        0.75
    """
    return math.fsum(probabilities)
