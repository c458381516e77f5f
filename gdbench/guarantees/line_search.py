"""Steepest descent with a line search.

Armijo's search takes the first step η of η_0, t·η_0, t²·η_0, … with f(x − ηg) ≤ f(x) − c·η‖g‖².
"""

import numpy as np

from gdbench._core.ball import Ball, Numbers, minimum
from gdbench._core.guarantee import Guarantee, Inequality
from gdbench._core.point import PerStep
from gdbench._core.steps import Constants, Steps
from gdbench.guarantees.descent import gap_contraction

# The textbook values of η_0, t and c.
ARMIJO = {"initial_step": 1.0, "shrink": 0.5, "c": 1e-4}


def _kantorovich_share(c: Constants) -> Ball:
    """1 − ((κ − 1)/(κ + 1))², without cancellation.

    An exact search does at least as well as the step 2/(μ + β), for which `tight_contraction` has this factor.
    """
    return 4 * c.mu * c.beta / (c.mu + c.beta) ** 2


kantorovich = gap_contraction(
    "kantorovich",
    _kantorovich_share,
    needs=("smooth", "strongly_convex", "minimum"),
    statement="gap_{k+1} ≤ ((κ − 1)/(κ + 1))²·gap_k",
    tight_on="diag(μ, β) from (1/μ, 1/β), at every step",
    source="Kantorovich; de Klerk, Glineur and Taylor",
)


def _orthogonal_gradients(s: Steps) -> Inequality:
    """The derivative of f(x_k − ηg_k) in η is −g_{k+1}·g_k, and it is 0 at the best step."""
    # The product is not recorded, but ‖g_{k+1} − g_k‖² = ‖g_{k+1}‖² + ‖g_k‖² − 2·g_{k+1}·g_k.
    product = (s.after.grad_squared + s.before.grad_squared - s.grad_change_squared) / 2
    # An error in g_{k+1} changes the product by ‖g_k‖ times as much. Through the slack of `after`, that error covers
    # the noise that turns the direction of the search, and the search's stopping tolerance.
    product = product.widened(s.before.grad_norm.value * s.after.grad_norm.error)
    return Inequality(abs(product), 0.0, effect=s.before.grad_squared)


orthogonal_gradients = Guarantee(
    "orthogonal_gradients",
    _orthogonal_gradients,
    needs=("smooth", "strongly_convex"),
    statement="|g_{k+1}·g_k| ≤ 0",
    tight_on="every step",
    source="the first-order condition of an exact search",
)


def _setting(s: Steps, name: str) -> Numbers:
    return s.settings.get(name, ARMIJO[name])


def _shortest_step(s: Steps) -> Ball:
    """The least step that backtracking can accept.

    By the descent lemma, every η ≤ 2(1 − c)/β passes the test. So the search either accepts η_0, or shrinks by t a
    step that was longer than that.
    """
    after_shrinking = 2 * _setting(s, "shrink") * (1 - _setting(s, "c")) / s.beta
    return minimum(_setting(s, "initial_step"), after_shrinking)


def _shortest_move(s: Steps, tried: PerStep | None = None) -> Ball:
    """The length of the shortest step, allowing for noise in f that makes the search reject a good move.

    A move of length m passes with (1 − c)·m‖g‖ − βm²/2 to spare. So a noise δ in the decrease lowers the longest move
    that is sure to pass by the share δ/((1 − c)·m‖g‖). Here m is `tried`, or else the shortest move itself.
    """
    shortest = _shortest_step(s) * s.before.grad_norm
    if tried is None:
        tried = shortest.value
    room = (1 - _setting(s, "c")) * tried * s.before.grad_norm.value
    lost_share = np.fmin(1, s.decrease.error / room)
    return shortest.widened(shortest.value * lost_share)


def _armijo_step(s: Steps) -> Inequality:
    return Inequality(_shortest_move(s, tried=s.reached.move.value), s.after.move)


armijo_step = Guarantee(
    "armijo_step",
    _armijo_step,
    needs=("smooth",),
    statement="min(η_0, 2t(1 − c)/β)·‖g_k‖ ≤ ‖x_{k+1} − x_k‖",
    tight_on="βx²/2, with η_0 just above 2(1 − c)/β",
    source="the descent lemma, put into Armijo's test",
)


def _armijo_decrease(s: Steps) -> list[Inequality]:
    """The search's own test, with η‖g‖ as the length of the move. The second form follows from `armijo_step`."""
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
