"""Real runs against the textbook's closed forms."""

import math

import pytest

import gdbench as gb
from gdbench import analysis
from tests.analysis.by_hand import results, run

METHODS = ["gd", "exact_line_search", "nesterov_strongly_convex"]


@pytest.fixture(scope="module")
def sweep():
    # From (κ, 1), exact line search shrinks the gap by exactly ((κ − 1)/(κ + 1))² at every step.
    problems = [
        gb.families.quadratic(eigenvalues=[1, kappa], rotate=False, x0=[kappa, 1], name=f"k{kappa}")
        for kappa in (30, 300, 3000)
    ]
    return gb.run(problems, METHODS, steps=40_000)


def test_exponents_are_one_for_descent_and_a_half_with_acceleration(sweep):
    exponents = analysis.rate_exponents(sweep).set_index("method")["exponent"]
    assert exponents[METHODS].tolist() == pytest.approx([1, 1, 0.5], abs=0.02)


@pytest.mark.parametrize(("method", "factor"), [("gd", (29 / 30) ** 2), ("exact_line_search", (29 / 31) ** 2)])
def test_final_rates_and_predicted_steps(sweep, method, factor):
    rates = analysis.final_rates(sweep).set_index(["problem", "method"]).loc["k30", method]
    assert [rates["observed"], rates["predicted"]] == pytest.approx([-1 / math.log10(factor)] * 2, rel=1e-6)
    steps = analysis.predicted_steps(sweep).set_index(["problem", "method"]).loc["k30", method]
    assert steps["predicted"] == math.ceil(-8 / math.log10(factor))
    assert steps["predicted"] - 1 <= steps["observed"] <= steps["predicted"]


def test_a_looser_tolerance_costs_what_a_run_to_that_tolerance_does(sweep):
    costs = analysis.cost_to_tolerance(sweep, [1e-4]).set_index(["problem", "method"])
    assert costs.loc[("k30", "exact_line_search"), "steps"] == math.ceil(-4 / math.log10((29 / 31) ** 2))


def test_a_rate_that_has_not_settled_is_not_fitted():
    constants = {f"k{kappa}": {"beta": kappa, "mu": 1.0} for kappa in (10.0, 100.0, 1e6)}
    slow = [1 / k for k in range(1, 200)]
    found = results(run("k10.0", "m", 20), run("k100.0", "m", 200), run("k1000000.0", "m", slow), problems=constants)
    assert analysis.rate_against_condition(found)["settled"].tolist() == [True, True, False]
    assert analysis.rate_exponents(found).loc[0, "points"] == 2


def test_unlike_problems_are_not_fitted_together():
    problems = {"p": {"beta": 10.0, "mu": 1.0, "family": "ridge"}, "q": {"beta": 1e3, "mu": 1.0, "family": "huber"}}
    assert analysis.rate_exponents(results(run("p", "m", 20), run("q", "m", 90), problems=problems)).empty
