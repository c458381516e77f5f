from html import escape

import gdbench as gb
from gdbench._report.summary import as_html, as_text
from tests.analysis.by_hand import results, run, three_by_four


def prose(found):
    return " ".join(as_text(found).split())


def test_it_says_who_won_by_how_much_and_what_broke():
    text = prose(results(run("p", "slow", 90), run("p", "fast", 30), run("q", "slow", 120), run("q", "fast", 10)))
    assert "Which method won? fast. It solved 2 of 2 problems to 1e-8" in text
    assert "6× fewer passes than slow" in text  # The geometric mean of 3 and 12.
    assert "No violation, no crash" in text


def test_failures_are_named():
    text = prose(three_by_four())
    assert "Yes: 1 run crashed" in text
    assert "c on p4 crashed: boom" in text
    assert "1 skipped" in text


def test_a_divergence_is_mentioned_though_nothing_was_violated():
    assert "But 1 run diverged: m." in prose(results(run("p", "m", [1, 1e30], "diverged")))


def test_a_wrong_constant_is_blamed_once():
    problem = gb.Problem(lambda x: 5 * x[0] ** 2, [1.0], name="steep", beta=4.0, mu=1.0, f_star=0.0)
    text = prose(gb.run(problem, "gd", steps=5))
    assert "The declared beta of steep is refuted." in text
    assert text.count("gd on steep") == 1


def test_no_winner_is_claimed_where_nothing_converged():
    text = prose(results(run("p", "a", [1, 0.1]), run("p", "b", [1, 0.001])))
    assert "b got furthest. No method reached 1e-8" in text
    assert "0.001 against 0.1" in text


def test_what_bears_on_fairness_is_said(real):
    text = prose(real)
    assert "gd†" in text
    assert "† Was handed constants of the problem (beta)." in text
    assert "grid: the best of a grid, chosen on the seeds that are reported." in text
    assert "boyd: run once, since seeds change nothing here." in text


def test_an_interruption_is_said():
    found = results(run("p", "a", 5), run("q", "b", 5), complete=False)
    assert "did not finish" in as_text(found)
    assert "did not finish" in as_html(found)


def test_it_fits_a_terminal(real):
    long = results(run("p" * 300, "m" * 300, 5), run("p" * 300, "other", [], "error", reason="why " * 99))
    assert max(map(len, as_text(real).splitlines())) <= 80
    assert max(map(len, as_text(long).splitlines())) <= 100


def test_names_cannot_control_the_terminal():
    name = "a\x1b[2J\r\n\x9b\u202eb"
    text = as_text(results(run(name, name, [], "error", reason=name), run(name, "[red]", 5)))
    assert text.replace("\n", "").isprintable()
    assert r"a\x1b[2J\r\n\x9b\u202eb" in text
    assert "[red]" in text


def test_names_stay_text_in_a_notebook(hostile, hostile_names):
    html = as_html(hostile)
    assert "<script" not in html
    assert "<img" not in html
    assert all(escape(name) in html for name in hostile_names)


def test_a_plateau_that_meets_the_gradient_tolerance_does_not_win():
    # Both gradients vanish, and one method stops half way down.
    leap = run("p", "leap", [1, 0.5], "converged", measure="gradient")
    parts = (leap, run("p", "descent", 50, measure="gradient"), run("q", "leap", [1, 0.9]))
    text = prose(results(*parts, problems={"p": {"mu": None}}))
    assert "Which method won? descent." in text
    assert "with a small gradient above the minimum: leap on p." in text
    assert "not in the score: q." in text
