import io
import sys

import pytest

from tests.analysis.by_hand import results, run

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("encoding", "name"),
    [("ascii", r"beta\u4e2d+"), ("cp437", r"beta\u4e2d+"), ("cp1252", r"beta\u4e2d†"), ("utf-8", "β中†")],
)
def test_results_print_on_any_console(monkeypatch, encoding, name):
    found = results(run("p", "β中", 5, knows="beta"), run("p", "slow", 9), run("p", "stuck", [1, 0.5]))
    console = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    monkeypatch.setattr(sys, "stdout", console)
    print(found)
    assert name in console.buffer.getvalue().decode(encoding)


def test_results_have_a_repr_without_a_console(monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    assert "β" in repr(results(run("p", "β", 5)))
