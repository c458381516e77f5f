import json

import numpy as np
import optax
import pytest

import gdbench as gb
from gdbench._core.facts import Facts
from gdbench._runner.search import Space, search
from gdbench._runner.tuning import Merit, Standing, merits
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
    assert found == {1: (Standing.FAILED, 0), 2: (Standing.SHAKILY_SOLVED, 100)}


def test_trials_are_compared_at_equal_passes():
    slow = trial([1, 0.5, 0.4, 0.3, 0.2], budget=4)
    packed = trial([1, 0.6, 0.25, 1e-9], evals=2, budget=4)
    found = merits({1: [slow], 2: [packed]}, Facts(5), 1e-8)
    assert (found[1].amount, found[2].amount) == (0.2, 0.25)


def test_a_leap_onto_a_plateau_does_not_win():
    results = gb.run("sigmoid_least_squares_breast_cancer", "optax.adam", tolerance=1e-6)
    assert final(results)["value"].item() < 0.02 < results.runs.query("status == 'converged'")["value"].max()


def test_rate_and_momentum_together_come_near_a_fine_grid():
    problem = F.quadratic(condition=100)
    tuned = gb.run(problem, [gb.from_optax(optax.sgd, momentum=gb.tune(0, 0.99)), "optax.adam"])
    fine = gb.from_optax(optax.sgd, learning_rate=np.linspace(2, 3.6, 17), momentum=np.linspace(0.5, 0.8, 16))
    least = gb.run(problem, fine, steps=80).runs.query("status == 'converged'")["passes"].min()
    assert final(tuned)["passes"].iloc[0] <= 1.25 * least
    assert tuned.runs.query("role == 'tuning'").groupby("method")["settings"].nunique().tolist() == [32, 32]


def searched(space, trials, merit_of):
    tried = {}

    def attempt(points):
        tried.update({point: merit_of(*point) for point in points})
        return tried

    return search(space, trials, attempt).settings, tried


RATES = Space("rate", np.geomspace(1e-3, 1e4, 8).tolist(), {})


@pytest.mark.quick
@pytest.mark.parametrize("trials", [1, 5, 16, 23, 64])
@pytest.mark.parametrize("space", [RATES, RATES._replace(ranges={"b": gb.tune(1e-9, 1, log=True)})])
def test_every_search_tries_as_many_settings_as_asked(space, trials):
    _, tried = searched(space, trials, lambda rate, *_: Merit(Standing.SOLVED, 1 + abs(np.log(rate / 3))))
    assert len(tried) == trials


@pytest.mark.quick
def test_the_last_rate_before_a_cliff_is_not_chosen():
    settings, tried = searched(
        RATES, 32, lambda rate: Merit(Standing.SOLVED if rate < 2 else Standing.FAILED, 1 / rate)
    )
    last = max(rate for (rate,) in tried if rate < 2)
    assert last / 1.3 <= settings["rate"] < last / 1.03


@pytest.mark.quick
def test_whole_numbers_run_out():
    space = Space(None, [], {"size": gb.tune(2, 6, whole=True)})
    settings, tried = searched(space, 32, lambda size: Merit(Standing.SOLVED, 10 + abs(size - 5) * 5))
    assert (settings, len(tried)) == ({"size": 5}, 5)


def test_a_suite_searches_a_range_and_a_folder_resumes_it(tmp_path):
    suite = tmp_path / "suite.toml"
    suite.write_text(
        'problems = ["boyd"]\ntrials = 9\nsteps = 100\n'
        '[[methods]]\nname = "optax.sgd"\nlearning_rate = 0.1\nmomentum = { tune = [0.1, 0.6] }'
    )
    first, again = (gb.run_suite(suite, out=tmp_path / "out").runs for _ in range(2))
    assert first.equals(again)
    assert len(first) == 10
    assert first["settings"].map(json.loads).str["momentum"].between(0.1, 0.6).all()
    assert "tuned on the very run that is reported" in first["note"][0]


SCHEDULES = {
    "cosine": optax.cosine_decay_schedule(0.05, 40),
    "linear": optax.linear_schedule(0.05, 0, 40),
    "warmup_cosine": optax.warmup_cosine_decay_schedule(0, 0.05, 4, 40),
}


@pytest.mark.parametrize("framework", ["optax.sgd", "torch.optim.SGD"])
def test_schedules_by_name_are_those_of_optax_and_are_recorded(framework):
    pytest.importorskip(framework.partition(".")[0])
    rate = {"learning_rate" if framework == "optax.sgd" else "lr": 0.05}
    methods = [
        gb.as_method(framework, schedule=list(SCHEDULES), **rate),
        gb.from_optax(optax.sgd, learning_rate=list(SCHEDULES.values()), name="theirs"),
    ]
    runs = gb.run("boyd", methods, steps=40).runs
    assert runs["value"][:3].tolist() == pytest.approx(runs["value"][3:].tolist(), rel=1e-5)
    assert '"schedule": "warmup_cosine", "warmup": 0.1' in runs["settings"][2]
    assert "cosine_decay_schedule(" in runs["settings"][3]
    assert "init_value=0.05" in runs["settings"][3]


def test_a_parameter_free_method_runs_as_published():
    assert gb.run("boyd", "optax.contrib.prodigy", steps=5).runs["learning_rate"].tolist() == [1]


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: gb.tune(0.2, 0.8, whole=True), "whole numbers"),
        (lambda: gb.from_optax(optax.sgd, schedule="warmup_cosine", warmup=gb.tune(0, 20)), "less than 1"),
        (lambda: gb.tune(1, 0), "low < high"),
        (lambda: gb.tune(0, 1, log=True), "0 < low"),
        (lambda: gb.from_optax(optax.sgd, momentum=[0.1, gb.tune(0, 1)]), "inside a list"),
        (lambda: gb.from_optax(optax.sgd, schedule="cosin"), "Did you mean 'cosine'"),
        (lambda: gb.from_optax(optax.sgd, schedule="linear", warmup=0.2), "warmup needs"),
    ],
)
def test_mistakes_are_named(attempt, words):
    with pytest.raises(gb.InputError, match=words):
        attempt()


def test_unequal_trials_in_a_folder_and_the_edge_of_a_range_are_said(tmp_path):
    gb.run("boyd", "optax.adam", steps=20, trials=9, out=tmp_path)
    timid = gb.from_optax(optax.sgd, learning_rate=gb.tune(1e-6, 1e-3, log=True))
    summary = " ".join(str(gb.run("boyd", timid, steps=20, trials=12, out=tmp_path)).split())
    assert "tuned with 9 to 12 trials, so the ranking is not fair" in summary
    assert "optax.sgd on boyd: the best learning_rate is at the edge" in summary


def test_a_range_leaves_the_step_to_a_line_search():
    assert gb.from_optax(optax.lbfgs, memory_size=gb.tune(1, 5, whole=True)).searched == ("memory_size",)
