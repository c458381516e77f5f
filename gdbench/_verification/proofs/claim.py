"""Proved bounds as a guarantee. Dividing f by β and x by R brings any problem to the class that was proved."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from gdbench._core.ball import Ball
from gdbench._core.facts import Facts
from gdbench._core.guarantee import Condition, Guarantee, Inequality
from gdbench._core.layout import Layout
from gdbench._core.method import Method
from gdbench._core.point import Point
from gdbench._core.settings import Settings, per_problem
from gdbench._core.steps import Constants, Steps
from gdbench._verification.proofs.question import Question
from gdbench._verification.proofs.recurrence import SAME, NoProof, Recurrence, read

# Each measure is a power of β times R² times the bound.
_POWERS = {"gap": 1, "gradient": 2, "distance": 0}
_STATEMENTS = {"gap": "gap_k ≤ c_k·βR²", "gradient": "‖g_k‖² ≤ c_k·β²R²", "distance": "‖x_k − x*‖² ≤ c_k·R²"}
_ROUNDED = 1 + 1e-12


@dataclass(frozen=True, eq=False, kw_only=True)
class ProvedGuarantee(Guarantee):
    """It remembers its class of functions and its horizon, so that `verify` can try it there."""

    question: Question


def _covers(
    question: Question,
    proved: Recurrence,
    method: Method,
    settings: Settings,
    facts: Facts,
    layout: Layout,
    horizon: int,
) -> bool:
    """False for the proved method itself where it takes other steps, as it does at a rate that ignores β.

    Any other method that makes the claim is simply held to it.
    """
    rules = {name for name, value in method.settings.items() if isinstance(value, per_problem)}
    try:
        in_class = question.setup(method, settings | {name: question.grid(method)[0][name] for name in rules})
        if read(in_class, question.steps).scale_from(proved) is None:
            return True
    except NoProof:
        return True
    as_run = in_class._replace(settings=settings, facts=facts, horizon=horizon)
    try:
        return proved.is_followed(as_run, layout, min(horizon, question.steps))
    except NoProof:
        return False


def as_guarantee(name: str, question: Question, recurrence: Recurrence, bounds: Mapping[int, float]) -> Guarantee:
    """`bounds` are by step."""
    table = np.array([bounds.get(k, np.nan) for k in range(question.steps + 2)])
    # An error in one iterate acts as one in the gradients before it, which the later steps multiply by at most this.
    reach = max(np.abs(recurrence.iterates).sum(axis=1).max(), 1)

    def bound(c: Constants, start: Point, k: np.ndarray) -> Ball:
        constant = table[np.minimum(k, len(table) - 1).astype(int)]
        return c.beta ** _POWERS[question.measure] * start.distance**2 * Ball(constant, constant * k * SAME)

    def check(s: Steps) -> Inequality:
        point = s.drifted(reach)
        measures = {"gap": point.gap, "gradient": point.grad_squared, "distance": point.distance**2}
        return Inequality(measures[question.measure], bound(s, s.start, s.k), where=np.isin(s.k, list(bounds)))

    def applies(c: Constants) -> np.ndarray:
        return c.settings[name] & (c.kappa <= (question.condition or np.inf) * _ROUNDED)

    needs = ("smooth", "convex" if question.condition is None else "strongly_convex", "minimiser", "minimum")
    conditioned = "" if question.condition is None else f"beta/mu <= {question.condition:g}, and "
    return ProvedGuarantee(
        name,
        check,
        needs=needs,
        when=Condition(f"{conditioned}the steps that were proved, divided by beta", applies),
        statement=f"{_STATEMENTS[question.measure]} up to k = {question.steps}, where it has c = {table[-2]:.6g}",
        tight_on="the proof's worst function",
        source="a performance-estimation certificate, checked in exact arithmetic",
        rate=(lambda c, start, k: bound(c, start, k).value) if question.measure == "gap" else None,
        covers=partial(_covers, question, recurrence),
        question=question,
    )
