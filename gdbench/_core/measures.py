"""The one definition of cost and of progress, for the recorder, tuning and the analyses. Arguments broadcast."""

from typing import Any, Literal, NamedTuple

import numpy as np

Measure = Literal["gap", "gradient"]
# What decides whether a run solved its problem: its measure, or its gap to the lowest value that any run found.
SolvedBy = Literal["gap", "gradient", "lowest"]

# The tolerance at which runs that never stop early are compared.
DEFAULT_TARGET = {"float64": 1e-8, "float32": 1e-4}


def passes(value_evals: Any, grad_evals: Any, fraction: Any) -> Any:
    """The cost. A value and a gradient at one point share a pass over the `fraction` of the data in a batch."""
    return np.maximum(value_evals, grad_evals) * fraction


class Reading(NamedTuple):
    """What was measured at a point: f − f*, and ‖g‖."""

    gap: Any
    grad_norm: Any


class GapKnowledge(NamedTuple):
    """What turns a reading into bounds on the true gap, from ‖g‖²/(2β) ≤ gap ≤ ‖g‖²/(2·pl).

    `error` is how far f − f* can be off near the minimum, through rounding or an inexact f*. A constant that is
    unknown or only estimated is NaN.
    """

    error: Any
    beta: Any
    pl: Any

    def least(self, reading: Reading) -> Any:
        return np.fmax(np.abs(reading.gap) - self.error, reading.grad_norm**2 / (2 * self.beta))

    def most(self, reading: Reading) -> Any:
        """A value far below f* shows that f* is wrong, so it is as far from the goal as one above."""
        ceiling = np.fmin(np.abs(reading.gap) + self.error, reading.grad_norm**2 / (2 * self.pl))
        return np.fmax(ceiling, self.least(reading))


def gap_progress(reading: Reading, start: Reading, known: GapKnowledge) -> Any:
    """(f − f*)/(f₀ − f*), at most. If rounding hides the gap at the start, only a stationary start has arrived."""
    scale = known.least(start)
    at_minimum = (start.grad_norm == 0) & (np.abs(reading.gap) <= known.error)
    progress = np.where(scale > 0, known.most(reading) / scale, np.where(at_minimum, 0.0, 1.0))
    return np.where(np.isfinite(reading.gap), progress, np.inf)


def gradient_progress(grad_norm: Any, start_norm: Any) -> Any:
    """‖g‖/‖g₀‖."""
    progress = np.where(grad_norm == 0, 0.0, grad_norm / start_norm)
    return np.where(np.isnan(progress), np.inf, progress)
