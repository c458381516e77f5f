"""The networks that the approximation theorems construct."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from pydantic import Field

from gdbench._support.validation import Count, NonNegative, Positive, checked, validated
from gdbench._tracing.precision import working
from gdbench.errors import InputError, one_line
from gdbench.learning.theory.bounds import Array, exact, threshold_units

MAX_WEIGHTS = 20_000_000

Target = Callable[[np.ndarray], Any]


class Layer(NamedTuple):
    weights: Float[np.ndarray, "inputs outputs"]
    bias: Float[np.ndarray, " outputs"]


def _step(z: Float[jax.Array, " units"]) -> Float[jax.Array, " units"]:
    return (z >= 0).astype(z.dtype)


_ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "threshold": _step,
    "relu": jax.nn.relu,
    "sigmoid": jax.nn.sigmoid,
}


@partial(jax.jit, static_argnums=0)
def _forward(
    activation: str, layers: tuple[Layer, ...], points: Float[jax.Array, "points inputs"]
) -> Float[jax.Array, " points"]:
    def at(signal: Float[jax.Array, " inputs"]) -> Float[jax.Array, ""]:
        for index, (weights, bias) in enumerate(layers):
            if index > 0:
                signal = _ACTIVATIONS[activation](signal)
            signal = signal @ weights + bias
        return signal[0]

    # Batches keep the activations of a wide network within memory.
    widest = max(len(bias) for _, bias in layers)
    return jax.lax.map(at, points, batch_size=max(2**22 // widest, 1))


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """A JAX function of points along the last axis, or of numbers if it has one input.

    Called on arrays it works in float64 and returns NumPy. Under `jit`, `grad` or `vmap` it keeps their precision.

    Args:
        activation: What each hidden unit applies.
        layers: The weights and the bias of each layer. The last has one output and no activation.

    Example:
        >>> import gdbench as gb
        >>> network = gb.learning.threshold_network(lambda x: x, lipschitz=1, epsilon=0.25)
        >>> network([0.1, 0.6]).tolist()
        [0.0, 0.5]
    """

    activation: Literal["threshold", "relu", "sigmoid"]
    layers: tuple[Layer, ...]

    @property
    def units(self) -> int:
        """The number of hidden units."""
        return sum(len(bias) for _, bias in self.layers[:-1])

    @property
    def _inputs(self) -> int:
        weights, _ = self.layers[0]
        return len(weights)

    def __call__(self, x: Any) -> Any:
        if isinstance(x, jax.core.Tracer):
            return self._apply(x)
        with working():
            return np.asarray(self._apply(checked("x", x, Array)))

    def _apply(self, x: Any) -> jax.Array:
        inputs = self._inputs
        if inputs > 1 and x.shape[-1:] != (inputs,):
            raise InputError(f"The network takes points of {inputs} numbers, and x has shape {x.shape}.")
        is_column = x.ndim > 1 and x.shape[-1] == 1
        shape = x.shape
        if inputs > 1 or is_column:  # The last axis holds the coordinates of a point.
            shape = x.shape[:-1]
        layers = jax.tree.map(lambda leaf: jnp.array(leaf.copy()), self.layers)
        return _forward(self.activation, layers, x.reshape(-1, inputs)).reshape(shape)

    def __repr__(self) -> str:
        return f"Network({self.activation}, inputs={self._inputs}, units={self.units:,})"


def values_at(function: Target, points: Float[np.ndarray, "points ..."]) -> Float[np.ndarray, " points"]:
    """The function's value at each point: at each row of a matrix, or each number of a vector."""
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
    """Refuses a network with more than `MAX_WEIGHTS` weights."""
    if count > MAX_WEIGHTS:
        raise InputError(
            f"{what} would have about 10^{math.log10(count):.1f} weights, and the limit is {MAX_WEIGHTS:,}. {remedy}"
        )


def _require_continuity(function: Target, shape: tuple[int, ...], delta: float, epsilon: float) -> None:
    """Refuses a function that changes by more than epsilon between two random points within delta.

    Passing does not prove that there are no such points.
    """
    generator = np.random.default_rng(0)
    first = generator.random((8192, *shape))
    # Clipping puts half of the coordinates at the full distance, where the change is likely to be largest.
    directions = np.clip(generator.uniform(-2, 2, first.shape), -1, 1)
    second = np.clip(first + delta * directions, 0, 1)
    at_first = values_at(function, first)
    at_second = values_at(function, second)
    change = np.abs(at_first - at_second).max()
    rounding = 1e-12 * (epsilon / delta + np.abs(at_first).max())
    if change > epsilon + rounding:
        raise InputError(
            f"The function changes by {change:.3g} within a distance of {delta:.3g}, which is more than "
            f"epsilon = {epsilon:g}. It is steeper than declared, so the theorem does not apply."
        )


@validated
def threshold_network(function: Target, *, lipschitz: NonNegative, epsilon: Positive) -> Network:
    """⌈ρ/ε⌉ threshold units that are within ε of a ρ-Lipschitz function everywhere on [0, 1].

    Unit i switches on at iε/ρ, and its weight is the change in the function since the unit before.

    Args:
        function: Takes a vector of numbers in [0, 1], and returns a value for each.
        lipschitz: ρ. A function that is seen to be steeper is refused.
        epsilon: ε, the largest error.

    Example:
        >>> import gdbench as gb
        >>> gb.learning.threshold_network(lambda x: x * x, lipschitz=2, epsilon=0.1)
        Network(threshold, inputs=1, units=20)
    """
    units = threshold_units(lipschitz=lipschitz, epsilon=epsilon)
    require_weights(3 * units, "The threshold network", "Raise epsilon.")
    spacing = epsilon / lipschitz if units > 1 else 1.0
    _require_continuity(function, (), spacing, epsilon)
    knots = spacing * np.arange(units)
    jumps = np.diff(values_at(function, knots), prepend=0.0)
    hidden = Layer(np.ones((1, units)), -knots)
    output = Layer(jumps[:, None], np.zeros(1))
    return Network("threshold", (hidden, output))


@validated
def relu_network(
    function: Target, *, dimension: Annotated[Count, Field(le=1000)], delta: Positive, epsilon: Positive
) -> Network:
    """Two ReLU layers with L1 error at most 2ε on [0, 1]^d, if ‖x − y‖∞ ≤ δ implies |g(x) − g(y)| ≤ ε.

    The second layer has a soft indicator for each of the ⌈1/δ⌉^d cells. They share the ramps of the first
    layer, so the network is smaller than `relu_units`, and still exponential in d.

    Args:
        function: g, which takes an array with a row per point, and returns a number per point.
        dimension: d, the number of inputs.
        delta: δ, the side of a cell.
        epsilon: ε, the most that g changes within δ. A function that is seen to change more is refused.

    Example:
        >>> import gdbench as gb
        >>> gb.learning.relu_network(lambda x: x.mean(axis=1), dimension=2, delta=0.5, epsilon=0.5)
        Network(relu, inputs=2, units=16)
    """
    side = math.ceil(1 / exact(delta))
    require_weights(
        2 * dimension * (side + 1) * (side**dimension + dimension),
        f"A ReLU network with {side}^{dimension} cells",
        "Its size is exponential in the dimension: lower that, or raise delta.",
    )
    _require_continuity(function, (dimension,), delta, epsilon)
    cells = np.arange(side**dimension)
    places = cells[:, None] // side ** np.arange(dimension) % side  # Each cell's index along each axis.
    heights = values_at(function, (places + 0.5) / side)
    middle = (heights.max() + heights.min()) / 2
    # Ramps this thin fill so little of the cube that they add at most ε to the error.
    ramp = epsilon / (2 * dimension * side * (heights.max() - middle + epsilon))

    # First layer: on each axis, two ReLUs make a ramp at each edge between cells.
    edges = np.r_[-ramp, np.arange(1, side) / side, 1 + ramp]
    kinks_of_axis = (edges[:, None] + [-ramp / 2, ramp / 2]).ravel()
    kinks = np.tile(kinks_of_axis, dimension)
    ramps = Layer(np.repeat(np.eye(dimension), 2 * (side + 1), axis=1), -kinks)

    # Second layer: on each axis, a cell's trapezoid is the ramp at its lower edge minus the ramp at its upper edge.
    # The sum of the d trapezoids, minus d − 1, is positive only at the cell.
    trapezoids = np.zeros((len(kinks), len(cells)))
    first_kink = 2 * (np.arange(dimension) * (side + 1) + places)
    for offset, sign in enumerate((1, -1, -1, 1)):
        trapezoids[first_kink + offset, cells[:, None]] = sign / ramp
    indicators = Layer(trapezoids, np.full(len(cells), 1.0 - dimension))

    output = Layer((heights - middle)[:, None], np.array([middle]))
    return Network("relu", (ramps, indicators, output))
