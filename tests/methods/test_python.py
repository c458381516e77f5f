"""Plain Python generators, and all that the host driver does for any method that steps in Python."""

import multiprocessing
import random
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np
import pandas as pd
import pytest

import gdbench as gb
from gdbench.guarantees.descent import descent_lemma

F = gb.families
BOWL = F.quadratic(eigenvalues=[1.0, 4.0, 10.0], rotate=False, x0=[1.0, 1.0, 1.0])
ROWS = F.logistic({"rows": 60, "features": 3}, l2=0.1, batch_size=6, sampling="reshuffle")
TEXTBOOK = gb.per_problem(lambda p: 1 / p.beta)


def descent(x, f, step):
    while True:
        x = x - step * f.grad(x)
        yield x


def in_place(x, f, step):
    yield x
    while True:
        gradient = f.grad(x)
        gradient *= step
        x -= gradient
        gradient[:] = np.nan
        yield x


@pytest.mark.parametrize("loop", [descent, in_place])
@pytest.mark.parametrize("problem", [BOWL, ROWS, F.quadratic(dim=3, noise=0.1)], ids=["exact", "batches", "noise"])
def test_a_generator_has_the_rows_and_verdicts_of_the_built_in_method(loop, problem):
    options = {"steps": 60, "seeds": 2, "record_every": 1}
    mine = gb.run(problem, gb.from_python(loop, step=[0.02, 0.05], claims=descent_lemma), **options)
    theirs = gb.run(problem, gb.methods.gd([0.02, 0.05]), **options)
    columns = ["step", "value", "grad_norm", "value_evals", "grad_evals", "passes"]
    pd.testing.assert_frame_equal(mine.steps[columns], theirs.steps[columns], rtol=1e-10)
    for results in (mine, theirs):
        lemma = results.checks.query("guarantee == 'descent_lemma'")
        assert set(zip(lemma["verdict"], lemma["held"], strict=True)) == {("held", 60)}


def test_a_step_that_is_left_out_is_tuned_as_for_optax():
    runs = gb.run(BOWL, [descent, "optax.sgd"]).runs.query("role == 'final'")
    assert runs["learning_rate"].nunique() == runs["steps"].nunique() == 1


def test_a_wrong_loop_is_caught_and_a_wrong_constant_takes_the_blame():
    assert not gb.run(BOWL, gb.from_python(descent, step=0.19, claims="gd")).ok
    understated = gb.Problem(lambda x: 5 * x @ x, [1.0], beta=4)
    checks = gb.run(understated, gb.from_python(descent, step=TEXTBOOK, claims="gd"), steps=5).checks
    assert set(checks["blame"]) - {""} == {"beta"}


def three_steps_then(ending):
    def method(x, f):
        for _ in range(3):
            x = x - 0.01 * f.grad(x)
            yield x
        yield from ending(x)

    return method


def dividing(_):
    yield 1 / 0


@pytest.mark.parametrize("problem", [BOWL, ROWS], ids=["exact", "batches"])
@pytest.mark.parametrize(
    ("ending", "status", "words"),
    [
        (dividing, "error", "ZeroDivisionError"),
        (lambda x: [x[:1]], "error", "shape (1,)"),
        (lambda x: [(x, 1.0)], "error", "it yielded tuple"),
        (lambda x: [None], "error", "it yielded NoneType"),
        (lambda x: [], "budget", "stopped by itself after 3 steps"),
    ],
)
def test_a_method_that_goes_wrong_gives_a_row_with_the_reason(problem, ending, status, words):
    failed, other = gb.run(problem, [three_steps_then(ending), gb.methods.gd(0.01)], steps=9).runs.itertuples()
    assert (failed.status, failed.steps, other.steps) == (status, 3, 9)
    assert words in failed.reason


def test_a_crash_after_convergence_or_in_another_run_spoils_nothing():
    def fragile(x, f, step):
        for x in descent(x, f, step):  # noqa: B020
            assert 1e-14 < x @ x < 100
            yield x

    runs = gb.run(BOWL, gb.from_python(fragile, step=[0.1, 0.3])).runs
    assert runs["status"].tolist() == ["converged", "error"]


def test_a_budget_in_passes_ends_a_step_that_never_would():
    def endless(x, f):
        while f(x) > 0:
            pass
        yield x

    assert gb.run(BOWL, endless, passes=50).runs[["status", "steps"]].values.tolist() == [["budget", 0]]


@pytest.mark.parametrize("draw", [lambda f: np.random.rand(), lambda f: random.random(), lambda f: f.rng.random()])
def test_each_seed_has_its_own_random_numbers_however_late_they_are_drawn(draw):
    def jittery(x, f, step):
        while True:
            x = x - step * f.grad(x) * (draw(f) if f.k > 4 else 1)
            yield x

    np.random.seed(5)
    together = gb.run(BOWL, gb.from_python(jittery, step=[0.01, 0.02]), steps=9, seeds=2).runs["value"]
    alone = gb.run(BOWL, gb.from_python(jittery, step=0.02), steps=9, seeds=2).runs["value"]
    assert together.nunique() == 4
    assert alone.tolist() == pytest.approx(together[2:].tolist(), rel=1e-12)
    assert np.random.rand() == np.random.RandomState(5).rand()


def test_float32_reaches_the_method():
    def checking(x, f):
        assert x.dtype == f.grad(x).dtype == np.float32
        yield x / 2

    assert gb.run(BOWL, checking, steps=1, dtype="float32").runs["value"].item() == 7.5 / 4


def test_a_missing_constant_skips_the_problem():
    def textbook(x, f):
        yield from descent(x, f, 1 / f.beta)

    runs = gb.run([BOWL, "rosenbrock"], textbook).runs
    assert runs[["status", "knows"]].values.tolist() == [["converged", "beta"], ["skipped", ""]]


def test_its_runs_are_never_reused(tmp_path):
    rate = [0.1]

    def reading(x, f):
        yield from descent(x, f, rate[0])

    first = gb.run(BOWL, reading, steps=1, out=tmp_path).runs["value"].item()
    rate[0] = 0.0
    again = gb.run(BOWL, reading, steps=1, out=tmp_path, timing=True)
    assert (first, again.runs["value"].item()) == (pytest.approx(0.405 + 0.72), 7.5)
    assert again.runs["seconds"].item() > 0
    assert "never reused" in again.runs["note"].item()


def test_it_runs_in_another_process():
    def halving(x, f):
        while True:
            x = x / 2
            yield x

    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        assert gb.run(BOWL, halving, steps=2, executor=pool).runs["value"].item() == 7.5 / 16


@pytest.mark.parametrize("remembers", [True, False])
def test_a_callback_that_keeps_state_points_to_from_python(remembers):
    velocity = np.zeros(3)

    def on_host(gradient):
        velocity[:] = 0.5 * remembers * velocity + gradient
        return velocity.astype(gradient.dtype)

    def step(x, state, f):
        return x - 0.05 * jax.pure_callback(on_host, x, f.grad(x), vmap_method="sequential"), state

    run = gb.run(BOWL, gb.Method(step=step), steps=5, dtype="float32").runs.iloc[0]
    assert (run["status"] == "error") == ("from_python" in run["reason"]) == remembers


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: gb.from_python(descent(None, None, 1)), "generator function"),
        (lambda: gb.from_python(lambda x: x), "the start and the oracle"),
        (lambda: gb.from_python(descent, stpe=1), "Did you mean 'step'"),
        (lambda: gb.from_python(lambda x, f, damping: x), "needs a value for damping"),
    ],
)
def test_mistakes_are_named(attempt, words):
    with pytest.raises(gb.InputError, match=words):
        attempt()


@pytest.mark.parametrize(("package", "name"), [("torch", "torch.optim.Adam"), ("optimistix", "optimistix.BFGS")])
def test_a_missing_extra_says_what_to_install(package, name, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(gb.InputError, match=f"pip install {package}"):
        gb.as_method(name)


def test_extras_are_imported_only_when_used():
    code = "import gdbench as gb, sys; gb.as_method('optax.adam'); assert not {'torch', 'optimistix'} & {*sys.modules}"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_callback_whose_state_shows_only_later_is_an_error_too():
    calls = []

    def on_host(gradient):
        calls.append(None)
        return gradient / (1 + (len(calls) > 30))

    def step(x, state, f):
        return x - 0.05 * jax.pure_callback(on_host, x, f.grad(x), vmap_method="sequential"), state

    assert "from_python" in gb.run(BOWL, gb.Method(step=step), steps=50).runs["reason"].item()


def test_steps_that_share_a_gradient_get_the_whole_budget():
    def by_coordinates(x, f):
        while True:
            for place, slope in enumerate(f.grad(x)):
                x[place] -= slope / f.beta
                yield x

    runs = gb.run(F.quadratic(dim=10, condition=10), [by_coordinates, "gd"], passes=30).runs
    assert runs["steps"].tolist() == [300, 30]
    assert runs["value"][0] == pytest.approx(runs["value"][1])


def test_the_horizon_allows_for_dear_steps():
    def twice(x, f):
        while True:
            yield 0 * (f.grad(x) + f.grad(x)) + f.horizon

    results = gb.run(BOWL, twice, passes=20)
    assert results.runs["steps"].item() == results.solution(0)[0] == 10


def yields_before_it_steps(x, f):
    while True:
        gradient = f.grad(x)
        yield x
        x = x - gradient / (10 * f.beta if f.has("minibatches") else f.beta)


def keeps_the_next_gradient(x, f):
    gradient = f.grad(x)
    while True:
        x = x - gradient / (10 * f.beta if f.has("minibatches") else f.beta)
        gradient = f.grad(x)
        yield x


@pytest.mark.parametrize("loop", [yields_before_it_steps, keeps_the_next_gradient])
def test_the_order_of_the_lines_in_a_loop_is_no_fault(loop):
    checks = gb.run([BOWL, ROWS], gb.from_python(loop, claims="gd"), steps=30).checks
    assert checks.query("guarantee == 'descent_lemma'")["verdict"].tolist() == ["held", "not_applicable"]
