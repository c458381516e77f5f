"""`like=`: two methods take the same steps, or the first that differs is named."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import gdbench as gb
from gdbench._verification.api import _compared, _likeness


def likeness(ours, theirs):
    return _likeness(*_compared(gb.as_method(ours), gb.as_method(theirs)))


@pytest.mark.parametrize(
    ("ours", "theirs", "settings", "first_step"),
    [
        ("adam", "Adam", {}, 0),
        ("adamax", "Adamax", {}, 0),
        ("adadelta", "Adadelta", {}, 0),
        (functools.partial(optax.adamw, weight_decay=0.01), "AdamW", {"weight_decay": 0.01}, 0),
        ("nesterov", "SGD", {"momentum": 0.9, "nesterov": True}, 0),
        ("amsgrad", "Adam", {"amsgrad": True}, 2),
        ("nadam", "NAdam", {}, 1),
        ("radam", "RAdam", {}, 6),  # Its first five steps use no second moment.
        ("rmsprop", "RMSprop", {"alpha": 0.9}, 1),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.sampled(3)
def test_where_optax_and_pytorch_agree_and_part(ours, theirs, settings, first_step):
    pytest.importorskip("torch")
    found = likeness(
        f"optax.{ours}" if isinstance(ours, str) else ours, gb.as_method(f"torch.optim.{theirs}", **settings)
    )
    assert (found.finding.verdict, found.step) == ("violated" if first_step else "held", first_step)


def conjugate_gradients(x, f):
    residual = direction = -f.grad(x)
    while True:
        image = f.hvp(x, direction)
        length = residual @ residual / (direction @ image)
        x = x + length * direction
        following = residual - length * image
        direction = following + following @ following / (residual @ residual) * direction
        residual = following
        yield x


def test_only_conjugate_gradients_is_like_cg():
    assert likeness(conjugate_gradients, "cg").finding.verdict == "held"
    assert likeness("chebyshev", "cg").step == 1


def descent(change):
    return gb.Method(step=lambda x, state, f: (x - change(f.grad(x), x, f) / f.beta, state))


@pytest.mark.parametrize(
    ("change", "task", "step"),
    [
        (lambda g, x, f: g * (1 + 1e-4 * (f.k >= 3000)), "a long run", 3001),
        (lambda g, x, f: jnp.clip(g, -1e9, 1e9), "gradients near 1e+12", 1),
        (lambda g, x, f: g * (jnp.abs(g) > 1e-11), "gradients near 1e-12", 1),
        (lambda g, x, f: f.grad(x * 1.001), "a quadratic", 1),
    ],
)
def test_a_rare_difference_is_found(change, task, step):
    found = likeness(descent(change), "gd")
    assert (found.task, found.step) == (task, step)


def test_the_failure_names_the_leaf_and_its_lines_reproduce_it():
    method = optax.chain(
        optax.add_decayed_weights(1e-3, lambda p: jax.tree.map(lambda a: a.ndim == 3, p)), optax.sgd(0.1)
    )
    like = gb.methods.gd(0.1)
    results = gb.verify(method, like=like)
    (failure,) = results.failures()
    assert (results.likeness.step, results.likeness.leaf) == (1, "['layers'][1][1]")
    lines = "\n".join(line.strip() for line in failure.splitlines()[1:])
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        exec(lines, {"method": method, "like": like})
    exec(lines, {"method": optax.sgd(0.1), "like": like})


def test_a_reference_that_cannot_run_proves_nothing():
    def broken(x, f):
        yield np.zeros(1) @ x

    assert likeness("gd", broken).finding.verdict == "unresolved"
    assert likeness("gd", "svrg").finding.verdict == "not_applicable"
    with pytest.raises(gb.InputError, match="has a grid"):
        gb.verify("gd", like=gb.methods.gd([0.1, 0.2]))


def test_code_that_only_large_leaves_reach_is_compared():
    assert likeness(optax.adafactor(0.01), optax.adafactor(0.01, factored=False)).task == "large leaves"
