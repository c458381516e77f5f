"""The work that gdbench and its baselines both do, as NumPy arrays."""

from typing import NamedTuple

import numpy as np

HIDDEN = 16
L2 = 1e-2


def start(dim, seed):
    return np.random.default_rng(seed).standard_normal(dim) / np.sqrt(dim)


def problem(family, *size, weakest=1.0):
    """(family, data, dimension). `size` is (dim, condition) for a quadratic, else (rows, features).

    Features are Gaussian, with standard deviations from 1 down to `weakest`.
    """
    rng = np.random.default_rng(size)
    if family == "quadratic":
        basis = np.linalg.qr(rng.standard_normal((size[0], size[0])))[0]
        A = (basis * np.geomspace(1, 1 / size[1], size[0])) @ basis.T
        return family, (A + A.T) / 2, size[0]
    rows, features = size
    X = rng.standard_normal(size) * np.geomspace(1, weakest, features)
    y = X @ rng.standard_normal(features) / np.sqrt(features) * 3 + 0.5 * rng.standard_normal(rows)
    return {
        "logistic": (family, (X, np.sign(y), L2), features),
        "softmax": (family, (X, np.digitize(y, [-1, 0, 1]), L2), 4 * features),
        "cauchy": (family, (X, y), features),
        "network": (family, (X, y), (features + 1) * HIDDEN),
    }.get(family, (family, (X, y, L2), features))


class Workload(NamedTuple):
    sizes: tuple
    optimisers: tuple
    rates: np.ndarray
    seeds: int = 4
    steps: int = 2000
    tolerance: float = 0.0
    weakest: float = 0.1

    def problems(self):
        return {" ".join(map(str, size)): problem(*size, weakest=self.weakest) for size in self.sizes}


SAFE_RATES = np.geomspace(1e-3, 1, 16)
WORKLOADS = {
    "hard_sweep": Workload(
        (
            *(("quadratic", 100, condition) for condition in (100, 1000, 10000)),
            ("logistic", 2000, 100),
            ("cauchy", 2000, 100),
            ("ridge", 5000, 100),
        ),
        ("sgd", "nesterov", "adam", "rmsprop"),
        np.geomspace(1e-3, 10, 16),
        tolerance=1e-6,
    ),
    # Other sizes, families and optimisers, to see that the gains are not particular to the sweep.
    "other_sweep": Workload(
        (
            ("quadratic", 400, 300),
            ("huber", 3000, 40),
            ("softmax", 600, 50),
            ("ridge", 8000, 60),
            ("logistic", 700, 250),
        ),
        ("adagrad", "adamax", "yogi"),
        np.geomspace(3e-3, 3, 10),
        seeds=5,
        steps=1500,
        tolerance=1e-5,
    ),
    "many_small": Workload((("quadratic", 100, 1000),), ("sgd", "adam"), SAFE_RATES),
    "tiny": Workload((("quadratic", 24, 1000),), ("adam",), np.geomspace(1e-4, 1e-1, 60), steps=60_000),
    "dense": Workload((("quadratic", 1000, 1000),), ("sgd",), SAFE_RATES),
    "own_loss": Workload((("network", 500, 20),), ("sgd",), SAFE_RATES / 10),
    "own_logistic": Workload((("logistic", 2000, 100),), ("adam",), SAFE_RATES / 10),
    "long": Workload((("quadratic", 100, 1000000),), ("sgd",), np.array([1.0]), seeds=1, steps=100_000),
    "lone": Workload((("quadratic", 10, 1000000),), ("sgd",), np.array([1.0]), seeds=1, steps=2_000_000),
}
WORKLOADS["sweep"] = WORKLOADS["hard_sweep"]._replace(weakest=1.0)
