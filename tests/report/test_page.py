"""What the report says and draws, read from its document."""

import subprocess
import sys
from types import SimpleNamespace

import altair as alt
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import gdbench as gb
from gdbench._core.records import Surface
from gdbench._report import curves
from gdbench._report.document import Figure, Section, Table, walk, write_page
from gdbench._report.page import document
from gdbench._report.step_figures import removed_shares
from gdbench._report.text import number
from gdbench._report.vega import scripts
from tests.analysis.by_hand import results, run, three_by_four


def blocks(found, kind):
    return {block.name: block for block in walk(document(found)[1]) if isinstance(block, kind)}


def y_domain(figure):
    return figure.chart["layer"][-1]["encoding"]["y"]["scale"]["domain"]


def test_the_verdicts_come_first_and_every_kind_of_figure_follows(real):
    assert [section.title for section in document(real)[1]][:3] == ["Summary", "Verdicts", "Profiles and costs"]
    figures = blocks(real, Figure)
    each = ["evaluations", "steps", "time", "contraction", "paths", "learning-rate-cost"]
    overall = ["ranking", "performance-profile", "data-profile", "predicted-steps", "final-rate"]
    assert {*overall, *(f"boyd-{kind}" for kind in each)} <= set(figures)
    assert {"quadratic(dim=8, condition=10)-spectrum", "rate-against-condition-quadratic(dim=8)"} <= set(figures)
    assert all(figure.caption.endswith(".") for figure in figures.values())
    assert {"ranking", "verdicts", "tuning", "provenance"} <= set(blocks(real, Table))


def test_charts_meet_the_vega_lite_schema(real):
    kinds = {figure.title: figure for figure in blocks(real, Figure).values()}
    for figure in kinds.values():
        alt.LayerChart.validate(figure.chart | {"config": figure.spec()["config"]})


def test_a_method_keeps_one_colour(real):
    seen = set()
    for figure in blocks(real, Figure).values():
        for layer in figure.chart["layer"]:
            scale = layer["encoding"].get("color", {}).get("scale", {"domain": [], "range": []})
            seen |= set(zip(scale["domain"], scale["range"], strict=True))
    assert len(seen) == len({colour for _, colour in seen}) == 2


def test_boyds_problem_is_drawn_with_its_closed_forms(real):
    # At the step 1/10 the second coordinate is 0 after one step, and the first shrinks by 0.9 at each.
    figures = blocks(real, Figure)
    lines = figures["boyd-steps"].data["lines"].query("method == 'gd' and x > 0")
    assert lines["y"].to_numpy() == pytest.approx(50 / 55 * 0.81 ** lines["x"].to_numpy())
    late = lines[lines["x"] > 30]
    assert late["bound"].to_numpy() == pytest.approx(0.81 ** late["x"].to_numpy())
    contraction = figures["boyd-contraction"].data
    assert contraction["promised"]["y"].tolist() == pytest.approx([0.19, 0.19])
    assert contraction["lines"]["y"][1:].to_numpy() == pytest.approx(0.19)


def test_compilation_is_not_shown_as_run_time(real):
    # Compiling takes a tenth of a second at least, and 87 steps in two dimensions some microseconds.
    assert 0 < blocks(real, Figure)["boyd-time"].data["lines"]["x"].max() < 0.01


def test_tables_and_charts_show_the_same_failures():
    tables, figures = blocks(three_by_four(), Table), blocks(three_by_four(), Figure)
    ranking = tables["ranking"].frame.set_index("Method")
    assert ranking["Solved"].to_dict() == {"a": "2/3", "b": "3/4", "c": "2/4"}
    assert ranking["Unsolved"].tolist() == ["1 out of steps", "1 out of steps, 1 skipped", "1 diverged, 1 crashed"]
    assert tables["passes-to-1e-8"].cells == [
        ["p1", "20", "10", "40"],
        ["p2", "20", "40", "diverged"],
        ["p3", "30", "skipped", "30"],
        ["p4", "–", "–", "crashed"],
    ]
    for name in ("performance-profile", "data-profile"):
        assert figures[name].data["ends"]["y"].tolist() == [2 / 3, 0.75, 0.5]
    assert figures["p2-steps"].data["failed"]["method"].tolist() == ["c"]
    assert "Did not run: a." in figures["p3-steps"].caption
    assert tables["failures"].frame["Evidence"].tolist() == ["boom"]


def test_provenance_lists_what_computed_the_runs():
    versions = ["jax 1, cpu", "jax 2, H100", "jax 1, cpu", ""]
    found = results(*(run("p", "m", 5, seed=seed, versions=each) for seed, each in enumerate(versions)))
    assert blocks(found, Table)["provenance"].cells[-3:] == [
        ["Computed 2 runs", "jax 1, cpu"],
        ["Computed 1 run", "jax 2, H100"],
        ["Computed 1 run", "not recorded"],
    ]


def test_a_failed_seed_stays_in_the_median_curve():
    seeds = [run("p", "m", [1, 0.1, 0.01, end], seed=seed) for seed, end in enumerate([1e-3, 1e-5])]
    figure = blocks(results(*seeds, run("p", "m", [1, np.nan], "diverged", seed=2)), Figure)["p-steps"]
    assert figure.data["lines"]["y"].iloc[-1] == pytest.approx(1e-3)
    assert len(figure.data["failed"]) == 1


def test_an_estimated_minimum_draws_no_plunge():
    # The true gap halves at each step, and the estimate is a thousandth too high.
    gaps = 0.5 ** np.arange(11) - 1e-3
    figure = blocks(results(run("p", "m", gaps), problems={"p": {"f_star_source": "estimated"}}), Figure)["p-steps"]
    assert "only an estimate" in figure.caption
    assert figure.data["lines"]["y"].min() > 1e-3


@pytest.mark.parametrize("minimum", [0.0, 1000.0])
def test_a_gap_that_rounds_to_zero_draws_no_plunge(minimum):
    # The gap shrinks by 0.81 at every step until adding 1,000 rounds it away.
    def loss(x):
        return (jnp.sum(x**2) / 2 + 1000.0) - (1000.0 - minimum)

    problem = gb.Problem(loss, [30.0], name="p", beta=10.0, mu=1.0, f_star=minimum)
    figures = blocks(gb.run(problem, "gd", steps=250, tolerance=0), Figure)
    drawn = figures["p-steps"].data["lines"]["y"].to_numpy()
    assert 1e-16 < y_domain(figures["p-steps"])[0] < 1e-13
    assert (drawn[1:] / drawn[:-1]).min() > 0.5
    assert figures["p-contraction"].data["lines"]["y"].to_numpy() == pytest.approx(0.19, rel=0.01)


def test_thinning_keeps_the_one_step_that_breaks_the_contraction():
    gaps = 0.999 ** np.arange(9000)
    gaps[7777] = gaps[7776]
    row = SimpleNamespace(dtype="float64")
    history = {"gap": gaps, "step": np.arange(9000)}
    drawn = removed_shares(curves.Run(row, history, gaps, gaps), 1e-3, 0, 50)
    assert len(drawn["x"]) <= 51
    assert (drawn["x"][drawn["y"].argmin()], drawn["y"].min()) == (7776, 0)  # The step from x_7776 to x_7777.


def test_contours_of_a_bowl_are_circles():
    axis = np.linspace(-1, 1, 48)
    segments = curves.contours(Surface(axis, axis, axis**2 + axis[:, None] ** 2))
    assert len(segments) > 500
    radii = np.hypot(segments["x1"], segments["x2"]), np.hypot(segments["u1"], segments["u2"])
    assert radii[0].to_numpy() == pytest.approx(radii[1].to_numpy(), abs=0.005)


@pytest.mark.parametrize(
    ("found", "words"),
    [
        (results(complete=False), "did not finish"),
        (results(run("p", "a", 5), run("q", "b", 5), complete=False), "the runs of the call before it"),
        (results(run("p", "a", [], "skipped", reason="needs a quadratic")), "needs a quadratic"),
        (results(run("p", "a", [], "error", reason="boom"), run("p", "b", [1, np.inf], "diverged")), "boom"),
        (results(*(run("p", name, [0], "converged", progress=0.0) for name in "ab")), "A tie"),
        (results(run("p", "a", [1, 0]), run("p", "b", [1, 1]), run("q", "a", [1, 0]), run("q", "b", 1)), "2 of 2"),
    ],
)
def test_odd_results_still_report(tmp_path, found, words):
    assert words in found.report(tmp_path / "report.html").read_text(encoding="utf-8")
    assert repr(found)


def test_fifty_problems_and_twelve_methods_fit_in_ten_megabytes(tmp_path):
    random = np.random.default_rng(0)
    runs = [
        run(f"problem {p}", f"method {m}", np.exp(-random.random(300).cumsum() / 20), seed=seed)
        for p in range(50)
        for m in range(12)
        for seed in range(2)
    ]
    assert results(*runs).report(tmp_path / "report.html").stat().st_size < 10e6


def test_a_page_takes_altair_charts(tmp_path):
    chart = alt.Chart(pd.DataFrame({"m": [1, 2], "gap": [0.125, 0.25]})).mark_line().encode(x="m", y="gap")
    path = write_page("T", [Section("S", [Figure("f", "F", "How to read it.", chart)])], tmp_path / "page.html")
    assert '{"m":1,"gap":0.125}' in path.read_text(encoding="utf-8")


def test_a_path_that_cannot_be_written_is_bad_input(tmp_path):
    with pytest.raises(gb.InputError, match="cannot be written"):
        three_by_four().report(tmp_path)


def test_reporting_imports_neither_jax_nor_altair():
    code = (
        "import sys, gdbench.results, gdbench._report.summary, gdbench._report.export, gdbench.analysis.regression;"
        "assert not {'jax', 'altair', 'vl_convert'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_numbers():
    values = {1e-8: "1e-8", 1e-10: "1e-10", 1.5e-4: "1.5e-4", 0.25: "0.25", 100.0: "100", 999.7: "1,000", 2e20: "2e20"}
    assert {value: number(value) for value in values} == values


def test_the_bundler_is_silent_when_its_parent_dies():
    started = "while not psutil.Process().children(): pass"
    code = f"import os, psutil\nfrom gdbench._report.vega import scripts\nscripts()\n{started}\nos._exit(0)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=120).stderr == b""


def test_a_bundler_that_fails_says_why(tmp_path, monkeypatch):
    (tmp_path / "vl_convert.py").write_text("raise ImportError('no such symbol')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(OSError, match="no such symbol"):
        scripts.__wrapped__().result()
