"""Completes what the engine recorded for a batch into the rows that are stored."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gdbench._checks.curvature_probe import PROBE
from gdbench._checks.second_look import second_look
from gdbench._core.method import Method
from gdbench._core.oracle import PENALTY
from gdbench._core.outcomes import CheckKind, Verdict
from gdbench._core.records import BatchResult, CheckBlock, ProbeResult
from gdbench._core.settings import Settings
from gdbench._engine.batch import Batch
from gdbench._engine.engine import Engine
from gdbench._engine.timing import Replayer
from gdbench._runner.plan import PlannedRun
from gdbench._store.schema import RunRow
from gdbench.guarantees import HEADLINE

_HANDED = ("beta", "mu", "pl", "f_star", "x_star")


class Labels(NamedTuple):
    """What the rows of a batch say besides their outcomes. `read` names the constants that the method was handed."""

    read: frozenset[str]
    note: str
    code: str
    conditions: str


def run_rows(
    engine: Engine, batch: Batch, result: BatchResult, planned: Sequence[PlannedRun], labels: Labels
) -> list[RunRow]:
    options = batch.options
    prepared = engine.prepared(batch.problem, options.dtype)
    goal = options.goal_on(prepared)
    claims = ", ".join(claim.name for claim in batch.claims)
    knows = ""
    if result.checks:
        knows = ", ".join(name for name in _HANDED if name in labels.read | result.read)
    rows = []
    for number, (run, outcome) in enumerate(zip(planned, result.outcomes, strict=True)):
        row = RunRow(
            run=number,
            problem=batch.problem.name,
            method=batch.method.name,
            settings=run.label,
            seed=run.seed,
            role=run.role,
            note=labels.note,
            learning_rate=_rate(batch.method, run.point.settings),
            measure=options.measure or goal.measure,
            solved_by=goal.solved_by,
            claims=claims,
            knows=knows,
            dtype=options.dtype,
            budget=options.steps,
            tolerance=options.tolerance,
            f_star=prepared.declared.f_star,
            fraction=prepared.fraction,
            allowance=options.allowance(prepared.fraction),
            by_passes=options.passes is not None,
            must_stay=batch.problem.stochastic,
            tuned=batch.method.tuned,
            versions=result.versions,
            order=run.point.order,
            code=labels.code,
            conditions=labels.conditions,
            fingerprint=run.fingerprint,
            **outcome._asdict(),
        )
        rows.append(row)
    return rows


def _rate(method: Method, settings: Settings) -> float | None:
    rate = settings.get(method.tune or "learning_rate", settings.get("step"))
    return rate if isinstance(rate, int | float) else None


def all_checks(
    engine: Engine, batch: Batch, result: BatchResult, read: frozenset[str], probe: ProbeResult
) -> list[CheckBlock]:
    """The claims, the well-known guarantees that were not claimed, and the audits."""
    if not result.checks:
        return [*_unchecked_claims(batch, result), *_unclaimed(batch)]
    claims = [_resting_on(read, block) for block in result.checks if block.kind == CheckKind.CLAIM]
    audits = [block for block in result.checks if block.kind == CheckKind.AUDIT]
    checks = [*claims, *_unclaimed(batch), *audits, _probe_block(probe, len(batch.seeds))]
    if batch.problem.stochastic:  # Its one claim has an audit on the very same points.
        return checks
    prepared = engine.prepared(batch.problem, batch.options.dtype)
    return checks + second_look(prepared, checks, batch.seeds, Replayer(engine, batch))


def _resting_on(read: frozenset[str], claim: CheckBlock) -> CheckBlock:
    """A claim also rests on whatever the method was told."""
    claim = replace(claim, constants=claim.constants | read - {PENALTY})
    if read & {"f_star", "x_star"}:  # Nothing says how much a method makes of an error in these.
        return replace(claim, f_star_error=0.0)
    return claim


def _unchecked_claims(batch: Batch, result: BatchResult) -> Iterator[CheckBlock]:
    runs = np.arange(len(batch.seeds))
    reason = f"it did not run: {result.outcomes[0].reason}"
    for claim in batch.claims:
        yield CheckBlock(runs, claim.name, CheckKind.CLAIM, Verdict.NOT_APPLICABLE, reason)


def _unclaimed(batch: Batch) -> Iterator[CheckBlock]:
    runs = np.arange(len(batch.seeds))
    claimed = {claim.name for claim in batch.claims}
    reason = f"{batch.method.name} does not claim it"
    for name in HEADLINE:
        if name not in claimed:
            yield CheckBlock(runs, name, CheckKind.UNCLAIMED, Verdict.NOT_APPLICABLE, reason)


def _probe_block(probe: ProbeResult, runs: int) -> CheckBlock:
    return CheckBlock(
        run=np.arange(runs),
        guarantee=PROBE,
        kind=CheckKind.AUDIT,
        verdict=probe.verdict,
        reason=probe.reason,
        held=int(probe.verdict == Verdict.HELD),
        unresolved=int(probe.verdict == Verdict.UNRESOLVED),
        violated=int(probe.verdict == Verdict.VIOLATED),
        constants=frozenset([probe.constants] if probe.constants else []),
        evidence=probe.evidence,
        curvature_error=np.nan if probe.curvature_error is None else probe.curvature_error,
    )
