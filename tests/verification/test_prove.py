"""The expected worst cases come from closed forms, and from PEPit with SCS at a tolerance of 1e-10, rounded down."""

import dataclasses
import math
import re
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import gdbench as gb
from gdbench import cli
from gdbench._verification.proofs import certificate, proof
from gdbench._verification.worst_cases import worst_cases_of

HEAVY = optax.sgd(1.0, momentum=0.9)
NESTEROV = optax.sgd(1.0, momentum=0.9, nesterov=True)
PUBLISHED = [
    (HEAVY, 7, None, "gap", 0.65620802),
    (HEAVY, 15, None, "gap", 0.89684756),
    (NESTEROV, 7, None, "gap", 0.24444911),
    (NESTEROV, 15, None, "gap", 0.16365240),
    (optax.sgd(1.0, momentum=0.5), 7, None, "gap", 0.038801829),
    (optax.sgd(1.0, momentum=0.5, nesterov=True), 10, 100, "gap", 0.012290665),
    ("gd", 15, None, "gap", 1 / 62),
    ("gd", 7, None, "gradient", 1 / 64),
    ("gd", 15, 2, "distance", 0.5**30),
    ("ogm", 15, None, "gap", 0.00316084908),
    ("silver", 15, None, "gap", 1 / (4 * (1 + math.sqrt(2)) ** 4 - 2)),
    (optax.sgd(3.0), 7, None, "gap", 4**7 / 2),
]


@pytest.mark.parametrize("case", range(len(PUBLISHED)))
def test_known_worst_cases(case, skip_unless_sampled):
    method, steps, condition, measure, known = PUBLISHED[case]
    found = gb.prove(method, steps, condition=condition, measure=measure)
    assert known <= found.bound <= known * (1 + 1e-4)
    skip_unless_sampled(case, range(len(PUBLISHED)), 3)
    assert known * (1 - 1e-4) <= found.attained <= found.bound


@pytest.mark.parametrize(("condition", "measure"), [(None, "gap"), (10, "distance")])
def test_a_spoiled_certificate_is_rejected(condition, measure):
    found = gb.prove(NESTEROV, 4, condition=condition, measure=measure)
    pairs, bound = found.certificate
    assert certificate.is_valid(found.programme, found.certificate)
    assert not certificate.is_valid(found.programme, certificate.Certificate(pairs, bound * (1 - 1e-4)))
    for i, j in np.argwhere(~np.eye(len(pairs), dtype=bool)):
        spoiled = pairs.copy()
        spoiled[i, j] += Fraction(1, 10**30)
        assert not certificate.is_valid(found.programme, certificate.Certificate(spoiled, bound))
    balanced = pairs.copy()  # The values still cancel, so only the matrix can tell.
    balanced[[1, -1], [-1, 1]] += 1
    assert not certificate.is_valid(found.programme, certificate.Certificate(balanced, bound))


def test_without_a_certificate_there_is_no_bound(monkeypatch):
    monkeypatch.setattr(certificate, "is_valid", lambda *_: False)
    monkeypatch.setattr(proof, "_solved", certificate.certified)
    found = gb.prove("gd", 2)
    assert found.bound is None
    assert "there is no bound" in str(found)
    with pytest.raises(gb.InputError, match="no guarantee"):
        _ = found.guarantee
    assert cli.app(["prove", "gd", "--steps", "2"], standalone_mode=False) == 1


def tabulated(table):
    """x_{k+1} = x_k − Σ_j table[k, j]·g_j/β."""

    def step(x, history, f):
        history = history.at[f.k].set(f.grad(x) / f.beta)
        return x - jnp.asarray(table)[f.k] @ history, history

    return gb.Method(lambda x, f: jnp.zeros((len(table), x.size)), step)


def by_pepit(table, mu, measure):
    from PEPit import PEP
    from PEPit.functions import SmoothStronglyConvexFunction

    problem = PEP()
    f = problem.declare_function(SmoothStronglyConvexFunction, mu=mu, L=1)
    minimiser = f.stationary_point()
    x = problem.set_initial_point()
    problem.set_initial_condition((x - minimiser) ** 2 <= 1)
    gradients = []
    for row in table:
        gradients.append(f.gradient(x))
        for weight, gradient in zip(row, gradients, strict=False):
            x = x - float(weight) * gradient
    measures = {"gap": f(x) - f(minimiser), "gradient": f.gradient(x) ** 2, "distance": (x - minimiser) ** 2}
    problem.set_performance_metric(measures[measure])
    return problem.solve(verbose=0, solver="CLARABEL")


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("seed", range(50))
@pytest.mark.sampled(3)
def test_random_methods_agree_with_pepit_and_no_run_exceeds_a_bound(seed):
    generator = np.random.default_rng(seed)
    steps = int(generator.integers(2, 8))
    table = np.tril(generator.uniform(-0.2, 0.4, (steps, steps))) + np.diag(generator.uniform(0.3, 1.5, steps))
    condition = (None, 10, 50)[seed % 3]
    measure = ("gap", "gradient", "distance")[seed // 3 % 3]
    found = gb.prove(tabulated(table), steps, condition=condition, measure=measure)
    assert found.bound == pytest.approx(by_pepit(table, 1 / (condition or np.inf), measure), rel=1e-4)

    problems = [gb.families.quadratic(dim=6, condition=10, scale=7), gb.families.huber_valley(condition=10, scale=0.01)]
    results = gb.run(problems, gb.as_method(tabulated(table), claims=found.guarantee), steps=steps, tolerance=0)
    assert claims(results) == ["held", "held"]


def claims(results):
    return results.checks.query("guarantee.str.startswith('proved')")["verdict"].tolist()


def stepping(rule):
    return gb.Method(step=lambda x, state, f: (rule(x, f), state))


NOT_LINEAR = {
    "adam": (optax.adam(0.1), "a square root"),
    "distant clip": (optax.chain(optax.clip(1e30), HEAVY), "a clip"),
    "clip by norm": (optax.chain(optax.clip_by_global_norm(1e6), HEAVY), "a clip"),
    "armijo": ("armijo", "a line search"),
    "exact": ("exact_line_search", "a line search"),
    "weight decay": (optax.chain(optax.add_decayed_weights(1e-9), optax.sgd(optax.linear_schedule(1, 0, 9))), "origin"),
    "noise": (stepping(lambda x, f: x - f.grad(x) * jax.random.uniform(f.key)), "random numbers"),
    "offset": (stepping(lambda x, f: x - f.grad(x) + 1e-30), "an added constant"),
    "value": (stepping(lambda x, f: x - f(x) * f.grad(x)), "the value of f"),
    "hessian": (stepping(lambda x, f: x - f.hvp(x, f.grad(x))), "a Hessian product"),
    "half precision": (stepping(lambda x, f: x - f.grad(x).astype(jnp.bfloat16)), "16 bits"),
    "mixing": (stepping(lambda x, f: x - f.grad(x) + 1e-6 * f.grad(x).mean()), "coordinates alike"),
    "one coordinate": (stepping(lambda x, f: x - f.grad(x).at[-1].set(0)), "coordinates alike"),
    "size": (stepping(lambda x, f: x - f.grad(x) / x.size), "coordinates alike"),
    "rule of size": (gb.methods.gd(gb.per_problem(lambda p: 1 / p.dim)), "coordinates alike"),
    "matrices": (optax.masked(optax.scale(0.5), lambda p: jax.tree.map(lambda a: a.ndim > 1, p)), "coordinates alike"),
    "small": (stepping(lambda x, f: x - (1 if x.size > 100 else 3) * f.grad(x)), "coordinates alike"),
    "names": (optax.chain(optax.add_decayed_weights(0.1, lambda p: jax.tree.map(lambda a: False, p)), HEAVY), "alike"),
    "python": (gb.from_scipy("CG"), "cannot trace"),
    "grid": (gb.methods.gd([0.5, 1.0]), "a grid"),
    "strong": ("heavy_ball", "`condition`"),
}


@pytest.mark.parametrize("name", NOT_LINEAR)
def test_refusals_name_the_cause(name):
    method, cause = NOT_LINEAR[name]
    with pytest.raises(gb.InputError, match=cause):
        gb.prove(method, 4)


def logging_step(x, total, f):
    value, gradient = f.value_and_grad(x)
    return x - gradient, total + value + jnp.linalg.norm(gradient)


TWO_GRADIENT_STEPS = {
    "statistics": (gb.Method(lambda x, f: 0.0, logging_step), 2),
    "autodiff": (stepping(lambda x, f: x - jax.grad(f)(x + 0.0)), 2),
    "asks twice": (stepping(lambda x, f: x - jax.vmap(f.grad)(jnp.stack([x, x])).mean(axis=0)), 2),
    "inner loop": (stepping(lambda x, f: jax.lax.fori_loop(0, 2, lambda _, y: y - f.grad(y), x)), 1),
    "warm-up": (optax.sgd(lambda k: jnp.where(k < 1, 0.0, 1.0)), 3),
    "accumulation": (optax.MultiSteps(optax.sgd(1.0), 2), 4),
    "average": (optax.chain(optax.sgd(1.0), optax.ema(0.0)), 2),
    "no rate": ("optax.sgd", 2),
}


@pytest.mark.parametrize("name", TWO_GRADIENT_STEPS)
def test_any_way_to_write_gradient_descent_is_read(name):
    assert gb.prove(*TWO_GRADIENT_STEPS[name]).bound == pytest.approx(1 / 10, rel=1e-5)


def test_too_many_steps_are_refused():
    with pytest.raises(gb.InputError, match="the limit is 64"):
        gb.prove("gd", 65)
    with pytest.raises(gb.InputError, match="80 gradients, and the limit is 64"):
        gb.prove(TWO_GRADIENT_STEPS["inner loop"][0], 40)


def test_the_guarantee_is_tight_excuses_another_scale_and_catches_another_method():
    found = gb.prove(optax.sgd(1.0, momentum=0.5), 7)
    scaled = gb.families.quadratic(dim=5, condition=30, scale=50)
    same = gb.from_optax(optax.sgd, momentum=0.5, claims=found.guarantee, name="same")
    results = gb.run([found.problem, scaled], same, steps=9, tolerance=0)
    assert claims(results) == ["held", "held"]
    assert results.checks.query("kind == 'claim'")["tightness"].max() == pytest.approx(1, abs=1e-4)
    assert results.steps.query("1 <= step <= 7")["gap_bound"].notna().all()

    as_proved = gb.as_method(found.method, claims=found.guarantee)
    assert claims(gb.run(scaled, as_proved, steps=7)) == ["not_applicable"]
    other = dataclasses.replace(same, settings={"momentum": 0.99})
    assert claims(gb.run(found.problem, other, steps=7)) == ["violated"]


def test_a_bound_that_depends_on_the_horizon_needs_that_horizon():
    linear = stepping(lambda x, f: x - (f.horizon - f.k) / (f.horizon - f.k + 1) * f.grad(x) / f.beta)
    method = gb.as_method(linear, claims=gb.prove(linear, 4).guarantee)
    verdicts = [claims(gb.run("boyd", method, steps=steps)) for steps in (2, 4, 5)]
    assert verdicts == [["not_applicable"], ["held"], ["not_applicable"]]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_other_methods_keep_their_theorems_on_a_worst_function(dtype):
    results = gb.run(gb.prove(HEAVY, 7).problem, ["gd", "nesterov"], steps=200, tolerance=0, dtype=dtype)
    assert results.ok
    assert results.checks.query("guarantee in ['descent_lemma', 'nesterov_rate'] and verdict == 'held'").shape[0] == 2


def test_verify_fails_a_rate_that_only_the_worst_function_breaks(skip_unless_sampled):
    skip_unless_sampled(0, range(2), 1)

    def rate(s):
        return gb.Inequality(s.drifted(s.k).gap, 0.1 * s.beta * s.start.distance**2, where=s.k == 15)

    claim = gb.Guarantee("hope", rate, needs=("smooth", "convex", "minimiser", "minimum"))
    method = gb.from_optax(optax.sgd, momentum=0.9, nesterov=True, claims=claim)
    found = gb.verify(method)
    assert all(name.startswith("worst_") for name in found.checks.query("verdict == 'violated'")["problem"])
    assert found.worst_cases["convex"].iloc[-1] == pytest.approx(0.163652, rel=1e-4)
    (printed,) = re.findall(r"^  15 +(\S+)", str(found), re.MULTILINE)
    assert float(printed) == pytest.approx(0.163652, rel=1e-5)
    with pytest.raises(AssertionError, match="hope is violated"):
        exec(found.reproduce(found.claims["run"].item()), {"method": method})


def test_only_a_bound_above_a_catalogued_rate_adds_its_worst_function():
    def horizons(**settings):
        method = gb.from_optax(optax.sgd, **settings)
        return [stage.steps for stage in worst_cases_of([method]).stages]

    assert horizons(claims="gd") == []
    assert 15 in horizons(claims="nesterov_rate", momentum=0.9, nesterov=True)
