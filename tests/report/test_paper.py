"""The options of an export: the methods and problems shown, their labels, and the width of the column."""

import re
from xml.etree import ElementTree

import pandas as pd
import pytest

from gdbench import InputError, analysis
from gdbench._report.document import Table
from gdbench._report.export_options import OPTIONS, ExportOptions, parse_labels
from gdbench._report.markup import as_latex
from gdbench._report.subset import subset
from gdbench._store.tables import Tables
from tests.analysis.by_hand import results, run, three_by_four, trained


def shown(found, **options):
    return Tables(subset(found._store, ExportOptions.of(**options)))


def words(path):
    return {node.text for node in ElementTree.parse(path).iter()}


def least_points(path):
    """The size of a drawing's smallest text on paper."""
    svg = ElementTree.parse(path).getroot()
    scale = float(svg.get("width")) / float(svg.get("viewBox").split()[2])
    sizes = [float(node.get("font-size").removesuffix("px")) for node in svg.iter() if node.get("font-size")]
    return scale * min(sizes)


def test_a_subset_is_ranked_as_if_nothing_else_had_run():
    chosen = shown(three_by_four(), methods=["b", "c"], problems=["p1", "p3"], labels={"b": "c", "c": "b"})
    alone = results(run("p1", "c", 20), run("p1", "b", 40), run("p3", "c", 30), run("p3", "b", 30))
    pd.testing.assert_frame_equal(analysis.ranking(chosen), analysis.ranking(alone))


def test_a_subset_has_the_order_given_and_keeps_each_entry():
    found = three_by_four()
    chosen = shown(found, methods="a", problems=("p2", "p1"), labels={"a": "A", "b": "not shown"})
    assert chosen.runs["problem"].tolist() == ["p2", "p1"]
    assert chosen.manifest.methods["A"] is found.manifest.methods["a"]
    assert list(found.manifest.methods) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["aa"]}, "Unknown method 'aa'. Did you mean 'a'"),
        ({"problems": ["q"]}, "Unknown problem 'q'"),
        ({"labels": {"q": "Q"}}, "Unknown method or problem 'q'"),
        ({"labels": {"a": "b"}}, "'a' and 'b' would both be shown as 'b'"),
        ({"labels": {"a": " "}}, "is empty"),
        ({"labels": {"a": 1}}, "labels = "),
        ({"methods": []}, "at least 1"),
        ({"width": 240}, "in inches"),
        ({"width": float("nan")}, "in inches"),
    ],
)
def test_bad_options_write_nothing(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        three_by_four().export(tmp_path / "paper", **options)
    assert not (tmp_path / "paper").exists()


def test_labels_on_the_command_line_may_hold_equals_signs():
    known = ["q(dim=2)", "q(dim"]
    assert parse_labels(["q(dim=2)=d=2"], known) == {"q(dim=2)": "d=2"}
    with pytest.raises(InputError, match="NAME=TEXT"):
        parse_labels(["q(dim=2)"], known)


def test_damaged_options_are_not_ignored(tmp_path):
    (tmp_path / OPTIONS).write_text("[1]")
    with pytest.raises(InputError, match="cannot be read"):
        ExportOptions.read(tmp_path)


def test_every_figure_is_as_wide_as_the_column_and_legible(real, tmp_path):
    labels = {"gd": "Gradient descent, with a step of 1/β", "boyd": "../Boyd & 50%"}
    files = real.export(tmp_path, problems=list(real.manifest.problems)[1:], labels=labels, width=3.25)
    for path in files:
        if path.suffix == ".svg":
            assert least_points(path) >= 7, path
        if path.suffix == ".pdf":
            assert re.search(rb"/MediaBox ?\[0 0 234 ", path.read_bytes()), path
    assert set(labels.values()) <= words(tmp_path / "convergence.svg")
    assert (tmp_path / "problems/boyd-50/boyd-50-paths.pdf").exists()
    assert r"../Boyd \& 50\%" in (tmp_path / "passes-to-1e-8.tex").read_text()
    assert ExportOptions.read(tmp_path).labels == labels


def test_each_panel_draws_what_its_problem_is_ranked_by(tmp_path):
    training = trained("net", "m", 0.1, measure="held_out", ends={"held_out": 0.3})
    skipped = run("none", "m", [], "skipped", reason="needs a known beta")
    results(run("p", "m", 5), run("q", "m", 9), training, skipped).export(tmp_path)
    drawn = words(tmp_path / "convergence.svg")
    assert {"p", "q", "net*", "* Held-out loss"} <= drawn
    assert "none" not in drawn
    assert (tmp_path / "final-held-out-loss.tex").exists()


def test_a_table_too_wide_for_the_column_is_cut_into_pieces_that_name_their_rows():
    frame = pd.DataFrame({"Problem": ["first", "second"]} | {f"method-{n:02}": [n, n] for n in range(12)})
    table = Table("costs", "Costs", "", frame)
    assert as_latex(table, "costs").count("first") == 1
    narrow = as_latex(table, "costs", width=3.25)
    assert narrow.count("first") == narrow.count("toprule") == 3
    assert all(narrow.count(heading) == 1 for heading in frame.columns[1:])
