"""`gb.run`: checks its arguments, and turns names into problems and methods."""

import os
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, InstanceOf, StrictBool

from gdbench._checks.options import Options
from gdbench._core.measures import Measure
from gdbench._engine.engine import Engine
from gdbench._runner import workers
from gdbench._runner.execute import carry_out
from gdbench._runner.job import Call
from gdbench._runner.resolve import as_method, as_problem, listed, named_methods, named_problems
from gdbench._support.validation import MAX_RUNS, MAX_STEPS, Count, NonNegative, validated
from gdbench._tracing.precision import DType
from gdbench.errors import InputError
from gdbench.results import Results

Steps = Annotated[Count, Field(le=MAX_STEPS)]
Seeds = Annotated[Count, Field(le=MAX_RUNS)]


@validated
def run(
    problems: Any,
    methods: Any,
    *,
    steps: Steps = 1000,
    tolerance: NonNegative = 1e-8,
    measure: Measure | None = None,
    seeds: Seeds = 1,
    dtype: DType = "float64",
    out: str | InstanceOf[os.PathLike] | None = None,  # type: ignore[type-arg]
    executor: InstanceOf[Executor] | None = None,
    timing: StrictBool = False,
    progress: Callable[[float], None] | None = None,
) -> Results:
    """Runs every method on every problem, and checks every step.

    Args:
        problems: A `Problem` or an instance's name, or several.
        methods: A name, a `Method`, or an optax transformation or factory, or several.
        steps: The most steps that a run may take.
        tolerance: A run stops when its measure falls to this. 0 never stops early.
        measure: "gap" is (f − f*)/(f₀ − f*) and "gradient" is ‖g‖/‖g₀‖. By default, the gap where f* is known.
        seeds: How many. A seed picks the start and any noise, and is the same for every method.
        dtype: "float64" or "float32".
        out: A folder to save to as the work finishes. An existing results folder is continued.
        executor: Runs the batches elsewhere, such as on a dask cluster.
        timing: Also times each final run alone, without the recorder.
        progress: Is called with the share of the work that is done.

    >>> import gdbench as gb
    >>> results = gb.run("boyd", ["gd", "cg"])
    >>> results.runs[["method", "status", "steps"]].values.tolist()
    [['gd', 'converged', 87], ['cg', 'converged', 2]]
    """
    problems = named_problems([as_problem(problem) for problem in listed(problems)])
    methods = named_methods([as_method(method) for method in listed(methods)])
    if not problems:
        raise InputError("There is nothing to run: no problems were given.")
    if not methods:
        raise InputError("There is nothing to run: no methods were given.")
    workers.check_executor(executor)
    call = Call(Options(steps, tolerance, measure, dtype), seeds, executor, timing, progress)
    folder = None if out is None else Path(out).absolute()
    with closing(Engine()) as engine:
        return Results(carry_out(engine, problems, methods, call, folder))
