"""The reference solve of a smooth convex function plus l1·‖x‖₁ within bounds."""

from collections.abc import Callable

import numpy as np

from gdbench.families.composite.active_set import descend
from gdbench.families.composite.certificate import is_certified
from gdbench.families.composite.first_order import accelerate
from gdbench.families.composite.objective import Iterate, Smooth, Sum
from gdbench.families.composite.separable import Separable
from gdbench.families.newton import Minimum

# Past this many variables, cheap steps that settle most of the signs and bounds repay their cost.
_WARM_START_DIM = 300
_WARM_START_STEPS = 40
_WARM_START_ROUNDS = 25
_SETTLED_SHARE = 0.95
# With so few free coordinates, Newton's steps are the cheaper.
_FEW_FREE = 200
_FIRST_ORDER_STEPS = 5000
# A subgradient this small, beside the square root of F, is left as it is.
_PRECISE = 1e-14

# A convex family's own way from a penalty to the flat minimiser of the sum and its value, or None.
Solver = Callable[[Separable], Minimum | None]


def minimise_sum(smooth: Smooth, penalty: Separable) -> Minimum | None:
    """The flat minimiser and the minimum, or None where there is none or it cannot be certified."""
    objective = Sum(smooth, penalty)
    with np.errstate(all="ignore"):  # A trial step may overflow, and is then rejected.
        point = objective.at(penalty.minimiser())
        start_value = point.value
        dim = len(point.x)
        if dim > _WARM_START_DIM:
            point = _warm_start(objective, point)
        point = descend(objective, point, start_value)
        is_precise = point.size <= _PRECISE**2 * abs(start_value)
        if dim > smooth.largest_block and not is_precise:
            point = accelerate(objective, point, _FIRST_ORDER_STEPS)
            point = descend(objective, point, start_value)
        if not is_certified(objective, point, start_value):
            return None
    return Minimum(point.x, point.value)


def _warm_start(objective: Sum, point: Iterate) -> Iterate:
    """Goes on while the free coordinates get fewer, since Newton's method fixes them only one at a time."""
    free_before = np.inf
    for _ in range(_WARM_START_ROUNDS):
        point = accelerate(objective, point, _WARM_START_STEPS)
        free = objective.is_free(point.x).sum()
        if free <= _FEW_FREE or free >= _SETTLED_SHARE * free_before:
            break
        free_before = free
    return point
