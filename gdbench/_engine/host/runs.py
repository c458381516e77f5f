"""The runs of a method that steps in Python. Whatever goes wrong in one ends that run alone, with the reason."""

import inspect
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gdbench._checks.prepared import PreparedProblem
from gdbench._core.host_oracle import SEED, Cost, HostOracle, HostProblem, Observation, Rows, Vector, is_real
from gdbench._core.oracle import Skip
from gdbench._core.outcomes import Status
from gdbench._core.records import Outcome
from gdbench._core.sampling import BatchStream
from gdbench._engine.batch import Batch
from gdbench._engine.host.evaluator import Evaluator
from gdbench._support.randomness import TURNS, RandomStream
from gdbench._tracing.precision import working
from gdbench.errors import one_line

# A loop that evaluates this often without a `yield` is taken to lack one.
MOST_EVALUATIONS_IN_A_STEP = 200_000
# What libraries raise when numbers have grown out of range, among other things.
_NUMERICAL_ERRORS = (ArithmeticError, ValueError, RuntimeError)


class Entangled(Exception):
    """Runs that were stepping side by side have drawn from the same global generator."""


class Ending(NamedTuple):
    """Why a run took no further step. `is_numerical` marks an error that a diverging run may well meet."""

    status: Status
    reason: str
    is_numerical: bool = False


class _Interruption(BaseException):
    """Ends a step from inside an evaluation, past any `except Exception` of the method's."""

    def __init__(self, ending: Ending | None) -> None:
        self.ending = ending


class HostRun:
    """One run. `x` is its iterate after `steps` steps, which cost `cost`. It is `going` until a step fails."""

    def __init__(self, problem: HostProblem, batch: Batch, run: int, cancelled: threading.Event) -> None:
        seed = batch.seeds[run]
        self.read: set[str] = set()
        self.oracle = HostOracle(problem, seed, self.read, self._admit)
        self.stream = RandomStream(seed)
        self.x = batch.problem.start_at(seed).astype(problem.dtype)
        self.steps = 0
        self.cost = Cost()
        self.going = True
        self.ending: Ending | None = None
        self._most_rows = batch.options.most_passes * problem.rows
        # At a useless rate a method with an inner loop would spend many times its allowance, so a trial ends there.
        self._enough_rows = math.inf
        if batch.is_trial:
            sampler = batch.problem.sampler
            self._enough_rows = batch.options.steps * (1 if sampler is None else sampler.batch_size)
        self._may_repeat_start = bool(batch.claims) and inspect.isgeneratorfunction(batch.method.step)
        self._is_stochastic = problem.facts.stochastic
        self._watch = batch.watch
        self._cancelled = cancelled
        self._iterates = self._after_start(partial(batch.method.step, **batch.settings[run]))

    def _after_start(self, iterates: Callable[[Vector, HostOracle], Any]) -> Iterator[Any]:
        """The method's iterates. Many a loop yields x₀ first, and that is no step.

        After an evaluation it may be the null step of a warm-up, unless the method claims a theorem.
        """
        own = iter(iterates(self.x.copy(), self.oracle))
        try:
            first = next(own)
        except StopIteration as stop:
            return stop.value
        may_be_a_step = self.oracle.cost.rows and not self._may_repeat_start
        if may_be_a_step or not np.array_equal(first, self.x):
            yield first
        return (yield from own)

    def _admit(self, x: Vector, cost: Cost) -> None:
        if self._cancelled.is_set() or cost.rows > self._most_rows:
            raise _Interruption(None)
        in_this_step = max(cost.values - self.cost.values, cost.gradients - self.cost.gradients)
        if in_this_step > MOST_EVALUATIONS_IN_A_STEP:
            reason = f"it made {MOST_EVALUATIONS_IN_A_STEP:,} evaluations without yielding an iterate"
            raise _Interruption(Ending(Status.ERROR, reason))
        self._watch(x)

    def advance(self) -> None:
        """Takes one step, or else stops going."""
        self.going = False
        if self.cost.rows > self._enough_rows:
            return
        try:
            self.x = self._checked(next(self._iterates))
        except StopIteration as stop:
            why = f": {one_line(stop.value)}" if isinstance(stop.value, str) else ""
            self.ending = Ending(Status.BUDGET, f"it stopped by itself after {self.steps:,} steps{why}")
        except _Interruption as interruption:
            self.ending = interruption.ending
        except Skip as skip:
            self.ending = Ending(Status.SKIPPED, str(skip))
        except (Exception, SystemExit) as error:
            self.ending = Ending(Status.ERROR, one_line(error), isinstance(error, _NUMERICAL_ERRORS))
        else:
            self.going = True
            self.steps += 1
            self.cost = self.oracle.cost
            self._watch(self.x)

    def _checked(self, iterate: Any) -> Vector:
        """A copy, since the method may go on to change its own."""
        array = np.asarray(iterate) if hasattr(iterate, "shape") or isinstance(iterate, list) else None
        if array is None or array.shape != self.x.shape or not is_real(array):
            got = type(iterate).__name__ if array is None else f"{array.dtype} of shape {array.shape}"
            raise TypeError(f"it must yield a real vector of shape {self.x.shape}, and it yielded {got}")
        return array.astype(self.x.dtype)

    def explained(self, outcome: Outcome) -> Outcome:
        """The recorder's outcome, with why the run went no further if the recorder would have let it."""
        ending = self.ending
        was_stopped = outcome.status == Status.CONVERGED and not self._is_stochastic
        if ending is None or was_stopped or outcome.steps != self.steps:
            return outcome
        if ending.status == Status.BUDGET:
            cost = self.oracle.cost
            outcome = outcome._replace(value_evals=cost.values, grad_evals=cost.gradients)
        elif not (ending.is_numerical and outcome.status == Status.DIVERGED):
            return outcome._replace(status=ending.status, reason=ending.reason)
        if outcome.status == Status.CONVERGED:
            return outcome
        return outcome._replace(reason="; ".join(filter(None, [outcome.reason, ending.reason])))

    def close(self) -> None:
        with suppress(Exception, _Interruption):  # The run is over, whatever the method's `finally` does.
            self._iterates.close()  # type: ignore[attr-defined]


class HostRuns(Sequence[HostRun]):
    """The runs of a batch. They step side by side and share each call of the loss, unless they are kept `apart`.

    Runs that draw from a global generator must be apart, so that each can have its own state of it.
    """

    def __init__(self, prepared: PreparedProblem, batch: Batch, apart: bool, cancelled: threading.Event) -> None:
        self._prepared = prepared
        self._cancelled = cancelled
        self._apart = apart or len(batch.seeds) == 1
        self._shared_stream = RandomStream(0)
        repeats = batch.options.steps * max(batch.planned / batch.width, 1)
        self.evaluator = Evaluator(prepared, batch.width * batch.seed_width, repeats, bool(batch.claims))
        problem = HostProblem(
            observer=self.evaluator,
            facts=prepared.declared,
            layout=prepared.objective.layout.bare,
            dtype=np.dtype(prepared.dtype),
            rows=prepared.rows,
            horizon=batch.horizon or batch.options.steps,
            claims=frozenset(claim.name for claim in batch.claims),
        )
        if prepared.composite is not None:
            bounds = prepared.composite.penalty.bounds() if prepared.declared.box else None
            problem = problem._replace(penalty=prepared.composite.on_host(), bounds=bounds)
        self._runs = [HostRun(problem, batch, run, cancelled) for run in range(len(batch.seeds))]
        self.seeds = list(dict.fromkeys(batch.seeds))
        sampler = batch.problem.sampler
        self._streams = [BatchStream(sampler, seed) for seed in self.seeds if sampler is not None]

    def __len__(self) -> int:
        return len(self._runs)

    def __getitem__(self, run: Any) -> Any:
        return self._runs[run]

    def batches(self, first: int, count: int) -> Rows:
        """The rows of `count` steps, as (count, seeds, batch size)."""
        if not self._streams:
            return np.zeros((count, len(self.seeds), 0), np.int32)
        return np.stack([stream.batches(first, count) for stream in self._streams], axis=1)

    def in_turns(self, chosen: Sequence[int], work: Callable[[Sequence[int]], None]) -> None:
        """Calls `work` with all of the chosen runs together, or with each alone."""
        with TURNS.taken(self._cancelled), working(self._prepared.dtype):
            if self._apart:
                for run in chosen:
                    with self[run].stream.in_use():
                        work([run])
            else:
                with self._shared_stream.in_use():
                    work(chosen)
        if self._cancelled.is_set():
            raise CancelledError
        if self._shared_stream.was_drawn:
            raise Entangled

    def observed(self, chosen: Sequence[int]) -> list[Observation]:
        """The loss at these runs' iterates, with the draws of their steps. A method that asks for it pays."""
        runs = [self._runs[run] for run in chosen]
        known = [run.oracle.recall(run.x) for run in runs]
        lacking = [run for run, observation in zip(runs, known, strict=True) if observation is None]
        found = self.evaluator.at_iterates([run.oracle.draw for run in lacking], [run.x for run in lacking])
        for run, observation in zip(lacking, found, strict=True):
            run.oracle.remember(run.x, observation)
        new = iter(found)
        return [observation or next(new) for observation in known]

    @property
    def read(self) -> frozenset[str]:
        """The constants that any run has read, and `SEED` if any has drawn a random number."""
        read = frozenset().union(*(run.read for run in self._runs))
        if any(run.stream.was_drawn for run in self._runs):
            return read | {SEED}
        return read

    def close(self) -> None:
        for run in self._runs:
            run.close()


def bare_steps(
    prepared: PreparedProblem, batch: Batch, goes_on: Callable[[HostRun], bool], cancelled: threading.Event
) -> HostRuns:
    """The batch's first run, with nothing recorded. `goes_on` is asked before each step."""
    runs = HostRuns(prepared, replace(batch.only(0), planned=batch.planned), True, cancelled)
    (run,) = runs

    def work(_: Sequence[int]) -> None:
        while run.going and goes_on(run):
            batch_rows = runs.batches(run.steps, 1)[0, 0] if prepared.declared.stochastic else None
            run.oracle.begin_step(run.steps, batch_rows)
            run.advance()

    try:
        runs.in_turns([0], work)
    finally:
        runs.close()
    return runs
