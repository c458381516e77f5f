"""Carries out a checked call: plans it whole, sets it beside what its folder holds, runs its jobs, and commits."""

import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, as_completed
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from gdbench._checks.batch_descent import batch_curvature
from gdbench._checks.curvature_probe import PROBE, PROBE_STATEMENT, describe
from gdbench._checks.prepared import PreparedProblem
from gdbench._checks.second_look import SECOND_LOOK, SECOND_LOOK_STATEMENT
from gdbench._core.method import Method
from gdbench._core.problem import Problem
from gdbench._core.records import ProblemEntry
from gdbench._engine.engine import Engine
from gdbench._runner import plan, reuse, workers
from gdbench._runner.environment import environment, provenance
from gdbench._runner.job import Call, Job, JobRunner, RunContext
from gdbench._runner.resolve import claims_of
from gdbench._runner.reuse import Changes, Request
from gdbench._runner.schedule import Schedule
from gdbench._runner.source import source_digest
from gdbench._store.manifest import GuaranteeEntry, Manifest, MethodEntry
from gdbench._store.part import Part
from gdbench._store.schema import RUNS, Pair
from gdbench._store.store import Store, StoredRun, selection_of
from gdbench._store.transaction import Transaction, transaction_on
from gdbench._support.blas import one_blas_thread
from gdbench._support.machine import require_memory
from gdbench._tracing.fingerprint import fingerprint
from gdbench._tracing.user_settings import device_memory, without_debugging_aids
from gdbench.errors import InputError, one_line
from gdbench.guarantees import AUDITS, GUARANTEES, HEADLINE

_VECTORS_PER_RUN = 64


class _Review(NamedTuple):
    """`requests` has the pairs of the call that already have runs."""

    changes: Changes
    requests: dict[Pair, Request]


def carry_out(
    engine: Engine, problems: Sequence[Problem], methods: Sequence[Method], call: Call, folder: Path | None = None
) -> Store:
    """Calls that share an engine share what it has traced."""
    for problem in problems:
        size = 8 * _VECTORS_PER_RUN * problem.dim
        require_memory(size, f"One run of {problem.name}", "Use a smaller problem.", device_memory())
    threads = workers.thread_count(call.executor)
    with without_debugging_aids(), one_blas_thread(), Schedule(threads, engine.cancelled) as schedule:
        prepared = list(schedule.batches.map(partial(_prepared, engine, schedule, call), problems))
        dearest_first = sorted(prepared, key=lambda each: -each.arithmetic)
        jobs = [Job(engine, call, each.problem, method) for each, method in plan.job_order(dearest_first, methods)]
        plan.check_size([job.size for job in jobs], saved=folder is not None)
        if call.executor is not None:
            for job in jobs[: max(len(problems), len(methods))]:  # These have every problem and every method.
                workers.packed(job.template)
        sources = {method.name: source_digest(method) if folder else "" for method in methods}
        with transaction_on(folder, {job.pair for job in jobs}) as transaction:
            code = environment() if folder else ""
            entry = partial(_problem_entry, engine, transaction, code)
            context = RunContext(
                call=call,
                engine=engine,
                schedule=schedule,
                transaction=transaction,
                conditions=fingerprint(call.options, code),
                signatures=Counter(each.signature for each in prepared),
                alone=len(jobs) == 1,
                advance=_progress_of(call, len(jobs)),
                problems={each.problem.name: schedule.batches.submit(entry, each) for each in prepared},
            )
            try:
                return _run_jobs(context, jobs, methods, sources)
            finally:
                context.approved.cancel()


def _prepared(engine: Engine, schedule: Schedule, call: Call, problem: Problem) -> PreparedProblem:
    """Raises an InputError if the problem cannot be run."""
    try:
        with schedule.busy_with(f"the loss of {problem.name}"):
            prepared = engine.prepared(problem, call.options.dtype)
    except (RuntimeError, MemoryError) as error:
        raise InputError(f"{problem.name}: the loss cannot be evaluated at x0 ({one_line(error)}).") from error
    call.options.goal_on(prepared)
    return prepared


def _progress_of(call: Call, jobs: int) -> Callable[[float], None]:
    shares = []

    def advance(share: float) -> None:
        if call.progress is not None:
            shares.append(share)
            call.progress(sum(shares) / jobs)

    return advance


def _problem_entry(engine: Engine, transaction: Transaction, code: str, prepared: PreparedProblem) -> ProblemEntry:
    if transaction.folder is None:
        return engine.cache.get((describe, prepared), lambda: describe(prepared))
    problem = prepared.problem
    old = transaction.manifest.problems.get(problem.name)
    code = fingerprint(code, problem.family, dict(problem.parameters), problem.spectrum, problem.sources, problem.notes)
    if old is not None and not prepared.opaque and (old.fingerprint, old.code) == (prepared.fingerprint, code):
        return old
    return replace(describe(prepared), fingerprint=prepared.fingerprint, code=code)


def _run_jobs(context: RunContext, jobs: Sequence[Job], methods: Sequence[Method], sources: Mapping[str, str]) -> Store:
    transaction = context.transaction
    # The jobs start at once, but can save nothing until the call is approved.
    runners = [JobRunner(context, job) for job in jobs]
    running = {context.schedule.jobs.submit(runner.run): job.pair for runner, job in zip(runners, jobs, strict=True)}
    review = _review(context, jobs, sources)
    transaction.warn_of_damage()

    manifest = _described(context, methods, sources)
    at_once = frozenset(pair for pair in running.values() if pair not in review.requests)
    at_once = frozenset(pair for pair in at_once if not review.changes.affect(pair))
    transaction.describe_meanwhile(_meanwhile(transaction.manifest, manifest, at_once))
    context.approved.set_result(at_once)

    outcome = _gather(transaction, running, review)
    timings = {run: time for runner in runners for run, time in runner.timings()}
    seconds = _of_selected(manifest.seconds | timings, outcome.selection)
    manifest = replace(manifest, complete=True, requested=outcome.requested, seconds=seconds)
    if not outcome.crashed:
        return transaction.commit(manifest, outcome.selection)
    problem, method = min(outcome.crashed)
    warnings.warn(f"{method} crashed on {problem}, so no run in {transaction.folder} was replaced.", stacklevel=2)
    return Store(manifest, outcome.selection, transaction.folder)


def _review(context: RunContext, jobs: Sequence[Job], sources: Mapping[str, str]) -> _Review:
    """Finds what has changed since the stored runs were made, and refuses a call that would lose any."""
    transaction = context.transaction
    old = transaction.manifest
    fingerprints = {job.pair[0]: job.prepared for job in jobs}
    touched = [pair for pair in transaction.pairs() if pair[0] in fingerprints or pair[1] in sources]
    stored = {pair: [run.row for run in transaction.stored(pair)] for pair in touched}
    requests = {}
    for job in jobs:
        if job.pair in stored:
            requests[job.pair] = job.request(context.conditions)

    problems = set()
    for name in fingerprints.keys() & {problem for problem, _ in stored}:
        if old.problems[name].fingerprint != fingerprints[name].fingerprint:
            problems.add(name)
    methods = set()
    for name in sources.keys() & {method for _, method in stored}:
        if reuse.is_edited(name, old.methods[name].source != sources[name], stored, requests):
            methods.add(name)
    changes = Changes(frozenset(problems), frozenset(methods))
    reuse.refuse_losses(str(transaction.folder), stored, requests, changes)
    return _Review(changes, requests)


def _described(context: RunContext, methods: Sequence[Method], sources: Mapping[str, str]) -> Manifest:
    """The folder's manifest, with this call's problems, methods and guarantees."""
    old = context.transaction.manifest
    problems = {name: entry.result() for name, entry in context.problems.items()}
    entries = {}
    guarantees = [GUARANTEES[name] for name in HEADLINE]
    for method in methods:
        entries[method.name] = MethodEntry(", ".join(method.searched) or None, sources[method.name], method.featured)
        guarantees += claims_of(method)[0]
    statements = {
        each.name: GuaranteeEntry(each.statement, each.hypotheses) for each in (*guarantees, *AUDITS, batch_curvature)
    }
    statements[PROBE] = GuaranteeEntry(PROBE_STATEMENT, "a bound on the curvature")
    statements[SECOND_LOOK] = GuaranteeEntry(SECOND_LOOK_STATEMENT, "a declared constant")
    return replace(
        old,
        problems=old.problems | problems,
        methods=old.methods | entries,
        guarantees=old.guarantees | statements,
        provenance=provenance(context.call.options.dtype),
    )


def _meanwhile(old: Manifest, new: Manifest, at_once: frozenset[Pair]) -> Manifest:
    """The old manifest, with the entries that the runs which count at once need."""
    problems = {problem for problem, _ in at_once}
    methods = {method for _, method in at_once}
    return replace(
        old,
        problems=old.problems | {name: entry for name, entry in new.problems.items() if name in problems},
        methods=old.methods | {name: entry for name, entry in new.methods.items() if name in methods},
        guarantees=new.guarantees | old.guarantees,
        provenance=old.provenance if old.provenance.date else new.provenance,
    )


class _Outcome(NamedTuple):
    """The runs that should count, how many the call asked for, and the pairs where a crash would replace one."""

    selection: dict[Part, frozenset[int]]
    requested: int
    crashed: list[Pair]


def _gather(transaction: Transaction, running: dict[Future[list[StoredRun]], Pair], review: _Review) -> _Outcome:
    selection = {}
    pairs = set(running.values())
    for part, numbers in transaction.selection.items():
        if part.pair not in pairs and not review.changes.affect(part.pair):
            selection[part] = numbers
    requested = 0
    crashed = []
    for future in as_completed(running):
        pair = running.pop(future)
        runs = future.result()
        requested += len(runs)
        if pair in review.requests:
            stored = transaction.stored(pair)
            current = [run.row for run in runs]
            rows = [run.row for run in stored]
            gives_way = reuse.superseded(rows, current, review.requests[pair], review.changes.affect(pair))
            if reuse.is_new_crash([row for row, gone in zip(rows, gives_way, strict=True) if gone], current):
                crashed.append(pair)
            runs = runs + [run for run, gone in zip(stored, gives_way, strict=True) if not gone]
        selection |= selection_of(runs)
    return _Outcome(selection, requested, crashed)


def _of_selected(seconds: dict[str, float], selection: dict[Part, frozenset[int]]) -> dict[str, float]:
    """The times of the runs that still count."""
    if not seconds:
        return {}
    selected: set[str] = set()
    for part, numbers in selection.items():
        runs = part.read(RUNS).select(["run", "fingerprint"]).to_pydict()
        selected.update(name for run, name in zip(*runs.values(), strict=True) if run in numbers)
    return {name: time for name, time in seconds.items() if name in selected}
