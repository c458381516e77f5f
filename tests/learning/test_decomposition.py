import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse, special

import gdbench as gb
from gdbench import learning
from gdbench._tracing.precision import working
from gdbench.data import load_dataset
from gdbench.learning.samples import choose_family, family_loss_on

GENERATOR = np.random.default_rng(0)
X = GENERATOR.standard_normal((60, 4)) * [1, 1, 0.5, 0.3]
Y = X @ [1, -1, 2, 0.5] + GENERATOR.standard_normal(60) / 2
TRAIN, HELD = (X[:40], Y[:40]), (X[40:], Y[40:])


def own_loss(w, data):
    return jnp.mean((data[0] @ w - data[1]) ** 2) / 2


def test_every_column_matches_gradient_descent_written_out():
    def losses(w, data):
        return (data[0] @ w - data[1]) ** 2 / 2 + 0.1 * w @ w / 2

    hessian = X[:40].T @ X[:40] / 40 + 0.1 * np.eye(4)
    pull = X[:40].T @ Y[:40] / 40
    best = losses(np.linalg.solve(hessian, pull), TRAIN).mean()
    w = np.zeros(4)
    expected = []
    for _ in range(41):
        train, held = losses(w, TRAIN).mean(), losses(w, HELD)
        statistical = max(abs(held.mean() - train), held.std(ddof=1) / np.sqrt(20))
        expected.append([held.mean(), best, train - best, held.mean() - train, statistical, 0.05 * w @ w])
        w = w - 0.2 * (hessian @ w - pull)
    expected = np.array(expected)
    problem = gb.families.ridge(TRAIN, l2=0.1, x0=0)
    found = learning.decompose(problem, gb.methods.gd(step=0.2), held_out=HELD, steps=40)
    columns = ["total", "approximation", "optimization", "generalization", "statistical", "penalty"]
    np.testing.assert_allclose(found.steps[columns], expected, rtol=0, atol=1e-12)
    np.testing.assert_allclose(found.steps[columns[1:4]].sum(axis=1), found.steps["total"], rtol=1e-14)
    assert found.runs["enough"].item() == 1 + np.flatnonzero(expected[:, 2] >= expected[:, 4]).max()
    assert found.runs["best_step"].item() == np.argmin(expected[:, 0] - expected[:, 5])
    assert found.certified


def test_a_known_population_and_a_run_too_short_to_reach_it():
    problem = gb.Problem(lambda x: jnp.sum(x * x) / 2 + 1, [4.0], f_star=1)
    methods = gb.methods.gd(step=[0.5, 0.01])
    found = learning.decompose(problem, methods, population=lambda x: jnp.sum(x * x) / 2 + 1.1, steps=10)
    # With the long step the optimization error is 8, 2, 0.5, 0.125, 0.03, against 0.1.
    assert found.runs["enough"].fillna(-1).tolist() == [4, -1]
    assert found.runs["method"].is_unique
    assert found.steps["generalization"].to_numpy() == pytest.approx(0.1)
    assert found.minimum == "declared"


def test_an_unknown_minimum_is_said_to_be_uncertified_and_failures_are_rows():
    problem = gb.Problem(own_loss, np.zeros(4), data=TRAIN)
    methods = [gb.methods.gd(step=0.5), gb.methods.gd(step=50.0), "nesterov"]
    found = learning.decompose(problem, methods, held_out=HELD, steps=30)
    assert found.runs["status"].tolist() == ["budget", "diverged", "skipped"]
    assert found.runs["enough"].notna().tolist() == [True, False, False]
    assert found.steps["optimization"].min() == 0
    assert not found.certified
    assert "not certified" in repr(found)


@pytest.mark.parametrize(
    ("family", "settings", "target"),
    [
        ("ridge", {}, Y),
        ("huber", {"delta": 0.3, "l2": 0.5}, Y),
        ("cauchy", {"scale": 2, "intercept": True}, Y),
        ("logistic", {}, np.where(Y > 0, "yes", "no")),
        ("nonconvex_logistic", {}, Y > 0),
        ("softmax", {}, np.digitize(Y, [-1, 1])),
        ("network", {"width": 3}, Y > 0),
        ("network", {"width": 3, "task": "regression"}, Y),
    ],
)
def test_the_held_out_loss_is_that_of_the_family_built_on_those_rows(family, settings, target):
    build = gb.families.FAMILIES[family]
    problem = build((X[:40], target[:40]), **settings)
    other = build((X[40:], target[40:]), **settings)
    loss, data = family_loss_on(problem, (X[40:], target[40:]))
    with working():
        assert float(loss(problem.x0, data)) == pytest.approx(float(other.loss(problem.x0, other.data)), rel=1e-12)


def test_sparse_rows_give_their_standard_error():
    features = sparse.random_array((200, 100), density=0.02, rng=np.random.default_rng(0), format="csr")
    labels = np.tile([-1.0, 1.0], 100)
    # The same rows on both sides leave no generalization error, so the standard error is what remains.
    found = learning.decompose(gb.families.logistic((features, labels)), "gd", held_out=(features, labels), steps=3)
    losses = -special.log_expit(labels * (features @ found.results.solution(0)))
    assert found.runs["statistical"].item() == pytest.approx(losses.std(ddof=1) / np.sqrt(200), rel=1e-10)


def test_a_split_is_stratified_and_standardised_by_its_training_part():
    labels = np.repeat(["common", "rare", "other"], [50, 2, 8])
    for seed in range(10):
        raw = learning.split((X, labels), seed=seed)
        train, held = learning.split((X, labels), standardize=True, intercept=True, seed=seed)
        assert set(train.y[:3]) == set(held.y) == set(labels)
        assert sorted(np.r_[raw[0].X[:, 0], raw[1].X[:, 0]]) == sorted(X[:, 0])
        scaled = (raw[1].X - raw[0].X.mean(axis=0)) / raw[0].X.std(axis=0)
        np.testing.assert_allclose(held.X, np.c_[scaled, np.ones(18)], atol=1e-12)


@pytest.mark.parametrize(
    ("target", "family"),
    [
        (Y > 0, "logistic"),
        (np.tile(["a", "b", "c"], 20), "softmax"),
        (np.arange(60) % 6, "softmax"),
        (np.arange(60) % 6 / 4, "ridge"),
        (np.arange(60), "ridge"),
    ],
)
def test_the_labels_choose_the_family(target, family):
    assert choose_family(load_dataset((X, target))).family == family


def test_learning_curves_follow_the_theory_of_least_squares():
    data = {"rows": 2000, "features": 5, "task": "regression", "noise": 1.0}
    curves = learning.learning_curves(data, settings={"l2": 0}, repeats=20)
    means = curves.groupby("rows").mean()
    n = means.index.to_numpy()
    assert n[-1] == 1400
    assert curves["certified"].all()
    np.testing.assert_allclose(means["approximation"], (1 - 5 / n) / 2, rtol=0.1)
    np.testing.assert_allclose(means["total"], (1 + 5 / (n - 6)) / 2, rtol=0.1)
    assert means["generalization"].iloc[0] > 0.05 > abs(means["generalization"].iloc[-1])


def test_learning_curves_run_the_method_where_no_minimiser_is_certified():
    curves = learning.learning_curves((X[:16], Y[:16]), family="cauchy", method="gd", repeats=1)
    ridge = learning.learning_curves((X[:16], Y[:16]), settings={"l2": 0}, repeats=1)
    assert not curves["certified"].any()
    # Cauchy's term is below half the square, so its minimum is too.
    assert (curves["approximation"] / ridge["approximation"]).between(0.5, 1).all()


@pytest.mark.parametrize(
    ("problem", "arguments", "words"),
    [
        (lambda: gb.families.ridge(TRAIN), {}, "either"),
        (lambda: gb.families.ridge(TRAIN, standardize=True), {"held_out": HELD}, "split"),
        (lambda: gb.families.ridge(TRAIN), {"held_out": (X[:, :3], Y)}, "3 features"),
        (lambda: gb.families.softmax((X, np.arange(60) % 3)), {"held_out": (X, Y > 0)}, "2 classes"),
        (lambda: gb.families.log_sum_exp(TRAIN), {"held_out": HELD}, "not a mean"),
        (lambda: gb.Problem(own_loss, np.zeros(4), data=TRAIN), {"held_out": (X, Y[:5])}, "form of"),
        (lambda: gb.Problem(own_loss, np.zeros(4), data=TRAIN), {"held_out": HELD, "method": "gd"}, "beta"),
    ],
)
def test_bad_input_is_refused(problem, arguments, words):
    with pytest.raises(gb.InputError, match=words):
        learning.decompose(problem(), **arguments)


def keyed_loss(w, data, key):
    return own_loss(w, data)


@pytest.mark.parametrize(
    ("problem", "l2"),
    [
        (lambda: gb.families.ridge(TRAIN, l2=0.1, x0=1, held_out=HELD), 0.1),
        (lambda: gb.Problem(own_loss, np.ones(4), data=TRAIN, held_out=HELD), 0),
        (lambda: gb.Problem(keyed_loss, np.ones(4), data=TRAIN, held_out=HELD), 0),
    ],
)
def test_a_problem_may_bring_its_own_held_out_rows(problem, l2):
    found = learning.decompose(problem(), gb.methods.gd(step=0.1), steps=2)
    expected = np.mean((X[40:].sum(axis=1) - Y[40:]) ** 2) / 2 + l2 * 4 / 2
    assert found.steps["total"].iloc[0] == pytest.approx(expected, rel=1e-12)
