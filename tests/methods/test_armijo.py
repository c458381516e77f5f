"""Backtracking compares values of one function, and pays for no value twice."""

import jax.numpy as jnp
import numpy as np
import pytest

import gdbench as gb

STEPS = 20


def test_an_offset_in_each_row_does_not_change_the_steps():
    """Every minibatch is x²/2 plus a constant, so the step 1/2 is always accepted at once."""
    offsets = np.arange(32.0) * 100
    problem = gb.Problem(lambda x, rows: x @ x / 2 + jnp.mean(rows), np.ones(1), data=offsets, batch_size=2)
    results = gb.run(problem, gb.methods.armijo(initial_step=0.5), steps=10, tolerance=0)
    assert results.solution(0) == pytest.approx([0.5**10])
    assert results.runs[["value_evals", "grad_evals"]].values.tolist() == [[20, 10]]


def test_with_exact_gradients_the_accepted_value_is_reused():
    """On 3x²/2 the step 1 is refused and the step 1/2 is accepted."""
    runs = gb.run(gb.Problem(lambda x: 1.5 * x @ x, np.ones(1)), "armijo", steps=STEPS, tolerance=0).runs
    assert runs[["value_evals", "grad_evals"]].values.tolist() == [[1 + 2 * STEPS, STEPS]]
