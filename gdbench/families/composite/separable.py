"""The penalty l1·‖x‖₁ within bounds, as the reference solve sees it: piecewise linear in each coordinate."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from gdbench import penalties
from gdbench._core.penalty import Penalty
from gdbench.errors import InputError

Vector = Float[np.ndarray, " dim"]


class Intervals(NamedTuple):
    """One interval for each coordinate."""

    low: Vector
    high: Vector


@dataclass(frozen=True)
class Separable:
    """`low` and `high` are flat, and infinite where there is no bound."""

    l1: float
    low: Vector
    high: Vector

    def value(self, x: Vector) -> float:
        """At a point within the bounds."""
        return self.l1 * float(np.abs(x).sum())

    def prox(self, x: Vector, steps: Vector) -> Vector:
        thresholds = self.l1 * steps
        shrunk = x - np.clip(x, -thresholds, thresholds)
        return np.clip(shrunk, self.low, self.high)

    def minimiser(self) -> Vector:
        """The point within the bounds that is nearest to 0."""
        return np.clip(0.0, self.low, self.high)

    def slopes(self, x: Vector) -> Intervals:
        """The subdifferential: from the slope on the left of each coordinate to that on its right."""
        left = np.where(x > 0, self.l1, -self.l1)
        right = np.where(x < 0, -self.l1, self.l1)
        left[x <= self.low] = -np.inf
        right[x >= self.high] = np.inf
        return Intervals(left, right)

    def pieces(self, x: Vector, heading: Vector) -> Intervals:
        """The intervals around x on which the penalty is linear. At 0, `heading` picks the side."""
        if self.l1 == 0:
            return Intervals(self.low, self.high)
        is_positive = np.where(x == 0, heading > 0, x > 0)
        low = np.where(is_positive, np.maximum(self.low, 0.0), self.low)
        high = np.where(is_positive, self.high, np.minimum(self.high, 0.0))
        return Intervals(low, high)

    def as_penalty(self, shape: tuple[int, ...]) -> Penalty:
        """For parameters that are one array of this shape."""
        low = _compact(self.low, shape)
        high = _compact(self.high, shape)
        if self.l1 == 0:
            return penalties.box(low, high)
        if _is_unbounded(self.low, self.high):
            return penalties.l1(self.l1)
        return penalties.l1(self.l1, (low, high))


def separable(l1: float, bounds: tuple[Any, Any] | None, shape: tuple[int, ...]) -> Separable | None:
    """A family's options as a penalty on parameters of this shape, or None if they leave the problem smooth."""
    if l1 == 0 and bounds is None:
        return None
    given_low, given_high = bounds or (None, None)
    low = _flat_bound("lower", given_low, -np.inf, shape)
    high = _flat_bound("upper", given_high, np.inf, shape)
    has_room = (low <= high) & (low < np.inf) & (high > -np.inf)
    if not has_room.all():
        at = has_room.argmin()
        raise InputError(
            f"bounds = (low, high) leave no point: coordinate {at} (from 0) has low = {low[at]:g} "
            f"and high = {high[at]:g}."
        )
    if l1 == 0 and _is_unbounded(low, high):
        return None
    return Separable(float(l1), low, high)


def _flat_bound(side: str, given: Any, missing: float, shape: tuple[int, ...]) -> Vector:
    try:
        entries = np.asarray(given)
        if entries.dtype == object:
            filled = np.where(np.equal(entries, np.array(None)), missing, entries)
            entries = np.array(filled.tolist())
        numbers = entries.astype(float, casting="same_kind")
    except TypeError, ValueError:
        raise InputError(f"The {side} bound must be None, a number, or a number for each parameter.") from None
    dim = int(np.prod(shape))
    if numbers.shape not in ((), (dim,), shape):
        raise InputError(
            f"The {side} bound has the shape {numbers.shape}, and the parameters have {shape}. "
            "bounds is (low, high), where each is one number or has a number for each parameter."
        )
    return np.broadcast_to(numbers.ravel(), dim)


def _is_unbounded(low: Vector, high: Vector) -> bool:
    return bool(np.isinf(low).all() and np.isinf(high).all())


def _compact(bound: Vector, shape: tuple[int, ...]) -> float | np.ndarray:
    """One number where that says it all, so that the report can show it."""
    if (bound == bound[0]).all():
        return float(bound[0])
    return bound.reshape(shape)
