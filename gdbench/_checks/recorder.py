"""Judges the rows that a driver emits: when each run stops, and whether each step kept its promises."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from gdbench._checks.compiled_audits import CompiledAudits
from gdbench._checks.history import History
from gdbench._checks.judging import VerdictCounts
from gdbench._checks.noise_floor import NoiseFloor, are_suspect, refined
from gdbench._checks.options import Options
from gdbench._checks.prepared import PreparedProblem
from gdbench._checks.promises import Promises
from gdbench._checks.rows import COUNTS, ERRORS, Rows, named, named_with_errors, recorded
from gdbench._checks.stopping import Points, Stopping, Stops
from gdbench._core.guarantee import Guarantee, Judgement, judge
from gdbench._core.records import BatchResult, Outcome
from gdbench._core.steps import Columns, Constants, Rounding, Steps, no_totals
from gdbench._tracing.precision import aligned_empty
from gdbench.guarantees import AUDITS


class Conduct(NamedTuple):
    """What the recorder is told of a method.

    `settings` has each run's numeric settings, or nothing if the claims are made at their textbook ones. `random`
    says whether its steps depend on the seed, and `looks_ahead` whether each uses a gradient from the step before.
    """

    claims: Sequence[Guarantee]
    settings: Columns
    rounding: Rounding
    random: bool = False
    looks_ahead: bool = False


class Recording(NamedTuple):
    """What a driver hands over: some points of some runs, in order, which may be every step or only checkpoints.

    `k` numbers the points, with one row if that is the same for all runs. `rows` has the runs in one or more groups.
    `ends` marks the points after which the budget allows no step. `points` has the point before the first in column 0.
    `passes` is the cost up to each point, unless it follows from the counts.
    """

    runs: Int[np.ndarray, " runs"]
    k: Int[np.ndarray, "#runs steps"]
    rows: Sequence[Rows]
    ends: Bool[np.ndarray, "#runs steps"]
    points: Points
    passes: Float[np.ndarray, "runs steps"] | None = None


class _Chunk(NamedTuple):
    """Some consecutive steps of some runs. `columns` also has the point before the first step.

    `k` numbers the point at the end of each step, with one row if that is the same for all runs. `alive` marks the
    points up to a run's stop, and `valid` the real steps among them.
    """

    runs: Int[np.ndarray, " runs"]
    k: Int[np.ndarray, "#runs steps"]
    columns: Columns
    alive: Bool[np.ndarray, "runs steps+1"]
    valid: Bool[np.ndarray, "runs steps"]
    points: Points

    def only(self, positions: Int[np.ndarray, " chosen"]) -> _Chunk:
        def points(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
            return self.points(positions[rows], columns)

        k = self.k if len(self.k) == 1 else self.k[positions]
        columns = {name: column[positions] for name, column in self.columns.items()}
        return _Chunk(self.runs[positions], k, columns, self.alive[positions], self.valid[positions], points)

    def iterates(self, flat_positions: Int[np.ndarray, " points"]) -> Float[np.ndarray, "points dim"]:
        return self.points(*np.unravel_index(flat_positions, self.alive.shape))


class Recorder:
    """Follows the runs of one batch. It trusts nothing of a method but its iterates."""

    def __init__(self, prepared: PreparedProblem, options: Options, conduct: Conduct, seeds: Sequence[int]) -> None:
        runs = len(seeds)
        self._prepared = prepared
        self._options = options
        self._conduct = conduct
        self._facts = prepared.facts
        self._seeds = np.asarray(seeds)
        constants = self._constants(np.arange(runs))
        claims = [claim for claim in conduct.claims if claim not in AUDITS]
        self._counts = [VerdictCounts(guarantee, constants, runs) for guarantee in (*claims, *AUDITS)]
        self._applicable = [counts for counts in self._counts if counts.applies.any()]
        self._promises = Promises(self._applicable, runs)
        self._noise_floor = NoiseFloor()
        self._totals = no_totals(runs)
        self._last = np.full((len(recorded(self._facts.composite)), runs), np.nan)
        self._last[COUNTS] = 0
        self._start = {name: np.full((runs, 1), np.nan) for name in (*named(self._last), *ERRORS)}
        self._start_table = np.full((len(self._last) + len(ERRORS), runs, 1), np.nan)
        self._stopping = Stopping(prepared, options, self._seeds, self._start, conduct.random)
        self._stops = Stops(reached=np.zeros(runs, bool), blown=np.zeros(runs, bool))
        self._lowest = np.full(runs, np.inf)
        self._solutions = np.full((runs, prepared.problem.dim), np.nan)
        self._history = History(prepared, options, runs)
        self._compiled: CompiledAudits | None = None
        self.steps = np.zeros(runs, np.int64)

    def compile_audits(self, width: int, length: int) -> None:
        """From now on, judges them in compiled code, that many runs and steps at a time."""
        audits = [counts.guarantee for counts in self._applicable if counts.guarantee in AUDITS]
        if audits and self._compiled is None:
            build = partial(CompiledAudits, audits, self._facts, (width, length))
            self._compiled = self._prepared.cache.get((self._prepared, CompiledAudits, width, length), build)

    def _constants(self, runs: Int[np.ndarray, " runs"]) -> Constants:
        settings = {name: values[runs, None] for name, values in self._conduct.settings.items()}
        return Constants(self._facts, settings, self._options.steps)

    def absorb(self, recording: Recording) -> Bool[np.ndarray, " runs"]:
        """Returns which of the runs stop among these points."""
        runs, k, rows, _, points, passes = recording
        length = k.shape[1]
        whole_table = aligned_empty((len(self._last) + len(ERRORS), len(runs), length + 1), np.float64)
        table = whole_table[: -len(ERRORS)]
        table[:, :, 0] = self._last[:, runs]
        np.concatenate(rows, axis=1, out=table[:, :, 1:])
        self._begin(runs, np.broadcast_to(k[:, 0], len(runs)), table, points)
        columns = named_with_errors(whole_table)

        stops = self._stopping.stops(runs, columns, points)
        reached = stops.reached[:, 1:]
        blown = stops.blown[:, 1:]
        ends = reached | blown | recording.ends
        stopped = ends.any(axis=1)
        last = np.where(stopped, ends.argmax(axis=1), length - 1)
        alive = np.arange(length + 1) <= last[:, None] + 1
        chunk = _Chunk(runs, k, columns, alive, alive[:, 1:] & (k > 0), points)

        bounds = self._check(chunk, whole_table) if self._applicable else {}
        more = bounds if passes is None else bounds | {"passes": passes}
        self._history.add(runs, k, last, stopped, columns, more, points)

        every = np.arange(len(runs))
        self.steps[runs] = np.broadcast_to(k, ends.shape)[every, last]
        self._stops.reached[runs] = reached[every, last]
        self._stops.blown[runs] = blown[every, last]
        self._last[:, runs] = table[:, every, last + 1]
        lowest = columns["value"].min(axis=1, where=alive, initial=np.inf)
        self._lowest[runs] = np.fmin(self._lowest[runs], lowest)
        if "gap_bound" in bounds:
            self._promises.last_bound[runs] = np.broadcast_to(bounds["gap_bound"], chunk.valid.shape)[every, last]
        if stopped.any():
            self._solutions[runs[stopped]] = points(every[stopped], last[stopped] + 1)
        return stopped

    def _begin(
        self, runs: Int[np.ndarray, " runs"], first: Int[np.ndarray, " runs"], table: Rows, points: Points
    ) -> None:
        """Notes x₀ of the runs that begin in this chunk."""
        fresh = np.flatnonzero(first == 0)
        if not fresh.size:
            return
        table[COUNTS, fresh, 1] = 0  # What `init` evaluates is charged to the first step.
        table[:, fresh, 0] = table[:, fresh, 1]
        beginning = runs[fresh]
        errors = np.full((len(ERRORS), len(fresh)), np.nan)
        if self._applicable:
            _, one_of_each, seed_index = np.unique(self._seeds[beginning], return_index=True, return_inverse=True)
            starts = points(fresh[one_of_each], np.ones_like(one_of_each))
            errors = self._prepared.fixed_errors(starts)[seed_index].T
        start = np.concatenate([table[:, fresh, 0], errors])
        self._start_table[:, beginning, 0] = start
        for name, column in named_with_errors(start).items():
            self._start[name][beginning, 0] = column

    def _check(self, chunk: _Chunk, table: Rows) -> Columns:
        """Counts the verdicts on a chunk, and returns the bounds to draw over its curves. `table` has its columns."""

        def rough_errors(flat_positions: Int[np.ndarray, " points"]) -> Float[np.ndarray, "points 2"]:
            return self._prepared.rough_errors(chunk.iterates(flat_positions))

        table[-len(ERRORS) :] = self._noise_floor.estimate(chunk.columns, chunk.alive, rough_errors)
        in_numpy = self._applicable
        if self._compiled is not None:
            in_numpy = [counts for counts in self._applicable if counts.guarantee not in AUDITS]
            self._audit(self._compiled, chunk, table, self._applicable[len(in_numpy) :])
        if not in_numpy:
            return {}
        steps, judged = self._count(chunk, in_numpy)
        if (chunk.k[:, 0] == 0).any():
            self._promises.predict(chunk.runs, steps, self._stopping.gap_target(chunk.runs))
        # The running sums are lazy, and are there only if a guarantee has asked for them.
        for name, running in vars(steps).get("running", {}).items():
            self._totals[name][chunk.runs] = running[:, -1:]
        return self._promises.bounds(chunk.runs, steps, judged)

    def _audit(self, compiled: CompiledAudits, chunk: _Chunk, table: Rows, audits: list[VerdictCounts]) -> None:
        held, tightness, clear = compiled(table, self._start_table[:, chunk.runs], chunk.valid)
        checked = np.count_nonzero(chunk.valid, axis=1)[clear]
        for place, counts in enumerate(audits):
            counts.add_clear(chunk.runs[clear], checked, held[place, clear], tightness[place, clear])
        if not clear.all():
            self._count(chunk.only(np.flatnonzero(~clear)), audits)

    def _count(self, chunk: _Chunk, guarantees: list[VerdictCounts]) -> tuple[Steps, list[list[Judgement]]]:
        """Judges with the estimated errors, then again with errors measured at both ends of every suspect step."""
        constants = self._constants(chunk.runs)
        start = {name: column[chunk.runs] for name, column in self._start.items()}
        totals = {name: total[chunk.runs] for name, total in self._totals.items()}

        def verdicts() -> tuple[tuple[Steps, list[list[Judgement]]], np.ndarray]:
            steps = Steps(constants, self._conduct.rounding, chunk.k, chunk.columns, start, totals)
            judged = [judge(counts.guarantee, steps, chunk.valid.shape) for counts in guarantees]
            return (steps, judged), self._suspect_points(chunk, guarantees, judged)

        steps, judged = refined(chunk.columns, lambda flat: self._prepared.noise.errors(chunk.iterates(flat)), verdicts)
        broken = self._broken(steps, chunk.columns)
        for counts, judgements in zip(guarantees, judged, strict=True):
            counts.add(chunk.runs, steps, judgements, chunk.valid, broken)
        return steps, judged

    def _suspect_points(
        self, chunk: _Chunk, guarantees: list[VerdictCounts], judged: list[list[Judgement]]
    ) -> Bool[np.ndarray, "runs steps+1"]:
        """Marks both ends of each step that would fail with a much smaller allowance."""
        suspect = np.zeros_like(chunk.valid)
        for counts, judgements in zip(guarantees, judged, strict=True):
            suspect |= are_suspect(judgements) & counts.applies[chunk.runs, None]
        suspect &= chunk.valid
        ends = np.zeros_like(chunk.alive)
        ends[:, 1:] = suspect
        ends[:, :-1] |= suspect
        return ends

    def _broken(self, steps: Steps, columns: Columns) -> Bool[np.ndarray, "runs steps"]:
        """Marks steps to NaN, and to infinity when the step that was claimed could not itself have overflowed."""
        squared_length = columns["xx"][:, 1:]
        overflowed = np.isinf(squared_length) | (columns["value"][:, 1:] == np.inf)
        if overflowed.any():
            reach = columns["x_norm"][:, :-1] + steps.step * columns["grad_norm"][:, :-1]
            largest_value = (1 + (self._facts.beta or 0)) * (1 + reach) ** 2
            overflowed &= largest_value < 1e-6 / self._facts.tiny
        return overflowed | np.isnan(squared_length)

    def result(self) -> BatchResult:
        """All that was recorded, with each run as it stands."""
        end = named(self._last)
        history = self._history.table()
        stops = self._stops
        if self._facts.stochastic:
            stops = stops._replace(reached=self._stopping.stayed(history) & ~stops.blown)
        improved = self._stopping.improved(history)
        endings = self._stopping.endings(end, self._solutions, stops, self._promises.final_gap(), improved)
        columns = {
            **endings._asdict(),
            "steps": self.steps,
            "value_evals": end["value_evals"].astype(np.int64),
            "grad_evals": end["grad_evals"].astype(np.int64),
            "value": end["value"],
            "grad_norm": end["residual"],
            "start_value": self._start["value"][:, 0],
            "lowest": self._lowest,
            "predicted_steps": self._promises.predicted_steps,
        }
        last_rows = np.searchsorted(history["run"], np.arange(len(self.steps)), "right") - 1
        for name in ("passes", "held_out", "accuracy"):
            is_recorded = name in history and name not in self._prepared.problem.monitors
            columns[name] = history[name][last_rows] if is_recorded else np.full(len(self.steps), None)
        outcomes = list(map(Outcome, *(columns[name].tolist() for name in Outcome._fields), strict=True))
        checks = [counts.block() for counts in self._counts]
        return BatchResult(outcomes, checks, history, self._solutions)
