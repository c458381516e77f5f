"""Hands batches to this process's threads, or to any `concurrent.futures.Executor`."""

import pickle
from concurrent.futures import Executor, ProcessPoolExecutor, wait
from contextlib import closing
from dataclasses import replace

from gdbench._core.outcomes import Status
from gdbench._core.records import BatchResult
from gdbench._engine.batch import Batch
from gdbench._engine.engine import Engine
from gdbench._engine.host_state import executed_unless_stateful
from gdbench._runner.environment import versions
from gdbench._support.machine import cores
from gdbench._tracing.user_settings import UserSettings
from gdbench.errors import InputError, one_line

# Threads that only wait for an executor's answers. They bound the batches in flight, and so the memory.
_WAITING_THREADS = 32
_MOST_THREADS = 8


def thread_count(executor: Executor | None) -> int:
    """Two for each core, so that tracing overlaps with compiling and running, and equal batches end together."""
    if executor is not None:
        return _WAITING_THREADS
    return min(2 * cores(), _MOST_THREADS)


def check_executor(executor: Executor | None) -> None:
    if isinstance(executor, ProcessPoolExecutor) and executor._mp_context.get_start_method() == "fork":  # type: ignore[union-attr]
        raise InputError(
            "This ProcessPoolExecutor forks, and JAX hangs in a forked process. "
            'Create it with mp_context=multiprocessing.get_context("spawn").'
        )


def packed(batch: Batch) -> bytes:
    """A batch as a worker gets it. The worker computes on its own default device."""
    import cloudpickle  # Plain pickle cannot carry the closures that optax is made of.

    try:
        return cloudpickle.dumps((batch, replace(UserSettings.current(), device=None)))
    except Exception as error:
        raise InputError(
            f"{batch.method.name} on {batch.problem.name} cannot be sent to a worker: {one_line(error)}"
        ) from error


def _execute_here(batch: Batch, engine: Engine) -> BatchResult:
    return executed_unless_stateful(engine, batch)._replace(versions=versions())


def _execute_packed(payload: bytes) -> BatchResult:
    batch, settings = pickle.loads(payload)
    with settings.followed(), closing(Engine()) as engine:
        return _execute_here(batch, engine)


def execute(batch: Batch, engine: Engine, executor: Executor | None) -> BatchResult:
    """A worker that dies, or cannot load the batch, gives runs that have crashed."""
    if executor is None:
        return _execute_here(batch, engine)
    payload = packed(batch)
    try:
        future = executor.submit(_execute_packed, payload)
        while not wait([future], timeout=0.2).done:
            if engine.cancelled.is_set():
                future.cancel()
                break
        engine.check_cancelled()
        return future.result()
    except Exception as error:
        engine.check_cancelled()
        return BatchResult.not_started(len(batch.seeds), Status.ERROR, f"its worker failed: {one_line(error)}")
