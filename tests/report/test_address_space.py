"""Reports and exports under `ulimit -v`, which is far less than V8 reserves."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")

SCRIPT = """
import resource, sys
from pathlib import Path

folder, kind = Path(sys.argv[1]), sys.argv[2]
limit = 6 * 2**30
resource.setrlimit(resource.RLIMIT_AS, (limit, limit if kind == "hard" else resource.RLIM_INFINITY))

from gdbench import InputError
from tests.analysis.by_hand import results, run

found = results(run("p", "m", 5))
if kind == "hard":
    found.report(folder / "report.html")
try:
    found.export(folder / "export")
except InputError as error:
    print(error)
"""


def under_limit(folder, kind):
    command = [sys.executable, "-c", SCRIPT, folder, kind]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_under_a_hard_limit_the_report_works_and_the_export_says_why_it_cannot(tmp_path):
    assert under_limit(tmp_path, "hard").startswith("Figures cannot be exported under `ulimit -v` of 6.0 GiB")
    assert "window.vegaEmbed" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert not (tmp_path / "export").exists()


def test_under_a_soft_limit_the_export_works(tmp_path):
    assert under_limit(tmp_path, "soft") == ""
    assert (tmp_path / "export/problems/p/p-steps.pdf").read_bytes().startswith(b"%PDF")
