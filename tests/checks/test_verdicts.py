"""What the recorder says of runs whose right verdict is known."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import gdbench as gb
from gdbench._core.constants import Constant
from gdbench.guarantees.descent import descent_lemma

F = gb.families
BOYD = {"eigenvalues": [1, 10], "rotate": False, "x0": [10, 1]}


def row(results, name):
    return results.checks.set_index("guarantee").loc[name]


def claiming_gd(factor):
    return gb.from_optax(optax.sgd, claims="gd", learning_rate=gb.per_problem(lambda p: factor / p.beta))


@pytest.mark.parametrize("quadratic", [True, False], ids=["closed form", "numerical search"])
def test_exact_line_search_reproduces_boyds_sequence(quadratic):
    results = gb.run(dataclasses.replace(F.quadratic(**BOYD), quadratic=quadratic), "exact_line_search", steps=5)
    published = [55, 36.8181818182, 24.6468820436, 16.4991524424, 11.0448871722, 7.39368480121]
    assert results.steps["value"].tolist() == pytest.approx(published, abs=1e-10)
    assert results.steps["x2"].tolist() == pytest.approx((-9 / 11) ** np.arange(6), abs=1e-10)
    assert row(results, "kantorovich")["tightness"] == pytest.approx(1, abs=1e-10)


def test_the_line_search_is_never_worse_than_one_over_beta_on_rastrigin():
    results = gb.run(F.rastrigin(dim=3), ["gd", "exact_line_search"], steps=1, seeds=200, tolerance=0)
    gd, exact = results.runs["value"].to_numpy().reshape(2, -1)
    assert (exact <= gd * (1 + 1e-14)).all()
    assert (exact < 0.99 * gd).any()


def test_a_short_step_meets_the_textbook_contraction_and_fails_the_tight_one():
    results = gb.run(F.quadratic(dim=10, condition=10), claiming_gd(0.6), steps=100)
    assert row(results, "contraction")["verdict"] == "held"
    assert row(results, "tight_contraction")[["verdict", "blame"]].tolist() == ["violated", "method"]


def test_a_violation_names_its_first_step_and_both_sides():
    def step(x, state, f):
        return x - jnp.where(f.k == 700, 0.0, 1.0) * f.grad(x), state

    problem = F.quadratic(eigenvalues=[1e-3, 1], rotate=False, x0=[1, 0])
    found = row(gb.run(problem, gb.Method(step=step, claims="gd"), steps=900), "descent_lemma")
    promised = (1e-3 * 0.999**700) ** 2 / 2
    assert (found["first_violation"], found["violated"], found["held"]) == (700, 1, 899)
    assert [found["left"], found["right"]] == pytest.approx([promised, 0], rel=1e-9)
    assert "step 700" in found["reason"]
    assert f"{promised:.6g}" in found["reason"]


def test_adam_is_not_held_to_what_it_does_not_claim():
    found = row(gb.run(F.quadratic(**BOYD), optax.adam(0.1), steps=20), "descent_lemma")
    assert found[["verdict", "reason"]].tolist() == ["not_applicable", "adam does not claim it"]


def test_a_halved_beta_is_blamed_with_the_curvature_seen():
    results = gb.run(F.quadratic(dim=20, beta=0.5), ["gd", optax.adam(0.1)], steps=200)
    violated = results.checks.query("verdict == 'violated'")
    assert set(violated["method"]) == {"gd", "adam"}
    assert "descent_lemma" in set(violated["guarantee"])
    assert set(violated["blame"]) == {"beta"}
    assert violated["reason"].str.startswith("the declared beta = 0.5 is refuted: curvature 1 was seen").all()
    with pytest.raises(AssertionError, match=r"beta = 0\.5 is refuted"):
        results.assert_ok()


@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e12])
def test_beta_understated_by_one_part_in_a_billion_is_caught_from_the_worst_start(scale):
    results = gb.run(
        F.quadratic(dim=12, condition=100, scale=scale, start="top", beta=scale * (1 - 1e-9)), "gd", steps=3
    )
    assert row(results, "descent_lemma")[["verdict", "first_violation", "blame"]].tolist() == ["violated", 0, "beta"]


@pytest.mark.parametrize(
    "build",
    [
        lambda: F.quadratic(dim=500, spectrum="chebyshev"),
        lambda: F.logistic("sklearn:breast_cancer", standardize=True),
        F.sine,
    ],
)
def test_the_active_audit_catches_a_tenth_of_a_percent_from_a_random_start(build):
    problem = build()
    honest = row(gb.run(problem, "gd", steps=5), "curvature_probe")
    assert honest["verdict"] == "held"
    assert "does not confirm" in honest["reason"]
    wrong = row(gb.run(dataclasses.replace(problem, beta=0.999 * problem.beta), "gd", steps=5), "curvature_probe")
    assert wrong[["verdict", "blame"]].tolist() == ["violated", "beta"]


@pytest.mark.parametrize("is_data", [True, False], ids=["data", "closed over"])
def test_the_active_audit_follows_an_array_that_is_edited_between_calls(is_data):
    curvatures = np.array([1.0, 2.0, 3.0])
    problem = gb.Problem(lambda x, c=curvatures: x @ (c * x) / 2, [1.0, 0, 0], data=curvatures if is_data else None)
    problem = dataclasses.replace(problem, beta=3)
    verdicts = []
    for largest in (3, 3.01, 3):
        curvatures[-1] = largest
        verdicts.append(row(gb.run(problem, "gd", steps=2), "curvature_probe")["verdict"])
    assert verdicts == ["held", "violated", "held"]


def test_an_estimated_beta_never_yields_a_violation():
    problem = gb.Problem(lambda x: jnp.sum(jnp.sqrt(1 + x * x)), [3.0], beta="estimate", mu=0)
    assert (problem.beta, problem.beta.source) == (pytest.approx(10**-1.5), "estimated")
    results = gb.run(problem, "gd", steps=20)
    assert results.violations.empty
    assert row(results, "descent_lemma")[["verdict", "blame"]].tolist() == ["unresolved", "method or beta"]
    assert not results.ok
    assert "either it or the method is wrong" in " ".join(str(results).split())


def test_an_estimate_that_is_off_by_a_hair_or_is_not_relied_on_is_ok():
    hair = gb.Problem(lambda x: x @ x / 2, [1.0], beta=Constant(1 - 1e-6, "estimated"))
    assert gb.run(hair, "gd", steps=5).ok
    far_off = gb.Problem(lambda x: jnp.sum(jnp.sqrt(1 + x * x)), [3.0], beta="estimate")
    assert gb.run(far_off, optax.adam(0.5), steps=20).ok


def test_a_wrong_beta_is_caught_through_a_callback():
    @jax.custom_vjp
    def loss(x):
        return jax.pure_callback(
            lambda x: (x * x).sum() / 2, jax.ShapeDtypeStruct((), x.dtype), x, vmap_method="sequential"
        )

    loss.defvjp(lambda x: (loss(x), x), lambda x, cotangent: (cotangent * x,))
    assert row(gb.run(gb.Problem(loss, [1.0], beta=2), "gd", steps=5), "descent_lemma")["verdict"] == "held"
    results = gb.run(gb.Problem(loss, [1.0], beta=0.6), "gd", steps=5)
    assert row(results, "descent_lemma")[["verdict", "blame"]].tolist() == ["violated", "beta"]


def test_steps_below_rounding_are_counted_and_never_held():
    found = row(gb.run(F.quadratic(dim=5, scale=1e-12, offset=1e8), "gd", steps=50, tolerance=0), "descent_lemma")
    assert found[["verdict", "held", "unresolved"]].tolist() == ["unresolved", 0, 50]


def test_a_gap_that_rounding_swallows_is_not_convergence():
    assert gb.run(F.quadratic(dim=5, scale=1e-12, offset=1e8), "gd", steps=50).runs["status"].item() == "budget"


def test_tightness_ignores_a_constant_added_to_f():
    plain, shifted = (gb.run(F.quadratic(dim=5, condition=10, offset=c), "gd", steps=30).checks for c in (0.0, 100.0))
    claims = plain["kind"] == "claim"
    assert shifted["tightness"][claims].tolist() == pytest.approx(plain["tightness"][claims].tolist(), rel=1e-4)


def test_a_nan_iterate_violates_every_applicable_claim_and_keeps_its_curve():
    method = gb.Method(
        step=lambda x, state, f: (jnp.where(f.k == 2, jnp.nan, x - f.grad(x) / f.beta), state), claims="gd"
    )
    results = gb.run(F.quadratic(**BOYD), method, steps=10)
    claims = results.checks.query("kind == 'claim'")
    assert (set(claims["verdict"]), set(claims["first_violation"])) == ({"violated"}, {2})
    assert (results.runs["status"].item(), results.steps["step"].tolist()) == ("diverged", [0, 1, 2, 3])


def test_a_rise_that_the_bound_allows_is_not_divergence():
    problem = F.quadratic(eigenvalues=[1e-6, 1], rotate=False, x0=[0, 1])
    run = gb.run(problem, "heavy_ball", steps=1000).runs.iloc[0]
    rho = 0.999 / 1.001
    assert run["status"] == "budget"
    assert run["value"] / 0.5 == pytest.approx(((1 + 1000 * (1 + rho)) * rho**1000) ** 2, rel=1e-8)


def test_ending_above_the_start_is_divergence():
    runs = gb.run(F.quadratic(**BOYD), gb.methods.gd([0.1, 0.205, 5.0]), steps=60).runs
    assert runs["status"].tolist() == ["budget", "diverged", "diverged"]


def test_noise_makes_rates_inapplicable_and_leaves_the_audits():
    results = gb.run(F.quadratic(**BOYD, noise=0.1), "gd", steps=50)
    assert "exact gradients" in row(results, "distance_contraction")["reason"]
    assert row(results, "descent_lemma")["verdict"] == "held"
    assert row(results, "smoothness")["verdict"] == "held"
    steps = results.steps
    assert steps["value"].to_numpy() == pytest.approx((steps["x1"] ** 2 + 10 * steps["x2"] ** 2) / 2)


def test_float32_inside_a_method_is_no_false_alarm():
    def step(x, state, f):
        return x - (1 / f.beta).astype(jnp.float32) * f.grad(x).astype(jnp.float32), state

    gb.run(
        F.quadratic(dim=4, condition=10, scale=3.0, start="bottom"), gb.Method(step=step, claims="gd"), steps=50
    ).assert_ok()


def test_theory_predicts_the_steps_to_a_tolerance():
    problem = F.quadratic(eigenvalues=[1, 100], rotate=False, x0=[100, 1])
    run = gb.run(problem, "exact_line_search", tolerance=1e-6).runs.iloc[0]
    assert (run["steps"], run["predicted_steps"]) == (346, 346)


def test_a_strict_armijo_condition_is_no_false_alarm_when_f_is_noisy():
    problem = gb.Problem(lambda x: x @ x / 2 + 1, [1.0, -2.0], beta=1)
    gb.run(problem, gb.methods.armijo(c=[0.9, 0.95, 0.99]), steps=3000, tolerance=0).assert_ok()


def test_gradient_descent_summed_from_the_start_is_no_false_alarm():
    def step(x, state, f):
        total = state[1] + f.grad(x)
        return state[0] - total / f.beta, (state[0], total)

    gb.run(F.quadratic(**BOYD), gb.Method(lambda x0, f: (x0, 0 * x0), step, claims="gd"), tolerance=0).assert_ok()


@pytest.mark.parametrize(
    ("problem", "method", "constant"),
    [
        (lambda: F.quadratic(dim=500, condition=1e5, rotate=False, mu=1.5e-5), "chebyshev", "mu"),
        (lambda: dataclasses.replace(F.huber_valley(condition=10), quadratic=True), "exact_line_search", "quadratic"),
        (lambda: gb.Problem(lambda x: x @ x / 2, [1.0], beta=1, mu=0, x_star=[0.0], f_star=-1e-3), "ogm", "f_star"),
    ],
)
def test_a_wrong_constant_is_not_blamed_on_a_correct_method(problem, method, constant):
    violated = gb.run(problem(), method, steps=2000, tolerance=0).violations
    assert "claim" in set(violated["kind"])
    assert all(constant in blame for blame in violated["blame"])


def test_half_precision_data_does_not_hide_a_wrong_beta():
    problem = gb.Problem(
        lambda x, mask: jnp.sum(mask * x * x) / 2, np.ones(400), data=np.ones(400, np.float16), beta=0.9
    )
    assert not gb.run(problem, "gd", steps=3).ok


def test_an_inexact_minimiser_does_not_make_a_run_converge_early():
    values = np.array([1, 0.1, 1e-4])
    problem = gb.Problem(lambda x: jnp.sum(values * x * x) / 2, [2.0, 2.0, 2.0], beta=1, mu=1e-4, x_star=[0, 0, 5.0])
    results = gb.run(problem, ["gd", "nesterov_strongly_convex"], steps=3000)
    assert results.ok
    assert results.runs["status"].tolist() == ["budget", "converged"]
    assert results.runs["value"][1] <= 1e-8 * results.runs["start_value"][1]


def test_a_nan_gradient_at_the_minimiser_is_convergence():
    problem = gb.Problem(lambda x: jnp.linalg.norm(x - 1) ** 2 / 2, [0.0, 0.0], beta=1, mu=1, f_star=0)
    assert gb.run(problem, "gd").runs[["status", "steps"]].values.tolist() == [["converged", 1]]


def test_a_gradient_that_autodiff_gets_wrong_at_the_start_is_named():
    problem = gb.Problem(lambda z: jnp.sum(jnp.maximum(z, 0) + jnp.log1p(jnp.exp(-jnp.abs(z)))), [0.0], beta=0.25)
    assert "the gradient jumps by 0.5 at x0" in row(gb.run(problem, "gd", steps=3), "curvature_probe")["reason"]


@pytest.mark.parametrize("seed", [0, 3])
def test_a_nan_gradient_at_a_methods_own_point_is_not_its_fault(seed):
    generator = np.random.default_rng(seed)
    scales, centre = np.array([1, generator.uniform(0.5, 1, 2)[1]]), generator.standard_normal(2)
    known = {"data": (scales, centre), "beta": 1, "mu": 0, "f_star": 0, "x_star": centre + 1e-12}
    problem = gb.Problem(lambda x, data: jnp.linalg.norm(data[0] * (x - data[1])) ** 2 / 2, [3.0, 3.0], **known)
    results = gb.run(problem, "nesterov", steps=300, tolerance=0)
    assert results.runs["value"][0] < 1e-25
    assert results.checks.query("kind == 'claim'")["verdict"].tolist() == ["held", "held"]


def test_costs_at_looser_tolerances_allow_for_an_inexact_minimiser():
    values = np.array([1, 0.1, 1e-4])
    problem = gb.Problem(lambda x: jnp.sum(values * x * x) / 2, [2.0, 2.0, 2.0], beta=1, mu=1e-4, x_star=[0, 0, 5.0])
    results = gb.run(problem, "nesterov_strongly_convex", steps=3000)
    step = gb.analysis.cost_to_tolerance(results, [1e-6])["steps"].item()
    assert results.steps["value"][step] <= 1e-6 * results.runs["start_value"][0]


@pytest.mark.parametrize("mean", [1e3, 1e5])
def test_casting_data_to_float32_refutes_nothing_and_hides_no_climb(mean):
    table = mean + np.random.default_rng(0).standard_normal((30, 2))
    centred = table - mean
    mu, beta = np.linalg.eigvalsh(centred.T @ centred)
    known = {"beta": beta, "mu": mu, "f_star": 0, "quadratic": True}
    problem = gb.Problem(lambda w, table: jnp.sum(((table - mean) @ w) ** 2) / 2, np.ones(2), data=table, **known)
    assert gb.run(problem, ["gd", "cg"], dtype="float32", tolerance=0, steps=50).ok
    assert gb.run(problem, claiming_gd(3), dtype="float32", steps=20).runs["status"].item() == "diverged"


def with_a_half_precision(where):
    """Gradient descent with a step that is 10% short, which uses a bfloat16 number somewhere."""

    def step(x, state, f):
        size = jnp.linalg.norm(x).astype(jnp.bfloat16)
        new = x - 0.9 * f.grad(x) / f.beta
        if where == "test":
            new = jnp.where(state < jnp.inf, new, x)
        if where == "loop":
            new, size = jax.lax.while_loop(lambda c: c[1] > 2, lambda c: (c[0], c[1] / 2), (new, size))
        return new, size

    return gb.Method(lambda x, f: jnp.zeros((), jnp.bfloat16), step, claims="gd")


@pytest.mark.parametrize("where", ["state", "test", "loop"])
def test_half_precision_that_does_not_flow_into_the_iterate_excuses_nothing(where):
    assert not gb.run(F.quadratic(**BOYD), with_a_half_precision(where), steps=20).ok


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16, jnp.float32])
def test_a_coarse_update_is_allowed_for_and_a_coarse_iterate_is_not(dtype):
    def rounded(vector):
        return vector.astype(dtype).astype(vector.dtype)

    def late_update(x, update, f):
        new = x - update.astype(x.dtype)
        return new, (f.grad(new) / f.beta).astype(dtype)

    problem = F.quadratic(dim=5, condition=10, scale=3.0, centre=1.0, start="bottom")
    honest = gb.Method(lambda x, f: (f.grad(x) / f.beta).astype(dtype), late_update, claims="gd")
    coarse = gb.Method(step=lambda x, state, f: (rounded(x - f.grad(x) / f.beta), state), claims="gd")
    assert gb.run(problem, honest, steps=300, tolerance=0).ok
    assert set(gb.run(problem, coarse, steps=300, tolerance=0).violations["blame"]) == {"method"}


def test_a_call_in_which_nothing_ran_is_not_ok():
    results = gb.run("rosenbrock", ["gd", "cg"])
    assert "Nothing ran" in str(results)
    with pytest.raises(AssertionError, match="cg on rosenbrock was skipped: it needs a quadratic"):
        results.assert_ok()
    assert gb.run("rosenbrock", ["gd", "armijo"], steps=3).ok


def descending(rule, **settings):
    def step(x, state, f, **given):
        return x - rule(f, **given) * f.grad(x), state

    return gb.Method(step=step, settings=settings, claims=descent_lemma)


@pytest.mark.parametrize(
    "method",
    [
        descending(lambda f, lr: lr, lr=0.02),
        descending(lambda f, gamma, spare: gamma, gamma=0.02, spare=3.0),
        descending(lambda f, L: 1 / L, L=50.0),
        descending(lambda f, lr: lr / f.beta, lr=0.2),
        descending(lambda f, a, b: a * b, a=0.1, b=0.2),
        descending(lambda f: 1 / f.beta),
        gb.from_optax(optax.sgd, learning_rate=0.02, claims=descent_lemma),
        gb.from_optax(optax.sgd(0.02), claims=descent_lemma),
    ],
)
def test_a_guarantee_finds_the_step_size_whatever_it_is_called(method):
    # Along the top eigenvector the lemma is attained at the true step, and at no other but 2/β − step.
    found = row(gb.run(F.quadratic(**BOYD | {"x0": [0, 1]}), method, steps=3), "descent_lemma")
    assert (found["verdict"], found["tightness"]) == ("held", pytest.approx(1))


@pytest.mark.parametrize("factor", [-1, 0, 0.5])
@pytest.mark.parametrize("name", ["lr", "gamma"])
def test_a_step_that_belies_its_setting_is_caught_whatever_it_is_called(name, factor):
    method = descending(lambda f, **given: factor * given[name], **{name: 0.02})
    assert not gb.run(F.quadratic(**BOYD), method, steps=5).ok


def test_a_schedule_is_not_held_to_a_fixed_step():
    method = gb.from_optax(optax.sgd, learning_rate=optax.linear_schedule(0.05, 0.01, 5), claims=descent_lemma)
    assert row(gb.run(F.quadratic(**BOYD), method, steps=9), "descent_lemma")["reason"] == "needs a fixed step"
