"""Working precision, set for the current thread only, so that the user's JAX settings stay as they were."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxprs_in_params

from gdbench._tracing.user_settings import current_device, without_debugging_aids

DType = Literal["float64", "float32"]

# JAX on a CPU takes memory with this alignment, in bytes, without copying it.
_ALIGNMENT = 64


@contextmanager
def working(dtype: DType = "float64") -> Iterator[None]:
    """JAX at the given precision. GPUs would otherwise round the inputs of float32 products to 10 bits."""
    products = "highest"
    if dtype == "float64" and current_device().platform == "cpu":
        products = "default"  # There is only one way, and JAX is ten times as slow if asked for the highest.
    with jax.enable_x64(dtype == "float64"), jax.default_matmul_precision(products), without_debugging_aids():
        yield


def products_need_asking() -> bool:
    """Inside `working`, whether a product has its full precision only if it asks for the highest."""
    config: Any = jax.config  # Its settings are made at run time.
    return config.jax_default_matmul_precision == "highest"


def index_type(dtype: DType) -> np.dtype[np.integer]:
    """The integers that JAX has at this precision."""
    return np.dtype("int64" if dtype == "float64" else "int32")


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Fresh memory that JAX can adopt."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def on_device(array: np.ndarray, dtype: Any, function: Callable[..., Any] = np.positive) -> jax.Array:
    """A ufunc of the array, written only once."""
    copy = aligned_empty(array.shape, dtype)
    function(array, out=copy, casting="unsafe")
    with working():
        return jax.device_put(copy)


def is_float(value: Any) -> bool:
    return hasattr(value, "dtype") and jnp.issubdtype(value.dtype, jnp.floating)


def is_inexact(value: Any) -> bool:
    """Whether it is real or complex."""
    return hasattr(value, "dtype") and jnp.issubdtype(value.dtype, jnp.inexact)


def is_key(value: Any) -> bool:
    return hasattr(value, "dtype") and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def equations(jaxpr: Any) -> Iterator[Any]:
    """Every equation of a program, nested ones included."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)


def float_types(jaxpr: Any) -> set[Any]:
    found = set()
    for equation in equations(jaxpr):
        for atom in (*equation.invars, *equation.outvars):
            if is_float(atom.aval):
                found.add(atom.aval.dtype)
    return found


def coarsest_eps(jaxpr: Any) -> float:
    """The machine epsilon of the least precise float that a program touches."""
    epsilons = [float(jnp.finfo(dtype).eps) for dtype in float_types(jaxpr)]
    return max(epsilons, default=0.0)
