"""Wall time of each method, alone and without the recorder, by the code that `timing=True` uses."""

import json

import numpy as np
import pytest

import gdbench as gb
from gdbench._checks.options import Options
from gdbench._engine.batch import Batch
from gdbench._engine.engine import Engine
from gdbench._engine.timing import bare_run
from gdbench._runner.resolve import as_problem

cases = pytest.mark.parametrize("problem", ["quadratic_geometric", "logistic_breast_cancer"])
methods = pytest.mark.parametrize(
    "method", ["gd", "exact_line_search", "nesterov_strongly_convex", "optax.momentum", "optax.adam", "optax.lbfgs"]
)


def measure(benchmark, problem, method, **options):
    """Times the run that `gb.run` chooses, and holds the timed run to the same last iterate."""
    problem, method = as_problem(problem), gb.as_method(method)
    results = gb.run(problem, method, **options)
    run = results.runs.query("role == 'final'").iloc[0]
    settings = json.loads(run["settings"])
    traced = tuple(key for key, value in settings.items() if isinstance(value, float))
    batch = Batch(
        problem, method, (), False, Options(run["budget"], 0.0, None, "float64"), traced, settings=[settings], seeds=[0]
    )
    x = benchmark(bare_run(Engine(), batch, run["steps"]))
    assert np.linalg.norm(x - results.solution(run["run"])) <= 1e-3 * np.linalg.norm(problem.start_at(0))
    benchmark.extra_info |= {"steps": int(run["steps"]), "passes": float(run["passes"])}
    return run


@cases
@methods
def test_time_per_step(benchmark, problem, method):
    benchmark.group = f"time for 25 steps on {problem}"
    assert measure(benchmark, problem, method, steps=25, tolerance=0)["steps"] == 25


@cases
@methods
def test_time_to_tolerance(benchmark, problem, method):
    benchmark.group = f"time to a gap of 1e-6 on {problem}"
    assert measure(benchmark, problem, method, steps=10_000, tolerance=1e-6)["status"] == "converged"
