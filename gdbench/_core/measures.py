"""The one definition of cost and of progress, for the recorder, tuning and the analyses. Arguments broadcast."""

from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

type Values = Float[np.ndarray, "*points"]

# What a run stops on. A user may also name a recorded column as the measure, which then ranks the runs at their ends.
Measure = Literal["gap", "gradient"]
# Each column that is recorded on the reported half of the held-out rows, with its twin on the half that tuning sees.
HELD_OUT_COLUMNS = {"held_out": "tuning_held_out", "accuracy": "tuning_accuracy"}
# The column that has the share of the parameters that are exactly 0, on a problem with a penalty.
ZEROS = "zeros"
# A stochastic run has stayed within a tolerance if it was there for at least this share of its cost, at its end.
STAYING_SHARE = 0.1
# What decides whether a run solved its problem: its measure, or its gap to the lowest value that any run found.
SolvedBy = Literal["gap", "gradient", "lowest"]

# The tolerance at which runs that never stop early are compared.
DEFAULT_TARGET = {"float64": 1e-8, "float32": 1e-4}


def passes(value_evals: Any, grad_evals: Any, fraction: Any) -> Any:
    """The cost, in passes over the data. The arguments may be numbers, arrays or columns of a table.

    A value and a gradient at one point share a pass over the `fraction` of the data that is in a batch.
    """
    return np.maximum(value_evals, grad_evals) * fraction


class Reading(NamedTuple):
    """What was measured at some points: f − f*, and ‖g‖. With a penalty, F − F* and the gradient mapping."""

    gap: Values
    grad_norm: Values


class GapKnowledge(NamedTuple):
    """What turns a reading into bounds on the true gap, from ‖g‖²/(2β) ≤ gap ≤ ‖g‖²/(2·pl).

    `error` is how far f − f* can be off near the minimum, through rounding or an inexact f*. A constant that is
    unknown or only estimated is NaN, and the bound that needs it is then ignored.
    """

    error: Values | float
    beta: Values | float
    pl: Values | float

    def least(self, reading: Reading) -> Values:
        """The lower bound max(|f − f*| − error, ‖g‖²/(2β))."""
        from_value = np.abs(reading.gap) - self.error
        from_gradient = reading.grad_norm**2 / (2 * self.beta)
        return np.fmax(from_value, from_gradient)

    def most(self, reading: Reading) -> Values:
        """The upper bound min(|f − f*| + error, ‖g‖²/(2·pl)), or the lower bound if that is larger.

        A value far below f* shows that f* is wrong, so it counts as far from the goal as one above.
        """
        from_value = np.abs(reading.gap) + self.error
        from_gradient = reading.grad_norm**2 / (2 * self.pl)
        ceiling = np.fmin(from_value, from_gradient)
        return np.fmax(ceiling, self.least(reading))


def gap_progress(reading: Reading, start: Reading, known: GapKnowledge) -> Values:
    """An upper bound on (f − f*)/(f₀ − f*). It is infinite where f is not finite.

    If rounding hides the gap at the start, the ratio means nothing. Progress is then 1, or 0 for a run that started
    with no gradient and is within the error of f*.
    """
    start_gap = known.least(start)
    at_minimum = (start.grad_norm == 0) & (np.abs(reading.gap) <= known.error)
    if_hidden = np.where(at_minimum, 0.0, 1.0)
    progress = np.where(start_gap > 0, known.most(reading) / start_gap, if_hidden)
    return np.where(np.isfinite(reading.gap), progress, np.inf)


def gradient_progress(grad_norm: Values, start_norm: Values) -> Values:
    """‖g‖/‖g₀‖. It is 0 where ‖g‖ is, and infinite where ‖g‖ is NaN."""
    progress = np.where(grad_norm == 0, 0.0, grad_norm / start_norm)
    return np.where(np.isnan(progress), np.inf, progress)


def lasting_arrivals(
    is_within: Bool[np.ndarray, " rows"],
    cost: Float[np.ndarray, " rows"],
    starts: Int[np.ndarray, " runs"],
    ends: Int[np.ndarray, " runs"],
) -> Int[np.ndarray, " runs"]:
    """For each run, the row from which it is within a tolerance up to its row in `ends`, or −1 if that is too late.

    The runs' rows follow each other, from their `starts`.
    """
    last_outside = np.maximum.accumulate(np.where(is_within, -1, np.arange(len(is_within))))
    arrivals = np.maximum(last_outside[ends] + 1, starts)
    is_early_enough = cost[np.minimum(arrivals, ends)] <= (1 - STAYING_SHARE) * (1 + 1e-9) * cost[ends]
    return np.where(is_within[ends] & is_early_enough, arrivals, -1)


def shortfall(values: Values, columns: Shaped[np.ndarray, "*#points"]) -> Values:
    """A measure as something to make small: 1 − x for one whose name ends in "accuracy", and otherwise itself."""
    return np.where(np.char.endswith(columns, "accuracy"), 1 - values, values)
