"""Fair tuning: the same range and the same number of trials for every method."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gdbench.engine.subject import Subject

FIRST_ROUND, LATER_ROUND, ROUNDS = 8, 4, 3
TRIAL_SEEDS = 3

Row = dict[str, Any]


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


def score(rows: Sequence[Row]) -> tuple[int, float]:
    """The median over seeds: the cost of converging, else the value reached. Failures count, as the worst."""

    def one(row: Row) -> tuple[int, float]:
        if row["status"] == "converged":
            return 0, max(row["value_evals"], row["grad_evals"])
        return (1, row["value"]) if row["status"] == "budget" else (2, 0)

    return sorted(map(one, rows))[len(rows) // 2]


def tune(rates: list[float], attempt: Callable[[list[float]], list[list[Row]]]) -> tuple[float, bool]:
    """The best rate, and whether it is still at the edge of those tried.

    Each later round goes outward if the best is at an edge, and otherwise looks between its neighbours.
    """
    scores: dict[float, tuple[int, float]] = {}
    stride = max(rates[1] / rates[0], 10)
    for _ in range(ROUNDS):
        scores |= zip(rates, map(score, attempt(rates)), strict=True)
        tried = sorted(scores)
        place = min(range(len(tried)), key=lambda i: scores[tried[i]])
        if scores[tried[place]] == scores[tried[-1]] and scores[tried[place]][0] == 1:
            place = len(tried) - 1  # Every step so far was too small to change the value.
        best, at_edge = tried[place], place in (0, len(tried) - 1)
        if at_edge:
            rates = [best * stride ** (i if place else -i) for i in range(1, LATER_ROUND + 1)]
        else:
            rates = [best * (tried[place + side] / best) ** (i / 3) for side in (-1, 1) for i in (1, 2)]
        rates = [_rounded(rate) for rate in rates]
    return best, at_edge
