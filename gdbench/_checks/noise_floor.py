"""Cheap estimates of rounding error. Measuring it costs several gradients, too much for every step."""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from gdbench._core.guarantee import Judgement
from gdbench._core.steps import Columns

# The error measured at one member of a class is multiplied by this for all of them. Errors scale with |f|, ‖g‖ and
# ‖x‖, which span a factor of 4 in a class, so 2 is the middle of that range. It need not be a bound: a step that fails
# on too low an estimate is measured before it is called violated.
SAFETY = 2
# A step's own errors are measured if it would fail with an allowance this many times smaller than the estimated one.
# So an estimate can be this many times too high without hiding a violation. The width of a class accounts for 4 and
# SAFETY for 2. The last 2, for the scatter of one measurement, is empirical: tests/verification/test_planted_bugs.py
# holds the sensitivity that results.
SUSPICION = 16

_MANTISSA_BITS = 52
_EXPONENT_BITS = 11
_NO_CLASS = -1

Measurement = Callable[[Int[np.ndarray, " chosen"]], Float[np.ndarray, "chosen 2"]]


class NoiseFloor:
    """Sorts points into classes whose |f|, ‖g‖ and ‖x‖ each agree within a factor of 4, and measures one of each."""

    def __init__(self) -> None:
        self._keys = np.array([_NO_CLASS])
        self._errors = np.full((2, 1), np.nan)

    def estimate(
        self,
        columns: Columns,
        valid: Bool[np.ndarray, "*points"],
        measure: Measurement,
    ) -> Float[np.ndarray, " 2 *points"]:
        """The errors of the value and of the gradient at each point, or NaN where it is not `valid`.

        `measure` gives the errors at some positions in the flattened columns.
        """
        keys = np.where(valid, _class_keys(columns), _NO_CLASS).ravel()
        # Consecutive points mostly share a class, so only the first of each stretch of equal keys is looked up.
        starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))
        stretches = keys[starts]
        places = np.searchsorted(self._keys, stretches)
        unknown = np.flatnonzero(self._keys.take(places, mode="clip") != stretches)
        if unknown.size:
            new, firsts = np.unique(stretches[unknown], return_index=True)
            gaps = np.searchsorted(self._keys, new)
            self._errors = np.insert(self._errors, gaps, SAFETY * measure(starts[unknown[firsts]]).T, axis=1)
            self._keys = np.insert(self._keys, gaps, new)
            places = np.searchsorted(self._keys, stretches)
        lengths = np.diff(starts, append=len(keys))
        return self._errors.take(places, axis=1).repeat(lengths, axis=1).reshape(2, *valid.shape)


def refined[T](columns: Columns, errors: Measurement, judge: Callable[[], tuple[T, Bool[np.ndarray, "*points"]]]) -> T:
    """Judges with the estimated errors in `columns`, then again with those measured at every suspect point.

    `judge` reads the errors there, and returns its verdicts and the suspect points.
    """
    measured = np.zeros(columns["value_error"].shape, bool)
    while True:
        verdicts, suspect = judge()
        needed = np.flatnonzero(suspect & ~measured)
        if not needed.size:
            return verdicts
        columns["value_error"].flat[needed], columns["grad_error"].flat[needed] = errors(needed).T
        measured |= suspect


def are_suspect(judgements: Sequence[Judgement]) -> Bool[np.ndarray, "runs steps"]:
    """Marks the steps that would fail with a much smaller allowance."""
    suspect = np.zeros(judgements[0].excess.shape, bool)
    for judgement in judgements:
        is_near = judgement.excess * SUSPICION > judgement.allowance
        if is_near.any():
            suspect |= is_near & judgement.where
    return suspect


def _class_keys(columns: Columns) -> Int[np.ndarray, "*points"]:
    """One integer for each class. A factor of 4 is one bit of the exponent of f, and two of that of a square."""
    value = _coarse_exponent(columns["value"], dropped_bits=1)
    gradient = _coarse_exponent(columns["gg"], dropped_bits=2)
    position = _coarse_exponent(columns["xx"], dropped_bits=2)
    return (value << (2 * _EXPONENT_BITS)) | (gradient << _EXPONENT_BITS) | position


def _coarse_exponent(numbers: Float[np.ndarray, "*points"], dropped_bits: int) -> Int[np.ndarray, "*points"]:
    """The sign and the binary exponent of each float64, without the exponent's lowest bits."""
    shifted = numbers.view(np.int64) >> (_MANTISSA_BITS + dropped_bits)
    return shifted & (2**_EXPONENT_BITS - 1)
