"""Drives a batch on a problem with exact gradients, and shows the recorder every step."""

from collections.abc import Callable
from functools import partial

import numpy as np
from jaxtyping import Bool, Int

from gdbench._checks.prepared import PreparedProblem
from gdbench._checks.recorder import Conduct, Recorder, Recording
from gdbench._checks.rows import COUNTS, Rows
from gdbench._core.records import BatchResult
from gdbench._engine import sizes
from gdbench._engine.batch import Batch, CutShort
from gdbench._engine.loop import ChunkBuffer, Inputs, chunk_program
from gdbench._engine.tiles import Chunk, Tiles
from gdbench._engine.traced_method import RunState, TracedMethod
from gdbench._tracing.heuristics import heuristics
from gdbench._tracing.precision import working


class ExactDriver:
    """`unfinished` marks the runs that have not stopped."""

    def __init__(
        self,
        prepared: PreparedProblem,
        method: TracedMethod,
        batch: Batch,
        inputs: Inputs,
        start: RunState,
        conduct: Conduct,
    ) -> None:
        self._inputs = inputs
        self._start = start
        self._prepared = prepared
        self._method = method
        self._batch = batch
        self._length = sizes.chunk_length(prepared, batch.width, sizes.is_long(batch))
        self._shapes = ChunkBuffer.shapes(method, batch.width, self._length)
        one_kernel = sizes.is_worth_one_kernel(batch.options.steps, batch.width * prepared.arithmetic)
        self._program = chunk_program(method, batch.width, self._shapes, one_kernel)
        self._effort = _effort(prepared, batch)
        self._program.compile_meanwhile(*self._effort)  # The recorder has programs of its own to compile.
        self.recorder = Recorder(prepared, batch.options, conduct, batch.seeds)
        self.unfinished = np.ones(len(batch.seeds), bool)

    def drive(self, check_cancelled: Callable[[], None]) -> None:
        chunk = partial(self._program.compiled(*self._effort), self._inputs)
        tiles = Tiles(self._start, self._batch.width, self._method.in_unison, self._shapes)
        while tiles.live.size:
            check_cancelled()
            self._take_turn(tiles, chunk)

    def _take_turn(self, tiles: Tiles, chunk: Chunk) -> None:
        """Runs and judges one chunk. No view of its buffers may outlive this, or the next chunk would copy them."""
        batch = self._batch
        options = batch.options
        length = self._length
        runs = tiles.moving
        first = tiles.first
        count = min(length, tiles.longest_turn(options.steps + 1))
        if options.tolerance or options.passes is not None:
            count = min(count, self._stride(len(runs), first.min()))
        if count >= length / 4 and sizes.is_worth_compiling_audits(batch, int(self.recorder.steps.sum())):
            self.recorder.compile_audits(batch.width, length)
        with working():
            rows = tiles.advance(chunk, count)
        counts = np.concatenate([some[COUNTS] for some in rows], axis=1)
        sound_steps = first + _sound_rows(counts)
        origins = first if np.ptp(first) else first[:1]
        k = origins[:, None] + np.arange(count)
        ends = k == options.steps
        if options.passes is not None:
            ends = ends | self._next_step_is_too_dear(counts, tiles)
        stopped = self.recorder.absorb(Recording(runs, k, rows, ends, tiles.points))
        if (self.recorder.steps[runs] >= sound_steps).any():
            raise CutShort
        self.unfinished[runs[stopped]] = False
        tiles.repack(stopped)

    def _stride(self, runs: int, first: int) -> int:
        stride = sizes.stride(self._prepared, runs, first)
        if sizes.records_afterwards(self._method, self._batch.width):
            # Such a step waits for memory, and takes about four times as long as its arithmetic.
            together = heuristics().recorded_together
            return together * max(stride // 2 // together, 1)
        return stride

    def _next_step_is_too_dear(self, counts: Rows, tiles: Tiles) -> Bool[np.ndarray, "runs steps"]:
        following = np.column_stack([counts.max(axis=0)[:, 1:], tiles.counts().max(axis=1)])
        return following > self._batch.options.most_passes

    def result(self) -> BatchResult:
        return self.recorder.result()


def _effort(prepared: PreparedProblem, batch: Batch) -> tuple[float, bool]:
    """How often the loop's equations will run in this call, and whether to compile them with care."""
    steps = batch.options.steps
    repeats = steps * max(batch.planned / batch.width, 1)
    # A hand-written gradient gains little from a careful compilation.
    work = batch.width * steps * prepared.arithmetic
    return repeats, batch.problem.value_and_grad is None and work > heuristics().worth_care


def _sound_rows(counts: Rows) -> Int[np.ndarray, " runs"]:
    """For each run, how many of its rows come before any loop was cut short."""
    value_evals, _ = counts
    return np.count_nonzero(~np.isnan(value_evals), axis=1)
