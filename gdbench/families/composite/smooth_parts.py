"""The families' losses in the form that the reference solve takes."""

import itertools

import numpy as np
from jaxtyping import Float

from gdbench.families.arrays import Matrix, Product
from gdbench.families.composite.objective import Block, Directions, Indices
from gdbench.families.composite.separable import Vector
from gdbench.families.eigenvalues import DENSE_LIMIT, dense, squared_lengths
from gdbench.families.losses import Examples, Term

# The most entries of a sparse matrix's columns that are made dense at once.
_MOST_DENSE_ENTRIES = 50_000_000
# Columns count as dependent if a combination of them is this much shorter than they are.
_DEPENDENT = 1e-12


class QuadraticPart:
    """(x − centre)·A(x − centre)/2 − b·x, for a positive definite A that is dense or a SciPy CSR matrix."""

    floor = -np.inf
    attains_minimum = True
    largest_block = DENSE_LIMIT

    def __init__(self, A: Matrix, mu: float, centre: Vector | float = 0.0, b: Vector | float = 0.0) -> None:
        self.mu = mu
        self.diagonal = np.asarray(A.diagonal())
        self._A = A
        self._centre = centre
        self._b = b

    def value_and_grad(self, x: Vector) -> tuple[float, Vector]:
        displacement = x - self._centre
        image = self._A @ displacement
        value = displacement @ image / 2 - np.sum(self._b * x)
        return float(value), image - self._b

    def hessian(self, _x: Vector, chosen: Indices) -> Block:
        return dense(self._A[chosen][:, chosen])

    def is_linear_along(self, _x: Vector, _chosen: Indices, _directions: Directions) -> bool:
        return False


class LinearModelPart:
    """A convex term of the scores Xw, plus l2·‖w‖²/2."""

    def __init__(self, term: Term, data: Examples, mu: float) -> None:
        X, y, l2, width = data
        rows, features = X.shape
        self._term = term
        self._data = data
        self._shape = (features, *y.shape[1:])
        self._classes = int(np.prod(y.shape[1:]))
        self.mu = mu
        self.attains_minimum = term.attains_minimum
        self.largest_block = DENSE_LIMIT
        if not isinstance(X, np.ndarray):
            self.largest_block = min(DENSE_LIMIT, _MOST_DENSE_ENTRIES // rows)

        if term.mean:
            self.floor = 0.0
            diagonal = term.curvature.high * squared_lengths(X.T) / rows + l2
        else:
            # The Hessian of log-sum-exp is a covariance of the rows over the temperature.
            self.floor = -np.inf
            largest_entries = dense(abs(X).max(axis=0)).ravel()
            diagonal = largest_entries**2 / width + l2
        self.diagonal = np.repeat(np.where(diagonal > 0, diagonal, 1.0), self._classes)

    def value_and_grad(self, x: Vector) -> tuple[float, Vector]:
        value, gradient = self._term.value_and_grad(x.reshape(self._shape), self._data, np)
        return float(value), gradient.ravel()

    def hessian(self, x: Vector, chosen: Indices) -> Block:
        _, y, l2, _ = self._data
        second_derivative = self._second_derivative(x)
        columns = self._columns(chosen)
        if y.ndim == 1:
            block = second_derivative(columns.T) @ columns
        else:
            block = np.empty((len(chosen), len(chosen)))
            members = [np.flatnonzero(chosen % self._classes == label) for label in range(self._classes)]
            couplings = [second_derivative(axis) for axis in np.eye(self._classes)]
            for first, second in itertools.product(range(self._classes), repeat=2):
                weighted = columns[:, members[first]].T * couplings[first][:, second]
                block[np.ix_(members[first], members[second])] = weighted @ columns[:, members[second]]
        return block / self._term.count(self._data) + l2 * np.eye(len(chosen))

    def is_linear_along(self, x: Vector, chosen: Indices, directions: Directions) -> bool:
        """So it is if the scores stay as they are, or if all those under one softmax shift alike."""
        if self._data.weight > 0:
            return False
        columns = self._columns(chosen)
        labels = chosen % self._classes
        by_class = [columns[:, labels == label] @ directions[labels == label] for label in range(self._classes)]
        changes = np.stack(by_class)
        if self._data.y.ndim == 2:
            changes -= changes.mean(axis=0, keepdims=True)
        if not self._term.mean:
            changes -= changes.mean(axis=1, keepdims=True)
        if self.attains_minimum:
            # These terms are piecewise quadratic. A row on a linear piece is nowhere below that line.
            is_curved = self._second_derivative(x)(np.ones(len(columns))) > 0
            changes = changes[:, is_curved]
        column_lengths = np.linalg.norm(columns, axis=0) / np.sqrt(self.diagonal[chosen])
        return bool(np.linalg.norm(changes) <= _DEPENDENT * np.linalg.norm(column_lengths))

    def _second_derivative(self, x: Vector) -> Product:
        X, y, _, width = self._data
        assert self._term.hessian is not None
        return self._term.hessian(X @ x.reshape(self._shape), y, width)

    def _columns(self, chosen: Indices) -> Float[np.ndarray, "rows chosen"]:
        """The feature that each chosen weight multiplies."""
        X = self._data.X
        features = chosen // self._classes
        return X.take(features, axis=1) if isinstance(X, np.ndarray) else X[:, features].toarray()
