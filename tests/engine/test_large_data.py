"""Problems that share a large matrix, and the recorder that evaluates a block of iterates at once."""

import numpy as np
import pytest

import gdbench as gb
from gdbench._engine import loop

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((520, 640))
Y = X[:, :5].sum(axis=1)


def fista_by_hand(l1, steps):
    """The objective and the gradient mapping's length at each iterate."""
    beta = np.linalg.norm(X, 2) ** 2 / len(Y)

    def descended(w):
        moved = w - (X @ w - Y) @ X / len(Y) / beta
        return np.sign(moved) * np.maximum(np.abs(moved) - l1 / beta, 0)

    x = ahead = np.zeros(X.shape[1])
    t = 1
    rows = []
    for _ in range(steps + 1):
        rows.append([np.mean((X @ x - Y) ** 2) / 2 + l1 * np.abs(x).sum(), beta * np.linalg.norm(x - descended(x))])
        following, next_t = descended(ahead), (1 + np.sqrt(1 + 4 * t * t)) / 2
        x, ahead, t = following, following + (t - 1) / next_t * (following - x), next_t
    return np.array(rows)


def test_rows_that_are_recorded_after_each_chunk_are_those_of_each_step(monkeypatch):
    traced = []
    rows_of_trail = loop._rows_of_trail
    monkeypatch.setattr(loop, "_rows_of_trail", lambda *args: traced.append(1) or rows_of_trail(*args))
    monkeypatch.setattr("gdbench._engine.sizes.chunk_length", lambda *_: 37)
    weights = (0.1, 0.01)
    results = gb.run([gb.families.lasso((X, Y), l1=l1, x0=0) for l1 in weights], "fista", steps=80, tolerance=0)
    assert traced
    results.assert_ok()
    for run, l1 in enumerate(weights):
        steps = results.steps_of([run])
        np.testing.assert_allclose(steps[["value", "grad_norm"]], fista_by_hand(l1, 80), rtol=1e-9, atol=1e-13)
        assert steps["grad_evals"].tolist() == list(range(81))
    # These compare the gradients at both ends of each step, across the blocks and the chunks.
    audits = results.checks.query("run == 1 and guarantee in ('smoothness', 'cocoercivity', 'interpolation')")
    assert audits["held"].tolist() == [80, 80, 80]


def test_a_wrong_constant_is_caught_on_one_of_two_problems_that_share_their_data():
    right = gb.families.lasso((X, Y), l1=0.1, x0=0)
    wrong = gb.families.lasso((X, Y), l1=0.1, x0=0, beta=0.9 * right.beta, name="wrong")
    failed = gb.run([right, wrong], "fista", steps=5).failed_checks
    assert set(failed["problem"]) == {"wrong"}


def test_problems_share_a_matrix_only_while_it_is_equal():
    given = X.copy()
    first, second = (gb.families.lasso((given, Y), l1=l1) for l1 in (0.1, 0.2))
    given[-1, -1] += 100
    edited = gb.families.lasso((given, Y), l1=0.1)
    assert first.data.X is second.data.X
    np.testing.assert_array_equal(first.data.X.plain, X)
    np.testing.assert_array_equal(edited.data.X.plain, given)
    assert first.beta == pytest.approx(np.linalg.norm(X, 2) ** 2 / len(Y))
    assert edited.beta == pytest.approx(np.linalg.norm(given, 2) ** 2 / len(Y))


def distance_to_centre(x, data):
    return ((x - data["centre"]) ** 2).sum()


@pytest.mark.parametrize("refilled", ["array", "view", "dict"])
def test_problems_that_were_built_on_refilled_data_are_refused(refilled):
    data = {"centre": np.zeros(3000)}
    problems = []
    for centre in (1.0, 2.0):
        if refilled != "dict":
            data = {"centre": data["centre"][:] if refilled == "view" else data["centre"]}
            data["centre"][:] = centre
        else:
            data["centre"] = np.full(3000, centre)
        problems.append(gb.Problem(distance_to_centre, np.zeros(3000), data=data, beta=2))
    with pytest.raises(gb.InputError, match="Give each problem its own copy"):
        gb.run(problems, "gd")


def test_a_dict_of_data_may_gain_an_entry_between_problems():
    data = {"centre": np.ones(2)}
    first = gb.Problem(distance_to_centre, np.zeros(2), data=data, beta=2)
    data["unused"] = np.ones(5)
    second = gb.Problem(distance_to_centre, np.zeros(2), data=data, beta=2)
    assert gb.run([first, second], "gd").ok


def test_problems_that_share_data_see_an_edit_that_follows_them_all():
    data = {"centre": np.ones(2)}
    problems = [gb.Problem(distance_to_centre, np.zeros(2), data=data, beta=2) for _ in range(2)]
    assert gb.run(problems, "gd").solution(1).tolist() == [1, 1]
    data["centre"] *= 3
    assert gb.run(problems, "gd").solution(1).tolist() == [3, 3]


@pytest.mark.parametrize("family", ["quadratic", "logistic", "minibatches"])
def test_a_family_is_not_changed_by_an_edit_to_the_callers_matrix(family):
    matrix = np.array([[2.0, 1], [1, 2]])
    if family == "quadratic":
        problem = gb.families.quadratic(matrix=matrix)
    else:
        problem = gb.families.logistic((matrix, [0, 1]), batch_size=1 if family == "minibatches" else None)
    before = problem.loss(np.ones(2), problem.data)
    matrix *= 3
    assert problem.loss(np.ones(2), problem.data) == before
