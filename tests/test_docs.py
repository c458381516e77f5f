"""The code in the docs runs. A block whose first line is `# name.ext` is saved as that file."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from gdbench import catalogue, cli, families, methods, suite

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
NAMES = ("methods", "guarantees", "laws", "proofs", "composite", "suites", "architecture")
PAGES = [*sorted(DOCS.glob("how-to/*.md")), *(DOCS / f"{name}.md" for name in NAMES)]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "README.md"], ids=lambda page: page.stem)
@mock.patch.dict(families.FAMILIES)
@mock.patch.dict(methods.BUILT_IN)
def test_page(page, tmp_path, monkeypatch):
    if "import torch" in page.read_text("utf-8"):
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    # The real standard suite takes minutes.
    (tmp_path / "small.toml").write_text('problems = ["boyd"]\nmethods = ["gd"]')
    monkeypatch.setattr(suite, "bundled_suites", lambda: {"standard": tmp_path / "small.toml"})
    names, blocks = {}, re.findall(r"```(python|toml|sh)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    assert blocks
    for language, code in blocks:
        if file := re.match(r"# (\w+\.\w+)\n", code):
            Path(file[1]).write_text(code, "utf-8")
        elif language == "python":
            Path("block.py").write_text(code, "utf-8")
            names = runpy.run_path("block.py", names)
        else:
            for program, *args in map(shlex.split, code.splitlines()):
                if program == "gdbench":
                    assert not cli.app(args, standalone_mode=False)
                elif program == "pytest":
                    subprocess.run([sys.executable, "-m", "pytest", *args], check=True)


def test_the_catalogue_is_up_to_date():
    assert (DOCS / "catalogue.md").read_text("utf-8") == catalogue.guarantee_page() + "\n"


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *DOCS.rglob("*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
