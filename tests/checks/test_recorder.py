"""The recorder on rows from a NumPy loop, with nothing traced or compiled."""

from types import SimpleNamespace

import numpy as np
import optax
import pytest

import gdbench as gb
from gdbench._checks.options import Options
from gdbench._checks.recorder import Conduct, Recorder, Recording
from gdbench._core.facts import Facts
from gdbench._core.steps import Rounding, product_terms
from gdbench.guarantees import GUARANTEES

pytestmark = pytest.mark.quick

CURVATURES = np.array([1.0, 0.5, 0.25])
START = np.array([0.0, 0.0, 1.0])


def prepared(beta=1.0):
    """x·diag(CURVATURES)·x/2, whose value and gradient are right to 1e-15 of their size."""

    def errors(points):
        return 1e-15 * np.stack([points**2 @ CURVATURES, np.linalg.norm(points, axis=1)], axis=1)

    facts = Facts(3, beta=beta, mu=0.25, pl=0.25, f_star=0.0, curvature_error=1e-15)
    return SimpleNamespace(
        problem=SimpleNamespace(
            name="p", dim=3, monitors={}, x_star=None, stochastic=False, held_out=None, start_at=lambda seed: START
        ),
        noise=SimpleNamespace(errors=errors, estimates=errors, real=errors),
        rough_errors=errors,
        fixed_errors=errors,
        facts=facts,
        declared=facts,
        start_value=0.125,
    )


def recorded(step_at, chunk=7, steps=100, start=START, beta=1.0):
    """The outcome and the checks of x ← x − step_at(k)·g, handed over `chunk` points at a time."""
    x = [start, start]
    for k in range(steps + chunk):
        x.append(x[-1] - step_at(k) * CURVATURES * x[-1])
    x = np.array(x)
    g = CURVATURES * x
    products = [term.sum(axis=1) for term in product_terms(x[1:], g[1:], x[:-1], g[:-1], 0)]
    k = np.arange(len(x) - 1)
    rows = np.array([(x * g).sum(axis=1)[1:] / 2, *products, 0 * k, k])[:, None]

    claims = [GUARANTEES["descent_lemma"], GUARANTEES["contraction"]]
    conduct = Conduct(claims, {}, Rounding(np.float64, from_start=False))
    recorder = Recorder(prepared(beta), Options(steps, 1e-8, None, "float64"), conduct, [0])
    with np.errstate(all="ignore"):
        for first in range(0, steps + 1, chunk):
            some = rows[:, :, first : first + chunk].copy()
            numbers = k[None, first : first + chunk]
            recording = Recording(np.array([0]), numbers, [some], numbers == steps, lambda _, at, j=first: x[j + at])
            if recorder.absorb(recording).all():
                break
        result = recorder.result()
    return result.outcomes[0], {block.guarantee: block for block in result.checks}


@pytest.mark.parametrize("chunk", [1, 7, 200])
def test_gradient_descent_converges_at_the_step_of_the_closed_form_however_it_is_cut(chunk):
    outcome, checks = recorded(lambda k: 1.0, chunk)
    steps = int(np.ceil(np.log(1e-8) / np.log(0.75**2)))
    assert (outcome.status, outcome.steps, outcome.grad_evals) == ("converged", steps, steps)
    assert outcome.predicted_steps == np.ceil(np.log(1e-8) / np.log(0.75))
    assert checks["contraction"].held.tolist() == checks["descent_lemma"].held.tolist() == [steps]


@pytest.mark.parametrize("chunk", [1, 5, 6])
def test_one_short_step_is_found_even_across_the_end_of_a_chunk(chunk):
    _, checks = recorded(lambda k: 0.1 if k == 5 else 1.0, chunk)
    lemma = checks["descent_lemma"]
    assert (lemma.verdict[0], lemma.violated[0], lemma.first_violation[0]) == ("violated", 1, 5)


def test_what_follows_the_stop_is_ignored():
    outcome, checks = recorded(lambda k: 1.0 if k < 33 else np.nan, chunk=200)
    assert (outcome.status, checks["descent_lemma"].verdict[0]) == ("converged", "held")


@pytest.mark.parametrize(("step", "status"), [(0.01, "budget"), (-0.01, "diverged"), (np.nan, "diverged")])
def test_runs_that_do_not_converge(step, status):
    assert recorded(lambda k: step)[0].status == status


def test_an_audit_refutes_a_beta_that_the_path_exceeds():
    _, checks = recorded(lambda k: 0.5, start=np.array([1.0, 0, 0]), beta=0.9)
    assert (checks["smoothness"].verdict[0], checks["smoothness"].evidence[0]) == ("violated", "curvature 1 was seen")


@pytest.mark.parametrize("beta", [10, 9.9], ids=["true", "understated"])
def test_compiled_audits_give_the_verdicts_of_numpy(beta, monkeypatch):
    problem = gb.families.quadratic(eigenvalues=[1, 3, 10], beta=beta)
    methods = [gb.methods.gd([1e-4, 0.01, 0.1]), gb.from_optax(optax.adam, learning_rate=[1e-3, 0.1])]
    monkeypatch.setattr("gdbench._engine.sizes.chunk_length", lambda *_: 64)
    in_numpy = gb.run(problem, methods, steps=300, seeds=3).checks
    calls = []
    monkeypatch.setattr("gdbench._engine.sizes.is_worth_compiling_audits", lambda *_: not calls.append(1))
    compiled = gb.run(problem, methods, steps=300, seeds=3).checks
    assert calls
    assert (in_numpy["verdict"] == "violated").any() == (beta < 10)
    exact = ["guarantee", "verdict", "held", "unresolved", "violated", "first_violation"]
    assert compiled[exact].equals(in_numpy[exact])
    np.testing.assert_allclose(compiled["tightness"], in_numpy["tightness"], rtol=1e-6)


@pytest.mark.parametrize(("mu", "is_true"), [(1e-4, True), (1.01e-4, False)])
def test_a_run_whose_every_step_is_suspect_is_judged_rightly(mu, is_true, monkeypatch):
    monkeypatch.setattr("gdbench._checks.noise_floor.SUSPICION", 1e6)
    problem = gb.families.quadratic(eigenvalues=[1e-4, 1], mu=mu)
    checks = gb.run(problem, "gd", steps=3000, seeds=4, tolerance=0).checks
    floor = checks[checks["guarantee"] == "lower_curvature"]
    assert floor["verdict"].eq("held" if is_true else "violated").all()
    assert floor["violated"].tolist() == pytest.approx([0 if is_true else 3000] * 4, abs=0 if is_true else 2)
