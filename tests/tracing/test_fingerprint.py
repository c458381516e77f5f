import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import Primitive

import gdbench as gb
from gdbench._tracing.fingerprint import program_fingerprint
from gdbench._tracing.traced import trace

TABLE = np.arange(3000.0)
CHANGED = np.where(np.arange(3000) == 1500, 1500.001, TABLE)


def of(function):
    traced = trace(function, "float64", np.ones(2))
    return program_fingerprint([traced.jaxpr], traced.arrays)


def nested(constant):
    return lambda x: jax.lax.cond(x[0] > 0, jax.jit(lambda: x * jnp.sum(constant * x[1])), lambda: x)


def scaling(table):
    """A jitted function keeps its array in its own program."""
    return jax.jit(lambda x: x * jnp.sum(table * jnp.arange(3000)))


def solved(table):
    return lambda x: jax.scipy.sparse.linalg.cg(scaling(table), x)[0]


def rooted(table):
    scale = scaling(table)
    return lambda x: jax.lax.custom_root(lambda y: y - x, x, lambda _, y: scale(y), lambda _, y: y)


def called(table):
    scale = scaling(table)
    return lambda x: jax.custom_derivatives.linear_call(lambda _, y: scale(y), lambda _, y: y, (), x)


def batched(factor):
    function = jax.custom_batching.custom_vmap(lambda x: x)
    function.def_vmap(lambda size, in_batched, x: (factor * x, True))
    return function


def own_primitive(x):
    primitive = Primitive("sin")
    primitive.def_abstract_eval(lambda x: x)
    return primitive.bind(x)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (lambda x: x * 0.1, lambda x: x * float(np.nextafter(0.1, 1))),
        (lambda x: x[0] - x[1], lambda x: x[1] - x[0]),
        (lambda x: jnp.sin(x) - x, lambda x: -(x - jnp.sin(x))),
        (lambda x: x**2, lambda x: x**3),
        (nested(1.0), nested(1.5)),
        *((build(TABLE), build(CHANGED)) for build in (nested, solved, called)),
    ],
)
def test_any_change_to_a_program_changes_it(first, second):
    assert of(first) == of(first) != of(second)


@pytest.mark.parametrize(
    "function",
    [
        batched(2.0),
        own_primitive,
        lambda x: jax.pure_callback(np.sin, x, x),
        lambda x: (jax.debug.callback(print, x), x)[1],
        lambda x: jax.scipy.sparse.linalg.cg(lambda p: jax.pure_callback(np.positive, p, p), x)[0],
    ],
)
def test_a_program_with_unseen_work_has_none(function):
    assert of(function) == ""


@pytest.mark.parametrize(
    "function",
    [
        jax.nn.relu,
        jax.checkpoint(jnp.sin, policy=jax.checkpoint_policies.dots_saveable),
        lambda x: jax.lax.reduce(x, 1.0, lambda a, b: a * b + 1, (0,)),
        lambda x: jax.lax.scan(lambda total, item: (total + item, item), 0.0, x),
        lambda x: jax.random.normal(jax.random.key(x[0].astype(int))),
        lambda x: jnp.linalg.svd(jnp.outer(x, x)),
        lambda x: jnp.fft.fft(x[jnp.argsort(x)].at[0].add(1)),
        jax.device_put,
    ],
)
def test_ordinary_programs_have_one(function):
    assert of(function) != ""


def test_root_finders_that_differ_never_share_one():
    first, second = of(rooted(TABLE)), of(rooted(CHANGED))
    assert first != second or first == ""  # JAX 0.12 keeps a Python function in the program.


def test_methods_that_differ_inside_a_solver_get_their_own_iterates():
    def damped(damping):
        scale = jax.jit(lambda p: np.full(2, damping) * p)
        return gb.Method(
            step=lambda x, s, f: (x - jax.scipy.sparse.linalg.cg(scale, f.grad(x))[0], s), name=f"{damping}"
        )

    runs = gb.run(gb.Problem(lambda x: x @ x, np.ones(2)), [damped(4.0), damped(8.0)], steps=1).runs
    assert runs["value"].tolist() == pytest.approx([2 * 0.5**2, 2 * 0.75**2])


def test_methods_that_differ_in_a_batching_rule_get_their_own_iterates():
    def method(factor):
        return gb.Method(step=lambda x, s, f: (batched(factor)(x), s), name=f"{factor}")

    runs = gb.run(gb.Problem(lambda x: x @ x, np.ones(1)), [method(0.5), method(0.25)], steps=1).runs
    assert runs["value"].tolist() == pytest.approx([0.5**2, 0.25**2])


def test_settings_that_print_alike_get_their_own_iterates():
    def step(x, state, f, tables):
        return x * (tables[0][1500] - 1499.5), state

    method = gb.Method(step=step, settings={"tables": [(TABLE,), (CHANGED,)]})
    runs = gb.run(gb.Problem(lambda x: x @ x, np.ones(1)), method, steps=1).runs
    assert runs["value"].tolist() == pytest.approx([0.5**2, 0.501**2])


def test_another_process_reuses_the_runs(tmp_path):
    methods = ["exact_line_search", "optax.lbfgs", "optax.noisy_sgd", "optax.contrib.sophia", "silver_strongly_convex"]
    code = f"import gdbench as gb; gb.run('softmax_iris', {methods}, steps=3, out={str(tmp_path)!r}).assert_ok()"
    files = []
    for _ in range(2):
        subprocess.run([sys.executable, "-c", code], check=True)
        files.append(set(tmp_path.glob("parts/*")))
    assert files[0] == files[1]


def test_losses_that_differ_in_a_batching_rule_get_their_own_iterates():
    def problem(factor):
        def value_and_grad(x):
            return x @ x, batched(factor)(2 * x)

        return gb.Problem(lambda x: x @ x, np.ones(1), value_and_grad=value_and_grad, name=f"{factor}")

    runs = gb.run([problem(1.0), problem(2.0)], gb.methods.gd(0.125), steps=1).runs
    assert runs["value"].tolist() == pytest.approx([0.75**2, 0.5**2])
