"""What a method's claims promise: bounds to draw over its curves, and the step by which it must reach a tolerance."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from gdbench._checks.judging import VerdictCounts
from gdbench._core.guarantee import Judgement
from gdbench._core.steps import Columns, Steps
from gdbench.guarantees.descent import stationarity

# Some bounds hold only at steps 2^j − 1, so the search for a step starts from those and the powers of two.
_FIRST_CANDIDATES = np.unique([2.0**power - less for power in range(50) for less in (0, 1)])
_LATER_CANDIDATES = 128


class Promises:
    """`last_bound` is the bound on the gap at each run's latest step. The recorder keeps it up to date."""

    def __init__(self, applicable: Sequence[VerdictCounts], runs: int) -> None:
        self._applicable = applicable
        self._with_rates = [counts for counts in applicable if counts.guarantee.rate is not None]
        self.last_bound = np.full(runs, np.nan)
        self.predicted_steps = np.full(runs, np.nan)

    def _gap_bound(self, runs: Int[np.ndarray, " runs"], steps: Steps, k: np.ndarray) -> np.ndarray | None:
        """The least bound on the gap after k steps, or None if no claim gives one."""
        if not self._with_rates or not steps.facts.has("minimum"):
            return None
        bounds = []
        for counts in self._with_rates:
            assert counts.guarantee.rate is not None
            bound = counts.guarantee.rate(steps, steps.start, k)
            bounds.append(np.where(counts.applies[runs, None], bound, np.nan))
        return np.fmin.reduce(np.broadcast_arrays(*bounds))

    def bounds(self, runs: Int[np.ndarray, " runs"], steps: Steps, judged: Sequence[list[Judgement]]) -> Columns:
        """The columns `gap_bound` and `grad_bound` at each step, where a claim gives them."""
        bounds = {}
        gap = self._gap_bound(runs, steps, steps.k)
        if gap is not None:
            bounds["gap_bound"] = np.where(np.isfinite(gap), gap, np.nan)
        for counts, judgements in zip(self._applicable, judged, strict=False):  # The claims come first.
            if counts.guarantee.name == stationarity.name:
                bounds["grad_bound"] = np.where(counts.applies[runs, None], np.sqrt(judgements[0].right), np.nan)
        return bounds

    def predict(self, runs: Int[np.ndarray, " runs"], steps: Steps, target: Float[np.ndarray, "runs 1"] | None) -> None:
        """Finds the first step at which the bound meets the target gap, by narrowing a grid of candidates."""
        if target is None:
            return
        every = np.arange(len(runs))
        k = np.tile(_FIRST_CANDIDATES, (len(runs), 1))
        while (bound := self._gap_bound(runs, steps, k)) is not None:
            met = bound <= target
            first_met = met.argmax(axis=1)
            high = k[every, first_met]
            low = k[every, np.maximum(first_met - 1, 0)]
            self.predicted_steps[runs] = np.where(met.any(axis=1), high, np.nan)
            if (high - low <= 1).all():
                return
            k = np.round(np.linspace(low, high, _LATER_CANDIDATES, axis=1))

    def final_gap(self) -> Float[np.ndarray, " runs"]:
        """What the claims that were not violated promise at each run's last step.

        It is NaN if they promise nothing, and infinite between the steps that a bound covers.
        """
        unbroken = np.zeros(len(self.last_bound), bool)
        confirmed = np.zeros(len(self.last_bound), bool)
        for counts in self._with_rates:
            is_kept = counts.applies & (counts.violated == 0)
            unbroken |= is_kept
            confirmed |= is_kept & ((counts.held > 0) | (counts.checked == 0))
        between_bounds = np.isnan(self.last_bound) & confirmed
        return np.where(between_bounds, np.inf, np.where(unbroken, self.last_bound, np.nan))
