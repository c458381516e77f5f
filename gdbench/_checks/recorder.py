"""Judges the rows that the loop emits: when each run stops, and whether each step kept its promises."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gdbench._checks.history import Curves
from gdbench._checks.judging import VerdictCounts
from gdbench._checks.noise_floor import SUSPICION, NoiseFloor
from gdbench._checks.options import Options
from gdbench._checks.prepared import PreparedProblem
from gdbench._checks.stopping import Points, Stopping, Stops
from gdbench._core.guarantee import Guarantee, Judgement, judge
from gdbench._core.steps import Columns, Constants, Rounding, Steps, no_totals
from gdbench._engine.loop import RECORDED, named
from gdbench.guarantees import AUDITS
from gdbench.guarantees.descent import stationarity

_COUNTS = slice(RECORDED.index("value_evals"), None)
_ERRORS = ("value_error", "grad_error")


class Recorder:
    """Follows the runs of one batch. It trusts nothing of a method but its iterates."""

    def __init__(
        self,
        prepared: PreparedProblem,
        options: Options,
        claims: Sequence[Guarantee],
        settings: Columns,
        rounding: Rounding,
        seeds: Sequence[int],
        random: bool,
    ) -> None:
        self._prepared, self._options, self._settings, self._rounding = prepared, options, settings, rounding
        self._facts = prepared.facts
        self._seeds = np.asarray(seeds)
        runs = len(seeds)
        constants = self._constants(np.arange(runs))
        self.counts = [VerdictCounts(guarantee, constants, runs) for guarantee in (*claims, *AUDITS)]
        self._live = [tally for tally in self.counts if tally.applies.any()]
        self._floor = NoiseFloor()
        self._totals = no_totals(runs)
        self._last = np.full((len(RECORDED), runs), np.nan)
        self._last[_COUNTS] = 0
        self._start = {name: np.full((runs, 1), np.nan) for name in (*named(self._last), *_ERRORS)}
        self._stopping = Stopping(prepared, options, self._seeds, self._start, random)
        self._stops = Stops(reached=np.zeros(runs, bool), blown=np.zeros(runs, bool))
        self._lowest = np.full(runs, np.inf)
        self._last_bound = np.full(runs, np.nan)
        self._predicted = np.full(runs, np.nan)
        self.steps = np.zeros(runs, np.int64)
        self.solutions = np.full((runs, prepared.problem.dim), np.nan)
        self.curves = Curves(prepared)

    def _constants(self, lanes: np.ndarray) -> Constants:
        settings = {name: values[lanes, None] for name, values in self._settings.items()}
        return Constants(self._facts, settings, self._options.steps)

    def absorb(self, lanes: np.ndarray, first: np.ndarray, rows: np.ndarray, points: Points) -> np.ndarray:
        """Takes (quantities, runs, steps) from each run's x_first onward, and returns which of the runs stop."""
        if (fresh := np.flatnonzero(first == 0)).size:
            rows[_COUNTS, fresh, 0] = 0  # What `init` evaluates is charged to the first step.
            self._begin(lanes[fresh], rows[:, fresh, 0], lambda chosen: points(fresh[chosen], np.ones_like(chosen)))
        table = np.concatenate([self._last[:, lanes, None], rows], axis=2)
        columns = named(table)
        start = {name: column[lanes] for name, column in self._start.items()}
        k = (first if np.ptp(first) else first[:1])[:, None] + np.arange(rows.shape[2])

        reached, blown = (flags[:, 1:] for flags in self._stopping.stops(lanes, columns, points))
        stops = reached | blown | (k == self._options.steps)
        stopped = stops.any(axis=1)
        last = np.where(stopped, stops.argmax(axis=1), k.shape[1] - 1)
        alive = np.arange(k.shape[1] + 1) <= last[:, None] + 1
        valid = alive[:, 1:] & (k > 0)

        bounds = {}
        if self._live:
            bounds = self._check(lanes, k, columns, start, alive, valid, points)
        self.curves.add(lanes, k, last, stopped, columns, bounds, points)

        every = np.arange(len(lanes))
        self.steps[lanes] = first + last
        self._stops.reached[lanes] = reached[every, last]
        self._stops.blown[lanes] = blown[every, last]
        self._last[:, lanes] = table[:, every, last + 1]
        self._lowest[lanes] = np.fmin(self._lowest[lanes], columns["value"].min(axis=1, where=alive, initial=np.inf))
        if "gap_bound" in bounds:
            self._last_bound[lanes] = np.broadcast_to(bounds["gap_bound"], valid.shape)[every, last]
        if stopped.any():
            self.solutions[lanes[stopped]] = points(every[stopped], last[stopped] + 1)
        return stopped

    def _begin(self, lanes: np.ndarray, rows: np.ndarray, starts: Callable[[np.ndarray], np.ndarray]) -> None:
        self._last[:, lanes] = rows
        start = named(rows)
        if self._live:
            _, distinct, shared = np.unique(self._seeds[lanes], return_index=True, return_inverse=True)
            start["value_error"], start["grad_error"] = self._prepared.noise.errors(starts(distinct))[shared].T
        for name, column in start.items():
            self._start[name][lanes, 0] = column

    def _check(
        self,
        lanes: np.ndarray,
        k: np.ndarray,
        columns: Columns,
        start: Columns,
        alive: np.ndarray,
        valid: np.ndarray,
        points: Points,
    ) -> Columns:
        """Adds the verdicts on a chunk to the counts, and returns the bounds to draw over its curves."""
        steps, judged = self._judge(lanes, k, columns, start, alive, valid, points)
        broken = self._broken(steps, columns)
        for tally, judgements in zip(self._live, judged, strict=True):
            tally.add(lanes, steps, judgements, valid, broken)
        if (k[:, 0] == 0).any():
            self._predict(lanes, steps)
        for name, running in steps.__dict__.get("running", {}).items():
            self._totals[name][lanes] = running[:, -1:]
        return self._bounds(lanes, steps, judged)

    def _judge(
        self,
        lanes: np.ndarray,
        k: np.ndarray,
        columns: Columns,
        start: Columns,
        alive: np.ndarray,
        valid: np.ndarray,
        points: Points,
    ) -> tuple[Steps, list[list[Judgement]]]:
        """Judges with estimated errors, then again with errors measured at every step that looks suspect."""

        def at(flat: np.ndarray) -> np.ndarray:
            return points(*np.unravel_index(flat, alive.shape))

        noise = self._prepared.noise
        errors = self._floor.estimate(columns, alive, lambda flat: noise.estimates(at(flat)))
        columns["value_error"], columns["grad_error"] = errors
        exact = np.zeros_like(alive)
        totals = {name: total[lanes] for name, total in self._totals.items()}
        while True:
            steps = Steps(self._constants(lanes), self._rounding, k, columns, start, totals)
            judged = [judge(tally.guarantee, steps, valid.shape) for tally in self._live]
            suspect = np.zeros_like(valid)
            for tally, judgements in zip(self._live, judged, strict=True):
                for judgement in judgements:
                    near = judgement.excess * SUSPICION > judgement.allowance
                    if near.any():
                        suspect |= near & judgement.where & tally.applies[lanes, None]
            ends = np.zeros_like(alive)
            ends[:, 1:] = suspect & valid
            ends[:, :-1] |= suspect & valid
            if not (needed := np.flatnonzero(ends & ~exact)).size:
                return steps, judged
            errors.reshape(2, -1)[:, needed] = noise.errors(at(needed)).T
            exact |= ends

    def _broken(self, steps: Steps, columns: Columns) -> np.ndarray:
        """Steps to NaN, or to infinity when the step that was claimed could not itself have overflowed."""
        overflowed = np.isinf(columns["xx"][:, 1:]) | (columns["value"][:, 1:] == np.inf)
        if overflowed.any():
            reach = columns["x_norm"][:, :-1] + steps.step * columns["grad_norm"][:, :-1]
            overflowed &= (1 + (self._facts.beta or 0)) * (1 + reach) ** 2 < 1e-6 / self._facts.tiny
        return overflowed | np.isnan(columns["xx"][:, 1:])

    def _gap_bound(self, lanes: np.ndarray, steps: Steps, k: np.ndarray) -> np.ndarray | None:
        bounds = [
            np.where(tally.applies[lanes, None], tally.guarantee.rate(steps, steps.start, k), np.nan)
            for tally in self._live
            if tally.guarantee.rate is not None and self._facts.has("minimum")
        ]
        return np.fmin.reduce(np.broadcast_arrays(*bounds)) if bounds else None

    def _bounds(self, lanes: np.ndarray, steps: Steps, judged: list[list[Judgement]]) -> Columns:
        """What the claims promise at each step, to draw over the curves."""
        bounds = {}
        if (gap := self._gap_bound(lanes, steps, steps.k)) is not None:
            bounds["gap_bound"] = np.where(np.isfinite(gap), gap, np.nan)
        for tally, judgements in zip(self._live, judged, strict=True):
            if tally.guarantee.name == stationarity.name:
                bounds["grad_bound"] = np.where(tally.applies[lanes, None], np.sqrt(judgements[0].right), np.nan)
        return bounds

    def _predict(self, lanes: np.ndarray, steps: Steps) -> None:
        """The first step at which the claims promise the tolerance, by narrowing a grid of candidates."""
        every = np.arange(len(lanes))
        if (target := self._stopping.gap_target(lanes)) is None:
            return
        k = np.tile(np.unique([2.0**j - less for j in range(50) for less in (0, 1)]), (len(lanes), 1))
        while (bound := self._gap_bound(lanes, steps, k)) is not None:
            met = bound <= target
            high, low = k[every, met.argmax(axis=1)], k[every, np.maximum(met.argmax(axis=1) - 1, 0)]
            self._predicted[lanes] = np.where(met.any(axis=1), high, np.nan)
            if (high - low <= 1).all():
                return
            k = np.round(np.linspace(low, high, 128, axis=1))

    def _promised_gap(self) -> np.ndarray:
        """What the claims that were not violated promise at each run's last step, as `Stopping.endings` takes it."""
        kept = np.zeros(len(self.steps), bool)
        confirmed = np.zeros(len(self.steps), bool)
        for tally in self._live:
            if tally.guarantee.rate is not None:
                unbroken = tally.applies & (tally.violated == 0)
                kept |= unbroken
                confirmed |= unbroken & ((tally.held > 0) | (tally.checked == 0))
        between_bounds = np.isnan(self._last_bound) & confirmed
        return np.where(between_bounds, np.inf, np.where(kept, self._last_bound, np.nan))

    def runs(self) -> dict[str, Any]:
        """The columns of the runs table that the loop decides."""
        end = named(self._last)
        endings = self._stopping.endings(end, self.solutions, self._stops, self._promised_gap())
        return {
            **endings._asdict(),
            "steps": self.steps,
            "value_evals": end["value_evals"].astype(np.int64),
            "grad_evals": end["grad_evals"].astype(np.int64),
            "value": end["value"],
            "grad_norm": end["grad_norm"],
            "start_value": self._start["value"][:, 0],
            "lowest": self._lowest,
            "predicted_steps": self._predicted,
        }
