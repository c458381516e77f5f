"""Budgets in passes, the rows that each step sees, and checkpoints."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import gdbench as gb
from gdbench._core.sampling import BatchStream, Sampler

F = gb.families
DATA = {"rows": 200, "features": 4, "noise": 1.0}


@pytest.mark.quick
@pytest.mark.parametrize("rows", [7, 5000])
def test_reshuffled_epochs_have_every_row_once_however_they_are_read(rows):
    stream = BatchStream(Sampler(rows, 3, "reshuffle"), seed=0)
    whole = stream.batches(0, 4000)
    epochs = whole.ravel()[: 12_000 // rows * rows].reshape(-1, rows)
    assert (np.sort(epochs) == np.arange(rows)).all()
    assert (epochs[0] != epochs[1]).any()
    assert (stream.batches(1365, 900) == whole[1365:2265]).all()
    assert (BatchStream(Sampler(rows, 3, "reshuffle"), seed=1).batches(0, 9) != whole[:9]).any()


def counting(sampling):
    """A step of 2 lowers each coordinate by one for each time that its row is drawn."""
    return gb.Problem(lambda x, rows: jnp.mean(rows @ x), np.zeros(5), data=np.eye(5), batch_size=2, sampling=sampling)


def test_rows_that_do_not_fill_the_last_batch_are_not_lost():
    results = gb.run(counting("reshuffle"), [gb.methods.gd(2.0), optax.sgd(2.0)], passes=4, seeds=3)
    assert [results.solution(run).tolist() for run in range(6)] == [[-4] * 5] * 6
    assert results.runs["passes"].tolist() == [4] * 6


def test_every_method_and_setting_sees_the_same_rows_at_one_seed():
    results = gb.run(counting("replacement"), [gb.methods.gd([2.0, 4.0]), optax.sgd(2.0)], steps=50, seeds=2)
    first, other, double, _, sgd, _ = map(results.solution, range(6))
    assert first.tolist() == sgd.tolist() == (double / 2).tolist() != other.tolist()


@pytest.mark.parametrize("batch_size", [None, 30])
def test_no_method_spends_more_passes_than_the_budget_or_leaves_a_step_unspent(batch_size):
    def packed(x, state, f):
        return jax.lax.fori_loop(0, 7, lambda _, x: x - 1e-3 * f.grad(x), x), state

    def varying(x, state, f):
        return jax.lax.fori_loop(0, 1 + f.k % 7, lambda _, x: x - 1e-3 * f.grad(x), x), state

    methods = [gb.methods.gd(1e-3), gb.Method(step=packed), gb.Method(step=varying)]
    runs = gb.run(F.logistic(DATA, batch_size=batch_size), methods, passes=1500).runs
    fraction = (batch_size or 200) / 200
    assert runs["steps"][0] == round(1500 / fraction)
    assert runs["passes"].tolist() == pytest.approx((runs["grad_evals"] * fraction).tolist())
    assert runs["passes"].between(1500 - 7 * fraction, 1500 + 1e-9).all()


def test_steps_and_passes_both_hold():
    assert gb.run("boyd", "gd", steps=5, passes=9).runs["steps"].item() == 5
    assert gb.run("boyd", "gd", steps=9, passes=5).runs["steps"].item() == 5


def test_schedules_know_the_horizon():
    def last_step_only(x, state, f, planned):
        return x - jnp.where((f.k == f.horizon - 1) & (planned == f.horizon), 2.0, 0) * f.grad(x), state

    method = gb.Method(step=last_step_only, settings={"planned": gb.per_problem(lambda p: p.steps)})
    results = gb.run(counting("reshuffle"), method, passes=4)
    assert (results.runs["steps"].item(), results.solution(0).sum()) == (10, -2)


def test_checkpoints_change_no_iterate_and_are_few():
    problem = F.logistic({"rows": 3000, "features": 20}, batch_size=10)
    usual, chosen = (gb.run(problem, optax.adam(0.01), passes=10, record_every=every) for every in (None, 1100))
    assert 10 < len(usual.steps) < 100
    assert chosen.steps["step"].tolist() == [0, 1100, 2200, 3000]
    assert usual.solution(0).tolist() == chosen.solution(0).tolist()
    X, y = np.asarray(problem.data.X), problem.data.y
    w = usual.solution(0)
    assert usual.runs["value"].item() == pytest.approx(np.logaddexp(0, -y * (X @ w)).mean() + 0.005 * w @ w, rel=1e-12)


def test_record_every_thins_exact_runs_and_every_step_is_still_checked():
    results = gb.run("boyd", "gd", steps=25, record_every=10)
    assert results.steps["step"].tolist() == [0, 10, 20, 25]
    assert results.checks.query("guarantee == 'descent_lemma'")["held"].item() == 25


def test_a_nan_stops_a_run_at_once_and_no_other():
    def step(x, state, f, at):
        return jnp.where(f.k == at, jnp.nan, x - 0.1 * f.grad(x)), state

    method = gb.Method(step=step, settings={"at": [16.0, 1e9]})
    runs = gb.run(F.logistic(DATA, batch_size=10), method, steps=500, record_every=200).runs
    assert runs[["status", "steps"]].values.tolist() == [["diverged", 17], ["budget", 500]]


def test_data_that_is_evaluated_in_blocks_has_its_true_loss():
    rows = np.random.default_rng(0).standard_normal(40_009)

    def loss(x, rows, xp=jnp):
        return xp.mean(xp.cos(rows[:, None] * x))

    start = np.linspace(0, 1, 100)
    problem = gb.Problem(loss, start, data=rows, batch_size=8)
    assert problem.objective().block < 10_000
    assert gb.run(problem, optax.sgd(0.1), steps=1).runs["start_value"].item() == pytest.approx(loss(start, rows, np))


def test_a_timed_training_is_continued_from_its_folder(tmp_path):
    def run(**options):
        return gb.run(F.logistic(DATA, batch_size=20, held_out=0.2), "optax.sgd", out=tmp_path, **options)

    first = run(passes=3, seeds=2, timing=True)
    assert (first.runs.query("role == 'final'")["seconds"] > 0).all()
    assert run(passes=3, seeds=2).runs.equals(first.runs)
    with pytest.raises(gb.InputError, match="3 passes"):
        run(passes=2, seeds=2)
