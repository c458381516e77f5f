"""A method as the laws see it, and the search for the pace at which it works."""

import itertools
import math
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from gdbench._core.method import Method
from gdbench._core.oracle import Skip
from gdbench._core.settings import Settings
from gdbench._support.keyed_cache import KeyedCache
from gdbench._verification.tasks import Pace, Path, Task, Tree, Vector

STEPS = 300
# A heavy momentum or a long warm-up needs more, so the most promising paces get this many steps before a method fails.
_PATIENT_STEPS = 5000
_SECOND_CHANCES = 4
# Real progress leaves at most this share of the gap.
PROGRESS = 0.05
# A brisk pace halves the gap within this many steps.
BRISK_STEPS = 16
# Below this share of the gap a run has arrived, and what it does next is a matter for the law of zero gradients.
_ARRIVED = 1e-12
# A line search shows itself on a bowl that is this many times too steep for its first trial.
STEEP = 1e3
# A method keeps a dense matrix, or the like, if its state has this many numbers for each parameter.
_HEAVY_STATE = 32

# The usual rates from the smallest up, and then those that a method with an unscaled momentum may need.
_RATES = 10 ** np.concatenate([np.arange(-4, 4, 0.5), np.arange(-4.5, -8, -0.5)])
_BETA_DIGITS = range(-4, 7)
_DISTANCE_DIGITS = range(-5, 3)


class Attempt(NamedTuple):
    """A run at some pace, and the share of the gap that it left."""

    pace: Pace
    path: Path
    gap: float


class Ends(NamedTuple):
    """The last parameters of a run, and of a new optimiser that took over from a copy of its state midway."""

    straight: Vector
    resumed: Vector


class OwnLoop(Protocol):
    """A method in the loop that its users write, on one task. What does not apply to its framework raises `Skip`."""

    def changed_shape(self) -> str:
        """What a step gives another shape or dtype, or ""."""

    def shared_buffer(self) -> str:
        """What shares its memory with something else at the start, or ""."""

    def eager(self, saved_at: int) -> Ends: ...

    def jitted(self) -> Vector: ...


def final_gap(path: Path) -> float:
    gaps = path.gaps
    finite = gaps[np.isfinite(gaps)]
    return finite[-1] if finite[-1] < _ARRIVED else gaps[-1]


def has_arrived(task: Task, path: np.ndarray, step: int) -> bool:
    """Whether a run that is to show progress may as well end here. It looks only now and then."""
    if task.steps != STEPS or task.fed is not None or step % BRISK_STEPS:
        return False
    return task.bowl.height(path[step]) < _ARRIVED * task.bowl.height(path[0])


class Subject(ABC):
    """Its methods raise `Skip` if the method cannot be run on a task."""

    def __init__(self, method: Method, claims: frozenset[str]) -> None:
        self.method = method
        self.claims = claims
        self.cache = KeyedCache()

    @abstractmethod
    def _run(self, task: Task, x: np.ndarray) -> Path:
        """Fills the rows of `x` after the first, as far as the run gets."""

    @abstractmethod
    def own_loop(self, task: Task) -> OwnLoop: ...

    @abstractmethod
    def state_size(self, task: Task) -> float:
        """How many numbers it keeps. It is infinite if that is unknown."""

    @property
    @abstractmethod
    def is_random(self) -> bool: ...

    def run(self, task: Task) -> Path:
        x = np.full((task.steps + 1, len(task.x0)), np.nan)
        x[0] = task.x0.astype(task.numpy_dtype)
        return self._run(task, x)

    def settings(self, task: Task) -> Settings:
        settings, *_ = self.method.grid(task.problem, task.steps, set())
        if self.method.lacks_rate:
            assert self.method.tune is not None
            settings[self.method.tune] = task.rate
        return settings

    @cached_property
    def tree(self) -> Tree:
        """The richest layout that it takes."""
        try:
            self.run(Task.at(self.paces[0], Tree.MIXED, 1))
        except Skip:
            self.run(Task.at(self.paces[0], Tree.MATRICES, 1))
            return Tree.MATRICES
        return Tree.MIXED

    @property
    def small_tree(self) -> Tree:
        return Tree.SMALL if self.tree is Tree.MIXED else self.tree

    @cached_property
    def large_tree(self) -> Tree:
        if self.tree is not Tree.MIXED:
            return Tree.LARGE_MATRIX
        size = math.inf
        with suppress(Exception):  # Its runs report a crash.
            size = self.state_size(Task.at(self.paces[0], self.tree, 2))
        return Tree.MEDIUM if size > _HEAVY_STATE * self.tree.value.dim else Tree.LARGE

    @cached_property
    def paces(self) -> list[Pace]:
        """Its rates. With no rate to choose, the bowls from the most ordinary on."""
        if self.method.lacks_rate:
            return [Pace(float(rate)) for rate in _RATES]
        digits = sorted(itertools.product(_BETA_DIGITS, _DISTANCE_DIGITS), key=lambda pair: sum(map(abs, pair)))
        return [Pace(None, 10.0**beta, 10.0**distance) for beta, distance in digits]

    @cached_property
    def working(self) -> Attempt:
        """The first pace at which it makes real progress, or else the one at which it does best."""
        attempts: list[Attempt] = []

        def succeeds(pace: Pace, steps: int) -> bool:
            path = self.run(Task.at(pace, self.tree, steps))
            attempts.append(Attempt(pace, path, final_gap(path)))
            return attempts[-1].gap <= PROGRESS

        if not any(succeeds(pace, STEPS) for pace in self.paces):
            promising = sorted(attempts, key=lambda attempt: attempt.gap)[:_SECOND_CHANCES]
            for attempt in promising:
                if attempt.gap <= 1 and succeeds(attempt.pace, _PATIENT_STEPS):
                    break
        return min(attempts, key=lambda attempt: attempt.gap)

    def task(self, steps: int, tree: Tree | None = None) -> Task:
        """At the working pace."""
        return Task.at(self.working.pace, tree or self.tree, steps)

    @cached_property
    def brisk(self) -> Task:
        """A short run that halves the gap. Its steps stand out from rounding, and are not yet chaotic."""
        for pace in self.paces:
            task = Task.at(pace, self.tree, BRISK_STEPS)
            gaps = self.run(task).gaps
            steps = int(np.argmax(gaps <= 0.5))
            if steps and gaps[: steps + 1].max() <= 1:
                return replace(task, steps=steps)
        return self.task(BRISK_STEPS)

    @cached_property
    def searches(self) -> bool:
        """Whether it tries values of f at more than one point in a step."""
        path = self.run(self.task(BRISK_STEPS).scaled(STEEP))
        return path.values > BRISK_STEPS + 1
