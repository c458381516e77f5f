"""`gb.run`: checks its arguments, and turns names into problems and methods."""

import os
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, InstanceOf, StrictBool

from gdbench._checks.options import DEFAULT_STEPS, Options
from gdbench._engine.engine import Engine
from gdbench._runner import tuning, workers
from gdbench._runner.execute import carry_out
from gdbench._runner.job import Call
from gdbench._runner.resolve import as_method, as_problem, listed, named_methods, named_problems
from gdbench._support.validation import MAX_RUNS, MAX_STEPS, Count, NonNegative, Positive, validated
from gdbench._tracing.precision import DType
from gdbench.errors import InputError
from gdbench.results import Results

Steps = Annotated[Count, Field(le=MAX_STEPS)]
Trials = Annotated[Count, Field(le=1000)]
Seeds = Annotated[Count, Field(le=MAX_RUNS)]


@validated
def run(
    problems: Any,
    methods: Any,
    *,
    steps: Steps | None = None,
    passes: Positive | None = None,
    tolerance: NonNegative = 1e-8,
    measure: str | None = None,
    record_every: Count | None = None,
    seeds: Seeds = 1,
    trials: Trials | None = None,
    dtype: DType = "float64",
    out: str | InstanceOf[os.PathLike] | None = None,
    executor: InstanceOf[Executor] | None = None,
    timing: StrictBool = False,
    progress: Callable[[float], None] | None = None,
) -> Results:
    """Runs every method on every problem, and checks every step.

    Args:
        problems: A `Problem` or an instance's name, or several.
        methods: Anything that `gb.as_method` takes, such as a name, an optax factory or a PyTorch class, or several.
        steps: The most steps that a run may take: 1,000, unless `passes` is given.
        passes: The most that a run may cost, in passes over the data.
        tolerance: A run stops when its measure falls to this. 0 never stops early.
        measure: "gap" is (f − f*)/(f₀ − f*) and "gradient" is ‖g‖/‖g₀‖. By default, the gap where f* is known.
            "held_out", "accuracy" or a monitor's name ranks and tunes the methods by that at the end of the budget.
        record_every: The steps between rows of `results.steps`. On minibatches only those evaluate all the data.
        seeds: How many. A seed picks the start and any noise, and is the same for every method.
        trials: How many settings each tuned method tries: 16, or 32 if any method has a `gb.tune` setting.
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
    options = Options(
        steps or DEFAULT_STEPS, tolerance, measure, dtype, passes, steps if passes else None, record_every
    )
    usual_trials = tuning.JOINT_TRIALS if any(method.ranges for method in methods) else tuning.TRIALS
    call = Call(options, seeds, executor, timing, progress, trials or usual_trials)
    folder = None if out is None else Path(out).absolute()
    with closing(Engine()) as engine:
        return Results(carry_out(engine, problems, methods, call, folder))
