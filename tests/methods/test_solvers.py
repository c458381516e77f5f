"""SciPy's and optimistix's minimisers, beside their own loops."""

import jax
import jax.numpy as jnp
import numpy as np
import optimistix
import pytest
from scipy.optimize import minimize

import gdbench as gb
from gdbench.methods.scipy_adapter import SOLVERS


def loss(x):
    return jnp.sum(jnp.log(jnp.cosh(x - 1))) + jnp.sum(jnp.arange(1, 7) * x**2) / 20 + jnp.sum(x[1:] * x[:-1]) ** 2


PROBLEM = gb.Problem(loss, np.linspace(-2, 3, 6))


@pytest.mark.parametrize("solver", SOLVERS)
def test_scipy_has_its_own_iterates_and_counts(solver):
    objective = PROBLEM.objective()
    calls = {"products": 0}
    path = []

    def product(x, direction):
        calls["products"] += 1
        return objective.hessian_product(x, direction)

    limit = {"maxfun": 12} if solver == "TNC" else {"maxiter": 4}
    theirs = minimize(
        lambda x: objective(x)[0],
        PROBLEM.x0,
        method=solver,
        jac=lambda x: np.array(objective(x)[1]),
        hessp=product if solver in ("trust-ncg", "trust-krylov") else None,
        callback=lambda x, *_: path.append(np.array(x)),
        options=limit,
    )
    results = gb.run(PROBLEM, gb.from_scipy(solver, **limit))
    run = results.runs.iloc[0]
    assert results.solution(0) == pytest.approx(theirs.x, rel=1e-6)
    assert (run["value_evals"], run["grad_evals"]) == (theirs.nfev, theirs.get("njev", theirs.nfev) + calls["products"])
    assert (run["status"], "SciPy says" in run["reason"]) == ("budget", True)


def test_our_stopping_rule_decides():
    flat = gb.families.quadratic(dim=20, condition=100, scale=1e-9)
    assert gb.run(flat, "scipy.L-BFGS-B", tolerance=1e-12).runs["status"].item() == "converged"
    run = gb.run("rosenbrock", gb.from_scipy("L-BFGS-B", gtol=10.0)).runs.iloc[0]
    assert (run["status"], "CONVERGENCE" in run["reason"]) == ("budget", True)


@pytest.mark.parametrize("method", ["scipy.BFGS", "optimistix.BFGS"])
def test_minibatches_are_skipped(method):
    problem = gb.families.logistic({"rows": 20, "features": 2}, batch_size=2)
    assert gb.run(problem, method).runs["status"].item() == "skipped"


@pytest.mark.parametrize("kind", [optimistix.BFGS, optimistix.LBFGS, optimistix.NonlinearCG])
def test_optimistix_has_its_own_iterates(kind):
    solver = kind(rtol=0, atol=0)
    results = gb.run(PROBLEM, gb.from_optimistix(solver), steps=6, tolerance=0)
    trials = int(results.runs["value_evals"].item())
    with jax.enable_x64(True):
        theirs = optimistix.minimise(lambda x, _: loss(x), solver, jnp.array(PROBLEM.x0), max_steps=trials, throw=False)
    assert results.solution(0) == pytest.approx(np.asarray(theirs.value), rel=1e-9)
    assert results.steps["value"].is_monotonic_decreasing


def test_optimistix_gradient_descent_is_tuned_and_can_be_gd():
    assert gb.as_method("optimistix.GradientDescent").tuned
    assert gb.run("boyd", gb.as_method("optimistix.GradientDescent", claims="gd")).ok


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: gb.from_scipy("Nelder-Mead"), "no gradients"),
        (lambda: gb.from_scipy("LBFGSB"), "Did you mean 'L-BFGS-B'"),
        (lambda: gb.as_method("L-BFGS-B"), "Did you mean 'scipy.L-BFGS-B'"),
        (lambda: gb.from_scipy("BFGS", maxcor=3), "maxcor"),
        (lambda: gb.from_optimistix("Newton"), "Unknown optimistix minimiser"),
        (lambda: gb.from_optimistix(optimistix.BFGS(0, 0), rtol=1), "takes no settings"),
    ],
)
def test_mistakes_are_named(attempt, words):
    with pytest.raises(gb.InputError, match=words):
        attempt()


@pytest.mark.parametrize("solver", ["Newton-CG", "L-BFGS-B"])
def test_scipy_works_in_float32(solver):
    results = gb.run("logistic_breast_cancer", f"scipy.{solver}", dtype="float32", tolerance=1e-4)
    assert results.runs["status"].item() == "converged"
