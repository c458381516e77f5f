"""A theorem as hypotheses and an inequality, and the rule that tells a violation from rounding."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from gdbench._core.ball import Ball, Numbers, Operand
from gdbench._core.facts import HYPOTHESES
from gdbench._core.point import PerStep, Point, StepFlags
from gdbench._core.steps import Constants, Steps
from gdbench.errors import unknown

# The allowance is this many times the summed errors of the two sides. If those errors were proved bounds, 1 would do.
# But they are first order, count √n roundings in a sum of n terms, and are measured on a few random copies.
# Empirical: tests/checks/test_stress.py needs it large enough for no false alarm, and
# tests/verification/test_planted_bugs.py needs it small enough to catch a step that is 0.1% off.
MARGIN = 4
# An inequality that is met with equality can never clear its allowance. It holds if the allowance is below this share
# of the promised effect, so a step that holds has kept about 99% of its promise. The share is a convention, which
# tests/core/test_judgement.py pins.
RESOLUTION = 0.01
# Keeps the allowance positive where both sides are exact.
_LEAST_ALLOWANCE = 1e-300


# The laws that only some optimisers obey. A method claims one by name, and `gb.verify` then holds it to that.
CLAIMABLE_LAWS = ("scale_invariant", "layout_invariant", "steady_step")


class Inequality(NamedTuple):
    """The statement `left` ≤ `right`, at each recorded step.

    Args:
        left: The smaller side: a formula in the recorded quantities, which carry their own errors, or a number.
        right: The larger side.
        effect: The size of what is promised, `right` by default. Two sides that agree within the rounding allowance
            hold only if that allowance is below 1% of the effect. Give it when `right` is 0.
        where: Marks the steps that the statement covers. By default all of them.

    That a step never raises f, and that the tenth step ends with at most half the gap of the start:

    >>> import gdbench as gb
    >>> def monotone(s):
    ...     return gb.Inequality(0.0, s.decrease)
    >>> def halved(s):
    ...     return gb.Inequality(s.drifted().gap, s.start.gap / 2, where=s.k == 10)
    >>> gb.Inequality(1.0, 2.0)
    Inequality(left=1.0, right=2.0, effect=None, where=True)
    """

    left: Operand
    right: Operand
    effect: Operand | None = None
    where: StepFlags | bool = True


def shrinks(before: Ball, after: Ball, share: Operand) -> Inequality:
    """after ≤ (1 − share)·before. Giving the share keeps it accurate when the factor is nearly 1."""
    removed = before * share
    remaining = Ball(before.value - removed.value, before.error + removed.error)
    return Inequality(after, remaining, effect=removed)


class Condition(NamedTuple):
    """A guarantee's condition on the settings: its words in messages, and the test that marks the runs that meet it."""

    words: str
    holds: Callable[[Constants], Any]


class Evidence(NamedTuple):
    """The quantity that an audit reports when it refutes a constant: its words in messages, and its formula."""

    words: str
    value: Callable[[Steps], PerStep]


@dataclass(frozen=True, eq=False)
class Guarantee:
    """A claim that can be checked at every step. A method makes it with `claims=`.

    Args:
        name: Its name in `results.checks`.
        check: From the recorded steps to an `Inequality`, or to several that must all hold.
        needs: Its hypotheses: any of "smooth", "convex", "strongly_convex", "pl", "lower_curvature", "quadratic",
            "minimum" (f* is known) and "minimiser" (x* is known).
        statement: The inequality in words or symbols.
        when: A condition on the settings, as (words, function of the constants and settings).
        tight_on: An instance that attains it.
        source: Who proved it, or what it follows from.
        rate: `rate(constants, start, k)` bounds the gap after k steps, for charts and predictions.
        factor: `factor(constants)` is the factor by which each step shrinks the gap, if there is one.
        any_step: Whether it holds for any fixed step. A wrong constant then excuses only what it changes in the
            formula, and not the step that the method derived from it.
        seen: Makes it an audit of the problem's constants. It is the quantity to report when they are refuted, as
            (words, function of the recorded steps).
        composite: Whether it also holds with a penalty, where the gradient is not 0 at x*. `value` and `gap` are then
            those of the sum. Otherwise it does not apply to such a problem.
        covers: For a guarantee that needs a closer look at the method than `when` allows. `covers(method, settings,
            facts, layout, horizon)` says whether it applies to such a run, and `when` finds that in `settings[name]`.

    >>> import gdbench as gb
    >>> half_descent = gb.Guarantee(
    ...     "half_descent",
    ...     lambda s: gb.Inequality(s.before.grad_norm**2 / (4 * s.beta), s.decrease),
    ...     needs=["smooth"],
    ...     statement="‖g_k‖²/(4β) ≤ f_k − f_{k+1}",
    ... )
    >>> half_descent.hypotheses
    'a known beta'
    """

    name: str
    check: Callable[[Steps], Inequality | Sequence[Inequality]]
    _: KW_ONLY
    needs: tuple[str, ...] = ()
    statement: str = "left <= right"
    when: tuple[str, Callable[[Constants], Any]] | None = None  # A `Condition`, or a plain pair.
    tight_on: str = ""
    source: str = ""
    rate: Callable[[Constants, Point, np.ndarray], Numbers] | None = None
    factor: Callable[[Constants], Numbers] | None = None
    any_step: bool = False
    seen: tuple[str, Callable[[Steps], Any]] | None = None  # An `Evidence`, or a plain pair.
    composite: bool = False
    covers: Callable[..., bool] | None = None

    def __post_init__(self) -> None:
        needs = (self.needs,) if isinstance(self.needs, str) else tuple(self.needs)
        object.__setattr__(self, "needs", needs)
        for name in needs:
            if name not in HYPOTHESES:
                raise unknown("hypothesis", name, HYPOTHESES)

    @property
    def is_audit(self) -> bool:
        """Whether it tests the problem's constants, and not a method."""
        return self.seen is not None

    @property
    def hypotheses(self) -> str:
        """All that it needs, in words."""
        words = [HYPOTHESES[name].words for name in self.needs]
        if self.when:
            words.append(Condition(*self.when).words)
        return "; ".join(words) or "nothing"


class Judgement:
    """The verdict on each step of one inequality.

    With excess = left − right, and allowance = MARGIN·(error of left + error of right), a step is

        violated    if excess > allowance
        held        if excess < −allowance, or if excess ≤ allowance < RESOLUTION·|effect|
        unresolved  otherwise

    `held` and `violated` mark every step. It is for the caller to count only those in `where`.
    """

    def __init__(self, inequality: Inequality, shape: tuple[int, ...] | None) -> None:
        left = Ball.of(inequality.left)
        right = Ball.of(inequality.right)
        allowance = MARGIN * (left.error + right.error) + _LEAST_ALLOWANCE
        self.left = _filled(left.value, shape)
        self.right = _filled(right.value, shape)
        self.allowance = _filled(allowance, shape)
        self.excess = self.left - self.right
        self.where = inequality.where
        self.effect = self.right
        if inequality.effect is not None:
            self.effect = Ball.of(inequality.effect).value

        self.violated = self.excess > self.allowance
        # The next two comparisons are strict, so that nothing holds where the allowance is infinite.
        is_clear = self.excess < -self.allowance
        is_sharp = self.allowance < RESOLUTION * np.abs(self.effect)
        self.held = is_clear | (is_sharp & (self.excess <= self.allowance))

    def tightness(self, resolved: StepFlags) -> PerStep:
        """left/right at the resolved steps, and else 0. The allowance is taken off first, so noise never raises it."""
        left = self.left - self.allowance
        ratio = left / self.right
        right_not_positive = resolved & (self.right <= self.allowance)
        if right_not_positive.any():
            ratio = np.where(right_not_positive, self._signed_ratio(left, ratio), ratio)
        return np.where(resolved, ratio, 0)

    def _signed_ratio(self, left: PerStep, plain_ratio: PerStep) -> PerStep:
        """1 for equal sides, right/left for a negative left side, and infinity for a positive one above right ≤ 0."""
        ratio = np.where(self.right > 0, plain_ratio, np.inf)
        ratio = np.where(left < 0, self.right / left, ratio)
        are_equal = np.abs(self.excess) <= self.allowance
        return np.where(are_equal, 1.0, ratio)


def _filled(numbers: Any, shape: tuple[int, ...] | None) -> PerStep:
    if shape is None or getattr(numbers, "shape", ()) == shape:
        return numbers
    return np.broadcast_to(numbers, shape)


def judge(guarantee: Guarantee, steps: Steps, shape: tuple[int, ...] | None) -> list[Judgement]:
    """One judgement for each inequality of the guarantee. Its sides are broadcast to any `shape`, (runs, steps)."""
    inequalities = guarantee.check(steps)
    if isinstance(inequalities, Inequality):
        return [Judgement(inequalities, shape)]
    return [Judgement(inequality, shape) for inequality in inequalities]
