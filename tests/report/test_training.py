"""The summary and the page, for runs that are ranked by their ends or that have held-out rows."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import gdbench as gb
from gdbench._report.document import Figure, Table, walk
from gdbench._report.page import document
from gdbench._report.summary import as_html
from tests.analysis.by_hand import results, run, trained
from tests.report.test_browser import EMPTY_CHARTS, draw_all, opened
from tests.report.test_summary import prose


def blocks(found, kind):
    return {block.name: block for block in walk(document(found).sections) if isinstance(block, kind)}


def scored_on(measure, **ends):
    """One problem, on which each method ends at this value of the measure."""
    return results(*(trained("p", name, 0.1, measure=measure, ends={measure: end}) for name, end in ends.items()))


@pytest.fixture(scope="module")
def minibatches():
    monitors = {"scale": lambda x, data: jnp.sum(x**2)}
    data = {"rows": 200, "features": 3, "noise": 1.0}
    problem = gb.families.logistic(data, l2=0.1, batch_size=20, held_out=0.2, monitors=monitors, name="p")
    methods = [gb.methods.gd(step=0.2), gb.from_optax(optax.sgd, name="grid", learning_rate=[0.01, 0.1, 1e4])]
    return gb.run(problem, methods, passes=6, seeds=2, measure="accuracy")


def test_it_leads_with_the_end():
    text = prose(results(trained("p", "constant", 0.017), trained("p", "decaying", 0.001)))
    assert "Which method won? decaying. Ranked by the relative gap at the end of the budget" in text
    assert "Ends 17× lower than constant" in text
    assert "out of steps" not in text


def test_a_recorded_measure_is_given_as_it_is():
    assert "By how much? 95% against 90%." in prose(scored_on("accuracy", a=0.9, b=0.95))
    assert "By how much? 0.5061 against 0.5064." in prose(scored_on("held_out", a=0.5061, b=0.5064))
    assert "By how much? -3 against -1." in prose(scored_on("bound", a=-1, b=-3))
    assert "has no result (not finite)" in prose(scored_on("held_out", a=0.5, b=np.nan))


def test_a_monitor_named_accuracy_is_not_called_held_out():
    found = scored_on("accuracy", a=0.9, b=0.95)
    assert "held-out" not in prose(found).lower()
    assert next(iter(blocks(found, Figure))) == "p-accuracy"


def test_with_no_f_star_the_ratio_is_that_of_the_losses():
    unknown = {"f_star": np.nan, "solved_by": "lowest", "measure": "gradient"}
    found = results(trained("p", "a", 0.1, **unknown), trained("p", "b", 0.3, **unknown))
    assert "Ends 3× lower than b, the next best, in the training loss: 0.1 against 0.3." in prose(found)
    assert next(iter(blocks(found, Figure))) == "p-training loss"


def test_a_mixed_suite_gives_each_kind_its_own_ratio():
    found = results(trained("p", "a", 0.001), trained("p", "b", 0.01), run("q", "a", 40), run("q", "b", 20))
    text = prose(found)
    assert "at the end of the budget on 1 problem, and by the passes to 1e-8 on 1" in text
    assert "a ends 10× lower" in text
    assert "a needs 2× more passes" in text
    assert "not in the score" not in text
    assert blocks(found, Table)["final-relative gap"].cells == [["p", "0.001", "0.01"]]


@pytest.mark.parametrize(("adam", "warns"), [((54, 50), True), ((0.021, 0.022), False), ((54, 0.01), False)])
def test_a_winner_that_overfits_is_pointed_out(adam, warns):
    runs = [trained("p", "adam", 1e-6, seed=seed, ends={"held_out": loss}) for seed, loss in enumerate(adam)]
    runs += [trained("p", "sgd", 1e-2, seed=seed, ends={"held_out": 0.02}) for seed in range(2)]
    found = results(*runs)
    assert "Held-out loss" in prose(found)
    for text in (prose(found), as_html(found)):
        assert ("sgd does better on the held-out rows: their losses there are 52 against 0.02" in text) == warns


def test_held_out_results_and_data_notes_of_a_suite():
    ends = {"held_out": 0.25, "accuracy": 0.9, "tuning_held_out": 0.777, "tuning_accuracy": 0.777}
    runs = [trained("p", "a", 0.1, ends=ends), trained("p", "b", 9, status="diverged", ends=ends), run("q", "a", 5)]
    found = results(*runs, run("q", "b", 6), problems={"p": {"notes": ["294 of 300 rows were dropped"]}})
    assert "on p: a 0.25 (90%)." in prose(found)
    assert "The data of p: 294 of 300 rows were dropped." in prose(found)
    tables = blocks(found, Table)
    assert tables["final-held-out accuracy"].cells == [["p", "90%", "diverged"]]
    assert ["Data of p", "294 of 300 rows were dropped."] in tables["provenance"].cells
    figures = blocks(found, Figure)
    assert figures["p-held-out loss"].data["end"]["y"].iloc[0] == 0.25
    assert not any("tuning" in name or name.startswith("q-held") for name in figures)


def test_the_charts_of_a_stochastic_problem(minibatches):
    assert "up to 6 passes" in prose(minibatches)
    figures = blocks(minibatches, Figure)
    expected = ["p-held-out accuracy", "p-evaluations", "p-steps", "p-held-out loss", "p-scale"]
    assert list(figures)[:5] == expected
    assert "p-contraction" not in figures
    assert "bound in expectation for the method" in figures["p-evaluations"].caption
    assert (figures["p-scale"].data["lines"].eval("low <= y <= high")).all()


def test_they_are_drawn(browser, minibatches, tmp_path):
    with opened(browser, minibatches.report(tmp_path / "report.html")) as page:
        draw_all(page)
        assert page.evaluate(EMPTY_CHARTS) == []


def test_results_of_format_1_still_report():
    found = gb.load(Path(__file__).parents[1] / "store" / "format_1")
    assert "up to 10 steps" in prose(found)
    assert "boyd-evaluations" in blocks(found, Figure)
