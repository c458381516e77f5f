"""Damped Newton steps on the coordinates that are free to move, which put the others exactly on a bound or on 0."""

import numpy as np

from gdbench.families.composite.objective import Block, Indices, Iterate, Sum
from gdbench.families.composite.separable import Intervals, Vector
from gdbench.families.eigenvalues import EPS

_STEPS = 300
# The damping keeps steps finite where the Hessian is singular, as it is with more free weights than rows.
_FIRST_DAMPING = 1e-3
_LEAST_DAMPING = 1e-13
_DAMPING_FACTOR = 30
# Each step frees at most this many coordinates, or half as many as are free already if that is more.
_FEWEST_FREED = 20
# Rounding can hide a fall of this share of F's size. The subgradient then measures progress.
_HIDDEN_FALL = 1e-13
_FRUITLESS_STEPS = 4
_HALVINGS = 50
_SMALL_BLOCK = 48


def descend(objective: Sum, point: Iterate, start_value: float) -> Iterate:
    """Steps until the subgradient is all rounding, or no step helps, or too many coordinates are free."""
    best = point
    damping = _FIRST_DAMPING
    fruitless_steps = 0
    for _ in range(_STEPS):
        scale = max(abs(start_value), abs(point.value))
        if point.size <= EPS**2 * abs(point.value) or fruitless_steps == _FRUITLESS_STEPS:
            break
        chosen = _working_set(objective, point)
        if len(chosen) > objective.smooth.largest_block:
            break
        try:
            target = _newton_target(objective, point, chosen, damping)
        except np.linalg.LinAlgError:
            damping *= _DAMPING_FACTOR**2
            continue
        rounding = _HIDDEN_FALL * scale
        accepted = _backtrack(objective, point, target, rounding)
        if accepted is None:
            break
        point, length = accepted
        if length == 1:
            damping = max(damping / _DAMPING_FACTOR, _LEAST_DAMPING)
        else:
            damping /= length

        has_fallen = point.value < best.value - rounding
        if has_fallen or point.size < best.size / 2:
            best = point
            fruitless_steps = 0
        else:
            fruitless_steps += 1
    return best


def _working_set(objective: Sum, point: Iterate) -> Indices:
    """The free coordinates, and those that pull hardest away from a bound or from 0."""
    is_free = objective.is_free(point.x)
    free = np.flatnonzero(is_free)
    pulling = np.flatnonzero(~is_free & (point.subgradient != 0))
    pulls = point.subgradient[pulling] ** 2 / objective.smooth.diagonal[pulling]
    count = max(_FEWEST_FREED, len(free) // 2)
    freed = pulling[np.argsort(-pulls)[:count]]
    return np.concatenate([free, freed])


def _newton_target(objective: Sum, point: Iterate, chosen: Indices, damping: float) -> Vector:
    """Where the quadratic model leads while each coordinate stays on one linear piece of the penalty."""
    damped = objective.scaled_hessian(point.x, chosen) + damping * np.eye(len(chosen))
    units = np.sqrt(objective.smooth.diagonal[chosen])
    root = _lower_inverse(np.linalg.cholesky(damped)).T / units[:, None]
    low, high = objective.penalty.pieces(point.x, -point.subgradient)
    pieces = Intervals(low[chosen], high[chosen])
    target = point.x.copy()
    target[chosen] = _follow_path(point.x[chosen], point.subgradient[chosen], root, pieces)
    return target


def _lower_inverse(lower: Block) -> Block:
    """By halves, which takes a quarter of the work of NumPy's general inverse. SciPy's is slow to import."""
    if len(lower) <= _SMALL_BLOCK:
        return np.linalg.inv(lower)
    half = len(lower) // 2
    top = _lower_inverse(lower[:half, :half])
    bottom = _lower_inverse(lower[half:, half:])
    inverse = np.zeros_like(lower)
    inverse[:half, :half] = top
    inverse[half:, half:] = bottom
    inverse[half:, :half] = -bottom @ (lower[half:, :half] @ top)
    return inverse


def _follow_path(x: Vector, gradient: Vector, root: Block, pieces: Intervals) -> Vector:
    """Heads for the minimiser of a quadratic, and fixes each coordinate that meets the end of its interval.

    The inverse Hessian is root·rootᵀ, so the Newton step is root·z with z = −rootᵀ·gradient. Fixing coordinate j
    projects z off row j of `root`, which saves factorising again.
    """
    whitened = -gradient @ root
    fixed_rows = np.empty_like(root)  # An orthonormal basis of the fixed coordinates' rows.
    is_fixed = np.zeros(len(x), bool)
    for count in range(len(x)):
        step = root @ whitened
        step[is_fixed] = 0.0
        ends = np.where(step > 0, pieces.high, pieces.low)
        shares = np.where(step == 0, np.inf, (ends - x) / step)
        first = shares.argmin()
        share = min(shares[first], 1.0)
        x = np.clip(x + share * step, *pieces)
        if not shares[first] <= 1:
            break
        x[first] = ends[first]
        is_fixed[first] = True

        basis = fixed_rows[:count]
        row = root[first]
        for _ in range(2):  # Gram-Schmidt needs a second pass to stay orthogonal.
            row = row - (basis @ row) @ basis
        row = row / np.linalg.norm(row)
        fixed_rows[count] = row
        whitened = (1 - share) * (whitened - (row @ whitened) * row)
    return x


def _backtrack(objective: Sum, point: Iterate, target: Vector, rounding: float) -> tuple[Iterate, float] | None:
    """Halves the step until F falls enough. Gives the point reached and the share of the step that was taken."""
    step = target - point.x
    promised_fall = -float(point.subgradient @ step)
    for length in 0.5 ** np.arange(_HALVINGS):
        trial = objective.at(target)
        if trial.value <= point.value - length * promised_fall / 10 + rounding:
            return trial, length
        target = point.x + length / 2 * step
    return None
