"""With minibatches or noise, what counts is what lasts."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import gdbench as gb
from gdbench._core.measures import lasting_arrivals

F = gb.families
NOISY = F.quadratic(eigenvalues=[1.0], x0=[1.0], noise=0.1)


@pytest.mark.quick
def test_an_arrival_lasts_if_it_covers_the_last_tenth():
    patterns = ["-----------", "+++++++++++", "-+++-----++", "-+++++++++-", "----------+", "--+-+++++++"]
    within = np.array([list(each) for each in patterns]).ravel() == "+"
    starts = 11 * np.arange(len(patterns))
    arrivals = lasting_arrivals(within, np.tile(np.arange(11.0), len(patterns)), starts, starts + 10)
    assert np.where(arrivals < 0, -1, arrivals - starts).tolist() == [-1, 0, 9, -1, -1, 4]


def test_lucky_dips_are_no_convergence():
    results = gb.run(NOISY, gb.methods.gd(0.5), seeds=12, tolerance=1e-3)
    assert (results.runs["lowest"] < 1e-6).all()
    assert set(results.runs["status"]) == {"budget"}
    assert results.runs["reason"].str.contains("had not stayed").any()
    assert not gb.analysis.chosen_settings(results)["solved"].any()


def test_a_run_that_stays_has_solved_from_its_last_arrival():
    results = gb.run(NOISY, gb.methods.gd(0.02), tolerance=1e-2)
    outside = results.steps.query("value > 1e-2 * 0.5")["step"]
    assert results.runs["status"].item() == "converged"
    assert gb.analysis.chosen_settings(results)["cost"].item() == outside.max() + 1


def test_a_decaying_step_that_ends_lower_beats_a_constant_one_that_arrives_sooner():
    methods = [
        gb.from_optax(optax.sgd(rate), name=name)
        for name, rate in [("fixed", 0.3), ("decays", lambda k: 0.3 / (1 + k / 10))]
    ]
    results = gb.run(F.quadratic(dim=30, condition=2, noise=0.01), methods, seeds=3, tolerance=1e-2)
    assert gb.analysis.chosen_settings(results)["solved"].all()
    ranking = gb.analysis.ranking(results)
    gaps = results.runs.groupby("method")["progress"].median()
    assert ranking["method"].tolist() == ["decays", "fixed"]
    assert ranking["score"].tolist() == pytest.approx([1, gaps["fixed"] / gaps["decays"]])


def test_tuning_goes_by_the_end():
    runs = gb.run(F.quadratic(dim=30, condition=2, noise=0.01), "optax.sgd", tolerance=1e-2).runs
    ends = runs.query("role == 'tuning'").groupby("learning_rate")["value"].median()
    assert runs.query("role == 'final'")["learning_rate"].item() == ends.idxmin() < 0.05


def mean_square(x, rows):
    return jnp.mean((x[0] - rows) ** 2)


def shrinking(held_out, **options):
    """Training pulls x from 0 to 4, so a held-out row at 1 prefers a short way."""
    return gb.Problem(mean_square, [0.0], data=np.full(6, 4.0), held_out=np.array(held_out), **options)


@pytest.mark.parametrize("batch_size", [None, 2])
def test_tuning_sees_one_part_of_the_held_out_rows_and_the_results_give_the_other(batch_size):
    results = gb.run(shrinking([1.0, 2.5], batch_size=batch_size), "optax.sgd", steps=10, measure="held_out")
    final = results.runs.query("role == 'final'").iloc[0]
    (x,) = results.solution(final["run"])
    seen, unseen = (1.0, 2.5) if abs(x - 1) < abs(x - 2.5) else (2.5, 1.0)
    assert x == pytest.approx(seen, abs=0.35)
    assert final["held_out"] == pytest.approx((x - unseen) ** 2)
    assert results.steps["held_out"][0] == unseen**2
    assert final["measure"] == "held_out"


def test_the_measure_decides_the_ranking():
    problem = shrinking([1.0, 1.0], monitors={"size": lambda x, _: -x[0]})
    methods = [gb.methods.gd(0.4, name="far"), gb.methods.gd(0.015, name="near")]
    winners = [
        gb.analysis.ranking(gb.run(problem, methods, steps=10, measure=m))["method"][0]
        for m in (None, "held_out", "size")
    ]
    assert winners == ["far", "near", "far"]


@pytest.mark.parametrize(
    "source", [{"rows": 300, "features": 3, "noise": 0.1}, {"rows": 300, "features": 200, "density": 0.03}]
)
def test_a_higher_accuracy_is_better(source):
    methods = [gb.from_optax(optax.sgd(0.0), name="still"), gb.from_optax(optax.adam(0.05), name="learns")]
    results = gb.run(F.logistic(source, batch_size=16, held_out=0.4), methods, passes=10, measure="accuracy")
    still, learns = results.runs["accuracy"]
    assert 0 < still < learns <= 1
    assert gb.analysis.ranking(results)["method"][0] == "learns"


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: gb.run("boyd", "gd", measure="held_out"), "needs `held_out`"),
        (lambda: gb.run(shrinking([1.0, 1.0]), "gd", measure="accuracy"), "needs a classifier"),
        (lambda: gb.run(shrinking([1.0, 1.0]), "gd", measure="heldout"), "Did you mean 'held_out'"),
        (lambda: gb.run("boyd", "gd", passes=1e12), "limit is 1,000,000,000"),
        (lambda: shrinking([1.0]), "at least two rows"),
        (lambda: shrinking([[1.0], [2.0]]), "form of `data`"),
        (lambda: shrinking([1.0, np.nan]), "held_out has NaN"),
        (lambda: shrinking([1.0, 1.0], sampling="shuffle"), "sampling = 'shuffle'"),
        (lambda: shrinking([1.0, 1.0], row_beta=[1, 2]), "one for each row"),
    ],
)
def test_mistakes_are_named(attempt, words):
    with pytest.raises(gb.InputError, match=words):
        attempt()


def test_runs_that_stop_at_the_only_minimum_tie_on_held_out_rows_and_their_cost_decides():
    problem = shrinking([1.0, 1.0], beta=2, mu=2, f_star=0)
    methods = [gb.methods.gd(0.05, name="slow"), gb.methods.gd(0.44, name="fast")]
    results = gb.run(problem, methods, measure="held_out")
    slow, fast = results.runs["held_out"]
    assert slow < fast
    assert gb.analysis.ranking(results)["method"].tolist() == ["fast", "slow"]


def test_held_out_values_are_those_at_the_end_of_the_shared_budget():
    def dear(x, state, f):
        return x - 0.05 * (f.grad(x) + f.grad(x + 1e-9)), state

    results = gb.run(shrinking([1.0, 1.0]), [gb.methods.gd(0.1), gb.Method(step=dear)], steps=10, measure="held_out")
    after = [(4 * (1 - 0.8**steps) - 1) ** 2 for steps in (10, 5)]
    assert gb.analysis.chosen_settings(results)["held_out"].tolist() == pytest.approx(after)


def test_failed_seeds_count_in_the_held_out_median():
    def explode_unless_near(x, state, f):
        return jnp.where(x < 0, jnp.nan, x), state

    problem = shrinking([1.0, 1.0], start=lambda seed: np.array([1.0 - 2 * seed]))
    results = gb.run(problem, gb.Method(step=explode_unless_near), steps=2, seeds=3)
    assert gb.analysis.chosen_settings(results)["held_out"].item() == np.inf


def test_a_monitor_that_cannot_be_traced_is_named():
    with pytest.raises(gb.InputError, match="size cannot be traced"):
        gb.run(shrinking([1.0, 1.0], monitors={"size": lambda x: x[0]}), "gd")


@pytest.mark.parametrize("record_every", [None, 500])
def test_a_dearer_method_is_read_near_the_shared_budget_however_few_the_checkpoints(record_every):
    def dear(x, state, f):
        return x - 0.002 * (f.grad(x) + f.grad(x + 1e-9) + f.grad(x - 1e-9)) / 3, state

    problem = gb.Problem(mean_square, np.zeros(40), data=np.full(400_000, 4.0), batch_size=2, f_star=0)
    results = gb.run(problem, [gb.methods.gd(0.0002), gb.Method(step=dear)], record_every=record_every)
    reached = gb.analysis.chosen_settings(results)["reached"][1]
    assert 0.996 ** (2 * 333) <= reached <= 0.996 ** (2 * 333 / 1.05)
    assert gb.analysis.ranking(results)["method"][0] == "dear"
    assert "and not at the last step: dear" in " ".join(str(results).split())


@pytest.mark.parametrize("batch_size", [None, 2])
@pytest.mark.parametrize(("held_out", "status"), [(6.0, "budget"), (4.0, "diverged")])
def test_a_training_loss_may_rise_if_the_measure_improves(held_out, status, batch_size):
    problem = gb.Problem(mean_square, [4.5], data=np.full(6, 4.0), held_out=np.full(2, held_out), batch_size=batch_size)
    upward = gb.Method(step=lambda x, state, f: (x + 0.1 + 0 * f.grad(x), state))
    assert gb.run(problem, upward, steps=10, measure="held_out").runs["status"].item() == status


def test_of_runs_that_end_at_rounding_the_cheapest_wins_tuning_and_ranking():
    X = np.random.default_rng(0).standard_normal((64, 4))
    problem = gb.Problem(
        lambda w, data: jnp.mean((data[0] @ w - data[1]) ** 2) / 2,
        np.zeros(4),
        data=(X, X @ np.array([0.3, -1.7, 2.9, 0.1])),
        batch_size=16,
        f_star=0,
    )
    results = gb.run(problem, ["optax.sgd", gb.methods.gd(0.15)], passes=300, seeds=3)
    assert results.runs.query("role == 'final'")["learning_rate"].iloc[0] > 0.3
    ranking = gb.analysis.ranking(results)
    assert (ranking["method"][0], ranking["first"][0]) == ("optax.sgd", 1)
    assert "fewer passes" in str(results)


@pytest.mark.parametrize("claims", ["descent_lemma", "gd"])
def test_on_minibatches_a_named_claim_is_made_at_the_methods_own_step(claims):
    problem = F.logistic({"rows": 100, "features": 3}, batch_size=10)
    right = gb.from_optax(optax.sgd, learning_rate=0.05, claims=claims, name="right")
    short = gb.from_optax(lambda learning_rate: optax.sgd(learning_rate / 2), learning_rate=0.05, claims=claims)
    checks = gb.run(problem, [right, short], steps=20).checks.query("guarantee == 'descent_lemma'")
    assert checks["verdict"].tolist() == ["held", "violated"]
    assert "η = 0.05" in checks["reason"].iloc[1]
