"""`gb.prove`, and the `Proof` that it returns."""

import dataclasses
import functools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field

from gdbench._core.guarantee import Guarantee
from gdbench._core.method import Method
from gdbench._core.problem import Problem
from gdbench._core.settings_text import describe
from gdbench._report.text import aligned
from gdbench._runner.api import run
from gdbench._runner.resolve import as_method, at_textbook_step
from gdbench._support.blas import one_blas_thread
from gdbench._support.validation import Count, Real, validated
from gdbench._tracing.fingerprint import fingerprint
from gdbench._verification.proofs.certificate import Certificate, certified
from gdbench._verification.proofs.claim import as_guarantee
from gdbench._verification.proofs.page import Contents, write_proof
from gdbench._verification.proofs.programme import Measure, Programme, Solution
from gdbench._verification.proofs.question import Question
from gdbench._verification.proofs.recurrence import OTHER_LAYOUTS, NoProof, Recurrence, read
from gdbench._verification.proofs.worst_function import CLOSE, worst_functions
from gdbench.errors import InputError, for_console, printable_lines

# The solver's time grows as the fifth power of the number of points.
MAX_STEPS = 64
# Curves have every step up to this one, and then a few.
_EVERY_STEP = 16
_NO_BOUND = "no certificate passed the exact check, so there is no bound"
_MONITORS = {"distance": lambda x, _: x @ x, "first": lambda x, _: x[0], "second": lambda x, _: x[1]}


class _Attempt(NamedTuple):
    attained: float
    problem: Problem
    path: pd.DataFrame


@validated
def prove(
    method: Any,
    steps: Count = 15,
    *,
    condition: Annotated[Real, Field(gt=1)] | None = None,
    measure: Measure = "gap",
) -> Proof:
    """The exact worst case of a linear method, over all functions with β = 1 and all starts within 1 of x*.

    Args:
        method: Anything that `gb.run` takes as a method, at one point of its settings. With no learning rate it gets 1.
        steps: How many it takes, up to 64.
        condition: β/μ, for strongly convex functions. None means all convex ones.
        measure: "gap" is f − f*, "gradient" is ‖g‖², and "distance" is ‖x − x*‖², each after the last step.

    >>> import gdbench as gb
    >>> round(gb.prove("gd", steps=2).bound, 5)  # 1/(4N + 2)
    0.1
    """
    if steps > MAX_STEPS:
        raise InputError(f"steps = {steps} is more than can be proved: the limit is {MAX_STEPS}.")
    resolved = as_method(method)
    if resolved.lacks_rate:
        resolved = at_textbook_step(resolved)
    try:
        return Proof(resolved, Question(steps, condition, measure))
    except NoProof as refusal:
        raise NoProof(refusal.cause, resolved.name or resolved.label) from refusal.__cause__


def _recurrence(method: Method, question: Question) -> Recurrence:
    if method.tuned:
        raise NoProof(f"{method.searched[0]} is left to tuning. Give it a value")
    settings, *others = question.grid(method)
    if others:
        raise NoProof("it has a grid of settings. Give each one value")
    elsewhere = [question.setup(method, question.grid(method, layout.dim)[0]) for layout in OTHER_LAYOUTS]
    return read(question.setup(method, settings), question.steps, elsewhere)


class Proof:
    """What `gb.prove` returns. All but `bound` and `certificate` are worked out when they are first read.

    Attributes:
        bound: No function of the class does worse. None if no certificate passed the check.
        certificate: The multipliers that prove it, as fractions.
    """

    def __init__(self, method: Method, question: Question) -> None:
        self.method = method
        self.question = question
        self.name = method.name or method.label
        self._recurrence = _recurrence(method, question)
        self.programme = self._programme(question.steps)
        if len(self.programme.steps) > MAX_STEPS + 1:
            raise NoProof(f"it takes {len(self.programme.steps) - 1} gradients, and the limit is {MAX_STEPS}")
        self._solution, self.certificate = _solved(self.programme)
        self.bound = None if self.certificate is None else self.certificate.bound

    def _programme(self, step: int) -> Programme:
        return Programme(*self._recurrence.up_to(step), self.question.mu, self.question.measure)

    @property
    def start_gap(self) -> float:
        """f − f* at the start of the worst case."""
        assert self._solution is not None
        return float(self._solution.values[0] + self.question.mu / 2)

    def candidates(self, least_points: int = 0) -> Iterator[Problem]:
        """For the worst function, the likeliest first."""
        if self._solution is None:
            raise InputError(f"The solver found no worst case of {self.name}.")
        steps, condition, measure = self.question
        conditioned = "" if condition is None else f", condition={condition:g}"
        name = f"worst_{measure}({self.name}, steps={steps}{conditioned})"
        return worst_functions(self.programme, self._solution, name, least_points)

    def _tried_on(self, problem: Problem) -> _Attempt:
        monitored = dataclasses.replace(problem, monitors=_MONITORS)
        results = run(monitored, self.method, steps=self.question.steps, tolerance=0)
        (outcome,) = results.runs.itertuples()
        if outcome.steps != self.question.steps:
            raise InputError(f"{self.name} did not finish on its worst function: {outcome.reason}.")
        steps = results.steps.assign(gradient=results.steps["grad_norm"] ** 2)
        path = steps.assign(measure=steps[self.question.measure])[["step", "measure", "first", "second"]]
        return _Attempt(float(path["measure"].iloc[-1]), problem, path)

    @functools.cached_property
    def _worst(self) -> _Attempt:
        attempts = []
        for problem in self.candidates():
            attempts.append(self._tried_on(problem))
            if attempts[-1].attained >= (1 - CLOSE) * (self.bound or 0):
                break
        return max(attempts, key=lambda attempt: attempt.attained)

    @property
    def problem(self) -> Problem:
        """A function of the class, and a start, on which it does that badly."""
        return self._worst.problem

    @property
    def path(self) -> pd.DataFrame:
        """The real code's run on `problem`: each `step`, the `measure` there, and the first two coordinates."""
        return self._worst.path

    @property
    def attained(self) -> float:
        """What the real code reached on `problem`."""
        return self._worst.attained

    @functools.cached_property
    def bounds(self) -> dict[int, float]:
        """The bounds on its iterates on the way, by step: each of the first 16, and then a few."""
        certificates = {k: _solved(self._programme(k))[1] for k in _rungs(self.question.steps)}
        return {k: certificate.bound for k, certificate in certificates.items() if certificate is not None}

    @functools.cached_property
    def guarantee(self) -> Guarantee:
        """`bounds` as a claim, at any β and R, for the method with its steps divided by β."""
        if self.bound is None:
            raise InputError(f"{self.name} has no guarantee: {_NO_BOUND}.")
        # Two proofs that differ in any way must not share a name, since claims are told apart by theirs.
        digest = fingerprint(self._recurrence.iterates.round(12), self.question)[:6]
        return as_guarantee(f"proved_{self.question.measure}_{digest}", self.question, self._recurrence, self.bounds)

    def of(self, method: Any, steps: int | None = None) -> Proof:
        """The same question of another method, or for another number of steps."""
        return prove(method, **self.question._replace(steps=steps or self.question.steps)._asdict())

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Writes a page with the bound against the number of steps, and the path on the worst function."""
        baselines = {"gd": "gd", "ogm": "ogm"}
        label = self.title if self.name in baselines else self.name
        methods = {label: self.method} | baselines
        rows = [
            (name, k, self.of(each, k).bound) for name, each in methods.items() for k in _rungs(self.question.steps)
        ]
        bounds = pd.DataFrame(rows, columns=["method", "step", "bound"]).dropna()
        return write_proof(Contents(self.title, label, self.question, self.bound, bounds, self.path), Path(path))

    @property
    def title(self) -> str:
        settings = json.loads(describe(self.question.grid(self.method)[0]))
        arguments = ", ".join(f"{name}={value}" for name, value in settings.items())
        return f"{self.name}({arguments})" if arguments else self.name

    def __repr__(self) -> str:
        if self.bound is None:
            return for_console(printable_lines(f"{self.title}: {_NO_BOUND} on {self.question.subject}."))
        bounds = {name: self.of(name).bound or np.nan for name in ("gd", "ogm")}
        rows = dict.fromkeys([(self.name, self.bound), *bounds.items()])
        lines = [
            f"{self.title}: the worst {self.question.subject}.",
            "",
            aligned(pd.DataFrame(list(rows), columns=["method", "bound"])),
            "",
            f"Each was checked in exact arithmetic. On its worst function the real code reached {self.attained:.6g}.",
        ]
        return for_console(printable_lines("\n".join(lines)))


def _rungs(steps: int) -> list[int]:
    later = np.geomspace(_EVERY_STEP, MAX_STEPS, 7).round().astype(int).tolist()
    return [*(k for k in (*range(1, _EVERY_STEP), *later) if k < steps), steps]


def _solved(programme: Programme) -> tuple[Solution | None, Certificate | None]:
    rows = tuple(map(tuple, programme.steps.tolist()))
    return _solved_once(rows, programme.last, programme.mu, programme.measure)


@functools.lru_cache(128)
def _solved_once(rows: Any, last: int, mu: float, measure: Measure) -> tuple[Solution | None, Certificate | None]:
    with one_blas_thread():
        return certified(Programme(np.array(rows), last, mu, measure))
