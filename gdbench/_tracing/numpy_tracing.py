"""Lets JAX trace a formula that is written for NumPy, so that one definition can be both run and compiled."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from numpy.lib.mixins import NDArrayOperatorsMixin


class Traceable(NDArrayOperatorsMixin):
    """An array of JAX's, on which each NumPy function calls its namesake in `jax.numpy`."""

    def __init__(self, array: Any) -> None:
        self.array = array
        self.shape = array.shape

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **keywords: Any) -> Any:
        if method != "__call__":
            return NotImplemented
        keywords.pop("out", None)  # `a |= b` rebinds its name to the result.
        return _called(ufunc.__name__, operands, keywords)

    def __array_function__(self, function: Callable[..., Any], _: Any, operands: Any, keywords: Any) -> Any:
        return _called(function.__name__, operands, keywords)

    def __getitem__(self, index: Any) -> Traceable:
        return Traceable(self.array[index])

    def __bool__(self) -> bool:
        return bool(self.array)

    def copy(self) -> Traceable:
        return self

    def any(self) -> bool:
        """It may be so. A formula asks this only to skip work that would change nothing."""
        return True


def plain(value: Any) -> Any:
    """The pytree with JAX's own arrays."""
    return jax.tree.map(lambda leaf: leaf.array if isinstance(leaf, Traceable) else leaf, value)


def _called(name: str, operands: Any, keywords: Any) -> Traceable:
    return Traceable(getattr(jnp, name)(*plain(operands), **plain(keywords)))
