"""A theorem as hypotheses and an inequality, and the rule that tells a violation from rounding."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from gdbench._core.ball import Ball
from gdbench._core.facts import HYPOTHESES
from gdbench._core.steps import Constants, Steps
from gdbench.errors import unknown

# Rounding errors are measured on a few random copies, so an accusation has to clear them several times over.
MARGIN = 4
# An inequality met with equality holds if the allowance is at most this share of what was promised.
RESOLUTION = 0.01


class Inequality(NamedTuple):
    """`left` ≤ `right`, at the steps in `where`. `effect` is the size of what is promised; `right` by default."""

    left: Any
    right: Any
    effect: Any = None
    where: Any = True


def shrinks(before: Ball, after: Ball, share: Any) -> Inequality:
    """A contraction by the factor 1 − share. Giving the share keeps it accurate when the factor is nearly 1."""
    removed = share * before
    return Inequality(after, Ball(before.value - removed.value, before.error + removed.error), effect=removed)


@dataclass(frozen=True, eq=False)
class Guarantee:
    """A claim that can be checked at every step.

    Args:
        name: Its name in `results.checks`.
        check: From `Steps` to an `Inequality`, or to several that must all hold.
        needs: Its hypotheses, from `gdbench._core.facts.HYPOTHESES`.
        statement: The inequality in words or symbols.
        when: A condition on the settings, as (words, function of `Constants`).
        tight_on: An instance that attains it.
        source: Who proved it.
        rate: `rate(constants, start, k)` bounds the gap after k steps, for charts and predictions.
        factor: The per-step factor by which the gap shrinks, if there is one.
        any_step: It holds for any fixed step, so a wrong constant can only excuse what it changes in the formula.
        seen: Makes it an audit of the problem's constants: (words, function of `Steps`) for what refutes them.
    """

    name: str
    check: Callable[[Steps], Inequality | Sequence[Inequality]]
    _: KW_ONLY
    needs: tuple[str, ...] = ()
    statement: str = "left <= right"
    when: tuple[str, Callable[[Constants], Any]] | None = None
    tight_on: str = ""
    source: str = ""
    rate: Callable[[Constants, Any, Any], Any] | None = None
    factor: Callable[[Constants], Any] | None = None
    any_step: bool = False
    seen: tuple[str, Callable[[Steps], Any]] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "needs", (self.needs,) if isinstance(self.needs, str) else tuple(self.needs))
        for name in self.needs:
            if name not in HYPOTHESES:
                raise unknown("hypothesis", name, HYPOTHESES)

    @property
    def is_audit(self) -> bool:
        return self.seen is not None

    @property
    def hypotheses(self) -> str:
        words = [HYPOTHESES[name].words for name in self.needs] + ([self.when[0]] if self.when else [])
        return "; ".join(words) or "nothing"


class Judgement:
    """The verdict on each step of one inequality. A step that is neither held nor violated is unresolved."""

    def __init__(self, inequality: Inequality, shape: tuple[int, ...]) -> None:
        left, right = Ball.of(inequality.left), Ball.of(inequality.right)
        self.left, self.right, self.allowance = (
            part if getattr(part, "shape", ()) == shape else np.full(shape, part)
            for part in (left.value, right.value, MARGIN * (left.error + right.error) + 1e-300)
        )
        self.excess = self.left - self.right
        self.where = inequality.where
        self.effect = self.right if inequality.effect is None else Ball.of(inequality.effect).value
        self.violated = self.excess > self.allowance
        # Both comparisons with the allowance are strict, so that nothing holds where it is infinite.
        sharp = (self.allowance < RESOLUTION * np.abs(self.effect)) & (self.excess <= self.allowance)
        self.held = (self.excess < -self.allowance) | sharp

    def tightness(self, resolved: np.ndarray) -> np.ndarray:
        """The largest left/right of each run. Rounding is taken off first, so that noise never raises it."""
        left = self.left - self.allowance
        ratio = left / self.right
        odd = resolved & (self.right <= self.allowance)
        if odd.any():
            # Both sides negative is the same inequality mirrored; both sides zero is equality.
            mirrored = np.where(left < 0, self.right / left, np.where(self.right > 0, ratio, np.inf))
            ratio = np.where(odd, np.where(np.abs(self.excess) <= self.allowance, 1.0, mirrored), ratio)
        np.copyto(ratio, 0, where=~resolved)
        return ratio.max(axis=1, initial=0)


def judge(guarantee: Guarantee, steps: Steps, shape: tuple[int, ...]) -> list[Judgement]:
    found = guarantee.check(steps)
    return [Judgement(inequality, shape) for inequality in ([found] if isinstance(found, Inequality) else found)]
