"""An experiment for each theorem. Each returns a `Comparison` for each value of the quantity that it varies.

The generalization experiments draw with replacement from a finite population, so that samples are i.i.d. and
every true risk is known exactly.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy import stats

from gdbench.learning.theory import bounds, svm
from gdbench.learning.theory.barron import barron_constant, barron_network, gaussian_network
from gdbench.learning.theory.evidence import Comparison, measured, sampled
from gdbench.learning.theory.networks import Network, relu_network, threshold_network
from gdbench.learning.theory.selection import fit_polynomials, srm

DELTA = 0.05
RESAMPLES = 1000
DRAWS = 100_000
COINS = 100

WAVE_LIPSCHITZ = 4.0
SVM_ROWS = 300
SVM_MARGIN = 0.3
SVM_C = 0.1
DEGREE = 12
_SAMPLE_SIZES = (30, 100, 300, 1000, 3000)

type Vector = Float[np.ndarray, " rows"]
type Points = Float[np.ndarray, "rows features"]


def wave(x: Vector) -> Vector:
    """A function on [0, 1] whose slope is at most WAVE_LIPSCHITZ."""
    return np.sin(12 * x) / 4 + np.abs(x - 0.6)


def thresholds() -> list[Comparison]:
    """The largest error of threshold networks for `wave`, against ε."""
    x = np.linspace(0, 1, 20_001)
    rows = []
    for epsilon in (0.4, 0.2, 0.1, 0.05, 0.02, 0.01):
        network = threshold_network(wave, lipschitz=WAVE_LIPSCHITZ, epsilon=epsilon)
        error = np.abs(network(x) - wave(x)).max()
        rows.append(measured("threshold network", network.units, error, epsilon))
    return rows


def relus(generator: Generator) -> list[Comparison]:
    """The mean error of ReLU networks in rising dimension, against 2ε."""

    def slope(x: Points) -> Vector:
        """1-Lipschitz in the maximum norm, and too steep for any constant to meet the bound."""
        return 0.9 * x[:, -1] + 0.1 * x.min(axis=1)

    epsilon = 0.1
    rows = []
    for dimension in range(1, 6):
        network = relu_network(slope, dimension=dimension, delta=epsilon, epsilon=epsilon)
        x = generator.random((1000, dimension))
        error = np.abs(network(x) - slope(x)).mean()
        allowed = bounds.relu_units(dimension=dimension, delta=epsilon)
        rows.append(measured("ReLU network", dimension, error, 2 * epsilon, units=network.units, allowed=allowed))
    return rows


def gaussian(x: Points) -> Vector:
    return np.exp(-np.sum(x * x, axis=1) / 2)


def ripple(x: Points) -> Vector:
    return gaussian(x) * np.sin(3 * x[:, 0] + 1)


def _uniform_in_ball(generator: Generator, count: int, dimension: int) -> Points:
    directions = generator.standard_normal((count, dimension))
    radii = generator.random((count, 1)) ** (1 / dimension)
    return directions * (radii / np.linalg.norm(directions, axis=1, keepdims=True))


def sigmoids(generator: Generator) -> list[Comparison]:
    """Barron's bound is on the expected error of a random network, so the error is a mean over several."""
    rows = []
    draw_network: Callable[..., Network]
    for dimension in (1, 2, 30, 300):
        x = _uniform_in_ball(generator, 500, dimension)
        if dimension == 1:
            name = "ripple"
            truth = ripple(x)
            constant = barron_constant(ripple, dimension=1)
            draw_network = partial(barron_network, ripple)
        else:
            name = "Gaussian"
            truth = gaussian(x)
            constant = bounds.barron_gaussian(dimension=dimension)
            draw_network = gaussian_network
        for units in (10, 100, 1000):
            squared_errors = []
            for seed in generator.integers(2**32, size=16).tolist():
                network = draw_network(dimension=dimension, units=units, seed=seed)
                squared_errors.append((network(x) - truth) ** 2)
            error = float(np.mean(squared_errors))
            bound = bounds.barron_error(constant=constant, units=units)
            rows.append(measured("Barron", units, error, bound, case=f"{name}, d = {dimension}"))
    return rows


def concentration(generator: Generator) -> list[Comparison]:
    """Every concentration inequality. Each tail is both simulated and known exactly."""
    return [
        *_jensen(),
        *_hoeffding_lemma(),
        *_markov(generator),
        *_union_bound(generator),
        *_chernoff(generator),
        *_hoeffding(generator),
    ]


def _tail(
    claim: str, x: float, happened: Bool[np.ndarray, " draws"], bound: float, exact: float, wrong: bool = False
) -> Comparison:
    return sampled(claim, x, int(happened.sum()), len(happened), bound, wrong=wrong, exact=float(exact))


def _jensen() -> list[Comparison]:
    die = np.arange(1.0, 7.0)
    rows = []
    for power in np.linspace(1, 4, 7):
        at_mean, mean = bounds.jensen(function=lambda x: x**power, values=die)  # noqa: B023
        rows.append(measured("Jensen", power, at_mean, mean))
    return rows


def _hoeffding_lemma() -> list[Comparison]:
    centred_coin = np.array([-0.3] * 7 + [0.7] * 3)
    rows = []
    for t in np.linspace(-6, 6, 13):
        mgf = np.exp(t * centred_coin).mean()
        rows.append(measured("Hoeffding's lemma", t, mgf, bounds.hoeffding_lemma(t=t)))
    return rows


def _markov(generator: Generator) -> list[Comparison]:
    waits = generator.exponential(size=DRAWS)
    rows = []
    for t in (1.5, 2, 3, 4, 5, 6, 7):
        bound = bounds.markov(mean=1, threshold=t)
        rows.append(_tail("Markov", t, waits > t, bound, exact=math.exp(-t)))
    return rows


def _union_bound(generator: Generator) -> list[Comparison]:
    events = generator.random((DRAWS, 40)) < 0.02
    rows = []
    for count in (1, 2, 5, 10, 20, 30, 40):
        happened = np.asarray(events[:, :count].any(axis=1))
        bound = bounds.union_bound(probabilities=[0.02] * count)
        rows.append(_tail("union bound", count, happened, bound, exact=1 - 0.98**count))
    return rows


def _chernoff(generator: Generator) -> list[Comparison]:
    """Coins of bias 0.1. Each threshold lies between two possible counts of heads, so that there are no ties."""

    def log_mgf(t: float) -> float:
        return COINS * np.logaddexp(math.log(0.9), math.log(0.1) + t / COINS) - 0.1 * t

    heads = generator.binomial(COINS, 0.1, DRAWS)
    rows = []
    for excess in np.arange(2.5, 13, 2):
        epsilon = excess / COINS
        bound = bounds.chernoff(log_mgf=log_mgf, epsilon=epsilon)
        exact = stats.binom.sf(10 + excess, COINS, 0.1)
        rows.append(_tail("Chernoff", epsilon, heads > 10 + excess, bound, exact))
    return rows


def _hoeffding(generator: Generator) -> list[Comparison]:
    """Fair coins, with thresholds between two possible counts of heads."""
    heads = generator.binomial(COINS, 0.5, DRAWS)
    rows = []
    for excess in np.arange(6.5, 19, 2):
        epsilon = excess / COINS
        happened = np.abs(heads - 50) > excess
        exact = 2 * stats.binom.sf(50 + excess, COINS, 0.5)
        bound = bounds.hoeffding(m=COINS, epsilon=epsilon)
        too_small = bounds.hoeffding(m=2 * COINS, epsilon=epsilon)
        rows.append(_tail("Hoeffding", epsilon, happened, bound, exact))
        rows.append(_tail("Hoeffding with its exponent doubled", epsilon, happened, too_small, exact, wrong=True))
    return rows


def _resampled(claim: str, m: int, values: ArrayLike, limits: ArrayLike, **more: Any) -> Comparison:
    """Judges the claim that a resample's value exceeds its limit with probability at most δ."""
    values = np.asarray(values)
    limits = np.asarray(limits)
    failures = int(np.sum(values > limits))
    quantile = np.quantile(values, 1 - DELTA)
    return sampled(claim, m, failures, len(values), DELTA, quantile=quantile, limit=float(np.mean(limits)), **more)


def _frequencies(generator: Generator, population: int, m: int) -> Float[np.ndarray, "resamples population"]:
    """For each resample of size m, the share of it that each member of the population makes up."""
    return generator.multinomial(m, np.full(population, 1 / population), RESAMPLES) / m


def finite_class(X: Points, y: Vector, generator: Generator) -> list[Comparison]:
    """The class is the decision stumps that cut a feature at one of the population's deciles, with either sign."""
    cuts = np.quantile(X, np.arange(1, 10) / 10, axis=0)
    above_cut = (X[:, None, :] > cuts).reshape(len(X), -1)
    misclassified = (above_cut != (y > 0)[:, None]).astype(float)
    losses = np.c_[misclassified, 1 - misclassified]
    risks = losses.mean(axis=0)
    hypotheses = len(risks)
    rows = []
    for m in _SAMPLE_SIZES:
        empirical = _frequencies(generator, len(X), m) @ losses
        worst = np.abs(empirical - risks).max(axis=1)
        excess = risks[empirical.argmin(axis=1)] - risks.min()
        gap = bounds.finite_class_gap(hypotheses=hypotheses, m=m, delta=DELTA)
        allowed_excess = bounds.erm_excess(hypotheses=hypotheses, m=m, delta=DELTA)
        gap_of_one = bounds.finite_class_gap(hypotheses=1, m=m, delta=DELTA)
        rows += [
            _resampled("finite class", m, worst, gap, hypotheses=hypotheses),
            _resampled("empirical risk minimiser", m, excess, allowed_excess),
            _resampled("finite class without the union bound", m, worst, gap_of_one, wrong=True),
        ]
    return rows


def intervals(x: Vector, y: Vector, generator: Generator) -> list[Comparison]:
    """The largest risk − empirical risk over all intervals of x, against the VC bound.

    The empty interval is wrong on every positive label. Taking a point in changes the gap by −label·surplus, so the
    worst interval is the subarray of largest sum.
    """
    order = np.argsort(x)
    labels = y[order]
    # An interval can end only at the last of several equal values.
    ends = np.flatnonzero(np.diff(x[order], append=np.inf))
    rows = []
    for m in _SAMPLE_SIZES:
        # Each point's weight in the population minus its weight in the resample.
        surplus = (1 / len(x) - _frequencies(generator, len(x), m))[:, order]
        gap_of_empty = surplus @ (labels > 0)
        running_sums = np.cumsum(-labels * surplus, axis=1)[:, ends]
        running_sums = np.c_[np.zeros(RESAMPLES), running_sums]
        largest_sum = (running_sums - np.minimum.accumulate(running_sums, axis=1)).max(axis=1)
        gap = bounds.vc_gap(dimension=bounds.vc_dimension("interval"), m=m, delta=DELTA)
        rows.append(_resampled("VC", m, gap_of_empty + largest_sum, gap))
    return rows


def margins(X: Points, y: Vector, generator: Generator) -> list[Comparison]:
    """The risk of a linear SVM on rows of length 1, against the margin bound."""
    K = svm.gram(X, "linear")
    gap = bounds.margin_gap(radius=1, margin=SVM_MARGIN, features=X.shape[1], m=SVM_ROWS, delta=DELTA)
    risks, limits = [], []
    for sample in generator.integers(len(y), size=(RESAMPLES, SVM_ROWS)):
        machine = svm.fit(K, y, sample, SVM_C)
        margin_error = np.mean(machine.scores[sample] <= SVM_MARGIN * machine.norm)
        risks.append(machine.error)
        limits.append(margin_error + gap)
    return [_resampled("margin", SVM_ROWS, risks, limits)]


def machines(X: Points, y: Vector, generator: Generator) -> list[Comparison]:
    """The leave-one-out error of three SVMs on one sample of rows of length 1, against their support vectors."""
    sample = generator.integers(len(y), size=SVM_ROWS)
    # The radius in feature space is √K(x, x), and the cubic kernel has K(x, x) = 8.
    radii: dict[svm.Kernel, float] = {"linear": 1.0, "poly": math.sqrt(8), "rbf": 1.0}
    rows = []
    for kernel, radius in radii.items():
        found = svm.svm_bounds(
            (X[sample], y[sample]), kernel=kernel, C=SVM_C, gamma=1.0, radius=radius, margin=SVM_MARGIN * radius
        )
        K = svm.gram(X, kernel, gamma=1.0)
        risk = svm.fit(K, y, sample, SVM_C).error
        error, bound = found.leave_one_out_error, found.leave_one_out_bound
        rows.append(measured("leave-one-out", SVM_ROWS, error, bound, case=kernel, risk=risk, **found._asdict()))
    return rows


def noisy_cubic(generator: Generator) -> tuple[Vector, Vector]:
    """A population labelled by the sign of a cubic, with 15% of the labels flipped."""
    x = np.linspace(-1, 1, 10_000)
    positive = (x + 0.55) * (x - 0.05) * (x - 0.5) > 0
    flipped = generator.random(len(x)) < 0.15
    return x, np.where(positive != flipped, 1, -1)


def nested_classes(x: Vector, y: Vector, m: int, generator: Generator) -> list[Comparison]:
    """Structural risk minimisation. A resample fails if the minimiser of any degree has a risk above its bound."""
    dimensions: list[float] = list(range(1, DEGREE + 2))
    selection = srm(risks=np.zeros(len(dimensions)), dimensions=dimensions, m=m, delta=DELTA)
    penalties = selection.table["penalty"].to_numpy()
    gaps = []
    for sample in generator.integers(len(x), size=(RESAMPLES, m)):
        sample_x, sample_y = x[sample], y[sample]
        fits = fit_polynomials(sample_x, sample_y, DEGREE)
        gaps.append([fit.error(x, y) - fit.error(sample_x, sample_y) for fit in fits])
    worst_ratios = (np.array(gaps) / penalties).max(axis=1)
    return [_resampled("structural risk", m, worst_ratios, 1.0)]
