"""Numbers that carry a bound on their own error, so a guarantee's rounding allowance follows from its formula."""

from typing import Any

import numpy as np
from jaxtyping import Float

type Numbers = float | Float[np.ndarray, "*shape"]
type Operand = Ball | Numbers


class Ball:
    """`value` ± `error`, elementwise.

    The result of an operation encloses the exact result for any operands inside the balls. The operation's own
    rounding is not added, because the error of every measured input is already several roundings wide.

    >>> from gdbench._core.ball import Ball
    >>> product = Ball(2.0, 0.5) * Ball(3.0, 1.0)
    >>> float(product.value), float(product.error)
    (6.0, 4.0)
    """

    __slots__ = ("error", "value")
    __array_ufunc__ = None  # Makes `array * ball` defer to the ball.

    # `Numbers`. Whether they are floats or arrays is for the caller to know.
    value: Any
    error: Any

    def __init__(self, value: Numbers, error: Numbers = 0.0) -> None:
        self.value = value
        self.error = error

    @staticmethod
    def of(number: Operand) -> Ball:
        """A ball as it is, and a plain number as a ball with no error."""
        if isinstance(number, Ball):
            return number
        return Ball(number)

    def __getitem__(self, index: Any) -> Ball:
        return Ball(self.value[index], self.error[index])

    def widened(self, error: Numbers) -> Ball:
        """The same value, with this much more error."""
        return Ball(self.value, self.error + error)

    def __neg__(self) -> Ball:
        return Ball(-self.value, self.error)

    def __abs__(self) -> Ball:
        return Ball(np.abs(self.value), self.error)

    def __add__(self, other: Operand) -> Ball:
        if isinstance(other, Ball):
            return Ball(self.value + other.value, self.error + other.error)
        return Ball(self.value + other, self.error)

    def __sub__(self, other: Operand) -> Ball:
        if isinstance(other, Ball):
            return Ball(self.value - other.value, self.error + other.error)
        return Ball(self.value - other, self.error)

    def __rsub__(self, other: Numbers) -> Ball:
        return Ball(other - self.value, self.error)

    def __mul__(self, other: Operand) -> Ball:
        """|(a + δa)(b + δb) − ab| ≤ (|a| + |δa|)·|δb| + |δa|·|b|."""
        if isinstance(other, Ball):
            largest = np.abs(self.value) + self.error
            error = largest * other.error + self.error * np.abs(other.value)
            return Ball(self.value * other.value, error)
        return Ball(self.value * other, self.error * np.abs(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __rtruediv__(self, other: Numbers) -> Ball:
        """|1/(a + δ) − 1/a| ≤ |δ|/(|a|·(|a| − |δ|)). The error is infinite if the ball reaches 0."""
        size = np.abs(self.value)
        smallest = np.maximum(size - self.error, 0)
        reciprocal = Ball(np.divide(1.0, self.value), self.error / size / smallest)
        return reciprocal * other

    def __truediv__(self, other: Operand) -> Ball:
        if isinstance(other, Ball):
            return self * (1 / other)
        return self * np.divide(1.0, other)

    def __pow__(self, power: Numbers) -> Ball:
        """The square of any ball. For any other power, the true number must not be negative."""
        if np.ndim(power) == 0 and power == 2:
            error = (2 * np.abs(self.value) + self.error) * self.error
            return Ball(self.value * self.value, error)
        # A power is monotone on numbers that are not negative, so its extremes are at the two ends of the ball.
        base = np.maximum(self.value, 0)
        value = base**power
        at_low_end = np.maximum(base - self.error, 0) ** power
        at_high_end = (base + self.error) ** power
        return Ball(value, np.maximum(np.abs(at_high_end - value), np.abs(value - at_low_end)))


def maximum(a: Operand, b: Operand) -> Ball:
    """The larger of two. The smaller one's error counts only as far as it reaches above the larger value."""
    a = Ball.of(a)
    b = Ball.of(b)
    value = np.maximum(a.value, b.value)
    reach_of_a = a.error - (value - a.value)
    reach_of_b = b.error - (value - b.value)
    return Ball(value, np.maximum(reach_of_a, reach_of_b))


def minimum(a: Operand, b: Operand) -> Ball:
    return -maximum(-a, -b)
