"""Matrices that JAX can trace, with the products and the row selection of a plain array."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Sparse:
    """Entries in row order. Row i has those in `starts[i]:starts[i + 1]`, at most `width` of them."""

    values: Any
    rows: Any
    columns: Any
    starts: Any
    shape: tuple[int, int] = field(metadata={"static": True})
    width: int = field(metadata={"static": True})

    ndim = 2
    __array_ufunc__ = None  # Makes `ndarray @ Sparse` come here.

    @staticmethod
    def of(matrix: Any) -> "Sparse":
        """From a SciPy CSR matrix."""
        lengths = np.diff(matrix.indptr)
        rows = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
        columns, starts = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
        return Sparse(matrix.data.astype(float), rows, columns, starts, matrix.shape, int(lengths.max()))

    def __matmul__(self, x: Any) -> jax.Array:
        terms = self._times(x[self.columns])
        return jax.ops.segment_sum(terms, self.rows, self.shape[0], indices_are_sorted=True)

    def __rmatmul__(self, x: Any) -> jax.Array:
        return jax.ops.segment_sum(self._times(x.T[self.rows]), self.columns, self.shape[1]).T

    def _times(self, gathered: Any) -> Any:
        return gathered * (self.values if gathered.ndim == 1 else self.values[:, None])

    def __getitem__(self, rows: Any) -> "Sparse":
        """The given rows, padded with zeros to `width`, because traced shapes cannot depend on the choice."""
        count, starts = len(rows), jnp.asarray(self.starts)
        places = starts[rows][:, None] + jnp.arange(self.width, dtype=starts.dtype)[None, :]
        stored = (places < starts[rows + 1][:, None]).ravel()
        places = jnp.where(stored, places.ravel(), 0)
        return Sparse(
            jnp.where(stored, jnp.asarray(self.values)[places], 0),
            jnp.repeat(jnp.arange(count, dtype=starts.dtype), self.width),
            jnp.asarray(self.columns)[places],
            jnp.arange(count + 1, dtype=starts.dtype) * self.width,
            (count, self.shape[1]),
            self.width,
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class BothWays:
    """A dense matrix stored with its transpose. For a few runs at a time that makes products up to 4 times as fast."""

    plain: Any
    transposed: Any

    __array_ufunc__ = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.plain.shape

    def __matmul__(self, x: Any) -> Any:
        return (x.T @ self.transposed).T

    def __rmatmul__(self, x: Any) -> Any:
        return x @ self.plain

    def __getitem__(self, rows: Any) -> Any:
        return self.plain[rows]


def as_features(matrix: Any) -> Any:
    """A data matrix, which is multiplied from both sides. A very large one is not worth storing twice."""
    if isinstance(matrix, np.ndarray) and matrix.size <= 2**24:
        return BothWays(np.ascontiguousarray(matrix), np.ascontiguousarray(matrix.T))
    return as_operator(matrix)


def as_operator(matrix: Any) -> Any:
    """A NumPy array or a SciPy CSR matrix, as it goes into a problem's data."""
    return matrix if isinstance(matrix, np.ndarray) else Sparse.of(matrix)
