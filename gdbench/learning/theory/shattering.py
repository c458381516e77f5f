"""Whether a class of classifiers can give a set of points every labelling."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import numpy as np

from gdbench._support.validation import validated
from gdbench.errors import InputError
from gdbench.learning.theory.bounds import Array, exact

_MAX_EXACT = 64
# A thinner direction than this is taken for rounding, which would otherwise separate any labelling.
_FLAT = 1e-12


@dataclass(frozen=True)
class Shattering:
    """True if the points are shattered. If not, `witness` is a labelling by ±1 that no classifier gives."""

    shattered: bool
    witness: tuple[int, ...] | None

    def __bool__(self) -> bool:
        return self.shattered


def _rows(points: np.ndarray) -> np.ndarray:
    if points.ndim not in (1, 2):
        raise InputError(f"points must be numbers, or rows of numbers, and their shape is {points.shape}.")
    return points.reshape(len(points), -1)


@validated
def separate(points: Array, labels: Array) -> np.ndarray | None:
    """Weights, then a bias, with label·(w·x + b) ≥ 1 at every point; None if that linear programme has none."""
    from scipy.linalg import orth
    from scipy.optimize import linprog

    points = _rows(points)
    if labels.shape != (len(points),) or not np.isin(labels, (-1, 1)).all():
        raise InputError(f"labels must be −1 or +1, one for each of the {len(points)} points.")
    # An orthonormal basis keeps the solver's absolute tolerances apart from the data's position and units.
    centre, scale = points[0], np.ptp(points, axis=0)
    scale[scale == 0] = 1
    lifted = np.c_[(points - centre) / scale, np.ones(len(points))]
    basis = orth(lifted, _FLAT)
    found = linprog(np.zeros(basis.shape[1]), -labels[:, None] * basis, -np.ones(len(points)), bounds=(None, None))
    if not found.success:
        return None
    solution = np.linalg.lstsq(lifted, basis @ found.x, _FLAT)[0]
    weights = solution[:-1] / scale
    return np.r_[weights, solution[-1] - weights @ centre]


@validated
def shatter(points: Array, kind: Literal["affine", "linear", "threshold", "interval"] = "affine") -> Shattering:
    """Decides, with no rounding, whether the class shatters the points. Coordinates are read as decimals.

    The classes label +1 where w·x + b > 0, where w·x > 0, where x ≥ t, and where a ≤ x ≤ b.
    """
    points = _rows(points)
    if kind in ("affine", "linear"):
        positive = _radon(np.c_[points, np.ones(len(points))] if kind == "affine" else points)
    elif points.shape[1] > 1:
        raise InputError(f"A {kind} classifies numbers, and the points have {points.shape[1]} coordinates.")
    else:
        order = np.argsort(points[:, 0]).tolist()
        if kind == "interval" and len(order) > 2:
            positive = [order[0], order[2]]
        elif len(order) > 1 and (kind == "threshold" or points[0] == points[1]):
            positive = order[:1]
        else:
            positive = []
    witness = tuple(1 if i in positive else -1 for i in range(len(points)))
    return Shattering(not positive, witness if positive else None)


def _radon(vectors: np.ndarray) -> list[int]:
    """The points with λ > 0 in some exact dependency Σ λ·a = 0; none if there is no dependency.

    By Farkas' lemma, the linear programme of a labelling is infeasible just when a dependency has those signs.
    So one elimination in rationals settles all 2^m programmes, which a solver in floats could not.
    """
    size = vectors.shape[1]
    vectors = vectors[: size + 1]
    if len(vectors) > _MAX_EXACT:
        raise InputError(f"Exact arithmetic is limited to {_MAX_EXACT} points, or to fewer dimensions than that.")
    pivots: list[tuple[int, list[Fraction]]] = []
    for index, vector in enumerate(vectors):
        row = [*map(exact, vector), *(Fraction(i == index) for i in range(len(vectors)))]
        for column, pivot in pivots:
            factor = row[column] / pivot[column]
            row = [mine - factor * theirs for mine, theirs in zip(row, pivot, strict=True)]
        if not any(row[:size]):
            return [i for i, weight in enumerate(row[size:]) if weight > 0]
        pivots.append((next(j for j in range(size) if row[j]), row))
    return []
