"""The formulas. None is clipped to 1, and one whose hypotheses fail is refused or infinite ("vacuous")."""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal, localcontext
from fractions import Fraction
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, Field, PlainValidator, TypeAdapter

from gdbench._support.validation import Count, NonNegative, Positive, Real, validated
from gdbench.errors import InputError

VACUOUS = math.inf


def _or_infinite(finite: Any, value: Any) -> Any:
    return math.inf if isinstance(value, float) and value == math.inf else finite.validate_python(value)


Size = Annotated[Count, Field(le=10**300)]
SizeOrInfinite = Annotated[float, PlainValidator(partial(_or_infinite, TypeAdapter(Size)))]
Width = Annotated[float, PlainValidator(partial(_or_infinite, TypeAdapter(Positive)))]
Probability = Annotated[Real, Field(ge=0, le=1)]
Delta = Annotated[Real, Field(gt=0, lt=1)]
Variant = Literal["vapnik", "symmetrisation"]


def _finite_array(value: Any) -> np.ndarray:
    try:
        array = np.asarray(value).astype(float, casting="same_kind")
    except (TypeError, ValueError):
        raise ValueError("Input should be an array of real numbers") from None
    if not array.size or not np.isfinite(array).all():
        raise ValueError("Input should be finite, and not empty")
    return array


Array = Annotated[Any, AfterValidator(_finite_array)]


def exact(number: float) -> Fraction:
    """The decimal that was typed, not its binary neighbour: in floats, ceil(2.1/0.3) is 8."""
    return Fraction(repr(float(number)))


@validated
def jensen(*, function: Callable[[float], Any], values: Array) -> tuple[float, float]:
    """f(E X) and its upper bound E f(X), for X uniform on `values`. Refuses an f that is seen not to be convex."""
    grid = np.linspace(values.min(), values.max(), 1025)
    heights = np.array([function(x) for x in grid])
    # The grid is rounded too, and the slope carries that into the heights.
    moved = np.abs(np.diff(heights)).max() / (np.ptp(grid) / 1024 or 1) * np.abs(grid).max()
    slack = 8 * np.finfo(np.result_type(heights, np.float32)).eps * (np.abs(heights).max() + moved)
    if not (np.diff(heights, 2) >= -slack).all():
        raise InputError(f"Jensen's inequality needs a function that is convex on [{grid[0]:g}, {grid[-1]:g}].")
    return float(function(values.mean())), float(np.mean([function(x) for x in values.flat]))


@validated
def markov(*, mean: NonNegative, threshold: Positive) -> float:
    """P(X > threshold) ≤ mean/threshold, for X ≥ 0."""
    return mean / threshold


@validated
def chernoff(*, log_mgf: Callable[[float], Any], epsilon: Real) -> float:
    """P(X > ε) ≤ the least over t ≥ 0 of exp(−tε)·E exp(tX).

    `log_mgf(t)` is ln E exp(tX), and infinite where that does not exist. Vacuous if it exists for no t > 0.
    """
    from scipy.optimize import minimize_scalar

    def exponent(t: float) -> float:
        try:
            value = float(log_mgf(t)) - t * epsilon
        except (ArithmeticError, ValueError):
            return math.inf
        return value if math.isfinite(value) else math.inf

    if not abs(exponent(0.0)) < 1e-6:
        raise InputError("log_mgf(0) must be 0: give the logarithm of the moment generating function.")
    with np.errstate(all="ignore"):
        ts, values = [0.0], [0.0]
        # The exponent is convex, so doubling t brackets its minimum. Far past that, rounding could fake a lower one.
        for t in 2.0 ** np.arange(-60, 61):
            ts.append(t)
            values.append(exponent(t))
            if values[-1] > min(values) + 1e-6 or values[-1] < -800:
                break
        if values[1] == math.inf:
            return VACUOUS
        low, high = ts[max(len(ts) - 4, 0)], ts[-1]
        found = minimize_scalar(
            lambda t: min(exponent(t), 1e6 * t / high), bounds=(low, high), options={"xatol": 1e-10 * high}
        )
    return math.exp(min(exponent(found.x), *values))


@validated
def hoeffding_lemma(*, t: Real, width: Width = 1) -> float:
    """E exp(tX) ≤ exp(t²·width²/8), for a centred X in an interval of that width."""
    exponent = (t * width) * (t * width) / 8
    return math.exp(exponent) if exponent < 709 else VACUOUS


@validated
def hoeffding(*, m: Size, epsilon: Positive, width: Width | Sequence[Width] = 1) -> float:
    """P(|mean − E mean| > ε) ≤ 2·exp(−2mε²/width²), for m independent variables in intervals of that width.

    `width` may list each variable's own. Vacuous if any is infinite.
    """
    if isinstance(width, Sequence):
        if len(width) != m:
            raise InputError(f"width lists {len(width)} variables, and m is {m}.")
        width = math.hypot(*width) / math.sqrt(m)
    ratio = epsilon / width
    return VACUOUS if width == math.inf else 2 * math.exp(-2 * ratio * ratio * m)


@validated
def union_bound(*, probabilities: list[Probability]) -> float:
    """P(any of the events) ≤ the sum of their probabilities."""
    return math.fsum(probabilities)


@validated
def finite_class_gap(*, hypotheses: Count, m: Size, delta: Delta, width: Width = 1) -> float:
    """γ such that, with probability 1 − δ, every hypothesis has |risk − empirical risk| ≤ γ.

    The loss lies in an interval of that `width`. Vacuous for an unbounded loss, such as the squared error.
    """
    return width * math.sqrt((math.log(2 * hypotheses) - math.log(delta)) / (2 * m))


@validated
def finite_class_delta(*, hypotheses: Count, m: Size, gamma: Positive, width: Width = 1) -> float:
    """The probability δ with which some hypothesis may have |risk − empirical risk| > γ."""
    exponent = math.log(2 * hypotheses) - 2 * (gamma / width) * (gamma / width) * m
    return math.exp(exponent) if width < math.inf and exponent < 709 else VACUOUS


@validated
def sample_complexity(*, hypotheses: Count, gamma: Positive, delta: Delta, width: Width = 1) -> int:
    """The least m at which `finite_class_gap` is at most γ."""
    if width == math.inf:
        raise InputError("No sample size is enough for an unbounded loss: the bound needs a finite width.")
    scale = exact(width) ** 2 / (2 * exact(gamma) ** 2)
    with localcontext(prec=60 + len(str(math.ceil(scale)))):
        return math.ceil(scale * Fraction((2 * hypotheses / Decimal(repr(delta))).ln()))


@validated
def erm_excess(*, hypotheses: Count, m: Size, delta: Delta, width: Width = 1) -> float:
    """With probability 1 − δ, the empirical risk minimiser is within this of the best in the class."""
    return 2 * finite_class_gap(hypotheses=hypotheses, m=m, delta=delta, width=width)


@validated
def vc_dimension(
    kind: Literal["threshold", "interval", "linear", "affine", "nearest_neighbour", "gaussian_kernel"],
    *,
    features: Size = 1,
) -> float:
    """The size of the largest set that the class shatters. "linear" classifiers pass through the origin."""
    if kind in ("threshold", "interval") and features > 1:
        raise InputError(f"A {kind} classifies numbers, so features must be 1.")
    return {"threshold": 1, "interval": 2, "linear": features, "affine": features + 1}.get(kind, math.inf)


@validated
def vc_gap(*, dimension: SizeOrInfinite, m: Size, delta: Delta, variant: Variant = "vapnik") -> float:
    """With probability 1 − δ, every classifier has risk ≤ empirical risk + this, under the 0-1 loss.

    Vapnik's constant is √((d·(ln(2m/d) + 1) + ln(4/δ))/m), and the usual symmetrisation proof gives √8
    times as much. Vacuous when m < d, and so for every class of infinite dimension.
    """
    if m < dimension:
        return VACUOUS
    square = (dimension * (math.log(2 * m / dimension) + 1) + math.log(4) - math.log(delta)) / m
    return math.sqrt(square if variant == "vapnik" else 8 * square)


@validated
def margin_dimension(*, radius: Positive, margin: Positive, features: SizeOrInfinite = math.inf) -> int:
    """min(⌈R²/M²⌉, features) + 1, for data in a ball of radius R and a margin of half-width M."""
    return int(min(math.ceil((exact(radius) / exact(margin)) ** 2), features)) + 1


@validated
def margin_gap(
    *,
    radius: Positive,
    margin: Positive,
    m: Size,
    delta: Delta,
    features: SizeOrInfinite = math.inf,
) -> float:
    """`vc_gap` at `margin_dimension`. Fix R and M before seeing the data, and count points in the margin as errors."""
    dimension = margin_dimension(radius=radius, margin=margin, features=features)
    return VACUOUS if m < dimension else vc_gap(dimension=dimension, m=m, delta=delta)


@validated
def leave_one_out_bound(*, support_vectors: NonNegative, m: Size) -> float:
    """support_vectors/m bounds an SVM's leave-one-out error, and its mean bounds the mean risk on m − 1 points."""
    if support_vectors > m:
        raise InputError(f"{m} points cannot have {support_vectors:g} support vectors.")
    return support_vectors / m


@validated
def srm_penalty(*, rank: Count, dimension: SizeOrInfinite, m: Size, delta: Delta) -> float:
    """`vc_gap` of the class at `rank` = 1, 2, ... in a nested sequence, with δ/(rank·(rank + 1)) as its share."""
    return vc_gap(dimension=dimension, m=m, delta=delta / (rank * (rank + 1)))


@validated
def threshold_units(*, lipschitz: NonNegative, epsilon: Positive) -> int:
    """⌈ρ/ε⌉ threshold units are within ε of a ρ-Lipschitz function on [0, 1]. A constant needs one."""
    return max(math.ceil(exact(lipschitz) / exact(epsilon)), 1)


@validated
def relu_units(*, dimension: Annotated[Count, Field(le=100_000)], delta: Positive) -> int:
    """(4d + 1)·⌈1/δ⌉^d ReLU units give one soft indicator for each cell of side δ in [0, 1]^d."""
    return (4 * dimension + 1) * math.ceil(1 / exact(delta)) ** dimension


@validated
def barron_gaussian(*, dimension: Size, sigma: Positive = 1.0) -> float:
    """Barron's constant of exp(−‖x‖²/2σ²): √2·Γ((d + 1)/2)/(σ·Γ(d/2))."""
    from scipy.special import poch

    return math.sqrt(2) * float(poch(dimension / 2, 0.5)) / sigma


@validated
def barron_error(*, constant: NonNegative, units: Size, radius: Positive = 1.0) -> float:
    """(2rC)²/n, the mean squared error that n sigmoid units and a bias can reach on a ball of radius r."""
    return (2 * radius * constant) * (2 * radius * constant) / units


@validated
def barron_units(*, constant: NonNegative, error: Positive, radius: Positive = 1.0) -> int:
    """The least n at which `barron_error` is at most `error`."""
    return max(math.ceil((2 * exact(radius) * exact(constant)) ** 2 / exact(error)), 1)
