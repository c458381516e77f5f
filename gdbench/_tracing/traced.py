"""Traces a function into a pure program whose arrays are all arguments."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import jax
import numpy as np
from jax.lax import Precision, bitcast_convert_type

from gdbench._tracing.casts import Casts
from gdbench._tracing.interpreter import Interpreter, Outcome, bind, encloses
from gdbench._tracing.precision import DType, products_need_asking, working
from gdbench._tracing.primitives import PRODUCTS

_FULL_PRECISION = (Precision.HIGHEST, Precision.HIGHEST)


@dataclass(frozen=True)
class Traced:
    """A function as a program, and the arrays that it reads: `traced(traced.arrays, *args)`."""

    jaxpr: Any
    shapes: Any
    arrays: list[jax.Array]

    def __call__(self, arrays: Sequence[Any], *args: Any) -> Any:
        constants = len(self.jaxpr.constvars)
        operands = [*arrays[constants:], *jax.tree.leaves(args)]
        return self.shaped(jax.core.eval_jaxpr(self.jaxpr, arrays[:constants], *operands))

    def shaped(self, results: Sequence[Any]) -> Any:
        """The program's flat results in the structure that the function returned."""
        return jax.tree.unflatten(jax.tree.structure(self.shapes), results)


def trace(function: Callable[..., Any], dtype: DType, *example: Any) -> Traced:
    """Traces `function(*example)` at a precision. The arrays that it closes over are copied."""
    traced, casts = _trace_once(function, dtype, example)
    if casts.are_stale(dtype):
        casts.release()
        traced, casts = _trace_once(function, dtype, example)
    if jax.dtypes.canonicalize_dtype(float) != dtype:
        casts.release()
    return traced


def _trace_once(function: Callable[..., Any], dtype: DType, example: Sequence[Any]) -> tuple[Traced, Casts]:
    with working(dtype):
        # JAX would remember its trace of the function itself, and miss a change to a closure.
        closed, shapes = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*example)

        def inlined(*operands: Any) -> list[Any]:
            return _Inliner().run(closed, operands)[0]

        plain = jax.make_jaxpr(inlined)(*jax.tree.leaves(example))
        return Traced(plain.jaxpr, shapes, list(jax.device_put(plain.consts))), Casts(closed)


def is_own(function: Any) -> bool:
    """Whether all its code is gdbench's, so that it is traced alike every time. A user's may read what has changed."""
    if isinstance(function, functools.partial):
        return all(map(is_own, (function.func, *function.args, *function.keywords.values())))
    if inspect.ismethod(function):
        return is_own(function.__func__) and _holds_only_own(function.__self__)
    # `functools.wraps` would copy `__module__` to a user's wrapper.
    is_ours = inspect.isfunction(function) and function.__globals__.get("__name__", "").startswith("gdbench.")
    return is_ours and function.__closure__ is None


def _holds_only_own(record: Any) -> bool:
    """Whether it is a dataclass of plain values and of gdbench's functions."""
    if not is_dataclass(record):
        return False
    values = jax.tree.leaves([getattr(record, each.name) for each in fields(record)])
    return all(isinstance(value, int | float | str) or is_own(value) for value in values)


def for_each(function: Callable[..., Any], *batches: Any) -> Any:
    """`jax.vmap(function)(*batches)`, or one row after another if an operation in it cannot be batched."""
    try:
        return jax.vmap(function)(*batches)
    except Exception:  # Each primitive that lacks a rule fails in its own way. Any other error recurs below.
        return jax.lax.map(lambda rows: function(*rows), batches)


def _is_custom_vjp(equation: Any) -> bool:
    return equation.primitive.name == "custom_vjp_call"


def _is_coarse_product(equation: Any) -> bool:
    """Whether it asks for less precision than `working` gives to the products that do not ask."""
    if equation.primitive.name not in PRODUCTS or not products_need_asking():
        return False
    return equation.params["precision"] != _FULL_PRECISION


def _needs_rewriting(equation: Any) -> bool:
    return _is_custom_vjp(equation) or _is_coarse_product(equation) or equation.primitive.name == "pure_callback"


class _Inliner(Interpreter):
    """Inlines calls, and sends a callback its 64-bit operands as pairs of 32-bit words.

    XLA runs a callback on a thread of its own, where JAX would cut them to 32 bits. A `custom_vjp` has served once
    the gradient is traced, and is inlined because it would forbid Hessian products. Products get their full
    precision, since rounding is measured at the type of their operands.
    """

    def enters(self, equation: Any) -> bool:
        return super().enters(equation) or _is_custom_vjp(equation) or encloses(equation, _needs_rewriting)

    def apply(self, equation: Any, cells: list[Any]) -> Outcome:
        if _is_coarse_product(equation):
            precise = equation.replace(params=equation.params | {"precision": _FULL_PRECISION})
            return bind(precise, cells), 0
        if equation.primitive.name != "pure_callback":
            return super().apply(equation, cells)
        inputs = [atom.aval for atom in equation.invars]
        outputs = [atom.aval for atom in equation.outvars]
        callback = equation.params["callback"]

        def on_words(*words: Any) -> list[np.ndarray]:
            operands = map(_joined_on_host, words, inputs, strict=True)
            with working():
                return list(map(_split_on_host, callback(*operands), outputs, strict=True))

        shapes = [_shape_in_words(kind) for kind in outputs]
        vmap_method = equation.params["vmap_method"] or "sequential"
        results = jax.pure_callback(on_words, shapes, *map(_split, cells, inputs, strict=True), vmap_method=vmap_method)
        return list(map(_joined, results, outputs, strict=True)), 0


def _is_wide(kind: Any) -> bool:
    return kind.dtype in (np.float64, np.int64)


def _shape_in_words(kind: Any) -> jax.ShapeDtypeStruct:
    if _is_wide(kind):
        return jax.ShapeDtypeStruct((*kind.shape, 2), np.uint32)
    return jax.ShapeDtypeStruct(kind.shape, kind.dtype)


def _split(value: Any, kind: Any) -> Any:
    return bitcast_convert_type(value, np.uint32) if _is_wide(kind) else value


def _joined(words: Any, kind: Any) -> Any:
    return bitcast_convert_type(words, kind.dtype) if _is_wide(kind) else words


def _split_on_host(value: Any, kind: Any) -> np.ndarray:
    array = np.array(value, kind.dtype)
    return array[..., None].copy().view(np.uint32) if _is_wide(kind) else array


def _joined_on_host(words: Any, kind: Any) -> Any:
    return np.array(words).view(kind.dtype)[..., 0] if _is_wide(kind) else words
