"""The reference values were computed with mpmath at 60 digits."""

import math
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

import gdbench as gb
from gdbench import learning

pytestmark = pytest.mark.quick


def close(value):
    return pytest.approx(value, rel=1e-12, abs=0)


@pytest.mark.parametrize(
    ("m", "epsilon", "width", "value"),
    [
        (100, 0.1, 1, 0.2706705664732254),
        (1000, 0.05, 1, 0.013475893998170934),
        (10000, 0.01, 1, 0.2706705664732254),
        (500, 0.2, 2, 9.079985952496971e-05),
        (10, 0.1, 1, 1.6374615061559636),
        (2, 2.5, [3, 4], 2 * math.exp(-2)),
    ],
)
def test_hoeffding(m, epsilon, width, value):
    assert learning.hoeffding(m=m, epsilon=epsilon, width=width) == close(value)


@pytest.mark.parametrize(
    ("hypotheses", "m", "delta", "gap", "excess"),
    [
        (1, 100, 0.05, 0.13581015157406195, 0.2716203031481239),
        (1000, 1000, 0.05, 0.07278954160144187, 0.14557908320288374),
        (10**6, 10000, 0.01, 0.030914258784994597, 0.061828517569989194),
        (2**30, 100000, 0.001, 0.011915392959600712, 0.023830785919201423),
        (2**100, 10**6, 0.05, 0.006041671850990769, 0.012083343701981539),
    ],
)
def test_finite_class(hypotheses, m, delta, gap, excess):
    assert learning.finite_class_gap(hypotheses=hypotheses, m=m, delta=delta) == close(gap)
    assert learning.erm_excess(hypotheses=hypotheses, m=m, delta=delta) == close(excess)
    assert learning.finite_class_delta(hypotheses=hypotheses, m=m, gamma=gap) == close(delta)


@pytest.mark.parametrize(
    ("hypotheses", "gamma", "delta", "m"),
    [
        (1, 0.1, 0.05, 185),
        (1000, 0.05, 0.05, 2120),
        (10**6, 0.01, 0.01, 95570),
        (2**30, 0.1, 0.001, 1420),
        (2**100, 0.02, 0.05, 91255),
        (1, 1e-12, 0.5, 693147180559945309417233),  # The digits of ln 2, past those that a float holds.
    ],
)
def test_sample_complexity(hypotheses, gamma, delta, m):
    assert learning.sample_complexity(hypotheses=hypotheses, gamma=gamma, delta=delta) == m


@pytest.mark.parametrize(
    ("dimension", "m", "delta", "vapnik", "symmetrisation"),
    [
        (3, 1000, 0.05, 0.1639783435313816, 0.4638007947151087),
        (10, 10000, 0.05, 0.09507420850582701, 0.2689104702016561),
        (100, 10**6, 0.01, 0.03311102867324905, 0.09365213162766647),
        (50, 100, 0.1, 1.1090698693504772, 3.136923301709603),
        (543, 100, 0.05, math.inf, math.inf),
        (1000, 100, 0.05, math.inf, math.inf),
        (math.inf, 10**9, 0.05, math.inf, math.inf),
    ],
)
def test_vc_gap(dimension, m, delta, vapnik, symmetrisation):
    given = {"dimension": dimension, "m": m, "delta": delta}
    assert learning.vc_gap(**given) == close(vapnik)
    assert learning.vc_gap(**given, variant="symmetrisation") == close(symmetrisation)


@pytest.mark.parametrize(
    ("radius", "margin", "features", "m", "dimension", "gap"),
    [
        (1, 0.5, 100, 10000, 5, 0.0713107809767808),
        (1, 0.3, 100, 10000, 13, 0.10619935177327758),
        (10, 0.1, 20, 10000, 21, 0.13016155117612138),
        (1, 1, 5, 1000, 2, 0.1421180396453531),
        (2.1, 0.3, 1000, 100000, 50, 0.0684897443884685),
        (10, 0.1, math.inf, 10000, 10001, math.inf),
    ],
)
def test_margin(radius, margin, features, m, dimension, gap):
    given = {"radius": radius, "margin": margin, "features": features}
    assert learning.margin_dimension(**given) == dimension
    assert learning.margin_gap(**given, m=m, delta=0.05) == close(gap)


@pytest.mark.parametrize(
    ("rank", "dimension", "value"),
    [(1, 2, 0.14453610058804722), (3, 4, 0.1890115490602377), (10, 11, 0.278056803647469)],
)
def test_srm_penalty(rank, dimension, value):
    assert learning.srm_penalty(rank=rank, dimension=dimension, m=1000, delta=0.05) == close(value)


@pytest.mark.parametrize(
    ("dimension", "sigma", "constant", "units"),
    [
        (1, 1, 0.7978845608028654, 255),
        (2, 1, 1.2533141373155003, 629),
        (3, 0.5, 3.1915382432114616, 4075),
        (10, 1, 3.084327759799864, 3806),
        (100, 2, 4.987515819775526, 9951),
    ],
)
def test_barron_gaussian(dimension, sigma, constant, units):
    found = learning.barron_gaussian(dimension=dimension, sigma=sigma)
    assert found == close(constant)
    assert learning.barron_units(constant=found, error=0.01) == units
    error = [learning.barron_error(constant=found, units=n) for n in (units, units - 1)]
    assert error[0] <= 0.01 < error[1]


def test_ceilings_are_exact():
    assert learning.threshold_units(lipschitz=2.1, epsilon=0.3) == 7
    assert learning.barron_units(constant=2.1, error=0.36) == 49
    assert learning.relu_units(dimension=100, delta=0.1) == 401 * 10**100


def test_vc_dimensions():
    found = [learning.vc_dimension(kind) for kind in ("threshold", "interval", "nearest_neighbour", "gaussian_kernel")]
    assert found == [1, 2, math.inf, math.inf]
    assert [learning.vc_dimension(kind, features=7) for kind in ("linear", "affine")] == [7, 8]


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize(
    ("log_mgf", "epsilon", "value"),
    [
        (lambda t: t * t / 2, 3, math.exp(-4.5)),
        (lambda t: t * t / 2, -1, 1),
        (lambda t: -math.log1p(-t), 5, 5 * math.exp(-4)),
        (lambda t: -np.log1p(-t), 40, 40 * math.exp(-39)),
        (lambda t: 2 * math.expm1(t), 6, math.exp(4) / 3**6),
    ],
)
def test_chernoff_matches_closed_forms_in_any_units(log_mgf, epsilon, value, scale):
    found = learning.chernoff(log_mgf=lambda t: log_mgf(scale * t), epsilon=scale * epsilon)
    assert found == pytest.approx(value, rel=1e-9, abs=0)


def test_elementary_inequalities():
    assert learning.jensen(function=np.square, values=[1, 2, 6]) == (9, close(41 / 3))
    assert learning.jensen(function=lambda x: x - 1000, values=[1000, 1001.3]) == (close(0.65), close(0.65))
    assert learning.markov(mean=3, threshold=12) == 0.25
    assert learning.union_bound(probabilities=[0.5, 0.75]) == 1.25
    assert learning.hoeffding_lemma(t=-2, width=2) == close(math.e**2)
    assert learning.leave_one_out_bound(support_vectors=5, m=20) == 0.25


def test_unbounded_variables_get_no_number():
    found = [
        learning.hoeffding(m=10, epsilon=0.1, width=math.inf),
        learning.hoeffding(m=2, epsilon=0.1, width=[1, math.inf]),
        learning.hoeffding_lemma(t=1, width=math.inf),
        learning.finite_class_gap(hypotheses=2, m=10, delta=0.1, width=math.inf),
        learning.finite_class_delta(hypotheses=2, m=10, gamma=0.1, width=math.inf),
        learning.chernoff(log_mgf=lambda t: math.inf if t else 0, epsilon=3),
    ]
    assert found == [math.inf] * 6


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("hoeffding", {"m": 0, "epsilon": 0.1}, "m = 0"),
        ("hoeffding", {"m": 2.5, "epsilon": 0.1}, "m = 2.5"),
        ("hoeffding", {"m": 10, "epsilon": math.nan}, "epsilon"),
        ("hoeffding", {"m": 10, "epsilon": 0.1, "width": -1}, "width = -1 is not valid: it should be greater"),
        ("hoeffding", {"m": 10, "epsilon": 0.1, "width": [1, 2]}, "lists 2"),
        ("hoeffding", {"m": 10, "eps": 0.1}, "epsilon"),
        ("vc_gap", {"dimension": 3, "m": 10, "delta": 1}, "delta"),
        ("vc_gap", {"dimension": -math.inf, "m": 10, "delta": 0.1}, "dimension"),
        ("vc_gap", {"dimension": 2.5, "m": 10, "delta": 0.1}, "dimension"),
        ("sample_complexity", {"hypotheses": 2, "gamma": 0.1, "delta": 0.1, "width": math.inf}, "unbounded"),
        ("markov", {"mean": -1, "threshold": 1}, "mean"),
        ("jensen", {"function": np.sqrt, "values": [1, 4]}, "convex"),
        ("chernoff", {"log_mgf": math.exp, "epsilon": 1}, "logarithm"),
        ("union_bound", {"probabilities": [1.5]}, "probabilities"),
        ("leave_one_out_bound", {"support_vectors": 5, "m": 4}, "cannot have"),
        ("contradicts", {"failures": 5, "trials": 4, "probability": 0.1}, "cannot have"),
    ],
)
def test_bad_input_is_refused(name, arguments, words):
    with pytest.raises(gb.InputError, match=words):
        getattr(learning, name)(**arguments)


@pytest.mark.parametrize("failures", [0, 50, 60, 61, 62, 63, 90, 1000])
def test_a_contradiction_is_a_binomial_test(failures):
    rejected = stats.binomtest(failures, 1000, 0.05, alternative="greater").pvalue <= 0.05
    assert learning.contradicts(failures=failures, trials=1000, probability=0.05, level=0.05) == rejected


def test_impossible_and_certain_events():
    assert learning.contradicts(failures=1, trials=1000, probability=0)
    assert not learning.contradicts(failures=0, trials=1000, probability=0)
    assert not learning.contradicts(failures=1000, trials=1000, probability=math.inf)


def test_formulas_import_nothing_heavy():
    code = """import sys, gdbench as gb
gb.learning.vc_gap(dimension=3, m=10, delta=0.1), gb.learning.barron_gaussian(dimension=2)
print(sorted({"jax", "sklearn", "altair"} & set(sys.modules)))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_every_exported_name_exists():
    assert all(callable(getattr(learning, name)) for name in learning.__all__)
