"""The forms in which a loss takes its target, and the accuracy of a classifier's scores."""

from typing import Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from gdbench._support.machine import require_memory
from gdbench.data import Dataset
from gdbench.families.arrays import AnyArray, Scalar

# Labels as -1 and +1, labels as one-hot rows, a vector of numbers, or a matrix with those numbers as its one column.
Target = Literal["signs", "classes", "numbers", "column"]


def is_labels(target: Target) -> bool:
    return target in ("signs", "classes")


def encoded(dataset: Dataset, target: Target) -> Float[np.ndarray, " rows *classes"]:
    """The data set's target in this form."""
    if target == "signs":
        return dataset.signs()
    if target == "classes":
        return _one_hot(dataset)
    if target == "column":
        return dataset.numeric_target()[:, None]
    return dataset.numeric_target()


def _one_hot(dataset: Dataset) -> Float[np.ndarray, "rows classes"]:
    indices, count = dataset.classes()
    require_memory(64.0 * sum(dataset.X.shape) * count, f"A target with {count:,} classes", "Check the target column.")
    return (indices[:, None] == np.arange(count)).astype(float)


def share_right(scores: Float[AnyArray, "*classes rows"], y: Float[AnyArray, "*classes rows"]) -> Scalar:
    """The share of rows whose label, a sign or a one-hot column, wins outright. A tie or a NaN score is not right."""
    if y.ndim == 1:
        is_right = y * scores > 0
    else:
        is_label = y > 0
        label_scores = jnp.where(is_label, scores, 0).sum(axis=0, keepdims=True)
        is_right = (is_label | (scores < label_scores)).all(axis=0)
    return jnp.mean(is_right, dtype=scores.dtype)
