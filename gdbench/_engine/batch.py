"""A batch: one method on one problem, at several settings and seeds."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float

from gdbench._checks.options import Options
from gdbench._core.guarantee import Guarantee
from gdbench._core.method import Method
from gdbench._core.problem import Problem
from gdbench._core.settings import Settings


class CutShort(Exception):
    """A loop of the method was cut short in a step that the run really needed."""


def ignore(point: Any) -> None:
    pass


@dataclass(frozen=True)
class Batch:
    """All that a worker needs.

    Attributes:
        textbook: Whether the claims are made at their own textbook settings, and not at the method's.
        traced: The settings that are arguments of the program, and so may vary from run to run.
        width: The runs go through the loop this many at a time, so that one program serves them all.
        seed_width: On a stochastic problem, that many of each of this many seeds go through it together.
        planned: How many runs of the call share that program.
        step_sizes: The η of each run's guarantees, unless that is 1/β.
        horizon: The steps that a Python method is told to plan for, if those are fewer than it may take.
        is_trial: Whether its runs are for tuning.
        watch: Is traced on each point that the method evaluates.
    """

    problem: Problem
    method: Method
    claims: tuple[Guarantee, ...]
    textbook: bool
    options: Options
    traced: tuple[str, ...] = ()
    width: int = 1
    seed_width: int = 1
    planned: int = 1
    settings: Sequence[Settings] = ()
    seeds: Sequence[int] = ()
    step_sizes: Sequence[float] | None = None
    horizon: int | None = None
    is_trial: bool = False
    watch: Callable[[Any], None] = ignore

    @property
    def fixed(self) -> Settings:
        """The settings that are built into the program."""
        return {name: value for name, value in self.settings[0].items() if name not in self.traced}

    def starts(self) -> Float[np.ndarray, "runs dim"]:
        by_seed = {seed: self.problem.start_at(seed) for seed in set(self.seeds)}
        return np.stack([by_seed[seed] for seed in self.seeds])

    def only(self, run: int) -> Batch:
        return replace(self, settings=[self.settings[run]], seeds=[self.seeds[run]], width=1, seed_width=1)


def identity(settings: Settings) -> Hashable:
    """Tells settings apart by value where they have one, and otherwise as objects."""

    def of(value: Any) -> Hashable:
        if type(value) is tuple:
            return tuple(map(of, value))
        # Only these types have a text that leaves nothing out.
        if type(value) in (bool, int, float, str, type(None)):
            return repr(value)
        return id(value)

    return tuple((name, of(value)) for name, value in settings.items())
