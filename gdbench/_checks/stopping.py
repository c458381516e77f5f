"""Decides when each run of a batch stops, and with what status.

A status comes from what was measured. The generous rounding errors that protect a method from accusation play no
part here. The real noise does, and it can only withhold "converged".
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gdbench._checks.noise_floor import NoiseFloor
from gdbench._checks.options import Options
from gdbench._checks.prepared import PreparedProblem
from gdbench._core.measures import GapKnowledge, Reading, gap_progress, gradient_progress
from gdbench._core.outcomes import STOPPED_BY_ROUNDING, STRANDED
from gdbench._core.steps import Columns

# Textbook heavy ball rises by about κ on its way down, so a run is only given up far beyond that.
BLOW_UP = 1e20
# A quantity within this many times its real noise may be nothing but noise.
_NOISE_WIDTH = 8

# The iterates at (positions among the live runs, columns of the chunk).
Points = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Stops(NamedTuple):
    """Marks the points that meet the tolerance, and those from which a run cannot go on."""

    reached: np.ndarray
    blown: np.ndarray


class Endings(NamedTuple):
    """Columns of the runs table. `gap_error` is how far f − f* can be off near the end of the run."""

    status: np.ndarray
    reason: np.ndarray
    progress: np.ndarray
    gap_error: np.ndarray


class Stopping:
    """`start` holds the recorded columns at each run's x₀, as (runs, 1). The recorder fills it in as runs begin."""

    def __init__(
        self, prepared: PreparedProblem, options: Options, seeds: np.ndarray, start: Columns, random: bool
    ) -> None:
        self._prepared = prepared
        self._options = options
        self._seeds = seeds
        self._start = start
        self._facts = prepared.facts
        self._goal = options.goal_on(prepared)
        self._f_star = math.nan if self._facts.f_star is None else self._facts.f_star
        # Noise can carry a run away from a start with no gradient, which may be a saddle.
        self._may_escape = random and not (self._facts.has("convex") or self._facts.has("pl"))
        self._noise_floor = NoiseFloor()
        # Of the value and the gradient, where a run first seems to have arrived, or else at its end.
        self._noise = np.full((2, len(seeds)), np.nan)
        self._starts_at_minimiser = np.zeros(len(seeds), bool)
        if prepared.problem.x_star is not None and not self._facts.f_star_excess:
            x_star = prepared.problem.layout.flatten(prepared.problem.x_star, np)
            for seed in np.unique(seeds).tolist():
                self._starts_at_minimiser[seeds == seed] = (prepared.problem.start_at(seed) == x_star).all()

    def _reading(self, columns: Columns, rows: np.ndarray | slice = slice(None)) -> Reading:
        return Reading(columns["value"][rows] - self._f_star, columns["grad_norm"][rows])

    def _knowledge(self, value_noise: np.ndarray | float) -> GapKnowledge:
        facts = self._facts
        error = value_noise + facts.f_star_excess + facts.f_star_uncertainty
        return GapKnowledge(error, facts.trusted("beta"), facts.trusted("pl"))

    def _progress(self, lanes: np.ndarray, reading: Reading) -> np.ndarray:
        start = self._reading(self._start, lanes)
        if self._goal.measure == "gradient":
            progress = gradient_progress(reading.grad_norm, start.grad_norm)
        else:
            progress = gap_progress(reading, start, self._knowledge(np.nan_to_num(self._noise[0, lanes, None])))
        return np.where(self._starts_at_minimiser[lanes, None] & (reading.gap == start.gap), 0.0, progress)

    def gap_target(self, lanes: np.ndarray) -> np.ndarray | None:
        """The gap at which the runs stop, if they stop on one."""
        if self._goal.measure != "gap" or self._options.tolerance == 0:
            return None
        return self._options.tolerance * self._knowledge(0.0).least(self._reading(self._start, lanes))

    def stops(self, lanes: np.ndarray, columns: Columns, points: Points) -> Stops:
        """For each point of a chunk."""
        in_range = np.isfinite(columns["value"] + columns["xx"]) & (columns["value"] <= self._ceiling(lanes))
        blown = ~(in_range & np.isfinite(columns["gg"]))
        # A run that never stops early still has to stop where the gradient is NaN, and may have arrived there.
        may_stop = in_range if self._options.tolerance else in_range & blown
        reached = np.zeros_like(blown)
        if not may_stop.any():
            return Stops(reached, blown)
        reading = self._reading(columns)
        if (undefined := in_range & np.isnan(columns["gg"])).any():
            reading = reading._replace(grad_norm=self._mended_gradients(lanes, columns, undefined, points))
        candidates = may_stop & self._seems_reached(lanes, reading)
        if (rows := np.flatnonzero(candidates.any(axis=1))).size:
            self._measure_arrivals(lanes, rows, candidates[rows].argmax(axis=1), columns, points)
            reading = Reading(reading.gap[rows], reading.grad_norm[rows])
            reached[rows] = candidates[rows] & (self._progress(lanes[rows], reading) <= self._options.target)
        return Stops(reached, blown)

    def _ceiling(self, lanes: np.ndarray) -> np.ndarray:
        value, grad_norm, x_norm = (self._start[name][lanes] for name in ("value", "grad_norm", "x_norm"))
        extent = 1 + x_norm
        scale = np.abs(value) + (grad_norm + (self._facts.beta or 0) * extent) * extent
        return np.where(scale > 0, value + BLOW_UP * scale, np.inf)

    def _seems_reached(self, lanes: np.ndarray, reading: Reading) -> np.ndarray:
        """A quick test that every point which meets the tolerance passes."""
        start = self._reading(self._start, lanes)
        target = self._options.target
        known = self._knowledge(0.0)
        if self._goal.measure == "gap":
            gap = target * np.fmax(np.abs(start.gap), known.least(start))
            seems = (np.abs(reading.gap) <= gap) | (reading.grad_norm <= np.sqrt(2 * known.pl * gap))
        else:
            seems = (reading.grad_norm <= target * start.grad_norm) & ~(self._may_escape & (start.grad_norm == 0))
        if self._goal.solved_by == "lowest":  # An f* with too few digits still tells a saddle from the minimum.
            seems &= ~(reading.gap > known.error + target * start.gap)
        return seems | self._starts_at_minimiser[lanes, None] | (start.grad_norm == 0) & (self._goal.measure == "gap")

    def _measure_arrivals(
        self, lanes: np.ndarray, rows: np.ndarray, places: np.ndarray, columns: Columns, points: Points
    ) -> None:
        new = np.isnan(self._noise[0, lanes[rows]])
        rows, places = rows[new], places[new]
        if rows.size and self._goal.measure == "gap":
            at_places = {name: column[rows, places] for name, column in columns.items()}
            self._noise[:, lanes[rows]] = self._real_noise(at_places, points(rows, places))

    def _real_noise(self, columns: Columns, points: np.ndarray) -> np.ndarray:
        every = np.ones(len(points), bool)
        return self._noise_floor.estimate(columns, every, lambda chosen: self._prepared.noise.real(points[chosen]))

    def _mended_gradients(
        self, lanes: np.ndarray, columns: Columns, undefined: np.ndarray, points: Points
    ) -> np.ndarray:
        """Autodiff gives norm(r)**2 a NaN gradient at its minimiser. It is 0 if tiny and opposite on each side."""
        grad_norm = columns["grad_norm"].copy()
        eps = self._facts.eps
        rows = np.flatnonzero(undefined.any(axis=1))
        places = undefined[rows].argmax(axis=1)
        for row, place, x in zip(rows, places, points(rows, places), strict=True):
            nudge = 4 * eps * (np.abs(x).max() or self._start["x_norm"][lanes[row], 0])
            ahead, behind = (self._prepared.objective.or_nan(x + sign * nudge)[1] for sign in (1, -1))
            tiny = np.linalg.norm(ahead - behind) <= math.sqrt(eps) * self._start["grad_norm"][lanes[row], 0]
            if tiny and ahead @ behind <= 0:
                grad_norm[row, place] = 0
        return grad_norm

    def endings(self, end: Columns, solutions: np.ndarray, stops: Stops, gap_bound: np.ndarray) -> Endings:
        """`end` and `stops` are at each run's last point. `gap_bound` is what its claims promise there.

        That is NaN if they promise nothing, and infinite between the steps that a bound covers.
        """
        finite = np.isfinite(end["value"] + end["xx"])
        lost = stops.blown & ~stops.reached
        unmeasured = ~lost & np.isnan(self._noise[0]) & np.isfinite(solutions).all(axis=1)
        if unmeasured.any():
            chosen = {name: column[unmeasured] for name, column in end.items()}
            self._noise[:, unmeasured] = self._real_noise(chosen, solutions[unmeasured])
        reading = self._reading(end)
        grad_norm = np.where(stops.reached, np.nan_to_num(reading.grad_norm), reading.grad_norm)
        progress = self._progress(np.arange(len(finite)), Reading(reading.gap[:, None], grad_norm[:, None]))[:, 0]
        gap_error = self._knowledge(np.nan_to_num(self._noise[0])).error
        short = progress > self._options.target
        cases = (
            (~finite, "diverged", "the iterate or its value is not finite"),
            (lost & np.isnan(end["gg"]), "diverged", "the loss has a NaN gradient where its value is finite"),
            (lost, "diverged", "the value blew up"),
            (self._rose(end, gap_bound, lost), "diverged", "it ended above its start"),
            (stops.reached, "converged", ""),
            (short & self._is_at_rounding_floor(end, gap_error), "budget", self._floor_reason()),
            (short & self._is_stationary(end), "budget", STRANDED),
        )
        status = np.full(len(finite), "budget", object)
        reason = np.full(len(finite), "", object)
        for where, word, why in reversed(cases):
            status[where] = word
            reason[where] = why
        return Endings(status, reason, progress, gap_error)

    def _rose(self, end: Columns, gap_bound: np.ndarray, lost: np.ndarray) -> np.ndarray:
        """Marks the runs that ended above their start, by more than noise and than their own bound allows."""
        rise = end["value"] - self._start["value"][:, 0]
        # A bound that is attained is met only to rounding, hence the factor 2.
        start_gap = self._start["value"][:, 0] - self._f_star
        allowed = (gap_bound == np.inf) | ((gap_bound > start_gap) & (end["value"] - self._f_star <= 2 * gap_bound))
        rose = (rise > 0) & ~allowed & ~lost
        for seed in np.unique(self._seeds[rose]).tolist():
            noise = self._prepared.noise.real(self._prepared.problem.start_at(seed)[None])[0, 0]
            rose &= ~((self._seeds == seed) & (rise <= _NOISE_WIDTH * noise) & np.isfinite(noise))
        return rose

    def _is_stationary(self, end: Columns) -> np.ndarray:
        """Marks small gradients at a gap that is not small, where that means a saddle, a plateau or a local minimum."""
        small = end["grad_norm"] <= self._options.target * self._start["grad_norm"][:, 0]
        return small & (not self._facts.has("convex") and not self._facts.has("pl"))

    def _is_at_rounding_floor(self, end: Columns, gap_error: np.ndarray) -> np.ndarray:
        """Marks the runs whose measure is lost in noise."""
        grad_noise = _NOISE_WIDTH * self._noise[1]
        lost_gradient = end["grad_norm"] <= grad_noise
        if self._goal.measure == "gradient":
            return lost_gradient
        gap = np.abs(end["value"] - self._f_star)
        start_gap = np.abs(self._start["value"][:, 0] - self._f_star)
        lost_gap = (gap <= 2 * gap_error) & (2 * gap_error >= self._options.target * start_gap)
        # A gradient that is all noise also marks a local minimum, but cannot then account for the gap.
        reach = end["x_norm"] + self._start["x_norm"][:, 0]
        return lost_gap | (lost_gradient & (gap <= 2 * grad_noise * reach))

    def _floor_reason(self) -> str:
        inexact = self._goal.measure == "gap" and (self._facts.f_star_excess or self._facts.f_star_uncertainty)
        return f"{STOPPED_BY_ROUNDING}, in {self._options.dtype}{' or in f_star' if inexact else ''}"
