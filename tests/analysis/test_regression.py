import numpy as np
import pandas as pd
import pytest

from gdbench import InputError
from gdbench.analysis.regression import baseline, compare, read_baseline, write_baseline
from tests.analysis.by_hand import results, run, three_by_four

pytestmark = pytest.mark.quick


def gate(old, new, **options):
    return compare(baseline(results(*old)), baseline(results(*new)), **options)


def one(*args, **kwargs):
    return [run("p", "m", *args, **kwargs)]


def held(verdict):
    return one(100, checks={"contraction": verdict})


def tuned(rate, cost, **more):
    return one(cost, tuned=True, settings={"learning_rate": rate}, **more)


def grid(*rates):
    return [run("p", "m", 100, settings={"learning_rate": rate}) for rate in rates]


def unstopped(gaps):
    return one(np.maximum(gaps, 1e-31), "budget", tolerance=0.0)


CRASH = [run("q", "m", [], "error")]
REGRESSIONS = {
    "gradient evaluations went from 100 to 111 (+11%)": (one(100), one(111)),
    "value evaluations went from 100 to 200": (one(100), one(100, evals=2)),
    "from converged to budget": (one(100), one([1, 0.1])),
    "from budget to diverged": (one([1, 0.1]), one([1, np.nan], "diverged")),
    "from converged to skipped": (one(100), one([], "skipped")),
    "from diverged to error": (one([1, np.nan], "diverged"), one([], "error")),
    "final gap went from 1e-06 to 0.0001": (one([1, 1e-6]), one([1, 1e-4])),
    "passes to 1e-08 went from 27 to 54": (unstopped(0.5 ** np.arange(400)), unstopped(0.5 ** (np.arange(400) / 2))),
    "now violated: contraction": (held("held"), held("violated")),
    "held before": (held("held"), held("unresolved")),
    "not confirmed: contraction": (held("held"), held("not_applicable")),
    "the run is missing": (one(100) + one(100, seed=1), one(100)),
    "is missing": (grid(0.1, 0.2), grid(0.1)),
    "a new run, which crashed": (one(100), one(100) + CRASH),
    "now violated: rate": (one(100), [*one(100), run("q", "m", 5, checks={"rate": "violated"})]),
    "a crash in tuning": (tuned(0.1, 50), tuned(0.1, 50) + tuned(9.0, [], status="error", role="tuning")),
    "went from 50 to 80": (tuned(0.1, 50), tuned(0.3, 80)),
    "cannot be compared": (one(100), one(50, tolerance=1e-4)),
}
HARMLESS = {
    "within the threshold": (one(100), one(110)),
    "faster": (one(100), one(50)),
    "now converges": (one([1, 0.1]), one(100)),
    "a violation that was there": (held("violated"), held("violated")),
    "a violation that is gone": (held("violated"), held("held")),
    "a crash that was there": (CRASH, CRASH),
    "the tuned rate moved": (tuned(0.1, 50), tuned(0.3, 50)),
    "1/beta rounds otherwise": (one(9, settings={"step": 0.12345678905}), one(9, settings={"step": 0.12345678904})),
    "a larger grid": (grid(0.1), grid(0.1, 0.2)),
    "a new case": (one(100), [*one(100), run("q", "m", [1, 0.5])]),
    "rounding noise": (one([1, 0], "budget", tolerance=0.0), one([1, 1e-29], "budget", tolerance=0.0)),
}


@pytest.mark.parametrize("words", REGRESSIONS)
def test_regressions(words):
    changes = gate(*REGRESSIONS[words])
    assert changes["regression"].dtype == bool
    assert changes["regression"].sum() == 1
    assert words in changes.loc[changes["regression"], "change"].item()


@pytest.mark.parametrize("case", HARMLESS)
def test_harmless_changes(case):
    assert not gate(*HARMLESS[case])["regression"].any()


def test_the_threshold():
    assert gate(one(100), one(101), threshold=0)["regression"].all()
    assert not gate(one(100), one(150), threshold=0.5)["regression"].any()
    with pytest.raises(InputError, match="threshold"):
        gate(one(100), one(100), threshold=float("nan"))


def test_a_file_reads_back_as_it_was_written(tmp_path):
    path = write_baseline(three_by_four(), tmp_path / "new" / "baseline.csv")
    pd.testing.assert_frame_equal(read_baseline(path), baseline(three_by_four()), check_dtype=False)
    assert set(compare(read_baseline(path), baseline(three_by_four()))["change"]) == {""}
    assert len(path.read_text().splitlines()) == 2 + 12


@pytest.mark.parametrize("name", ["=1+1", "'quoted", 'a,"b"\nc', "NA", "# x", "007", "-x", "Łoj 中"])
def test_any_name_survives_the_file_as_text(tmp_path, name):
    path = write_baseline(results(run(name, name, 5)), tmp_path / "baseline.csv")
    assert read_baseline(path).loc[0, ["problem", "method"]].tolist() == [name, name]
    assert ",=" not in path.read_text(encoding="utf-8")


def test_a_threshold_in_the_file_covers_its_case_and_survives_a_rewrite(tmp_path):
    def both(cost):
        return results(*(run(problem, "m", cost, seed=seed) for problem in "pq" for seed in (0, 1)))

    path = write_baseline(both(100), tmp_path / "baseline.csv")
    # As an editor on Windows would save it.
    path.write_text(path.read_text().replace("\n,p,", "\n0.5,p,", 1), encoding="utf-8-sig", newline="\r\n")
    assert compare(read_baseline(path), baseline(both(140)))["regression"].tolist() == [False, False, True, True]
    write_baseline(both(140), path)
    assert compare(read_baseline(path), baseline(both(200)))["regression"].tolist() == [False, False, True, True]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: "", "not a baseline"),
        (lambda text: text.replace("format 2.", "format 3."), "not a baseline"),
        (lambda text: "\n".join(text.splitlines()[:2]), "needs runs"),
        (lambda text: text[:-20], "line 14"),
        (lambda text: text.replace("converged", "fine", 1), "line 3: 'fine' is not a status"),
        (lambda text: text.replace("\n,p1", "\nhalf,p1", 1), "threshold must be a number"),
        (lambda text: text.replace("\n,p1", "\n-1,p1", 1), "threshold must be a number"),
        (lambda text: text.replace("\n,p2", "\n<<<<<<< HEAD\n,p2", 1), "line 6"),
        (lambda text: text + "\xff", "damaged"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, damage, words):
    path = write_baseline(three_by_four(), tmp_path / "baseline.csv")
    path.write_text(damage(path.read_text()), encoding="latin-1")
    with pytest.raises(InputError, match=words):
        read_baseline(path)


def test_what_is_not_written(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="not a baseline"):
        write_baseline(three_by_four(), notes)
    assert notes.read_text() == "mine"
    with pytest.raises(InputError, match="did not finish"):
        write_baseline(results(*one(5), complete=False), tmp_path / "baseline.csv")
    with pytest.raises(InputError, match="cannot be read"):
        read_baseline(tmp_path / "baseline.csv")
