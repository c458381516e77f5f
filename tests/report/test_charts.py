"""The charts answer a pointer, show the tables' numbers, and put the blame for a violation where it belongs."""

import functools

import jax.numpy as jnp
import numpy as np
import optax
import pytest
import vl_convert

import gdbench as gb
from gdbench._report.document import Card, Figure, Paragraph, Section, Table, walk, write_page
from gdbench._report.page import document
from tests.analysis.by_hand import results, run, three_by_four, trained
from tests.report.test_browser import draw_all, opened

OPACITIES = """chart => [...chart.querySelectorAll('.role-mark path')].map(mark => mark.getAttribute('opacity'))"""
# Where on the screen the first line is, at this share of its length.
ALONG_LINE = """(chart, share) => {
    const line = chart.querySelector('.mark-line path');
    const point = line.getPointAtLength(share * line.getTotalLength()).matrixTransform(line.getScreenCTM());
    return [point.x, point.y];
}"""


@functools.cache
def every_block(found):
    return list(walk(document(found).sections))


def blocks(found, kind):
    return {block.name: block for block in every_block(found) if isinstance(block, kind)}


def rows_by(table, heading):
    rows = [dict(zip(table.headings, cells, strict=True)) for cells in table.cells]
    return {row[heading]: row for row in rows}


def health(found):
    return next(block for block in every_block(found) if isinstance(block, Card)).detail


def page_of(figures, tmp_path):
    return write_page("Charts", [Section("Charts", list(figures))], tmp_path / "page.html")


def tooltip_at(page, x, y):
    page.mouse.move(x - 3, y)
    page.mouse.move(x, y, steps=3)
    tooltip = page.locator("#vg-tooltip-element.visible")
    tooltip.wait_for(timeout=5000)
    keys = [key.rstrip(":") for key in tooltip.locator(".key").all_text_contents()]
    return dict(zip(keys, tooltip.locator(".value").all_text_contents(), strict=True))


def centre(mark):
    box = mark.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


@pytest.fixture(scope="module")
def faulty():
    """The curvatures are 1, 4 and 10. `lazy` goes uphill at step 5, and only the problem `low` understates β."""

    def loss(x):
        return (x[0] ** 2 + 4 * x[1] ** 2 + 10 * x[2] ** 2) / 2

    def lazy_step(x, count, f, step):
        return x - jnp.where(count == 5, -1, 1) * step * f.grad(x), count + 1

    known = {"mu": 1.0, "f_star": 0.0, "x_star": [0.0, 0.0, 0.0]}
    honest = gb.Problem(loss, [10.0, 1.0, 1.0], name="honest", beta=10.0, **known)
    low = gb.Problem(loss, [10.0, 1.0, 1.0], name="low", beta=6.0, **known)
    gd = gb.methods.gd()
    lazy = gb.Method(
        step=lazy_step, init=lambda x, f, **_: jnp.zeros(()), name="lazy", settings={"step": 0.1}, claims=gd.claims
    )
    wild = gb.from_optax(optax.sgd, name="wild", learning_rate=5.0)
    return gb.run([honest, low], [gd, "nesterov", lazy, wild], steps=120)


def test_a_click_on_any_legend_picks_a_method_out(browser, real, faulty, tmp_path):
    figures = [*blocks(real, Figure).values(), blocks(faulty, Figure)["honest-descent"]]
    kinds = {figure.title: figure for figure in figures}
    clicked = 0
    with opened(browser, page_of(kinds.values(), tmp_path)) as page:
        draw_all(page)
        for chart, title in zip(page.locator(".chart").all(), kinds, strict=True):
            labels = chart.locator(".role-legend-label")
            if labels.count() < 2:
                continue
            before = chart.evaluate(OPACITIES)
            labels.first.scroll_into_view_if_needed()
            page.mouse.click(*centre(labels.first))
            page.wait_for_timeout(50)
            after = chart.evaluate(OPACITIES)
            assert "0.125" not in before, title
            assert {"0.125", "1"} <= set(after), title
            clicked += 1
    assert clicked >= 8


def test_a_curve_gives_its_values_and_its_marker_the_tables(browser, tmp_path):
    found = results(run("p", "halving", 0.5 ** np.arange(28)), run("p", "stuck", np.ones(28)))
    with opened(browser, page_of([blocks(found, Figure)["p-steps"]], tmp_path)) as page:
        draw_all(page)
        chart = page.locator(".chart")
        shown = tooltip_at(page, *chart.evaluate(ALONG_LINE, 10 / 27))
        assert list(shown.values()) == ["halving", "10", "0.000977"]
        shown = tooltip_at(page, *chart.evaluate(ALONG_LINE, 1))
        assert (shown["Outcome"], shown["Passes to 1e-8"]) == ("solved", "27")


def test_no_tooltip_gives_a_place_as_a_value(browser, faulty, tmp_path):
    figures = [blocks(three_by_four(), Figure)["performance-profile"], blocks(faulty, Figure)["honest-contraction"]]
    with opened(browser, page_of(figures, tmp_path), height=1200) as page:
        draw_all(page)
        profile, contraction = page.locator(".chart").all()
        markers = profile.locator(".mark-symbol.role-mark").last.locator("path")
        assert tooltip_at(page, *centre(markers.first)) == {"Method": "a", "Solved in the end": "67%"}
        # Going uphill multiplies the first coordinate by 1.1, and so the gap, which is nearly all there, by 1.21.
        cross = contraction.locator(".mark-symbol.role-mark").last.locator("path")
        shown = tooltip_at(page, *centre(cross))
        assert shown["Step"] == "5"
        assert float(shown["Share removed"].replace("−", "-")) == pytest.approx(-0.21, abs=0.002)


def test_a_curve_that_left_the_chart_has_no_value_there():
    found = results(run("p", "m", [1, 10, 1e9, np.nan], "diverged"), run("p", "n", [1, 1e-4, 1e-30]))
    lines = blocks(found, Figure)["p-steps"].data["lines"].query("real == 1")
    assert lines["y"].tolist() == pytest.approx([1, 10, 1, 1e-4])


def test_curves_end_at_the_numbers_that_were_planted():
    unknown = {"f_star": np.nan, "solved_by": "lowest", "measure": "gradient"}
    found = results(
        *(run("p", "even", steps, seed=seed) for seed, steps in enumerate([10, 20, 30, 40])),
        *(run("p", "short", np.geomspace(1, end, 51), seed=seed, budget=50) for seed, end in enumerate([1e-2, 1e-4])),
        run("p", "dear", 0.9 ** np.arange(51), evals=5, budget=50),
        run("q", "even", [3, 2, 1], "budget", **unknown),
        run("q", "short", [3, 2.5, 1.5], "budget", **unknown),
    )
    figures = blocks(found, Figure)
    expected = {"even": (25, 1e-8), "short": (50, 5.05e-3), "dear": (50, 0.9**10)}
    last_points = figures["p-evaluations"].data["lines"].dropna(subset="y").drop_duplicates("method", keep="last")
    for points in (figures["p-evaluations"].data["end"], last_points):
        for point in points.itertuples():
            assert (point.x, point.y) == pytest.approx(expected[point.method])
    assert figures["p-evaluations"].data["late"]["x"].max() == 250
    # The lowest value is 1, so 1.5 is a quarter of the way up from there to the start.
    assert figures["q-steps"].data["lines"].query("method == 'short'")["y"].tolist() == pytest.approx([1, 0.75, 0.25])
    assert "q-gradient" in figures


def test_every_chart_has_the_numbers_of_its_table(real, faulty):
    ends = [
        trained("p", "m", gap, seed=seed, ends={"held_out": loss})
        for seed, (gap, loss) in enumerate([(0.1, 0.2), (0.001, 0.4)])
    ]
    compared = 0
    for found in (real, faulty, three_by_four(), results(*ends)):
        figures = blocks(found, Figure)
        tables = blocks(found, Table)
        for problem in found.problems["problem"]:
            table = tables[f"{problem}-results"].frame.set_index("Method")
            for view, heading in {"evaluations": "Passes", "steps": "Steps", "time": "Seconds"}.items():
                figure = figures.get(f"{problem}-{view}")
                for end in figure.data["end"].itertuples() if figure else ():
                    row = table.loc[end.method]
                    if row["Outcome"] == "solved":
                        assert end.x == pytest.approx(row[heading])
                    else:
                        assert end.y == pytest.approx(float(row.get("Reached", row.get("Final relative gap"))))
                    compared += 1
            if f"{problem}-held-out loss" in figures:
                assert figures[f"{problem}-held-out loss"].data["end"]["final"].tolist() == ["0.3"]
                assert table["Final held-out loss"].tolist() == ["0.3"]
        if "ranking" in figures:
            ranking = tables["ranking"].frame
            assert figures["ranking"].data["ranking"]["score"].tolist() == ranking["Score"].tolist()
            shares = [int(solved) / int(ran) for solved, ran in ranking["Solved"].str.split("/")]
            for name in ("performance-profile", "data-profile"):
                drawn = figures[name].data["ends"].set_index("method")["y"]
                assert drawn[ranking["Method"].str.rstrip("†")].tolist() == pytest.approx(shares)
        for name, table_name in {"predicted-steps": "predicted-steps", "final-rate": "final-rates"}.items():
            if name in figures:
                listed = tables[table_name].frame[["Problem", "Method", "Predicted", "Observed"]]
                assert set(map(tuple, figures[name].data["rows"].to_numpy())) <= set(map(tuple, listed.to_numpy()))
    assert compared > 30


def test_a_violation_is_drawn_at_the_step_that_the_table_names(faulty):
    failures = blocks(faulty, Table)["failures"].frame.query("Problem == 'honest'").set_index("What broke")
    figures = blocks(faulty, Figure)
    for guarantee in ("descent_lemma", "contraction"):
        assert failures.loc[guarantee, "Evidence"].startswith("at step 5,")
    for view in ("steps", "evaluations", "contraction", "descent"):
        assert figures[f"honest-{view}"].data["violated"][["method", "x"]].iloc[0].tolist() == ["lazy", 5]
    for view in ("contraction", "descent"):
        assert figures[f"honest-{view}"].data["below"]["x"].tolist() == [5]


def test_the_descent_lemma_is_drawn_with_its_closed_form(real):
    # After one step only the curvature 1 is left, so a step of 0.1 removes 0.095·g², where 0.05·g² is promised.
    lines = blocks(real, Figure)["boyd-descent"].data["lines"].query("method == 'gd' and x > 0")
    assert len(lines) > 20
    assert lines["value"].to_numpy() == pytest.approx(1.9)


def test_a_refuted_audit_has_one_count(faulty):
    tables = blocks(faulty, Table)
    failure = tables["failures"].frame.iloc[0]
    assert failure[["Problem", "What broke", "Runs"]].tolist() == ["low", "smoothness", 4]
    audit = rows_by(tables["audits"], "Audit")["smoothness"]
    assert (audit["Refuted"], audit["Refuted on"]) == ("4", "low (4)")


def test_a_problem_says_that_its_beta_is_refuted(faulty):
    sections = {block.title: block for block in every_block(faulty) if isinstance(block, Section)}
    assert sections["low"].note.startswith("declared beta refuted")
    facts, refutation = [block.text for block in sections["low"].blocks if isinstance(block, Paragraph)]
    assert "β = 6 (declared, refuted)" in facts
    assert refutation.startswith("The declared beta = 6 is refuted: curvature 10 was seen.")
    figures = blocks(faulty, Figure)
    assert figures["low-spectrum"].data["outside"]["y"].tolist() == pytest.approx([10])
    assert "β (refuted)" in vl_convert.vegalite_to_svg(figures["low-spectrum"].spec())
    assert "refuted" not in figures["honest-spectrum"].caption


def test_only_the_guilty_method_is_red(faulty):
    tables = blocks(faulty, Table)

    def tones(name, heading):
        table = tables[name]
        return set(zip(table.frame["Method"], table.tones[heading], strict=True))

    for name, heading in {"verdicts": "Verdict", "failures": "What broke", "guarantees": "Violated"}.items():
        assert {("lazy", "bad"), ("nesterov", "warning")} <= tones(name, heading)
        assert ("nesterov", "bad") not in tones(name, heading)
    assert ("nesterov", "warning") in tones("low-results", "Guarantees")
    assert "nesterov" in set(blocks(faulty, Figure)["low-steps"].data["excused"]["method"])


def test_the_first_screen_names_a_method_that_always_diverged(faulty):
    assert "Every run of wild diverged." in health(faulty)
    runs = [run("p", name, [1, 1e30], "diverged") for name in "abcde"]
    runs += [run("q", name, 5) for name in "abcd"]
    assert "Every run of e diverged." in health(results(*runs, run("q", "e", [], "skipped")))


def test_an_export_has_no_points_for_the_pointer(faulty):
    svg = vl_convert.vegalite_to_svg(blocks(faulty, Figure)["honest-steps"].spec())
    assert svg.count("<path") < 100
