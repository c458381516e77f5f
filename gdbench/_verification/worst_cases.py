"""What proofs add to `verify` for a linear method: its exact worst cases, and the functions that attain them."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, get_args

from gdbench._core.guarantee import Guarantee
from gdbench._core.method import Method
from gdbench._runner.resolve import claims_of
from gdbench._verification.instances import SHORT_HORIZONS, Instance, Stage
from gdbench._verification.proofs.claim import ProvedGuarantee
from gdbench._verification.proofs.programme import Measure
from gdbench._verification.proofs.proof import Proof, prove
from gdbench._verification.proofs.question import Question
from gdbench._verification.proofs.recurrence import NoProof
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
        claims = () if method.built_in and _are_catalogued(method) else claims_of(method).guarantees
        for question in dict.fromkeys(question for claim in claims for question in _questions(claim)):
            with suppress(NoProof):
                proof = prove(method, **question._asdict())
                if proof.bound is not None:
                    instances[question.steps].append(_instance(proof, point))
    return WorstCases(_proved(grid), [Stage(steps, each, starts=1) for steps, each in instances.items()])


def _are_catalogued(method: Method) -> bool:
    """Whether it makes only the claims of the built-in method that it is, whose theorems are known."""
    return set(claims_of(method).guarantees) <= set(claims_of(replace(method, claims=method.label)).guarantees)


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
        return [Question(steps, condition, "gap") for steps in SHORT_HORIZONS if claim.rate]
    others = [Question(steps, condition, measure) for steps in SHORT_HORIZONS for measure in get_args(Measure)]
    return [*(Question(steps, condition, "gap") for steps in range(1, _LONGEST + 1)), *others]


def _instance(proof: Proof, point: int) -> Instance:
    # Padded to one size, they share their compiled programs.
    problem = next(proof.candidates(least_points=_LONGEST + 1))
    if point:
        problem = replace(problem, name=f"{problem.name} #{point + 1}")
    arguments = ", ".join(f"{name}={value!r}" for name, value in proof.question._asdict().items())
    return Instance(problem, "", {}, None, code=f"gb.prove(method, {arguments}).problem")
