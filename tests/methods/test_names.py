"""A method's name says what sets it apart, in any order and in any process."""

import functools
import itertools
import logging
import os
import re
import subprocess
import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import gdbench as gb
from gdbench._runner.resolve import named_methods

LOG = logging.getLogger("mine")
CODE = r"code=[0-9a-f]{8}"


def names(methods):
    return [method.name for method in named_methods([gb.as_method(method) for method in methods])]


def mine(rate, wrap=lambda step: step):
    def step(x, state, f):
        LOG.debug("tracing")
        if state in {"a", "b", "c"}:  # The order of a set differs between processes.
            return x, state
        return x - rate * f.grad(x), state

    return gb.Method(step=wrap(step), label="mine")


def over_beta(c):
    return gb.methods.gd(gb.per_problem(lambda p: c / p.beta))


def with_table(middle):
    return mine(np.where(np.arange(3000) == 1500, middle, 0))


# The names, in which CODE stands for any digest, and the methods that must get them.
GROUPS = [
    {"adam": optax.adam(0.1), "momentum": optax.sgd(0.1, momentum=0.9)},
    {"adam(learning_rate=0.1)": optax.adam(0.1), "adam(learning_rate=0.001)": optax.adam(0.001)},
    {"sgd(learning_rate=0.1)": optax.sgd(0.1), "sgd(learning_rate=0.10000000000000002)": optax.sgd(0.1 + 2e-17)},
    {"sgd(learning_rate=0.1)": optax.sgd(jnp.float32(0.1)), "sgd(learning_rate=0.0)": optax.sgd(0.0)},
    {"adam(b1=0.9)": optax.adam(0.1), "adam(b1=0.8)": optax.adam(0.1, b1=0.8)},
    {"adam": optax.adam(0.1), "adam(weight_decay=0.01)": optax.adamw(0.1, weight_decay=0.01)},
    {f"sgd(decay_steps={n})": optax.sgd(optax.cosine_decay_schedule(0.1, n)) for n in (10, 20)},
    {"gd": "gd", "gd(step=0.1)": gb.methods.gd(0.1), "gd(c=0.5)": over_beta(0.5), "gd(c=1.5)": over_beta(1.5)},
    {"gd": "gd", "gd(CODE)": gb.methods.gd(gb.per_problem(lambda p: 0.5 / p.beta))},
    {f"mine(rate={rate})": mine(rate, jax.jit) for rate in (1, 2)},
    {f"mine(size={size})": mine(SimpleNamespace(size=size), functools.partial) for size in (1, 2)},
    {"mine": gb.from_optax(optax.sgd(0.1), name="mine"), "mine(rate=2)": mine(2)},
]


@pytest.mark.parametrize("group", GROUPS, ids=" ".join)
def test_names_in_any_order(group):
    for order in itertools.permutations(group):
        for expected, name in zip(order, names(group[key] for key in order), strict=True):
            assert re.fullmatch(re.escape(expected).replace("CODE", CODE), name), name


def by_code():
    rules = [lambda p: 0.5 / p.beta, lambda p: 0.25 / p.beta, lambda p: 0.5 / p.mu]
    return [
        *(gb.from_optax(optax.sgd, learning_rate=[gb.per_problem(rule)]) for rule in rules),
        *map(with_table, (1.0, 1.001)),
        *(optax.sgd(function) for function in (jnp.sin, jnp.cos)),
        optax.chain(optax.clip(1.0), optax.adam(0.1)),
        optax.chain(optax.adam(0.1), optax.clip(1.0)),
    ]


def test_digests_do_not_depend_on_the_order():
    found = names(by_code())
    assert all(re.fullmatch(rf"[\w.]+\({CODE}\)", name) for name in found)
    assert names(by_code()[::-1]) == found[::-1]


def test_digests_are_the_same_in_another_process():
    code = f"import runpy; found = runpy.run_path({__file__!r}); print(found['names'](found['by_code']()))"
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.run([sys.executable, "-c", code], check=True, env=environment, capture_output=True, text=True)
    assert printed.stdout.strip() == str(names(by_code()))


def test_only_equal_methods_are_numbered():
    assert names([optax.adam(0.1), optax.adam(0.2), optax.adam(0.1)]) == [
        "adam(learning_rate=0.1)",
        "adam(learning_rate=0.2)",
        "adam(learning_rate=0.1) #2",
    ]


def test_a_closure_that_holds_itself_is_read_once():
    def looped(rate):
        ring = [rate]
        ring.append(ring)
        return mine(ring)

    assert names([looped(1), looped(2)]) == ["mine(rate=1)", "mine(rate=2)"]
