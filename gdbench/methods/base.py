"""The registry of built-in methods, and the array types that they share."""

import dataclasses
import functools
from collections.abc import Callable

from jaxtyping import Array, Float

from gdbench._core.method import Method
from gdbench._support.validation import validated
from gdbench.guarantees import accelerated

Vector = Float[Array, " dim"]
Scalar = Float[Array, ""]

# These theorems are about Nesterov's x_k, and both optax and PyTorch store the gradient point y_k.
CLAIMS_ABOUT_X = {
    accelerated.nesterov_potential.name,
    accelerated.nesterov_rate.name,
    accelerated.nesterov_contraction.name,
}

# Each built-in method by its name. `@built_in` fills it.
BUILT_IN: dict[str, Callable[..., Method]] = {}


def built_in[**P](build: Callable[P, Method]) -> Callable[P, Method]:
    """Registers a method under its function's name, and checks its settings against their annotations."""

    @functools.wraps(build)
    def labelled(*args: P.args, **kwargs: P.kwargs) -> Method:
        method = build(*args, **kwargs)
        return dataclasses.replace(method, label=build.__name__, registered_step=method.step)

    BUILT_IN[build.__name__] = validated(labelled)
    return BUILT_IN[build.__name__]
