"""What scoring needs to know of each run, from its stored row: its budget, and the minimum that it is held to."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from gdbench._core.facts import Facts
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
# A whole number of minibatches and their share of the data round differently.
_ROUNDING = 1 + 1e-12

PerRun = Float[np.ndarray, " runs"]
RunMask = Bool[np.ndarray, " runs"]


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

    sound: RunMask
    converged: RunMask
    on_gap: RunMask
    solved_by: Shaped[np.ndarray, " runs"]
    tolerance: PerRun
    steps: PerRun
    passes: PerRun
    value: PerRun
    start_value: PerRun
    progress: PerRun
    f_star: PerRun
    gap_error: PerRun
    noise: PerRun
    grad_norm: PerRun
    beta: PerRun
    pl: PerRun
    minimum: PerRun
    allowed: PerRun
    must_stay: RunMask
    column: Shaped[np.ndarray, " runs"]
    problem: Int[np.ndarray, " runs"]
    unique: RunMask
    eps: PerRun

    @property
    def by_end(self) -> RunMask:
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

    beta: PerRun
    pl: PerRun
    convex: RunMask
    strongly_convex: RunMask
    f_star_uncertainty: PerRun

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


def _least_of_group(values: PerRun, groups: Int[np.ndarray, " runs"]) -> PerRun:
    least = np.full(groups.max(initial=0) + 1, np.inf)
    np.fmin.at(least, groups, values)
    return least[groups]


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
