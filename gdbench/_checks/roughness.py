"""Measures the noise of a loss whose insides cannot be seen, from its values and gradients along a short line.

High differences of a smooth function vanish, so what is left of them is noise (Moré and Wild's ECnoise).
"""

import math
from collections.abc import Callable

import numpy as np
from jaxtyping import Float

# From a point to the value and the gradient there.
Evaluate = Callable[[Float[np.ndarray, " dim"]], tuple[float, Float[np.ndarray, " dim"]]]

# Sixth differences of 13 values leave 7 samples of the noise.
_ORDER = 6
_POINTS = 13
# As shares of 1 + ‖x‖. A wider spacing is tried while rounding gives neighbouring points the same value.
_SPACINGS = (1e-3, 1e-2, 1e-1, 1.0)


def roughness(evaluate: Evaluate, x: Float[np.ndarray, " dim"]) -> Float[np.ndarray, " 2"]:
    """The standard deviations of the noise in the value and in the gradient near x.

    They are infinite if the loss is not finite along the line, or is flat at every spacing.
    """
    direction = np.random.default_rng(0).standard_normal(len(x))
    direction *= (1 + np.linalg.norm(x)) / np.linalg.norm(direction)
    offsets = np.arange(_POINTS) - _POINTS // 2
    for spacing in _SPACINGS:
        samples = [evaluate(x + spacing * offset * direction) for offset in offsets]
        values = np.array([value for value, _ in samples])
        gradients = np.array([gradient for _, gradient in samples])
        equal_neighbours = np.count_nonzero(np.diff(values) == 0)
        if equal_neighbours <= 1:
            deviations = np.array([_deviation(values), _deviation(gradients)])
            return np.where(np.isnan(deviations), np.inf, deviations)
    return np.full(2, np.inf)


def _deviation(samples: Float[np.ndarray, " points *dim"]) -> float:
    """The standard deviation of the noise. The k-th difference of independent noise has C(2k, k) times its variance."""
    differences = np.diff(samples, _ORDER, axis=0)
    variance_gain = math.comb(2 * _ORDER, _ORDER)
    return float(np.linalg.norm(differences)) / math.sqrt(len(differences) * variance_gain)
