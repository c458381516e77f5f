"""Runs every experiment of the tour."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Float

from gdbench import families
from gdbench.data import Dataset, load_dataset
from gdbench.learning.decomposition import Decomposition, decompose
from gdbench.learning.samples import split
from gdbench.learning.theory import experiments
from gdbench.learning.theory.evidence import as_table
from gdbench.learning.theory.selection import Selection, select_degree

GAUSSIAN_ROWS = 100
GAUSSIAN_FEATURES = 40
GAUSSIAN_NOISE = 0.5
CUBIC_ROWS = 300


@dataclass(frozen=True, eq=False)
class Tour:
    """The results of the tour.

    Args:
        population: The three errors of least squares, where the true loss is known.
        network: The three errors of a small network.
        checks: A row for each comparison of a bound with an experiment.
        cubic: The choice of a polynomial's degree on a noisy cubic.
        iris: The same choice on the iris data.
    """

    population: Decomposition
    network: Decomposition
    checks: pd.DataFrame
    cubic: Selection
    iris: Selection

    def rows(self, claim: str) -> pd.DataFrame:
        return self.checks[self.checks["claim"] == claim]


def known_population(method: Any, steps: int, generator: np.random.Generator) -> Decomposition:
    """Least squares on independent Gaussian features, whose true loss has a closed form."""
    scales = np.geomspace(1, 0.1, GAUSSIAN_FEATURES)
    truth = generator.standard_normal(GAUSSIAN_FEATURES) / np.linalg.norm(scales)
    X = generator.standard_normal((GAUSSIAN_ROWS, GAUSSIAN_FEATURES)) * scales
    y = X @ truth + GAUSSIAN_NOISE * generator.standard_normal(GAUSSIAN_ROWS)

    def true_loss(w: Float[jax.Array, " features"]) -> Float[jax.Array, ""]:
        return (jnp.sum((scales * (w - truth)) ** 2) + GAUSSIAN_NOISE**2) / 2

    return decompose(families.ridge((X, y), l2=0, x0=0), method, population=true_loss, steps=steps)


def _network(steps: int, seed: int) -> Decomposition:
    """A small network, always trained by L-BFGS: methods that need a smoothness constant cannot run on it."""
    patients = load_dataset("sklearn:diabetes")
    train, held = split((patients.X, patients.y / 100), standardize=True, seed=seed)
    problem = families.network(train, task="regression", width=8, l2=2e-3)
    return decompose(problem, "optax.lbfgs", held_out=held, steps=min(steps, 300))


def tour(dataset: Dataset, method: Any, steps: int, seed: int) -> Tour:
    """`dataset` has two labels, and serves as the population of the generalization experiments."""
    generator = np.random.default_rng([seed, 2])
    X = load_dataset(dataset, standardize=True).X
    y = dataset.signs()
    unit_rows = X / np.linalg.norm(X, axis=1, keepdims=True)
    x, labels = experiments.noisy_cubic(generator)
    comparisons = [
        *experiments.thresholds(),
        *experiments.relus(generator),
        *experiments.sigmoids(generator),
        *experiments.concentration(generator),
        *experiments.finite_class(X, y, generator),
        *experiments.intervals(X[:, 0], y, generator),
        *experiments.margins(unit_rows, y, generator),
        *experiments.machines(unit_rows, y, generator),
        *experiments.nested_classes(x, labels, CUBIC_ROWS, generator),
    ]
    sample = generator.integers(len(x), size=CUBIC_ROWS)
    flowers = load_dataset("sklearn:iris")
    petal_length = flowers.X[:, 2]
    is_versicolor = flowers.y == 1
    train, held = split((petal_length, is_versicolor), seed=seed)
    choose_degree = partial(select_degree, degree=experiments.DEGREE, delta=experiments.DELTA, seed=seed)
    return Tour(
        population=known_population(method, steps, generator),
        network=_network(steps, seed),
        checks=as_table(comparisons),
        cubic=choose_degree((x[sample], labels[sample]), held_out=(x, labels)),
        iris=choose_degree(train, held_out=held),
    )
