import optax
import pytest

import gdbench as gb
from gdbench._core.facts import Facts
from gdbench._runner.tuning import Standing, merits
from gdbench._store.store import StoredRun
from tests.analysis.by_hand import run

F = gb.families


def final(results):
    return results.runs.query("role == 'final'")


@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e9])
def test_sgd_is_tuned_to_near_its_best_step_at_any_scale(scale):
    results = gb.run(F.quadratic(dim=5, condition=10, scale=scale), "optax.sgd", steps=300)
    assert 1.2 < final(results)["learning_rate"].item() * scale < 2
    assert final(results)["status"].item() == "converged"


def test_methods_get_equal_trials_and_are_reported_on_other_seeds():
    runs = gb.run(F.quadratic(dim=5, condition=10), ["optax.sgd", "optax.adam", "gd"], steps=200, seeds=2).runs
    trials = runs.query("role == 'tuning'")
    assert trials.groupby("method").size().to_dict() == {"optax.adam": 48, "optax.sgd": 48}
    assert set(runs.query("role == 'final'")["seed"]) == {0, 1}
    assert not {0, 1} & set(trials["seed"])
    assert runs.groupby("method")["knows"].first().to_dict() == {"gd": "beta", "optax.adam": "", "optax.sgd": ""}


@pytest.mark.parametrize("unit", [1e-4, 1e5])
def test_a_best_value_at_the_edge_extends_the_search(unit):
    results = gb.run(F.quadratic(dim=5, condition=10), lambda learning_rate: optax.sgd(unit * learning_rate), steps=400)
    assert 0.3 < final(results)["learning_rate"].item() * unit < 2


def test_where_seeds_change_nothing_it_runs_once_and_says_so():
    found = final(
        gb.run("boyd", ["optax.sgd", gb.as_method("optax.noisy_sgd", learning_rate=0.01)], steps=200, seeds=3)
    )
    assert found.groupby("method").size().to_dict() == {"optax.noisy_sgd": 3, "optax.sgd": 1}
    assert "seeds change nothing" in found["note"].iloc[0]
    assert found["value"].nunique() == 4


def trial(gaps, status=None, **columns):
    part = run("p", "m", gaps, status, solved_by="gap", allowance=columns.get("budget", 1000), **columns)
    return StoredRun(part.rows()[0], part)


def test_a_setting_is_scored_on_its_median_seed_with_failures_counted():
    failure = trial([1, 1e30], "diverged")
    found = merits({1: [trial(1), failure, failure], 2: [trial(90), trial(100), failure]}, Facts(5), 1e-8)
    assert found == {1: (Standing.FAILED, 0), 2: (Standing.SOLVED, 100)}


def test_trials_are_compared_at_equal_passes():
    slow = trial([1, 0.5, 0.4, 0.3, 0.2], budget=4)
    packed = trial([1, 0.6, 0.25, 1e-9], evals=2, budget=4)
    found = merits({1: [slow], 2: [packed]}, Facts(5), 1e-8)
    assert (found[1].amount, found[2].amount) == (0.2, 0.25)


def test_a_leap_onto_a_plateau_does_not_win():
    results = gb.run("sigmoid_least_squares_breast_cancer", "optax.adam", tolerance=1e-6)
    assert final(results)["value"].item() < 0.02 < results.runs.query("status == 'converged'")["value"].max()
