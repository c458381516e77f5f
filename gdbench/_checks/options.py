"""When runs stop, and how they are measured."""

from dataclasses import dataclass
from typing import NamedTuple

from gdbench._checks.prepared import PreparedProblem
from gdbench._core.measures import DEFAULT_TARGET, Measure, SolvedBy
from gdbench._tracing.precision import DType
from gdbench.errors import InputError


class Goal(NamedTuple):
    """What stops a run on one problem, and what decides whether it solved it."""

    measure: Measure
    solved_by: SolvedBy


@dataclass(frozen=True)
class Options:
    steps: int
    tolerance: float
    measure: Measure | None
    dtype: DType

    @property
    def target(self) -> float:
        return self.tolerance or DEFAULT_TARGET[self.dtype]

    def goal_on(self, prepared: PreparedProblem) -> Goal:
        """By default the gap, if f* is known to enough digits. Else the gradient stops a run, and values judge it."""
        facts = prepared.declared
        if self.measure == "gap" and facts.f_star is None:
            name = prepared.problem.name
            raise InputError(f'measure = "gap" needs f_star, and {name} has none. Declare it, or use "gradient".')
        if self.measure is not None:
            return Goal(self.measure, self.measure)
        if facts.f_star is None:
            return Goal("gradient", "lowest")
        # The true minimum may be one uncertainty above f*, and a gap is only certain to within another.
        finest_gap = 2 * facts.f_star_uncertainty
        if finest_gap > self.target * abs(prepared.start_value - facts.f_star):
            return Goal("gradient", "lowest")
        return Goal("gap", "gap")
