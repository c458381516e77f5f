"""The one definition of "solved", on plain arrays, for the analyses and for tuning.

A run has solved its problem to a tolerance if it neither diverged nor crashed, and came that near the minimum
within the budget of passes that all runs share. Its cost is the passes that it had made at the first such step.

Where f* is known, the gap decides. Where it is not, the lowest value that any run found stands in for it, as in
Moré and Wild's benchmarks. If the gradient was asked for as the measure, it sets the cost. In these last two cases
nothing stopped the run when it was near the minimum, so it must also end there.

The lowest value is itself rounded, and luck decides which run has it. So a value counts as near it only with the
noise in f added. Where that noise hides the tolerance, a small gradient decides among the runs within the noise.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gdbench._core.measures import GapKnowledge, Reading, gap_progress, gradient_progress, passes
from gdbench._core.outcomes import SOUND

# The columns of the stored runs table that scoring reads.
COLUMNS = [
    *("status", "measure", "solved_by", "tolerance", "budget", "fraction", "steps", "value_evals", "grad_evals"),
    *("value", "start_value", "lowest", "progress", "f_star", "gap_error", "grad_norm"),
]
# A decrease within this many times the noise in f is no evidence of a minimum.
_NOISE_WIDTH = 8


class Runs(NamedTuple):
    """An entry for each run. `minimum` is f* or its stand-in, and `allowed` is the budget in passes.

    `gap_error` is how far f − f* can be off, and `noise` is the part of that which is in f.
    """

    sound: np.ndarray
    converged: np.ndarray
    on_gap: np.ndarray
    solved_by: np.ndarray
    tolerance: np.ndarray
    steps: np.ndarray
    passes: np.ndarray
    value: np.ndarray
    start_value: np.ndarray
    progress: np.ndarray
    f_star: np.ndarray
    gap_error: np.ndarray
    noise: np.ndarray
    grad_norm: np.ndarray
    beta: np.ndarray
    pl: np.ndarray
    minimum: np.ndarray
    allowed: np.ndarray

    def take(self, positions: np.ndarray) -> "Runs":
        return Runs(*(column[positions] for column in self))

    def on_their_own(self) -> "Runs":
        """The runs judged by their own measures alone, so that no score depends on which other runs there are."""
        own = np.where(self.on_gap, "gap", "gradient")
        return self._replace(solved_by=own, minimum=np.full(len(own), np.inf), allowed=np.full(len(own), np.inf))


class Constants(NamedTuple):
    """Of each run's problem. A constant that is unknown or only estimated is NaN."""

    beta: np.ndarray
    pl: np.ndarray
    convex: np.ndarray
    f_star_uncertainty: np.ndarray


class Curves(NamedTuple):
    """The steps of the runs at `positions`, one run after another. Each starts at its row in `starts`."""

    positions: np.ndarray
    starts: np.ndarray
    columns: Mapping[str, np.ndarray]

    def repeated(self, per_run: np.ndarray) -> np.ndarray:
        return np.repeat(per_run, np.diff(self.starts, append=len(self.columns["step"])))


class Scores(NamedTuple):
    """`cost` and `steps` are (runs, tolerances), and infinite where unsolved. The rest have an entry for each run.

    `reached` and `value` are the relative distance from the goal, and f, at the end of the budget. `over_budget`,
    `stranded` and `rounded` mark runs that would have met the last tolerance with more passes, at a lower value, or
    with less noise in f.
    """

    cost: np.ndarray
    steps: np.ndarray
    reached: np.ndarray
    value: np.ndarray
    over_budget: np.ndarray
    stranded: np.ndarray
    rounded: np.ndarray


def _least_of_group(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    least = np.full(groups.max(initial=0) + 1, np.inf)
    np.fmin.at(least, groups, values)
    return least[groups]


def as_runs(stored: Mapping[str, Any], constants: Constants, problems: np.ndarray, contests: np.ndarray) -> Runs:
    """`stored` has the `COLUMNS`. `problems` numbers each run's problem, and `contests` the runs that it competes with.

    The budget in passes is what the least favoured run had: the fewest passes of any that ran out of steps, but at
    least one evaluation a step. If none ran out, none was at a disadvantage, and there is no limit.
    """
    words = {name: np.asarray(stored[name], str) for name in ("status", "measure", "solved_by")}
    numbers = {name: np.asarray(stored[name], float) for name in COLUMNS if name not in words}
    sound = np.isin(words["status"], SOUND)
    converged = words["status"] == "converged"
    cost = passes(numbers["value_evals"], numbers["grad_evals"], numbers["fraction"])
    cut_short_at = _least_of_group(np.where(words["status"] == "budget", cost, np.inf), contests)
    allowed = np.maximum(cut_short_at, numbers["budget"] * numbers["fraction"])

    f_star, gap_error = numbers["f_star"], numbers["gap_error"]
    noise = np.maximum(gap_error - constants.f_star_uncertainty, 0)
    lowest = _least_of_group(np.where(sound, numbers["lowest"], np.inf), problems)
    # If no run got below this one's start, it may be a saddle as well as a minimum.
    is_evidence = (numbers["start_value"] - lowest > _NOISE_WIDTH * noise) | (constants.convex & converged)
    stand_in = np.fmin(np.where(is_evidence, lowest, np.nan), f_star + gap_error)
    return Runs(
        sound=sound,
        converged=converged,
        on_gap=words["measure"] == "gap",
        solved_by=words["solved_by"],
        passes=cost,
        beta=constants.beta,
        pl=constants.pl,
        minimum=np.where(np.isnan(f_star) | (words["solved_by"] == "lowest"), stand_in, f_star),
        allowed=allowed,
        noise=noise,
        **{name: numbers[name] for name in numbers.keys() & set(Runs._fields)},
    )


def measure_along(runs: Runs, curves: Curves) -> np.ndarray:
    """At each step, the measure that its run stops on."""
    chosen = runs.take(curves.positions)
    grad_norm = curves.columns["grad_norm"]
    start_norm = curves.repeated(grad_norm[curves.starts])
    with np.errstate(all="ignore"):
        progress = gradient_progress(grad_norm, start_norm)
        if chosen.on_gap.any():
            gap = curves.columns["value"] - curves.repeated(chosen.f_star)
            start = Reading(curves.repeated(gap[curves.starts]), start_norm)
            known = GapKnowledge(*map(curves.repeated, (chosen.gap_error, chosen.beta, chosen.pl)))
            on_gap = curves.repeated(chosen.on_gap)
            progress = np.where(on_gap, gap_progress(Reading(gap, grad_norm), start, known), progress)
    return progress


def _height(value: np.ndarray, start: np.ndarray, minimum: np.ndarray) -> np.ndarray:
    """(f − minimum)/(f₀ − minimum). It is 1 where nothing can stand in for the minimum."""
    with np.errstate(all="ignore"):
        height = np.where(value <= minimum, 0.0, (value - minimum) / np.maximum(start - minimum, 0))
    return np.where(np.isnan(minimum), 1.0, height)


def _highest(runs: Runs, value: np.ndarray, grad_norm: np.ndarray) -> np.ndarray:
    """The most that the height can be: by the value with its noise, or by gap ≤ ‖g‖²/(2·pl)."""
    with np.errstate(all="ignore"):
        ceiling = np.fmin(np.maximum(value - runs.minimum, 0) + runs.noise, grad_norm**2 / (2 * runs.pl))
        height = np.where(ceiling == 0, 0.0, ceiling / np.maximum(runs.start_value - runs.minimum, 0))
    return np.where(np.isnan(runs.minimum), 1.0, height)


def _distance_along(runs: Runs, curves: Curves) -> np.ndarray:
    """At each step, what has to fall to the tolerance."""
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
    height = _highest(at_each_step, curves.columns["value"], curves.columns["grad_norm"])
    return height if by_lowest.all() else np.where(curves.repeated(by_lowest), height, measure_along(runs, curves))


def score(runs: Runs, tolerances: Sequence[float], read: Callable[[np.ndarray], Iterable[Curves]]) -> Scores:
    """`read(positions)` gives the steps of the runs whose last row does not settle their score."""
    levels = np.array(tolerances, float)
    by_lowest = runs.solved_by == "lowest"
    arrived = runs.converged[:, None] & (runs.progress[:, None] <= levels)
    cost = np.where(arrived, runs.passes[:, None], np.inf)
    steps = np.where(arrived, runs.steps[:, None], np.inf)
    reached = np.where(by_lowest, _highest(runs, runs.value, runs.grad_norm), runs.progress)
    value = runs.value.copy()

    # A gradient that has met the tolerance vouches for a value within noise of the minimum.
    surely = runs.value - np.where(by_lowest, _NOISE_WIDTH * runs.noise, runs.gap_error)
    ends_near = (runs.solved_by == "gap")[:, None] | (
        _height(surely, runs.start_value, runs.minimum)[:, None] <= levels
    )
    may_cross = np.where(by_lowest[:, None], ends_near, runs.tolerance[:, None] != levels)
    overspent = runs.passes > runs.allowed
    for curves in read(np.flatnonzero(runs.sound & (may_cross.any(axis=1) | overspent))):
        rows, columns = curves.positions, curves.columns
        distance = _distance_along(runs, curves)
        for place, level in enumerate(levels):
            for found, counts in ((cost, columns["passes"]), (steps, columns["step"])):
                first = np.minimum.reduceat(np.where(distance <= level, counts, np.inf), curves.starts)
                found[rows, place] = np.minimum(found[rows, place], np.where(may_cross[rows, place], first, np.inf))
        affordable = columns["passes"] <= curves.repeated(runs.allowed[rows])
        last = curves.starts + np.add.reduceat(affordable, curves.starts, dtype=int) - 1
        reached[rows] = np.where(overspent[rows], distance[last], reached[rows])
        value[rows] = columns["value"][last]

    met = np.isfinite(cost) & runs.sound[:, None]
    solved = met & ends_near & (cost <= runs.allowed[:, None])
    stranded = (met[:, -1] | runs.converged) & ~ends_near[:, -1]
    return Scores(
        cost=np.where(solved, cost, np.inf),
        steps=np.where(solved, steps, np.inf),
        reached=np.where(runs.sound & ~(stranded & ~by_lowest), reached, np.inf),
        value=np.where(runs.sound, value, np.inf),
        over_budget=(met & ends_near & ~solved)[:, -1],
        stranded=stranded,
        rounded=by_lowest & runs.sound & (ends_near & ~met)[:, -1],
    )
