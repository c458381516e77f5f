"""The analyses and the gate, on runs that are compared by where they end."""

import numpy as np
import pytest

from gdbench import analysis
from gdbench.analysis.regression import baseline, compare, read_baseline, write_baseline
from tests.analysis.by_hand import results, run, trained

pytestmark = pytest.mark.quick


def gaps(*ends, **columns):
    return [trained("p", "m", gap, seed=seed, **columns) for seed, gap in enumerate(ends)]


def recorded(column, *ends, measure=None, gap=0.01):
    measure = measure or column
    return [trained("p", "m", gap, seed=seed, measure=measure, ends={column: end}) for seed, end in enumerate(ends)]


def exact(held_out):
    return [run("p", "m", [1, 1e-9], measure="held_out", solved_by="gap", recorded={"held_out": [1, held_out]})]


def losses(*ends):
    return gaps(*ends, f_star=np.nan, solved_by="lowest", measure="gradient")


REGRESSIONS = {
    "final gap went from 0.001 to 0.02": (gaps(1e-3, 2e-3, 1.5e-3), gaps(2e-2, 3e-2, 2e-2)),
    "final held_out went from 0.3 to 0.4": (recorded("held_out", 0.3, 0.31), recorded("held_out", 0.4, 0.41)),
    "final held_out went from 0.02 to 54": (
        recorded("held_out", 0.02, 0.021, 0.022, measure="gap"),
        recorded("held_out", 54, 0.021, 0.022, measure="gap"),
    ),
    "final accuracy went from 0.95 to 0.9": (recorded("accuracy", 0.95), recorded("accuracy", 0.9)),
    "final bound went from -2 to -1": (recorded("bound", -2), recorded("bound", -1)),
    "final loss went from 0.1 to 0.2": (losses(0.1), losses(0.2)),
    "final held_out went from 0.2 to 0.5": (exact(0.2), exact(0.5)),
    "no longer finite": (recorded("held_out", 0.3), recorded("held_out", np.nan)),
    "from budget to diverged": (gaps(0.1), gaps(10, status="diverged")),
}
HARMLESS = {
    "other draws": (gaps(1e-3, 4e-3, 2e-3), gaps(5e-3, 1e-3, 3e-3)),
    "luck at the tolerance": (gaps(0.9e-8), gaps(1.1e-8)),
    "within the threshold": (recorded("held_out", 0.3), recorded("held_out", 0.31)),
    "a higher accuracy": (recorded("accuracy", 0.8), recorded("accuracy", 0.95)),
    "one row in two hundred": (recorded("accuracy", 1.0), recorded("accuracy", 0.995)),
    "a better measure with a worse gap": (recorded("held_out", 0.4, gap=1e-6), recorded("held_out", 0.3, gap=0.1)),
    "rounding": (recorded("residual", 1e-16), recorded("residual", 1e-15)),
}


@pytest.mark.parametrize("words", REGRESSIONS)
def test_a_worse_end_is_a_regression(words, tmp_path):
    old, new = (results(*runs) for runs in REGRESSIONS[words])
    changes = compare(read_baseline(write_baseline(old, tmp_path / "old.csv")), baseline(new))
    assert changes["regression"][0]
    assert words in changes["change"][0]


@pytest.mark.parametrize("case", HARMLESS)
def test_noise_is_no_regression(case):
    old, new = (baseline(results(*runs)) for runs in HARMLESS[case])
    assert not compare(old, new)["regression"].any()


def test_a_baseline_of_format_1_still_gates(tmp_path):
    path = tmp_path / "baseline.csv"
    path.write_text(
        "# gdbench baseline, format 1. To allow one case another threshold, put it before the first comma "
        "of its line.\n"
        "threshold,problem,method,settings,seed,status,value_evals,grad_evals,cost,reached,budget,measure,tolerance,"
        "held,violated\n0.2,p,m,,0,budget,4,4,inf,0.001,4,gap,1e-08,,\n"
    )
    assert compare(read_baseline(path), baseline(results(*gaps(1e-3))))["change"].tolist() == [""]
    assert compare(read_baseline(path), baseline(results(*gaps(0.1))))["regression"].all()
    assert read_baseline(write_baseline(results(*gaps(0.1)), path))["threshold"].tolist() == [0.2]


def test_sensitivity_reads_the_end_on_the_tuning_half():
    def trial(rate, seen, role="tuning"):
        ends = {"tuning_held_out": seen, "held_out": 9}
        settings = {"learning_rate": rate}
        return trained("p", "m", 0.1, measure="held_out", ends=ends, settings=settings, tuned=True, role=role)

    found = results(trial(0.01, 0.4), trial(0.1, 0.2), trial(0.5, 0.21), trial(1.0, 0.3), trial(0.1, 0.2, "final"))
    assert analysis.sensitivity(found)["shortfall"].tolist() == pytest.approx([0.4, 0.2, 0.21, 0.3])
    assert analysis.tuning_cost(found)["window"].item() == pytest.approx(5)


def test_a_stochastic_run_has_no_rate():
    assert analysis.final_rates(results(*gaps(1e-9))).empty
