"""Drives a batch on a stochastic problem: draws its rows, and shows the recorder its checkpoints."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple, Protocol

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from gdbench._checks.batch_descent import BatchDescent, StepNumbers, expected_gap, why_unchecked
from gdbench._checks.prepared import PreparedProblem
from gdbench._checks.recorder import Conduct, Recorder, Recording
from gdbench._checks.rows import Rows
from gdbench._core.outcomes import Verdict
from gdbench._core.records import BatchResult
from gdbench._core.sampling import BatchStream
from gdbench._core.steps import product_terms
from gdbench._engine import sizes
from gdbench._engine.batch import Batch, CutShort
from gdbench._engine.checkpoints import checkpoints, ladder, overspends
from gdbench._engine.loop import ChunkBuffer, Inputs
from gdbench._engine.traced_method import RunState, TracedMethod
from gdbench._engine.training_loop import Progress, Stretch, Tile, Training, buffer_shapes, training_program
from gdbench._tracing.heuristics import heuristics
from gdbench._tracing.precision import working
from gdbench.guarantees.descent import descent_lemma

Iterates = Float[np.ndarray, "runs pauses dim"]


class Pauses(NamedTuple):
    """What one chunk recorded at the steps `k`, at which the loop paused."""

    k: Int[np.ndarray, " pauses"]
    progress: Progress
    numbers: Float[np.ndarray, "numbers runs pauses"]
    iterates: Iterates
    batches: Int[np.ndarray, "length seeds batch_size"]


class Trainer(Protocol):
    """Steps the runs of a batch. `seed_row` gives each run's place among the seeds of `Pauses.batches`."""

    seed_row: Int[np.ndarray, " runs"]
    may_cost_more: bool

    def drop(self, runs: Int[np.ndarray, " runs"]) -> None:
        """Stops these runs at the next chunk."""

    def pauses(self, wanted: Callable[[int], np.ndarray]) -> Iterator[Pauses]:
        """Runs until every run has stopped. `wanted(first)` gives the next steps to pause at, and none at the end."""


class CompiledTrainer:
    """Holds a batch's runs as one tile, with a row for each seed. Copies fill the rest of it."""

    def __init__(
        self,
        prepared: PreparedProblem,
        method: TracedMethod,
        batch: Batch,
        inputs: Inputs,
        start: RunState,
        checked: bool,
    ) -> None:
        self._prepared = prepared
        self._inputs = inputs._replace(x_star=None)
        self._start = start._replace(seed=None)
        self._method = method
        self.may_cost_more = method.may_cost_more
        self._batch = batch
        seeds = list(dict.fromkeys(batch.seeds))
        members = [np.flatnonzero(np.equal(batch.seeds, seed)) for seed in seeds]
        self._members = np.array([each.take(range(batch.width), mode="clip") for each in members])
        self._members = self._members.take(range(batch.seed_width), axis=0, mode="clip")
        self._seeds = np.array(batch.seeds, method.index_type)[self._members[:, 0]]
        # Where each run of the batch is in the flattened tile.
        _, self._places = np.unique(self._members, return_index=True)
        self.seed_row = self._places // batch.width
        pauses, length = sizes.training_chunk(prepared, batch.seed_width, batch.width, checked)
        self._tile = Tile(batch.seed_width, batch.width, pauses, length, checked)
        work = batch.width * batch.options.steps * prepared.step_arithmetic
        repeats = batch.options.steps * max(batch.planned / len(batch.seeds), 1)
        self._program = training_program(method, self._tile).compiled(repeats, work > heuristics().worth_care)
        self._dropped = np.zeros(len(batch.seeds), bool)

    def drop(self, runs: Int[np.ndarray, " runs"]) -> None:
        self._dropped[runs] = True

    def pauses(self, wanted: Callable[[int], np.ndarray]) -> Iterator[Pauses]:
        tile = self._tile
        problem = self._prepared.problem
        tiled = jax.tree.map(lambda leaf: leaf[self._members], self._start)
        runs = Training(tiled, np.ones(self._members.shape, bool), np.zeros(self._members.shape, np.int64))
        shapes = buffer_shapes(self._method, tile)
        buffer = ChunkBuffer(*(np.zeros(like.shape, like.dtype) for like in shapes))
        streams = [BatchStream(problem.sampler, int(seed)) for seed in self._seeds if problem.sampler is not None]
        most_rows = np.float64(self._batch.options.most_passes * self._prepared.rows)
        first = 0
        while runs.going.any() and (k := wanted(first)[: tile.pauses]).size:
            k = np.unique(np.minimum(k, first + tile.length))
            batches = np.zeros((tile.length, tile.seeds, self._prepared.batch_size), np.int32)
            for row, stream in enumerate(streams):
                batches[: k[-1] - first, row] = stream.batches(first, k[-1] - first)
            padded = k.take(range(tile.pauses), mode="clip")
            stretch = Stretch(np.int64(first), padded, np.int64(len(k)), self._seeds, batches, most_rows)
            with working():
                runs, buffer = self._program(self._inputs, stretch, runs, buffer)
            numbers = np.moveaxis(self._by_run(buffer.rows, len(k)), -1, 0)
            progress = Progress(*numbers[: len(Progress._fields)])
            yield Pauses(k, progress, numbers[len(progress) :], self._by_run(buffer.iterates, len(k)), batches)
            runs = runs._replace(going=np.asarray(runs.going) & ~self._dropped[self._members])
            first = int(k[-1])

    def _by_run(self, recorded: jax.Array, pauses: int) -> Float[np.ndarray, "runs pauses last"]:
        """A copy, since the next chunk writes over the buffer."""
        array = np.asarray(recorded)[:pauses]
        return array.reshape(pauses, -1, array.shape[-1]).transpose(1, 0, 2)[self._places]


class Checkpointer:
    """Evaluates the true loss at the runs' checkpoints, and hands the rows to the recorder."""

    def __init__(self, prepared: PreparedProblem, recorder: Recorder, batch: Batch) -> None:
        self._prepared = prepared
        self._recorder = recorder
        self._seeds = batch.seeds
        self._horizon = batch.options.steps
        self.starts = batch.starts().astype(prepared.dtype)
        self._last_x = self.starts.astype(float)
        self._last_grad = np.zeros_like(self._last_x)

    def begin(self) -> Int[np.ndarray, " stopped"]:
        starts = self.starts
        values, gradients = map(np.array, zip(*map(self._prepared.at_start, self._seeds), strict=True))
        zeros = np.zeros((len(starts), 1))
        progress = Progress(zeros, zeros + 1, zeros, zeros, zeros)
        return self.record(np.arange(len(starts)), progress, starts[:, None], values[:, None], gradients[:, None])

    def absorb(self, runs: Int[np.ndarray, " runs"], progress: Progress, x: Iterates) -> Int[np.ndarray, " stopped"]:
        """Returns those of the runs that have stopped."""
        values, gradients = self._prepared.evaluations(x.reshape(-1, x.shape[-1]), len(self._seeds))
        return self.record(runs, progress, x, values.reshape(x.shape[:2]), gradients.reshape(x.shape))

    def record(
        self, runs: np.ndarray, progress: Progress, x: Iterates, values: np.ndarray, gradients: Iterates
    ) -> Int[np.ndarray, " stopped"]:
        """`absorb`, for points at which the true loss is known already."""
        path = np.concatenate([self._last_x[runs, None], x], axis=1)
        slopes = np.concatenate([self._last_grad[runs, None], gradients], axis=1)
        x_star = 0 if self._prepared.x_star is None else self._prepared.x_star
        terms = product_terms(path[:, 1:], slopes[:, 1:], path[:, :-1], slopes[:, :-1], x_star)
        rows: Rows = np.stack(
            [values, *(term.sum(axis=-1) for term in terms), progress.value_evals, progress.grad_evals]
        )
        rows = self._prepared.with_penalty(rows, x, gradients, path[:, :-1])
        k = progress.steps.astype(np.int64)
        ends = (k == self._horizon) | (progress.going == 0)
        passes = progress.rows_read / self._prepared.rows if self._prepared.declared.stochastic else None

        def points(positions: np.ndarray, columns: np.ndarray) -> Float[np.ndarray, "chosen dim"]:
            return path[positions, columns].astype(x.dtype)

        stopped = self._recorder.absorb(Recording(runs, k, [rows], ends, points, passes))
        self._last_x[runs] = path[:, -1]
        self._last_grad[runs] = slopes[:, -1]
        return runs[stopped]


class TrainingDriver:
    """`trainer` is told whether every step is checked. `unfinished` marks the runs that have not stopped."""

    def __init__(
        self, prepared: PreparedProblem, trainer: Callable[[bool], Trainer], batch: Batch, conduct: Conduct
    ) -> None:
        self._prepared = prepared
        self._batch = batch
        self._conduct = conduct
        self._descent = None
        self._why_unchecked = why_unchecked(prepared)
        if conduct.looks_ahead:
            self._why_unchecked = "needs each step to take its own gradient, and not one from the batch before"
        if descent_lemma in conduct.claims and not self._why_unchecked:
            self._descent = BatchDescent(prepared, conduct, batch.options.steps, len(batch.seeds))
        self._trainer = trainer(self._descent is not None)
        self._checkpoints = checkpoints(prepared, batch.options)
        self._ladder = ladder(batch.options) if self._trainer.may_cost_more else self._checkpoints[:0]
        self._pauses = np.union1d(self._checkpoints, self._ladder)
        self.recorder = Recorder(prepared, batch.options, conduct, batch.seeds)
        self.unfinished = np.ones(len(batch.seeds), bool)

    def _next_pauses(self, first: int) -> Int[np.ndarray, " pauses"]:
        if self._descent is not None:
            return np.arange(first + 1, min(first + sizes.MOST_PAUSES, self._batch.options.steps) + 1)
        return self._pauses[np.searchsorted(self._pauses, first, "right") :]

    def drive(self, check_cancelled: Callable[[], None]) -> None:
        checkpointer = Checkpointer(self._prepared, self.recorder, self._batch)
        self._stop(checkpointer.begin())
        previous = checkpointer.starts
        for pauses in self._trainer.pauses(self._next_pauses):
            check_cancelled()
            if np.isnan(pauses.progress.value_evals[self.unfinished]).any():
                raise CutShort
            was_unfinished = self.unfinished.copy()
            runs = np.flatnonzero(self.unfinished)
            columns = self._worth_recording(pauses)
            if runs.size and columns.size:
                progress = Progress(*(each[runs][:, columns] for each in pauses.progress))
                self._stop(checkpointer.absorb(runs, progress, pauses.iterates[np.ix_(runs, columns)]))
            if self._descent is not None:
                last_step = np.where(self.unfinished, pauses.k[-1], self.recorder.steps)
                self._check_steps(
                    self._descent, pauses, previous, was_unfinished[:, None] & (pauses.k <= last_step[:, None])
                )
            previous = pauses.iterates[:, -1]

    def _stop(self, runs: Int[np.ndarray, " runs"]) -> None:
        self.unfinished[runs] = False
        self._trainer.drop(runs)

    def _worth_recording(self, pauses: Pauses) -> Int[np.ndarray, " columns"]:
        """The checkpoints until the last run has stopped, and the pause after that."""
        is_checkpoint = np.isin(pauses.k, self._checkpoints)
        if self._ladder.size:
            evaluations = pauses.progress.rows_read[self.unfinished] / (
                self._prepared.batch_size or self._prepared.rows
            )
            is_dear = overspends(evaluations, pauses.k, self._batch.options).any(axis=0)
            is_checkpoint |= is_dear & np.isin(pauses.k, self._ladder)
        all_stopped = ~pauses.progress.going[self.unfinished].any(axis=0)
        if all_stopped.any():
            end = all_stopped.argmax()
            is_checkpoint[end] = True
            is_checkpoint[end + 1 :] = False
        return np.flatnonzero(is_checkpoint)

    def _check_steps(
        self,
        descent: BatchDescent,
        pauses: Pauses,
        previous: Float[np.ndarray, "runs dim"],
        alive: Bool[np.ndarray, "runs pauses"],
    ) -> None:
        def iterates(runs: np.ndarray, columns: np.ndarray) -> Float[np.ndarray, "chosen dim"]:
            return np.where(columns[:, None] == 0, previous[runs], pauses.iterates[runs, columns - 1])

        taken = alive & (pauses.progress.steps == pauses.k)
        batches = pauses.batches[: len(pauses.k), self._trainer.seed_row].transpose(1, 0, 2)
        if taken.any():
            descent.absorb(pauses.k[None], StepNumbers(*pauses.numbers), taken, iterates, batches)

    def result(self) -> BatchResult:
        result = self.recorder.result()
        checks = []
        for block in result.checks:
            if block.guarantee != descent_lemma.name or descent_lemma not in self._conduct.claims:
                checks.append(block)
            elif self._descent is None:
                checks.append(replace(block, verdict=Verdict.NOT_APPLICABLE, reason=self._why_unchecked))
            else:
                checks += self._descent.blocks()
        steps = dict(result.steps or {})
        bound = expected_gap(self._prepared, self._conduct, self._batch.seeds, steps["run"], steps["step"])
        if bound is not None:
            steps["gap_bound"] = bound
        return result._replace(checks=checks, steps=steps)
