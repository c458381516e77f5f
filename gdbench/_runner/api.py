"""`gb.run`: checks the request, plans the work, and gathers the results."""

import os
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import jax
from pydantic import Field, InstanceOf, StrictBool
from threadpoolctl import threadpool_limits

from gdbench._checks.curvature_probe import PROBE, PROBE_STATEMENT, survey
from gdbench._checks.history import kept_rows
from gdbench._checks.options import Options
from gdbench._checks.prepared import PreparedProblem
from gdbench._checks.second_look import SECOND_LOOK, SECOND_LOOK_STATEMENT
from gdbench._core.measures import Measure
from gdbench._core.method import Method
from gdbench._core.problem import Problem
from gdbench._engine.batch import Engine
from gdbench._runner import workers
from gdbench._runner.job import Job, RunContext
from gdbench._runner.resolve import as_method, as_problem, claims_of, listed, named_methods, named_problems
from gdbench._runner.settings_groups import environment
from gdbench._store.folder import Store
from gdbench._store.provenance import provenance
from gdbench._support.validation import MAX_RUNS, MAX_STEPS, Count, NonNegative, require_memory, validated
from gdbench._tracing.fingerprint import fingerprint
from gdbench._tracing.precision import DType
from gdbench.errors import InputError
from gdbench.guarantees import AUDITS, GUARANTEES, HEADLINE
from gdbench.results import Results

Steps = Annotated[Count, Field(le=MAX_STEPS)]
Seeds = Annotated[Count, Field(le=MAX_RUNS)]

_BYTES_PER_ROW = 64
_VECTORS_PER_RUN = 64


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
        out: A folder to save to as the work finishes. An existing results folder is continued.
        executor: Runs the batches elsewhere, such as on a dask cluster.
        timing: Also times each final run alone, without the recorder.
        progress: Is called with the share of the work that is done.
    """
    problems = named_problems([as_problem(problem) for problem in listed(problems)])
    methods = named_methods([as_method(method) for method in listed(methods)])
    if not problems or not methods:
        raise InputError(f"There is nothing to run: no {'methods' if problems else 'problems'} were given.")
    workers.check_executor(executor)
    options, folder = Options(steps, tolerance, measure, dtype), None if out is None else Path(out)
    with closing(Engine()) as engine:
        return Results(carry_out(engine, problems, methods, options, seeds, folder, executor, timing, progress))


def carry_out(
    engine: Engine,
    problems: list[Problem],
    methods: list[Method],
    options: Options,
    seeds: int,
    folder: Path | None = None,
    executor: Executor | None = None,
    timing: bool = False,
    progress: Callable[[float], None] | None = None,
) -> Store:
    """`run` on arguments that have been checked. Calls that share an engine share what it has traced."""
    for problem in problems:
        require_memory(8 * _VECTORS_PER_RUN * problem.dim, f"One run of {problem.name}", "Use a smaller problem.")
    shares = [0.0]

    def advance(share: float) -> None:
        shares.append(share)
        if progress is not None:
            progress(sum(shares) / (len(problems) * len(methods)))

    threads = workers.thread_count(executor)
    # NumPy's idle threads spin on cores that XLA needs.
    with (
        threadpool_limits(1, "blas"),
        ThreadPoolExecutor(threads) as pool,
        ThreadPoolExecutor(threads) as planners,
    ):
        prepared_problems = list(pool.map(lambda problem: engine.prepared(problem, options.dtype), problems))
        for prepared in prepared_problems:
            options.goal_on(prepared)
        names, alone = {problem.name for problem in problems}, len(problems) * len(methods) == 1
        shapes = Counter(prepared.shape for prepared in prepared_problems)
        session = RunContext(engine, Store(), options, seeds, executor, pool, advance, timing, names, shapes, alone)
        # Spreading every problem and every method through the queue lets Python's work overlap XLA's.
        # It starts with the dearest problem and the last method, which is the likeliest to have been edited.
        dearest = sorted(prepared_problems, key=lambda prepared: -prepared.arithmetic)
        pairs = [
            Job(session, prepared.problem, methods[(place - turn - 1) % len(methods)])
            for turn in range(len(methods))
            for place, prepared in enumerate(dearest)
        ]
        _check_size(pairs, options.steps, saved=folder is not None)
        with Store.writing(folder) as session.store:
            entries = _describe(session, prepared_problems, methods)
            try:
                running = [planners.submit(pair.run) for pair in pairs]
                session.store.manifest["problems"] |= {name: entry.result() for name, entry in entries.items()}
                session.store.save_manifest(complete=False)
                session.described.set_result(session.store.manifest["problems"])
                for future in as_completed(running):
                    future.result()
            except BaseException:  # After Ctrl-C or a full disk, no thread may write once the lock is gone.
                engine.cancelled.set()
                session.described.cancel()
                planners.shutdown(cancel_futures=True)
                pool.shutdown(cancel_futures=True)
                raise
            session.store.manifest["seconds"] |= {key: time for pair in pairs for key, time in pair.timings()}
            session.store.manifest["requested"] = sum(pair.made for pair in pairs)
            session.store.save_manifest(complete=True)
            session.store.hold()
    return session.store


def _check_size(pairs: list[Job], steps: int, saved: bool) -> None:
    runs = sum(pair.planned_runs for pair in pairs)
    if runs > MAX_RUNS:
        raise InputError(f"This asks for {runs:,} runs, and the limit is {MAX_RUNS:,}. Use fewer settings or seeds.")
    if not saved:
        size = sum(pair.planned_runs * (kept_rows(steps) * _BYTES_PER_ROW + 8 * pair.problem.dim) for pair in pairs)
        require_memory(size, f"Keeping {runs:,} runs", "Pass `out`, so that they go to disk as they finish.")


def _describe(
    session: RunContext, prepared_problems: list[PreparedProblem], methods: list[Method]
) -> dict[str, Future[dict[str, Any]]]:
    """Brings the manifest up to date, and drops the runs of any problem that has changed.

    The problems' own entries take longer, so they are returned while still being made.
    """
    store, manifest = session.store, session.store.manifest
    requested = {method.name for method in methods}
    marks = {
        s.problem.name: {"fingerprint": fingerprint(s.fingerprint, s.problem.start_at(0)), "code": environment()}
        for s in prepared_problems
        if store.folder is not None
    }

    def entry(prepared: PreparedProblem) -> dict[str, Any]:
        if store.folder is None:
            return session.engine.shared((survey, prepared), lambda: survey(prepared))
        old, new = manifest["problems"].get(prepared.problem.name, {}), marks[prepared.problem.name]
        return old if not prepared.opaque and new.items() <= old.items() else survey(prepared) | new

    changed = {
        name
        for name, old in manifest["problems"].items()
        if name in marks and old.get("fingerprint") != marks[name]["fingerprint"]
    }
    outdated = [pair for pair in store.pairs() if pair[0] in changed]
    for problem, method in outdated:
        if method not in requested:
            raise InputError(
                f"{store.folder} has runs of {method} on an earlier version of {problem}, which would be out of date. "
                f"Run {method} too, or choose another folder."
            )
    if outdated:
        store.save_manifest(complete=False)
    for pair in outdated:
        store.discard(pair, lambda _: True)
    claims = [claim for method in methods for claim in claims_of(method)[0]]
    guarantees = (*(GUARANTEES[name] for name in HEADLINE), *claims, *AUDITS)
    manifest["methods"] |= {method.name: {"tuned": method.tune if method.tuned else None} for method in methods}
    manifest["guarantees"] |= {g.name: {"statement": g.statement, "hypotheses": g.hypotheses} for g in guarantees}
    manifest["guarantees"][PROBE] = {"statement": PROBE_STATEMENT, "hypotheses": "a bound on the curvature"}
    manifest["guarantees"][SECOND_LOOK] = {"statement": SECOND_LOOK_STATEMENT, "hypotheses": "a declared constant"}
    manifest["provenance"] = provenance(jax.devices()[0].device_kind, session.options.dtype)
    store.save_manifest(complete=False)
    return {prepared.problem.name: session.pool.submit(entry, prepared) for prepared in prepared_problems}
