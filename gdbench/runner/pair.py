"""The work of one method on one problem: planning its batches, reusing what is stored, and tuning."""

import functools
import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from gdbench.engine.batch import Batch, Engine, Record, batch_size, failed, identity, tile_width
from gdbench.engine.options import Options
from gdbench.engine.subject import fingerprint
from gdbench.engine.survey import PROBE
from gdbench.engine.tally import check_rows
from gdbench.engine.timing import bare_run, seconds
from gdbench.errors import one_line
from gdbench.guarantees import GUARANTEES, HEADLINE
from gdbench.method import Method, Settings, describe
from gdbench.oracle import Skip
from gdbench.problem import Problem
from gdbench.registry import claims_of
from gdbench.runner import tuning, workers
from gdbench.runner.tuning import Row
from gdbench.store.folder import Store
from gdbench.store.part import Part
from gdbench.store.provenance import versions

_HANDED = ("beta", "mu", "pl", "f_star", "x_star")


@dataclass
class Session:
    """What the pairs of one call share. `pool` runs batches, and `advance` is told the share of a pair that is done."""

    engine: Engine
    store: Store
    options: Options
    seeds: int
    executor: Executor | None
    pool: Executor
    advance: Callable[[float], None]
    alone: bool


class Variant(NamedTuple):
    """Settings that differ only in traced floats, and so share one program. `failure` is set if there is none."""

    batch: Batch
    labels: list[tuple[int, str]]
    failure: tuple[str, str] | None = None
    random: bool = False
    code: str = ""
    size: int = 1


@functools.cache
def environment() -> str:
    """Changes with gdbench's own source, the libraries that compute, and the device."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    return fingerprint(digest, versions(), jax.devices()[0].device_kind)


class Pair:
    def __init__(self, session: Session, problem: Problem, method: Method) -> None:
        self._session, self.problem, self._method = session, problem, method
        self._subject = session.engine.subject(problem, session.options.dtype)
        self._name = (problem.name, method.name)
        self._claims, self._textbook = claims_of(method)
        self._read: set[str] = set()
        self._stored: dict[tuple[str, int, str], Row] = {}
        self._current: set[tuple[str, int, str]] = set()
        self._finals: list[tuple[Batch, list[tuple[Settings, Row]]]] = []
        self._skipped = ""
        try:
            self._grid = method.grid(problem, session.options.steps, self._read)
        except Skip as skip:
            self._grid, self._skipped = [{}], str(skip)

    @property
    def planned_runs(self) -> int:
        trials = tuning.FIRST_ROUND + tuning.LATER_ROUND * (tuning.ROUNDS - 1) if self._method.tuned else 0
        return len(self._grid) * (self._session.seeds + trials * tuning.TRIAL_SEEDS)

    def run(self) -> None:
        self._stored = {_key(row): row for row in self._session.store.rows(self._name)}
        if self._method.tuned and not self._skipped:
            for index, settings in enumerate(self._grid):
                self._tune(index, settings)
        else:
            for variant in self._variants(self._grid):
                seeds = self._seeds(variant, range(self._session.seeds))
                share = len(variant.labels) / len(self._grid)
                self._obtain(self._sized(variant, len(variant.labels) * len(seeds)), seeds, "final", share)
        # What an earlier tuning chose is stale unless this one chose it too, and so is a run that never started.
        self._session.store.discard(
            self._name, lambda row: _key(row) not in self._current and (row["tuned"] or not row["code"])
        )

    def _variants(self, grid: Sequence[Settings], first: int = 0) -> list[Variant]:
        """Groups the settings by program. Floats that the method cannot take traced are passed as they are."""
        seen: Counter[str] = Counter()
        pending: list[tuple[Settings, Any]] = []
        for index, settings in enumerate(grid, first):
            seen[label := describe(settings)] += 1
            pending.append((settings, (index, label if seen[label] == 1 else describe(settings | {"#": seen[label]}))))
        variants, rate = [], self._method.tune or "learning_rate"
        for attempt, traceable in enumerate((lambda _: True, lambda name: name == rate, lambda _: False)):
            groups = defaultdict(list)
            for settings, place in pending:
                traced = tuple(name for name, value in settings.items() if isinstance(value, float) and traceable(name))
                fixed = identity({name: value for name, value in settings.items() if name not in traced})
                groups[traced, fixed].append((settings, place))
            pending = []
            for (traced, _), members in groups.items():
                variant = self._variant(traced, *map(list, zip(*members, strict=True)))
                if variant.failure and variant.failure[0] == "error" and traced and attempt < 2:
                    pending += members
                else:
                    variants.append(variant)
        return variants

    def _variant(self, traced: tuple[str, ...], settings: list[Settings], labels: list[Any]) -> Variant:
        batch = Batch(
            self.problem,
            self._method,
            self._claims,
            self._textbook,
            self._session.options,
            traced,
            1,
            settings,
            [],
        )
        if self._skipped:
            return Variant(batch, labels, ("skipped", self._skipped))
        try:
            stepper = self._session.engine.stepper(batch)
        except Skip as skip:
            return Variant(batch, labels, ("skipped", str(skip)))
        except Exception as error:
            return Variant(batch, labels, ("error", one_line(error)))
        self._read |= stepper.read
        return Variant(batch, labels, random=stepper.random or self.problem.start is not None)

    def _sized(self, variant: Variant, runs: int) -> Variant:
        """Fixes the width, from the request alone: rounding depends on it, so a resume must not change it."""
        session, subject = self._session, self._subject
        # Two batches side by side keep two cores busier than XLA does with one.
        runs = -(-runs // 2) if session.alone and runs >= 16 else runs
        width = tile_width(subject, runs, session.options.tolerance > 0)
        size = min(batch_size(subject, width, session.options.steps), -(-runs // width) * width)
        variant = variant._replace(batch=replace(variant.batch, width=width), size=size)
        if variant.failure or session.store.folder is None:
            return variant
        stepper = session.engine.stepper(variant.batch)
        program = stepper.identity
        # What a callback or a user's own guarantee does is in no program text, so such runs are never reused.
        if subject.opaque or program.opaque or any(GUARANTEES.get(claim.name) is not claim for claim in self._claims):
            return variant
        claims = ([claim.name for claim in self._claims], self._textbook)
        code = fingerprint(environment(), subject.fingerprint, program.digest, stepper.arrays, claims)
        fixed = describe(
            {name: value for name, value in variant.batch.settings[0].items() if name not in variant.batch.traced}
        )
        mine = fingerprint(fixed, variant.batch.traced)[:8]
        return variant._replace(code=f"{mine}-{code}")

    def _seeds(self, variant: Variant, seeds: Sequence[int]) -> Sequence[int]:
        return seeds if variant.random or (variant.failure and self.problem.start is not None) else [0]

    def _tune(self, index: int, settings: Settings) -> None:
        name, session = self._method.tune, self._session
        assert name is not None
        rates = tuning.first_rates(
            self._subject, session.store.manifest["problems"][self.problem.name]["start_curvature"]
        )
        parts: list[Part] = []
        share = 1 / len(self._grid) / (tuning.ROUNDS + 1)
        # Trials use seeds that are never reported.
        trial_seeds = range(max(session.seeds, 1000), max(session.seeds, 1000) + tuning.TRIAL_SEEDS)

        def attempt(rates: list[float], role: str = "tuning", note: str = "") -> list[list[Row]]:
            found = {}
            for variant in self._variants([settings | {name: rate} for rate in rates]):
                variant = variant._replace(labels=[(index, label) for _, label in variant.labels])
                variant = self._sized(variant, tuning.LATER_ROUND * len(self._seeds(variant, trial_seeds)))
                seeds = self._seeds(variant, trial_seeds if role == "tuning" else range(session.seeds))
                rows = self._obtain(variant, seeds, role, share * len(variant.labels) / len(rates), note, parts.append)
                for place, each in enumerate(variant.batch.settings):
                    found[each[name]] = rows[place * len(seeds) : (place + 1) * len(seeds)]
            return [found[rate] for rate in rates]

        if self._variants([settings | {name: rates[0]}])[0].failure:
            share = 1 / len(self._grid)
            attempt(rates[:1], "final")
        else:
            best, at_edge = tuning.tune(rates, attempt)
            attempt([best], "final", f"the best {name} is at the edge of those tried" if at_edge else "")
        if parts:
            session.store.add(Part.joined(parts))

    def _obtain(
        self,
        variant: Variant,
        seeds: Sequence[int],
        role: str,
        share: float,
        note: str = "",
        keep: Callable[[Part], None] | None = None,
    ) -> list[Row]:
        """The runs of a variant at each seed: from the store where their fingerprints match, else computed."""
        session = self._session
        starts = {seed: fingerprint(self.problem.start_at(seed)) for seed in seeds} if variant.code else {}
        common = fingerprint(variant.code, session.options, role)
        planned: list[tuple[Settings, Row]] = [
            (settings, {"order": order, "settings": label, "seed": seed, "role": role, "code": variant.code})
            for settings, (order, label) in zip(variant.batch.settings, variant.labels, strict=True)
            for seed in seeds
        ]
        for _, row in planned:
            described = f"{common}{self._name}{_key(row)}{starts.get(row['seed'])}"
            row["fingerprint"] = hashlib.sha256(described.encode()).hexdigest()[:32]
        wanted = {_key(row): row["fingerprint"] for _, row in planned}

        def stale(row: Row) -> bool:
            if _key(row) in self._current:
                return False
            if _key(row) in wanted:
                return not variant.code or row["status"] == "error" or row["fingerprint"] != wanted[_key(row)]
            return bool(variant.code) and row["code"] != variant.code and row["code"][:8] == variant.code[:8]

        if outdated := {key for key, row in self._stored.items() if stale(row)}:
            session.store.discard(self._name, lambda row: _key(row) in outdated)
            self._stored = {key: row for key, row in self._stored.items() if key not in outdated}
        self._current |= wanted.keys()

        def compute(piece: list[tuple[Settings, Row]]) -> Part | None:
            missing = np.array([_key(row) not in self._stored for _, row in piece])
            part = None
            if missing.any():  # The whole batch runs even so, to round exactly as it would have from scratch.
                batch = replace(variant.batch, settings=[s for s, _ in piece], seeds=[row["seed"] for _, row in piece])
                part = self._part(batch, [row for _, row in piece], self._execute(variant, batch), variant.random, note)
                part.keep(missing)
                outcomes = part.read("runs").select(_OUTCOME).to_pylist()
                self._stored |= {_key(row): row for row in outcomes}
                if keep is None:
                    session.store.add(part)
            session.advance(share * len(piece) / len(planned))
            return part if keep else None

        size = (
            variant.size
            if not self._method.tuned
            else batch_size(self._subject, variant.batch.width, session.options.steps)
        )
        for part in session.pool.map(compute, [planned[i : i + size] for i in range(0, len(planned), size)]):
            if part is not None and keep is not None:
                keep(part)
        rows = [self._stored[_key(row)] for _, row in planned]
        if role == "final" and not variant.failure:
            self._finals.append((variant.batch, planned))
        return rows

    def _execute(self, variant: Variant, batch: Batch) -> Record:
        if self._session.engine.cancelled.is_set():
            raise CancelledError
        if variant.failure:
            return failed(len(batch.seeds), *variant.failure)
        return workers.execute(batch, self._session.engine, self._session.executor)

    def _part(self, batch: Batch, planned: list[Row], record: Record, random: bool, note: str) -> Part:
        session, subject, method, count = self._session, self._subject, self._method, len(planned)
        notes = [note, method.note(self.problem) if method.note else ""]
        if session.seeds > 1 and not random and record.steps is not None:
            notes.append("run once, since seeds change nothing here")
        same = {
            "problem": self.problem.name,
            "method": method.name,
            "note": "; ".join(filter(None, notes)),
            "measure": session.options.measure_on(subject.declared, self.problem.name),
            "claims": ", ".join(claim.name for claim in self._claims),
            "knows": ", ".join(name for name in _HANDED if name in self._read),
            "dtype": session.options.dtype,
            "budget": session.options.steps,
            "tolerance": session.options.tolerance,
            "f_star": subject.declared.f_star,
            "fraction": subject.fraction,
            "tuned": method.tuned,
        }
        rates = [each.get(method.tune or "learning_rate", each.get("step")) for each in batch.settings]
        runs = {name: [value] * count for name, value in same.items()} | record.runs
        runs |= {name: [row[name] for row in planned] for name in planned[0]}
        runs |= {
            "run": range(count),
            "learning_rate": [r if isinstance(r, int | float) else None for r in rates],
        }
        return Part.build(runs, list(self._checks(record, count)), record.steps, record.solutions)

    def _checks(self, record: Record, count: int) -> Iterator[dict[str, Any]]:
        claimed = [claim.name for claim in self._claims]
        yield from record.checks[: len(claimed)]
        if not record.checks:
            for name in claimed:
                yield check_rows(count, name, "claim", "not_applicable", f"it did not run: {record.runs['reason'][0]}")
        for name in HEADLINE:
            if name not in claimed:
                yield check_rows(count, name, "unclaimed", "not_applicable", f"{self._method.name} does not claim it")
        yield from record.checks[len(claimed) :]
        if record.checks:
            probe = self._session.store.manifest["problems"][self.problem.name]["probe"]
            counts = {} if probe["verdict"] == "not_applicable" else {probe["verdict"]: 1}
            yield check_rows(count, PROBE, "audit", **probe, **counts)

    def timings(self) -> Iterator[tuple[str, float]]:
        """The wall time of each final run, by its fingerprint."""
        for batch, planned in self._finals:
            for settings, row in planned:
                if (outcome := self._stored[_key(row)])["status"] != "error":
                    alone = replace(batch, settings=[settings], seeds=[row["seed"]])
                    yield row["fingerprint"], seconds(bare_run(self._session.engine, alone, outcome["steps"]))


_OUTCOME = [
    "settings",
    "seed",
    "role",
    "status",
    "steps",
    "value",
    "value_evals",
    "grad_evals",
    "code",
    "fingerprint",
]


def _key(row: Row) -> tuple[str, int, str]:
    """With the problem and the method, this identifies a run."""
    return row["settings"], row["seed"], row["role"]
