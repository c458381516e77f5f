"""A problem's data at one precision, as the arguments of traced programs."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gdbench._core.sampling import take_rows
from gdbench._support.keyed_cache import KeyedCache
from gdbench._tracing.precision import DType, is_float, is_key, on_device, working


class DataArrays:
    """`arrays` are copies of its arrays and floats. Its other leaves are built into the programs.

    `eps` is the machine epsilon of the coarsest float in which they were given. Problems that share a `cache`
    and an array share its copy.
    """

    def __init__(self, data: Any, dtype: DType, cache: KeyedCache | None = None) -> None:
        self.is_given = data is not None
        self._leaves, self._tree = jax.tree.flatten(data)
        self._places = [i for i, leaf in enumerate(self._leaves) if isinstance(leaf, float) or hasattr(leaf, "shape")]
        given = [self._leaves[place] for place in self._places]
        copies = cache or KeyedCache()
        self.arrays = [copies.of_object(leaf, dtype, partial(_copied, leaf, dtype)) for leaf in given]
        given = list(map(_as_array, given))
        self.eps = max((float(jnp.finfo(leaf.dtype).eps) for leaf in given if is_float(leaf)), default=0.0)

    @property
    def form(self) -> Hashable:
        """All of it that a trace can see."""
        others = [leaf for place, leaf in enumerate(self._leaves) if place not in self._places]
        return self._tree, repr(others), tuple((array.shape, array.dtype) for array in self.arrays)

    def rebuilt(self, arrays: Sequence[Any]) -> Any:
        """The data, with these in place of its `arrays`."""
        leaves = list(self._leaves)
        for place, array in zip(self._places, arrays, strict=True):
            leaves[place] = array
        return jax.tree.unflatten(self._tree, leaves)


def _as_array(leaf: Any) -> Any:
    return leaf if is_key(leaf) else np.asarray(leaf)


def _copied(leaf: Any, dtype: DType) -> jax.Array:
    array = _as_array(leaf)
    with working(dtype):
        return on_device(array, dtype) if is_float(array) else jax.device_put(array.copy())


def mean_over_rows[T](function: Callable[[Any], T], data: Any, rows: Any, block: int) -> T:
    """`function` of the data on these rows, given that it is a mean over them, from at most `block` at a time."""
    count = len(rows)
    if count <= block:
        return function(take_rows(data, rows))
    # Blocks of one size need no second copy of the program for a remainder.
    block = next((size for size in range(block, block // 2, -1) if count % size == 0), block)
    whole = count - count % block

    def weighted(some: Any) -> T:
        return jax.tree.map(lambda mean: mean * (len(some) / count), function(take_rows(data, some)))

    def add(total: T, some: Any) -> tuple[T, None]:
        return jax.tree.map(jnp.add, total, weighted(some)), None

    blocks = jnp.reshape(rows[:whole], (-1, block))
    zeros = jax.tree.map(lambda like: jnp.zeros(like.shape, like.dtype), jax.eval_shape(weighted, blocks[0]))
    total, _ = jax.lax.scan(add, zeros, blocks)
    if whole < count:
        total, _ = add(total, rows[whole:])
    return total
