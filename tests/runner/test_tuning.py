import optax
import pytest

import gdbench as gb
from gdbench.runner.tuning import scores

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


def test_a_setting_is_scored_on_its_median_seed_with_failures_counted():
    def run(status, cost):
        return {"status": status, "value_evals": 0, "grad_evals": cost, "value": 1.0}

    lucky = [run("converged", 1), run("diverged", 5), run("diverged", 5)]
    steady = [run("converged", 90), run("converged", 100), run("diverged", 5)]
    assert scores({1: lucky, 2: steady}, None) == {1: (2, 0), 2: (0, 100)}


def test_a_leap_onto_a_plateau_does_not_win():
    results = gb.run("sigmoid_least_squares_breast_cancer", "optax.adam", tolerance=1e-6)
    assert final(results)["value"].item() < 0.02 < results.runs.query("status == 'converged'")["value"].max()
