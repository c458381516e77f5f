"""Runs every experiment of the tour."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd

from gdbench import families
from gdbench.data import Dataset, load_dataset
from gdbench.learning.decomposition import Decomposition, decompose
from gdbench.learning.samples import split
from gdbench.learning.theory import experiments
from gdbench.learning.theory.selection import Selection, select_degree

GAUSSIAN_ROWS, GAUSSIAN_FEATURES, GAUSSIAN_NOISE = 100, 40, 0.5
CUBIC_ROWS = 300


@dataclass(frozen=True, eq=False)
class Tour:
    """`checks` has the rows of every experiment. `cubic` and `iris` are the two choices of a degree."""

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

    def true_loss(w: Any) -> Any:
        return (jnp.sum((scales * (w - truth)) ** 2) + GAUSSIAN_NOISE**2) / 2

    return decompose(families.ridge((X, y), l2=0, x0=0), method, population=true_loss, steps=steps)


def _network(steps: int, seed: int) -> Decomposition:
    """Always by L-BFGS, since the methods that need a smoothness constant cannot run on a network."""
    patients = load_dataset("sklearn:diabetes")
    train, held = split((patients.X, patients.y / 100), standardize=True, seed=seed)
    problem = families.network(train, task="regression", width=8, l2=2e-3)
    return decompose(problem, "optax.lbfgs", held_out=held, steps=min(steps, 300))


def tour(dataset: Dataset, method: Any, steps: int, seed: int) -> Tour:
    generator = np.random.default_rng([seed, 2])
    X, y = load_dataset(dataset, standardize=True).X, dataset.signs()
    unit_rows = X / np.linalg.norm(X, axis=1, keepdims=True)
    x, labels = experiments.noisy_cubic(generator)
    rows = [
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
    sample, flowers = generator.integers(len(x), size=CUBIC_ROWS), load_dataset("sklearn:iris")
    train, held = split((flowers.X[:, 2], flowers.y == 1), seed=seed)
    degrees: dict[str, Any] = {"degree": experiments.DEGREE, "delta": experiments.DELTA, "seed": seed}
    return Tour(
        population=known_population(method, steps, generator),
        network=_network(steps, seed),
        checks=pd.DataFrame(rows),
        cubic=select_degree((x[sample], labels[sample]), held_out=(x, labels), **degrees),
        iris=select_degree(train, held_out=held, **degrees),
    )
