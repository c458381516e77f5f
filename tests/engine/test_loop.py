"""Precision, counting, batching and recording."""

import gc

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax

import gdbench as gb
from gdbench._checks.history import kept_rows
from gdbench._engine.tiles import Tiles

F = gb.families


@pytest.mark.parametrize("jitted", [False, True])
def test_an_array_the_user_has_jitted_in_float32_runs_in_float64_and_still_works_after(jitted):
    A = np.diag([0.1, 0.7]) + 0.01

    def loss(x):
        return x @ (A @ x) / 2

    users = jax.jit(loss)
    before = users(np.ones(2))
    results = gb.run(gb.Problem(users if jitted else loss, [1.0, 1.0]), gb.methods.gd(1.0), steps=1)
    assert results.steps["value"][0] == pytest.approx(0.42, abs=1e-15)
    assert users(np.ones(2)) == before
    assert (jnp.ones(2) @ A).dtype == before.dtype


def test_a_change_to_a_closure_is_seen_by_the_next_run():
    weights = {"w": np.ones(1), "c": 1.0}
    problem = gb.Problem(lambda x: weights["c"] * jnp.sum(weights["w"] * x**2), [1.0])
    values = [gb.run(problem, gb.methods.gd(0.1), steps=1).steps["value"][0]]
    weights["w"][0], weights["c"] = 2.0, 3.0
    assert [*values, gb.run(problem, gb.methods.gd(0.1), steps=1).steps["value"][0]] == [1, 6]


def test_float32_really_runs_in_float32():
    values = gb.run(F.quadratic(dim=3), "gd", steps=5, dtype="float32").steps["value"]
    assert (values == values.astype(np.float32)).all()


def test_parameters_may_be_any_pytree():
    problem = gb.Problem(
        lambda p: jnp.sum((p["w"] - 2) ** 2) + (p["b"][0] + 1) ** 2, {"w": np.zeros((2, 3)), "b": (0.0,)}, beta=2
    )
    results = gb.run(problem, "gd")
    found = problem.layout.unflatten(results.solution(0))
    assert (found["w"].tolist(), found["b"]) == ([[2.0] * 3] * 2, (-1.0,))


def test_evaluations_are_counted_inside_loops_branches_and_derivatives():
    def step(x, state, f):
        searched = lax.while_loop(lambda c: c[0] < f.k, lambda c: (c[0] + 1, c[1] + f(x * c[0])), (0, 0.0))[1]
        branch = lax.cond(f.k == 1, lambda: f.grad(2 * x), lambda: x)
        spread = jax.vmap(f)(jnp.stack([x, -x, 2 * x])).sum()
        return x - 1e-3 * (searched + spread + branch + jax.grad(f)(3 * x) + f.hvp(x, x)), state

    steps = gb.run(F.quadratic(dim=3), gb.Method(step=step), steps=3).steps
    assert np.diff(steps["value_evals"]).tolist() == [3, 4, 5]
    assert np.diff(steps["grad_evals"]).tolist() == [2, 3, 2]


def test_line_search_evaluations_are_counted():
    # From x = 1 on 5x², the steps 1, 1/2 and 1/4 overshoot and 1/8 is taken. f(x0) is needed once.
    run = gb.run(F.quadratic(eigenvalues=[10], x0=[1]), "armijo", steps=3, tolerance=0).runs.iloc[0]
    assert run[["value_evals", "grad_evals", "passes"]].tolist() == [13, 3, 13]


def test_runs_stop_on_their_own_and_match_a_closed_form():
    rates = np.geomspace(1e-3, 0.9, 40)
    results = gb.run(F.quadratic(eigenvalues=[1], x0=[1]), gb.methods.gd(rates), steps=3000, tolerance=1e-6)
    expected = np.minimum(np.ceil(np.log(1e-3) / np.log(1 - rates) - 1e-9), 3000)
    assert results.runs["steps"].tolist() == pytest.approx(expected, abs=1)
    steps = results.steps
    assert steps["value"].to_numpy() == pytest.approx((1 - rates[steps["run"]]) ** (2 * steps["step"]) / 2, rel=1e-10)
    assert steps.groupby("run").size().tolist() == (results.runs["steps"] + 1).tolist()


def test_long_runs_are_thinned_and_still_checked_at_every_step():
    results = gb.run(F.quadratic(eigenvalues=[1e-6, 1], rotate=False), "gd", steps=100_001, tolerance=0)
    kept = results.steps["step"]
    assert kept[:10_001].tolist() == list(range(10_001))
    assert (kept.iloc[-1], len(kept) <= kept_rows(100_001) < 20_000) == (100_001, True)
    assert results.checks.query("guarantee == 'descent_lemma'")["held"].item() == 100_001


def with_a_callback(x, state, f):
    halved = jax.pure_callback(lambda g: g / 2, x, f.grad(x))
    return x - halved / f.beta, state


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    "method",
    [
        "nesterov",
        "armijo",
        "cg",
        "optax.lbfgs",
        gb.from_optax(optax.noisy_sgd, learning_rate=0.01),
        gb.Method(step=with_a_callback),
    ],
    ids=str,
)
def test_a_step_in_one_kernel_gives_the_same_runs(method, monkeypatch):
    problem = F.quadratic(dim=12, condition=100)
    apart = gb.run(problem, method, steps=8, tolerance=0)
    monkeypatch.setattr("gdbench._engine.sizes.is_worth_one_kernel", lambda *_: True)
    together = gb.run(problem, method, steps=8, tolerance=0)
    assert together.runs["status"].tolist() == ["budget"]
    assert together.steps["value"].to_numpy() == pytest.approx(apart.steps["value"], rel=1e-9)
    assert together.steps["grad_evals"].equals(apart.steps["grad_evals"])
    assert together.checks["verdict"].equals(apart.checks["verdict"])


def test_a_seed_gives_every_method_the_same_start_and_the_same_noise():
    problem = F.logistic({"rows": 50, "features": 3}, batch_size=5, noise=0.01)
    results = gb.run(problem, [gb.methods.gd(0.1), optax.sgd(0.1)], steps=20, seeds=3)
    gd, sgd = results.steps["value"].to_numpy().reshape(2, 3, -1)
    assert gd == pytest.approx(sgd, rel=1e-12)
    assert len(set(gd[:, 0])) == 3
    assert results.runs["passes"].tolist() == pytest.approx([20 * 5 / 50] * 6)


def test_minibatch_gradients_average_to_the_true_one():
    X = np.arange(1.0, 9.0)
    problem = gb.Problem(lambda w, X: jnp.mean(X * w[0]), [0.0], data=X, batch_size=2)
    moves = -np.diff(gb.run(problem, gb.methods.gd(1.0), steps=4000, record_every=1).steps["x1"])
    assert moves.mean() == pytest.approx(4.5, abs=0.1)
    assert moves.var() == pytest.approx(X.var() / 2, rel=0.1)


def test_one_failing_method_does_not_stop_the_others():
    def crash(x, state, f):
        raise RuntimeError("boom")

    methods = [gb.Method(step=crash), gb.from_optax(optax.sgd, learning_rate=[0.5, float("inf")]), "cg", "gd"]
    results = gb.run(F.sine(dim=2, x0=0.01), methods, steps=5)
    assert results.runs["status"].tolist() == ["error", "diverged", "diverged", "skipped", "converged"]
    assert results.runs["reason"][[0, 3]].tolist() == ["RuntimeError: boom", "needs a quadratic"]
    assert not results.ok


def test_wall_time_leaves_out_compilation(monkeypatch):
    from gdbench._engine import timing

    compilations, inside = [], []
    monkeypatch.setattr(
        "jax.stages.Lowered.compile",
        lambda *args, compile=jax.stages.Lowered.compile: (compilations.append(1), compile(*args))[1],
    )

    def seconds(run):
        before = len(compilations)
        inside.append((run(), len(compilations) - before))
        return timing.seconds(run)

    monkeypatch.setattr("gdbench._runner.job.seconds", seconds)
    results = gb.run(F.quadratic(dim=7), "nesterov", steps=40, timing=True)
    ((x, compiled),) = inside
    assert compiled == 0
    assert x == pytest.approx(results.solution(0), rel=1e-12)
    assert results.runs["seconds"].item() > 0


@pytest.fixture
def tiles_of_ten(monkeypatch):
    """On every processor, 47 runs then leave some waiting, so tiles come to hold runs that are at different steps."""
    monkeypatch.setattr("gdbench._engine.sizes.tile_width", lambda _prepared, runs, early_stop: min(runs, 10))


def _with_a_late_fault(x, _state, f, step):
    return x - jnp.where(f.k == 700, 100, step / (1 + f.k / 1000)) * f.grad(x), None


@pytest.mark.usefixtures("tiles_of_ten")
def test_runs_that_wait_a_turn_keep_their_own_step_numbers():
    values, rates = np.geomspace(1e-2, 1, 50), np.geomspace(0.01, 1, 47)
    problem = F.quadratic(matrix=np.diag(values) + 1e-30, x0=1)  # Not diagonal, so that it counts as dense.
    falls = gb.Guarantee("falls", lambda s: gb.Inequality(s.after.value, s.before.value + 1e-3 * s.before.value))
    method = gb.Method(step=_with_a_late_fault, settings={"step": rates.tolist()}, claims=falls)
    results = gb.run(problem, method, steps=900, tolerance=1e-6)

    k = np.arange(900)[:, None]
    sizes = np.where(k == 700, 100, rates / (1 + k / 1000))
    factors = np.vstack([np.ones((1, 47, 50)), (1 - sizes[:, :, None] * values) ** 2])
    gaps = np.cumprod(factors, axis=0) @ values / 2
    met = gaps <= 1e-6 * gaps[0]
    ends = np.where(met.any(axis=0), met.argmax(axis=0), 900)
    assert 0 < np.count_nonzero(ends < 900) < 47
    assert results.runs["steps"].tolist() == ends.tolist()
    assert results.steps["step"].tolist() == [step for end in ends for step in range(end + 1)]
    np.testing.assert_allclose(results.steps["value"], gaps[results.steps["step"], results.steps["run"]], rtol=1e-10)
    rose = (gaps[701] > 1.001 * gaps[700]) & (ends > 700)
    assert rose.any()
    np.testing.assert_array_equal(
        results.checks.query("guarantee == 'falls'")["first_violation"], np.where(rose, 700, np.nan)
    )


@pytest.mark.usefixtures("tiles_of_ten")
def test_runs_that_start_late_are_begun_once_and_the_others_not_again():
    """Each step is along the first gradient, so a second `init` would bend the line."""
    method = gb.Method(
        init=lambda x, f, rate: f.grad(x),
        step=lambda x, first, _f, rate: (x - rate * first, first),
        settings={"rate": np.linspace(1e-4, 1e-3, 47).tolist()},
    )
    problem = F.quadratic(matrix=np.eye(50) + 1e-30, x0=1)
    results = gb.run(problem, method, steps=600, tolerance=0)
    steps, rates = results.steps, np.linspace(1e-4, 1e-3, 47)
    np.testing.assert_allclose(steps["value"], 25 * (1 - rates[steps["run"]] * steps["step"]) ** 2, rtol=1e-11)
    assert steps["grad_evals"].tolist() == ([0] + [1] * 600) * 47
    assert results.runs["start_value"].tolist() == pytest.approx([25] * 47)


@pytest.mark.usefixtures("tiles_of_ten")
def test_steps_are_predicted_for_runs_that_start_late():
    rates = np.linspace(0.1, 1, 47)
    runs = gb.run(F.quadratic(dim=50, condition=10), gb.methods.gd(rates), steps=50).runs
    alone = gb.run(F.quadratic(dim=50, condition=10), gb.methods.gd([rates[0], rates[22], rates[-1]]), steps=50).runs
    assert runs["predicted_steps"].notna().all()
    assert runs["predicted_steps"][[0, 22, 46]].tolist() == alone["predicted_steps"].tolist()


@pytest.mark.usefixtures("tiles_of_ten")
def test_a_branch_on_the_step_number_is_taken_only_when_it_is_meant():
    taken = []

    def step(x, _state, f, rate):
        lax.cond(f.k == 30, lambda: jax.debug.callback(lambda: taken.append(1)), lambda: None)
        return x - rate * f.grad(x), None

    method = gb.Method(step=step, settings={"rate": np.linspace(0.1, 1, 47).tolist()})
    results = gb.run(F.quadratic(dim=50), method, steps=200, tolerance=0)
    assert results.runs["steps"].tolist() == [200] * 47
    assert 0 < len(taken) <= 47


@pytest.mark.usefixtures("tiles_of_ten")
def test_a_crash_before_some_runs_have_started_keeps_the_curves_of_the_rest(tmp_path, monkeypatch):
    advance = Tiles.advance

    def once(tiles, chunk, count):
        if tiles.first.any():
            raise MemoryError("no room")
        return advance(tiles, chunk, count)

    monkeypatch.setattr(Tiles, "advance", once)
    results = gb.run(F.quadratic(dim=50), gb.methods.gd(np.linspace(0.1, 1, 47)), steps=9000, tolerance=0)
    runs = results.runs
    assert set(runs["status"]) == {"error"}
    assert 0 < (runs["steps"] == 0).sum() < len(runs) / 2  # Those that did not fill a tile.
    assert runs["grad_evals"].tolist() == runs["steps"].tolist()
    assert set(results.steps["run"]) == set(runs.query("steps > 0")["run"])
    assert "no room" in results.report(tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "weights",
    [
        lambda x: 0.25,
        lambda x: jnp.full_like(x, 0.25),
        lambda x: jnp.asarray(2.75).astype(int) + 0 * x,
        lambda x: jnp.full(3, 2.75).astype(int),
        lambda x: jnp.broadcast_to(np.array([0.1, 0.2, 0.3]), (3,)),
        lambda x: jnp.arange(3.0),
    ],
)
def test_a_state_starts_as_init_made_it_whether_or_not_it_is_constant(weights):
    method = gb.Method(init=lambda x, f: (weights(x), 7), step=lambda x, s, f: (x - s[0] / s[1], (s[0] + 0 * x, s[1])))
    results = gb.run(F.quadratic(dim=3, x0=1), method, steps=1, tolerance=0)
    assert results.solution(0) == pytest.approx(1 - np.broadcast_to(weights(np.ones(3)), 3) / 7, rel=1e-6)


def test_the_copies_of_the_data_are_freed_without_a_collection():
    problem = F.logistic({"rows": 1237, "features": 60})
    gc.disable()
    try:
        gb.run(problem, "gd", steps=3)
        assert [array.shape for array in jax.live_arrays() if 1237 in array.shape] == []
    finally:
        gc.enable()


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, jnp.bfloat16, ">f8"])
def test_data_in_any_float_type_or_order_is_copied_exactly(dtype):
    data = np.asfortranarray(np.arange(12).reshape(4, 3) / 4).astype(dtype)[::-1]
    objective = gb.Problem(lambda x, X: (X @ x)[0], np.ones(3), data=data).objective()
    data[...] = 0
    assert objective(np.ones(3))[1].tolist() == [2.25, 2.5, 2.75]


def looped(product, b):
    return lax.while_loop(lambda c: c[0] < 4, lambda c: (c[0] + 1, product(c[1])), (0, b))[1]


def solved(product, b):
    return jax.scipy.sparse.linalg.cg(product, b, tol=0, maxiter=3)[0]  # One product more, for the first residual.


@pytest.mark.parametrize("inner", [looped, solved])
def test_a_hessian_product_in_a_loop_or_a_solver_counts_as_one_gradient(inner):
    def step(x, state, f):
        return x - inner(lambda v: f.hvp(x, v), f.grad(x)), state

    steps = gb.run(F.quadratic(dim=20), gb.Method(step=step), steps=2).steps
    assert steps["grad_evals"].tolist() == [0, 5, 10]


def test_newton_with_jaxs_own_solver_ends_in_one_step():
    def step(x, state, f):
        return x - solved(lambda v: f.hvp(x, v), f.grad(x)), state

    run = gb.run(F.quadratic(eigenvalues=[1, 2, 5]), gb.Method(step=step)).runs.iloc[0]
    assert (run["status"], run["steps"]) == ("converged", 1)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_hessian_product_goes_through_a_callback(dtype):
    def value_and_grad(x):
        gradient = jax.pure_callback(np.sinh, x, x)
        return jnp.sum(jnp.cosh(x)), gradient

    problem = gb.Problem(lambda x: jnp.sum(jnp.cosh(x)), [1.0, 2.0], value_and_grad=value_and_grad)
    method = gb.Method(step=lambda x, state, f: (f.hvp(x, jnp.ones(2)) / 10, state))
    assert gb.run(problem, method, steps=1, dtype=dtype).solution(0) == pytest.approx(np.cosh([1, 2]) / 10, rel=1e-3)
    assert problem.objective(dtype).hessian_product(np.zeros(2), np.ones(2)) == pytest.approx([1, 1], rel=1e-3)
