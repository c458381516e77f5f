"""Traces a batch's problem and method, and hands them to the driver that suits the problem."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Protocol

import numpy as np

from gdbench._checks.prepared import PreparedProblem
from gdbench._checks.recorder import Conduct, Recorder
from gdbench._core.outcomes import Status
from gdbench._core.problem import Problem
from gdbench._core.records import BatchResult
from gdbench._core.steps import Columns, Rounding
from gdbench._engine.batch import Batch, CutShort, identity
from gdbench._engine.exact import ExactDriver
from gdbench._engine.loop import Inputs
from gdbench._engine.traced_method import RunState, TracedMethod, Tracing
from gdbench._engine.training import TrainingDriver
from gdbench._support.keyed_cache import KeyedCache
from gdbench._tracing.precision import DType
from gdbench.errors import one_line

# A chunk carries runs past the step at which they stop, where a method's own `while` loop may never end. So the loops
# of a step get this many turns. If a step that counts needs more, the batch starts again with four times as many.
FIRST_TURNS = 4096


class Driver(Protocol):
    """Makes a batch's iterates, and pushes them to its recorder. `unfinished` marks the runs that have not stopped."""

    recorder: Recorder
    unfinished: np.ndarray

    def drive(self, inputs: Inputs, start: RunState, check_cancelled: Callable[[], None]) -> None: ...

    def result(self) -> BatchResult: ...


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
            except CutShort:
                most_turns *= 4

    def _attempt(self, batch: Batch, most_turns: int) -> BatchResult:
        driver = None
        try:
            driver = self._driver(batch)
            driver.drive(self.inputs(batch, most_turns), self.start(batch), self.check_cancelled)
            return driver.result()
        except (CancelledError, CutShort):
            raise
        except Exception as error:
            crash = one_line(error)
        if driver is None or not driver.recorder.steps.any() or not driver.unfinished.any():
            return BatchResult.not_started(len(batch.seeds), Status.ERROR, crash)
        result = driver.result()
        for run in np.flatnonzero(driver.unfinished):
            result.outcomes[run] = result.outcomes[run]._replace(status=Status.ERROR, reason=crash)
        return result

    def _driver(self, batch: Batch) -> Driver:
        prepared = self.prepared(batch.problem, batch.options.dtype)
        method = self.traced_method(batch)
        rounding = Rounding(method.update_type, from_start=not batch.method.built_in)
        conduct = Conduct(batch.claims, _claimed_settings(batch), rounding, method.random)
        if batch.problem.stochastic:
            return TrainingDriver(prepared, method, batch, conduct)
        return ExactDriver(prepared, method, batch, conduct)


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
