"""gdbench works in the user's process as they have set it up, and leaves it so."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import gdbench as gb
from gdbench._support import machine
from gdbench._support.blas import one_blas_thread
from gdbench._tracing.heuristics import CPU
from gdbench._tracing.program import accepted
from tests.test_cli import GDBENCH

STRICT = {
    "JAX_DEBUG_NANS": "1",
    "JAX_DEBUG_INFS": "1",
    "JAX_DISABLE_JIT": "1",
    "JAX_NUMPY_DTYPE_PROMOTION": "strict",
    "JAX_NUMPY_RANK_PROMOTION": "raise",
    "JAX_TRANSFER_GUARD": "disallow",
}
ON_THE_SECOND_DEVICE = """
import gdbench as gb, jax, optax

devices = set()
call = jax.stages.Compiled.__call__

def spy(self, *args):
    results = call(self, *args)
    devices.update(leaf.device.id for leaf in jax.tree.leaves(results))
    return results

jax.stages.Compiled.__call__ = spy
with jax.default_device(jax.devices()[1]):
    methods = ["armijo", "optax.lbfgs", gb.from_optax(optax.sgd, learning_rate=[0.1, 1e200])]
    results = gb.run(gb.families.logistic({"rows": 20, "features": 3}), methods, steps=20, timing=True)
assert results.ok and "diverged" in set(results.runs.status), results
assert devices == {1}, devices
assert jax.config.jax_debug_nans and jax.config.jax_disable_jit
"""


def test_it_runs_under_strict_settings_and_on_the_default_device():
    variables = os.environ | STRICT | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", ON_THE_SECOND_DEVICE], env=variables, check=True)


@pytest.mark.parametrize("kind", ["jitted", "mixed"])
def test_other_functions_keep_their_compiled_programs(kind):
    traces = []
    other = jax.jit(lambda x: (traces.append(1), x + 1)[1])
    other(1.0)
    weights = np.array([1.0, 0.3], np.float64 if kind == "jitted" else np.float32)

    def loss(x):
        return jnp.sum(weights * x * x)

    assert gb.run(gb.Problem(jax.jit(loss) if kind == "jitted" else loss, [1.0, 1.0]), optax.sgd(0.1), steps=2).ok
    other(1.0)
    assert traces == [1]


@pytest.mark.quick
@pytest.mark.parametrize("setting", ["gc.enable", "gc.disable", "gc.freeze"])
def test_importing_leaves_the_garbage_collector_as_it_was(setting):
    state = "(gc.isenabled(), gc.get_freeze_count() > 0)"
    code = f"import gc, gdbench; {setting}(); before = {state}; gdbench.penalties; assert before == {state}"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_calls_that_overlap_restore_the_blas_threads():
    def threads():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    with threadpool_limits(2, "blas"), contextlib.ExitStack() as second:
        with one_blas_thread():
            second.enter_context(one_blas_thread())
        assert threads() == {1}
        second.close()
        assert threads() == {2}


@pytest.mark.quick
@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/job/step", {"job/memory.max": "1000", "job/step/memory.max": "max", "job/cpu.max": "50000 100000"}),
        (
            "2:memory:/job\n1:cpu,cpuacct:/",
            {
                "memory/job/memory.limit_in_bytes": "1000",
                "cpu,cpuacct/cpu.cfs_quota_us": "100000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
            },
        ),
    ],
)
def test_limits_follow_cgroups(membership, limits, tmp_path, monkeypatch):
    for name, text in (limits | {"own": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "own")
    assert (machine.memory(), machine.cores()) == (1000, 1)


def test_limits_follow_the_affinity_and_the_device(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {3}, raising=False)
    assert machine.cores() == 1
    monkeypatch.setattr("gdbench._runner.execute.device_memory", lambda: 100)
    with pytest.raises(gb.InputError, match="One run of boyd would need"):
        gb.run("boyd", "gd")


def backtracking(x, state, f):
    """Its search never ends once f is at its minimum to rounding."""
    value, g = f.value_and_grad(x)
    return x - g * jax.lax.while_loop(lambda t: f(x - t * g) >= value - 1e-4 * t * g @ g, lambda t: t / 2, 1.0), state


def test_a_method_that_ends_in_a_plain_loop_ends_here():
    problem = gb.families.quadratic(eigenvalues=[0.5, 1], rotate=False, offset=1.0, x0=1)
    # The first step ends one coordinate, and each step halves the other, so the gap is 4^−k/4 of 3/4.
    steps = int(np.ceil(np.log(3e-8) / np.log(0.25)))
    assert gb.run(problem, gb.Method(step=backtracking), timing=True).runs["steps"].item() == steps


def test_a_long_loop_that_a_run_needs_is_never_cut_short():
    def step(x, state, f):
        turns = jnp.where(f.k == 2, 70_000, 1)
        return jax.lax.fori_loop(0, turns, lambda _, x: x - 1e-5 * f.grad(x), x), state

    run = gb.run(gb.families.quadratic(eigenvalues=[1], x0=[1]), gb.Method(step=step), steps=4).runs.iloc[0]
    assert (run["grad_evals"], run["value"]) == (70_003, pytest.approx((1 - 1e-5) ** (2 * 70_003) / 2))


STUCK = """
import pathlib, time, gdbench as gb, jax

def wait(x):
    pathlib.Path("started").touch()
    time.sleep(600)

stuck = gb.Method(step=lambda x, state, f: (jax.pure_callback(wait, x, x), state))
"""


def test_one_ctrl_c_ends_a_command_and_names_the_method(tmp_path):
    (tmp_path / "mine.py").write_text(STUCK)
    (tmp_path / "suite.toml").write_text('problems = ["boyd"]\nmethods = ["mine.py:stuck"]')
    command = [*GDBENCH, "run", "suite.toml", "--no-report"]
    process = subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True)
    try:
        while not (tmp_path / "started").exists():
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        message = process.communicate(timeout=60)[1]
    finally:
        process.kill()
    assert (process.returncode, "Had not returned: stuck on boyd" in message, "Traceback" in message) == (
        130,
        True,
        False,
    )


def test_a_dead_worker_gives_rows():
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, initializer=os._exit, initargs=(1,)) as executor:
        runs = gb.run("boyd", ["gd", "ogm"], executor=executor).runs
    assert runs["reason"].str.startswith("its worker failed: BrokenProcessPool").tolist() == [True, True]


def test_a_method_that_cannot_be_sent_is_refused_before_the_folder_is_made(tmp_path):
    with ThreadPoolExecutor(1) as executor, pytest.raises(gb.InputError, match="cannot be sent"):
        unsendable = gb.Method(step=lambda x, state, f: (x + (executor is None), state))
        gb.run("boyd", [unsendable, "gd"], executor=executor, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_loss_that_runs_out_of_memory_gives_a_sentence():
    def loss(x):
        square = jnp.sin(x[0] * jnp.arange(2.0**22)[:, None] + jnp.arange(2.0**22))
        return jnp.sum(jnp.cos(square @ square))

    huge = gb.Problem(loss, [1.0], name="huge")
    with pytest.raises(gb.InputError, match="huge: the loss cannot be evaluated at x0"):
        gb.run(huge, "armijo")


@pytest.mark.parametrize("level", ["careful", "quick", "unoptimised", "one_thread"])
def test_xla_still_accepts_every_option_that_we_pass(level):
    with jax.default_device("cpu"):
        assert accepted(getattr(CPU, level)) == getattr(CPU, level)
        assert accepted((("xla_no_such_option", True), *CPU.careful)) == CPU.careful


def test_the_options_are_in_the_provenance():
    with jax.default_device("cpu"):
        assert "xla_backend_optimization_level=1" in gb.run("boyd", "gd", steps=1).manifest.provenance.xla_options
