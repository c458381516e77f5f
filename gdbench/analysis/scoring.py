"""The one definition of "solved", on plain arrays, for the analyses and for tuning.

A run has solved its problem to a tolerance if it neither diverged nor crashed, and came that near the minimum
within the budget of passes that all runs share. Its cost is the passes that it had made at the first such step.

Where f* is known, the gap decides. Where it is not, the lowest value that any run found stands in for it, as in
Moré and Wild's benchmarks. If the gradient was asked for as the measure, it sets the cost. In these last two cases
the run was not stopped on reaching the minimum and may have left it again, so it must also end there.

On a stochastic problem a run can dip below a tolerance by luck, so there it must also stay: its cost is the passes at
the checkpoint from which it is within the tolerance to the end, if that covers its last tenth. Such runs are compared
by how near they are at the end of the budget. So are all runs whose measure is a recorded column, such as `held_out`.

The lowest value is itself rounded, and luck decides which run has it. So a value counts as near it only with the
noise in f added. Where that noise hides the tolerance, a small gradient decides among the runs within the noise.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from gdbench._core.facts import Facts
from gdbench._core.measures import (
    HELD_OUT_COLUMNS,
    GapKnowledge,
    Reading,
    gap_progress,
    gradient_progress,
    lasting_arrivals,
    shortfall,
)
from gdbench._core.outcomes import SOUND, Status

# The columns of the stored runs table that scoring reads.
_TEXT_COLUMNS = ["status", "measure", "solved_by", "dtype"]
_NUMBER_COLUMNS = [
    "tolerance",
    "allowance",
    "must_stay",
    "steps",
    "passes",
    "value",
    "start_value",
    "lowest",
    "progress",
    "f_star",
    "gap_error",
    "grad_norm",
]
COLUMNS = [*_TEXT_COLUMNS, *_NUMBER_COLUMNS]
# A decrease within this many times the noise in f is no evidence of a minimum.
NOISE_WIDTH = 8
# Where f* is 0, f shows no noise. A run is then at the floor once this share of the digits of x is right.
_FLOOR_DIGITS = 0.75
# A whole number of minibatches and their share of the data round differently.
_ROUNDING = 1 + 1e-12

_PerRun = Float[np.ndarray, " runs"]
_RunMask = Bool[np.ndarray, " runs"]
_PerStep = Float[np.ndarray, " steps"]


class Runs(NamedTuple):
    """What scoring needs to know of each run. `passes`, `value`, `progress` and `grad_norm` are at its last step.

    Attributes:
        sound: It neither diverged nor crashed, and was not skipped.
        on_gap: It stops on the gap, and not on the gradient.
        solved_by: What sets its cost: "gap", "gradient", or "lowest" for the gap to the lowest value found.
        gap_error: How far f − f* can be off.
        noise: The part of `gap_error` that is in f.
        minimum: f*, or the value that stands in for it.
        allowed: The budget, in passes.
        must_stay: It is on a stochastic problem.
        column: The recorded column that is its measure, or "" if that is the gap or the gradient.
        problem: Numbers its problem.
        unique: Its problem is strongly convex, and so has one minimiser.
        eps: The machine epsilon of its precision.
    """

    sound: _RunMask
    converged: _RunMask
    on_gap: _RunMask
    solved_by: Shaped[np.ndarray, " runs"]
    tolerance: _PerRun
    steps: _PerRun
    passes: _PerRun
    value: _PerRun
    start_value: _PerRun
    progress: _PerRun
    f_star: _PerRun
    gap_error: _PerRun
    noise: _PerRun
    grad_norm: _PerRun
    beta: _PerRun
    pl: _PerRun
    minimum: _PerRun
    allowed: _PerRun
    must_stay: _RunMask
    column: Shaped[np.ndarray, " runs"]
    problem: Int[np.ndarray, " runs"]
    unique: _RunMask
    eps: _PerRun

    @property
    def by_end(self) -> _RunMask:
        """Marks the runs that are compared by where they end, and not by their cost."""
        return self.must_stay | (self.column != "")

    def take(self, positions: Int[np.ndarray, " chosen"]) -> Runs:
        return Runs(*(column[positions] for column in self))

    def on_their_own(self) -> Runs:
        """The runs judged by their own measures alone, so that no score depends on which other runs there are."""
        own_measure = np.where(self.on_gap, "gap", "gradient")
        infinite = np.full(len(own_measure), np.inf)
        return self._replace(solved_by=own_measure, minimum=infinite, allowed=infinite)


class Constants(NamedTuple):
    """The constants of each run's problem. One that is unknown or only estimated is NaN."""

    beta: _PerRun
    pl: _PerRun
    convex: _RunMask
    strongly_convex: _RunMask
    f_star_uncertainty: _PerRun

    @staticmethod
    def of(problems: Sequence[Facts], runs: Int[np.ndarray, " runs"]) -> Constants:
        """`runs` has the place of each run's problem."""
        table = []
        for facts in problems:
            is_convex = facts.has("convex") or facts.has("pl")
            curvatures = (facts.trusted("beta"), facts.trusted("pl"))
            table.append((*curvatures, is_convex, facts.has("strongly_convex"), facts.f_star_uncertainty))
        beta, pl, convex, strongly_convex, uncertainty = np.reshape(table, (-1, 5))[runs].T
        return Constants(beta, pl, convex > 0, strongly_convex > 0, uncertainty)


class Curves(NamedTuple):
    """The steps of the runs at `positions`, one run after another. Each starts at its row in `starts`."""

    positions: Int[np.ndarray, " runs"]
    starts: Int[np.ndarray, " runs"]
    columns: Mapping[str, Shaped[np.ndarray, " steps"]]

    def repeated(self, per_run: Shaped[np.ndarray, " runs"]) -> Shaped[np.ndarray, " steps"]:
        """Each run's value, once for each of its steps."""
        ends = np.concatenate([self.starts[1:], [len(self.columns["step"])]])
        return np.repeat(per_run, ends - self.starts)

    def first(self, column: str, where: Bool[np.ndarray, " steps"]) -> _PerRun:
        """A column that never falls, at each run's first step that is marked, or infinity if none is."""
        return np.minimum.reduceat(np.where(where, self.columns[column], np.inf), self.starts)


class Scores(NamedTuple):
    """How each run did. The last three fields say why one missed the last tolerance.

    Attributes:
        cost: The passes to each tolerance, or infinity where unsolved.
        steps: The same, in steps.
        reached: The relative distance from the goal, at the end of the budget.
        value: f, at the end of the budget.
        measured: Its `column` there.
        held_out: Each of the `HELD_OUT_COLUMNS` there, or NaN where the run's last row already says.
        tuning_shortfall: What tuning should make small there. It never looks at the held-out rows that are reported.
        at_floor: It is judged by its end, but has solved the problem to rounding, so only its cost sets it apart.
        over_budget: It got there with more passes than the budget.
        stranded: Its gradient is small, but its value is above the minimum.
        rounded: The noise in f hides whether it got there.
    """

    cost: Float[np.ndarray, "runs tolerances"]
    steps: Float[np.ndarray, "runs tolerances"]
    reached: _PerRun
    value: _PerRun
    measured: _PerRun
    held_out: dict[str, _PerRun]
    tuning_shortfall: _PerRun
    at_floor: _RunMask
    over_budget: _RunMask
    stranded: _RunMask
    rounded: _RunMask


def _least_of_group(values: _PerRun, groups: Int[np.ndarray, " runs"]) -> _PerRun:
    least = np.full(groups.max(initial=0) + 1, np.inf)
    np.fmin.at(least, groups, values)
    return least[groups]


def _nearest_of_problem(distances: _PerRun, problems: Int[np.ndarray, " runs"]) -> Int[np.ndarray, " runs"]:
    """For each run, the position of the run on its problem that has the least distance."""
    order = np.lexsort((distances, problems))
    return order[np.searchsorted(problems[order], problems)]


def as_runs(
    stored: Mapping[str, Any],
    constants: Constants,
    problems: Int[np.ndarray, " runs"],
    contests: Int[np.ndarray, " runs"],
) -> Runs:
    """`stored` has the `COLUMNS`. `problems` numbers each run's problem, and `contests` the runs that it competes with.

    The budget in passes is what the least favoured run had: the fewest passes of any that ran out of steps, but at
    least its allowance. If none ran out, none was at a disadvantage, and there is no limit.
    """
    status, measure, solved_by, dtype = (np.asarray(stored[name], str) for name in _TEXT_COLUMNS)
    numbers = {name: np.asarray(stored[name], float) for name in _NUMBER_COLUMNS}
    sound = np.isin(status, SOUND)
    converged = status == Status.CONVERGED.value
    must_stay = numbers["must_stay"] > 0
    out_of_steps = (status == Status.BUDGET.value) | (sound & must_stay)
    cost = numbers["passes"]
    cut_short_at = _least_of_group(np.where(out_of_steps, cost, np.inf), contests)
    allowed = np.maximum(cut_short_at, numbers["allowance"] * _ROUNDING)

    f_star = numbers["f_star"]
    gap_error = numbers["gap_error"]
    noise = np.maximum(gap_error - constants.f_star_uncertainty, 0)
    lowest = _least_of_group(np.where(sound, numbers["lowest"], np.inf), problems)
    # If no run got below this one's start, the start may be a saddle as well as a minimum.
    has_descended = numbers["start_value"] - lowest > NOISE_WIDTH * noise
    is_evidence = has_descended | (constants.convex & converged)
    stand_in = np.fmin(np.where(is_evidence, lowest, np.nan), f_star + gap_error)
    needs_stand_in = np.isnan(f_star) | (solved_by == "lowest")
    return Runs(
        sound=sound,
        converged=converged,
        on_gap=solved_by == "gap",
        solved_by=solved_by,
        tolerance=numbers["tolerance"],
        steps=numbers["steps"],
        passes=cost,
        value=numbers["value"],
        start_value=numbers["start_value"],
        progress=numbers["progress"],
        f_star=f_star,
        gap_error=gap_error,
        noise=noise,
        grad_norm=numbers["grad_norm"],
        beta=constants.beta,
        pl=constants.pl,
        minimum=np.where(needs_stand_in, stand_in, f_star),
        allowed=allowed,
        must_stay=must_stay,
        column=np.where(np.isin(measure, ["gap", "gradient"]), "", measure),
        problem=problems,
        unique=constants.strongly_convex,
        eps=np.where(dtype == "float32", np.finfo(np.float32).eps, np.finfo(float).eps),
    )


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


def _height(value: _PerRun, start: _PerRun, minimum: _PerRun) -> _PerRun:
    """(f − minimum)/(f₀ − minimum). It is 1 where nothing can stand in for the minimum."""
    with np.errstate(all="ignore"):
        start_gap = np.maximum(start - minimum, 0)
        height = np.where(value <= minimum, 0.0, (value - minimum) / start_gap)
    return np.where(np.isnan(minimum), 1.0, height)


def _height_bound(runs: Runs, value: _PerRun, grad_norm: _PerRun) -> _PerRun:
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
    height = _height_bound(at_each_step, curves.columns["value"], curves.columns["grad_norm"])
    if by_lowest.all():
        return height
    return np.where(curves.repeated(by_lowest), height, measure_along(runs, curves))


def _ends_near_minimum(runs: Runs, levels: Float[np.ndarray, " tolerances"]) -> Bool[np.ndarray, "runs tolerances"]:
    """Marks the runs whose last value, less its possible error, is within each tolerance of the minimum.

    A run that is solved by the gap need not end there, so it is always marked.
    """
    error = np.where(runs.solved_by == "lowest", NOISE_WIDTH * runs.noise, runs.gap_error)
    least_height = _height(runs.value - error, runs.start_value, runs.minimum)
    by_gap = runs.solved_by == "gap"
    return by_gap[:, None] | (least_height[:, None] <= levels)


def score(
    runs: Runs, tolerances: Sequence[float], read: Callable[[Int[np.ndarray, " chosen"]], Iterable[Curves]]
) -> Scores:
    """`read(positions)` gives the steps of the runs whose last row does not settle their score."""
    levels = np.array(tolerances, float)
    by_lowest = runs.solved_by == "lowest"
    ends_near = _ends_near_minimum(runs, levels)

    # First, what each run's last row says.
    arrived = (runs.converged & ~runs.must_stay)[:, None] & (runs.progress[:, None] <= levels)
    cost = np.where(arrived, runs.passes[:, None], np.inf)
    steps = np.where(arrived, runs.steps[:, None], np.inf)
    reached = np.where(by_lowest, _height_bound(runs, runs.value, runs.grad_norm), runs.progress)
    value = runs.value.copy()
    measured = np.full(len(value), np.nan)
    for_tuning = np.full(len(value), np.nan)
    held_out = {name: np.full(len(value), np.nan) for name in HELD_OUT_COLUMNS}

    # Then the steps of the runs that may have met a tolerance sooner, or that went on past the budget.
    may_be_sooner = np.where(by_lowest[:, None], ends_near, runs.tolerance[:, None] != levels)
    may_be_sooner &= ~runs.must_stay[:, None]
    overspent = runs.passes > runs.allowed
    needs_steps = runs.sound & (may_be_sooner.any(axis=1) | overspent | runs.by_end)
    for curves in read(np.flatnonzero(needs_steps)):
        rows = curves.positions
        distance = distance_along(runs, curves)
        in_budget = curves.columns["passes"] <= curves.repeated(runs.allowed[rows])
        last_in_budget = curves.starts + np.add.reduceat(in_budget, curves.starts, dtype=int) - 1
        for place, level in enumerate(levels):
            is_near = distance <= level
            first_cost = np.where(may_be_sooner[rows, place], curves.first("passes", is_near), np.inf)
            first_step = np.where(may_be_sooner[rows, place], curves.first("step", is_near), np.inf)
            cost[rows, place] = np.minimum(cost[rows, place], first_cost)
            steps[rows, place] = np.minimum(steps[rows, place], first_step)
            if runs.must_stay[rows].any():
                arrivals = lasting_arrivals(is_near, curves.columns["passes"], curves.starts, last_in_budget)
                stayed = runs.must_stay[rows] & (arrivals >= 0)
                cost[rows[stayed], place] = curves.columns["passes"][arrivals[stayed]]
                steps[rows[stayed], place] = curves.columns["step"][arrivals[stayed]]
        reached[rows] = np.where(overspent[rows], distance[last_in_budget], reached[rows])
        value[rows] = curves.columns["value"][last_in_budget]
        for name in held_out.keys() & curves.columns.keys():
            held_out[name][rows] = curves.columns[name][last_in_budget]
        for column in set(runs.column[rows]) - {""}:
            has_it = runs.column[rows] == column
            twin = HELD_OUT_COLUMNS.get(column, column)
            twin_values = curves.columns.get(twin, curves.columns[column])
            measured[rows[has_it]] = curves.columns[column][last_in_budget[has_it]]
            for_tuning[rows[has_it]] = twin_values[last_in_budget[has_it]]

    met = np.isfinite(cost) & runs.sound[:, None]
    solved = met & ends_near & (cost <= runs.allowed[:, None])
    stranded = (met[:, -1] | runs.converged) & ~ends_near[:, -1]
    # A stranded run's small gradient says nothing of how near it came, though its height does.
    is_misleading = stranded & ~by_lowest
    floor = runs.eps ** np.where(runs.solved_by == "gradient", _FLOOR_DIGITS, 2 * _FLOOR_DIGITS)
    is_within_noise = (value - runs.minimum <= NOISE_WIDTH * runs.gap_error) | (reached <= floor)
    # Runs that stopped at a problem's only minimum differ there by where each happened to stop. Their cost decides.
    at_minimum = (runs.column != "") & ~runs.must_stay & solved[:, -1] & runs.unique
    nearest = _nearest_of_problem(np.where(at_minimum, reached, np.inf), runs.problem)
    measured = np.where(at_minimum, measured[nearest], measured)
    for_tuning = np.where(at_minimum, for_tuning[nearest], for_tuning)
    tuning_shortfall = np.where(runs.column == "", value, shortfall(for_tuning, runs.column))
    return Scores(
        cost=np.where(solved, cost, np.inf),
        steps=np.where(solved, steps, np.inf),
        reached=np.where(runs.sound & ~is_misleading, reached, np.inf),
        value=np.where(runs.sound, value, np.inf),
        measured=np.where(runs.sound, measured, np.nan),
        held_out=held_out,
        tuning_shortfall=np.where(runs.sound & ~np.isnan(tuning_shortfall), tuning_shortfall, np.inf),
        at_floor=runs.must_stay & (runs.column == "") & solved[:, -1] & is_within_noise,
        over_budget=(met & ends_near & ~solved)[:, -1],
        stranded=stranded,
        rounded=by_lowest & runs.sound & (ends_near & ~met)[:, -1],
    )
