"""The rounding noise of one loss at given points: generous bounds for verdicts, and plain estimates for statuses."""

from collections.abc import Callable, Hashable
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int, UInt32

from gdbench._checks.roughness import roughness
from gdbench._core.objective import Objective
from gdbench._support.keyed_cache import KeyedCache
from gdbench._tracing.heuristics import heuristics
from gdbench._tracing.jitter import AMPLITUDE
from gdbench._tracing.precision import working
from gdbench._tracing.primitives import has_black_box
from gdbench._tracing.program import Program, in_groups, intermediates, operations
from gdbench._tracing.rounding import SOLVER_ACCURACY, Cell, Perturbation, constant_cell, spread
from gdbench._tracing.traced import Traced

type Iterates = Float[np.ndarray, "points dim"]
# For each point, the error of the value and the length of the gradient's error.
type Errors = Float[np.ndarray, "points 2"]
type Batches = Int[np.ndarray, "points batch_size"]
type Seeds = UInt32[np.ndarray, "passes copies"]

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
# A wrong method or constant makes every step suspect. So many points go in crowds, within the same kind of limits.
_CROWD = 512
_CROWD_ENTRIES = 2**20


class _Places(NamedTuple):
    points: Any
    rows: Any


class Noise:
    """Measures the rounding errors of a loss's value and gradient.

    Args:
        objective: The loss, at one precision.
        lowered: `lowered(key, build)` returns the program that `build` makes, from a cache if it can.
        cache: Lasts for one call, whose problems may share their arrays.
        sample: The loss on a batch, if that is to be measured. Each point then comes with its rows.
        whole: The loss with its penalty, if that is to be measured.
    """

    def __init__(
        self,
        objective: Objective,
        lowered: Callable[[Hashable, Callable[[], Any]], Any],
        cache: KeyedCache,
        sample: Traced | None = None,
        whole: Traced | None = None,
    ) -> None:
        self._objective = objective
        self._lowered = lowered
        self._cache = cache
        self._evaluate = sample or whole or objective.evaluate
        # A sample's last arguments are its rows, the seed, the step and x.
        self._sample_arguments = [] if sample is None else [each.aval for each in sample.jaxpr.invars[-4:-1]]
        self._black_box = has_black_box(self._evaluate.jaxpr)
        entries_per_copy = intermediates(self._evaluate.jaxpr) + objective.layout.dim
        entries_per_point = _SEEDS.shape[1] * entries_per_copy
        largest = 2 if operations(self._evaluate.jaxpr) > heuristics().worth_pairing else _LARGEST_GROUP
        self._group = int(np.clip(_GROUP_ENTRIES // entries_per_point, 1, largest))
        self._crowd = int(np.clip(_CROWD_ENTRIES // entries_per_point, self._group, _CROWD))

    def errors(self, points: Iterates, rows: Batches | None = None) -> Errors:
        """Errors that rounding does not exceed. A violation rests on these."""
        return self._generous(_Places(points, rows), _SEEDS)

    def estimates(self, points: Iterates, rows: Batches | None = None) -> Errors:
        """`errors` from half as many copies."""
        return self._generous(_Places(points, rows), _SEEDS[:1])

    def real(self, points: Iterates) -> Errors:
        """About the errors that rounding really makes, that of x itself included, with no margin.

        The copies are always perturbed by AMPLITUDE·eps. So the other two parts are scaled up to match, and the sum is
        scaled back down to perturbations of one eps.
        """
        perturbation = Perturbation(of_x=np.float32(AMPLITUDE), of_solvers=np.float32(0))
        amplified = self._measured(
            _Places(points, None), _SEEDS[:1], perturbation, deviations=_REAL_DEVIATIONS * AMPLITUDE
        )
        return amplified / AMPLITUDE

    def _generous(self, places: _Places, seeds: Seeds) -> Errors:
        perturbation = Perturbation(of_x=np.float32(0), of_solvers=np.float32(SOLVER_ACCURACY))
        return self._measured(places, seeds, perturbation, _DEVIATIONS)

    def _measured(self, places: _Places, seeds: Seeds, perturbation: Perturbation, deviations: float) -> Errors:
        """The spread of the perturbed copies, plus that many deviations of the noise that the copies cannot see."""
        points = places.points.astype(self._objective.dtype, copy=False)
        errors = self._spread(places._replace(points=points), seeds, perturbation)
        if self._black_box or self._program is None:
            return errors + deviations * self._roughness(points)
        return errors

    def _spread(self, places: _Places, seeds: Seeds, perturbation: Perturbation) -> Errors:
        """The largest distance of a perturbed copy from the plain result, over the passes that could be run."""
        largest = np.zeros((len(places.points), 2))
        if self._program is None:
            return largest
        group = self._group
        program: Callable[..., Any] = self._program
        if len(places.points) > heuristics().worth_crowds and self._crowd > group:
            group = self._crowd
            program = self._program_for(group).compiled(repeats=np.inf)
        try:
            for pass_seeds in seeds:
                one_pass = partial(program, self._cells, pass_seeds, perturbation)
                largest = np.maximum(largest, in_groups(one_pass, places, group))
        except jax.errors.JaxRuntimeError:
            if not self._black_box:  # Only a callback may raise at a perturbed point.
                raise
        return largest

    def _roughness(self, points: Iterates) -> Errors:
        with np.errstate(all="ignore"):
            return np.array([roughness(self._objective.or_nan, point.astype(float)) for point in points])

    @cached_property
    def _cells(self) -> list[Cell]:
        return [self._cache.of_object(array, Cell, partial(constant_cell, array)) for array in self._evaluate.arrays]

    @cached_property
    def _program(self) -> Program | None:
        """None if the loss has an operation that cannot be run on several copies."""
        try:
            return self._program_for(self._group)
        except Exception:  # Each such operation fails in its own way.
            return None

    def _program_for(self, group: int) -> Program:
        """`spread` for a group of points."""

        def at_one_place(cells: list[Cell], seeds: jax.Array, perturbation: Perturbation, place: _Places) -> jax.Array:
            if place.rows is not None:
                unused = [Cell(np.zeros((), each.dtype)) for each in self._sample_arguments[1:]]
                cells = [*cells, Cell(place.rows), *unused]
            return spread(self._evaluate, cells, seeds, perturbation, place.points)

        def build() -> Program:
            at_each_place = jax.vmap(at_one_place, in_axes=(None, None, None, 0))
            points = jax.ShapeDtypeStruct((group, self._objective.layout.dim), self._objective.dtype)
            rows = None
            if self._sample_arguments:
                rows = jax.ShapeDtypeStruct((group, *self._sample_arguments[0].shape), np.int32)
            perturbation = Perturbation(np.float32(0), np.float32(0))
            with working():
                return Program.of(at_each_place, self._cells, _SEEDS[0], perturbation, _Places(points, rows))

        return self._lowered(("noise", group, bool(self._sample_arguments)), build)
