"""Which rows and keys each step sees. That depends on the seed alone, so every method sees the same ones."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal

import jax
import numpy as np
from jaxtyping import Int

Sampling = Literal["replacement", "reshuffle"]

# Rows are drawn a block of whole epochs at a time, each block from its own generator, and at least this many.
_BLOCK_ROWS = 4096
# Keeps the batches independent of starts and instances, which are drawn from the same seeds.
_STREAM = 2


class Stream(IntEnum):
    """Each use of random keys has its own stream of them."""

    METHOD = 1
    NOISE = 3
    LOSS = 4


def step_key(seed: Any, stream: Stream, k: Any) -> jax.Array:
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), int(stream)), k)


def noise_draw(seed: Any, k: Any, gradient: jax.Array) -> jax.Array:
    """The standard normal numbers that a problem with noise scales and adds to each gradient of step k."""
    return jax.random.normal(step_key(seed, Stream.NOISE, k), gradient.shape, gradient.dtype)


def is_array(node: Any) -> bool:
    """A sparse matrix counts as one array, though it may be a pytree."""
    return hasattr(node, "shape")


def row_counts(data: Any) -> set[int]:
    """The lengths of the first axes of the arrays in the data."""
    leaves = jax.tree.leaves(data, is_leaf=is_array)
    return {leaf.shape[0] for leaf in leaves if getattr(leaf, "shape", ())}


def take_rows(data: Any, rows: Any) -> Any:
    """The data on some of its examples. Plain numbers stay as they are."""

    def take(leaf: Any) -> Any:
        return leaf[rows] if getattr(leaf, "shape", ()) else leaf

    return jax.tree.map(take, data, is_leaf=is_array)


@dataclass(frozen=True)
class Sampler:
    """Cuts one endless stream of rows into batches.

    With "reshuffle" the stream is one permutation after another. Rows that do not fill an epoch's last batch share it
    with the first rows of the next epoch, so none is lost and all batches have one size.
    """

    rows: int
    batch_size: int
    sampling: Sampling

    @property
    def _block_length(self) -> int:
        return self.rows * max(_BLOCK_ROWS // self.rows, 1)

    def _block(self, seed: int, index: int) -> Int[np.ndarray, " block"]:
        generator = np.random.default_rng([seed, _STREAM, index])
        if self.sampling == "replacement":
            return generator.integers(self.rows, size=self._block_length, dtype=np.int32)
        epochs = np.tile(np.arange(self.rows, dtype=np.int32), (self._block_length // self.rows, 1))
        return generator.permuted(epochs, axis=1).ravel()


class BatchStream:
    """The batches of one seed. It keeps the last block that it drew, so reading them in order draws each once."""

    def __init__(self, sampler: Sampler, seed: int) -> None:
        self._sampler = sampler
        self._seed = seed
        self._index = -1
        self._block = np.empty(0, np.int32)

    def batches(self, first: int, count: int) -> Int[np.ndarray, "count batch_size"]:
        """The rows of `count` steps, from step `first`."""
        size = self._sampler.batch_size
        length = self._sampler._block_length
        start = first * size
        end = start + count * size
        pieces = [np.empty(0, np.int32)]
        while start < end:
            index, offset = divmod(start, length)
            if index != self._index:
                self._index = index
                self._block = self._sampler._block(self._seed, index)
            pieces.append(self._block[offset : offset + end - start])
            start += len(pieces[-1])
        return np.concatenate(pieces).reshape(count, size)
