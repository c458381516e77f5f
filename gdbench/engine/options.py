"""When runs stop, and how they are measured."""

from dataclasses import dataclass
from typing import Literal

from gdbench.errors import InputError
from gdbench.facts import Facts
from gdbench.precision import DType

Measure = Literal["gap", "gradient"]


@dataclass(frozen=True)
class Options:
    steps: int
    tolerance: float
    measure: Measure | None
    dtype: DType

    def measure_on(self, facts: Facts, name: str) -> Measure:
        """By default the gap, where f* can be trusted and descent can reach it; else the gradient."""
        if self.measure == "gap" and facts.f_star is None:
            raise InputError(f'measure = "gap" needs f_star, and {name} has none. Declare it, or use "gradient".')
        reachable = (
            facts.has("minimum") and "f_star" not in facts.estimated and (facts.has("convex") or facts.has("pl"))
        )
        return self.measure or ("gap" if reachable else "gradient")
