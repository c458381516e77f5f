"""Turns a loss on any pytree into pure programs on one flat vector, with every array an argument."""

import math
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from gdbench._core.data_arrays import DataArrays, mean_over_rows
from gdbench._core.layout import Layout
from gdbench._core.sampling import Sampler
from gdbench._support.signatures import signature
from gdbench._tracing.fingerprint import program_fingerprint
from gdbench._tracing.precision import (
    DType,
    coarsest_eps,
    is_float,
    working,
)
from gdbench._tracing.primitives import has_black_box
from gdbench._tracing.program import Program, cached_in_process, intermediates, operations
from gdbench._tracing.traced import Traced, is_own, trace
from gdbench.errors import InputError, one_line

Point = Float[np.ndarray, " dim"]


# Minibatch data is evaluated in blocks of rows that compute about this many numbers, if it makes more than a few.
_BLOCK_NUMBERS = 2**20
_FEWEST_BLOCKS = 4


def takes_key(function: Callable[..., Any], has_data: bool) -> bool:
    """Whether a function with the signature of a loss has an argument named `key`, after those that it must have."""
    try:
        names = list(signature(function).parameters)
    except TypeError, ValueError:  # Some built-in functions have no signature.
        return False
    return "key" in names[1 + has_data :]


def without_false_nan(value: Any, gradient: Any, xp: Any) -> Any:
    """Autodiff gives norm(r)**2 a NaN gradient at its minimiser, and a method that goes there is not to blame."""
    return xp.where(xp.isnan(gradient) & xp.isfinite(value), 0, gradient)


class Loss(NamedTuple):
    """`value_and_grad` replaces autodiff when given. `random` says whether the loss needs a key at each step."""

    function: Callable[..., Any]
    value_and_grad: Callable[..., Any] | None = None
    random: bool = False


class Objective:
    """A loss and its data at one precision.

    Attributes:
        evaluate: The value and the gradient on all the data, with no key.
        arithmetic: Roughly what that costs.
        block: The most rows that are evaluated at once, if methods see minibatches.
        eps: The machine epsilon to which its constants can be right.
    """

    def __init__(
        self, loss: Loss, layout: Layout, data: DataArrays, dtype: DType, sampler: Sampler | None = None
    ) -> None:
        self.dtype = dtype
        self.layout = layout
        self.vector = jax.ShapeDtypeStruct((layout.dim,), np.dtype(dtype))
        self.data = data
        self._loss = loss
        self._has_data = data.is_given
        self.block = sys.maxsize
        self.evaluate = self._traced_loss()
        self.arithmetic = operations(self.evaluate.jaxpr)
        if sampler is not None:
            per_row = intermediates(self.evaluate.jaxpr) / sampler.rows
            self.block = max(int(_BLOCK_NUMBERS / per_row), sampler.batch_size)
            if _FEWEST_BLOCKS * self.block < sampler.rows:
                self.evaluate = self.trace(partial(self._in_blocks, sampler.rows), self.vector)
        # Constants that a user worked out from float32 data are only as good as float32.
        # Nobody works them out in half precision.
        coarsest = max(float(np.finfo(dtype).eps), coarsest_eps(self.evaluate.jaxpr), self.data.eps)
        self.eps = min(coarsest, float(np.finfo(np.float32).eps))

    def _traced_loss(self) -> Traced:
        """A family's is traced once in the process for each form of its data."""
        loss = self._loss
        if not all(map(is_own, filter(None, (loss.function, loss.value_and_grad)))) or self.layout.models is not None:
            return self.trace(self.value_and_grad, self.vector)

        def without_data() -> Traced:
            traced = self.trace(self.value_and_grad, self.vector)
            return replace(traced, arrays=traced.arrays[: len(traced.jaxpr.constvars)])

        traced = cached_in_process((loss, self.layout, self.dtype, self.data.form), without_data)
        return replace(traced, arrays=[*traced.arrays, *self.data.arrays])

    def _in_blocks(self, rows: int, data: Any, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        return mean_over_rows(lambda some: self.value_and_grad(some, x), data, jnp.arange(rows), self.block)

    def call(self, function: Callable[..., Any], data: Any, x: jax.Array, key: jax.Array | None = None) -> Any:
        """`function`, which has the signature of the loss, at the flat vector `x`."""
        return self._call(function, data, self.layout.bare.unflatten(x), key)

    def _call(self, function: Callable[..., Any], data: Any, parameters: Any, key: jax.Array | None) -> Any:
        arguments = [data] if self._has_data else []
        keywords = {"key": key} if takes_key(function, self._has_data) else {}

        def of_parameters(parameters: Any) -> Any:
            return function(parameters, *arguments, **keywords)

        if self.layout.models is None:
            return of_parameters(parameters)
        return self.layout.models.apply(of_parameters, parameters, self._loss.random, key)

    def value(self, data: Any, x: jax.Array) -> jax.Array:
        return self._value(data, None, self.layout.bare.unflatten(x))

    def _value(self, data: Any, key: jax.Array | None, parameters: Any) -> jax.Array:
        value = jnp.asarray(self._call(self._loss.function, data, parameters, key))
        if value.shape != () or not is_float(value):
            raise InputError(
                f"The loss must return one real number, and it returned {value.dtype} of shape {value.shape}."
            )
        return value

    def value_and_grad(self, data: Any, x: jax.Array, key: jax.Array | None = None) -> tuple[jax.Array, jax.Array]:
        layout = self.layout.bare
        if self._loss.value_and_grad is not None:
            value, gradient = self.call(self._loss.value_and_grad, data, x, key)
            return value, layout.flatten(gradient)
        # A derivative in x itself would pad each leaf's gradient to the whole length, and add them all up.
        parameters = layout.unflatten(x)
        scalar = partial(self._value, data, key)
        try:
            value, gradient = jax.value_and_grad(scalar)(parameters)
        except ValueError as error:
            if "Reverse-mode" not in str(error):
                raise
            value = scalar(parameters)
            gradient = jax.jacfwd(scalar)(parameters)  # A while loop has only forward derivatives.
        return value.astype(self.dtype), layout.flatten(gradient).astype(self.dtype)

    def trace(self, function: Callable[..., Any], *example: Any, data: DataArrays | None = None) -> Traced:
        """Traces `function(data, *example)`, by default on the problem's own data.

        Arrays that it closes over are copied, and become arguments too.
        """
        given = data or self.data

        def on_arrays(arrays: list[jax.Array], *args: Any) -> Any:
            return function(given.rebuilt(arrays), *args)

        try:
            traced = trace(on_arrays, self.dtype, given.arrays, *example)
        except InputError:
            raise
        except Exception as error:
            remedy = "Write it with jax.numpy, and use jnp.where or lax.cond in place of a Python `if` on its argument."
            if takes_key(self._loss.function, self._has_data):
                remedy += " It must also accept key=None, which asks for the loss with no randomness."
            raise InputError(f"The loss cannot be traced by JAX ({one_line(error)}). {remedy}") from error
        return replace(traced, arrays=[*traced.arrays, *given.arrays])

    @cached_property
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

    @cached_property
    def program(self) -> Program:
        """The value and gradient. Its digest identifies the loss, but for the contents of its arrays."""
        return self._lowered("evaluate", lambda arrays, x: self.evaluate(arrays, x), self.vector)

    @cached_property
    def equations(self) -> str:
        """A hash of the traced value and gradient, or "" if they do work that no program shows."""
        return program_fingerprint([self.evaluate.jaxpr], ())

    def _lowered(self, name: str, function: Callable[..., Any], *example: Any) -> Program:
        """Lowering takes several times as long as tracing, so it is done once in the process for equal traces."""

        def build() -> Program:
            with working(self.dtype):
                return Program.of(function, self.evaluate.arrays, *example)

        if not self.equations:
            return build()
        return cached_in_process((name, self.equations), build)

    @cached_property
    def _second_order(self) -> Program | None:
        """The Hessian product, or None if JAX cannot differentiate the loss twice, as with a callback."""

        def product(arrays: list[jax.Array], x: jax.Array, direction: jax.Array) -> jax.Array:
            return jax.jvp(lambda x: self.evaluate(arrays, x)[1], (x,), (direction,))[1]

        if self.has_callback:
            return None
        try:
            return self._lowered("hessian", product, self.vector, self.vector)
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
