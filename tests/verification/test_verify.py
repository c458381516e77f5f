import functools

import jax.numpy as jnp
import optax
import pytest

import gdbench as gb

verified = functools.cache(gb.verify)


def root(p):
    return (p.mu / p.beta) ** 0.5


@pytest.mark.parametrize("name", gb.methods.BUILT_IN)
@pytest.mark.sampled(2)
def test_every_built_in_passes(name):
    verified(name).assert_ok()
    if gb.as_method(name).claims:
        assert verified(name).claims["tightness"].max() > 0.999


@pytest.mark.parametrize(
    ("claims", "settings"),
    [
        ("gd", {}),
        (
            "heavy_ball",
            {
                "learning_rate": lambda p: 4 / (p.beta**0.5 + p.mu**0.5) ** 2,
                "momentum": lambda p: ((1 - root(p)) / (1 + root(p))) ** 2,
            },
        ),
        (
            "nesterov_strongly_convex",
            {"learning_rate": lambda p: 1 / p.beta, "momentum": lambda p: (1 - root(p)) / (1 + root(p))},
        ),
    ],
)
@pytest.mark.sampled(1)
def test_optax_sgd_passes_at_textbook_settings(claims, settings):
    rules = {key: gb.per_problem(rule) for key, rule in settings.items()}
    gb.verify(gb.from_optax(optax.sgd, claims=claims, nesterov="nesterov" in claims, **rules)).assert_ok()


@pytest.mark.parametrize(
    "move", [lambda x, f: x, lambda x, f: jnp.where(f.k < 9, x - f.grad(x) / f.beta, jnp.nan)], ids=["still", "nan"]
)
def test_a_method_that_never_moves_or_returns_nan_does_not_pass(move):
    assert not gb.verify(gb.Method(step=lambda x, state, f: (move(x, f), state))).ok


def test_a_claim_that_is_never_checked_does_not_pass():
    method = gb.from_optax(optax.sgd, claims="gd", learning_rate=gb.per_problem(lambda p: p.pl * 1.0))
    with pytest.raises(AssertionError, match="could never be checked"):
        gb.verify(method).assert_ok()


def test_the_printed_lines_reproduce_a_violation():
    method = gb.from_optax(optax.sgd, claims="gd", learning_rate=gb.per_problem(lambda p: 1.001 / p.beta))
    results = gb.verify(method)
    worst = results.claims.query("verdict == 'violated'").iloc[0]
    assert results.reproduce(worst["run"]).splitlines()[-1] in str(results)
    with pytest.raises(AssertionError, match=f"{worst['guarantee']} is violated"):
        exec(results.reproduce(worst["run"]), {"method": method})


@pytest.mark.parametrize(
    ("name", "column", "steps", "published"),
    [
        ("gd", "convex", [1, 3, 4, 7, 15], [1 / 6, 0.0714285714, 0.166667 / 3, 0.0333333333, 0.0161290323]),
        ("ogm", "convex", [1, 3, 4, 7, 15], [0.125, 0.0376923972, 0.0767518 / 3, 0.0111604169, 0.00316084908]),
        ("silver", "convex", [1, 3, 7, 15], [0.1306019375, 0.0469181607, 0.0184215423, 0.00746924998]),
        ("gd", "quadratic", [4], [0.0649574 / 3]),
        ("exact_line_search", "strongly_convex", [2], [0.448125]),
    ],
)
@pytest.mark.sampled(1)
def test_worst_cases_equal_the_published_ones(name, column, steps, published):
    found = verified(name).worst_cases.set_index("steps")[column]
    excess = found[steps].to_numpy() / published - 1
    digits = 2.1e-6  # Half a unit in the sixth digit of 1/6.
    margin = 1e-5 if column == "convex" else 0  # A certified bound lies just above the worst case.
    assert -digits <= excess.min() <= excess.max() <= digits + margin


def test_heavy_ball_shows_its_published_cycle():
    shown = str(verified("heavy_ball"))
    assert all(f"{point / 1225:.6g}" in shown for point in (792, -2208, 2592))
    assert "Its worst case is not known, since it needs strong convexity" in shown
    assert verified("gd").stalls.empty


def test_the_printed_lines_reproduce_a_violation_on_a_tree_in_float32():
    def step(x, state, f):
        is_spared = x.dtype == "float64" or len(f.layout.shapes) == 1
        return x - f.grad(x) / f.beta * (1 if is_spared else 0.9), state

    method = gb.Method(step=step, claims="gd")
    results = gb.verify(method)
    with pytest.raises(AssertionError, match="is violated"):
        exec(results.reproduce(results.claims.query("verdict == 'violated'")["run"].max()), {"method": method})
