"""Fair tuning: the same range and the same number of trials for every method."""

import math
from collections.abc import Callable

import numpy as np

from gdbench.analysis.cost import is_stranded
from gdbench.engine.subject import Subject
from gdbench.runner.rows import Row

FIRST_ROUND, LATER_ROUND, ROUNDS = 8, 4, 3
TRIALS, TRIAL_SEEDS = FIRST_ROUND + LATER_ROUND * (ROUNDS - 1), 3


def first_rates(subject: Subject, start_curvature: float) -> list[float]:
    """A range that covers both scales that a learning rate can have.

    One that multiplies the gradient is near 1/curvature. One that multiplies a normalised direction, as in
    Adam, is near the distance that a coordinate has to go.
    """
    problem, start = subject.problem, subject.problem.start_at(0)
    step = 1 / (problem.beta or start_curvature or 1)
    reach = max(step * np.linalg.norm(subject.objective(start)[1]), np.linalg.norm(start)) / math.sqrt(problem.dim) or 1
    low, high = math.log10(min(0.03, 1e-3 * reach / step)), math.log10(max(10, 3 * reach / step))
    spacing = (high - low) / (FIRST_ROUND - 1)
    return [_rounded(step * 10 ** (spacing * (round(low / spacing) + i))) for i in range(FIRST_ROUND)]


def _rounded(rate: float) -> float:
    return float(f"{rate:.3g}")


def scores(trials: dict[float, list[Row]], tolerance: float | None) -> dict[float, tuple[int, float]]:
    """For each rate, the median over seeds: the cost of converging, else the value reached. Failures are the worst.

    With a `tolerance`, a run that met it on a plateau, well above where another rate got to, has not converged.
    """
    sound = ("converged", "budget")
    lowest = [
        min((row["value"] for row in rows if row["status"] in sound), default=math.inf)
        for rows in zip(*trials.values(), strict=True)
    ]

    def one(row: Row, best: float) -> tuple[int, float]:
        if row["status"] not in sound:
            return 2, 0
        if row["status"] == "budget" or (tolerance and is_stranded(row["value"], row["start_value"], best, tolerance)):
            return 1, row["value"]
        return 0, max(row["value_evals"], row["grad_evals"])

    return {rate: sorted(map(one, rows, lowest))[len(rows) // 2] for rate, rows in trials.items()}


def tune(
    rates: list[float], attempt: Callable[[list[float]], list[list[Row]]], tolerance: float | None
) -> tuple[float, bool]:
    """The best rate, and whether it is still at the edge of those tried.

    Each later round goes outward if the best is at an edge, and otherwise looks between its neighbours.
    """
    trials: dict[float, list[Row]] = {}
    stride = max(rates[1] / rates[0], 10)
    for _ in range(ROUNDS):
        trials |= zip(rates, attempt(rates), strict=True)
        score = scores(trials, tolerance)
        tried = sorted(score)
        place = min(range(len(tried)), key=lambda i: score[tried[i]])
        if score[tried[place]] == score[tried[-1]] and score[tried[place]][0] == 1:
            place = len(tried) - 1  # Every step so far was too small to change the value.
        best, at_edge = tried[place], place in (0, len(tried) - 1)
        if at_edge:
            rates = [best * stride ** (i if place else -i) for i in range(1, LATER_ROUND + 1)]
        else:
            rates = [best * (tried[place + side] / best) ** (i / 3) for side in (-1, 1) for i in (1, 2)]
        rates = [_rounded(rate) for rate in rates]
    return best, at_edge
