"""Measures the noise of a loss whose insides cannot be seen, from its values and gradients along a short line.

High differences of a smooth function vanish, so what is left of them is noise (Moré and Wild's ECnoise).
"""

import math
from collections.abc import Callable

import numpy as np

Evaluate = Callable[[np.ndarray], tuple[float, np.ndarray]]

_ORDER = 6
_POINTS = 13
# As shares of 1 + ‖x‖. A wider spacing is tried while rounding gives neighbouring points the same value.
_SPACINGS = (1e-3, 1e-2, 1e-1, 1.0)


def roughness(evaluate: Evaluate, x: np.ndarray) -> np.ndarray:
    """The standard deviations of the noise in the value and in the gradient near x. Infinite if they do not show."""
    direction = np.random.default_rng(0).standard_normal(len(x))
    direction *= (1 + np.linalg.norm(x)) / np.linalg.norm(direction)
    offsets = np.arange(_POINTS) - _POINTS // 2
    for spacing in _SPACINGS:
        values, gradients = zip(*(evaluate(x + spacing * offset * direction) for offset in offsets), strict=True)
        if np.count_nonzero(np.diff(values)) >= _POINTS - 2:
            found = np.array([_deviation(np.array(values)), _deviation(np.array(gradients))])
            return np.where(np.isnan(found), np.inf, found)
    return np.full(2, np.inf)


def _deviation(samples: np.ndarray) -> float:
    """The k-th difference of independent noise has C(2k, k) times its variance."""
    differences = np.diff(samples, _ORDER, axis=0)
    return float(np.linalg.norm(differences)) / math.sqrt(len(differences) * math.comb(2 * _ORDER, _ORDER))
