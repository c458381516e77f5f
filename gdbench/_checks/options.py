"""When runs stop, and how they are measured."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from gdbench._checks.prepared import PreparedProblem
from gdbench._core.measures import DEFAULT_TARGET, HELD_OUT_COLUMNS, Measure, SolvedBy
from gdbench._support.validation import MAX_STEPS
from gdbench._tracing.precision import DType
from gdbench.errors import InputError, unknown

DEFAULT_STEPS = 1000
# A budget in passes is rarely a whole number of steps in floating point, even where it is meant to be.
_ROUNDING = 1 + 1e-12


class Goal(NamedTuple):
    """What stops a run on one problem, and what decides whether it solved it."""

    measure: Measure
    solved_by: SolvedBy


@dataclass(frozen=True)
class Options:
    """`steps` is the horizon. With a budget in `passes` it follows from that, up to any `most_steps`."""

    steps: int
    tolerance: float
    measure: str | None
    dtype: DType
    passes: float | None = None
    most_steps: int | None = None
    record_every: int | None = None

    @property
    def target(self) -> float:
        return self.tolerance or DEFAULT_TARGET[self.dtype]

    @property
    def most_passes(self) -> float:
        """No step is taken that would cost more than this in all."""
        return math.inf if self.passes is None else self.passes * _ROUNDING

    def at_cost(self, passes_per_step: float) -> Options:
        """With the horizon that the budget allows a method whose steps cost this much."""
        if self.passes is None:
            return self
        steps = min(self.most_passes / passes_per_step, self.most_steps or math.inf)
        if steps > MAX_STEPS:
            raise InputError(f"passes = {self.passes:g} is {steps:.3g} steps, and the limit is {MAX_STEPS:,}.")
        return replace(self, steps=max(int(steps), 1))

    def allowance(self, fraction: float) -> float:
        """The passes that every method is entitled to: the budget, or one evaluation at each step."""
        if self.passes is None:
            return self.steps * fraction
        return min(self.most_passes, (self.most_steps or math.inf) * fraction)

    def goal_on(self, prepared: PreparedProblem) -> Goal:
        """By default the gap, if f* is known to enough digits. Else the gradient stops a run, and values judge it."""
        facts = prepared.declared
        problem = prepared.problem
        if self.measure == "gap" and facts.f_star is None:
            raise InputError(
                f'measure = "gap" needs f_star, and {problem.name} has none. Declare it, or use "gradient".'
            )
        if self.measure == "gap" or self.measure == "gradient":
            return Goal(self.measure, self.measure)  # type: ignore[arg-type]
        if self.measure is not None:
            self._check_recorded(self.measure, prepared)
        if facts.f_star is None:
            return Goal("gradient", "lowest")
        # The true minimum may be one uncertainty above f*, and a gap is only certain to within another.
        finest_gap = 2 * facts.f_star_uncertainty
        if finest_gap > self.target * abs(prepared.start_value - facts.f_star):
            return Goal("gradient", "lowest")
        return Goal("gap", "gap")

    @staticmethod
    def _check_recorded(measure: str, prepared: PreparedProblem) -> None:
        problem = prepared.problem
        recorded = [*(name for name in problem.held_out_columns if name in HELD_OUT_COLUMNS), *problem.monitors]
        if measure in recorded:
            return
        if measure in HELD_OUT_COLUMNS:
            needed = "`held_out`" if problem.held_out is None else "a classifier, or an `accuracy`"
            raise InputError(f'measure = "{measure}" needs {needed}, and {problem.name} has none.')
        raise unknown(f"measure on {problem.name}:", measure, ["gap", "gradient", *recorded])
