"""A problem's penalty at one precision: its traced programs, what is recorded of it, and the check of a user's own."""

import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from gdbench._core.objective import Objective
from gdbench._core.oracle import Penalising
from gdbench._core.penalty import FlatPenalty, Vector
from gdbench._tracing.precision import working
from gdbench._tracing.program import Program
from gdbench._tracing.traced import Traced, for_each, trace
from gdbench.errors import InputError, one_line

Points = Float[np.ndarray, "points dim"]

_TRIED_SIZES = np.geomspace(1e-2, 1e2, 32)


class PenaltyArrays(NamedTuple):
    """The arguments of a penalty's programs. `step` is the gradient mapping's, and `reach` is max |x₀|."""

    value: Any
    prox: Any
    nearest: Any
    step: Any
    reach: Any


class _Numbers(NamedTuple):
    """At x, with x⁺ = prox(x − step·g).

    Attributes:
        penalty: h(x).
        mapping: G = (x − x⁺)/step.
        floor: The least G that would have changed x, in the coordinates that no bound holds.
        surplus: How far h(x) is above the tangent of h at x⁺, whose slope is G − g.
    """

    penalty: Any
    mapping: Any
    floor: Any
    surplus: Any


class Composite:
    """`lowered(key, build)` caches a program for all problems with this one's signature."""

    def __init__(
        self,
        penalty: FlatPenalty,
        objective: Objective,
        step: float,
        reach: float,
        lowered: Callable[[Hashable, Any], Any],
    ) -> None:
        self.penalty = penalty
        self._objective = objective
        self._lowered = lowered
        dtype = objective.dtype
        try:
            self._value = trace(penalty.value, dtype, objective.vector, objective.vector)
            self._nearest = trace(penalty.nearest, dtype, objective.vector)
            self._prox = trace(penalty.prox, dtype, objective.vector, jax.ShapeDtypeStruct((), dtype))
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"The penalty cannot be traced by JAX ({one_line(error)}). Write it with jax.numpy."
            ) from error
        self.traced = [self._value, self._prox, self._nearest]
        numbers = (np.array([number], dtype) for number in (step, reach))
        self.arrays = PenaltyArrays(*(traced.arrays for traced in self.traced), *numbers)

    def value(self, arrays: PenaltyArrays, x: Vector, size: Any = 0) -> Float[jax.Array, ""]:
        """`size` is that of what x was computed from, apart from the start."""
        return self._value(arrays.value, x, jnp.broadcast_to(size + arrays.reach[0], x.shape))

    def prox(self, arrays: PenaltyArrays, x: Vector, step: Any) -> Vector:
        return self._prox(arrays.prox, x, jnp.asarray(step, x.dtype))

    def _numbers(self, arrays: PenaltyArrays, x: Vector, gradient: Vector, last_x: Vector) -> _Numbers:
        step = arrays.step[0]
        target = x - step * gradient
        following = self.prox(arrays, target, step)
        size = jnp.abs(last_x) + jnp.abs(target)
        # Where rounding has left x just outside, this turns f(x) into f at the nearest point inside.
        penalty = self.value(arrays, x, size) + gradient @ (self._nearest(arrays.nearest, x) - x)
        mapping = (x - following) / step
        surplus = penalty - self.value(arrays, following, size) + step * (gradient - mapping) @ mapping
        is_held = (self._nearest(arrays.nearest, target) == x) & (target != x)
        floor = jnp.where(is_held, 0, x) * (jnp.finfo(x.dtype).eps / 4 / step)
        return _Numbers(penalty, mapping, floor, surplus)

    def recorded(self, arrays: PenaltyArrays, x: Vector, gradient: Vector, last_x: Vector) -> Float[jax.Array, " 4"]:
        """The `PENALTY_NUMBERS`."""
        penalty, mapping, floor, surplus = (
            each.astype(np.float64) for each in self._numbers(arrays, x, gradient, last_x)
        )
        squared_mapping = jnp.maximum(mapping @ mapping, floor @ floor)
        return jnp.stack([penalty, squared_mapping, surplus, jnp.mean(x == 0, dtype=np.float64)])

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
            numbers = self._numbers(own, x, gradient, x)
            return value + numbers.penalty, jnp.concatenate([gradient, numbers.mapping])

        traced = trace(function, self._objective.dtype, evaluate.arrays, self.arrays, self._objective.vector)
        return Traced(traced.jaxpr, traced.shapes, [*traced.arrays, *jax.tree.leaves((evaluate.arrays, self.arrays))])

    def check(self, name: str, start: Float[np.ndarray, " dim"], gradient: Float[np.ndarray, " dim"]) -> None:
        """Refuses a prox that is not that of a convex `value`, for which methods would otherwise take the blame.

        If p = prox(y, t), then (y − p)/t is a subgradient at p, so h(z) ≥ h(p) + (y − p)·(z − p)/t for every z.
        """
        generator = np.random.default_rng(0)
        step = float(self.arrays.step[0])
        reach = (np.linalg.norm(start) + step * np.linalg.norm(gradient) or 1) / math.sqrt(len(start))
        y = reach * _TRIED_SIZES[:, None] * generator.standard_normal((len(_TRIED_SIZES), len(start)))
        y[::2] += start
        steps = step * generator.permutation(_TRIED_SIZES)
        p = self.prox_at(y, steps).astype(float)
        at_p = self.value_at(p, y).astype(float)
        if not np.isfinite(at_p).all():
            raise InputError(
                f"{name}: the penalty's prox is not the proximal map of its value. At a point that it returned, the "
                "value is not finite, or a step of 0 moves the point again. Scale a threshold by `step`. For a "
                "constraint, let `value` allow for rounding, or return 0 everywhere."
            )
        slopes = (y - p) / steps[:, None]
        tolerance = 100 * math.sqrt(self._objective.eps) if self._objective.eps < 1e-10 else 1e-3
        # Points near p show a wrong slope best. Going through the prox keeps them where h is finite.
        for nearby in (np.roll(y, 1, axis=0), y + (y - p), p + (y - p) / 2, p, 1.01 * y, 0.99 * y):
            z = self.prox_at(nearby, steps).astype(float)
            at_z = self.value_at(z, np.abs(nearby) + np.abs(y))
            shortfall = at_p + np.vecdot(slopes, z - p) - at_z
            sizes = np.abs(at_p) + np.abs(at_z) + np.vecdot(np.abs(slopes), np.abs(z) + np.abs(p))
            # Each prox is rounded at the size of its input, which moves h and the slopes.
            rounding = self._objective.eps * _lengths(np.abs(y) + np.abs(nearby))
            blur = rounding * (_lengths(y - p) + _lengths(nearby - z) + _lengths(z - p)) / steps
            if (shortfall > tolerance * sizes + 64 * blur).any():
                raise InputError(
                    f"{name}: the penalty's prox is not the proximal map of its value, or the value is not convex. "
                    "prox(x, step) must minimise value(z) + ‖z − x‖²/(2·step) over z."
                )


def _lengths(points: Points) -> Float[np.ndarray, " points"]:
    return np.linalg.norm(points, axis=1)
