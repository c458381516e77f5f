"""A problem's penalty at one precision: its traced programs, and what is recorded of it."""

import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float

from gdbench._core.data_arrays import DataArrays
from gdbench._core.objective import Objective
from gdbench._core.oracle import Penalising
from gdbench._core.penalty import FlatPenalty, Vector
from gdbench._core.problem import Problem
from gdbench._core.steps import sums
from gdbench._tracing.precision import DType, working
from gdbench._tracing.program import Program, cached_in_process
from gdbench._tracing.traced import Traced, for_each, is_own, trace
from gdbench.errors import InputError, one_line

Points = Float[np.ndarray, "points dim"]

# Without β, the gradient mapping's step moves the start by at most this share of its length.
_MAPPED_SHARE = 0.1


class PenaltyArrays(NamedTuple):
    """The arguments of a penalty's programs. `step` is the gradient mapping's, and `reach` is max |x₀|."""

    value: Any
    prox: Any
    nearest: Any
    step: Any
    reach: Any


class _ProximalStep(NamedTuple):
    """From x, with the gradient g.

    Attributes:
        penalty: h(x).
        target: x − step·g.
        following: x⁺ = prox(target).
        mapping: G = (x − x⁺)/step.
        size: That of the numbers from which x and x⁺ were computed.
    """

    penalty: Any
    target: Any
    following: Any
    mapping: Any
    size: Any


def _traced(penalty: FlatPenalty, name: str, dtype: DType, *example: Any) -> Traced:
    """The method with this name. That of `gb.penalties` is traced once in the process for each form of its numbers."""
    functions = (penalty.penalty.value, penalty.penalty.prox)
    if not all(isinstance(function, Partial) and is_own(function.func) for function in functions):
        return trace(getattr(penalty, name), dtype, *example)
    with np.errstate(over="ignore"):  # A bound that float32 cannot hold is as good as none.
        numbers = DataArrays(functions, dtype)

    def on_arrays(arrays: list[jax.Array], *args: Any) -> Any:
        value, prox = numbers.rebuilt(arrays)
        rebuilt = replace(penalty, penalty=replace(penalty.penalty, value=value, prox=prox))
        return getattr(rebuilt, name)(*args)

    key = (name, penalty.layout, penalty.is_finite_everywhere, penalty.penalty.bounds is None, dtype, numbers.form)
    traced = cached_in_process(key, partial(trace, on_arrays, dtype, numbers.arrays, *example))
    return replace(traced, arrays=[*traced.arrays, *numbers.arrays])


def _mapping_step(problem: Problem, objective: Objective) -> float:
    """The step of the gradient mapping: 1/β, or else one over the curvature along the first gradient.

    Too long a step would make the mapping small everywhere, so from a flat start it moves x by only a share.
    """
    if problem.beta is not None:
        return 1 / problem.beta
    start = problem.start_at(0)
    _, gradient = objective(start)
    slope = np.linalg.norm(gradient)
    with np.errstate(all="ignore"):
        by_curvature = slope / np.linalg.norm(objective.hessian_product(start, gradient))
        by_distance = _MAPPED_SHARE * max(float(np.linalg.norm(start)), 1) / slope
    step = float(np.fmin(by_curvature, by_distance))
    return step if 0 < step < math.inf else 1.0


class Composite:
    """`lowered(key, build)` caches a program for all problems with this one's signature."""

    def __init__(self, problem: Problem, objective: Objective, lowered: Callable[[Hashable, Any], Any]) -> None:
        penalty = problem.flat_penalty
        assert penalty is not None
        self.penalty = penalty
        self.eps = objective.eps
        self._objective = objective
        self._lowered = lowered
        dtype = objective.dtype
        try:
            self._value = _traced(penalty, "value", dtype, objective.vector, objective.vector)
            self._nearest = _traced(penalty, "nearest", dtype, objective.vector)
            self._prox = _traced(penalty, "prox", dtype, objective.vector, jax.ShapeDtypeStruct((), dtype))
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"The penalty cannot be traced by JAX ({one_line(error)}). Write it with jax.numpy."
            ) from error
        self.traced = [self._value, self._prox, self._nearest]
        step = _mapping_step(problem, objective)
        reach = np.abs(problem.start_at(0)).max()
        numbers = (np.array([number], dtype) for number in (step, reach))
        self.arrays = PenaltyArrays(*(traced.arrays for traced in self.traced), *numbers)

    def value(self, arrays: PenaltyArrays, x: Vector, size: Any = 0) -> Float[jax.Array, ""]:
        """`size` is that of what x was computed from, apart from the start."""
        return self._value(arrays.value, x, jnp.broadcast_to(size + arrays.reach[0], x.shape))

    def prox(self, arrays: PenaltyArrays, x: Vector, step: Any) -> Vector:
        return self._prox(arrays.prox, x, jnp.asarray(step, x.dtype))

    def _proximal_step(self, arrays: PenaltyArrays, x: Vector, gradient: Vector, last_x: Vector) -> _ProximalStep:
        step = arrays.step[0]
        target = x - step * gradient
        following = self.prox(arrays, target, step)
        size = jnp.abs(last_x) + jnp.abs(target)
        penalty = self.value(arrays, x, size)
        if not self.penalty.is_finite_everywhere:
            # Where rounding has left x just outside, this turns f(x) into f at the nearest point inside.
            penalty = penalty + gradient @ (self._nearest(arrays.nearest, x) - x)
        return _ProximalStep(penalty, target, following, (x - following) / step, size)

    def recorded(self, arrays: PenaltyArrays, x: Vector, gradient: Vector, last_x: Vector) -> Float[jax.Array, " 4"]:
        """The `PENALTY_NUMBERS`. The surplus is how far h(x) is above the tangent of h at x⁺, whose slope is G − g."""
        step = arrays.step[0]
        penalty, target, following, mapping, size = self._proximal_step(arrays, x, gradient, last_x)
        # The least G that would have changed x, in the coordinates that no bound holds.
        is_held = (self._nearest(arrays.nearest, target) == x) & (target != x)
        floor = jnp.where(is_held, 0, x) * (jnp.finfo(x.dtype).eps / 4 / step)

        gradient, mapping, floor, is_zero = (each.astype(np.float64) for each in (gradient, mapping, floor, x == 0))
        terms = [mapping * mapping, floor * floor, step * (gradient - mapping) * mapping, is_zero]
        squared_mapping, squared_floor, tangent_fall, zeros = sums(terms)
        surplus = penalty - self.value(arrays, following, size) + tangent_fall
        return jnp.stack([penalty, jnp.maximum(squared_mapping, squared_floor), surplus, zeros / len(x)])

    def _each(self, name: str, function: Callable[..., Any], *batches: np.ndarray) -> Any:
        """`function(arrays, *row)` for each row. Copies fill the batches up to a power of 8."""
        count = len(batches[0])
        size = 8 ** math.ceil(math.log2(count) / 3)
        if size * self._objective.layout.dim > 2**22:
            size = count
        filled = [batch.astype(self._objective.dtype).take(range(size), axis=0, mode="clip") for batch in batches]

        def on_all(arrays: PenaltyArrays, *batches: jax.Array) -> Any:
            return for_each(lambda *row: function(arrays, *row), *batches)

        with working():
            program = self._lowered((name, size), lambda: Program.of(on_all, self.arrays, *filled))
            return np.asarray(program(self.arrays, *filled))[:count]

    def recorded_at(self, x: Points, gradients: Points, last_x: Points) -> Float[np.ndarray, "points 4"]:
        return self._each("recorded", self.recorded, x, gradients, last_x)

    def value_at(self, x: Points, sources: Points) -> Float[np.ndarray, " points"]:
        """`sources` are what the points were computed from."""
        return self._each("value", self.value, x, np.abs(sources))

    def prox_at(self, x: Points, steps: Float[np.ndarray, " points"]) -> Points:
        return self._each("prox", self.prox, x, steps)

    def on_host(self) -> Penalising:
        def prox(x: Any, step: Any) -> np.ndarray:
            return self.prox_at(np.asarray(x)[None], np.array([step]))[0].copy()

        def value(x: Any) -> np.floating:
            point = np.asarray(x)[None]
            return self.value_at(point, point)[0]

        return Penalising(value, prox)

    def whole(self) -> Traced:
        """F, and the gradient beside its mapping. Their rounding is that of all that a run on the problem rests on."""
        evaluate = self._objective.evaluate

        def function(arrays: Any, own: PenaltyArrays, x: Vector) -> tuple[jax.Array, jax.Array]:
            value, gradient = evaluate(arrays, x)
            step = self._proximal_step(own, x, gradient, x)
            return value + step.penalty, jnp.concatenate([gradient, step.mapping])

        example = (evaluate.arrays, self.arrays, self._objective.vector)
        traced = self._lowered("whole", partial(trace, function, self._objective.dtype, *example))
        return Traced(traced.jaxpr, traced.shapes, [*traced.arrays, *jax.tree.leaves((evaluate.arrays, self.arrays))])
