"""Adds up one guarantee's verdicts over the chunks of a batch, and gives its rows of the checks table."""

from typing import Any

import numpy as np

from gdbench._core.blame import ConstantErrors
from gdbench._core.guarantee import MARGIN, Guarantee, Judgement, judge
from gdbench._core.steps import Constants, Steps

NOT_REFUTED = "not refuted along this path, which does not confirm the constants"
# A failure on an estimated constant counts against `ok` once it exceeds this share of what was promised.
_GROSS = 1e-3
# The error that is supposed in the constants, to find how a violation depends on it.
_SUPPOSED = 1e-3


def check_rows(runs: int, guarantee: str, kind: str, verdict: Any, reason: Any, **more: Any) -> dict[str, Any]:
    """One row for each run. A single value stands for all of them."""
    blank = {"held": 0, "unresolved": 0, "violated": 0, "constants": "", "evidence": ""}
    missing = dict.fromkeys(
        ("first_violation", "tightness", "left", "right", "factor", *ConstantErrors._fields), np.nan
    )
    columns: dict[str, Any] = (
        {"guarantee": guarantee, "kind": kind, "verdict": verdict, "reason": reason} | blank | missing | more
    )
    return {"run": np.arange(runs)} | {
        name: np.full(runs, value, object) if isinstance(value, str) else np.broadcast_to(value, runs)
        for name, value in columns.items()
    }


def _count(flags: np.ndarray) -> np.ndarray:
    return np.add.reduce(flags.view(np.uint8), axis=1, dtype=np.uint32)  # Twice as fast as `count_nonzero`.


class VerdictCounts:
    def __init__(self, guarantee: Guarantee, constants: Constants, runs: int) -> None:
        self.guarantee = guarantee
        self.kind = "audit" if guarantee.is_audit else "claim"
        facts = constants.facts
        needs = guarantee.needs if guarantee.is_audit else (*guarantee.needs, "exact_gradients")
        lacking = facts.lacks(needs)
        self.applies = np.full(runs, lacking is None)
        if lacking is None and guarantee.when is not None:
            lacking = f"needs {guarantee.when[0]}"
            self.applies &= np.broadcast_to(guarantee.when[1](constants), (runs, 1))[:, 0]
        self._lacking = lacking
        self._constants = facts.constants(guarantee.needs)
        self._estimate = facts.estimate_among(self._constants)
        self._gross = np.zeros(runs, bool)
        self._errors = ConstantErrors(np.zeros(runs), np.zeros(runs))
        self._factor = guarantee.factor(constants) if guarantee.factor and self.applies.any() else np.nan
        self.held, self.violated, self.checked = (np.zeros(runs, np.int64) for _ in range(3))
        self.tightness = np.zeros(runs)
        self.first, self.left, self.right, self.allowance, self.seen = (np.full(runs, np.nan) for _ in range(5))

    def add(
        self,
        lanes: np.ndarray,
        steps: Steps,
        judgements: list[Judgement],
        valid: np.ndarray,
        broken: np.ndarray,
    ) -> None:
        """`broken` marks steps to an iterate that is not finite, which violate any claim."""
        active = valid if self.applies.all() else valid & self.applies[lanes, None]
        lost = active & broken if self.kind == "claim" else np.zeros(active.shape, bool)
        checked = violated = unsure = lost
        for judgement in judgements:
            counts = active if judgement.where is True else active & judgement.where
            held, failed = judgement.held & counts, judgement.violated & counts
            checked, violated, unsure = checked | counts, violated | failed, unsure | (counts & ~held)
            self.tightness[lanes] = np.fmax(self.tightness[lanes], judgement.tightness(held | failed))
        self.checked[lanes] += _count(checked)
        self.held[lanes] += _count(checked & ~unsure)
        if violated.any():
            self.violated[lanes] += _count(violated)
            self._note_first(lanes, steps, judgements, violated)
            self._note_sizes(lanes, steps, judgements, active, _count(lost) > 0)

    def _note_sizes(
        self, lanes: np.ndarray, steps: Steps, judgements: list[Judgement], active: np.ndarray, lost: np.ndarray
    ) -> None:
        """Notes whether the violations are gross, and how wrong the constants would have to be to cause them."""
        failed = [judgement.violated & judgement.where & active for judgement in judgements]
        self._gross[lanes] |= lost
        for judgement, where in zip(judgements, failed, strict=True):
            far_beyond = judgement.excess > judgement.allowance + _GROSS * np.abs(judgement.effect)
            self._gross[lanes] |= (far_beyond & where).any(axis=1)

        def least_error(supposed: Steps, amount: float) -> np.ndarray:
            largest = np.where(lost, np.inf, 0)
            loosened = judge(self.guarantee, supposed, active.shape)
            for plain, loose, where in zip(judgements, loosened, failed, strict=True):
                needed = amount * self._multiple_needed(plain, loose)
                largest = np.maximum(largest, needed.max(axis=1, where=where, initial=0))
            return largest

        # A method that was handed a wrong constant takes steps that the theorem may not cover.
        step_error = 0.0 if self.guarantee.any_step else _SUPPOSED
        curvature = least_error(steps.supposing(_SUPPOSED, step_error), _SUPPOSED)
        self._errors.curvature_error[lanes] = np.maximum(self._errors.curvature_error[lanes], curvature)
        if "f_star" in self._constants:
            amount = _SUPPOSED * float(np.abs(steps.start.gap.value).max())
            f_star = least_error(steps.supposing(f_star_error=amount), amount)
            self._errors.f_star_error[lanes] = np.maximum(self._errors.f_star_error[lanes], f_star)

    def _multiple_needed(self, plain: Judgement, loose: Judgement) -> np.ndarray:
        """How many times the supposed error would cover the excess. Every doubt goes in the method's favour."""
        covered = (loose.allowance - plain.allowance) / MARGIN
        if self.kind == "audit":
            return np.where(covered > 0, (plain.excess + plain.allowance) / covered, np.inf)
        return np.where(covered > 0, (plain.excess - plain.allowance) / covered, 0)

    def _note_first(self, lanes: np.ndarray, steps: Steps, judgements: list[Judgement], violated: np.ndarray) -> None:
        rows = np.flatnonzero(violated.any(axis=1) & np.isnan(self.first[lanes]))
        at = rows, violated[rows].argmax(axis=1)
        self.first[lanes[rows]] = np.broadcast_to(steps.k, violated.shape)[at] - 1
        for judgement in reversed(judgements):
            failed = (judgement.violated & judgement.where)[at]
            for name in ("left", "right", "allowance"):
                getattr(self, name)[lanes[rows[failed]]] = getattr(judgement, name)[at][failed]
        if self.guarantee.seen is not None:
            self.seen[lanes[rows]] = self.guarantee.seen[1](steps)[at]

    def _failure(self, run: int) -> str:
        step, left, right = int(self.first[run]), self.left[run], self.right[run]
        if np.isnan(left):
            return f"step {step} leads to an iterate or a value that is not finite"
        digits = int(np.clip(3 - np.log10(abs(left - right) / max(abs(left), abs(right))), 6, 17))
        return (
            f"at step {step}, {self.guarantee.statement} fails: the left side is {left:.{digits}g} and the right "
            f"side {right:.{digits}g}, where rounding explains at most {self.allowance[run]:.2g}"
        )

    def _reason(self, run: int) -> str:
        if self._estimate is None:
            return self._failure(run)
        if self.kind == "claim" and self._gross[run]:
            return (
                f"{self._estimate} is only an estimate, so either it or the method is wrong "
                f"(declare a true {self._estimate} to tell which): {self._failure(run)}"
            )
        return f"{self._estimate} is only an estimate, so this is no accusation: {self._failure(run)}"

    def rows(self) -> dict[str, Any]:
        runs, doubt = len(self.held), self._estimate is not None
        failed, resolved = self.violated > 0, self.held > 0
        verdict, reason, evidence = (np.full(runs, "", object) for _ in range(3))
        cases = (
            (self.checked > 0, "unresolved", "every step is below rounding resolution"),
            (self.checked == 0, "unresolved", "the run ended before any step that it covers"),
            (resolved, "held", NOT_REFUTED if self.kind == "audit" else ""),
            (failed, "unresolved" if doubt else "violated", ""),
            (~self.applies, "not_applicable", self._lacking),
        )
        for where, word, why in cases:
            verdict[where], reason[where] = word, why
        for run in np.flatnonzero(failed).tolist():
            reason[run] = self._reason(run)
            if self.guarantee.seen is not None:
                evidence[run] = f"{self.guarantee.seen[0]} {self.seen[run]:.12g} was seen"
        violated = 0 * self.violated if doubt else self.violated
        return check_rows(
            runs,
            self.guarantee.name,
            self.kind,
            verdict,
            reason,
            held=self.held,
            unresolved=self.checked - self.held - violated,
            violated=violated,
            first_violation=np.where((violated > 0) | (self._gross & (self.kind == "claim")), self.first, np.nan),
            tightness=np.where((resolved | failed) & ~(failed & np.isnan(self.left)), self.tightness, np.nan),
            left=self.left,
            right=self.right,
            factor=np.where(self.applies, np.ravel(self._factor), np.nan),
            constants=", ".join(self._constants),
            **self._errors._asdict(),
            evidence=evidence,
        )
