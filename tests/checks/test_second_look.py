"""Wrong constants that no iterate shows must not be put down to a correct method, nor true ones doubted."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

import gdbench as gb
from gdbench._checks.options import Options
from gdbench._core.lanczos import negative_direction
from gdbench._engine.batch import Batch
from gdbench._engine.engine import Engine
from gdbench._engine.timing import Replayer


def blames(results):
    return set(results.violations.query("kind == 'claim'")["blame"])


def refuting(results):
    return set(results.violations.query("kind == 'audit'")["guarantee"])


def bowl(spoil, **constants):
    """x²/20 from 10, spoiled in a narrow band."""
    return gb.Problem(lambda x: x @ x / 20 + spoil(x[0]), [10.0], **{"beta": 0.1} | constants)


def bump(centre):
    return lambda x: 3 * jnp.exp(-(((x - centre) / 0.02) ** 2))


def overstepping(factor):
    return gb.Method(step=lambda x, state, f: (x - factor * f.grad(x) / f.beta, state), claims="gd")


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_bump_at_a_point_that_armijo_rejects_refutes_the_constants(dtype):
    results = gb.run(bowl(bump(9)), "armijo", steps=5, dtype=dtype)  # Its first trial is 10 − 1·g = 9.
    assert (blames(results), refuting(results)) == ({"beta"}, {"second_look"})


def test_a_bump_at_nesterovs_gradient_point_refutes_the_constants():
    # With β = 0.4 and μ = 0.1, the momentum is 1/3, x_1 = 7.5 and y_1 = 7.5 − 2.5/3.
    problem = bowl(bump(7.5 - 2.5 / 3 + 0.02), beta=0.4, mu=0.1, x_star=[0.0])
    results = gb.run(problem, "nesterov_strongly_convex", steps=5)
    assert refuting(results) == {"second_look"}
    assert blames(results) in ({"beta"}, {"mu"})


def test_an_eigenvalue_below_mu_is_found_in_a_large_quadratic():
    curvatures, start = np.linspace(1e-4, 1, 5000), np.random.default_rng(1).standard_normal(5000)
    constants = {"beta": 1, "mu": 2e-4, "x_star": np.zeros(5000), "quadratic": True}
    results = gb.run(gb.Problem(lambda x, a: a @ (x * x) / 2, start, data=curvatures, **constants), "chebyshev")
    assert (blames(results), refuting(results)) == ({"mu"}, {"second_look"})
    seen = results.violations["reason"].str.extract(r"curvature (\S+) was seen")[0].astype(float)
    assert seen.between(1e-4, 2e-4).all()


@pytest.mark.parametrize(("method", "centre", "value"), [("gd", 5, np.inf), ("armijo", 9, np.nan)])
def test_a_hole_in_the_domain_refutes_beta(method, centre, value):
    results = gb.run(bowl(lambda x: jnp.where(abs(x - centre) < 0.1, value, 0), beta=0.2), method, steps=5)
    assert blames(results) == {"beta"}
    assert results.violations["reason"].str.contains(f"the loss is {value} at {10 - centre} from the start").all()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("factor", [0.5, 2.5, 1e4, np.nan])
def test_a_broken_method_keeps_the_blame_when_the_constants_are_true(factor, dtype):
    # The longest step overflows this way of writing log(2 cosh x), whose curvature is in (0, 1].
    problem = gb.Problem(lambda x: jnp.log(jnp.exp(x) + jnp.exp(-x)).sum(), [0.5, -0.2], beta=1, mu=0, x_star=[0, 0])
    results = gb.run(problem, overstepping(factor), steps=20, dtype=dtype)
    assert (blames(results), refuting(results)) == ({"method"}, set())


def test_the_second_look_is_saved_and_reported(tmp_path):
    first = gb.run(bowl(bump(9)), "armijo", steps=5, out=tmp_path / "results")
    again = gb.run(bowl(bump(9)), "armijo", steps=5, out=tmp_path / "results")
    assert first.checks.equals(again.checks)
    gb.load(tmp_path / "results").report(tmp_path / "page.html")
    assert "The declared beta" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("seed", range(5))
def test_a_negative_direction_is_found_at_the_first_krylov_space_that_has_one(seed):
    values = np.array([-0.05, *np.random.default_rng(seed).uniform(0.1, 1, 11)])
    start = np.array([0.01, *np.ones(11)])
    spaces = [np.linalg.qr(start[:, None] * np.vander(values, size))[0] for size in range(1, 13)]
    needed = 1 + next(i for i, basis in enumerate(spaces) if np.linalg.eigvalsh(basis.T * values @ basis)[0] < 0)
    assert negative_direction(lambda v: values * v, start, needed - 1) is None
    found = negative_direction(lambda v: values * v, start, needed)
    assert found @ found == pytest.approx(1)
    assert found @ (values * found) < 0


def test_a_hole_in_the_domain_is_no_ground_to_refute_an_estimated_beta():
    falls = gb.Guarantee("falls", lambda s: gb.Inequality(s.after.value, s.before.value), needs=("convex",))
    method = gb.Method(step=lambda x, state, f: (x - 5 * f.grad(x), state), claims=falls)
    problem = bowl(lambda x: jnp.where(abs(x - 5) < 0.1, np.inf, 0), beta="estimate", mu=0)
    assert gb.run(problem, method, steps=5).violations["guarantee"].tolist() == ["falls"]


def test_the_second_look_at_a_late_violation_has_the_last_points_of_the_run():
    problem = gb.families.quadratic(eigenvalues=[1], x0=[0])
    counting = gb.Method(step=lambda x, state, f: (x + f.k, state))
    batch = Batch(problem, counting, (), False, Options(6000, 0, None, "float64", None, None, None), settings=[{}])
    points = Replayer(Engine(), dataclasses.replace(batch, seeds=[0]))(0, 5000)
    assert sorted(np.ravel(points)) == [k * (k - 1) / 2 for k in range(5000 - 4096, 5000)]


@pytest.mark.parametrize("least", [-1e-9, 1e-9])
def test_a_small_space_is_searched_in_no_more_products_than_it_has_dimensions(least):
    values = np.array([least, 1e-3, 0.3, 1])
    products = []

    def product(vector):
        products.append(vector)
        return values * vector

    found = negative_direction(product, np.ones(4), 50_000)
    assert len(products) <= 4
    assert found is None if least > 0 else found @ (values * found) < 0
