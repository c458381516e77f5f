"""The networks that the approximation theorems construct."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from gdbench._support.validation import Count, NonNegative, Positive, checked, validated
from gdbench._tracing.precision import working
from gdbench.errors import InputError, one_line
from gdbench.learning.theory.bounds import Array, exact, threshold_units

MAX_WEIGHTS = 20_000_000

Target = Callable[[np.ndarray], Any]
Layer = tuple[np.ndarray, np.ndarray]

_ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "threshold": lambda z: (z >= 0).astype(z.dtype),
    "relu": jax.nn.relu,
    "sigmoid": jax.nn.sigmoid,
}


@partial(jax.jit, static_argnums=0)
def _forward(activation: str, layers: tuple[Layer, ...], points: Any) -> jax.Array:
    def at(signal: Any) -> jax.Array:
        for index, (weights, bias) in enumerate(layers):
            signal = (_ACTIVATIONS[activation](signal) if index else signal) @ weights + bias
        return signal[0]

    # Batches keep the activations of a wide network within memory.
    return jax.lax.map(at, points, batch_size=max(2**22 // max(len(bias) for _, bias in layers), 1))


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """A JAX function of points along the last axis, or of numbers if it has one input.

    Called on arrays it works in float64 and returns NumPy. Under `jit`, `grad` or `vmap` it keeps their precision.
    `layers` holds the weights and the bias of each layer.
    """

    activation: Literal["threshold", "relu", "sigmoid"]
    layers: tuple[Layer, ...]

    @property
    def units(self) -> int:
        """The number of hidden units."""
        return sum(len(bias) for _, bias in self.layers[:-1])

    def __call__(self, x: Any) -> Any:
        if isinstance(x, jax.core.Tracer):
            return self._apply(x)
        with working():
            return np.asarray(self._apply(checked("x", x, Array)))

    def _apply(self, x: Any) -> jax.Array:
        inputs = len(self.layers[0][0])
        if inputs > 1 and x.shape[-1:] != (inputs,):
            raise InputError(f"The network takes points of {inputs} numbers, and x has shape {x.shape}.")
        shape = x.shape[:-1] if inputs > 1 or (x.ndim > 1 and x.shape[-1] == 1) else x.shape
        layers = jax.tree.map(lambda leaf: jnp.array(leaf.copy()), self.layers)
        return _forward(self.activation, layers, x.reshape(-1, inputs)).reshape(shape)

    def __repr__(self) -> str:
        return f"Network({self.activation}, inputs={len(self.layers[0][0])}, units={self.units:,})"


def values_at(function: Target, points: np.ndarray) -> np.ndarray:
    """A target at each point: at each row of a matrix, or each number of a vector."""
    try:
        with working():
            values = np.asarray(function(points), dtype=float)
        values = np.broadcast_to(values.squeeze(), len(points))
    except Exception as error:
        raise InputError(
            f"The function must take an array of shape {points.shape}, and return a number for each point "
            f"({one_line(error)})."
        ) from error
    if not np.isfinite(values).all():
        raise InputError("The function is not finite everywhere on its domain.")
    return values


def require_weights(count: int, what: str, remedy: str) -> None:
    if count > MAX_WEIGHTS:
        raise InputError(
            f"{what} would have about 10^{math.log10(count):.1f} weights, and the limit is {MAX_WEIGHTS:,}. {remedy}"
        )


def _require_continuity(function: Target, shape: tuple[int, ...], delta: float, epsilon: float) -> None:
    """Looks for two points within delta whose values differ by more than epsilon. It refutes, and cannot certify."""
    generator = np.random.default_rng(0)
    first = generator.random((8192, *shape))
    second = np.clip(first + delta * np.clip(generator.uniform(-2, 2, first.shape), -1, 1), 0, 1)
    one, other = values_at(function, first), values_at(function, second)
    if (change := np.abs(one - other).max()) > epsilon + 1e-12 * (epsilon / delta + np.abs(one).max()):
        raise InputError(
            f"The function changes by {change:.3g} within a distance of {delta:.3g}, which is more than "
            f"epsilon = {epsilon:g}. It is steeper than declared, so the theorem does not apply."
        )


@validated
def threshold_network(function: Target, *, lipschitz: NonNegative, epsilon: Positive) -> Network:
    """⌈ρ/ε⌉ threshold units that are within ε of a ρ-Lipschitz function everywhere on [0, 1].

    Unit i switches on at iε/ρ, and its weight is the change in the function since the unit before.
    """
    units = threshold_units(lipschitz=lipschitz, epsilon=epsilon)
    require_weights(3 * units, "The threshold network", "Raise epsilon.")
    spacing = epsilon / lipschitz if units > 1 else 1.0
    _require_continuity(function, (), spacing, epsilon)
    knots = spacing * np.arange(units)
    jumps = np.diff(values_at(function, knots), prepend=0.0)
    return Network("threshold", ((np.ones((1, units)), -knots), (jumps[:, None], np.zeros(1))))


@validated
def relu_network(
    function: Target, *, dimension: Annotated[Count, Field(le=1000)], delta: Positive, epsilon: Positive
) -> Network:
    """Two ReLU layers with L1 error at most 2ε on [0, 1]^d, if ‖x − y‖∞ ≤ δ implies |g(x) − g(y)| ≤ ε.

    The second layer has a soft indicator for each of the ⌈1/δ⌉^d cells. They share the ramps of the first
    layer, so the network is smaller than `relu_units`, and still exponential in d.
    """
    side = math.ceil(1 / exact(delta))
    require_weights(
        2 * dimension * (side + 1) * (side**dimension + dimension),
        f"A ReLU network with {side}^{dimension} cells",
        "Its size is exponential in the dimension: lower that, or raise delta.",
    )
    _require_continuity(function, (dimension,), delta, epsilon)
    cells = np.arange(side**dimension)
    places = cells[:, None] // side ** np.arange(dimension) % side
    heights = values_at(function, (places + 0.5) / side)
    middle = (heights.max() + heights.min()) / 2
    # Ramps this thin fill so little of the cube that they add at most ε to the error.
    ramp = epsilon / (2 * dimension * side * (heights.max() - middle + epsilon))
    edges = np.r_[-ramp, np.arange(1, side) / side, 1 + ramp]
    kinks = np.tile((edges[:, None] + [-ramp / 2, ramp / 2]).ravel(), dimension)
    first = np.repeat(np.eye(dimension), 2 * (side + 1), axis=1), -kinks
    # Along each axis a cell's trapezoid is the ramp at its lower edge less the ramp at its upper edge.
    trapezoids = np.zeros((len(kinks), len(cells)))
    for offset, sign in enumerate((1, -1, -1, 1)):
        trapezoids[2 * (np.arange(dimension) * (side + 1) + places) + offset, cells[:, None]] = sign / ramp
    second = trapezoids, np.full(len(cells), 1.0 - dimension)
    return Network("relu", (first, second, ((heights - middle)[:, None], np.array([middle]))))
