"""Checks in exact arithmetic that multipliers prove a bound. Nothing that the solver says is believed.

Multiply each pair's inequality by λ_ij ≥ 0 and ‖x₀‖² ≤ 1 by t, and add them up. If the φ terms cancel those of the
measure, what is left says that measure ≤ t − ⟨S, G⟩, for the Gram matrix G. So t is a bound if S is semidefinite.
"""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from jaxtyping import Shaped

from gdbench._verification.proofs.programme import Programme, Solution, objective

Exact = Shaped[np.ndarray, "*shape"]  # Of `Fraction`s.

# The relative margins with which to solve, in turn. The bound ends up above the worst case by up to N times as much.
_MARGINS = (3e-7, 3e-7, 2e-6, 1e-5, 1e-4)
# A programme of this few points is solved accurately enough for a finer margin, which is tried first.
_FEW_POINTS = 16
_FINE_MARGIN = 3e-8
_TIGHT = 5e-5

_exact = np.frompyfunc(Fraction, 1, 1)


class Certificate(NamedTuple):
    """The λ_ij, with x* as the last point, and t."""

    pairs: Exact
    bound: float


def _integers(numbers: Exact) -> tuple[np.ndarray, int]:
    """Their numerators over one denominator. Products of integers are far quicker than those of fractions."""
    denominator = math.lcm(*{number.denominator for number in numbers.flat})
    numerator = np.frompyfunc(lambda number: number.numerator * (denominator // number.denominator), 1, 1)
    return numerator(numbers), denominator


def _product(a: Exact, b: Exact) -> Exact:
    left, left_denominator = _integers(a)
    right, right_denominator = _integers(b)
    return (left @ right) * Fraction(1, left_denominator * right_denominator)


def _positions(programme: Programme) -> Exact:
    """`programme.positions`, with no rounding."""
    steps = _exact(programme.steps)
    direct = np.column_stack([np.ones(len(steps), int), -steps])
    feedback, divisor = _integers(Fraction(programme.mu) * steps)
    x, denominator = _integers(direct)
    # Each point divides once more than those before it, so with this factor every division comes out even.
    room = divisor ** len(steps)
    x = x * room
    for i in range(1, len(x)):
        x[i] -= feedback[i, :i] @ x[:i] // divisor
    return np.vstack([x, 0 * x[:1]]) * Fraction(1, denominator * room)


def _imbalance(programme: Programme, pairs: Exact) -> Exact:
    """The coefficient of each φ_i that the sum fails to cancel."""
    imbalance = pairs.sum(axis=0) - pairs.sum(axis=1)
    imbalance[programme.last] -= programme.measure == "gap"
    return imbalance[:-1]


def rounded(programme: Programme, solution: Solution) -> Certificate:
    """The solver's multipliers as fractions. Those of the pairs with x* are raised until the φ terms cancel."""
    pairs = _exact(np.maximum(solution.pairs, 0))
    imbalance = _imbalance(programme, pairs)
    pairs[:-1, -1] += np.maximum(imbalance, 0)
    pairs[-1, :-1] += np.maximum(-imbalance, 0)
    return Certificate(pairs, solution.start)


def is_valid(programme: Programme, certificate: Certificate) -> bool:
    pairs = certificate.pairs
    if (pairs < 0).any() or certificate.bound < 0 or _imbalance(programme, pairs).any():
        return False
    mu = Fraction(programme.mu)
    x = _positions(programme)
    incoming = np.diag(pairs.sum(axis=0))
    outgoing = np.diag(pairs.sum(axis=1))
    slack = np.zeros_like(pairs)
    # q_j is the basis vector j + 1, and x* has none.
    slack[1:] = _product(pairs.T - incoming, x)[:-1]
    slack[1:, 1:] += (incoming + outgoing - pairs - pairs.T)[:-1, :-1] / (2 * (1 - mu))
    slack[0, 0] += Fraction(certificate.bound)
    _, form = objective(programme.measure, mu, x[programme.last], _exact(programme.gradients[programme.last]))
    return _is_semidefinite((slack + slack.T) / 2 - form)


def _is_semidefinite(matrix: Exact) -> bool:
    """True only if it is LLᵀ plus a diagonally dominant matrix. Floats find L, and fractions check it."""
    guess = matrix.astype(float)
    if not (np.diag(guess) > 0).all():
        return False
    unit = 2.0 ** -np.round(np.log2(np.diag(guess)) / 2)
    units = np.outer(unit, unit)
    eigenvalues, eigenvectors = np.linalg.eigh(guess * units)
    factor = _exact(eigenvectors * np.sqrt(np.maximum(eigenvalues - eigenvalues[0] / 2, 0)))
    rest = matrix * _exact(units) - _product(factor, factor.T)
    return bool((2 * rest.diagonal() >= np.abs(rest).sum(axis=1)).all())


def certified(programme: Programme) -> tuple[Solution | None, Certificate | None]:
    """The worst case that the solver found, and the best certificate that passed the check."""
    best: tuple[Solution | None, Certificate | None] = (None, None)
    with np.errstate(all="ignore"):
        scales = programme.first_scales()
        finer = [_FINE_MARGIN] if len(programme.steps) <= _FEW_POINTS else []
        for margin in (*finer, *_MARGINS):
            if not all(np.all((size > 1e-140) & (size < 1e140)) for size in map(np.asarray, scales)):
                break
            solution = programme.solve(scales, margin)
            if not all(np.isfinite(part).all() for part in solution):
                continue
            certificate = rounded(programme, solution)
            if best[1] is not None and certificate.bound >= best[1].bound:
                break
            if is_valid(programme, certificate):
                best = solution, certificate
                if certificate.bound <= solution.reached * (1 + _TIGHT):
                    break
            elif best[0] is None:
                best = solution, None
            scales = scales.fitted_to(solution)
    return best
