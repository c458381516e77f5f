import numpy as np
import pytest

import gdbench as gb
from tests.analysis.by_hand import results, run

FAILS = [1, 0.5]
COSTS = {"a": (10, 40), "b": (20, 5), "c": (7, 7), "d": (3, FAILS), "e": (FAILS, FAILS), "f": (8, 64)}


@pytest.mark.quick
def test_wins_losses_and_ratios():
    found = results(
        *(run(p, method, cost) for p, pair in COSTS.items() for method, cost in zip(["mine", "it"], pair, strict=True))
    )
    duels = gb.analysis.head_to_head(found, "mine")
    assert duels["outcome"].tolist() == ["win", "loss", "tie", "win", "neither", "win"]
    np.testing.assert_equal(duels["ratio"].to_numpy(), [4, 0.25, 1, np.inf, np.nan, 8])
    totals = gb.analysis.head_to_head_totals(found, "mine").iloc[0]
    assert totals[["baseline", "wins", "losses", "ties", "compared"]].tolist() == ["it", 3, 1, 1, 4]
    assert 0.25 <= totals["low"] < totals["ratio"] == pytest.approx(8**0.25)
    assert totals["ratio"] < totals["high"] <= 8
    with pytest.raises(gb.InputError, match="Did you mean 'mine'"):
        gb.analysis.head_to_head(found, "mien")


def test_the_summary_and_the_saved_page_lead_with_an_added_method(tmp_path):
    (tmp_path / "suite.toml").write_text('problems = ["boyd"]\nmethods = ["cg", "nesterov"]')
    gb.run_suite(tmp_path / "suite.toml", methods=["gd"], out=tmp_path / "out")
    saved = gb.load(tmp_path / "out")
    page = saved.report(tmp_path / "report.html").read_text("utf-8")
    for text in (str(saved), page):
        assert text.index("How did gd do?") < text.index("Which method won?")
        assert "Rank 3 of 3" in text
