import math
from itertools import pairwise, product

import numpy as np
import pytest
from sklearn.model_selection import LeaveOneOut, cross_val_score
from sklearn.svm import SVC

import gdbench as gb
from gdbench import learning
from gdbench.learning.theory.selection import fit_polynomials

pytestmark = pytest.mark.quick


def test_three_points_in_the_plane_are_shattered_unless_on_a_line():
    assert learning.shatter([[0, 0], [1, 0], [0, 1]]).witness is None
    assert learning.shatter([[0, 0], [2, 2], [1, 1]]).witness in ((1, 1, -1), (-1, -1, 1))


def test_shattering_has_no_tolerance():
    assert learning.shatter([[0, 0], [1, 1e-300], [2, 0]])
    assert not learning.shatter([[0.1, 0.3], [0.2, 0.6], [0.3, 0.9]])


def test_no_four_points_in_the_plane_are_shattered():
    for points in np.random.default_rng(0).standard_normal((50, 4, 2)):
        found = learning.shatter(points)
        assert not found
        assert learning.separate(points, found.witness) is None


@pytest.mark.parametrize("shape", [(2, 1), (3, 2), (4, 3)])
def test_shattering_agrees_with_a_programme_for_every_labelling(shape):
    outcomes = set()
    for points in np.random.default_rng(1).integers(2, size=(12, *shape)) * 1e-7 + 5:
        found = {y: learning.separate(points, y) for y in product((-1, 1), repeat=len(points))}
        assert all(min(y * (points @ w[:-1] + w[-1])) > 0.999 for y, w in found.items() if w is not None)
        failing = [y for y, w in found.items() if w is None]
        result = learning.shatter(points)
        assert result.witness in (failing or [None])
        outcomes.add(result.shattered)
    assert outcomes == {True, False}


def test_classifiers_through_the_origin_shatter_one_point_fewer():
    assert learning.shatter(np.eye(3), "linear")
    assert learning.shatter([[1, 0], [0, 1], [1, 1]], "linear").witness == (-1, -1, 1)
    assert learning.shatter([[0, 0]], "linear").witness == (1,)


@pytest.mark.parametrize("kind", ["threshold", "interval"])
def test_shattering_on_the_line_agrees_with_enumeration(kind):
    ends = np.arange(-0.5, 4)
    upper_ends = ends if kind == "interval" else [9]
    point_sets = []
    for size in (1, 2, 3, 4):
        point_sets += product(range(3), repeat=size)
    for points in map(np.array, point_sets):
        spans = product(ends, upper_ends)
        given = {tuple(np.where((a <= points) & (points <= b), 1, -1)) for a, b in spans}
        found = learning.shatter(points, kind)
        assert found.shattered == (len(given) == 2 ** len(points))
        assert found.witness not in given


def test_erm():
    found = learning.erm([[1, 1, 0, 0], [0, 1, 0, 0], [1, 1, 1, 0]], delta=0.06)
    assert found == (1, 0.25, pytest.approx(math.sqrt(math.log(100) / 8)))


def test_srm_weighs_fit_against_dimension():
    found = learning.srm(risks=[0.4, 0.3, 0.1, 0.099, 0], dimensions=[2, 3, 4, 5, math.inf], m=1000)
    assert found.chosen == 2
    assert found.table["bound"][[2, 4]].tolist() == pytest.approx([0.1 + 0.1890115490602377, math.inf])
    assert learning.srm(risks=[0.1, 0], dimensions=[20, 30], m=10).chosen is None


def test_polynomial_fits_are_true_minimisers():
    generator = np.random.default_rng(0)
    for _ in range(20):
        x, y = generator.integers(7, size=20), generator.choice([-1, 1], 20)
        patterns = []
        for signs in product((-1, 1), repeat=7):
            changes = sum(left != right for left, right in pairwise(signs))
            error = np.mean(np.array(signs)[x] != y)
            patterns.append((changes, error))
        for degree, fit in enumerate(fit_polynomials(x, y, 6)):
            assert len(fit.roots) <= degree
            assert fit.error(x, y) == min(error for changes, error in patterns if changes <= degree)


def test_both_rules_find_the_degree_of_a_noisy_quadratic():
    generator = np.random.default_rng(0)
    x = generator.uniform(-1, 1, 4000)
    y = np.where((x * x > 0.25) != (generator.random(4000) < 0.1), "out", "in")
    found = learning.select_degree((x[:2000], y[:2000]), held_out=(x[2000:], y[2000:]), degree=8)
    assert (found.chosen, found.cross_validated) == (2, 2)
    assert found.table.loc[2, ["cross_validation", "test"]].tolist() == pytest.approx([0.1, 0.1], abs=0.02)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_leave_one_out_agrees_with_scikit_learn(kernel):
    generator = np.random.default_rng(0)
    X = generator.standard_normal((40, 2))
    y = X[:, 0] + generator.standard_normal(40) / 2 > 0
    machine = SVC(kernel=kernel, gamma=0.5, coef0=1)
    found = learning.svm_bounds((X, y), kernel=kernel, gamma=0.5)
    assert found.leave_one_out_error == pytest.approx(1 - cross_val_score(machine, X, y, cv=LeaveOneOut()).mean())
    assert 0 < found.leave_one_out_error < found.leave_one_out_bound == len(machine.fit(X, y).support_) / 40
    assert found.margin_bound == math.inf
    assert (found.vc_bound == math.inf) == (kernel == "rbf")


def test_points_inside_the_margin_count_as_errors():
    x = np.repeat([-1, -0.25, 0.25, 1], [40, 10, 10, 40])
    found = learning.svm_bounds((x, x > 0), C=100, radius=1, margin=0.5)
    assert found.fitted_margin == pytest.approx(0.25)
    assert found.margin_bound == pytest.approx(0.2 + math.sqrt((2 * (math.log(100) + 1) + math.log(80)) / 100))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: learning.erm([[0.5, 4.0]]), "unbounded"),
        (lambda: learning.srm(risks=[2.0, 0.5], dimensions=[1, 2], m=10), "unbounded"),
        (lambda: learning.srm(risks=[0.2, 0.1], dimensions=[2, 1], m=10), "smallest class"),
        (lambda: learning.svm_bounds(([1, 2, 3, 4], [0, 0, 1, 1]), radius=3, margin=1), "outside"),
        (lambda: learning.svm_bounds(([1, 2, 3], [0, 0, 1])), "two rows"),
        (lambda: learning.select_degree((np.eye(6), [0, 1] * 3)), "one feature"),
        (lambda: learning.shatter([[0, math.nan]]), "finite"),
        (lambda: learning.shatter([[0, 1], [2]]), "real numbers"),
        (lambda: learning.shatter(np.eye(2), "interval"), "coordinates"),
        (lambda: learning.separate([1, 2], [0, 1]), "labels"),
    ],
)
def test_bad_input_is_refused(call, words):
    with pytest.raises(gb.InputError, match=words):
        call()
