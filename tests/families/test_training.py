"""Held-out rows, accuracy, monitors and the constants of single rows."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse, special

import gdbench as gb
from gdbench._core.sampling import take_rows
from gdbench._tracing.precision import working
from gdbench.data import Dataset
from gdbench.families import FAMILIES
from gdbench.suite import Suite

RANDOM = np.random.default_rng(3)
X = RANDOM.standard_normal((60, 4)) * [1, 2, 0.5, 1]
NUMBERS = X @ [1, -1, 2, 0] + RANDOM.standard_normal(60)
SIGNS = np.sign(NUMBERS)
CLASSES = np.digitize(NUMBERS, [-1, 1])

# The target, and the textbook loss of each row from its scores t.
LINEAR = {
    "ridge": (NUMBERS, lambda t, y: (t - y) ** 2 / 2),
    "huber": (NUMBERS, lambda t, y: special.huber(1, t - y)),
    "cauchy": (NUMBERS, lambda t, y: np.log1p((t - y) ** 2) / 2),
    "welsch": (NUMBERS, lambda t, y: (1 - np.exp(-((t - y) ** 2))) / 2),
    "geman_mcclure": (NUMBERS, lambda t, y: (t - y) ** 2 / 2 / (1 + (t - y) ** 2)),
    "logistic": (SIGNS, lambda t, y: np.logaddexp(0, -y * t)),
    "nonconvex_logistic": (SIGNS, lambda t, y: np.logaddexp(0, -y * t)),
    "squared_hinge": (SIGNS, lambda t, y: np.maximum(0, 1 - y * t) ** 2),
    "sigmoid_least_squares": (SIGNS, lambda t, y: (special.expit(t) - (y > 0)) ** 2),
    "softmax": (CLASSES, lambda t, y: -special.log_softmax(t, axis=1)[np.arange(len(y)), y]),
}


def with_last_rows_held_out(name, y, features=X, **options):
    return FAMILIES[name]((features[:40], y[:40]), held_out=(features[40:], y[40:]), **options)


def evaluated(function, x, data):
    with working():
        return float(jax.jit(function)(x, data))


@pytest.mark.parametrize("name", LINEAR)
def test_the_held_out_loss_has_no_penalty_and_the_constants_ignore_those_rows(name):
    y, row_losses = LINEAR[name]
    problem = pickle.loads(pickle.dumps(with_last_rows_held_out(name, y)))
    alone = FAMILIES[name]((X[:40], y[:40]))
    scores = X[40:] @ problem.x0
    expected = row_losses(scores, y[40:]).mean()
    assert evaluated(problem.loss, problem.x0, problem.held_out) == pytest.approx(expected, rel=1e-12)
    assert problem.beta == pytest.approx(alone.beta, rel=1e-12)
    assert (problem.f_star or 0) == pytest.approx(alone.f_star or 0, rel=1e-12)
    if y is NUMBERS:
        assert problem.accuracy is None
        return
    predicted = scores.argmax(axis=1) if y is CLASSES else np.sign(scores)
    share = np.mean(predicted == y[40:])
    assert evaluated(problem.accuracy, problem.x0, problem.held_out) == pytest.approx(share, rel=1e-14)
    assert alone.accuracy is None


def test_a_network_has_an_accuracy_only_when_it_classifies():
    problem = pickle.loads(pickle.dumps(with_last_rows_held_out("network", CLASSES, l2=1.0)))
    hidden, last = problem.x0
    scores = np.tanh(X[40:] @ hidden["weights"]) @ last["weights"]
    expected = LINEAR["softmax"][1](scores, CLASSES[40:]).mean()
    assert evaluated(problem.loss, problem.x0, problem.held_out) == pytest.approx(expected, rel=1e-12)
    share = np.mean(scores.argmax(axis=1) == CLASSES[40:])
    assert evaluated(problem.accuracy, problem.x0, problem.held_out) == pytest.approx(share)
    assert with_last_rows_held_out("network", NUMBERS, task="regression").accuracy is None


@pytest.mark.parametrize("entry", [0.0, np.nan])
@pytest.mark.parametrize(("name", "y"), [("logistic", SIGNS), ("softmax", CLASSES)])
def test_a_tie_or_a_nan_score_is_not_right(name, y, entry):
    problem = with_last_rows_held_out(name, y)
    w = np.zeros_like(problem.x0)
    w.flat[0] = entry
    assert evaluated(problem.accuracy, w, problem.held_out) == 0


def test_a_share_takes_that_much_of_each_class_and_standardises_by_the_rest():
    labels = np.repeat(["a", "b", "c"], [40, 15, 5])
    problem = gb.families.softmax((X, labels), held_out=0.2, standardize=True, batch_size=8, sampling="reshuffle")
    assert problem.held_out.y.sum(axis=0).tolist() == [8, 3, 1]
    np.testing.assert_allclose(problem.data.X.mean(axis=0), 0, atol=1e-14)
    np.testing.assert_allclose(problem.data.X.std(axis=0), 1)
    assert (problem.sampler.rows, problem.sampler.sampling) == (48, "reshuffle")


def test_held_out_rows_that_lack_a_class_number_the_others_alike():
    problem = gb.families.softmax((X, CLASSES), held_out=(X[:2], [2, 1]))
    assert problem.held_out.y.tolist() == [[0, 0, 1], [0, 1, 0]]


def test_sparse_held_out_rows_can_be_taken_inside_and_outside_a_trace():
    features = sparse.random_array((60, 300), density=0.01, rng=np.random.default_rng(0), format="csr")
    problem = with_last_rows_held_out("logistic", SIGNS, features, batch_size=5)
    rows = np.array([7, 0, 3, 19])
    expected = np.logaddexp(0, -SIGNS * (features @ problem.x0))[40 + rows].mean()

    def loss_on_rows(w, data):
        return problem.loss(w, take_rows(data, rows))

    assert evaluated(loss_on_rows, problem.x0, problem.held_out) == pytest.approx(expected, rel=1e-13)
    assert evaluated(problem.loss, problem.x0, take_rows(problem.held_out, rows)) == pytest.approx(expected, rel=1e-13)
    np.testing.assert_allclose(problem.row_beta, np.sum(features[:40].toarray() ** 2, axis=1) / 4 + 0.01)


@pytest.mark.parametrize("name", LINEAR)
def test_row_beta_bounds_the_hessian_of_each_row_and_is_nearly_attained(name):
    y, _ = LINEAR[name]
    problem = FAMILIES[name]((X, y), batch_size=4, beta=100)

    def spectrum(w, row, data):
        hessian = jax.hessian(problem.loss)(w, take_rows(data, row[None]))
        return jnp.linalg.eigvalsh(hessian.reshape(w.size, w.size))

    points = np.random.default_rng(0).standard_normal((100, *problem.x0.shape))
    with working():
        on_each_row = jax.vmap(spectrum, (None, 0, None))
        spectra = np.asarray(jax.jit(jax.vmap(on_each_row, (0, None, None)))(points, np.arange(60), problem.data))
    shares = np.abs(spectra).max(axis=(0, 2)) / problem.row_beta
    assert 0.95 < shares.max() <= 1 + 1e-12
    assert problem.convex_rows == (spectra.min() > -1e-12)


@pytest.mark.parametrize("name", ["ridge", "huber"])
def test_a_monitor_gets_the_training_rows(name):
    monitors = {"worst": lambda w, data: jnp.abs(data.X @ w - data.y).max()}
    problem = FAMILIES[name]((X, NUMBERS), monitors=monitors, x0=1)
    assert problem.name == f"{name}(x0=1)"
    steps = gb.run(problem, "gd", steps=1, seeds=1).steps
    assert steps["worst"].iloc[0] == pytest.approx(np.abs(X.sum(axis=1) - NUMBERS).max())


@pytest.mark.parametrize("name", ["quadratic", "nesterov_chain", "mgh", "sine", "lessard", "matrix_factorization"])
def test_families_without_rows_take_monitors(name):
    assert list(FAMILIES[name](monitors={"one": lambda x, data: 1.0}).monitors) == ["one"]


@pytest.mark.parametrize("options", [{}, {"held_out": 0.2}])
@pytest.mark.parametrize("name", ["ridge", "logistic", "network"])
def test_the_notes_of_the_data_are_passed_on(name, options):
    dataset = Dataset(X, SIGNS, "table", notes=("3 rows were dropped.",))
    assert FAMILIES[name](dataset, **options).notes == ("3 rows were dropped.",)


def test_in_a_suite_a_held_out_file_is_beside_the_suite_and_a_list_is_a_grid(tmp_path):
    table = np.c_[X, SIGNS]
    np.savetxt(tmp_path / "train.csv", table[:40], delimiter=",")
    np.savetxt(tmp_path / "test.csv", table[40:], delimiter=",")
    path = tmp_path / "suite.toml"
    path.write_text('[[problems]]\nfamily = "ridge"\ndata = "train.csv"\nheld_out = ["test.csv", 0.25]')
    from_file, from_share = Suite.read(path).problems()
    np.testing.assert_array_equal(from_file.held_out.X, X[40:])
    assert from_share.held_out.X.shape == (10, 4)
    assert from_file.name == "ridge(train.csv, held_out=test.csv)"


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("log_sum_exp", {"held_out": 0.2}, "not a mean"),
        ("logistic", {"held_out": 20}, "between 0 and 1"),
        ("logistic", {"held_out": [X, SIGNS]}, "not a list"),
        ("logistic", {"held_out": (X, CLASSES)}, "lacks"),
        ("logistic", {"held_out": (X[:1], SIGNS[:1])}, "two rows"),
        ("logistic", {"sampling": "epochs"}, "reshuffle"),
        ("logistic", {"monitors": {"norm": "l2"}}, "callable"),
    ],
)
def test_bad_input_is_refused(name, options, words):
    with pytest.raises(gb.InputError, match=words):
        FAMILIES[name]((X, SIGNS), **options)
