"""Each mistake gets one clear sentence, before any long work."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import gdbench as gb


def square(x):
    return x @ x


def run(*args, **declared):
    return gb.run(gb.Problem(*args or (square, [1.0]), **declared), "gd")


def mine(learning_rate):
    return optax.sgd(learnin_rate)  # noqa: F821


MISTAKES = {
    "Did you mean 'exact_line_search'": lambda: gb.run("boyd", "exact_linesearch"),
    "Did you mean 'optax.adam'": lambda: gb.run("boyd", "Adam"),
    "Did you mean 'rosenbrock'": lambda: gb.run("rosenbrok", "gd"),
    "Did you mean 'steps'": lambda: gb.run("boyd", "gd", step=3),
    "Did you mean 'condition'": lambda: gb.families.quadratic(conditon=3),
    "Did you mean 'learning_rate'": lambda: gb.from_optax(optax.adam, learningrate=0.1),
    "Did you mean 'heavy_ball'": lambda: gb.run("boyd", gb.from_optax(optax.sgd(0.1), claims="heavyball")),
    "step = -0.1 is not valid": lambda: gb.methods.gd(step=-0.1),
    "learning_rate = -0.1 is not valid": lambda: gb.from_optax(optax.sgd, learning_rate=[0.1, -0.1]),
    "mine fails at test_mistakes.py line .*: NameError": lambda: gb.run("boyd", mine),
    "must return an optax transformation": lambda: gb.from_optax(lambda learning_rate: None),
    "steps = 0 is not valid": lambda: gb.run("boyd", "gd", steps=0),
    "tolerance = nan is not valid": lambda: gb.run("boyd", "gd", tolerance=float("nan")),
    "mu = 3 is above beta = 2": lambda: run(beta=2, mu=3),
    r"f_star = 2 is above f\(x0\) = 1": lambda: run(f_star=2),
    "x_star is not a minimiser": lambda: run(x_star=[0.5]),
    r"data\['y'\] has NaN at index \[1\]": lambda: run(
        lambda x, d: x @ d["y"], [1.0], data={"y": np.array([1, np.nan])}
    ),
    "JAX cannot hold": lambda: run(lambda x, d: x @ x, [1.0], data=np.array(["a"])),
    "must return one real number": lambda: run(lambda x: x * x, [1.0, 2.0]),
    "cannot be traced": lambda: run(lambda x: float(x[0]), [1.0]),
    "not finite at x0": lambda: run(lambda x: jnp.log(x[0]), [-1.0]),
    "A monitor cannot be named 'value'": lambda: run(monitors={"value": jnp.sum}),
    "0 has no significant digits": lambda: gb.about(0),
    "x0 contains NaN": lambda: run(square, [np.nan]),
    "Two methods are named 'gd'": lambda: gb.run("boyd", ["gd", "gd"]),
    "Two methods are named 'a'": lambda: gb.run("boyd", [gb.methods.gd(name="a"), gb.methods.cg(name="a")]),
    "Two problems are named 'a'": lambda: gb.run([gb.families.sine(name="a"), gb.families.rastrigin(name="a")], "gd"),
    "needs f_star": lambda: gb.run("cauchy_diabetes", "gd", measure="gap"),
    "no methods were given": lambda: gb.run("boyd", []),
    "1,001,000 combinations": lambda: gb.from_optax(optax.adam, learning_rate=[0.1] * 1000, b1=[0.9] * 1001),
    "2,000,000 runs": lambda: gb.run("sine", ["gd", "ogm"], seeds=10**6),
    "would need about .* GiB.*Pass `out`": lambda: gb.run("sine", "gd", seeds=10**6, steps=10**4),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistake(message):
    with pytest.raises(gb.InputError, match=message) as caught:
        MISTAKES[message]()
    assert "\n" not in str(caught.value)


def test_an_executor_that_would_hang_is_refused():
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool,
        pytest.raises(gb.InputError, match="spawn"),
    ):
        gb.run("boyd", "gd", executor=pool)


def test_unnamed_methods_and_problems_are_told_apart():
    problems = [gb.Problem(square, [1.0], beta=2), gb.Problem(square, [2.0], beta=2)]
    runs = gb.run(problems, ["gd", gb.methods.gd(0.1), optax.adam(0.1), optax.adam(0.2)], steps=2).runs
    assert runs["method"].unique().tolist() == [
        "gd",
        "gd(step=0.1)",
        "adam(learning_rate=0.1)",
        "adam(learning_rate=0.2)",
    ]
    assert runs["problem"].unique().tolist() == ["square", "square #2"]
