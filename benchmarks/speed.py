"""gdbench beside its baselines, in one run, with equal results asserted. Name cases to run only those."""

import compileall
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np
import optax
import pandas as pd

import gdbench as gb
from benchmarks import handwritten, ours, workloads
from benchmarks.workloads import WORKLOADS
from gdbench._runner.resolve import as_problem

ROOT = Path(__file__).parents[1]
REPEATS = int(os.environ.get("REPEATS", 3))


def timed(function):
    begun = time.perf_counter()
    result = function()
    return time.perf_counter() - begun, result


def process(*args, **variables):
    environment = os.environ | {"PYTHONPATH": str(ROOT), **variables}
    command = [sys.executable, "-m", *map(str, args)]
    return timed(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=environment))[0]


def assert_equal(results, curves):
    """The same values at the first steps of every run, and the same last value wherever the run converged.

    Runs with too large a step are chaotic, so two roundings of them soon part.
    """
    for (problem, method), runs in results.runs.groupby(["problem", "method"]):
        values = curves[f"{problem} {method}"][0]
        steps = results.steps_of(runs["run"]).query("step <= 3")
        theirs = values[steps["run"] - runs["run"].min(), steps["step"]]
        np.testing.assert_allclose(steps["value"], theirs, rtol=1e-9)
        settled = (runs["status"] == "converged").to_numpy() | (method == "sgd") & (runs["learning_rate"] <= 1)
        last = values[np.arange(len(runs)), runs["steps"]]
        np.testing.assert_allclose(runs["value"][settled], last[settled], rtol=1e-6, atol=1e-6 * values[:, 0].max())


def whole_process(name, folder):
    theirs, mine = [], []
    for repeat in range(REPEATS):
        theirs.append(process("benchmarks.handwritten", name, folder / "curves.npz"))
        mine.append(process("benchmarks.ours", name, folder / str(repeat)))
    assert_equal(gb.load(folder / "0"), np.load(folder / "curves.npz"))
    return "hand-written", min(theirs), min(mine)


def training(name, folder):
    """Chaos parts two roundings of a network's run, so those agree only roughly."""
    theirs, mine = [], []
    for repeat in range(REPEATS):
        theirs.append(process("benchmarks.training", name, folder / "curves.npy"))
        mine.append(process("benchmarks.ours", name, folder / str(repeat)))
    ends = np.load(folder / "curves.npy")[:, :, -1].T.ravel()
    np.testing.assert_allclose(gb.load(folder / "0").runs["value"], ends, rtol=1e-8 if name == "epochs" else 0.02)
    return "hand-written", min(theirs), min(mine)


def best_of(baseline, mine):
    """The fastest of some alternating calls after the first, which compiles."""
    times = [(timed(baseline), timed(mine)) for _ in range(REPEATS + 1)][1:]
    (_, curves), (_, results) = times[-1]
    assert_equal(results, curves)
    return min(pair[0][0] for pair in times), min(pair[1][0] for pair in times)


def compiled(name, _):
    workload = WORKLOADS[name]
    arrays, problems = workload.problems(), ours.problems(workload, own=name.startswith("own"))

    def baseline():
        with jax.enable_x64(True):
            return handwritten.curves(workload, arrays)

    return "hand-written", *best_of(baseline, lambda: ours.run(workload, problems))


def python_loop(name, _):
    workload = WORKLOADS[name]
    ((label, (_, A, dim)),), problems = workload.problems().items(), ours.problems(workload)

    @jax.jit
    def step(x, A):
        value, gradient = jax.value_and_grad(handwritten.quadratic)(x, A)
        return x - workload.rates[0] * gradient, value, jax.numpy.linalg.norm(gradient)

    def baseline():
        with jax.enable_x64(True):
            x, matrix, rows = jax.device_put(workloads.start(dim, 0)), jax.device_put(A), []
            for _ in range(workload.steps + 1):
                x, value, norm = step(x, matrix)
                rows.append((float(value), float(norm)))
        return {f"{label} sgd": np.array(rows).T[:, None]}

    return "a Python loop", *best_of(baseline, lambda: ours.run(workload, problems))


def torch_sweep(*_):
    """Tuning picks its rates as it goes, so the script is handed those that gdbench tried."""
    from benchmarks import pytorch

    problem = as_problem("logistic_breast_cancer")
    theirs, mine = [], []
    for _ in range(REPEATS + 1):
        seconds, results = timed(lambda: gb.run(problem, "torch.optim.Adam"))
        mine.append(seconds)
        runs = results.runs
        seconds, values = timed(partial(pytorch.sweep, problem, runs["learning_rate"], runs["seed"]))
        theirs.append(seconds)
    is_calm = (runs["status"] == "converged") | (runs["learning_rate"] < 0.1)
    np.testing.assert_allclose(runs["value"][is_calm], values[is_calm], rtol=1e-6)
    return "plain PyTorch", min(theirs[1:]), min(mine[1:])


def benchopt(name, folder):
    copy, workload = shutil.copytree(ROOT / "benchmarks" / "benchopt", folder / "benchmark"), WORKLOADS[name]
    theirs = process("benchopt", "run", copy, "--max-runs", workload.steps, "--no-plot", "--no-timeout")
    mine = min(process("benchmarks.ours", name, folder / str(repeat)) for repeat in range(REPEATS))
    table = pd.read_parquet(next(copy.glob("outputs/*.parquet")))
    table = table.sort_values(["p_solver_optimiser", "p_solver_rate", "p_solver_start", "stop_val"])
    (label,) = workload.problems()
    curves = {
        f"{label} {optimiser}": rows["objective_value"].to_numpy().reshape(1, -1, workload.steps + 1)
        for optimiser, rows in table.groupby("p_solver_optimiser")
    }
    assert_equal(gb.load(folder / "0"), curves)
    return "benchopt", theirs, mine


def rerun(suite, folder):
    def run(momentum, out):
        source = f"import optax\ndef mine(learning_rate): return optax.sgd(learning_rate, momentum={momentum})"
        (folder / "mine.py").write_text(source)
        command = ("gdbench", "run", suite, "--method", f"{folder}/mine.py:mine", "--out", folder / out)
        return process(*command, JAX_COMPILATION_CACHE_DIR=str(folder / f"compiled for {out}"))

    first, again = run(0.8, "continued"), run(0.7, "continued")
    run(0.7, "fresh")
    pd.testing.assert_frame_equal(gb.load(folder / "continued").runs, gb.load(folder / "fresh").runs)
    return "its first run", first, again


def lasso_path(name, folder):
    theirs, mine = [], []
    for repeat in range(REPEATS):
        theirs.append(process("benchmarks.lasso", name, folder / "curves.npy"))
        mine.append(process("benchmarks.ours", name, folder / str(repeat)))
    runs = gb.load(folder / "0").runs
    ends = np.load(folder / "curves.npy")[np.arange(len(runs)), runs["steps"]]
    np.testing.assert_allclose(runs["value"], ends, rtol=1e-9)
    return "hand-written", min(theirs), min(mine)


def proof(name, _):
    """Nesterov's momentum, from optax's code and in PEPit's symbols. Each repeat has another momentum."""
    from benchmarks import pepit

    steps = int(name.removeprefix("prove_"))
    theirs, mine = [], []
    for repeat in range(REPEATS + 1):
        momentum = 0.9 - repeat / 100
        seconds, expected = timed(partial(pepit.nesterov, momentum, steps))
        theirs.append(seconds)
        seconds, found = timed(partial(gb.prove, optax.sgd(1.0, momentum, nesterov=True), steps))
        mine.append(seconds)
        np.testing.assert_allclose(found.bound, expected, rtol=1e-3)
    return "PEPit", min(theirs[1:]), min(mine[1:])


def almost_empty():
    """The median seconds of a compiled call of five steps, for a built-in method and an optax optimiser."""
    problem = as_problem("boyd")
    methods = {"gd": gb.as_method("gd"), "optax.adam": gb.from_optax(optax.adam, learning_rate=0.1)}
    for name, method in methods.items():
        call = partial(gb.run, problem, method, steps=5)
        yield name, np.median([timed(call)[0] for _ in range(100)])


CASES = {
    "sweep": whole_process,
    "hard_sweep": whole_process,
    "other_sweep": whole_process,
    "tiny": whole_process,
    "lone": whole_process,
    "lasso": lasso_path,
    "wide_lasso": lasso_path,
    "small_lasso": lasso_path,
    "epochs": training,
    "network": training,
    "transformer": training,
    "torch": torch_sweep,
    "dense": compiled,
    "own_loss": compiled,
    "own_logistic": compiled,
    "long": python_loop,
    "many_small": benchopt,
    "standard": rerun,
    "prove_10": proof,
    "prove_20": proof,
    "prove_40": proof,
}

if __name__ == "__main__":
    compileall.compile_dir(ROOT / "gdbench", quiet=1)  # As an install does, and has done for the baselines' libraries.
    for case in sys.argv[1:] or [*CASES, "empty"]:
        if case == "empty":
            for name, seconds in almost_empty():
                print(f"{case:13} {name:14} {1000 * seconds:7.1f} ms", flush=True)
            continue
        with tempfile.TemporaryDirectory() as scratch:
            against, theirs, mine = CASES[case](case, Path(scratch))
        print(
            f"{case:13} {against:14} {theirs:7.2f} s   gdbench {mine:7.2f} s   {theirs / mine:5.2f} times", flush=True
        )
