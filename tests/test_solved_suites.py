"""Every "solved" in the bundled suites is confirmed from the final iterate, without gdbench's engine or analyses.

The default is a few problems of each suite. `--full` (nox -s stress) runs both whole.
"""

import jax
import pytest

import gdbench as gb
from gdbench.suite import Suite

QUICK = {"standard": ["wood", "cauchy_diabetes"], "mgh": ["meyer", "jennrich_sampson"]}


def value_at(problem, x):
    data = () if problem.data is None else (jax.tree.map(jax.numpy.array, problem.data),)
    return float(problem.loss(problem.layout.unflatten(jax.numpy.array(x)), *data))


@pytest.mark.parametrize("name", QUICK)
def test_every_solved_run_ends_near_the_minimum(name, full, record_property):
    suite = Suite.read(name)
    problems = {problem.name: problem for problem in suite.problems() if full or problem.name in QUICK[name]}
    methods = suite.methods() if full else ["armijo", "optax.adam", "optax.lbfgs"]
    results = gb.run(problems.values(), methods, **suite.options)
    sound = results.runs.query("status in ('converged', 'budget')")
    lowest = results.steps_of(sound["run"]).groupby("run")["value"].min().groupby(sound["problem"]).min()
    solved = results.runs.loc[gb.analysis.run_costs(results).query("cost < inf")["run"]]
    assert len(solved) >= len(problems)
    with jax.enable_x64(True):
        for run in solved.itertuples():
            problem = problems[run.problem]
            minimum = lowest[run.problem] if problem.f_star is None else problem.f_star
            start, end = value_at(problem, problem.start_at(run.seed)), value_at(problem, results.solution(run.run))
            assert end - minimum <= suite.options["tolerance"] * (start - minimum), f"{run.method} on {run.problem}"
    record_property("confirmed", len(solved))
