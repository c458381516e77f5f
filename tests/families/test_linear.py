import subprocess
import sys

import jax
import numpy as np
import pytest
from scipy import sparse, special
from scipy.spatial.distance import pdist
from sklearn import linear_model, svm

from gdbench import families
from gdbench._tracing.precision import working
from gdbench.errors import InputError
from gdbench.families.operators import Sparse

RANDOM = np.random.default_rng(7)
X = RANDOM.standard_normal((60, 4)) * [1, 2, 0.5, 1]
TARGET = X @ [1, -1, 2, 0] + 2 * RANDOM.standard_normal(60)
SIGNS = np.sign(TARGET)
CLASSES = np.digitize(TARGET, [-1, 1])
TOP = np.linalg.norm(X, 2) ** 2 / 60


def penalty(w):
    return 0.005 * np.sum(w**2)


# The target, the keys, the textbook loss of the scores t and the parameters w, beta, and the least curvature.
TEXTBOOK = {
    "ridge": (
        TARGET,
        {},
        lambda t, w: np.mean((t - TARGET) ** 2) / 2 + penalty(w),
        TOP + 0.01,
        np.linalg.norm(X, -2) ** 2 / 60 + 0.01,
    ),
    "logistic": (
        SIGNS,
        {},
        lambda t, w: np.logaddexp(0, -SIGNS * t).mean() + penalty(w),
        TOP / 4 + 0.01,
        0.01,
    ),
    "softmax": (
        CLASSES,
        {},
        lambda t, w: -special.log_softmax(t, axis=1)[np.arange(60), CLASSES].mean() + penalty(w),
        TOP / 2 + 0.01,
        0.01,
    ),
    "huber": (
        TARGET,
        {"delta": 0.7},
        lambda t, w: special.huber(0.7, t - TARGET).mean() + penalty(w),
        TOP + 0.01,
        0.01,
    ),
    "squared_hinge": (
        SIGNS,
        {},
        lambda t, w: np.mean(np.fmax(0, 1 - SIGNS * t) ** 2) + penalty(w),
        2 * TOP + 0.01,
        0.01,
    ),
    "log_sum_exp": (
        TARGET,
        {"temperature": 0.5},
        lambda t, w: 0.5 * special.logsumexp((t - TARGET) / 0.5) + penalty(w),
        pdist(X).max() ** 2 / 2 + 0.01,
        0.01,
    ),
    "cauchy": (
        TARGET,
        {"scale": 3},
        lambda t, w: 4.5 * np.log(1 + (t - TARGET) ** 2 / 9).mean(),
        TOP,
        -TOP / 8,
    ),
    "welsch": (
        TARGET,
        {"scale": 3},
        lambda t, w: 4.5 * np.mean(1 - np.exp(-((t - TARGET) ** 2) / 9)),
        TOP,
        -0.4462603 * TOP,
    ),
    "geman_mcclure": (
        TARGET,
        {"scale": 3},
        lambda t, w: np.mean((t - TARGET) ** 2 / 2 / (1 + (t - TARGET) ** 2 / 9)),
        TOP,
        -TOP / 4,
    ),
    "sigmoid_least_squares": (
        SIGNS,
        {},
        lambda t, w: np.mean((special.expit(t) - (SIGNS > 0)) ** 2),
        0.1540586 * TOP,
        -0.1202044 * TOP,
    ),
    "nonconvex_logistic": (
        SIGNS,
        {"penalty": 0.1},
        lambda t, w: np.logaddexp(0, -SIGNS * t).mean() + 0.1 * np.sum(w**2 / (1 + w**2)),
        TOP / 4 + 0.2,
        -0.05,
    ),
}


@pytest.mark.parametrize("name", TEXTBOOK)
def test_losses_and_constants_are_the_textbooks(name):
    y, keys, loss, beta, floor = TEXTBOOK[name]
    problem = families.FAMILIES[name]((X, y), **keys)
    assert problem.beta == pytest.approx(beta, rel=1e-6)
    assert (problem.mu or problem.min_curvature) == pytest.approx(floor, rel=1e-6)
    assert (problem.f_star is None) == (problem.mu is None) == (floor < 0)
    double, single = problem.objective(), problem.objective("float32")
    for w in (0 * problem.x0, problem.x0, 1e4 * problem.x0):
        assert double(w.ravel())[0] == pytest.approx(loss(X @ w, w), rel=1e-13)
        value, gradient = single(w.ravel())
        assert value == pytest.approx(loss(X @ w, w), rel=1e-5)
        assert np.isfinite(gradient).all()


def test_logistic_derivatives_at_the_origin():
    objective = families.logistic((X, SIGNS)).objective()
    assert objective(np.zeros(4))[1] == pytest.approx(-SIGNS @ X / 120)
    assert objective.hessian_product(np.zeros(4), np.ones(4)) == pytest.approx(X.T @ X.sum(axis=1) / 240 + 0.01)


def test_logistic_keeps_its_relative_accuracy_at_large_margins():
    problem = families.logistic(([[1.0], [-1.0]], [1, 0]), l2=0)
    value, gradient = problem.objective()(np.array([100.0]))
    assert (value, *gradient) == pytest.approx((np.exp(-100), -np.exp(-100)), rel=1e-14, abs=0)


@pytest.mark.parametrize(
    ("name", "y", "l2", "model"),
    [
        ("ridge", TARGET, 0.01, linear_model.Ridge(alpha=0.6)),
        ("logistic", SIGNS, 0.01, linear_model.LogisticRegression(alpha=0.6, solver="newton-cg")),
        ("logistic", SIGNS, 0, linear_model.LogisticRegression(alpha=0, solver="newton-cg")),
        ("softmax", CLASSES, 0.01, linear_model.LogisticRegression(alpha=0.6, solver="newton-cg")),
        ("squared_hinge", SIGNS, 0.01, svm.LinearSVC(C=1 / 0.6, dual=False)),
    ],
)
def test_minimisers_agree_with_scikit_learn(name, y, l2, model):
    expected = model.set_params(fit_intercept=False, tol=1e-10).fit(X, y).coef_.T.squeeze()
    assert families.FAMILIES[name]((X, y), l2=l2).x_star == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("name", ["ridge", "logistic", "softmax", "huber", "squared_hinge", "log_sum_exp"])
def test_without_a_penalty_units_and_dependent_columns_leave_the_minimum_alone(name):
    y, build = TEXTBOOK[name][0], families.FAMILIES[name]
    awkward = np.column_stack([X * [1e6, 1, 1e-5, 1], X[:, 1] + X[:, 3], np.zeros(60)])
    assert build((awkward, y), l2=0).f_star == pytest.approx(build((X, y), l2=0).f_star, rel=1e-12)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("logistic", (X, X[:, 0] > 0)),
        ("logistic", (np.column_stack([X, (SIGNS > 0) & (X[:, 0] > 1)]), SIGNS)),
        ("softmax", (X, np.where(X[:, 0] > 0, 2, SIGNS))),
        ("log_sum_exp", (np.abs(X), TARGET)),
        ("log_sum_exp", (np.column_stack([X, np.eye(60)[0]]), TARGET)),
    ],
    ids=["separable", "partly separable", "one separable class", "unbounded", "bounded but not attained"],
)
def test_no_minimiser_is_claimed_where_there_is_none(name, data):
    problem = families.FAMILIES[name](data, l2=0)
    assert (problem.x_star, problem.f_star, problem.mu) == (None, None, 0)


def test_squared_hinge_reaches_zero_on_separable_data():
    assert families.squared_hinge((X, X[:, 0] > 0), l2=0).f_star < 1e-20


@pytest.mark.parametrize("degree", [1, 5, 8, 12, 20])
@pytest.mark.parametrize("name", ["ridge", "huber"])
def test_ill_conditioned_fits_are_accurate_or_absent(name, degree):
    t = np.linspace(3, 9, 80)
    y = np.sin(t) / 3 + np.cos(np.arange(80.0) ** 2) / 10  # Every residual is in Huber's quadratic part.
    expected = np.mean((np.polynomial.Chebyshev.fit(t, y, degree)(t) - y) ** 2) / 2
    problem = families.FAMILIES[name]((np.vander(t, degree + 1), y), l2=0)
    if problem.f_star is None:
        assert degree > (8 if name == "ridge" else 1)
    else:
        assert problem.f_star == pytest.approx(expected, rel=1e-8)


def test_tall_ridge_is_the_program_of_a_dense_quadratic():
    assert families.ridge((X, TARGET)).objective().program is families.quadratic(dim=4).objective().program


def test_wide_ridge():
    problem = families.ridge((X[:3], TARGET[:3]), l2=0.5)
    assert problem.quadratic
    assert problem.mu == 0.5
    assert problem.x_star == pytest.approx(np.linalg.solve(X[:3].T @ X[:3] + 1.5 * np.eye(4), TARGET[:3] @ X[:3]))


def test_settings_are_data_so_the_program_is_shared():
    first, second = families.huber((X, TARGET)), families.huber((2 * X, -TARGET), l2=0, delta=2)
    assert first.objective().program is second.objective().program


@pytest.mark.parametrize("name", ["ridge", "logistic", "softmax", "network"])
def test_sparse_data_and_batches_of_it_give_the_dense_loss(name):
    thin = sparse.random_array((60, 50), density=0.03, rng=0).tocsr()
    y, rows = TEXTBOOK.get(name, [CLASSES])[0], np.array([5, 59, 0, 5, 17, 30, 31, 32, 33, 2])
    kept, full = (families.FAMILIES[name]((kind, y), batch_size=10) for kind in (thin, thin.toarray()))
    assert isinstance(kept.data.X, Sparse)
    assert (kept.rows, kept.beta, kept.f_star) == pytest.approx((60, full.beta, full.f_star))

    def evaluate(problem, chosen):
        def on_rows(x, data, chosen):
            def take(leaf):
                return leaf[chosen] if leaf.shape else leaf

            batch = jax.tree.map(take, data, is_leaf=lambda node: hasattr(node, "shape"))
            gradient = problem.value_and_grad or jax.value_and_grad(problem.loss)
            return gradient(x, data), gradient(x, batch)

        with working():
            return problem.layout.flatten(jax.jit(on_rows)(full.x0, problem.data, chosen), np)

    assert evaluate(kept, rows) == pytest.approx(evaluate(full, rows), abs=1e-14)


def test_a_batch_is_the_loss_on_those_rows():
    problem, part = families.ridge((X, TARGET), batch_size=20), families.ridge((X[:20], TARGET[:20]))
    batch = problem.data._replace(X=problem.data.X[:20], y=problem.data.y[:20])
    with working():
        assert float(problem.loss(part.x0, batch)) == pytest.approx(part.loss(part.x0, part.data))


@pytest.mark.parametrize(("signed", "source"), [(False, "bound"), (True, "estimated")])
def test_large_sparse_data_says_whether_beta_is_a_bound(signed, source):
    block = np.random.default_rng(0).uniform(-1 if signed else 0, 1, (12, 9))
    data = sparse.kron(sparse.eye_array(300), block), np.arange(3600) % 2
    problem = families.logistic(data, l2=1e-4)
    assert problem.beta.source == source
    assert problem.beta == pytest.approx(np.linalg.norm(block, 2) ** 2 / 3600 / 4 + 1e-4, rel=1e-6)
    assert np.linalg.norm(problem.objective()(problem.x_star)[1]) < 1e-15


@pytest.mark.parametrize(
    ("name", "data", "keys", "cause"),
    [
        ("logistic", (X, CLASSES), {}, "3"),
        ("logistic", (X, SIGNS), {"l2": -1}, "l2 = -1"),
        ("logistic", (X, SIGNS), {"batch_size": 61}, "more than the 60 rows"),
        ("logistic", ["a.csv", "b.csv"], {}, "one source"),
        ("log_sum_exp", (X, TARGET), {"batch_size": 5}, "not a mean over rows"),
        ("cauchy", (X, TARGET), {"scale": 0}, "scale = 0"),
        ("ridge", (0 * X, TARGET), {}, "all zero"),
        ("ridge", (1e200 * X, TARGET), {}, "overflow"),
    ],
)
def test_refusals(name, data, keys, cause):
    with pytest.raises(InputError, match=cause):
        families.FAMILIES[name](data, **keys)


def test_arrays_need_no_heavy_imports():
    script = """
import sys, numpy as np
from gdbench import families
X = np.random.default_rng(0).standard_normal((20, 3))
families.logistic((X, X[:, 0] > 0)), families.ridge((X, X[:, 0])), families.quadratic(matrix=X.T @ X)
assert not {"pandas", "sklearn", "scipy.sparse", "scipy.linalg"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
