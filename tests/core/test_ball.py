"""Each operation on balls encloses the exact result, for any operands inside them. Fractions give the exact result."""

import operator
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from gdbench._core.ball import Ball, maximum, minimum

pytestmark = pytest.mark.quick

# A ball leaves out the rounding of its own arithmetic, which is a few eps of the result.
OWN_ROUNDING = Fraction(1, 10**13)


class Sample(NamedTuple):
    ball: Ball
    inside: Fraction


def dyadics(low, high):
    """Multiples of 1/64, which floats hold exactly."""
    return st.integers(64 * low, 64 * high).map(lambda count: count / 64)


@st.composite
def samples(draw, low=-100, high=100):
    """A ball, and a number inside it. That is often an end, where a bound that is too narrow fails first."""
    value = draw(dyadics(low, high))
    error = draw(st.just(0.0) | dyadics(0, 1) | dyadics(0, 100))
    share = draw(st.sampled_from([-1, 1]) | dyadics(-1, 1))
    return Sample(Ball(value, error), Fraction(value) + Fraction(share) * Fraction(error))


def assert_encloses(ball, exact):
    value, error = Fraction(float(ball.value)), Fraction(float(ball.error))
    assert abs(Fraction(exact) - value) <= error + OWN_ROUNDING * (abs(value) + error)


def excludes_zero(ball):
    return abs(ball.value) > ball.error


OPERATIONS = pytest.mark.parametrize(
    ("on_balls", "on_fractions"),
    [
        (operator.add, operator.add),
        (operator.sub, operator.sub),
        (operator.mul, operator.mul),
        (maximum, max),
        (minimum, min),
    ],
    ids=["add", "sub", "mul", "maximum", "minimum"],
)


@OPERATIONS
@given(a=samples(), b=samples())
def test_two_balls(on_balls, on_fractions, a, b):
    assert_encloses(on_balls(a.ball, b.ball), on_fractions(a.inside, b.inside))


@OPERATIONS
@given(a=samples(), number=dyadics(-100, 100))
def test_a_ball_and_a_number_in_either_order(on_balls, on_fractions, a, number):
    assert_encloses(on_balls(a.ball, number), on_fractions(a.inside, Fraction(number)))
    assert_encloses(on_balls(number, a.ball), on_fractions(Fraction(number), a.inside))


@given(a=samples())
def test_negative_absolute_value_and_square(a):
    assert_encloses(-a.ball, -a.inside)
    assert_encloses(abs(a.ball), abs(a.inside))
    assert_encloses(a.ball**2, a.inside**2)


@given(a=samples(), b=samples())
def test_division(a, b):
    assume(excludes_zero(b.ball))
    assert_encloses(a.ball / b.ball, a.inside / b.inside)
    assert_encloses(a.ball.value / b.ball, Fraction(a.ball.value) / b.inside)
    assert_encloses(a.ball / b.ball.value, a.inside / Fraction(b.ball.value))


@pytest.mark.parametrize("error", [2.0, 3.0])
def test_dividing_by_a_ball_that_reaches_zero_bounds_nothing(error):
    with np.errstate(divide="ignore"):
        assert (1 / Ball(2.0, error)).error == np.inf


@pytest.mark.parametrize("power", [0, 0.5, 1, 1.5, 3, 8])
@given(a=samples(low=-1))
def test_powers_of_a_number_that_is_not_negative(power, a):
    assume(a.inside >= 0)
    assert_encloses(a.ball**power, float(a.inside) ** power)


@given(a=samples(), extra=dyadics(0, 10), sign=st.sampled_from([-1, 1]))
def test_widening_encloses_a_number_that_has_moved_that_far(a, extra, sign):
    assert_encloses(a.ball.widened(extra), a.inside + sign * Fraction(extra))


@given(row=st.lists(samples(), min_size=1, max_size=4))
def test_arrays_work_entry_by_entry(row):
    ball = Ball(np.array([a.ball.value for a in row]), np.array([a.ball.error for a in row]))
    factors = np.arange(len(row)) - 2.0
    product = factors * ball
    for index, a in enumerate(row):
        assert_encloses(product[index], (index - 2) * a.inside)


@pytest.mark.parametrize(
    ("ball", "value", "error"),
    [
        (Ball(2.0, 0.5) - Ball(3.0, 1.0), -1, 1.5),
        (Ball(2.0, 0.5) * Ball(3.0, 1.0), 6, 2.5 * 4 - 6),
        (1 / Ball(2.0, 1.0), 0.5, 1 - 0.5),
        (Ball(3.0, 1.0) ** 2, 9, 16 - 9),
        (Ball(4.0, 3.0) ** 0.5, 2, 2 - 1),
        (maximum(Ball(5.0, 0.25), Ball(1.0, 2.0)), 5, 0.25),
    ],
)
def test_the_error_is_no_wider_than_the_worst_operands_make_it(ball, value, error):
    assert (ball.value, ball.error) == (value, error)
