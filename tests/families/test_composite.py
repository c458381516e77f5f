"""`l1=` and `bounds=`: the minimum agrees with other solvers, is exact in its zeros and bounds, or is unknown."""

import itertools

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import lsq_linear
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.linear_model import ElasticNet, LogisticRegression

import gdbench as gb
from gdbench import families
from gdbench._checks.prepared import PreparedProblem
from gdbench._support.keyed_cache import KeyedCache
from gdbench._tracing.precision import working
from gdbench.errors import InputError
from gdbench.families import FAMILIES, least_squares, linear, quadratics
from gdbench.families.composite import solve
from gdbench.suite import Suite


def regression(rows, features, seed=0):
    generator = np.random.default_rng(seed)
    X = generator.standard_normal((rows, features))
    return X, X[:, :3] @ [1.0, -2.0, 0.5] + generator.standard_normal(rows)


X, Y = regression(60, 6)
DATA = {
    "tall": regression(200, 20),
    "wide": regression(40, 320),
    "duplicates": (np.column_stack([X, X[:, :2], -X[:, 1], 0 * Y]), Y),
    "unscaled": load_diabetes(return_X_y=True, scaled=False),
}
CONVEX = {
    "ridge": ("ridge", {"data": (X, Y)}),
    "ridge on batches": ("ridge", {"data": (X, Y), "batch_size": 8, "held_out": 0.2}),
    "logistic": ("logistic", {"data": (X, Y > 0), "l2": 0, "intercept": True}),
    "softmax": ("softmax", {"data": (X, np.digitize(Y, [-1, 1])), "l2": 0}),
    "huber": ("huber", {"data": (X, Y), "l2": 0, "delta": 0.1}),
    "squared_hinge": ("squared_hinge", {"data": (X, Y > 0), "l2": 0}),
    "log_sum_exp": ("log_sum_exp", {"data": (X, Y), "l2": 0}),
    "sparse": ("logistic", {"data": {"rows": 200, "features": 80, "density": 0.03}, "l2": 0}),
    "rotated": ("quadratic", {"dim": 8, "b": 0.3, "offset": 5.0}),
    "diagonal": ("quadratic", {"dim": 8, "rotate": False, "centre": 1.0}),
    "sparse matrix": ("quadratic", {"matrix": sparse.csr_array(X.T @ X / 60), "b": 0.3}),
    "huber_valley": ("huber_valley", {"dim": 2}),
    "lessard": ("lessard", {}),
    "nesterov_chain": ("nesterov_chain", {"dim": 8}),
}
PENALTIES = [{"l1": 0.01}, {"bounds": (0.1, 0.4)}, {"l1": 0.01, "bounds": (None, -0.2)}]


def assert_minimum(problem):
    """A proximal step leaves x* where it is, zeros included, and the objective there is f*."""
    x = problem.layout.flatten(problem.x_star, np)
    with working():
        value, gradient = problem.objective()(x)
        stepped = np.asarray(problem.flat_penalty.prox(x - gradient / problem.beta, 1 / problem.beta))
        value += float(problem.flat_penalty.value(x, size=0))
    assert np.linalg.norm(stepped - x) <= 1e-14 * max(1, np.linalg.norm(x))
    assert value == pytest.approx(problem.f_star, rel=1e-13)
    assert problem.f_star.source == "exact"


@pytest.mark.parametrize(("case", "penalty"), list(itertools.product(CONVEX, PENALTIES)), ids=str)
def test_every_convex_family_finds_the_minimum_of_the_sum(case, penalty):
    name, keys = CONVEX[case]
    problem = FAMILIES[name](**keys, **penalty)
    smooth = FAMILIES[name](**keys)
    assert_minimum(problem)
    assert (problem.beta, problem.mu) == (smooth.beta, smooth.mu)


@pytest.mark.parametrize(("name", "share", "l2"), list(itertools.product(DATA, [0.3, 0.02], [0, 0.1])))
def test_lasso_and_elastic_net_agree_with_scikit_learn(name, share, l2):
    features, y = DATA[name]
    l1 = share * np.abs(y @ features).max() / len(y)
    model = ElasticNet(alpha=l1 + l2, l1_ratio=l1 / (l1 + l2), fit_intercept=False, tol=1e-13, max_iter=100_000)
    w = model.fit(features, y).coef_
    expected = np.mean((features @ w - y) ** 2) / 2 + l1 * np.abs(w).sum() + l2 * w @ w / 2
    problem = families.lasso((features, y), l1, l2)
    assert problem.f_star == pytest.approx(expected, rel=1e-11)
    if name != "duplicates":
        np.testing.assert_array_equal(problem.x_star == 0, w == 0)


def test_l1_logistic_agrees_with_scikit_learn():
    features, y = load_breast_cancer(return_X_y=True)
    features = (features - features.mean(axis=0)) / features.std(axis=0)
    model = LogisticRegression(l1_ratio=1, alpha=len(y) / 100, solver="newton-cd", fit_intercept=False, tol=1e-10)
    (w,) = model.set_params(random_state=0, max_iter=10_000).fit(features, y).coef_
    expected = np.logaddexp(0, (1 - 2 * y) * (features @ w)).mean() + np.abs(w).sum() / 100
    assert families.logistic((features, y), l1=0.01, l2=0).f_star == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize(("name", "bounds"), list(itertools.product(DATA, [(0, np.inf), (-0.01, 0.02)])))
def test_bounded_least_squares_agrees_with_scipy(name, bounds):
    features, y = DATA[name]
    expected = lsq_linear(features, y, bounds, method="bvls", tol=1e-14).cost / len(y)
    problem = families.ridge((features, y), l2=0, bounds=bounds)
    assert problem.f_star == pytest.approx(expected, rel=1e-11, abs=1e-25)
    assert bounds[0] <= problem.x_star.min() <= problem.x_star.max() <= bounds[1]


@pytest.mark.parametrize("name", DATA)
def test_a_large_l1_gives_exactly_zero(name):
    features, y = DATA[name]
    problem = families.lasso((features, y), l1=1.000001 * np.abs(y @ features).max() / len(y))
    assert not problem.x_star.any()
    assert problem.f_star == pytest.approx(np.mean(y**2) / 2, rel=1e-12)


def test_a_squared_hinge_with_a_separable_part_has_its_minimum():
    only_on_one_class = (Y > 2).astype(float)
    features = np.column_stack([X, only_on_one_class])
    assert_minimum(families.squared_hinge((features, Y > 0), l2=0, bounds=(0, None)))


@pytest.mark.parametrize("name", ["logistic", "softmax"])
@pytest.mark.parametrize("separable_part", [Y, Y > 2], ids=["all", "some"])
def test_an_infimum_that_is_not_attained_is_unknown(name, separable_part):
    data = (np.column_stack([X, separable_part]), Y > 0)
    problem = FAMILIES[name](data, l2=0, bounds=(0, None))
    assert (problem.x_star, problem.f_star) == (None, None)
    assert_minimum(FAMILIES[name](data, l2=0, bounds=(0, 3)))


@pytest.mark.parametrize("penalty", [{"l1": 0.5}, {"l1": 1 - 1e-6}, {"bounds": (None, 0)}], ids=str)
def test_an_objective_that_is_unbounded_below_has_no_minimum(penalty):
    problem = families.log_sum_exp((X, Y), l2=0, intercept=True, **penalty)
    assert (problem.x_star, problem.f_star) == (None, None)


@pytest.mark.parametrize("closeness", [1e-3, 1e-5, 1e-7, 1e-9, 1e-11])
def test_nearly_dependent_columns_give_the_right_minimum_or_none(closeness):
    hidden = X[:, 1]
    features = np.column_stack([X[:, 0], -X[:, 0] - closeness * hidden])
    expected = np.linalg.lstsq(X[:, :2], Y)[1].item() / (2 * len(Y))
    found = families.ridge((features, Y), l2=0, bounds=(0, None)).f_star
    assert found == pytest.approx(expected, rel=1e-9) or (found is None and closeness < 1e-3)


def test_an_unfinished_solve_leaves_no_minimum_behind(monkeypatch):
    monkeypatch.setattr(solve, "descend", lambda objective, point, start_value: point)
    for problem in (families.lasso((X, Y)), families.quadratic(dim=5, centre=1.0, bounds=(0, 0.5))):
        assert (problem.x_star, problem.f_star) == (None, None)


def test_the_smooth_minimiser_is_not_solved_for_in_vain(monkeypatch):
    monkeypatch.setattr(linear, "minimise", None)
    monkeypatch.setattr(least_squares, "_minimum", None)
    for name in ("huber", "log_sum_exp", "lasso"):
        assert FAMILIES[name](DATA["duplicates"], l1=0.1).f_star is not None


@pytest.mark.parametrize("solves", [True, False])
def test_a_quadratic_too_large_for_newton_is_solved(solves, monkeypatch):
    if not solves:
        monkeypatch.setattr(quadratics, "_solve", lambda *_: None)
    matrix = sparse.diags_array([-1.0, 2.5, -1.0], offsets=[-1, 0, 1], shape=(4000, 4000))
    b = np.random.default_rng(0).standard_normal(4000)
    problem = families.quadratic(matrix=matrix, b=b, offset=3.0, l1=0.05)
    assert np.count_nonzero(problem.x_star) > 2500
    assert_minimum(problem)


@pytest.mark.parametrize("name", ["lasso", "ridge", "cauchy"])
def test_no_l1_and_no_finite_bound_is_the_smooth_problem(name):
    problem = FAMILIES[name]((X, Y), l1=0, bounds=(None, np.inf))
    assert problem.penalty is None


def test_bounds_by_coordinate_hold_the_minimiser_and_the_starts():
    problem = families.quadratic(eigenvalues=[1, 2, 3], centre=[-5, -5, 5], bounds=([0, None, 1], 1), x0=-9)
    assert problem.x0.tolist() == [0, -9, 1]
    assert problem.x_star[2] == 1
    assert "bounds=by coordinate" in problem.name
    assert_minimum(problem)
    assert families.ridge((X, Y), bounds=(0, None)).name == "ridge(bounds=[0, None])"


def test_an_intercept_is_penalised_like_any_weight():
    explicit = families.lasso((np.column_stack([X, np.ones(len(Y))]), Y + 5))
    assert families.lasso((X, Y + 5), intercept=True).f_star == pytest.approx(explicit.f_star, rel=1e-14)


@pytest.mark.parametrize("penalty", [*PENALTIES, {"bounds": (np.arange(7) / 10, None)}], ids=str)
def test_in_leaves_carries_the_penalty(penalty):
    flat = families.quadratic(dim=7, b=0.1, **penalty)
    split = families.in_leaves(flat, [(), (2, 3)])
    assert_minimum(split)
    np.testing.assert_array_equal(split.flat_penalty.bounds(), flat.flat_penalty.bounds())
    assert split.penalty.is_box == flat.penalty.is_box


@pytest.mark.parametrize("name", ["tall", "wide"])
def test_problems_that_differ_only_in_l1_share_programs(name):
    first, second = (PreparedProblem(families.lasso(DATA[name], l1), "float64", KeyedCache()) for l1 in (0.1, 0.2))
    assert first.signature == second.signature


def test_a_suite_takes_a_grid_of_l1_and_a_pair_of_bounds(tmp_path):
    path = tmp_path / "suite.toml"
    path.write_text('problems = [{ family = "quadratic", dim = 2, l1 = [0.1, 0.2], bounds = [[1, -inf], inf] }]')
    problems = Suite.read(path).problems()
    assert [problem.parameters["l1"] for problem in problems] == [0.1, 0.2]
    assert [problem.x_star[0] for problem in problems] == [1, 1]


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("sine", {"l1": 0.1}, "need a convex family"),
        ("cauchy", {"data": (X, Y), "bounds": (0, 1)}, "need a convex family"),
        ("matrix_factorization", {"bounds": (0, None)}, "need a convex family"),
        ("lasso", {"data": (X, Y), "l1": -1}, "l1 = -1 is not valid"),
        ("quadratic", {"bounds": (1, 0)}, "leave no point"),
        ("quadratic", {"bounds": (np.nan, 0)}, "leave no point"),
        ("quadratic", {"bounds": (0, 1, 2)}, "is not valid"),
        ("quadratic", {"bounds": ("0", 1)}, "lower bound must be"),
        ("quadratic", {"bounds": (0, [1, 2])}, r"upper bound has the shape \(2,\)"),
    ],
)
def test_mistakes_are_explained(name, keys, message):
    with pytest.raises(InputError, match=message):
        FAMILIES[name](**keys)


def test_fista_reaches_the_minimum_of_a_wide_lasso():
    problem = families.lasso(regression(20, 30), l1=0.3)
    runs = gb.run(problem, "fista", steps=3000, tolerance=1e-10).runs
    assert (runs["status"] == "converged").all()


def test_a_pair_for_each_coordinate_is_refused():
    with pytest.raises(gb.InputError, match="a pair for each coordinate"):
        families.quadratic(dim=2, bounds=[(0, 1), (2, 3)])
