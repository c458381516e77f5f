"""Hands batches to this process's threads, or to any `concurrent.futures.Executor`."""

import os
import pickle
from concurrent.futures import CancelledError, Executor, ProcessPoolExecutor, wait
from contextlib import closing

from gdbench._engine.batch import Batch, Engine, Record
from gdbench.errors import InputError, one_line

# Threads that only wait for an executor's answers. They bound the batches in flight, and so the memory.
_WAITING = 32


def thread_count(executor: Executor | None) -> int:
    """One more than there are cores, so that tracing in Python overlaps with compiling and running."""
    return min((os.cpu_count() or 1) + 1, 8) if executor is None else _WAITING


def check_executor(executor: Executor | None) -> None:
    if isinstance(executor, ProcessPoolExecutor) and executor._mp_context.get_start_method() == "fork":  # type: ignore[union-attr]
        raise InputError(
            "This ProcessPoolExecutor forks, and JAX hangs in a forked process. "
            'Create it with mp_context=multiprocessing.get_context("spawn").'
        )


def _execute_pickled(payload: bytes) -> Record:
    with closing(Engine()) as engine:
        return engine.execute(pickle.loads(payload))


def execute(batch: Batch, engine: Engine, executor: Executor | None) -> Record:
    if executor is None:
        return engine.execute(batch)
    import cloudpickle

    try:
        payload = cloudpickle.dumps(batch)  # Plain pickle cannot carry the closures that optax is made of.
    except Exception as error:
        raise InputError(
            f"{batch.method.name} on {batch.problem.name} cannot be sent to a worker: {one_line(error)}"
        ) from error
    future = executor.submit(_execute_pickled, payload)
    while not wait([future], timeout=0.2).done:
        if engine.cancelled.is_set():
            future.cancel()
            raise CancelledError
    return future.result()
