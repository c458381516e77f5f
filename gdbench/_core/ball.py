"""Numbers that carry a bound on their own error, so a guarantee's rounding allowance follows from its formula."""

from typing import Any

import numpy as np


class Ball:
    """`value` ± `error`, elementwise.

    Arithmetic adds no error of its own: every measured input already carries several roundings' worth.
    """

    __slots__ = ("error", "value")
    __array_ufunc__ = None  # Makes `array * ball` defer to the ball.

    def __init__(self, value: Any, error: Any = 0.0) -> None:
        self.value = value
        self.error = error

    @staticmethod
    def of(number: Any) -> "Ball":
        return number if isinstance(number, Ball) else Ball(number)

    def __getitem__(self, index: Any) -> "Ball":
        return Ball(self.value[index], self.error[index])

    def widened(self, error: Any) -> "Ball":
        return Ball(self.value, self.error + error)

    def __neg__(self) -> "Ball":
        return Ball(-self.value, self.error)

    def __abs__(self) -> "Ball":
        return Ball(np.abs(self.value), self.error)

    def __add__(self, other: Any) -> "Ball":
        if isinstance(other, Ball):
            return Ball(self.value + other.value, self.error + other.error)
        return Ball(self.value + other, self.error)

    def __sub__(self, other: Any) -> "Ball":
        if isinstance(other, Ball):
            return Ball(self.value - other.value, self.error + other.error)
        return Ball(self.value - other, self.error)

    def __rsub__(self, other: Any) -> "Ball":
        return Ball(other - self.value, self.error)

    def __mul__(self, other: Any) -> "Ball":
        if isinstance(other, Ball):
            error = (np.abs(self.value) + self.error) * other.error + self.error * np.abs(other.value)
            return Ball(self.value * other.value, error)
        return Ball(self.value * other, self.error * np.abs(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __rtruediv__(self, other: Any) -> "Ball":
        size = np.abs(self.value)
        return Ball(np.divide(1.0, self.value), self.error / size / np.maximum(size - self.error, 0)) * other

    def __truediv__(self, other: Any) -> "Ball":
        return self * (1 / other if isinstance(other, Ball) else np.divide(1.0, other))

    def __pow__(self, power: Any) -> "Ball":
        """Any power of a ball that stands for a number that is not negative; the square of any ball."""
        if np.ndim(power) == 0 and power == 2:
            return Ball(self.value * self.value, (2 * np.abs(self.value) + self.error) * self.error)
        base = np.maximum(self.value, 0)
        value = base**power
        low, high = np.maximum(base - self.error, 0) ** power, (base + self.error) ** power
        return Ball(value, np.maximum(np.abs(high - value), np.abs(value - low)))


def maximum(a: Any, b: Any) -> Ball:
    a, b = Ball.of(a), Ball.of(b)
    value = np.maximum(a.value, b.value)
    return Ball(value, np.maximum(a.error - (value - a.value), b.error - (value - b.value)))


def minimum(a: Any, b: Any) -> Ball:
    return -maximum(-a, -b)
