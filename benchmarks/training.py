"""Training on minibatches: the work, and the script that a good JAX user would write for it. It needs no gdbench.

That script is a `vmap` over rates inside one over seeds, with reshuffled epochs and one full evaluation an epoch.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks import handwritten, workloads

TOKENS, LENGTH, WIDTH, HEADS = 256, 32, 272, 4


class Training(NamedTuple):
    loss: Callable
    data: Callable
    start: Callable
    dtype: str
    batch_size: int
    epochs: int
    rates: np.ndarray
    seeds: int


def logistic_data(rows=50_000):
    return workloads.problem("logistic", rows, 100, weakest=0.1)[1][:2]


def logistic(w, data):
    return handwritten.logistic(w, (*data, workloads.L2))


def gaussian(shapes, seed):
    random = np.random.default_rng(seed)
    return {name: random.standard_normal(shape) / np.sqrt(shape[0]) for name, shape in shapes.items()}


def network_data():
    random = np.random.default_rng(0)
    X = random.standard_normal((8000, 200))
    return X, np.argmax(X @ random.standard_normal((200, 10)) + 5 * random.standard_normal((8000, 10)), axis=1)


def cross_entropy(scores, labels):
    return optax.softmax_cross_entropy_with_integer_labels(scores, labels).mean()


def network(p, data):
    X, labels = data
    return cross_entropy(jax.nn.relu(X @ p["w1"] + p["b1"]) @ p["w2"] + p["b2"], labels)


def text():
    """Each token is near the one before it."""
    return np.cumsum(np.random.default_rng(0).integers(4, size=(1024, LENGTH + 1)), axis=1) % TOKENS


def transformer(p, tokens):
    h = p["embed"][tokens[:, :-1]] + p["place"]
    q, k, v = jnp.split((jax.nn.standardize(h) @ p["qkv"]).reshape(len(h), LENGTH, 3 * HEADS, -1), 3, axis=2)
    h += jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(h.shape) @ p["mix"]
    h += jax.nn.gelu(jax.nn.standardize(h) @ p["up"]) @ p["down"]
    return cross_entropy(jax.nn.standardize(h) @ p["read"], tokens[:, 1:])


NETWORK = {"w1": (200, 96), "b1": (96,), "w2": (96, 10), "b2": (10,)}
TRANSFORMER = {
    "embed": (TOKENS, WIDTH),
    "place": (LENGTH, WIDTH),
    "qkv": (WIDTH, 3 * WIDTH),
    "mix": (WIDTH, WIDTH),
    "up": (WIDTH, 4 * WIDTH),
    "down": (4 * WIDTH, WIDTH),
    "read": (WIDTH, TOKENS),
}
TRAININGS = {
    "epochs": Training(
        logistic, logistic_data, partial(workloads.start, 100), "float64", 50, 40, np.geomspace(1e-4, 1e-1, 16), 4
    ),
    "network": Training(
        network, network_data, partial(gaussian, NETWORK), "float32", 64, 25, np.geomspace(1e-5, 1e-3, 8), 2
    ),
    "transformer": Training(transformer, text, partial(gaussian, TRANSFORMER), "float32", 32, 10, np.array([1e-3]), 1),
}


def orders(work, rows, seed):
    """The rows of each step of each epoch. They are those that gdbench draws, so that the results can be compared."""
    together = max(4096 // rows, 1)
    blocks = (np.random.default_rng([seed, 2, block]) for block in range(-(-work.epochs // together)))
    epochs = [random.permuted(np.tile(np.arange(rows, dtype=np.int32), (together, 1)), axis=1) for random in blocks]
    return np.concatenate(epochs)[: work.epochs].reshape(work.epochs, -1, work.batch_size)


def train(loss, data, rate, x0, order):
    """The loss on all the data after each epoch."""
    adam = optax.adam(rate)

    def step(carry, rows):
        x, state = carry
        updates, state = adam.update(jax.grad(loss)(x, jax.tree.map(lambda array: array[rows], data)), state, x)
        return (optax.apply_updates(x, updates), state), None

    def epoch(carry, batches):
        carry, _ = jax.lax.scan(step, carry, batches)
        return carry, loss(carry[0], data)

    return jax.lax.scan(epoch, (x0, adam.init(x0)), order)[1]


def curves(work):
    """As (seeds, rates, epochs)."""
    data = jax.device_put(work.data())
    order = np.stack([orders(work, len(jax.tree.leaves(data)[0]), seed) for seed in range(work.seeds)])
    if work.seeds == len(work.rates) == 1:
        return np.array(jax.jit(partial(train, work.loss))(data, work.rates[0], work.start(0), order[0]))[None, None]
    starts = jax.tree.map(lambda *leaves: np.stack(leaves), *map(work.start, range(work.seeds)))
    over_rates = jax.vmap(partial(train, work.loss), (None, 0, None, None))
    return np.array(jax.jit(jax.vmap(over_rates, (None, None, 0, 0)))(data, work.rates, starts, order))


if __name__ == "__main__":
    chosen = TRAININGS[sys.argv[1]]
    jax.config.update("jax_enable_x64", chosen.dtype == "float64")
    np.save(sys.argv[2], curves(chosen))
