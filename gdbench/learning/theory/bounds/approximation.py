"""How many units a network needs to approximate a function."""

import math
from typing import Annotated

from pydantic import Field

from gdbench._support.validation import Count, NonNegative, Positive, validated
from gdbench.learning.theory.bounds.arguments import (
    Size,
    exact,
)


@validated
def threshold_units(*, lipschitz: NonNegative, epsilon: Positive) -> int:
    """⌈ρ/ε⌉ threshold units are within ε of a ρ-Lipschitz function on [0, 1]. A constant needs one.

    Args:
        lipschitz: ρ, the function's Lipschitz constant.
        epsilon: ε, the largest error.

    Example:
        >>> import gdbench as gb
        >>> gb.learning.threshold_units(lipschitz=2.1, epsilon=0.3)
        7
    """
    return max(math.ceil(exact(lipschitz) / exact(epsilon)), 1)


@validated
def relu_units(*, dimension: Annotated[Count, Field(le=100_000)], delta: Positive) -> int:
    """(4d + 1)·⌈1/δ⌉^d ReLU units give one soft indicator for each cell of side δ in [0, 1]^d.

    Args:
        dimension: d, the number of inputs.
        delta: δ, the side of a cell.

    Example:
        >>> import gdbench as gb
        >>> gb.learning.relu_units(dimension=2, delta=0.1)
        900
    """
    cells = math.ceil(1 / exact(delta)) ** dimension
    return (4 * dimension + 1) * cells


@validated
def barron_gaussian(*, dimension: Size, sigma: Positive = 1.0) -> float:
    """Barron's constant of exp(−‖x‖²/2σ²): √2·Γ((d + 1)/2)/(σ·Γ(d/2)).

    Args:
        dimension: d, the number of inputs.
        sigma: σ, the width of the Gaussian.

    Example:
        >>> import gdbench as gb
        >>> gb.learning.barron_gaussian(dimension=2)
        1.2533...
    """
    from scipy.special import poch

    return math.sqrt(2) * float(poch(dimension / 2, 0.5)) / sigma


@validated
def barron_error(*, constant: NonNegative, units: Size, radius: Positive = 1.0) -> float:
    """(2rC)²/n, the mean squared error that n sigmoid units and a bias can reach on a ball of radius r.

    Args:
        constant: C, Barron's constant of the function.
        units: n, the number of sigmoid units.
        radius: r, the radius of the ball.

    Example:
        >>> import gdbench as gb
        >>> gb.learning.barron_error(constant=1, units=100)
        0.04
    """
    scale = 2 * radius * constant
    return scale * scale / units


@validated
def barron_units(*, constant: NonNegative, error: Positive, radius: Positive = 1.0) -> int:
    """The least n at which `barron_error` is at most `error`.

    n = ⌈(2rC)²/error⌉.

    Args:
        constant: C, Barron's constant of the function.
        error: The mean squared error to reach.
        radius: r, the radius of the ball.

    Example:
        >>> import gdbench as gb
        >>> gb.learning.barron_units(constant=1, error=0.04)
        100
    """
    scale = 2 * exact(radius) * exact(constant)
    return max(math.ceil(scale**2 / exact(error)), 1)
