"""Fair tuning: the same range and the same number of trials for every method."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import IntEnum
from itertools import islice
from typing import NamedTuple

import numpy as np

from gdbench._checks.prepared import PreparedProblem
from gdbench._core.facts import Facts
from gdbench._core.measures import passes
from gdbench._store.store import StoredRun
from gdbench.analysis import scoring

FIRST_ROUND = 8
LATER_ROUND = 4
ROUNDS = 3
TRIALS = FIRST_ROUND + LATER_ROUND * (ROUNDS - 1)
TRIAL_SEEDS = 3


class Standing(IntEnum):
    SOLVED = 0
    UNSOLVED = 1
    FAILED = 2


class Merit(NamedTuple):
    """Sorts the best first: solved by their cost, then unsolved by the value reached, then failed.

    Runs that are judged by their ends count as unsolved here, unless only rounding sets their ends apart.
    """

    standing: Standing
    amount: float


class Choice(NamedTuple):
    """The best rate, and whether it is at the edge of those tried."""

    rate: float
    at_edge: bool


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
    return [_rounded(step * 10 ** (spacing * (first + place))) for place in range(FIRST_ROUND)]


def _rounded(rate: float) -> float:
    return float(f"{rate:.3g}")


def merits(trials: Mapping[float, Sequence[StoredRun]], facts: Facts, target: float) -> dict[float, Merit]:
    """For each rate, that of its median seed. The trials are scored against each other, as final runs are."""
    every = [trial for seeds in trials.values() for trial in seeds]
    columns = {name: [getattr(trial.row, name) for trial in every] for name in scoring.COLUMNS}
    columns["passes"] = [trial.row.cost for trial in every]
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
    for rate, seeds in trials.items():
        ranked = sorted(islice(in_order, len(seeds)))
        medians[rate] = ranked[len(seeds) // 2]
    return medians


def tune(
    rates: list[float], attempt: Callable[[list[float]], list[list[StoredRun]]], facts: Facts, target: float
) -> Choice:
    """Each later round goes outward if the best rate is at an edge, and otherwise looks between its neighbours."""
    trials: dict[float, list[StoredRun]] = {}
    stride = max(rates[1] / rates[0], 10)
    for _ in range(ROUNDS):
        trials.update(zip(rates, attempt(rates), strict=True))
        merit = merits(trials, facts, target)
        tried = sorted(merit)
        best = min(tried, key=merit.__getitem__)
        if merit[best] == merit[tried[-1]] and merit[best].standing == Standing.UNSOLVED:
            best = tried[-1]  # Every step so far was too small to change the value.
        rates = [_rounded(rate) for rate in _next_rates(tried, best, stride)]
    return Choice(best, at_edge=best in (tried[0], tried[-1]))


def _next_rates(tried: list[float], best: float, stride: float) -> list[float]:
    outward = range(1, LATER_ROUND + 1)
    if best == tried[0]:
        return [best * stride**-count for count in outward]
    if best == tried[-1]:
        return [best * stride**count for count in outward]
    place = tried.index(best)
    neighbours = (tried[place - 1], tried[place + 1])
    return [best * (neighbour / best) ** (thirds / 3) for neighbour in neighbours for thirds in (1, 2)]
