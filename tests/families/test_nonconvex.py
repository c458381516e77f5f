import numpy as np
import pytest
from scipy import optimize, special

from gdbench import families
from gdbench.errors import InputError

# Start values as in gonum's tests and MINPACK's driver output. Minima as in the R package funconstrain.
PUBLISHED = {
    "rosenbrock": (24.2, 0),
    "freudenstein_roth": (400.5, 0),
    "powell_badly_scaled": (1.13526171734838, 0),
    "brown_badly_scaled": (999998000003, 0),
    "beale": (14.203125, 0),
    "jennrich_sampson": (4171.30616196049, 124.362),
    "helical_valley": (2500, 0),
    "bard": (41.681695861678, 8.214877e-3),
    "gaussian": (3.88810699116668e-06, 1.12793e-8),
    "meyer": (1693607809.43615, 87.9458),
    "gulf": (12.1107058255695, 0),
    "box_3d": (1031.1538106094, 0),
    "powell_singular": (215, 0),
    "wood": (19192, 0),
    "kowalik_osborne": (0.00531317227210854, 3.07505e-4),
    "brown_dennis": (7926693.33699743, 85822.2),
    "biggs_exp6": (0.77907007565597, 0),
    "watson": (30, 2.28767e-3),
    "penalty_1": (885.06264, 2.24997e-5),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_more_garbow_hillstrom_start_values_and_minima(name):
    start_value, minimum = PUBLISHED[name]
    problem = families.mgh(name)
    objective = problem.objective()
    assert objective(problem.start_at(3))[0] == pytest.approx(start_value, rel=1e-12, abs=0)
    assert (problem.beta, problem.f_star) == (None, minimum)
    assert problem.f_star.source == ("estimated" if minimum else "exact")
    if minimum:
        found = optimize.minimize(objective, problem.x0, jac=True, options={"gtol": 1e-13, "maxiter": 5000})
        assert found.fun == pytest.approx(minimum, rel=1e-5, abs=0)  # The published values have six digits.


def test_sine_meets_its_polyak_lojasiewicz_constant_and_nearly_attains_it():
    problem, x = families.sine(dim=1), np.linspace(0.001, 50, 100_000)
    ratio = (2 * x + 3 * np.sin(2 * x)) ** 2 / (2 * (x**2 + 3 * np.sin(x) ** 2))
    assert problem.pl <= ratio.min() < 1.01 * problem.pl
    assert (problem.beta, problem.min_curvature, problem.mu) == (8, -4, None)
    assert problem.objective()(np.array([2.0]))[0] == pytest.approx(4 + 3 * np.sin(2) ** 2)


def test_rastrigin_is_the_usual_function():
    problem = families.rastrigin(dim=3)
    x = problem.x0
    assert problem.objective()(x)[0] == pytest.approx(np.sum(x**2 + 10 - 10 * np.cos(2 * np.pi * x)))
    assert (problem.beta, problem.min_curvature) == pytest.approx((396.784176, -392.784176))


def test_matrix_factorization_keeps_two_matrices():
    problem = families.matrix_factorization(rows=6, columns=5, rank=3, condition=4)
    assert problem.layout.shapes == ((6, 3), (3, 5))
    assert problem.objective()(np.zeros(33))[0] == pytest.approx((1 + 1 / 4 + 1 / 16) / 2)
    with pytest.raises(InputError, match="rank = 6"):
        families.matrix_factorization(rows=6, columns=5, rank=6)


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_network_against_a_forward_pass_by_hand(task):
    X, y = np.random.default_rng(0).standard_normal((9, 2)), np.arange(9) % 3
    problem = families.network((X, y), task=task, width=4, depth=2, l2=0.1)
    x = problem.start_at(0) + 0.3
    first, second, last = layers = problem.layout.unflatten(x)
    hidden = np.tanh(np.tanh(X @ first["weights"] + first["bias"]) @ second["weights"] + second["bias"])
    out = hidden @ last["weights"] + last["bias"]
    fit = (out[:, 0] - y) ** 2 / 2 if task == "regression" else -special.log_softmax(out, axis=1)[np.arange(9), y]
    expected = fit.mean() + 0.05 * sum(np.sum(layer["weights"] ** 2) for layer in layers)
    assert problem.objective()(x)[0] == pytest.approx(expected, rel=1e-13)
    assert (problem.beta, problem.f_star) == (None, None)
