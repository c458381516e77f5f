"""What a factory returns decides how it is run, whatever its annotations say."""

import functools

import numpy as np
import optax
import pytest

import gdbench as gb

BOWL = gb.Problem(lambda x: x @ x / 2, np.ones(1))


def mine(rate=0.5):
    return gb.Method(step=lambda x, s, f: (x - rate * f.grad(x), s))


def required(learning_rate):
    return mine(float(learning_rate))


def summed(rates):
    return mine(sum(rates))


def misleading(learning_rate) -> Methodical:  # noqa: F821
    return optax.sgd(learning_rate)


class Maker:
    def __call__(self, rate=0.5):
        return mine(rate)


@pytest.mark.parametrize(
    ("factory", "settings", "rate"),
    [
        (mine, {}, 0.5),
        (mine, {"rate": 0.25}, 0.25),
        (lambda: mine(0.25), {}, 0.25),
        (lambda rate: mine(2 * rate), {"rate": 0.125}, 0.25),
        (functools.partial(mine, 0.25), {}, 0.25),
        (functools.partial(mine, rate=0.1), {"rate": 0.25}, 0.25),
        (functools.partial(gb.methods.gd, step=0.25), {}, 0.25),
        (Maker(), {"rate": 0.25}, 0.25),
        (required, {"learning_rate": 0.25}, 0.25),
        (summed, {"rates": [0.125, 0.25]}, 0.375),
        (misleading, {"learning_rate": [0.25]}, 0.25),
        (f"{__file__}:mine", {}, 0.5),
        (f"{__file__}:mine", {"rate": 0.25}, 0.25),
    ],
)
def test_one_step(factory, settings, rate):
    assert gb.run(BOWL, gb.as_method(factory, **settings), steps=1).solution(0) == pytest.approx([1 - rate])


def test_an_optax_factory_is_still_tuned():
    assert gb.as_method(misleading).tuned


@pytest.mark.parametrize(
    ("factory", "settings", "message"),
    [
        (required, {}, "required failed: TypeError: .*missing .*'learning_rate'"),
        (required, {"learning_rate": [0.1, 0.2]}, "required failed: TypeError: float"),
        (mine, {"rat": 0.1}, "Did you mean 'rate'"),
        (summed, {}, "summed needs a value for rates"),
    ],
)
def test_a_mistake_is_reported_as_it_is(factory, settings, message):
    with pytest.raises(gb.InputError, match=message):
        gb.as_method(factory, **settings)


def test_a_method_that_is_run_again_sees_what_its_factory_now_reads():
    gain = [1.0]
    method = gb.from_optax(lambda learning_rate: optax.sgd(gain[0] * learning_rate), learning_rate=0.1)
    first = gb.run(BOWL, method, steps=1).runs["value"].item()
    gain[0] = 5.0
    second = gb.run(BOWL, method, steps=1).runs["value"].item()
    assert (first, second) == pytest.approx((0.9**2 / 2, 0.5**2 / 2))
