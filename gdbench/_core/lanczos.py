"""Extreme eigenvalues of a symmetric operator, from its products with vectors alone."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

type Vector = Float[np.ndarray, " dim"]
type Product = Callable[[Vector], Vector]

# If no more than this share of a product lies outside the basis, the basis spans an invariant subspace.
_INVARIANT = 1e-12
_SEARCHED_WHOLE = 1000


class Ritz(NamedTuple):
    """Ascending estimates of eigenvalues, which lie inside the spectrum, and unit vectors for the two ends."""

    values: Float[np.ndarray, " steps"]
    bottom: Vector
    top: Vector


def lanczos(product: Product, dim: int, steps: int) -> Ritz:
    """Runs at most `steps` Lanczos steps from a seeded start. The values are all NaN if a product is not finite."""
    size = min(steps, dim)
    basis = np.zeros((size, dim))
    projected = np.zeros((size, size))  # The lower triangle of the operator in that basis.
    vector = np.random.default_rng(0).standard_normal(dim)
    for count in range(1, size + 1):
        span = basis[:count]
        span[-1] = vector / np.linalg.norm(vector)
        image = np.asarray(product(span[-1]), dtype=float)
        if not np.isfinite(image).all():
            return Ritz(np.full(1, np.nan), span[0], span[0])
        coordinates = span @ image
        projected[count - 1, :count] = coordinates
        vector = image - coordinates @ span
        vector -= (span @ vector) @ span  # A second pass, since one loses orthogonality once a value has converged.
        if np.linalg.norm(vector) <= _INVARIANT * np.linalg.norm(image):
            break
    values, vectors = np.linalg.eigh(projected[:count, :count])
    return Ritz(values, bottom=vectors[:, 0] @ span, top=vectors[:, -1] @ span)


def negative_direction(product: Product, start: Vector, steps: int) -> Vector | None:
    """A unit vector of negative curvature in the Krylov space of `start` with `steps` dimensions, if it has one.

    This runs conjugate gradients, which meet such a direction as soon as Lanczos would have a negative value, and
    which keep no basis. A small space that so many steps would exhaust is searched whole.
    """
    dim = len(start)
    if dim <= _SEARCHED_WHOLE and steps > 2 * dim:
        spectrum = lanczos(product, dim, dim)
        return spectrum.bottom if spectrum.values[0] < 0 else None
    residual = start
    direction = start
    for _ in range(steps):
        length = np.linalg.norm(direction)
        if not 0 < length < np.inf:
            break
        # Scaling both alike changes no direction, and keeps them from underflowing.
        residual = residual / length
        direction = direction / length
        image = product(direction)
        curvature = direction @ image
        if curvature < 0:
            return direction
        old_square = residual @ residual
        residual = residual - old_square / curvature * image
        new_square = residual @ residual
        direction = residual + new_square / old_square * direction
    return None
