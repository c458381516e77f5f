"""`gb.verify`: holds one method to the laws of every optimiser, to its claims, and to a reference."""

from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from gdbench import penalties
from gdbench._checks.options import Options
from gdbench._core.method import Claims, HostMethod, Method
from gdbench._core.oracle import Skip
from gdbench._core.outcomes import Status, Verdict
from gdbench._core.problem import Problem
from gdbench._core.settings import grid
from gdbench._core.settings_text import describe
from gdbench._engine.engine import Engine
from gdbench._runner.execute import carry_out
from gdbench._runner.job import Call, Job
from gdbench._runner.resolve import as_method, at_textbook_step, claims_of, named_methods
from gdbench._runner.schedule import Schedule
from gdbench._store.store import Store
from gdbench._support.blas import one_blas_thread
from gdbench._verification.instances import Instance, Scope, Stage, on_minibatches, plan, with_penalties
from gdbench._verification.laws import LAWS, Finding
from gdbench._verification.likeness import Comparison, Likeness, Replay
from gdbench._verification.subjects import subject_of
from gdbench._verification.subjects.base import Subject
from gdbench._verification.verdict import PRECEDENCE, Evidence, Verification
from gdbench._verification.worst_cases import WorstCases, worst_cases_of
from gdbench.errors import InputError, unknown

_THREADS = 2


def verify(method: Any, *, claims: Claims | None = None, like: Any = None) -> Verification:
    """Checks the laws that every optimiser obeys, any claims on worst-case instances, and any likeness.

    It passes if no law is broken, every claim held somewhere and none was violated, and nothing crashed.

    Args:
        method: Anything that `gb.run` takes as a method. One with no learning rate meets its theorems at 1/β.
        claims: Replaces the method's own: a built-in method's name, a guarantee or its name, "scale_invariant",
            "layout_invariant" or "steady_step", or a list of these.
        like: Another method, whose every step this one must take.

    >>> import gdbench as gb
    >>> too_short = gb.methods.gd(gb.per_problem(lambda p: 0.999 / p.beta))
    >>> gb.verify(too_short, claims="gd").ok
    False
    """
    resolved = as_method(method, claims=claims)
    guarantees = claims_of(resolved).guarantees
    compared = None if like is None else _compared(resolved, as_method(like))
    subjects = [subject_of(each) for each in _grid_points(resolved)]
    scope = Scope(guarantees, resolved.lacks_rate, isinstance(resolved, HostMethod))
    with closing(Engine()) as engine, one_blas_thread(), Schedule(_THREADS, engine.cancelled) as schedule:
        worst_cases = schedule.jobs.submit(worst_cases_of, _grid_points(resolved))
        trials = [schedule.jobs.submit(_try_laws, schedule, subject) for subject in subjects]
        likeness = None if compared is None else schedule.jobs.submit(_likeness, *compared)
        store, instances = _run_instances(engine, resolved, scope, worst_cases)
        findings = _worst_findings([trial.result() for trial in trials], subjects)
        sources = (_source_of("method", method, claims), _source_of("like", like, None))
        alike = None if likeness is None else likeness.result()
        evidence = Evidence(instances, findings, alike, sources, worst_cases.result().proved)
    return Verification(store, resolved, evidence)


def replay(method: Any, like: Any, task: str) -> Replay:
    """Repeats one task on which `gb.verify(method, like=like)` compared two methods.

    Args:
        method: The method that was verified.
        like: Its reference.
        task: As a failure names it.

    >>> import gdbench as gb
    >>> ours, theirs, gradients = gb.replay(gb.methods.gd(0.1), gb.methods.gd(0.2), "ordinary gradients")
    >>> [round(float((x[0]["scalar"] - x[1]["scalar"]) / gradients[0]["scalar"]), 9) for x in (ours, theirs)]
    [0.1, 0.2]
    """
    try:
        with np.errstate(all="ignore"):
            comparison = Comparison(*_compared(as_method(method), as_method(like)))
            if task not in comparison.tasks:
                raise unknown("task", task, comparison.tasks)
            return comparison.replay(task)
    except Skip as skip:
        raise InputError(f"One of the two cannot run on {task}: it {skip}.") from None


def _grid_points(method: Method) -> list[Method]:
    return [replace(method, settings=settings) for settings in grid(method.settings)]


def _compared(*methods: Method) -> list[Subject]:
    subjects = []
    for method in methods:
        if len(grid(method.settings)) > 1:
            raise InputError(f"`like` compares two single methods, and {method.name or method.label} has a grid.")
        subjects.append(subject_of(method, frozenset(claim.name for claim in claims_of(method).guarantees)))
    return subjects


def _likeness(ours: Subject, theirs: Subject) -> Likeness:
    try:
        with np.errstate(all="ignore"):
            return Comparison(ours, theirs).likeness()
    except Skip as skip:
        return Likeness(Finding(Verdict.NOT_APPLICABLE, f"one of the two {skip}"))


def _try_laws(schedule: Schedule, subject: Subject) -> dict[str, Finding]:
    """The first law finds the pace at which the others are tried, side by side."""
    first, *others = LAWS.values()
    findings = {first.name: first.tried_on(subject)}
    running: dict[str, Future[Finding]] = {law.name: schedule.batches.submit(law.tried_on, subject) for law in others}
    return findings | {name: future.result() for name, future in running.items()}


def _worst_findings(trials: list[dict[str, Finding]], subjects: list[Subject]) -> dict[str, Finding]:
    """Over the points of a grid. A violation names its point."""
    worst = {}
    for name in LAWS:
        places = [PRECEDENCE.index(trial[name].verdict) for trial in trials]
        point = places.index(min(places))
        verdict, reason = trials[point][name]
        if len(trials) > 1 and verdict == Verdict.VIOLATED:
            reason = f"with {describe(dict(subjects[point].method.settings))}, {reason}"
        worst[name] = Finding(verdict, reason)
    return worst


def _run_instances(
    engine: Engine, method: Method, scope: Scope, worst_cases: Future[WorstCases]
) -> tuple[Store, dict[str, Instance]]:
    methods = named_methods([at_textbook_step(method) if method.lacks_rate else method])
    stores = []
    instances: dict[str, Instance] = {}

    def run(stages: list[Stage]) -> None:
        for stage in stages:
            call = Call(Options(stage.steps, 0.0, "gap", stage.dtype), stage.starts)
            stores.append(carry_out(engine, [instance.problem for instance in stage.instances], methods, call))
            instances.update((instance.problem.name, instance) for instance in stage.instances)

    run(plan(scope))
    if all(row.status == Status.SKIPPED for store in stores for part in store.selection for row in part.rows()):
        run(on_minibatches())
    run(worst_cases.result().stages)
    if any(claim.composite for claim in scope.guarantees) or _takes_penalty(engine, methods[0]):
        run(with_penalties())
    problems = {name: entry for store in stores for name, entry in store.manifest.problems.items()}
    selection = {part: runs for store in stores for part, runs in store.selection.items()}
    return Store(replace(stores[0].manifest, problems=problems), selection), instances


def _takes_penalty(engine: Engine, method: Method) -> bool:
    problem = Problem(lambda x: x @ x / 2, [2.0], beta=1, mu=0, penalty=penalties.l1(1))
    job = Job(engine, Call(Options(1, 0.0, None, "float64"), 1), problem, method)
    return any(group.failure is None for group in job.groups(job.points))


def _source_of(variable: str, method: Any, claims: Claims | None) -> str:
    """A line of Python that defines the variable."""
    given = repr(method) if isinstance(method, str) else variable
    if isinstance(claims, str) or (isinstance(claims, list) and all(isinstance(claim, str) for claim in claims)):
        return f"{variable} = gb.as_method({given}, claims={claims!r})"
    if isinstance(method, str):
        return f"{variable} = {given}"
    return f"# `{variable}` is the one that was given to gb.verify."
