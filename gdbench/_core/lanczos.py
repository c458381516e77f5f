"""Extreme eigenvalues of a symmetric operator, from products alone."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Ritz(NamedTuple):
    """Ascending estimates that lie inside the spectrum, and unit vectors for the two ends."""

    values: np.ndarray
    bottom: np.ndarray
    top: np.ndarray


def lanczos(product: Callable[[np.ndarray], np.ndarray], dim: int, steps: int) -> Ritz:
    """Runs at most `steps` steps from a seeded start. The values are all NaN if a product is not finite."""
    basis = np.zeros((min(steps, dim), dim))
    projected = np.zeros((len(basis), len(basis)))
    vector = np.random.default_rng(0).standard_normal(dim)
    for count in range(1, len(basis) + 1):
        span = basis[:count]
        span[-1] = vector / np.linalg.norm(vector)
        image = np.asarray(product(span[-1]), dtype=float)
        if not np.isfinite(image).all():
            return Ritz(np.full(1, np.nan), span[0], span[0])
        projected[count - 1, :count] = span @ image
        vector = image - projected[count - 1, :count] @ span
        vector -= (span @ vector) @ span  # One pass loses orthogonality once a value has converged.
        if np.linalg.norm(vector) <= 1e-12 * np.linalg.norm(image):
            break
    values, vectors = np.linalg.eigh(projected[:count, :count])
    return Ritz(values, vectors[:, 0] @ span, vectors[:, -1] @ span)


def negative_direction(product: Callable[[np.ndarray], np.ndarray], start: np.ndarray, steps: int) -> np.ndarray | None:
    """A unit vector of negative curvature among the first `steps` powers of the operator times `start`, if any.

    Conjugate gradients meet one as soon as Lanczos would have a negative value, and they keep no basis.
    """
    residual = direction = start
    for _ in range(steps):
        if not 0 < (length := np.linalg.norm(direction)) < np.inf:
            break
        residual, direction = residual / length, direction / length
        image = product(direction)
        if (curvature := direction @ image) < 0:
            return direction
        size = residual @ residual
        residual = residual - size / curvature * image
        direction = residual + (residual @ residual) / size * direction
    return None
