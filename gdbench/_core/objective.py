"""Turns a loss on any pytree into pure programs on one flat vector, with every array an argument."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from gdbench._support.lazy import lazy
from gdbench._tracing.precision import (
    DType,
    coarsest_eps,
    is_float,
    is_key,
    on_device,
    working,
)
from gdbench._tracing.primitives import has_black_box
from gdbench._tracing.program import Program
from gdbench._tracing.traced import Traced, trace
from gdbench.errors import InputError, one_line

Point = Float[np.ndarray, " dim"]


@dataclass(frozen=True)
class Layout:
    """How a pytree of parameters maps to one flat vector."""

    tree: Any
    shapes: tuple[tuple[int, ...], ...]

    @staticmethod
    def of(x: Any) -> "Layout":
        leaves, tree = jax.tree.flatten(x)
        return Layout(tree, tuple(np.shape(leaf) for leaf in leaves))

    @property
    def dim(self) -> int:
        return sum(math.prod(shape) for shape in self.shapes)

    def flatten(self, x: Any, xp: Any = jnp) -> Any:
        return xp.concatenate([xp.ravel(leaf) for leaf in jax.tree.leaves(x)])

    def unflatten(self, vector: Any) -> Any:
        leaves = []
        start = 0
        for shape in self.shapes:
            end = start + math.prod(shape)
            leaves.append(vector[start:end].reshape(shape))
            start = end
        return self.tree.unflatten(leaves)


class Objective:
    """A loss and its data at one precision.

    `value_and_grad(x, data)` on pytrees replaces autodiff when given. `data` is None for a loss of x alone.
    """

    def __init__(
        self,
        loss: Callable[..., Any],
        x0: Any,
        data: Any = None,
        dtype: DType = "float64",
        value_and_grad: Callable[..., Any] | None = None,
    ) -> None:
        self.dtype = dtype
        self.layout = Layout.of(x0)
        self.vector = jax.ShapeDtypeStruct((self.layout.dim,), np.dtype(dtype))
        self._loss = loss
        self._given = value_and_grad
        self._leaves, self._tree = jax.tree.flatten(data)
        self._has_data = data is not None
        # The places of the leaves that are arguments of the programs. The others are built in.
        self._traced = [i for i, leaf in enumerate(self._leaves) if isinstance(leaf, float) or hasattr(leaf, "shape")]
        given = [self._leaves[place] for place in self._traced]
        given = [leaf if is_key(leaf) else np.asarray(leaf) for leaf in given]
        with working(dtype):
            self._data = [on_device(leaf, dtype) if is_float(leaf) else jax.device_put(leaf.copy()) for leaf in given]
        self.evaluate = self.trace(self.value_and_grad, self.vector)
        stored = [float(jnp.finfo(leaf.dtype).eps) for leaf in given if is_float(leaf)]
        # Constants that a user worked out from float32 data are only as good as float32.
        # Nobody works them out in half precision.
        coarsest = max(float(np.finfo(dtype).eps), coarsest_eps(self.evaluate.jaxpr), *stored)
        self.eps = min(coarsest, float(np.finfo(np.float32).eps))

    def call(self, function: Callable[..., Any], data: Any, x: jax.Array) -> Any:
        """`function`, which has the signature of the loss, at the flat vector `x`."""
        parameters = self.layout.unflatten(x)
        return function(parameters, data) if self._has_data else function(parameters)

    def value_and_grad(self, data: Any, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        if self._given is not None:
            value, gradient = self.call(self._given, data, x)
            return value, self.layout.flatten(gradient)

        def scalar(x: jax.Array) -> jax.Array:
            value = jnp.asarray(self.call(self._loss, data, x))
            if value.shape != () or not is_float(value):
                raise InputError(
                    f"The loss must return one real number, and it returned {value.dtype} of shape {value.shape}."
                )
            return value

        try:
            value, gradient = jax.value_and_grad(scalar)(x)
        except ValueError as error:
            if "Reverse-mode" not in str(error):
                raise
            value, gradient = scalar(x), jax.jacfwd(scalar)(x)  # A while loop has only forward derivatives.
        return value.astype(self.dtype), gradient.astype(self.dtype)

    def trace(self, function: Callable[..., Any], *example: Any) -> Traced:
        """Traces `function(data, *example)`. Arrays that it closes over are copied, and become arguments too."""

        def on_arrays(arrays: list[jax.Array], *args: Any) -> Any:
            leaves = list(self._leaves)
            for i, array in zip(self._traced, arrays, strict=True):
                leaves[i] = array
            return function(jax.tree.unflatten(self._tree, leaves), *args)

        try:
            traced = trace(on_arrays, self.dtype, self._data, *example)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"The loss cannot be traced by JAX ({one_line(error)}). Write it with jax.numpy, "
                "and use jnp.where or lax.cond in place of a Python `if` on its argument."
            ) from error
        return replace(traced, arrays=[*traced.arrays, *self._data])

    @lazy
    def has_callback(self) -> bool:
        return has_black_box(self.evaluate.jaxpr)

    def differentiable(self, arrays: list[jax.Array], x: jax.Array, quadratic: bool) -> tuple[jax.Array, jax.Array]:
        """`evaluate`, for a method that may take Hessian products. Through a callback those are central differences."""
        if not self.has_callback:
            return self.evaluate(arrays, x)
        # On a quadratic any spacing is exact. Elsewhere this one balances truncation against rounding.
        spacing = 1.0 if quadratic else self.eps ** (1 / 3)

        @jax.custom_jvp
        def evaluate(arrays: list[jax.Array], x: jax.Array) -> Any:
            return self.evaluate(arrays, x)

        @evaluate.defjvp
        def derivative(primals: Any, tangents: Any) -> Any:
            arrays, x = primals
            _, direction = tangents
            value, gradient = self.evaluate(arrays, x)
            length = jnp.linalg.norm(direction)
            step = spacing * (1 + jnp.linalg.norm(x)) / jnp.where(length > 0, length, 1)
            _, ahead = self.evaluate(arrays, x + step * direction)
            _, behind = self.evaluate(arrays, x - step * direction)
            return (value, gradient), (gradient @ direction, (ahead - behind) / (2 * step))

        return evaluate(arrays, x)

    @lazy
    def program(self) -> Program:
        """The value and gradient. Its digest identifies the loss, but for the contents of its arrays."""
        with working(self.dtype):
            return Program.of(lambda arrays, x: self.evaluate(arrays, x), self.evaluate.arrays, self.vector)

    @lazy
    def _second_order(self) -> Program | None:
        """The Hessian product, or None if JAX cannot differentiate the loss twice, as with a callback."""

        def product(arrays: list[jax.Array], x: jax.Array, direction: jax.Array) -> jax.Array:
            return jax.jvp(lambda x: self.evaluate(arrays, x)[1], (x,), (direction,))[1]

        if self.has_callback:
            return None
        try:
            with working(self.dtype):
                return Program.of(product, self.evaluate.arrays, self.vector, self.vector)
        except Exception:  # Each primitive that lacks a rule fails in its own way.
            return None

    def __call__(self, x: Point) -> tuple[float, Point]:
        """The value and gradient at one flat point, for work outside the loop."""
        with working(self.dtype):
            value, gradient = self.program(self.evaluate.arrays, x.astype(self.dtype))
        return float(value), np.asarray(gradient, dtype=float)

    def or_nan(self, x: Point) -> tuple[float, Point]:
        """The same at a point that no run chose, where a callback may well raise."""
        try:
            return self(x)
        except jax.errors.JaxRuntimeError:
            return math.nan, np.full(len(x), math.nan)

    def hessian_product(self, x: Point, direction: Point) -> Point:
        """The Hessian at the flat point `x` times `direction`: by autodiff, or else by a difference of gradients."""
        if self._second_order is None:
            step = math.sqrt(self.eps) * (1 + np.linalg.norm(x)) / np.linalg.norm(direction)
            _, ahead = self.or_nan(x + step * direction)
            _, behind = self.or_nan(x - step * direction)
            return (ahead - behind) / (2 * step)
        with working(self.dtype):
            image = self._second_order(self.evaluate.arrays, x.astype(self.dtype), direction.astype(self.dtype))
        return np.asarray(image, dtype=float)
