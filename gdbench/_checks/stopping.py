"""Decides when each run of a batch stops, and with what status.

A status comes from what was measured. The generous rounding errors that protect a method from a false violation play
no part here. The real noise does, and it can only withhold "converged".

`lanes` numbers the live runs within the batch, and the rows of a chunk's columns are those runs in that order.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from gdbench._checks.noise_floor import NoiseFloor
from gdbench._checks.options import Options
from gdbench._checks.prepared import PreparedProblem
from gdbench._core.measures import (
    HELD_OUT_COLUMNS,
    GapKnowledge,
    Reading,
    gap_progress,
    gradient_progress,
    lasting_arrivals,
    shortfall,
)
from gdbench._core.outcomes import NOT_STAYED, OUT_OF_BOUNDS, STOPPED_BY_ROUNDING, STRANDED, Status
from gdbench._core.point import PerStep, StepFlags, off_boundary
from gdbench._core.steps import Columns

# A run is given up once its value has risen by this many times the scale of the problem. Textbook heavy ball first
# moves away from x* by about √κ, and so rises by about κ on its way down. This is far beyond any κ that float64 holds.
BLOW_UP = 1e20
# A quantity within this many times its real noise may be nothing but noise. The real noise is a typical error and no
# bound, and the errors of several steps add up. Empirical, and held only loosely: by
# `test_a_gradient_at_the_floor_of_float32_says_so` and `test_ending_above_the_start_is_divergence`.
_NOISE_WIDTH = 8

_ASSUMED_ROUNDINGS = 2

type Indices = Int[np.ndarray, " chosen"]
type PerRun = Float[np.ndarray, " runs"]
type RunFlags = Bool[np.ndarray, " runs"]
# The iterates at (rows, columns) of a chunk.
Points = Callable[[Indices, Indices], Float[np.ndarray, "chosen dim"]]


class Stops(NamedTuple):
    """Marks the points that meet the tolerance, and those from which a run cannot go on."""

    reached: Bool[np.ndarray, " runs *steps"]
    blown: Bool[np.ndarray, " runs *steps"]


class Endings(NamedTuple):
    """Columns of the runs table. `gap_error` is how far f − f* can be off near the end of the run."""

    status: Shaped[np.ndarray, " runs"]
    reason: Shaped[np.ndarray, " runs"]
    progress: PerRun
    gap_error: PerRun


class _Case(NamedTuple):
    """One way for a run to end, and the runs to which it applies."""

    runs: RunFlags
    status: Status
    reason: str


def _spans(run: Int[np.ndarray, " rows"]) -> tuple[Indices, Indices]:
    """The first and the last row of each run."""
    starts = np.flatnonzero(np.diff(run, prepend=-1))
    return starts, np.append(starts[1:], len(run)) - 1


class Stopping:
    """The stopping rule for the runs of one batch.

    Args:
        prepared: The problem.
        options: The tolerance and the measure of progress.
        seeds: Each run's seed, which picks its start.
        start: The recorded columns at each run's x₀, as (runs, 1). The recorder fills them in as runs begin.
        random: Whether the method or its gradients are random.
    """

    def __init__(
        self, prepared: PreparedProblem, options: Options, seeds: Int[np.ndarray, " runs"], start: Columns, random: bool
    ) -> None:
        self._prepared = prepared
        self._options = options
        self._seeds = seeds
        self._start = start
        self._facts = prepared.facts
        self._goal = options.goal_on(prepared)
        self._f_star = math.nan if self._facts.f_star is None else self._facts.f_star
        # Convexity or the Polyak-Łojasiewicz inequality makes every stationary point a minimiser.
        self._may_have_saddles = not (self._facts.has("convex") or self._facts.has("pl"))
        # Noise can carry a run away from a start with no gradient, which may be a saddle.
        self._may_escape = random and self._may_have_saddles
        self._noise_floor = NoiseFloor()
        # Each run's real noise: where it first seems to have arrived, or else at its end. NaN until it is measured.
        self._value_noise = np.full(len(seeds), np.nan)
        self._grad_noise = np.full(len(seeds), np.nan)
        self._starts_at_minimiser = self._find_starts_at_minimiser()

    def _find_starts_at_minimiser(self) -> RunFlags:
        """Marks the runs whose x₀ is exactly x*, unless x* is known to be inexact."""
        problem = self._prepared.problem
        found = np.zeros(len(self._seeds), bool)
        if problem.x_star is None or self._facts.f_star_excess:
            return found
        x_star = problem.layout.flatten(problem.x_star, np)
        for seed in np.unique(self._seeds).tolist():
            found[self._seeds == seed] = (problem.start_at(seed) == x_star).all()
        return found

    def _reading(self, columns: Columns, rows: Indices | slice = slice(None)) -> Reading:
        return Reading(gap=columns["value"][rows] - self._f_star, grad_norm=columns["residual"][rows])

    def _knowledge(self, value_noise: np.ndarray | float) -> GapKnowledge:
        facts = self._facts
        error = value_noise + facts.f_star_excess + facts.f_star_uncertainty
        return GapKnowledge(error, facts.trusted("beta"), facts.trusted("pl"))

    def _progress(self, lanes: Indices, reading: Reading) -> PerStep:
        """The measure of progress, relative to the start. It is 0 for a run that started at x* and has stayed."""
        start = self._reading(self._start, lanes)
        if self._goal.measure == "gradient":
            progress = gradient_progress(reading.grad_norm, start.grad_norm)
        else:
            value_noise = np.nan_to_num(self._value_noise[lanes, None])
            progress = gap_progress(reading, start, self._knowledge(value_noise))
        stayed_at_minimiser = self._starts_at_minimiser[lanes, None] & (reading.gap == start.gap)
        return np.where(stayed_at_minimiser, 0.0, progress)

    def gap_target(self, lanes: Indices) -> Float[np.ndarray, "runs 1"] | None:
        """The gap at which each run stops, or None if the runs do not stop on a gap."""
        if self._goal.measure != "gap" or self._options.tolerance == 0:
            return None
        start_gap = self._knowledge(0.0).least(self._reading(self._start, lanes))
        return self._options.tolerance * start_gap

    def stops(self, lanes: Indices, columns: Columns, points: Points) -> Stops:
        """Marks the points of a chunk at which a run has to stop."""
        is_finite = np.isfinite(columns["value"] + columns["xx"])
        in_range = is_finite & (columns["value"] <= self._ceiling(lanes))
        blown = ~(in_range & np.isfinite(columns["gg"]))
        may_arrive = in_range
        if self._facts.stochastic:  # One lucky dip is no arrival: see `stayed`.
            may_arrive = np.zeros_like(blown)
        elif not self._options.tolerance:
            # A run that never stops early still has to stop where the gradient is NaN, and may have arrived there.
            may_arrive = in_range & blown
        reached = np.zeros_like(blown)
        if not may_arrive.any():
            return Stops(reached, blown)

        reading = self._reading(columns)
        nan_gradient = in_range & np.isnan(columns["gg"])
        if nan_gradient.any() and not self._facts.composite:
            reading = reading._replace(grad_norm=self._mended_gradients(lanes, columns, nan_gradient, points))
        candidates = may_arrive & self._seems_reached(lanes, reading)
        rows = np.flatnonzero(candidates.any(axis=1))
        if rows.size:
            first_places = candidates[rows].argmax(axis=1)
            self._measure_arrivals(lanes, rows, first_places, columns, points)
            progress = self._progress(lanes[rows], Reading(reading.gap[rows], reading.grad_norm[rows]))
            reached[rows] = candidates[rows] & (progress <= self._options.target)
        return Stops(reached, blown)

    def stayed(self, history: Columns) -> RunFlags:
        """Marks the stochastic runs that were within the tolerance at every checkpoint of their last stretch."""
        run = history["run"].astype(int)
        starts, last_rows = _spans(run)
        stayed = np.zeros(len(self._seeds), bool)
        if not self._options.tolerance:
            return stayed
        self._assume_noise(run[starts], history["value"][last_rows])
        reading = Reading(history["value"][:, None] - self._f_star, history["grad_norm"][:, None])
        is_within = self._seems_reached(run, reading) & (self._progress(run, reading) <= self._options.target)
        arrivals = lasting_arrivals(is_within[:, 0], history["passes"], starts, last_rows)
        stayed[run[starts]] = arrivals >= 0
        return stayed

    def improved(self, history: Columns) -> RunFlags:
        """Marks the runs whose measure is a recorded column, and is better at their end than at their start."""
        measure = self._options.measure or "gap"
        improved = np.zeros(len(self._seeds), bool)
        if measure in ("gap", "gradient"):
            return improved
        column = history.get(HELD_OUT_COLUMNS.get(measure, measure), history[measure])
        amounts = shortfall(column, np.array(measure))
        starts, ends = _spans(history["run"])
        improved[history["run"][starts]] = amounts[ends] < amounts[starts]
        return improved

    def _assume_noise(self, lanes: Indices, values: PerRun) -> None:
        """On a stochastic problem a few roundings stand in for the noise, which is dear and seldom matters."""
        self._value_noise[lanes] = _ASSUMED_ROUNDINGS * self._facts.eps * np.nan_to_num(np.abs(values))
        self._grad_noise[lanes] = 0

    def _ceiling(self, lanes: Indices) -> Float[np.ndarray, "runs 1"]:
        """The value above which a run has blown up. The scale is about the most that |f| is within 1 + ‖x₀‖ of x₀."""
        value = self._start["value"][lanes]
        extent = 1 + self._start["x_norm"][lanes]
        steepest = self._start["grad_norm"][lanes] + (self._facts.beta or 0) * extent
        scale = np.abs(value) + steepest * extent
        return np.where(scale > 0, value + BLOW_UP * scale, np.inf)

    def _seems_reached(self, lanes: Indices, reading: Reading) -> StepFlags:
        """A quick test that needs no measurement of noise. Every point that meets the tolerance passes it."""
        start = self._reading(self._start, lanes)
        target = self._options.target
        known = self._knowledge(0.0)
        starts_stationary = start.grad_norm == 0
        always = self._starts_at_minimiser[lanes, None]
        if self._goal.measure == "gap":
            gap = target * np.fmax(np.abs(start.gap), known.least(start))
            by_value = np.abs(reading.gap) <= gap
            by_gradient = reading.grad_norm <= np.sqrt(2 * known.pl * gap)
            seems = by_value | by_gradient
            always = always | starts_stationary
        else:
            seems = reading.grad_norm <= target * start.grad_norm
            if self._may_escape:
                seems &= ~starts_stationary
        if self._goal.solved_by == "lowest":  # An f* with too few digits still tells a saddle from the minimum.
            is_above_minimum = reading.gap > known.error + target * start.gap
            seems &= ~is_above_minimum
        return seems | always

    def _measure_arrivals(
        self, lanes: Indices, rows: Indices, places: Indices, columns: Columns, points: Points
    ) -> None:
        """Measures the noise at the first point where each run seems to have arrived. Only the gap needs it."""
        unmeasured = np.isnan(self._value_noise[lanes[rows]])
        rows = rows[unmeasured]
        places = places[unmeasured]
        if rows.size and self._goal.measure == "gap":
            at_places = {name: column[rows, places] for name, column in columns.items()}
            self._measure_noise(lanes[rows], at_places, points(rows, places))

    def _measure_noise(self, lanes: Indices, columns: Columns, iterates: Float[np.ndarray, "chosen dim"]) -> None:
        """Stores the real noise of these runs, from one iterate of each and the columns recorded there."""

        def measure(chosen: Indices) -> np.ndarray:
            return self._prepared.noise.real(iterates[chosen])

        every = np.ones(len(iterates), bool)
        value_noise, grad_noise = self._noise_floor.estimate(columns, every, measure)
        self._value_noise[lanes] = value_noise
        self._grad_noise[lanes] = grad_noise

    def _mended_gradients(self, lanes: Indices, columns: Columns, nan_gradient: StepFlags, points: Points) -> PerStep:
        """‖g‖, with each run's first NaN replaced by 0 if that point is stationary.

        Autodiff gives `norm(r)**2` a NaN gradient at its minimiser.
        """
        grad_norm = columns["residual"].copy()
        rows = np.flatnonzero(nan_gradient.any(axis=1))
        places = nan_gradient[rows].argmax(axis=1)
        for row, place, x in zip(rows, places, points(rows, places), strict=True):
            if self._gradient_changes_sign(lanes[row], x):
                grad_norm[row, place] = 0
        return grad_norm

    def _gradient_changes_sign(self, lane: int, x: Float[np.ndarray, " dim"]) -> bool:
        """Whether the gradients a few roundings to each side of x are tiny, and point opposite ways."""
        eps = self._facts.eps
        size = np.abs(x).max() or self._start["x_norm"][lane, 0]
        nudge = 4 * eps * size
        _, ahead = self._prepared.objective.or_nan(x + nudge)
        _, behind = self._prepared.objective.or_nan(x - nudge)
        are_tiny = np.linalg.norm(ahead - behind) <= math.sqrt(eps) * self._start["grad_norm"][lane, 0]
        return bool(are_tiny and ahead @ behind <= 0)

    def endings(
        self,
        end: Columns,
        solutions: Float[np.ndarray, "runs dim"],
        stops: Stops,
        gap_bound: PerRun,
        improved: RunFlags,
    ) -> Endings:
        """How each run ended.

        Args:
            end: The columns at each run's last point.
            solutions: Those points.
            stops: Whether each met the tolerance, or blew up.
            gap_bound: The gap that the run's claims promise there. It is NaN if they promise nothing, and infinite
                between the steps that a bound covers.
            improved: Marks the runs that did better by the user's own measure, and so may end above their start.
        """
        runs = len(solutions)
        lost = stops.blown & ~stops.reached
        if self._facts.stochastic:
            self._assume_noise(np.arange(runs), end["value"])
        unmeasured = ~lost & np.isnan(self._value_noise) & np.isfinite(solutions).all(axis=1)
        if unmeasured.any():
            at_ends = {name: column[unmeasured] for name, column in end.items()}
            self._measure_noise(np.flatnonzero(unmeasured), at_ends, solutions[unmeasured])
        progress = self._final_progress(end, stops.reached)
        gap_error = np.asarray(self._knowledge(np.nan_to_num(self._value_noise)).error)

        not_finite = ~np.isfinite(end["value"] + end["xx"])
        short = progress > self._options.target
        is_outside = np.isposinf(end.get("penalty", np.zeros(runs))) & np.isfinite(end["xx"])
        cases = [
            _Case(is_outside, Status.DIVERGED, OUT_OF_BOUNDS),
            _Case(not_finite, Status.DIVERGED, "the iterate or its value is not finite"),
            _Case(lost & np.isnan(end["gg"]), Status.DIVERGED, "the loss has a NaN gradient where its value is finite"),
            _Case(lost, Status.DIVERGED, "the value blew up"),
            _Case(self._rose(end, gap_bound, lost | improved), Status.DIVERGED, "it ended above its start"),
            _Case(stops.reached, Status.CONVERGED, ""),
            _Case(~short & self._facts.stochastic & bool(self._options.tolerance), Status.BUDGET, NOT_STAYED),
            _Case(short & self._is_at_rounding_floor(end, gap_error), Status.BUDGET, self._floor_reason()),
            _Case(short & self._is_stationary(end), Status.BUDGET, STRANDED),
        ]
        status = np.full(runs, Status.BUDGET.value, object)
        reason = np.full(runs, "", object)
        for case in reversed(cases):  # The first case that applies is written last, and so wins.
            status[case.runs] = case.status.value
            reason[case.runs] = case.reason
        return Endings(status, reason, progress, gap_error)

    def _final_progress(self, end: Columns, reached: RunFlags) -> PerRun:
        reading = self._reading(end)
        # A run can only have arrived at a NaN gradient if `_mended_gradients` found it to be 0.
        grad_norm = np.where(reached, np.nan_to_num(reading.grad_norm), reading.grad_norm)
        as_one_step = Reading(reading.gap[:, None], grad_norm[:, None])
        return self._progress(np.arange(len(reached)), as_one_step)[:, 0]

    def _rose(self, end: Columns, gap_bound: PerRun, exempt: RunFlags) -> RunFlags:
        """Marks the runs that ended above their start, by more than noise and than their own bound allows."""
        start_value = self._start["value"][:, 0]
        rise = end["value"] - start_value
        bound_allows_a_rise = gap_bound > start_value - self._f_star
        # A bound that is attained is met only to rounding, hence the factor 2.
        is_within_bound = end["value"] - self._f_star <= 2 * gap_bound
        allowed = (gap_bound == np.inf) | (bound_allows_a_rise & is_within_bound)
        if self._facts.composite:
            rise = rise - _NOISE_WIDTH * off_boundary(self._facts, end["grad_norm"], end["x_norm"])
        rose = (rise > 0) & ~allowed & ~exempt
        if self._facts.stochastic:
            return rose & (rise > _NOISE_WIDTH * self._value_noise)
        for seed in np.unique(self._seeds[rose]).tolist():
            x0 = self._prepared.problem.start_at(seed)
            value_noise = self._prepared.noise.real(x0[None])[0, 0]
            is_noise = (rise <= _NOISE_WIDTH * value_noise) & np.isfinite(value_noise)
            rose &= ~((self._seeds == seed) & is_noise)
        return rose

    def _is_stationary(self, end: Columns) -> RunFlags:
        """Marks the runs that ended with a small gradient, on a loss where that may be a saddle or a local minimum."""
        small = end["residual"] <= self._options.target * self._start["residual"][:, 0]
        return small & self._may_have_saddles

    def _is_at_rounding_floor(self, end: Columns, gap_error: PerRun) -> RunFlags:
        """Marks the runs whose measure of progress is lost in noise."""
        grad_noise = _NOISE_WIDTH * self._grad_noise
        gradient_is_noise = end["residual"] <= grad_noise
        if self._goal.measure == "gradient":
            return gradient_is_noise
        gap = np.abs(end["value"] - self._f_star)
        start_gap = np.abs(self._start["value"][:, 0] - self._f_star)
        gap_is_noise = gap <= 2 * gap_error
        noise_hides_target = 2 * gap_error >= self._options.target * start_gap
        # A gradient is also all noise at a local minimum. It counts only if it can account for the gap, as in
        # gap ≤ ‖g‖·‖x − x*‖, with `extent` standing in for that distance.
        extent = end["x_norm"] + self._start["x_norm"][:, 0]
        gradient_explains_gap = gap <= 2 * grad_noise * extent
        return (gap_is_noise & noise_hides_target) | (gradient_is_noise & gradient_explains_gap)

    def _floor_reason(self) -> str:
        reason = f"{STOPPED_BY_ROUNDING}, in {self._options.dtype}"
        f_star_is_inexact = self._facts.f_star_excess or self._facts.f_star_uncertainty
        if self._goal.measure == "gap" and f_star_is_inexact:
            return f"{reason} or in f_star"
        return reason
