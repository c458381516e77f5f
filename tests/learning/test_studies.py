from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
import pytest
import vl_convert

import gdbench as gb
from gdbench import learning
from gdbench._report.document import Figure, walk
from gdbench.learning import page
from gdbench.learning.theory import bounds, evidence, experiments, statements, tails, theorems

GENERATOR = np.random.default_rng(0)
X = GENERATOR.standard_normal((60, 3))
SCORE = X @ [1, -1, 2] + GENERATOR.standard_normal(60)


@pytest.fixture(scope="module")
def study():
    return learning.study(method="gd", steps=100)


@pytest.fixture
def table(tmp_path):
    frame = pd.DataFrame(X, columns=list("abc")).assign(kind=np.array(list("pqr"))[np.digitize(SCORE, [-1, 1])])
    frame.to_csv(tmp_path / "mine.csv", index=False)
    return tmp_path / "mine.csv"


def test_the_tour_holds_every_true_bound_and_catches_both_false_ones(study):
    verdicts = study.verdicts()["verdict"].value_counts().to_dict()
    assert verdicts == {"held": 15, "wrong on purpose: caught": 2}
    assert study.ok
    assert study.decomposition.certified
    assert not study.tour.network.certified


@pytest.mark.parametrize("claim", ["finite class", "empirical risk minimiser", "VC", "margin", "structural risk"])
def test_each_bound_fails_no_more_often_than_delta(study, claim):
    rows = study.tour.rows(claim)
    assert rows["trials"].min() >= 1000
    assert (rows["failures"] <= 0.05 * rows["trials"]).all()


@pytest.mark.parametrize("claim", ["Markov", "Chernoff", "Hoeffding", "union bound"])
def test_simulated_tails_agree_with_exact_ones_under_the_bound(study, claim):
    rows = study.tour.rows(claim)
    assert len(rows) > 5
    assert (rows["exact"] <= rows["bound"] * (1 + 1e-12)).all()
    assert (abs(rows["observed"] - rows["exact"]) < 5 * np.sqrt(rows["exact"] / rows["trials"])).all()


def test_the_sigmoid_error_falls_like_one_over_n(study):
    cases = study.tour.rows("Barron").groupby("case")
    slopes = [np.polyfit(np.log(rows["x"]), np.log(rows["observed"]), 1)[0] for _, rows in cases]
    assert slopes == pytest.approx([-1] * 4, abs=0.2)


def test_a_broken_formula_fails_the_study(study, monkeypatch):
    right = bounds.vc_gap
    monkeypatch.setattr(bounds, "vc_gap", lambda **given: right(**given) / 4)
    rows = experiments.intervals(X[:, 0], np.sign(SCORE), np.random.default_rng(0))
    broken = replace(study, tour=replace(study.tour, checks=evidence.as_table(rows)))
    assert not broken.ok
    assert "VC is contradicted" in repr(broken)


def test_the_worst_interval_agrees_with_enumeration():
    x, y = np.round(X[:, 0]), np.sign(SCORE)
    surplus = 1 / 60 - np.random.default_rng(0).multinomial(30, np.full(60, 1 / 60), 1000) / 30
    spans = [(9, 9), *combinations_with_replacement(np.unique(x), 2)]
    worst = np.max([surplus @ (((a <= x) & (x <= b)) != (y > 0)) for a, b in spans], axis=0)
    found = experiments.intervals(x, y, np.random.default_rng(0))[0]
    assert found.details["quantile"] == pytest.approx(np.quantile(worst, 0.95))


def test_the_report_has_every_part_and_each_chart_draws(study, tmp_path, monkeypatch):
    sections = []
    write_page = page.write_page

    def recording(title, given, *rest, **options):
        sections.extend(given)
        return write_page(title, given, *rest)

    monkeypatch.setattr(page, "write_page", recording)
    text = study.report(tmp_path / "new" / "report.html").read_text(encoding="utf-8")
    for words in ("Learning curves", "not certified", "Barron", "Chernoff", "Shattering", "vacuous", "Structural"):
        assert words in text
    figures = [block for block in walk(sections) if isinstance(block, Figure)]
    assert len(figures) > 20
    for figure in figures:
        drawn = vl_convert.vegalite_to_svg(figure.spec())
        assert "NaN" not in drawn
        assert "role-mark" in drawn
        assert "concat" in figure.chart or drawn.count("role-axis-title") == 2


def test_every_bound_has_its_meaning_and_conditions_on_the_page(study):
    blocks = list(walk(theorems.sections(study.tour, study.verdicts())))
    stated = [each for each in vars(statements).values() if isinstance(each, statements.Statement)]
    assert len(stated) == 14
    for statement in stated:
        assert statement.meaning.isascii()
        assert all(paragraph in blocks for paragraph in statement.paragraphs())


def test_only_what_was_drawn_at_random_is_called_simulated(study):
    figures = [block for block in walk([tails.concentration_section(study.tour)]) if isinstance(block, Figure)]
    has_dots = [any(layer["mark"]["type"] == "point" for layer in figure.chart["layer"]) for figure in figures]
    assert ["simulated" in figure.caption for figure in figures] == has_dots == [False, True, True, False, True, True]


def assert_nothing_runs_off_the_top(figure):
    top = figure.chart["encoding"]["y"]["scale"]["domain"][1]
    assert pd.concat(figure.data.values())["y"].max() < top


def test_the_charts_of_the_three_errors_hold_the_whole_run(study):
    for decomposition in (study.decomposition, study.tour.population, study.tour.network):
        for block in walk(page._charts(decomposition)):
            if isinstance(block, Figure):
                assert_nothing_runs_off_the_top(block)


@pytest.mark.parametrize("best", [0.0, 0.1])
def test_a_distant_start_gets_a_logarithmic_axis(best):
    optimization = np.array([1e6, 10, 0.01])
    columns = {"step": [0, 1, 2], "approximation": best, "optimization": optimization}
    figure = page._stacked_errors("m", pd.DataFrame(columns).assign(total=best + optimization + 0.2))
    assert figure.chart["encoding"]["y"]["scale"]["type"] == "log"
    assert_nothing_runs_off_the_top(figure)
    assert "NaN" not in vl_convert.vegalite_to_svg(figure.spec())


def test_a_table_of_your_own(table, tmp_path):
    found = learning.study(table, method="gd", steps=50, standardize=True, repeats=2)
    assert (found.family, found.ok, found.tour) == ("softmax", True, None)
    assert "3 text labels" in repr(found)
    assert "mine.csv" in found.report(tmp_path / "report.html").read_text(encoding="utf-8")
    first = found.curves.query("repeat == 0").iloc[-1]
    assert first["approximation"] == found.decomposition.runs["approximation"].item()


def test_a_libsvm_file_and_a_method_that_crashes(tmp_path):
    lines = (f"{np.sign(s):+.0f} 1:{a} 2:{b} 3:{c}" for s, (a, b, c) in zip(SCORE, X, strict=True))
    (tmp_path / "mine").write_text("\n".join(lines))
    (tmp_path / "methods.py").write_text(
        "import optax\nbroken = optax.GradientTransformation(lambda x: (), lambda *_: 1 / 0)"
    )
    found = learning.study(tmp_path / "mine", method=f"{tmp_path / 'methods.py'}:broken", repeats=1)
    assert (found.family, found.ok) == ("logistic", False)
    assert "ZeroDivisionError" in found.report(tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("data", "arguments", "words"),
    [
        (None, {"target": "quality"}, "no file"),
        ("absent.csv", {}, "absent.csv"),
        ((X, SCORE), {"family": "rigde"}, "Did you mean 'ridge'"),
        ((X, SCORE), {"family": "quadratic"}, "not a mean"),
        ((X, SCORE), {"family": "logistic"}, "two labels"),
        ((X, SCORE), {"family": "cauchy", "l2": 0.1}, "l2"),
        ((X, SCORE), {"method": "gdd"}, "Unknown method"),
        ((X, SCORE), {"held_out": 1}, "held_out"),
        ((X[:4], SCORE[:4]), {}, "4 rows"),
        ((X, np.ones(60)), {}, "every row"),
        ((X, ["a", "b"] * 29 + ["a", "typo"]), {}, "one row with the label 'typo'"),
    ],
)
def test_bad_input_is_refused(data, arguments, words):
    with pytest.raises(gb.InputError, match=words):
        learning.study(data, **arguments)


def test_gaps_are_filled_from_the_training_rows_and_the_study_says_so(tmp_path):
    frame = pd.DataFrame({"row": np.arange(60.0), "a": X[:, 0], "colour": ["red", "blue"] * 30, "score": SCORE})
    frame.loc[::4, "a"] = np.nan
    found = learning.study(frame, missing="mean", method="gd", steps=3, repeats=1)
    _, held = found.model.problem()
    held_rows = held.X[:, 0].astype(int)
    training_mean = frame["a"].drop(held_rows).mean()
    np.testing.assert_allclose(held.X[:, 1], frame["a"].fillna(training_mean)[held_rows])
    assert (held_rows % 4 == 0).any()
    for text in (repr(found), found.report(tmp_path / "report.html").read_text("utf-8")):
        assert "15 missing cells" in text
        assert "colour" in text
