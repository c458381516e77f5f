import numpy as np
import pytest

from gdbench import analysis
from tests.analysis.by_hand import results, run, three_by_four

pytestmark = pytest.mark.quick


def points(profile):
    return {
        method: list(zip(rows.iloc[:, 1], rows["share"], strict=True)) for method, rows in profile.groupby("method")
    }


def test_performance_profile_worked_out_by_hand():
    # The least costs are 10, 20 and 30, so the ratios are a: 1, 2; b: 2, 1, 1; c: 4, 1.
    assert points(analysis.performance_profile(three_by_four())) == {
        "a": [(1, 1 / 3), (2, 2 / 3)],
        "b": [(1, 0.5), (2, 0.75)],
        "c": [(1, 0.25), (4, 0.5)],
    }


def test_data_profile_worked_out_by_hand():
    assert points(analysis.data_profile(three_by_four())) == {
        "a": [(0, 0), (10, 1 / 3), (40, 2 / 3)],
        "b": [(0, 0), (20, 0.5), (30, 0.75)],
        "c": [(0, 0), (30, 0.25), (40, 0.5)],
    }


def test_ranking_worked_out_by_hand():
    # No method solved p4, which is left out. A failure is charged twice the budget of 1,000.
    ranking = analysis.ranking(three_by_four())
    assert ranking["method"].tolist() == ["b", "a", "c"]
    # Nor is a scored on p3, where it was skipped.
    assert ranking["score"].tolist() == pytest.approx([np.cbrt(2 * 1 * 1), np.sqrt(1 * 2), np.cbrt(4 * 2000 / 20 * 1)])
    assert ranking["ran"].tolist() == [4, 3, 4]
    assert ranking["fastest"].tolist() == [2, 1, 1]


def test_the_bootstrap_is_seeded_and_spans_the_possible_scores():
    ranking = analysis.ranking(three_by_four())
    assert ranking.equals(analysis.ranking(three_by_four()))
    # b has the ratios 2, 1, 1. Of the resamples, 8/27 draw only the ones, and 1/27 only the two.
    assert ranking.loc[0, ["low", "high"]].tolist() == pytest.approx([1, 2])
    assert ranking["first"].sum() == pytest.approx(1)


def test_seeds_are_resampled_in_pairs():
    costs = {"a": [10, 100, 400], "b": [20, 200, 800]}
    found = results(*(run("p", m, cost, seed=seed) for m in costs for seed, cost in enumerate(costs[m])))
    assert analysis.ranking(found).loc[1, ["low", "score", "high", "first"]].tolist() == pytest.approx([2, 2, 2, 0])


def test_one_run_each_gives_no_interval():
    assert analysis.ranking(results(run("p", "a", 5), run("p", "b", 9)))["low"].isna().all()


def test_equal_methods_share_a_rank():
    found = results(run("p", "a", 5), run("p", "b", 9), run("p", "c", 5))
    assert analysis.ranking(found)["rank"].tolist() == [1, 1, 3]


def test_where_nothing_is_solved_the_furthest_wins():
    ranking = analysis.ranking(results(run("p", "a", [1, 0.1]), run("p", "b", [1, 1e-3])))
    assert ranking["method"].tolist() == ["b", "a"]
    assert ranking["score"].isna().all()


def test_a_method_that_ran_nowhere_is_ranked_last():
    found = results(run("p", "a", [], "skipped", reason="needs a quadratic"), run("p", "b", 9), run("p", "c", [1, 0.5]))
    assert analysis.ranking(found)["method"].tolist() == ["b", "c", "a"]
