"""Wall time of one run: alone, without the recorder, and with compilation apart."""

import timeit
from collections.abc import Callable
from dataclasses import replace

import jax
import numpy as np

from gdbench._engine.batch import Batch, Engine
from gdbench._tracing.precision import working

_LONG_ENOUGH = 0.05


def bare_run(engine: Engine, batch: Batch, steps: int) -> Callable[[], np.ndarray]:
    """A compiled and warmed-up function that takes `steps` steps of the batch's first run, and returns x."""
    batch = replace(batch, settings=batch.settings[:1], seeds=batch.seeds[:1])
    prepared, traced_method = engine.prepared(batch.problem, batch.options.dtype), engine.traced_method(batch)
    program, lanes = traced_method.program(width=1, log=None).compiled(careful=True), engine.start(batch)
    shared = traced_method.shared(prepared, batch.options.steps)
    with working():
        span = np.zeros(1, np.int64), np.int64(steps)
        arguments = jax.device_put((traced_method.arrays, shared, lanes.x[0], *span, lanes, None))

    def run() -> np.ndarray:
        with working():
            return np.asarray(program(*arguments)[0].x)[0]  # The copy to the host waits for the work to finish.

    run()
    return run


def seconds(run: Callable[[], object]) -> float:
    """The fastest of 3 to 25 timings, since noise only ever adds time."""
    times = timeit.repeat(run, number=1, repeat=3)
    return min(times + timeit.repeat(run, number=1, repeat=min(int(_LONG_ENOUGH / min(times)), 22)))
