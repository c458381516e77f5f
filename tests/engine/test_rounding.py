"""The traced bound covers the real error of float32, measured against float64, and is not uselessly wide."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import gdbench as gb
from gdbench.engine.batch import Engine

RNG = np.random.default_rng(0)
A = RNG.standard_normal((40, 6)).astype(np.float32)
ROWS = RNG.integers(0, 6, 3000)
TALL = RNG.standard_normal((12000, 6)).astype(np.float32)

LOSSES = {
    "logistic": lambda x: jnp.mean(jax.nn.softplus(A @ x)),
    "softmax": lambda x: -jnp.mean(jax.nn.log_softmax((A @ x).reshape(10, 4))[:, 0]),
    "network": lambda x: jnp.sum(jax.nn.gelu(jnp.tanh(A @ x) * 3) ** 2),
    "cancellation": lambda x: jnp.sum((x + 512.0) ** 2 - 1024.0 * x) - 6 * 512.0**2,
    "scan": lambda x: lax.scan(lambda h, a: (jnp.tanh(h + a @ x), h), x[0], A)[1].sum(),
    "while": lambda x: lax.while_loop(lambda c: c[0] < 5, lambda c: (c[0] + 1, jnp.sin(c[1]) + x), (0, x))[1].sum(),
    "cond": lambda x: lax.cond(x[0] > 0, lambda: jnp.exp(x).sum(), lambda: jnp.cos(x + 64).sum()),
    "gather": lambda x: jnp.sum(jnp.logaddexp(x[ROWS], 0.5)),
    "sort": lambda x: jnp.cumsum(jnp.sort(A @ x)).sum() + jnp.prod(x) + jnp.max(x * 3),
    "convolution": lambda x: jnp.sum(jnp.convolve(A @ x, x) ** 2),
    "large": lambda x: jnp.mean((TALL @ x) ** 2),
    "checkpoint": jax.checkpoint(lambda x: jnp.linalg.norm(A @ x) ** 1.5),
}


@pytest.mark.parametrize("name", LOSSES)
def test_the_bound_covers_the_true_error(name):
    problem = gb.Problem(LOSSES[name], np.ones(6))
    coarse, fine = (Engine().subject(problem, dtype) for dtype in ("float32", "float64"))
    points = np.random.default_rng(1).standard_normal((40, 6)).astype(np.float32)
    pairs = [(coarse.objective(x), fine.objective(x)) for x in points]
    true = np.array([[abs(a[0] - b[0]), np.linalg.norm(a[1] - b[1])] for a, b in pairs])
    ratios = true / coarse.noise.errors(points)
    assert coarse.unbounded == ""
    assert ratios.max() <= 1
    assert ratios.max(axis=0).min() > 1e-4


def test_a_large_matrix_is_bounded_as_its_transposed_transpose_is():
    """The first has its absolute value worked out beforehand, and the second inside the program."""
    losses = (lambda x, X: jnp.sum(jnp.tanh(X @ x)), lambda x, X: jnp.sum(jnp.tanh(X.T.T @ x)))
    subjects = (Engine().subject(gb.Problem(loss, np.ones(6), data=TALL), "float64") for loss in losses)
    np.testing.assert_allclose(*(subject.errors(A) for subject in subjects), rtol=1e-6)


def test_a_factorisation_is_reported_as_unbounded():
    problem = gb.Problem(lambda x: jnp.linalg.slogdet(jnp.eye(6) + jnp.outer(x, x))[1], np.ones(6))
    assert "lu" in Engine().subject(problem, "float64").unbounded
