"""What proofs add to `verify` for a linear method: its exact worst cases, and the functions that attain them."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, get_args

import numpy as np

from gdbench._core.guarantee import Guarantee
from gdbench._core.method import Method
from gdbench._core.outcomes import RATE_NAMES
from gdbench._core.point import Point
from gdbench._core.steps import Constants
from gdbench._runner.resolve import claims_of
from gdbench._verification.instances import SHORT_HORIZONS, Instance, Stage
from gdbench._verification.proofs.claim import ProvedGuarantee
from gdbench._verification.proofs.programme import Measure
from gdbench._verification.proofs.proof import Proof, prove
from gdbench._verification.proofs.question import Question
from gdbench._verification.proofs.recurrence import NoProof
from gdbench._verification.proofs.worst_function import CLOSE
from gdbench.guarantees import GUARANTEES

_CONDITION = 10.0
_LONGEST = max(SHORT_HORIZONS)


class WorstCases(NamedTuple):
    """`proved` is as in `Evidence`. The `stages` put its claims to the test on its worst functions."""

    proved: list[float] | str
    stages: list[Stage]


def worst_cases_of(grid: list[Method]) -> WorstCases:
    """For a grid of settings, the worst over its points."""
    instances = defaultdict(list)
    for point, method in enumerate(grid):
        asked = defaultdict(list)
        for claim in claims_of(method).guarantees:
            for question in _questions(claim):
                asked[question].append(claim)
        for question, claims in asked.items():
            with suppress(NoProof):
                proof = prove(method, **question._asdict())
                if any(_may_break(proof, claim) for claim in claims):
                    instances[question.steps].append(_instance(proof, point))
    return WorstCases(_proved(grid), [Stage(steps, each, starts=1) for steps, each in instances.items()])


def _may_break(proof: Proof, claim: Guarantee) -> bool:
    """A worst function takes seconds to compile, so it is not run where the bound already meets a catalogued rate."""
    if proof.bound is None:
        return False
    if GUARANTEES.get(claim.name) is not claim or claim.rate is None:
        return True
    question = proof.question
    setup = question.setup(proof.method, question.grid(proof.method)[0])
    rates = [setup.settings[name] for name in ("step", *RATE_NAMES) if isinstance(setup.settings.get(name), float)]
    settings = {}
    if rates and not claims_of(proof.method).at_textbook_settings:
        settings["step"] = np.array(rates[0])
    zeros = dict.fromkeys(("value_error", "grad_error", "dd", "rd"), np.zeros(()))
    start = Point(setup.facts, zeros | {"value": np.array(proof.start_gap), "rr": np.ones(())})
    rate = claim.rate(Constants(setup.facts, settings, question.steps), start, np.array(question.steps))
    return bool(proof.bound > (1 + CLOSE) * rate)


def _proved(grid: list[Method]) -> list[float] | str:
    worst = []
    for steps in SHORT_HORIZONS:
        try:
            bounds = [prove(method, steps=steps).bound for method in grid]
        except NoProof as refusal:
            return refusal.cause
        if None in bounds:
            return f"no bound for {steps} steps passed the exact check"
        worst.append(max(filter(None, bounds)))
    return worst


def _questions(claim: Guarantee) -> list[Question]:
    """The worst cases that might break a claim. Nothing tells what a user's own is about, so it gets more of them."""
    if isinstance(claim, ProvedGuarantee):
        return [claim.question]
    condition = _CONDITION if {"strongly_convex", "pl"} & set(claim.needs) else None
    if GUARANTEES.get(claim.name) is claim:
        return [
            Question(steps, condition, "gap")
            for steps in SHORT_HORIZONS
            if claim.rate and "quadratic" not in claim.needs
        ]
    others = [Question(steps, condition, measure) for steps in SHORT_HORIZONS for measure in get_args(Measure)]
    return [*(Question(steps, condition, "gap") for steps in range(1, _LONGEST + 1)), *others]


def _instance(proof: Proof, point: int) -> Instance:
    # Padded to one size, they share their compiled programs.
    problem = next(proof.candidates(least_points=_LONGEST + 1))
    if point:
        problem = replace(problem, name=f"{problem.name} #{point + 1}")
    arguments = ", ".join(f"{name}={value!r}" for name, value in proof.question._asdict().items())
    return Instance(problem, "", {}, None, code=f"gb.prove(method, {arguments}).problem")
