"""Finds a `Method` whose callback remembers earlier calls. All the runs of a call would share that memory."""

import operator
from collections.abc import Callable
from contextlib import suppress

import jax
import numpy as np

from gdbench._core.method import HostMethod
from gdbench._core.outcomes import Status
from gdbench._core.records import BatchResult
from gdbench._engine.batch import Batch
from gdbench._engine.engine import FIRST_TURNS, Engine
from gdbench._engine.traced_method import Index, RunState
from gdbench._tracing.precision import working

_KEEPS_STATE = (
    "its callback gives different answers to the same step, so it keeps state on the host, which runs would share. "
    "Write it as a generator for gb.from_python, or use gb.from_torch or gb.from_scipy"
)
_STEPS = 3


def executed_unless_stateful(engine: Engine, batch: Batch) -> BatchResult:
    """Takes a few steps, and then each again from the very same state: at once, and when the batch has run."""
    answers_differ = None
    with suppress(Exception):  # The runs themselves report a crash.
        answers_differ = _probe(engine, batch)
    if answers_differ is None:
        return engine.execute(batch)
    if not answers_differ():
        result = engine.execute(batch)
        if not answers_differ():
            return result
    return BatchResult.not_started(len(batch.seeds), Status.ERROR, _KEEPS_STATE)


def _probe(engine: Engine, batch: Batch) -> Callable[[], bool] | None:
    """None if the method has no callback, or if the loss has one, which may be what varies."""
    if isinstance(batch.method, HostMethod):
        return None
    method = engine.traced_method(batch)
    prepared = engine.prepared(batch.problem, batch.options.dtype)
    if not method.has_callback or prepared.objective.has_callback:
        return None
    batch = batch.only(0)
    inputs = engine.inputs(batch, FIRST_TURNS)
    context = (inputs.method_arrays, inputs.problem, inputs.most_turns)

    @jax.jit
    def stepped(k: Index, run: RunState) -> RunState:
        here = prepared.objective.evaluate(inputs.problem.arrays, run.x)
        return method.stepped(*context, k, run, here)

    with working():
        steps = np.arange(_STEPS, dtype=method.index_type)
        start = jax.tree.map(operator.itemgetter(0), engine.start(batch))
        path = [jax.block_until_ready(method.initialised(*context, start))]
        for k in steps:
            path.append(jax.block_until_ready(stepped(k, path[-1])))

    def answers_differ() -> bool:
        with working(), suppress(Exception):
            return any(not np.array_equal(stepped(k, path[k]).x, path[k + 1].x, equal_nan=True) for k in steps)
        return True

    return answers_differ
