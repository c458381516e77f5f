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
    """The arguments of a penalty's programs. `step` is that of the gradient mapping."""

    value: Any
    prox: Any
    step: Any


class Composite:
    """`lowered(key, build)` caches a program for all problems with this one's signature."""

    def __init__(
        self, penalty: FlatPenalty, objective: Objective, step: float, lowered: Callable[[Hashable, Any], Any]
    ) -> None:
        self.penalty = penalty
        self._objective = objective
        self._lowered = lowered
        dtype = objective.dtype
        try:
            self._value = trace(penalty.value, dtype, objective.vector)
            self._prox = trace(penalty.prox, dtype, objective.vector, jax.ShapeDtypeStruct((), dtype))
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"The penalty cannot be traced by JAX ({one_line(error)}). Write it with jax.numpy."
            ) from error
        self.traced = [self._value, self._prox]
        self.arrays = PenaltyArrays(self._value.arrays, self._prox.arrays, np.array([step], dtype))

    def value(self, arrays: PenaltyArrays, x: Vector) -> Float[jax.Array, ""]:
        return self._value(arrays.value, x)

    def prox(self, arrays: PenaltyArrays, x: Vector, step: Any) -> Vector:
        return self._prox(arrays.prox, x, jnp.asarray(step, x.dtype))

    def mapping(self, arrays: PenaltyArrays, x: Vector, gradient: Vector) -> Vector:
        """The gradient mapping (x − x⁺)/step, where x⁺ = prox(x − step·gradient)."""
        step = arrays.step[0]
        return (x - self.prox(arrays, x - step * gradient, step)) / step

    def recorded(self, arrays: PenaltyArrays, x: Vector, gradient: Vector) -> Float[jax.Array, " 3"]:
        """The `PENALTY_NUMBERS`. A step too short to change x would give a mapping of 0, so that is its floor."""
        mapping = self.mapping(arrays, x, gradient).astype(jnp.float64)
        floor = x.astype(jnp.float64) * (jnp.finfo(x.dtype).eps / 4 / arrays.step[0])
        squared_mapping = jnp.maximum(mapping @ mapping, floor @ floor)
        return jnp.stack(
            [self.value(arrays, x), squared_mapping, jnp.mean(x == 0, dtype=jnp.float64)], dtype=np.float64
        )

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

    def recorded_at(self, x: Points, gradients: Points) -> Float[np.ndarray, "points 3"]:
        return self._each("recorded", self.recorded, x, gradients)

    def value_at(self, x: Points) -> Float[np.ndarray, " points"]:
        return self.recorded_at(x, x)[:, 0]

    def prox_at(self, x: Points, steps: Float[np.ndarray, " points"]) -> Points:
        return self._each("prox", self.prox, x, steps)

    def on_host(self) -> Penalising:
        def prox(x: Any, step: Any) -> np.ndarray:
            return self.prox_at(np.asarray(x)[None], np.array([step]))[0].copy()

        return Penalising(lambda x: self.value_at(np.asarray(x)[None])[0], prox)

    def whole(self) -> Traced:
        """F, and the gradient beside its mapping. Their rounding is that of all that a run on the problem rests on."""
        evaluate = self._objective.evaluate

        def function(arrays: Any, own: PenaltyArrays, x: Vector) -> tuple[jax.Array, jax.Array]:
            value, gradient = evaluate(arrays, x)
            return value + self.value(own, x), jnp.concatenate([gradient, self.mapping(own, x, gradient)])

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
        if not np.isfinite(self.value_at(p)).all():
            raise InputError(
                f"{name}: the penalty's prox is not the proximal map of its value. At a point that it returned, the "
                "value is not finite, or a step of 0 moves the point again. Scale a threshold by `step`. For a "
                "constraint, let `value` allow for rounding, or return 0 everywhere."
            )
        slopes = (y - p) / steps[:, None]
        tolerance = 100 * math.sqrt(self._objective.eps) if self._objective.eps < 1e-10 else 1e-3
        at_p = self.value_at(p)
        # Points near p show a wrong slope best. Going through the prox keeps them where h is finite.
        for nearby in (np.roll(y, 1, axis=0), y + (y - p), p + (y - p) / 2, p, 1.01 * y, 0.99 * y):
            z = self.prox_at(nearby, steps).astype(float)
            at_z = self.value_at(z)
            shortfall = at_p + np.vecdot(slopes, z - p) - at_z
            sizes = np.abs(at_p) + np.abs(at_z) + np.vecdot(np.abs(slopes), np.abs(z) + np.abs(p))
            blur = self._objective.eps * np.vecdot(np.abs(y), np.abs(z - p)) / steps
            if (shortfall > tolerance * sizes + 64 * blur).any():
                raise InputError(
                    f"{name}: the penalty's prox is not the proximal map of its value, or the value is not convex. "
                    "prox(x, step) must minimise value(z) + ‖z − x‖²/(2·step) over z."
                )
