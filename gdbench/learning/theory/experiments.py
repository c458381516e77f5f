"""An experiment for each theorem. Each returns rows from `evidence`, with a `claim` and the `x` that was varied.

The generalization experiments draw with replacement from a finite population, so that samples are i.i.d. and
every true risk is known exactly.
"""

import math
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import stats

from gdbench.learning.theory import bounds, svm
from gdbench.learning.theory.barron import barron_constant, barron_network, gaussian_network
from gdbench.learning.theory.evidence import Row, measured, sampled
from gdbench.learning.theory.networks import relu_network, threshold_network
from gdbench.learning.theory.selection import fit_polynomials, srm

DELTA = 0.05
RESAMPLES = 1000
DRAWS = 100_000
COINS = 100

WAVE_LIPSCHITZ = 4.0
SVM_ROWS, SVM_MARGIN, SVM_C = 300, 0.3, 0.1
DEGREE = 12


def wave(x: np.ndarray) -> np.ndarray:
    """Its slope is at most WAVE_LIPSCHITZ."""
    return np.sin(12 * x) / 4 + np.abs(x - 0.6)


def thresholds() -> list[Row]:
    rows, x = [], np.linspace(0, 1, 20_001)
    for epsilon in (0.4, 0.2, 0.1, 0.05, 0.02, 0.01):
        network = threshold_network(wave, lipschitz=WAVE_LIPSCHITZ, epsilon=epsilon)
        rows.append(measured("threshold network", network.units, np.abs(network(x) - wave(x)).max(), epsilon))
    return rows


def relus(generator: Generator) -> list[Row]:
    def slope(x: np.ndarray) -> np.ndarray:
        """1-Lipschitz in the maximum norm, and too steep for any constant to meet the bound."""
        return 0.9 * x[:, -1] + 0.1 * x.min(axis=1)

    rows, epsilon = [], 0.1
    for dimension in range(1, 6):
        network = relu_network(slope, dimension=dimension, delta=epsilon, epsilon=epsilon)
        x = generator.random((1000, dimension))
        error = np.abs(network(x) - slope(x)).mean()
        allowed = bounds.relu_units(dimension=dimension, delta=epsilon)
        rows.append(measured("ReLU network", dimension, error, 2 * epsilon, units=network.units, allowed=allowed))
    return rows


def gaussian(x: np.ndarray) -> np.ndarray:
    return np.exp(-np.sum(x * x, axis=1) / 2)


def ripple(x: np.ndarray) -> np.ndarray:
    return gaussian(x) * np.sin(3 * x[:, 0] + 1)


def sigmoids(generator: Generator) -> list[Row]:
    """Barron's bound is on the expected error of a random network, so the error is a mean over several."""
    rows = []
    for dimension in (1, 2, 30, 300):
        x = generator.standard_normal((500, dimension))
        x *= generator.random((500, 1)) ** (1 / dimension) / np.linalg.norm(x, axis=1, keepdims=True)
        if dimension == 1:
            name, function, constant = "ripple", ripple, barron_constant(ripple, dimension=1)
        else:
            name, function, constant = "Gaussian", gaussian, bounds.barron_gaussian(dimension=dimension)
        for units in (10, 100, 1000):
            networks = (
                barron_network(function, dimension=1, units=units, seed=seed)
                if dimension == 1
                else gaussian_network(dimension=dimension, units=units, seed=seed)
                for seed in generator.integers(2**32, size=16)
            )
            error = np.mean([(network(x) - function(x)) ** 2 for network in networks])
            bound = bounds.barron_error(constant=constant, units=units)
            rows.append(measured("Barron", units, float(error), bound, case=f"{name}, d = {dimension}"))
    return rows


def concentration(generator: Generator) -> list[Row]:
    """Tails are simulated and also known exactly. Each threshold lies between two possible counts of heads."""

    def tail(claim: str, x: float, happened: Any, bound: float, exact: Any, **more: Any) -> Row:
        return sampled(claim, x, int(happened.sum()), len(happened), bound, exact=float(exact), **more)

    rows, die, coin = [], np.arange(1.0, 7.0), np.array([-0.3] * 7 + [0.7] * 3)
    for power in np.linspace(1, 4, 7):
        rows.append(measured("Jensen", power, *bounds.jensen(function=lambda x: x**power, values=die)))  # noqa: B023
    for t in np.linspace(-6, 6, 13):
        rows.append(measured("Hoeffding's lemma", t, np.exp(t * coin).mean(), bounds.hoeffding_lemma(t=t)))
    waits = generator.exponential(size=DRAWS)
    for t in (1.5, 2, 3, 4, 5, 6, 7):
        rows.append(tail("Markov", t, waits > t, bounds.markov(mean=1, threshold=t), math.exp(-t)))
    events = generator.random((DRAWS, 40)) < 0.02
    for count in (1, 2, 5, 10, 20, 30, 40):
        bound = bounds.union_bound(probabilities=[0.02] * count)
        rows.append(tail("union bound", count, events[:, :count].any(axis=1), bound, 1 - 0.98**count))

    def log_mgf(t: float) -> float:
        return COINS * np.logaddexp(math.log(0.9), math.log(0.1) + t / COINS) - 0.1 * t

    rare, fair = generator.binomial(COINS, 0.1, DRAWS), generator.binomial(COINS, 0.5, DRAWS)
    for heads in np.arange(2.5, 13, 2):
        bound = bounds.chernoff(log_mgf=log_mgf, epsilon=heads / COINS)
        exact = stats.binom.sf(10 + heads, COINS, 0.1)
        rows.append(tail("Chernoff", heads / COINS, rare > 10 + heads, bound, exact))
    for heads in np.arange(6.5, 19, 2):
        epsilon, exact = heads / COINS, 2 * stats.binom.sf(50 + heads, COINS, 0.5)
        happened = np.abs(fair - 50) > heads
        rows.append(tail("Hoeffding", epsilon, happened, bounds.hoeffding(m=COINS, epsilon=epsilon), exact))
        wrong = bounds.hoeffding(m=2 * COINS, epsilon=epsilon)
        rows.append(tail("Hoeffding with its exponent doubled", epsilon, happened, wrong, exact, wrong=True))
    return rows


def _resampled(claim: str, m: int, values: Any, limits: Any, **more: Any) -> Row:
    """Each resample's value should be within its limit, but for a share δ of them."""
    failures = int(np.sum(np.asarray(values) > limits))
    shown = {"quantile": np.quantile(values, 1 - DELTA), "limit": float(np.mean(limits))}
    return sampled(claim, m, failures, len(values), DELTA, **shown, **more)


def _frequencies(generator: Generator, population: int, m: int) -> np.ndarray:
    """For each resample of size m, the share of it that each member of the population makes up."""
    return generator.multinomial(m, np.full(population, 1 / population), RESAMPLES) / m


def finite_class(X: np.ndarray, y: np.ndarray, generator: Generator) -> list[Row]:
    """The class is the stumps that cut a feature at one of the population's deciles, either way up."""
    cuts = np.quantile(X, np.arange(1, 10) / 10, axis=0)
    wrong = ((X[:, None, :] > cuts).reshape(len(X), -1) != (y > 0)[:, None]).astype(float)
    losses = np.c_[wrong, 1 - wrong]
    risks, rows = losses.mean(axis=0), []
    for m in (30, 100, 300, 1000, 3000):
        empirical = _frequencies(generator, len(X), m) @ losses
        worst = np.abs(empirical - risks).max(axis=1)
        excess = risks[empirical.argmin(axis=1)] - risks.min()
        known: dict[str, Any] = {"hypotheses": len(risks), "m": m, "delta": DELTA}
        alone = bounds.finite_class_gap(**known | {"hypotheses": 1})
        rows += [
            _resampled("finite class", m, worst, bounds.finite_class_gap(**known), hypotheses=len(risks)),
            _resampled("empirical risk minimiser", m, excess, bounds.erm_excess(**known)),
            _resampled("finite class without the union bound", m, worst, alone, wrong=True),
        ]
    return rows


def intervals(x: np.ndarray, y: np.ndarray, generator: Generator) -> list[Row]:
    """The largest risk less empirical risk over all intervals of x, which is a largest sum of a subarray."""
    order, rows = np.argsort(x), []
    ends = np.flatnonzero(np.diff(x[order], append=np.inf))
    for m in (30, 100, 300, 1000, 3000):
        surplus = (1 / len(x) - _frequencies(generator, len(x), m))[:, order]
        sums = np.c_[np.zeros(RESAMPLES), np.cumsum(-y[order] * surplus, axis=1)[:, ends]]
        worst = surplus @ (y[order] > 0) + (sums - np.minimum.accumulate(sums, axis=1)).max(axis=1)
        gap = bounds.vc_gap(dimension=bounds.vc_dimension("interval"), m=m, delta=DELTA)
        rows.append(_resampled("VC", m, worst, gap))
    return rows


def margins(X: np.ndarray, y: np.ndarray, generator: Generator) -> list[Row]:
    """A linear SVM on rows of length 1."""
    K, features = svm.gram(X, "linear")
    gap = bounds.margin_gap(radius=1, margin=SVM_MARGIN, features=features, m=SVM_ROWS, delta=DELTA)
    risks, limits = [], []
    for sample in generator.integers(len(y), size=(RESAMPLES, SVM_ROWS)):
        scores, _, norm = svm.fit(K, y, sample, SVM_C)
        risks.append(np.mean(scores <= 0))
        limits.append(np.mean(scores[sample] <= SVM_MARGIN * norm) + gap)
    return [_resampled("margin", SVM_ROWS, risks, limits)]


def machines(X: np.ndarray, y: np.ndarray, generator: Generator) -> list[Row]:
    """Three SVMs on one sample of rows of length 1, for which the cubic kernel has K(x, x) = 8."""
    sample, rows = generator.integers(len(y), size=SVM_ROWS), []
    kernels: dict[svm.Kernel, float] = {"linear": 1.0, "poly": math.sqrt(8), "rbf": 1.0}
    for kernel, radius in kernels.items():
        found = svm.svm_bounds(
            (X[sample], y[sample]), kernel=kernel, C=SVM_C, gamma=1.0, radius=radius, margin=SVM_MARGIN * radius
        )
        risk = np.mean(svm.fit(svm.gram(X, kernel, 1.0)[0], y, sample, SVM_C)[0] <= 0)
        error, bound = found.leave_one_out_error, found.leave_one_out_bound
        rows.append(measured("leave-one-out", SVM_ROWS, error, bound, case=kernel, risk=risk, **found._asdict()))
    return rows


def noisy_cubic(generator: Generator) -> tuple[np.ndarray, np.ndarray]:
    """A population labelled by the sign of a cubic, with 15% of the labels flipped."""
    x = np.linspace(-1, 1, 10_000)
    return x, np.where(((x + 0.55) * (x - 0.05) * (x - 0.5) > 0) != (generator.random(len(x)) < 0.15), 1, -1)


def nested_classes(x: np.ndarray, y: np.ndarray, m: int, generator: Generator) -> list[Row]:
    """A resample fails if the minimiser of any degree has a risk above its bound."""
    dimensions: list[float] = list(range(1, DEGREE + 2))
    penalties = srm(risks=np.zeros(len(dimensions)), dimensions=dimensions, m=m, delta=DELTA).table["penalty"]
    gaps = [
        [fit.error(x, y) - fit.error(x[sample], y[sample]) for fit in fit_polynomials(x[sample], y[sample], DEGREE)]
        for sample in generator.integers(len(x), size=(RESAMPLES, m))
    ]
    return [_resampled("structural risk", m, (gaps / penalties.to_numpy()).max(axis=1), 1.0)]
