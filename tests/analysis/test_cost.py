"""One definition of solved and of cost, and the faults that other benchmarks have shipped."""

import math

import numpy as np
import pytest

import gdbench as gb
from gdbench import analysis
from gdbench.analysis import history
from tests.analysis.by_hand import results, run, three_by_four

pytestmark = pytest.mark.quick

NAN = [1, 10, np.nan]


def only(table, **where):
    for column, value in where.items():
        table = table[table[column] == value]
    assert len(table) == 1
    return table.iloc[0]


def test_cost_is_taken_where_the_target_is_first_met_and_not_at_the_best_value():
    found = results(run("p", "m", [1, 0.5, 1e-3, 0.2, 1e-9, 1e-5, 1e-14, 1e-13], "budget", tolerance=0.0))
    costs = analysis.cost_to_tolerance(found)
    assert dict(zip(costs["tolerance"], costs["cost"], strict=True)) == {1e-2: 2, 1e-4: 4, 1e-6: 4, 1e-8: 4}


def test_the_median_seed_is_scored_and_not_the_best():
    lucky = [run("p", "lucky", cost, seed=seed) for seed, cost in enumerate([2, 90, 100])]
    steady = [run("p", "steady", cost, seed=seed) for seed, cost in enumerate([30, 31, 32])]
    found = results(*lucky, *steady)
    row = only(analysis.chosen_settings(found), method="lucky")
    assert (row["low"], row["cost"], row["high"]) == (2, 90, 100)
    assert list(analysis.ranking(found)["method"]) == ["steady", "lucky"]


@pytest.mark.parametrize(("failures", "median"), [(1, 25), (2, 30), (3, math.inf)])
def test_failed_runs_stay_in_the_median(failures, median):
    good = [run("p", "m", cost, seed=seed) for seed, cost in enumerate([10, 20, 30])]
    bad = [run("p", "m", NAN, "diverged", seed=3 + seed) for seed in range(failures)]
    row = only(analysis.chosen_settings(results(*good, *bad)))
    assert (row["cost"], row["solved"], row["diverged"]) == (median, median < math.inf, failures)


def test_one_nan_does_not_fail_the_other_methods():
    found = results(run("p", "broken", NAN, "diverged"), run("p", "good", 10), run("p", "slow", 30))
    ranking = analysis.ranking(found).set_index("method")
    assert ranking["solved"].to_dict() == {"good": 1, "slow": 1, "broken": 0}
    assert ranking.loc["slow", "score"] == pytest.approx(3)


@pytest.mark.parametrize("status", ["diverged", "error"])
@pytest.mark.parametrize("tolerance", [0.0, 1e-8])
def test_a_run_that_fails_has_solved_nothing_however_low_it_got(status, tolerance):
    found = results(run("p", "m", [1, 1e-12, 1e30], status, tolerance=tolerance))
    assert not analysis.cost_to_tolerance(found)["solved"].any()


def test_line_search_evaluations_are_counted():
    found = results(run("p", "search", 10, evals=7), run("p", "plain", 30))
    row = only(analysis.chosen_settings(found), method="search")
    assert (row["steps"], row["cost"]) == (10, 70)
    assert list(analysis.ranking(found)["method"]) == ["plain", "search"]


def test_minibatches_cost_their_share_of_a_pass():
    assert only(analysis.run_costs(results(run("p", "sgd", 40, fraction=0.25))))["cost"] == 10


def test_every_analysis_counts_the_same_failures():
    found, expected = three_by_four(), {"a": 2, "b": 3, "c": 2}
    costs, ran = analysis.cost_to_tolerance(found, [1e-8]), np.array([3, 4, 4])
    for counts in (
        analysis.ranking(found).set_index("method")["solved"],
        analysis.chosen_settings(found).groupby("method")["solved"].sum(),
        costs.groupby("method")["solved"].sum(),
        analysis.performance_profile(found).groupby("method")["share"].max() * ran,
        analysis.data_profile(found).groupby("method")["share"].max() * ran,
    ):
        assert counts.to_dict() == expected


def test_a_pair_with_no_run_is_unsolved():
    found = results(run("p", "a", 5), run("p", "b", 5), run("q", "a", 5), complete=False)
    row = only(analysis.chosen_settings(found), problem="q", method="b")
    assert (row["status"], row["solved"], row["seeds"]) == ("missing", False, 0)
    assert analysis.ranking(found)["solved"].tolist() == [2, 1]


def test_the_best_of_a_grid_is_chosen_by_the_median():
    costs = {0.1: [1, 50, 60], 0.2: [20, 21, 22], 0.4: [40, 41, 42], 0.8: [43, 44, 45]}
    found = results(
        *(
            run("p", "m", cost, seed=seed, settings={"learning_rate": rate})
            for rate, each in costs.items()
            for seed, cost in enumerate(each)
        )
    )
    row = only(analysis.chosen_settings(found))
    assert (row["learning_rate"], row["cost"], row["chosen_by"]) == (0.2, 21, "grid")
    assert analysis.sensitivity(found)["cost"].tolist() == [50, 21, 41, 44]
    search = only(analysis.tuning_cost(found))
    assert (search["settings"], search["runs"], search["passes"], search["window"]) == (4, 12, 429, 2)


def test_where_no_setting_converges_the_furthest_is_chosen():
    ends = {0.1: 0.5, 0.2: 0.01, 0.4: 0.3}
    found = results(*(run("p", "m", [1, end], settings={"learning_rate": rate}) for rate, end in ends.items()))
    assert only(analysis.chosen_settings(found))["learning_rate"] == 0.2


def test_trials_count_towards_tuning_and_never_towards_the_result():
    trials = [
        run("p", "m", cost, role="tuning", seed=1000, tuned=True, settings={"learning_rate": rate})
        for rate, cost in [(0.1, 5), (1.0, 75)]
    ]
    found = results(*trials, run("p", "m", 20, tuned=True, settings={"learning_rate": 0.1}))
    row = only(analysis.chosen_settings(found))
    assert (row["cost"], row["chosen_by"]) == (20, "tuning")
    assert only(analysis.tuning_cost(found))["overhead"] == 4


@pytest.mark.parametrize("tolerance", [1e-12, 0, -1, math.nan])
def test_a_tolerance_that_the_runs_never_tried_for_is_refused(tolerance):
    with pytest.raises(gb.InputError, match="at least 1e-08"):
        analysis.performance_profile(three_by_four(), tolerance)


def test_steps_are_read_a_few_runs_at_a_time(monkeypatch):
    whole = analysis.cost_to_tolerance(three_by_four())
    monkeypatch.setattr(history, "_ROWS_AT_ONCE", 25)
    found = three_by_four()
    assert analysis.cost_to_tolerance(found).equals(whole)
    assert "steps" not in vars(found)


def test_changing_an_answer_does_not_change_the_next():
    found = results(run("p", "a", 10))
    first = analysis.chosen_settings(found)
    first.loc[0, "cost"] = -1
    assert analysis.chosen_settings(found)["cost"].tolist() == [10]


def solved(found):
    return analysis.chosen_settings(found).set_index("method")["solved"].to_dict()


def unknown_minimum(method, values, status="budget", **columns):
    return run("p", method, values, status, measure="gradient", solved_by="lowest", f_star=math.nan, **columns)


def test_the_lowest_value_of_any_run_stands_in_for_an_unknown_minimum():
    found = results(
        unknown_minimum("best", [11, 2, 1 + 1e-6, 1 + 1e-8, 1]),
        unknown_minimum("near", [11, 1 + 5e-8, 1 + 5e-8]),
        unknown_minimum("plateau", [11, 1 + 2e-7], "converged"),
        unknown_minimum("passing", [11, 1, 3]),
        unknown_minimum("overflow", [11, -1e9, np.nan], "diverged"),
    )
    costs = analysis.chosen_settings(found).set_index("method")["cost"]
    assert costs.to_dict() == {"best": 3, "near": 1} | dict.fromkeys(["plateau", "passing", "overflow"], math.inf)
    assert "the lowest value that any run found stands in" in " ".join(str(found).split())


def test_a_start_that_no_run_left_is_not_a_minimum():
    assert solved(results(unknown_minimum("still", [5, 5, 5]))) == {"still": False}


def test_no_method_gets_more_passes_than_one_that_ran_out_of_steps():
    plain = run("p", "plain", np.geomspace(1, 1e-2, 1001))
    found = results(plain, run("p", "within", 100, evals=10), run("p", "packed", 101, evals=10))
    assert solved(found) == {"plain": False, "within": True, "packed": False}
    assert "Over budget" in str(found)
    assert solved(results(run("p", "packed", 101, evals=10))) == {"packed": True}


def test_unsolved_methods_are_compared_at_equal_passes():
    plain, packed = np.geomspace(1, 1e-2, 1001), np.geomspace(1, 1e-5, 1001)
    ranking = analysis.ranking(results(run("p", "packed", packed, evals=10), run("p", "plain", plain)))
    assert ranking["method"].tolist() == ["plain", "packed"]
    assert ranking["reached"].tolist() == pytest.approx([1e-2, packed[100]])
