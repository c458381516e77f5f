"""Fair tuning: the same range and the same number of trials for every method."""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from gdbench._checks.prepared import PreparedProblem
from gdbench._core.facts import Facts
from gdbench._core.measures import passes
from gdbench._core.steps import Columns
from gdbench._runner.rows import Row
from gdbench.analysis import scoring

FIRST_ROUND, LATER_ROUND, ROUNDS = 8, 4, 3
TRIALS, TRIAL_SEEDS = FIRST_ROUND + LATER_ROUND * (ROUNDS - 1), 3


def first_rates(prepared: PreparedProblem, start_curvature: float) -> list[float]:
    """A range that covers both scales that a learning rate can have.

    One that multiplies the gradient is near 1/curvature. One that multiplies a normalised direction, as in
    Adam, is near the distance that a coordinate has to go.
    """
    problem, start = prepared.problem, prepared.problem.start_at(0)
    step = 1 / (problem.beta or start_curvature or 1)
    reach = (
        max(step * np.linalg.norm(prepared.objective(start)[1]), np.linalg.norm(start)) / math.sqrt(problem.dim) or 1
    )
    low, high = math.log10(min(0.03, 1e-3 * reach / step)), math.log10(max(10, 3 * reach / step))
    spacing = (high - low) / (FIRST_ROUND - 1)
    return [_rounded(step * 10 ** (spacing * (round(low / spacing) + i))) for i in range(FIRST_ROUND)]


def _rounded(rate: float) -> float:
    return float(f"{rate:.3g}")


class Trial(NamedTuple):
    """A trial's row of the runs table, and a function that reads its steps."""

    row: Row
    steps: Callable[[], Columns]


class Merit(NamedTuple):
    """Sorts the best first: solved by their cost, then unsolved by the value reached, then failed."""

    outcome: int
    amount: float


SOLVED, UNSOLVED, FAILED = range(3)


def merits(trials: dict[float, list[Trial]], facts: Facts, target: float) -> dict[float, Merit]:
    """For each rate, that of its median seed. The trials are scored against each other, as final runs are."""
    every = [trial for seeds in trials.values() for trial in seeds]
    stored = {name: [trial.row[name] for trial in every] for name in scoring.COLUMNS}
    known = (
        facts.trusted("beta"),
        facts.trusted("pl"),
        facts.has("convex") or facts.has("pl"),
        facts.f_star_uncertainty,
    )
    constants = scoring.Constants(*(np.full(len(every), each) for each in known))
    together = np.zeros(len(every), int)
    runs = scoring.as_runs(stored, constants, problems=together, contests=together)

    def read(positions: np.ndarray) -> Iterator[scoring.Curves]:
        for position in positions:
            steps = every[position].steps()
            cost = passes(steps["value_evals"], steps["grad_evals"], every[position].row["fraction"])
            yield scoring.Curves(np.array([position]), np.zeros(1, int), steps | {"passes": cost})

    scores = scoring.score(runs, [target], read)

    def merit(position: int) -> Merit:
        if not runs.sound[position]:
            return Merit(FAILED, 0)
        if (cost := scores.cost[position, 0]) < math.inf:
            return Merit(SOLVED, cost)
        return Merit(UNSOLVED, scores.value[position])

    each = map(merit, range(len(every)))
    return {rate: sorted(islice(each, len(seeds)))[len(seeds) // 2] for rate, seeds in trials.items()}


def tune(
    rates: list[float], attempt: Callable[[list[float]], list[list[Trial]]], facts: Facts, target: float
) -> tuple[float, bool]:
    """The best rate, and whether it is still at the edge of those tried.

    Each later round goes outward if the best is at an edge, and otherwise looks between its neighbours.
    """
    trials: dict[float, list[Trial]] = {}
    stride = max(rates[1] / rates[0], 10)
    for _ in range(ROUNDS):
        trials |= zip(rates, attempt(rates), strict=True)
        score = merits(trials, facts, target)
        tried = sorted(score)
        place = min(range(len(tried)), key=lambda i: score[tried[i]])
        if score[tried[place]] == score[tried[-1]] and score[tried[place]].outcome == UNSOLVED:
            place = len(tried) - 1  # Every step so far was too small to change the value.
        best, at_edge = tried[place], place in (0, len(tried) - 1)
        if at_edge:
            rates = [best * stride ** (i if place else -i) for i in range(1, LATER_ROUND + 1)]
        else:
            rates = [best * (tried[place + side] / best) ** (i / 3) for side in (-1, 1) for i in (1, 2)]
        rates = [_rounded(rate) for rate in rates]
    return best, at_edge
