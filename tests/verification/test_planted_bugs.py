"""Realistic slips planted in the source of the built-in methods. `verify` must catch each one."""

import inspect

import jax
import pytest

import gdbench as gb
from gdbench.methods import accelerated, descent

GD = "return x - step * f.grad(x), state"
EXACT = "inverse_curvature * gradient"
HEAVY = "x - step * f.grad(x) + momentum * (x - previous)"
NESTEROV = "lambda y, f: y - f.grad(y) / f.beta"
STRONG = "next_x = y - f.grad(y) / f.beta\n    momentum = (1 - s)"
STRONG_MOMENTUM = "momentum = (1 - s) / (1 + s)"
OGM = "next_x = y - f.grad(y) / f.beta\n    with_momentum"

# Slips that show only on trees, in many dimensions, in float32 or late in a run.
GRADIENTS = {
    "only the first leaf": "by_leaf(f, lambda place, g, x: g * (place == 0), x)",
    "norms of leaves": "by_leaf(f, lambda place, g, x: polar(g.ravel()).unit, x) * polar(f.grad(x)).length",
    "weight decay on matrices": "by_leaf(f, lambda place, g, x: g + 1e-4 * f.beta * x * (x.ndim == 2), x)",
    "64 coordinates": "f.grad(x).at[64:].set(0)",
    "a square that overflows in float32": "f.grad(x) / jnp.maximum(1, jnp.linalg.norm(f.grad(x)) / 1e35)",
    "a long step from step 300": "f.grad(x) * jnp.where(f.k < 300, 1, 1.01)",
    "a stop at step 20,000": "f.grad(x) * (f.k < 20_000)",
    "an int32 counter, squared": "f.grad(x) * jnp.where((f.k * (f.k + 1)).astype('int32') < 0, 0.5, 1)",
}


def by_leaf(f, change, x):
    gradients, leaves = (jax.tree.leaves(f.layout.unflatten(each)) for each in (f.grad(x), x))
    return f.layout.flatten(list(map(change, range(len(leaves)), gradients, leaves, strict=False)))


# (method, what is wrong, the right source, the wrong source)
BUGS = [
    ("gd", "a step 0.1% long", GD, GD.replace("step *", "1.001 * step *")),
    ("gd", "a step 0.1% short", GD, GD.replace("step *", "0.999 * step *")),
    ("gd", "a wrong sign", GD, GD.replace("x - ", "x + ")),
    ("gd", "an epsilon in a denominator", GD, "return x - f.grad(x) / (1 / step + 1e-8), state"),
    ("gd", "clipped gradients", GD, GD.replace("f.grad(x)", "jnp.clip(f.grad(x), -1e6, 1e6)")),
    ("gd", "weight decay left on", GD, GD.replace("x - ", "0.9999 * x - ")),
    ("gd", "a step that decays", GD, GD.replace("step *", "step * 0.9999**f.k *")),
    ("gd", "a dropped last coordinate", GD, GD.replace("f.grad(x)", "f.grad(x).at[-1].set(0)")),
    *(("gd", bug, GD, GD.replace("f.grad(x)", gradient)) for bug, gradient in GRADIENTS.items()),
    ("exact_line_search", "a step 0.1% long", EXACT, f"1.001 * {EXACT}"),
    ("exact_line_search", "a step 0.1% short", EXACT, f"0.999 * {EXACT}"),
    ("exact_line_search", "a loose search", "jnp.abs(slope) <= 2 * eps * length", "jnp.abs(slope) <= 1e-3 * length"),
    ("armijo", "a dropped decrease term", "value - c * (move @ gradient)", "value"),
    ("armijo", "shrinking twice", "trial.step * shrink", "trial.step * shrink**2"),
    ("armijo", "a stale value", "gradient, accepted.reached", "gradient, value"),
    ("heavy_ball", "a step 0.1% long", HEAVY, HEAVY.replace("step *", "1.001 * step *")),
    ("heavy_ball", "a step 0.1% short", HEAVY, HEAVY.replace("step *", "0.999 * step *")),
    ("heavy_ball", "momentum that is not squared", "((1 - s) / (1 + s)) ** 2", "(1 - s) / (1 + s)"),
    ("heavy_ball", "a stale gradient", HEAVY, HEAVY.replace("f.grad(x)", "f.grad(previous)")),
    ("nesterov", "the gradient at x, not y", "descended(y, f)", "descended(x, f) + y - x"),
    ("nesterov", "a step 0.1% short", NESTEROV, NESTEROV.replace("f.grad(y)", "0.999 * f.grad(y)")),
    ("nesterov", "a step 0.1% long", NESTEROV, NESTEROV.replace("f.grad(y)", "1.001 * f.grad(y)")),
    ("nesterov", "a momentum index off by one", "(weight - 1) / next_weight", "(weight - 1) / weight"),
    ("nesterov", "a dropped −1", "(weight - 1) / next_weight", "weight / next_weight"),
    ("nesterov_strongly_convex", "a step 0.1% long", STRONG, STRONG.replace("f.grad(y)", "1.001 * f.grad(y)")),
    ("nesterov_strongly_convex", "a step 0.1% short", STRONG, STRONG.replace("f.grad(y)", "0.999 * f.grad(y)")),
    ("nesterov_strongly_convex", "κ for √κ", STRONG_MOMENTUM, "momentum = (1 - s * s) / (1 + s * s)"),
    ("nesterov_strongly_convex", "a wrong sign", STRONG_MOMENTUM, "momentum = -(1 - s) / (1 + s)"),
    ("ogm", "a step 0.1% long", OGM, OGM.replace("f.grad(y)", "1.001 * f.grad(y)")),
    ("ogm", "the last step's rule one step late", "f.k == f.horizon - 1", "f.k == f.horizon"),
    ("ogm", "a dropped term", " + theta / next_theta * (next_x - y)", ""),
    ("silver", "a schedule index off by one", "_twos(f.k + 1) - 1", "_twos(f.k + 2) - 1"),
    ("silver", "a schedule of 256 entries", "_twos(f.k + 1) - 1", "_twos(f.k % 256 + 1) - 1"),
    ("silver", "steps 0.1% short", "x - h / f.beta * f.grad(x), state", "x - 0.999 * h / f.beta * f.grad(x), state"),
    ("silver_strongly_convex", "the wrong last step", "steps.end[doublings]", "steps.middle[level]"),
    ("chebyshev", "a wrong first weight", "jnp.where(f.k == 0, 2, weight)", "weight"),
    ("chebyshev", "a step 0.1% short", "x - 2 / (f.mu + f.beta)", "x - 1.998 / (f.mu + f.beta)"),
    ("cg", "a ratio that is not squared", "ratio**2 * direction", "ratio * direction"),
    ("cg", "a stale residual", "next_residual + ratio", "residual + ratio"),
]


def planted(method, right, wrong):
    module = descent if hasattr(descent, method) else accelerated
    source = inspect.getsource(module).replace("@built_in\n", "")
    assert source.count(right) == 1
    namespace = {"__name__": __name__, "by_leaf": by_leaf}
    exec(source.replace(right, wrong), namespace)
    return namespace[method](name="planted")


@pytest.mark.parametrize(("method", "bug", "right", "wrong"), BUGS, ids=[f"{m}: {bug}" for m, bug, *_ in BUGS])
def test_verify_catches(method, bug, right, wrong, skip_unless_sampled):
    broken = planted(method, right, wrong)
    skip_unless_sampled((method, bug, right, wrong), BUGS, 2)
    results = gb.verify(broken)
    assert "violated" in set(results.claims["verdict"])
    assert set(results.checks.query("verdict == 'violated'")["blame"]) == {"method"}
