"""Holds a batch's runs in full tiles of one width between chunks, so that one program serves them to the end."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from gdbench._checks.rows import Rows
from gdbench._engine.loop import ChunkBuffer
from gdbench._engine.traced_method import RunState

# From each run's step, a number of steps, the runs and a buffer, to the last two after those steps.
Chunk = Callable[[np.ndarray, np.int64, RunState, ChunkBuffer], tuple[RunState, ChunkBuffer]]

_SHORTEST_TURN = 32


class Tiles:
    """Runs that would leave a tile partly empty wait a turn, those furthest ahead first, unless all go `in_unison`.

    `live` lists the runs that have not stopped, in the order in which the tiles hold them.
    """

    def __init__(self, runs: RunState, width: int, in_unison: bool, shapes: ChunkBuffer) -> None:
        self._width = width
        self._in_unison = in_unison
        self.live = np.arange(len(runs.seed))
        self._reached = np.zeros(len(self.live), np.int64)
        self._tiles = self._tiled(runs, self.live)
        blank = ChunkBuffer(*(np.broadcast_to(np.zeros((), like.dtype), like.shape) for like in shapes))
        self._buffers = [blank for _ in range(0, len(self.moving), width)]

    @property
    def moving(self) -> Int[np.ndarray, " runs"]:
        """The runs of the next chunk."""
        runs = len(self.live)
        if self._in_unison or runs < self._width:
            return self.live
        return self.live[: runs - runs % self._width]

    @property
    def first(self) -> Int[np.ndarray, " runs"]:
        """The step that each moving run has reached."""
        return self._reached[self.moving]

    def longest_turn(self, end: int) -> int:
        """While some runs wait, turns shorten towards the step `end`, so that all get there nearly together."""
        left = end - self.first.min()
        if len(self.moving) == len(self.live):
            return left
        return max(left // 2, min(left, _SHORTEST_TURN))

    def advance(self, chunk: Chunk, count: int) -> list[Rows]:
        """Takes `count` steps of the moving runs. The rows of each tile last only until the next call."""
        moving = self.moving
        firsts = self._tiled(self.first, np.arange(len(moving)))
        for index, first in enumerate(firsts):
            advanced = chunk(first, np.int64(count), self._tiles[index], self._buffers[index])
            self._tiles[index], self._buffers[index] = advanced
        self._reached[moving] += count
        rows = []
        for buffer, before in zip(self._buffers, range(0, len(moving), self._width), strict=False):
            by_step = np.asarray(buffer.rows)[:, :count, : len(moving) - before]
            rows.append(by_step.transpose(0, 2, 1))
        return rows

    def counts(self) -> Float[np.ndarray, "runs 2"]:
        """The evaluations of the runs that moved, up to the step after their last row."""
        return np.concatenate([tile.counts for tile in self._tiles])[: len(self.moving)]

    def points(
        self, positions: Int[np.ndarray, " points"], columns: Int[np.ndarray, " points"]
    ) -> Float[np.ndarray, "points dim"]:
        """The last chunk's iterates, at positions among the runs that moved."""
        tiles, within = np.divmod(positions, self._width)
        like = self._buffers[0].iterates
        points = np.empty((len(positions), like.shape[-1]), like.dtype)
        for tile in np.unique(tiles):
            chosen = tiles == tile
            points[chosen] = np.asarray(self._buffers[tile].iterates)[columns[chosen], within[chosen]]
        return points

    def repack(self, stopped: Bool[np.ndarray, " runs"]) -> None:
        """Drops those of the moving runs that have stopped, and puts the runs that are furthest behind first."""
        remaining = np.delete(np.arange(len(self.live)), np.flatnonzero(stopped))
        some_waited = len(stopped) < len(self.live)
        if remaining.size and (stopped.any() or some_waited):
            remaining = remaining[np.argsort(self._reached[self.live[remaining]], kind="stable")]
            runs = jax.tree.map(lambda *leaves: np.concatenate(leaves), *self._tiles)
            self._tiles = self._tiled(runs, remaining)
        self.live = self.live[remaining]

    def _tiled(self, runs: Any, chosen: Int[np.ndarray, " runs"]) -> list[Any]:
        """The chosen runs in full tiles. Copies of the last one fill the last tile."""
        tiles = []
        for first in range(0, len(chosen), self._width):
            rows = chosen.take(range(first, first + self._width), mode="clip")
            tiles.append(jax.tree.map(lambda leaf, rows=rows: leaf[rows], runs))
        return tiles
