"""A wrong constant takes the blame for what its error explains, and for no more."""

import numpy as np
import pytest

import gdbench as gb

CURVATURES = np.array([1, 0.5, 0.1])
TRUE = {"beta": 1, "mu": 0.1, "f_star": 5.0, "x_star": np.zeros(3), "quadratic": True}


def problem(start=(1, 1, 1), **declared):
    return gb.Problem(lambda x: CURVATURES @ (x * x) / 2 + 5, list(start), name=f"{start}{declared}", **TRUE | declared)


def claim_blames(results):
    return results.violations.query("kind == 'claim'").groupby(["problem", "method"])["blame"].agg(set)


def scaled(factor):
    step = gb.per_problem(lambda p: factor / p.beta)
    return gb.Method(step=lambda x, s, f, step: (x - step * f.grad(x), s), settings={"step": step}, claims="gd")


@pytest.mark.parametrize("factor", [-1, 0, 0.5, 2.5])
@pytest.mark.sampled(2)
def test_a_small_error_in_a_constant_does_not_excuse_a_broken_method(factor):
    slightly_wrong = [{"beta": 1 - 1e-7}, {"beta": 0.99}, {"mu": 0.1001}, {"f_star": 5 + 1e-7}, {"f_star": 5 - 1e-7}]
    results = gb.run([problem(**declared) for declared in slightly_wrong], scaled(factor), steps=10)
    first = results.checks.query("guarantee in ('descent_lemma', 'contraction') and first_violation == 0")
    assert first["blame"].tolist() == ["method"] * len(first)
    assert first["problem"].nunique() == len(slightly_wrong)


ERRORS = [1e-9, 1e-4, 0.03, 0.2, 0.7]


@pytest.mark.parametrize("error", ERRORS)
@pytest.mark.sampled(1)
def test_a_correct_method_is_never_blamed_for_an_error_of_any_size(error):
    wrong = [{"beta": 1 - error}, {"mu": 0.1 * (1 + error)}, {"f_star": 5 - error}, {"f_star": 5 + error / 20}]
    starts = [(1, 1, 1), (1, 0, 0), (0, 0, 1), (1, 0, 10)]
    problems = [problem(start, **declared) for start in starts for declared in wrong]
    blames = claim_blames(gb.run(problems, list(gb.methods.BUILT_IN), steps=255, tolerance=0))
    assert len(blames) > 10
    assert not any("method" in each for each in blames)


@pytest.mark.parametrize("name", ["beta", "mu", "f_star"])
def test_a_constant_rounded_to_a_few_digits_is_refuted_with_the_remedy_and_the_remedy_works(name):
    def run(declare):
        third = 1 / 3
        known = {"beta": 1 + third, "mu": 2 * third, "f_star": 2 * third}
        known[name] = declare(float(f"{known[name]:.5g}"))
        curvatures = np.array([1 + third, 2 * third])
        return gb.run(
            gb.Problem(lambda x: curvatures @ (x * x) / 2 + 2 * third, [1.0, 1.0], **known), "gd", tolerance=0
        )

    assert f"if {name} is known only to a few digits, declare it as gb.about(" in run(float).failures()[0]
    assert run(gb.about).ok


def test_a_constant_known_to_a_few_digits_still_catches_a_broken_method():
    results = gb.run(problem(beta=gb.about(1.001), f_star=gb.about(5.0, digits=6)), scaled(0.5), steps=10)
    assert set(results.violations["blame"]) == {"method"}


@pytest.mark.parametrize(
    ("given", "uncertainty"), [((87.9458,), 1e-4), ((1200,), 100), ((1200, 4), 1), ((-2.5e-7,), 1e-8)]
)
def test_about_is_uncertain_in_its_last_digit(given, uncertainty):
    assert gb.about(*given).uncertainty == uncertainty


def test_families_and_suites_take_a_few_digits(tmp_path):
    assert gb.families.quadratic(beta=gb.about(1.01)).beta == pytest.approx(1.02)
    suite = tmp_path / "suite.toml"
    suite.write_text('methods = ["gd"]\n[[problems]]\nfamily = "sine"\nbeta = { about = 8, digits = 3 }\n')
    assert gb.run_suite(suite, steps=1).problems["beta"].item() == pytest.approx(8.01)


@pytest.mark.parametrize("factor", [-0.01, 0])
def test_a_beta_that_is_a_tenth_low_does_not_excuse_making_no_progress(factor):
    results = gb.run(problem(beta=0.9), scaled(factor), steps=3)
    assert results.violations.query("guarantee == 'descent_lemma'")["blame"].tolist() == ["method"]
