"""Which steps of a tuning trial are kept: those that can decide its score, and an outline of its curve.

A trial's score depends on the runs beside it, through the budget that they share and the lowest value that they found.
Those change with each round of tuning, and with each call on a folder. So the choice is made from the trial alone, and
covers whatever the other runs may be. At the trial's own target, and at any power of ten if f* is known, `scoring`
finds the same in these rows as in all. At another tolerance it may find a later arrival, and never an earlier one.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from jaxtyping import Bool, Float

from gdbench._checks.options import Options
from gdbench._core.facts import Facts
from gdbench._core.measures import passes
from gdbench._core.records import BatchResult
from gdbench._runner.tuning import scoring_columns
from gdbench._store.schema import RunRow
from gdbench.analysis import scoring

_POWERS_OF_TEN = [float(f"1e-{digits}") for digits in range(1, 33)]
# Covers the rounding in a comparison with the target.
_MARGIN = 1.001

_PerStep = Float[np.ndarray, " steps"]
_StepMask = Bool[np.ndarray, " steps"]


def thinned(result: BatchResult, rows: Sequence[RunRow], facts: Facts, options: Options) -> BatchResult:
    """A batch of trials with fewer steps. Checkpoints stay, and so do the rows that `record_every` asks for."""
    if not result.steps or options.record_every is not None or facts.stochastic:
        return result
    each_alone = np.arange(len(rows))
    constants = scoring.Constants.of([facts], np.zeros(len(rows), int))
    runs = scoring.as_runs(scoring_columns(rows), constants, problems=each_alone, contests=each_alone)
    numbers = result.steps["run"]
    starts = np.flatnonzero(np.diff(numbers, prepend=-1))
    curves = scoring.Curves(numbers[starts], starts, result.steps)

    keep = _outline(curves)
    keep |= _arrivals(runs, curves, options.target)
    keep |= _possible_ends(curves, rows[0])
    if (runs.solved_by == "lowest").any():
        keep |= _possible_arrivals(runs, curves, options.target)
    kept = np.flatnonzero(keep)
    return result._replace(steps={name: column[kept] for name, column in result.steps.items()})


def _outline(curves: scoring.Curves) -> _StepMask:
    """Steps 0, 1, 2, 4, 8 and so on."""
    step = curves.columns["step"]
    return step & (step - 1) == 0


def _arrivals(runs: scoring.Runs, curves: scoring.Curves, target: float) -> _StepMask:
    """The first step within the target, and within each power of ten."""
    levels = np.array([target, *_POWERS_OF_TEN])
    rising = -_least_so_far(scoring.distance_along(runs, curves), curves)
    arrives = np.zeros(len(rising), bool)
    for span in _spans(curves):
        firsts = span.start + rising[span].searchsorted(-levels)
        arrives[firsts[firsts < span.stop]] = True
    return arrives


def _possible_ends(curves: scoring.Curves, row: RunRow) -> _StepMask:
    """The steps that may be the last within the shared budget, which is at least the allowance."""
    cost = curves.columns.get("passes")
    if cost is None:
        cost = passes(curves.columns["value_evals"], curves.columns["grad_evals"], row.fraction)
    is_last = np.zeros(len(cost), bool)
    is_last[curves.starts - 1] = True
    next_is_beyond = np.roll(cost > (row.allowance or 0), -1)
    return is_last | next_is_beyond


def _possible_arrivals(runs: scoring.Runs, curves: scoring.Curves, target: float) -> _StepMask:
    """The steps that may be the first within the target of the lowest value, which other runs can only lower."""
    chosen = runs.take(curves.positions)
    level = min(target * _MARGIN, 1.0)
    value = curves.columns["value"]
    with np.errstate(all="ignore"):
        highest_value = chosen.minimum + level * np.maximum(chosen.start_value - chosen.minimum, 0)
        is_too_high = value > curves.repeated(np.nextafter(highest_value, np.inf))
        possible = _is_record(value, curves) & ~is_too_high
        if np.isfinite(chosen.pl).any():
            # A lower minimum lets a larger gradient vouch for the gap, until the run no longer ends near it.
            descent = chosen.start_value - chosen.value + scoring.NOISE_WIDTH * chosen.noise
            widest_gap = descent / (1 - level)
            largest_norm = np.sqrt(2 * chosen.pl * level * widest_gap)
            grad_norm = curves.columns["grad_norm"]
            is_too_steep = grad_norm > curves.repeated(largest_norm)
            possible |= _is_record(grad_norm, curves) & ~is_too_steep
    return possible & curves.repeated(chosen.sound)


def _spans(curves: scoring.Curves) -> list[slice]:
    """The rows of each run."""
    edges = [*curves.starts.tolist(), len(curves.columns["step"])]
    return [slice(start, end) for start, end in pairwise(edges)]


def _least_so_far(values: _PerStep, curves: scoring.Curves) -> _PerStep:
    """Within each run. NaN counts as infinity."""
    least = np.fmin(values, np.inf)
    for span in _spans(curves):
        np.fmin.accumulate(least[span], out=least[span])
    return least


def _is_record(values: _PerStep, curves: scoring.Curves) -> _StepMask:
    """Marks the values that are below every earlier one of their run."""
    least_before = np.roll(_least_so_far(values, curves), 1)
    least_before[curves.starts] = np.inf
    return values < least_before
