"""Groups a grid of settings by the program that each needs, and fingerprints those programs."""

import functools
import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import jax

from gdbench._core.method import Settings, describe
from gdbench._core.oracle import Skip
from gdbench._engine.batch import Batch, Engine, identity
from gdbench._store.provenance import versions
from gdbench._tracing.fingerprint import fingerprint
from gdbench.errors import one_line
from gdbench.guarantees import GUARANTEES


class SettingsGroup(NamedTuple):
    """Settings that differ only in traced floats, and so share one program.

    `places` gives each one's position in its grid and its label. `failure` is a status and a reason, if there is no
    program. `read` names the constants that the method asked for.
    """

    batch: Batch
    places: Sequence[tuple[int, str]]
    failure: tuple[str, str] | None = None
    random: bool = False
    read: frozenset[str] = frozenset()


def variants(engine: Engine, template: Batch, grid: Sequence[Settings]) -> list[SettingsGroup]:
    """A method that cannot take its floats traced gets only its rate traced, and failing that nothing."""
    seen: Counter[str] = Counter()
    pending = []
    for index, settings in enumerate(grid):
        seen[label := describe(settings)] += 1
        pending.append((settings, (index, label if seen[label] == 1 else describe(settings | {"#": seen[label]}))))
    found, rate = [], template.method.tune or "learning_rate"
    attempts: list[Callable[[str], bool]] = [lambda _: True, lambda name: name == rate, lambda _: False]
    for traceable in attempts:
        groups = defaultdict(list)
        for settings, place in pending:
            traced = tuple(name for name, value in settings.items() if isinstance(value, float) and traceable(name))
            fixed = {name: value for name, value in settings.items() if name not in traced}
            groups[traced, identity(fixed)].append((settings, place))
        pending = []
        for (traced, _), members in groups.items():
            batch = replace(template, traced=traced, settings=[settings for settings, _ in members])
            variant = _traced(engine, SettingsGroup(batch, [place for _, place in members]))
            if variant.failure and variant.failure[0] == "error" and traced:
                pending += members
            else:
                found.append(variant)
    return found


def _traced(engine: Engine, variant: SettingsGroup) -> SettingsGroup:
    try:
        traced_method = engine.traced_method(variant.batch)
    except Skip as skip:
        return variant._replace(failure=("skipped", str(skip)))
    except Exception as error:
        return variant._replace(failure=("error", one_line(error)))
    random = traced_method.random or variant.batch.problem.start is not None
    return variant._replace(random=random, read=frozenset(traced_method.read))


@functools.cache
def environment() -> str:
    """Changes with gdbench's own source, the libraries that compute, and the device."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    return fingerprint(digest, versions(), jax.devices()[0].device_kind)


def code(engine: Engine, variant: SettingsGroup) -> str:
    """Which variant it is, a hyphen, and a hash of all that it computes with. "" if its runs cannot be reused."""
    batch = variant.batch
    if variant.failure:
        return ""
    prepared, traced_method = engine.prepared(batch.problem, batch.options.dtype), engine.traced_method(batch)
    # What a callback, a batching rule or a user's own guarantee does is in no program text.
    if prepared.opaque or not traced_method.fingerprint or any(GUARANTEES.get(c.name) is not c for c in batch.claims):
        return ""
    claims = ([claim.name for claim in batch.claims], batch.textbook)
    computed = fingerprint(prepared.fingerprint, traced_method.fingerprint, claims)
    return f"{fingerprint(describe(batch.fixed), batch.traced, batch.options.dtype, environment())[:8]}-{computed}"


def edited(old: str, new: str) -> bool:
    """Whether two codes are of one variant, before and after a change to what it computes."""
    return old != new and old.partition("-")[0] == new.partition("-")[0] != ""
