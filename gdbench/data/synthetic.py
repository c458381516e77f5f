"""Seeded data from a linear model."""

from typing import Annotated, Any, Literal

import numpy as np
from jaxtyping import Float
from pydantic import Field

from gdbench._support.machine import require_memory
from gdbench._support.validation import Count, Dimension, NonNegative, Positive, Real, Seed
from gdbench.data.arrays import Matrix
from gdbench.errors import InputError


def generator(
    *,
    rows: Dimension = 1000,
    features: Dimension = 20,
    task: Literal["binary", "regression", "multiclass"] = "binary",
    classes: Annotated[Count, Field(ge=2)] | None = None,
    condition: Annotated[Real, Field(ge=1)] = 10.0,
    noise: NonNegative = 0.1,
    density: Annotated[Positive, Field(le=1)] = 1.0,
    seed: Seed = 0,
) -> tuple[Any, np.ndarray]:
    """Independent Gaussian features whose variances fall geometrically from 1 to 1/condition, and a target.

    The target is the score X w + noise * N(0, 1), its sign, or the largest of `classes` scores.
    X w has variance about 1.
    """
    if classes is not None and task != "multiclass":
        raise InputError(f'classes needs task="multiclass", but the task is "{task}".')
    outputs = 1
    if task == "multiclass":
        outputs = classes or 3
    bytes_per_entry = 8 if density == 1 else 40
    require_memory(
        bytes_per_entry * rows * features * density + 24 * (rows + features) * outputs,
        f"Generating {rows:,} rows of {features:,} features",
        "Lower rows, features or density.",
    )
    rng = np.random.default_rng(seed)
    scales = np.geomspace(1, condition**-0.5, features)
    if density == 1:
        X = rng.standard_normal((rows, features))
        X *= scales
    else:
        X = _sparse_gaussian(rng, rows, scales, density)
    weights = rng.standard_normal((features, outputs)) / np.linalg.norm(scales)
    scores = X @ weights + noise * rng.standard_normal((rows, outputs))
    if task == "multiclass":
        return X, scores.argmax(axis=1)
    if task == "regression":
        return X, scores[:, 0]
    return X, np.where(scores[:, 0] > 0, 1.0, -1.0)


def _sparse_gaussian(
    rng: np.random.Generator, rows: int, scales: Float[np.ndarray, " features"], density: float
) -> Matrix:
    """Each entry is nonzero with probability `density`, and is scaled so that column j has deviation `scales[j]`."""
    from scipy.sparse import csr_array

    features = len(scales)
    cells = rows * features
    expected = cells * density
    # In reading order the gaps between nonzero entries are geometric. Drawing those gives sorted, distinct places
    # with no dense mask. Ten standard deviations more than the expected count reach past the last cell.
    draws = int(expected + 10 * expected**0.5 + 10)
    gaps = rng.geometric(density, draws)
    places = np.cumsum(np.minimum(gaps, cells + 1)) - 1
    places = places[places < cells]
    columns = places % features
    values = rng.standard_normal(len(places)) * scales[columns] / density**0.5
    row_starts = np.searchsorted(places, np.arange(rows + 1) * features)
    return csr_array((values, columns, row_starts), shape=(rows, features))
