"""Generalization bounds: finite classes, VC dimension and margins."""

import math
from decimal import Decimal, localcontext
from fractions import Fraction
from typing import Literal

from gdbench._support.validation import Count, NonNegative, Positive, validated
from gdbench.errors import InputError
from gdbench.learning.theory.bounds.arguments import (
    VACUOUS,
    Delta,
    Size,
    SizeOrInfinite,
    Variant,
    Width,
    exact,
    exp_or_vacuous,
)


@validated
def finite_class_gap(*, hypotheses: Count, m: Size, delta: Delta, width: Width = 1) -> float:
    """γ such that, with probability 1 − δ, every hypothesis has |risk − empirical risk| ≤ γ.

    γ = width·√(ln(2|H|/δ)/2m). Vacuous for an unbounded loss, such as the squared error.

    Args:
        hypotheses: |H|, the number of hypotheses in the class.
        m: The number of examples.
        delta: δ, the probability with which the bound may fail.
        width: The length of the interval in which the loss lies.

    Example:
        >>> import gdbench as gb
        >>> gb.learning.finite_class_gap(hypotheses=100, m=1000, delta=0.05)
        0.0643...
    """
    return width * math.sqrt((math.log(2 * hypotheses) - math.log(delta)) / (2 * m))


@validated
def finite_class_delta(*, hypotheses: Count, m: Size, gamma: Positive, width: Width = 1) -> float:
    """The probability δ with which some hypothesis may have |risk − empirical risk| > γ.

    δ = 2|H|·exp(−2mγ²/width²).

    Args:
        hypotheses: |H|, the number of hypotheses in the class.
        m: The number of examples.
        gamma: γ, the largest gap between risk and empirical risk.
        width: The length of the interval in which the loss lies.

    Example:
        >>> import gdbench as gb
        >>> gb.learning.finite_class_delta(hypotheses=100, m=1000, gamma=0.1)
        4.122...e-07
    """
    if width == math.inf:
        return VACUOUS
    ratio = gamma / width
    return exp_or_vacuous(math.log(2 * hypotheses) - 2 * ratio * ratio * m)


@validated
def sample_complexity(*, hypotheses: Count, gamma: Positive, delta: Delta, width: Width = 1) -> int:
    """The least m at which `finite_class_gap` is at most γ.

    m = ⌈width²·ln(2|H|/δ)/2γ²⌉.

    Args:
        hypotheses: |H|, the number of hypotheses in the class.
        gamma: γ, the largest gap between risk and empirical risk.
        delta: δ, the probability with which the bound may fail.
        width: The length of the interval in which the loss lies.

    Example:
        >>> import gdbench as gb
        >>> gb.learning.sample_complexity(hypotheses=100, gamma=0.1, delta=0.05)
        415
    """
    if width == math.inf:
        raise InputError("No sample size is enough for an unbounded loss: the bound needs a finite width.")
    scale = exact(width) ** 2 / (2 * exact(gamma) ** 2)
    # Enough digits of the logarithm that the ceiling is exact.
    digits = 60 + len(str(math.ceil(scale)))
    with localcontext(prec=digits):
        logarithm = (2 * hypotheses / Decimal(repr(delta))).ln()
    return math.ceil(scale * Fraction(logarithm))


@validated
def erm_excess(*, hypotheses: Count, m: Size, delta: Delta, width: Width = 1) -> float:
    """With probability 1 − δ, the empirical risk minimiser is within this of the best in the class.

    It is twice `finite_class_gap`.

    Args:
        hypotheses: |H|, the number of hypotheses in the class.
        m: The number of examples.
        delta: δ, the probability with which the bound may fail.
        width: The length of the interval in which the loss lies.

    Example:
        >>> import gdbench as gb
        >>> gb.learning.erm_excess(hypotheses=100, m=1000, delta=0.05)
        0.1287...
    """
    return 2 * finite_class_gap(hypotheses=hypotheses, m=m, delta=delta, width=width)


@validated
def vc_dimension(
    kind: Literal["threshold", "interval", "linear", "affine", "nearest_neighbour", "gaussian_kernel"],
    *,
    features: Size = 1,
) -> float:
    """The size of the largest set that the class shatters. "linear" classifiers pass through the origin.

    Args:
        kind: The class of classifiers. The last two have infinite dimension.
        features: The dimension of the feature space.

    Example:
        >>> import gdbench as gb
        >>> gb.learning.vc_dimension("affine", features=2)
        3
    """
    if kind in ("threshold", "interval") and features > 1:
        raise InputError(f"A {kind} classifies numbers, so features must be 1.")
    finite = {"threshold": 1, "interval": 2, "linear": features, "affine": features + 1}
    return finite.get(kind, math.inf)


@validated
def vc_gap(*, dimension: SizeOrInfinite, m: Size, delta: Delta, variant: Variant = "vapnik") -> float:
    """With probability 1 − δ, every classifier has risk ≤ empirical risk + this, under the 0-1 loss.

    Vapnik's constant is √((d·(ln(2m/d) + 1) + ln(4/δ))/m), and the usual symmetrisation proof gives √8
    times as much. Vacuous when m < d, and so for every class of infinite dimension.

    Args:
        dimension: d, the VC dimension, which may be infinite.
        m: The number of examples.
        delta: δ, the probability with which the bound may fail.
        variant: Which of the two constants to use.

    Example:
        >>> import gdbench as gb
        >>> gb.learning.vc_gap(dimension=3, m=1000, delta=0.05)
        0.1639...
    """
    if m < dimension:
        return VACUOUS
    log_growth = dimension * (math.log(2 * m / dimension) + 1)
    square = (log_growth + math.log(4) - math.log(delta)) / m
    if variant == "symmetrisation":
        square *= 8
    return math.sqrt(square)


@validated
def margin_dimension(*, radius: Positive, margin: Positive, features: SizeOrInfinite = math.inf) -> int:
    """min(⌈R²/M²⌉, features) + 1, for data in a ball of radius R and a margin of half-width M.

    Args:
        radius: R, the radius of a ball that holds the data.
        margin: M, the half-width 1/‖w‖ of the margin.
        features: The dimension of the feature space.

    Example:
        >>> import gdbench as gb
        >>> gb.learning.margin_dimension(radius=1, margin=0.5)
        5
    """
    by_margin = math.ceil((exact(radius) / exact(margin)) ** 2)
    return int(min(by_margin, features)) + 1


@validated
def margin_gap(
    *,
    radius: Positive,
    margin: Positive,
    m: Size,
    delta: Delta,
    features: SizeOrInfinite = math.inf,
) -> float:
    """`vc_gap` at `margin_dimension`. Fix R and M before seeing the data, and count points in the margin as errors.

    Args:
        radius: R, the radius of a ball that holds the data.
        margin: M, the half-width 1/‖w‖ of the margin.
        m: The number of examples.
        delta: δ, the probability with which the bound may fail.
        features: The dimension of the feature space.

    Example:
        >>> import gdbench as gb
        >>> gb.learning.margin_gap(radius=1, margin=0.5, m=1000, delta=0.05)
        0.1983...
    """
    dimension = margin_dimension(radius=radius, margin=margin, features=features)
    if m < dimension:
        return VACUOUS
    return vc_gap(dimension=dimension, m=m, delta=delta)


@validated
def leave_one_out_bound(*, support_vectors: NonNegative, m: Size) -> float:
    """support_vectors/m bounds an SVM's leave-one-out error, and its mean bounds the mean risk on m − 1 points.

    Args:
        support_vectors: The number of support vectors, or its mean.
        m: The number of examples.

    Example:
        >>> import gdbench as gb
        >>> gb.learning.leave_one_out_bound(support_vectors=20, m=100)
        0.2
    """
    if support_vectors > m:
        raise InputError(f"{m} points cannot have {support_vectors:g} support vectors.")
    return support_vectors / m


@validated
def srm_penalty(*, rank: Count, dimension: SizeOrInfinite, m: Size, delta: Delta) -> float:
    """`vc_gap` of the class at `rank` = 1, 2, ... in a nested sequence, with δ/(rank·(rank + 1)) as its share.

    Args:
        rank: The place of the class in the sequence, from 1.
        dimension: d, the VC dimension, which may be infinite.
        m: The number of examples.
        delta: δ, the probability with which the bound of any class may fail.

    Example:
        >>> import gdbench as gb
        >>> gb.learning.srm_penalty(rank=1, dimension=3, m=1000, delta=0.1)
        0.1639...
    """
    return vc_gap(dimension=dimension, m=m, delta=delta / (rank * (rank + 1)))
