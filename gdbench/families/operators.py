"""Matrices that JAX can trace, with the products and the row selection of a plain array."""

from dataclasses import dataclass, field
from weakref import WeakValueDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from gdbench.families.arrays import AnyArray, Matrix

# A dense matrix with more entries than this is not worth storing twice.
_MOST_ENTRIES_TWICE = 2**24


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Sparse:
    """Entries in row order. Row i has those in `starts[i]:starts[i + 1]`, at most `width` of them."""

    values: Float[AnyArray, " entries"]
    rows: Int[AnyArray, " entries"]
    columns: Int[AnyArray, " entries"]
    starts: Int[AnyArray, " rows+1"]
    shape: tuple[int, int] = field(metadata={"static": True})
    width: int = field(metadata={"static": True})

    ndim = 2
    __array_ufunc__ = None  # Makes NumPy leave `ndarray @ Sparse` to `__rmatmul__`.

    @staticmethod
    def of(matrix: Matrix) -> Sparse:
        """From a SciPy CSR matrix."""
        lengths = np.diff(matrix.indptr)
        rows = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
        return Sparse(
            values=matrix.data.astype(float),
            rows=rows,
            columns=matrix.indices.astype(np.int32),
            starts=matrix.indptr.astype(np.int32),
            shape=matrix.shape,
            width=int(lengths.max(initial=0)),
        )

    def __matmul__(self, x: Float[AnyArray, " columns *classes"]) -> Float[jax.Array, " rows *classes"]:
        terms = self._times_values(x[self.columns])
        return jax.ops.segment_sum(terms, self.rows, self.shape[0], indices_are_sorted=True)

    def __rmatmul__(self, x: Float[AnyArray, "*classes rows"]) -> Float[jax.Array, "*classes columns"]:
        terms = self._times_values(x.T[self.rows])
        return jax.ops.segment_sum(terms, self.columns, self.shape[1]).T

    def _times_values(self, gathered: Float[AnyArray, " entries *classes"]) -> Float[AnyArray, " entries *classes"]:
        if gathered.ndim == 1:
            return gathered * self.values
        return gathered * self.values[:, None]

    def __getitem__(self, rows: Int[AnyArray, " batch"]) -> Sparse:
        """The given rows. In JAX they are padded with zeros to `width`, as shapes cannot depend on the choice."""
        if isinstance(self.values, np.ndarray) and not isinstance(rows, jax.Array):
            from scipy.sparse import csr_array

            matrix = csr_array((self.values, self.columns, self.starts), shape=self.shape)
            return Sparse.of(matrix[rows])
        count = len(rows)
        starts = jnp.asarray(self.starts)
        places = starts[rows][:, None] + jnp.arange(self.width, dtype=starts.dtype)[None, :]
        is_stored = (places < starts[rows + 1][:, None]).ravel()
        places = jnp.where(is_stored, places.ravel(), 0)
        return Sparse(
            values=jnp.where(is_stored, jnp.asarray(self.values)[places], 0),
            rows=jnp.repeat(jnp.arange(count, dtype=starts.dtype), self.width),
            columns=jnp.asarray(self.columns)[places],
            starts=jnp.arange(count + 1, dtype=starts.dtype) * self.width,
            shape=(count, self.shape[1]),
            width=self.width,
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class BothWays:
    """A dense matrix stored with its transpose. For a few runs at a time that makes products up to 4 times as fast."""

    plain: Float[AnyArray, "rows columns"]
    transposed: Float[AnyArray, "columns rows"]

    __array_ufunc__ = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.plain.shape

    def __matmul__(self, x: Float[AnyArray, " columns *classes"]) -> Float[AnyArray, " rows *classes"]:
        return (x.T @ self.transposed).T

    def __rmatmul__(self, x: Float[AnyArray, "*classes rows"]) -> Float[AnyArray, "*classes columns"]:
        return x @ self.plain

    def __getitem__(self, rows: Int[AnyArray, " batch"]) -> Float[AnyArray, "batch columns"]:
        return self.plain[rows]


# The latest matrix of each shape, for as long as a problem holds it.
_in_use = WeakValueDictionary[tuple[int, ...], BothWays]()


def as_features(matrix: Matrix) -> BothWays | Sparse | np.ndarray:
    """A data matrix, which is multiplied from both sides, as it goes into a problem's data.

    Problems on equal data share one copy, so that a sweep of a penalty's weight fits the processor's cache.
    """
    if not isinstance(matrix, np.ndarray) or matrix.size > _MOST_ENTRIES_TWICE:
        return as_operator(matrix)
    features = _in_use.get(matrix.shape)
    if features is None or not np.array_equal(features.plain, matrix):
        features = BothWays(matrix.copy(), matrix.T.copy())
        _in_use[matrix.shape] = features
    return features


def as_operator(matrix: Matrix) -> Sparse | np.ndarray:
    """A NumPy array or a SciPy CSR matrix, as it goes into a problem's data.

    It is copied, since the constants would no longer hold if the caller edited theirs.
    """
    if isinstance(matrix, np.ndarray):
        return matrix.copy()
    return Sparse.of(matrix)
