"""A status comes from what was measured, and "solved" means near the minimum."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import gdbench as gb
from gdbench._core.constants import Constant

F = gb.families
CURVATURES = np.geomspace(1e-2, 1, 6)


def bowl(x):
    return CURVATURES @ (x * x) / 2


def only(results):
    (run,) = results.runs.itertuples()
    return run


def solved(results):
    return gb.analysis.chosen_settings(results).set_index("method")["solved"].to_dict()


@pytest.mark.parametrize("measure", [None, "gradient"])
def test_a_deep_network_that_stands_still_has_neither_converged_nor_been_solved(measure):
    problem = F.network("sklearn:iris", standardize=True, width=16, depth=7)
    results = gb.run(problem, optax.sgd(0.0), steps=5, dtype="float32", measure=measure)
    assert (only(results).status, only(results).reason, solved(results)) == ("budget", "", {"sgd": False})


@pytest.mark.parametrize("known", [{"beta": 1}, {"beta": 1, "mu": 1e-2}, {}], ids=str)
@pytest.mark.parametrize("hidden", [False, True])
def test_a_gap_that_rounding_hides_is_closed_only_if_the_gradient_vouches_for_it(known, hidden):
    offset = 1e12
    loss = (lambda x: (bowl(x) + offset) - offset) if hidden else (lambda x: bowl(x) + offset)
    problem = gb.Problem(loss, np.ones(6), f_star=0 if hidden else offset, **known)
    results = gb.run(problem, gb.methods.gd(1.0), steps=2000)
    if "mu" in known:
        assert only(results).status == "converged"
        assert bowl(results.solution(0)) <= 1e-8 * bowl(np.ones(6))
    else:
        assert only(results).status == "budget"
        assert only(results).reason.startswith("rounding stops it short")
        assert "Stopped short of the tolerance by rounding" in str(results)
        assert solved(results) == {"gd": False}
        assert not gb.analysis.cost_to_tolerance(results, [1e-6])["solved"].any()


def test_an_estimated_mu_vouches_for_nothing():
    problem = gb.Problem(lambda x: bowl(x) + 1e12, np.ones(6), f_star=1e12, beta=1, mu=Constant(0.5, "estimated"))
    assert only(gb.run(problem, optax.sgd(1.0), steps=2000)).status == "budget"


def test_a_gradient_at_the_floor_of_float32_says_so():
    run = only(gb.run(F.cauchy("sklearn:diabetes", standardize=True, scale=300.0), "gd", steps=9000, dtype="float32"))
    assert (run.status, run.reason) == ("budget", "rounding stops it short of the tolerance, in float32")


def test_a_run_goes_on_through_a_saddle():
    def loss(x):
        return (x[0] ** 2 - 1) ** 2 / 4 + x[1] ** 2 / 2

    results = gb.run(gb.Problem(loss, [1e-12, 1.0], f_star=0), gb.methods.gd(0.5), tolerance=1e-4)
    assert results.steps["grad_norm"].min() < 1e-4
    assert (only(results).status, abs(results.solution(0)[0])) == ("converged", pytest.approx(1, abs=1e-2))


@pytest.mark.parametrize("measure", [None, "gradient"])
def test_a_local_minimum_above_a_known_one_is_not_solved(measure):
    results = gb.run("freudenstein_roth", "optax.lbfgs", steps=100, tolerance=1e-6, measure=measure)
    assert only(results).value == pytest.approx(48.9842, abs=1e-4)
    assert gb.analysis.chosen_settings(results)[["solved", "stranded"]].values.tolist() == [[False, 1]]


@pytest.mark.parametrize(("tolerance", "solved_by"), [(1e-6, "gap"), (1e-10, "lowest")])
def test_a_minimum_known_to_a_few_digits_decides_as_far_as_they_go(tolerance, solved_by):
    results = gb.run("jennrich_sampson", ["optax.lbfgs", "armijo"], steps=300, tolerance=tolerance)
    assert set(results.runs["solved_by"]) == {solved_by}
    assert results.runs["value"].tolist() == pytest.approx([124.362, 2020], abs=5e-3)
    assert results.runs["status"].tolist() == ["converged", "budget"]
    assert solved(results) == {"optax.lbfgs": True, "armijo": False}
    assert solved(gb.run("jennrich_sampson", "armijo", steps=300, tolerance=tolerance)) == {"armijo": False}


def test_passing_below_a_wrong_minimum_is_not_convergence():
    assert only(gb.run(gb.Problem(bowl, np.ones(6), f_star=0.3), gb.methods.gd(1.0), steps=50)).status == "budget"


def test_a_start_at_the_minimiser_has_converged():
    ridge = F.ridge("sklearn:diabetes")
    run = only(gb.run(F.ridge("sklearn:diabetes", x0=ridge.x_star), "gd"))
    assert (run.status, run.steps) == ("converged", 0)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("tolerance", [0, 1e-8])
@pytest.mark.parametrize("centre", [0.0, 3.0])
def test_landing_where_autodiff_gives_nan_is_convergence_at_a_minimiser(centre, tolerance, dtype):
    problem = gb.Problem(lambda x: jnp.linalg.norm(x - centre) ** 2 / 2, [centre + 1, centre], beta=1)
    assert only(gb.run(problem, "gd", tolerance=tolerance, dtype=dtype)).status == "converged"


def test_a_nan_gradient_on_a_slope_is_not_convergence():
    problem = gb.Problem(lambda x: (x[0] - 2) ** 2 / 2 + 0 * jnp.linalg.norm(x - 1), [0.0])
    run = only(gb.run(problem, gb.methods.gd(0.5)))
    assert (run.status, run.reason) == ("diverged", "the loss has a NaN gradient where its value is finite")


def test_a_probe_that_the_loss_will_not_allow_is_skipped():
    def inside(x):
        if (x < 0.5).any():
            raise ValueError("outside the table")
        return (x - 2) @ (x - 2) / 2

    @jax.custom_vjp
    def loss(x):
        return jax.pure_callback(inside, jax.ShapeDtypeStruct((), x.dtype), x, vmap_method="sequential")

    loss.defvjp(lambda x: (loss(x), x), lambda x, cotangent: (cotangent * (x - 2),))
    results = gb.run(gb.Problem(loss, [3.0, 4.0], beta=2), "gd")
    assert (results.ok, only(results).status) == (True, "converged")


def test_a_method_may_evaluate_in_a_while_loop_under_vmap():
    def step(x, state, f):
        def halved(length):
            return jax.lax.while_loop(lambda t: f(x - t * f.grad(x)) > f(x), lambda t: t / 2, length)

        return x - jax.vmap(halved)(jnp.array([1.0, 24.0])).max() * f.grad(x), state

    # On x²/2 a step of at most 2 is taken: 24 is halved four times.
    results = gb.run(F.quadratic(eigenvalues=[1], x0=[1]), gb.Method(step=step), steps=1)
    assert results.solution(0).tolist() == [-0.5]


@pytest.mark.parametrize(("beta", "is_true"), [(1, True), (0.9, False)])
def test_a_loss_may_loop_to_a_tolerance_with_no_limit_on_the_turns(beta, is_true):
    @jax.custom_jvp
    def root(a):
        return jax.lax.while_loop(lambda r: jnp.abs(r * r - a) > 1e-12 * a, lambda r: (r + a / r) / 2, a)

    root.defjvp(lambda primals, tangents: (root(*primals), tangents[0] / 2 / root(*primals)))
    # √(1 + ‖x‖²) has the curvature 1 at 0.
    problem = gb.Problem(lambda x: root(1 + x @ x), np.ones(2), beta=beta, mu=0, x_star=np.zeros(2))
    assert gb.run(problem, "gd", steps=10).ok == is_true


def test_noise_may_carry_a_run_away_from_a_start_on_a_saddle():
    saddle = gb.Problem(lambda x: (x[0] * x[1] - 1) ** 2, [0.0, 0.0], noise=0.01)
    assert gb.run(saddle, gb.methods.gd(0.05)).runs["value"].item() < 1e-3


@pytest.mark.parametrize("seed", range(3))
def test_luck_in_rounding_the_lowest_value_does_not_decide_who_solved(seed):
    random = np.random.default_rng(seed)
    signed = random.standard_normal((200, 6)) + 0.3

    def loss(w, xp=jnp):
        return xp.mean(xp.logaddexp(0, -signed @ w)) + 0.05 * w @ w

    problem = gb.Problem(loss, np.ones(6), beta=np.linalg.norm(signed, 2) ** 2 / 800 + 0.1, mu=0.1)
    minimum = gb.run(problem, "gd", tolerance=1e-13).runs["value"].item()
    results = gb.run(problem, ["gd", "armijo"], dtype="float32")
    solved = gb.analysis.chosen_settings(results)["solved"].tolist()
    gaps = [(loss(results.solution(run), np) - minimum) / (loss(np.ones(6), np) - minimum) for run in (0, 1)]
    assert solved[0]
    assert gaps[0] < 1e-8
    assert gaps[1] < 1e-8 or not solved[1]


def test_converged_runs_within_the_noise_of_the_lowest_value_have_solved():
    warm = gb.Problem(lambda x: np.array([1, 0.3]) @ (x - 0.7) ** 2 / 2 + jnp.cos(x[0] - 0.7) / 7, [0.700001, 0.700002])
    results = gb.run(warm, [gb.methods.gd(1.0), gb.as_method("gd", step=0.5, name="half")])
    assert results.runs["status"].tolist() == ["converged"] * 2
    assert gb.analysis.chosen_settings(results)["solved"].all()
