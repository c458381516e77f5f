"""Adds up one guarantee's verdicts over the chunks of a batch, and gives its rows of the checks table."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from gdbench._core.blame import ConstantErrors
from gdbench._core.guarantee import MARGIN, Guarantee, Judgement, judge
from gdbench._core.outcomes import CheckKind, Verdict
from gdbench._core.records import CheckBlock
from gdbench._core.steps import Constants, Steps

NOT_REFUTED = "not refuted along this path, which does not confirm the constants"
# A failure on an estimated constant counts against `ok` once it exceeds this share of what was promised.
_GROSS = 1e-3
# The error that is supposed in the constants, to find how a violation depends on it.
_SUPPOSED = 1e-3

RunNumbers = Int[np.ndarray, " runs"]
StepFlags = Bool[np.ndarray, "runs steps"]


class _FirstViolation(NamedTuple):
    """For each run: the step, both sides, their allowance, and what an audit saw. NaN until there is one."""

    step: Float[np.ndarray, " runs"]
    left: Float[np.ndarray, " runs"]
    right: Float[np.ndarray, " runs"]
    allowance: Float[np.ndarray, " runs"]
    seen: Float[np.ndarray, " runs"]


def _count(flags: StepFlags) -> Int[np.ndarray, " runs"]:
    return np.add.reduce(flags.view(np.uint8), axis=1, dtype=np.uint32)  # Twice as fast as `count_nonzero`.


class VerdictCounts:
    """`applies` marks the runs that meet the guarantee's hypotheses. `held`, `violated` and `checked` count steps."""

    def __init__(self, guarantee: Guarantee, constants: Constants, runs: int) -> None:
        facts = constants.facts
        self.guarantee = guarantee
        self.kind = CheckKind.AUDIT if guarantee.is_audit else CheckKind.CLAIM
        needs = guarantee.needs if guarantee.composite else ("no_penalty", *guarantee.needs)
        if self.kind == CheckKind.CLAIM:
            needs = (*needs, "exact_gradients")
        self._why_not = facts.lacks(needs)
        self.applies = np.full(runs, self._why_not is None)
        if self._why_not is None and guarantee.when is not None:
            words, condition = guarantee.when
            self._why_not = f"needs {words}"
            self.applies &= np.broadcast_to(condition(constants), (runs, 1))[:, 0]
        self._factor: Float[np.ndarray, "runs 1"] | float = np.nan
        if guarantee.factor is not None and self.applies.any():
            self._factor = guarantee.factor(constants)
        self._constants = facts.constants(guarantee.needs)
        self._step_size = np.broadcast_to(constants.step, (runs, 1))[:, 0]
        self._estimate = facts.estimate_among(self._constants)
        self.held = np.zeros(runs, np.int64)
        self.violated = np.zeros(runs, np.int64)
        self.checked = np.zeros(runs, np.int64)
        self._tightness = np.zeros(runs)
        self._gross = np.zeros(runs, bool)
        self._errors = ConstantErrors(np.zeros(runs), np.zeros(runs))
        self._first = _FirstViolation(*np.full((len(_FirstViolation._fields), runs), np.nan))

    def add(
        self, runs: RunNumbers, steps: Steps, judgements: list[Judgement], valid: StepFlags, broken: StepFlags
    ) -> None:
        """`broken` marks steps to an iterate that is not finite, which violate any claim."""
        active = valid
        if not self.applies.all():
            active = valid & self.applies[runs, None]
        lost: np.ndarray = np.zeros(active.shape, bool)
        if self.kind == CheckKind.CLAIM:
            lost = active & broken
        checked = violated = not_held = lost
        for judgement in judgements:
            covered = active if judgement.where is True else active & judgement.where
            held = judgement.held & covered
            failed = judgement.violated & covered
            checked = checked | covered
            violated = violated | failed
            not_held = not_held | (covered & ~held)
            tightest = judgement.tightness(held | failed).max(axis=1, initial=0)
            self._tightness[runs] = np.fmax(self._tightness[runs], tightest)
        self.checked[runs] += _count(checked)
        self.held[runs] += _count(checked & ~not_held)
        if violated.any():
            self.violated[runs] += _count(violated)
            self._note_first(runs, steps, judgements, violated)
            self._note_sizes(runs, steps, judgements, active, _count(lost) > 0)

    def add_clear(self, runs: RunNumbers, checked: np.ndarray, held: np.ndarray, tightness: np.ndarray) -> None:
        """Counts steps that were judged elsewhere, and of which none is violated."""
        self.checked[runs] += checked
        self.held[runs] += held
        self._tightness[runs] = np.fmax(self._tightness[runs], tightness)

    def _note_first(self, runs: RunNumbers, steps: Steps, judgements: list[Judgement], violated: StepFlags) -> None:
        first = self._first
        rows = np.flatnonzero(violated.any(axis=1) & np.isnan(first.step[runs]))
        places = rows, violated[rows].argmax(axis=1)
        first.step[runs[rows]] = np.broadcast_to(steps.k, violated.shape)[places] - 1
        for judgement in reversed(judgements):  # Of several that fail, the first is reported.
            failed = (judgement.violated & judgement.where)[places]
            failing_runs = runs[rows[failed]]
            first.left[failing_runs] = judgement.left[places][failed]
            first.right[failing_runs] = judgement.right[places][failed]
            first.allowance[failing_runs] = judgement.allowance[places][failed]
        if self.guarantee.seen is not None:
            _, observe = self.guarantee.seen
            first.seen[runs[rows]] = observe(steps)[places]

    def _note_sizes(
        self,
        runs: RunNumbers,
        steps: Steps,
        judgements: list[Judgement],
        active: StepFlags,
        lost: Bool[np.ndarray, " runs"],
    ) -> None:
        """Notes whether the violations are gross, and how wrong the constants would have to be to cause them."""
        failures = [judgement.violated & judgement.where & active for judgement in judgements]
        self._gross[runs] |= lost
        for judgement, failed in zip(judgements, failures, strict=True):
            far_beyond = judgement.excess > judgement.allowance + _GROSS * np.abs(judgement.effect)
            self._gross[runs] |= (far_beyond & failed).any(axis=1)

        def raise_to_needed(errors: Float[np.ndarray, " all_runs"], supposed: Steps, amount: float) -> None:
            largest = np.where(lost, np.inf, errors[runs])
            loosened = judge(self.guarantee, supposed, active.shape)
            for plain, loose, failed in zip(judgements, loosened, failures, strict=True):
                needed = amount * self._multiple_needed(plain, loose)
                largest = np.maximum(largest, needed.max(axis=1, where=failed, initial=0))
            errors[runs] = largest

        # A method that was handed a wrong constant takes steps that the theorem may not cover.
        step_error = 0.0 if self.guarantee.any_step else _SUPPOSED
        raise_to_needed(self._errors.curvature_error, steps.supposing(_SUPPOSED, step_error), _SUPPOSED)
        if "f_star" in self._constants:
            amount = _SUPPOSED * float(np.abs(steps.start.gap.value).max())
            raise_to_needed(self._errors.f_star_error, steps.supposing(f_star_error=amount), amount)

    def _multiple_needed(self, plain: Judgement, loose: Judgement) -> Float[np.ndarray, "runs steps"]:
        """How many times the supposed error would cover the excess. Every doubt goes in the method's favour."""
        covered = (loose.allowance - plain.allowance) / MARGIN
        if self.kind == CheckKind.AUDIT:
            return np.where(covered > 0, (plain.excess + plain.allowance) / covered, np.inf)
        return np.where(covered > 0, (plain.excess - plain.allowance) / covered, 0)

    def _failure(self, run: int) -> str:
        step = int(self._first.step[run])
        left = self._first.left[run]
        right = self._first.right[run]
        if np.isnan(left):
            return f"step {step} leads to an iterate or a value that is not finite"
        shared_digits = -np.log10(abs(left - right) / max(abs(left), abs(right)))
        digits = int(np.clip(3 + shared_digits, 6, 17))
        statement = self.guarantee.statement
        if "η" in statement:
            statement += f" with η = {self._step_size[run]:.6g}"
        return (
            f"at step {step}, {statement} fails: the left side is {left:.{digits}g} and the right "
            f"side {right:.{digits}g}, where rounding explains at most {self._first.allowance[run]:.2g}"
        )

    def _reason(self, run: int) -> str:
        if self._estimate is None:
            return self._failure(run)
        if self.kind == CheckKind.CLAIM and self._gross[run]:
            return (
                f"{self._estimate} is only an estimate, so either it or the method is wrong "
                f"(declare a true {self._estimate} to tell which): {self._failure(run)}"
            )
        return f"{self._estimate} is only an estimate, so this is no accusation: {self._failure(run)}"

    def _verdicts(self) -> tuple[Shaped[np.ndarray, " runs"], Shaped[np.ndarray, " runs"]]:
        """Each run's verdict and reason. Each case overrides those before it."""
        verdict = np.full(len(self.held), Verdict.UNRESOLVED, object)
        reason = np.full(len(self.held), "the run ended before any step that it covers", object)
        reason[self.checked > 0] = "every step is below rounding resolution"
        verdict[self.held > 0] = Verdict.HELD
        reason[self.held > 0] = NOT_REFUTED if self.kind == CheckKind.AUDIT else ""
        for run in np.flatnonzero(self.violated).tolist():
            verdict[run] = Verdict.VIOLATED if self._estimate is None else Verdict.UNRESOLVED
            reason[run] = self._reason(run)
        verdict[~self.applies] = Verdict.NOT_APPLICABLE
        reason[~self.applies] = self._why_not
        return verdict, reason

    def block(self) -> CheckBlock:
        runs = len(self.held)
        failed = self.violated > 0
        verdict, reason = self._verdicts()
        evidence = np.full(runs, "", object)
        if self.guarantee.seen is not None:
            words, _ = self.guarantee.seen
            for run in np.flatnonzero(failed).tolist():
                evidence[run] = f"{words} {self._first.seen[run]:.12g} was seen"
        violated = self.violated if self._estimate is None else np.zeros_like(self.violated)
        counts_against_ok = (violated > 0) | (self._gross & (self.kind == CheckKind.CLAIM))
        left_the_numbers = failed & np.isnan(self._first.left)
        has_tightness = ((self.held > 0) | failed) & ~left_the_numbers
        return CheckBlock(
            run=np.arange(runs),
            guarantee=self.guarantee.name,
            kind=self.kind,
            verdict=verdict,
            reason=reason,
            held=self.held,
            unresolved=self.checked - self.held - violated,
            violated=violated,
            first_violation=np.where(counts_against_ok, self._first.step, np.nan),
            tightness=np.where(has_tightness, self._tightness, np.nan),
            left=self._first.left,
            right=self._first.right,
            factor=np.where(self.applies, np.ravel(self._factor), np.nan),
            constants=frozenset(self._constants),
            evidence=evidence,
            curvature_error=self._errors.curvature_error,
            f_star_error=self._errors.f_star_error,
        )
