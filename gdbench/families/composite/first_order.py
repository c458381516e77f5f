"""FISTA with restarts, for problems with too many free coordinates for Newton's method."""

import numpy as np

from gdbench.families.composite.objective import Iterate, Sum
from gdbench.families.eigenvalues import EPS

# The estimate of the curvature is kept this far above the most that has been seen.
_CURVATURE_MARGIN = 1.2
# A step this many roundings long is the last.
_ROUNDINGS = 4


def accelerate(objective: Sum, point: Iterate, steps: int) -> Iterate:
    """Takes at most this many steps, in the units in which the Hessian's diagonal is at most 1."""
    smooth = objective.smooth
    units = np.sqrt(smooth.diagonal)
    curvature = 1.0
    age = 0  # Steps since the momentum was dropped.
    x = ahead = point.x
    _, gradient = smooth.value_and_grad(ahead)
    for _ in range(steps):
        lengths = 1 / (curvature * smooth.diagonal)
        new_x = objective.penalty.prox(ahead - lengths * gradient, lengths)
        descent = units * (new_x - ahead)
        if np.linalg.norm(descent) <= _ROUNDINGS * EPS * np.linalg.norm(units * new_x):
            return objective.at(new_x)
        if descent @ (units * (new_x - x)) < 0:
            age = 0
        new_ahead = new_x + age / (age + 3) * (new_x - x)
        _, new_gradient = smooth.value_and_grad(new_ahead)

        gradient_change = np.linalg.norm((new_gradient - gradient) / units)
        seen_curvature = float(gradient_change / np.linalg.norm(units * (new_ahead - ahead)))
        if seen_curvature > curvature:
            curvature = _CURVATURE_MARGIN * seen_curvature
            age = 0
            continue
        x, ahead, gradient = new_x, new_ahead, new_gradient
        age += 1
    return objective.at(x)
