"""Groups a grid of settings by the program that each needs, and fingerprints those programs."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from typing import NamedTuple

from gdbench._core.oracle import Skip
from gdbench._core.outcomes import Status
from gdbench._core.records import Outcome
from gdbench._core.settings import Settings
from gdbench._core.settings_text import describe
from gdbench._engine.batch import Batch, identity
from gdbench._engine.engine import Engine
from gdbench._engine.host.method import TriedMethod
from gdbench._runner.plan import GridPoint
from gdbench._runner.reuse import Code
from gdbench._tracing.fingerprint import fingerprint
from gdbench.errors import one_line
from gdbench.guarantees import GUARANTEES


class SettingsGroup(NamedTuple):
    """Points of a grid that differ only in traced floats, and so share one program.

    `failure` is the outcome of its runs if there is no program. `random` says whether the seed changes a run, and
    `read` names the constants that the method asked for.
    """

    batch: Batch
    points: Sequence[GridPoint]
    failure: Outcome | None = None
    random: bool = False
    read: frozenset[str] = frozenset()


def settings_groups(engine: Engine, template: Batch, points: Sequence[GridPoint]) -> list[SettingsGroup]:
    """A method that cannot take its floats traced gets only its rate traced, and failing that nothing."""
    every_name = {name for point in points for name in point.settings}
    rate = template.method.tune or "learning_rate"
    groups = []
    for traceable in (every_name, {rate}, set()):
        retry: list[GridPoint] = []
        for group in _grouped(template, points, traceable):
            group = _traced(engine, group)
            has_crashed = group.failure is not None and group.failure.status == Status.ERROR
            if has_crashed and group.batch.traced:
                retry += group.points
            else:
                groups.append(group)
        points = retry
    return groups


def _grouped(template: Batch, points: Sequence[GridPoint], traceable: set[str]) -> list[SettingsGroup]:
    members = defaultdict(list)
    for point in points:
        traced = tuple(name for name, value in point.settings.items() if isinstance(value, float) and name in traceable)
        fixed: Settings = {name: value for name, value in point.settings.items() if name not in traced}
        members[traced, identity(fixed)].append(point)
    groups = []
    for (traced, _), alike in members.items():
        batch = replace(template, traced=traced, settings=[point.settings for point in alike])
        groups.append(SettingsGroup(batch, alike))
    return groups


def _traced(engine: Engine, group: SettingsGroup) -> SettingsGroup:
    try:
        method = engine.method(group.batch)
    except CancelledError:
        raise
    except Skip as skip:
        return group._replace(failure=Outcome(Status.SKIPPED, str(skip)))
    except Exception as error:
        return group._replace(failure=Outcome(Status.ERROR, one_line(error)))
    random = method.random or group.batch.problem.start is not None
    batch = replace(group.batch, options=group.batch.options.at_cost(method.passes_per_step))
    if isinstance(method, TriedMethod):
        batch = replace(batch, horizon=batch.options.at_cost(method.usual_passes).steps)
    return group._replace(batch=batch, random=random, read=frozenset(method.read))


def code_of(engine: Engine, group: SettingsGroup) -> Code | None:
    """None if its runs cannot be reused, since no program shows what Python code, in any form, does."""
    if group.failure is not None:
        return None
    batch = group.batch
    prepared = engine.prepared(batch.problem, batch.options.dtype)
    method = engine.method(batch)
    has_own_claims = any(GUARANTEES.get(claim.name) is not claim for claim in batch.claims)
    if prepared.opaque or not method.fingerprint or has_own_claims:
        return None
    slot = fingerprint(prepared.fingerprint, describe(batch.fixed), batch.traced)
    program = fingerprint(method.fingerprint, [claim.name for claim in batch.claims], batch.textbook)
    return Code(slot, program)
