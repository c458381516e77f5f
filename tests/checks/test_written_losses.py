"""The constants of the written losses are true. Plain JAX checks them, without the engine."""

import jax
import numpy as np
import pytest
from jax import lax
from jax.flatten_util import ravel_pytree

from gdbench._tracing.heuristics import CPU
from tests.checks.written_losses import ACCURACY, FORWARD_ONLY, LOSSES

# Each program runs a few dozen times, so compiling it is the whole cost.
QUICK_TO_COMPILE = dict(CPU.unoptimised)


def flatten(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def value_and_gradient(problem):
    """A function of a flat vector, in the precision that JAX is set to."""
    unravel = ravel_pytree(problem.x0)[1]
    data = () if problem.data is None else (problem.data,)

    def loss(x, *data):
        return problem.loss(unravel(x), *data)

    def in_forward_mode(x, *data):
        return loss(x, *data), jax.jacfwd(loss)(x, *data)

    both = in_forward_mode if problem.name in FORWARD_ONLY else jax.value_and_grad(loss)
    compiled = jax.jit(both, compiler_options=QUICK_TO_COMPILE)
    return lambda x: jax.device_get(compiled(x, *data))


@pytest.fixture
def callbacks_keep_float64(monkeypatch):
    """`jax.enable_x64` holds on one thread, and XLA may call back on another. Raw bytes pass whole on any."""
    pure_callback = jax.pure_callback

    def through_bytes(callback, result, x, **options):
        dtype = x.dtype
        packed = jax.ShapeDtypeStruct((*result.shape, dtype.itemsize), np.uint8)

        def call(raw):
            vector = np.array(raw).view(dtype).ravel()
            return np.ravel(callback(vector)).view(np.uint8).reshape(packed.shape)

        raw = pure_callback(call, packed, lax.bitcast_convert_type(x, np.uint8), **options)
        return lax.bitcast_convert_type(raw, dtype)

    monkeypatch.setattr(jax, "pure_callback", through_bytes)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.sampled(12)
def test_the_constants_are_true(name, callbacks_keep_float64):
    problem = LOSSES[name]()
    x0 = flatten(problem.x0)
    x_star = flatten(problem.x_star)
    slack = ACCURACY.get(name, 1e-10) * problem.beta
    low = -problem.beta if problem.mu is None else problem.mu
    rng = np.random.default_rng(0)
    assert problem.name == name
    assert 4 <= problem.dim <= 40
    assert np.linalg.norm(x0 - x_star) == pytest.approx(1)

    with jax.enable_x64(True):
        evaluate = value_and_gradient(problem)
        value, gradient = evaluate(x_star)
        assert value.dtype == np.float64
        assert value == pytest.approx(problem.f_star, abs=1e-12)
        assert np.linalg.norm(gradient) <= 1e-11

        for radius in np.geomspace(0.02, 2, 12):
            x, y = x_star + radius * rng.standard_normal((2, problem.dim))
            step = y - x
            value_x, gradient_x = evaluate(x)
            value_y, gradient_y = evaluate(y)
            change = gradient_y - gradient_x
            from_gradients = change @ step / (step @ step)
            from_values = 2 * (value_y - value_x - gradient_x @ step) / (step @ step)
            assert value_x > problem.f_star
            assert low - slack <= from_gradients <= problem.beta + slack
            assert low - slack <= from_values <= problem.beta + slack
            assert np.linalg.norm(change) <= (problem.beta + slack) * np.linalg.norm(step)
            if problem.quadratic:
                assert from_values == pytest.approx(from_gradients, abs=slack)

        # Random secants miss the ends of the spectrum. Those along the axes give the whole Hessian at the start.
        start_value, start_gradient = evaluate(x0)
        columns = [evaluate(x0 + axis)[1] - evaluate(x0 - axis)[1] for axis in 1e-3 * np.eye(problem.dim)]
        hessian = np.array(columns) / 2e-3
        spectrum = np.linalg.eigvalsh(hessian + hessian.T) / 2
        assert spectrum[0] >= low - 1e3 * slack
        assert problem.beta / 10 <= spectrum[-1] <= problem.beta + 1e3 * slack

    # JAX remembers the dtype that it gave a closed-over NumPy array, so float32 needs a fresh problem.
    with jax.enable_x64(False):
        value, gradient = value_and_gradient(LOSSES[name]())(x0)
        assert value.dtype == gradient.dtype == np.float32
        assert value == pytest.approx(start_value, rel=0.01)
        assert np.linalg.norm(gradient - start_gradient) <= 0.01 * np.linalg.norm(start_gradient)
