"""The code in the docs runs, and prints what the docs say. docs/architecture.md has the rules for blocks."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from gdbench import catalogue, cli, families, methods, suite
from gdbench.guarantees import AUDITS, GUARANTEES

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
TEXTS = {
    page.relative_to(ROOT).as_posix(): page.read_text("utf-8")
    for page in [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
}
BLOCKS = {page: re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE) for page, text in TEXTS.items()}
# These groups take about equally long. An ordinary run takes one of them, and every page that is in none.
SLOW = [("ci",), ("csv", "composite"), ("frameworks", "paper"), ("model", "guarantees"), ("learning", "teaching")]


def run_commands(code):
    for program, *args in filter(None, (shlex.split(line, comments=True) for line in code.splitlines())):
        if program == "gdbench":
            assert not cli.app(args, standalone_mode=False)
        elif program == "pytest":
            subprocess.run([sys.executable, "-m", "pytest", *args], check=True)
        else:
            assert (program, *args[:2]) == ("python3", "-m", "venv"), "only the installs are left to CI and nox"


def assert_shown(pasted, output):
    """Each pasted line is a line of the output, in order. Spacing is free, and … stands for any text."""
    printed = (" ".join(line.split()) for line in output.splitlines())
    for line in filter(None, (" ".join(line.split()) for line in pasted.splitlines())):
        pattern = re.compile(".*".join(map(re.escape, line.split("…"))))
        assert any(map(pattern.fullmatch, printed)), f"{line!r} is not in:\n{output}"


@pytest.mark.parametrize("page", [page for page in BLOCKS if BLOCKS[page]], ids=lambda page: Path(page).stem)
@mock.patch.dict(families.FAMILIES)
@mock.patch.dict(methods.BUILT_IN)
def test_page(page, tmp_path, monkeypatch, capsys, skip_unless_sampled):
    for group in SLOW:
        if Path(page).stem in group:
            skip_unless_sampled(group, SLOW, 1)
    for extra in re.findall(r"^(?:import|from) (torch|distributed)\b", TEXTS[page], re.MULTILINE):
        pytest.importorskip(extra)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    # The real standard suite takes minutes.
    (tmp_path / "small.toml").write_text('problems = ["boyd"]\nmethods = ["gd"]\nsteps = 100')
    monkeypatch.setattr(suite, "bundled_suites", lambda: {"standard": tmp_path / "small.toml"})
    names, output = {}, ""
    for language, code in BLOCKS[page]:
        if file := re.match(r"# (\w+\.\w+)\n", code):
            Path(file[1]).write_text(code, "utf-8")
        elif language == "python":
            Path("block.py").write_text(code, "utf-8")
            names = runpy.run_path("block.py", names)
        elif language == "sh":
            run_commands(code)
        elif language == "text":
            assert_shown(code, output)
        else:
            assert language in ("csv", "latex"), f"nothing runs this block:\n{code}"
        output = capsys.readouterr().out


def test_the_catalogue_is_up_to_date():
    assert TEXTS["docs/catalogue.md"] == catalogue.guarantee_page() + "\n"


def test_the_readme_counts_the_guarantees():
    assert f"{len(GUARANTEES) - len(AUDITS)} inequalities" in TEXTS["README.md"]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    for page, text in TEXTS.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            linked = (ROOT / page).parent / target if target else ROOT / page
            assert linked.exists(), f"{page} links to {target}"
            assert not anchor or anchor in anchors(linked), f"{page} links to {target}#{anchor}"
