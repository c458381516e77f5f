"""F = f + h on flat NumPy vectors, and what the reference solve needs to know of the smooth part f."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Float, Int

from gdbench.families.composite.separable import Separable, Vector

Indices = Int[np.ndarray, " chosen"]
Block = Float[np.ndarray, "chosen chosen"]
Directions = Float[np.ndarray, "chosen directions"]


class Smooth(Protocol):
    """A smooth convex function.

    Attributes:
        mu: Its strong convexity, or 0.
        floor: A number that it is never below, or −inf.
        attains_minimum: Whether it has a minimiser within any bounds.
        diagonal: Positive, and at least the diagonal of the Hessian everywhere. It sets each coordinate's units.
        largest_block: The most coordinates whose Hessian can be afforded.
    """

    mu: float
    floor: float
    attains_minimum: bool
    diagonal: Vector
    largest_block: int

    def value_and_grad(self, x: Vector) -> tuple[float, Vector]: ...

    def hessian(self, x: Vector, chosen: Indices, /) -> Block:
        """Its rows and columns for the chosen coordinates."""

    def is_linear_along(self, x: Vector, chosen: Indices, directions: Directions, /) -> bool:
        """Whether all that curves at x is linear everywhere along these directions, which have Σ diagonal·d² = 1."""


class Iterate(NamedTuple):
    """A point within the bounds.

    Attributes:
        value: F(x).
        subgradient: The shortest subgradient s of F, which is 0 at a minimiser.
        size: Σ s²/diagonal, which does not depend on the units of the coordinates.
        hold: How far each coordinate's gradient can change before it leaves its bound or 0. Not positive if it is free.
    """

    x: Vector
    value: float
    subgradient: Vector
    size: float
    hold: Vector


@dataclass(frozen=True)
class Sum:
    smooth: Smooth
    penalty: Separable

    def at(self, x: Vector) -> Iterate:
        value, gradient = self.smooth.value_and_grad(x)
        left, right = self.penalty.slopes(x)
        subgradient = gradient + np.clip(-gradient, left, right)
        size = float(np.sum(subgradient**2 / self.smooth.diagonal))
        hold = np.minimum(-gradient - left, right + gradient)
        return Iterate(x, value + self.penalty.value(x), subgradient, size, hold)

    def is_free(self, x: Vector) -> Bool[np.ndarray, " dim"]:
        """Marks the coordinates that are at neither a bound nor the kink of l1."""
        left, right = self.penalty.slopes(x)
        return left == right

    def scaled_hessian(self, x: Vector, chosen: Indices) -> Block:
        """In the units in which `diagonal` is 1."""
        units = np.sqrt(self.smooth.diagonal[chosen])
        return self.smooth.hessian(x, chosen) / np.outer(units, units)
