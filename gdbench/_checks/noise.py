"""The rounding noise of one loss at given points: with room to spare for verdicts, and as it is for statuses."""

from collections.abc import Callable, Hashable
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import jax
import numpy as np

from gdbench._checks.roughness import roughness
from gdbench._core.objective import Objective
from gdbench._support.lazy import lazy
from gdbench._tracing.precision import working
from gdbench._tracing.program import Program, in_groups, intermediates
from gdbench._tracing.rounding import (
    AMPLITUDE,
    SOLVER_ACCURACY,
    Cell,
    Perturbation,
    constant_cells,
    has_black_box,
    spread,
)

# Each row seeds the perturbed copies of one pass. The seeds multiply hashes, so they are odd.
_SEEDS = np.random.default_rng(1).integers(2**32, size=(2, 4), dtype=np.uint32) | np.uint32(1)
# A standard deviation from seven differences can be several times too low, and an error can be several of them.
_DEVIATIONS = 32


class Noise:
    """Each method gives, for each point, the error of the value and the length of the gradient's error."""

    def __init__(self, objective: Objective, lowered: Callable[[Hashable, Callable[[], Any]], Any]) -> None:
        self._objective = objective
        self._lowered = lowered
        self._black_box = has_black_box(objective.evaluate.jaxpr)
        # Points that go together share a pass over the data, and each copy needs room for what the loss computes.
        room = _SEEDS.shape[1] * (intermediates(objective.evaluate.jaxpr) + objective.layout.dim)
        self._group = int(np.clip(2**25 // room, 1, 8))

    def errors(self, points: np.ndarray) -> np.ndarray:
        """Errors that rounding does not exceed. An accusation rests on these."""
        return self._generous(points, _SEEDS)

    def estimates(self, points: np.ndarray) -> np.ndarray:
        """`errors` from half as many copies."""
        return self._generous(points, _SEEDS[:1])

    def real(self, points: np.ndarray) -> np.ndarray:
        """About the errors that rounding really makes, that of x itself included, with no margin."""
        perturbation = Perturbation(of_x=np.float32(AMPLITUDE), of_solvers=np.float32(0))
        return self._measured(points, _SEEDS[:1], perturbation, deviations=2 * AMPLITUDE) / AMPLITUDE

    def _generous(self, points: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        perturbation = Perturbation(of_x=np.float32(0), of_solvers=np.float32(SOLVER_ACCURACY))
        return self._measured(points, seeds, perturbation, _DEVIATIONS)

    def _measured(
        self, points: np.ndarray, seeds: np.ndarray, perturbation: Perturbation, deviations: float
    ) -> np.ndarray:
        points = points.astype(self._objective.dtype, copy=False)
        found = np.zeros((len(points), 2))
        opaque = self._black_box or self._program is None
        if self._program is not None:
            with suppress(jax.errors.JaxRuntimeError) if self._black_box else nullcontext():  # A callback may raise.
                for row in seeds:
                    one_pass = partial(self._program, self._cells, row, perturbation)
                    found = np.maximum(found, in_groups(one_pass, points, self._group))
        return found + deviations * self._roughness(points) if opaque else found

    def _roughness(self, points: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.array([roughness(self._objective.or_nan, point.astype(float)) for point in points])

    @lazy
    def _cells(self) -> list[Cell]:
        return constant_cells(self._objective.evaluate.arrays)

    @lazy
    def _program(self) -> Program | None:
        """None if the loss has an operation that cannot be run on several copies. Its roughness then has to serve."""

        def build() -> Program:
            each_point = jax.vmap(partial(spread, self._objective.evaluate), (None, None, None, 0))
            points = jax.ShapeDtypeStruct((self._group, self._objective.layout.dim), self._objective.dtype)
            perturbation = Perturbation(np.float32(0), np.float32(0))
            with working():
                return Program.of(each_point, self._cells, _SEEDS[0], perturbation, points)

        try:
            return self._lowered(("noise", self._group), build)
        except Exception:  # Each such operation fails in its own way.
            return None
