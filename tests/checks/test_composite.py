"""Penalties in the loop. Every minimiser here is known in closed form, or is planted by its optimality condition."""

import itertools

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import gdbench as gb

CURVATURES = np.array([1.0, 2.0, 10.0])
CENTRE = np.array([2.0, -0.1, -3.0])
SHRUNK = np.array([1.5, 0.0, -2.95])


def bowl(x):
    return jnp.sum(CURVATURES * (x - CENTRE) ** 2) / 2


def lasso(**changes):
    return gb.Problem(
        bowl, [5.0] * 3, **{"beta": 10, "mu": 1, "penalty": gb.penalties.l1(0.5), "x_star": SHRUNK} | changes
    )


def boxed(**changes):
    return lasso(**{"penalty": gb.penalties.box(0, 1), "x_star": [1.0, 0.0, 0.0]} | changes)


def stepping(rule, **keywords):
    return gb.Method(step=lambda x, state, f: (rule(x, f), state), **keywords)


def ista(x, f):
    while True:
        x = f.prox(x - f.grad(x) / f.beta, 1 / f.beta)
        yield x


def test_the_columns_are_the_whole_objectives():
    methods = ["proximal_gradient", gb.from_python(ista), gb.from_optax(optax.sgd, learning_rate=0.1, proximal=True)]
    results = gb.run(lasso(), methods, steps=30, tolerance=0)
    x = np.full(3, 5.0)
    expected = []
    for _ in range(31):
        y = x - CURVATURES * (x - CENTRE) / 10
        following = np.sign(y) * np.maximum(np.abs(y) - 0.05, 0)
        value = CURVATURES @ (x - CENTRE) ** 2 / 2 + np.abs(x).sum() / 2
        expected.append([value, value - 2.3725, 10 * np.linalg.norm(x - following), np.mean(x == 0)])
        x = following
    np.testing.assert_allclose(results.steps[["value", "gap", "grad_norm", "zeros"]], expected * 3, rtol=1e-10)


@pytest.mark.parametrize(
    ("problem", "expected"),
    [(lasso(), 7.5), (boxed(), 0.0), (gb.Problem(bowl, [5.0] * 3), 0.0)],
    ids=["l1", "bounds", "no penalty"],
)
def test_a_method_reads_the_penalty_without_an_evaluation(problem, expected):
    def fill(x, f):
        return 0 * x + f.penalty(x)

    def fill_in_python(x, f):
        while True:
            yield fill(x, f)

    results = gb.run(problem, [stepping(fill), gb.from_python(fill_in_python)], steps=1, tolerance=0)
    assert [results.solution(run).tolist() for run in range(2)] == [[expected] * 3] * 2
    assert results.runs["value_evals"].tolist() == [0, 0]


def test_who_runs_and_who_is_skipped(tmp_path):
    adam = gb.from_optax(optax.adam, learning_rate=0.1, proximal=True, name="proximal adam")
    methods = ["fista", adam, "scipy.L-BFGS-B", "gd", optax.adam(0.1), "scipy.CG"]
    results = gb.run([lasso(name="l1"), boxed(name="box")], methods)
    assert results.runs["status"].tolist() == [
        *["converged"] * 2,
        *["skipped"] * 4,
        *["converged"] * 3,
        *["skipped"] * 3,
    ]
    assert results.runs.query("status == 'skipped'")["reason"].str.contains("penalty").all()
    assert results.runs["start_value"].iloc[6] == pytest.approx(bowl(np.ones(3)))  # The projected start.
    assert "Share of zeros" in results.report(tmp_path / "page.html").read_text("utf-8")


UNIT_BOX = gb.Penalty(lambda x: 0.0, lambda x, step: jnp.clip(x, 0, 1))


@pytest.mark.parametrize("penalty", [gb.penalties.box(0, 1), UNIT_BOX], ids=["ours", "own"])
def test_an_iterate_outside_the_bounds_is_a_failure(penalty):
    cheat = stepping(lambda x, f: f.prox(x - f.grad(x) / f.beta, 1.0) - 1e-9, claims="proximal_gradient")
    results = gb.run(boxed(penalty=penalty), cheat)
    (run,) = results.runs.itertuples()
    assert (run.status, run.value) == ("diverged", np.inf)
    assert "outside the bounds" in run.reason
    assert not results.ok


def test_a_small_mapping_beside_a_kink_is_not_a_small_gap():
    """At 1e-6 from the kink the gap is 1e-6, and the squared mapping 1e-12."""
    problem = gb.Problem(lambda x: x @ x / 2, [1.0], beta=1, mu=1, x_star=[0.0], penalty=gb.penalties.l1(1))
    assert gb.run(problem, stepping(lambda x, f: f.prox(x, 5.0) + 1e-6), steps=5).runs["status"].item() == "budget"


def test_what_assumes_a_zero_gradient_does_not_apply_and_the_other_audits_do():
    own = gb.Guarantee("own", lambda s: gb.Inequality(s.before.grad_squared / 20, s.before.gap))
    checks = gb.run(lasso(), gb.as_method("proximal_gradient", claims=[own, "gd"])).checks.set_index("guarantee")
    assert (checks.loc[["own", "descent_lemma", "gap_floor", "gap_ceiling"], "verdict"] == "not_applicable").all()
    assert (checks.loc[["smoothness", "interpolation", "above_minimum"], "verdict"] == "held").all()
    wrong = gb.run(lasso(beta=4), "proximal_gradient").checks.query("verdict == 'violated'")
    assert "smoothness" in set(wrong["guarantee"])
    assert set(wrong["blame"]) == {"beta"}


@pytest.mark.parametrize(
    ("value", "prox", "cause"),
    [
        (lambda x: jnp.abs(x).sum(), lambda x, step: x - jnp.clip(x, -1, 1), "not the proximal map"),
        (lambda x: jnp.abs(x).sum(), lambda x, t: x - jnp.clip(x, -1.05 * t, 1.05 * t), "not the proximal map"),
        (lambda x: jnp.sum(x != 0), lambda x, step: jnp.where(x * x > 2 * step, x, 0), "not convex"),
        (lambda x: jnp.abs(x), lambda x, step: x, "one number"),
    ],
)
def test_a_wrong_penalty_is_refused(value, prox, cause):
    with pytest.raises(gb.InputError, match=cause):
        gb.run(lasso(penalty=gb.Penalty(value, prox), x_star=None), "fista")


def test_a_wrong_minimiser_and_empty_bounds_are_refused():
    with pytest.raises(gb.InputError, match="not a minimiser"):
        gb.run(lasso(x_star=CENTRE), "fista")
    with pytest.raises(gb.InputError, match="outside the bounds"):
        gb.run(boxed(x_star=CENTRE), "fista")
    with pytest.raises(gb.InputError, match="leave no point"):
        gb.penalties.box(1, 0)


def through_the_mapping(x, f):
    mapping = (x - f.prox(x - f.grad(x) / f.beta, 1 / f.beta)) * f.beta
    return x - mapping / f.beta


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_landing_on_a_bound_by_arithmetic_is_no_failure(dtype):
    problem = boxed(
        penalty=gb.penalties.box(0), x_star=[2.0, 0, 0], start=lambda seed: np.random.default_rng(seed).random(3)
    )
    results = gb.run(
        problem, stepping(through_the_mapping, claims="proximal_gradient"), seeds=16, tolerance=1e-4, dtype=dtype
    )
    assert results.ok
    assert set(results.runs["status"]) == {"converged"}


OWN_PENALTIES = {
    "simplex": (lambda x: 0.0, lambda x, t: optax.projections.projection_simplex(x), 1e3 + CENTRE / 10),
    "zero mean": (lambda x: 0.0, lambda x, t: x - x.mean(), np.full(3, 1.3)),
    "by Moreau": (lambda x: jnp.abs(x).sum(), lambda x, t: x - t * jnp.clip(x / t, -1, 1), CENTRE),
    "norm": (jnp.linalg.norm, lambda x, t: x - optax.projections.projection_l2_ball(x, t), CENTRE),
}


@pytest.mark.parametrize("name", OWN_PENALTIES)
def test_a_prox_rounds_at_the_size_of_its_input(name):
    value, prox, centre = OWN_PENALTIES[name]
    penalty = gb.Penalty(value, prox)
    problem = gb.Problem(
        lambda x, c: jnp.sum((x - c) ** 2) / 2, [0.1, 0.2, 0.7], data=centre, beta=1, mu=1, penalty=penalty
    )
    results = gb.run(problem, "proximal_gradient")
    assert (results.ok, results.runs["status"].item()) == (True, "converged")


def test_claims_are_made_at_the_methods_own_step():
    claims = gb.methods.proximal_gradient().claims
    unnamed = stepping(lambda x, f: f.prox(x - 0.19 * f.grad(x), 0.19), claims=claims)
    named = gb.from_optax(optax.sgd, learning_rate=[0.03, 0.19], proximal=True, claims=claims)
    checks = gb.run(lasso(), [unnamed, named]).checks.query("guarantee in ['proximal_descent', 'proximal_contraction']")
    assert checks["verdict"].tolist() == ["held"] * 6


def test_too_low_a_minimum_is_not_blamed_on_the_method():
    violated = gb.run(lasso(x_star=None, f_star=2.37), "proximal_gradient").checks.query("verdict == 'violated'")
    assert {"proximal_contraction", "proximal_ceiling"} <= set(violated["guarantee"])
    assert violated["blame"].str.contains("f_star").all()


def test_without_constants_a_flat_start_is_no_minimum_and_the_best_corner_is():
    flat = gb.Problem(lambda x: jnp.sum(jnp.logaddexp(x - 30, 30 - x)), [50.0], penalty=gb.penalties.l1(0.5))
    least = np.log(2 * np.cosh(np.arctanh(0.5))) + (30 - np.arctanh(0.5)) / 2
    assert gb.run(flat, gb.methods.proximal_gradient(0.1)).runs["value"].item() == pytest.approx(least)
    corner = gb.Problem(bowl, [3.0, -1.0, -1.0], beta=10, mu=1, penalty=gb.penalties.box(0, 1))
    assert gb.run(corner, "fista").runs[["status", "steps"]].values.tolist() == [["converged", 0]]


def test_bounds_are_matched_entry_by_entry():
    assert gb.penalties.box([0, None]).prox(np.array([-2.0, -2.0]), 1.0).tolist() == [0, -2]
    with pytest.raises(gb.InputError, match="form of the parameters"):
        gb.Problem(lambda x: x["w"] + x["b"], {"w": 1.0, "b": 1.0}, penalty=gb.penalties.box({"a": 0, "w": 1}))


def test_trees_and_minibatches():
    def loss(x, rows):
        return jnp.mean((rows - x["a"]) ** 2) / 2 + jnp.sum((x["b"] + 1) ** 2) / 2

    box = gb.penalties.box({"a": -1, "b": [0.0, -5.0]}, 0.5)
    problem = gb.Problem(
        loss, {"a": 9.0, "b": [3.0, 3.0]}, data=np.linspace(2, 4, 20), batch_size=5, beta=1, penalty=box
    )
    steps = gb.run(problem, "proximal_gradient", steps=8).steps
    assert steps["value"].iloc[-1] == pytest.approx(np.mean((np.linspace(2, 4, 20) - 0.5) ** 2) / 2 + 0.5)
    assert steps["zeros"].iloc[-1] == pytest.approx(1 / 3)


def tilted(x, data):
    A, x_star, slope, offset = data
    return (x - x_star) @ A @ (x - x_star) / 2 + slope @ (x - x_star) + offset


def planted(kind, dim, kappa, scale, offset, far, weight):
    """The loss's gradient at x* is minus a subgradient of the penalty there. Half of x* is on a kink or a bound."""
    generator = np.random.default_rng([dim, int(kappa)])
    basis = np.linalg.qr(generator.standard_normal((dim, dim)))[0]
    values = scale * np.geomspace(1, 1 / kappa, dim)
    A = (basis * values) @ basis.T
    weight *= scale
    is_held = np.arange(dim) % 2 == 1
    x_star = far * np.exp(generator.standard_normal(dim)).astype(np.float32).astype(float)
    if kind == "l1":
        x_star[is_held] = 0
        subgradient = weight * np.where(is_held, generator.choice([-1, 0.3, 1], dim), 1)
        penalty = gb.penalties.l1(weight)
    elif kind == "box":
        subgradient = -weight * is_held * generator.choice([0, 1], dim)
        penalty = gb.penalties.box(np.where(is_held, x_star, -np.inf), 3 * x_star)
    else:
        subgradient = weight * x_star / np.linalg.norm(x_star)
        radius = np.linalg.norm(x_star, keepdims=True)
        penalty = gb.Penalty(lambda x: 0.0, lambda x, step: optax.projections.projection_l2_ball(x, jnp.sum(radius)))
    starts = x_star + np.array([generator.standard_normal(dim), basis[:, 0], far * basis[:, -1], np.zeros(dim)])
    return gb.Problem(
        tilted,
        starts[0],
        data=((A + A.T) / 2, x_star, -subgradient, offset),
        name=f"kappa={kappa:g} scale={scale:g} offset={offset:g} far={far:g} weight={weight:g}",
        start=starts.__getitem__,
        penalty=penalty,
        beta=scale,
        mu=values[-1],
        x_star=x_star,
        quadratic=True,
    )


GRID = list(itertools.product((1, 1e2, 1e8), (1e-12, 1.0, 1e12), (0.0, 1e8), (1.0, 1024.0), (1e-6, 0.3, 1e3)))
SHAPES = list(itertools.product(("l1", "box", "ball"), (1, 2, 30), ("float64", "float32")))


@pytest.mark.parametrize(("kind", "dim", "dtype"), SHAPES)
@pytest.mark.sampled(1)
def test_no_false_alarm(kind, dim, dtype, full):
    problems = [planted(kind, dim, *point) for point in GRID[:: 1 if full else 7]]
    steps = gb.per_problem(lambda p: [0.5 / p.beta, 1 / p.beta, 1.9 / p.beta])
    results = gb.run(
        problems, [gb.methods.proximal_gradient(steps), "fista"], steps=400, tolerance=0, seeds=4, dtype=dtype
    )
    assert (
        results.checks.query("verdict == 'violated'")[["problem", "guarantee", "reason"]].head().values.tolist() == []
    )
    assert (
        results.runs.query("status in ['diverged', 'error']")[["problem", "seed", "reason"]].head().values.tolist()
        == []
    )
    assert {"proximal_descent", "fista_potential", "proximal_ceiling"} <= set(
        results.checks.query("verdict == 'held'")["guarantee"]
    )


def accelerated(descend, measured_from):
    def step(x, state, f):
        y, t = state
        following = descend(y, f)
        next_t = (1 + jnp.sqrt(1 + 4 * t * t)) / 2
        return following, (following + (t - 1) / next_t * (following - measured_from(x, y, f)), next_t)

    return gb.Method(lambda x, f: (x, jnp.ones((), x.dtype)), step, claims="fista")


def right_step(y, f):
    return f.prox(y - f.grad(y) / f.beta, 1 / f.beta)


def prox_first(x, f):
    shrunk = f.prox(x, 1 / f.beta)
    return shrunk - f.grad(shrunk) / f.beta


BUGS = {
    "no step in the threshold": stepping(lambda x, f: f.prox(x - f.grad(x) / f.beta, 1.0), claims="proximal_gradient"),
    "prox first": stepping(prox_first, claims="proximal_gradient"),
    "no prox": gb.as_method("gd", claims="proximal_gradient"),
    "short threshold": accelerated(lambda y, f: f.prox(y - f.grad(y) / f.beta, 0.99 / f.beta), lambda x, y, f: x),
    "momentum from y": accelerated(right_step, lambda x, y, f: y),
}


@pytest.mark.parametrize("name", BUGS)
@pytest.mark.sampled(1)
def test_verify_catches(name):
    assert not gb.verify(BUGS[name]).ok


def test_the_ready_penalties_take_integers():
    assert gb.penalties.box(0.5, None).prox(np.array([0, 2]), 1).tolist() == [0.5, 2]
    assert gb.penalties.box(0.5, None).value(np.array([0, 2])) == np.inf
    assert gb.penalties.l1(0.5, (0, None)).value(np.array([1, 2])) == 1.5
