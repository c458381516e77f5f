"""Steps a batch of Python runs, and feeds the recorder what the compiled loops would."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from gdbench._checks.batch_descent import StepNumbers
from gdbench._checks.prepared import PreparedProblem
from gdbench._checks.recorder import Conduct, Recorder
from gdbench._core.records import BatchResult
from gdbench._engine import sizes
from gdbench._engine.batch import Batch
from gdbench._engine.host.runs import HostRuns
from gdbench._engine.training import Checkpointer, Pauses
from gdbench._engine.training_loop import Progress
from gdbench._tracing.heuristics import heuristics


class _Chunk(NamedTuple):
    """What is recorded of each run at some consecutive iterates."""

    progress: Float[np.ndarray, "runs steps numbers"]
    x: Float[np.ndarray, "runs steps dim"]
    values: Float[np.ndarray, "runs steps"]
    gradients: Float[np.ndarray, "runs steps dim"]


class HostDriver:
    """Shows the recorder every step, on a problem with exact gradients."""

    def __init__(self, prepared: PreparedProblem, runs: HostRuns, batch: Batch, conduct: Conduct) -> None:
        self._prepared = prepared
        self._runs = runs
        self._batch = batch
        self.recorder = Recorder(prepared, batch.options, conduct, batch.seeds)
        self.unfinished = np.ones(len(runs), bool)

    def drive(self, check_cancelled: Callable[[], None]) -> None:
        options = self._batch.options
        checkpointer = Checkpointer(self._prepared, self.recorder, self._batch)
        length = sizes.chunk_length(self._prepared, len(self._runs))
        first = 0
        while (live := np.flatnonzero(self.unfinished)).size:
            check_cancelled()
            count = min(length, options.steps + 1 - first)
            if options.tolerance:
                count = min(count, sizes.stride(self._prepared, len(live), first, heuristics().host_step))
            grid = (len(live), count)
            vectors = np.zeros((2, *grid, self._prepared.problem.dim), self._prepared.dtype)
            chunk = _Chunk(np.zeros((*grid, len(Progress._fields))), vectors[0], np.zeros(grid), vectors[1])
            places = {run: place for place, run in enumerate(live.tolist())}
            self._runs.in_turns(list(places), partial(self._fill, chunk, places, first))
            progress = Progress(*np.moveaxis(chunk.progress, -1, 0))
            progress = progress._replace(steps=np.broadcast_to(first + np.arange(count), grid))
            self.unfinished[checkpointer.record(live, progress, chunk.x, chunk.values, chunk.gradients)] = False
            first += count

    def _fill(self, chunk: _Chunk, places: dict[int, int], first: int, going: Sequence[int]) -> None:
        """Records each iterate and steps from it, so that a row can say whether it is the run's last."""
        horizon = self._batch.options.steps
        for column in range(chunk.values.shape[1]):
            k = first + column
            runs = [self._runs[number] for number in going]
            observations = self._runs.observed(going)
            cells = ([places[number] for number in going], column)
            chunk.x[cells] = [run.x for run in runs]
            chunk.values[cells] = [observation.value for observation in observations]
            chunk.gradients[cells] = [observation.gradient for observation in observations]
            progress = []
            for run, observation in zip(runs, observations, strict=True):
                cost = run.cost
                if k < horizon and math.isfinite(observation.value):
                    run.oracle.begin_step(k, None)
                    run.advance()
                else:
                    run.going = False
                progress.append(Progress(k, run.going, cost.values, cost.gradients, cost.rows))
            chunk.progress[cells] = progress
            going = [number for number, run in zip(going, runs, strict=True) if run.going]
            if not going:
                break

    def result(self) -> BatchResult:
        return self.recorder.result()


class HostTrainer:
    """The `Trainer` of Python runs."""

    may_cost_more = True

    def __init__(self, prepared: PreparedProblem, runs: HostRuns, batch: Batch, checked: bool) -> None:
        self._prepared = prepared
        self._runs = runs
        self._checked = checked
        self.seed_row = np.array([runs.seeds.index(seed) for seed in batch.seeds])
        self._most_pauses, self._length = sizes.training_chunk(prepared, len(runs.seeds), batch.width, checked)

    def drop(self, runs: Int[np.ndarray, " runs"]) -> None:
        for run in runs:
            self._runs[run].going = False

    def pauses(self, wanted: Callable[[int], np.ndarray]) -> Iterator[Pauses]:
        count = len(self._runs)
        first = 0
        while any(run.going for run in self._runs) and (k := wanted(first)[: self._most_pauses]).size:
            k = np.unique(np.minimum(k, first + self._length))
            pauses = Pauses(
                k=k,
                progress=Progress(*np.zeros((len(Progress._fields), count, len(k)))),
                numbers=np.zeros((self._checked * len(StepNumbers._fields), count, len(k))),
                iterates=np.zeros((count, len(k), self._prepared.problem.dim), self._prepared.dtype),
                batches=self._runs.batches(first, k[-1] - first),
            )
            self._runs.in_turns(range(count), partial(self._fill, pauses, first))
            yield pauses
            first = int(k[-1])

    def _fill(self, pauses: Pauses, first: int, chosen: Sequence[int]) -> None:
        start = first
        for column, end in enumerate(pauses.k.tolist()):
            for k in range(start, end):
                going = [number for number in chosen if self._runs[number].going]
                self._step(going, k, pauses.batches[k - first], pauses.numbers[:, :, column])
            for number in chosen:
                run = self._runs[number]
                pauses.iterates[number, column] = run.x
                progress = Progress(run.steps, run.going, run.cost.values, run.cost.gradients, run.cost.rows)
                for recorded, now in zip(pauses.progress, progress, strict=True):
                    recorded[number, column] = now
            start = end

    def _step(self, going: list[int], k: int, batches: np.ndarray, numbers: Float[np.ndarray, "numbers runs"]) -> None:
        runs = [self._runs[number] for number in going]
        for number, run in zip(going, runs, strict=True):
            run.oracle.begin_step(k, batches[self.seed_row[number]])
        # Most methods evaluate their iterate, which costs least for all of the runs at once.
        before = self._runs.observed(going) if self._checked or len(going) > 1 else []
        old = [run.x for run in runs]
        for run in runs:
            run.advance()
            run.going = run.going and bool(np.isfinite(run.x).all())
        if not self._checked:
            return
        for number, x, here, there in zip(going, old, before, self._runs.observed(going), strict=True):
            vectors = (x, self._runs[number].x, here.gradient, here.exact_gradient)
            numbers[:, number] = StepNumbers.of(here.value, there.value, *vectors, partial(np.sum, axis=1))
