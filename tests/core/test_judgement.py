"""The three verdicts on hand-made numbers. The allowance is 4 times the summed errors, and is sharp below 1%."""

import numpy as np
import pytest

from gdbench._core.ball import Ball
from gdbench._core.guarantee import Inequality, Judgement

pytestmark = pytest.mark.quick


def verdict(left, right, effect=None):
    judgement = Judgement(Inequality(left, right, effect), (1, 1))
    held, violated = judgement.held.item(), judgement.violated.item()
    assert not (held and violated)
    if held:
        return "held"
    if violated:
        return "violated"
    return "unresolved"


@pytest.mark.parametrize(
    ("left", "expected"),
    [(5.9, "held"), (6.0, "unresolved"), (10.0, "unresolved"), (14.0, "unresolved"), (14.1, "violated")],
)
def test_a_coarse_step_must_clear_the_allowance(left, expected):
    assert verdict(Ball(left, 0.25), Ball(10.0, 0.75)) == expected


@pytest.mark.parametrize(("left", "expected"), [(100.0, "held"), (100.5, "held"), (100.6, "violated")])
def test_a_sharp_step_holds_up_to_the_allowance(left, expected):
    assert verdict(Ball(left, 0.125), 100.0) == expected


@pytest.mark.parametrize(("side", "expected"), [(101.0, "held"), (-101.0, "held"), (99.0, "unresolved")])
def test_equality_holds_if_the_allowance_is_below_one_percent(side, expected):
    assert verdict(Ball(side, 0.25), side) == expected


def test_the_effect_replaces_the_right_side_as_the_scale():
    assert verdict(Ball(0.0, 0.25), 0.0) == "unresolved"
    assert verdict(Ball(0.0, 0.25), 0.0, effect=Ball(101.0, 5.0)) == "held"
    assert verdict(Ball(1e6, 0.25), 1e6, effect=99.0) == "unresolved"


def test_exact_numbers():
    assert verdict(1.0, 1.0) == "held"
    assert verdict(np.nextafter(1.0, 2.0), 1.0) == "violated"
    assert verdict(0.0, 0.0) == "unresolved"


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (Ball(0.0, np.inf), 1.0),
        (Ball(2.0, np.inf), 1.0),
        (Ball(0.0, np.inf), np.inf),
        (Ball(2.0, np.nan), 1.0),
        (np.nan, 1.0),
    ],
)
def test_an_unknown_value_or_error_resolves_nothing(left, right):
    assert verdict(left, right) == "unresolved"


def test_each_step_has_its_own_verdict_and_each_run_its_tightness():
    left = Ball(np.array([[4.0, 10.0], [21.0, 1.0]]), 0.25)
    judgement = Judgement(Inequality(left, 10.0), (2, 2))
    assert judgement.held.tolist() == [[True, False], [False, True]]
    assert judgement.violated.tolist() == [[False, False], [True, False]]
    assert judgement.tightness(judgement.held | judgement.violated).max(axis=1).tolist() == [
        (4 - 1) / 10,
        (21 - 1) / 10,
    ]


@pytest.mark.parametrize(("left", "right", "expected"), [(-4.0, -1.0, 0.25), (0.0, 0.0, 1.0), (1.0, -1.0, np.inf)])
def test_tightness_when_the_right_side_is_not_positive(left, right, expected):
    judgement = Judgement(Inequality(left, right), (1, 1))
    with np.errstate(divide="ignore"):
        assert judgement.tightness(np.ones((1, 1), bool)).tolist() == [[expected]]
