"""Steepest descent with a line search."""

from typing import Any

import numpy as np

from gdbench._core.ball import Ball, minimum
from gdbench._core.guarantee import Guarantee, Inequality
from gdbench._core.steps import Constants, Steps
from gdbench.guarantees.descent import gap_contraction

ARMIJO = {"initial_step": 1.0, "shrink": 0.5, "c": 1e-4}

kantorovich = gap_contraction(
    "kantorovich",
    lambda c: 4 * c.mu * c.beta / (c.mu + c.beta) ** 2,
    needs=("smooth", "strongly_convex", "minimum"),
    statement="gap_{k+1} ≤ ((κ − 1)/(κ + 1))²·gap_k",
    tight_on="diag(μ, β) from (1/μ, 1/β), at every step",
    source="Kantorovich; de Klerk, Glineur and Taylor",
)


def _orthogonal_gradients(s: Steps) -> Inequality:
    # ‖g_{k+1} − g_k‖² = ‖g_{k+1}‖² + ‖g_k‖² − 2 g_{k+1}·g_k. Noise turns the direction of the search, and
    # the slack of `after` covers that together with the search's stopping tolerance.
    inner = (s.after.grad_squared + s.before.grad_squared - s.grad_change_squared) / 2
    inner = inner.widened(s.before.grad_norm.value * s.after.grad_norm.error)
    return Inequality(abs(inner), 0.0, effect=s.before.grad_squared)


orthogonal_gradients = Guarantee(
    "orthogonal_gradients",
    _orthogonal_gradients,
    needs=("smooth", "strongly_convex"),
    statement="|g_{k+1}·g_k| ≤ 0",
    tight_on="every step",
)


def _setting(c: Constants, name: str) -> Any:
    return c.settings.get(name, ARMIJO[name])


def _shortest_step(s: Steps) -> Ball:
    """The least step that backtracking can accept."""
    return minimum(_setting(s, "initial_step"), 2 * _setting(s, "shrink") * (1 - _setting(s, "c")) / s.beta)


def _shortest_move(s: Steps, tried: Any = None) -> Ball:
    """Its length. Noise in f can make the search reject a good move, the more easily the shorter the one `tried`."""
    shortest = _shortest_step(s) * s.before.grad_norm
    room = (1 - _setting(s, "c")) * (shortest.value if tried is None else tried) * s.before.grad_norm.value
    return shortest.widened(shortest.value * np.fmin(1, s.decrease.error / room))


armijo_step = Guarantee(
    "armijo_step",
    lambda s: Inequality(_shortest_move(s, s.reached.move.value), s.after.move),
    needs=("smooth",),
    statement="min(η_0, 2t(1 − c)/β)·‖g_k‖ ≤ ‖x_{k+1} − x_k‖",
    tight_on="βx²/2, with η_0 just above 2(1 − c)/β",
)


def _armijo_decrease(s: Steps) -> list[Inequality]:
    slope = _setting(s, "c") * s.before.grad_norm
    return [
        Inequality(slope * s.after.move, s.decrease),
        Inequality(slope * _shortest_move(s), s.decrease),
    ]


armijo_decrease = Guarantee(
    "armijo_decrease",
    _armijo_decrease,
    needs=("smooth",),
    statement="c·η‖g_k‖² ≤ f_k − f_{k+1}, both for the step η taken and for η = min(η_0, 2t(1 − c)/β)",
    tight_on="βx²/2, with η_0 = 2(1 − c)/β",
    source="Armijo",
)
