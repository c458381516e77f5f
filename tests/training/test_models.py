"""Equinox and Flax NNX models as x0, and losses that take a key."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import gdbench as gb

X = np.random.default_rng(0).standard_normal((12, 3))
DATA = (X, X.sum(axis=1, keepdims=True))


class Carrying(eqx.Module):
    layers: eqx.nn.MLP
    dropout: eqx.nn.Dropout
    order: jax.Array
    scale: float

    def __init__(self, seed=0, rate=0.5):
        self.layers = eqx.nn.MLP(3, 1, 4, 1, activation=jnp.tanh, key=jax.random.key(seed))
        self.dropout = eqx.nn.Dropout(rate)
        self.order = jnp.array([2, 0, 1])
        self.scale = 2.0

    def __call__(self, X, key):
        return self.scale * jax.vmap(self.layers)(self.dropout(X[:, self.order], key=key))


class Network(nnx.Module):
    def __init__(self, seed=0, rate=0.5):
        rngs = nnx.Rngs(seed)
        self.dropout = nnx.Dropout(rate, rngs=rngs)
        self.linear = nnx.Linear(3, 1, rngs=rngs)

    def __call__(self, X):
        return self.linear(self.dropout(X))


def equinox_loss(model, data, key):
    return jnp.mean((model(data[0], key) - data[1]) ** 2)


def nnx_loss(model, data):
    return jnp.mean((model(data[0]) - data[1]) ** 2)


def test_an_equinox_model_trains_as_in_a_plain_loop():
    model, adam = Carrying(rate=0.0), optax.adam(0.01)
    problem = gb.Problem(equinox_loss, model, data=DATA)
    results = gb.run(problem, adam, steps=5, dtype="float32")
    state = adam.init(eqx.filter(model, eqx.is_inexact_array))
    for _ in range(5):
        updates, state = adam.update(eqx.filter_grad(equinox_loss)(model, DATA, None), state)
        model = eqx.apply_updates(model, updates)
    trained = problem.layout.unflatten(results.solution(0))
    assert (problem.dim, trained.scale, trained.order.tolist()) == (21, 2.0, [2, 0, 1])
    assert trained.layers.layers[0].weight == pytest.approx(np.asarray(model.layers.layers[0].weight), abs=1e-5)


def test_an_nnx_model_trains_as_in_a_plain_loop_and_is_left_as_it_was():
    model = Network(rate=0.0)
    kernel, bias = np.array(model.linear.kernel[...], float), np.array(model.linear.bias[...], float)
    problem = gb.Problem(nnx_loss, model, data=DATA)
    trained = problem.layout.unflatten(gb.run(problem, optax.sgd(0.1), steps=1).solution(0))
    assert (model.linear.kernel[...] == kernel).all()
    residual = X @ kernel + bias - DATA[1]
    assert trained.linear.kernel[...] == pytest.approx(kernel - 0.1 * 2 * X.T @ residual / 12)


@pytest.mark.parametrize(("loss", "model"), [(equinox_loss, Carrying), (nnx_loss, Network)])
def test_dropout_is_fresh_at_each_step_and_off_for_the_recorder(loss, model):
    def step(x, first, f):
        return x.at[0].set(f.grad(first) @ jnp.arange(1.0, len(x) + 1)), first

    problem = gb.Problem(loss, model(), data=DATA, held_out=DATA, start=lambda seed: model())
    results = gb.run(problem, gb.Method(lambda x, f: x, step), steps=4, seeds=2, record_every=1)
    assert results.steps.query("step > 0")["value"].nunique() == 8
    without = gb.Problem(loss, model(rate=0.0), data=DATA).objective()
    same_weights = problem.start_at(0)
    assert results.runs["start_value"].tolist() == pytest.approx([without(same_weights)[0]] * 2)


def test_a_key_is_fresh_at_each_step_and_shared_within_one():
    def loss(x, key):
        return x[0] * (1.0 if key is None else jax.random.normal(key))

    def twice(x, state, f):
        return x - f.grad(x) - 1e6 * (f.grad(2 * x + 1) - f.grad(x)), state

    steps = gb.run(gb.Problem(loss, [0.0]), gb.Method(step=twice), steps=400, record_every=1).steps
    assert steps["value"].tolist() == steps["x1"].tolist()
    assert np.diff(steps["x1"]).std() == pytest.approx(1, abs=0.15)


class Normalised(nnx.Module):
    def __init__(self):
        self.norm = nnx.BatchNorm(3, rngs=nnx.Rngs(0))


class Counting(Network):
    def __init__(self):
        super().__init__()
        self.seen = nnx.Variable(jnp.zeros(()))

    def __call__(self, X):
        self.seen[...] += X.sum()
        return super().__call__(X)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (Normalised, "x0.norm.mean"),
        (Counting, "x0.seen"),
        (lambda: eqx.nn.Sequential([eqx.nn.BatchNorm(3, "batch", mode="batch")]), r"x0.layers\[0\]"),
        (lambda: {"params": np.ones(2), "batch_stats": np.ones(2)}, "batch_stats"),
    ],
)
def test_state_that_cannot_be_updated_is_refused_by_name(model, name):
    with pytest.raises(gb.InputError, match=f"{name}.*LayerNorm"):
        gb.run(gb.Problem(nnx_loss, model(), data=DATA), "optax.sgd")


def test_a_loss_that_cannot_do_without_its_key_is_told_so():
    with pytest.raises(gb.InputError, match="key=None"):
        gb.run(gb.Problem(lambda x, key: x @ jax.random.normal(key, 2), [0.0, 0.0]), "optax.sgd")


def test_a_start_may_not_change_what_is_no_parameter():
    def start(seed):
        return eqx.tree_at(lambda model: model.order, Carrying(seed), jnp.roll(jnp.array([2, 0, 1]), seed))

    with pytest.raises(gb.InputError, match=r"start\(1\).order differs from x0's"):
        gb.run(gb.Problem(equinox_loss, Carrying(), data=DATA, start=start), optax.sgd(0.1), steps=1, seeds=2)
