"""Holds a batch's runs in full tiles of one width between chunks, so that one program serves them to the end."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from gdbench._engine.loop import ChunkBuffer, RunState

# Fresh memory is slow to touch, so this many bytes of finished logs are kept for later batches.
_SPARE_BYTES = 2**26
_spare: list[ChunkBuffer] = []
_spare_lock = threading.Lock()


class Tiles:
    """Runs that would leave a tile partly empty wait a turn, those furthest ahead first, unless all go `in_unison`.

    `live` lists the runs that have not stopped, in the order in which the tiles hold them.
    """

    def __init__(self, lanes: RunState, width: int, in_unison: bool, log: ChunkBuffer) -> None:
        self._width, self._in_unison = width, in_unison
        self.live = np.arange(len(lanes.seed))
        self._reached = np.zeros(len(self.live), np.int64)
        self._lanes = self._tiled(lanes, self.live)
        self._logs = [_spare_log(log) for _ in range(0, len(self.moving), width)]

    @property
    def moving(self) -> np.ndarray:
        """The runs of the next chunk."""
        runs = len(self.live)
        return self.live[: runs if self._in_unison or runs < self._width else runs - runs % self._width]

    @property
    def first(self) -> np.ndarray:
        """The step that each moving run has reached."""
        return self._reached[self.moving]

    def longest_turn(self, end: int) -> int:
        """While some runs wait, turns shorten towards the step `end`, so that all get there nearly together."""
        left = end - self.first.min()
        return left if len(self.moving) == len(self.live) else max(left // 2, min(left, 32))

    def advance(self, chunk: Callable[..., tuple[RunState, ChunkBuffer]], count: int) -> np.ndarray:
        """Takes `count` steps of the moving runs, and returns (quantities, runs, steps)."""
        firsts = self._tiled(self.first, np.arange(len(self.moving)))
        for index, first in enumerate(firsts):
            self._lanes[index], self._logs[index] = chunk(first, np.int64(count), self._lanes[index], self._logs[index])
        self._reached[self.moving] += count
        rows = [np.asarray(log.rows)[:count].transpose(2, 1, 0) for log in self._logs[: len(firsts)]]
        return np.concatenate(rows, axis=1)[:, : len(self.moving)]

    def points(self, positions: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The last chunk's iterates, at positions among the runs that moved."""
        tiles, within = np.divmod(positions, self._width)
        like = self._logs[0].iterates
        points = np.empty((len(positions), like.shape[-1]), like.dtype)
        for tile in np.unique(tiles):
            chosen = tiles == tile
            points[chosen] = np.asarray(self._logs[tile].iterates)[columns[chosen], within[chosen]]
        return points

    def repack(self, stopped: np.ndarray) -> None:
        """Drops those of the moving runs that have stopped, and puts the runs that are furthest behind first."""
        kept = np.delete(np.arange(len(self.live)), np.flatnonzero(stopped))
        if not kept.size:
            _keep_spare(self._logs)
        elif stopped.any() or len(stopped) < len(self.live):
            kept = kept[np.argsort(self._reached[self.live[kept]], kind="stable")]
            self._lanes = self._tiled(jax.tree.map(lambda *leaves: np.concatenate(leaves), *self._lanes), kept)
        self.live = self.live[kept]

    def _tiled(self, lanes: Any, chosen: np.ndarray) -> list[Any]:
        """The chosen lanes in full tiles. Copies of the last one fill the last tile."""
        places = np.arange(-(-len(chosen) // self._width) * self._width).reshape(-1, self._width)
        return [jax.tree.map(lambda leaf, rows=rows: leaf[rows], lanes) for rows in chosen.take(places, mode="clip")]


def _spare_log(like: ChunkBuffer) -> ChunkBuffer:
    """A log of these shapes, with anything in it."""
    with _spare_lock:
        for index, log in enumerate(_spare):
            if all((a.shape, a.dtype) == (b.shape, b.dtype) for a, b in zip(log, like, strict=True)):
                return _spare.pop(index)
    return ChunkBuffer(*(np.broadcast_to(np.zeros((), each.dtype), each.shape) for each in like))


def _keep_spare(logs: Sequence[ChunkBuffer]) -> None:
    with _spare_lock:
        _spare.extend(logs)
        while sum(array.nbytes for log in _spare for array in log) > _SPARE_BYTES:
            del _spare[0]
