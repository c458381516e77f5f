"""The measured noise covers the real error of float32, measured against float64, and is not uselessly wide."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import gdbench as gb
from gdbench._checks.roughness import roughness
from gdbench._engine.engine import Engine

RNG = np.random.default_rng(0)
A = RNG.standard_normal((40, 6)).astype(np.float32)
ROWS = RNG.integers(0, 6, 3000)
TALL = RNG.standard_normal((12000, 6)).astype(np.float32)
LAYERS = (RNG.standard_normal((30, 40, 40)) / 40**0.5).astype(np.float32)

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
    "deep": lambda x: jnp.sum(lax.scan(lambda h, W: (jnp.tanh(W @ h), None), jnp.tanh(A @ x), LAYERS)[0] ** 2),
    "factorisation": lambda x: jnp.linalg.slogdet(jnp.eye(6) + jnp.outer(x, x))[1],
    "fft": lambda x: jnp.sum(jnp.abs(jnp.fft.fft(A @ x)) ** 4),
    "equal terms": lambda x: lax.scan(lambda total, _: (total + x @ x, None), 0 * x[0], length=20_000)[0],
    "checkpoint": jax.checkpoint(lambda x: jnp.linalg.norm(A @ x) ** 1.5),
}


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.sampled(6)
def test_the_noise_covers_the_true_error(name):
    problem = gb.Problem(LOSSES[name], np.ones(6))
    coarse, fine = (Engine().prepared(problem, dtype) for dtype in ("float32", "float64"))
    points = np.random.default_rng(1).standard_normal((40, 6)).astype(np.float32)
    pairs = [(coarse.objective(x), fine.objective(x)) for x in points]
    true = np.array([[abs(a[0] - b[0]), np.linalg.norm(a[1] - b[1])] for a, b in pairs])
    ratios = true / coarse.noise.errors(points)
    assert ratios.max() <= 1
    assert ratios.max(axis=0).min() > 1e-3


def test_a_large_matrix_is_as_noisy_as_its_transposed_transpose():
    """The first has its absolute value worked out beforehand, and the second inside the program."""
    losses = (lambda x, X: jnp.sum(jnp.tanh(X @ x)), lambda x, X: jnp.sum(jnp.tanh(X.T.T @ x)))
    subjects = (Engine().prepared(gb.Problem(loss, np.ones(6), data=TALL), "float64") for loss in losses)
    first, second = (subject.noise.errors(A).mean(axis=0) for subject in subjects)
    np.testing.assert_allclose(first, second, rtol=0.3)


@pytest.mark.parametrize("deviation", [1e-12, 1e-6])
def test_roughness_finds_the_noise_that_was_added_to_a_smooth_function(deviation):
    rng = np.random.default_rng(0)

    def noisy(x):
        return np.cos(x).sum() + deviation * rng.standard_normal(), -np.sin(x) + deviation * rng.standard_normal(4) / 2

    assert roughness(noisy, np.ones(4)) == pytest.approx([deviation, deviation], rel=0.7)


def test_the_noise_of_a_function_that_never_changes_is_unknown():
    assert roughness(lambda x: (1.0, x), np.ones(2)).tolist() == [np.inf, np.inf]
