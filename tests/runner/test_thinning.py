import numpy as np
import pandas as pd
import pytest

import gdbench as gb
from gdbench._checks.options import Options
from gdbench._core.facts import Facts
from gdbench._core.outcomes import Role
from gdbench._core.records import BatchResult
from gdbench._runner.thinning import thinned
from gdbench._runner.tuning import scoring_columns
from gdbench.analysis import scoring
from gdbench.analysis.cost import scored
from tests.analysis.by_hand import run

STEPS = 300
TARGET = 3e-5


def random_trial(rng, solved_by, tolerance):
    """A bumpy fall to a floor, at one or two passes a step. Gives its row and its steps."""
    k = np.arange(STEPS + 1)
    bumps = np.exp(rng.choice([0, 1]) * rng.normal(size=k.size))
    gaps = np.exp(-rng.uniform(0.02, 0.2) * k) * bumps + rng.choice([0, 1e-6, 1e-2])
    part = run(
        "p",
        "m",
        gaps,
        "budget",
        evals=rng.choice([1, 2]),
        solved_by=solved_by,
        f_star=np.nan if solved_by == "lowest" else 0.0,
        gap_error=rng.choice([0, 1e-6]),
        tolerance=tolerance,
        allowance=STEPS,
    )
    (row,) = part.rows()
    return row, part.steps_of(0)


def score_beside_rival(row, steps, facts, level, lowest, passes):
    rival = row._replace(lowest=lowest, passes=passes)
    together = np.zeros(2, int)
    runs = scoring.as_runs(scoring_columns([row, rival]), scoring.Constants.of([facts], together), together, together)
    curves = scoring.Curves(together[:1], together[:1], steps | {"passes": steps["value_evals"]})
    return scoring.score(runs.take(together[:1]), [level], lambda positions: [curves] * len(positions))


@pytest.mark.parametrize("tolerance", [0.0, TARGET, 0.05])
@pytest.mark.parametrize("pl", [None, 2.0])
@pytest.mark.parametrize("solved_by", ["gap", "gradient", "lowest"])
def test_a_trial_scores_the_same_beside_any_rival_and_never_better_at_another_tolerance(solved_by, pl, tolerance):
    rng = np.random.default_rng(0)
    facts = Facts(5, pl=pl)
    options = Options(STEPS, tolerance, None, "float64")
    exact_levels = [options.target] if solved_by == "lowest" else [options.target, 1e-2]
    for _ in range(15):
        row, steps = random_trial(rng, solved_by, tolerance)
        kept = thinned(BatchResult([], [], steps), [row], facts, options).steps
        for below in (0, 0.3, 0.9, 100):
            rival = (row.lowest - below * options.target, rng.integers(STEPS, 2 * STEPS))
            for level in (*exact_levels, 7e-3):
                whole = score_beside_rival(row, steps, facts, level, *rival)
                thin = score_beside_rival(row, kept, facts, level, *rival)
                assert thin.cost >= whole.cost
                if level in exact_levels:
                    np.testing.assert_equal(thin, whole)


def tuned(**options):
    unknown_minimum = gb.Problem(lambda x: (x**2 * np.arange(1, 4)).sum() + 1, np.ones(3), name="bowl")
    return gb.run(["boyd", unknown_minimum], "optax.sgd", steps=STEPS, tolerance=TARGET, **options)


def test_only_the_steps_of_trials_differ_from_a_run_that_keeps_every_step():
    whole = tuned(record_every=1)
    thin = tuned()
    finals = whole.runs.query("role == 'final'")["run"]
    assert len(whole.steps) == (whole.runs["steps"] + 1).sum()
    assert len(thin.steps) < len(whole.steps) / 4
    assert thin.steps.groupby("run")["step"].max().tolist() == thin.runs["steps"].tolist()
    pd.testing.assert_frame_equal(thin.steps_of(finals), whole.steps_of(finals))
    pd.testing.assert_frame_equal(thin.checks, whole.checks)
    pd.testing.assert_frame_equal(scored(thin, Role.TUNING), scored(whole, Role.TUNING), check_exact=True)
    for number in whole.runs["run"]:
        np.testing.assert_equal(thin.solution(number), whole.solution(number))


def test_a_folder_that_is_continued_with_more_trials_has_the_tables_of_a_fresh_run(tmp_path):
    tuned(out=tmp_path, trials=12)
    tuned(out=tmp_path)
    files = set(tmp_path.glob("parts/*"))
    fresh = tuned()
    for found in (tuned(out=tmp_path), gb.load(tmp_path)):
        for table in ("runs", "steps", "checks"):
            pd.testing.assert_frame_equal(getattr(found, table), getattr(fresh, table), check_exact=True)
    assert set(tmp_path.glob("parts/*")) == files


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_saving_changes_no_number_and_no_type(tmp_path, dtype):
    problem = gb.Problem(lambda x: x @ x, np.ones(3), monitors={"layer.0 norm": lambda x: abs(x).sum()})
    results = gb.run(problem, "optax.sgd", steps=20, dtype=dtype, out=tmp_path)
    loaded = gb.load(tmp_path)
    pd.testing.assert_frame_equal(loaded.steps, results.steps, check_exact=True)
    np.testing.assert_array_equal(loaded.solution(0), results.solution(0), strict=True)
