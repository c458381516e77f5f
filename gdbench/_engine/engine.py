"""Runs batches through the compiled loop, and hands each chunk to the recorder."""

import threading
from concurrent.futures import CancelledError
from functools import partial

import numpy as np
from jaxtyping import Int

from gdbench._checks.prepared import PreparedProblem
from gdbench._checks.recorder import Conduct, Recorder
from gdbench._checks.rows import COUNTS, Rows
from gdbench._core.outcomes import Status
from gdbench._core.problem import Problem
from gdbench._core.records import BatchResult
from gdbench._core.steps import Columns, Rounding
from gdbench._engine import sizes
from gdbench._engine.batch import Batch, identity
from gdbench._engine.loop import ChunkBuffer, Inputs, chunk_program
from gdbench._engine.tiles import Tiles
from gdbench._engine.traced_method import RunState, TracedMethod, Tracing
from gdbench._support.keyed_cache import KeyedCache
from gdbench._tracing.heuristics import heuristics
from gdbench._tracing.precision import DType, working
from gdbench.errors import one_line

# A chunk carries runs past the step at which they stop, where a method's own `while` loop may never end. So the loops
# of a step get this many turns. If a step that counts needs more, the batch starts again with four times as many.
FIRST_TURNS = 4096


class _CutShort(Exception):
    """A loop was cut short in a step that the run really needed."""


class Engine:
    """Caches what it has traced, so that problems with one signature share their programs."""

    def __init__(self) -> None:
        self.cache = KeyedCache()
        self.cancelled = threading.Event()

    def close(self) -> None:
        """Frees the copies of the data now. They refer back to the cache, so they would wait for a collection."""
        self.cache.clear()

    def check_cancelled(self) -> None:
        if self.cancelled.is_set():
            raise CancelledError

    def prepared(self, problem: Problem, dtype: DType) -> PreparedProblem:
        return self.cache.get((problem, dtype), lambda: PreparedProblem(problem, dtype, self.cache))

    def traced_method(self, batch: Batch) -> TracedMethod:
        prepared = self.prepared(batch.problem, batch.options.dtype)
        method = batch.method
        claims = frozenset(claim.name for claim in batch.claims)
        tracing = Tracing(claims, batch.traced, batch.fixed, batch.watch)
        key = (prepared.signature, method.init, method.step, claims, batch.traced, identity(batch.fixed), batch.watch)
        return self.cache.get(key, lambda: TracedMethod(prepared, method, tracing))

    def start(self, batch: Batch) -> RunState:
        by_seed = {seed: batch.problem.start_at(seed) for seed in set(batch.seeds)}
        starts = np.stack([by_seed[seed] for seed in batch.seeds])
        return self.traced_method(batch).start(starts, batch.settings, batch.seeds)

    def inputs(self, batch: Batch, most_turns: int) -> Inputs:
        prepared = self.prepared(batch.problem, batch.options.dtype)
        method = self.traced_method(batch)
        x_star = prepared.x_star
        if x_star is None:
            x_star = np.zeros(batch.problem.dim, prepared.dtype)
        return Inputs(method.arrays, method.arguments(prepared, batch.options.steps), x_star, np.int64(most_turns))

    def execute(self, batch: Batch) -> BatchResult:
        """A crash is a result too. The runs that it ends keep their curves."""
        most_turns = FIRST_TURNS
        while True:
            try:
                with np.errstate(all="ignore"):
                    return self._attempt(batch, most_turns)
            except _CutShort:
                most_turns *= 4

    def _attempt(self, batch: Batch, most_turns: int) -> BatchResult:
        recorder = None
        unfinished = np.ones(len(batch.seeds), bool)
        try:
            recorder = self._recorder(batch)
            self._drive(batch, most_turns, recorder, unfinished)
            return recorder.result()
        except (CancelledError, _CutShort):
            raise
        except Exception as error:
            crash = one_line(error)
        if recorder is None or not recorder.steps.any() or not unfinished.any():
            return BatchResult.not_started(len(batch.seeds), Status.ERROR, crash)
        result = recorder.result()
        for run in np.flatnonzero(unfinished):
            result.outcomes[run] = result.outcomes[run]._replace(status=Status.ERROR, reason=crash)
        return result

    def _recorder(self, batch: Batch) -> Recorder:
        method = self.traced_method(batch)
        rounding = Rounding(method.update_type, from_start=not batch.method.built_in)
        conduct = Conduct(batch.claims, _claimed_settings(batch), rounding, method.random)
        return Recorder(self.prepared(batch.problem, batch.options.dtype), batch.options, conduct, batch.seeds)

    def _drive(self, batch: Batch, most_turns: int, recorder: Recorder, unfinished: np.ndarray) -> None:
        """Advances the runs chunk by chunk, and clears the flag of each in `unfinished` as it stops."""
        options = batch.options
        prepared = self.prepared(batch.problem, options.dtype)
        method = self.traced_method(batch)
        length = sizes.chunk_length(prepared, batch.width)
        shapes = ChunkBuffer.shapes(method, batch.width, length)
        # A hand-written gradient gains little from a careful compilation.
        work = batch.width * options.steps * prepared.arithmetic
        careful = batch.problem.value_and_grad is None and work > heuristics().worth_care
        repeats = options.steps * max(batch.planned / batch.width, 1)
        program = chunk_program(method, batch.width, shapes).compiled(repeats, careful)
        chunk = partial(program, self.inputs(batch, most_turns))

        tiles = Tiles(self.start(batch), batch.width, method.in_unison, shapes)
        while tiles.live.size:
            self.check_cancelled()
            runs = tiles.moving
            first = tiles.first
            count = min(length, tiles.longest_turn(options.steps + 1))
            if options.tolerance:
                count = min(count, sizes.stride(prepared, len(runs), first.min()))
            with working():
                rows = tiles.advance(chunk, count)
            sound_steps = first + _sound_rows(rows)
            stopped = recorder.absorb(runs, first, rows, tiles.points)
            if (recorder.steps[runs] >= sound_steps).any():
                raise _CutShort
            unfinished[runs[stopped]] = False
            tiles.repack(stopped)


def _claimed_settings(batch: Batch) -> Columns:
    """Each run's numeric settings, if its claims are made at those."""
    if batch.textbook:
        return {}
    settings = {}
    for name, value in batch.settings[0].items():
        if isinstance(value, int | float):
            settings[name] = np.array([each[name] for each in batch.settings], float)
    if batch.step_sizes is not None:
        settings["step"] = np.array(batch.step_sizes, float)
    return settings


def _sound_rows(rows: Rows) -> Int[np.ndarray, " runs"]:
    """For each run, how many of its rows come before any loop was cut short."""
    value_evals = rows[COUNTS][0]
    return np.count_nonzero(~np.isnan(value_evals), axis=1)
