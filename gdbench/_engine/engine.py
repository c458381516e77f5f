"""Prepares a batch's problem and method, and hands them to the driver that suits them."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np

from gdbench._checks.prepared import PreparedProblem
from gdbench._checks.recorder import Conduct, Recorder
from gdbench._core.method import HostMethod
from gdbench._core.outcomes import Status
from gdbench._core.problem import Problem
from gdbench._core.records import BatchResult
from gdbench._core.steps import Columns, Rounding
from gdbench._engine.batch import Batch, CutShort, identity
from gdbench._engine.exact import ExactDriver
from gdbench._engine.host.drivers import HostDriver, HostTrainer
from gdbench._engine.host.method import TriedMethod
from gdbench._engine.host.runs import Entangled, HostRuns
from gdbench._engine.loop import Inputs
from gdbench._engine.traced_method import RunState, TracedMethod, Tracing
from gdbench._engine.training import CompiledTrainer, TrainingDriver
from gdbench._support.keyed_cache import KeyedCache
from gdbench._tracing.precision import DType
from gdbench._tracing.program import cached_in_process
from gdbench._tracing.traced import is_own
from gdbench.errors import one_line

# A chunk carries runs past the step at which they stop, where a method's own `while` loop may never end. So the loops
# of a step get this many turns. If a step that counts needs more, the batch starts again with four times as many.
FIRST_TURNS = 4096


class Driver(Protocol):
    """Makes a batch's iterates, and pushes them to its recorder. `unfinished` marks the runs that have not stopped."""

    recorder: Recorder
    unfinished: np.ndarray

    def drive(self, check_cancelled: Callable[[], None]) -> None: ...

    def result(self) -> BatchResult: ...


class Engine:
    """Caches what it has traced, so that problems with one signature share their programs."""

    def __init__(self) -> None:
        # Once it has freed a block this large, glibc keeps the memory of each chunk for the next.
        np.empty(31 * 2**20, np.uint8)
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
        build = partial(TracedMethod, prepared, method, tracing)
        is_pure = is_own(method.init) and is_own(method.step) and is_own(batch.watch) and not batch.fixed
        if not is_pure or prepared.opaque or batch.problem.stochastic:
            return self.cache.get(key, build)
        return self.cache.get(key, lambda: cached_in_process(key, lambda: build().detached()).on(prepared))

    def tried_method(self, batch: Batch) -> TriedMethod:
        prepared = self.prepared(batch.problem, batch.options.dtype)
        key = (prepared, batch.method.step, batch.claims, batch.traced, identity(batch.fixed))
        first_run = replace(batch, seeds=[0])
        return self.cache.get(key, lambda: TriedMethod(prepared, first_run, self.cancelled))

    def method(self, batch: Batch) -> TracedMethod | TriedMethod:
        """What is known of the method before it runs. Raises `Skip` if the problem lacks what it needs."""
        if isinstance(batch.method, HostMethod):
            return self.tried_method(batch)
        return self.traced_method(batch)

    def start(self, batch: Batch) -> RunState:
        return self.traced_method(batch).start(batch.starts(), batch.settings, batch.seeds)

    def inputs(self, batch: Batch, most_turns: int) -> Inputs:
        prepared = self.prepared(batch.problem, batch.options.dtype)
        method = self.traced_method(batch)
        x_star = prepared.x_star
        if x_star is None:
            x_star = np.zeros(batch.problem.dim, prepared.dtype)
        return Inputs(method.arrays, method.arguments(prepared, batch.options.steps), x_star, np.int64(most_turns))

    def execute(self, batch: Batch) -> BatchResult:
        """A crash is a result too. The runs that it ends keep their curves."""
        with np.errstate(all="ignore"):
            if isinstance(batch.method, HostMethod):
                return self._execute_on_host(batch)
            most_turns = FIRST_TURNS
            while True:
                try:
                    return self._attempt(batch, partial(self._compiled_driver, batch, most_turns))
                except CutShort:
                    most_turns *= 4

    def _execute_on_host(self, batch: Batch, apart: bool = False) -> BatchResult:
        prepared = self.prepared(batch.problem, batch.options.dtype)
        apart = apart or self.tried_method(batch).draws
        with closing(HostRuns(prepared, batch, apart, self.cancelled)) as runs:
            try:
                result = self._attempt(batch, partial(self._host_driver, batch, runs))
            except Entangled:
                return self._execute_on_host(batch, apart=True)
        outcomes = [run.explained(outcome) for run, outcome in zip(runs, result.outcomes, strict=True)]
        return result._replace(outcomes=outcomes, read=runs.read)

    def _attempt(self, batch: Batch, new_driver: Callable[[], Driver]) -> BatchResult:
        driver = None
        try:
            driver = new_driver()
            driver.drive(self.check_cancelled)
            return driver.result()
        except CancelledError, CutShort, Entangled:
            raise
        except Exception as error:
            crash = one_line(error)
        if driver is None or not driver.recorder.steps.any() or not driver.unfinished.any():
            return BatchResult.not_started(len(batch.seeds), Status.ERROR, crash)
        result = driver.result()
        for run in np.flatnonzero(driver.unfinished):
            result.outcomes[run] = result.outcomes[run]._replace(status=Status.ERROR, reason=crash)
        return result

    def _conduct(self, batch: Batch) -> Conduct:
        method = self.method(batch)
        rounding = Rounding(method.update_type, from_start=not batch.method.built_in)
        looks_ahead = isinstance(method, TriedMethod) and method.looks_ahead
        settings = _claimed_settings(batch) | _covered(batch, self.prepared(batch.problem, batch.options.dtype))
        return Conduct(batch.claims, settings, rounding, method.random, looks_ahead)

    def _compiled_driver(self, batch: Batch, most_turns: int) -> Driver:
        prepared = self.prepared(batch.problem, batch.options.dtype)
        loop = (prepared, self.traced_method(batch), batch, self.inputs(batch, most_turns), self.start(batch))
        if batch.problem.stochastic:
            return TrainingDriver(prepared, partial(CompiledTrainer, *loop), batch, self._conduct(batch))
        return ExactDriver(*loop, self._conduct(batch))

    def _host_driver(self, batch: Batch, runs: HostRuns) -> Driver:
        prepared = self.prepared(batch.problem, batch.options.dtype)
        if batch.problem.stochastic:
            return TrainingDriver(prepared, partial(HostTrainer, prepared, runs, batch), batch, self._conduct(batch))
        return HostDriver(prepared, runs, batch, self._conduct(batch))


def _covered(batch: Batch, prepared: PreparedProblem) -> Columns:
    """For each claim that decides so itself, the runs that it applies to."""
    distinct = {identity(settings): settings for settings in batch.settings}
    covered = {}
    for claim in batch.claims:
        if claim.covers is not None and not prepared.declared.lacks(claim.needs):
            circumstances = (prepared.declared, prepared.objective.layout.bare, batch.options.steps)
            found = {key: claim.covers(batch.method, each, *circumstances) for key, each in distinct.items()}
            covered[claim.name] = np.array([found[identity(settings)] for settings in batch.settings])
    return covered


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
