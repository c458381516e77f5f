"""A loss that plain JAX runs, runs here, even if `vmap` cannot take it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import io_callback

import gdbench as gb


def ragged(x):
    return jax.lax.ragged_dot(jnp.eye(2), jnp.stack([x, x])[..., None], jnp.array([1, 1], jnp.int32))


def mutable(x):
    array = jax.new_ref(jnp.zeros(2))
    array[...] = x
    return array[...]


def ordered(x):
    io_callback(lambda _: None, None, jax.lax.stop_gradient(x), ordered=True)
    return x


@pytest.mark.parametrize("identity", [ragged, mutable, ordered])
def test_it_runs_and_is_judged(identity):
    problem = gb.Problem(lambda x: jnp.sum(identity(x) ** 2) / 2, np.array([1.0, 2.0]), beta=1)
    results = gb.run(problem, gb.methods.gd([0.5, 0.25]), steps=2)
    assert results.ok
    assert results.runs["value"].tolist() == pytest.approx([2.5 * 0.5**4, 2.5 * 0.75**4])
    half = gb.Method(step=lambda x, state, f: (x - f.grad(x) / 2, state), claims="gd")
    assert not gb.run(problem, half, steps=2).ok


@pytest.mark.parametrize("identity", [ragged, mutable, ordered])
def test_it_runs_on_a_budget_that_is_worth_one_kernel(identity):
    problem = gb.Problem(lambda x: jnp.sum(identity(x) ** 2) / 2, np.array([1.0, 2.0]), beta=1)
    runs = gb.run(problem, gb.methods.gd(0.5), steps=100_000, tolerance=1e-3).runs
    assert runs[["status", "steps"]].values.tolist() == [["converged", 10]]  # 2⁻¹⁰ is the first power below 1e-3.
