"""Which worst case is asked for, and the method as it is set up for that class of functions."""

import math
from typing import Any, NamedTuple

import numpy as np

from gdbench._core.facts import Facts, best_pl
from gdbench._core.method import Method
from gdbench._core.oracle import Skip
from gdbench._core.problem import Problem
from gdbench._core.settings import Settings
from gdbench._runner.resolve import claims_of
from gdbench._verification.proofs.programme import Measure
from gdbench._verification.proofs.recurrence import FLAT, NoProof, Setup
from gdbench.errors import counted

SYMBOLS: dict[Measure, str] = {"gap": "f − f*", "gradient": "‖g‖²", "distance": "‖x − x*‖²"}


def _never_evaluated(x: Any) -> Any:
    raise NotImplementedError


class Question(NamedTuple):
    """The class has β = 1 and starts within 1 of x*. `condition` is β/μ, or None for all convex functions."""

    steps: int
    condition: float | None
    measure: Measure

    @property
    def mu(self) -> float:
        """Rounded down, so that the class loses no function."""
        return 0.0 if self.condition is None else math.nextafter(1 / self.condition, 0)

    @property
    def subject(self) -> str:
        functions = "convex functions" if self.condition is None else f"functions with β/μ ≤ {self.condition:g}"
        return f"{SYMBOLS[self.measure]} after {counted(self.steps, 'step')} on {functions}, with β = R = 1"

    def grid(self, method: Method, dim: int = FLAT.dim) -> list[Settings]:
        """The method's settings, with any rules worked out for this class."""
        stand_in = Problem(_never_evaluated, np.ones(dim), name="the class", beta=1, mu=self.mu, f_star=0)
        try:
            return method.grid(stand_in, self.steps, set())
        except Skip as skip:
            raise NoProof.lacking(skip) from None

    def setup(self, method: Method, settings: Settings) -> Setup:
        facts = Facts(dim=FLAT.dim, beta=1.0, mu=self.mu, pl=best_pl(None, self.mu), f_star=0.0, has_minimiser=True)
        return Setup(method, settings, facts, self.steps, frozenset(each.name for each in claims_of(method).guarantees))
