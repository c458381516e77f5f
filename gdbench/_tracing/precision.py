"""Working precision, set for the current thread only, so that the user's JAX settings stay as they were."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxprs_in_params

DType = Literal["float64", "float32"]


@contextmanager
def working(dtype: DType = "float64") -> Iterator[None]:
    """JAX at the given precision. GPUs would otherwise round the inputs of float32 products to 10 bits."""
    # A CPU has only one way to multiply float64, and JAX 0.12 is ten times as slow there if asked for the highest.
    products = "default" if dtype == "float64" and jax.default_backend() == "cpu" else "highest"
    with jax.enable_x64(dtype == "float64"), jax.default_matmul_precision(products):
        yield


def on_device(array: np.ndarray, dtype: Any, function: Callable[..., Any] = np.positive) -> jax.Array:
    """A ufunc of the array, in fresh memory that is aligned so that JAX on a CPU takes it without a second copy."""
    memory = np.empty(array.size * np.dtype(dtype).itemsize + 64, np.uint8)
    start = -memory.ctypes.data % 64
    copy = memory[start : start - 64].view(dtype).reshape(array.shape)
    with working():
        return jax.device_put(function(array, out=copy, casting="unsafe"))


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


def held_arrays(closed: Any) -> list[Any]:
    """The constants of a program and of the jitted functions that it calls."""
    inner = [equation.params.get("jaxpr") for equation in equations(closed.jaxpr)]
    return [array for program in (closed, *inner) for array in getattr(program, "consts", ())]


def float_types(jaxpr: Any) -> set[Any]:
    atoms = (atom for equation in equations(jaxpr) for atom in (*equation.invars, *equation.outvars))
    return {atom.aval.dtype for atom in atoms if is_float(atom.aval)}


def coarsest_eps(jaxpr: Any) -> float:
    """The machine epsilon of the least precise float that a program touches."""
    return max((float(jnp.finfo(dtype).eps) for dtype in float_types(jaxpr)), default=0.0)


def forget_casts() -> None:
    """JAX reuses its cast of a NumPy array, at whatever precision, for as long as a cached program holds it."""
    jax.clear_caches()
    gc.collect()
