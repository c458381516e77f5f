"""The oracle's rows, SVRG and SAGA, and the theory of SGD."""

import dataclasses
import itertools

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import gdbench as gb

F = gb.families
DATA = {"rows": 60, "features": 4, "noise": 1.0}
ROWS = np.arange(1.0, 11)


def linear(weight=1.0):
    weights = np.array([weight])
    return gb.Problem(lambda x, rows: jnp.mean(rows) * (weights @ x), [0.0], data=ROWS, batch_size=2, name=f"{weight}")


@pytest.mark.parametrize(
    ("gradient", "expected", "passes"),
    [
        (lambda x, f: f.full_grad(x), 5.5, 1),
        (lambda x, f: f.grad(x, rows=jnp.array([0, 1, 8])), 4, 0.3),
        (lambda x, f: f.grad(x, rows=f.rows - 1), 10, 0.1),
        (lambda x, f: f.grad(x) - f.grad(x, rows=f.batch) + 1, 1, 0.4),
        (lambda x, f: f.grad(x) - jnp.asarray(ROWS)[f.batch].mean(), 0, 0.2),
    ],
)
def test_each_evaluation_is_of_its_rows_and_costs_their_share(gradient, expected, passes):
    method = gb.Method(step=lambda x, state, f: (x - gradient(x, f), state))
    results = gb.run([linear()] + [linear(3.0)] * (passes in (1, 0.3)), method, steps=3)
    assert results.solution(0) == pytest.approx(-3 * expected)
    assert results.runs["passes"][0] == pytest.approx(3 * passes)
    if len(results.runs) > 1:
        assert results.solution(1) == pytest.approx(-9 * expected)


@pytest.mark.parametrize("sampling", ["replacement", "reshuffle"])
def test_svrg_and_saga_reach_the_minimum_where_sgd_wanders(sampling):
    problem = F.logistic(DATA, batch_size=7, l2=0.1, sampling=sampling)
    runs = gb.run(problem, [gb.methods.svrg(0.3), gb.methods.saga(0.3), gb.methods.gd(0.3)], passes=200).runs
    assert runs["status"].tolist() == ["converged", "converged", "budget"]
    assert runs["grad_norm"][:2].max() < 1e-9 < 1e-3 < runs["grad_norm"][2]
    svrg_steps = runs["steps"][0]
    assert runs["passes"][0] == pytest.approx(2 * 7 / 60 * svrg_steps + np.ceil(svrg_steps / 9))


def test_without_minibatches_they_are_skipped():
    runs = gb.run("boyd", ["svrg", "saga"]).runs
    assert runs["reason"].tolist() == ["needs minibatches (a batch_size)"] * 2


def lemma(results):
    return results.checks.query("guarantee == 'descent_lemma'")


def scaled(factor, name):
    def step(x, state, f, step):
        return x - factor * step * f.grad(x), state

    size = gb.per_problem(lambda p: 0.3 / (p.beta if p.row_beta is None else p.row_beta.max()))
    return gb.Method(step=step, settings={"step": size}, claims=gb.guarantees.descent.descent_lemma, name=name)


FAMILIES = ["logistic", "ridge", "softmax", "huber", "squared_hinge", "cauchy", "nonconvex_logistic"]
CASES = list(itertools.product(FAMILIES, [(1, 0), (7, 0), (7, 0.1), (None, 0.1)], ["float64", "float32"]))


@pytest.mark.parametrize(("family", "randomness", "dtype"), CASES)
@pytest.mark.sampled(3)
def test_sgd_keeps_the_lemma_on_its_own_batches_and_wrong_steps_do_not(family, randomness, dtype):
    batch_size, noise = randomness
    problem = F.FAMILIES[family](DATA, batch_size=batch_size, noise=noise)
    steps = gb.per_problem(lambda p: [factor / p.beta for factor in (1e-3, 0.1, 1, 30)])
    right = [gb.methods.gd(steps), "exact_line_search", gb.from_optax(optax.sgd, claims="gd"), scaled(1, "mine")]
    results = gb.run(problem, right, steps=300, seeds=2, dtype=dtype)
    results.assert_ok()
    assert (lemma(results).query("method == 'mine'")["held"] > 100).all()
    wrong = gb.run(problem, [scaled(-1, "uphill"), scaled(0.5, "half"), scaled(0, "still")], steps=30, dtype=dtype)
    assert lemma(wrong)["blame"].tolist() == ["method"] * 3


def own(**options):
    return gb.Problem(
        lambda x, rows: jnp.mean(rows * x[0] ** 2) / 2, [1.0], data=ROWS, batch_size=1, beta=5.5, **options
    )


def test_the_full_beta_says_nothing_of_a_batch_and_a_wrong_row_beta_takes_the_blame():
    sgd = gb.methods.gd(0.05)
    assert lemma(gb.run(own(), sgd, steps=30))["reason"].item() == "needs a known row_beta on minibatches"
    assert lemma(gb.run(own(row_beta=ROWS), sgd, steps=30))["held"].item() == 30
    assert set(gb.run(own(row_beta=0.99 * ROWS), sgd, steps=30).violations["blame"]) == {"row_beta"}


def test_the_bound_in_expectation_is_that_of_the_formula_and_holds_on_average():
    problem = F.ridge(DATA, batch_size=5, l2=0.5, x0=3.0)
    X, y = np.asarray(problem.data.X), problem.data.y
    smoothness = ((X**2).sum(axis=1).max() + 0.5) / 5 + 0.8 * problem.beta
    step = 0.5 / smoothness
    results = gb.run(problem, gb.methods.gd([0.999 * step, 1.001 * step]), steps=100, seeds=20, record_every=10)
    within, beyond = (results.steps_of(runs["run"]) for _, runs in results.runs.groupby("learning_rate"))
    assert beyond["gap_bound"].isna().all()
    rows = X * (X @ problem.x_star - y)[:, None] + 0.5 * problem.x_star
    floor = 2 * 0.999 * step * (rows**2).sum(axis=1).mean() / 5 / problem.mu
    start = np.sum((3 - problem.x_star) ** 2) * (1 - 0.999 * step * problem.mu) ** np.arange(0, 101, 10)
    means = within.groupby("step")[["gap", "gap_bound"]].mean()
    assert means["gap_bound"].to_numpy() == pytest.approx(problem.beta / 2 * (start + floor))
    assert (means["gap"] < means["gap_bound"]).all()
    reshuffled = dataclasses.replace(problem, sampling="reshuffle")
    assert gb.run(reshuffled, gb.methods.gd(step / 2), steps=5).steps["gap_bound"].isna().all()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_large_data_raises_no_false_alarm_and_a_wrong_beta_is_still_caught(dtype):
    random = np.random.default_rng(0)
    X = random.standard_normal((30_000, 20))
    X[:3] *= 100
    problem = F.ridge((X, X.sum(axis=1) + 1e3 * (np.arange(30_000) < 2)), batch_size=3000)
    methods = [gb.methods.svrg(0.02)]
    gb.run(problem, methods, passes=200, dtype=dtype).assert_ok()
    wrong = dataclasses.replace(problem, beta=0.99 * problem.beta)
    assert set(gb.run(wrong, methods, passes=3, dtype=dtype).violations["blame"]) == {"beta"}
