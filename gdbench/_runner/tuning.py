"""Fair tuning: the same first rates and the same scoring of trials for every method."""

import math
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from gdbench._checks.prepared import PreparedProblem
from gdbench._core.facts import Facts
from gdbench._core.measures import passes
from gdbench._store.schema import RunRow
from gdbench._store.store import StoredRun
from gdbench.analysis import scoring

FIRST_ROUND = 8
LATER_ROUND = 4
# By default every method gets the first, or the second if any has more than a rate to tune.
TRIALS = 16
JOINT_TRIALS = 32
TRIAL_SEEDS = 3


class Standing(IntEnum):
    """That of a setting's median seed. A shaky one has another seed that did worse."""

    SOLVED = 0
    SHAKILY_SOLVED = 1
    UNSOLVED = 2
    SHAKILY_UNSOLVED = 3
    FAILED = 4


class Merit(NamedTuple):
    """Sorts the best first: solved by their cost, then unsolved by the value reached, then failed.

    Runs that are judged by their ends count as unsolved here, unless only rounding sets their ends apart.
    """

    standing: Standing
    amount: float


def trial_seeds(reported: int) -> range:
    """Seeds that are never reported."""
    first = max(reported, 1000)
    return range(first, first + TRIAL_SEEDS)


def first_rates(prepared: PreparedProblem, curvature: float) -> list[float]:
    """A range that covers both scales that a learning rate can have.

    One that multiplies the gradient is near 1/curvature. One that multiplies a normalised direction, as in
    Adam, is near the distance that a coordinate has to go.
    """
    problem = prepared.problem
    start = problem.start_at(0)
    _, gradient = prepared.at_start(0)
    step = 1 / (curvature or 1)
    distance = max(step * np.linalg.norm(gradient), np.linalg.norm(start))
    reach = distance / math.sqrt(problem.dim) or 1
    low = math.log10(min(0.03, 1e-3 * reach / step))
    high = math.log10(max(10, 3 * reach / step))
    spacing = (high - low) / (FIRST_ROUND - 1)
    first = round(low / spacing)  # So that the textbook step is among the rates.
    return [rounded(step * 10 ** (spacing * (first + place))) for place in range(FIRST_ROUND)]


def rounded(rate: float) -> float:
    return float(f"{rate:.3g}")


def scoring_columns(rows: Sequence[RunRow]) -> dict[str, list[Any]]:
    columns = {name: [getattr(row, name) for row in rows] for name in scoring.COLUMNS}
    columns["passes"] = [row.cost for row in rows]
    return columns


def merits[Key](trials: Mapping[Key, Sequence[StoredRun]], facts: Facts, target: float) -> dict[Key, Merit]:
    """For each setting, that of its median seed. The trials are scored against each other, as final runs are."""
    every = [trial for seeds in trials.values() for trial in seeds]
    columns = scoring_columns([trial.row for trial in every])
    together = np.zeros(len(every), int)
    constants = scoring.Constants.of([facts], together)
    runs = scoring.as_runs(columns, constants, problems=together, contests=together)

    def read(positions: np.ndarray) -> Iterator[scoring.Curves]:
        for position in positions:
            row, part = every[position]
            steps = part.steps_of(row.run)
            steps.setdefault("passes", passes(steps["value_evals"], steps["grad_evals"], row.fraction))
            yield scoring.Curves(np.array([position]), np.zeros(1, int), steps)

    scores = scoring.score(runs, [target], read)

    def merit(position: int) -> Merit:
        cost = scores.cost[position, 0]
        if not runs.sound[position]:
            return Merit(Standing.FAILED, 0)
        if runs.by_end[position] and not scores.at_floor[position]:
            return Merit(Standing.UNSOLVED, scores.tuning_shortfall[position])
        if cost < math.inf:
            return Merit(Standing.SOLVED, cost)
        return Merit(Standing.UNSOLVED, scores.value[position])

    in_order = map(merit, range(len(every)))
    medians = {}
    for key, seeds in trials.items():
        ranked = sorted(islice(in_order, len(seeds)))
        median = ranked[len(seeds) // 2]
        is_shaky = ranked[-1].standing > median.standing
        medians[key] = Merit(Standing(median.standing + is_shaky), median.amount)
    return medians
