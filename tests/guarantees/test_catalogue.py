"""Each guarantee is tested where it is attained, and on a trace that breaks it."""

import dataclasses
import math

import jax.numpy as jnp
import numpy as np
import pytest

import gdbench as gb
from gdbench.guarantees import GUARANTEES, accelerated

F = gb.families
THETA_4 = math.sqrt(3 / (2 * 0.0767518))  # From PEPit's worst case for OGM at beta = 3.


def line(curvature, x0=1.0, **declared):
    """c·x²/2, declared to have curvature between 1 and 10."""
    known = {"beta": 10, "mu": 1, "f_star": 0, "x_star": [0.0], "quadratic": True} | declared
    return gb.Problem(lambda x, c: c * x @ x / 2, [x0], data=float(curvature), **known)


def boyd(**declared):
    return dataclasses.replace(F.quadratic(eigenvalues=[1, 10], rotate=False, x0=[10, 1]), **declared)


def kinked(curvature):
    """c·x²/2 − 3x + |x|, whose minimiser is 2/c."""
    known = {"beta": 10, "mu": 1, "x_star": [2 / curvature], "penalty": gb.penalties.l1(1)}
    return gb.Problem(lambda x, c: c * x @ x / 2 - 3 * x[0], [2.1 / curvature], data=float(curvature), **known)


def slope(x0):
    return gb.Problem(lambda x: x[0], [x0], beta=1, mu=0, x_star=[0.0], penalty=gb.penalties.box(0))


def cg_worst_case():
    values = 5.5 + 4.5 * np.cos(np.arange(4) * np.pi / 3)
    return F.quadratic(eigenvalues=values, rotate=False, x0=np.array([0.5**0.5, 1, 1, 0.5**0.5]) / values)


# guarantee: (problem, method, steps)
ATTAINED = {
    "descent_lemma": (lambda: line(10), gb.methods.gd(0.03), 5),
    "stationarity": (lambda: line(10), gb.methods.gd(0.03), 1),
    "sharp_stationarity": (lambda: F.sawtooth(x0=[6]), "gd", 5),
    "contraction": (lambda: line(10, mu=10), gb.methods.gd(0.05), 5),
    "tight_contraction": (lambda: line(1), "gd", 5),
    "pl_contraction": (lambda: line(10, mu=10), "gd", 1),
    "distance_contraction": (lambda: line(10), gb.methods.gd(0.19), 5),
    "gradient_contraction": (lambda: line(1), "gd", 5),
    "convex_rate": (lambda: F.huber_valley(x0=[11]), "gd", 5),
    "gradient_rate": (lambda: F.huber_valley(x0=[6]), "gd", 5),
    "descent_potential": (lambda: F.huber_valley(x0=[1e7]), "gd", 5),
    "kantorovich": (boyd, "exact_line_search", 5),
    "orthogonal_gradients": (boyd, "exact_line_search", 5),
    "armijo_step": (lambda: line(10), gb.methods.armijo(0.1 + 1e-9, c=0.5), 1),
    "armijo_decrease": (lambda: line(10), gb.methods.armijo(0.1 - 1e-9, c=0.5), 1),
    "nesterov_potential": (lambda: F.huber_valley(x0=[1e7]), "nesterov", 5),
    "nesterov_contraction": (lambda: line(10, mu=10), "nesterov_strongly_convex", 1),
    "ogm_rate": (lambda: F.huber_valley(x0=[THETA_4**2]), "ogm", 4),
    "silver_rate": (lambda: F.huber_valley(x0=[2 * (1 + 2**0.5) ** 3 - 1]), "silver", 7),
    "silver_contraction": (lambda: line(1), "silver_strongly_convex", 8),
    "heavy_ball_rate": (lambda: line(10), "heavy_ball", 9),
    "chebyshev_rate": (lambda: line(1), "chebyshev", 9),
    "cg_rate": (cg_worst_case, "cg", 3),
    "proximal_descent": (lambda: kinked(10), gb.methods.proximal_gradient(0.19), 5),
    "proximal_contraction": (lambda: kinked(1), "proximal_gradient", 5),
    "proximal_distance": (lambda: kinked(10), gb.methods.proximal_gradient(0.19), 5),
    "proximal_rate": (lambda: slope(12.0), "proximal_gradient", 6),
    "fista_potential": (lambda: slope(1e7), "fista", 5),
    "fista_rate": None,
    "proximal_ceiling": (lambda: kinked(1), "fista", 3),
    "smoothness": (lambda: line(10), "heavy_ball", 3),
    "upper_curvature": (lambda: line(10), "heavy_ball", 3),
    "lower_curvature": (lambda: line(1), "heavy_ball", 3),
    "cocoercivity": (boyd, "heavy_ball", 3),
    "interpolation": (boyd, "heavy_ball", 3),
    "constant_hessian": (boyd, "heavy_ball", 3),
    "above_minimum": None,
    "gap_floor": (lambda: line(10), "heavy_ball", 3),
    "gap_ceiling": (lambda: line(1), "heavy_ball", 3),
    "tangent_below_minimum": (lambda: F.huber_valley(x0=[1e7]), "gd", 3),
    "quadratic_growth": (lambda: line(1), "heavy_ball", 3),
    "minimum_at_minimiser": (boyd, "gd", 3),
    "nesterov_rate": None,  # No function attains it: see the hand-made trace below.
}
# audit: a problem that is declared wrongly, and the constant to blame
MISDECLARED = {
    "smoothness": (lambda: line(11), "beta"),
    "upper_curvature": (lambda: line(11), "beta"),
    "lower_curvature": (lambda: line(0.9), "mu"),
    "cocoercivity": (lambda: line(11), "beta"),
    "interpolation": (lambda: line(0.9), "mu"),
    "constant_hessian": (lambda: dataclasses.replace(F.lessard(), quadratic=True), "quadratic"),
    "above_minimum": (lambda: line(5, f_star=1.0), "f_star"),
    "gap_floor": (lambda: line(11), "beta"),
    "gap_ceiling": (lambda: line(0.9), "mu"),
    "proximal_ceiling": (lambda: kinked(0.9), "mu"),
    "tangent_below_minimum": (lambda: line(5, f_star=-1.0), "f_star"),
    "quadratic_growth": (lambda: line(0.9), "mu"),
    "minimum_at_minimiser": (lambda: line(5, f_star=-1e-9), "f_star"),
}


def row(results, name):
    return results.checks.set_index("guarantee").loc[name]


def scripted(points, claims):
    path = np.array(points, float)[:, None]
    return gb.Method(step=lambda x, state, f: (jnp.asarray(path)[f.k], state), claims=claims)


def test_every_guarantee_has_a_case():
    assert set(ATTAINED) == set(GUARANTEES)
    assert set(MISDECLARED) == {name for name, guarantee in GUARANTEES.items() if guarantee.is_audit}


@pytest.mark.parametrize("name", [name for name, case in ATTAINED.items() if case])
def test_attained(name):
    problem, method, steps = ATTAINED[name]
    results = gb.run(problem(), method, steps=steps, tolerance=0)
    assert results.ok
    assert row(results, name)["verdict"] == "held"
    assert row(results, name)["tightness"] == pytest.approx(1, abs=2e-6)


def test_a_method_that_runs_away_violates_every_claim_and_no_audit():
    claims = [name for name, guarantee in GUARANTEES.items() if not guarantee.is_audit]
    checks = gb.run(line(1), scripted([1.01, 1.02, 1.5, 2.0] * 4, claims), steps=15, tolerance=0).checks
    assert set(checks.query("verdict == 'violated'")["guarantee"]) == set(claims)
    assert set(checks.query("verdict == 'violated'")["blame"]) == {"method"}


@pytest.mark.parametrize("name", ["nesterov_rate", "fista_rate"])
@pytest.mark.parametrize(("share", "verdict"), [(1.0, "held"), (1 + 1e-9, "violated")])
def test_nesterov_rate_on_a_hand_made_trace(share, verdict, name):
    # With l_1 = 1 and l_2 the golden ratio, the bound 10·R²/(2l²) is the gap of 10x²/2 at x = R/l.
    results = gb.run(line(10), scripted([0.5, share * 2 / (1 + 5**0.5)], name), steps=2, tolerance=0)
    assert row(results, name)["verdict"] == verdict
    assert row(results, name)["tightness"] == pytest.approx(share**2, abs=1e-12)


def test_nesterov_weights_past_the_table_follow_the_recurrence():
    weight = 0.0
    for _ in range(300_000):
        weight = (1 + math.sqrt(1 + 4 * weight**2)) / 2
    assert accelerated._weight(np.array(300_000)) == pytest.approx(weight, rel=1e-10)


@pytest.mark.parametrize("name", MISDECLARED)
def test_an_audit_refutes_a_wrong_constant(name):
    problem, constant = MISDECLARED[name]
    found = row(gb.run(problem(), gb.methods.proximal_gradient(0.02), steps=30, tolerance=0), name)
    assert found["verdict"] == "violated"
    assert constant in found["blame"]
    assert constant in found["reason"]


def test_conjugate_gradients_attains_nesterovs_lower_bound():
    gaps = gb.run(F.nesterov_chain(dim=21), "cg", steps=20, tolerance=0).steps["gap"]
    assert gaps.to_numpy() == pytest.approx((1 / np.arange(1, 22) - 1 / 22) / 8, rel=1e-9)


def test_heavy_ball_is_only_held_to_its_rate_on_a_quadratic():
    honest = gb.run(F.lessard(), "heavy_ball", steps=200)
    assert row(honest, "heavy_ball_rate")[["verdict", "reason"]].tolist() == ["not_applicable", "needs a quadratic"]
    assert honest.steps["x1"][1:5].tolist() == pytest.approx([-3.2, 2.8, 0.3555555556, -1.7185185185])
    falsely = row(gb.run(dataclasses.replace(F.lessard(), quadratic=True), "heavy_ball", steps=200), "heavy_ball_rate")
    assert (falsely["verdict"], falsely["blame"]) == ("violated", "quadratic")


def test_a_guarantee_and_a_method_defined_outside_the_package():
    monotone = gb.Guarantee("monotone", lambda s: gb.Inequality(0.0, s.decrease), statement="f never rises")
    method = gb.Method(
        step=lambda x, state, f, h: (x - h * f.grad(x), state), settings={"h": [0.1, 0.21]}, claims=monotone
    )
    checks = gb.run(line(10), method, steps=3).checks.query("guarantee == 'monotone'")
    assert checks["verdict"].tolist() == ["held", "violated"]
