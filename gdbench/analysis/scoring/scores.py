"""Which runs solved their problem and at what cost, and why the others did not."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from gdbench._core.measures import HELD_OUT_COLUMNS, lasting_arrivals, shortfall
from gdbench.analysis.scoring.distances import Curves, distance_along, ends_near_minimum, height_bound
from gdbench.analysis.scoring.runs import NOISE_WIDTH, PerRun, RunMask, Runs

# Where f* is 0, f shows no noise. A run is then at the floor once this share of the digits of x is right.
_FLOOR_DIGITS = 0.75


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
    reached: PerRun
    value: PerRun
    measured: PerRun
    held_out: dict[str, PerRun]
    tuning_shortfall: PerRun
    at_floor: RunMask
    over_budget: RunMask
    stranded: RunMask
    rounded: RunMask


def _nearest_of_problem(distances: PerRun, problems: Int[np.ndarray, " runs"]) -> Int[np.ndarray, " runs"]:
    """For each run, the position of the run on its problem that has the least distance."""
    order = np.lexsort((distances, problems))
    sorted_problems = problems[order]
    first_of_problem = np.searchsorted(sorted_problems, problems)
    return order[first_of_problem]


def score(
    runs: Runs, tolerances: Sequence[float], read: Callable[[Int[np.ndarray, " chosen"]], Iterable[Curves]]
) -> Scores:
    """`read(positions)` gives the steps of the runs whose last row does not settle their score."""
    levels = np.array(tolerances, float)
    by_lowest = runs.solved_by == "lowest"
    ends_near = ends_near_minimum(runs, levels)

    # First, what each run's last row says.
    arrived = (runs.converged & ~runs.must_stay)[:, None] & (runs.progress[:, None] <= levels)
    cost = np.where(arrived, runs.passes[:, None], np.inf)
    steps = np.where(arrived, runs.steps[:, None], np.inf)
    reached = np.where(by_lowest, height_bound(runs, runs.value, runs.grad_norm), runs.progress)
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
            cost_at_end = cost[rows, place]
            steps_at_end = steps[rows, place]
            cost[rows, place] = np.minimum(cost_at_end, first_cost)
            steps[rows, place] = np.minimum(steps_at_end, first_step)
            if runs.must_stay[rows].any():
                arrivals = lasting_arrivals(is_near, curves.columns["passes"], curves.starts, last_in_budget)
                stayed = runs.must_stay[rows] & (arrivals >= 0)
                cost[rows[stayed], place] = curves.columns["passes"][arrivals[stayed]]
                steps[rows[stayed], place] = curves.columns["step"][arrivals[stayed]]
        is_overspent = overspent[rows]
        reached[rows[is_overspent]] = distance[last_in_budget[is_overspent]]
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
