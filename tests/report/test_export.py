import csv
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from gdbench import InputError
from gdbench._report.document import Section, Table, walk
from gdbench._report.export import export_files
from gdbench._report.export_folder import RECORD, write_files
from gdbench._report.export_options import OPTIONS
from gdbench._report.page import document
from tests.analysis.by_hand import results, run


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("exports") / "paper"


@pytest.fixture(scope="module")
def files(hostile, folder):
    return hostile.export(folder)


def write_exports(blocks, folder, width=None):
    return write_files(folder, export_files(blocks, width=width))


def tables_only(*tables):
    return [Section("", tables)]


def test_every_file_is_in_the_folder_under_a_plain_name(files, folder):
    found = [path for path in folder.parent.rglob("*") if path.is_file()]
    assert sorted([*files, folder / RECORD, folder / OPTIONS]) == sorted(found)
    for path in files:
        assert re.fullmatch(r"(\w[\w-]*/)*\w[\w-]*\.[a-z]+", path.relative_to(folder).as_posix(), re.ASCII)
    assert {path.suffix for path in files if path.stem == "ranking"} == {".pdf", ".svg", ".tex", ".md", ".csv"}


def test_what_a_paper_needs_is_on_top(files, folder):
    on_top = {path.stem for path in files if path.parent == folder} - {"head-to-head"}
    assert on_top == {"convergence", "ranking", "performance-profile", "passes-to-1e-8", "captions"}
    assert {folder / "figures/data-profile.pdf", folder / "problems/red/red-results.csv"} <= set(files)
    assert "`problems/red/red-steps`" in (folder / "captions.md").read_text(encoding="utf-8")


def test_tables_are_sorted_by_their_names_and_sections(tmp_path):
    def table(name):
        return Table(name, "", "", pd.DataFrame({"n": [1]}))

    problems = [Section(name, [table(f"{name}-results")]) for name in ("head-to-head", "aux")]
    sections = [*tables_only(table("head-to-head-gd"), table("head-to-head"), table("tuning")), *problems]
    files = write_exports(sections, tmp_path)
    assert {path.relative_to(tmp_path).as_posix() for path in files if path.suffix == ".md"} == {
        "head-to-head.md",
        "head-to-head/head-to-head-gd.md",
        "tables/tuning.md",
        "problems/head-to-head/head-to-head-results.md",
        "problems/aux-2/aux-results.md",
    }


def test_names_that_look_alike_get_files_of_their_own(tmp_path):
    names = ["a/b", "A b", "a-b-2", "中", "文", "x" * 999]
    files = write_exports(tables_only(*(Table(name, "", "", pd.DataFrame({"n": [1]})) for name in names)), tmp_path)
    assert len(list(tmp_path.glob("tables/*"))) == len(files) == 3 * len(names)


def test_figures_are_drawn_with_their_names_as_text(files, folder, hostile_names):
    assert all(path.read_bytes().startswith(b"%PDF") for path in files if path.suffix == ".pdf")
    drawings = {path.stem: ElementTree.parse(path) for path in files if path.suffix == ".svg"}
    assert not any(node.tag.endswith(("script", "img")) for svg in drawings.values() for node in svg.iter())
    assert set(hostile_names[2:]) <= {node.text for node in drawings["performance-profile"].iter()}
    assert set(hostile_names[2:]) <= {node.text for node in drawings["convergence"].iter()}


def test_csv_has_numbers_in_full_and_no_formula(files, folder):
    for path in (path for path in files if path.suffix == ".csv"):
        with path.open(encoding="utf-8", newline="") as file:
            assert not any(cell.startswith("=") for row in csv.reader(file) for cell in row)
    costs = pd.read_csv(folder / "passes-to-1e-8.csv").set_index(["problem", "method"])["cost"]
    assert costs["'=1+1", "a_b & 50%"] == 5 + 3 * 2 + 3


def test_markdown_renders_names_as_they_are(files, folder, hostile_names):
    tokens = MarkdownIt().enable("table").parse((folder / "ranking.md").read_text(encoding="utf-8"))
    cells = [token.children for token in tokens if token.type == "inline"][1:]
    assert {part.type for cell in cells for part in cell} == {"text"}
    assert set(hostile_names) <= {"".join(part.content for part in cell) for cell in cells}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex was not found")
@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_latex_compiles(files, real, tmp_path, packages):
    long = Table("long", "Long", "--", pd.DataFrame({"*": ["[x]", "*y", "\x00"] * 500}))
    tables = [block for block in walk(document(real)[1]) if isinstance(block, Table)]
    paths = [*files, *write_exports(tables_only(long, *tables), tmp_path / "more")]
    paths += write_exports(tables_only(*tables), tmp_path / "narrow", width=3.25)
    inputs = "".join(f"\\input{{{path.as_posix()}}}\\clearpage\n" for path in paths if path.suffix == ".tex")
    source = f"\\documentclass{{article}}\\usepackage{{{packages}}}\\begin{{document}}\n{inputs}\\end{{document}}"
    (tmp_path / "paper.tex").write_text(source)
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    assert "graphicx" not in packages or "Overfull" not in done.stdout


def test_latex_escapes(files, folder):
    text = (folder / "ranking.tex").read_text(encoding="ascii")
    assert r"a\_b \& 50\%" in text
    assert r"\L{}ojasiewicz $\beta$ \'{e} {[}U+4E2D{]}" in text


def test_a_folder_that_cannot_be_made_is_bad_input(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot be written"):
        results(run("p", "m", 5)).export(tmp_path / "file")
