"""One contract for every optax optimiser: gdbench's iterates are those of a plain optax loop."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import gdbench as gb
from gdbench._tracing.precision import working
from gdbench.methods import optax_catalogue

X0 = {"w": np.linspace(0.5, 2, 6).reshape(3, 2), "b": np.array([1.0, -1.0])}
STEPS = 6


def loss(p):
    return jnp.sum(jnp.cosh(p["w"] @ p["b"] / 2 + 0.3)) + jnp.sum(p["w"] ** 2) / 4


PROBLEM = gb.Problem(loss, X0, f_star=3.0)


def plain_loop(optimiser, params=X0, **extra):
    @jax.jit
    def step(params, state):
        value, grad = jax.value_and_grad(loss)(params)
        kwargs = {"value": value, "grad": grad, "value_fn": loss} | extra
        updates, state = optax.with_extra_args_support(optimiser).update(grad, state, params, **kwargs)
        return optax.apply_updates(params, updates), state

    state = optimiser.init(params)
    for _ in range(STEPS):
        params, state = step(params, state)
    return params, state


def flat(params):
    return PROBLEM.layout.flatten(params, np)


@pytest.mark.parametrize("name", optax_catalogue.factories())
@pytest.mark.sampled(12)
def test_iterates_match_a_plain_loop(name):
    factory = optax_catalogue.factories()[name]
    takes = inspect.signature(factory).parameters
    given = {"learning_rate": 0.05} if "learning_rate" in takes and name != "optax.lbfgs" else {}
    results = gb.run(PROBLEM, gb.as_method(name, **given), steps=STEPS, tolerance=0)
    results.assert_ok()

    given |= {key: 0.0 for key in ["weight_decay"] if key in takes} | {
        k: 3.0 for k in ("f_min", "lower_bound") if k in takes
    }
    given |= (
        {"momentum": 0.9, "nesterov": name == "optax.nesterov"} if factory is optax.sgd and name != "optax.sgd" else {}
    )
    with working():
        if "key" in takes:
            given["key"] = jax.random.fold_in(jax.random.fold_in(jax.random.key(0), 1), 0)
        params, state = plain_loop(factory(**given), **({"obj_fn": loss} if "sophia" in name else {}))
        if "schedule_free" in name:
            params = optax.contrib.schedule_free_eval_params(state, params)
    assert flat(params) != pytest.approx(flat(X0), rel=1e-12)
    # Some optimisers do part of their arithmetic in float32, and round a traced rate differently from a fixed one.
    assert results.solution(0) == pytest.approx(flat(params), rel=1e-6)


@pytest.mark.parametrize("name", optax_catalogue.REFUSED)
def test_the_rest_are_refused_with_the_reason(name):
    with pytest.raises(gb.InputError, match="cannot be run by name: it"):
        gb.run(PROBLEM, name)


def test_wrappers_run_as_ready_transformations():
    base = optax.sgd(0.05)
    ascent = optax.chain(optax.contrib.normalize(), optax.sgd(0.01))
    wrapped = {
        "lookahead": optax.lookahead(base, sync_period=2, slow_step_size=0.5),
        "sam": optax.contrib.sam(base, ascent, opaque_mode=True),
        "mechanic": optax.contrib.mechanize(base, weight_decay=0),
    }
    runs = gb.run(PROBLEM, [gb.from_optax(t, name=name) for name, t in wrapped.items()], steps=STEPS).runs
    assert (runs["value"] < runs["start_value"]).all()
    assert runs["grad_evals"].tolist() == [STEPS, 2 * STEPS, STEPS]


def test_lbfgs_reuses_its_line_search_and_is_not_tuned():
    results = gb.run("rosenbrock", "optax.lbfgs", steps=12, tolerance=0)
    problem, optimiser, searched = gb.families.mgh("rosenbrock"), optax.lbfgs(), 0

    def function(x):
        return problem.loss(x) if problem.data is None else problem.loss(x, problem.data)

    with working():
        x, update = jnp.array(problem.x0), jax.jit(optimiser.update, static_argnames="value_fn")
        state = optimiser.init(x)
        for _ in range(12):
            value, grad = jax.value_and_grad(function)(x)
            updates, state = update(grad, state, x, value=value, grad=grad, value_fn=function)
            x, searched = x + updates, searched + int(optax.tree.get(state, "num_linesearch_steps"))
    assert results.runs[["role", "grad_evals", "value_evals"]].values.tolist() == [
        ["final", searched + 1, searched + 1]
    ]


def test_a_schedule_an_int_and_a_float_in_a_python_if_are_passed_as_they_are():
    def picky(learning_rate, decay=0.5, every=1):
        assert isinstance(every, int)
        return optax.sgd(learning_rate, momentum=decay if decay > 0 else None)

    methods = [
        gb.from_optax(picky, learning_rate=[0.1, 0.2], decay=[0.0, 0.5], every=2),
        gb.from_optax(optax.sgd, learning_rate=optax.constant_schedule(0.1)),
    ]
    runs = gb.run(gb.families.quadratic(eigenvalues=[1], x0=[1]), methods, steps=2).runs
    assert np.sqrt(2 * runs["value"]).tolist() == pytest.approx([0.81, 0.76, 0.64, 0.54, 0.81])


def test_muon_says_when_there_is_no_matrix():
    assert (
        "nadamw" in gb.run("boyd", gb.as_method("optax.contrib.muon", learning_rate=0.1), steps=2).runs["note"].item()
    )


def test_a_state_with_a_key_keeps_its_floats_in_float64():
    silent = optax.chain(optax.add_noise(0.0, 0.55, key=0), optax.adam(0.1))
    with_key, plain = gb.run("boyd", [gb.from_optax(silent, name="noisy"), optax.adam(0.1)], steps=9).runs["value"]
    assert with_key == pytest.approx(plain, rel=1e-13)
