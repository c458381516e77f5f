"""FISTA at 20 values of l1 as one jit(vmap(scan)). As a program it saves the objective at every step."""

import sys

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import workloads

SIZES = {"lasso": (5000, 200), "wide_lasso": (400, 2000), "small_lasso": (1600, 120)}
STEPS = 2000


def path(name):
    _, (X, y, _), _ = workloads.problem("ridge", *SIZES[name], weakest=0.1)
    return X, y, np.abs(y @ X).max() / len(y) * np.geomspace(0.9, 0.01, 20)


@jax.jit
def sweep(X, y, beta, weights):
    def loss(w):
        return jnp.mean((X @ w - y) ** 2) / 2

    def run(weight):
        def step(carry, _):
            x, point, t = carry
            moved = point - jax.grad(loss)(point) / beta
            following = jnp.sign(moved) * jnp.maximum(jnp.abs(moved) - weight / beta, 0)
            next_t = (1 + jnp.sqrt(1 + 4 * t * t)) / 2
            value = loss(x) + weight * jnp.abs(x).sum()
            return (following, following + (t - 1) / next_t * (following - x), next_t), value

        start = jnp.zeros(X.shape[1])
        return jax.lax.scan(step, (start, start, 1.0), length=STEPS + 1)[1]

    return jax.vmap(run)(weights)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    X, y, weights = path(sys.argv[1])
    np.save(sys.argv[2], sweep(X, y, np.linalg.norm(X, 2) ** 2 / len(y), weights))
