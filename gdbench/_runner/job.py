"""A job: one method on one problem. It obtains each run from the folder or by computing it, and does the tuning."""

import math
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

from gdbench._checks.curvature_probe import start_curvature
from gdbench._checks.history import kept_rows
from gdbench._checks.options import Options
from gdbench._checks.prepared import Signature
from gdbench._core.host_oracle import SEED
from gdbench._core.method import HostMethod, Method
from gdbench._core.oracle import Skip
from gdbench._core.outcomes import Role, Status
from gdbench._core.problem import Problem
from gdbench._core.records import BatchResult, Outcome, ProblemEntry
from gdbench._core.settings import STAND_IN_RATE, middles
from gdbench._engine.batch import Batch
from gdbench._engine.checkpoints import checkpoints
from gdbench._engine.engine import Engine
from gdbench._engine.step_size import step_sizes
from gdbench._engine.timing import bare_run, seconds
from gdbench._runner import plan, tuning, workers
from gdbench._runner.batching import Shape, batched
from gdbench._runner.plan import GridPoint, PlannedRun
from gdbench._runner.resolve import claims_of
from gdbench._runner.reuse import Request
from gdbench._runner.rows import Labels, all_checks, run_rows
from gdbench._runner.schedule import Schedule
from gdbench._runner.search import Point, Space, search
from gdbench._runner.settings_groups import SettingsGroup, code_of, settings_groups
from gdbench._runner.thinning import thinned
from gdbench._store.part import Part
from gdbench._store.schema import Pair
from gdbench._store.store import StoredRun
from gdbench._store.transaction import Transaction
from gdbench._tracing.fingerprint import fingerprint


@dataclass(frozen=True)
class Call:
    """The checked arguments of `gb.run`, but for its problems, its methods and its folder."""

    options: Options
    seeds: int
    executor: Executor | None = None
    timing: bool = False
    progress: Callable[[float], None] | None = None
    trials: int = tuning.TRIALS


@dataclass(frozen=True)
class RunContext:
    """What the jobs of one call share.

    Attributes:
        conditions: A hash of the options, the libraries and the device.
        signatures: How many of the problems have each signature.
        alone: Whether there is only one job.
        advance: Is told the share of a job that has just been done.
        problems: The entry of each problem, once it has been probed.
        approved: Done once the whole call is known to lose nothing, with the pairs whose runs count at once.
    """

    call: Call
    engine: Engine
    schedule: Schedule
    transaction: Transaction
    conditions: str
    signatures: Counter[Signature]
    alone: bool
    advance: Callable[[float], None]
    problems: Mapping[str, Future[ProblemEntry]]
    approved: Future[frozenset[Pair]] = field(default_factory=Future)


class _SeedMatters(Exception):
    """A method that was to run once, since it seemed to draw no random numbers, has drawn some."""


class _Timed(NamedTuple):
    batch: Batch
    steps: int
    fingerprint: str


class Job:
    """Making one resolves the method's grid on the problem, and runs nothing."""

    def __init__(self, engine: Engine, call: Call, problem: Problem, method: Method) -> None:
        self.pair = (problem.name, method.name)
        self.title = f"{method.name} on {problem.name}"
        self.call = call
        self.engine = engine
        self.prepared = engine.prepared(problem, call.options.dtype)
        options = call.options.at_cost(self.prepared.fraction)
        claimed = claims_of(method)
        # No step size is the textbook's on a stochastic problem, so a claim is made at the method's own.
        textbook = claimed.at_textbook_settings and not problem.stochastic
        self.template = Batch(problem, method, claimed.guarantees, textbook, options)
        self.searched = method.searched
        # The constants that its settings were worked out from.
        self.read: set[str] = set()
        self.skipped: Outcome | None = None
        try:
            grid = method.grid(problem, options.steps, self.read)
        except Skip as skip:
            grid = [{}]
            self.skipped = Outcome(Status.SKIPPED, str(skip))
        self.points = plan.grid_points([plan.without(settings, self.searched) for settings in grid])

    @property
    def size(self) -> plan.JobSize:
        trials = self.call.trials * tuning.TRIAL_SEEDS if self.searched else 0
        options = self.template.options
        rows = kept_rows(options.steps, options.record_every)
        if self.template.problem.stochastic and options.record_every is None:
            rows = len(checkpoints(self.prepared, options))
        return plan.JobSize(len(self.points) * (self.call.seeds + trials), self.template.problem.dim, rows)

    def groups(self, points: Sequence[GridPoint]) -> list[SettingsGroup]:
        if self.skipped is not None:
            return [SettingsGroup(replace(self.template, settings=[{}]), points, self.skipped)]
        return settings_groups(self.engine, self.template, points)

    def request(self, conditions: str) -> Request:
        """What it asks for, to set beside what a folder has. This traces the method."""
        stand_ins = dict.fromkeys(self.searched, STAND_IN_RATE) | middles(self.template.method.settings)
        points = [point.with_settings(stand_ins) for point in self.points]
        labels = [point.label for point in self.points]
        codes = set()
        opaque: set[str] = set()
        for group in self.groups(points):
            code = code_of(self.engine, group)
            if code is None:
                opaque.update(labels[point.order] for point in group.points)
            else:
                codes.add(code)
        options = self.call.options
        return Request(
            settings=frozenset(labels),
            searched=self.searched,
            seeds=self.call.seeds,
            steps=options.steps if options.passes is None else options.most_steps or math.inf,
            tolerance=options.tolerance,
            dtype=options.dtype,
            conditions=conditions,
            codes=frozenset(codes),
            opaque=frozenset(opaque),
            passes=options.most_passes,
        )


class JobRunner:
    """Carries out one job."""

    def __init__(self, context: RunContext, job: Job) -> None:
        self._context = context
        self._job = job
        self._timed: list[_Timed] = []

    @cached_property
    def _reusable(self) -> dict[str, StoredRun]:
        """By fingerprint. A crash may have been bad luck, so it is never reused."""
        transaction = self._context.transaction
        found = (*transaction.waiting(self._job.pair), *transaction.stored(self._job.pair))
        return {run.row.fingerprint: run for run in found if run.row.status != Status.ERROR}

    def run(self) -> list[StoredRun]:
        """Every run that the job asks for, saved."""
        job = self._job
        runs = []
        if job.searched and job.skipped is None:
            for point in job.points:
                runs += self._tune(point)
        else:
            for group in self._groups(job.points):
                runs += self._finals(group, share=len(group.points) / len(job.points))
        vars(self).pop("_reusable", None)
        return runs

    def timings(self) -> Iterator[tuple[str, float]]:
        """The wall time of each final run, by its fingerprint."""
        for batch, steps, run in self._timed:
            yield run, seconds(bare_run(self._job.engine, batch, steps))

    def _groups(self, points: Sequence[GridPoint]) -> list[SettingsGroup]:
        with self._context.schedule.busy_with(self._job.title):
            return self._job.groups(points)

    def _seeds(self, group: SettingsGroup, seeds: Sequence[int]) -> Sequence[int]:
        if group.random or group.batch.problem.start is not None:
            return seeds
        return [0]

    def _space(self) -> Space:
        job = self._job
        method = job.template.method
        if not method.lacks_rate:
            return Space(None, [], method.ranges)
        size = job.template.problem.beta
        if size is None:
            size = job.engine.cache.get((start_curvature, job.prepared), lambda: start_curvature(job.prepared))
        return Space(method.tune, tuning.first_rates(job.prepared, size), method.ranges)

    def _tune(self, point: GridPoint) -> list[StoredRun]:
        """The trials for one point of the grid, and the final runs at the best settings."""
        job = self._job
        share = 1 / len(job.points) / (job.call.trials + 1)
        space = self._space()
        (first,) = self._groups([point.with_settings(space.some_settings)])
        if first.failure is not None:
            return self._finals(first, 1 / len(job.points))
        trials: dict[Point, list[StoredRun]] = {}

        def attempt(new: list[Point]) -> dict[Point, tuning.Merit]:
            points = [point.with_settings(space.settings(each)) for each in new]
            by_label: dict[str, list[StoredRun]] = {}
            for group in self._groups(points):
                for run in self._trials(group, share * len(group.points)):
                    by_label.setdefault(run.row.settings, []).append(run)
            trials.update(zip(new, (by_label[each.label] for each in points), strict=True))
            return tuning.merits(trials, job.prepared.declared, job.call.options.target)

        choice = search(space, job.call.trials, attempt)
        saved = self._save_together([run for runs in trials.values() for run in runs])
        (best,) = self._groups([point.with_settings(choice.settings)])
        notes = [f"the best {name} is at the edge of those tried" for name in choice.at_edge]
        if not best.random:
            notes.append("tuned on the very run that is reported, since the start is fixed")
        return saved + self._finals(best, share, "; ".join(notes))

    def _trials(self, group: SettingsGroup, share: float) -> list[StoredRun]:
        seeds = self._seeds(group, tuning.trial_seeds(self._job.call.seeds))
        try:
            return self._obtain(group, seeds, Role.TUNING, share, "")
        except _SeedMatters:
            return self._trials(group._replace(random=True), share)

    def _finals(self, group: SettingsGroup, share: float, note: str = "") -> list[StoredRun]:
        call = self._job.call
        seeds = self._seeds(group, range(call.seeds))
        try:
            runs = self._obtain(group, seeds, Role.FINAL, share, note)
        except _SeedMatters:
            return self._finals(group._replace(random=True), share, note)
        if call.timing:
            points = [point for point in group.points for _ in seeds]
            for point, (row, _) in zip(points, runs, strict=True):
                if row.is_result:
                    alone = replace(group.batch, settings=[point.settings], seeds=[row.seed])
                    self._timed.append(_Timed(alone, row.steps or 0, row.fingerprint))
        return runs

    def _labels(self, group: SettingsGroup, note: str) -> Labels:
        job = self._job
        method = job.template.method
        notes = [note]
        if job.call.seeds > 1 and not group.random and group.failure is None:
            notes.append("run once, since seeds change nothing here")
        if method.note is not None:
            notes.append(method.note(job.template.problem))
        if job.template.textbook and any(isinstance(value, int | float) for value in method.settings.values()):
            notes.append("claims that are given by name are made at their textbook settings, and not at the method's")
        code = None
        if self._context.transaction.folder is not None:
            code = code_of(job.engine, group)
            if isinstance(method, HostMethod) and group.failure is None:
                notes.append("the saved runs of a method that steps in Python are never reused")
        read = group.read | job.read
        return Labels(read, "; ".join(filter(None, notes)), str(code or ""), self._context.conditions)

    def _plan(self, group: SettingsGroup, seeds: Sequence[int], role: Role, labels: Labels) -> list[PlannedRun]:
        job = self._job
        if not labels.code:  # These runs equal no others.
            return plan.planned_runs(group.points, seeds, role, uuid.uuid4().hex, str)
        note = labels.note if role == Role.FINAL else ""
        common = fingerprint(job.pair, job.searched, labels.code, labels.conditions, sorted(labels.read), note)
        return plan.planned_runs(group.points, seeds, role, common, job.prepared.start_fingerprint)

    def _obtain(
        self, group: SettingsGroup, seeds: Sequence[int], role: Role, share: float, note: str
    ) -> list[StoredRun]:
        """Each point at each seed, in that order."""
        context = self._context
        job = self._job
        labels = self._labels(group, note)
        planned = self._plan(group, seeds, role, labels)
        trial_seeds = None
        if job.searched:
            trial_seeds = len(self._seeds(group, tuning.trial_seeds(job.call.seeds)))
        shape = Shape(len(group.points), len(seeds), role, trial_seeds, context.alone)
        batch, places = batched(job.engine, group, shape)
        sharing = job.size.runs * context.signatures[job.prepared.signature]
        group = group._replace(batch=replace(batch, planned=sharing, is_trial=role == Role.TUNING))
        batches = [[planned[place] for place in some] for some in places]
        found: dict[str, StoredRun] = {}
        for runs in context.schedule.batches.map(partial(self._batch, group, labels, self._reusable), batches):
            found |= {run.row.fingerprint: run for run in runs}
            context.advance(share * len(runs) / len(planned))
        return [found[run.fingerprint] for run in planned]

    def _batch(
        self, group: SettingsGroup, labels: Labels, reusable: Mapping[str, StoredRun], planned: Sequence[PlannedRun]
    ) -> list[StoredRun]:
        """Runs a whole batch if any of its runs is missing, so that they round as they would have from scratch."""
        self._job.engine.check_cancelled()
        found = {run.fingerprint: reusable[run.fingerprint] for run in planned if run.fingerprint in reusable}
        if any(run.fingerprint not in found for run in planned):
            batch = replace(group.batch, settings=[run.point.settings for run in planned])
            batch = replace(batch, seeds=[run.seed for run in planned])
            result = self._compute(batch, group.failure, labels)
            if SEED in result.read and not group.random:
                raise _SeedMatters
            rows = run_rows(self._job.engine, batch, result, planned, labels)
            if batch.is_trial:
                result = thinned(result, rows, self._job.prepared.declared, batch.options)
            missing = {row.fingerprint: row for row in rows if row.fingerprint not in found}
            part = Part.build(list(missing.values()), result)
            if planned[0].role == Role.FINAL:
                self._save(part)
            found |= {name: StoredRun(row, part) for name, row in missing.items()}
        return [found[run.fingerprint] for run in planned]

    def _compute(self, batch: Batch, failure: Outcome | None, labels: Labels) -> BatchResult:
        context = self._context
        with context.schedule.busy_with(self._job.title):
            if failure is None:
                self._warm_up(batch)
                batch = replace(batch, step_sizes=step_sizes(context.engine, batch))
                result = workers.execute(batch, context.engine, context.call.executor)
            else:
                result = BatchResult.not_started(len(batch.seeds), failure.status, failure.reason)
            probe = context.problems[batch.problem.name].result().probe
            return result._replace(
                checks=all_checks(context.engine, batch, result, labels.read | result.read - {SEED}, probe)
            )

    def _warm_up(self, batch: Batch) -> None:
        """While the only job's training loop compiles, the other cores are idle."""
        context = self._context
        if context.alone and batch.problem.stochastic and context.call.executor is None:
            prepared = self._job.prepared
            begin = partial(context.schedule.jobs.submit, prepared.warm_up, len(batch.seeds))
            context.engine.cache.get((prepared, "warm up"), begin)

    def _save(self, part: Part) -> None:
        counts_at_once = self._job.pair in self._context.approved.result()
        self._context.transaction.add(part, counts_at_once)

    def _save_together(self, trials: list[StoredRun]) -> list[StoredRun]:
        """Saves the new trials as one part, since each round alone would make many small files."""
        reused = [run for run in trials if run.row.fingerprint in self._reusable]
        new_parts = dict.fromkeys(run.part for run in trials if run.row.fingerprint not in self._reusable)
        if not new_parts:
            return reused
        part = Part.joined(list(new_parts))
        new = {row.fingerprint: StoredRun(row, part) for row in part.rows()}
        self._save(part)
        return [*reused, *new.values()]
