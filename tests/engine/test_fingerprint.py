import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gdbench.engine.fingerprint import fingerprint, structure
from gdbench.program import trace

TABLE = np.arange(3000.0)
CHANGED = np.where(np.arange(3000) == 1500, 1500.001, TABLE)


def of(function):
    traced = trace(function, "float64", np.ones(2))
    return fingerprint(list(structure(traced.jaxpr)), traced.arrays)


def nested(constant):
    return lambda x: jax.lax.cond(x[0] > 0, jax.jit(lambda: x * jnp.sum(constant * x[1])), lambda: x)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (lambda x: x * 0.1, lambda x: x * float(np.nextafter(0.1, 1))),
        (lambda x: x[0] - x[1], lambda x: x[1] - x[0]),
        (lambda x: jnp.sin(x) - x, lambda x: -(x - jnp.sin(x))),
        (lambda x: x**2, lambda x: x**3),
        (nested(1.0), nested(1.5)),
        (nested(TABLE), nested(CHANGED)),
    ],
)
def test_any_change_to_a_program_changes_it(first, second):
    assert of(first) == of(first) != of(second)


def test_another_process_reuses_the_runs(tmp_path):
    methods = ["exact_line_search", "optax.lbfgs", "optax.noisy_sgd", "optax.contrib.sophia", "silver_strongly_convex"]
    code = f"import gdbench as gb; gb.run('softmax_iris', {methods}, steps=3, out={str(tmp_path)!r}).assert_ok()"
    files = []
    for _ in range(2):
        subprocess.run([sys.executable, "-c", code], check=True)
        files.append(set(tmp_path.glob("parts/*")))
    assert files[0] == files[1]
