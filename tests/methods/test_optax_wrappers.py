"""Chains and wrappers take the steps of a plain optax loop that evaluates every iterate afresh."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import gdbench as gb
from gdbench._tracing.precision import working

X0 = {"b": np.array([1.0, -1.0]), "w": np.linspace(0.5, 2, 6).reshape(3, 2)}
STEPS = 5
LABELS = {"b": "first", "w": "second"}


def loss(p):
    return jnp.sum(jnp.cosh(p["w"] @ p["b"] / 2 + 0.3)) + jnp.sum(p["w"] ** 4) / 4


def plain_loop(optimiser, params=X0, state=None, loss=loss):
    @jax.jit
    def step(params, state):
        value, grad = jax.value_and_grad(loss)(getattr(params, "fast", params))
        extended = optax.with_extra_args_support(optimiser)
        updates, state = extended.update(grad, state, params, value=value, grad=grad, value_fn=loss)
        return optax.apply_updates(params, updates), state

    state = optimiser.init(params) if state is None else state
    for _ in range(STEPS):
        params, state = step(params, state)
    return params, state


def assert_ends_at(expected, optimiser, loss=loss, x0=X0):
    results = gb.run(gb.Problem(loss, x0), optimiser, steps=STEPS, tolerance=0)
    results.assert_ok()
    flat = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(expected)])
    assert results.solution(0) == pytest.approx(flat, rel=1e-8)
    return results.runs.iloc[0]


def backtracking(most=20, **settings):
    return optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(most, store_grad=True, **settings))


def halved(inner):
    """Has the very state of what it wraps."""

    def update(updates, state, params, **extra):
        updates, state = inner.update(updates, state, params, **extra)
        return optax.tree.scale(0.5, updates), state

    return optax.GradientTransformationExtraArgs(inner.init, update)


def penalised(inner):
    """Has the search minimise another function."""

    def update(updates, state, params, *, value, grad, value_fn):
        def other(params):
            return value_fn(params) + jnp.sum(params["b"] ** 2)

        value, grad = value + jnp.sum(params["b"] ** 2), grad | {"b": grad["b"] + 2 * params["b"]}
        return inner.update(grad, state, params, value=value, grad=grad, value_fn=other)

    return optax.GradientTransformationExtraArgs(inner.init, update)


WRAPPED = {
    "scale after a search": lambda: optax.chain(optax.lbfgs(), optax.scale(0.5)),
    "clip after a search": lambda: optax.chain(backtracking(), optax.clip(0.05)),
    "ema after a search": lambda: optax.chain(backtracking(), optax.ema(0.5)),
    "clip before a search": lambda: optax.chain(optax.clip(0.5), optax.chain(backtracking())),
    "two searches": lambda: optax.chain(backtracking(), optax.scale(3.0), optax.scale_by_zoom_linesearch(10)),
    "a failed backtracking": lambda: backtracking(1, slope_rtol=0.99, max_learning_rate=0.1),
    "a failed zoom": lambda: optax.chain(optax.sgd(0.3), optax.scale_by_zoom_linesearch(1, curv_rtol=0.01)),
    "MultiSteps": lambda: optax.GradientTransformationExtraArgs(
        *optax.MultiSteps(backtracking(), 2).gradient_transformation()
    ),
    "apply_if_finite": lambda: optax.apply_if_finite(optax.chain(backtracking(), optax.scale(0.5)), 2),
    "conditionally_mask": lambda: optax.conditionally_mask(backtracking(), lambda k, **_: k % 2 == 0, True),
    "inject_hyperparams": lambda: optax.inject_hyperparams(optax.adam)(optax.linear_schedule(0.1, 0.01, 4)),
    "masked": lambda: optax.chain(optax.masked(optax.scale_by_adam(), {"b": False, "w": True}), backtracking()),
    "partition": lambda: optax.partition({"first": optax.adam(0.1), "second": optax.polyak_sgd(0.1)}, LABELS),
    "named_chain": lambda: optax.named_chain(("search", backtracking()), ("half", optax.scale(0.5))),
    "flatten": lambda: optax.flatten(optax.adam(0.1)),
    "a wrapper of the step": lambda: halved(backtracking()),
    "a wrapper of the loss": lambda: optax.chain(penalised(backtracking())),
}


@pytest.mark.parametrize("name", WRAPPED)
@pytest.mark.sampled(5)
def test_iterates_match(name):
    optimiser = WRAPPED[name]()
    with working():
        expected, _ = plain_loop(optimiser)
    assert_ends_at(expected, optimiser)


def test_a_search_that_refuses_to_move_is_not_reused():
    """The slope overflows, so the step is 0 while the last trial has a finite value and a gentle gradient."""

    def cliff(x):
        return jnp.sum(jnp.where(x > 0, 1e60 * x, jnp.tanh(x / 1e250)))

    optimiser = optax.chain(optax.sgd(1e190), optax.scale_by_backtracking_linesearch(1, store_grad=True))
    with working():
        expected, _ = plain_loop(optimiser, np.ones(1), loss=cliff)
    assert expected.tolist() == [1]
    run = assert_ends_at(expected, optimiser, cliff, np.ones(1))
    assert run["value_evals"] == 3 * STEPS  # The iterate and two trials.


def test_a_search_at_the_end_of_nested_chains_is_reused():
    optimiser = optax.chain(optax.clip(0.5), optax.chain(backtracking()))
    run = gb.run(gb.Problem(loss, X0), optimiser, steps=STEPS, tolerance=0).runs.iloc[0]
    assert run["grad_evals"] == STEPS + 1


@pytest.mark.parametrize("place", ["first", "last"])
def test_lookahead_in_a_chain_reports_the_slow_parameters(place):
    lookahead = optax.lookahead(optax.sgd(0.05), sync_period=2, slow_step_size=0.5)
    paired = optax.LookaheadParams(X0, X0)
    with working():
        if place == "first":
            optimiser = optax.chain(lookahead, optax.ema(0.5))
            state = optimiser.init(paired)
        else:
            optimiser = optax.chain(optax.ema(0.5), lookahead)
            state = optimiser.init(X0)
        expected, _ = plain_loop(optimiser, paired, state)
    assert_ends_at(expected.slow, optimiser)


def test_schedule_free_in_a_chain_reports_the_average():
    optimiser = optax.chain(optax.clip(0.5), optax.contrib.schedule_free(backtracking(), 1.0))
    with working():
        params, state = plain_loop(optimiser)
        expected = optax.contrib.schedule_free_eval_params(state[1], params)
    assert_ends_at(expected, optimiser)


def test_schedule_free_in_a_partition_averages_its_own_parameters():
    optimiser = optax.partition({"first": optax.sgd(0.1), "second": optax.contrib.schedule_free_sgd(0.1)}, LABELS)
    with working():
        params, state = plain_loop(optimiser)
        z = state.inner_states["second"].inner_state.z["w"]
        expected = params | {"w": (params["w"] - 0.1 * z) / 0.9}
    assert_ends_at(expected, optimiser)
