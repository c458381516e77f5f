"""Repeats one run alone and without the recorder: to time it, or to see which points it evaluates."""

import timeit
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from gdbench._core.method import HostMethod
from gdbench._engine.batch import Batch, ignore
from gdbench._engine.engine import FIRST_TURNS, Engine
from gdbench._engine.host.runs import bare_steps
from gdbench._engine.loop import chunk_program
from gdbench._engine.traced_method import RunState
from gdbench._engine.training import CompiledTrainer
from gdbench._tracing.precision import working

_LONG_ENOUGH = 0.05

Vector = Float[np.ndarray, " dim"]


def bare_run(
    engine: Engine, batch: Batch, steps: int, is_known_to_end: bool = True, unwatched: int = 0
) -> Callable[[], Vector]:
    """A compiled and warmed-up function that takes `steps` steps of the batch's first run, and returns x.

    Unless those steps are known to end, the method's own loops may be cut short. In the compiled loop for exact
    gradients, the first `unwatched` steps are taken only once, and are not shown to the batch's `watch`.
    """
    batch = batch.only(0)
    if isinstance(batch.method, HostMethod):
        return _bare_host_run(engine, batch, steps)
    if batch.problem.stochastic:
        return _bare_training(engine, batch, steps)
    program = chunk_program(engine.traced_method(batch), width=1, buffer=None).compiled(careful=True)
    most_turns = FIRST_TURNS
    while True:
        engine.check_cancelled()
        first = np.array([unwatched], np.int64)
        count = np.int64(steps - unwatched)
        start = _unwatched_steps(engine, batch, unwatched, most_turns)
        with working():
            arguments = jax.device_put((engine.inputs(batch, most_turns), first, count, start))
            ended, _ = program(*arguments, None)
        if np.isfinite(np.asarray(ended.counts)).all() or not is_known_to_end:
            break
        most_turns *= 4

    def run() -> Vector:
        with working():
            ended, _ = program(*arguments, None)
            return np.asarray(ended.x)[0]  # The copy to the host waits for the work to finish.

    return run


def _unwatched_steps(engine: Engine, batch: Batch, steps: int, most_turns: int) -> RunState:
    start = engine.start(batch)
    if not steps:
        return start
    batch = replace(batch, watch=ignore)
    program = chunk_program(engine.traced_method(batch), width=1, buffer=None).compiled(steps)
    inputs = engine.inputs(batch, most_turns)
    with working():
        reached, _ = program(inputs, np.zeros(1, np.int64), np.int64(steps), start, None)
    return reached


def _bare_training(engine: Engine, batch: Batch, steps: int) -> Callable[[], Vector]:
    """Drawing the rows is part of the run, so it is timed too."""
    prepared = engine.prepared(batch.problem, batch.options.dtype)
    inputs = engine.inputs(batch, most_turns=np.iinfo(np.int64).max)
    start = engine.start(batch)
    trainer = CompiledTrainer(prepared, engine.traced_method(batch), batch, inputs, start, checked=False)

    def run() -> Vector:
        x = start.x[0]
        for pauses in trainer.pauses(lambda first: np.array([steps] if first < steps else [])):
            x = pauses.iterates[0, -1]
        return x

    return run


def _bare_host_run(engine: Engine, batch: Batch, steps: int) -> Callable[[], Vector]:
    prepared = engine.prepared(batch.problem, batch.options.dtype)

    def run() -> Vector:
        with np.errstate(all="ignore"):
            (ended,) = bare_steps(prepared, batch, lambda run: run.steps < steps, engine.cancelled)
        return ended.x

    run()
    return run


def seconds(run: Callable[[], object]) -> float:
    """The fastest of 3 to 25 timings, since noise only ever adds time."""
    times = timeit.repeat(run, number=1, repeat=3)
    more = min(int(_LONG_ENOUGH / min(times)), 22)
    return min(times + timeit.repeat(run, number=1, repeat=more))


class Replayer:
    """Repeats runs of a batch, and gives the last points that the method evaluated."""

    def __init__(self, engine: Engine, batch: Batch) -> None:
        self._engine = engine
        self._batch = replace(batch, watch=self._watch)
        self._most_points = int(np.clip(2**23 // batch.problem.dim, 8, 4096))
        self._points = deque[Vector](maxlen=self._most_points)

    def _watch(self, point: jax.Array) -> None:
        # As integers, since the thread that gets it would round float64 down.
        words = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(point), np.uint32)
        jax.debug.callback(self._keep, words)

    def _keep(self, words: Any) -> None:
        self._points.append(np.array(words).view(self._batch.options.dtype).ravel())

    def __call__(self, run: int, steps: int) -> list[Vector]:
        self._points.clear()
        unwatched = max(steps - self._most_points, 0)  # Each step has a point, and watching one is slow.
        with suppress(Exception):  # A user's method may crash here. The runs must be kept, and the points so far serve.
            bare_run(self._engine, self._batch.only(run), steps, is_known_to_end=False, unwatched=unwatched)
            jax.effects_barrier()
        return list(self._points)
