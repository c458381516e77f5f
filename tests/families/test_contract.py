"""What must be true of every named instance. A family without an instance fails here, so none is left out."""

import functools
import pickle
import tomllib
from pathlib import Path
from typing import get_args

import jax
import numpy as np
import pytest

from gdbench._tracing.precision import float_types, working
from gdbench.families import FAMILIES
from gdbench.families.more_garbow_hillstrom import Name

INSTANCES = tomllib.loads((Path(__file__).parents[2] / "problems" / "instances.toml").read_text("utf-8"))
EPS = np.finfo(float).eps

every_instance = pytest.mark.parametrize("name", INSTANCES)


@functools.cache
def built(name):
    keys = dict(INSTANCES[name])
    return FAMILIES[keys.pop("family")](**keys)


@functools.cache
def objective(name):
    return built(name).objective()


def points(problem):
    start = problem.start_at(1)
    if problem.beta is None:
        return [start]
    return [start, 0 * start, 5 * start, *([] if problem.x_star is None else [flat_minimiser(problem)])]


def flat_minimiser(problem):
    return problem.layout.flatten(problem.x_star, np)


def whole_objective(name, x):
    """The value and the gradient. With a penalty, the value of the sum and the gradient mapping."""
    problem = built(name)
    value, gradient = objective(name)(x)
    if problem.penalty is None:
        return value, gradient
    with working():
        stepped = np.asarray(problem.flat_penalty.prox(x - gradient / problem.beta, 1 / problem.beta))
        return value + float(problem.flat_penalty.value(x, size=0)), problem.beta * (x - stepped)


def flat_loss(problem):
    return lambda x, data: problem.loss(problem.layout.unflatten(x), data)


def test_every_family_and_every_test_problem_has_an_instance():
    assert {keys["family"] for keys in INSTANCES.values()} == set(FAMILIES)
    assert {keys["problem"] for keys in INSTANCES.values() if keys["family"] == "mgh"} == set(get_args(Name))


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_describes_itself_in_one_line(name):
    assert FAMILIES[name].__doc__.splitlines()[0].endswith(".")


@every_instance
@pytest.mark.sampled(15)
def test_gradients_and_constants_agree_with_autodiff(name):
    problem = built(name)
    loss = flat_loss(problem)

    def derivatives(x, data):
        value, gradient = jax.value_and_grad(loss)(x, data)
        return value, gradient, None if problem.beta is None else jax.hessian(loss)(x, data)

    compiled, hessians = jax.jit(derivatives), []
    for x in points(problem):
        with working():
            value, gradient, hessian = jax.tree.map(np.asarray, compiled(x, problem.data))
        fast_value, fast_gradient = objective(name)(x)
        size = 1 + (problem.beta or 0) * np.linalg.norm(x) + np.linalg.norm(gradient)
        assert fast_value == pytest.approx(value, rel=1e-13, abs=1e-13 * size)
        assert np.linalg.norm(fast_gradient - gradient) <= 1e-13 * size
        hessians.append(hessian)
    if problem.beta is None:
        return

    spectra = np.linalg.eigvalsh(hessians)
    slack = 4 * problem.dim * EPS * problem.beta  # For the rounding of these Hessians and their eigenvalues.
    floor = next(bound for bound in (problem.mu, problem.min_curvature, -problem.beta) if bound is not None)
    assert floor - slack <= spectra.min()
    assert spectra.max() <= problem.beta + slack
    if problem.quadratic:
        assert np.ptp(hessians, axis=0).max() <= slack
        assert spectra[0, [0, -1]] == pytest.approx([problem.mu, problem.beta], abs=slack)
    if problem.spectrum is not None:
        assert problem.spectrum == pytest.approx(spectra[-1], abs=slack)


@every_instance
def test_the_minimiser_is_stationary_and_attains_the_minimum(name):
    problem = built(name)
    start_value, start_gradient = whole_objective(name, problem.start_at(0))
    assert np.isfinite(start_value)
    assert np.linalg.norm(start_gradient) > 0
    if problem.mu:
        assert problem.x_star is not None
    if problem.x_star is not None:
        value, gradient = whole_objective(name, flat_minimiser(problem))
        assert np.linalg.norm(gradient) <= 1e-12 * np.linalg.norm(start_gradient)
        assert value == pytest.approx(problem.f_star, rel=1e-13, abs=1e-25)
        assert value < start_value


@every_instance
def test_nothing_is_promoted_in_float32_and_ranks_are_explicit(name):
    with jax.numpy_rank_promotion("raise"):
        single = built(name).objective("float32")
    assert float_types(single.evaluate.jaxpr) == {np.dtype("float32")}


@every_instance
def test_constants_say_how_they_were_obtained(name):
    problem = built(name)
    for constant in (problem.beta, problem.mu, problem.f_star, problem.pl, problem.min_curvature):
        assert constant is None or constant.source in ("exact", "bound", "estimated")


@every_instance
def test_a_problem_survives_pickling_with_its_starts(name):
    problem = built(name)
    copy = pickle.loads(pickle.dumps(problem))
    np.testing.assert_array_equal(copy.start_at(3), problem.start_at(3))
    np.testing.assert_array_equal(copy.start_at(0), problem.layout.flatten(problem.x0, np))
    assert (problem.start is None) == np.array_equal(problem.start_at(0), problem.start_at(1))
