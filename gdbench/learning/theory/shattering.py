"""Whether a class of classifiers can give a set of points every labelling."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import numpy as np
from jaxtyping import Float

from gdbench._support.validation import validated
from gdbench.errors import InputError
from gdbench.learning.theory.bounds import Array, exact

_MAX_EXACT = 64
# Singular values below this share of the largest count as zero. Otherwise rounding error in points on a line
# would separate any labelling of them.
_FLAT = 1e-12


@dataclass(frozen=True)
class Shattering:
    """True if the points are shattered. If not, `witness` is a labelling by ±1 that no classifier gives."""

    shattered: bool
    witness: tuple[int, ...] | None

    def __bool__(self) -> bool:
        return self.shattered


def _rows(points: Float[np.ndarray, "points ..."]) -> Float[np.ndarray, "points dim"]:
    if points.ndim not in (1, 2):
        raise InputError(f"points must be numbers, or rows of numbers, and their shape is {points.shape}.")
    return points.reshape(len(points), -1)


@validated
def separate(points: Array, labels: Array) -> np.ndarray | None:
    """An affine classifier with label·(w·x + b) ≥ 1 at every point, as the vector (w, b). None if there is none.

    It solves a linear programme in floats.

    Args:
        points: A row per point, or a number per point.
        labels: −1 or +1 for each point.

    Example:
        >>> import gdbench as gb
        >>> gb.learning.separate([0, 1], [-1, 1]).shape
        (2,)
        >>> gb.learning.separate([0, 1, 2], [1, -1, 1]) is None
        True
    """
    from scipy.linalg import orth
    from scipy.optimize import linprog

    points = _rows(points)
    if labels.shape != (len(points),) or not np.isin(labels, (-1, 1)).all():
        raise InputError(f"labels must be −1 or +1, one for each of the {len(points)} points.")
    # The solver's tolerances are absolute. An orthonormal basis makes them independent of the data's place and units.
    centre = points[0]
    scale = np.ptp(points, axis=0)
    scale[scale == 0] = 1
    lifted = np.c_[(points - centre) / scale, np.ones(len(points))]
    basis = orth(lifted, _FLAT)
    no_objective = np.zeros(basis.shape[1])
    found = linprog(no_objective, A_ub=-labels[:, None] * basis, b_ub=-np.ones(len(points)), bounds=(None, None))
    if not found.success:
        return None
    solution = np.linalg.lstsq(lifted, basis @ found.x, _FLAT)[0]
    weights = solution[:-1] / scale
    bias = solution[-1] - weights @ centre
    return np.r_[weights, bias]


@validated
def shatter(points: Array, kind: Literal["affine", "linear", "threshold", "interval"] = "affine") -> Shattering:
    """Decides, with no rounding, whether the class shatters the points. Coordinates are read as decimals.

    Args:
        points: A row per point, or a number per point.
        kind: The class, by where it labels +1: "affine" where w·x + b > 0, "linear" where w·x > 0,
            "threshold" where x ≥ t, and "interval" where a ≤ x ≤ b.

    Example:
        >>> import gdbench as gb
        >>> bool(gb.learning.shatter([[0, 0], [1, 0], [0, 1]]))
        True
        >>> gb.learning.shatter([1, 2, 3], "interval")
        Shattering(shattered=False, witness=(1, -1, 1))
    """
    points = _rows(points)
    # The points that are labelled +1 in a labelling that the class cannot give. Empty if it gives them all.
    if kind == "affine":
        positive = _radon(np.c_[points, np.ones(len(points))])
    elif kind == "linear":
        positive = _radon(points)
    elif points.shape[1] > 1:
        raise InputError(f"A {kind} classifies numbers, and the points have {points.shape[1]} coordinates.")
    else:
        positive = _impossible_on_a_line(points[:, 0], kind)
    if not positive:
        return Shattering(shattered=True, witness=None)
    witness = tuple(1 if i in positive else -1 for i in range(len(points)))
    return Shattering(shattered=False, witness=witness)


def _impossible_on_a_line(x: Float[np.ndarray, " points"], kind: str) -> list[int]:
    """Points that no threshold, or no interval, labels +1 without another. Empty if there are none."""
    order = np.argsort(x).tolist()
    if kind == "interval" and len(order) > 2:
        return [order[0], order[2]]
    if len(order) > 1 and (kind == "threshold" or x[0] == x[1]):
        return [order[0]]
    return []


def _radon(vectors: Float[np.ndarray, "points dim"]) -> list[int]:
    """The points with λ > 0 in some exact dependency Σ λ·a = 0; none if there is no dependency.

    By Farkas' lemma, the linear programme of a labelling is infeasible just when a dependency has those signs.
    So one elimination in rationals settles all 2^m programmes, which a solver in floats could not.
    """
    size = vectors.shape[1]
    vectors = vectors[: size + 1]  # So many are always dependent.
    if len(vectors) > _MAX_EXACT:
        raise InputError(f"Exact arithmetic is limited to {_MAX_EXACT} points, or to fewer dimensions than that.")
    pivots: list[tuple[int, list[Fraction]]] = []
    for index, vector in enumerate(vectors):
        # A row is a vector, followed by the weights λ that combine the original vectors into it.
        coordinates = [exact(value) for value in vector]
        weights = [Fraction(0)] * len(vectors)
        weights[index] = Fraction(1)
        row = coordinates + weights
        for column, pivot in pivots:
            factor = row[column] / pivot[column]
            row = [mine - factor * theirs for mine, theirs in zip(row, pivot, strict=True)]
        nonzero_columns = [j for j in range(size) if row[j]]
        if not nonzero_columns:
            return [i for i, weight in enumerate(row[size:]) if weight > 0]
        pivots.append((nonzero_columns[0], row))
    return []
