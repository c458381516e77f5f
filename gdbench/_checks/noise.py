"""The rounding noise of one loss at given points: generous bounds for verdicts, and plain estimates for statuses."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, TypeAlias

import jax
import numpy as np
from jaxtyping import Float, UInt32

from gdbench._checks.roughness import roughness
from gdbench._core.objective import Objective
from gdbench._support.lazy import lazy
from gdbench._tracing.jitter import AMPLITUDE
from gdbench._tracing.precision import working
from gdbench._tracing.primitives import has_black_box
from gdbench._tracing.program import Program, in_groups, intermediates
from gdbench._tracing.rounding import SOLVER_ACCURACY, Cell, Perturbation, constant_cells, spread

Iterates: TypeAlias = Float[np.ndarray, "points dim"]
# For each point, the error of the value and the length of the gradient's error.
Errors: TypeAlias = Float[np.ndarray, "points 2"]
Seeds: TypeAlias = UInt32[np.ndarray, "passes copies"]

# Each row seeds the perturbed copies of one pass. The seeds multiply hashes, so they are odd.
_SEEDS = np.random.default_rng(1).integers(2**32, size=(2, 4), dtype=np.uint32) | np.uint32(1)
# Turns the standard deviation from `roughness` into a bound. One that comes from only seven overlapping differences
# can be several times too low, and a single error can be several deviations. The product of the two is empirical:
# `test_no_way_to_write_a_loss_raises_a_false_alarm` needs it large enough for the losses with callbacks, and
# `test_a_wrong_beta_is_caught_through_a_callback` needs it small enough.
_DEVIATIONS = 32
# The real noise is reported as this many standard deviations, within which most errors fall.
_REAL_DEVIATIONS = 2
# Points are measured in groups that share a pass over the data: at most this many, within this many array entries.
_LARGEST_GROUP = 8
_GROUP_ENTRIES = 2**25


class Noise:
    """Measures the rounding errors of a loss's value and gradient.

    Args:
        objective: The loss, at one precision.
        lowered: `lowered(key, build)` returns the program that `build` makes, from a cache if it can.
    """

    def __init__(self, objective: Objective, lowered: Callable[[Hashable, Callable[[], Any]], Any]) -> None:
        self._objective = objective
        self._lowered = lowered
        self._black_box = has_black_box(objective.evaluate.jaxpr)
        entries_per_copy = intermediates(objective.evaluate.jaxpr) + objective.layout.dim
        entries_per_point = _SEEDS.shape[1] * entries_per_copy
        self._group = int(np.clip(_GROUP_ENTRIES // entries_per_point, 1, _LARGEST_GROUP))

    def errors(self, points: Iterates) -> Errors:
        """Errors that rounding does not exceed. A violation rests on these."""
        return self._generous(points, _SEEDS)

    def estimates(self, points: Iterates) -> Errors:
        """`errors` from half as many copies."""
        return self._generous(points, _SEEDS[:1])

    def real(self, points: Iterates) -> Errors:
        """About the errors that rounding really makes, that of x itself included, with no margin.

        The copies are always perturbed by AMPLITUDE·eps. So the other two parts are scaled up to match, and the sum is
        scaled back down to perturbations of one eps.
        """
        perturbation = Perturbation(of_x=np.float32(AMPLITUDE), of_solvers=np.float32(0))
        amplified = self._measured(points, _SEEDS[:1], perturbation, deviations=_REAL_DEVIATIONS * AMPLITUDE)
        return amplified / AMPLITUDE

    def _generous(self, points: Iterates, seeds: Seeds) -> Errors:
        perturbation = Perturbation(of_x=np.float32(0), of_solvers=np.float32(SOLVER_ACCURACY))
        return self._measured(points, seeds, perturbation, _DEVIATIONS)

    def _measured(self, points: Iterates, seeds: Seeds, perturbation: Perturbation, deviations: float) -> Errors:
        """The spread of the perturbed copies, plus that many deviations of the noise that the copies cannot see."""
        points = points.astype(self._objective.dtype, copy=False)
        errors = self._spread(points, seeds, perturbation)
        if self._black_box or self._program is None:
            return errors + deviations * self._roughness(points)
        return errors

    def _spread(self, points: Iterates, seeds: Seeds, perturbation: Perturbation) -> Errors:
        """The largest distance of a perturbed copy from the plain result, over the passes that could be run."""
        largest = np.zeros((len(points), 2))
        if self._program is None:
            return largest
        try:
            for pass_seeds in seeds:
                one_pass = partial(self._program, self._cells, pass_seeds, perturbation)
                largest = np.maximum(largest, in_groups(one_pass, points, self._group))
        except jax.errors.JaxRuntimeError:
            if not self._black_box:  # Only a callback may raise at a perturbed point.
                raise
        return largest

    def _roughness(self, points: Iterates) -> Errors:
        with np.errstate(all="ignore"):
            return np.array([roughness(self._objective.or_nan, point.astype(float)) for point in points])

    @lazy
    def _cells(self) -> list[Cell]:
        return constant_cells(self._objective.evaluate.arrays)

    @lazy
    def _program(self) -> Program | None:
        """`spread` for a group of points. None if the loss has an operation that cannot be run on several copies."""

        def build() -> Program:
            at_one_point = partial(spread, self._objective.evaluate)
            at_each_point = jax.vmap(at_one_point, in_axes=(None, None, None, 0))
            points = jax.ShapeDtypeStruct((self._group, self._objective.layout.dim), self._objective.dtype)
            perturbation = Perturbation(np.float32(0), np.float32(0))
            with working():
                return Program.of(at_each_point, self._cells, _SEEDS[0], perturbation, points)

        try:
            return self._lowered(("noise", self._group), build)
        except Exception:  # Each such operation fails in its own way.
            return None
