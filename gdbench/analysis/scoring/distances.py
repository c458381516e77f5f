"""How far a run is from its goal, at each step and at its end."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from gdbench._core.measures import GapKnowledge, Reading, gap_progress, gradient_progress
from gdbench.analysis.scoring.runs import NOISE_WIDTH, PerRun, Runs

_PerStep = Float[np.ndarray, " steps"]


class Curves(NamedTuple):
    """The steps of the runs at `positions`, one run after another. Each starts at its row in `starts`."""

    positions: Int[np.ndarray, " runs"]
    starts: Int[np.ndarray, " runs"]
    columns: Mapping[str, Shaped[np.ndarray, " steps"]]

    def repeated(self, per_run: Shaped[np.ndarray, " runs"]) -> Shaped[np.ndarray, " steps"]:
        """Each run's value, once for each of its steps."""
        ends = np.concatenate([self.starts[1:], [len(self.columns["step"])]])
        return np.repeat(per_run, ends - self.starts)

    def first(self, column: str, where: Bool[np.ndarray, " steps"]) -> PerRun:
        """A column that never falls, at each run's first step that is marked, or infinity if none is."""
        return np.minimum.reduceat(np.where(where, self.columns[column], np.inf), self.starts)


def measure_along(runs: Runs, curves: Curves) -> _PerStep:
    """At each step, the measure that its run stops on."""
    chosen = runs.take(curves.positions)
    grad_norm = curves.columns["grad_norm"]
    start_norm = curves.repeated(grad_norm[curves.starts])
    with np.errstate(all="ignore"):
        by_gradient = gradient_progress(grad_norm, start_norm)
        if not chosen.on_gap.any():
            return by_gradient
        gap = curves.columns["value"] - curves.repeated(chosen.f_star)
        start = Reading(curves.repeated(gap[curves.starts]), start_norm)
        known = GapKnowledge(
            curves.repeated(chosen.gap_error), curves.repeated(chosen.beta), curves.repeated(chosen.pl)
        )
        by_gap = gap_progress(Reading(gap, grad_norm), start, known)
    return np.where(curves.repeated(chosen.on_gap), by_gap, by_gradient)


def _height(value: PerRun, start: PerRun, minimum: PerRun) -> PerRun:
    """(f − minimum)/(f₀ − minimum). It is 1 where nothing can stand in for the minimum."""
    with np.errstate(all="ignore"):
        start_gap = np.maximum(start - minimum, 0)
        height = np.where(value <= minimum, 0.0, (value - minimum) / start_gap)
    return np.where(np.isnan(minimum), 1.0, height)


def height_bound(runs: Runs, value: PerRun, grad_norm: PerRun) -> PerRun:
    """The most that the height can be: by the value with its noise, or by gap ≤ ‖g‖²/(2·pl)."""
    with np.errstate(all="ignore"):
        by_value = np.maximum(value - runs.minimum, 0) + runs.noise
        by_gradient = grad_norm**2 / (2 * runs.pl)
        gap_bound = np.fmin(by_value, by_gradient)
        start_gap = np.maximum(runs.start_value - runs.minimum, 0)
        height = np.where(gap_bound == 0, 0.0, gap_bound / start_gap)
    return np.where(np.isnan(runs.minimum), 1.0, height)


def distance_along(runs: Runs, curves: Curves) -> _PerStep:
    """At each step, the quantity that has to fall to the tolerance: the run's measure, or the bound on its height."""
    chosen = runs.take(curves.positions)
    by_lowest = chosen.solved_by == "lowest"
    if not by_lowest.any():
        return measure_along(runs, curves)
    at_each_step = chosen._replace(
        minimum=curves.repeated(chosen.minimum),
        noise=curves.repeated(chosen.noise),
        pl=curves.repeated(chosen.pl),
        start_value=curves.repeated(chosen.start_value),
    )
    height = height_bound(at_each_step, curves.columns["value"], curves.columns["grad_norm"])
    if by_lowest.all():
        return height
    return np.where(curves.repeated(by_lowest), height, measure_along(runs, curves))


def ends_near_minimum(runs: Runs, levels: Float[np.ndarray, " tolerances"]) -> Bool[np.ndarray, "runs tolerances"]:
    """Marks the runs whose last value, less its possible error, is within each tolerance of the minimum.

    A run that is solved by the gap need not end there, so it is always marked.
    """
    error = np.where(runs.solved_by == "lowest", NOISE_WIDTH * runs.noise, runs.gap_error)
    least_height = _height(runs.value - error, runs.start_value, runs.minimum)
    by_gap = runs.solved_by == "gap"
    return by_gap[:, None] | (least_height[:, None] <= levels)
