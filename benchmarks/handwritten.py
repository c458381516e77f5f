"""The script that a good JAX user would write in place of gdbench: jit(vmap(scan)) over value_and_grad.

It imports nothing from gdbench. As a program it runs the tuning sweep and saves the curves.
"""

import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks import workloads


def quadratic(x, A):
    return x @ A @ x / 2


def logistic(w, data):
    X, y, l2 = data
    return jnp.mean(jax.nn.softplus(-y * (X @ w))) + l2 / 2 * w @ w


def cauchy(w, data):
    X, y = data
    return jnp.mean(jnp.log1p((X @ w - y) ** 2)) / 2


def ridge(w, data):
    X, y, l2 = data
    return jnp.mean((X @ w - y) ** 2) / 2 + l2 / 2 * w @ w


def huber(w, data):
    X, y, l2 = data
    return jnp.mean(optax.huber_loss(X @ w, y)) + l2 / 2 * w @ w


def softmax(w, data):
    X, y, l2 = data
    scores = X @ w.reshape(X.shape[1], -1)
    return jnp.mean(optax.softmax_cross_entropy_with_integer_labels(scores, y)) + l2 / 2 * w @ w


def network(w, data):
    X, y = data
    first = w[: -workloads.HIDDEN].reshape(X.shape[1], workloads.HIDDEN)
    return jnp.mean((jnp.tanh(X @ first) @ w[-workloads.HIDDEN :] - y) ** 2) / 2


LOSSES = {loss.__name__: loss for loss in (quadratic, logistic, cauchy, ridge, huber, softmax, network)}


def optimiser(name, rate):
    return optax.sgd(rate, momentum=0.9, nesterov=True) if name == "nesterov" else getattr(optax, name)(rate)


@partial(jax.jit, static_argnums=(0, 1, 2))
def sweep(loss, name, steps, data, rates, starts):
    """The value and gradient norm at x_0 to x_steps, for each pair of a rate and a start."""

    def run(rate, x0):
        transformation = optimiser(name, rate)

        def step(carry, _):
            x, state = carry
            value, gradient = jax.value_and_grad(loss)(x, data)
            updates, state = transformation.update(gradient, state, x)
            return (optax.apply_updates(x, updates), state), (value, jnp.linalg.norm(gradient))

        return jax.lax.scan(step, (x0, transformation.init(x0)), length=steps + 1)[1]

    return jax.vmap(run)(rates, starts)


def curves(workload, problems):
    """For each problem and optimiser, an array of (value or gradient norm, run, step)."""
    rates = np.repeat(workload.rates, workload.seeds)
    found = {}
    for label, (family, data, dim) in problems.items():
        starts = np.tile([workloads.start(dim, seed) for seed in range(workload.seeds)], (len(workload.rates), 1))
        data = jax.device_put(data)
        for name in workload.optimisers:
            found[f"{label} {name}"] = sweep(LOSSES[family], name, workload.steps, data, rates, starts)
    return {key: np.array(value) for key, value in found.items()}


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    chosen = workloads.WORKLOADS[sys.argv[1]]
    np.savez(sys.argv[2], **curves(chosen, chosen.problems()))
