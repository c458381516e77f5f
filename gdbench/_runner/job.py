"""The work of one method on one problem: its batches, what can be reused from the store, and its tuning."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, Future
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from gdbench._checks.options import Options
from gdbench._core.method import Method, Settings
from gdbench._core.oracle import Skip
from gdbench._core.problem import Problem
from gdbench._engine.batch import Batch, Engine, batch_size, failed, tile_width
from gdbench._engine.step_size import step_sizes
from gdbench._engine.timing import bare_run, seconds
from gdbench._runner import tuning, workers
from gdbench._runner.resolve import claims_of
from gdbench._runner.rows import Row, as_part
from gdbench._runner.settings_groups import SettingsGroup, code, edited, variants
from gdbench._store.folder import Store
from gdbench._store.part import Part
from gdbench._tracing.fingerprint import fingerprint
from gdbench.analysis import scoring
from gdbench.errors import InputError

# Runs that are to be made: the settings of each, and the columns that identify it.
Plan = list[tuple[Settings, Row]]

_OUTCOME = ["run", "settings", "seed", "role", *scoring.COLUMNS]


def _key(row: Row) -> tuple[str, int, str]:
    """With the problem and the method, this identifies a run."""
    return row["settings"], row["seed"], row["role"]


@dataclass
class RunContext:
    """What the pairs of one call share. `pool` runs batches, and `advance` is told the share of a pair that is done."""

    engine: Engine
    store: Store
    options: Options
    seeds: int
    executor: Executor | None
    pool: Executor
    advance: Callable[[float], None]
    timing: bool
    problems: set[str]
    shapes: Counter[Any]
    alone: bool
    # The problems' entries, once the manifest has them. No run is saved before that.
    described: Future[dict[str, Any]] = field(default_factory=Future)


class Job:
    def __init__(self, session: RunContext, problem: Problem, method: Method) -> None:
        self._session, self.problem, self._method = session, problem, method
        self._prepared = session.engine.prepared(problem, session.options.dtype)
        self._name = (problem.name, method.name)
        self._template = Batch(problem, method, *claims_of(method), session.options)
        self._read: set[str] = set()
        self._stored: dict[tuple[str, int, str], Row] = {}
        self._current: set[tuple[str, int, str]] = set()
        self._timed: list[tuple[Batch, Plan]] = []
        self._skipped, self.made = "", 0
        try:
            self._grid = method.grid(problem, session.options.steps, self._read)
        except Skip as skip:
            self._grid, self._skipped = [{}], str(skip)

    @property
    def planned_runs(self) -> int:
        trials = tuning.TRIALS * tuning.TRIAL_SEEDS if self._method.tuned else 0
        return len(self._grid) * (self._session.seeds + trials)

    def run(self) -> None:
        session, tuned = self._session, self._method.tuned
        self._stored = {_key(row): row for row in session.store.rows(self._name)}
        if self._skipped:
            skipped = SettingsGroup(replace(self._template, settings=[{}]), [(0, "{}")], ("skipped", self._skipped))
            self._obtain(skipped, self._seeds(skipped, range(session.seeds)), "final", 1, session.store.add)
        elif tuned:
            for index, settings in enumerate(self._grid):
                self._tune(index, settings)
        else:
            for variant in variants(session.engine, self._template, self._grid):
                seeds, share = self._seeds(variant, range(session.seeds)), len(variant.places) / len(self._grid)
                self._obtain(variant, seeds, "final", share, session.store.add)

        def superseded(row: Row) -> bool:
            """An earlier tuning that this one did not repeat, or an earlier failure to run."""
            return _key(row) not in self._current and (
                (tuned and row["tuned"]) or row["status"] in ("skipped", "error")
            )

        if any(map(superseded, self._stored.values())):
            session.store.discard(self._name, superseded)
        self.made, self._stored = len(self._current), {}

    def _seeds(self, variant: SettingsGroup, seeds: Sequence[int]) -> Sequence[int]:
        return seeds if variant.random or self.problem.start is not None else [0]

    def _tune(self, index: int, settings: Settings) -> None:
        name, session, trials = self._method.tune, self._session, list[Part]()
        assert name is not None
        rates = tuning.first_rates(self._prepared, session.described.result()[self._name[0]]["start_curvature"])
        first = max(session.seeds, 1000)  # Trials use seeds that are never reported.
        trial_seeds = range(first, first + tuning.TRIAL_SEEDS)

        def attempt(
            rates: list[float], role: str = "tuning", note: str = "", rounds: int = 1
        ) -> list[list[tuning.Trial]]:
            found = {}
            for variant in variants(session.engine, self._template, [settings | {name: rate} for rate in rates]):
                variant = variant._replace(places=[(index, label) for _, label in variant.places])
                seeds = self._seeds(variant, trial_seeds if role == "tuning" else range(session.seeds))
                share = rounds * len(variant.places) / len(rates) / len(self._grid) / (tuning.ROUNDS + 1)
                # Every round has the width of the smallest, so that one program serves them all.
                runs = tuning.LATER_ROUND * len(self._seeds(variant, trial_seeds))
                keep = trials.append if role == "tuning" else session.store.add
                rows = self._obtain(variant, seeds, role, share, keep, note, runs)
                tried = [tuning.Trial(row, partial(row["part"].steps_of, row["run"])) for row in rows]
                for place, each in enumerate(variant.batch.settings):
                    found[each[name]] = tried[place * len(seeds) : (place + 1) * len(seeds)]
            return [found[rate] for rate in rates]

        if variants(session.engine, self._template, [settings | {name: rates[0]}])[0].failure:
            attempt(rates[:1], "final", rounds=tuning.ROUNDS + 1)
        else:
            best, at_edge = tuning.tune(rates, attempt, self._prepared.declared, session.options.target)
            if trials:
                session.store.add(Part.joined(trials))
            attempt([best], "final", f"the best {name} is at the edge of those tried" if at_edge else "")

    def _plan(self, variant: SettingsGroup, seeds: Sequence[int], role: str) -> Plan:
        """Lists the runs, and drops the stored ones that they show to be out of date."""
        session = self._session
        program = "" if session.store.folder is None else code(session.engine, variant)
        starts = {seed: self._prepared.start_fingerprint(seed) for seed in seeds} if program else {}
        common = fingerprint(program, session.options, self._name, self._method.tuned)
        plan: Plan = []
        for settings, (order, label) in zip(variant.batch.settings, variant.places, strict=True):
            for seed in seeds:
                digest = hashlib.sha256(f"{common}{label}{seed}{role}{starts.get(seed)}".encode()).hexdigest()[:32]
                row = {"order": order, "settings": label, "seed": seed, "role": role}
                plan.append((settings, row | {"code": program, "fingerprint": digest}))
        wanted = {_key(row): row["fingerprint"] for _, row in plan}

        def stale(row: Row) -> bool:
            if _key(row) in wanted:
                return not program or row["status"] == "error" or row["fingerprint"] != wanted[_key(row)]
            return edited(row["code"], program)

        if outdated := {key for key, row in self._stored.items() if key not in self._current and stale(row)}:
            self._refuse_to_mix(program, (self._stored[key] for key in outdated))
            session.store.discard(self._name, lambda row: _key(row) in outdated)
            self._stored = {key: row for key, row in self._stored.items() if key not in outdated}
        self._current |= wanted.keys()
        return plan

    def _refuse_to_mix(self, program: str, outdated: Iterable[Row]) -> None:
        """If the method was edited, its runs on problems outside this call would be ranked under the new one's name."""
        store, name = self._session.store, self._method.name
        others = [
            problem for problem, method in store.pairs() if method == name and problem not in self._session.problems
        ]
        if others and any(edited(row["code"], program) for row in outdated):
            raise InputError(
                f"{store.folder} has runs of an earlier version of {name} on {others[0]}, which would be out of date. "
                f"Run {others[0]} too, or choose another folder."
            )

    def _obtain(
        self,
        variant: SettingsGroup,
        seeds: Sequence[int],
        role: str,
        share: float,
        keep: Callable[[Part], None],
        note: str = "",
        runs: int | None = None,
    ) -> list[Row]:
        """The outcome of each setting at each seed: from the store where it is up to date, else computed and kept."""
        session, plan = self._session, self._plan(variant, seeds, role)
        # Rounding depends on the width, so it follows from the request alone, and never from what is stored.
        # Two batches side by side keep two cores busier than XLA does with one.
        together = -(-len(plan) // 2) if session.alone and len(plan) >= 16 and runs is None else len(plan)
        width = tile_width(self._prepared, runs or together, session.options.tolerance > 0)
        size = min(batch_size(self._prepared, width, session.options.steps), max(together, width))
        planned = self.planned_runs * session.shapes[self._prepared.shape]
        variant = variant._replace(batch=replace(variant.batch, width=width, planned=planned))
        if session.seeds > 1 and not variant.random and not variant.failure:
            note = "; ".join(filter(None, [note, "run once, since seeds change nothing here"]))
        pieces = [plan[first : first + size] for first in range(0, len(plan), size)]
        for piece, _ in zip(pieces, session.pool.map(partial(self._compute, variant, note, keep), pieces), strict=True):
            session.advance(share * len(piece) / len(plan))
        if session.timing and role == "final" and not variant.failure:
            self._timed.append((variant.batch, [(each, row | self._stored[_key(row)]) for each, row in plan]))
        return [self._stored[_key(row)] for _, row in plan]

    def _compute(self, variant: SettingsGroup, note: str, keep: Callable[[Part], None], piece: Plan) -> None:
        """Runs a whole batch if any of its runs is missing, so that they round as they would have from scratch."""
        session, missing = self._session, np.array([_key(row) not in self._stored for _, row in piece])
        if session.engine.cancelled.is_set():
            raise CancelledError
        if not missing.any():
            return
        rows = [row for _, row in piece]
        batch = replace(variant.batch, settings=[each for each, _ in piece], seeds=[row["seed"] for row in rows])
        if variant.failure:
            record = failed(len(piece), *variant.failure)
        else:
            batch = replace(batch, step_sizes=step_sizes(session.engine, batch))
            record = workers.execute(batch, session.engine, session.executor)
        probe = session.described.result()[self.problem.name]["probe"]
        part = as_part(session.engine, batch, record, rows, self._read | variant.read, note, probe)
        part.keep(missing)
        self._stored.update((_key(row), row | {"part": part}) for row in part.read("runs").select(_OUTCOME).to_pylist())
        keep(part)

    def timings(self) -> Iterator[tuple[str, float]]:
        """The wall time of each final run, by its fingerprint."""
        for batch, plan in self._timed:
            for settings, row in plan:
                if row["status"] != "error":
                    alone = replace(batch, settings=[settings], seeds=[row["seed"]])
                    yield row["fingerprint"], seconds(bare_run(self._session.engine, alone, row["steps"]))
