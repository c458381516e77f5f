"""Evaluates the compiled loss for methods that step in Python: at one point, or at one point of each run."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gdbench._checks.prepared import PreparedProblem
from gdbench._core.host_oracle import Draw, Observation, Vector
from gdbench._core.objective import without_false_nan
from gdbench._core.sampling import noise_draw
from gdbench._tracing.heuristics import heuristics
from gdbench._tracing.precision import index_type
from gdbench._tracing.program import Program
from gdbench._tracing.traced import for_each


class _Shape(NamedTuple):
    """Tells the programs apart. `rows` is None for the true loss, and `points` is None for a single one."""

    rows: int | None
    points: int | None = None
    hessian: bool = False


class Evaluator:
    """Use it at the problem's working precision.

    Args:
        prepared: The problem.
        width: How many points go through the loss together.
        repeats: About how often it will be called.
        has_claims: Whether the method is held to any guarantee.
    """

    def __init__(self, prepared: PreparedProblem, width: int, repeats: float, has_claims: bool) -> None:
        self._prepared = prepared
        self._width = width
        self._repeats = repeats
        self._mends_nan = has_claims and prepared.problem.value_and_grad is None
        self._index_type = index_type(prepared.dtype)
        self._compiled: dict[_Shape, Callable[..., Any]] = {}

    def observe(self, draw: Draw, x: Vector) -> Observation:
        """At a point that the method chose."""
        observation = self._at_one(draw, x)
        if not self._mends_nan:
            return observation
        return observation._replace(gradient=without_false_nan(observation.value, observation.gradient, np))

    def at_iterates(self, draws: Sequence[Draw], points: Sequence[Vector]) -> list[Observation]:
        """At one iterate of each of some runs. Their draws have the same number of rows."""
        observations = []
        for first in range(0, len(points), self._width):
            some = slice(first, first + self._width)
            observations += self._at_some(draws[some], points[some])
        return observations

    def hessian_product(self, draw: Draw, x: Vector, direction: Vector) -> Vector:
        shape = _Shape(_row_count(draw), hessian=True)
        return np.array(self._called(shape, self._operands(draw), x, direction))

    def _at_one(self, draw: Draw, x: Vector) -> Observation:
        return self._unpacked(self._called(_Shape(_row_count(draw)), self._operands(draw), x))

    def _at_some(self, draws: Sequence[Draw], points: Sequence[Vector]) -> list[Observation]:
        """Copies fill the group, so a few points are cheaper one at a time."""
        call = heuristics().host_call
        work = self._prepared.step_arithmetic
        if len(points) == 1 or len(points) * (call + work) < call + self._width * work / 2:
            return list(map(self._at_one, draws, points, strict=True))
        spare = self._width - len(points)
        operands = [self._operands(draw) for draw in draws]
        stacked = [np.array([*each, *[each[-1]] * spare]) for each in zip(*operands, strict=True)]
        shape = _Shape(_row_count(draws[0]), self._width)
        packed = self._called(shape, stacked, np.array([*points, *[points[-1]] * spare]))
        return list(map(self._unpacked, packed[: len(points)]))

    def _operands(self, draw: Draw) -> list[np.ndarray]:
        """The rows, the seed and the step. Each operand slows a call, so an exact loss gets none."""
        if not self._prepared.declared.stochastic:
            return []
        rows = np.empty(0, np.int32) if draw.rows is None else draw.rows
        return [rows, np.array([draw.seed, draw.k], self._index_type)]

    def _unpacked(self, packed: np.ndarray) -> Observation:
        dim = self._prepared.objective.vector.shape[0]
        return Observation(packed[0], packed[1 : dim + 1], packed[-dim:])

    def _called(self, shape: _Shape, operands: list[np.ndarray], *vectors: np.ndarray) -> np.ndarray:
        if shape not in self._compiled:
            prepared = self._prepared
            arrays = prepared.arrays if shape.rows is None else prepared.sample(shape.rows).arrays
            noise = jax.device_put(np.array(prepared.problem.noise, prepared.dtype))
            build = partial(Program.of, _function(prepared, shape), arrays, noise, operands, *vectors)
            program = prepared.lowered(("host", shape), build)
            self._compiled[shape] = partial(program.compiled(self._repeats), arrays, noise)
        return np.asarray(self._compiled[shape](operands, *vectors))


def _row_count(draw: Draw) -> int | None:
    return None if draw.rows is None else len(draw.rows)


def _function(prepared: PreparedProblem, shape: _Shape) -> Callable[..., jax.Array]:
    """Its result is one array, since each that is fetched costs as much as a small loss."""

    def exact(arrays: Any, operands: list[jax.Array], x: jax.Array) -> tuple[jax.Array, jax.Array]:
        if shape.rows is None:
            return prepared.objective.differentiable(arrays, x, prepared.problem.quadratic)
        rows, (seed, k) = operands
        return prepared.sample(shape.rows)(arrays, rows, seed, k, x)

    def packed(arrays: Any, noise: jax.Array, operands: list[jax.Array], x: jax.Array) -> jax.Array:
        value, gradient = exact(arrays, operands, x)
        pieces = [value[None], gradient]
        if prepared.problem.noise:
            _, (seed, k) = operands
            pieces.insert(1, gradient + noise * noise_draw(seed, k, gradient))
        return jnp.concatenate(pieces, dtype=x.dtype)

    def each_packed(arrays: Any, noise: jax.Array, operands: list[jax.Array], points: jax.Array) -> jax.Array:
        return for_each(partial(packed, arrays, noise), operands, points)

    def product(arrays: Any, _: jax.Array, operands: list[jax.Array], x: jax.Array, direction: jax.Array) -> jax.Array:
        _, (_, image) = jax.jvp(partial(exact, arrays, operands), (x,), (direction,))
        return image

    if shape.hessian:
        return product
    return packed if shape.points is None else each_packed
