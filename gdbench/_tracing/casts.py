"""JAX reuses its cast of a NumPy array, at whatever precision, for as long as any cached program holds that cast.

So an array that the user has jitted in float32 would stay float32 in our float64 run, and one that we have traced
through the user's jitted function would break their next call to it. Only emptying a cache releases a cast.
"""

import gc
import weakref
from typing import Any

import jax
import numpy as np

from gdbench._tracing.precision import equations, is_float

_JITTED: Any = type(jax.jit(abs))


class Casts:
    """Watches the casts in a traced program, without keeping them alive."""

    def __init__(self, closed: Any) -> None:
        calls = [equation for equation in equations(closed.jaxpr) if "jaxpr" in equation.params]
        self._called = {equation.params.get("name") for equation in calls}
        self._casts = []
        for program in (closed, *(equation.params["jaxpr"] for equation in calls)):
            for array in getattr(program, "consts", ()):
                if isinstance(array, np.ndarray):
                    self._casts.append(weakref.ref(array))

    def _cached(self) -> list[np.ndarray]:
        """Once the program itself is gone, a cast that is still alive is in a cache."""
        arrays = [cast() for cast in self._casts]
        return [array for array in arrays if array is not None]

    def are_stale(self, dtype: str) -> bool:
        """Whether a cache has supplied floats at another precision."""
        return any(is_float(array) and array.dtype != dtype for array in self._cached())

    def release(self) -> None:
        """Empties the caches of the user's jitted functions that the program calls, and all others only if it must."""
        if not self._cached():
            return
        for function in gc.get_objects():
            if type(function) is _JITTED and self._is_called(function):
                function.clear_cache()
        gc.collect()
        if self._cached():
            jax.clear_caches()
            gc.collect()

    def _is_called(self, function: Any) -> bool:
        is_part_of_jax = str(getattr(function, "__module__", "")).startswith("jax.")
        return getattr(function, "__name__", "") in self._called and not is_part_of_jax
